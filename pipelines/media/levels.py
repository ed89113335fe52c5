"""One white level for all frames of a sequence, where the sample type does not determine it."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.pixel_formats import RANGE_TOLERANCE, convert_to_uint16, is_in_unit_range
from ..errors import InputError, emit_warning
from ..events.recording import Frames

_MAX_12_BIT, _MAX_14_BIT, _MAX_16_BIT = 2**12 - 1, 2**14 - 1, 2**16 - 1


def normalize_frames(frames: Frames, name: str) -> Frames:
    """The same frames in uint8 or uint16, with white at the type's maximum.

    Cameras store 10 to 14 bits in the low bits of uint16, and float images come in any range. Such a sequence is
    decoded once to find its maximum, and gets one scale and a warning.
    """
    if not len(frames) or (dtype := frames.load(0).dtype) == np.uint8:
        white_level, dtype = None, np.dtype(np.uint8)
    else:
        white_level = _find_white_level(frames, name)

    def load(index: int) -> NDArray[Any]:
        frame = frames.load(index)
        if frame.dtype in (np.uint8, np.uint16) and (white_level is None or frame.dtype != dtype):
            return frame
        if white_level is None or frame.dtype.kind != dtype.kind:
            raise InputError(f"{name}: frame {index} has {frame.dtype} samples, but frame 0 has {dtype}")
        return convert_to_uint16(frame.astype(np.float32) / np.float32(white_level))

    return replace(frames, load=load)


def _find_white_level(frames: Iterable[NDArray[Any]], name: str) -> float | None:
    """`None` for uint16 frames that use the full range."""
    minimum, maximum, dtype = 0.0, 0.0, None
    for index, frame in enumerate(frames):
        dtype = frame.dtype if dtype is None else dtype
        if frame.dtype != dtype:
            continue
        if dtype.kind == "f" and not np.isfinite(frame).all():
            raise InputError(f"{name}: frame {index} has {dtype} samples that are not finite")
        minimum, maximum = min(minimum, float(frame.min())), max(maximum, float(frame.max()))
        if dtype == np.uint16 and maximum > _MAX_14_BIT:
            return None
    assert dtype is not None
    description = f"{name}: the {dtype} frames range from {minimum:g} to {maximum:g}"
    if minimum <= -RANGE_TOLERANCE * max(maximum, 1):
        raise InputError(f"{description}; brightness must not be negative")
    if dtype.kind == "f":
        if is_in_unit_range(minimum, maximum):
            return 1.0
        emit_warning(f"{description}, beyond 0 to 1; all are divided by {maximum:g}.")
        return maximum
    if maximum == 0:
        return _MAX_16_BIT
    if dtype == np.uint16 and _MAX_12_BIT < maximum < _MAX_14_BIT - 3:
        # A dim 16-bit sequence is as likely as a 14-bit one, unless a sample is at the 14-bit saturation level.
        emit_warning(f"{description} and are read as 16-bit; multiply them by 4 if their bit depth is 14.")
        return None
    bit_depth = max(8, (int(maximum).bit_length() + 1) // 2 * 2)
    emit_warning(f"{description}, so they are read as {bit_depth}-bit, with white at {2**bit_depth - 1}.")
    return float(2**bit_depth - 1)
