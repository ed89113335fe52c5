"""Detecting that an input file or directory has changed, without reading its contents."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from .decoding.files import get_file_version
from .readers.text import list_companion_files


def compute_fingerprint(path: str | Path) -> str:
    """A hex digest of the relative name, size and modification time of each file in `list_input_files(path)`.

    It is stable across processes and when the input is moved. Raises OSError if `path` does not exist.
    """
    path = Path(path)
    root = path if path.is_dir() else path.parent
    path.stat()
    digest = hashlib.sha256()
    for member in list_input_files(path):
        try:
            version = get_file_version(member)
        except OSError:  # A dangling link, or a listed frame that is missing.
            version = None
        name = "" if member == path else member.relative_to(root).as_posix()
        digest.update(ascii((name, version)).encode())
    return digest.hexdigest()


def list_input_files(path: str | Path) -> Iterator[Path]:
    """Every file that reading `path` may open, in a fixed order.

    For a directory, these are its non-hidden files at any depth. An events.txt includes images.txt and its frames.
    """
    path = Path(path)
    if not path.is_dir():
        yield path
        yield from list_companion_files(path)
        return
    visited = set()
    for name, subdirectories, files in os.walk(path, followlinks=True):
        directory = Path(name)
        # Datasets often link their image directories; `visited` breaks link cycles.
        if (resolved := directory.resolve()) in visited:
            subdirectories.clear()
            continue
        visited.add(resolved)
        subdirectories[:] = sorted(each for each in subdirectories if not each.startswith("."))
        yield from (directory / each for each in sorted(files) if not each.startswith("."))
