"""UniE2F's clip directories: frames in rgb/, and between each two either raw events or only their counts.

The clips have no frame times, so frames are put where one file of events ends and the next begins.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from ...core.discovery import IMAGE_SUFFIXES, list_files
from ...core.limits import check_buffer_size, check_size
from ...errors import InputError, add_error_context
from ...events.recording import Events
from ..decoding.builder import Builder
from ..decoding.files import Probe
from ..decoding.frames import open_image_files
from ..decoding.npy import read_npz
from ..decoding.tables import Table
from ..decoding.units import MIN_SAMPLE_COUNT, resolve_event_unit
from ..decoding.values import convert_to_microseconds, create_events
from .event_files import iterate_tables, read_columns

SUFFIXES = ()
RAW, COUNTS = "event_sequence", "event_corrected"
INTERVAL_US = 1000
"""The nominal time from frame to frame in the published clips."""


def matches_format(probe: Probe) -> bool:
    return probe.contains("rgb", RAW) or probe.contains("rgb", COUNTS)


def read(builder: Builder) -> None:
    builder.format = "UniE2F directory"
    image_paths = list_files(builder.path / "rgb", IMAGE_SUFFIXES)
    raw, counts = (
        list_files(builder.path / name, {".npz"}) if (builder.path / name).is_dir() else [] for name in (RAW, COUNTS)
    )
    if raw and len(raw) == len(image_paths) - 1:
        t_us = _add_raw_events(builder, raw)
    elif counts and len(counts) == len(image_paths) - 1:
        builder.add_warning(
            "It holds only counts of events, which were spread evenly between frames a nominal 1 ms apart."
        )
        t_us = [INTERVAL_US * index for index in range(len(image_paths))]
        for path, start_us in zip(counts, t_us, strict=False):
            builder.add(partial(_expand_counts, path, start_us))
    else:
        raise InputError(f"has {len(image_paths)} frames but {len(raw or counts)} event files; one fewer is needed")
    builder.frames = open_image_files(image_paths, t_us)


def _add_raw_events(builder: Builder, paths: list[Path]) -> list[int]:
    """Add the events of `paths`, and return the frame times."""
    unit = _resolve_unit(builder, paths)
    times = (convert_to_microseconds(read_columns(path)[2], unit) for path in paths)
    spans = {index: (int(t_us.min()), int(t_us.max())) for index, t_us in enumerate(times) if len(t_us)}
    has_restarts = len(spans) > 1 and all(later[0] < earlier[1] for earlier, later in pairwise(spans.values()))
    interval_us = max(INTERVAL_US, *(last for _, last in spans.values())) if has_restarts else INTERVAL_US
    for index, table in enumerate(iterate_tables(paths)):
        offset_us = index * interval_us if has_restarts else 0
        builder.add(partial(_decode_table, table, unit, offset_us, builder.add_warning))
    if has_restarts or all(0 <= t_us - index * interval_us <= interval_us for index in spans for t_us in spans[index]):
        builder.add_warning(f"It declares no frame times; the events fit frames {interval_us:,} us apart.")
        return [index * interval_us for index in range(len(paths) + 1)]
    builder.add_warning("It declares no frame times; each frame was put where its file of events begins.")
    t_us = [max(last for _, last in spans.values()) + 1]
    for index in reversed(range(len(paths))):
        t_us.append(spans[index][0] if index in spans else t_us[-1] - 1)
    return t_us[::-1]


def _resolve_unit(builder: Builder, paths: list[Path]) -> str:
    """The clips' times are nominal, so their event rate is no evidence of a unit."""
    if unit := builder.get_option("time_unit"):
        return unit
    for table in iterate_tables(paths):
        if table.row_count:
            x, y, t, *_ = table.read(slice(1 - MIN_SAMPLE_COUNT, None))
            return resolve_event_unit(builder, (x, y, t), table.declared_unit, "us", "fixed")
    raise InputError("holds no events")


def _decode_table(table: Table, unit: str, offset_us: int, warn: Callable[[str], None]) -> Events:
    x, y, t, p = table.read(slice(None))
    return create_events(x, y, convert_to_microseconds(t, unit) + offset_us, p, warn)


def _expand_counts(path: Path, start_us: int) -> Events:
    """Convert counts, whose channels are ON − OFF, ON and −OFF, to uniformly spaced events."""
    with add_error_context(f"{COUNTS}/{path.name}"):
        (stack,) = read_npz(path, ["data"])
        if stack.ndim != 3 or len(stack) != 3:
            raise InputError(f"holds counts of shape {stack.shape}, not 3×H×W")
        check_size(stack.shape[2], stack.shape[1])
        counts = np.abs(stack[[2, 1]].astype(np.int64))
        check_buffer_size(13 * int(counts.sum(dtype=np.float64)))
    indices = np.flatnonzero(counts)
    repeats = counts.reshape(-1)[indices]
    p, y, x = np.unravel_index(np.repeat(indices, repeats), counts.shape)
    rank = np.arange(len(p)) - np.repeat(np.cumsum(repeats) - repeats, repeats)
    t_us = start_us + (2 * rank + 1) * INTERVAL_US // (2 * np.repeat(repeats, repeats))
    return Events.cast(x, y, t_us, p).sort_by_time()
