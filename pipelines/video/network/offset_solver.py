"""Motion-compensated differences between the frames of a clip, and the static offset that minimizes them.

Events determine how a pixel changes but not its initial value, so most of a draft's error is fixed to the sensor while
the scene moves. That offset image is solved for from coarse to fine.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np
from einops import rearrange

from ...core.jit import compile_image_kernel, make_unsigned_index, map_in_threads, process_row_bands
from ...motion.block_matching import (
    BLOCK_SIZE,
    MARGIN,
    Plane,
    build_pyramid,
    compute_block_flow,
    crop_margin,
    invert_block_flow,
)
from ...motion.differences import compute_row_difference

CUE_CHANNELS = 16
JACOBI_SWEEPS = {3: 4, 2: 2, 1: 1, 0: 1}
"""Jacobi steps on each level of the pyramid."""
TOLERANCE = np.float32(0.1**2)
"""A block whose mean squared difference is well above this is occluded or mismatched, and is downweighted."""
CUE_GAIN, CUE_LIMIT = 10, 3


class OffsetSolver:
    def __init__(self, images: list[Plane]) -> None:
        self._levels = map_in_threads(build_pyramid, images)
        self._neighbor_flows: list[dict[int, Plane]] = [{} for _ in images]
        for k, flow in enumerate(map_in_threads(lambda pair: compute_block_flow(*pair), pairwise(self._levels))):
            self._neighbor_flows[k][k + 1], self._neighbor_flows[k + 1][k] = flow, invert_block_flow(flow)
        self._block_row_count, self._offset = -(-len(images[0]) // BLOCK_SIZE), np.zeros((1, 1), np.float32)
        for level, sweep_count in JACOBI_SWEEPS.items():
            self._offset = _upsample_level(self._offset, *self._levels[0][level].shape)
            for _ in range(sweep_count):
                totals = np.zeros((2, *self._offset.shape), np.float32)
                process_row_bands(partial(self._accumulate_sweep, level, totals), self._block_row_count)
                self._offset += 0.9 * totals[0] / (totals[1] + 2)

    def _accumulate_sweep(self, level: int, totals: Plane, start_row: int, end_row: int) -> None:
        for source, neighbor_flows in zip(self._levels, self._neighbor_flows, strict=True):
            for other, flow in neighbor_flows.items():
                _accumulate_residuals(
                    source[level], self._levels[other][level], self._offset, flow, level, totals, start_row, end_row
                )

    def generate_cues(self, size: int) -> Iterator[Plane]:
        """Yield (t, h/2, w/2, c) for `size` frames at a time. The results use one buffer.

        The channels of each 2×2 block are the corrections from the previous frame, the next frame and the offset image;
        the RMS error to each neighbor; and the speed toward each neighbor.
        """
        height, width = (-(-size // 2) for size in crop_margin(self._offset).shape)
        scratch = np.zeros((min(size, len(self._levels)), height, width, CUE_CHANNELS), np.float32)
        image = CUE_GAIN * self._offset[MARGIN : MARGIN + 2 * height, MARGIN : MARGIN + 2 * width]
        scratch[..., 8:12] = rearrange(image, "(h p) (w q) -> h w (p q)", p=2, q=2)
        for start in range(0, len(self._levels), size):
            cues = scratch[: len(self._levels) - start]
            process_row_bands(partial(self._fill_group, cues, start), self._block_row_count)
            yield cues

    def _fill_group(self, cues: Plane, start: int, start_row: int, end_row: int) -> None:
        for k, out in enumerate(cues, start):
            for direction, other in enumerate((k - 1, k + 1)):
                if (flow := self._neighbor_flows[k].get(other)) is not None:
                    _fill_cues(
                        self._levels[k][0],
                        self._levels[other][0],
                        self._offset,
                        flow,
                        direction,
                        out,
                        start_row,
                        end_row,
                    )
                else:
                    unused = [*range(4 * direction, 4 * direction + 4), 12 + direction, 14 + direction]
                    out[BLOCK_SIZE // 2 * start_row : BLOCK_SIZE // 2 * end_row, :, unused] = 0


@compile_image_kernel
def _upsample_level(coarse: Plane, height: int, width: int) -> Plane:
    """Return the next finer level, bilinearly interpolated, with its margin."""
    fine = np.empty((height, width), np.float32)
    rows, columns = coarse.shape
    for y in range(height):
        near = (y + MARGIN) // 2
        upper, lower = coarse[min(near, rows - 1)], coarse[min(near + 2 * (y % 2) - 1, rows - 1)]
        line = np.float32(0.75) * upper + np.float32(0.25) * lower
        for x in range(width):
            near = (x + MARGIN) // 2
            fine[y, x] = 0.75 * line[min(near, columns - 1)] + 0.25 * line[min(near + 2 * (x % 2) - 1, columns - 1)]
    return fine


@compile_image_kernel
def _accumulate_residuals(
    source: Plane, other: Plane, offset: Plane, flow: Plane, level: int, totals: Plane, start_row: int, end_row: int
) -> None:
    size, columns = BLOCK_SIZE >> level, flow.shape[1]
    differences, residuals, weights = np.empty((size + 3, size + 3, columns), np.float32), totals[0], totals[1]
    for row in range(start_row, end_row):
        mse = compute_row_difference(source, other, offset, flow[row], row, level, differences)
        robust_weight = (mse >= 0) / (np.float32(1) + (mse / TOLERANCE) * (mse / TOLERANCE))
        for y in range(size):
            for x in range(size):
                for column in range(columns):
                    index = make_unsigned_index(MARGIN + size * row + y, MARGIN + size * column + x)
                    residuals[index] += robust_weight[column] * differences[y, x, column]
                    weights[index] += robust_weight[column]


@compile_image_kernel
def _fill_cues(
    source: Plane, other: Plane, offset: Plane, flow: Plane, direction: int, cues: Plane, start_row: int, end_row: int
) -> None:
    half, columns, gain, limit = BLOCK_SIZE // 2, flow.shape[1], np.float32(CUE_GAIN), np.float32(CUE_LIMIT)
    differences, out = np.empty((BLOCK_SIZE + 3, BLOCK_SIZE + 3, columns), np.float32), cues.reshape(-1, CUE_CHANNELS)
    for row in range(start_row, end_row):
        mse = compute_row_difference(source, other, offset, flow[row], row, 0, differences)
        gains = gain * (mse >= 0)
        for y in range(BLOCK_SIZE):
            for x in range(BLOCK_SIZE):
                for column in range(columns):
                    differences[y, x, column] = min(max(gains[column] * differences[y, x, column], -limit), limit)
        for column in range(columns):
            rms_error = min(gain * np.sqrt(mse[column]), limit) if mse[column] >= 0 else limit
            speed = min(np.float32(0.5) * np.sqrt(np.hypot(flow[row, column, 0], flow[row, column, 1])), limit)
            for y in range(min(half, len(cues) - half * row)):
                for x in range(min(half, cues.shape[1] - half * column)):
                    index = (half * row + y) * cues.shape[1] + half * column + x
                    for corner in range(4):
                        out[make_unsigned_index(index, 4 * direction + corner)] = differences[
                            2 * y + corner // 2, 2 * x + corner % 2, column
                        ]
                    out[make_unsigned_index(index, 12 + direction)], out[make_unsigned_index(index, 14 + direction)] = (
                        rms_error,
                        speed,
                    )
