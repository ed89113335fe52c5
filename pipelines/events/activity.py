"""A time axis that advances with event activity instead of wall-clock time."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.jit import compile_kernel
from ..errors import InputError
from .recording import Events, Recording

_TILE_SIZE = 8
_TICK_DENSITY = 1.0
"""The events per pixel, within the active tiles, that complete a tick."""
_MIN_EVENTS_PER_PIXEL = 0.01
"""The minimum over the whole sensor for a tick, so that one blinking LED does not dominate the axis."""
_MAX_TICK_US = 100_000
"""The maximum tick duration. In longer windows, accumulated noise resembles scene structure."""


@dataclass(frozen=True, eq=False)
class Activity:
    """A tick is enough local change for one frame, whether from a small object or from camera motion."""

    ticks_us: NDArray[np.int64]
    """The tick times, including the recording's start and end."""
    ticks: NDArray[np.float64]
    """0, 1, 2 and so on. The last tick is fractional."""

    def get_ticks(self, t_us: ArrayLike) -> NDArray[np.float64]:
        return np.asarray(np.interp(np.asarray(t_us) - self.ticks_us[0], self.ticks_us - self.ticks_us[0], self.ticks))

    def get_time_us(self, ticks: ArrayLike) -> NDArray[np.int64]:
        offsets_us = np.interp(np.asarray(ticks, float), self.ticks, self.ticks_us - self.ticks_us[0])
        return np.asarray(np.round(offsets_us).astype(np.int64) + self.ticks_us[0])

    @property
    def total(self) -> float:
        return float(self.ticks[-1])


class ActivityClock:
    """Finds the ticks of events that arrive in order. A tick depends on no later event."""

    def __init__(self, width: int, height: int, start_us: int) -> None:
        self._tiles = np.zeros((height // _TILE_SIZE + 1, width // _TILE_SIZE + 1), np.int64)
        self._state = np.array([0, 0, start_us], np.int64)
        self._min_count = max(_MIN_EVENTS_PER_PIXEL * width * height, 16)

    def find_ticks(self, events: Events, hot_mask: NDArray[np.bool_]) -> NDArray[np.int64]:
        """Return the times of the ticks among `events`, ignoring the pixels in `hot_mask`."""
        return _find_ticks(events.x, events.y, events.t_us, hot_mask, self._tiles, self._state, self._min_count)

    @property
    def fraction(self) -> float:
        """Progress toward the next tick, from 0 to 1."""
        count, square_sum, _ = self._state.tolist()
        return float(min(count / self._min_count, square_sum / max(count, 1) / (_TICK_DENSITY * _TILE_SIZE**2), 1))


def measure_activity(recording: Recording, hot_mask: NDArray[np.bool_]) -> Activity:
    clock = ActivityClock(recording.width, recording.height, recording.start_us)
    tick_chunks = [clock.find_ticks(events, hot_mask) for events in recording.iterate_chunks()]
    if not tick_chunks:
        raise InputError(f"{recording.name}: holds no events")
    ticks_us = np.concatenate([[recording.start_us], *tick_chunks, [recording.end_us]]).astype(np.int64)
    ticks = np.arange(len(ticks_us), dtype=np.float64)
    ticks[-1] += max(clock.fraction, 0.01) - 1
    return Activity(ticks_us, ticks)


@compile_kernel
def _find_ticks(
    x: NDArray[np.uint16], y: NDArray[np.uint16], t_us: NDArray[np.int64], hot_mask: NDArray[np.bool_],
    tiles: NDArray[np.int64], state: NDArray[np.int64], min_count: float,
) -> NDArray[np.int64]:  # fmt: skip
    """Return the tick times. square_sum / count is the event-weighted mean of the tile counts."""
    count, square_sum, last_tick_us = state
    ticks_us, tick_count = np.empty(int(len(t_us) / min_count) + 1, np.int64), 0
    for i in range(len(t_us)):
        if y[i] >= hot_mask.shape[0] or x[i] >= hot_mask.shape[1] or hot_mask[y[i], x[i]]:
            continue
        is_due = square_sum >= count * _TICK_DENSITY * _TILE_SIZE**2 or t_us[i] - last_tick_us >= _MAX_TICK_US
        if count >= min_count and is_due and t_us[i] > last_tick_us:
            ticks_us[tick_count] = last_tick_us = t_us[i]
            tick_count += 1
            count = square_sum = 0
            tiles[:] = 0
        square_sum += 2 * tiles[y[i] // _TILE_SIZE, x[i] // _TILE_SIZE] + 1
        tiles[y[i] // _TILE_SIZE, x[i] // _TILE_SIZE] += 1
        count += 1
    state[0], state[1], state[2] = count, square_sum, last_tick_us
    return ticks_us[:tick_count].copy()
