"""MATLAB's level 5 MAT-files: numeric arrays at the top level or in scalar structs. Version 7.3 is HDF5.

`scipy.io.loadmat` is not used: a damaged type code crashes the process, and it loads every variable into memory.
"""

import math
import struct
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ...core.limits import check_count, check_unpacked_size
from ...errors import InputError
from ..decoding.builder import Builder
from ..decoding.containers import Container, add_container
from ..decoding.files import BLOCK_BYTES, Probe, read_bytes
from ..decoding.spool import IN_MEMORY_BYTES

SUFFIXES = (".mat",)
HEADER_BYTES = 128
BYTE_ORDERS = {b"\0\1IM": "<", b"\1\0MI": ">"}
"""By the last four bytes of the header: the version and the endian indicator."""
MATRIX, COMPRESSED = 14, 15
DTYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
TEXT_DTYPES = DTYPES | {16: "u1", 17: "u2", 18: "u4"}
STRUCT_CLASS, CHAR_CLASS, NUMERIC_CLASSES = 2, 4, range(6, 16)
COMPLEX_FLAG = 0x800
MAX_DEPTH = 16
MAX_ARRAYS = 100_000
TRUNCATED = "is damaged or truncated: a variable is shorter than its header says"
Buffer = NDArray[np.uint8]


def matches_format(probe: Probe) -> bool:
    return probe.head[HEADER_BYTES - 4 : HEADER_BYTES] in BYTE_ORDERS and all(probe.head[:4])


def read(builder: Builder) -> None:
    builder.format = "MATLAB level 5"
    byte_order = BYTE_ORDERS[read_bytes(builder.path, HEADER_BYTES - 4, 4)]
    arrays: dict[str, NDArray[Any]] = {}
    for element_type, body in _split_elements(_unpack_variables(builder.path, byte_order), byte_order):
        if element_type == MATRIX:
            _add_matrix(arrays, body, byte_order, ())
    add_container(builder, Container(list(arrays), arrays.__getitem__))


def _unpack_variables(path: Path, byte_order: str) -> Buffer:
    """The file's elements without compression: in memory, or mapped from a temporary file if they are large."""
    with path.open("rb") as file, tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES) as unpacked:
        file.seek(HEADER_BYTES)
        while len(tag := file.read(8)) == 8:
            element_type, size = struct.unpack(f"{byte_order}II", tag)
            parts = _read_parts(file, size)
            if element_type == COMPRESSED:
                parts = _decompress_parts(parts)
            else:
                unpacked.write(tag)
            for part in parts:
                check_unpacked_size(unpacked.tell() + len(part))
                unpacked.write(part)
            unpacked.write(bytes(-unpacked.tell() % 8))
        size = unpacked.tell()
        unpacked.seek(0)
        if size <= IN_MEMORY_BYTES:
            return np.frombuffer(unpacked.read(), np.uint8)
        return np.asarray(np.memmap(unpacked, np.uint8, "r", shape=(size,)))


def _read_parts(file: IO[bytes], size: int) -> Iterator[bytes]:
    while size:
        if not (part := file.read(min(size, BLOCK_BYTES))):
            raise InputError(TRUNCATED)
        size -= len(part)
        yield part


def _decompress_parts(parts: Iterator[bytes]) -> Iterator[bytes]:
    decompressor = zlib.decompressobj()
    for part in parts:
        while part and not decompressor.eof:
            yield decompressor.decompress(part, BLOCK_BYTES)
            part = decompressor.unconsumed_tail
    yield decompressor.flush()


def _split_elements(data: Buffer, byte_order: str) -> Iterator[tuple[int, Buffer]]:
    """The type and body of each element. One of up to 4 bytes is stored inside its 8-byte tag."""
    offset = 0
    while offset + 8 <= len(data):
        element_type, size = struct.unpack_from(f"{byte_order}II", data.data, offset)
        start = offset + 8
        if element_type >> 16:
            element_type, size, start = element_type & 0xFFFF, element_type >> 16, offset + 4
        if start + size > len(data):
            raise InputError(TRUNCATED)
        yield element_type, data[start : start + size]
        offset = -(-(start + size) // 8) * 8


def _add_matrix(arrays: dict[str, NDArray[Any]], data: Buffer, byte_order: str, field_path: tuple[str, ...]) -> None:
    """Add a numeric or character array, or the fields of a scalar struct. Other classes are skipped."""
    if not len(data) or len(field_path) > MAX_DEPTH:
        return
    elements = _split_elements(data, byte_order)

    def read_values(dtypes: dict[int, str] = DTYPES) -> NDArray[Any]:
        element_type, body = next(elements, (0, data))
        if element_type not in dtypes:
            raise InputError(f"is damaged: a variable has the invalid data type {element_type}")
        return body.view(byte_order + dtypes[element_type])

    flags = int(read_values()[0])
    array_class = flags & 0xFF
    if array_class not in (STRUCT_CLASS, CHAR_CLASS, *NUMERIC_CLASSES) or flags & COMPLEX_FLAG:
        return
    shape = tuple(map(int, read_values()[:32]))
    variable_name = _decode_name(read_values(TEXT_DTYPES))
    field_path = field_path or (variable_name,)
    if array_class == CHAR_CLASS:
        arrays["/".join(field_path)] = read_values(TEXT_DTYPES).astype(np.uint16)
    elif array_class != STRUCT_CLASS:
        arrays["/".join(field_path)] = read_values().reshape(shape, order="F")
    elif math.prod(shape) == 1:
        name_bytes = max(int(read_values()[0]), 1)
        for name, (_, body) in zip(read_values(TEXT_DTYPES).reshape(-1, name_bytes), elements, strict=False):
            _add_matrix(arrays, body, byte_order, (*field_path, _decode_name(name)))
    check_count(len(arrays), MAX_ARRAYS, "arrays")


def _decode_name(characters: NDArray[Any]) -> str:
    return characters[:256].tobytes().partition(b"\0")[0].decode(errors="replace")
