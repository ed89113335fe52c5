"""What the Python interface accepts, rejects and warns about."""

import numpy as np
import pytest
from event_samples import list_rows, sample_events
from layout_writers import get_columns, write_npz

from eventframes.pipelines.errors import InputError, InputWarning
from eventframes.pipelines.events.recording import Events, Frames, Recording, shift_bayer_pattern
from eventframes.pipelines.formats.recordings import open_recording

VALID = {"x": [1, 2], "y": [3.0, 4.0], "t_us": np.uint64([5, 6]), "p": [-1, 1]}


@pytest.mark.parametrize("create", [Events, Events.create])
def test_events_convert_exact_values(create):
    events = create(**VALID)
    assert list_rows(events) == [(1, 3, 5, 0), (2, 4, 6, 1)]
    assert [column.dtype.name for column in vars(events).values()] == ["uint16", "uint16", "int64", "uint8"]


@pytest.mark.parametrize("create", [Events, Events.create])
@pytest.mark.parametrize(
    ("column", "values", "cause"),
    [
        ("t_us", [0.001, 0.002], "whole microseconds, not 0.001"),
        ("t_us", [1, np.nan], "not nan"),
        ("t_us", [1, 1e19], "t_us must be from"),
        ("t_us", [1], "differ in length: 2, 2, 1, 2"),
        ("x", [1, 65537], "x must be from 0 to 65535"),
        ("y", [-1, 1], "y must be from 0 to 65535"),
        ("x", [[1, 2]], "one-dimensional"),
        ("x", ["a", "b"], "array of numbers"),
        ("p", [0, 2], "p must be 0 and 1"),
        ("p", [-1, 0], "p must be 0 and 1"),
    ],
)
def test_events_reject_values_that_would_change(create, column, values, cause):
    with pytest.raises(InputError, match=cause):
        create(**VALID | {column: values})


def test_create_from_events_rejects_invalid_size_and_frame_times():
    with pytest.raises(InputError, match="positive integers"):
        Recording.create_from_events(Events.create(**VALID), 8.5, 8)
    with pytest.raises(InputError, match="integer microseconds"):
        Recording.create_from_events(Events.create(**VALID), 8, 8, frames=Frames(np.array([0.04]), [].__getitem__))


@pytest.mark.parametrize(("name", "value"), [("start", 1e303), ("start", np.nan), ("duration", 1e303), ("duration", 0)])
def test_excerpt_names_invalid_argument(name, value):
    with pytest.raises(InputError, match=f"the {name} must be from"):
        Recording.create_from_events(Events.create(**VALID), 8, 8).excerpt(**{f"{name}_s": value})


def test_open_recording_emits_input_warnings(tmp_path):
    with pytest.warns(InputWarning) as caught:
        recording = open_recording(write_npz(tmp_path, get_columns(sample_events())))
    assert [str(each.message) for each in caught] == [f"events.npz: {warning}" for warning in recording.notes]
    assert len(caught) == 2 and caught[0].filename == __file__


def test_shift_bayer_pattern():
    shifted = [shift_bayer_pattern("RGGB", x, y) for x, y in ((2, 4), (1, 0), (0, 3), (5, 1))]
    assert shifted == ["RGGB", "GRBG", "GBRG", "BGGR"] and shift_bayer_pattern(None, 1, 1) is None
