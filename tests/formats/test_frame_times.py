"""Frame-time files as datasets publish them."""

import numpy as np
import pytest
from event_samples import EPOCH_US, write_file

from eventframes.pipelines.errors import InputError
from eventframes.pipelines.media.sequences import list_images
from eventframes.pipelines.media.timestamps import parse_frame_times, parse_times, read_frame_times, read_times

OFFSETS_US = np.array([10_000, 50_500, 90_250])


def format_rows(header, pattern, t_us):
    rows = (
        pattern.format(n=n, us=t, s=f"{t // 10**6}.{t % 10**6:06}", ms=t / 1e3, start=t - 700, end=t + 700)
        for n, t in enumerate(t_us.tolist())
    )
    return "\n".join([header, *rows, ""])


@pytest.mark.parametrize("start_us", [0, 51_805_200_000, EPOCH_US])
@pytest.mark.parametrize(
    ("header", "pattern"),
    [
        ("", "{s}"),
        ("", "{s} images/frame_{n}.png"),
        ("", "{s}\tmy images\\frame {n}.PNG"),
        ("", "{s} my images/take 2/{n}.png"),
        ("", "frame_{n}.png {s}"),
        ("", "{n}.png,{us}"),
        ("", '"{n}.jpg";"{us}"'),
        ("", "{n} {s} img/{n}.png"),
        ("", "{n},{us}"),
        ("# color images\n# file: 'run 2.bag'\n# timestamp filename", "{s} rgb/{s}.png"),
        ("#timestamp [ns],filename", "{us}000,{us}000.png"),
        ("# time unit: ms", "{ms:.3f}"),
        ("# Timestamps in nanoseconds", "{us}000"),
        ("% t (ms)", "{ms:.3f}"),
        ("Frame times in ms", "{ms:.3f}"),
        ("# id timestamp image_name", "{n} {s} img/{n}.png"),
        ("File name;Time stamp (ms)", "{n}.png;{ms:.3f}"),
        (",time", "{n},{us}"),
        ("", "{ms:.3f} ms"),
        ("# frame times", "{s} {n}.png"),
        ("# timestamps of frames", "{n}.png {s}"),
        ("gain time_ms temperature", "7 {ms:.3f} 21"),
        ("Time unit;ms", "{ms:.3f}"),
        ("```csv\nframe,time", "{n},{s} s"),
        ("", "f{n}.png,{us}E-6"),
    ],
)
def test_rows_with_one_time(tmp_path, header, pattern, start_us):
    times = read_frame_times(write_file(tmp_path / "a.txt", format_rows(header, pattern, start_us + OFFSETS_US)))
    assert times.t_us.tolist() == (start_us + OFFSETS_US).tolist() and times.exposure_us is None


@pytest.mark.parametrize("start_us", [0, EPOCH_US])
@pytest.mark.parametrize(
    ("header", "pattern"),
    [
        ("# exposure_start_timestamp_us, exposure_end_timestamp_us", "{start}, {end}"),
        ("", "{start},{end}"),
        ("", "{start} {end}"),
        ("# frame timestamps", "{start} {end}"),
        ("", "{start}e-6\t{end}e-6\t{n}.png"),
        ("frame,end_ns,start_ns", "{n},{end}000,{start}000"),
        ("t_us,exposure time (ms)", "{us},1.4"),
    ],
)
def test_rows_with_exposures(header, pattern, start_us):
    times = parse_frame_times(format_rows(header, pattern, start_us + OFFSETS_US))
    assert times.t_us.tolist() == (start_us + OFFSETS_US).tolist() and times.exposure_us.tolist() == [1400] * 3


@pytest.mark.parametrize(
    ("text", "expected_us"),
    [
        ("0,04\n0,08\n", [40_000, 80_000]),
        ("# frame times\n0,4\n0,8\n", [400_000, 800_000]),
        ("Frame times, left camera\n0,04\n0,08\n", [40_000, 80_000]),
        ("0,04 a1.png\n0,08 a2.png\n", [40_000, 80_000]),
        ("0.0\n1.0\n2.0\n", [0, 10**6, 2 * 10**6]),
        ("1000000.0\n1006250.0\n", [1_000_000, 1_006_250]),
        ("33333.3\n66666.7\n", [33_333, 66_667]),
        ("33333,3\n66666,7\n", [33_333, 66_667]),
        ("10,000\n50,500\n1,090,250\n", [10_000, 50_500, 1_090_250]),
        ("1 000 000\n1 040 000\n", [1_000_000, 1_040_000]),
        ("1700000000.5\n", [EPOCH_US + 500_000]),
        (f"{EPOCH_US}499\n{EPOCH_US + 1}501\n", [EPOCH_US, EPOCH_US + 2]),
        ("1700000000000\n1700000000040\n", [EPOCH_US, EPOCH_US + 40_000]),
        ("300 10.png\n100 2.png\n200 9.png\n", [100, 200, 300]),
    ],
)
def test_bare_numbers(tmp_path, text, expected_us):
    assert read_times(write_file(tmp_path / "a.txt", text)).tolist() == expected_us


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("10000 500\n50000 500\n", "line 1: '10000 500' is neither"),
        ("start,end\n100,200\n400,300\n", "line 3: the exposure is negative"),
        ("0.04 a.png\nb.png\n", "line 2"),
        ("0.04 a.png\nsoon b.png\n", "line 2"),
        ("a.png,NaN\nb.png,0.08\n", "line 1"),
        ("a.png,0.04\nb.png,0.08\nTotal,0.12\n", "line 3 names no image"),
        ("start,end\n,700\n900,950\n", "line 2"),
        ("start,end\n100\n900\n", "line 2 has 1 columns"),
        ("# start, end\nabout 100, 200\n900, 950\n", "line 2"),
        ("10 ms\n1 s\n", "several time units"),
        ("time (min)\n1\n2\n", "'min'"),
        ("# time unit: ms\n# timestamps in ns\n1\n", "several time units"),
    ],
)
def test_ambiguous_rows_name_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_frame_times(text)


def test_typed_microseconds_reject_seconds():
    with pytest.raises(InputError, match="look like seconds"):
        parse_times("0.04, 0.08", "times_us")


def test_random_text_is_parsed_or_rejected(tmp_path):
    tokens = [
        "1",
        "20",
        "0.5",
        "1e999",
        ",",
        ";",
        " ",
        "\t",
        "\n",
        "\n",
        "#",
        '"',
        "t",
        "start",
        "end",
        "(ms)",
        "a.png",
    ]
    generator, parsed_count = np.random.default_rng(0), 0
    for _ in range(3000):
        try:
            times = parse_frame_times("".join(generator.choice(tokens, generator.integers(1, 12))))
        except InputError:
            continue
        parsed_count += 1
        assert len(times.t_us) and len(times.file_names) in (0, len(times.t_us))
    assert parsed_count > 100


@pytest.mark.parametrize("names", [("a.png", "B.png"), ("f9.png", "F10.png"), ("f1.png", "f-2.png")])
def test_named_rows_follow_directory_order(tmp_path, names):
    for name in names:
        (tmp_path / name).touch()
    times = parse_frame_times(f"200 {names[1]}\n100 {names[0]}\n")
    assert times.file_names == tuple(path.name for path in list_images(tmp_path)) == names
    assert times.t_us.tolist() == [100, 200]
