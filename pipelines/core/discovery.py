"""File listing and recursive search by name."""

import os
import re
from collections.abc import Callable, Container, Iterable, Iterator
from pathlib import Path

IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}


def find_files(
    root: Path, suffixes: Iterable[str], is_leaf_directory: Callable[[Path], bool] = lambda directory: False
) -> Iterator[Path]:
    """Yield, in name order, the non-hidden files with `suffixes` and the leaf directories below `root`."""
    suffixes = tuple(suffixes)
    for name, subdirectories, files in os.walk(root):
        directory = Path(name)
        subdirectories[:] = sorted(each for each in subdirectories if not each.startswith("."))
        if directory != root and is_leaf_directory(directory):
            subdirectories.clear()
            yield directory
        else:
            yield from (
                directory / each for each in sorted(files) if each.lower().endswith(suffixes) and each[0] != "."
            )


def list_files(directory: Path, suffixes: Container[str]) -> list[Path]:
    """List the entries with `suffixes` in natural sort order, except hidden ones such as macOS's ._ files."""
    paths = (path for path in directory.iterdir() if path.suffix.lower() in suffixes and not path.name.startswith("."))
    return sorted(paths, key=lambda path: get_natural_sort_key(path.name))


def get_natural_sort_key(name: str) -> list[str | int]:
    """Return a case-insensitive key under which 2.png precedes 10.png."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())]
