"""Dialect detection and parsing of delimited numeric rows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...core.text import ERROR_CELL, GROUPED, NUMBER, NumberFormat, normalize_unicode, split_cells
from ...errors import InputError

WORDS = {"true": 1.0, "false": 0.0, "on": 1.0, "off": 0.0}
"""Polarities, as data frames and spreadsheets export them."""
SEPARATORS = (";", "\t", "|", None, ",")
"""In order of priority. None is any whitespace. The comma is last because it may be a decimal mark."""


def _is_value(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or GROUPED.fullmatch(cell) or cell.lower() in WORDS)


@dataclass(frozen=True)
class Dialect:
    separator: str | None
    width: int
    """The cell count of the first numeric row."""
    value_indices: tuple[int, ...]
    """The indices of the numeric cells."""
    number_format: NumberFormat

    @classmethod
    def create(cls, line: str) -> "Dialect | None":
        """Return the dialect of `line`, or None unless it has at least four numbers."""
        for separator in SEPARATORS:
            cells = split_cells(line, separator)
            indices = tuple(index for index, cell in enumerate(cells) if _is_value(cell))
            # Prose has spaces too, so there every word must be a number.
            if len(indices) >= 4 and (separator or len(indices) == len(cells)):
                return cls(separator, len(cells), indices, NumberFormat(point_is_decimal=separator != ";"))
        return None

    def is_invalid_row(self, line: str) -> bool:
        """Whether `line` is a row with an invalid value, rather than a title."""
        return sum(map(_is_value, split_cells(line, self.separator))) >= 3 and not line.startswith("%")

    def parse(self, lines: list[str], first_number: int, headers: set[str]) -> NDArray[np.float64]:
        """Return one row for each numeric line. float64 represents Unix microseconds exactly."""
        if (rows := self._parse_plain("".join(lines))) is not None:
            return rows
        numbered = list(self._iterate_cells(lines, first_number, headers))
        self.number_format.infer_marks(cell for _, cells in numbered for cell in cells)
        values = [[self._parse_cell(cell, number) for cell in cells] for number, cells in numbered]
        return np.array(values, np.float64).reshape(-1, len(self.value_indices))

    def _parse_plain(self, text: str) -> NDArray[np.float64] | None:
        """The fast path. It returns None for anything unusual, which the slow path parses or reports by line number."""
        marks = [mark for mark in ".," if mark != self.separator and mark in text]
        if not all(map(self.number_format.is_decimal.get, marks)) or not re.search(r"(?m)^[ \t]*[-+.\d]", text):
            return None
        if ERROR_CELL.search(text):
            return None
        lines = (text.replace(",", ".") if "," in marks else text).split("\n")
        try:
            rows = np.loadtxt(lines, delimiter=self.separator, ndmin=2)
        except ValueError:
            return None
        return rows if rows.shape[1] == self.width == len(self.value_indices) and np.isfinite(rows).all() else None

    def _iterate_cells(self, lines: list[str], first_number: int, headers: set[str]) -> Iterator[tuple[int, list[str]]]:
        for number, line in enumerate(lines, first_number):
            cells = split_cells(line, self.separator)
            if not cells or normalize_unicode(line).strip() in headers or line.startswith("%"):
                continue
            if len(cells) <= self.value_indices[-1] or any(map(_is_value, cells[self.width :])):
                raise InputError(f"line {number} has {len(cells)} columns, not {self.width}: {line.strip()[:60]!r}")
            yield number, [cells[index] for index in self.value_indices]

    def _parse_cell(self, cell: str, line_number: int) -> float:
        if cell.isdecimal():
            return float(cell)
        return WORDS[cell.lower()] if cell.lower() in WORDS else float(self.number_format.normalize(cell, line_number))
