"""TimeLens directories: HS-ERGB and BS-ERGB, whose events were warped onto a frame camera."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ...core.discovery import IMAGE_SUFFIXES, list_files
from ...errors import InputError
from ...media.timestamps import read_frame_times
from ..decoding.builder import Builder
from ..decoding.files import Probe
from ..decoding.frames import open_image_files
from ..decoding.tables import Table, add_tables
from ..decoding.units import resolve_frame_unit
from .event_files import iterate_tables, load_table, read_columns

SUFFIXES = ()
DIRECTORIES = (("events_aligned", "images_corrected"), ("events", "images"))
SUBPIXELS = 32


def _find_directories(probe: Probe) -> tuple[str, str] | None:
    return next((pair for pair in DIRECTORIES if probe.contains(pair[0], f"{pair[1]}/timestamp.txt")), None)


def matches_format(probe: Probe) -> bool:
    return _find_directories(probe) is not None


def read(builder: Builder) -> None:
    builder.format = "TimeLens directory"
    events, images = (builder.path / name for name in _find_directories(Probe(builder.path, b"")) or ())
    # Warping leaves the events that the frame camera does not see outside its image.
    builder.max_outside_fraction = 0.5
    paths, image_paths = list_files(events, {".npz"}), list_files(images, IMAGE_SUFFIXES)
    if not image_paths:
        raise InputError(f"has no images in {images.name}")
    is_scaled = _is_scaled(paths, max(open_image_files(image_paths[:1], [0]).load(0).shape[:2]))
    if is_scaled:
        builder.add_warning(f"Coordinates are stored in steps of 1/{SUBPIXELS} pixel, as in BS-ERGB.")
    unit = add_tables(builder, iterate_tables(paths, _load_unscaled_table if is_scaled else load_table), "us")
    times = read_frame_times(images / "timestamp.txt", partial(resolve_frame_unit, builder, event_unit=unit))
    frame_count = len(times.t_us)
    # Some HS-ERGB sequences have images past their last time and event file.
    if len(image_paths) > frame_count == len(paths) + 1:
        builder.add_warning(
            f"Only the first {frame_count:,} of its {len(image_paths):,} images have times; the rest were omitted."
        )
        image_paths = image_paths[:frame_count]
    builder.frames = open_image_files(image_paths, times.t_us, times.exposure_us)


def _is_scaled(paths: list[Path], max_size: int) -> bool:
    """Copies of BS-ERGB exist with plain pixels under the same names, so the values decide."""
    for x, y, _, _ in map(read_columns, paths):
        if len(x):
            return x.dtype.kind in "iu" and max(np.percentile(x, 75), np.percentile(y, 75)) > 2 * max_size
    return False


def _load_unscaled_table(path: Path) -> Table:
    table = load_table(path)
    x, y, t, p = table.read(slice(None))
    # Positions just left of or above the image were negative, and wrapped around.
    x, y = (np.where(column >= 0xF000, column - 65536.0, column) / SUBPIXELS for column in (x, y))
    return replace(table, read=Table.create_from_columns(x, y, t, p).read)
