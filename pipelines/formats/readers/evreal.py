"""EVREAL's sequence directories: one .npy file for each of the times, positions, polarities and frames."""

import json
from pathlib import Path

from ...errors import InputError
from ..decoding.builder import Builder
from ..decoding.containers import Container
from ..decoding.files import Probe, read_bytes
from ..decoding.npy import NpyFile
from ..decoding.tables import Table, add_tables, read_frame_stack, read_times_array
from ..decoding.values import check_lengths

SUFFIXES = ()
EVENT_FILES = ("events_xy.npy", "events_ts.npy", "events_p.npy")


def matches_format(probe: Probe) -> bool:
    return probe.contains(*EVENT_FILES)


def read(builder: Builder) -> None:
    builder.format = "EVREAL directory"
    metadata_path = builder.path / "metadata.json"
    attributes = json.loads(read_bytes(metadata_path, 0, 1 << 20)) if metadata_path.exists() else {}
    attributes = {key: value for key, value in attributes.items() if value}
    metadata = Container([], lambda name: NpyFile.open(builder.path / name), lambda name: attributes)
    if size := metadata.find_size():
        builder.set_size(*size)
    unit = add_tables(builder, [create_table(builder.path, EVENT_FILES, metadata.find_time_unit(""))], "s")
    if (builder.path / "images.npy").exists():
        images, times = (NpyFile.open(builder.path / name) for name in ("images.npy", "images_ts.npy"))
        builder.frames = read_frame_stack(images, read_times_array(builder, times, unit), bgr=True)


def create_table(directory: Path, names: tuple[str, str, str], declared_unit: str | None = None) -> Table:
    """From the names of the files of (N, 2) positions, times and polarities."""
    xy, t, p = (NpyFile.open(directory / name) for name in names)
    if xy.shape[:1] == (0,):
        return Table(0, lambda rows: [])
    if xy.shape[1:] != (2,) or any(column.shape[1:] not in ((), (1,)) for column in (t, p)):
        raise InputError(f"its positions, times and polarities have shapes {xy.shape}, {t.shape} and {p.shape}")
    check_lengths(xy.shape[0], xy.shape[0], t.shape[0], p.shape[0])
    return Table(t.shape[0], lambda rows: [*xy[rows].T, t[rows].ravel(), p[rows].ravel()], (), True, declared_unit)
