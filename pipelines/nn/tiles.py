"""Processing of large images in strips or overlapping tiles."""

import math
from collections.abc import Callable
from functools import wraps
from itertools import product
from typing import Any, cast

import torch
from torch import Tensor

from ..errors import InputError

_STRIP_VALUES = 400_000
_TILE_ALIGNMENT = 64
"""Tiles start on multiples of this, so that every tile is pooled in the same phase."""
_MIN_TILE_SIZE = 3 * _TILE_ALIGNMENT


def process_in_strips[Function: Callable[..., Tensor]](function: Function) -> Function:
    """Decorate a function of images (..., h, w) whose output rows each depend only on the same input row.

    On a CPU it then runs on strips that fit the cache. A full image takes several times as long, mostly to
    allocate intermediate results.
    """

    @wraps(function)
    def run_in_strips(*arguments: Any) -> Any:
        largest = max((each for each in arguments if isinstance(each, Tensor)), key=Tensor.numel)
        if largest.ndim < 3 or largest.numel() < 3 * _STRIP_VALUES or largest.device.type != "cpu":
            return function(*arguments)
        height, output = largest.shape[-2], None
        step = math.ceil(height * _STRIP_VALUES / largest.numel())
        for rows in (slice(top, top + step) for top in range(0, height, step)):
            strip = function(*(each[..., rows, :] if isinstance(each, Tensor) else each for each in arguments))
            output = strip.new_empty(*strip.shape[:-2], height, strip.shape[-1]) if output is None else output
            output[..., rows, :] = strip
        return output

    return cast(Function, run_in_strips)


def apply_tiled(
    function: Callable[..., Tensor],
    planes: Tensor,
    *extra_planes: Tensor,
    tile_size: int = 896,
    progress: Callable[[float], None] | None = None,
) -> Tensor:
    """Apply `function`, which preserves height and width, to tiles that overlap by 128 pixels, and blend them.

    If a GPU runs out of memory, `tile_size` is halved and the image is processed again.
    """
    while True:
        try:
            return _blend_tiles(function, planes, extra_planes, tile_size, progress)
        except RuntimeError as error:
            if not is_out_of_device_memory(error):
                raise
        # Outside the handler, the traceback no longer keeps the failed attempt's tensors alive.
        height, width = (
            max(span.stop - span.start for span in _compute_spans(size, tile_size)) for size in planes.shape[-2:]
        )
        if max(height, width) <= _MIN_TILE_SIZE:
            raise InputError(
                f"out of GPU memory even with tiles of {width}×{height} pixels; free the GPU, use a smaller model or "
                "image, or run on the CPU"
            )
        tile_size = max(max(height, width) // 2 // _TILE_ALIGNMENT * _TILE_ALIGNMENT, _MIN_TILE_SIZE)


def is_out_of_device_memory(error: RuntimeError) -> bool:
    """CUDA and XPU raise `OutOfMemoryError`; MPS and library calls raise a plain `RuntimeError`."""
    return isinstance(error, torch.cuda.OutOfMemoryError) or "out of memory" in str(error)


def _blend_tiles(
    function: Callable[..., Tensor],
    planes: Tensor,
    extra_planes: tuple[Tensor, ...],
    tile_size: int,
    progress: Callable[[float], None] | None,
) -> Tensor:
    spans = [_compute_spans(length, tile_size) for length in planes.shape[-2:]]
    total, weights, tiles = None, planes.new_zeros(planes.shape[-2:]), list(product(*spans))
    for tile_number, (rows, columns) in enumerate(tiles, 1):
        result = function(*(each[..., rows, columns] for each in (planes, *extra_planes)))
        if progress:
            progress(tile_number / len(tiles))
        if len(tiles) == 1:
            return result
        row_window, column_window = (_create_blend_window(length).to(planes) for length in result.shape[-2:])
        total = result.new_zeros(*result.shape[:-2], *weights.shape) if total is None else total
        window = row_window[:, None] * column_window
        total[..., rows, columns].addcmul_(result, window)
        weights[rows, columns] += window
    assert total is not None
    return total.div_(weights)


def _compute_spans(length: int, tile_size: int) -> list[slice]:
    count = max(math.ceil((length - 2 * _TILE_ALIGNMENT) / (tile_size - 2 * _TILE_ALIGNMENT)), 1)
    step = _TILE_ALIGNMENT * math.ceil((length - 2 * _TILE_ALIGNMENT) / count / _TILE_ALIGNMENT)
    return [slice(k * step, length if k == count - 1 else (k + 1) * step + 2 * _TILE_ALIGNMENT) for k in range(count)]


def _create_blend_window(length: int) -> Tensor:
    """Return blend weights that approach zero at a tile's edges, where a network lacks context."""
    edge_distance = torch.minimum(torch.arange(length), torch.arange(length).flip(0)) + 1
    return (edge_distance / (2 * _TILE_ALIGNMENT)).clamp(max=1) ** 3
