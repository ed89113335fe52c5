"""Motion-compensated difference of two images under a block flow, one block row at a time.

Buffers have the layout (y, x, block), so that the filters vectorize over blocks.
"""

import numpy as np

from ..core.jit import compile_image_kernel, make_unsigned_index
from .block_matching import BLOCK_SIZE, MARGIN, Plane

_CUBIC_COEFFICIENT = np.float32(-0.6)
"""The parameter `a` of Keys' cubic convolution kernel."""


@compile_image_kernel
def compute_row_difference(
    source: Plane, target: Plane, offset: Plane, flow: Plane, row: int, level: int, difference: Plane
) -> Plane:
    """Write the bicubically warped `target + offset` minus `source + offset` to `difference`, for one block row.

    `difference` needs three extra rows and columns. Returns each block's mean squared difference, or −1 for a block
    whose flow points out of bounds.
    """
    block_size, scale, block_count = BLOCK_SIZE >> level, np.float32(0.5**level), len(flow)
    top, bottom, right = MARGIN + block_size * row, len(source) - MARGIN, source.shape[1] - MARGIN
    fractions, squared_sum = np.empty((2, block_count), np.float32), np.zeros(block_count, np.float32)
    for block in range(block_count):
        left, u, v = MARGIN + block_size * block, scale * flow[block, 0], scale * flow[block, 1]
        if not (
            MARGIN - left - block_size / 2 <= u <= max(right - left - block_size, 0) + block_size / 2
            and MARGIN - top - block_size / 2 <= v <= max(bottom - top - block_size, 0) + block_size / 2
        ):
            squared_sum[block], u, v = -np.inf, np.float32(0), np.float32(0)
        fractions[0, block], fractions[1, block] = u - np.floor(u), v - np.floor(v)
        first_y, first_x = top + int(np.floor(v)) - 1, left + int(np.floor(u)) - 1
        for y in range(block_size + 3):
            for x in range(block_size + 3):
                index = make_unsigned_index(first_y + y, first_x + x)
                difference[y, x, block] = target[index] + offset[index]
    _shift_bicubic(difference, fractions[0], block_size + 3, 1)
    _shift_bicubic(difference, fractions[1], block_size, block_size + 3)
    for y in range(block_size):
        for x in range(block_size):
            for block in range(block_count):
                index = make_unsigned_index(top + y, MARGIN + block_size * block + x)
                difference[y, x, block] -= source[index] + offset[index]
                squared_sum[block] += difference[y, x, block] * difference[y, x, block]
    means: Plane = np.maximum(squared_sum / np.float32(block_size * block_size), np.float32(-1))
    return means


@compile_image_kernel
def _shift_bicubic(values: Plane, fraction: Plane, row_count: int, stride: int) -> None:
    """Replace each value, in place, by the one interpolated at an offset of `(1 + fraction) * stride`."""
    width, block_count = values.shape[1:]
    flat, line = values.reshape(-1, block_count), np.empty(block_count, np.float32)
    complement, smoothstep = np.float32(1) - fraction, fraction * fraction * (np.float32(3) - np.float32(2) * fraction)
    weight_0 = _CUBIC_COEFFICIENT * fraction * complement * complement
    weight_3 = _CUBIC_COEFFICIENT * fraction * fraction * complement
    weight_1, weight_2 = np.float32(1) - smoothstep - weight_3, smoothstep - weight_0
    for y in range(row_count):
        for index in range(y * width, (y + 1) * width - 3):
            for n in range(block_count):
                a, b = flat[make_unsigned_index(index, n)], flat[make_unsigned_index(index + stride, n)]
                c, d = (
                    flat[make_unsigned_index(index + 2 * stride, n)],
                    flat[make_unsigned_index(index + 3 * stride, n)],
                )
                line[n] = weight_0[n] * a + weight_1[n] * b + weight_2[n] * c + weight_3[n] * d
            for n in range(block_count):
                flat[make_unsigned_index(index, n)] = line[n]
