"""EVIMO2's sequence directories. Their metadata is pickled, and is never loaded."""

from ..decoding.builder import Builder
from ..decoding.files import Probe
from ..decoding.npy import list_npz_names, read_npz
from ..decoding.tables import add_tables
from .evreal import create_table

SUFFIXES = ()
EVENT_FILES = ("dataset_events_xy.npy", "dataset_events_t.npy", "dataset_events_p.npy")
IMAGE_ARCHIVES = ("dataset_mask.npz", "dataset_depth.npz")
"""Reference masks and depth maps, at the sensor's resolution."""
INVERTED_CAMERA = "samsung_mono"


def matches_format(probe: Probe) -> bool:
    return probe.contains(*EVENT_FILES)


def read(builder: Builder) -> None:
    builder.format = "EVIMO2 directory"
    for path in (builder.path / name for name in IMAGE_ARCHIVES):
        if not builder.size and path.is_file() and (names := list_npz_names(path)):
            height, width = read_npz(path, names[:1])[0].shape[:2]
            builder.set_size(width, height)
    # Only the dataset's directory structure names the camera.
    if INVERTED_CAMERA in (*builder.path.parts, *builder.path.resolve().parts):
        builder.invert_polarity = True
        builder.add_warning(f"EVIMO2's {INVERTED_CAMERA} camera stores 1 for darker, so its polarity was inverted.")
    add_tables(builder, [create_table(builder.path, EVENT_FILES)], "s")
