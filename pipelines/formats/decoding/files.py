"""File access that keeps no handle open between reads."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from ...core.limits import check_buffer_size
from ...errors import InputError

BLOCK_BYTES = 1 << 20
"""The approximate size of a decoded block. Reading a window decodes at least one block."""
BLOCK_ROWS = 1 << 18
"""The block size for formats with fixed-size records or rows."""
CHANGED_MESSAGE = "has changed since it was opened; open it again"


@dataclass(frozen=True)
class Probe:
    """The input of `matches_format`: a path and its first bytes. A directory's `head` is empty."""

    path: Path
    head: bytes

    def contains(self, *names: str) -> bool:
        """Whether the path is a directory that contains all of `names`."""
        return not self.head and all((self.path / name).exists() for name in names)


@dataclass(frozen=True)
class VersionedFile:
    """A file that is read again later, with its size and modification time from when it was indexed."""

    path: Path
    version: tuple[int, int]

    @classmethod
    def create(cls, path: Path) -> "VersionedFile":
        return cls(path, get_file_version(path))

    def verify_path(self) -> Path:
        """The path, or InputError if the file has changed."""
        if get_file_version(self.path) != self.version:
            raise InputError(CHANGED_MESSAGE)
        return self.path


def get_file_version(path: Path) -> tuple[int, int]:
    """The size in bytes and the modification time in nanoseconds."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def read_bytes(path: Path, offset: int, size: int) -> bytes:
    """Read up to `size` bytes. `size` is clamped first, because Python allocates it before reading."""
    with path.open("rb") as file:
        check_buffer_size(size := max(min(size, file.seek(0, io.SEEK_END) - offset), 0))
        file.seek(offset)
        return file.read(size)


def decompress_bytes(data: bytes | memoryview, compression: str) -> bytes:
    """Decompress incrementally under the buffer limit, since a stream's declared size cannot be trusted."""
    compressed = io.BytesIO(data)
    stream: IO[bytes] | Any
    if compression == "lz4":
        import lz4.frame

        stream = lz4.frame.open(compressed)
    elif compression == "zstd":
        import zstandard

        stream = zstandard.ZstdDecompressor().stream_reader(compressed)
    elif compression == "bz2":
        import bz2

        stream = bz2.open(compressed)  # noqa: SIM115 - closed below
    elif compression in ("", "none"):
        return bytes(data)
    else:
        raise InputError(f"uses the unknown compression {compression[:20]!r}")
    parts, size = [], 0
    with stream:
        while part := stream.read(1 << 18):
            parts.append(part)
            size += len(part)
            check_buffer_size(size)
    return b"".join(parts)


def resolve_child_path(directory: Path, relative_path: str | Path) -> Path:
    """Join `relative_path` to `directory`, rejecting path traversal."""
    path = Path(str(relative_path).replace("\\", "/"))
    if path.anchor or ".." in path.parts or ":" in str(path):
        raise InputError(f"refers to {relative_path}, which is outside its directory")
    return directory / path
