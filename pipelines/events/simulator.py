"""Event simulation from video."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.pixel_formats import compute_luma, convert_to_uint8
from ..errors import InputError
from .pixel_model import PixelArray
from .recording import Events, Frames, Recording
from .sensor import Sensor

DEFAULT_FPS = 30.0
Video = Callable[[], Iterable[tuple[int, NDArray[Any]]]]
"""Returns a new iterator of (time in microseconds, image) on each call."""


def simulate(video: Video, sensor: Sensor, seed: int = 0, name: str = "video") -> Recording:
    """Return a lazy recording of simulated events, with the frames of `video`.

    Each read simulates from the start, so call `write_recording` or `materialize_recording` before random access.
    """
    frames = index_video_frames(video, name)
    if len(frames) < 2:
        raise InputError(f"{name}: events need at least two frames, not {len(frames)}")
    times_us, (height, width) = frames.t_us, frames.load(0).shape[:2]

    def read_chunks(t0_us: int, t1_us: int) -> Iterator[Events]:
        images = iter(video())
        start_us, image = next(images)
        pixels = PixelArray(sensor, compute_luma(image), start_us, np.random.default_rng(seed % 2**64))
        for t_us, image in images:
            yield pixels.advance(compute_luma(image), t_us).sort_by_time().slice_by_time(t0_us, t1_us)
            if t_us >= t1_us:
                break

    return Recording(
        name, width, height, int(times_us[0]), int(times_us[-1]) + 1, read_chunks, frames, format="simulated"
    )


def materialize_recording(recording: Recording, progress: Callable[[float], None] = lambda fraction: None) -> Recording:
    """Return `recording` with its events loaded into memory."""
    parts = []
    for events in recording.iterate_chunks():
        parts.append(events)
        progress((int(events.t_us[-1]) - recording.start_us) / recording.duration_us)
    size = recording.width, recording.height
    in_memory = Recording.create_from_events(Events.join(parts), *size, name=recording.name, frames=recording.frames)
    return replace(recording, source=in_memory.source)


def add_timestamps(images: Iterable[NDArray[Any]], fps: float) -> Iterator[tuple[int, NDArray[Any]]]:
    """Pair `images` with timestamps at `fps`, starting at 0."""
    if not 0.01 <= fps <= 1e6:
        raise InputError(f"the frame rate must be from 0.01 to 1,000,000, not {fps:g}")
    return ((round(index * 1e6 / fps), image) for index, image in enumerate(images))


def index_video_frames(video: Video, name: str) -> Frames:
    """Validate `video` in one pass, and return lazily loaded frames. A backward seek decodes from the start."""
    times_us: list[int] = []
    size: tuple[int, ...] = ()
    for number, (t_us, image) in enumerate(video(), 1):
        size = size or image.shape[:2]
        if image.shape[:2] != size:
            raise InputError(f"{name}: frame {number} is not {size[1]}×{size[0]} like the first")
        if image.dtype.kind == "f" and not np.isfinite(image).all():
            raise InputError(f"{name}: frame {number} holds values that are not finite")
        if times_us and t_us <= times_us[-1]:
            raise InputError(f"{name}: frame {number} is at {t_us} us, which is not after the one before")
        times_us.append(t_us)
    return Frames(np.array(times_us, np.int64), _Cursor(video).load)


class _Cursor:
    """Random access to a video that can only be iterated forward."""

    def __init__(self, video: Video) -> None:
        self.video, self.position, self.frames = video, 0, iter(video())

    def load(self, index: int) -> NDArray[Any]:
        if index < self.position:
            self.position, self.frames = 0, iter(self.video())
        _, image = next(islice(self.frames, index - self.position, None))
        self.position = index + 1
        return convert_to_uint8(image) if image.dtype.kind == "f" else image
