"""Image files, decoded and encoded without loss of range or bit depth."""

import logging
import operator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from ..core.atomic import write_atomically
from ..core.discovery import IMAGE_SUFFIXES as IMAGE_SUFFIXES
from ..core.limits import MAX_BUFFER_BYTES, check_count
from ..core.pixel_formats import convert_to_uint8, convert_to_uint16, encode_srgb, is_in_unit_range
from ..errors import InputError, add_error_context, emit_warning

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ORIENTATIONS = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, 3), 7: (True, 3), 8: (False, 1)}
"""By EXIF orientation: whether to mirror horizontally, then the number of counterclockwise quarter turns."""

# Without a handler, tifffile prints a line to stderr for each damaged or nonstandard tag.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def read_image(path: Path) -> NDArray[Any]:
    """An upright image: (h, w, 3) uint8, or uint16 for a deeper one, which may be gray (h, w).

    Float samples must be in 0..1 and wider integers in 0..65535. `levels.normalize_frames` scales other ranges.
    """
    image = decode_image(path)
    if image.dtype in (np.uint8, np.uint16):
        return image
    minimum, maximum, is_float = float(image.min()), float(image.max()), image.dtype.kind == "f"
    if is_float and is_in_unit_range(minimum, maximum):
        return convert_to_uint16(image)
    if not is_float and 0 <= minimum <= maximum <= 65535:
        return image.astype(np.uint16)
    expected = "0 to 1" if is_float else "0 to 65535"
    raise InputError(f"{path}: its {image.dtype} samples range from {minimum:g} to {maximum:g}; expected {expected}")


def decode_image(path: Path) -> NDArray[Any]:
    """An upright (h, w) or (h, w, 3) image in its stored sample type and range. Linear EXR is encoded as sRGB."""
    if path.suffix.lower() == ".exr":
        from .hdr_images import read_radiance

        return encode_srgb(read_radiance(path))
    with add_error_context(path):
        with path.open("rb") as file:
            is_tiff = file.read(4) in _TIFF_SIGNATURES
        image = _decode_deep_tiff(path) if is_tiff else None
        image = _decode_with_pillow(path) if image is None else image
        if not image.size or image.ndim < 2 or image.shape[2:] not in ((), (3,)):
            raise InputError(f"has samples of shape {image.shape}; expected a gray or RGB image")
        return image


def write_png(image: NDArray[Any], path: Path) -> None:
    """Write a gray or RGB image atomically, in 8 bits."""
    with write_atomically(path) as staged_path:
        Image.fromarray(convert_to_uint8(image)).save(staged_path, "PNG")


def encode_png16(image: NDArray[Any]) -> bytes:
    """A 16-bit PNG file of a gray or RGB image. Pillow cannot encode 16-bit color."""
    import av

    pixel_format = "gray16" if image.ndim == 2 else "rgb48"
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(convert_to_uint16(image)), format=f"{pixel_format}le")
    encoder: Any = av.CodecContext.create("png", "w")
    encoder.width, encoder.height, encoder.pix_fmt = frame.width, frame.height, f"{pixel_format}be"
    encoder.options = {"compression_level": "1", "pred": "up"}
    return b"".join(map(bytes, [*encoder.encode(frame), *encoder.encode()]))


def _decode_with_pillow(path: Path) -> NDArray[Any]:
    with Image.open(path) as file:
        # The further images of an MPO file, which is a camera's JPEG, are previews.
        if file.format not in ("MPO", "TIFF"):
            _warn_of_further_images(path, getattr(file, "n_frames", 1))
        if file.mode.startswith("RGB") and _is_deep_color(file):
            image = _read_with_ffmpeg(path, str(file.format).lower(), "rgb48le")
        elif file.mode.startswith("I;16") or (file.mode, file.format) == ("I", "PPM"):
            image = np.asarray(file, np.uint16)
        else:
            image = np.asarray(file if file.mode in ("I", "F") else file.convert("RGB"))
        # Loading a TIFF has already applied and removed its orientation tag.
        return _apply_orientation(image, file.getexif().get(ExifTags.Base.Orientation, 1))


def _is_deep_color(file: Any) -> bool:
    """Whether Pillow would truncate the samples to 8 bits."""
    if file.format == "PPM":
        decoder, *_, arguments = file.tile[0]
        return bool(decoder == "ppm" and arguments[1] > 255)
    return file.format == "PNG" and ";16" in str(file.tile[0][3])


def _decode_deep_tiff(path: Path) -> NDArray[Any] | None:
    """`None` for 8 bits a sample or fewer, where Pillow has more codecs and color models."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        page: Any = file.pages[0]
        _warn_of_further_images(path, sum(not getattr(each, "is_reduced", False) for each in file.pages))
        if np.max(page.bitspersample) <= 8:
            return None
        check_count(page.nbytes, MAX_BUFFER_BYTES, "bytes of samples")
        if max(map(operator.add, page.dataoffsets, page.databytecounts)) > file.filehandle.size:
            raise InputError("is truncated")
        if page.photometric > tifffile.PHOTOMETRIC.RGB or page.dtype is None or page.dtype.kind not in "iuf":
            raise InputError(f"a TIFF of {page.bitspersample} bits a sample must be gray or RGB, with real samples")
        orientation, is_inverted = page.tags.valueof("Orientation", 1), page.photometric == 0
        try:
            image = page.asarray()
            image = np.moveaxis(image, 0, -1) if page.axes.startswith("S") else image
        except (ValueError, NotImplementedError, ImportError):
            # Without the imagecodecs package, tifffile lacks LZW, packed integers and the floating-point predictor.
            if page.samplesperpixel == 1:
                image, orientation = _decode_with_pillow(path), 1
            elif page.dtype in (np.uint16, np.float32):
                # Converting between FFmpeg's float formats clips to 0..1, so floats stay in the decoder's format.
                image = _read_with_ffmpeg(path, "tiff", "rgb48le" if page.dtype == np.uint16 else None)
            else:
                raise
        if image.ndim == 3:
            image = image[..., :3] if image.shape[2] >= 3 else image[..., 0]
        if image.dtype == np.uint16 and page.bitspersample < 16:
            image = convert_to_uint16(image / (2**page.bitspersample - 1))
        return _apply_orientation(~image if is_inverted and image.dtype.kind == "u" else image, orientation)


def _read_with_ffmpeg(path: Path, codec: str, pixel_format: str | None) -> NDArray[Any]:
    from .hdr_images import decode_with_ffmpeg

    return decode_with_ffmpeg(path.read_bytes(), codec, pixel_format)


def _apply_orientation(image: NDArray[Any], orientation: int) -> NDArray[Any]:
    is_mirrored, turn_count = _ORIENTATIONS.get(orientation, (False, 0))
    return np.ascontiguousarray(np.rot90(image[:, ::-1] if is_mirrored else image, turn_count))


def _warn_of_further_images(path: Path, image_count: int) -> None:
    if image_count > 1:
        emit_warning(f"{path}: contains {image_count} images, of which only the first is read.")
