import av
import numpy as np
import pytest
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import IFDRational

from eventframes.pipelines.errors import InputError
from eventframes.pipelines.media.brackets import resolve_exposures
from eventframes.pipelines.media.exposures import parse_exposures
from eventframes.pipelines.media.images import read_image


@pytest.mark.parametrize(
    "text",
    [
        "1/250, 1/50, 1/2",
        "4 ms; 20ms; 0.5 s",
        "1/250 0.02 0.5",
        '```csv\nfile,exposure_us\na.jpg,4000.0\nb 2.jpg,"20,000"\nc.jpg,"500,000"\nTotal,524000\n```',
        "file;exposure (us)\na.jpg;4000,0\nb 2.jpg;20.000\nc.jpg;500.000",
        "4 000 us\n20 000 us\n500 000 us",
        "0.004,0.02,0.5 seconds",
        "Exposure time [s]\n0,004\n0,02\n0,5",
        "# exposure in milliseconds\n4\n20\n500",
        "# Anna's bracket\n# unit: ns\n4e6\n2e7\n5e8",
        "file,time (s),f-stop,exposure (us)\na.jpg,1,8,4000\nb 2.jpg,2,8,20000\nc.jpg,3,8,500000",
        '1/250s\r\n\r\n1/50 SEC\r\n0.5"\r\n',
        "\ufeffMy bracket\nExposure (ms)\n4\n20 # handheld\n500\n",
        "Exposure_ms;note;Image\n500;ok;c.jpg\n4,0;;a.jpg\n20;ok;b 2.jpg",
        "[4000 µs, 2e4us, 500 ms]",
        "file,exposure\nC.JPG,0.5 s\nshots\\a.jpg,1/250\nb 2.jpg,20 ms\nunused.jpg,9",
    ],
)
def test_duration_formats(text):
    actual = parse_exposures(text, "list", ["a.jpg", "b 2.JPG", "c.jpg"])
    assert (
        actual.duration_us == pytest.approx([4000, 20_000, 500_000])
        and (actual.relative_exposure == actual.duration_us).all()
    )


@pytest.mark.parametrize(
    "text", ["0.125 1 8", "0.125,1,8", "0,125;1;8", "0,125\n1\n8", "exposure\n0.125\n1\n8", "# Anna's\n0.125, 1, 8"]
)
def test_bare_decimals_are_ratios(text):
    actual = parse_exposures(text, "list")
    assert actual.relative_exposure.tolist() == [0.125, 1, 8] and actual.duration_us is None


def test_point_with_three_digits_is_decimal_by_default():
    assert parse_exposures("1.250\n2.500\n10", "list").relative_exposure.tolist() == [1.25, 2.5, 10]


@pytest.mark.parametrize(("text", "expected"), [("1,2,4,8,16", [2, 4]), ("2,4", [2, 4]), ("3 us", [3, 3])])
def test_exposures_of_skipped_frames_are_optional(text, expected):
    assert parse_exposures(text, "list").match_frames(2, 1, 2).relative_exposure.tolist() == expected


@pytest.mark.parametrize(
    "text",
    [
        "-3 EV, 0 EV, +1.5 EV",
        "−3, 0, +1.5",
        "EV -3; EV 0; EV +1,5",
        "EV\n-3\n0\n3/2",
        "EV\n(3)\n0\n1.5",
        "EV\n3-\n0\n1,5",
    ],
)
def test_evs(text):
    actual = parse_exposures(text, "list")
    assert actual.relative_exposure == pytest.approx([1 / 8, 1, 8**0.5]) and actual.duration_us is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" \n# nothing", "holds no exposures"),
        ("4 ms, long", "'long' in"),
        ("exposure\nNaN\n1\n2", "'nan' in"),
        ("1/0, 1/2", "above 0"),
        ("0, 1", "above 0"),
        ("exposure (us)\n250\n2,000", "'2,000' could be 2000 or 2.000"),
        ("file,exposure\na.jpg,", "has no value in the column 'exposure'"),
        ("0.004", "single exposure needs a unit"),
        ("4 ms, -3 EV", "cannot be mixed"),
        ("1, 4, 16 ms", "some exposures have a unit"),
        ("b.jpg 1/250\nc.jpg 1", "no exposure for a.jpg"),
        ("1\0/\0", "not UTF-8"),
    ],
)
def test_invalid_exposures_are_rejected_with_cause(text, cause):
    with pytest.raises(InputError, match=f"list: .*{cause}"):
        parse_exposures(text, "list", ["a.jpg"])


def test_random_text_yields_positive_exposures_or_input_error():
    rng, parts = np.random.default_rng(0), [*'0123/.,;-+ \n"e', "ms", "EV", "a.jpg", "e999", "µs"]
    accepted_count = 0
    for _ in range(3000):
        try:
            ratios = parse_exposures("".join(rng.choice(parts, rng.integers(1, 9))), "list").relative_exposure
        except InputError as error:
            assert "damaged" not in str(error)
        else:
            accepted_count += 1
            assert len(ratios) and np.isfinite(ratios).all() and (ratios > 0).all()
    assert accepted_count > 100


def test_exposure_precedence_is_text_then_sidecar_then_exif(tmp_path):
    for name, seconds, speed, stop in (("2.jpg", 0.01, 100, 4.0), ("10.jpg", 0.02, 400, 8.0)):
        exif, tags = Image.Exif(), ExifTags.Base
        exif[ExifTags.IFD.Exif] = {tags.ExposureTime: seconds, tags.ISOSpeedRatings: speed, tags.FNumber: stop}
        Image.new("RGB", (8, 8)).save(tmp_path / name, exif=exif)
    actual = resolve_exposures(tmp_path)
    assert actual.relative_exposure[1] / actual.relative_exposure[0] == pytest.approx(
        2
    ) and actual.duration_us == pytest.approx([10_000, 20_000])
    (tmp_path / "Exposures.TXT").write_text("10.jpg 3\n2.jpg 1\n")
    assert resolve_exposures(tmp_path).relative_exposure.tolist() == [1, 3]
    assert resolve_exposures(tmp_path, "0 EV, 2 EV").relative_exposure.tolist() == [1, 4]


def test_apex_tags_replace_absent_exposure_time_and_f_number(tmp_path):
    rows = [
        {"ShutterSpeedValue": 3, "ApertureValue": 4},
        {"ShutterSpeedValue": 0, "ApertureValue": 0},
        {"ShutterSpeedValue": -1.5, "FNumber": 2, "ApertureValue": 9},
        {"ExposureTime": 0.5, "ShutterSpeedValue": 9, "ApertureValue": 3},
    ]
    for index, row in enumerate(rows):
        exif = Image.Exif()
        exif[ExifTags.IFD.Exif] = {ExifTags.Base[name]: IFDRational(int(2 * value), 2) for name, value in row.items()}
        Image.new("RGB", (8, 8)).save(tmp_path / f"{index}.jpg", exif=exif)
    actual = resolve_exposures(tmp_path)
    assert actual.duration_us / 1e6 == pytest.approx([1 / 8, 1, 8**0.5, 0.5])
    assert actual.relative_exposure == pytest.approx([1 / 8 / 16, 1, 8**0.5 / 4, 0.5 / 8])


@pytest.mark.parametrize("codec", ["png", "tiff"])
def test_16_bit_color_keeps_depth(codec, tmp_path):
    image = np.random.default_rng(0).integers(65536, size=(6, 8, 3)).astype(np.uint16)
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.pix_fmt = 8, 6, "rgb48be" if codec == "png" else "rgb48le"
    (packet,) = encoder.encode(av.VideoFrame.from_ndarray(image, format="rgb48le")) + encoder.encode()
    (tmp_path / f"deep.{codec}").write_bytes(bytes(packet))
    assert np.array_equal(read_image(tmp_path / f"deep.{codec}"), image)
