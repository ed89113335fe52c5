import gzip
import re
import zipfile

import numpy as np
import pytest
from event_samples import (
    EPOCH_US,
    assert_has_events,
    create_images,
    get_open_error,
    has_warning,
    list_rows,
    open_quietly,
    sample_events,
    write_file,
)
from layout_writers import write_images

from eventframes.pipelines.errors import InputError
from eventframes.pipelines.media.timestamps import parse_times, read_times

pytestmark = pytest.mark.usefixtures("small_blocks")


def format_lines(pattern, events=None):
    rows = enumerate(list_rows(events or sample_events()))
    return "".join(pattern.format(n=n, x=x, y=y, t=t, p=p, s=t / 1e6, ms=t / 1e3) + "\n" for n, (x, y, t, p) in rows)


SECONDS = format_lines("{s:.6f} {x} {y} {p}")
VARIANTS = {
    "ecd": SECONDS,
    "metavision": "%geometry:240,180\n" + format_lines("{x},{y},{p},{t}"),
    "faery": "t,x@240,y@180,on\n" + format_lines("{t},{x},{y},{p}"),
    "v2e with labels": "#!events.txt\n# 1 2 3 4\n" + format_lines("{s:.9e} {x} {y} {p} 1"),
    "decimal commas": format_lines("{s:.6f};{x};{y};{p}").replace(".", ","),
    "decimal commas and spaces": SECONDS.replace(".", ","),
    "quoted decimal commas": format_lines('"{s:.6f}",{x},{y},{p}').replace(".", ","),
    "tabs": SECONDS.replace(" ", "\t"),
    "aligned": format_lines("  {s:12.6f} {x:5} {y:5} {p:3} "),
    "BOM and CRLF": "\ufeff" + SECONDS.replace("\n", "\r\n"),
    "CR": SECONDS.replace("\n", "\r"),
    "title and blank rows": "Ann's run 3, 2024\n;;;\nT;X;Y;P\n" + format_lines("{t};{x};{y};{p}\n;;;\n"),
    "unusual order": "POLARITY,Y,X,Time Stamp (ms)\n" + format_lines("{p},{y},{x},{ms:.3f}"),
    "commented names": "# y x time [ms] pol\n" + format_lines("{y} {x} {ms} {p}"),
    "data frame": ",x,y,t,p\n" + re.sub("0\n", "False\n", format_lines("{n},{x},{y},{t},{p}")).replace("1\n", "True\n"),
    "text column": "note,t_ns,x,y,p\n" + format_lines("fine,{t}000,{x},{y},{p}"),
    "trailing separators": "t,x,y,p,\n" + format_lines("{t},{x},{y},{p},"),
    "repeated header": format_lines("t,x,y,p\n{t},{x},{y},{p}"),
    "no last newline": SECONDS.rstrip(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_text_dialects(tmp_path, variant):
    assert_has_events(recording := open_quietly(write_file(tmp_path / "a.csv", VARIANTS[variant])), sample_events())
    assert not has_warning(recording, "truncated")


def test_epoch_seconds_zipped_or_gzipped_with_a_size_line(tmp_path):
    events = sample_events(0, EPOCH_US)
    text = "346 260\n" + format_lines("{s:.6f} {x} {y} {p}", events)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("run/a.txt", text)
        archive.writestr("__MACOSX/run/._a.txt", b"\0")
    for path in (tmp_path / "a.zip", write_file(tmp_path / "a.gz", gzip.compress(text.encode()))):
        assert_has_events(recording := open_quietly(path), events)
        assert (recording.width, recording.height) == (346, 260)


def test_truncated_gzip_yields_complete_lines(tmp_path):
    recording = open_quietly(write_file(tmp_path / "a.gz", gzip.compress(SECONDS.encode())[:-100]))
    actual = list_rows(recording.read())
    assert (
        has_warning(recording, "truncated")
        and 500 < len(actual) < 600
        and actual == list_rows(sample_events())[: len(actual)]
    )


def test_decimal_mark_of_times_identifies_thousands_separator(tmp_path):
    for text in ('0.25,"1,075",5,1\n', "0,25;1.075;5;1\n"):
        assert list_rows(open_quietly(write_file(tmp_path / "a.csv", text)).read()) == [(1075, 5, 250_000, 1)]


def test_seconds_are_rounded(tmp_path):
    assert open_quietly(write_file(tmp_path / "a.txt", "0.000779999 5 6 1\n")).start_us == 780


@pytest.mark.parametrize("text", [SECONDS[:-4], format_lines("{x},{y},{p},{t}")[:-3], SECONDS[:-4] + "\0" * 90])
def test_truncated_last_line_is_omitted(tmp_path, text):
    assert_has_events(recording := open_quietly(write_file(tmp_path / "a.txt", text)), sample_events()[:-1])
    assert has_warning(recording, "truncated")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (SECONDS + "0.9 1 2\n" + SECONDS, "line 601 has 3 columns"),
        (SECONDS + "0.9 1 nan 1\n", "line 601: 'nan'"),
        ("1,5,6,1\n#VALUE!,5,6,1\n", "line 2: '#VALUE!'"),
        ("0.0001 1 2\n" + SECONDS, "not an event"),
        ("0.0001 1 two 1\n" + SECONDS, "not an event"),
        ("t;x;y;p\n999;1;2;1\n1,001;1;2;1\n", "line 3: '1,001' could be 1001"),
        (SECONDS.encode("utf-16"), "UTF-8"),
        ("Dear diary,\n", "no events"),
        ("1" * 200_000, "line of more than"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_invalid_text_is_rejected_with_cause(tmp_path, data, cause):
    assert cause in get_open_error(write_file(tmp_path / "a.txt", data))


def test_event_camera_dataset_loads_frames(tmp_path):
    write_images(tmp_path / "images", create_images(2, 3))
    write_file(tmp_path / "images.txt", "0.001 images/000000.png\n0.002 images\\000001.png\n")
    for path in (write_file(tmp_path / "events.txt", SECONDS), tmp_path):
        frames = open_quietly(path).frames
        assert frames.t_us.tolist() == [1000, 2000] and np.array_equal(list(frames), create_images(2, 3))


@pytest.mark.parametrize("name", ["../a.png", "/a.png", "C:\\a.png", "images/../../a.png"])
def test_frame_list_rejects_path_traversal(tmp_path, name):
    write_file(tmp_path / "images.txt", f"0.001 {name}\n")
    assert "outside its directory" in get_open_error(write_file(tmp_path / "events.txt", SECONDS))


@pytest.mark.parametrize(
    "text",
    [
        "40000\n1000\n1700000000000001",
        "\ufeffFrame times, take 2\r\n\r\nt_us\r\n40000\r\n\r\n1000\r\n1700000000000001\r\n",
        "4.0e4\n1.0E3\n1.700000000000001e15\n",
        '"40000";\n;\n999,9;\n1700000000000001,0;  # last\n',
        "40,000\n1,000\n1,700,000,000,000,001\n",
        "frame,t_us,exposure_ms\n0,40000,5\n1,1000,5\n2,1700000000000001,5\n",
        "time;note\nus;-\n40000;fine\n1000;\n1700000000000001;last\n",
        "Time (s)\n0.04\n0.001\n1700000000.000001\n",
    ],
)
def test_times_files(tmp_path, text):
    times = read_times(write_file(tmp_path / "times.txt", text))
    assert times.dtype == np.int64 and times.tolist() == [40000, 1000, 1700000000000001]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("100\n1,500\n", "line 2: '1,500' could be 1500"),
        ("100\n200 3000\n", "line 2"),
        ("1O0\n200\n", "line 1"),
        ("100\nsoon\n", "line 2"),
        ("n/a\n200\n", "line 1"),
        ("100\n#REF!\n200\n", "line 2"),
        ("t_us\nabout 100\n200\n", "line 2"),
        ("1e30\n", "impossibly large"),
        ("times\n", "no times"),
    ],
)
def test_invalid_times_report_line_number(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"times.txt: .*{cause}"):
        read_times(write_file(tmp_path / "times.txt", text))


@pytest.mark.parametrize("text", ["0, 500, 40000", "0,500,40000", "0 500\n40000", "[0; 500; 40000]", "0 , 500 ,40000"])
def test_typed_times(text):
    assert parse_times(text, "times").tolist() == [0, 500, 40000]


def test_typed_thousands_are_ambiguous():
    with pytest.raises(InputError, match=r"my list: line 1: '10,000' could be one time or several"):
        parse_times("0, 10,000", "my list")
