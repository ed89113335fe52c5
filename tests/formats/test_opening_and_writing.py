import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import event_encoders as encode
import h5py
import numpy as np
import pytest
from event_samples import (
    HEIGHT,
    WIDTH,
    assert_has_events,
    create_images,
    get_open_error,
    has_warning,
    open_quietly,
    sample_events,
    write_file,
)
from layout_writers import get_columns, write_h5, write_npz

from eventframes.pipelines.core import limits
from eventframes.pipelines.errors import InputError
from eventframes.pipelines.events.recording import Frames, Recording, Triggers
from eventframes.pipelines.formats import writer
from eventframes.pipelines.formats.decoding import files
from eventframes.pipelines.formats.writer import write_recording

DATA = Path(os.environ.get("EVENTFRAMES_TEST_DATA", "absent")) / "formats"
MANIFEST = json.loads((DATA / "manifest.json").read_text()) if DATA.is_dir() else []


def create_recording(stack=None):
    frames = Frames(
        np.array([900, 2000]), (create_images(2) if stack is None else stack).__getitem__, np.array([10.5, 20])
    )
    triggers = Triggers(np.array([5, 1500]), np.array([0, 3], np.uint8), np.array([1, 0], np.uint8))
    return replace(Recording.create_from_events(sample_events(), WIDTH, HEIGHT, frames=frames), triggers=triggers)


def write_native(path, extra=None, **attributes):
    return write_h5(
        path, get_columns(sample_events(), "events/") | (extra or {}), **{"width": WIDTH, "height": HEIGHT} | attributes
    )


@pytest.mark.parametrize("entry", MANIFEST, ids=lambda entry: entry["file"])
def test_sample_files_match_manifest_checksums(entry):
    path, expected = DATA / entry["file"], entry["expected"]
    if expected.get("refused"):
        assert get_open_error(path)
        return
    recording = open_quietly(path)
    x, y, t_us, p = (values.astype(np.int64) for values in get_columns(recording.read()).values())
    if recording.format == "AEDAT 2.0":
        x, y = recording.width - 1 - x, recording.height - 1 - y
    actual = {"width": recording.width, "height": recording.height, "events": len(x), "on_events": p.sum()}
    actual |= {"t_first_us": t_us[0], "t_last_us": t_us[-1], "sum_t_minus_first": (t_us - t_us[0]).sum()}
    actual |= {"sum_x": x.sum(), "sum_y": y.sum(), "frames": len(recording.frames), "triggers": len(recording.triggers)}
    assert {key: actual[key] for key in expected} == expected


@pytest.mark.parametrize("chunk_rows", [100, 128, 4096])
@pytest.mark.parametrize("stack", [create_images(2), create_images(2, 3, dtype=np.uint16)])
def test_native_file_round_trips(tmp_path, monkeypatch, stack, chunk_rows):
    monkeypatch.setattr(writer, "CHUNK_ROWS", chunk_rows)
    progress = []
    write_recording(create_recording(stack), tmp_path / "a.h5", progress.append)
    assert_has_events(recording := open_quietly(tmp_path / "a.h5"), sample_events())
    assert np.array_equal(list(recording.frames), stack) and recording.frames.load(0).dtype == stack.dtype
    assert (recording.start_us, recording.frames.exposure_us.tolist(), recording.notes) == (900, [10.5, 20], ())
    assert [values.tolist() for values in vars(recording.triggers).values()] == [[5, 1500], [0, 3], [1, 0]]
    assert progress == sorted(progress) and progress[0] >= 0 and progress[-1] == 1
    with h5py.File(tmp_path / "a.h5") as file:
        assert [file[f"events/{name}"].dtype.str[1:] for name in "xytp"] == ["u2", "u2", "i8", "u1"]
        assert file["events/t"].compression == "gzip" and file.attrs["format_version"] == 1


def test_interrupted_write_preserves_existing_file(tmp_path):
    def interrupt(fraction):
        raise KeyboardInterrupt

    path = write_file(tmp_path / "a.h5", b"old")
    with pytest.raises(KeyboardInterrupt):
        write_recording(create_recording(), path, interrupt)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"


def test_file_can_be_written_over_its_source(tmp_path):
    write_recording(open_quietly(path := write_native(tmp_path / "a.h5")), path)
    assert_has_events(open_quietly(path), sample_events())


def test_native_reader_ignores_unknown_entries_and_rejects_newer_version(tmp_path):
    assert_has_events(
        open_quietly(write_native(tmp_path / "a.h5", {"more": h5py.ExternalLink("b.h5", "/")})), sample_events()
    )
    assert "format version 2" in get_open_error(
        write_h5(tmp_path / "a.h5", {"streams/0": [1]}, format_version=2, width=1, height=1)
    )


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ({"events/p": [1]}, "differ in length"),
        ({"events/t": np.full(600, np.nan)}, "times that are missing"),
        ({"frames": create_images(2)}, "no dataset frame_t"),
        ({"frames": create_images(2) / 255, "frame_t": [1, 2]}, "uint8 or uint16"),
        ({"frames": create_images(2), "frame_t": [1, 2], "exposure_us": [1, 2, 3]}, "one exposure"),
    ],
)
def test_invalid_native_file_is_rejected(tmp_path, extra, cause):
    assert cause in get_open_error(write_native(tmp_path / "a.h5", extra))


def test_frames_of_another_size_are_kept_and_reported(tmp_path):
    recording = open_quietly(write_native(tmp_path / "a.h5", {"frames": create_images(1)[:, :20, :30], "frame_t": [1]}))
    assert recording.frames.load(0).shape == (20, 30) and has_warning(recording, "frames are 30×20")


def test_missing_empty_unknown_and_corrupt_files_are_rejected(tmp_path):
    assert "no such file" in get_open_error(tmp_path / "gone.raw")
    assert "is empty" in get_open_error(write_file(tmp_path / "empty.raw", b""))
    assert "known recording layout" in get_open_error(tmp_path)
    assert "known event format" in get_open_error(
        write_file(tmp_path / "noise.bin", np.random.default_rng(0).bytes(5000))
    )
    assert "holds weights" in get_open_error(write_h5(tmp_path / "model.h5", {"weights": [1.0]}))
    assert "truncated" in get_open_error(
        write_file(tmp_path / "cut.h5", write_native(tmp_path / "a.h5").read_bytes()[:-99])
    )


def test_invalid_options_are_rejected_and_unused_ones_warn(tmp_path):
    path = write_file(tmp_path / "a.dat", encode.encode_dat(sample_events()))
    assert "s, ms, us, ns" in get_open_error(path, time_unit="hours") and "0×5" in get_open_error(path, size=(0, 5))
    assert_has_events(recording := open_quietly(path, time_unit="ms"), sample_events())
    assert has_warning(recording, "time unit setting does not apply")


def test_limits_are_checked_before_reading(tmp_path, monkeypatch):
    assert "8192" in get_open_error(write_native(tmp_path / "a.h5", width=8193))
    for shape, cause in [((10**12, 1, 1), "limit"), ((10**5, HEIGHT, WIDTH), "never written")]:
        with h5py.File(path := write_native(tmp_path / "a.h5", {"frame_t": [1]}), "a") as file:
            file.create_dataset("frames", shape, "u1", chunks=True)
        assert cause in get_open_error(path)
    many = {"frames": np.zeros((limits.MAX_FRAMES + 1, 1, 1), np.uint8), "frame_t": [1]}
    assert "1,000,001 frames" in get_open_error(write_native(tmp_path / "a.h5", many))
    monkeypatch.setattr(limits, "MAX_BUFFER_BYTES", 100_000)
    assert "limit of 100,000" in get_open_error(
        write_file(tmp_path / "a.aedat4", encode.encode_aedat4(sample_events(), [(2, bytes(10**6))]))
    )
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 1000)
    assert "limit of 1,000" in get_open_error(write_npz(tmp_path, get_columns(sample_events())))


def test_file_that_changes_after_opening_is_an_error_that_names_it(tmp_path):
    recording = open_quietly(path := write_native(tmp_path / "a.h5", {"frames": create_images(1), "frame_t": [1]}))
    # HDF5 cannot overwrite an open file, so this also verifies that no handle remains open.
    write_native(path)
    for read in (recording.read, lambda: recording.frames.load(0)):
        with pytest.raises(InputError, match=r"a\.h5: has changed"):
            read()
    path.unlink()
    with pytest.raises(InputError, match=r"a\.h5: cannot be read"):
        recording.read()


def test_windows_decode_only_their_own_blocks_and_each_only_once(tmp_path, small_blocks, monkeypatch):
    offsets, read_bytes, events = [], files.read_bytes, sample_events(count=6000)
    monkeypatch.setattr(files, "read_bytes", lambda *arguments: offsets.append(arguments[1]) or read_bytes(*arguments))
    recording = open_quietly(write_file(tmp_path / "a.raw", encode.encode_evt3(events)))
    offsets.clear()
    assert len(recording.read(recording.end_us - 1)) == 1 and len(offsets) == 1
    offsets.clear()
    assert sum(len(recording.read(t_us, t_us + 900)) for t_us in range(1000, recording.end_us, 900)) == 6000
    assert len(offsets) == len(set(offsets)) > 100


def test_importing_the_readers_loads_no_heavy_library():
    code = "import sys, eventframes.pipelines.formats.recordings; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "numba", "h5py", "hdf5plugin", "lz4", "zstandard", "PIL", "sqlite3"} & set(loaded)


def test_import_error_affects_only_one_format(tmp_path, monkeypatch):
    path = write_native(tmp_path / "a.h5")
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert "needs a library" in get_open_error(path)
    assert_has_events(open_quietly(write_file(tmp_path / "a.dat", encode.encode_dat(sample_events()))), sample_events())
