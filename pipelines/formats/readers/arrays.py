"""NumPy files: an .npy of rows or records, or an .npz of columns or of one such array."""

import zipfile
from functools import cache
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ...errors import InputError
from ..decoding import npy
from ..decoding.builder import Builder
from ..decoding.columns import MAX_COLUMNS
from ..decoding.containers import Container, add_container
from ..decoding.files import Probe, read_bytes
from ..decoding.tables import Table, add_tables

SUFFIXES = (".npy", ".npz")


def matches_format(probe: Probe) -> bool:
    if probe.head.startswith(b"PK\3\4"):
        if not zipfile.is_zipfile(probe.path):
            raise InputError("is a zip archive that is truncated: its list of contents is missing")
        return bool(npy.list_npz_names(probe.path))
    return probe.head.startswith(npy.MAGIC)


def read(builder: Builder) -> None:
    if is_npy(builder.path):
        builder.format = "NumPy array"
        add_tables(builder, [_read_npy_table(builder)])
    else:
        builder.format = "NumPy archive"
        add_container(builder, open_npz(builder.path))


def is_npy(path: Path) -> bool:
    return read_bytes(path, 0, len(npy.MAGIC)) == npy.MAGIC


def _read_npy_table(builder: Builder) -> Table:
    declared = array = npy.NpyFile.open(builder.path)
    if declared.shape[1:2] <= (MAX_COLUMNS,) and (array := declared.trim_to_complete_rows()) != declared:
        builder.add_warning(f"The file is truncated: {array.shape[0]:,} of its {declared.shape[0]:,} rows are there.")
    return Table.create_from_rows(array)


def open_npz(path: Path) -> Container:
    """Each array is unpacked once, on first use. Scalars and (N, 1, 1) arrays become vectors."""

    @cache
    def get_array(name: str) -> NDArray[Any]:
        (array,) = npy.read_npz(path, [name])
        return array if array.ndim in (1, 2) or array.size != max(array.shape, default=1) else array.reshape(-1)

    return Container(npy.list_npz_names(path), get_array)
