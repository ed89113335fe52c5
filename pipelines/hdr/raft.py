"""torchvision's RAFT as the image-only flow, as in the paper."""

from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import InputError
from ..nn.checkpoints import load_checkpoint, read_tensors
from ..nn.image_ops import downsample_mean

ImageFlow = Callable[[Tensor, Tensor], Tensor]
"""Estimates the flow from a source to a target grayscale image."""
_MAX_PIXELS = 640 * 480
"""RAFT's memory use is quadratic in the pixel count."""


def load_raft(path: Path, device: torch.device) -> ImageFlow:
    """Load a checkpoint of torchvision's raft_large or raft_small."""
    try:
        from torchvision.models.optical_flow import raft_large, raft_small
    except (ImportError, RuntimeError) as error:
        raise InputError(f"RAFT needs a working torchvision ({error})") from error
    network = (raft_large if any(name.startswith("mask_predictor") for name in read_tensors(path)) else raft_small)()
    load_checkpoint(network, path, "torchvision's RAFT")
    network.to(device).eval().requires_grad_(False)

    def estimate_flow(source: Tensor, target: Tensor) -> Tensor:
        height, width = source.shape[2:]
        scale = min((_MAX_PIXELS / (height * width)) ** 0.5, 1)
        rows, columns = (max(8 * round(scale * size / 8), 128) for size in (height, width))
        images = (F.interpolate(2 * image - 1, (rows, columns), mode="area") for image in (source, target))
        flow = network(*(image.expand(-1, 3, -1, -1) for image in images))[-1]
        flow = F.interpolate(flow, downsample_mean(source).shape[2:], mode="bilinear")
        return flow * flow.new_tensor([width / columns, height / rows])[:, None, None]

    return estimate_flow
