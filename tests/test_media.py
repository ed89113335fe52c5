"""Images and video keep their range, bit depth, color and timestamps."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps
from synthetic_scenes import render_steady_pan, simulate_recording

from eventframes.pipelines.core.pixel_formats import convert_to_float
from eventframes.pipelines.errors import InputError, InputWarning, collect_warnings
from eventframes.pipelines.formats.recordings import open_recording
from eventframes.pipelines.formats.writer import write_recording
from eventframes.pipelines.media.containers import detect_truncation
from eventframes.pipelines.media.hdr_images import read_radiance
from eventframes.pipelines.media.images import decode_image, read_image
from eventframes.pipelines.media.sequences import open_frames, open_sequence, write_sequence
from eventframes.pipelines.media.video import read_video, write_video

COLOR = np.random.default_rng(0).random((6, 8, 3))
COLOR_16_BIT = np.rint(COLOR * 65535).astype(np.uint16)
NOISE = np.random.default_rng(1).integers(256, size=(20, 48, 64, 3), dtype=np.uint8)


def encode_clip(path, codec, pixel_format="yuv420p", images=NOISE, timestamps=None, options=None):
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, 25)
        context = stream.codec_context
        (context.height, context.width), context.pix_fmt = images[0].shape[:2], pixel_format
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, format="rgb24" if image.dtype == np.uint8 else "rgb48le")
            frame.pts, frame.time_base = index, Fraction(1, 25)
            for packet in stream.encode(frame):
                if timestamps:
                    packet.pts = packet.dts = timestamps[index]
                container.mux(packet)
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (COLOR[..., 0].astype("f4"), {}),
        (COLOR[..., 0].astype("f4"), {"byteorder": ">"}),
        (COLOR[..., 0], {"compression": "zlib"}),
        (COLOR.astype("f4"), {"photometric": "rgb"}),
        (COLOR.astype("f2"), {"photometric": "rgb", "bigtiff": True}),
        (COLOR.astype("f4").transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}),
        (np.dstack([COLOR, COLOR[..., 0]]).astype("f4"), {"photometric": "rgb"}),
        (COLOR_16_BIT, {"photometric": "rgb", "byteorder": ">"}),
        (COLOR_16_BIT[..., 0].astype("i4"), {}),
        (~COLOR_16_BIT[..., 0], {"photometric": "miniswhite"}),
    ],
)
def test_deep_tiff_keeps_brightness(tmp_path, stored, options):
    tifffile.imwrite(tmp_path / "frame.tif", stored, **options)
    image = read_image(tmp_path / "frame.tif")
    assert image.dtype == np.uint16 and image.ndim == stored.ndim
    assert np.abs(convert_to_float(image) - (COLOR if stored.ndim == 3 else COLOR[..., 0])).max() < 3e-4


def test_lzw_tiff_and_16_bit_netpbm_keep_depth(tmp_path):
    Image.fromarray(COLOR[..., 0].astype("f4")).save(tmp_path / "float.tif", compression="tiff_lzw")
    Image.fromarray(COLOR_16_BIT[..., 0]).save(tmp_path / "gray.tif", compression="tiff_lzw")
    (tmp_path / "gray.pgm").write_bytes(b"P5 8 6 4095\n" + np.rint(COLOR[..., 0] * 4095).astype(">u2").tobytes())
    (tmp_path / "color.ppm").write_bytes(b"P6 8 6 65535\n" + COLOR_16_BIT.astype(">u2").tobytes())
    encoder = av.CodecContext.create("tiff", "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.options = 8, 6, "rgb48le", {"compression_algo": "lzw"}
    (tmp_path / "color.tif").write_bytes(bytes(encoder.encode(av.VideoFrame.from_ndarray(COLOR_16_BIT, "rgb48le"))[0]))
    for path in tmp_path.iterdir():
        expected = COLOR if path.stem == "color" else COLOR[..., 0]
        assert np.abs(convert_to_float(read_image(path)) - expected).max() < 2e-4, path.name


def test_lzw_float_color_tiff_is_not_clipped(tmp_path):
    # Pillow compresses the bytes as one float channel of three times the width; the tags then declare RGB.
    stored, path = (9 * COLOR).astype("f4"), tmp_path / "frame.tif"
    Image.fromarray(stored.reshape(6, 24)).save(path, compression="tiff_lzw", tiffinfo={277: 1})
    with tifffile.TiffFile(path, mode="r+") as file:
        for name, value in (("ImageWidth", 8), ("SamplesPerPixel", 3), ("PhotometricInterpretation", 2)):
            file.pages[0].tags[name].overwrite(value)
    assert np.array_equal(decode_image(path), stored)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once_at_any_depth(tmp_path, orientation):
    image, exif = Image.fromarray((COLOR_16_BIT[..., 0] >> 8).astype("u1")), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    for name in ("shallow.png", "shallow.tif"):
        image.save(tmp_path / name, exif=exif)
    deep_image = Image.fromarray(np.asarray(image) * np.uint16(257))
    for name, options in (("deep.png", {}), ("deep.tif", {}), ("lzw.tif", {"compression": "tiff_lzw"})):
        deep_image.save(tmp_path / name, exif=exif, **options)
    with Image.open(tmp_path / "shallow.png") as file:
        expected = np.asarray(ImageOps.exif_transpose(file)) / 255
    for path in tmp_path.iterdir():
        assert np.allclose(np.atleast_3d(convert_to_float(read_image(path)))[..., 0], expected), path.name


@pytest.mark.parametrize(("value", "dtype"), [(70000, "i4"), (-5, "i2"), (200, "f4"), (np.nan, "f4")])
def test_single_image_out_of_range_is_rejected(tmp_path, value, dtype):
    tifffile.imwrite(tmp_path / "frame.tif", np.full((4, 5), value, dtype))
    with pytest.raises(InputError, match=f"frame.tif: .* range from {value} to {value}"):
        read_image(tmp_path / "frame.tif")


def test_multipage_tiff_warns(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", NOISE[:5, ..., 0])
    with pytest.warns(InputWarning, match="contains 5 images"):
        assert np.array_equal(read_image(tmp_path / "stack.tif")[..., 0], NOISE[0, ..., 0])


@pytest.mark.parametrize(
    ("maximum", "dtype", "white_level", "expected_warning"),
    [
        (0.8, "f4", 1, None),
        (200, "f4", 200, "divided by 200"),
        (1000, "u2", 1023, "10-bit"),
        (3700, "u2", 4095, "12-bit"),
        (16383, "u2", 16383, "as 14-bit"),
        (9000, "u2", 65535, "as 16-bit"),
        (40000, "u2", 65535, None),
        (200000, "i4", 2**18 - 1, "18-bit"),
    ],
)
def test_sequence_gets_one_white_level(tmp_path, maximum, dtype, white_level, expected_warning):
    stored = np.stack([np.linspace(0, maximum * gain, 48).reshape(6, 8) for gain in (0.1, 1, 0.5)]).astype(dtype)
    for index, frame in enumerate(stored):
        tifffile.imwrite(tmp_path / f"{index}.tif", frame)
    with collect_warnings() as messages:
        actual = convert_to_float(np.stack(list(open_frames(tmp_path))))
    assert np.abs(actual - stored / white_level).max() < 1e-5
    assert [expected_warning in message for message in messages] == ([True] if expected_warning else [])


@pytest.mark.parametrize(("value", "cause"), [(-0.5, "must not be negative"), (np.inf, "frame 1 .* not finite")])
def test_invalid_float_sequence_is_rejected(tmp_path, value, cause):
    for index, sample in enumerate((0.5, value)):
        tifffile.imwrite(tmp_path / f"{index}.tif", np.full((4, 5), sample, "f4"))
    with pytest.raises(InputError, match=cause):
        open_frames(tmp_path)


@pytest.mark.filterwarnings("ignore:::PIL.TiffImagePlugin")
def test_corrupt_images_raise_only_input_errors(tmp_path):
    generator, path = np.random.default_rng(0), tmp_path / "frame.tif"
    tifffile.imwrite(path, COLOR.astype("f4"), photometric="rgb")
    content, rejection_count = np.frombuffer(path.read_bytes(), np.uint8), 0
    for _ in range(150):
        damaged = content.copy()
        damaged[generator.integers(4, 200, 2)] = generator.integers(256, size=2)
        path.write_bytes(damaged.tobytes())
        try:
            with collect_warnings():
                image = read_image(path)
        except InputError as error:
            assert "frame.tif: " in str(error)
            rejection_count += 1
        else:
            assert image.dtype in (np.uint8, np.uint16) and image.shape[2:] in ((), (3,))
    assert 0 < rejection_count < 150


@pytest.mark.parametrize("image", [COLOR, np.dstack([COLOR[..., 0]] * 3)], ids=["color", "gray"])
@pytest.mark.parametrize(("bit_depth", "name"), [(16, "000000.png"), (32, "000000.exr")])
def test_deep_sequence_round_trips(tmp_path, image, bit_depth, name):
    write_sequence([image], np.array([1234]), tmp_path, bit_depth=bit_depth)
    assert sorted(path.name for path in tmp_path.iterdir()) == [name, "times.txt"]
    frames = open_frames(tmp_path, with_times=True)
    assert (
        frames.t_us.tolist() == [1234] and np.abs(np.atleast_3d(convert_to_float(frames.load(0))) - image).max() < 1e-5
    )


def test_exr_sequence_is_linear(tmp_path):
    write_sequence([np.full((2, 2, 3), 0.5)], np.array([0]), tmp_path, bit_depth=32)
    assert read_radiance(tmp_path / "000000.exr") == pytest.approx(0.21404, abs=1e-5)


def test_bit_depth_option_keeps_the_models_precision(run_command, tmp_path):
    write_recording(simulate_recording(render_steady_pan(4, 32, 32)), tmp_path / "run.h5")
    run_command("reconstruct", tmp_path / "run.h5", "--fps", 100, "--bit-depth", 16, "-o", tmp_path / "run.v2")
    frame = open_frames(tmp_path / "run.v2").load(1)
    assert frame.dtype == np.uint16 and len(np.unique(frame)) > 256


@pytest.mark.parametrize("name", ["out.mp4", "out.mov", "out.mkv", "out.webm"])
def test_video_is_tagged_bt709(tmp_path, name):
    write_video([np.full((32, 32, 3), (0, 200, 0), np.uint8)] * 2, tmp_path / name, 30)
    with av.open(str(tmp_path / name)) as container:
        frame = next(container.decode(video=0))
        codec = container.streams.video[0].codec_context
        assert (codec.colorspace, codec.color_primaries, codec.color_trc, codec.color_range) == (1, 1, 1, 1)
    assert frame.to_ndarray()[0, 0] == pytest.approx(16 + 219 * 0.7152 * 200 / 255, abs=1)
    assert next(read_video(tmp_path / name))[1][0, 0].tolist() == pytest.approx([0, 200, 0], abs=3)


def test_sidecar_restores_video_timestamps(tmp_path):
    write_sequence(NOISE[:3], np.array([1_700_000_000_000_001, 1_700_000_000_000_500, 2 * 10**15]), tmp_path / "a.mp4")
    frames = open_frames(tmp_path / "a.mp4", with_times=True)
    assert frames.t_us.tolist() == [1_700_000_000_000_001, 1_700_000_000_000_500, 2 * 10**15]


def test_10_bit_video_keeps_depth(tmp_path):
    ramp = np.broadcast_to(np.linspace(0, 65535, 1024).astype("u2")[None, :, None], (16, 1024, 3)).copy()
    ((_, frame),) = read_video(encode_clip(tmp_path / "deep.mkv", "ffv1", "yuv444p10le", [ramp]))
    assert frame.dtype == np.uint16 and len(np.unique(frame[..., 1])) > 800
    assert np.abs(convert_to_float(frame) - convert_to_float(ramp)).max() < 0.005


def test_12_bit_data_in_16_bit_video_is_scaled(tmp_path):
    images = [np.full((16, 16, 3), value, np.uint16) for value in (1000, 4000)]
    path = encode_clip(tmp_path / "deep.mkv", "ffv1", "rgb48le", images)
    with pytest.warns(InputWarning, match="12-bit"):
        means = [convert_to_float(frame).mean() for _, frame in open_sequence(path)()]
    assert means == pytest.approx([1000 / 4095, 4000 / 4095], abs=1e-3)


def test_repeated_timestamps_warn(tmp_path):
    path = encode_clip(tmp_path / "clip.mkv", "ffv1", images=NOISE[:4], timestamps=[0, 1, 1, 5])
    with pytest.warns(InputWarning, match="non-increasing timestamps"):
        times_us = [t_us for t_us, _ in read_video(path)]
    assert times_us == [0, 40_000, 80_000, 200_000]


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("clip.mkv", "libx264", None),
        ("live.mkv", "mjpeg", {"live": "1"}),
        ("clip.webm", "libvpx", None),
        ("clip.mp4", "libx264", {"movflags": "faststart"}),
        ("fragmented.mp4", "mpeg4", {"movflags": "frag_keyframe+empty_moov"}),
        ("clip.avi", "mpeg4", None),
        ("clip.wmv", "wmv2", None),
        ("clip.gif", "gif", None),
    ],
)
def test_truncated_video_warns_and_complete_video_does_not(tmp_path, name, codec, options):
    pixel_format = {"gif": "rgb8", "mjpeg": "yuvj420p"}.get(codec, "yuv420p")
    path = encode_clip(tmp_path / name, codec, pixel_format, options=options)
    with collect_warnings() as messages:
        assert len(list(read_video(path))) == 20 and not messages
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 7 // 10])
        assert 0 < len(list(read_video(path))) < 20
    assert "truncated" in messages[0]


def test_truncated_stream_without_declared_size_warns(tmp_path):
    path = encode_clip(tmp_path / "clip.mpg", "mpeg2video")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 7 // 10])
    with collect_warnings() as messages:
        list(read_video(path))
    assert any("damaged or truncated" in message for message in messages)


def test_video_without_its_index_is_rejected_as_truncated(tmp_path):
    path = encode_clip(tmp_path / "clip.mp4", "libx264")
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InputError, match="truncated"):
        list(read_video(path))


@pytest.mark.parametrize("name", ["clip.mkv", "clip.avi", "clip.wmv"])
def test_every_prefix_of_a_container_is_truncated(tmp_path, name):
    content = encode_clip(tmp_path / name, "mpeg4", images=NOISE[:2]).read_bytes()
    sizes = [*np.random.default_rng(0).integers(200, len(content), 200), len(content) - 1]
    assert all(detect_truncation(io.BytesIO(content[:size])) for size in sizes)
    assert not detect_truncation(io.BytesIO(content + bytes(100)))


def test_simulate_stores_truncation_warning(run_command, tmp_path):
    path = encode_clip(tmp_path / "clip.mkv", "ffv1")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 4])
    run_command("simulate", path, "-o", tmp_path / "out.h5")
    assert "clip.mkv: the file is truncated" in open_recording(tmp_path / "out.h5").notes[0]


def test_simulate_requires_a_rate_for_images(run_failing_command, tmp_path):
    write_sequence(NOISE[:2], np.arange(2), tmp_path / "images")
    (tmp_path / "images/times.txt").unlink()
    assert "pass --fps" in run_failing_command("simulate", tmp_path / "images", "-o", tmp_path / "out.h5")
