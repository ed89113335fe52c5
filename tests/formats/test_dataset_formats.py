"""MATLAB files, EVIMO2 and chunk directories, and directories that change."""

import os
import struct
from contextlib import suppress

import h5py
import numpy as np
import pytest
import scipy.io
from event_samples import (
    EPOCH_US,
    assert_has_events,
    create_images,
    get_open_error,
    has_warning,
    open_quietly,
    sample_events,
    write_file,
)
from layout_writers import get_columns, write_images, write_timelens

from eventframes.pipelines.errors import InputError
from eventframes.pipelines.events.recording import Events
from eventframes.pipelines.formats.fingerprint import compute_fingerprint, list_input_files
from eventframes.pipelines.formats.readers import matlab
from eventframes.pipelines.formats.recordings import is_recording_directory

pytestmark = pytest.mark.usefixtures("small_blocks")
EVENTS = sample_events(0, EPOCH_US)
FIELDS = {"x": EVENTS.x, "y": EVENTS.y.astype(float), "timeStamp": EVENTS.t_us, "polarity": EVENTS.p > 0}
TABLE = np.stack([EVENTS.t_us, EVENTS.x, EVENTS.y, EVENTS.p], 1).astype(float)
OTHER_VARIABLES = {
    "label": "a",
    "K": np.eye(4),
    "cells": np.array([1, "b"], object),
    "z": 1j,
    "empty": np.empty((0, 0)),
}
VARIABLES = {
    "vectors": FIELDS | {"events": len(EVENTS)},
    "nested": {"aedat": {"data": {"polarity": FIELDS, "imu6": {"accelX": [1], "accelY": [2], "timeStamp": [3]}}}},
    "table": {"events": TABLE},
    "transposed table": {"run": {"events": TABLE.T}},
    "declared unit": {"TD": FIELDS | {"timeStamp": EVENTS.t_us / 1e3, "time_unit": "ms"}},
}


@pytest.mark.parametrize(("orientation", "is_compressed"), [("row", False), ("column", True)])
@pytest.mark.parametrize("layout", VARIABLES)
def test_mat5(tmp_path, monkeypatch, layout, orientation, is_compressed):
    monkeypatch.setattr(matlab, "IN_MEMORY_BYTES", 1000 if is_compressed else 1 << 20)
    variables = OTHER_VARIABLES | VARIABLES[layout]
    scipy.io.savemat(tmp_path / "a.mat", variables, oned_as=orientation, do_compression=is_compressed)
    assert_has_events(open_quietly(tmp_path / "a.mat"), EVENTS)


def test_big_endian_mat5(tmp_path):
    data = b"MATLAB 5.0 MAT-file".ljust(124) + b"\1\0MI"
    for name, values in get_columns(sample_events()).items():
        body = struct.pack(">8I", 6, 8, 6, 0, 5, 8, len(values), 1) + struct.pack(">HH4s", 1, 1, name.encode())
        body += struct.pack(">II", 9, 8 * len(values)) + values.astype(">f8").tobytes()
        data += struct.pack(">II", 14, len(body)) + body
    assert_has_events(open_quietly(write_file(tmp_path / "a.mat", data)), sample_events())


def test_damaged_mat5_is_read_or_rejected(tmp_path):
    scipy.io.savemat(path := tmp_path / "a.mat", {"TD": get_columns(sample_events(count=4))})
    data, generator, opened_count = path.read_bytes(), np.random.default_rng(0), 0
    assert "truncated" in get_open_error(write_file(path, data[:-9]))
    for _ in range(300):
        damaged = bytearray(data)
        damaged[generator.integers(128, len(data))] = generator.choice([0, 1, 14, 15, 19, 255])
        with suppress(InputError):
            assert 1 <= len(open_quietly(write_file(path, bytes(damaged))).read()) <= 4
            opened_count += 1
    assert 0 < opened_count < 300


@pytest.mark.parametrize("layout", VARIABLES)
def test_mat73(tmp_path, layout):
    def write_group(group, variables):
        for name, value in variables.items():
            if isinstance(value, dict):
                write_group(group.create_group(name), value)
            else:
                stored = np.array([*map(ord, value)], "u2") if isinstance(value, str) else np.asarray(value, float)
                group[name] = np.atleast_2d(stored.T)
            group[name].attrs["MATLAB_class"] = np.bytes_("struct" if isinstance(value, dict) else "double")

    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        write_group(file, VARIABLES[layout] | {"#refs#": {"events": [1]}})
    assert_has_events(open_quietly(tmp_path / "a.mat"), EVENTS)


@pytest.mark.parametrize(("camera", "shape"), [("left_camera", (-1, 1)), ("samsung_mono", (-1,))])
def test_evimo2(tmp_path, camera, shape):
    events, directory = sample_events(), tmp_path / camera / "imo/eval/scene"
    directory.mkdir(parents=True)
    np.save(directory / "dataset_events_t.npy", (events.t_us / 1e6).reshape(shape))
    np.save(directory / "dataset_events_xy.npy", np.stack([events.x, events.y], 1))
    np.save(directory / "dataset_events_p.npy", (events.p ^ (camera == "samsung_mono")).reshape(shape))
    np.savez(directory / "dataset_info.npz", meta=np.array({}, object))
    np.savez(directory / "dataset_mask.npz", mask_0=np.zeros((480, 640), "u2"))
    assert is_recording_directory(directory)
    assert_has_events(recording := open_quietly(directory), events)
    assert (recording.width, recording.height) == (640, 480)


def write_chunks(directory, chunks, pattern="{}.npz"):
    for index, chunk in enumerate(chunks):
        path, stored = directory / pattern.format(index), get_columns(chunk)
        if path.suffix == ".npy":
            np.save(path, np.stack([stored[name] for name in "xytp"], 1) if len(chunk) else [])
        else:
            np.savez(path, **(stored if len(chunk) else dict.fromkeys(stored, ())))
    return directory


@pytest.mark.parametrize("pattern", ["{:010}.npz", "cam2_events_{}.npz", "chunk{}.npy"])
def test_chunk_directory(tmp_path, pattern):
    events = sample_events()
    chunks = [events[:0], events[:1], events[1:50], events[:0], *(events[start:][:50] for start in range(50, 600, 50))]
    write_file(tmp_path / "timestamps.txt", "0\n")
    assert is_recording_directory(write_chunks(tmp_path, chunks, pattern))
    assert_has_events(recording := open_quietly(tmp_path), events)
    assert not has_warning(recording, "order") and not has_warning(recording, "missing")
    (tmp_path / pattern.format(9)).unlink()
    assert has_warning(open_quietly(tmp_path), "missing")


def test_numbered_recordings_are_not_chunks(tmp_path):
    assert not is_recording_directory(write_chunks(tmp_path, [sample_events(0), sample_events(1)]))
    assert "0.npz and 1.npz overlap in time" in get_open_error(tmp_path)
    assert not is_recording_directory(
        write_chunks(tmp_path, [sample_events(0, EPOCH_US), sample_events(1, EPOCH_US + 10**8)])
    )
    assert is_recording_directory(write_chunks(tmp_path, [sample_events()[:300], sample_events()[300:]]))
    write_file(tmp_path / "other.raw", "% evt 3.0\n")
    assert not is_recording_directory(tmp_path)


def test_hsergb_surplus_images(tmp_path):
    write_timelens(tmp_path, get_columns(sample_events()), ("events_aligned", "images_corrected"), "1000.0\n2000.0\n")
    assert "3 frames but 2 frame times" in get_open_error(tmp_path)
    for index in (1, 2):
        (tmp_path / f"events_aligned/{index:06}.npz").unlink()
    recording = open_quietly(tmp_path)
    assert np.array_equal(list(recording.frames), create_images(3, 3)[:2]) and has_warning(
        recording, "first 2 of its 3 images"
    )


def test_inverted_polarity_leaves_frames_unchanged(tmp_path):
    events, recording = (
        sample_events(),
        open_quietly(write_timelens(tmp_path, get_columns(sample_events())), invert_polarity=True),
    )
    assert_has_events(recording, Events(events.x, events.y, events.t_us, 1 - events.p))
    assert np.array_equal(list(recording.frames), create_images(3, 3))


def touch_file(path):
    os.utime(path, ns=(0, path.stat().st_mtime_ns + 1))


def test_directory_fingerprint_covers_every_visible_file(tmp_path):
    write_timelens(tmp_path, get_columns(sample_events()))
    (tmp_path / "images/cycle").symlink_to(tmp_path)
    fingerprints = [compute_fingerprint(tmp_path)]
    write_file(tmp_path / ".DS_Store", "a")
    assert compute_fingerprint(tmp_path) == fingerprints[0]
    path = tmp_path / "images/000001.png"
    for change in (touch_file, lambda path: path.rename(path.with_stem("a")), lambda path: write_file(path, "a")):
        change(path)
        fingerprints.append(compute_fingerprint(tmp_path))
    assert len(set(fingerprints)) == 4


def test_event_text_fingerprint_covers_its_frames(tmp_path):
    write_images(tmp_path / "images", create_images(1))
    path, listing = (
        write_file(tmp_path / "events.txt", "0.1 1 2 1\n"),
        write_file(tmp_path / "images.txt", "0.1 images/000000.png"),
    )
    assert list(list_input_files(path)) == [path, listing, tmp_path / "images/000000.png"]
    fingerprint = compute_fingerprint(path)
    touch_file(tmp_path / "images/000000.png")
    assert compute_fingerprint(path) != fingerprint


def test_changed_member_of_open_directory_is_rejected(tmp_path):
    recording = open_quietly(write_timelens(tmp_path, get_columns(sample_events())))
    write_file(tmp_path / "unrelated.txt", "a")
    assert len(recording.read(0, 2000))
    for name, read in (("events/000002.npz", recording.read), ("images/000001.png", lambda: recording.frames.load(1))):
        touch_file(tmp_path / name)
        with pytest.raises(InputError, match="has changed"):
            read()
