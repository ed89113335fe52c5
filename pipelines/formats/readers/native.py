"""Reading the native recording file: HDF5, laid out as docs/formats.md describes."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from ..decoding.builder import Builder, create_triggers
from ..decoding.h5 import Hdf5File
from ..decoding.tables import add_tables, read_frame_stack
from ..decoding.units import Certainty

FORMAT_VERSION = 1
STORED_WARNING_PREFIX = "From its source: "
MAX_WARNING_COUNT = 100
COLUMNS = {"x": "<u2", "y": "<u2", "t": "<i8", "p": "u1"}


def matches_format(file: Hdf5File) -> bool:
    has_version = file.get_attribute("format_version") is not None
    has_size = file.get_attribute("width") is not None and file.get_attribute("height") is not None
    return (has_version and (has_size or "events" in file)) or (
        has_size and "events/t" in file and "t_offset" not in file
    )


def read(file: Hdf5File, builder: Builder) -> None:
    version = file.get_attribute("format_version")
    if version is not None and float(version) != FORMAT_VERSION:
        raise InputError(f"has format version {version}, and this release reads {FORMAT_VERSION}; update EventFrames")
    builder.format = "EventFrames HDF5"
    if file.get_attribute("width") is not None:
        builder.set_size(*(int(np.asarray(file.get_attribute(name)).item()) for name in ("width", "height")))
    builder.bayer_pattern = file.get_attribute("bayer_pattern")
    if version is not None and (warnings := file.get_attribute("notes")) is not None:
        for warning in np.atleast_1d(warnings)[:MAX_WARNING_COUNT]:
            builder.add_warning(f"{STORED_WARNING_PREFIX}{warning}")
    # Other tools use the same names without a version, and may store another unit.
    certainty: Certainty = "documented" if version is None else "fixed"
    table = file.container.create_table(*(f"events/{name}" for name in COLUMNS))
    unit = add_tables(builder, [table], "us", certainty)
    if "frames" in file and file["frames"].shape[:1] != (0,):
        exposure_us = file["exposure_us"].read_all() if "exposure_us" in file else None
        t_us = file.container.read_times(builder, "frame_t", unit, certainty)
        builder.frames = read_frame_stack(file["frames"], t_us, exposure_us)
        if "relative_exposure" in file:
            builder.frames = replace(builder.frames, relative_exposure=_read_relative_exposure(file))
    if "triggers/t" in file:
        channel, level = (
            file[name].read_all() if name in file else default
            for name, default in (("triggers/channel", 0), ("triggers/level", 1))
        )
        builder.add_triggers(
            create_triggers(file.container.read_times(builder, "triggers/t", unit, certainty), channel, level)
        )


def _read_relative_exposure(file: Hdf5File) -> NDArray[np.float64]:
    return validate_exposures(file["relative_exposure"].read_all(), file["frames"].shape[0], "relative_exposure")


def validate_exposures(stored: NDArray[Any], frame_count: int, name: str) -> NDArray[np.float64]:
    exposures = np.asarray(stored, np.float64).reshape(-1)
    if len(exposures) != frame_count or not np.all(np.isfinite(exposures) & (exposures >= 0)):
        raise InputError(f"{name} must have one finite value of 0 or more for each of the {frame_count} frames")
    return exposures
