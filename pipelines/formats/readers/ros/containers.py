"""The three containers of ROS recordings, each as a sequence of reusable message loaders.

They are scanned sequentially, without their indexes, because a truncated recording has none.
"""

import io
import struct
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO

from ....errors import InputError
from ...decoding import files
from .types import TRUNCATED_WARNING, Message, MessageLoader, Topic, WarningCallback, create_topic, decompress_message

BAG, MCAP, SQLITE = b"#ROSBAG V2.0\n", b"\x89MCAP0\r\n", b"SQLite format 3\0"


def iterate_loaders(path: Path, warn: WarningCallback) -> Iterator[MessageLoader]:
    """Yield the loaders. Call them in order the first time, because an earlier one may declare a topic."""
    head = files.read_bytes(path, 0, len(SQLITE))
    if head.startswith(BAG):
        return _Bag().iterate_loaders(path, len(BAG), warn)
    if head.startswith(MCAP):
        return _Mcap().iterate_loaders(path, len(MCAP), warn)
    if head == SQLITE:
        from .database import iterate_database_loaders

        return iterate_database_loaders(path, warn)
    raise InputError(f"{path.name} is not a ROS 1 bag of version 2.0, an MCAP file or a ROS 2 database")


def _read_uint(file: IO[bytes], size: int) -> int:
    return int.from_bytes(file.read(size), "little")


def _read_prefixed(file: IO[bytes], length_bytes: int = 4) -> bytes:
    """Read a length-prefixed field, which may be truncated."""
    return file.read(min(_read_uint(file, length_bytes), 1 << 40))


class _RecordFile(ABC):
    """A sequence of records, some of which are chunks of further records."""

    def __init__(self) -> None:
        self.topics: dict[int, Topic] = {}

    @abstractmethod
    def find_record_end(self, file: IO[bytes]) -> tuple[int, bool]:
        """Return the declared end of the record at the file's position, and whether it is the last one."""

    @abstractmethod
    def parse_record(self, record: IO[bytes], is_complete: bool, is_nested: bool) -> list[Message]:
        """Return the messages in `record`. A record that declares a topic adds it to `topics`."""

    def iterate_loaders(self, path: Path, start: int, warn: WarningCallback) -> Iterator[MessageLoader]:
        size, position, is_closed = path.stat().st_size, start, False
        with path.open("rb") as file:
            while position < size and not is_closed:
                file.seek(position)
                position, is_closed = self.find_record_end(file)
                if is_closed or position >= size or position - start >= files.BLOCK_BYTES:
                    yield partial(self._load, path, start, min(position, size) - start)
                    start = position
        if not is_closed or position > size:
            warn(TRUNCATED_WARNING)

    def _load(self, path: Path, start: int, size: int) -> list[Message]:
        return self.parse_records(files.read_bytes(path, start, size), is_nested=False)

    def parse_records(self, data: bytes, is_nested: bool) -> list[Message]:
        file, start, messages = io.BytesIO(data), 0, []
        while start < len(data):
            file.seek(start)
            end, _ = self.find_record_end(file)
            messages += self.parse_record(io.BytesIO(data[start:end]), end <= len(data), is_nested)
            start = end
        return messages

    def parse_chunk(self, data: bytes, compression: str, is_complete: bool) -> list[Message]:
        """Return the messages in a chunk. A truncated chunk yields its complete records unless it is compressed."""
        if not data or (not is_complete and compression not in ("", "none")):
            return []
        return self.parse_records(files.decompress_bytes(data, compression), is_nested=True)


class _Bag(_RecordFile):
    MESSAGE, CHUNK, CHUNK_INFO, CONNECTION = b"\2", b"\5", b"\6", b"\7"
    MAX_HEADER = 1 << 16

    @staticmethod
    def _parse_fields(header: bytes) -> dict[bytes, bytes]:
        file, fields = io.BytesIO(header), {}
        while field := _read_prefixed(file):
            key, _, value = field.partition(b"=")
            fields[key] = value
        return fields

    def find_record_end(self, file: IO[bytes]) -> tuple[int, bool]:
        start, header_bytes = file.tell(), _read_uint(file, 4)
        if not 0 < header_bytes <= self.MAX_HEADER:
            return 1 << 62, False  # an incomplete record at the end of the file
        is_last = self._parse_fields(file.read(header_bytes)).get(b"op") == self.CHUNK_INFO
        return start + 8 + header_bytes + _read_uint(file, 4), is_last

    def parse_record(self, record: IO[bytes], is_complete: bool, is_nested: bool) -> list[Message]:
        fields, data = self._parse_fields(_read_prefixed(record)), _read_prefixed(record)
        operation, connection = fields.get(b"op"), int.from_bytes(fields.get(b"conn", b""), "little")
        if operation == self.CHUNK and not is_nested:
            return self.parse_chunk(data, fields.get(b"compression", b"").decode(), is_complete)
        if is_complete and operation == self.CONNECTION:
            message_type = self._parse_fields(data)[b"type"].decode()
            self.topics[connection] = create_topic(fields[b"topic"].decode(), message_type, is_cdr=False)
        return [(self.topics[connection], data)] if is_complete and operation == self.MESSAGE else []


class _Mcap(_RecordFile):
    SCHEMA, CHANNEL, MESSAGE, CHUNK, DATA_END, FOOTER = 3, 4, 5, 6, 15, 2

    def __init__(self) -> None:
        super().__init__()
        self._types: dict[int, str] = {}

    def find_record_end(self, file: IO[bytes]) -> tuple[int, bool]:
        start, operation = file.tell(), _read_uint(file, 1)
        return start + 9 + _read_uint(file, 8) if operation else 1 << 62, operation in (self.DATA_END, self.FOOTER)

    def parse_record(self, record: IO[bytes], is_complete: bool, is_nested: bool) -> list[Message]:
        operation = _read_uint(record, 1)
        record.read(8)
        if operation == self.CHUNK and not is_nested:
            record.read(24)
            checksum, compression = _read_uint(record, 4), _read_prefixed(record).decode()
            data = _read_prefixed(record, 8)
            if is_complete:
                data, compression = files.decompress_bytes(data, compression), ""
                if checksum and zlib.crc32(data) != checksum:
                    raise InputError("is damaged: a chunk fails its checksum")
            return self.parse_chunk(data, compression, is_complete)
        number = _read_uint(record, 2)
        if is_complete and operation == self.SCHEMA:
            self._types[number] = _read_prefixed(record).decode()
        elif is_complete and operation == self.CHANNEL:
            message_type = self._types.get(_read_uint(record, 2), "")
            name, encoding = _read_prefixed(record), _read_prefixed(record)
            is_supported = encoding in (b"cdr", b"ros1")
            self.topics[number] = create_topic(name.decode(), message_type if is_supported else "", encoding == b"cdr")
        elif is_complete and operation == self.MESSAGE:
            return [(self.topics[number], decompress_message(record.read()[struct.calcsize("<IQQ") :]))]
        return []
