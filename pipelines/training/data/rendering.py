"""Scenes of moving textured layers, and their renderer."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.jit import compile_kernel
from ...video.network.unet import GRAY

OUTLINE_SEGMENTS = 64
_DARK_LEVEL = 0.08


@dataclass(frozen=True)
class Layer:
    frames: NDArray[Any]
    """(n, h, w): one image, or a video that advances `play_rate` frames per window and reverses at its ends."""
    play_rate: int
    tone: NDArray[np.float32]
    """Lookup table from texture values to brightness."""
    anchor: NDArray[np.float64]
    """The texture coordinates (x, y) of the layer's origin, and the texture step per pixel along x and y."""
    poses: NDArray[np.float64]
    """(x, y, angle, log zoom, shear) at each window edge."""
    outline: NDArray[np.float32]
    """An object's radius in each direction; empty for a background."""
    chroma: NDArray[Any]
    """(2, n, h, w), at the full or half resolution of `frames`."""
    chroma_tables: NDArray[np.float32]
    """Lookup tables from `chroma` values to Cb and Cr, or to red and blue in an HDR scene."""
    stretch: float = 1.0

    @property
    def is_static(self) -> bool:
        return not self.play_rate and not np.ptp(self.poses, axis=0).any()

    def get_pose(self, time: float, size: int | None = None) -> NDArray[np.float64]:
        """Interpolate the pose at `time`. With an image `size`, object positions wrap around the image borders."""
        index = min(max(int(time), 0), len(self.poses) - 2)
        pose: NDArray[np.float64] = self.poses[index] + (self.poses[index + 1] - self.poses[index]) * (time - index)
        if size and len(self.outline):
            max_radius = self.outline.max() + 1
            pose[:2] = (pose[:2] + max_radius) % (size + 2 * max_radius) - max_radius
        return pose

    def render_layer(self, image: NDArray[np.float32], time: float, plane: int) -> None:
        """Composite this layer onto `image`. `plane` is 0 for luma, 1 for Cb and 2 for Cr."""
        frames, tone = (self.chroma[plane - 1], self.chroma_tables[plane - 1]) if plane else (self.frames, self.tone)
        last = len(frames) - 1
        frame = last - abs(round(time) * self.play_rate % (2 * last) - last) if last else 0
        anchor = self.anchor if frames.shape == self.frames.shape else self.anchor / 2 - [0.25, 0.25, 0, 0]
        _render_layer(image, frames[frame], tone, anchor, self.get_pose(time, len(image)), self.outline, self.stretch)

    def compute_motion(self, time: float, target_time: float, size: int) -> NDArray[np.float64]:
        """Return the (2, 3) affine matrix that maps (x, y, 1) at `time` to its displacement at `target_time`."""

        def compute_inverse_basis(pose: NDArray[np.float64]) -> NDArray[np.float64]:
            cos, sin = np.exp(-pose[3]) * np.cos(pose[2]), np.exp(-pose[3]) * np.sin(pose[2])
            return np.array([[cos - pose[4] * sin, sin + pose[4] * cos], [-sin, cos]])

        source_pose, target_pose = self.get_pose(time), self.get_pose(target_time)
        change = np.linalg.solve(compute_inverse_basis(target_pose), compute_inverse_basis(source_pose)) - np.eye(2)
        return np.column_stack([change, target_pose[:2] - source_pose[:2] - change @ self.get_pose(time, size)[:2]])


@dataclass(frozen=True)
class Scene:
    """Time is measured in windows."""

    layers: tuple[Layer, ...]
    size: int
    shutter: float = 0.0
    """The exposure time for motion blur, as a fraction of a window."""

    def render(self, time: float, plane: int = 0) -> NDArray[np.float32]:
        taps = 1 if not self.shutter else 3 if self.shutter <= 0.5 else 9
        images = np.zeros((taps, self.size, self.size), np.float32)
        for tap, image in enumerate(images):
            for layer in self.layers:
                layer.render_layer(image, time + self.shutter * ((tap + 0.5) / taps - 0.5), plane)
        mean: NDArray[np.float32] = images.mean(0) if taps > 1 else images[0]
        return mean

    def render_rgb(self, time: float) -> NDArray[np.float32]:
        """Render RGB (3, h, w) whose luma equals the output of `render`."""
        gray, blue, red = (self.render(time, plane) for plane in range(3))
        chroma = np.stack([1.402 * red, -0.344136 * blue - 0.714136 * red, 1.772 * blue])
        saturation_limit = np.minimum((1 - gray) / (chroma.max(0) + 1e-6), gray / (1e-6 - chroma.min(0)))
        image: NDArray[np.float32] = gray + chroma * saturation_limit.clip(0, 1)
        return image

    def render_layer_ids(self, time: float) -> NDArray[np.uint8]:
        """Return the index of the topmost layer at each pixel."""
        layer_ids = np.zeros((self.size, self.size), np.uint8)
        for layer_id, layer in enumerate(self.layers[1:], 1):
            alpha = np.zeros(layer_ids.shape, np.float32)
            replace(layer, tone=np.ones(256, np.float32)).render_layer(alpha, time, 0)
            layer_ids[alpha > 0.5] = layer_id
        return layer_ids

    def get_observable_scene(self) -> "Scene":
        """Return the scene that events determine: a static background is gray, and objects keep their contrast.

        Any other target would train the network to generate halos around objects.
        """
        background, *objects = self.layers
        if not background.is_static:
            return self
        gain = ((GRAY + _DARK_LEVEL) / (Scene((background,), self.size).render(0).mean() + _DARK_LEVEL)) ** 0.8
        objects = [
            replace(layer, tone=np.clip((layer.tone + _DARK_LEVEL) * gain - _DARK_LEVEL, 0, 1)) for layer in objects
        ]
        return replace(self, layers=(replace(background, tone=np.full(256, GRAY, np.float32)), *objects))


@compile_kernel
def _render_layer(
    image: NDArray[np.float32], texture: NDArray[Any], tone: NDArray[np.float32], anchor: NDArray[np.float64],
    pose: NDArray[np.float64], outline: NDArray[np.float32], stretch: float,
) -> None:  # fmt: skip
    """Composite a texture onto `image`, with bilinear sampling and mirrored borders."""
    size, last_y, last_x = len(image), texture.shape[0] - 1, texture.shape[1] - 1
    zoom, center_x, center_y = np.exp(-pose[3]), pose[0], pose[1]
    cos, sin = zoom * np.cos(pose[2]), zoom * np.sin(pose[2])
    max_radius = outline.max() + 1.0 if len(outline) else 0.0
    for y in range(size):
        for x in range(size):
            v = cos * (y - center_y) - sin * (x - center_x)
            u = cos * (x - center_x) + sin * (y - center_y) + pose[4] * v
            alpha = 1.0
            if max_radius:
                squared = u * u + (v * stretch) ** 2
                if squared > max_radius * max_radius:
                    continue
                position = (np.arctan2(v * stretch, u) / (2 * np.pi) + 0.5) * (OUTLINE_SEGMENTS - 1e-6)
                segment = int(position)
                radius = outline[segment] + (outline[segment + 1] - outline[segment]) * (position - segment)
                alpha = min((radius - np.sqrt(squared)) / np.sqrt(stretch) + 0.5, 1.0)
                if alpha <= 0:
                    continue
            u, v = abs(anchor[0] + anchor[2] * u), abs(anchor[1] + anchor[3] * v)
            if u >= last_x:
                u = last_x - abs(u % max(2 * last_x, 1) - last_x)
            if v >= last_y:
                v = last_y - abs(v % max(2 * last_y, 1) - last_y)
            left, top = max(int(u), 0), max(int(v), 0)
            right, bottom = min(left + 1, last_x), min(top + 1, last_y)
            upper = tone[texture[top, left]] * (1 - u + left) + tone[texture[top, right]] * (u - left)
            lower = tone[texture[bottom, left]] * (1 - u + left) + tone[texture[bottom, right]] * (u - left)
            image[y, x] += alpha * (upper + (lower - upper) * (v - top) - image[y, x])
