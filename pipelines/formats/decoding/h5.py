"""Guarded access to an HDF5 file, which is open only while it is being read."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.limits import check_buffer_size, check_unpacked_size
from ...errors import InputError
from .containers import Container

ECF_FILTER = 0x8ECF
"""Prophesee's event codec, which `readers.ecf` decodes."""


def open_file(path: Path) -> Any:
    import h5py

    return h5py.File(path, "r")


@dataclass(frozen=True)
class Dataset:
    """Sliced like an array. It reopens the file for each read."""

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunk_rows: int
    filters: tuple[int, ...]

    def __getitem__(self, index: Any) -> NDArray[Any]:
        with open_file(self.path) as file:
            return np.asarray(file[self.name][index])

    def read_all(self) -> NDArray[Any]:
        check_buffer_size(math.prod(self.shape) * self.dtype.itemsize)
        return self[()]


class Hdf5File:
    """The groups and datasets of an open file. Links, which may lead to other files, are not followed."""

    def __init__(self, path: Path, file: Any) -> None:
        self._path, self._file = path, file
        self.names: dict[str, None] = {}
        file.visit(self.names.setdefault)

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def is_dataset(self, name: str) -> bool:
        return name in self and hasattr(self._file[name], "dtype")

    @cached_property
    def container(self) -> Container:
        """Its datasets and attributes. MATLAB keeps the contents of cell arrays under #refs#."""
        names = [name for name in self.names if not name.startswith("#") and self.is_dataset(name)]
        return Container(names, self.__getitem__, self._get_attributes)

    def _get_attributes(self, name: str) -> Any:
        return self._file[name or "/"].attrs if not name or name in self else {}

    def get_attribute(self, key: str, name: str = "/") -> Any:
        value = self._file[name].attrs.get(key)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def __getitem__(self, name: str) -> Dataset:
        if not self.is_dataset(name):
            raise InputError(f"has no dataset {name} (links are not followed)")
        dataset = self._file[name]
        if dataset.is_virtual or dataset.external:
            raise InputError(f"keeps {name} in other files, which are not opened")
        check_unpacked_size(dataset.nbytes)
        properties = dataset.id.get_create_plist()
        filters = tuple(properties.get_filter(number)[0] for number in range(properties.get_nfilters()))
        for code in filters:
            _require_filter(name, code)
        if dataset.chunks:
            check_buffer_size(math.prod(dataset.chunks) * dataset.dtype.itemsize)
            chunk_count = math.prod(
                -(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True)
            )
            is_complete = dataset.id.get_num_chunks() >= chunk_count
        else:
            is_complete = dataset.id.get_storage_size() >= dataset.nbytes
        if not is_complete:
            # HDF5 would fill the missing part with zeros, up to any declared size.
            raise InputError(f"is incomplete: part of {name} was never written")
        # Events run along the longer axis of a (1, N) or (4, N) dataset.
        chunk_rows = dataset.chunks[int(np.argmax(dataset.shape))] if dataset.chunks else 1
        return Dataset(self._path, name, dataset.shape, dataset.dtype, chunk_rows, filters)


def _require_filter(name: str, code: int) -> None:
    """Raise InputError for an unavailable filter, which HDF5 itself reports as a missing directory."""
    import h5py

    # `filter_avail` searches HDF5's plugin directory, so the built-in filters are checked first.
    if code in (h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_LZF, ECF_FILTER):
        return
    import hdf5plugin  # noqa: F401 - importing it registers Blosc, Zstandard and others

    if not h5py.h5z.filter_avail(code):
        raise InputError(f"{name} is compressed with HDF5 filter {code}, which neither h5py nor hdf5plugin provides")
