"""The optical flow network: one small matcher shared by all pyramid levels, run from coarse to fine."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..core.assets import FLOW_WEIGHTS
from ..nn.devices import upload_tensor
from ..nn.image_ops import (
    apply_box_filter,
    compress_range,
    concat_channels,
    downsample_mean,
    pad_to_multiple,
    shuffle_pixels,
    upsample_image,
)
from ..nn.layers import ResidualBlock, create_conv
from ..nn.weights import PretrainedModule
from .warp import compute_valid_mask, create_sampling_grid, sample_grid

KIND = "flow"
_CELL_SIZE = 4
"""Width and height, in pixels, of a cost volume cell."""
_SEARCH_RADIUS = 3
_OFFSETS = range(-_SEARCH_RADIUS, _SEARCH_RADIUS + 1)
_SHIFTS = [(y, x) for y, x in product(_OFFSETS, repeat=2) if x * x + y * y <= _SEARCH_RADIUS**2]
_MIN_LEVEL_SIZE = 16


class Match(NamedTuple):
    """Flow and confidence at half the image resolution."""

    flow: Tensor
    """(n, 2, h, w)"""
    logit: Tensor
    """(n, 1, h, w): log odds that the pixel is visible in the target image and its flow is correct."""

    @property
    def confidence(self) -> Tensor:
        return self.logit.sigmoid()


def upsample_match(match: Match, size: Sequence[int]) -> Match:
    """Rescale `match` for images of twice the resolution. `size` is the shape of the new flow."""
    return Match(upsample_image(2 * match.flow, size), upsample_image(match.logit, size))


class FlowNetwork(PretrainedModule):
    """Matches grayscale images by local contrast, so they may differ in exposure or be reconstructed from events.

    Events between the images disambiguate motion in textureless and clipped regions.
    """

    kind, default_weights_path = KIND, FLOW_WEIGHTS

    def __init__(self, width: int = 48) -> None:
        super().__init__()
        self.config = {"width": width}
        self.pixel_stem = create_conv(6, width, _CELL_SIZE, _CELL_SIZE)
        self.cell_stem = create_conv(len(_SHIFTS) + 9, width)
        self.coarser = create_conv(width, width, 1)
        self.body = nn.Sequential(nn.ReLU(), ResidualBlock(width), ResidualBlock(width))
        self.head = create_conv(width, 3 + 4 * 9, zero_init=True)

    def forward(
        self,
        source: Tensor,
        target: Tensor,
        events: Tensor | None = None,
        initial_flow: Tensor | None = None,
        coarse_to_fine: bool = False,
    ) -> Match:
        """Estimate the flow from `source` to `target`, both (n, 1, h, w) with white at 1.

        `events` (n, 2, h, w) holds the signed event count from `target` to `source`, and the unsigned count.
        `initial_flow` is refined at the finest level only and must be accurate to a few pixels, unless `coarse_to_fine`
        is set, in which case it initializes the coarsest level.
        """
        *_, (_, match) = self.iterate_stages(source, target, events, initial_flow, coarse_to_fine)
        return match

    def iterate_stages(
        self, source: Tensor, target: Tensor, events: Tensor | None, initial_flow: Tensor | None, coarse_to_fine: bool
    ) -> Iterator[tuple[int, Match]]:
        """Yield each stage's downsampling factor and its match at that scale."""
        counts = source.new_zeros(len(source), 2, *source.shape[2:]) if events is None else events
        pyramid = [torch.cat([source, target, counts], dim=1)]
        while (coarse_to_fine or initial_flow is None) and min(pyramid[-1].shape[2:]) >= 2 * _MIN_LEVEL_SIZE:
            pyramid.append(downsample_mean(pyramid[-1]))
        flow, hidden, scale = None, None, 2 ** (len(pyramid) - 1)
        if initial_flow is not None:
            flow = downsample_mean(initial_flow, 2 * scale) / scale
        flag_values = [events is not None, initial_flow is not None and not coarse_to_fine, True]
        flags = upload_tensor(torch.tensor(flag_values, dtype=source.dtype), source.device)
        for level in reversed(range(len(pyramid))):
            planes = pad_to_multiple(pyramid[level], _CELL_SIZE)
            cells = len(source), 2, planes.shape[2] // _CELL_SIZE, planes.shape[3] // _CELL_SIZE
            flow = source.new_zeros(cells) if flow is None else flow[..., : cells[2], : cells[3]]
            hidden = None if hidden is None else upsample_image(hidden, cells, mode="nearest")
            # Coarse levels are cheap, and a second iteration doubles their search range.
            for _ in range(1 + (level > 1)):
                match, hidden = self._run_stage(planes, flow, hidden, flags)
                height, width = (-(-size // 2) for size in pyramid[level].shape[2:])
                yield 2**level, Match(*(part[..., :height, :width] for part in match))
                flow = downsample_mean(match.flow.detach())
            flow = 2 * match.flow.detach()

    def _run_stage(self, planes: Tensor, flow: Tensor, hidden: Tensor | None, flags: Tensor) -> tuple[Match, Tensor]:
        weight = self.head.weight
        with torch.no_grad(), torch.autocast(planes.device.type, enabled=False):
            target = sample_grid(planes[:, 1:2], create_sampling_grid(upsample_image(flow, planes.shape, _CELL_SIZE)))
            images = torch.cat([planes[:, :1], target], dim=1)
            contrast = _normalize_contrast(images)
            costs = (_compute_cost_volume(contrast) + 0.05).log()
            mean_cost = costs.mean(1, keepdim=True)
            motion = [compress_range(flow - apply_box_filter(flow, 5)), 0.5 * compress_range(flow)]
            motion += [compute_valid_mask(flow / 2), mean_cost + 1]
            flag_planes = flags[:, None, None].expand(len(flow), -1, *flow.shape[2:])
            cells = concat_channels([2 * (costs - mean_cost), *motion, flag_planes], weight)
            pixels = concat_channels([contrast, 3 * images - 1.4, compress_range(planes[:, 2:].clamp(-30, 30))], weight)
        x = self.pixel_stem(pixels) + self.cell_stem(cells)
        x = self.body(x if hidden is None else x + self.coarser(hidden))
        out = self.head(x).to(torch.float32, memory_format=torch.contiguous_format)
        upsampled = _upsample_convex(torch.cat([flow + out[:, :2], out[:, 2:3]], dim=1), out[:, 3:])
        return Match(*upsampled.split(2, dim=1)), x


def _normalize_contrast(images: Tensor) -> Tensor:
    """Divide high-pass detail by its local magnitude. Per-cell means are much faster than a sliding window."""

    def compute_local_mean(values: Tensor) -> Tensor:
        return upsample_image(apply_box_filter(downsample_mean(values, _CELL_SIZE)), values.shape, _CELL_SIZE)

    detail = images - compute_local_mean(images)
    return detail / (compute_local_mean(detail.abs()) + 0.012)


def _compute_cost_volume(pair: Tensor) -> Tensor:
    """Return the per-cell mean absolute difference of `pair` (n, 2, h, w), for each shift of its second channel."""
    height, width = pair.shape[2:]
    source, target = pair[:, 0], F.pad(pair[:, 1:], (_SEARCH_RADIUS,) * 4, mode="replicate")[:, 0]
    rows = pair.new_empty(len(_SHIFTS), len(pair), height // _CELL_SIZE, width)
    scratch = torch.empty_like(source)
    for row_sum, (y, x) in zip(rows, _SHIFTS, strict=True):
        shifted = target.narrow(1, _SEARCH_RADIUS + y, height).narrow(2, _SEARCH_RADIUS + x, width)
        torch.sum(torch.sub(source, shifted, out=scratch).abs_().unflatten(1, (-1, _CELL_SIZE)), dim=2, out=row_sum)
    column_weights = pair.new_full((_CELL_SIZE,), _CELL_SIZE**-2)
    return torch.matmul(rows.unflatten(3, (-1, _CELL_SIZE)), column_weights).transpose(0, 1)


def _upsample_convex(cells: Tensor, logits: Tensor) -> Tensor:
    """Upsample 2× by convex combinations of each 3×3 neighborhood (RAFT), which preserves motion boundaries."""
    height, width = cells.shape[2:]
    neighborhood, upsampled = F.pad(cells, (1, 1, 1, 1), mode="replicate")[:, :, None], cells.new_zeros(())
    weights = logits.contiguous().view(len(cells), 1, 9, 4, height, width).softmax(2)
    for weight, (y, x) in zip(weights.unbind(2), product(range(3), repeat=2), strict=True):
        upsampled = torch.addcmul(upsampled, weight, neighborhood[..., y : y + height, x : x + width])
    return shuffle_pixels(upsampled.flatten(1, 2))
