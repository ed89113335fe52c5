"""The subset of FlatBuffers that AEDAT 4 uses: scalars and vectors of a table."""

import struct
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ...errors import InputError


class Table:
    def __init__(self, data: bytes, start: int) -> None:
        """Open the table referenced by the offset at position `start`."""
        self._data = data
        self._start = start + self._read_integer("<I", start)
        self._vtable = self._start - self._read_integer("<i", self._start)

    def _read_integer(self, code: str, position: int) -> int:
        if not 0 <= position <= len(self._data) - struct.calcsize(code):
            raise InputError("is damaged: a packet points outside itself")
        return int(struct.unpack_from(code, self._data, position)[0])

    def _find_field(self, field: int) -> int | None:
        slot = 4 + 2 * field
        offset = self._read_integer("<H", self._vtable + slot) if slot < self._read_integer("<H", self._vtable) else 0
        return self._start + offset if offset else None

    def read_scalar(self, field: int, code: str, default: int = 0) -> int:
        position = self._find_field(field)
        return default if position is None else self._read_integer(code, position)

    def _find_vector(self, field: int) -> tuple[int, int]:
        """Return the offset and the item count of a vector."""
        if (position := self._find_field(field)) is None:
            return 0, 0
        position += self._read_integer("<I", position)
        return position + 4, self._read_integer("<I", position)

    def read_array(self, field: int, dtype: DTypeLike) -> NDArray[Any]:
        start, count = self._find_vector(field)
        return np.frombuffer(self._data, dtype, count, start)

    def read_tables(self, field: int) -> list["Table"]:
        start, count = self._find_vector(field)
        return [Table(self._data, start + 4 * index) for index in range(count)]
