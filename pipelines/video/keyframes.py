"""Camera frames, validated against their event recording."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ..core.limits import check_size
from ..errors import InputError
from ..events.recording import Frames, Recording
from ..events.timing import select_valid_keyframes
from ..nn.image_ops import convert_to_tensor


class Keyframes:
    """The frames within a recording's span. With `causal`, an output frame may not use a later keyframe."""

    def __init__(self, frames: Frames, recording: Recording, causal: bool = False) -> None:
        (self.frames, self.warnings), self.causal, self._name = (
            select_valid_keyframes(frames, recording),
            causal,
            recording.name,
        )
        self.t_us = self.frames.t_us
        self.sensor_size = recording.height, recording.width
        self.size: tuple[int, ...] = self.frames.load(0).shape[:2]
        check_size(*self.size[::-1])
        # Video is decoded sequentially, so recent frames are cached.
        self.load_original = lru_cache(8)(self._load_original)

    def _load_original(self, index: int) -> NDArray[Any]:
        image = self.frames.load(index)
        if image.shape[:2] != self.size:
            raise InputError(
                f"{self._name}: the keyframe at {self.t_us[index]} is not {self.size[1]}×{self.size[0]} like the first"
            )
        return image

    def load_image(self, index: int) -> Tensor:
        """Return (1, 3, h, w) at the event sensor's size."""
        return resize_images(convert_to_tensor(self.load_original(index)), self.sensor_size)


def resize_images(images: Tensor, size: Sequence[int]) -> Tensor:
    if images.shape[2:] == tuple(size):
        return images
    return F.interpolate(images, tuple(size), mode="bicubic", antialias=True).clamp(0, 1)
