"""The byte loop of Event Stream, in a separate module so that numba loads only for these files."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.jit import compile_kernel

Array = NDArray[Any]


@compile_kernel
def decode_events(data: Array, is_atis: bool, state: Array, x: Array, y: Array, t: Array, p: Array) -> int:
    """Decode the complete events in `data` and return their count. `state` is the file offset and the time."""
    position = count = 0
    t_us = state[1]
    while position < len(data):
        byte = np.int64(data[position])
        if byte >= (0xFC if is_atis else 0xFE):
            t_us += 63 * (byte & 3) if is_atis else 127 * (byte & 1)
            position += 1
            continue
        if position + 5 > len(data):
            break
        t_us += byte >> (2 if is_atis else 1)
        if not (is_atis and byte & 1):
            x[count] = np.int64(data[position + 1]) | np.int64(data[position + 2]) << 8
            y[count] = np.int64(data[position + 3]) | np.int64(data[position + 4]) << 8
            t[count], p[count] = t_us, (byte >> 1 if is_atis else byte) & 1
            count += 1
        position += 5
    state[0] += position
    state[1] = t_us
    return count
