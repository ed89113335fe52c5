"""Truncation of video files, detected from the byte sizes that their containers declare.

FFmpeg ends a truncated stream as it ends a complete one, and a declared duration is only approximate.
"""

import os
from collections.abc import Callable
from typing import BinaryIO

_HEADER_BYTES = 16
_MAX_ELEMENT_COUNT = 1_000_000
_ASF_SIGNATURE = bytes.fromhex("3026b2758e66cf11")
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_ISO_BOX_TYPES = (b"ftyp", b"moov", b"mdat", b"moof", b"free", b"skip", b"wide", b"sidx", b"mfra", b"uuid", b"meta")


def detect_truncation(file: BinaryIO) -> bool:
    """Whether a Matroska, WebM, MP4, MOV, AVI, WMV or GIF file ends before its declared end. Rewinds `file`."""
    header, file_size = file.read(1 << 16), file.seek(0, os.SEEK_END)
    try:
        if header.startswith(b"\x1a\x45\xdf\xa3"):
            return _has_element_past_end(file, file_size, _parse_ebml_size)
        if header.startswith(b"RIFF"):
            return _has_element_past_end(file, file_size, _parse_riff_size)
        if header[4:8] in _ISO_BOX_TYPES:
            return _has_element_past_end(file, file_size, _parse_box_size)
        if header.startswith(_ASF_SIGNATURE) and (offset := header.find(_ASF_FILE_PROPERTIES)) > 0:
            return int.from_bytes(header[offset + 40 : offset + 48], "little") > file_size
        if header.startswith(b"GIF8"):
            file.seek(max(file_size - 256, 0))
            return not file.read().rstrip(b"\0\r\n").endswith(b";")
        return False
    finally:
        file.seek(0)


def _has_element_past_end(file: BinaryIO, file_size: int, parse_size: Callable[[bytes], int]) -> bool:
    """Skip from element to element. `parse_size` gives the distance to the next one, or 0 for unknown data."""
    offset = 0
    for _ in range(_MAX_ELEMENT_COUNT):
        file.seek(offset)
        size = parse_size(file.read(_HEADER_BYTES).ljust(_HEADER_BYTES, b"\0"))
        offset += size
        if size == 0 or offset >= file_size:
            break
    return offset > file_size


def _parse_ebml_size(header: bytes) -> int:
    """An element of unknown size, as a live recording has, is entered instead of skipped."""
    id_length = 9 - header[0].bit_length()
    if id_length > 4 or (size_length := 9 - header[id_length].bit_length()) > 8:
        return 0
    unknown_size = (1 << 7 * size_length) - 1
    size = int.from_bytes(header[id_length : id_length + size_length]) & unknown_size
    return id_length + size_length + (0 if size == unknown_size else size)


def _parse_riff_size(header: bytes) -> int:
    size = int.from_bytes(header[4:8], "little")
    return 8 + size if header.startswith(b"RIFF") and size != 0xFFFFFFFF else 0


def _parse_box_size(header: bytes) -> int:
    size = int.from_bytes(header[:4])
    if header[4:8] not in _ISO_BOX_TYPES:
        return 0
    return int.from_bytes(header[8:16]) if size == 1 else size
