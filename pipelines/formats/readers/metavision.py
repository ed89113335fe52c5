"""Metavision's HDF5 files, whose events are compressed with a filter that only its SDK ships."""

from functools import partial

import numpy as np

from ...errors import InputError
from ...events.recording import Events
from ..decoding import files, tables
from ..decoding.builder import Builder, create_triggers
from ..decoding.h5 import ECF_FILTER, Dataset, Hdf5File, open_file
from ..decoding.values import convert_to_microseconds
from .prophesee_header import expand_format_fields, set_size

HEADER_KEYS = ("format", "geometry", "plugin_name", "sensor_name", "system_ID")


def matches_format(file: Hdf5File) -> bool:
    return "CD/events" in file


def read(file: Hdf5File, builder: Builder) -> None:
    builder.format = "Metavision HDF5"
    fields = {key.lower(): str(value).lower() for key in HEADER_KEYS if (value := file.get_attribute(key)) is not None}
    set_size(expand_format_fields(fields), builder)
    events = file["CD/events"]
    if events.filters == (ECF_FILTER,):
        chunk_starts = range(0, events.shape[0], events.chunk_rows)
        step = max(files.BLOCK_ROWS // events.chunk_rows, 1)
        for first in range(0, len(chunk_starts), step):
            builder.add(partial(_decode_chunks, events, chunk_starts[first : first + step]))
    else:
        tables.add_tables(builder, [tables.Table.create_from_rows(events)], "us", "fixed")
    if "EXT_TRIGGER/events" in file:
        triggers = file["EXT_TRIGGER/events"].read_all()
        builder.add_triggers(create_triggers(convert_to_microseconds(triggers["t"]), triggers["id"], triggers["p"]))


def _decode_chunks(events: Dataset, chunk_starts: range) -> Events:
    from .ecf import decode_chunk

    parts = []
    with open_file(events.path) as file:
        stored = file[events.name].id
        for first in chunk_starts:
            skipped_filters, data = stored.read_direct_chunk((first,))
            part: Events | None
            if skipped_filters:
                records = np.frombuffer(data, events.dtype)
                part = Events.cast(records["x"], records["y"], records["t"], records["p"] > 0)
            else:
                part = decode_chunk(data, events.chunk_rows)
            row_count = min(events.chunk_rows, events.shape[0] - first)
            if part is None or len(part) < row_count:
                raise InputError(f"is damaged: the compressed events from number {first:,} on do not decode")
            parts.append(part[:row_count])
    joined = Events.join(parts)
    convert_to_microseconds(joined.t_us)  # validates the range
    return joined
