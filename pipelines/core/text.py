"""Parsing of delimited text and locale-dependent numbers."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable
from typing import IO

from ..errors import InputError

NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d{1,3})?")
"""A number with a decimal point or a decimal comma."""
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,.'_ ])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")
"""A number with thousands separators, such as 1,500 or 1.500.000,5."""
ERROR_CELL = re.compile(r"#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|##+(?=[,;\t]))")
"""A spreadsheet error value, which starts with # but is not a comment."""
NOT_UTF8 = "is not UTF-8 text; save it again as UTF-8"


def open_text(stream: IO[bytes]) -> io.TextIOWrapper:
    """Decode UTF-8 with replacement: only titles and comments contain non-ASCII characters."""
    return io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")


def normalize_unicode(line: str) -> str:
    """Replace typographic spaces, digits and minus signs by their ASCII forms."""
    if line.isascii():
        return line
    return unicodedata.normalize("NFKC", line).replace("−", "-").replace("\ufeff", "").replace("\u200b", "")


def strip_comment(line: str) -> str:
    """Remove a # comment. A Markdown code fence counts as a comment."""
    if line.startswith("```"):
        return ""
    start = line.find("#")
    return line if start < 0 or ERROR_CELL.match(line, start) else line[:start]


def split_cells(line: str, separator: str | None) -> list[str]:
    """Split `line` at `separator` (None for whitespace), dropping a comment and trailing empty cells."""
    line = strip_comment(normalize_unicode(line)).strip("\r\n")
    if separator is None:
        return line.replace('"', "").split()
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    while cells and not cells[-1]:
        cells.pop()
    return cells


class NumberFormat:
    """A file's decimal mark and thousands separator. 1,500 alone is ambiguous, but other numbers often resolve it."""

    def __init__(self, *, point_is_decimal: bool) -> None:
        self.is_decimal = {".": True} if point_is_decimal else {}

    def infer_marks(self, cells: Iterable[str]) -> None:
        for cell in cells:
            if "." not in cell and "," not in cell:
                continue
            if grouped := GROUPED.fullmatch(cell):
                if grouped[2] or grouped[3]:
                    self.is_decimal[grouped[1]] = False
                if grouped[3]:
                    self.is_decimal[grouped[3][0]] = True
            elif NUMBER.fullmatch(cell):
                decimal_mark, other_mark = (".", ",") if "." in cell else (",", ".")
                self.is_decimal[decimal_mark] = True
                self.is_decimal.setdefault(other_mark, False)

    def normalize(self, cell: str, line_number: int) -> str:
        """Return `cell` as a Python float literal."""
        if grouped := GROUPED.fullmatch(cell):
            mark = grouped[1]
            if mark in ".," and mark not in self.is_decimal:
                raise InputError(
                    f"line {line_number}: {cell!r} could be {cell.replace(mark, '')} or a fraction; "
                    "write it without a thousands separator, or with other than three decimals"
                )
            if not self.is_decimal.get(mark):
                cell = cell.replace(mark, "")
        if not NUMBER.fullmatch(cell):
            raise InputError(f"line {line_number}: {cell[:40]!r} is not one number")
        return cell.replace(",", ".")
