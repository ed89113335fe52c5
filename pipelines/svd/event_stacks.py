"""Event stacks and resizing in the format of UniE2F's networks."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor


def build_event_stacks(counts: NDArray[np.float32], size: tuple[int, int]) -> Tensor:
    """Convert `counts` (window, bin, y, x, polarity) to unnormalized (t, 3, h, w) stacks: ON − OFF, ON and −OFF."""
    off, on = torch.from_numpy(counts.sum(1)).unbind(-1)
    return resize_bicubic(torch.stack([on - off, on, -off], dim=1), size)


def fill_truncated_window(counts: NDArray[np.float32], edges_us: NDArray[np.int64], start_us: int) -> None:
    """Copy the second window's counts to the first, if the recording's `start_us` truncates over half of the first.

    That happens when the first frame is a keyframe at the recording's start. The U-Net was trained on complete windows,
    and the CLIP token of the entire chunk comes from the first.
    """
    if len(counts) > 1 and edges_us[0] <= start_us:
        first_us, second_us = np.diff(edges_us[:3].clip(start_us))
        if 2 * first_us < second_us and 2 * counts[0].sum() < counts[1].sum():
            counts[0] = counts[1]


def resize_bicubic(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize as the released code does: bicubic, without antialiasing."""
    return images if images.shape[2:] == size else F.interpolate(images, size, mode="bicubic")
