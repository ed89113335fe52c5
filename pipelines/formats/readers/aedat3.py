"""AEDAT 3.1, from cAER: packets of fixed-size records."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...events.recording import Events, Triggers
from ..decoding import files
from ..decoding.builder import Builder, create_triggers
from ..decoding.frames import FrameList, ImageArray, normalize_image, pad_roi
from .aedat_header import COLOR_FILTERS, read_header, set_chip_color, set_chip_size
from .caer import decode_polarity

SUFFIXES = (".aedat",)
PACKET_HEADER = struct.Struct("<hhiiiiii")
FRAME_HEADER = struct.Struct("<I8i")
SPECIAL, POLARITY, FRAME = 0, 1, 2
EDGES = {2: (0, 1), 3: (0, 0), 4: (0, 1), 6: (1, 1), 7: (1, 0), 8: (1, 1), 9: (2, 1), 10: (2, 0), 11: (2, 1)}
"""Channel and level of the special events that are edges on the three external inputs."""


@dataclass(frozen=True, slots=True)
class Packet:
    kind: int
    offset: int
    record_bytes: int
    count: int
    base_us: int

    def read_body(self, path: Path) -> bytes:
        return files.read_bytes(path, self.offset, self.record_bytes * self.count)


def matches_format(probe: files.Probe) -> bool:
    return probe.head.startswith(b"#!AER-DAT3.1")


def read(builder: Builder) -> None:
    builder.format = "AEDAT 3.1"
    lines, offset = read_header(builder.path, b"Source")
    sources = {line: int(match[1]) for line in lines if (match := re.match(r"Source (\d+):", line))}
    source = None
    if sources:
        name = builder.choose_stream(list(sources))
        set_chip_size(builder, name)
        set_chip_color(builder, name)
        source = sources[name] if len(sources) > 1 else None
    frames = FrameList()
    group: list[Packet] = []
    for packet in _iterate_packets(builder, offset, source):
        if packet.kind == POLARITY:
            if group and packet.offset - group[0].offset >= files.BLOCK_BYTES:
                builder.add(partial(_decode_events, builder.path, group))
                group = []
            group.append(packet)
        elif packet.kind == SPECIAL:
            builder.add_triggers(_decode_triggers(packet.read_body(builder.path), packet.base_us))
        elif packet.kind == FRAME:
            _add_frames(builder, packet, frames)
    builder.add(partial(_decode_events, builder.path, group))
    builder.frames = frames.build()


def _iterate_packets(builder: Builder, offset: int, requested_source: int | None) -> Iterator[Packet]:
    end = builder.path.stat().st_size
    with builder.path.open("rb") as file:
        while offset + PACKET_HEADER.size <= end:
            file.seek(offset)
            kind, source, record_bytes, _, overflow, capacity, count, _ = PACKET_HEADER.unpack(
                file.read(PACKET_HEADER.size)
            )
            if not (kind or record_bytes or capacity):
                break  # zeros, where space was reserved and never written
            if kind < 0:
                raise InputError("holds compressed packets, which cannot be read; convert it with cAER or DV")
            is_valid_size = (
                record_bytes == 8 if kind <= POLARITY else record_bytes > (FRAME_HEADER.size if kind == FRAME else 0)
            )
            if not is_valid_size or not 0 <= count <= capacity:
                raise InputError(f"is damaged: the packet at byte {offset:,} has an impossible header")
            offset += PACKET_HEADER.size
            available_count = min(capacity, (end - offset) // record_bytes)
            if requested_source in (None, source):
                yield Packet(kind, offset, record_bytes, min(count, available_count), overflow << 31)
            offset += available_count * record_bytes
            if available_count < capacity:
                builder.add_warning("The file is truncated inside its last packet, whose complete records were kept.")
                return
    builder.warn_truncated(end - offset)


def _decode_events(path: Path, packets: list[Packet]) -> Events:
    return Events.join(decode_polarity(packet.read_body(path), packet.base_us) for packet in packets)


def _decode_triggers(body: bytes, base_us: int) -> Triggers:
    rows = [
        (base_us + t_us, *EDGES[data >> 1 & 127])
        for data, t_us in struct.iter_unpack("<Ii", body)
        if data & 1 and data >> 1 & 127 in EDGES
    ]
    return create_triggers(*np.array(rows, np.int64).reshape(-1, 3).T)


def _add_frames(builder: Builder, packet: Packet, frames: FrameList) -> None:
    for offset in range(packet.offset, packet.offset + packet.count * packet.record_bytes, packet.record_bytes):
        info, _, _, start_us, end_us, *_ = FRAME_HEADER.unpack(
            files.read_bytes(builder.path, offset, FRAME_HEADER.size)
        )
        if info & 1:
            if 1 <= (color_filter := info >> 4 & 15) <= len(COLOR_FILTERS):
                builder.bayer_pattern, builder.has_raw_frames = COLOR_FILTERS[color_filter - 1], True
            load = partial(_decode_frame, builder.path, offset, packet.record_bytes, builder.size)
            frames.add(load, packet.base_us + (start_us + end_us) // 2, max(end_us - start_us, 0))


def _decode_frame(path: Path, offset: int, record_bytes: int, size: tuple[int, int] | None) -> ImageArray:
    record = files.read_bytes(path, offset, record_bytes)
    info, *_, width, height, left, top = FRAME_HEADER.unpack_from(record)
    shape = (height, width, info >> 1 & 7)
    pixels = np.frombuffer(record, "<u2", height * width * shape[2], FRAME_HEADER.size).reshape(shape)
    return pad_roi(normalize_image(pixels), left, top, size)
