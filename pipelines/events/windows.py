"""Frame schedules. A frame's time is the end of its event window."""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.limits import MAX_TIME_US
from ..errors import InputError
from .recording import Recording

if TYPE_CHECKING:
    from .activity import Activity

MAX_FRAMES = 10_000_000
_MIN_AUTO_FRAMES = 12
_REAL_TIME_FPS = 30
_MIN_FPS, _MAX_FPS = 1e-6, 1e6
_MAX_SLOW_MOTION_FRAMES = 300
"""Limits the slow motion of a short, high-activity recording to ten seconds of playback."""


def compute_auto_times(recording: Recording, activity: "Activity") -> NDArray[np.int64]:
    """Return uniform times: real time at 30 fps, or slow motion for a short recording with high activity."""
    slow_motion_count = min(round(activity.total / 2), _MAX_SLOW_MOTION_FRAMES)
    frame_count = max(_MIN_AUTO_FRAMES, slow_motion_count, round(recording.duration_us * _REAL_TIME_FPS / 1e6))
    _check_frame_count(recording, frame_count)
    return _compute_uniform_times(recording, recording.duration_us / frame_count, frame_count)


def validate_rate(fps: float) -> None:
    if not _MIN_FPS <= fps <= _MAX_FPS:
        raise InputError(f"the frame rate must be above 0 ({_MIN_FPS:g} or more) and at most 1,000,000, not {fps:g}")


def compute_rate_times(recording: Recording, fps: float) -> NDArray[np.int64]:
    """Return uniform times at `fps`. The last window may extend past the end of the recording."""
    validate_rate(fps)
    # A remainder below 1% of a window gets no frame.
    frame_count = max(1, math.ceil((recording.duration_us - 1) * fps / 1e6 - 0.01))
    _check_frame_count(recording, frame_count)
    return _compute_uniform_times(recording, 1e6 / fps, frame_count)


def compute_count_times(recording: Recording, events_per_frame: int) -> NDArray[np.int64]:
    """Return a time after every `events_per_frame` events and after the remainder. Equal timestamps are not split."""
    if events_per_frame < 1:
        raise InputError(f"{recording.name}: a frame needs at least one event, not {events_per_frame}")
    parts, event_count = [np.empty(0, np.int64)], 0
    for events in recording.iterate_chunks():
        parts.append(events.t_us[(-event_count - 1) % events_per_frame :: events_per_frame] + 1)
        event_count += len(events)
        _check_frame_count(recording, event_count // events_per_frame)
    if event_count % events_per_frame:
        parts.append(np.array([recording.end_us]))
    return np.unique(np.concatenate(parts))


def validate_frame_times(recording: Recording, times_us: ArrayLike) -> NDArray[np.int64]:
    """Return `times_us` as int64. They may be nonuniform, repeat, and lie up to one window outside the recording."""
    times = np.asarray(times_us).ravel()
    if not len(times) or not np.isfinite(times).all():
        raise InputError(f"{recording.name}: specify at least one frame time, in microseconds")
    _check_frame_count(recording, len(times))
    if (extreme_us := np.abs(times.astype(np.float64)).max()) >= MAX_TIME_US:
        raise InputError(f"{recording.name}: a frame time of {extreme_us:g} us is out of range")
    times = (times.round() if times.dtype.kind == "f" else times).astype(np.int64)
    gaps_us = np.diff(times)
    if (gaps_us < 0).any():
        index = int(np.argmax(gaps_us < 0))
        raise InputError(
            f"{recording.name}: frame times must be in order, but {times[index + 1]} follows {times[index]}"
        )
    window_us = min(recording.duration_us / _MIN_AUTO_FRAMES, 1e6 / _REAL_TIME_FPS)
    if len(gaps_us):
        window_us = max(window_us, min(float(np.median(gaps_us)), recording.duration_us))
    for t_us in (int(times[0]), int(times[-1])):
        if not recording.start_us - window_us <= t_us <= recording.end_us + window_us:
            raise InputError(
                f"{recording.name}: frame time {t_us} is outside the recording, which runs from "
                f"{recording.start_us} to {recording.end_us - 1}. Times are microseconds on the file's own clock"
            )
    return times


def subdivide_intervals(recording: Recording, times_us: NDArray[np.int64], factor: int) -> NDArray[np.int64]:
    """Insert `factor` − 1 uniformly spaced times into each interval of `times_us`."""
    if factor < 1:
        raise InputError(f"{recording.name}: the factor must be 1 or more, not {factor}")
    _check_frame_count(recording, max(len(times_us) - 1, 1) * factor)
    offsets_us = np.round(np.diff(times_us)[:, None] * (np.arange(factor) / factor)).astype(np.int64)
    return np.append(times_us[:-1, None] + offsets_us, times_us[-1])


def compute_frame_offsets(fps: float, frame_count: int) -> NDArray[np.int64]:
    """Return the times of `frame_count` frames at `fps`, in microseconds from the first."""
    if frame_count * 1e6 / fps >= MAX_TIME_US:
        raise InputError(f"the times of {frame_count:,} frames at a frame rate of {fps:g} are out of range")
    return np.round(1e6 / fps * np.arange(frame_count)).astype(np.int64)


def _compute_uniform_times(recording: Recording, window_us: float, frame_count: int) -> NDArray[np.int64]:
    return recording.start_us + np.round(window_us * np.arange(1, frame_count + 1)).astype(np.int64)


def _check_frame_count(recording: Recording, frame_count: int) -> None:
    if frame_count > MAX_FRAMES:
        raise InputError(f"{recording.name}: that makes over {MAX_FRAMES:,} frames; choose fewer, or a shorter range")
