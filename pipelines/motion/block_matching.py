"""Fast block flow by dense inverse search (Kroeger et al. 2016), for images of similar appearance.

A flow has shape (rows, columns, 2): one (x, y) vector per 8×8 block.
"""

import numpy as np
from numpy.typing import NDArray

from ..core.jit import compile_image_kernel, make_unsigned_index

Plane = NDArray[np.float32]
BLOCK_SIZE = 8
MARGIN = 14
"""Replicate padding around each pyramid level, in pixels."""
_PATCH_SIZE, _STRIDE = 8, 4
"""In pixels of the current level. The search ends at half the image resolution."""
_MIN_LEVEL_SIZE = 12
_DAMPING = np.float32(2e-3)
"""Regularizes textureless and single-edge patches toward the coarser level's estimate."""


def build_pyramid(image: Plane) -> list[Plane]:
    """Halve `image` down to about `_MIN_LEVEL_SIZE` pixels, and at least to one pixel per block."""
    levels = [np.pad(image, MARGIN, mode="edge")]
    while 2 ** len(levels) <= BLOCK_SIZE or min(crop_margin(levels[-1]).shape) >= 2 * _MIN_LEVEL_SIZE:
        levels.append(_downsample_level(levels[-1]))
    return levels


def crop_margin(level: Plane) -> Plane:
    return level[MARGIN:-MARGIN, MARGIN:-MARGIN]


def compute_block_flow(source: list[Plane], target: list[Plane]) -> Plane:
    """Estimate each block's displacement from the `source` pyramid to the `target` pyramid."""
    flow = np.zeros((1, 1, 2), np.float32)
    for level in range(len(source) - 1, 0, -1):
        flow = _upsample_flow(flow, *(-(-size // _STRIDE) for size in crop_margin(source[level]).shape))
        for backward in (False, True)[:level]:
            _search_patches(source[level], target[level], flow, backward, 2 if level < 3 else 5)
        flow = _apply_median_filter(flow)
    return 2 * flow


@compile_image_kernel
def invert_block_flow(flow: Plane) -> Plane:
    """Approximate the inverse flow by fixed-point iteration."""
    inverse = -flow
    rows, columns, _ = flow.shape
    for row in range(rows):
        for column in range(columns):
            for _ in range(2):
                y = min(max(round(row + inverse[row, column, 1] / BLOCK_SIZE), 0), rows - 1)
                x = min(max(round(column + inverse[row, column, 0] / BLOCK_SIZE), 0), columns - 1)
                inverse[row, column, 0], inverse[row, column, 1] = -flow[y, x, 0], -flow[y, x, 1]
    return inverse


@compile_image_kernel
def _downsample_level(image: Plane) -> Plane:
    height, width = image.shape[0] - 2 * MARGIN, image.shape[1] - 2 * MARGIN
    rows, columns = (height + 1) // 2, (width + 1) // 2
    half = np.empty((rows + 2 * MARGIN, columns + 2 * MARGIN), np.float32)
    for row in range(len(half)):
        y = min(max(row - MARGIN, 0), rows - 1)
        upper, lower = image[MARGIN + 2 * y, MARGIN:], image[MARGIN + min(2 * y + 1, height - 1), MARGIN:]
        line = half[row, MARGIN:]
        line[columns - 1] = np.float32(0.5) * (upper[width - 1] + lower[width - 1])
        for x in range(width // 2):
            line[x] = np.float32(0.25) * (upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1])
        half[row, :MARGIN], line[columns:] = line[0], line[columns - 1]
    return half


@compile_image_kernel
def _upsample_flow(flow: Plane, rows: int, columns: int) -> Plane:
    finer = np.empty((rows, columns, 2), np.float32)
    for row in range(rows):
        for column in range(columns):
            for axis in range(2):
                finer[row, column, axis] = (
                    2 * flow[min(row // 2, len(flow) - 1), min(column // 2, flow.shape[1] - 1), axis]
                )
    return finer


@compile_image_kernel
def _apply_median_filter(flow: Plane) -> Plane:
    """Apply a separable 3-tap median, which removes outliers and preserves motion boundaries."""
    for dy, dx in ((0, 1), (1, 0)):
        unfiltered, flow = flow, flow.copy()
        for row in range(dy, len(flow) - dy):
            for column in range(dx, flow.shape[1] - dx):
                for axis in range(2):
                    a, b = unfiltered[row - dy, column - dx, axis], unfiltered[row + dy, column + dx, axis]
                    flow[row, column, axis] = min(max(unfiltered[row, column, axis], min(a, b)), max(a, b))
    return flow


@compile_image_kernel
def _search_patches(source: Plane, target: Plane, flow: Plane, backward: bool, step_count: int) -> None:
    """Update `flow` in place: adopt a neighbor's vector if its cost is lower, then refine by Gauss-Newton steps."""
    rows, columns, _ = flow.shape
    patch, direction = np.empty((4, _PATCH_SIZE * _PATCH_SIZE), np.float32), -1 if backward else 1
    for patch_index in range(rows * columns):
        row, column = divmod(rows * columns - 1 - patch_index if backward else patch_index, columns)
        top, left = MARGIN + _STRIDE * row - 2, MARGIN + _STRIDE * column - 2
        xx, xy, yy = _extract_patch(source, left, top, patch)
        u, v = flow[row, column, 0], flow[row, column, 1]
        cost, gradient_x, gradient_y = _compare_patch(patch, target, left + u, top + v)
        for y, x in ((row, column - direction), (row - direction, column)):
            if 0 <= y < rows and 0 <= x < columns and abs(flow[y, x, 0] - u) + abs(flow[y, x, 1] - v) > 0.5:
                candidate = _compare_patch(patch, target, left + flow[y, x, 0], top + flow[y, x, 1])
                if 0 <= candidate[0] < 0.9 * cost:
                    (cost, gradient_x, gradient_y), u, v = candidate, flow[y, x, 0], flow[y, x, 1]
        for _ in range(step_count):
            du = np.minimum(np.maximum((xy * gradient_y - yy * gradient_x) / (xx * yy - xy * xy), -1), 1)
            dv = np.minimum(np.maximum((xy * gradient_x - xx * gradient_y) / (xx * yy - xy * xy), -1), 1)
            if abs(du) + abs(dv) < 0.15:
                u, v = u + du, v + dv
                break
            candidate = _compare_patch(patch, target, left + u + du, top + v + dv)
            if not 0 <= candidate[0] < cost:
                break
            (cost, gradient_x, gradient_y), u, v = candidate, u + du, v + dv
        flow[row, column, 0], flow[row, column, 1] = u, v


@compile_image_kernel
def _extract_patch(source: Plane, left: int, top: int, patch: Plane) -> tuple[np.float32, np.float32, np.float32]:
    """Write intensities and zero-mean gradients to `patch`. Return the damped structure tensor (xx, xy, yy)."""
    for y in range(_PATCH_SIZE):
        for x in range(_PATCH_SIZE):
            row, column, index = top + y, left + x, _PATCH_SIZE * y + x
            patch[make_unsigned_index(0, index)] = source[make_unsigned_index(row, column)]
            dx = source[make_unsigned_index(row, column + 1)] - source[make_unsigned_index(row, column - 1)]
            patch[make_unsigned_index(1, index)] = np.float32(0.5) * dx
            dy = source[make_unsigned_index(row + 1, column)] - source[make_unsigned_index(row - 1, column)]
            patch[make_unsigned_index(2, index)] = np.float32(0.5) * dy
    mean_x = mean_y = xx = xy = yy = np.float32(0)
    for index in range(patch.shape[1]):
        mean_x, mean_y = mean_x + patch[1, index], mean_y + patch[2, index]
    mean_x, mean_y = mean_x / np.float32(_PATCH_SIZE**2), mean_y / np.float32(_PATCH_SIZE**2)
    for index in range(patch.shape[1]):
        slope_x, slope_y = patch[1, index] - mean_x, patch[2, index] - mean_y
        patch[1, index], patch[2, index] = slope_x, slope_y
        xx, xy, yy = xx + slope_x * slope_x, xy + slope_x * slope_y, yy + slope_y * slope_y
    return xx + _DAMPING, xy, yy + _DAMPING


@compile_image_kernel
def _compare_patch(patch: Plane, target: Plane, left: float, top: float) -> tuple[np.float32, np.float32, np.float32]:
    """Return the zero-mean SSD between `patch` and `target` at (left, top), and its x and y gradient terms.

    The cost is −1 out of bounds, so a patch that starts there does not move.
    """
    total = squared_sum = gradient_x = gradient_y = np.float32(0)
    if not (MARGIN - 5 <= left < target.shape[1] - MARGIN - 3 and MARGIN - 5 <= top < len(target) - MARGIN - 3):
        return np.float32(-1), gradient_x, gradient_y
    column, row = int(left), int(top)
    fraction_x, fraction_y = np.float32(left - column), np.float32(top - row)
    for y in range(_PATCH_SIZE):
        previous = np.float32(0)
        for x in range(-1, _PATCH_SIZE):
            upper = target[make_unsigned_index(row + y, column + x + 1)]
            lower = target[make_unsigned_index(row + y + 1, column + x + 1)]
            current = upper + fraction_y * (lower - upper)
            if x >= 0:
                patch[make_unsigned_index(3, _PATCH_SIZE * y + x)] = previous + fraction_x * (current - previous)
            previous = current
    for index in range(patch.shape[1]):
        difference = patch[3, index] - patch[0, index]
        total, squared_sum = total + difference, squared_sum + difference * difference
        gradient_x, gradient_y = gradient_x + difference * patch[1, index], gradient_y + difference * patch[2, index]
    return squared_sum - total * total / np.float32(_PATCH_SIZE**2), gradient_x, gradient_y
