"""Validation of a job's output paths against its inputs and existing files, before any work."""

import os
import re
from collections.abc import Iterable, Sequence
from itertools import combinations
from pathlib import Path

from ..core.atomic import remove_orphaned_staging
from ..errors import InputError
from ..media.output_paths import FileFormat, Output, require_empty_directory
from .fingerprint import list_input_files

RECORDING = FileFormat("an EventFrames recording", (".h5", ".hdf5"), rb"\x89HDF\r\n\x1a\n", is_dataset_member=True)


def check_outputs(outputs: Sequence[Output], inputs: Iterable[Path], *, overwrite: bool = False) -> None:
    """Raise `InputError` unless writing `outputs` loses nothing but earlier results of the same format.

    No output may be an input, or another output. Replacing a recording requires `overwrite`.
    """
    for first, second in combinations(outputs, 2):
        paths = [Path(os.path.realpath(output.path).casefold()) for output in (first, second)]
        if paths[0].is_relative_to(paths[1]) or paths[1].is_relative_to(paths[0]):
            raise InputError(f"{second.path}: collides with the output {first.path}; each output needs its own path")
    input_paths = [path for path in inputs if os.path.exists(path)]  # noqa: PTH110 - never raises
    for output in outputs:
        if output.file_format is None:
            require_empty_directory(output.path)
        else:
            _check_file(output.path, output.file_format, input_paths, overwrite)
        directory = next(path for path in (output.path, *output.path.absolute().parents) if _is_parent(path, output))
        if not directory.is_dir() or not os.access(directory, os.W_OK | os.X_OK):
            raise InputError(f"{output.path}: cannot be written, because {directory} is not a writable directory")
        remove_orphaned_staging(directory)


def _is_parent(path: Path, output: Output) -> bool:
    """Whether `path` exists and would contain the staging directory of `output`."""
    return os.path.lexists(path) and (path is not output.path or output.file_format is None)


def _check_file(path: Path, file_format: FileFormat, input_paths: list[Path], overwrite: bool) -> None:
    if path.is_file():
        for input_path in input_paths:
            if not any(file.exists() and path.samefile(file) for file in list_input_files(input_path)):
                continue
            if not input_path.is_dir():
                raise InputError(f"{path}: is the input too; choose another name")
            if file_format.is_dataset_member or not overwrite:
                remedy = "choose another name" + ("" if file_format.is_dataset_member else ", or pass --overwrite")
                raise InputError(f"{path}: is a file of the input directory {input_path}; {remedy}")
    elif path.exists():
        kind = "a directory" if path.is_dir() else "not a regular file"
        raise InputError(f"{path}: is {kind}; the output must be a file ending in {file_format.suffixes[0]}")
    if path.suffix.lower() not in file_format.suffixes and (path.suffix or file_format is not RECORDING):
        raise InputError(f"{path}: the name of {file_format.name} must end in {' or '.join(file_format.suffixes)}")
    if not path.exists() or path.stat().st_size == 0:
        return
    if not _matches_format(path, file_format):
        raise InputError(f"{path}: exists and is not {file_format.name}, so it is not replaced; choose another name")
    if file_format is RECORDING and not overwrite:
        raise InputError(f"{path}: is an existing recording; pass --overwrite to replace it")


def _matches_format(path: Path, file_format: FileFormat) -> bool:
    with path.open("rb") as file:
        if not re.match(file_format.signature, file.read(4096)):
            return False
    if file_format is not RECORDING:
        return True
    # Cameras, datasets and model weights use HDF5 too.
    from ..errors import add_error_context
    from .decoding.h5 import Hdf5File, open_file
    from .readers import native

    with add_error_context(path), open_file(path) as hdf5_file:
        return native.matches_format(Hdf5File(path, hdf5_file))
