"""Differentiable SSIM (Wang et al. 2004), for losses and validation."""

import torch
from torch import Tensor


def _build_window_matrix(size: int, template: Tensor) -> Tensor:
    """Return an 11-tap Gaussian as a banded matrix; on a CPU, matmul is several times faster than convolution."""
    offsets = torch.arange(size, device=template.device) - torch.arange(5, size - 5, device=template.device)[:, None]
    taps = torch.exp(-(offsets**2) / (2 * 1.5**2)) * (offsets.abs() <= 5)
    return (taps / taps.sum(1, keepdim=True)).to(template.dtype)


def compute_ssim(a: Tensor, b: Tensor) -> Tensor:
    """Return the mean SSIM of images (..., h, w) in 0..1, over valid (unpadded) windows."""
    moments = torch.stack([a, b, a * a + b * b, a * b])
    mean_a, mean_b, squares, product = _build_window_matrix(a.shape[-2], a) @ (
        moments @ _build_window_matrix(a.shape[-1], a).T
    )
    means, cross = mean_a**2 + mean_b**2, mean_a * mean_b
    similarity: Tensor = (
        (2 * cross + 1e-4) * (2 * (product - cross) + 9e-4) / ((means + 1e-4) * (squares - means + 9e-4))
    )
    return similarity.mean()
