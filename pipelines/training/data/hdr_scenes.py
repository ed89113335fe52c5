"""The HDR paper's simulator (section 4): moving HDR scenes with their brackets and events."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from ...core.pixel_formats import LUMA, compute_luma, convert_to_float
from ...errors import InputError
from ...events.pixel_model import PixelArray
from ...events.recording import Events, Frames, Recording
from ...events.sensor import Sensor
from ...media.hdr_images import RADIANCE_SUFFIXES, read_radiance
from ...media.images import read_image
from ...media.video import VIDEO_SUFFIXES
from ...restore.transfer import decode_srgb, encode_srgb
from .rendering import Layer, Scene
from .scenes import sample_log_uniform, sample_outline, sample_path
from .sources import find_source_media, split_dataset

HdrTextures = Sequence[NDArray[np.uint16]]
"""Luma, red and blue (3, h, w) as indices into `_RADIANCE_TABLE`, normalized to a median luma of 1."""
_RADIANCE_TABLE = (2 ** np.linspace(-12, 14, 4096)).astype(np.float32)
_POSES_PER_INTERVAL = 4


@dataclass(frozen=True, eq=False)
class SimulatedBracket:
    recording: Recording
    """Its frames are the bracket, in capture order."""
    scene: Scene
    interval_us: int
    gains: list[float]
    """Each frame's actual exposure divided by the middle frame's."""
    size: tuple[int, int]

    def render_radiance(self, t_us: float, exposure_us: float = 0) -> NDArray[np.float32]:
        """Render linear RGB (h, w, 3) with the middle exposure's white level at 1."""
        is_blurred = exposure_us > 0.02 * self.interval_us
        scene = replace(self.scene, shutter=_POSES_PER_INTERVAL * exposure_us / self.interval_us if is_blurred else 0)
        return _render_rgb(scene, _POSES_PER_INTERVAL * t_us / self.interval_us)[: self.size[0], : self.size[1]]

    @property
    def target_radiance(self) -> NDArray[np.float32]:
        """The radiance at the middle exposure's timestamp, clipped at the shortest exposure's white level."""
        t_us = self.recording.frames.t_us[self.gains.index(1)]
        return np.minimum(self.render_radiance(t_us), np.float32(1 / min(self.gains)))


def load_hdr_textures(directory: Path, sizes: Sequence[int] = (1024, 448)) -> tuple[HdrTextures, HdrTextures]:
    """Return the training and validation textures. The range of SDR images is expanded by a power curve.

    Each image is stored at all `sizes`, since alignment errors are largest where detail is dense.
    """
    paths = [path for path in find_source_media(directory) if path.suffix.lower() not in VIDEO_SUFFIXES]
    if not any(path.suffix.lower() in RADIANCE_SUFFIXES for path in paths):
        raise InputError(f"{directory}: contains no HDR images ({', '.join(RADIANCE_SUFFIXES)})")
    training, validation = split_dataset([list(_load_textures(path, sizes)) for path in paths])
    return list(chain(*training)), list(chain(*validation))


def _load_textures(path: Path, sizes: Sequence[int]) -> Iterator[NDArray[np.uint16]]:
    linear = path.suffix.lower() in RADIANCE_SUFFIXES
    image = read_radiance(path) if linear else np.atleast_3d(convert_to_float(read_image(path)))
    radiance = torch.tensor(np.nan_to_num(image).clip(0, 1e9)).movedim(-1, 0).expand(3, -1, -1)[None]
    return (_encode_texture(radiance, max_size, linear) for max_size in sizes)


def _encode_texture(radiance: torch.Tensor, max_size: int, linear: bool) -> NDArray[np.uint16]:
    radiance = F.interpolate(radiance, scale_factor=min(max_size / max(radiance.shape), 1.0), mode="area")
    rgb = (radiance if linear else decode_srgb(radiance) ** 1.3 + 1e-3)[0].movedim(0, -1).numpy()
    planes = np.stack([compute_luma(rgb), rgb[..., 0], rgb[..., 2]]) / (np.median(compute_luma(rgb)) + 1e-9)
    return np.asarray(np.searchsorted(_RADIANCE_TABLE[:-1], planes), np.uint16)


def simulate_bracket(
    textures: HdrTextures, height: int, width: int, rng: np.random.Generator, stops: Sequence[float] | None = None
) -> SimulatedBracket:
    """`stops` are the frames' EVs in capture order, including 0. The default is five, with random spacing and order."""
    if stops is None:
        spaced = np.arange(-2, 3) * (3.0 if rng.random() < 0.6 else rng.uniform(1, 3.3))
        stops = (rng.permutation(spaced) if rng.random() < 0.25 else spaced[:: rng.choice([1, 1, -1])]).tolist()
    count, interval_us, nominal = len(stops), int(sample_log_uniform(rng, 8000, 60_000)), 2 ** np.array(stops, float)
    speed = sample_log_uniform(rng, 2.5, 18) if rng.random() < 0.85 else sample_log_uniform(rng, 0.2, 2.5)
    scene = _sample_scene(textures, max(height, width), count, speed, rng)
    exposure_us = nominal / nominal.max() * interval_us * sample_log_uniform(rng, 0.15, 0.9)
    t_us = np.round(interval_us * (np.arange(count) + 0.5 + rng.uniform(-0.05, 0.05, count))).astype(np.int64)
    gains = nominal * np.exp(rng.normal(0, 0.04, count) * (rng.random() < 0.25) * (nominal != 1))
    events = _simulate_events(scene, (height, width), count, interval_us, speed, rng)
    source = Recording.create_from_events(events, width, height).source
    recording = Recording("simulated bracket", width, height, 0, count * interval_us, source)
    simulation = SimulatedBracket(recording, scene, interval_us, gains.tolist(), (height, width))
    camera = _Camera.sample(rng)
    images = [
        camera.capture(simulation.render_radiance(*timing) * gain, rng)
        for *timing, gain in zip(t_us, exposure_us, gains, strict=True)
    ]
    return replace(simulation, recording=replace(recording, frames=Frames(t_us, images.__getitem__, exposure_us)))


def sample_radiance(textures: HdrTextures, size: int, rng: np.random.Generator) -> NDArray[np.float32]:
    """Render one image of a random scene."""
    return _render_rgb(_sample_scene(textures, size, 1, 0, rng), 0)


def _render_rgb(scene: Scene, time: float) -> NDArray[np.float32]:
    gray, red, blue = (scene.render(time, plane) for plane in range(3))
    return np.stack([red, np.maximum((gray - LUMA[0] * red - LUMA[2] * blue) / LUMA[1], 0), blue], axis=-1)


def _sample_scene(textures: HdrTextures, size: int, count: int, speed: float, rng: np.random.Generator) -> Scene:
    def sample_layer(start: NDArray[np.float64], speed: float, outline: NDArray[np.float32], level: float) -> Layer:
        texture = textures[int(rng.integers(len(textures)))]
        # Select the candidate position with the highest variance in log radiance.
        positions = (rng.uniform(0.15, 0.85, (rng.choice([1, 3, 5]), 2)) * texture.shape[:0:-1]).astype(int)
        patches = [texture[0, max(y - 64, 0) : y + 64 : 4, max(x - 64, 0) : x + 64 : 4] for x, y in positions]
        best, step = int(np.argmax([patch.std() for patch in patches])), rng.uniform(0.6, 1.3)
        tone = _RADIANCE_TABLE * np.float32(level / _RADIANCE_TABLE[int(np.median(patches[best]))])
        chroma_gains = rng.lognormal(0, 0.35 if len(outline) else 0.12, (2, 1)).clip(0.4, 1.5)
        rotation_rate = 0.3 / float(outline.max() if len(outline) else size)
        path = sample_path(speed / _POSES_PER_INTERVAL, np.ones(count * _POSES_PER_INTERVAL), rotation_rate, rng)
        anchor = np.array([*positions[best], step * rng.choice([-1, 1]), step])
        poses, chroma_tables = start + path - path[len(path) // 2], (tone * chroma_gains).astype(np.float32)
        return Layer(texture[:1], 0, tone, anchor, poses, outline, texture[1:, None], chroma_tables)

    level, camera_speed = sample_log_uniform(rng, 0.02, 2.5), speed * rng.choice([0, 0.3, 1, 1])
    origin = np.array([size / 2, size / 2, rng.normal(0, 0.1), 0, 0])
    layers = [sample_layer(origin, camera_speed, np.empty(0, np.float32), level)]
    for _ in range(rng.choice([0, 1, 1, 1, 2, 2])):
        start = np.array([*rng.uniform(0.1, 0.9, 2) * size, rng.uniform(0, 6.3), 0, 0])
        radius, object_speed = size * sample_log_uniform(rng, 0.08, 0.4), speed * sample_log_uniform(rng, 0.5, 1.8)
        layers.append(sample_layer(start, object_speed, sample_outline(radius, rng), sample_log_uniform(rng, 0.02, 8)))
    return Scene(tuple(layers), size)


def _simulate_events(
    scene: Scene, size: tuple[int, int], count: int, interval_us: int, speed: float, rng: np.random.Generator
) -> Events:
    is_real_sensor = rng.random() < 0.5
    sensor = Sensor(
        threshold=sample_log_uniform(rng, 0.17, 0.55), imbalance=rng.lognormal(0, 0.15 if is_real_sensor else 0.03),
        mismatch=sample_log_uniform(rng, 0.02, 0.16), jitter=is_real_sensor * sample_log_uniform(rng, 0.02, 0.15),
        dark=sample_log_uniform(rng, 3e-4, 0.03), refractory_us=is_real_sensor * sample_log_uniform(rng, 10, 400),
        cutoff_hz=sample_log_uniform(rng, 80, 600) if is_real_sensor and rng.random() < 0.4 else 0,
        leak_hz=sample_log_uniform(rng, 0.02, 1), shot_hz=sample_log_uniform(rng, 0.3, 6),
        hot_share=is_real_sensor * 2e-4,
    )  # fmt: skip
    steps = count * int(np.clip(speed * 0.8, 3, 9))

    def render_step(step: int) -> NDArray[np.float32]:
        return scene.render(_POSES_PER_INTERVAL * count * step / steps)[: size[0], : size[1]]

    pixels = PixelArray(sensor, render_step(0), 0, rng)
    duration_us = count * interval_us
    parts = [pixels.advance(render_step(k), duration_us * k // steps).sort_by_time() for k in range(1, steps + 1)]
    # A real recording has noise events at both ends, even of a static scene.
    return Events.join([Events.create([0], [0], [0], [1]), *parts, Events.create([0], [0], [duration_us - 1], [0])])


@dataclass(frozen=True)
class _Camera:
    electrons: float
    """Full well capacity."""
    read_noise: float
    gamma_offset: float
    """Deviation of the response's exponent from sRGB."""

    @classmethod
    def sample(cls, rng: np.random.Generator) -> Self:
        electrons, read_noise = sample_log_uniform(rng, 800, 30_000), sample_log_uniform(rng, 1, 7)
        return cls(electrons, read_noise, rng.normal(0, 0.03) * (rng.random() < 0.3))

    def capture(self, radiance: NDArray[np.float32], rng: np.random.Generator) -> NDArray[np.uint8]:
        """Apply Poisson-Gaussian noise, clipping, the response curve and quantization."""
        radiance = np.minimum(radiance, 2)
        noise = np.sqrt(radiance * self.electrons + self.read_noise**2) / self.electrons
        noisy = radiance + noise * rng.standard_normal(radiance.shape, np.float32)
        values = encode_srgb(torch.from_numpy(noisy.clip(0, 1)))
        return (255 * values ** (1 + self.gamma_offset) + 0.5).numpy().astype(np.uint8)
