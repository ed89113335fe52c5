"""Reprojection of a recording into another camera's view."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..core.jit import compile_kernel
from ..errors import InputError
from .recording import CHUNK_EVENTS, NO_FRAMES, Events, Frames, Recording, View


def reproject_recording(
    recording: Recording, coordinates: NDArray[np.float32], warning: str, frames: Frames = NO_FRAMES
) -> Recording:
    """Reproject `recording`. `coordinates` (h, w, 2) is the sensor's (x, y) for each output pixel.

    Forward warping would leave holes, so the mapping is backward: voxels are resampled bilinearly, and a read
    assigns each output pixel the events of the nearest sensor pixel.
    """
    height, width = coordinates.shape[:2]
    coordinates = np.clip(np.nan_to_num(coordinates, nan=-2), -2, 1 << 16).astype(np.float32)
    x, y = np.round(coordinates).astype(np.int64).reshape(-1, 2).T
    visible = np.flatnonzero((x >= 0) & (x < recording.width) & (y >= 0) & (y < recording.height))
    if not len(visible):
        raise InputError(f"{recording.name}: the two cameras' views do not overlap")
    nearest = y[visible] * recording.width + x[visible]
    targets = visible[np.argsort(nearest, kind="stable")]
    copy_counts = np.bincount(nearest, minlength=recording.width * recording.height)
    first_indices, step = np.cumsum(copy_counts) - copy_counts, max(CHUNK_EVENTS // int(copy_counts.max()), 1)

    def read_chunks(t0_us: int, t1_us: int) -> Iterator[Events]:
        for chunk in recording.iterate_chunks(t0_us, t1_us):
            for events in (chunk[first : first + step] for first in range(0, len(chunk), step)):
                pixel = events.y.astype(np.int64) * recording.width + events.x
                repeats = copy_counts[pixel]
                index = (first_indices[pixel] - np.cumsum(repeats) + repeats).repeat(repeats) + np.arange(repeats.sum())
                new_y, new_x = np.divmod(targets[index], width)
                yield Events.cast(new_x, new_y, events.t_us.repeat(repeats), events.p.repeat(repeats))

    warnings = (*recording.notes, f"{warning}; events cover {len(visible) / (width * height):.0%} of the view.")
    times_us = [recording.start_us, recording.end_us - 1, *frames.t_us[:1].tolist(), *frames.t_us[-1:].tolist()]
    return replace(
        recording, width=width, height=height, start_us=min(times_us), end_us=max(times_us) + 1,
        source=read_chunks, frames=frames, notes=warnings, view=View(recording, coordinates), bayer_pattern=None,
    )  # fmt: skip


def get_sensor_recording(recording: Recording) -> Recording:
    """Return the same time span in sensor coordinates, without the reprojection."""
    if recording.view is None:
        return recording
    return replace(recording.view.sensor, start_us=recording.start_us, end_us=recording.end_us)


def resample_counts(counts: NDArray[np.float32], coordinates: NDArray[np.float32]) -> NDArray[np.float32]:
    """Sample `counts` (..., y, x, c) bilinearly at `coordinates` (h, w, 2), with zero padding."""
    out = np.zeros((*counts.shape[:-3], *coordinates.shape[:2], counts.shape[-1]), np.float32)
    _resample_bilinear(
        np.ascontiguousarray(counts).reshape(-1, *counts.shape[-3:]), coordinates, out.reshape(-1, *out.shape[-3:])
    )
    return out


@compile_kernel
def _resample_bilinear(counts: NDArray[np.float32], coordinates: NDArray[np.float32], out: NDArray[np.float32]) -> None:
    plane_count, height, width, channels = counts.shape
    for k in range(plane_count):
        for row in range(coordinates.shape[0]):
            for column in range(coordinates.shape[1]):
                x, y = coordinates[row, column, 0], coordinates[row, column, 1]
                if not (-1 < x < width and -1 < y < height):
                    continue
                left, top = int(np.floor(x)), int(np.floor(y))
                for j in range(max(top, 0), min(top + 2, height)):
                    for i in range(max(left, 0), min(left + 2, width)):
                        weight = (1 - abs(x - i)) * (1 - abs(y - j))
                        for channel in range(channels):
                            out[k, row, column, channel] += weight * counts[k, j, i, channel]
