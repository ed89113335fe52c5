"""Chroma inpainting for pixels that are occluded or out of bounds after warping."""

import torch
from torch import Tensor

from ..nn.image_ops import downsample_mean, upsample_image

_LUMA_BIN_COUNT = 6


@torch.no_grad()
def inpaint_chroma(source_ycc: Tensor, confidence: Tensor, luma: Tensor) -> Tensor:
    """Estimate chroma for `luma` (n, 1, h, w) from the nearest confident pixels of similar luma, or else return 0.

    `source_ycc` (n, sources, 3, h/2, w/2) holds luma and two chroma channels, weighted by `confidence`.
    """

    def compute_bin_weights(values: Tensor) -> Tensor:
        centers = torch.linspace(0, 1, _LUMA_BIN_COUNT, device=values.device)[:, None, None]
        distance = (values.clamp(0, 1).sqrt() - centers.sqrt().lerp(centers, 0.5)).abs()
        return (1 - (_LUMA_BIN_COUNT - 1) * distance).clamp(min=0.01)

    weights = compute_bin_weights(source_ycc[:, :, :1]) * confidence
    grid = torch.cat([weights, weights * source_ycc[:, :, 1:2], weights * source_ycc[:, :, 2:]], dim=2).sum(1)
    pyramid = [downsample_mean(grid)]
    while max(pyramid[-1].shape[2:]) > 2:
        pyramid.append(downsample_mean(pyramid[-1]))
    grid = pyramid.pop()
    for finer in reversed(pyramid):
        grid = finer + 0.3 * upsample_image(grid, finer.shape)
    sums = (upsample_image(grid, luma.shape, 4).unflatten(1, (3, -1)) * compute_bin_weights(luma)[:, None]).sum(2)
    return torch.div(sums[:, 1:], sums[:, :1] + 1e-5)
