"""Splitting a job into chunks, so that a frame depends little on which other frames are requested.

Distances are ticks of the recording's activity clock. Long gaps between requested times are subdivided, earlier events
serve as warm-up, and a chunk of closely spaced times is extended by coarse context windows.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..events.activity import Activity

OVERLAP = 3
"""The number of frames that are cross-faded between consecutive chunks."""
_WINDOW_TICKS = 2.0
"""The length of the first window of a tracked pass."""
_MAX_WINDOW_TICKS = 4.0
"""A longer window is subdivided. Context windows have this length, so that few are needed."""
WARMUP_TICKS = 60
"""Events from longer ago than this are skipped."""
_LOOKAHEAD_TICKS = 8.0
_MIN_CHUNK_TICKS = 16.0
"""The span that a chunk should cover, including context windows."""


@dataclass(frozen=True, eq=False)
class Pass:
    """One run of the model. Frame k is the image at `edges_us[k + 1]`."""

    edges_us: NDArray[np.int64]
    start_edge_index: int | None
    """The edge of the previous pass at which this one starts, or None to start without state."""
    output_slice: slice
    """The frames that are not context."""
    is_requested: NDArray[np.bool_]
    """Which of the output frames were requested."""
    has_overlap: bool
    """Whether the next pass repeats the last OVERLAP output frames."""
    overlap_index: int | None = None
    """The frame that continues the previous pass: the first repeated one, or else that pass's last frame."""


def plan_passes(
    times_us: NDArray[np.int64], activity: Activity, chunk_frames: int, skip_gaps: bool = True
) -> Iterator[Pass]:
    """Yield the passes. Without `skip_gaps`, the model also runs through long gaps, and keeps its state."""
    gaps = np.flatnonzero(
        np.diff(activity.get_ticks(times_us)) > (WARMUP_TICKS + _LOOKAHEAD_TICKS if skip_gaps else np.inf)
    )
    for run in np.split(times_us, gaps + 1):
        yield from _plan_run_passes(*_plan_windows(run, activity), activity, chunk_frames)


def plan_tracked_passes(
    times_us: NDArray[np.int64], requested_us: NDArray[np.int64], activity: Activity, chunk_frames: int
) -> Iterator[Pass]:
    """Yield passes over exactly `times_us`. Frames with propagated keyframes need no context windows."""
    for run in np.split(times_us, np.flatnonzero(np.diff(activity.get_ticks(times_us)) > 2 * _MAX_WINDOW_TICKS) + 1):
        edges_us = np.insert(run, 0, min(activity.get_time_us(activity.get_ticks(run[0]) - _WINDOW_TICKS), run[0]))
        is_requested = requested_us[np.searchsorted(requested_us, run).clip(max=len(requested_us) - 1)] == run
        for first, last in _split_into_chunks(len(run), chunk_frames):
            yield Pass(
                edges_us[first : last + 1], None, slice(0, last - first), is_requested[first:last], last < len(run)
            )


def plan_chained_passes(
    edges_us: NDArray[np.int64], chunk_frames: int, keyframe_times_us: ArrayLike = ()
) -> Iterator[Pass]:
    """Yield passes over exactly these windows. Each starts with the last frame of the previous pass.

    While one of `keyframe_times_us` lies ahead, a pass ends on a keyframe, so that its frames are interpolated: on the
    last one within `chunk_frames`, or else on the next one, which it reaches by one context window. Any other pass
    starts early enough to have `chunk_frames` frames.
    """
    done_count, frame_count = 0, len(edges_us) - 1
    keyframe_edges = np.flatnonzero(np.isin(edges_us[1:], keyframe_times_us)) + 1
    while done_count < frame_count:
        first, context_us = max(done_count - 1, 0), edges_us[:0]
        last = min(first + chunk_frames, frame_count)
        ahead = keyframe_edges[np.searchsorted(keyframe_edges, first + 2) :]
        if not len(ahead):
            first = max(last - chunk_frames, 0)
        elif ahead[0] <= last:
            last = int(ahead[np.searchsorted(ahead, last, "right") - 1])
        else:
            last, context_us = last - 1, edges_us[ahead[:1]]
        output_slice, overlap_index = (
            slice(done_count - first, last - first),
            done_count - first - 1 if done_count else None,
        )
        pass_edges_us = np.concatenate([edges_us[first : last + 1], context_us])
        yield Pass(pass_edges_us, None, output_slice, np.ones(last - done_count, np.bool_), False, overlap_index)
        done_count = last


def subdivide_windows(
    edges_us: NDArray[np.int64], activity: Activity, max_ticks: float
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Split windows over `max_ticks` into about half that. Return the edges, and the window of each new edge."""
    ticks = activity.get_ticks(edges_us)
    long_indices = np.flatnonzero(np.diff(ticks) > max_ticks)
    added = [
        np.linspace(ticks[k], ticks[k + 1], math.ceil(2 * (ticks[k + 1] - ticks[k]) / max_ticks), endpoint=False)[1:]
        for k in long_indices
    ]
    window_indices = long_indices.repeat([len(part) for part in added])
    return np.insert(edges_us, window_indices + 1, activity.get_time_us(np.concatenate([[], *added]))), window_indices


def _split_into_chunks(frame_count: int, chunk_frames: int) -> list[tuple[int, int]]:
    """Return the bounds of overlapping chunks of nearly equal length."""
    count = max(1, math.ceil((frame_count - OVERLAP) / (chunk_frames - OVERLAP)))
    return [
        (first, last + OVERLAP)
        for first, last in pairwise((frame_count - OVERLAP) * n // count for n in range(count + 1))
    ]


def _plan_windows(times_us: NDArray[np.int64], activity: Activity) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Return the edges of one contiguous run of windows, and which windows end at a requested time."""
    first, last = activity.get_ticks(times_us[[0, -1]])
    start_us = min(activity.get_time_us(first - WARMUP_TICKS), times_us[0])
    lookahead_us = activity.get_time_us([last + _LOOKAHEAD_TICKS]) if activity.total - last > 0.5 else times_us[:0]
    edges_us = np.concatenate([[start_us], times_us, np.maximum(lookahead_us, times_us[-1])])
    is_requested = np.arange(len(edges_us) - 1) < len(times_us)
    edges_us, window_indices = subdivide_windows(edges_us, activity, _MAX_WINDOW_TICKS)
    return edges_us, np.insert(is_requested, window_indices, False)


def _plan_run_passes(
    edges_us: NDArray[np.int64], is_requested: NDArray[np.bool_], activity: Activity, chunk_frames: int
) -> Iterator[Pass]:
    ticks, pass_edges_us = activity.get_ticks(edges_us), None
    for first, last in _split_into_chunks(len(is_requested), chunk_frames):
        missing_ticks = max(_MIN_CHUNK_TICKS - (ticks[last] - ticks[first]), 0)
        start_edge_index, lead_us = None, edges_us[:0]
        if pass_edges_us is not None:
            # An early start also limits how often the model's output is fed back over the same events.
            limit_us = (
                min(activity.get_time_us(ticks[first] - missing_ticks / 2), edges_us[first])
                if missing_ticks
                else edges_us[first]
            )
            start_edge_index = max(int(np.searchsorted(pass_edges_us, limit_us, "right")) - 1, 0)
            if pass_edges_us[start_edge_index] < edges_us[first]:
                between = np.arange(
                    activity.get_ticks(pass_edges_us[start_edge_index]) + _MAX_WINDOW_TICKS,
                    ticks[first] - 1,
                    _MAX_WINDOW_TICKS,
                )
                lead_us = np.concatenate(
                    [pass_edges_us[start_edge_index : start_edge_index + 1], activity.get_time_us(between)]
                )
        lookahead_ticks = min(missing_ticks / 2, activity.total - ticks[last])
        ahead = np.linspace(
            ticks[last], ticks[last] + lookahead_ticks, math.ceil(lookahead_ticks / _MAX_WINDOW_TICKS - 0.05) + 1
        )[1:]
        pass_edges_us = np.concatenate(
            [lead_us, edges_us[first : last + 1], np.maximum(activity.get_time_us(ahead), edges_us[last])]
        )
        output_slice = slice(len(lead_us), len(lead_us) + last - first)
        yield Pass(
            pass_edges_us,
            start_edge_index,
            output_slice,
            is_requested[first:last],
            last < len(is_requested),
            output_slice.start if first else None,
        )
