"""Time units, and inferring one from the magnitude of timestamps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

MICROSECONDS_PER = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
MIN_FRAME_INTERVAL_US = 100
UNIX_NANOSECONDS = 1e17
UNIX_MILLISECONDS = (1e12, 2.5e12)


def infer_unit(values: NDArray[Any]) -> str:
    """From the magnitude of Unix times; otherwise fractions are seconds and integers are microseconds."""
    magnitude = abs(float(np.median(values)))
    if magnitude >= UNIX_NANOSECONDS:
        return "ns"
    if UNIX_MILLISECONDS[0] <= magnitude < UNIX_MILLISECONDS[1]:
        return "ms"
    return "s" if magnitude < 1e11 and has_fractions(values) else "us"


def has_fractions(values: NDArray[Any]) -> bool:
    return values.dtype.kind == "f" and bool(np.any(values != np.rint(values)))
