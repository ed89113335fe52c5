"""Reprojection of a recording into the frame camera's view."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from ..core.limits import check_size
from ..core.pixel_formats import compute_luma
from ..errors import InputError
from ..events.counts import count_events
from ..events.preview import render_event_image
from ..events.recording import Frames, Recording
from ..events.sensor_calibration import detect_hot_pixels
from ..events.view import reproject_recording, resample_counts
from .calibration import read_calibration
from .cameras import Array, Rig, apply_homography
from .homography import find_homography

_PAIR_COUNT, _CANDIDATE_PAIR_COUNT = 4, 24
_MIN_CORRELATION = 0.5
_DARK_LEVEL = 0.05


@dataclass(frozen=True, eq=False)
class Registration:
    recording: Recording
    overlay: NDArray[np.float32]
    """(h, w, 3): the registered events of one frame interval, drawn over its two frames."""
    homography: Array | None
    """From frame pixels to event pixels; None for a calibrated rig."""


def register_recording(
    recording: Recording, frames: Frames | None = None, calibration: Path | None = None, *,
    event_camera: str = "", distance: float = 0.0, full_size: bool = False,
) -> Registration:  # fmt: skip
    """Reproject to the frame camera, by `calibration` or else by a homography estimated from `frames`.

    `frames` defaults to the recording's own. Unless `full_size` is set, the resolution is limited to the sensor's.
    """
    frames = recording.frames if frames is None else frames
    if recording.view is not None:
        raise InputError(f"{recording.name}: is registered already")
    if not 0 <= distance < np.inf:
        raise InputError(f"distance={distance:g} must be finite and at least 0")
    pairs, sensor_size = _select_active_pairs(recording, frames), (recording.width, recording.height)
    size = tuple(frames.load(0).shape[1::-1]) if len(frames) else None
    if calibration is None:
        geometry, description = _estimate_homography(recording, frames, pairs)
    else:
        geometry = read_calibration(calibration, sensor_size, event_camera)
        description = f"Registered by {calibration.name}"
    if isinstance(geometry, Rig) and (calibrated_size := geometry.frame_camera.size):
        if size not in (None, calibrated_size):
            width, height = calibrated_size
            raise InputError(f"{calibration}: was made for frames of {width}×{height}, not {size[0]}×{size[1]}")
        size = calibrated_size
    if size is None:
        raise InputError(f"{calibration}: does not specify the frame size, so frames are required")
    check_size(*size)
    if isinstance(geometry, Rig):
        mapping, homography = partial(geometry.map_pixels, distance=distance), None
    else:
        mapping, homography = partial(apply_homography, geometry), geometry
    coordinates = _compute_sensor_coordinates(mapping, size[0], size[1], full_size)
    result = reproject_recording(recording, coordinates, description, frames)
    return Registration(result, _render_overlay(result, recording, pairs), homography)


def _count_filtered_events(recording: Recording, edges_us: NDArray[np.int64]) -> NDArray[np.float32]:
    chunks = recording.iterate_chunks(*edges_us)
    counts = count_events(chunks, edges_us, recording.width, recording.height, bins=1)[0, 0]
    counts[detect_hot_pixels(counts, recording.iterate_chunks(*edges_us))] = 0
    return np.asarray(counts)


def _select_active_pairs(recording: Recording, frames: Frames) -> list[int]:
    """Return the first frame index of each of the `_PAIR_COUNT` sampled intervals with the most events."""
    t_us = frames.t_us
    covered_indices = np.flatnonzero((t_us[1:] > recording.start_us) & (t_us[:-1] < recording.end_us))
    candidates = covered_indices[:: len(covered_indices) // _CANDIDATE_PAIR_COUNT + 1].tolist()
    event_counts = {k: sum(map(len, recording.iterate_chunks(*t_us[k : k + 2]))) for k in candidates}
    return sorted((k for k in candidates if event_counts[k]), key=lambda k: -event_counts[k])[:_PAIR_COUNT]


def _estimate_homography(recording: Recording, frames: Frames, pairs: list[int]) -> tuple[Rig | Array, str]:
    if not pairs:
        raise InputError(f"{recording.name}: registering needs a calibration, or two frames with events between them")
    lumas = ([compute_luma(frames.load(index)) + _DARK_LEVEL for index in (k, k + 1)] for k in pairs)
    changes = np.stack([np.log(second / first) for first, second in lumas])
    sums = np.stack([np.diff(_count_filtered_events(recording, frames.t_us[k : k + 2]))[..., 0] for k in pairs])
    matrix, correlation = find_homography(torch.from_numpy(changes), torch.from_numpy(sums))
    if correlation < _MIN_CORRELATION:
        raise InputError(
            f"{recording.name}: the frames do not match the events (correlation {correlation:.2f}). "
            "Check that their times are on the recording's clock and that much of the view moves, or calibrate"
        )
    mirrored = "mirrored" if np.linalg.det(matrix) < 0 else "not mirrored"
    return matrix, f"Registered by an estimated homography, {mirrored}, with a correlation of {correlation:.2f}"


def _compute_sensor_coordinates(
    mapping: Callable[[Array], Array], width: int, height: int, full_size: bool
) -> NDArray[np.float32]:
    center, right, below = mapping(np.array([width, height]) / 2 + np.array([[0, 0], [1, 0], [0, 1]]))
    (a, b), (c, d) = right - center, below - center
    zoom = abs(a * d - b * c) ** 0.5
    scale = zoom if not full_size and zoom < 0.8 else 1
    x, y = ((np.arange(n) + 0.5) * size / n - 0.5 for size in (width, height) for n in [max(round(size * scale), 1)])
    return mapping(np.stack(np.meshgrid(x, y), axis=-1)).astype(np.float32)


def _render_overlay(result: Recording, sensor: Recording, pairs: list[int]) -> NDArray[np.float32]:
    assert result.view is not None
    edges_us = sensor.start_us + np.array([0, min(sensor.duration_us, 50_000)])
    background = np.zeros((result.height, result.width), np.float32)
    if pairs:
        pair = result.frames.select_frames([pairs[0], pairs[0] + 1])
        edges_us, frame_sum = pair.t_us, Image.fromarray(compute_luma(pair.load(0)) + compute_luma(pair.load(1)))
        background = 0.3 * np.asarray(frame_sum.resize((result.width, result.height), Image.Resampling.BILINEAR))
    events = render_event_image(resample_counts(_count_filtered_events(sensor, edges_us), result.view.coordinates))
    return np.asarray(np.minimum(background[..., None] + 0.6 * events, 1))
