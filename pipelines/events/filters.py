"""Lazy event filters. Their output is independent of the windows in which it is read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from .recording import CHUNK_EVENTS, Events, Frames, Recording, shift_bayer_pattern
from .timing import has_same_aspect

FLIPS = ("none", "horizontal", "vertical", "both")
FLICKERS = ("off", "auto", "100", "120")
MAX_NOISE_MS = 1000.0


@dataclass(frozen=True)
class Filters:
    """Filter settings, applied in field order."""

    hot_pixels: bool = False
    flicker: str = "off"
    noise_ms: float = 0.0
    """Drop events with no neighboring event within this time. 0 disables the filter."""
    crop: tuple[int, ...] | None = None
    """x, y, width, height"""
    flip: str = "none"
    downscale: int = 1

    def __post_init__(self) -> None:
        if self.flicker not in FLICKERS or self.flip not in FLIPS:
            raise InputError(f"flicker must be one of {', '.join(FLICKERS)}, and flip one of {', '.join(FLIPS)}")
        if not 0 <= self.noise_ms <= MAX_NOISE_MS or self.downscale < 1:
            raise InputError(f"noise_ms must be from 0 to {MAX_NOISE_MS:g}, and downscale 1 or more")

    @property
    def flips(self) -> tuple[bool, bool]:
        """Whether x and y are mirrored."""
        return self.flip in ("horizontal", "both"), self.flip in ("vertical", "both")

    @property
    def changes_geometry(self) -> bool:
        return bool(self.crop) or self.flip != "none" or self.downscale > 1


def apply_filters(recording: Recording, filters: Filters) -> Recording:
    if filters == Filters():
        return recording
    if recording.view is not None:
        raise InputError(f"{recording.name}: filters work on the sensor's own pixels, so filter before registering")
    if filters.hot_pixels:
        recording = _remove_hot_pixels(recording)
    if filters.flicker != "off":
        recording = _remove_flicker(recording, filters.flicker)
    if filters.noise_ms:
        recording = _remove_noise(recording, filters.noise_ms)
    if filters.changes_geometry:
        recording = _reframe_recording(recording, filters)
    return recording


def _map_events(recording: Recording, transform: Callable[[Events], Events], warning: str) -> Recording:
    return replace(
        recording,
        source=lambda t0_us, t1_us: map(transform, recording.iterate_chunks(t0_us, t1_us)),
        notes=(*recording.notes, warning),
    )


def _filter_blocks(
    recording: Recording, compute_mask: Callable[[Events], NDArray[np.bool_]], margin_us: int, warning: str
) -> Recording:
    """Apply `compute_mask` to fixed time blocks with `margin_us` of context, independently of the requested window."""
    block_us = max(3 * margin_us, 50_000)

    def read_chunks(t0_us: int, t1_us: int) -> Iterator[Events]:
        for start_us, events in _iterate_blocks(recording, t0_us, t1_us, block_us, margin_us):
            selected = events[compute_mask(events)].slice_by_time(max(start_us, t0_us), min(start_us + block_us, t1_us))
            yield from (selected[first : first + CHUNK_EVENTS] for first in range(0, len(selected), CHUNK_EVENTS))

    return replace(recording, source=read_chunks, notes=(*recording.notes, warning))


def _iterate_blocks(
    recording: Recording, t0_us: int, t1_us: int, block_us: int, margin_us: int
) -> Iterator[tuple[int, Events]]:
    """Yield the start and the events, margins included, of each non-empty block that overlaps `[t0_us, t1_us)`.

    Blocks start on multiples of `block_us`. The recording is read once, so idle time costs nothing.
    """
    start_us, end_us = t0_us - t0_us % block_us, t1_us + -t1_us % block_us
    pending = list[Events]()
    for chunk in chain(recording.iterate_chunks(start_us - margin_us, end_us + margin_us), [None]):
        pending += [] if chunk is None else [chunk]
        # Every event before this time has been read.
        complete_us = end_us + margin_us if chunk is None else int(chunk.t_us[-1])
        if complete_us < start_us + block_us + margin_us:
            continue
        events = Events.join(pending)
        while (index := np.searchsorted(events.t_us, start_us)) < len(events):
            start_us = int(events.t_us[index]) // block_us * block_us
            if start_us >= end_us or complete_us < start_us + block_us + margin_us:
                break
            yield start_us, events.slice_by_time(start_us - margin_us, start_us + block_us + margin_us)
            start_us += block_us
        pending = [events[np.searchsorted(events.t_us, start_us - margin_us) :]]


def _remove_hot_pixels(recording: Recording) -> Recording:
    from .sensor_calibration import calibrate_sensor

    hot_mask = calibrate_sensor(recording).hot_mask
    return _map_events(
        recording, lambda events: events[~hot_mask[events.y, events.x]], f"{hot_mask.sum():,} hot pixels were removed."
    )


def _remove_flicker(recording: Recording, choice: str) -> Recording:
    from .noise import FLICKER_PERIODS, detect_flicker_hz, find_non_flicker_events

    if (hz := detect_flicker_hz(recording) if choice == "auto" else int(choice)) is None:
        return replace(recording, notes=(*recording.notes, "No lamp flicker was found."))
    size, margin_us = (recording.width, recording.height), (FLICKER_PERIODS + 1) * 1_000_000 // hz
    return _filter_blocks(
        recording,
        lambda events: find_non_flicker_events(events, *size, hz),
        margin_us,
        f"Flicker of {hz} Hz was removed.",
    )


def _remove_noise(recording: Recording, window_ms: float) -> Recording:
    from .noise import find_correlated_events

    size, window_us = (recording.width, recording.height), round(1000 * window_ms)
    warning = f"Events with no neighbor within {window_ms:g} ms were removed."
    return _filter_blocks(
        recording, lambda events: find_correlated_events(events, *size, window_us), window_us + 1, warning
    )


def _reframe_recording(recording: Recording, filters: Filters) -> Recording:
    """Crop, flip and downscale the events, and the frames with them."""
    size = recording.width, recording.height
    left, top, width, height = _resolve_crop(filters, size, recording.name)
    factor, (flip_x, flip_y) = filters.downscale, filters.flips
    new_width, new_height = -(-width // factor), -(-height // factor)
    pattern = shift_bayer_pattern(recording.bayer_pattern, left + flip_x * (width - 1), top + flip_y * (height - 1))
    if min(new_width, new_height) < 2 and factor > 1:
        pattern = None
    column_map, row_map = (_bin_coordinates(length, factor, pattern is not None) for length in (width, height))
    column_map, row_map = column_map[:: -1 if flip_x else 1], row_map[:: -1 if flip_y else 1]

    def transform_events(events: Events) -> Events:
        events = events[(events.x >= left) & (events.x < left + width) & (events.y >= top) & (events.y < top + height)]
        return Events(column_map[events.x - left], row_map[events.y - top], events.t_us, events.p)

    warning = f"Taken from {width}×{height} at {left},{top} of the sensor; flip {filters.flip}; downscaled by {factor}."
    return replace(
        _map_events(recording, transform_events, warning),
        width=new_width,
        height=new_height,
        frames=reframe_frames(recording.frames, filters, recording.name, size),
        bayer_pattern=pattern,
        uncropped_size=size,
    )


def _resolve_crop(filters: Filters, size: tuple[int, ...], name: str) -> tuple[int, ...]:
    """Return the crop's x, y, width and height, validated against the (width, height) in `size`."""
    left, top, width, height = filters.crop or (0, 0, *size)
    if min(left, top) < 0 or min(width, height) < 1 or left + width > size[0] or top + height > size[1]:
        raise InputError(f"{name}: the crop {left},{top},{width},{height} does not fit the {size[0]}×{size[1]} sensor")
    if filters.downscale > min(width, height):
        raise InputError(f"{name}: {width}×{height} cannot be downscaled by {filters.downscale}")
    return left, top, width, height


def _bin_coordinates(length: int, factor: int, is_bayer: bool) -> NDArray[np.uint16]:
    """Map each coordinate below `length` to its downscaled one. A Bayer sensor bins each color channel separately."""
    coordinates = np.arange(length)
    if not is_bayer:
        return (coordinates // factor).astype(np.uint16)
    binned = coordinates // (2 * factor) * 2 + coordinates % 2
    # An odd output length lacks the last odd bin, which is merged into the previous one of its channel.
    return np.where(binned < -(-length // factor), binned, binned - 2).astype(np.uint16)


def reframe_frames(frames: Frames, filters: Filters, name: str, sensor_size: tuple[int, ...] | None = None) -> Frames:
    """Apply the crop, flip and downscale of `filters` to frames.

    The crop is in pixels of `sensor_size` (width, height), by default the frames' own. Frames of another size lose the
    same fraction of the view.
    """
    flip_x, flip_y = filters.flips

    def load(index: int) -> NDArray[Any]:
        frame = frames.load(index)
        size = sensor_size or frame.shape[1::-1]
        left, top, width, height = _resolve_crop(filters, size, name)
        x_scale, y_scale = frame.shape[1] / size[0], frame.shape[0] / size[1]
        frame = frame[int(top * y_scale) :, int(left * x_scale) :]
        frame = frame[: max(round(height * y_scale), 1), : max(round(width * x_scale), 1)]
        return _downsample_frame(frame[:: -1 if flip_y else 1, :: -1 if flip_x else 1], filters.downscale)

    return replace(frames, load=load) if filters.changes_geometry else frames


def reframe_external_frames(frames: Frames, filters: Filters, recording: Recording) -> Frames:
    """Transform frames from another file as `filters` transformed the events of `recording`.

    Frames that have the crop's size, or its aspect ratio and not the sensor's, are cropped already. Frames are not
    downscaled below the events' resolution.
    """
    if not filters.changes_geometry or not len(frames):
        return frames
    frame_size, sensor_size = frames.load(0).shape[1::-1], recording.uncropped_size
    assert sensor_size is not None
    crop_size = filters.crop[2:] if filters.crop else sensor_size
    is_cropped = frame_size == crop_size or not has_same_aspect(frame_size, sensor_size)
    if is_cropped:
        filters, sensor_size = replace(filters, crop=None), None
    pixels_per_event_pixel = frame_size[0] * filters.downscale // (sensor_size or crop_size)[0]
    filters = replace(filters, downscale=min(filters.downscale, max(pixels_per_event_pixel, 1)))
    return reframe_frames(frames, filters, recording.name, sensor_size)


def _downsample_frame(frame: NDArray[Any], factor: int) -> NDArray[Any]:
    if factor == 1:
        return np.ascontiguousarray(frame)
    padding = [(0, -size % factor) for size in frame.shape[:2]] + [(0, 0)] * (frame.ndim - 2)
    padded_frame = np.pad(frame, padding, mode="edge")
    means = padded_frame.reshape(len(padded_frame) // factor, factor, -1, factor, *frame.shape[2:]).mean((1, 3))
    return np.asarray(means if frame.dtype.kind == "f" else means.round(), frame.dtype)
