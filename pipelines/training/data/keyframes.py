"""Simulated sequences with the keyframes of a frame camera."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ...events.recording import Frames
from ...events.voxels import Voxels
from .scenes import sample_log_uniform
from .sequences import simulate_sequence
from .sources import SourceMedia


@dataclass(frozen=True, eq=False)
class KeyframeSequence:
    voxels: Voxels
    keyframes: Frames
    target: Tensor
    """(t, 3, h, w), at the voxels' times."""


def simulate_keyframe_sequence(
    source_media: SourceMedia, size: int, frame_count: int, predict: bool, rng: np.random.Generator
) -> KeyframeSequence:
    oscillating = rng.random() < (0.3 if predict else 0.15)
    sequence = simulate_sequence(source_media, size, frame_count, rng, oscillating=oscillating)
    keys = [0] if predict else _sample_keyframe_indices(frame_count, rng)
    scene, lag, is_color = sequence.scene, 0.0, rng.random() < (0.5 if sequence.is_real_sensor else 0.95)
    if sequence.is_real_sensor:
        lag = rng.normal(0, 0.08 if rng.random() < 0.75 else 0.4)
        if rng.random() < 0.3:
            scene, is_color = replace(scene, shutter=sample_log_uniform(rng, 0.3, 4)), is_color and rng.random() < 0.3
    times = np.arange(1, frame_count + 1) + lag
    images = np.stack([scene.render_rgb(time) if is_color else scene.render(time)[None] for time in times])
    noise = 0.0
    if sequence.is_real_sensor:
        # Camera frames are often linear or clipped, and their exposure drifts.
        gains = sample_log_uniform(rng, 0.7, 1.6) * np.exp(rng.normal(0, 0.01) * np.linspace(0, 1, frame_count))
        images = (images.clip(0, 1) ** sample_log_uniform(rng, 0.85, 2) * gains[:, None, None, None]).astype(np.float32)
        noise = sample_log_uniform(rng, 0.001, 0.012)
    target = torch.from_numpy(images).clamp(0, 1)
    clean, noise_images = target[keys], noise * torch.randn(len(keys), 1, size, size)
    if noise:
        # Static regions keep the keyframes' noise in the target; otherwise every keyframe would cause flicker.
        ramps = [np.interp(range(frame_count), keys, row) for row in np.eye(len(keys))]
        weights = torch.from_numpy(np.stack(ramps)).float()
        for image, noise_image, weight in zip(clean, noise_images, weights, strict=True):
            target = target + weight[:, None, None, None] * noise_image * ((target - image).abs() < 0.02)
    noisy = (clean + noise_images).clamp(0, 1).expand(-1, 3, -1, -1).movedim(1, -1).numpy()
    keyframes = Frames(sequence.voxels.times_us[keys], noisy.__getitem__)
    return KeyframeSequence(sequence.voxels, keyframes, target.expand(-1, 3, -1, -1))


def _sample_keyframe_indices(frame_count: int, rng: np.random.Generator) -> list[int]:
    inner_indices = rng.choice(np.arange(2, max(frame_count - 2, 3)), rng.choice([0, 0, 0, 1, 2]))
    return sorted({0, frame_count - 1, *(int(index) for index in inner_indices if index < frame_count - 2)})
