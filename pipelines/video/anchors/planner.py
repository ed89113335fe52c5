"""Choosing the anchors: the times at which the network runs. Distances are ticks of the activity clock."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...events.activity import ActivityClock
from ...events.counts import count_events
from ...events.recording import Events
from ...events.sensor_calibration import SensorCalibration, detect_hot_pixels, estimate_polarity_ratio

MIN_TICKS = 1.1
"""A frame closer than this to the last anchor is derived from the anchors around it."""
MAX_TICKS = 5
"""A longer window is split."""
MAX_SUBFRAMES = 63
"""The most frames between two anchors."""
_SPLIT_TICKS = 3
_INITIAL_TICKS, _GROWTH = 0.04, 1.4
"""The spacing of the first anchors grows geometrically, so that a very short recording has some too."""
_RECENT_EVENT_COUNT = 1_000_000
_MAX_CALIBRATION_PERIOD = 64


@dataclass(frozen=True, eq=False)
class Interval:
    """The events of `[start_us, end_us)`, and what happens at `end_us`."""

    start_us: int
    end_us: int
    events: Events
    calibration: SensorCalibration
    is_anchor: bool
    is_frame: bool = False
    keyframe: NDArray[Any] | None = None


class RunningCalibration:
    """Calibrates the sensor from past events only."""

    def __init__(self, width: int, height: int) -> None:
        self._totals = np.zeros((height, width, 2), np.float32)
        self._recent: deque[Events] = deque()
        self._pending: list[Events] = []
        self._recent_count, self._due_count = 0, 1

    def add_events(self, events: Events) -> None:
        self._pending.append(events)
        self._recent.append(events)
        self._recent_count += len(events)
        while self._recent_count - len(self._recent[0]) >= _RECENT_EVENT_COUNT:
            self._recent_count -= len(self._recent.popleft())

    def update_calibration(self, current: SensorCalibration, anchor_count: int) -> SensorCalibration:
        """Return a new calibration after 1, 2, 4, ... anchors, and otherwise `current`."""
        height, width = current.hot_mask.shape
        if self._pending:
            span_us = np.array([self._pending[0].t_us[0], self._pending[-1].t_us[-1] + 1])
            self._totals += count_events(self._pending, span_us, width, height, bins=1)[0, 0]
            self._pending = []
        if anchor_count < self._due_count:
            return current
        self._due_count = anchor_count + min(anchor_count, _MAX_CALIBRATION_PERIOD)
        hot_mask = detect_hot_pixels(self._totals, self._recent)
        return SensorCalibration(hot_mask, estimate_polarity_ratio(self._totals * ~hot_mask[..., None]))


class AnchorPlanner:
    """Cuts an event stream into intervals. No decision depends on a later event, or on how the events are batched."""

    def __init__(self, start_us: int, width: int, height: int, correct_sensor: bool) -> None:
        self._calibration = SensorCalibration(np.zeros((height, width), np.bool_))
        self._calibrator = RunningCalibration(width, height) if correct_sensor else None
        self._clock, self._tick_count = ActivityClock(width, height, start_us), 0
        self._start_us, self._events = start_us, list[Events]()
        self._ticks: list[tuple[int, int]] = []
        """The time and the clock value of each tick in the open interval."""
        self._anchor_clock, self._anchor_count, self._subframe_count = 0.0, 0, 0

    def add_events(self, events: Events) -> Iterator[Interval]:
        """Yield the intervals that end because the window has grown too long."""
        self._events.append(events)
        for t_us in self._clock.find_ticks(events, self._calibration.hot_mask).tolist():
            self._tick_count += 1
            self._ticks.append((t_us, self._tick_count))
            if self._tick_count - self._anchor_clock >= MAX_TICKS + _SPLIT_TICKS:
                yield from self._split_window(self._anchor_clock + _SPLIT_TICKS)

    def close_interval(
        self, t_us: int, is_frame: bool, keyframe: NDArray[Any] | None = None, force_anchor: bool = False
    ) -> Iterator[Interval]:
        """End an interval at `t_us`. Exactly the events before that time must have been added."""
        clock = self._tick_count + self._clock.fraction
        if clock - self._anchor_clock > MAX_TICKS:
            yield from self._split_window((clock + self._anchor_clock) / 2)
        spacing = min(MIN_TICKS, _INITIAL_TICKS * _GROWTH ** min(self._anchor_count, 32))
        is_due = clock - self._anchor_clock >= spacing or self._subframe_count >= MAX_SUBFRAMES
        is_anchor = is_due or force_anchor or keyframe is not None or not self._anchor_count
        yield self._create_interval(t_us, clock, is_anchor, is_frame, keyframe)
        self._ticks.clear()
        if self._calibrator and is_anchor:
            self._calibration = self._calibrator.update_calibration(self._calibration, self._anchor_count)

    def _split_window(self, clock: float) -> Iterator[Interval]:
        """Put an anchor on the tick nearest to `clock`."""
        if self._ticks:
            index = min(range(len(self._ticks)), key=lambda index: abs(self._ticks[index][1] - clock))
            yield self._create_interval(*self._ticks[index], is_anchor=True)
            del self._ticks[: index + 1]

    def _create_interval(
        self, end_us: int, clock: float, is_anchor: bool, is_frame: bool = False, keyframe: NDArray[Any] | None = None
    ) -> Interval:
        splits = [(part, int(np.searchsorted(part.t_us, end_us))) for part in self._events]
        events = Events.join(part[:count] for part, count in splits)
        self._events = [part[count:] for part, count in splits if count < len(part)]
        if self._calibrator and len(events):
            self._calibrator.add_events(events)
        interval = Interval(self._start_us, end_us, events, self._calibration, is_anchor, is_frame, keyframe)
        self._start_us, self._subframe_count = end_us, 0 if is_anchor else self._subframe_count + 1
        if is_anchor:
            self._anchor_clock, self._anchor_count = clock, self._anchor_count + 1
        return interval
