"""The temporal consistency cues in tensor operations, so that a GPU need not copy its drafts to the host.

On a CPU, the compiled kernels of `offset_solver` are several times faster. Their flow search is sequential; here it is
pyramidal Lucas-Kanade.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...motion.block_matching import BLOCK_SIZE
from ...motion.warp import create_sampling_grid, sample_grid
from ...nn.image_ops import downsample_mean, pad_to_multiple, unshuffle_pixels, upsample_image
from .offset_solver import CUE_GAIN, CUE_LIMIT, JACOBI_SWEEPS, TOLERANCE

_MIN_LEVEL_SIZE, _FLOW_STRIDE, _FLOW_STEPS = 12, 4, 5
_DAMPING = 2e-3 / 64


def compute_cues(drafts: Tensor) -> Tensor:
    """Return the cues (t, h/2, w/2, c) of one clip (t, h, w), as `OffsetSolver.generate_cues` defines them."""
    height, width = (-(-size // 2) for size in drafts.shape[1:])
    levels = [pad_to_multiple(drafts[:, None], BLOCK_SIZE)]
    while 2 ** len(levels) <= BLOCK_SIZE or min(levels[-1].shape[2:]) >= 2 * _MIN_LEVEL_SIZE:
        levels.append(downsample_mean(levels[-1]))
    cues = drafts.new_zeros(len(drafts), 16, *levels[1].shape[2:])
    if len(drafts) > 1:
        # The frames that have a previous frame and those frames; then the same for the next frame.
        pairs = (slice(1, None), slice(-1)), (slice(-1), slice(1, None))
        flows = [_estimate_flow([x[source] for x in levels], [x[target] for x in levels]) for source, target in pairs]
        offset = torch.zeros_like(levels[max(JACOBI_SWEEPS)][:1, :, ::2, ::2])
        for level, sweep_count in JACOBI_SWEEPS.items():
            offset = upsample_image(offset, levels[level].shape)
            for _ in range(sweep_count):
                images, total, weight = levels[level] + offset, torch.zeros_like(offset), torch.full_like(offset, 2)
                for (source, target), flow in zip(pairs, flows, strict=True):
                    difference, mse, is_inside = _compute_difference(images[source], images[target], flow)
                    robust_weight = _expand_blocks(is_inside / (1 + (mse / float(TOLERANCE)).square()), offset)
                    total, weight = total + (robust_weight * difference).sum(0), weight + robust_weight.sum(0)
                offset = offset + 0.9 * total / weight
        cues[:, 8:12] = unshuffle_pixels(CUE_GAIN * offset)
        images = levels[0] + offset
        for index, ((source, target), flow) in enumerate(zip(pairs, flows, strict=True)):
            difference, mse, is_inside = _compute_difference(images[source], images[target], flow)
            difference = (CUE_GAIN * difference * _expand_blocks(is_inside, offset)).clamp(-CUE_LIMIT, CUE_LIMIT)
            rms_error, speed = (
                torch.where(is_inside > 0, CUE_GAIN * mse.sqrt(), CUE_LIMIT),
                flow.square().sum(1, True) ** 0.25 / 2,
            )
            cues[source, 4 * index : 4 * index + 4] = unshuffle_pixels(difference)
            cues[source, 12 + index :: 2] = _expand_blocks(torch.cat([rms_error, speed], 1).clamp(max=CUE_LIMIT), cues)
    return cues[..., :height, :width].movedim(1, -1).contiguous()


def _expand_blocks(blocks: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(blocks, like.shape[2:])


def _compute_difference(source: Tensor, target: Tensor, flow: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the warped `target` minus `source`, and for each block its mean square and whether it stays inside."""
    block_size = source.shape[2] // flow.shape[2]
    grid = create_sampling_grid(_expand_blocks(flow * (block_size / BLOCK_SIZE), source))
    difference = sample_grid(target, grid, "bicubic") - source
    is_inside = create_sampling_grid(flow / BLOCK_SIZE).abs().amax(3)[:, None] <= 1
    return difference, F.avg_pool2d(difference.square(), block_size), is_inside.to(source.dtype)


def _estimate_flow(source: list[Tensor], target: list[Tensor]) -> Tensor:
    """Return one vector (n, 2, h/8, w/8) per block, in full-resolution pixels."""

    def average_patches(planes: Tensor) -> Tensor:
        padded = F.pad(pad_to_multiple(planes, _FLOW_STRIDE), (_FLOW_STRIDE // 2,) * 4, mode="replicate")
        return F.avg_pool2d(padded, 2 * _FLOW_STRIDE, _FLOW_STRIDE)

    flow = None
    for image, other in zip(source[:0:-1], target[:0:-1], strict=True):
        padded = F.pad(image, (1, 1, 1, 1), mode="replicate")
        gradient = (
            torch.cat(
                [padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]], 1
            )
            / 2
        )
        mean = average_patches(gradient)
        xx, yy = (average_patches(gradient.square()) - mean.square() + _DAMPING).split(1, 1)
        xy = average_patches(gradient.prod(1, True)) - mean.prod(1, True)
        flow = torch.zeros_like(mean) if flow is None else upsample_image(2 * flow, mean.shape)
        for _ in range(_FLOW_STEPS):
            error = sample_grid(other, create_sampling_grid(upsample_image(flow, image.shape, _FLOW_STRIDE))) - image
            x, y = (average_patches(gradient * error) - mean * average_patches(error)).split(1, 1)
            flow = flow + (torch.cat([xy * y - yy * x, xy * x - xx * y], 1) / (xx * yy - xy * xy)).clamp(-1, 1)
            for axis, padding in ((2, (0, 0, 1, 1)), (3, (1, 1, 0, 0))):  # A separable 3-tap median.
                padded = F.pad(flow, padding, mode="replicate")
                before, after = (padded.narrow(axis, start, flow.shape[axis]) for start in (0, 2))
                flow = flow.clamp(torch.minimum(before, after), torch.maximum(before, after))
    assert flow is not None
    return 2 * flow
