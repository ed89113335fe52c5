"""The HDF5 layouts of public datasets and tools, and any other that keeps events in plain arrays."""

import re
from functools import partial

import numpy as np

from ...core.limits import MAX_FRAMES, check_count
from ..decoding.builder import Builder
from ..decoding.containers import add_container
from ..decoding.frames import ImageArray, check_image, create_frames, normalize_image
from ..decoding.h5 import Dataset, Hdf5File
from ..decoding.tables import Table, add_tables, read_frame_stack, read_times_array

XYTP, TXYP = (0, 1, 2, 3), (1, 2, 0, 3)


def _create_table(file: Hdf5File, group: str, names: tuple[str, ...] = ("x", "y", "t", "p")) -> Table:
    return file.container.create_table(*(f"{group}/{name}" for name in names))


def _find_names(file: Hdf5File, pattern: str) -> list[str]:
    return [match[1] for name in file.names if (match := re.fullmatch(pattern, name))]


def _set_size_from_attributes(file: Hdf5File, builder: Builder) -> None:
    if size := file.container.find_size():
        builder.set_size(*size)


def is_dsec(file: Hdf5File) -> bool:
    return "events/t" in file and ("t_offset" in file or "ms_to_idx" in file)


def read_dsec(file: Hdf5File, builder: Builder) -> None:
    builder.format = "DSEC HDF5"
    _set_size_from_attributes(file, builder)
    add_tables(builder, [_create_table(file, "events")], "us", offset_us=file.container.get_offset_us())


def is_hqf(file: Hdf5File) -> bool:
    return "events/xs" in file and "events/ts" in file and "events/ps" in file


def read_hqf(file: Hdf5File, builder: Builder) -> None:
    builder.format = "HQF (event_utils) HDF5"
    _set_size_from_attributes(file, builder)
    unit = add_tables(builder, [_create_table(file, "events", ("xs", "ys", "ts", "ps"))], "s")
    names = _find_names(file, r"(images/image\d+)")
    check_count(len(names), MAX_FRAMES, "frames")
    t_us = read_times_array(builder, np.array([file.get_attribute("timestamp", name) for name in names]), unit)
    builder.frames = create_frames(len(names), partial(_load_bgr_image, [file[name] for name in names]), t_us)


def _load_bgr_image(images: list[Dataset], index: int) -> ImageArray:
    check_image(images[index].shape, images[index].dtype)
    return normalize_image(images[index].read_all(), bgr=True)


def is_mvsec(file: Hdf5File) -> bool:
    return bool(_find_names(file, r"(davis/\w+)/events"))


def read_mvsec(file: Hdf5File, builder: Builder) -> None:
    builder.format = "MVSEC HDF5"
    camera = builder.choose_stream(_find_names(file, r"(davis/\w+)/events"))
    unit = add_tables(builder, [file.container.create_table(f"{camera}/events")], "s", layout_order=XYTP)
    if f"{camera}/image_raw" in file:
        t_us = file.container.read_times(builder, f"{camera}/image_raw_ts", unit)
        builder.frames = read_frame_stack(file[f"{camera}/image_raw"], t_us)
    else:
        builder.set_size(346, 260)
        builder.add_warning("The file declares no size; that of MVSEC's cameras, 346×260, is used.")


def is_m3ed(file: Hdf5File) -> bool:
    return bool(_find_names(file, r"(prophesee/\w+)/t"))


def read_m3ed(file: Hdf5File, builder: Builder) -> None:
    builder.format = "M3ED HDF5"
    camera = builder.choose_stream(_find_names(file, r"(prophesee/\w+)/t"))
    if f"{camera}/calib/resolution" in file:
        builder.set_size(*map(int, file[f"{camera}/calib/resolution"].read_all()))
    add_tables(builder, [_create_table(file, camera)], "us", "documented")
    if "ovc" in file:
        builder.add_warning("Its frames come from other cameras, do not line up with the events, and were omitted.")


def is_v2e(file: Hdf5File) -> bool:
    return file.is_dataset("events") and file["events"].shape[1:] == (4,) and file["events"].dtype == np.uint32


def read_v2e(file: Hdf5File, builder: Builder) -> None:
    builder.format = "v2e HDF5"
    _set_size_from_attributes(file, builder)
    unit = add_tables(builder, [file.container.create_table("events")], "us", "documented", TXYP)
    if "frame" in file:
        builder.frames = read_frame_stack(file["frame"], file.container.read_times(builder, "frame_ts", unit))


def has_events(file: Hdf5File) -> bool:
    return bool(file.container.find_streams()) or _is_matlab(file)


def _is_matlab(file: Hdf5File) -> bool:
    return any(file.get_attribute("MATLAB_class", name) for name in file.container.names[:8])


def read_any(file: Hdf5File, builder: Builder) -> None:
    builder.format = "MATLAB 7.3" if _is_matlab(file) else "HDF5 arrays"
    add_container(builder, file.container, file.container.get_offset_us())
