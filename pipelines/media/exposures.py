"""Parsing of exposures from text and from EXIF tags."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from ..core.text import GROUPED, NOT_UTF8, NumberFormat, normalize_unicode, open_text, split_cells, strip_comment
from ..core.time_units import MICROSECONDS_PER
from ..errors import InputError, add_error_context

_MAX_CHARACTERS = 1 << 20
_UNIT = r"ev|stops?|(?:milli|micro|nano|[muµμn])?s(?:ec(?:ond)?s?)?"
_MAX_APEX = 40
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_VALUE = re.compile(rf"(ev\s*)?([+-]?)({_NUMBER})(?:\s*/\s*({_NUMBER}))?(?:\s*({_UNIT}|\")(?!\w))?")
_HEADER_UNIT = re.compile(rf"(?<![a-zµμ'\u2019])(?<!f[- ])({_UNIT})(?![a-z])")
_EXPOSURE_NAME = re.compile(r"expos|shutter")
_COLUMN_NAME = re.compile(f"{_EXPOSURE_NAME.pattern}|{_HEADER_UNIT.pattern}")
_IGNORED_ROW = re.compile(r'\s*```|\s*"?(total|sum)"?\s*[,;:\t]')
"""A Markdown fence, or a spreadsheet's total."""
_SINGLE_VALUE = re.compile(rf'"?([+-]?\d[\d.,\' ]*?)\s*({_UNIT})?"?')
_FILE_ROW = re.compile(r"\"?([^\t,;\"]+\.(?:png|jpe?g|tiff?|bmp|webp|exr|p[gp]m))\"?[\s,;:=]+(.*)")


@dataclass(frozen=True, eq=False)
class Exposures:
    relative_exposure: NDArray[np.float64]
    """The exposure of each frame, in any linear unit."""
    duration_us: NDArray[np.float64] | None = None
    """None for EVs and ratios."""

    def match_frames(self, count: int, skipped_first: int = 0, skipped_last: int = 0) -> "Exposures":
        """Return `count` exposures. A single one is broadcast, and those of skipped frames are optional."""
        if len(self.relative_exposure) not in (1, count, skipped_first + count + skipped_last):
            raise InputError(f"there are {len(self.relative_exposure)} exposures for {count} frames")
        first = 0 if len(self.relative_exposure) == count else skipped_first
        indices = np.arange(first, first + count).clip(max=len(self.relative_exposure) - 1)
        return Exposures(
            self.relative_exposure[indices], None if self.duration_us is None else self.duration_us[indices]
        )


def parse_exposures(text: str, name: str, files: Sequence[str] = ()) -> Exposures:
    """Durations (`1/250`, `4 ms`, `0.5 s`), EVs (`-3 EV`, `+3`) or ratios (`1, 8, 64`).

    Bare decimals are ratios, unless the header has a unit or another value is a fraction or in seconds.
    Newlines, commas, semicolons or spaces separate values. Lines that name one of `files` may be in any order.
    """
    with add_error_context(name):
        if "\0" in text or len(text) > _MAX_CHARACTERS:
            raise InputError(NOT_UTF8 if "\0" in text else "is too long for a list of exposures")
        lines = [
            line
            for raw_line in text.splitlines()
            if (line := strip_comment(normalize_unicode(raw_line)).lower()).strip(' \t,;"')
        ]
        lines = [line for line in lines if not _IGNORED_ROW.match(line)]
        header = ""
        while lines and _is_header(lines[0].strip(" \t,;["), bool(header)):
            line = lines.pop(0)
            header = line if _COLUMN_NAME.search(line) else header
        if not lines:
            raise InputError("holds no exposures")
        rows, unit = _select_columns(lines, header)
        if any(file_matches := [_FILE_ROW.fullmatch(row) for row in rows]):
            if not all(file_matches):
                raise InputError(
                    f"{rows[file_matches.index(None)][:60]!r} is not a file's name and its exposure, like the rest"
                )
            by_file = {Path(row[1].replace("\\", "/")).name: row[2] for row in file_matches if row}
            if missing := [file for file in files if file.lower() not in by_file]:
                raise InputError(f"has no exposure for {missing[0]}")
            rows = [by_file[file.lower()] for file in files] or list(by_file.values())
        rows = _remove_digit_grouping(rows)
        if unit == "ev":  # Spreadsheets can format negative numbers as (3) or 3-.
            rows = [re.sub(r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2", row) for row in rows]
        values = [value for row in rows for value in _match_values(row, len(rows) > 1)]
        return _convert_values(values, unit or _find_comment_unit(text))


def read_exposures(path: Path, files: Sequence[str] = ()) -> Exposures:
    with add_error_context(path), open_text(path.open("rb")) as file:
        text = file.read(_MAX_CHARACTERS + 1)
    return parse_exposures(text, str(path), files)


def _find_comment_unit(text: str) -> str:
    """Return the unit in a leading comment such as `# exposure in ms` or `# unit: ms`, or an empty string."""
    for line in (normalize_unicode(line).strip(' \t"').lower() for line in text.splitlines()):
        if re.match(r"[^#]*\d", line):
            break
        units = _HEADER_UNIT.findall(line)
        declares_unit = _EXPOSURE_NAME.search(line) or "unit" in line or len(line.split()) <= 3
        if line.startswith("#") and len(units) == 1 and declares_unit and not re.search(r"\d", line):
            return str(units[0])
    return ""


def _is_header(line: str, has_names: bool) -> bool:
    """Whether `line` is a title, column names or units. An invalid first value is not a header."""
    if _FILE_ROW.match(f"{line} ") or _VALUE.match(line.lstrip('"')) or re.match(r'"?(#|(nan?|n/a|inf\w*)\b)', line):
        return False
    return not (has_names and re.search(r"\d", line))


def _select_columns(lines: list[str], header: str) -> tuple[list[str], str]:
    """Reduce a table with named columns to file names and exposures. Also return the unit in `header`."""
    separator = next((each for each in ";\t" if each in header), ",")
    names = split_cells(header, separator)
    indices = [index for index, name in enumerate(names) if _EXPOSURE_NAME.search(name)]
    indices = indices or [index for index, name in enumerate(names) if _COLUMN_NAME.search(name)]
    if len(names) > 1 and len(indices) == 1:
        header, rows = names[indices[0]], [split_cells(line, separator) for line in lines]
        for line, row in zip(lines, rows, strict=True):
            if len(row) > len(names):
                raise InputError(f"the row {line[:60]!r} has more than the header's {len(names)} columns")
            if len(row) <= indices[0] or not row[indices[0]]:
                raise InputError(f"the row {line[:60]!r} has no value in the column {header[:30]!r}")
        files = (next((cell for cell in row if _FILE_ROW.match(f"{cell} ")), "") for row in rows)
        lines = [f"{file} {row[indices[0]]}" for file, row in zip(files, rows, strict=True)]
    unit = _HEADER_UNIT.search(header)
    return [line.strip(" \t,;[]") for line in lines], unit[1] if unit else ""


def _remove_digit_grouping(rows: list[str]) -> list[str]:
    """In a column of single values, rewrite those like 1,250 or 1 250 by the decimal mark that the others use."""
    cells = [match for row in rows if (match := _SINGLE_VALUE.fullmatch(row))]
    if len(rows) < 2 or not all(GROUPED.fullmatch(cell[1]) or " " not in cell[1] for cell in cells):
        return rows
    number_format = NumberFormat(point_is_decimal=False)
    number_format.infer_marks(cell[1] for cell in cells)
    decimal_marks = [mark for mark, is_decimal in number_format.is_decimal.items() if is_decimal]
    for mark in ".," if decimal_marks else "":
        number_format.is_decimal.setdefault(mark, False)
    number_format.is_decimal.setdefault(".", True)

    def rewrite_row(row: str) -> str:
        cell = _SINGLE_VALUE.fullmatch(row)
        if not cell or not (grouped := GROUPED.fullmatch(cell[1])):
            return row
        if grouped[1] == "," and "," not in number_format.is_decimal:
            raise InputError(f"{cell[1]!r} could be {cell[1].replace(',', '')} or {cell[1].replace(',', '.')}; use one")
        return f"{number_format.normalize(cell[1], 0)} {cell[2] or ''}"

    return list(map(rewrite_row, rows))


def _match_values(row: str, is_multirow: bool) -> list[re.Match[str]]:
    row = row[1:-1] if len(row) > 2 and row[0] == row[-1] == '"' else row
    # Between semicolons, or alone on its line, a comma within digits is a decimal mark.
    if ";" in row or (is_multirow and row.count(",") == 1):
        row = re.sub(r"(?<=\d),(?=\d)", ".", row)
    if remainder := _VALUE.sub("", row).strip(" \t,;"):
        raise InputError(f"{remainder[:30]!r} in {row[:60]!r} is not an exposure such as 1/250, 4 ms or -3 EV")
    return list(_VALUE.finditer(row))


def _normalize_unit(unit: str) -> str:
    """Map each spelling that `_UNIT` matches to "ev" or a key of `MICROSECONDS_PER`."""
    if unit.startswith(("ev", "stop")):
        return "ev"
    prefix = "u" if unit.startswith(("micro", "µ", "μ")) else unit[:1]
    return f"{prefix}s" if prefix in ("m", "u", "n") else unit and "s"


def _convert_values(values: list[re.Match[str]], header_unit: str) -> Exposures:
    numbers = np.array([float(v[2] + v[3]) / (float(v[4] or 1) or math.nan) for v in values])
    units = [_normalize_unit(v[5] or ("ev" if v[1] or v[2] else header_unit)) for v in values]
    if "ev" in units:
        if set(units) - {"ev", ""} or not (np.abs(numbers) <= 40).all():
            raise InputError("EVs must be from -40 to 40, and cannot be mixed with durations")
        return Exposures(2**numbers)
    units = [unit or ("s" if value[4] else "") for unit, value in zip(units, values, strict=True)]
    if not any(units):
        if not ((numbers > 1e-12) & (numbers < 1e12)).all():
            raise InputError("every exposure ratio must be above 0 and below 1e12; write EVs with a sign or with EV")
        if len(numbers) == 1:
            raise InputError(f"a single exposure needs a unit, such as {numbers[0]:g} ms or {numbers[0]:g} s")
        return Exposures(numbers)
    if "" in units and set(units) - {"", "s"}:
        raise InputError("some exposures have a unit and others have none; add a unit to each")
    duration_us = numbers * [MICROSECONDS_PER[unit or "s"] for unit in units]
    if not ((duration_us > 0) & (duration_us < 1e12)).all():
        raise InputError("every exposure must be a time above 0")
    return Exposures(duration_us, duration_us)


def read_exif_exposures(files: Sequence[Path]) -> Exposures | None:
    """Return time × ISO / f-number² for each image, or None if one has no exposure time."""
    columns = np.array([_read_exif_settings(path) for path in files]).T
    seconds, speeds, f_numbers = (column if (column > 0).all() else None for column in columns)
    if seconds is None:
        return None
    return Exposures(
        seconds * (1 if speeds is None else speeds) / (1 if f_numbers is None else f_numbers**2), 1e6 * seconds
    )


def _read_exif_settings(path: Path) -> tuple[float, float, float]:
    """Return the exposure time in seconds, the ISO speed and the f-number, each NaN if the image has none.

    APEX tags replace an absent time or f-number: 2^−ShutterSpeedValue seconds, and 2^(ApertureValue / 2).
    """
    with add_error_context(path):
        try:
            with Image.open(path) as image:
                exif = {**image.getexif(), **image.getexif().get_ifd(ExifTags.IFD.Exif)}
        except UnidentifiedImageError:  # EXR and float color TIFF, which other decoders read.
            exif = {}

    def get_number(tag: int) -> float:
        value = np.ravel(exif.get(tag, math.nan))
        return float(value[0]) if len(value) and value.dtype.kind not in "SU" else math.nan

    def get_setting(tag: int, apex_tag: int, exponent_scale: float) -> float:
        if (value := get_number(tag)) > 0:
            return value
        apex = get_number(apex_tag)
        return float(2 ** (exponent_scale * apex)) if abs(apex) <= _MAX_APEX else math.nan

    tags = ExifTags.Base
    return (
        get_setting(tags.ExposureTime, tags.ShutterSpeedValue, -1),
        get_number(tags.ISOSpeedRatings),
        get_setting(tags.FNumber, tags.ApertureValue, 0.5),
    )
