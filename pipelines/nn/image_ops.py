"""Operations on image tensors (n, c, h, w).

The pooling and pixel shuffling replace PyTorch's, which take 2 to 7 times as long on a CPU.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from numpy.typing import NDArray
from torch import Tensor

from ..core.pixel_formats import LUMA, convert_to_float


def convert_to_tensor(image: NDArray[Any]) -> Tensor:
    """Convert a gray or RGB image of any sample type to a (1, 3, h, w) float tensor."""
    return torch.tensor(np.atleast_3d(convert_to_float(image))).movedim(-1, 0)[None].expand(1, 3, -1, -1).contiguous()


def pad_to_multiple(x: Tensor, multiple: int) -> Tensor:
    """Replicate the last row and column until height and width are divisible by `multiple`."""
    bottom, right = -x.shape[-2] % multiple, -x.shape[-1] % multiple
    return F.pad(x, (0, right, 0, bottom), mode="replicate") if bottom or right else x


def downsample_mean(x: Tensor, factor: int = 2) -> Tensor:
    """Apply average pooling by `factor`, a power of two, with replicate padding."""
    x = pad_to_multiple(x, factor)
    for _ in range(factor.bit_length() - 1):
        rows = x[..., ::2, :] + x[..., 1::2, :]
        x = rows[..., ::2] + rows[..., 1::2]
    return x / factor**2


def apply_box_filter(x: Tensor, kernel_size: int = 3) -> Tensor:
    """Apply a kernel_size × kernel_size mean filter with replicate padding."""
    x = F.pad(x, (kernel_size // 2,) * 4, mode="replicate")
    for axis in (-2, -1):
        first, second, *others = (
            x.narrow(axis, shift, x.shape[axis] - kernel_size + 1) for shift in range(kernel_size)
        )
        x = reduce(Tensor.add_, others, first + second)
    return x.div_(kernel_size**2)


def unshuffle_pixels(x: Tensor) -> Tensor:
    """Rearrange each 2 × 2 block into four channels, as `F.pixel_unshuffle` does."""
    return rearrange(pad_to_multiple(x, 2), "n c (h p) (w q) -> n (c p q) h w", p=2, q=2)


def shuffle_pixels(x: Tensor) -> Tensor:
    """Undo `unshuffle_pixels`, in float32."""
    planes = x.to(torch.float32, memory_format=torch.contiguous_format)
    return rearrange(planes, "n (c p q) h w -> n c (h p) (w q)", p=2, q=2).contiguous()


def compute_log1p(x: Tensor) -> Tensor:
    return (x + 1).log_()


def upsample_image(x: Tensor, size: Sequence[int], factor: int = 2, mode: str = "bilinear") -> Tensor:
    """Invert `downsample_mean`: upsample by `factor`, aligned at the top left, and crop to `size`."""
    return F.interpolate(x, scale_factor=factor, mode=mode)[..., : size[-2], : size[-1]]


def convert_to_luma(rgb: Tensor) -> Tensor:
    red, green, blue = rgb.split(1, dim=1)
    return torch.mul(red, LUMA[0]).add_(green, alpha=LUMA[1]).add_(blue, alpha=LUMA[2])


def convert_to_ycc(rgb: Tensor) -> Tensor:
    """Return the channels Y, B − Y and R − Y."""
    luma = convert_to_luma(rgb)
    return torch.cat([luma, rgb[:, 2:] - luma, rgb[:, :1] - luma], dim=1)


def convert_from_ycc(ycc: Tensor) -> Tensor:
    luma, blue, red = ycc.split(1, dim=1)
    return torch.cat([red, -(LUMA[0] * red + LUMA[2] * blue) / LUMA[1], blue], dim=1).add_(luma)


def compress_range(x: Tensor) -> Tensor:
    """Compute x / sqrt(1 + |x|): linear near zero, and a square root for large values."""
    return x * x.abs().add_(1).rsqrt_()


def concat_channels(planes: Sequence[Tensor], like: Tensor) -> Tensor:
    """Concatenate along channels, in the dtype of `like` and in the channels-last layout that convolutions prefer."""
    return torch.cat([plane.to(like.dtype) for plane in planes], dim=1).contiguous(memory_format=torch.channels_last)
