"""Finding where a file's clock was reset, and making time continue there.

A step back in time is a reset unless jitter, a late packet or an order by pixel or polarity explains it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from ...events.recording import Events
from .index import Block

MAX_JITTER_US = 1000
"""A step back up to this size is never a reset."""
MAX_DELAY_US = 100_000
"""A step back up to this size is a reset only if it returns to the first half of its segment."""
MIN_SEGMENT_EVENTS = 16
SAMPLE_EVENTS = 1 << 17
MAX_COMPARED_RUNS = 64
COUNTER_BITS = (24, 31, 32, 34)


@dataclass(frozen=True)
class Segment:
    """Consecutive events on one clock."""

    first_index: int
    first_us: int
    last_us: int
    offset_us: int
    """What is added to the stored times."""


def find_segments(blocks: Sequence[Block], on_block: Callable[[], None]) -> list[Segment]:
    """The segments in file order, or none if the clock is never reset."""
    sample, indices, steps = _sample_blocks(blocks, on_block)
    if not steps or _is_grouped(sample):
        return []
    starts, bounds, first_us = [0], [0, *steps, len(sample)], int(sample.t_us[0])
    for run, (step, end) in enumerate(pairwise(bounds[1:]), 1):
        first_us = min(first_us, int(sample.t_us[bounds[run - 1] : step].min()))
        start = max(starts[-1], bounds[max(run - MAX_COMPARED_RUNS, 0)])
        if _is_reset(sample[start:step], sample[step:end], indices[start : end + 1], first_us):
            starts.append(step)
            first_us = int(sample.t_us[step])
    if len(starts) == 1:
        return []
    spans = [sample.t_us[start:end] for start, end in pairwise([*starts, len(sample)])]
    offsets_us = np.cumsum([0, *(_compute_offset(int(a.max()), int(b.min())) for a, b in pairwise(spans))])
    # Stale events from before a reset at the start must not move the recording off its clock.
    counts = np.diff(indices[[*starts, -1]])
    offsets_us -= offsets_us[np.argmax(counts >= counts.max() / 100)]
    return [
        Segment(int(indices[start]), int(t_us.min()), int(t_us.max()), int(offset_us))
        for start, t_us, offset_us in zip(starts, spans, offsets_us, strict=True)
    ]


def _sample_blocks(
    blocks: Sequence[Block], on_block: Callable[[], None]
) -> tuple[Events, NDArray[np.int64], list[int]]:
    """Evenly spaced events, and those before and after each large step back.

    Returns them, their indices in the file followed by the event count, and the sample's index after each step.
    """
    stride = sum(block.count for block in blocks) // SAMPLE_EVENTS + 1
    parts, indices, steps, first_index = [], [], [], 0
    previous = Events.join([])
    for block in blocks:
        on_block()
        events = block.load()
        block_steps = _find_large_steps(Events.join([previous, events])) - len(previous)
        extremes = [0, len(events) - 1, events.t_us.argmin(), events.t_us.argmax()]
        selected = np.unique(np.r_[0 : len(events) : stride, block_steps, np.maximum(block_steps - 1, 0), extremes])
        parts.append(events[selected])
        indices.append(selected + first_index)
        steps.append(block_steps + first_index)
        previous, first_index = events[-1:], first_index + len(events)
    all_indices = np.concatenate([*indices, [first_index]])
    return Events.join(parts), all_indices, np.searchsorted(all_indices, np.concatenate(steps)).tolist()


def _find_large_steps(events: Events) -> NDArray[np.intp]:
    """The index after each step back that exceeds the block's jitter."""
    differences = np.diff(events.t_us)
    sizes_us = -differences[differences < 0]
    is_frequent = len(sizes_us) >= max(4, len(events) / 200)
    is_large = differences < -max(MAX_JITTER_US, 8 * np.median(sizes_us) if is_frequent else 0)
    is_same_pixel = (events.x[1:] == events.x[:-1]) & (events.y[1:] == events.y[:-1])
    if np.count_nonzero(is_same_pixel & (differences > 0)) > 0.75 * len(events):
        is_large &= is_same_pixel & (events.p[1:] == events.p[:-1])
    return np.flatnonzero(is_large) + 1


def _is_grouped(events: Events) -> bool:
    """Whether the events of each polarity, column, row or pixel are contiguous."""
    pixel = events.y.astype(np.int64) << 16 | events.x
    keys: tuple[NDArray[Any], ...] = (events.p, events.x, events.y, pixel, pixel << 1 | events.p)
    for key in keys:
        group_keys = key[np.r_[True, key[1:] != key[:-1]]]
        if 1 < len(group_keys) <= len(key) / 2 and len(np.unique(group_keys)) == len(group_keys):
            return True
    return False


def _is_reset(before: Events, after: Events, indices: NDArray[np.int64], segment_first_us: int) -> bool:
    """`indices` are the file indices of `before`, of `after`, and of the event that follows."""
    last_us, restart_us = int(before.t_us[-1]), int(after.t_us[0])
    step_us = last_us - restart_us
    if step_us < min(MAX_DELAY_US, (last_us - segment_first_us) / 2) or after.t_us[-1] < restart_us:
        return False
    is_displaced = before.t_us > restart_us
    late = after[: int(np.argmax(np.r_[after.t_us > last_us, True]))]
    displaced, has_caught_up = before[is_displaced], len(late) < len(after)
    late_last_us = int(late.t_us.max())
    if has_caught_up and after.t_us[len(late)] - late_last_us >= step_us / 2:
        return False
    if np.count_nonzero(displaced.t_us < late_last_us) <= min(len(late), len(displaced)) / 10:
        # No overlap: the late events fill a gap, or end where the others begin.
        is_adjacent = displaced.t_us.min() - late_last_us <= max(MAX_JITTER_US, (late_last_us - restart_us) / 100)
        if has_caught_up or is_adjacent or np.any(before.t_us < restart_us):
            return False
    if _is_grouped(Events.join([displaced, late])):
        return False
    step_index = indices[len(before)]
    counts = step_index - indices[np.argmax(is_displaced)], indices[len(before) + len(late)] - step_index
    if min(counts) >= MIN_SEGMENT_EVENTS:
        return True
    is_restart = step_us > MAX_DELAY_US and not has_caught_up and np.mean(is_displaced) > 0.9
    return bool(is_restart and max(counts) >= MIN_SEGMENT_EVENTS)


def _compute_offset(last_us: int, restart_us: int) -> int:
    """A counter's period if it overflowed; otherwise the time that passed is unknown, and the segments adjoin."""
    for period in (1 << bits for bits in COUNTER_BITS):
        if last_us < period and 0 < restart_us + period - last_us <= period >> 10:
            return period
    return last_us + 1 - restart_us


def shift_blocks(blocks: Sequence[Block], segments: Sequence[Segment]) -> list[Block]:
    starts = np.array([segment.first_index for segment in segments])
    offsets_us = np.array([segment.offset_us for segment in segments])
    shifted, first_index = [], 0
    for block in blocks:
        load = partial(_load_shifted, block.load, first_index, starts, offsets_us)
        shifted.append(Block.create(load, load()))
        first_index += block.count
    return shifted


def _load_shifted(
    load: Callable[[], Events], first_index: int, starts: NDArray[np.int64], offsets_us: NDArray[np.int64]
) -> Events:
    events = load()
    segment_indices = np.searchsorted(starts, np.arange(first_index, first_index + len(events)), "right") - 1
    return Events(events.x, events.y, events.t_us + offsets_us[segment_indices], events.p)


def shift_times(t_us: NDArray[np.int64], segments: Sequence[Segment], kind: str) -> NDArray[np.int64]:
    """Move frame or trigger times, which are in file order, with the segments that they belong to."""
    if not len(t_us):
        return t_us
    runs = np.split(t_us, np.flatnonzero(np.diff(t_us) < -MAX_JITTER_US) + 1)
    if len(runs) == len(segments):
        return np.concatenate([run + segment.offset_us for run, segment in zip(runs, segments, strict=True)])
    first_us, last_us = np.array([(segment.first_us, segment.last_us) for segment in segments]).T
    shifted = []
    for run in runs:
        matches = np.flatnonzero((first_us <= run.max()) & (run.min() <= last_us))
        if len(matches) != 1:
            raise InputError(
                f"its clock was reset at event {segments[1].first_index:,}, and its {kind} cannot be assigned to "
                "the segments before and after the reset; split the file there"
            )
        shifted.append(run + segments[matches[0]].offset_us)
    return np.concatenate(shifted)
