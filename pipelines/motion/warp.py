"""Backward warping along optical flow.

A flow (n, 2, h, w) holds the (x, y) displacement from each source pixel to its position in the target image. It is
stored at half the image resolution, in units of full-resolution pixels.
"""

from collections.abc import Sequence
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from ..nn.image_ops import upsample_image


def create_sampling_grid(offsets: Tensor, size: Sequence[int] | None = None) -> Tensor:
    """Convert pixel `offsets` (n, 2, h, w) to a `grid_sample` grid (n, h, w, 2), normalized to an image of `size`."""
    height, width = (size or offsets.shape)[-2:]
    x, y = (torch.arange(0.5, length, device=offsets.device) for length in (offsets.shape[-1], offsets.shape[-2]))
    grid = offsets.clone(memory_format=torch.contiguous_format)
    grid[:, 0].add_(x - width / 2).mul_(2 / width)
    grid[:, 1].add_(y[:, None] - height / 2).mul_(2 / height)
    return grid.movedim(1, -1)


def sample_grid(images: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "border") -> Tensor:
    if images.device.type == "mps" and not _supports_sampling(images.device, mode, padding_mode):
        return _sample_portably(images, grid, mode, padding_mode)
    return F.grid_sample(images, grid, mode, padding_mode, align_corners=False)


@cache
def _supports_sampling(device: torch.device, mode: str, padding_mode: str) -> bool:
    """Older MPS kernels reject border padding and bicubic mode."""
    image, grid = torch.zeros(1, 1, 2, 2, device=device), torch.zeros(1, 1, 1, 2, device=device)
    try:
        F.grid_sample(image, grid, mode, padding_mode, align_corners=False)
    except RuntimeError:
        return False
    return True


def _sample_portably(images: Tensor, grid: Tensor, mode: str, padding_mode: str) -> Tensor:
    """Compute `grid_sample` with only bilinear mode and zero padding on the device. Other modes run on the CPU."""
    if (mode, padding_mode) == ("bilinear", "border"):
        outermost_center = 1 - 1 / grid.new_tensor([images.shape[-1], images.shape[-2]])
        return F.grid_sample(images, grid.clamp(-outermost_center, outermost_center), align_corners=False)
    return F.grid_sample(images.cpu().float(), grid.cpu().float(), mode, padding_mode, align_corners=False).to(images)


def warp_image(images: Tensor, flow: Tensor, mode: str = "bilinear") -> Tensor:
    """Warp target `images` (n, c, h, w) to the flow's source view, with border padding."""
    return sample_grid(images, create_sampling_grid(upsample_image(flow, images.shape)), mode)


def warp_at_flow_resolution(maps: Tensor, flow: Tensor, padding_mode: str = "border") -> Tensor:
    """Warp half-resolution `maps`. `flow + warp_at_flow_resolution(next_flow, flow)` composes two flows."""
    return sample_grid(maps, create_sampling_grid(flow / 2), padding_mode=padding_mode)


def compute_magnitude(flow: Tensor) -> Tensor:
    """Return the length (n, 1, h, w) of each flow vector."""
    return torch.hypot(flow[:, :1], flow[:, 1:])


def compute_valid_mask(flow: Tensor) -> Tensor:
    """Return (n, 1, h, w): 1 where `flow` points inside the target image, falling to 0 just outside it."""
    return warp_at_flow_resolution(torch.ones_like(flow[:, :1]), flow, "zeros")


def visualize_flow(flow: Tensor) -> Tensor:
    """Render RGB at the flow's resolution: hue encodes direction, and gray means zero motion."""
    angles = torch.arange(3, device=flow.device)[:, None, None] * (2 * torch.pi / 3)
    return 0.5 + (flow[:, :1] * angles.cos() + flow[:, 1:] * angles.sin()) / (
        2 * compute_magnitude(flow).max().clamp(min=1)
    )
