"""Temporary storage for events that are expensive to decode again."""

import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import partial

import numpy as np

from ...errors import InputError
from ...events.recording import Events

IN_MEMORY_BYTES = 1 << 26
RECORD = np.dtype([("x", "u2"), ("y", "u2"), ("t_us", "i8"), ("p", "u1")])


class Spool:
    """In memory up to `IN_MEMORY_BYTES`, then an anonymous temporary file that is deleted with the last loader."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115 - closed by the finalizer
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def put(self, events: Events) -> Callable[[], Events]:
        records = np.rec.fromarrays([events.x, events.y, events.t_us, events.p], dtype=RECORD)
        with self._lock:
            try:
                offset = self._file.seek(0, 2)
                self._file.write(records.tobytes())
            except OSError as error:
                raise InputError(f"unpacking it into {tempfile.gettempdir()} failed ({error.strerror})") from error
        return partial(self._get, offset, records.nbytes)

    def _get(self, offset: int, size: int) -> Events:
        with self._lock:
            self._file.seek(offset)
            records = np.frombuffer(self._file.read(size), RECORD)
        return Events.cast(records["x"], records["y"], records["t_us"], records["p"])
