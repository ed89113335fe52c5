"""Images of more than 8 bits: Radiance, OpenEXR and 16-bit color."""

import io
from pathlib import Path
from typing import Any

import av
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.atomic import write_atomically
from ..errors import InputError, add_error_context

RADIANCE_SUFFIXES = (".exr", ".hdr")


def decode_with_ffmpeg(content: bytes, codec: str, pixel_format: str | None) -> NDArray[Any]:
    """Decode an image file that Pillow cannot read in full depth. `pixel_format=None` converts nothing."""
    try:
        # Bypass FFmpeg's demuxer, which splits a Radiance file whose header repeats the signature.
        decoder: Any = av.CodecContext.create(codec, "r")
        return np.asarray(decoder.decode(av.Packet(content))[0].to_ndarray(format=pixel_format))
    except (av.FFmpegError, IndexError, ValueError) as error:
        raise InputError(f"cannot be read as an image in {codec.upper()} format") from error


def read_radiance(path: Path) -> NDArray[Any]:
    """Read a Radiance or OpenEXR image as linear float RGB."""
    if path.suffix.lower() == ".hdr":
        with add_error_context(path):
            return decode_with_ffmpeg(path.read_bytes(), "hdr", "gbrpf32le")
    import OpenEXR

    try:
        with path.open("rb") as stream, OpenEXR.File(stream, separate_channels=True) as file:
            channels = file.channels()
            return np.dstack([channels[name if "R" in channels else "Y"].pixels for name in "RGB"]).astype(np.float32)
    except (OSError, RuntimeError, KeyError, ValueError) as error:
        raise InputError(f"{path}: cannot be read as an RGB image in EXR format") from error


def encode_exr(radiance: ArrayLike) -> bytes:
    """An EXR file of linear RGB (h, w, 3) in 32-bit floats, lossless and unclamped."""
    import OpenEXR

    header = {"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage}
    # OpenEXR ignores errors in the writes that it makes on closing, so it gets a buffer instead of a path.
    buffer = io.BytesIO()
    with OpenEXR.File(header, {"RGB": np.ascontiguousarray(radiance, np.float32)}) as file:
        file.write(buffer)
    return buffer.getvalue()


def write_exr(radiance: ArrayLike, path: Path) -> None:
    """Write `encode_exr(radiance)` atomically."""
    with write_atomically(path) as staged_path:
        staged_path.write_bytes(encode_exr(radiance))
