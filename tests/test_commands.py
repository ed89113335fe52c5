import json

import numpy as np
import pytest
from PIL import Image
from synthetic_scenes import render_steady_pan, simulate_recording, stack_event_rows

from eventframes import FrameSchedule, VideoOptions, VideoResult, reconstruct_video
from eventframes.pipelines.cli.main import main
from eventframes.pipelines.core.assets import SAMPLE
from eventframes.pipelines.core.pixel_formats import convert_to_uint8
from eventframes.pipelines.formats.recordings import open_recording
from eventframes.pipelines.formats.writer import write_recording
from eventframes.pipelines.media.sequences import load_image_sequence, write_sequence
from eventframes.pipelines.media.video import read_video


@pytest.fixture(scope="module")
def odd_size_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("odd") / "odd size.h5"
    write_recording(simulate_recording(render_steady_pan(13, 173, 130)), path)
    return path


def test_info_prints_text_and_json(run_command, sample):
    assert "320×192, 1 s" in run_command("info", SAMPLE)
    summary = json.loads(run_command("info", SAMPLE, "--json", "--duration", 0.5))
    assert (summary["events"], summary["frames"]) == (len(sample.read(0, 500_000)), 3)


def test_convert_applies_the_range_and_filters(run_command, sample, tmp_path):
    run_command("convert", SAMPLE, "--start", 0.25, "--flip", "horizontal", "-o", tmp_path / "out.h5")
    converted, expected = open_recording(tmp_path / "out.h5"), stack_event_rows(sample.read(250_000))
    expected[:, 1] = 319 - expected[:, 1]
    assert np.array_equal(stack_event_rows(converted.read()), expected)
    assert np.array_equal(converted.frames.load(0), sample.frames.load(2)[:, ::-1])


def test_reconstruct_writes_one_frame_per_requested_time(run_command, odd_size_path, tmp_path, monkeypatch):
    (tmp_path / "times.txt").write_bytes(b"\xef\xbb\xbfTimes\r\n0\r\n\r\n35000\r\n35000\r\n120000\r\n")
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path / "out")
    run_command("reconstruct", odd_size_path, "--times", "../times.txt", "-o", ".")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        *(f"00000{k}.png" for k in range(4)),
        "times.txt",
    ]
    written = load_image_sequence(tmp_path / "out")
    assert written.t_us.tolist() == [0, 35_000, 35_000, 120_000]
    video = reconstruct_video(
        open_recording(odd_size_path), VideoOptions(schedule=FrameSchedule(times_us=written.t_us))
    )
    assert all((np.atleast_3d(a) == convert_to_uint8(b)).all() for a, b in zip(written, video, strict=True))


@pytest.mark.parametrize("name", ["a.mp4", "b: 100%d.MKV", "c.webm", "d.mov"])
def test_odd_size_saves_as_video_at_its_own_playback_rate(run_command, odd_size_path, tmp_path, name):
    run_command("reconstruct", odd_size_path, "--fps", 100, "--playback-fps", 10, "-o", tmp_path / name)
    times_us, frames = zip(*read_video(tmp_path / name), strict=True)
    assert times_us == tuple(range(0, 1_200_000, 100_000)) and frames[0].shape == (130, 174, 3)
    assert np.corrcoef(frames[5][:, :173, 1].ravel(), render_steady_pan(13, 173, 130)[6].ravel())[0, 1] > 0.8


def test_simulate_reads_a_directory_in_numeric_order(run_command, tmp_path):
    images = [convert_to_uint8(image) for image in render_steady_pan(12)]
    for index, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"Frame{index}.PNG")
    run_command("simulate", tmp_path, "--fps", 100, "--preset", "ideal", "--threshold", 0.3, "-o", tmp_path / "out.h5")
    recording = open_recording(tmp_path / "out.h5")
    assert np.array_equal(np.stack(list(recording.frames))[..., 0], images)
    assert len(recording.read()) == pytest.approx(len(simulate_recording(images, threshold=0.3).read()), rel=0.01)


def test_simulate_from_a_video_takes_its_times(run_command, tmp_path):
    frames = (np.dstack([convert_to_uint8(image)] * 3) for image in render_steady_pan(6))
    write_sequence(frames, np.arange(6), tmp_path / "in.mp4", 25)
    run_command("simulate", tmp_path / "in.mp4", "-o", tmp_path / "out.h5")
    recording = open_recording(tmp_path / "out.h5")
    assert recording.frames.t_us.tolist() == list(range(0, 240_000, 40_000)) and len(recording.read()) > 1000


def test_register_writes_the_frame_cameras_view(run_command, odd_size_path, tmp_path):
    (tmp_path / "mirror.json").write_text('{"H": [[-1, 0, 172], [0, 1, 0], [0, 0, 1]]}')
    options = "--calibration", tmp_path / "mirror.json", "--overlay", tmp_path / "overlay.png"
    run_command("register", odd_size_path, *options, "-o", tmp_path / "out.h5")
    assert np.array_equal(open_recording(tmp_path / "out.h5").read().x, 172 - open_recording(odd_size_path).read().x)
    assert np.asarray(Image.open(tmp_path / "overlay.png")).shape == (130, 173, 3)


@pytest.mark.parametrize("command", ["info", "convert", "reconstruct", "simulate"])
@pytest.mark.parametrize("content", [None, b"", b"%PDF-1.4\n" + bytes(range(256)) * 9])
def test_missing_empty_or_foreign_file_gives_one_message_and_no_output(run_failing_command, command, content, tmp_path):
    if content is not None:
        (tmp_path / "input.raw").write_bytes(content)
    output = [] if command == "info" else ["-o", tmp_path / "out"]
    assert "input.raw: " in run_failing_command(command, tmp_path / "input.raw", *output)
    assert {path.name for path in tmp_path.iterdir()} <= {"input.raw"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--start", 5], "sample_city.h5: no events from 5 s onward; the recording lasts 1 s"),
        (["--duration", -1], "--duration must be from"),
        (["--steps", 0], "steps must be from 1"),
        (["--playback-fps", 0], "--playback-fps must be from"),
        (["--cfg", 0], "--cfg must be from 0.01"),
        (["--factor", 2], "factor=2 needs keyframes"),
        (["--fps", 10, "--events", 5], "cannot be combined"),
        (["--svd-size", "64x64"], "select it with --svd"),
        (["--device", "abacus"], "device abacus"),
        (["--model", SAMPLE], "not a safetensors file"),
        (["--model", "gone.safetensors"], "eventframes train"),
    ],
)
def test_bad_settings_give_one_message_and_no_output(run_failing_command, options, cause, tmp_path):
    assert cause in run_failing_command("reconstruct", SAMPLE, *options, "-o", tmp_path / "out.mp4")
    assert not list(tmp_path.iterdir())


def test_warnings_are_printed_before_the_frames_are_computed(odd_size_path, monkeypatch, capsys, tmp_path):
    printed = []
    monkeypatch.setattr(VideoResult, "save", lambda *arguments: printed.append(capsys.readouterr().err))
    assert main(["reconstruct", str(odd_size_path), "--start", "0.05", "-o", str(tmp_path)]) == 0
    assert printed[0].startswith("Note: odd size.h5: ") and "Note: " not in capsys.readouterr().err
