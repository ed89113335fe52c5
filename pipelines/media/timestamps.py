"""Parsing of timestamp lists from files and node widgets."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..core.discovery import get_natural_sort_key
from ..core.labels import find_unit
from ..core.limits import MAX_FRAMES, MAX_TIME_US, check_count
from ..core.text import GROUPED, NOT_UTF8, NumberFormat, open_text
from ..core.time_units import MICROSECONDS_PER, MIN_FRAME_INTERVAL_US, infer_unit
from ..errors import InputError, add_error_context
from .timestamp_rows import TimeRows, parse_time_rows

MAX_CHARACTERS = 256 * MAX_FRAMES
UnitResolver = Callable[[NDArray[np.float64]], str]
"""Returns the unit of stored times that declare none."""


@dataclass(frozen=True)
class FrameTimes:
    t_us: NDArray[np.int64]
    """The midpoint where a row has an exposure's start and end."""
    exposure_us: NDArray[np.float64] | None = None
    file_names: tuple[str, ...] = ()
    """Empty unless every row names an image."""


def read_frame_times(path: str | Path, resolve_unit: UnitResolver | None = None) -> FrameTimes:
    """One frame for each row. Rows that name images are put in the order of the names, as a directory lists them."""
    with add_error_context(path), open_text(Path(path).open("rb")) as file:
        return parse_frame_times(file.read(MAX_CHARACTERS + 1), resolve_unit)


def parse_frame_times(text: str, resolve_unit: UnitResolver | None = None) -> FrameTimes:
    return _convert_rows(_parse_rows(text), resolve_unit)


def read_times(path: str | Path, unit: str | None = None) -> NDArray[np.int64]:
    """The times of `read_frame_times`. `unit` applies if the file declares none."""
    return read_frame_times(path, (lambda values: unit) if unit else None).t_us


def parse_times(text: str, name: str) -> NDArray[np.int64]:
    """Microseconds, unless a header names another unit. Commas, semicolons or spaces separate a line's times."""
    with add_error_context(name):
        return _convert_rows(_parse_rows(text, _split_list), _require_microseconds).t_us


def _parse_rows(text: str, split_list: Callable[[int, str], list[str]] | None = None) -> TimeRows:
    check_count(len(text), MAX_CHARACTERS, "characters")
    if "\0" in text:
        raise InputError(NOT_UTF8)
    return parse_time_rows(text.splitlines(), split_list)


def _split_list(line_number: int, line: str) -> list[str]:
    cells: list[str] = []
    for word in re.split(r"\s*;\s*|\s*,\s+|\s+,?", line.replace('"', "")):
        if "," in word and GROUPED.fullmatch(word):
            raise InputError(
                f"line {line_number}: {word!r} could be one time or several; "
                "write one without commas, or put a space after each comma"
            )
        # Between semicolons a comma is a decimal mark.
        cells += [word] if ";" in line else word.split(",")
    return [cell for cell in cells if cell]


def _infer_list_unit(values: NDArray[np.float64], has_decimal_marks: bool = False) -> str:
    """As `infer_unit`, but fractional times that are far enough apart for frames are microseconds."""
    unit, distinct = infer_unit(values), np.unique(values)
    if len(distinct) == 1:
        return "us" if unit == "s" and 1e4 < abs(distinct[0]) < 1e9 else unit
    is_close = np.median(np.diff(distinct)) < MIN_FRAME_INTERVAL_US
    if unit == "s" or (unit == "us" and has_decimal_marks and distinct[-1] < 1e11):
        return "s" if is_close else "us"
    return unit


def _require_microseconds(values: NDArray[np.float64]) -> str:
    if (unit := _infer_list_unit(values)) == "s":
        raise InputError("has fractional times so close together that they look like seconds; specify microseconds")
    return "ns" if unit == "ns" else "us"


def _convert_rows(rows: TimeRows, resolve_unit: UnitResolver | None) -> FrameTimes:
    if rows.unit and rows.unit not in MICROSECONDS_PER:
        raise InputError(f"declares the time unit {rows.unit[:40]!r}; only s, ms, us and ns are supported")
    number_format = NumberFormat(point_is_decimal=rows.unit not in (None, "us") or bool(rows.file_names))
    number_format.infer_marks(cell for column in (rows.times, rows.ends, rows.exposures) for cell in column)

    def parse_column(cells: list[str]) -> list[Decimal]:
        return [Decimal(number_format.normalize(*pair)) for pair in zip(cells, rows.line_numbers, strict=False)]

    times, ends, exposures = map(parse_column, (rows.times, rows.ends, rows.exposures))
    if max(map(abs, (*times, *ends))) >= 1000 * MAX_TIME_US:
        raise InputError("has times that are impossibly large in any unit")
    values = np.array(times, np.float64)
    has_decimal_marks = all(int(time.as_tuple().exponent) < 0 for time in times)
    unit = rows.unit or (resolve_unit(values) if resolve_unit else _infer_list_unit(values, has_decimal_marks))
    exposure_unit = find_unit(rows.exposure_name) or unit
    if ends:
        exposures, exposure_unit = [end - start for start, end in zip(times, ends, strict=True)], unit
        times = [(start + end) / 2 for start, end in zip(times, ends, strict=True)]
    if exposures and min(exposures) < 0:
        raise InputError(f"line {rows.line_numbers[exposures.index(min(exposures))]}: the exposure is negative")
    scale = Decimal(str(MICROSECONDS_PER[unit]))
    t_us = [round(time * scale) for time in times]
    if max(map(abs, t_us)) >= MAX_TIME_US:
        raise InputError(f"has times that are impossibly large when read in {unit}")
    order = list(range(len(t_us)))
    if rows.file_names:
        order.sort(key=lambda index: get_natural_sort_key(rows.file_names[index]))
    exposure_us = None
    if any(exposures) and exposure_unit in MICROSECONDS_PER:
        exposure_scale = Decimal(str(MICROSECONDS_PER[exposure_unit]))
        exposure_us = np.array([exposures[index] * exposure_scale for index in order], np.float64)
    file_names = tuple(rows.file_names[index] for index in order) if rows.file_names else ()
    return FrameTimes(np.array(t_us, np.int64)[order], exposure_us, file_names)
