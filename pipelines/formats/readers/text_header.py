"""What the titles, comments and column names above the first event of a text file declare."""

import re
from collections.abc import Sequence

from ...core.labels import find_declared_unit, find_role, find_unit, match_roles
from ...core.text import split_cells
from ...errors import InputError
from ..decoding.builder import Builder
from ..decoding.columns import ROLES
from .text_rows import Dialect

SIZES = (
    r"\W*(\d{1,5})[\s,;x×\"]+(\d{1,5})\W*",
    r"[%#\s\"]*(?:geometry|resolution|size)\W+(\d+)[\s,;x×\"]+(\d+)\W*",
    r".*\bx@(\d+)\W+y@(\d+).*",
)
"""As rpg_e2vid, Metavision and faery write the width and height."""
NUMBERED_COLUMN = re.compile(r"\W*col(?:umn)?\s*(\d+)\s*[:=-]\s*(\w+\s*(?:[(\[].*?[)\]])?).*", re.IGNORECASE)


def apply_size(builder: Builder, headers: Sequence[str], dialect: Dialect) -> None:
    """Set the sensor size if a line gives it, and reject a line that is an invalid event."""
    for line_number, header in enumerate(headers, 1):
        if size := next(filter(None, (re.fullmatch(pattern, header, re.IGNORECASE) for pattern in SIZES)), None):
            builder.set_size(int(size[1]), int(size[2]))
        elif dialect.is_invalid_row(header):
            raise InputError(f"line {line_number} is not an event, since it lacks a valid number: {header[:60]!r}")


def find_column_names(headers: Sequence[str], dialect: Dialect) -> list[str]:
    """A name for each numeric column, from the last line that identifies the most roles. Empty if no line does."""
    numbered = {int(match[1]): match[2] for header in headers if (match := NUMBERED_COLUMN.fullmatch(header))}
    candidates = [[name for _, name in sorted(numbered.items())]] if len(numbered) == dialect.width else []
    for header in headers:
        # Prose may precede and follow the names, as in "Format is t, x, y, p as in the dataset".
        words = re.findall(r"\w+(?:\s*[(\[][^,;)\]]*(?:[)\]]|,[^)\]]*=[^)\]]*[)\]]))?", header[:1000])
        has_all_roles = {*map(find_role, set(words))} >= {*ROLES}
        for size in {4, dialect.width} if has_all_roles else ():
            windows = [words[start : start + size] for start in range(len(words) - size + 1)]
            candidates += [each + [""] * (dialect.width - size) for each in windows if len(match_roles(each)) == 4][:1]
        # A few words of a title may be names by chance, but a row of cells or a labeled list is not a title.
        for cells in _split_cells(header, dialect):
            if len(match_roles(cells)) > (0 if dialect.separator and dialect.separator in header else 1):
                candidates.append(cells)
    selections = [[names[index] for index in dialect.value_indices] for names in reversed(candidates)]
    return max(selections, key=lambda names: len(match_roles(names)), default=[])


def _split_cells(header: str, dialect: Dialect) -> list[list[str]]:
    """The ways to read a line, or the part after its label, as one cell for each column."""
    rows = []
    header = header.lstrip("#% ")
    for text in (header, re.sub(r"^[^:=]*[:=]\s*[(\[]?", "", header)):
        for separator in (dialect.separator, ",", None):
            # A unit in brackets belongs to the name before it, even where spaces separate the columns.
            cells = split_cells(re.sub(r" +([(\[])", r"\1", text), separator)
            if len(cells) == dialect.width - 1 and len(match_roles(cells)) == 4:
                # A data frame's unnamed first column was lost when the line was stripped.
                cells = ["", *cells]
            if len(cells) == dialect.width:
                rows.append(cells)
    return rows


def find_time_unit(headers: Sequence[str], dialect: Dialect, names: Sequence[str], time_index: int) -> str | None:
    """The unit in the time column's name, else in a row of units or a comment. Conflicting ones are joined by "and"."""
    if names and (unit := find_unit(names[time_index])):
        return unit
    units = set()
    for header in headers:
        cells = [
            row[dialect.value_indices[time_index]] for row in _split_cells(header, dialect) if not match_roles(row)
        ]
        cells += (
            split_cells(header, dialect.separator)[dialect.value_indices[time_index] :][:1] if dialect.separator else []
        )
        symbols = [cell for cell in cells if re.fullmatch(r"\W*[^\W\d_]+\W*", cell)]
        units.add(next(filter(None, map(find_unit, symbols)), None) or find_declared_unit(header))
    return " and ".join(sorted(filter(None, units))) or None
