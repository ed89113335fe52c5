"""Validation and estimation of the clock offset between frames and events.

The change of log brightness between two frames should correlate with the signed event sum between them.
The edges of a single frame should lie where the events are at its time.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..core.pixel_formats import compute_luma
from ..errors import InputError
from .counts import count_events
from .recording import Events, Frames, Recording

_PAIR_COUNT = 8
_MAX_CELL_COLUMNS = 96
"""Frames and events are compared on a grid of at most about this many columns."""
_LOG_OFFSET = 0.08
_STRONG_CORRELATION, _MIN_MARGIN, _CHANCE_CORRELATION = 0.6, 0.15, 0.15
"""Correlation thresholds: a certain match, the margin by which a shifted match must win, and no match."""
_SEARCH_US, _SEARCH_FRAMES = 2_000_000, (4, 250)
"""The search radius: two seconds, clamped to this range of frame intervals."""
_RESOLUTION, _TIE_TOLERANCE = 0.1, 0.01
"""An estimate's accuracy in frame intervals, and the difference below which two correlations are equal."""
_EDGE_COLUMNS, _EDGE_TILE, _EDGE_RADIUS = 128, 12, 100
"""For a single frame: the maximum grid columns, the tile size in cells, and the search radius in windows."""
_EDGE_EVENTS_PER_PIXEL = 0.1
_EDGE_CHANCE, _EDGE_MATCH, _EDGE_STRONG = 0.2, 0.3, 0.5
"""Its correlation thresholds: unrelated edges, a match that needs no search, and a certain shifted match."""


@dataclass(frozen=True, eq=False)
class _FramePair:
    recording: Recording
    t0_us: int
    t1_us: int
    change: NDArray[np.float32]
    cell_size: int

    def sum_shifted_events(self, offset_us: int, step_us: float, radius: int) -> NDArray[np.float32]:
        """Return signed event sums (shift, y, x) over the pair's interval, shifted by `offset_us` ± `radius` steps."""
        shifts_us = offset_us + np.round(step_us * np.arange(-radius, radius + 1)).astype(np.int64)
        edges_us, edge_indices = np.unique([self.t0_us + shifts_us, self.t1_us + shifts_us], return_inverse=True)
        sums = _sum_events(self.recording, np.insert(edges_us, 0, edges_us[0]), self.cell_size)
        cumulative, (starts, ends) = sums.cumsum(0), edge_indices.reshape(2, -1)
        return np.asarray(cumulative[ends] - cumulative[starts])

    def correlate(self, sums: NDArray[np.float32]) -> NDArray[np.float32]:
        # Clipping prevents a hot pixel from dominating the correlation.
        limit = 3 * self.cell_size**2
        events, change = _subtract_mean(sums.clip(-limit, limit)), _subtract_mean(self.change[None])[0]
        return np.asarray(events @ change / (np.linalg.norm(events, axis=1) * np.linalg.norm(change) + 1e-9))


def validate_sync(recording: Recording, frames: Frames) -> str | None:
    """Reject frames that clearly match other times or another view. Return a warning if the match is weak."""
    if len(frames) == 1:
        return _check_single_frame(recording, frames)
    shifted, unrelated, matched_count, checked_count = [], [], 0, 0
    for pair in _sample_pairs(recording, frames):
        step_us = (pair.t1_us - pair.t0_us) / 16
        sums = pair.sum_shifted_events(0, step_us, 36)
        correlations, middle = pair.correlate(sums), len(sums) // 2
        if not _has_structure(pair.change):
            continue
        checked_count += 1
        current, best = correlations[middle], correlations.max()
        matched_count += current > _CHANCE_CORRELATION
        # Blurred frames correlate at any shift, so a shifted match must also halve 1 − correlation.
        if best > max(_STRONG_CORRELATION, current + _MIN_MARGIN, (1 + current) / 2):
            shifted.append((pair.t0_us, (correlations.argmax() - middle) * step_us, current, best))
        elif current < _CHANCE_CORRELATION and _has_structure(sums[middle]):
            unrelated.append(current)
    if len(shifted) > checked_count / 4:
        t_us, offset_us, current, best = shifted[len(shifted) // 2]
        raise InputError(
            f"{_describe_mismatch(recording, t_us, offset_us, float(best), current)}. "
            "Correct their times or rate, or have the offset estimated"
        )
    if len(shifted) + len(unrelated) > checked_count * 3 / 4:
        raise InputError(
            f"{recording.name}: the frames do not show what the events show (correlation {np.median(unrelated):.2f}). "
            "Check their times and the events' polarity, or register the events to the frames"
        )
    if shifted or matched_count < checked_count / 2:
        return f"Only {max(matched_count - len(shifted), 0)} of {checked_count} sampled frame pairs match the events."
    return None


def _check_single_frame(recording: Recording, frames: Frames) -> str | None:
    """As `validate_sync`, by brightness constancy: signed events are the frame's gradient times the local velocity."""
    t_us, cell_size = int(frames.t_us[0]), math.ceil(recording.width / _EDGE_COLUMNS)
    if min(recording.width, recording.height) // cell_size < 2 * _EDGE_TILE:
        return None
    half_us, min_count = 16, _EDGE_EVENTS_PER_PIXEL * recording.width * recording.height
    while sum(map(len, recording.iterate_chunks(t_us - half_us, t_us + half_us))) < min_count:
        if (half_us := half_us * 3 // 2) > _SEARCH_US:
            return None
    gradient = np.moveaxis(np.asarray(np.gradient(_compute_log_cells(recording, frames.load(0), cell_size))), 0, -1)
    current_sums = _sum_events(recording, t_us + half_us * np.array([-1, 1]), cell_size)
    current = float(_correlate_edges(gradient, current_sums, cell_size)[0])
    if current > _EDGE_MATCH or not _has_structure(current_sums[0]):
        return None
    radius = min(_EDGE_RADIUS, _SEARCH_US // (2 * half_us))
    edges_us = t_us + half_us * np.arange(-2 * radius - 1, 2 * radius + 2, 2)
    correlations = _correlate_edges(gradient, _sum_events(recording, edges_us, cell_size), cell_size)
    if correlations.max() > max(_EDGE_STRONG, 2 * current):
        offset_us = 2 * half_us * (int(correlations.argmax()) - radius)
        mismatch = _describe_mismatch(recording, t_us, offset_us, float(correlations.max()), current)
        raise InputError(f"{mismatch}. Correct its time or the clock offset")
    warning = f"The keyframe's edges barely match the events (correlation {current:.2f})."
    return warning if current < _EDGE_CHANCE else None


def _correlate_edges(gradient: NDArray[np.float32], sums: NDArray[np.float32], cell_size: int) -> NDArray[np.float32]:
    """Correlate each of `sums` (n, y, x) with its least-squares fit by `gradient` (y, x, 2), one velocity per tile."""

    def split_tiles(maps: NDArray[np.float32]) -> NDArray[np.float32]:
        rows, columns = (size // _EDGE_TILE for size in maps.shape[:2])
        tiles = maps[: rows * _EDGE_TILE, : columns * _EDGE_TILE].reshape(rows, _EDGE_TILE, columns, _EDGE_TILE, -1)
        tiles = tiles.swapaxes(1, 2).reshape(rows * columns, _EDGE_TILE**2, -1)
        return np.asarray(tiles - tiles.mean(1, keepdims=True))

    basis = split_tiles(gradient)
    events = split_tiles(np.moveaxis(sums.clip(-2 * cell_size**2, 2 * cell_size**2), 0, -1))
    moments = basis.swapaxes(1, 2) @ events
    velocities = np.linalg.solve(basis.swapaxes(1, 2) @ basis + 0.01 * np.eye(2), moments)
    return np.asarray(np.sqrt((moments * velocities).sum((0, 1)) / (np.square(events).sum((0, 1)) + 1e-9)))


def _describe_mismatch(recording: Recording, t_us: int, offset_us: float, best: float, current: float) -> str:
    return (
        f"{recording.name}: the frames are out of sync with the events. The one at {t_us} us fits best "
        f"{abs(offset_us) / 1000:.3g} ms {'later' if offset_us > 0 else 'earlier'} (correlation {best:.2f}, "
        f"against {current:.2f})"
    )


def estimate_offset(recording: Recording, frames: Frames, *, prefer_zero: bool = False) -> int:
    """Return the microseconds to add to the frame times. Non-overlapping frames are first aligned to the start.

    With `prefer_zero`, it is 0 if the events cannot tell the estimate from 0, as under periodic motion.
    """
    if len(frames) < 2:
        raise InputError(f"{recording.name}: estimating a clock offset takes two frames or more")
    overlaps = len(frames.slice_by_time(recording.start_us, recording.end_us)) > 1
    offset_us = 0 if overlaps else recording.start_us - int(frames.t_us[0])
    pairs, gap_us = _sample_pairs(recording, frames, offset_us), float(np.median(np.diff(frames.t_us)))
    pairs = [pair for pair in pairs if _has_structure(pair.change)]
    best, step_us, radius = 0.0, gap_us / 4, 4 * int(np.clip(_SEARCH_US / max(gap_us, 1), *_SEARCH_FRAMES))
    for _ in range(3 if pairs else 0):
        correlations = np.mean(
            [pair.correlate(pair.sum_shifted_events(offset_us, step_us, radius)) for pair in pairs], axis=0
        )
        best, offset_us = float(correlations.max()), offset_us + round((int(correlations.argmax()) - radius) * step_us)
        step_us, radius = step_us / 8, 8
    if best < 2 * _CHANCE_CORRELATION:
        raise InputError(
            f"{recording.name}: no clock offset makes the frames match the events (best correlation {best:.2f}). "
            "They need some motion, the right rate, and times that are within 2 seconds already"
        )
    if prefer_zero:
        unshifted = np.mean([pair.correlate(pair.sum_shifted_events(0, 1, 0)) for pair in pairs])
        if abs(offset_us) < _RESOLUTION * gap_us or unshifted > best - _TIE_TOLERANCE:
            return 0
    return offset_us


def _sample_pairs(recording: Recording, frames: Frames, offset_us: int = 0) -> list[_FramePair]:
    """Return up to `_PAIR_COUNT` pairs of consecutive frames, evenly spaced over the recording."""
    frames = frames.slice_by_time(recording.start_us - offset_us - 1, recording.end_us - offset_us + 1)
    cell_size = math.ceil(recording.width / _MAX_CELL_COLUMNS)

    def compute_change(index: int) -> NDArray[np.float32]:
        first, second = (_compute_log_cells(recording, frames.load(k), cell_size) for k in (index, index + 1))
        return second - first

    starts = np.unique(np.linspace(0, len(frames) - 2, _PAIR_COUNT).astype(int)).tolist() if len(frames) > 1 else []
    t_us = frames.t_us.tolist()
    return [_FramePair(recording, t_us[k], t_us[k + 1], compute_change(k), cell_size) for k in starts]


def _count_cells(recording: Recording, cell_size: int) -> tuple[int, int]:
    """Return the number of columns and rows of cells of `cell_size` × `cell_size` pixels."""
    return max(recording.width // cell_size, 1), max(recording.height // cell_size, 1)


def _compute_log_cells(recording: Recording, frame: NDArray[Any], cell_size: int) -> NDArray[np.float32]:
    """Return the mean log brightness (y, x) of the frame in each cell of the sensor."""
    columns, rows = _count_cells(recording, cell_size)
    image = Image.fromarray(np.log(compute_luma(frame).clip(0) + np.float32(_LOG_OFFSET)))
    right = image.width * columns * cell_size / recording.width
    box = 0, 0, right, image.height * min(rows * cell_size / recording.height, 1)
    return np.asarray(image.resize((columns, rows), Image.Resampling.BOX, box))


def _sum_events(recording: Recording, edges_us: NDArray[np.int64], cell_size: int) -> NDArray[np.float32]:
    """Return ON minus OFF events (window, y, x) in each cell."""
    chunks = recording.iterate_chunks(edges_us[0], edges_us[-1])
    cells = (Events(each.x // cell_size, each.y // cell_size, each.t_us, each.p) for each in chunks)
    counts = count_events(cells, edges_us, *_count_cells(recording, cell_size), bins=1)[:, 0]
    return np.asarray(counts[..., 1] - counts[..., 0])


def _subtract_mean(images: NDArray[np.float32]) -> NDArray[np.float32]:
    flat = images.reshape(len(images), -1)
    return np.asarray(flat - flat.mean(1, keepdims=True))


def _has_structure(cells: NDArray[np.float32]) -> bool:
    """Whether `cells` is spatially autocorrelated, as motion is and noise is not."""
    cells = cells - cells.mean()
    autocovariance = max(float(np.sum(cells[1:] * cells[:-1])), float(np.sum(cells[:, 1:] * cells[:, :-1])))
    return autocovariance > 0.25 * float(np.sum(cells**2)) and float(np.abs(cells).max()) > 0.1 and cells.size >= 256
