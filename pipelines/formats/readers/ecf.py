"""Prophesee's Event Compression Format: a chunk holds a count, the times, then the addresses in one of three ways.

Each stage returns its end position, or -1 if the data is truncated or exceeds the count.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.jit import compile_kernel
from ...events.recording import Events
from ..decoding.values import allocate_columns

Array = NDArray[Any]


@compile_kernel
def _read_word(data: Array, position: int) -> int:
    """Return the uint16 at `position`, or -1 past the end."""
    if position + 2 > len(data):
        return -1
    return int(np.int64(data[position]) | np.int64(data[position + 1]) << 8)


@compile_kernel
def _decode_times(data: Array, position: int, t_us: int, t: Array) -> int:
    count = shift = 0
    while count < len(t):
        if position >= len(data) or shift > 60:
            return -1
        step, run = int(np.int64(data[position]) >> 4), int(np.int64(data[position]) & 15)
        position += 1
        if step == 15:
            t_us += run << shift
            shift += 4
            continue
        if run == 15:
            run = _read_word(data, position)
            position += 2
        if not 0 <= run <= len(t) - count:
            return -1
        t_us += step
        shift = 0
        t[count : count + run] = t_us
        count += run
    return position


@compile_kernel
def _decode_rows(data: Array, position: int, y: Array) -> int:
    count = 0
    while count < len(y):
        word = _read_word(data, position)
        run = word & 31
        position += 2
        if run == 31:
            run = _read_word(data, position)
            position += 2
        if not 0 <= run <= len(y) - count:
            return -1
        y[count : count + run] = word >> 5
        count += run
    return position


@compile_kernel
def _decode_masked_columns(data: Array, position: int, x: Array) -> int:
    count = 0
    while count < len(x):
        word = _read_word(data, position)
        position += 2
        if word < 0:
            return -1
        for step in range(6):
            # The encoder reads past the last event, so the last mask may have bits for stale columns.
            if count < len(x) and (step == 0 or word >> (5 - step) & 1):
                x[count] = (word >> 5) + step
                count += 1
    return position


@compile_kernel
def _decode_polarities(data: Array, position: int, p: Array) -> int:
    count = 0
    while count < len(p):
        if position >= len(data):
            return -1
        polarity, run = data[position] >> 7, int(np.int64(data[position]) & 127)
        position += 1
        if run == 127:
            run = _read_word(data, position)
            position += 2
        if not 0 <= run <= len(p) - count:
            return -1
        p[count : count + run] = polarity
        count += run
    return position


def _unpack_values(data: Array, position: int, count: int, word_bytes: int) -> Array | None:
    """Unpack `count` values of three quarters of a word each, stored as four values in three words."""
    size = -(-count // 4) * 3 * word_bytes
    if position + size > len(data):
        return None
    a, b, c = data[position : position + size].view(f"<u{word_bytes}").reshape(-1, 3).T.astype(np.uint32)
    quarter = 2 * word_bytes
    one, two, three = ((1 << quarters * quarter) - 1 for quarters in (1, 2, 3))
    values = [a >> quarter, a & one | b >> 2 * quarter << quarter, b & two | c >> 3 * quarter << 2 * quarter, c & three]
    return np.stack(values, axis=1).reshape(-1)[:count]


def decode_chunk(chunk: bytes, max_count: int) -> Events | None:
    """Return None if the chunk is damaged or claims more than `max_count` events."""
    header, start_us = int.from_bytes(chunk[:4], "little"), int.from_bytes(chunk[4:12], "little", signed=True)
    if (count := header >> 2) > max_count:
        return None
    data = np.frombuffer(chunk, np.uint8)
    x, y, t, p = allocate_columns(count)
    if (position := _decode_times(data, 12, start_us, t)) < 0:
        return None
    if header & 2:
        values = _unpack_values(data, position, count, 4)
        return None if values is None else Events.cast(values >> 1 & 0x7FF, values >> 12 & 0x7FF, t, values & 1)
    if (position := _decode_rows(data, position, y)) < 0:
        return None
    if header & 1:
        values = _unpack_values(data, position, count, 2)
        return None if values is None else Events.cast(values >> 1, y, t, values & 1)
    if (position := _decode_masked_columns(data, position, x)) < 0 or _decode_polarities(data, position, p) < 0:
        return None
    return Events(x, y, t, p)
