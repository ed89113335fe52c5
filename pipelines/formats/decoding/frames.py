"""Conversion of stored images to `Frames`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core.limits import MAX_FRAMES, check_count, check_size
from ...errors import InputError
from ...events.recording import Frames
from .files import VersionedFile

ImageArray = NDArray[Any]


def check_image(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if len(shape) not in (2, 3) or shape[2:] not in ((), (1,), (3,), (4,)) or dtype.str[1:] not in ("u1", "u2"):
        raise InputError(f"frames must be gray or RGB in uint8 or uint16, not {dtype} of shape {shape}")
    check_size(shape[1], shape[0])


def normalize_image(stored: ImageArray, *, bgr: bool = False) -> ImageArray:
    """Return a gray (H, W) or RGB (H, W, 3) copy in native byte order."""
    check_image(stored.shape, stored.dtype)
    if stored.ndim == 3:
        stored = stored[..., 0] if stored.shape[2] == 1 else stored[..., 2::-1] if bgr else stored[..., :3]
    return np.array(stored, stored.dtype.newbyteorder("="), order="C")


def pad_roi(region: ImageArray, left: int, top: int, size: tuple[int, int] | None) -> ImageArray:
    """Zero-pad a region of interest at (`left`, `top`) to the sensor's `size`, to align it with the events."""
    height, width = region.shape[:2]
    if size is None or size == (width, height):
        return region
    if min(left, top) < 0 or left + width > size[0] or top + height > size[1]:
        raise InputError(f"a {width}×{height} frame at ({left}, {top}) does not fit the {size[0]}×{size[1]} sensor")
    padded_image = np.zeros((size[1], size[0], *region.shape[2:]), region.dtype)
    padded_image[top : top + height, left : left + width] = region
    return padded_image


def scale_10_bit_image(levels: ImageArray) -> ImageArray:
    """Values from 0 to 1023 as uint16 of full range."""
    return np.asarray(levels << 6 | levels >> 4, np.uint16)


def demosaic_image(mosaic: ImageArray, bayer_pattern: str) -> ImageArray:
    """RGB from a raw (H, W) Bayer image, by bilinear interpolation."""
    channels = []
    for color in "RGB":
        tile = np.array([each == color for each in bayer_pattern]).reshape(2, 2)
        mask = np.tile(tile, (-(-mosaic.shape[0] // 2), -(-mosaic.shape[1] // 2)))[: len(mosaic), : mosaic.shape[1]]
        sums = np.pad(np.stack([mosaic * mask, mask]).astype(np.float32), ((0, 0), (1, 1), (1, 1)))
        sums = sums[:, :-2] + sums[:, 1:-1] + sums[:, 2:]
        sums = sums[..., :-2] + sums[..., 1:-1] + sums[..., 2:]
        channels.append(np.where(mask, mosaic, np.rint(sums[0] / np.maximum(sums[1], 1))))
    return np.stack(channels, axis=-1).astype(mosaic.dtype)


def create_frames(
    count: int, load: Callable[[int], ImageArray], t_us: ArrayLike, exposure_us: ArrayLike | None = None
) -> Frames:
    """Frames in file order; `Builder.finish` sorts them. Exposures that are all zero mean that none were recorded."""
    check_count(count, MAX_FRAMES, "frames")
    times = np.asarray(t_us, np.int64)
    if len(times) != count:
        raise InputError(f"has {count} frames but {len(times)} frame times, so they cannot be matched")
    exposures = None
    if exposure_us is not None and np.any(exposure_us):
        exposures = np.asarray(exposure_us, np.float64).reshape(-1)
        if len(exposures) not in (1, count) or not np.all(np.isfinite(exposures) & (exposures >= 0)):
            raise InputError(f"needs one exposure of 0 or more for each of its {count} frames")
        exposures = np.broadcast_to(exposures, count)
    return Frames(times, load, exposures)


def open_image_files(paths: Sequence[Path], t_us: ArrayLike, exposure_us: ArrayLike | None = None) -> Frames:
    image_files = [VersionedFile.create(path) for path in paths]

    def load(index: int) -> ImageArray:
        from ...media.images import read_image

        return normalize_image(read_image(image_files[index].verify_path()))

    return create_frames(len(paths), load, t_us, exposure_us)


class FrameList:
    """Collects frames that are interleaved with the events."""

    def __init__(self) -> None:
        self._rows: list[tuple[Callable[[], ImageArray], int, float]] = []

    def add(self, load: Callable[[], ImageArray], t_us: int, exposure_us: float = 0) -> None:
        self._rows.append((load, t_us, exposure_us))
        check_count(len(self._rows), MAX_FRAMES, "frames")

    def build(self) -> Frames:
        rows = self._rows
        return create_frames(
            len(rows), lambda index: rows[index][0](), [row[1] for row in rows], [row[2] for row in rows]
        )
