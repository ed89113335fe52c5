"""Random events, and the comparisons for the format tests."""

import numpy as np
import pytest

from eventframes.pipelines.errors import InputError, collect_warnings
from eventframes.pipelines.events.recording import Events
from eventframes.pipelines.formats.recordings import ReadOptions, open_recording

WIDTH, HEIGHT = 240, 180
EPOCH_US = 1_700_000_000_000_000


def sample_events(seed=0, start_us=1000, count=600):
    """Bursts along a row at one time, as sensors emit them, with short and long gaps. Both far corners fire."""
    rng = np.random.default_rng(seed)
    rows, t_us = [(0, 0, start_us, 0)], start_us
    while len(rows) < count - 1:
        t_us += int(rng.choice([1, 3, 70, 300, 5000], p=[0.3, 0.3, 0.2, 0.15, 0.05]))
        x, y, p = int(rng.integers(WIDTH - 40)), int(rng.integers(HEIGHT)), int(rng.integers(2))
        steps = np.sort(rng.choice(40, rng.choice([1, 2, 20], p=[0.7, 0.2, 0.1]), replace=False))
        rows += [(x + int(step), y, t_us, p) for step in steps]
    return Events.create(*np.array([*rows[: count - 1], (WIDTH - 1, HEIGHT - 1, t_us + 1, 1)]).T)


def list_rows(events):
    return list(zip(events.x.tolist(), events.y.tolist(), events.t_us.tolist(), events.p.tolist(), strict=True))


def create_images(count=3, *channels, dtype=np.uint8):
    return np.random.default_rng(1).integers(np.iinfo(dtype).max, size=(count, HEIGHT, WIDTH, *channels), dtype=dtype)


def assert_has_events(recording, events):
    """Compare all events, in any order within a timestamp, and five random windows."""
    actual = recording.read()
    assert np.all(np.diff(actual.t_us) >= 0)
    assert sorted(list_rows(actual)) == sorted(list_rows(events))
    assert recording.start_us <= actual.t_us[0] and actual.t_us[-1] < recording.end_us
    for t0_us, t1_us in np.sort(np.random.default_rng(0).choice(actual.t_us, (5, 2))):
        assert list_rows(recording.read(t0_us, t1_us)) == list_rows(actual.slice_by_time(t0_us, t1_us))


def open_quietly(path, **options):
    with collect_warnings():
        return open_recording(path, ReadOptions(**options))


def get_open_error(path, **options):
    with pytest.raises(InputError) as caught:
        open_quietly(path, **options)
    assert path.name in str(caught.value)
    return str(caught.value).replace(str(path), "")


def has_warning(recording, text):
    return any(text in warning for warning in recording.notes)


def write_file(path, data):
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path
