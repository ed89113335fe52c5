"""A reset clock is concatenated in file order; every other disorder is sorted."""

import event_encoders as encode
import numpy as np
import pytest
from event_samples import (
    HEIGHT,
    WIDTH,
    assert_has_events,
    create_images,
    get_open_error,
    has_warning,
    list_rows,
    open_quietly,
    sample_events,
    write_file,
)
from layout_writers import get_columns, write_h5, write_npz

from eventframes.pipelines.events.recording import Events
from eventframes.pipelines.formats.decoding import files, resets


def create_segment(seed, count=2000, start_us=0, size=(40, 30), interval_us=701):
    generator = np.random.default_rng(seed)
    x, y, p = (generator.integers(limit, size=count) for limit in (*size, 2))
    return Events.create(x, y, start_us + interval_us * np.arange(count), p)


def shift_events(events, offset_us):
    return Events(events.x, events.y, events.t_us + offset_us, events.p)


def concatenate_segments(segments):
    joined = [segments[0]]
    for segment in segments[1:]:
        joined.append(shift_events(segment, joined[-1].t_us.max() + 1 - segment.t_us.min()))
    return Events.join(joined)


def open_events(directory, events):
    return open_quietly(write_npz(directory, get_columns(events)), time_unit="us")


@pytest.fixture(params=[(1 << 18, 1 << 17), (499, 300)], ids=["one block", "sampled blocks"])
def block_sizes(request, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_ROWS", request.param[0])
    monkeypatch.setattr(resets, "SAMPLE_EVENTS", request.param[1])


@pytest.mark.usefixtures("block_sizes")
@pytest.mark.parametrize(
    "layout",
    [
        [(2000, 0), (2000, 0)],
        [(2000, 913_000_000), (1000, 50)],
        [(499, 1000), (3000, 0)],
        [(3000, 0), (40, 0)],
        [(3000, 0), (5, 0)],
        [(2000, 0), (2000, 1_000_000)],
        [(100, 0), (100, 0)],
        [(400, 0)] * 8,
    ],
    ids=str,
)
def test_segments_stay_in_file_order(tmp_path, layout):
    segments = [create_segment(seed, count, start_us) for seed, (count, start_us) in enumerate(layout)]
    recording = open_events(tmp_path, Events.join(segments))
    assert list_rows(recording.read()) == list_rows(concatenate_segments(segments))
    assert has_warning(recording, f"reset at event {layout[0][0]:,}") and not has_warning(recording, "out of order")


@pytest.mark.usefixtures("block_sizes")
def test_reset_among_jitter(tmp_path):
    segments = [create_segment(seed) for seed in range(2)]
    segments = [shift_events(each, np.random.default_rng(0).integers(3000, size=len(each))) for each in segments]
    assert_has_events(open_events(tmp_path, Events.join(segments)), concatenate_segments(segments))


def test_stale_events_do_not_move_the_clock(tmp_path):
    events = create_segment(0)
    recording = open_events(tmp_path, Events.join([create_segment(1, 3, 900_000_000), events]))
    assert list_rows(recording.read()[3:]) == list_rows(events) and recording.start_us == -1403


def sort_each_interval(events, key):
    return np.lexsort((key, events.t_us // 400_000))


ORDERS = {
    "pixel": lambda events: np.lexsort((events.x, events.y)),
    "pixel and polarity": lambda events: np.lexsort((events.p, events.y, events.x)),
    "hashed pixel": lambda events: np.argsort((events.y * 64.0 + events.x) * 0.618 % 1, kind="stable"),
    "column": lambda events: np.argsort(events.x, kind="stable"),
    "row": lambda events: np.argsort(events.y, kind="stable"),
    "polarity": lambda events: np.argsort(1 - events.p, kind="stable"),
    "polarity in each frame": lambda events: sort_each_interval(events, events.p),
    "pixel in each frame": lambda events: sort_each_interval(events, events.y * 64 + events.x),
    "random": lambda events: np.random.default_rng(0).permutation(len(events)),
    "reversed": lambda events: np.arange(len(events))[::-1],
    "swapped halves": lambda events: np.roll(np.arange(len(events)), 1700),
    "swapped packets": lambda events: np.arange(len(events)).reshape(-1, 2, 500)[:, ::-1].ravel(),
    "late event": lambda events: np.r_[0:100, 101:3000, 100, 3000 : len(events)],
    "late last event": lambda events: np.r_[0:900, 901 : len(events), 900],
    "early event": lambda events: np.r_[0:100, 3000, 100:3000, 3001 : len(events)],
    "late packet": lambda events: np.r_[50:3000, 0:50, 3000 : len(events)],
}


@pytest.mark.usefixtures("block_sizes")
@pytest.mark.parametrize("size", [(4, 3), (40, 30)], ids=str)
@pytest.mark.parametrize("order", ORDERS)
def test_other_disorder_is_sorted(tmp_path, order, size):
    events = create_segment(0, 4000, size=size)
    assert list_rows(open_events(tmp_path, events[ORDERS[order](events)]).read()) == list_rows(events)


@pytest.mark.parametrize("name", ["evt2.raw", "events.dat", "two.aedat", "lz4.aedat4"])
def test_reset_in_binary_formats(tmp_path, name):
    encoder, _ = encode.ENCODERS[name]
    segments = [sample_events(0, 5_000_000), sample_events(1)]
    data = encoder(Events.join(segments))
    if name == "two.aedat":  # This encoder sorts by time.
        data = encoder(segments[0]) + encoder(segments[1]).rpartition(b"240C\r\n")[2]
    assert_has_events(open_quietly(write_file(tmp_path / name, data)), concatenate_segments(segments))


def test_frames_and_triggers_move_with_their_segments(tmp_path):
    def write_recording_file(frame_t, trigger_t):
        stored = get_columns(Events.join([create_segment(0, 1001), create_segment(1, 2000)]), "events/")
        extra = {"frames": create_images(3), "frame_t": frame_t, "triggers/t": trigger_t}
        return write_h5(tmp_path / "a.h5", stored | extra, width=WIDTH, height=HEIGHT)

    recording = open_quietly(write_recording_file([100_000, 600_000, 200_000], [1_000_000]))
    assert recording.frames.t_us.tolist() == [100_000, 600_000, 901_001]
    assert np.array_equal(list(recording.frames), create_images(3)) and recording.triggers.t_us.tolist() == [1_701_001]
    assert "clock was reset at event 1,001, and its frames" in get_open_error(
        write_recording_file([1000, 50_000, 90_000], [10**6])
    )


@pytest.mark.parametrize(
    ("bits", "min_value", "pattern"), [(32, 0, "{}"), (32, -(2**31), "{}"), (31, 0, "{}"), (32, 0, "{}e-6")]
)
def test_counter_wraps_in_text(tmp_path, bits, min_value, pattern):
    events = create_segment(0, 600, min_value + 2**bits - 200_000)
    stored = (events.t_us - min_value) % 2**bits + min_value
    lines = (f"{pattern.format(t)} {x} {y} {p}\n" for (x, y, _, p), t in zip(list_rows(events), stored, strict=True))
    assert_has_events(open_quietly(write_file(tmp_path / "a.txt", "".join(lines))), events)
