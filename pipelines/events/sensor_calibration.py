"""Estimation of hot pixels and the ON/OFF ratio from each pixel's event rate, polarity and timing."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from .counts import count_events
from .recording import Events, Recording

_LOG_RATIO_UNCERTAINTY = 0.04
"""A log ratio this small is as likely to come from the scene as from the sensor."""
_SAMPLE_COUNT, _SAMPLE_EVENTS = 8, 4_000_000
_MIN_MINORITY_FRACTION = 0.1
"""The minimum fraction of a blinking pixel's events with the rarer polarity: an LED turns both on and off."""
_MIN_PERIODS, _MIN_REGULAR_FRACTION, _PERIOD_TOLERANCE = 3, 0.8, 0.2
_MAX_TIMING_EVENTS = 4_000_000


@dataclass(frozen=True, eq=False)
class SensorCalibration:
    hot_mask: NDArray[np.bool_]
    """(y, x)"""
    polarity_ratio: float = 1.0


def calibrate_sensor(recording: Recording) -> SensorCalibration:
    """Estimate the calibration from the events of `sample_events`."""
    span_us = np.array([recording.start_us, recording.end_us])
    totals = count_events(sample_events(recording), span_us, recording.width, recording.height, bins=1)[0, 0]
    hot_mask = detect_hot_pixels(totals, sample_events(recording))
    totals[hot_mask] = 0
    return SensorCalibration(hot_mask, estimate_polarity_ratio(totals))


def sample_events(recording: Recording) -> Iterator[Events]:
    """Yield up to `_SAMPLE_EVENTS` events from each of `_SAMPLE_COUNT` equal intervals."""
    edges_us = [recording.start_us + recording.duration_us * part // _SAMPLE_COUNT for part in range(_SAMPLE_COUNT + 1)]
    for t0_us, t1_us in pairwise(edges_us):
        remaining_count = _SAMPLE_EVENTS
        for events in recording.iterate_chunks(t0_us, t1_us):
            yield events[:remaining_count]
            remaining_count -= len(events)
            if remaining_count <= 0:
                break


def detect_hot_pixels(totals: NDArray[np.float32], chunks: Iterable[Events]) -> NDArray[np.bool_]:
    """Return the (y, x) mask of pixels that fire far more than their neighbors and do not show a blinking LED.

    `totals` are the (y, x, polarity) counts of `chunks`, which are read only if such a pixel has both polarities.
    """
    hot_mask = _find_rate_outliers(totals)
    bipolar = hot_mask & (totals.min(-1) >= _MIN_MINORITY_FRACTION * totals.sum(-1))
    if not bipolar.any():
        return hot_mask
    parts, event_count = [], 0
    for events in chunks:
        parts.append(events[bipolar[events.y, events.x]])
        if (event_count := event_count + len(parts[-1])) >= _MAX_TIMING_EVENTS:
            break
    return hot_mask & ~_find_blinking_pixels(Events.join(parts), hot_mask.shape)


def _find_blinking_pixels(events: Events, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """Return the (y, x) mask of pixels whose runs of equal polarity are periodic, or nearly all bursts.

    An LED produces a run of ON events and then a run of OFF events in each cycle. Noise comes at random intervals, and
    about half of its runs are single events.
    """
    pixel = events.y.astype(np.int64) * shape[1] + events.x
    order = np.argsort(pixel, kind="stable")
    pixel, polarity, t_us = pixel[order], events.p[order], events.t_us[order]
    run_starts = np.flatnonzero(np.diff(2 * pixel + polarity, prepend=-1))
    run_pixel, run_us = pixel[run_starts], t_us[run_starts]

    def has_majority(pixels: NDArray[np.int64], passed: NDArray[np.bool_], min_count: int) -> NDArray[np.bool_]:
        count, passed_count = (np.bincount(pixels, weights, shape[0] * shape[1]) for weights in (None, passed))
        return np.asarray((count >= min_count) & (passed_count >= _MIN_REGULAR_FRACTION * count))

    # Each period, from a run to the next of its polarity, is compared with the period that follows.
    periods_us, same_pixel = run_us[2:] - run_us[:-2], run_pixel[4:] == run_pixel[:-4]
    is_steady = np.abs(periods_us[2:] - periods_us[:-2]) < _PERIOD_TOLERANCE * periods_us[2:]
    is_periodic = has_majority(run_pixel[4:][same_pixel], is_steady[same_pixel], _MIN_PERIODS)
    is_bursty = has_majority(run_pixel, np.diff(run_starts, append=len(pixel)) > 1, 2)
    return (is_periodic | is_bursty).reshape(shape)


def _find_rate_outliers(totals: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Return the mask of pixels whose (y, x, polarity) `totals` far exceed their neighbors'.

    Comparing with the second highest neighbor preserves thin edges and still detects adjacent hot pixels.
    """
    event_counts = totals[..., 0] + totals[..., 1]
    padded_counts = np.pad(event_counts, 1)
    y, x = np.nonzero(event_counts > 6)
    neighbors = np.stack(
        [padded_counts[y + dy, x + dx] for dy in range(3) for dx in range(3) if (dy, dx) != (1, 1)], axis=1
    )
    hot_mask = np.zeros(event_counts.shape, np.bool_)
    hot_mask[y, x] = event_counts[y, x] > 6 + 3 * np.sort(neighbors, axis=1)[:, -2]
    return hot_mask


def estimate_polarity_ratio(totals: NDArray[np.float32]) -> float:
    """Return the ratio of ON to OFF events, from (y, x, polarity) `totals` without hot pixels.

    Each pixel is weighted by its count of the rarer polarity, so a fade or a single edge has no effect.
    """
    off, on = totals[..., 0], totals[..., 1]
    weight = np.maximum(np.minimum(on, off) - 1, 0)
    # The pseudocount of 1000 regularizes small samples.
    log_ratio = np.log((np.sum(on * weight, dtype=np.float64) + 1000) / (np.sum(off * weight, dtype=np.float64) + 1000))
    return float(np.exp(log_ratio * log_ratio**2 / (log_ratio**2 + _LOG_RATIO_UNCERTAINTY**2)))
