"""Upscaling a frame to the size of its keyframes, with the detail that they have beyond the event sensor's."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ..motion.warp import create_sampling_grid, sample_grid, warp_image
from ..nn.devices import upload_tensor
from ..nn.image_ops import apply_box_filter, convert_to_luma, convert_to_tensor, upsample_image
from .keyframes import resize_images

_LUMA_TOLERANCE = 0.05
"""Detail is taken only from pixels whose luma is about this close to the frame's."""


class DetailSource(NamedTuple):
    """A keyframe, and the motion from the frame to it."""

    original: NDArray[Any]
    rgb: Tensor
    """(1, 3, h, w) at the sensor's size."""
    flow: Tensor
    """At half the sensor's size."""
    weight: float
    confidence: Tensor | None = None


def upscale_frame(frame: Tensor, sources: Sequence[DetailSource], size: Sequence[int]) -> Tensor:
    """Resize `frame` (3, h, w) from the sensor's size to `size`."""
    large = resize_images(frame[None], size)
    if size[0] <= frame.shape[1] or not sources:
        return large[0]
    detail, total, luma = torch.zeros_like(large), torch.zeros_like(large[:, :1]), convert_to_luma(frame[None])
    for source in sources:
        fine = upload_tensor(convert_to_tensor(source.original), large.device) - resize_images(source.rgb, size)
        offsets = F.interpolate(upsample_image(source.flow, luma.shape), tuple(size), mode="bilinear")
        offsets[:, 0].mul_(size[1] / frame.shape[2])
        offsets[:, 1].mul_(size[0] / frame.shape[1])
        key_luma = convert_to_luma(source.rgb)
        moved = _compute_similarity(luma, warp_image(key_luma, source.flow))
        # After an object has crossed a static background, only the unwarped keyframe matches there.
        trusted = moved if source.confidence is None else moved * upsample_image(source.confidence, luma.shape)
        static = _compute_similarity(luma, key_luma) * (1 - trusted)
        for candidate, weight in ((sample_grid(fine, create_sampling_grid(offsets), "bicubic"), moved), (fine, static)):
            weight = F.interpolate(source.weight * weight, tuple(size), mode="bilinear")
            detail, total = detail + weight * candidate, total + weight
    return (large + detail / total.clamp(min=0.4))[0]


def _compute_similarity(a: Tensor, b: Tensor) -> Tensor:
    return torch.exp(-apply_box_filter((a - b).square(), 5).clamp(max=0.05) / _LUMA_TOLERANCE**2)
