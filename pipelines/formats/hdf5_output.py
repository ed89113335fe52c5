"""An HDF5 file for writing, whose I/O errors are raised in Python and never inside the HDF5 library.

After a failed write, HDF5 cannot close the file: h5py ignores the error in a finalizer, and the process later crashes.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..core.atomic import defer_signals


class _ErrorRecordingFile(io.FileIO):
    """Reports every write as complete, and keeps the first error."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        remaining = memoryview(data).cast("B")
        byte_count = len(remaining)
        try:
            while remaining and not self.error:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self.error = error.with_traceback(None)
        return byte_count

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return size or 0


class Hdf5Output:
    """Every h5py call must be inside `access`."""

    def __init__(self, path: Path) -> None:
        self._stream = _ErrorRecordingFile(path, "w+")
        self._file: Any = None

    def __enter__(self) -> "Hdf5Output":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with defer_signals(), self._stream:
            if self._file is not None:
                self._file.close()
        if self._stream.error and error_type is None:
            raise self._stream.error

    @contextmanager
    def access(self) -> Iterator[Any]:
        """Yield the `h5py.File`. A write error or a signal during the block is raised at its end."""
        import h5py

        with defer_signals():
            if self._file is None:
                self._file = h5py.File(self._stream, "w")
            try:
                yield self._file
            finally:
                if self._stream.error:
                    raise self._stream.error
