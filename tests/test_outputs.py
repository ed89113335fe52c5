"""No command replaces a file that it should not, or leaves a partial one."""

import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from synthetic_scenes import create_random_recording, render_steady_pan, simulate_recording

from eventframes.pipelines.cli import info
from eventframes.pipelines.cli.main import main
from eventframes.pipelines.core.assets import SAMPLE
from eventframes.pipelines.core.atomic import write_atomically
from eventframes.pipelines.errors import InputError
from eventframes.pipelines.events.recording import Frames
from eventframes.pipelines.formats.recordings import open_recording
from eventframes.pipelines.formats.writer import write_recording
from eventframes.pipelines.media.hdr_images import write_exr
from eventframes.pipelines.media.sequences import write_sequence

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals, links and resource limits")
NOISE = np.random.default_rng(0).random((4, 48, 64, 3), np.float32)


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """A working directory with recordings, an image sequence and files of unrelated formats."""
    import h5py

    monkeypatch.chdir(tmp_path)
    write_recording(simulate_recording(render_steady_pan(4, 32, 32)), "run.h5")
    write_recording(create_random_recording(), "other.h5")
    write_sequence(NOISE, 10_000 * np.arange(4), tmp_path / "shots")
    write_sequence(NOISE, 10_000 * np.arange(4), tmp_path / "camera.mp4")
    write_exr(NOISE[0], tmp_path / "shots/merged.exr")
    for name in ("events.csv", "text.h5", "text.mp4", "text.exr", "text.png", "new.mkv.times.txt"):
        (tmp_path / name).write_text("t,x,y,p\n1,2,3,1\n")
    with h5py.File("weights.h5", "w") as file:
        file["kernel"] = np.ones(3)
    return tmp_path


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("convert run.h5 -o run.h5 --overwrite", "is the input too"),
        ("convert run.h5 -o shots/../run.h5 --overwrite", "is the input too"),
        ("convert run.h5 -o other.h5", "pass --overwrite"),
        ("simulate shots -o other.h5", "pass --overwrite"),
        ("register run.h5 -o other.h5", "pass --overwrite"),
        ("convert run.h5 -o events.csv --overwrite", "must end in .h5"),
        ("convert run.h5 -o text.h5 --overwrite", "is not an EventFrames recording"),
        ("convert run.h5 -o weights.h5 --overwrite", "is not an EventFrames recording"),
        ("convert run.h5 -o shots", "is a directory"),
        ("convert run.h5 -o events.csv/new.h5", "events.csv is not a writable directory"),
        ("register run.h5 -o new.h5 --overlay new.h5", "collides with the output"),
        ("register run.h5 -o new.h5 --overlay new.h5/overlay.png", "collides with the output"),
        ("register run.h5 -o new.h5 --overlay text.png", "is not a PNG image"),
        ("register run.h5 -o new.h5 --frames shots --overlay shots/000001.png", "input directory"),
        ("hdr shots -o new.exr --preview shots/000000.png --overwrite", "input directory"),
        ("hdr shots -o shots/merged.exr", "input directory"),
        ("hdr shots -o text.exr", "is not an EXR image"),
        ("interpolate run.h5 --frames camera.mp4 -o camera.mp4", "is the input too"),
        ("reconstruct run.h5 --times camera.mp4.times.txt -o camera.mp4", "is the input too"),
        ("reconstruct run.h5 --model camera.mp4 -o camera.mp4", "is the input too"),
        ("predict run.h5 -o text.mp4 --overwrite", "is not an MP4"),
        ("reconstruct run.h5 -o new.mkv", "is not a timestamp sidecar"),
        ("reconstruct run.h5 -o new.exr", "--bit-depth 32"),
        ("reconstruct run.h5 -o new.npy", "without a file suffix"),
        ("reconstruct run.h5 -o new.mp4 --bit-depth 16", "needs a directory"),
        ("reconstruct run.h5 -o shots --overwrite", "is not empty"),
        ("evaluate run.h5 -o shots", "is not empty"),
        ("simulate shots --brackets 1 -o other.h5", "is not a directory"),
    ],
)
def test_unsafe_output_is_rejected_before_any_write(run_failing_command, workspace, arguments, cause):
    expected = read_tree(workspace)
    assert cause in run_failing_command(*arguments.split())
    assert read_tree(workspace) == expected


@posix_only
def test_input_is_recognized_through_links(run_failing_command, workspace):
    (workspace / "alias.h5").symlink_to("run.h5")
    Image.new("L", (4, 4)).save("linked.png")
    (workspace / "shots/000004.png").symlink_to("../linked.png")
    assert "is the input too" in run_failing_command("convert", "alias.h5", "-o", "run.h5", "--overwrite")
    assert "input directory" in run_failing_command("hdr", "shots", "-o", "new.exr", "--preview", "linked.png")


def test_overwrite_replaces_recording(run_command, workspace):
    run_command("convert", "other.h5", "-o", "run.h5", "--overwrite")
    assert len(open_recording("run.h5").read()) == 5000


def test_rerun_replaces_video_and_sidecar(run_command, workspace):
    (workspace / "requested.txt").write_text("7000\n21000\n")
    run_command("reconstruct", "run.h5", "--times", "requested.txt", "-o", "camera.mp4")
    assert (workspace / "camera.mp4.times.txt").read_text() == "7000\n21000\n"


def write_long_recording(path):
    write_recording(replace(create_random_recording(), frames=Frames(np.arange(4), NOISE.__getitem__)), path)


@posix_only
@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("out.h5", write_long_recording),
        ("out.exr", lambda path: write_exr(NOISE[0], path)),
        ("out.mp4", lambda path: write_sequence(NOISE, np.arange(4), path)),
        ("out.mkv", lambda path: write_sequence(NOISE, np.arange(4), path)),
        ("out", lambda path: write_sequence(NOISE, np.arange(4), path)),
        ("out", lambda path: write_sequence(NOISE, np.arange(4), path, bit_depth=16)),
    ],
)
def test_write_failure_is_reported_and_leaves_nothing(tmp_path, name, write):
    import resource

    write(tmp_path / "complete" / name)
    expected = read_tree(tmp_path)
    largest_size = max(len(content) for content in expected.values() if content)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for size_limit in (0, 1000, largest_size // 2, largest_size - 100, largest_size - 1):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, limits[1]))
        try:
            with pytest.raises(InputError, match=rf"new/{name}\S*: cannot be written \(File too large"):
                write(tmp_path / "new" / name)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert read_tree(tmp_path) == expected


@pytest.mark.parametrize("name", ["out", "out.mp4"])
def test_interrupt_leaves_nothing(name, tmp_path):
    def generate_frames():
        yield NOISE[0]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_sequence(generate_frames(), np.arange(2), tmp_path / "new" / name)
    assert not list(tmp_path.iterdir())


@posix_only
@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGHUP", "SIGINT"])
@pytest.mark.parametrize("is_in_finalizer", [False, True])
def test_termination_signal_leaves_nothing(monkeypatch, tmp_path, signal_name, is_in_finalizer):
    number = getattr(signal, signal_name)

    class Finalizer:
        def __del__(self):
            signal.raise_signal(number)

    def run_until_signal(options):
        with write_atomically(tmp_path / "out.bin") as staged_path:
            staged_path.write_bytes(b"partial")
            Finalizer() if is_in_finalizer else signal.raise_signal(number)
            for _ in range(500):
                time.sleep(0.01)

    monkeypatch.setattr(info, "run_command", run_until_signal)
    previous_handler = signal.signal(number, signal.SIG_DFL)
    try:
        assert main(["info", str(SAMPLE)]) == 128 + number
        assert signal.getsignal(number) == signal.SIG_DFL
    finally:
        signal.signal(number, previous_handler)
    assert not list(tmp_path.iterdir())


@posix_only
def test_staging_directory_of_killed_process_is_removed(run_command, workspace):
    (workspace / "out").mkdir()
    code = (
        "import os, pathlib; from eventframes.pipelines.core.atomic import write_atomically\n"
        "with write_atomically(pathlib.Path('out')) as path: path.write_text('partial'); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 9 and list_names(workspace / "out")
    (workspace / "requested.txt").write_text("7000\n")
    run_command("reconstruct", "run.h5", "--times", "requested.txt", "-o", "out")
    assert list_names(workspace / "out") == ["000000.png", "times.txt"]


def test_concurrent_job_is_not_overwritten(tmp_path):
    def generate_frames():
        write_sequence(NOISE[:1], np.array([5]), tmp_path)
        yield from NOISE

    with pytest.raises(InputError, match="was created there while the job ran"):
        write_sequence(generate_frames(), np.arange(4), tmp_path)
    assert list_names(tmp_path) == ["000000.png", "times.txt"]
    assert (tmp_path / "times.txt").read_text() == "5\n"


@pytest.mark.parametrize(
    ("allocate", "expected"),
    [
        (lambda: torch.empty(1 << 58, dtype=torch.uint8), "eventframes: out of memory ("),
        (lambda: np.empty(1 << 58, np.uint8), "eventframes: out of memory (Unable to allocate"),
    ],
)
def test_failed_allocation_prints_one_line(run_failing_command, monkeypatch, allocate, expected):
    monkeypatch.setattr(info, "run_command", lambda options: allocate())
    assert run_failing_command("info", SAMPLE).startswith(expected)


def test_only_memory_errors_are_translated(run_failing_command, monkeypatch):
    errors = [RuntimeError("shape mismatch"), torch.cuda.OutOfMemoryError("CUDA out of memory.\nTried 2 GiB. See docs")]

    def raise_next_error(options):
        raise errors.pop()

    monkeypatch.setattr(info, "run_command", raise_next_error)
    assert "out of GPU memory (CUDA out of memory. Tried 2 GiB)" in run_failing_command("info", SAMPLE)
    with pytest.raises(RuntimeError, match="shape mismatch"):
        main(["info", str(SAMPLE)])


def test_warnings_persist_across_conversions(run_command, tmp_path):
    rows = "".join(f"{1000 + 7 * index},{index % 9},{index % 5},{index % 2}\n" for index in range(200))
    (tmp_path / "run.csv").write_text(f"t_us,x,y,p\n{rows}")
    run_command("convert", tmp_path / "run.csv", "-o", tmp_path / "first.h5")
    run_command("convert", tmp_path / "first.h5", "-o", tmp_path / "second.h5")
    notes = open_recording(tmp_path / "run.csv").notes
    assert any("9×5" in warning for warning in notes)
    assert open_recording(tmp_path / "second.h5").notes == tuple(f"From its source: {warning}" for warning in notes)


def test_float_frames_exposures_and_bayer_pattern_are_stored(tmp_path):
    frames = Frames(np.arange(4), NOISE.__getitem__, relative_exposure=np.array([0.125, 1, 8, 64]))
    write_recording(replace(create_random_recording(), frames=frames, bayer_pattern="GRBG"), tmp_path / "out.h5")
    stored = open_recording(tmp_path / "out.h5")
    assert np.abs(np.stack(list(stored.frames)) / 65535 - NOISE).max() < 0.51 / 65535
    assert stored.frames.select_frames([3, 1]).relative_exposure.tolist() == [64, 1] and stored.bayer_pattern == "GRBG"


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (np.full((4, 4), 2.5), "range from 2.5 to 2.5"),
        (np.full((4, 4), -0.1), "range from -0.1"),
        (np.full((4, 4), np.nan), "range from nan"),
        (np.ones((4, 4), np.int32), "int32"),
        (np.ones((4, 4, 2), np.uint8), "shape"),
    ],
)
def test_unstorable_frames_are_rejected(tmp_path, frame, cause):
    with pytest.raises(InputError, match=f"frame 0: .*{cause}"):
        write_recording(
            replace(create_random_recording(), frames=Frames(np.arange(1), lambda _: frame)), tmp_path / "out.h5"
        )
    assert not list(tmp_path.iterdir())
