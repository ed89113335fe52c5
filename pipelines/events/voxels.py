"""Voxels: a recording divided into time windows, with event counts computed on demand."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError
from . import windows
from .activity import Activity, measure_activity
from .counts import BINS, count_events
from .recording import Events, Recording, View
from .sensor_calibration import SensorCalibration, calibrate_sensor
from .summary import describe_duration
from .view import get_sensor_recording, resample_counts


@dataclass(frozen=True, eq=False)
class Voxels:
    recording: Recording
    times_us: NDArray[np.int64]
    """The end of each window, which is the time of its frame."""
    calibration: SensorCalibration
    activity: Activity
    schedule_kind: str
    causal: bool = False
    """A frame may depend on no event after its time. `calibration` is then empty."""
    correct_sensor: bool = True

    def __len__(self) -> int:
        return len(self.times_us)

    @property
    def edges_us(self) -> NDArray[np.int64]:
        """The window edges. The first is the recording's start or, for explicit times, at most one interval early."""
        first_us, start_us = int(self.times_us[0]), self.recording.start_us
        if self.schedule_kind == "times" and len(self) > 1:
            start_us = max(start_us, 2 * first_us - int(self.times_us[1]))
        return np.insert(self.times_us, 0, min(start_us, first_us))

    def compute_counts(self, edges_us: NDArray[np.int64], bins: int = BINS) -> NDArray[np.float32]:
        """Return counts (window, bin, y, x, polarity) between `edges_us`, OFF first, without hot pixels."""
        chunks = get_sensor_recording(self.recording).iterate_chunks(edges_us[0], edges_us[-1])
        return count_in_view(chunks, edges_us, self.calibration.hot_mask, self.recording.view, bins)

    def drop_times_before(self, t_us: int) -> "Voxels":
        """Return the voxels without the frames before `t_us`. The last frame always remains."""
        return replace(self, times_us=self.times_us[min(int(self.times_us.searchsorted(t_us)), len(self) - 1) :])

    def describe(self) -> str:
        """Return a one-line description of the frame schedule and the sensor calibration."""
        window_us = float(np.median(np.diff(self.edges_us)))
        rate = f" ({1e6 / window_us:,.4g} a second)" if window_us > 100 else ""
        hot_count, ratio = self.calibration.hot_mask.sum(), self.calibration.polarity_ratio
        calibration = f"{hot_count:,} hot pixels removed; ON/OFF ratio {ratio:.2f}"
        return (
            f"{len(self):,} frames ({self.schedule_kind}), {describe_duration(window_us)} apart{rate}; "
            f"{'causal' if self.causal else calibration}"
        )


def count_in_view(
    chunks: Iterable[Events],
    edges_us: NDArray[np.int64],
    hot_mask: NDArray[np.bool_],
    view: View | None,
    bins: int = BINS,
) -> NDArray[np.float32]:
    """Count sensor events as (window, bin, y, x, polarity) outside `hot_mask`, and resample them to `view`."""
    counts = count_events(chunks, edges_us, hot_mask.shape[1], hot_mask.shape[0], bins)
    counts.reshape(-1, hot_mask.size, 2)[:, np.flatnonzero(hot_mask)] = 0
    return counts if view is None else resample_counts(counts, view.coordinates)


def voxelize(
    recording: Recording,
    *,
    fps: float | None = None,
    events_per_frame: int | None = None,
    times_us: ArrayLike | None = None,
    factor: int = 1,
    correct_sensor: bool = True,
    causal: bool = False,
) -> Voxels:
    """Choose windows by `fps`, `events_per_frame` or `times_us`, or else from the recording's duration and activity.

    `factor` multiplies the rate of `times_us`.
    `correct_sensor` removes hot pixels and estimates the ON/OFF ratio.
    With `causal`, a frame depends on no event after its time, and the sensor is calibrated while sampling.
    """
    if sum(choice is not None for choice in (fps, events_per_frame, times_us)) > 1:
        raise InputError(f"{recording.name}: specify only one of fps, events_per_frame and times_us")
    times, schedule_kind = None, "auto"
    if fps is not None:
        times, schedule_kind = windows.compute_rate_times(recording, fps), "rate"
    elif events_per_frame is not None:
        times, schedule_kind = windows.compute_count_times(recording, events_per_frame), "count"
    elif times_us is not None:
        times, schedule_kind = (
            windows.subdivide_intervals(recording, windows.validate_frame_times(recording, times_us), factor),
            "times",
        )
    sensor = get_sensor_recording(recording)
    calibration = SensorCalibration(np.zeros((sensor.height, sensor.width), np.bool_))
    if correct_sensor and not causal:
        calibration = calibrate_sensor(sensor)
    activity = measure_activity(sensor, calibration.hot_mask)
    times = windows.compute_auto_times(recording, activity) if times is None else times
    return Voxels(recording, times, calibration, activity, schedule_kind, causal, correct_sensor)
