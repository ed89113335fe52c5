"""HDF5 layouts, NumPy files and directories."""

import json

import h5py
import hdf5plugin
import numpy as np
import pytest
from event_samples import (
    EPOCH_US,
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
from layout_writers import get_columns, write_h5, write_images, write_timelens

from eventframes.pipelines.events.recording import Events
from eventframes.pipelines.formats.decoding import npy
from eventframes.pipelines.formats.recordings import is_recording_directory

pytestmark = pytest.mark.usefixtures("small_blocks")


def assert_frames(recording, frames, t_us):
    assert (recording.width, recording.height) == (WIDTH, HEIGHT)
    assert recording.frames.t_us.tolist() == list(t_us) and np.array_equal(list(recording.frames), frames)


def test_dsec_with_blosc(tmp_path):
    events = sample_events(0, 50 * 10**9)
    stored = get_columns(events, "events/") | {"events/t": (events.t_us - 50 * 10**9).astype(np.uint32)}
    with h5py.File(path := write_h5(tmp_path / "a.h5", {"t_offset": 50 * 10**9}), "a") as file:
        for name, values in stored.items():
            file.create_dataset(name, data=values, chunks=(50,), **hdf5plugin.Blosc("zstd"))
    assert_has_events(open_quietly(path), events)


def test_hqf(tmp_path):
    events, frames = sample_events(0, EPOCH_US), create_images(2, 3)
    stored = {"events/xs": events.x.astype(np.int16), "events/ys": events.y, "events/ts": events.t_us / 1e6}
    path = write_h5(tmp_path / "a.h5", stored | {"events/ps": events.p > 0}, sensor_resolution=(HEIGHT, WIDTH))
    with h5py.File(path, "a") as file:
        for index, frame in enumerate(frames):
            image = file.create_dataset(f"images/image{index:09}", data=frame[..., ::-1])
            image.attrs["timestamp"] = (EPOCH_US + 7 * index) / 1e6
    assert_has_events(recording := open_quietly(path), events)
    assert_frames(recording, frames, [EPOCH_US, EPOCH_US + 7])


def test_mvsec_left_and_right(tmp_path):
    stored = {}
    for seed, camera in enumerate(("left", "right")):
        events = sample_events(seed, EPOCH_US)
        stored[f"davis/{camera}/events"] = np.stack([events.x, events.y, events.t_us / 1e6, events.p * 2.0 - 1], 1)
        stored[f"davis/{camera}/image_raw"] = create_images(2)[seed:][:1]
        stored[f"davis/{camera}/image_raw_ts"] = [(EPOCH_US + seed) / 1e6]
    path = write_h5(tmp_path / "a.hdf5", stored)
    assert_has_events(open_quietly(path), sample_events(0, EPOCH_US))
    assert_has_events(right := open_quietly(path, stream="right"), sample_events(1, EPOCH_US))
    assert_frames(right, create_images(2)[1:], [EPOCH_US + 1])
    assert "davis/left, davis/right" in get_open_error(path, stream="middle")


def test_m3ed_omits_frames_of_other_cameras(tmp_path):
    stored = get_columns(sample_events(), "prophesee/left/") | {
        "prophesee/left/calib/resolution": (1280, 720),
        "ovc/ts": [1],
    }
    assert_has_events(recording := open_quietly(write_h5(tmp_path / "a.h5", stored)), sample_events())
    assert (recording.width, recording.height) == (1280, 720) and has_warning(recording, "other cameras")


def test_v2e_across_its_wrap(tmp_path):
    events, t_us = sample_events(0, 2**32 - 9000), np.array([2**32 - 5, 2**32 + 5])
    table = np.stack([events.t_us, events.x, events.y, events.p], 1).astype(np.uint32)
    path = write_h5(tmp_path / "a.h5", {"events": table, "frame": create_images(2), "frame_ts": t_us.astype(np.uint32)})
    assert_has_events(recording := open_quietly(path), events)
    assert_frames(recording, create_images(2), t_us)


def test_named_arrays_in_nested_hdf5_group(tmp_path):
    events = sample_events()
    stored = {"a/b/X": events.x, "a/b/Y": events.y, "a/b/time_ms": events.t_us / 1e3, "a/b/polarity": events.p}
    assert_has_events(open_quietly(write_h5(tmp_path / "a.h5", stored)), events)


@pytest.mark.parametrize("link_kind", ["link", "soft link to a link", "virtual", "external"])
def test_hdf5_external_references_are_not_followed(tmp_path, link_kind):
    other_path = write_h5(tmp_path / "other.h5", get_columns(sample_events()))
    stored = {name: values for name, values in get_columns(sample_events(), "events/").items() if name != "events/x"}
    with h5py.File(path := write_h5(tmp_path / "a.h5", stored, width=WIDTH, height=HEIGHT), "a") as file:
        if link_kind == "link":
            file["events/x"] = h5py.ExternalLink(other_path, "x")
        elif link_kind == "virtual":
            layout = h5py.VirtualLayout((600,), "u2")
            layout[:] = h5py.VirtualSource(other_path, "x", (600,))
            file.create_virtual_dataset("events/x", layout)
        elif link_kind == "external":
            file.create_dataset("events/x", (600,), "u2", external=[(write_file(tmp_path / "b", bytes(1200)), 0, 1200)])
        else:
            file["away"], file["events/x"] = h5py.ExternalLink(other_path, "x"), h5py.SoftLink("/away")
    assert "events/x" in get_open_error(path)


@pytest.mark.parametrize("order", ["txyp", "xypt", "xytp"])
@pytest.mark.parametrize("arrange", [np.array, np.transpose, np.asfortranarray])
def test_npy_tables(tmp_path, order, arrange):
    np.save(path := tmp_path / "a.npy", arrange(np.stack([get_columns(sample_events())[name] for name in order], 1)))
    assert_has_events(recording := open_quietly(path), sample_events())
    assert has_warning(recording, ",".join(order))


def test_unusual_column_order_requires_columns_option(tmp_path):
    np.save(path := tmp_path / "a.npy", np.stack([get_columns(sample_events())[name] for name in "tpyx"], 1))
    assert "order of its columns" in get_open_error(path)
    assert_has_events(open_quietly(path, columns="t,p,y,x"), sample_events())
    assert "each of t, x, y and p" in get_open_error(path, columns="t,p,y")


def test_truncated_npy_yields_complete_records(tmp_path):
    np.save(path := tmp_path / "a.npy", np.rec.fromarrays(list(get_columns(sample_events()).values()), names="x,y,t,p"))
    assert_has_events(recording := open_quietly(write_file(path, path.read_bytes()[:-20])), sample_events()[:-2])
    assert has_warning(recording, "truncated")


@pytest.mark.parametrize("in_memory_bytes", [100, 1 << 20])
def test_npz_columns_or_one_table(tmp_path, monkeypatch, in_memory_bytes):
    monkeypatch.setattr(npy, "IN_MEMORY_BYTES", in_memory_bytes)
    np.savez_compressed(tmp_path / "a.npz", **get_columns(sample_events()), width=640, height=480)
    np.savez(tmp_path / "b.npz", event_data=np.stack(list(get_columns(sample_events()).values()), 1), label=3)
    assert_has_events(recording := open_quietly(tmp_path / "a.npz"), sample_events())
    assert (recording.width, recording.height) == (640, 480)
    assert_has_events(open_quietly(tmp_path / "b.npz"), sample_events())


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{"x": 1}]))
    np.savez(tmp_path / "a.npz", events=np.array([{"x": 1}]))
    assert "pickled" in get_open_error(tmp_path / "a.npy") and "pickled" in get_open_error(tmp_path / "a.npz")


def test_pickled_metadata_beside_events_is_skipped(tmp_path):
    np.savez(tmp_path / "a.npz", **get_columns(sample_events()), info=np.array([{"x": 1}]))
    assert_has_events(open_quietly(tmp_path / "a.npz"), sample_events())


def test_evreal(tmp_path):
    events = sample_events()
    arrays = {"events_xy": np.stack([events.x, events.y], 1), "events_ts": events.t_us / 1e6, "events_p": events.p}
    for name, values in (arrays | {"images": create_images(2, 1), "images_ts": [[0.001], [0.002]]}).items():
        np.save(tmp_path / name, values)
    write_file(tmp_path / "metadata.json", json.dumps({"sensor_resolution": [HEIGHT, WIDTH]}))
    assert_has_events(recording := open_quietly(tmp_path), events)
    assert_frames(recording, create_images(2, 1)[..., 0], [1000, 2000])


@pytest.mark.parametrize("names", [("events", "images"), ("events_aligned", "images_corrected")])
def test_timelens(tmp_path, names):
    assert not is_recording_directory(tmp_path)
    write_timelens(tmp_path, get_columns(sample_events()), names)
    assert is_recording_directory(tmp_path)
    assert_has_events(recording := open_quietly(tmp_path), sample_events())
    assert_frames(recording, create_images(3, 3), [1000, 2000, 3000])


@pytest.mark.parametrize(("step_us", "stored_step_us"), [(1000, 1000), (1000, 0), (4000, 4000)])
def test_unie2f_raw_events(tmp_path, step_us, stored_step_us):
    write_images(tmp_path / "rgb", create_images(3, 3))
    (tmp_path / "event_sequence").mkdir()
    for index in range(2):
        t_us = np.array([0, step_us - 1]) + index * stored_step_us
        np.savez(tmp_path / f"event_sequence/{9 + index}.npz", x=[1, 2], y=[index] * 2, t=t_us, p=[0, 1])
    t_us = [0, step_us - 1, step_us, 2 * step_us - 1]
    assert_has_events(
        recording := open_quietly(tmp_path), Events.create([1, 2, 1, 2], [0, 0, 1, 1], t_us, [0, 1, 0, 1])
    )
    assert_frames(recording, create_images(3, 3), [0, step_us, 2 * step_us])


def test_unie2f_counts(tmp_path):
    write_images(tmp_path / "rgb", create_images(2, 3))
    stack = np.zeros((3, HEIGHT, WIDTH), np.int8)
    stack[:, 4, 7] = 1, 2, -1
    (tmp_path / "event_corrected").mkdir()
    np.savez(tmp_path / "event_corrected/1.npz", data=stack)
    assert_has_events(recording := open_quietly(tmp_path), Events.create([7] * 3, [4] * 3, [250, 500, 750], [1, 0, 1]))
    assert has_warning(recording, "only counts")
