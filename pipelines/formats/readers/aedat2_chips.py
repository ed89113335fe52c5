"""The address layout and sensor size of an AEDAT 2.0 file: from the chip that it names, or from its addresses."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from ..decoding import files
from ..decoding.builder import Builder
from .aedat_header import CHIPS, set_chip_color, set_chip_size

SPECIAL_BIT, NON_EVENT_BIT = 1 << 10, 1 << 31
DAVIS_SIZES = ((240, 180), (346, 260), (640, 480))
MAX_INACTIVE_BORDER = 4
"""How many rows or columns may be without events for the extent to identify the smallest sensor."""


@dataclass(frozen=True)
class AddressLayout:
    x_shift: int
    x_bits: int
    y_shift: int
    y_bits: int
    polarity_shift: int

    def get_position(self, address: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        return address >> self.x_shift & (1 << self.x_bits) - 1, address >> self.y_shift & (1 << self.y_bits) - 1


DAVIS = AddressLayout(12, 10, 22, 9, 11)
DVS128 = AddressLayout(1, 7, 8, 7, 0)
LAYOUTS = {
    "dvs128": DVS128,
    "tmpdiff128": DVS128,
    "dvs640": AddressLayout(1, 10, 11, 10, 0),
    "dvs1280x720": AddressLayout(1, 11, 12, 10, 0),
}
"""Of the chips that do not have the DAVIS layout."""


def split_records(data: bytes) -> NDArray[np.uint32]:
    """The addresses and the times."""
    return np.frombuffer(data, ">u4", len(data) // 8 * 2).reshape(-1, 2).T.astype(np.uint32, order="C")


def identify_chip(builder: Builder, header_lines: list[str], offset: int) -> AddressLayout:
    """Set the sensor's size, about which the coordinates are mirrored, and return the address layout."""
    if description := next((line for line in header_lines if line.startswith("AEChip:")), None):
        chip = set_chip_size(builder, description)
        if not chip and "davis" not in description.lower():
            raise InputError(f"comes from a chip whose addresses are unknown ({description[:100]})")
        if not chip:
            _set_davis_size(builder, offset)
        if chip == "dvxplorer":
            builder.add_warning(
                "jAER versions differ in a DVXplorer's orientation; if the image is upside down, flip both axes."
            )
        set_chip_color(builder, description.rpartition(".")[2])
        return LAYOUTS.get(chip or "", DAVIS)
    addresses, _ = split_records(files.read_bytes(builder.path, offset, 1 << 20))
    chip = _infer_chip(addresses, is_v2e=any("v2e" in line for line in header_lines))
    builder.add_warning(f"The header names no chip; the addresses fit a {chip.upper()}.")
    if chip == "davis":
        _set_davis_size(builder, offset)
    else:
        builder.set_size(*CHIPS[chip])
    return LAYOUTS.get(chip, DAVIS)


def _infer_chip(addresses: NDArray[np.uint32], *, is_v2e: bool) -> str:
    # A DAVIS pixel event has 10 low bits of zero; the other layouts keep x and the polarity there.
    is_davis = (addresses & 0x3FF == 0) | (addresses >= NON_EVENT_BIT) | (addresses >> 4 == SPECIAL_BIT >> 4)
    if not len(addresses) or is_davis.mean() > 0.9:
        return "davis"
    if addresses.max() < 1 << 16 and not is_v2e:
        return "dvs128"
    for chip in ("dvs640", "dvs1280x720"):
        layout, (width, height) = LAYOUTS[chip], CHIPS[chip]
        if np.mean((layout.get_position(addresses)[0] < width) & (addresses >> layout.y_shift < height)) > 0.999:
            return chip
    raise InputError("names no chip in its header, and its addresses fit no known chip")


def _set_davis_size(builder: Builder, offset: int) -> None:
    if size := builder.get_requested_size():
        builder.set_size(*size)
        return
    column_counts, row_counts = np.zeros(1 << DAVIS.x_bits, np.int64), np.zeros(1 << DAVIS.y_bits, np.int64)
    for start in range(offset, builder.path.stat().st_size, 8 * files.BLOCK_ROWS):
        addresses, _ = split_records(files.read_bytes(builder.path, start, 8 * files.BLOCK_ROWS))
        x, y = DAVIS.get_position(addresses[addresses & (NON_EVENT_BIT | SPECIAL_BIT) == 0])
        column_counts += np.bincount(x, minlength=len(column_counts))
        row_counts += np.bincount(y, minlength=len(row_counts))
    if not column_counts.any():
        return
    extent = int(np.flatnonzero(column_counts)[-1]) + 1, int(np.flatnonzero(row_counts)[-1]) + 1
    size = next((size for size in DAVIS_SIZES if extent[0] <= size[0] and extent[1] <= size[1]), None)
    if size is None or (size == DAVIS_SIZES[0] and np.subtract(size, extent).max() > MAX_INACTIVE_BORDER):
        raise InputError(
            f"names no known chip, and its addresses reach {extent[0]}×{extent[1]}, which identifies no sensor; "
            "specify the size, such as 240x180 or 346x260, because the coordinates are stored mirrored about it"
        )
    builder.set_size(*size)
    builder.add_warning(
        f"The header declares no size; {size[0]}×{size[1]}, the smallest DAVIS that fits the addresses, is used."
    )
