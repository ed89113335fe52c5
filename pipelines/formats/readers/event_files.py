"""Sequences of .npz or .npy files, each with the events of one time interval."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ...errors import InputError, add_error_context
from ..decoding.files import VersionedFile
from ..decoding.npy import NpyFile
from ..decoding.tables import Table
from .arrays import is_npy, open_npz


def load_table(path: Path) -> Table:
    with add_error_context(f"{path.parent.name}/{path.name}"):
        if is_npy(path):
            return Table.create_from_rows(NpyFile.open(path))
        container = open_npz(path)
        streams = list(container.find_streams().values()) or [[name] for name in container.names]
        if len(streams) != 1:
            raise InputError(f"holds {', '.join(container.names) or 'nothing'}, not x, y, t and p")
        return container.create_table(*streams[0])


def read_columns(path: Path) -> list[NDArray[Any]]:
    """The x, y, t and p of a file that stores them as four named arrays."""
    if not (table := load_table(path)).is_ordered:
        raise InputError(f"{path.parent.name}/{path.name}: has no arrays named x, y, t and p")
    return table.read(slice(None))


def iterate_tables(paths: Sequence[Path], load: Callable[[Path], Table] = load_table) -> Iterator[Table]:
    """One table for each file. Only the latest file stays in memory."""
    load_cached = lru_cache(1)(load)
    for path in paths:
        file = VersionedFile.create(path)
        yield replace(load_cached(path), read=partial(_read_rows, load_cached, file))


def _read_rows(load: Callable[[Path], Table], file: VersionedFile, row_slice: slice) -> list[NDArray[Any]]:
    return load(file.verify_path()).read(row_slice)
