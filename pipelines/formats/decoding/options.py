"""Options that supply or override a file's metadata."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    """An option that is None is read from the file, or inferred and reported in `Recording.notes`."""

    size: tuple[int, int] | None = None
    """The sensor's width and height."""
    time_unit: str | None = None
    """The unit of the stored times: s, ms, us or ns."""
    columns: str | None = None
    """The order of a table's columns, such as "t,x,y,p". Any other name skips a column."""
    stream: str | None = None
    """The camera to read: left, right, a ROS topic, an HDF5 group or an AEDAT 4 stream."""
    bayer_pattern: str | None = None
    """The sensor's color filter array: RGGB, BGGR, GRBG or GBRG, or "none" to read a color sensor as monochrome."""
    invert_polarity: bool = False
    """For a source in which polarity 1 means darker. Frames are unchanged."""
