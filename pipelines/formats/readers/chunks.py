"""Directories of numbered .npz or .npy files that hold consecutive intervals of one recording, as vid2e writes."""

import re
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from ...core.discovery import list_files
from ...errors import InputError
from ..decoding.builder import Builder
from ..decoding.columns import resolve_column_order
from ..decoding.files import Probe
from ..decoding.options import ReadOptions
from ..decoding.tables import add_tables
from .arrays import is_npy, open_npz
from .event_files import iterate_tables, load_table

SUFFIXES = ()
MAX_PROBED_FILES = 64
MAX_PROBED_INTERVALS = 4
MAX_PROBED_BYTES = 1 << 26
"""When recordings are searched for, a larger file counts as a recording of its own and is not unpacked."""


@dataclass(frozen=True)
class _Interval:
    """In the stored time unit."""

    path: Path
    file_index: int
    event_count: int
    first: float
    last: float

    def has_overlap(self, earlier: "_Interval") -> bool:
        return self.first < (earlier.first + earlier.last) / 2


def matches_format(probe: Probe) -> bool:
    return not probe.head and bool(list_chunks(probe.path))


def list_chunks(directory: Path) -> list[Path]:
    """The NumPy files whose names differ only in their last number, in numeric order; none if several series exist."""
    paths = [path for path in list_files(directory, {".npz", ".npy"}) if re.search(r"\d", path.stem)]
    patterns = {re.sub(r"\d+(?=\D*$)", "0", path.name) for path in paths}
    return paths if len(paths) > 1 and len(patterns) == 1 else []


def is_one_recording(directory: Path) -> bool:
    """Whether the first files hold adjoining time intervals, unlike separate recordings with numbered names."""
    paths = list_chunks(directory)[:MAX_PROBED_FILES]
    if not paths or any(path.stat().st_size > MAX_PROBED_BYTES for path in paths):
        return False
    try:
        intervals = _read_intervals(Builder(directory, ReadOptions()), paths)
    except (InputError, TypeError, ValueError):
        return False
    if len(intervals) < 2:
        return bool(intervals)
    longest = max(interval.last - interval.first for interval in intervals)
    return not any(
        later.has_overlap(earlier)
        or (
            min(earlier.event_count, later.event_count) > 10
            and later.first - earlier.last > longest * (later.file_index - earlier.file_index)
        )
        for earlier, later in pairwise(intervals)
    )


def _read_intervals(builder: Builder, paths: list[Path]) -> list[_Interval]:
    """Those of the first files that have events."""
    tables = ((index, table) for index, table in enumerate(map(load_table, paths)) if table.row_count)
    if not (probed := list(islice(tables, MAX_PROBED_INTERVALS))):
        return []
    heads, first_table = [table.read(slice(1000)) for _, table in probed], probed[0][1]
    columns = [np.concatenate(parts) for parts in zip(*heads, strict=False)]
    time_index = 2 if first_table.is_ordered else resolve_column_order(builder, columns, first_table.names)[2]
    intervals = []
    for (index, table), head in zip(probed, heads, strict=True):
        first, last = np.min(head[time_index]), np.max(table.read(slice(-1000, None))[time_index])
        intervals.append(_Interval(paths[index], index, table.row_count, float(first), float(last)))
    return intervals


def read(builder: Builder) -> None:
    builder.format = "NumPy chunk directory"
    paths = list_chunks(builder.path)
    for earlier, later in pairwise(_read_intervals(builder, paths)):
        if later.has_overlap(earlier):
            raise InputError(
                f"{earlier.path.name} and {later.path.name} overlap in time, so its files are separate recordings "
                "and not consecutive intervals of one; open one of the files"
            )
    if not is_npy(paths[0]) and (size := open_npz(paths[0]).find_size()):
        builder.set_size(*size)
    numbers = [int(re.findall(r"\d+", path.stem)[-1]) for path in paths]
    if np.median(np.diff(numbers)) == 1 and (missing_count := numbers[-1] - numbers[0] + 1 - len(paths)) > 0:
        builder.add_warning(f"{missing_count:,} files are missing between {paths[0].name} and {paths[-1].name}.")
    add_tables(builder, iterate_tables(paths))
