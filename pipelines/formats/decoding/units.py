"""The unit of stored timestamps: requested, declared by the file, implied by its layout, or inferred."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ...core.time_units import (
    MICROSECONDS_PER,
    MIN_FRAME_INTERVAL_US,
    UNIX_MILLISECONDS,
    UNIX_NANOSECONDS,
    has_fractions,
    infer_unit,
)
from ...errors import InputError
from .builder import Builder
from .values import require_numbers

Certainty = Literal["usual", "documented", "fixed"]
"""How far a layout determines the unit of integer timestamps. Only "usual" ones get every plausibility check."""

MIN_SAMPLE_COUNT = 1000
"""Fewer events than this do not determine an event rate."""
MAX_MEAN_GAP_US = 2000
MIN_AMBIGUOUS_DURATION_US = 10_000
UNIT_REQUEST = "specify the time unit (s, ms, us or ns)"


@dataclass(frozen=True)
class _Sample:
    """The first events of a file. Times and gaps are in the stored unit."""

    x: NDArray[Any]
    y: NDArray[Any]
    t: NDArray[np.float64]
    span: float
    mean_gap: float
    """Without the longest 1% of nonzero gaps, so that a pause does not count as a low rate."""

    @classmethod
    def create(cls, x: NDArray[Any], y: NDArray[Any], t: NDArray[Any]) -> "_Sample":
        times = t.astype(np.float64)
        gaps = np.sort(np.diff(np.sort(times)))
        short_gaps = gaps[: len(gaps) - math.ceil(np.count_nonzero(gaps) / 100)]
        return cls(x, y, times, float(gaps.sum()), float(short_gaps.sum() / max(len(short_gaps), 1)))

    @property
    def pixel_count(self) -> float:
        return max((float(self.x.max()) + 1) * (float(self.y.max()) + 1), 1)

    def compute_rate_hz(self, unit: str) -> float:
        return len(self.t) / (self.span * MICROSECONDS_PER[unit]) * 1e6

    def compute_pixel_rate_hz(self, unit: str) -> float:
        return 1e6 / (self.mean_gap * MICROSECONDS_PER[unit]) / self.pixel_count if self.mean_gap else math.inf

    def compute_pixel_intervals(self, event_count: int) -> NDArray[np.float64]:
        """The nonzero times between consecutive events of one pixel, among the first `event_count` events."""
        order = np.lexsort((self.t[:event_count], self.x[:event_count], self.y[:event_count]))
        x, y, intervals = self.x[order], self.y[order], np.diff(self.t[order])
        return np.asarray(intervals[(x[1:] == x[:-1]) & (y[1:] == y[:-1]) & (intervals > 0)])

    def is_too_fast(self, unit: str) -> bool:
        return self.compute_rate_hz(unit) > max(5e6, 250 * self.pixel_count)

    def is_too_slow(self, unit: str) -> bool:
        return self.mean_gap * MICROSECONDS_PER[unit] > MAX_MEAN_GAP_US

    def is_plausible(self, unit: str) -> bool:
        return not (self.is_too_fast(unit) or self.is_too_slow(unit))

    def can_be_milliseconds(self) -> bool:
        magnitude = abs(self.t[0])
        is_clock_value = magnitude < 1e7 or UNIX_MILLISECONDS[0] <= magnitude < UNIX_MILLISECONDS[1]
        return is_clock_value and not self.is_too_slow("ms")

    def is_like_milliseconds(self) -> bool:
        """A pixel often fires twice within 10 ms, and almost never within 10 us."""
        if not self.can_be_milliseconds():
            return False
        intervals = self.compute_pixel_intervals(len(self.t))
        is_multi_pixel = len(self.t) - len(intervals) >= 100
        return is_multi_pixel and int(np.count_nonzero(intervals <= 10)) > 0.1 * len(self.t)

    def is_like_slow_motion(self, unit: str) -> bool:
        """Whether a scene's pixels fire repeatedly but almost never twice within 50 ms, as if 1000 times too slow."""
        if self.compute_rate_hz(unit) > 0.2 * self.pixel_count:
            return False
        event_count = int(min(len(self.t), max(MIN_SAMPLE_COUNT, self.pixel_count / 2)))
        intervals_us = self.compute_pixel_intervals(event_count) * MICROSECONDS_PER[unit]
        # Uniform noise at a low rate has no short intervals either, but it repeats fewer pixels than a scene does.
        uniform_repeat_count = event_count + self.pixel_count * math.expm1(-event_count / self.pixel_count)
        is_scene = len(intervals_us) > max(100, 1.5 * uniform_repeat_count)
        return is_scene and float(np.mean(intervals_us < 50_000)) < 0.05

    def is_like_nanoseconds(self) -> bool:
        """As microseconds, the rate per pixel is below a sensor's noise, or the scene is too slow."""
        if self.is_too_slow("ns"):
            return False
        return self.compute_pixel_rate_hz("us") < 0.008 or self.is_like_slow_motion("us")

    def is_inconsistent(self, unit: str, certainty: Certainty) -> bool:
        if not self.span or len(self.t) < MIN_SAMPLE_COUNT or certainty == "fixed":
            return False
        if unit != "us":
            return self.is_too_slow(unit) or (unit == "s" and self.is_like_slow_motion(unit))
        if certainty == "documented":
            return self.is_like_nanoseconds()
        is_scaled = self.mean_gap > 200 and not np.any(self.t % 1000)
        return is_scaled or not self.is_plausible(unit) or self.is_like_milliseconds() or self.is_like_nanoseconds()

    def is_impossible(self, unit: str) -> bool:
        """Whether the values are so far from any recording's that even a declared unit is wrong."""
        if abs(self.t[0]) * MICROSECONDS_PER[unit] >= UNIX_NANOSECONDS:
            return True
        if not self.span or len(self.t) < MIN_SAMPLE_COUNT:
            return False
        return self.compute_rate_hz(unit) > 1e10 or (unit == "s" and self.mean_gap > 0.5)


def resolve_event_unit(
    builder: Builder,
    columns: tuple[NDArray[Any], NDArray[Any], NDArray[Any]],
    declared_unit: str | None = None,
    layout_unit: str | None = None,
    certainty: Certainty = "usual",
) -> str:
    """The unit of a file's event times, from the stored x, y and t of its first events.

    Raises InputError if the requested unit conflicts with the file, or if the values fit no unit or two.
    """
    x, y, t = (
        require_numbers(columns[0], "coordinates"),
        require_numbers(columns[1], "coordinates"),
        require_numbers(columns[2], "times"),
    )
    if not np.isfinite(t).all():
        raise InputError("has times that are missing or infinite")
    requested_unit, inferred_unit = builder.get_option("time_unit"), infer_unit(t)
    if t.dtype.kind == "f":
        certainty = "usual"
    elif certainty == "fixed" and layout_unit and not declared_unit and inferred_unit != "ns":
        return _check_requested_unit(requested_unit, layout_unit)
    sample = _Sample.create(x, y, t)
    if declared_unit in MICROSECONDS_PER and not sample.is_impossible(declared_unit):
        return _check_requested_unit(requested_unit, declared_unit)
    if declared_unit and not requested_unit:
        problem = "which its times contradict" if declared_unit in MICROSECONDS_PER else "which is not supported"
        raise InputError(f"declares the time unit {declared_unit[:40]!r}, {problem}; {UNIT_REQUEST}")
    if (
        inferred_unit == "ns"
        or (layout_unit == "s" and inferred_unit != "s" and sample.span > 0)
        or (layout_unit == "us" and inferred_unit == "s" and sample.span < 1000)
    ):
        layout_unit, certainty = None, "usual"
    if requested_unit:
        is_conflict = (
            layout_unit
            and sample.span
            and sample.is_plausible(layout_unit)
            and not sample.is_inconsistent(layout_unit, "usual")
            and not sample.is_plausible(requested_unit)
        )
        return _check_requested_unit(requested_unit, layout_unit) if layout_unit and is_conflict else requested_unit
    unit = layout_unit or inferred_unit
    # A Unix time has only one possible unit, whatever the event rate.
    is_unix_time = 1e15 <= abs(sample.t[0]) * MICROSECONDS_PER[unit] < 2.5e15 and unit != "ms"
    if not is_unix_time and sample.is_inconsistent(unit, certainty):
        raise InputError(
            f"the unit of its times is ambiguous: in {unit}, it would have {sample.compute_rate_hz(unit):,.0f} events "
            f"a second on {sample.pixel_count:,.0f} pixels, and another unit fits as well or better; {UNIT_REQUEST}"
        )
    if unit == "us" and certainty == "usual" and len(t) >= MIN_SAMPLE_COUNT and sample.can_be_milliseconds():
        builder.final_checks.append(partial(_check_duration, builder))
    if not layout_unit:
        builder.add_warning(f"The file declares no time unit; its times were read as {unit}.")
    return unit


def _check_requested_unit(requested_unit: str | None, unit: str) -> str:
    if requested_unit not in (None, unit):
        raise InputError(
            f"the time unit {requested_unit} was requested, but the file's times are in {unit}; omit the unit"
        )
    return unit


def _check_duration(builder: Builder) -> None:
    first_us, last_us = builder.get_event_span() or (0, 0)
    if 0 < (duration := last_us - first_us) < MIN_AMBIGUOUS_DURATION_US:
        raise InputError(
            f"the unit of its times is ambiguous: it lasts {duration / 1e3:g} ms if they are in us, "
            f"and {duration / 1e3:g} s if they are in ms; {UNIT_REQUEST}"
        )


def resolve_frame_unit(builder: Builder, values: NDArray[Any], event_unit: str) -> str:
    """The unit of frame or trigger times that declare none: `event_unit`, unless only another one fits the events."""
    times, span = (
        np.unique(require_numbers(values, "frame or trigger times").astype(np.float64)),
        builder.get_event_span(),
    )
    if not len(times) or not np.isfinite(times).all():
        return event_unit
    if span is None:
        return builder.get_option("time_unit") or infer_unit(times)
    interval = float(np.median(np.diff(times))) if len(times) > 1 else math.inf
    duration_us = span[1] - span[0]

    def compute_overlap(unit: str) -> float:
        """The fraction of the times inside the events' span; 0 if they would be too close together for frames."""
        scale = MICROSECONDS_PER[unit]
        is_inside = np.abs(times * scale - sum(span) / 2) <= 0.6 * duration_us
        return float(np.mean(is_inside)) if interval * scale >= MIN_FRAME_INTERVAL_US else 0.0

    event_scale = MICROSECONDS_PER[event_unit]
    is_truncated = event_scale <= 1 and has_fractions(times) and min(interval, abs(times[-1])) < MIN_FRAME_INTERVAL_US
    if compute_overlap(event_unit) >= 0.5 and not is_truncated:
        return event_unit
    for unit, scale in MICROSECONDS_PER.items():
        # Dividing by 1000 moves times that merely outlast the events inside the span, so they must also cover it.
        is_collapsed = scale < event_scale and compute_overlap(event_unit) and np.ptp(times) * scale < duration_us / 4
        if unit != event_unit and compute_overlap(unit) >= 0.6 and not is_collapsed:
            builder.add_warning(f"The frame or trigger times match the events only in {unit}, and were read as {unit}.")
            return unit
    if is_truncated:
        raise InputError(
            f"its frame or trigger times ({times[0]:g} to {times[-1]:g}) are not in the events' unit, {event_unit}, "
            "and match the events in no other unit"
        )
    return event_unit
