"""Exposure metadata of a bracket: a directory of images with a sidecar file or EXIF tags."""

from dataclasses import replace
from pathlib import Path

from ..events.recording import Frames
from .exposures import Exposures, parse_exposures, read_exif_exposures, read_exposures
from .sequences import list_frame_files

EXPOSURES_FILE = "exposures.txt"


def resolve_exposures(directory: Path | None, source: str | Path | None = None) -> Exposures | None:
    """Return the exposures from `source` (text or a path), else the directory's `exposures.txt`, else EXIF."""
    files = list_frame_files(directory) if directory and directory.is_dir() else []
    names = [file.name for file in files]
    if isinstance(source, str) and source.strip():
        return parse_exposures(source, "the exposures", names)
    sidecars = (
        (file for file in directory.iterdir() if file.name.lower() == EXPOSURES_FILE) if directory and files else ()
    )
    if path := source if isinstance(source, Path) else next(iter(sidecars), None):
        return read_exposures(path, names)
    return read_exif_exposures(files) if files else None


def attach_exposures(frames: Frames, exposures: Exposures | None) -> Frames:
    """Attach `exposures`. Ratios and EVs keep the frames' durations. The caller reports a count mismatch."""
    if exposures is None or len(exposures.relative_exposure) != len(frames):
        return frames
    duration_us = frames.exposure_us if exposures.duration_us is None else exposures.duration_us
    return replace(frames, exposure_us=duration_us, relative_exposure=exposures.relative_exposure)
