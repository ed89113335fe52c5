"""N-MNIST and N-Caltech101: five bytes per event, with no header."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...events.recording import Events
from ..decoding.builder import Builder
from ..decoding.files import Probe

SUFFIXES = (".bin",)
OVERFLOW_ROW = 240
OVERFLOW_US = 1 << 13


def matches_format(probe: Probe) -> bool:
    """The format has no signature, so the suffix must match and the times must increase."""
    if probe.path.suffix.lower() not in SUFFIXES or len(probe.head) < 5:
        return False
    t_us = _decode_records(probe.head[: len(probe.head) // 5 * 5], np.zeros(1, np.int64)).t_us
    return len(t_us) > 1 and bool(t_us[-1] > t_us[0] and np.mean(np.diff(t_us) >= 0) > 0.95)


def read(builder: Builder) -> None:
    builder.format = "N-MNIST binary"
    builder.add_records(0, 5, _decode_records, np.zeros(1, np.int64))


def _decode_records(data: bytes, overflows: NDArray[Any]) -> Events:
    x, y, high, middle, low = np.frombuffer(data, np.uint8).reshape(-1, 5).T.astype(np.int64)
    overflow_counts = overflows[0] + np.cumsum(y == OVERFLOW_ROW)
    overflows[0] = overflow_counts[-1]
    t_us = ((high & 0x7F) << 16 | middle << 8 | low) + overflow_counts * OVERFLOW_US
    return Events.cast(x, y, t_us, high >> 7)[y != OVERFLOW_ROW]
