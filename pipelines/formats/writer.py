"""Writing the native recording file: HDF5, laid out as docs/formats.md describes."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.atomic import write_atomically
from ..core.limits import MAX_FRAMES, check_count, check_size
from ..core.pixel_formats import convert_to_uint16, is_in_unit_range
from ..errors import InputError, add_error_context
from ..events.recording import Recording
from .decoding.frames import normalize_image
from .decoding.values import convert_to_microseconds
from .hdf5_output import Hdf5Output
from .readers.native import COLUMNS, FORMAT_VERSION, MAX_WARNING_COUNT, STORED_WARNING_PREFIX, validate_exposures

CHUNK_ROWS = 1 << 16
DEFLATE = {"compression": "gzip", "compression_opts": 1, "shuffle": True}
"""The two filters that every HDF5 library has."""


def write_recording(recording: Recording, path: str | Path, progress: Callable[[float], None] | None = None) -> None:
    """Stream a recording to `path`, which appears only when complete. `progress` gets the fraction done.

    Float frames must be in 0..1, and are stored as uint16.
    """
    path = Path(path)
    report = progress or (lambda fraction: None)
    if path.is_dir():
        raise InputError(f"{path}: is a directory; specify a file name, such as events.h5")
    with add_error_context(recording.name):
        check_size(recording.width, recording.height)
        check_count(len(recording.frames), MAX_FRAMES, "frames")
        datasets = _collect_small_datasets(recording)
    event_fraction = 0.8 if len(recording.frames) else 1.0
    with write_atomically(path) as staged_path, Hdf5Output(staged_path) as output:
        _write_events(output, recording, lambda fraction: report(fraction * event_fraction))
        _write_frames(output, recording, lambda fraction: report(event_fraction + fraction * (1 - event_fraction)))
        with output.access() as file:
            file.attrs.update(_collect_attributes(recording))
            for name, values in datasets.items():
                file.create_dataset(name, data=values, **(DEFLATE if name.startswith("triggers/") else {}))
    report(1.0)


def _collect_attributes(recording: Recording) -> dict[str, Any]:
    attributes: dict[str, Any] = {"width": recording.width, "height": recording.height}
    if recording.bayer_pattern:
        attributes["bayer_pattern"] = recording.bayer_pattern
    if recording.notes:
        # HDF5 strings are UTF-8 without NUL, and a warning may quote a file name that is neither.
        warnings = (warning.removeprefix(STORED_WARNING_PREFIX).replace("\0", "") for warning in recording.notes)
        attributes["notes"] = [warning.encode(errors="replace").decode() for warning in dict.fromkeys(warnings)][
            :MAX_WARNING_COUNT
        ]
    return attributes | {"format_version": FORMAT_VERSION}


def _collect_small_datasets(recording: Recording) -> dict[str, NDArray[Any]]:
    frames, triggers, datasets = recording.frames, recording.triggers, dict[str, NDArray[Any]]()
    if len(frames):
        datasets["frame_t"] = convert_to_microseconds(frames.t_us)
        for name, values in (("exposure_us", frames.exposure_us), ("relative_exposure", frames.relative_exposure)):
            if values is not None:
                datasets[name] = validate_exposures(values, len(frames), name)
    if len(triggers):
        datasets |= {
            "triggers/t": triggers.t_us,
            "triggers/channel": triggers.channel,
            "triggers/level": triggers.level,
        }
    return datasets


class _Column:
    """A resizable dataset with directly written chunks, because HDF5 does not expose zlib's run-length strategy."""

    def __init__(self, file: Any, name: str, dtype: str) -> None:
        self._dataset = file.create_dataset(name, (0,), dtype, maxshape=(None,), chunks=(CHUNK_ROWS,), **DEFLATE)
        self._chunk = np.zeros(CHUNK_ROWS, dtype)
        self.row_count = 0

    def append(self, values: NDArray[Any]) -> None:
        while len(values):
            filled_rows = self.row_count % CHUNK_ROWS
            part, values = values[: CHUNK_ROWS - filled_rows], values[CHUNK_ROWS - filled_rows :]
            self._chunk[filled_rows : filled_rows + len(part)] = part
            self.row_count += len(part)
            if self.row_count % CHUNK_ROWS == 0:
                self._write_chunk()

    def close(self) -> None:
        if filled_rows := self.row_count % CHUNK_ROWS:
            self._chunk[filled_rows:] = 0
            self._write_chunk()
        self._dataset.id.close()

    def _write_chunk(self) -> None:
        shuffled = self._chunk.view(np.uint8).reshape(CHUNK_ROWS, -1).T.copy()
        compressor = zlib.compressobj(1, strategy=zlib.Z_RLE)
        compressed = compressor.compress(shuffled.data) + compressor.flush()
        self._dataset.resize((self.row_count,))
        self._dataset.id.write_direct_chunk(((self.row_count - 1) // CHUNK_ROWS * CHUNK_ROWS,), compressed)


def _write_events(output: Hdf5Output, recording: Recording, report: Callable[[float], None]) -> None:
    with output.access() as file:
        columns = [_Column(file, f"events/{name}", dtype) for name, dtype in COLUMNS.items()]
    for events in recording.iterate_chunks():
        arrays: list[NDArray[Any]] = [events.x, events.y, events.t_us, events.p]
        with output.access():
            for column, values in zip(columns, arrays, strict=True):
                column.append(values)
        report((int(events.t_us[-1]) - recording.start_us) / recording.duration_us)
    with output.access():
        for column in columns:
            column.close()
    if not columns[0].row_count and not len(recording.frames):
        raise InputError(f"{recording.name}: holds no events to write")


def _write_frames(output: Hdf5Output, recording: Recording, report: Callable[[float], None]) -> None:
    frame_count, stack = len(recording.frames), None
    for index, loaded in enumerate(recording.frames):
        with add_error_context(f"{recording.name}: frame {index}"):
            frame = _convert_frame(np.asarray(loaded))
        with output.access() as file:
            if stack is None:
                shape = frame.shape
                stack = file.create_dataset("frames", (frame_count, *shape), frame.dtype, chunks=(1, *shape), **DEFLATE)
            if (frame.shape, frame.dtype) != (shape, stack.dtype):
                raise InputError(f"{recording.name}: frame {index} differs from the first in size, color or depth")
            stack[index] = frame
            if index == frame_count - 1:
                stack.id.close()
        report((index + 1) / frame_count)


def _convert_frame(frame: NDArray[Any]) -> NDArray[Any]:
    """Convert `frame` to a sample type and shape that the native reader accepts."""
    if frame.dtype.kind == "f":
        minimum, maximum = float(frame.min()), float(frame.max())
        if not is_in_unit_range(minimum, maximum):
            raise InputError(
                f"its samples range from {minimum:g} to {maximum:g}, but a recording stores only 0 to 1; "
                "scale or tone-map the frames first"
            )
        frame = convert_to_uint16(frame)
    return normalize_image(frame)
