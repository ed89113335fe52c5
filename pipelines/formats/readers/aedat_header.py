"""The `#` lines that open AEDAT 2.0 and 3.1 files, and the chips that they name."""

import re
from pathlib import Path

from ...core.limits import check_buffer_size
from ..decoding.builder import Builder

LINE = re.compile(rb"#[^\x00-\x08\x0e-\x1f]*\n")
LAST_LINES = (b"#!END-HEADER", b"#End Of ASCII Header")
CHIPS = {
    "davis240": (240, 180),
    "dvs240": (240, 180),
    "sbret10": (240, 180),
    "davis346": (346, 260),
    "davis640": (640, 480),
    "davis208": (208, 192),
    "davis128": (128, 128),
    "dvs1280x720": (1280, 720),
    "dvs128": (128, 128),
    "tmpdiff128": (128, 128),
    "dvs640": (640, 480),
    "dvxplorer": (640, 480),
}
"""Sizes by a part of the chip's name. The first match applies."""
COLOR_CHIPS = {"davis346": "RGGB", "davis640": "RGGB", "davis128": "GRBG"}
"""The Bayer patterns of the color variants, in the upright image."""
COLOR_FILTERS = ("RGGB", "GRBG", "GBRG", "BGGR")
"""In iniVation's order. iniVation spells them clockwise: RGBG, GRGB, GBGR and BGRG."""


def read_header(path: Path, *keys: bytes) -> tuple[list[str], int]:
    """The lines that begin with one of `keys`, and where the data begins. The data's first byte may be a `#`."""
    lines, offset = [], 0
    with path.open("rb") as file:
        while LINE.fullmatch(line := file.readline(1 << 20)):
            offset += len(line)
            check_buffer_size(offset)
            if line[1:].lstrip().startswith(keys):
                lines.append(line[1:].decode(errors="replace").strip())
            if line.startswith(LAST_LINES):
                break
    return lines, offset


def find_chip(description: str) -> str | None:
    """The key in CHIPS. Only a Java class's own name counts, not its package's."""
    name = re.sub(r"\b(?:[a-z]\w*\.)+", "", description).lower()
    return next((chip for chip in CHIPS if chip in name), None)


def set_chip_size(builder: Builder, description: str) -> str | None:
    """Set the sensor size if `description` names a known chip, and return its key in `CHIPS`."""
    if chip := find_chip(description):
        width, height = CHIPS[chip]
        builder.set_size(width, height)
        builder.add_warning(
            f"The header declares no size but names a {chip.upper()}, which has {width}×{height} pixels."
        )
    return chip


def set_chip_color(builder: Builder, description: str) -> None:
    """Set the Bayer pattern if `description` names a color chip."""
    if re.search("color|rgb", description, re.IGNORECASE):
        builder.bayer_pattern, builder.has_raw_frames = COLOR_CHIPS.get(find_chip(description) or ""), True
        if not builder.bayer_pattern:
            builder.add_warning(
                "The chip's color filter is not an RGB Bayer pattern; its events are read as monochrome."
            )
