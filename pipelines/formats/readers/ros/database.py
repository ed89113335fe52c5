"""The SQLite container of ROS 2, in a separate module because some builds of Python have no sqlite3."""

import sqlite3
import struct
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import pairwise, takewhile
from pathlib import Path

from ....core.limits import check_buffer_size
from ....errors import InputError
from ...decoding import files
from .types import TRUNCATED_WARNING, Message, MessageLoader, Topic, WarningCallback, create_topic, decompress_message


def _connect(path: Path) -> sqlite3.Connection:
    """`immutable` keeps SQLite from making files beside it, and `writable_schema` lets it open a truncated file."""
    database = sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True)
    database.execute("PRAGMA writable_schema = ON")
    return database


def iterate_database_loaders(path: Path, warn: WarningCallback) -> Iterator[MessageLoader]:
    journal = path.with_name(f"{path.name}-wal")
    if journal.is_file() and journal.stat().st_size:
        warn(f"The bag was not closed: its last messages are in {journal.name} and were omitted.")
    with closing(_connect(path)) as database:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        if not {"topics", "messages"} <= tables:
            raise InputError("is an SQLite database, but not a ROS 2 bag")
        rows = database.execute("SELECT id, name, type FROM topics")
        topics = {row_id: create_topic(name, message_type, True) for row_id, name, message_type in rows}
        row_ids, size = [], 0
        for row_id, message_bytes in _iterate_message_sizes(database, _is_truncated(path), warn):
            row_ids.append(row_id)
            check_buffer_size(size := size + message_bytes)
            if size >= files.BLOCK_BYTES:
                yield partial(_load_messages, path, topics, row_ids[0], len(row_ids))
                row_ids, size = [], 0
        if row_ids:
            yield partial(_load_messages, path, topics, row_ids[0], len(row_ids))


def _is_truncated(path: Path) -> bool:
    page_bytes, page_count = struct.unpack(">H10xI", files.read_bytes(path, 16, 16))
    return bool(path.stat().st_size < (1 << 16 if page_bytes == 1 else page_bytes) * page_count)


def _iterate_message_sizes(
    database: sqlite3.Connection, is_truncated: bool, warn: WarningCallback
) -> Iterator[tuple[int, int]]:
    if not is_truncated:
        yield from database.execute("SELECT id, length(data) FROM messages ORDER BY id")
        return
    warn(TRUNCATED_WARNING)
    # Only a read shows that a message exists. The truncated page reads as zeros, so the last message is dropped.
    with suppress(sqlite3.DatabaseError):
        rows = database.execute("SELECT id, data FROM messages ORDER BY id")
        for (row_id, data), _ in pairwise(takewhile(lambda row: row[1], rows)):
            yield row_id, len(data)


def _load_messages(path: Path, topics: dict[int, Topic], first: int, count: int) -> list[Message]:
    with closing(_connect(path)) as database:
        rows = database.execute("SELECT topic_id, data FROM messages WHERE id >= ? ORDER BY id LIMIT ?", (first, count))
        return [(topics[row_id], decompress_message(data)) for row_id, data in rows]
