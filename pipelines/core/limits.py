"""Size limits, checked before any allocation."""

from ..errors import InputError

MAX_IMAGE_SIZE = 8192
"""The maximum width or height of a sensor or frame, in pixels."""
MAX_FRAMES = 1_000_000
MAX_TRIGGERS = 50_000_000
MAX_BUFFER_BYTES = 1 << 29
"""The maximum decompressed size of a packet, chunk or header, which is loaded into one buffer."""
MAX_UNPACKED_BYTES = 1 << 38
"""The maximum decompressed size of an archive member or HDF5 dataset."""
MAX_TIME_US = 1 << 62


def check_size(width: int, height: int) -> tuple[int, int]:
    if not (0 < width <= MAX_IMAGE_SIZE and 0 < height <= MAX_IMAGE_SIZE):
        raise InputError(
            f"a size of {width}×{height} is invalid; width and height must be 1 to {MAX_IMAGE_SIZE} pixels"
        )
    return int(width), int(height)


def check_count(count: int, limit: int, label: str) -> None:
    if count > limit:
        raise InputError(f"{count:,} {label} exceed the limit of {limit:,}")


def check_buffer_size(size_bytes: int) -> None:
    check_count(size_bytes, MAX_BUFFER_BYTES, "bytes in one buffer")


def check_unpacked_size(size_bytes: int) -> None:
    check_count(size_bytes, MAX_UNPACKED_BYTES, "unpacked bytes")
