"""Training clips for SVD: loaded from directories in UniE2F's dataset layout, or simulated in the same way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...errors import InputError
from ...events.counts import count_events
from ...events.pixel_model import PixelArray
from ...events.sensor import PRESETS
from ...formats.recordings import open_recording
from ...nn.image_ops import convert_to_tensor
from ...svd.event_stacks import build_event_stacks, resize_bicubic
from ...svd.options import SvdOptions
from .clips import WINDOW_US
from .scenes import sample_scene
from .sources import SourceMedia, load_source_media, split_dataset


class SvdClip(NamedTuple):
    stacks: Tensor
    """(t, 3, h, w)"""
    frames: Tensor
    """(t + 1, 3, h, w), from −1 to 1. Stack k lies between frames k and k + 1."""


ClipSampler = Callable[[np.random.Generator], SvdClip]


@dataclass(frozen=True)
class SvdTrainingConfig:
    """The configuration of SVD's recipes."""

    options: SvdOptions
    training_data: ClipSampler
    validation_data: ClipSampler
    batch_size: int
    reuse: float
    """The mean number of uses of each encoded clip. On a CPU, encoding is slower than a small U-Net's step."""
    tune: str


def create_clip_samplers(data: Path, size: tuple[int, int], frame_count: int) -> tuple[ClipSampler, ClipSampler]:
    """Return the training and validation samplers. Each directory with an `rgb` subdirectory is a clip."""
    if frame_count < 2:
        raise InputError(f"--frames {frame_count} must be at least 2")
    if directories := sorted(path.parent for path in data.glob("**/rgb") if path.is_dir()):
        training, validation = split_dataset(directories)
        return partial(_load_clip, training, size, frame_count), partial(_load_clip, validation, size, frame_count)
    training_sampler, validation_sampler = (
        partial(_simulate_clip, split, size, frame_count) for split in load_source_media(data)
    )
    return training_sampler, validation_sampler


def _load_clip(
    directories: Sequence[Path], size: tuple[int, int], frame_count: int, rng: np.random.Generator
) -> SvdClip:
    directory = directories[int(rng.integers(len(directories)))]
    recording = open_recording(directory)
    if len(recording.frames) <= frame_count:
        raise InputError(f"{directory}: has {len(recording.frames)} frames, but training needs {frame_count + 1}")
    first = rng.integers(len(recording.frames) - frame_count)
    frames = recording.frames.select_frames(first + np.arange(frame_count + 1))
    chunks = recording.iterate_chunks(frames.t_us[0], frames.t_us[-1])
    counts = count_events(chunks, frames.t_us, recording.width, recording.height, 1)
    images = 2 * torch.cat(list(map(convert_to_tensor, frames))) - 1
    return SvdClip(build_event_stacks(counts, size), resize_bicubic(images, size))


def _simulate_clip(
    source_media: SourceMedia, size: tuple[int, int], frame_count: int, rng: np.random.Generator
) -> SvdClip:
    (height, width), scene = size, sample_scene(source_media, max(size), frame_count, True, rng)
    gray_images = [scene.render(time)[:height, :width] for time in range(frame_count + 1)]
    pixels = PixelArray(PRESETS["unie2f"], gray_images[0], 0, rng)
    events = [pixels.advance(image, time * WINDOW_US) for time, image in enumerate(gray_images[1:], 1)]
    counts = count_events(events, WINDOW_US * np.arange(frame_count + 1), width, height, 1)
    images = np.stack([scene.render_rgb(time)[:, :height, :width] for time in range(frame_count + 1)])
    return SvdClip(build_event_stacks(counts, size), 2 * torch.from_numpy(images) - 1)
