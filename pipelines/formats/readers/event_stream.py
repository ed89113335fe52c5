"""Event Stream 2 (.es): DVS and ATIS streams, whose events take five bytes between one-byte clock ticks."""

import struct
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from ...events.recording import Events
from ..decoding import files
from ..decoding.builder import Builder
from ..decoding.values import allocate_columns

SUFFIXES = (".es",)
HEADER = struct.Struct("<12s3BBHH")
DVS, ATIS = 1, 2
OTHER_TYPES = {0: "generic data", 3: "display commands", 4: "color events"}


def matches_format(probe: files.Probe) -> bool:
    return probe.head.startswith(b"Event Stream") and probe.head[12:13] < b"\t"


def read(builder: Builder) -> None:
    _, major, _, _, kind, width, height = HEADER.unpack(
        files.read_bytes(builder.path, 0, HEADER.size).ljust(HEADER.size)
    )
    if major != 2:
        raise InputError(f"is an Event Stream of version {major}; only version 2 can be read")
    if kind not in (DVS, ATIS):
        raise InputError(f"is an Event Stream of {OTHER_TYPES.get(kind, f'type {kind}')}, not of brightness changes")
    builder.format = "Event Stream"
    builder.set_size(width, height)
    builder.mirror_y = True
    if kind == ATIS:
        builder.add_warning("The ATIS exposure measurements were omitted.")
    state = np.array([HEADER.size, 0], np.int64)
    file_bytes, offset = builder.path.stat().st_size, 0
    while offset < state[0] < file_bytes:
        offset = int(state[0])
        builder.add(partial(_decode_block, builder.path, files.BLOCK_BYTES, kind == ATIS), state)
    builder.warn_truncated(max(file_bytes - int(state[0]), 0))


def _decode_block(path: Path, size: int, is_atis: bool, state: NDArray[np.int64]) -> Events:
    from .event_stream_kernel import decode_events

    data = np.frombuffer(files.read_bytes(path, int(state[0]), size), np.uint8)
    columns = allocate_columns(len(data) // 5)
    return Events(*columns)[: decode_events(data, is_atis, state, *columns)]
