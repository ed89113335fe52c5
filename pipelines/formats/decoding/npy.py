"""NumPy's .npy and .npz files, read without unpickling and without trusting the sizes that they declare."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import NDArray

from ...core.limits import check_unpacked_size
from ...errors import InputError
from .files import VersionedFile
from .spool import IN_MEMORY_BYTES

MAGIC = b"\x93NUMPY"


@dataclass(frozen=True)
class NpyFile:
    """Sliced like an array. It maps the file anew for each read."""

    file: VersionedFile
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    order: Literal["C", "F"]

    @classmethod
    def open(cls, path: Path) -> "NpyFile":
        with path.open("rb") as file:
            shape, dtype, order = _read_header(file)
            return cls(VersionedFile.create(path), file.tell(), shape, dtype, order)

    def trim_to_complete_rows(self) -> "NpyFile":
        """Reduce the shape of a truncated file to its complete rows."""
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        if self.order == "F" or not self.shape or not row_bytes:
            return self
        row_count = min(self.shape[0], (self.file.version[0] - self.offset) // row_bytes)
        return replace(self, shape=(row_count, *self.shape[1:]))

    def __getitem__(self, index: Any) -> NDArray[Any]:
        path = self.file.verify_path()
        if self.offset + math.prod(self.shape) * self.dtype.itemsize > self.file.version[0]:
            raise InputError(f"{path.name} is truncated: it is shorter than its header says")
        if not math.prod(self.shape):
            return np.asarray(np.empty(self.shape, self.dtype)[index])
        return np.array(np.memmap(path, self.dtype, "r", self.offset, self.shape, self.order)[index])


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any], Literal["C", "F"]]:
    version = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, is_fortran_order, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError("holds pickled Python objects, which are never loaded; save plain arrays")
    return shape, dtype, "F" if is_fortran_order else "C"


def list_npz_names(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def read_npz(path: Path, names: Iterable[str]) -> list[NDArray[Any]]:
    """Large arrays are unpacked into anonymous temporary files and mapped from there."""
    with zipfile.ZipFile(path) as archive:
        return [_read_member(archive, archive.getinfo(f"{name}.npy")) for name in names]


def _read_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> NDArray[Any]:
    check_unpacked_size(info.file_size)
    with archive.open(info) as file:
        shape, dtype, order = _read_header(file)
        size = math.prod(shape) * dtype.itemsize
        if size > info.file_size - file.tell():
            raise InputError(f"is damaged: {info.filename} is shorter than its header says")
        if size <= IN_MEMORY_BYTES:
            return np.frombuffer(file.read(size), dtype).reshape(shape, order=order)
        with tempfile.TemporaryFile() as unpacked:
            shutil.copyfileobj(file, unpacked)
            unpacked.flush()
            return np.memmap(unpacked, dtype, "r", 0, shape, order)
