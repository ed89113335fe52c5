"""HDF5 files: dispatch to the first matching layout."""

from ...errors import InputError
from ..decoding.builder import Builder
from ..decoding.files import Probe
from ..decoding.h5 import Hdf5File, open_file
from . import hdf5_layouts as layouts
from . import metavision, native

SUFFIXES = (".h5", ".hdf5")
MAGIC = b"\x89HDF\r\n\x1a\n"
LAYOUTS = (
    (native.matches_format, native.read),
    (metavision.matches_format, metavision.read),
    (layouts.is_m3ed, layouts.read_m3ed),
    (layouts.is_mvsec, layouts.read_mvsec),
    (layouts.is_hqf, layouts.read_hqf),
    (layouts.is_dsec, layouts.read_dsec),
    (layouts.is_v2e, layouts.read_v2e),
    (layouts.has_events, layouts.read_any),
)


def matches_format(probe: Probe) -> bool:
    # A user block, as MATLAB writes, moves the signature.
    return any(probe.head.startswith(MAGIC, offset) for offset in (0, 512, 1024, 2048))


def read(builder: Builder) -> None:
    with open_file(builder.path) as hdf5_file:
        file = Hdf5File(builder.path, hdf5_file)
        for is_layout, read_layout in LAYOUTS:
            if is_layout(file):
                read_layout(file, builder)
                return
        names = ", ".join(list(file.names)[:8]) or "nothing"
        raise InputError(f"is an HDF5 file with no events in a known layout; links aside, it holds {names}")
