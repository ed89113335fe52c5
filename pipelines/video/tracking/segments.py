"""Selection of the times through which keyframes are tracked."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...events.activity import Activity
from ..keyframes import Keyframes
from ..schedule import subdivide_windows

_MAX_STEP_TICKS = 6.0
"""In ticks of the activity clock."""


@dataclass(frozen=True, eq=False)
class Segment:
    """The interval from one keyframe to the next. Either may be missing."""

    previous_index: int | None
    next_index: int | None
    steps_us: NDArray[np.int64]
    """The times of the flow chain, including those of the keyframes."""


def plan_segments(keyframes: Keyframes, times_us: NDArray[np.int64], activity: Activity) -> Iterator[Segment]:
    keys_us = keyframes.t_us
    next_indices, start_indices = np.unique(np.searchsorted(keys_us, times_us, "right"), return_index=True)
    for next_index, inside_us in zip(next_indices.tolist(), np.split(times_us, start_indices[1:]), strict=True):
        previous_index = next_index - 1 if next_index else None
        needs_next = (
            next_index < len(keys_us)
            and not keyframes.causal
            and (previous_index is None or inside_us[-1] > keys_us[previous_index])
        )
        end_indices = [index for index in (previous_index, next_index if needs_next else None) if index is not None]
        required_us = np.union1d(inside_us, keys_us[end_indices])
        yield Segment(
            previous_index,
            next_index if needs_next else None,
            np.unique(subdivide_windows(required_us, activity, _MAX_STEP_TICKS)[0]),
        )
