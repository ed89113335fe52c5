"""The ROS messages that hold events and frames. Arrays are viewed without copying, not deserialized item by item."""

import struct
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ....errors import InputError
from ....events.recording import BAYER_PATTERNS, Events, Triggers
from ...decoding.builder import create_triggers
from ...decoding.frames import ImageArray, normalize_image
from ...decoding.values import convert_to_microseconds
from ..caer import decode_polarity

PACKED_EVENT = np.dtype([("x", "<u2"), ("y", "<u2"), ("s", "<u4"), ("ns", "<u4"), ("p", "u1")])
ALIGNED_EVENT = np.dtype(
    {"names": ["x", "y", "s", "ns", "p"], "formats": ["<u2", "<u2", "<u4", "<u4", "u1"], "offsets": [1, 3, 7, 11, 15]}
)
"""In CDR, counted from the end of the event before: x and y move up into its padding."""
IMAGE_ENCODINGS = {
    "mono8": (1, 1),
    "8UC1": (1, 1),
    "mono16": (2, 1),
    "16UC1": (2, 1),
    "rgb8": (1, 3),
    "bgr8": (1, 3),
    "rgba8": (1, 4),
    "bgra8": (1, 4),
    "rgb16": (2, 3),
    "bgr16": (2, 3),
} | {f"bayer_{pattern.lower()}{8 * depth}": (depth, 1) for pattern in BAYER_PATTERNS for depth in (1, 2)}
"""Bytes per sample and channel count, by encoding."""


class MessageReader:
    """Reads a message's fields in order, after the header, height and width common to all supported types."""

    def __init__(self, data: bytes, is_cdr: bool) -> None:
        if is_cdr and data[:2] != b"\0\1":
            raise InputError("has a message that is damaged or not in little-endian CDR")
        self._data, self._position, self.is_cdr = memoryview(data)[4 if is_cdr else 0 :], 0 if is_cdr else 4, is_cdr
        self.timestamp_us = (self.read_uint("I") * 10**9 + self.read_uint("I") + 500) // 1000
        self.read_prefixed()
        self.height, self.width = self.read_uint("I"), self.read_uint("I")

    def read_uint(self, code: str) -> int:
        size = struct.calcsize(code)
        if self.is_cdr:
            self._position += -self._position % size
        return int.from_bytes(self.read_bytes(size), "little")

    def read_bytes(self, size: int) -> memoryview:
        self._position += size
        if self._position > len(self._data):
            raise InputError("is damaged: a message is shorter than its contents")
        return self._data[self._position - size : self._position]

    def read_prefixed(self) -> memoryview:
        return self.read_bytes(self.read_uint("I"))

    def read_string(self) -> str:
        return bytes(self.read_prefixed()).rstrip(b"\0").decode(errors="replace")


def decode_event_array(fields: MessageReader) -> Events:
    """dvs_msgs/EventArray, and its copies in Prophesee's and iniVation's packages."""
    count = fields.read_uint("I")
    if fields.is_cdr and count:
        data = bytes(fields.read_bytes(16 * count - 3))
        records = np.frombuffer(b"\0" + data[:4] + b"\0\0" + data[4:], ALIGNED_EVENT)
    else:
        records = np.frombuffer(fields.read_bytes(PACKED_EVENT.itemsize * count), PACKED_EVENT)
    t_us = convert_to_microseconds(records["s"].astype(np.int64) * 10**9 + records["ns"], "ns")
    return Events.cast(records["x"], records["y"], t_us, records["p"] != 0)


@dataclass(frozen=True)
class Packet:
    """event_camera_msgs/EventPacket."""

    base_us: int
    encoding: str
    data: memoryview

    @classmethod
    def create(cls, fields: MessageReader) -> "Packet":
        _, base_ns, encoding, big_endian = (
            fields.read_uint("Q"),
            fields.read_uint("Q"),
            fields.read_string(),
            fields.read_uint("B"),
        )
        if big_endian:
            raise InputError("holds big-endian event packets, which cannot be read")
        return cls((base_ns + 500) // 1000, encoding, fields.read_prefixed())

    def decode_events(self) -> Events:
        """Decode a packet of a stateless encoding."""
        if self.encoding == "libcaer":
            events = decode_polarity(self.data, 0)
            # The 31-bit clock may wrap inside a packet.
            wrapped = events.t_us < events.t_us[:1] - (1 << 30)
            return Events(events.x, events.y, events.t_us + self.base_us + wrapped * (1 << 31), events.p)
        if self.encoding == "libcaer_cmp":
            return _decode_compressed_caer(np.frombuffer(self.data, "<u2").astype(np.int64), self.base_us)
        if self.encoding == "mono":
            step_ns, address = np.frombuffer(self.data, "<u4").reshape(-1, 2).T
            t_us = self.base_us + convert_to_microseconds(step_ns, "ns")
            return Events.cast(address & 0xFFFF, address >> 16 & 0x7FFF, t_us, address >> 31)
        raise InputError(f"holds events in the unknown encoding {self.encoding[:20]!r}")

    def decode_triggers(self) -> Triggers:
        step_ns, rest = np.frombuffer(self.data, "<u4").reshape(-1, 2).T
        return create_triggers(self.base_us + convert_to_microseconds(step_ns, "ns"), 0, rest >> 31)


def _decode_compressed_caer(words: NDArray[np.int64], base_us: int) -> Events:
    """Decode a transposed EVT 3.0: a column word, then single rows or vectors of eight rows."""
    time_high, time_low, column, row, vector_base, vector = range(6)
    kind, value = words >> 12, words & 0xFFF

    def find_latest(word_kind: int) -> NDArray[np.int64]:
        """For each word, the index of the latest word of `word_kind`, or -1."""
        return np.maximum.accumulate(np.where(kind == word_kind, np.arange(len(words)), -1))

    values, vector_counts = np.append(value, 0), np.append(np.cumsum(kind == vector), 0)
    masks = np.where(kind == vector, value & 0xFF, kind == row).astype(np.uint8)
    index, bit = np.nonzero(np.unpackbits(masks[:, None], axis=1, bitorder="little"))
    source = np.where(kind[index] == row, index, find_latest(vector_base)[index])
    advance = 8 * np.maximum(vector_counts[index] - vector_counts[source] - 1, 0)
    y = np.minimum((values[source] & 0x7FF) + advance + bit, 0xFFFF)
    t_us = base_us + (values[find_latest(time_high)[index]] << 12 | values[find_latest(time_low)[index]])
    return Events.cast(values[find_latest(column)[index]] & 0x7FF, y, t_us, values[source] >> 11)


def decode_image(fields: MessageReader) -> ImageArray:
    """sensor_msgs/Image."""
    encoding, big_endian, step = fields.read_string(), fields.read_uint("B"), fields.read_uint("I")
    depth, channels = IMAGE_ENCODINGS[encoding]
    rows = np.frombuffer(fields.read_prefixed(), np.uint8).reshape(fields.height, step)[
        :, : fields.width * channels * depth
    ]
    pixels = rows.copy().view(f"{'>' if big_endian else '<'}u{depth}").reshape(fields.height, fields.width, channels)
    return normalize_image(pixels, bgr=encoding.startswith("bgr"))
