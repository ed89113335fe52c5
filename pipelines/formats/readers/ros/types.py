"""The topics and messages that all ROS containers yield."""

from collections.abc import Callable
from dataclasses import dataclass

from ...decoding import files

ZSTD = b"\x28\xb5\x2f\xfd"
TRUNCATED_WARNING = "The bag is truncated; its complete messages were kept."


@dataclass(frozen=True)
class Topic:
    name: str
    kind: str
    """The message type without its package, such as EventArray."""
    is_cdr: bool
    """Whether messages are serialized in ROS 2's CDR instead of ROS 1's format."""


Message = tuple[Topic, bytes]
MessageLoader = Callable[[], list[Message]]
WarningCallback = Callable[[str], None]


def create_topic(name: str, message_type: str, is_cdr: bool) -> Topic:
    return Topic(name, message_type.rpartition("/")[2], is_cdr)


def decompress_message(data: bytes) -> bytes:
    """Undo ROS 2's per-message compression. An uncompressed message starts with a zero byte."""
    return files.decompress_bytes(data, "zstd") if data.startswith(ZSTD) else data
