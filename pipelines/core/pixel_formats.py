"""Conversions between image sample types and encodings."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

LUMA = (0.299, 0.587, 0.114)
RANGE_TOLERANCE = 0.5 / 255


def convert_to_float(image: NDArray[Any]) -> NDArray[np.float32]:
    """Scale integer samples to 0..1."""
    if image.dtype.kind == "f":
        return image.astype(np.float32, copy=False)
    return image.astype(np.float32) / np.float32(np.iinfo(image.dtype).max)


def convert_to_uint8(image: NDArray[Any]) -> NDArray[np.uint8]:
    if image.dtype == np.uint8:
        return image
    values = np.clip(convert_to_float(image), 0, 1)
    values *= 255
    values += 0.5
    return values.astype(np.uint8)


def compute_luma(image: NDArray[Any]) -> NDArray[np.float32]:
    """Return the Rec. 601 luma (h, w) of a gray or RGB image."""
    values = convert_to_float(image)
    return values if values.ndim == 2 else values @ np.array(LUMA, np.float32)


def convert_to_uint16(image: NDArray[Any]) -> NDArray[np.uint16]:
    """Round to 16 bits. Float samples are clipped to 0..1."""
    if image.dtype == np.uint16:
        return image
    return np.rint(np.clip(convert_to_float(image), 0, 1) * 65535).astype(np.uint16)


def is_in_unit_range(minimum: float, maximum: float) -> bool:
    """Whether clipping samples from `minimum` to `maximum` to 0..1 changes none by half an 8-bit step. NaN fails."""
    return minimum > -RANGE_TOLERANCE and maximum < 1 + RANGE_TOLERANCE


def decode_srgb(image: NDArray[Any]) -> NDArray[np.float32]:
    """Linear samples from sRGB-encoded ones."""
    values = np.clip(convert_to_float(image), 0, 1)
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4).astype(np.float32)


def encode_srgb(radiance: NDArray[Any]) -> NDArray[np.float32]:
    """The inverse of `decode_srgb`, extended beyond 0..1."""
    power_segment = 1.055 * np.maximum(radiance, 0) ** (1 / 2.4) - 0.055
    return np.asarray(np.where(radiance <= 0.04045 / 12.92, 12.92 * radiance, power_segment), np.float32)
