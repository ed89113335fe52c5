"""Classification of events as background noise or mains flicker."""

import numpy as np
from numpy.typing import NDArray

from ..core.jit import compile_kernel
from .recording import Events, Recording

FLICKER_HZ = (100, 120)
FLICKER_PERIODS = 8
"""The temporal radius of the flicker filter, in flicker periods."""
_TILE_SIZE = 32


def find_correlated_events(events: Events, width: int, height: int, window_us: int) -> NDArray[np.bool_]:
    """Return the mask of events that have another event in their 8-neighborhood within ±`window_us`."""
    keep_mask = np.zeros(len(events), np.bool_)
    for direction in (1, -1):
        _mark_correlated(events.x, events.y, events.t_us, width, height, window_us, direction, keep_mask)
    return keep_mask


@compile_kernel
def _mark_correlated(
    x: NDArray[np.uint16], y: NDArray[np.uint16], t_us: NDArray[np.int64], width: int, height: int,
    window_us: int, direction: int, keep_mask: NDArray[np.bool_],
) -> None:  # fmt: skip
    latest = np.zeros((height + 2, width + 2), np.int32)
    for step in range(len(t_us)):
        i = step if direction > 0 else len(t_us) - 1 - step
        row, column = y[i] + 1, x[i] + 1
        other = latest[row, column]
        keep_mask[i] |= other > 0 and abs(t_us[i] - t_us[other - 1]) <= window_us
        latest[row - 1 : row + 2, column - 1 : column + 2] = i + 1
        latest[row, column] = other


def detect_flicker(events: Events, width: int, hz: float) -> NDArray[np.bool_]:
    """Return the mask of events in tiles that are phase-locked to `hz`.

    Odd periods are compared with even ones, since a single fast edge also has all its events at one phase.
    """
    cycles = events.t_us % 1_000_000 * (hz / 1e6)
    tile = events.y.astype(np.int64) // _TILE_SIZE * (width // _TILE_SIZE + 1) + events.x // _TILE_SIZE
    tile_parity, sign = 2 * tile + cycles.astype(np.int64) % 2, 2 * events.p.astype(np.float32) - 1
    angle = (2 * np.pi * cycles).astype(np.float32)
    size = 2 * int(tile.max(initial=0)) + 2
    counts, cos, sin = (
        np.bincount(tile_parity, weights, size) for weights in (None, sign * np.cos(angle), sign * np.sin(angle))
    )
    agreement, pairs = cos[::2] * cos[1::2] + sin[::2] * sin[1::2], counts[::2] * counts[1::2]
    is_phase_locked: NDArray[np.bool_] = agreement > np.maximum(2.5 * np.sqrt(pairs), 0.05 * pairs)
    return is_phase_locked.take(tile)


def find_non_flicker_events(events: Events, width: int, height: int, hz: float) -> NDArray[np.bool_]:
    """Return the mask of events to keep. In flickering tiles, only persistent net change per period is kept."""
    keep_mask = ~detect_flicker(events, width, hz)
    candidates = np.flatnonzero(~keep_mask)
    part = events[candidates]
    pixel = part.y.astype(np.int64) * width + part.x
    period = part.t_us // 1_000_000 * round(hz) + part.t_us % 1_000_000 * round(hz) // 1_000_000
    keep_mask[candidates] = _find_persistent_events(pixel, period, part.p, width * height)
    return keep_mask


@compile_kernel
def _find_persistent_events(
    pixel: NDArray[np.int64], period: NDArray[np.int64], p: NDArray[np.uint8], pixel_count: int
) -> NDArray[np.bool_]:
    # Strong flicker: opposite events of one period cancel, with a stack for each pixel.
    is_uncanceled, previous, top = np.ones(len(p), np.bool_), np.empty(len(p), np.int64), np.full(pixel_count, -1)
    for i in range(len(p)):
        last = top[pixel[i]]
        if last >= 0 and period[last] == period[i] and p[last] != p[i]:
            is_uncanceled[i] = is_uncanceled[last] = False
            top[pixel[i]] = previous[last]
        else:
            previous[i], top[pixel[i]] = last, i
    # Weak flicker causes isolated events of alternating polarity. Scene changes cause runs of one polarity.
    keep_mask = np.zeros(len(p), np.bool_)
    for i in range(len(p)):
        last = previous[i] if is_uncanceled[i] else -1
        if last >= 0 and p[last] == p[i] and period[i] - period[last] <= FLICKER_PERIODS:
            keep_mask[i] = keep_mask[last] = True
    return keep_mask


def detect_flicker_hz(recording: Recording) -> int | None:
    """Return the flicker frequency in samples of `recording`, or None if there is no flicker."""
    span_us, fractions = 300_000, np.zeros(len(FLICKER_HZ))
    sample_count = min(-(-recording.duration_us // span_us), 6)
    for sample in range(sample_count):
        t0_us = recording.start_us + recording.duration_us * sample // sample_count
        # A sample that would start in idle time starts at the next event.
        t0_us = next((int(chunk.t_us[0]) for chunk in recording.iterate_chunks(t0_us)), t0_us)
        if len(events := recording.read(t0_us, t0_us + span_us)):
            fractions += [detect_flicker(events, recording.width, hz).mean() / sample_count for hz in FLICKER_HZ]
    # Short bursts appear phase-locked to every frequency, and flicker to only one.
    return FLICKER_HZ[fractions.argmax()] if fractions.max() > 0.03 + 2 * fractions.min() else None
