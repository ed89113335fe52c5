"""The rows of a times file: which cells are times, exposure ends, exposures and image names."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from ..core.labels import find_declared_unit, find_unit, match_roles
from ..core.limits import MAX_FRAMES, check_count
from ..core.text import ERROR_CELL, GROUPED, NUMBER, normalize_unicode, split_cells, strip_comment
from ..errors import InputError

IMAGE_NAME = re.compile(r"\.(?:png|jpe?g|tiff?|bmp|webp|exr|p[gp]m)\b", re.IGNORECASE)
NAME_PATTERNS = {
    "start": re.compile("start|begin|open|rising", re.IGNORECASE),
    "end": re.compile("(?<![a-z])end|(?-i:End)|stop|clos|falling", re.IGNORECASE),
    "exposure": re.compile("expos|shutter|integration|duration", re.IGNORECASE),
}
UNIT_SUFFIX = re.compile(r"(?<=\d) ?((?:[mun\u03bc\ufffd]?s|sec))(?=[\s,;|\"\]]|$)")
MAX_HEADER_LINES = 1000
Row = tuple[int, str]
"""A line's number and text."""


@dataclass
class TimeRows:
    """Cells as written, by column. A column that the file lacks is empty."""

    line_numbers: list[int]
    times: list[str]
    unit: str | None
    ends: list[str] = field(default_factory=list)
    exposures: list[str] = field(default_factory=list)
    exposure_name: str = ""
    file_names: list[str] = field(default_factory=list)


def parse_time_rows(lines: Iterable[str], split_list: Callable[[int, str], list[str]] | None = None) -> TimeRows:
    """`split_list` splits a line of several times, in a list that has no named columns."""
    headers, rows = _separate_headers(lines)
    names_line, unit_cells, units = _parse_headers(headers)
    names = _find_names(names_line)
    if len(names) < 2 and split_list:
        rows = [(number, cell) for number, line in rows for cell in split_list(number, _strip_line(line))]
        check_count(len(rows), MAX_FRAMES, "times")
        table = [[cell] for _, cell in rows]
    else:
        table = _split_rows([line for _, line in rows], len(names), has_comma_header="," in names_line)
    indices = _select_columns(rows, table, names, is_delimited=bool(re.search(r"[,;\t|]", names_line)))
    max_width = max(len(names), len(table[0]))
    for (number, _), cells in zip(rows, table, strict=True):
        if not max(indices.values()) < len(cells) <= max_width:
            raise InputError(f"line {number} has {len(cells)} columns, not {max_width}")
    columns = {role: [cells[index] for cells in table] for role, index in indices.items()}
    label_index = _match_columns(names).get("time", 0)
    labels = [cells[label_index] for cells in (names, unit_cells) if label_index < len(cells)]
    unit = next(filter(None, map(find_unit, labels)), None)
    units = {unit} if unit else units
    for role in columns.keys() & {"time", "end"}:
        units |= {find_unit(match[1]) or "" for cell in columns[role] if (match := UNIT_SUFFIX.search(cell))}
        columns[role] = [UNIT_SUFFIX.sub("", cell) for cell in columns[role]]
    if len(units) > 1:
        raise InputError(f"declares several time units: {', '.join(sorted(units))}")
    file_names = [next(filter(IMAGE_NAME.search, cells), "") for cells in table]
    if any(file_names) and not all(file_names):
        raise InputError(f"line {rows[file_names.index('')][0]} names no image, although other lines do")
    return TimeRows(
        line_numbers=[number for number, _ in rows],
        times=columns["time"],
        unit=next(iter(units), None),
        ends=columns.get("end", []),
        exposures=columns.get("exposure", []),
        exposure_name=names[indices["exposure"]] if "exposure" in indices else "",
        file_names=list(filter(None, file_names)),
    )


def _strip_line(line: str) -> str:
    return line.strip(" \t,;").removeprefix("[").removesuffix("]")


def _is_number(cell: str) -> bool:
    cell = UNIT_SUFFIX.sub("", cell)
    return bool(NUMBER.fullmatch(cell) or GROUPED.fullmatch(cell))


def _separate_headers(lines: Iterable[str]) -> tuple[list[str], list[Row]]:
    """The titles, comments and column names before the first row, and the rows."""
    headers: list[str] = []
    rows: list[Row] = []
    has_names = False
    for number, text in enumerate(lines, 1):
        text = normalize_unicode(text)
        line = strip_comment(text)
        is_comment = not _strip_line(line).strip('",; \t') or line.lstrip().startswith(("%", "//"))
        if rows and (is_comment or text.strip() in headers):
            continue
        if rows or not (is_comment or _is_header(_strip_line(line), has_names)):
            rows.append((number, UNIT_SUFFIX.sub(r"\1", line)))
            check_count(len(rows), MAX_FRAMES, "times")
        elif text.strip('",; \t'):
            headers.append(text.strip())
            check_count(len(headers), MAX_HEADER_LINES, "header lines")
            has_names = has_names or len(_find_names(text)) > (1 if is_comment else 0)
    if not rows:
        raise InputError("holds no times")
    return headers, rows


def _is_header(line: str, is_below_names: bool) -> bool:
    """A title, column names or a row of units. An invalid first time must not pass for one."""
    if re.match(r"\"?[+-]?(\.?\d|#|(nan?|n/a|inf|null|none)\b)", line, re.IGNORECASE) or ERROR_CELL.search(line):
        return False
    if IMAGE_NAME.search(line):
        return False
    return not (re.search(r"\d", line) if is_below_names else re.fullmatch(r"\W*\d[\W\d]*", line))


def _split_header(line: str) -> list[str]:
    line = re.sub(r"^(?:columns?|fields|format)\s*[:=]\s*", "", line.lstrip("#%/ "), flags=re.IGNORECASE)
    line = re.sub(r"(?<=[,;\t|])\s*#", "", line)
    separator = next((separator for separator in ";\t|," if separator in line), None)
    # A unit in brackets belongs to the name before it, even where spaces separate the columns.
    return split_cells(line if separator else re.sub(r" +([(\[])", r"\1", line), separator)


def _find_names(line: str) -> list[str]:
    """The column names, if the line consists of names that identify the time column."""
    names = _split_header(line)
    are_names = all(re.fullmatch(r"(?:[^\W\d][\w/.\ufffd-]*\s*){0,3}+([(\[].*[)\]])?", name) for name in names)
    return names if are_names and _match_columns(names) else []


def _match_columns(names: Sequence[str]) -> dict[str, int]:
    """The indices of "time", and of "end" or "exposure" if present; empty if no single column is the time."""
    starts, ends, exposures = (
        [index for index, name in enumerate(names) if pattern.search(name)] for pattern in NAME_PATTERNS.values()
    )
    if len(starts) == len(ends) == 1 and starts != ends:
        return {"time": starts[0], "end": ends[0]}
    exposures = [index for index in exposures if index not in (*starts, *ends) and "stamp" not in names[index].lower()]
    time_index = match_roles(["" if index in exposures else name for index, name in enumerate(names)]).get("t")
    if time_index is None:
        return {}
    # An exposure without a unit could be a ratio or a fraction of a second.
    has_exposure = len(exposures) == 1 and find_unit(names[exposures[0]])
    return {"time": time_index, "exposure": exposures[0]} if has_exposure else {"time": time_index}


def _parse_headers(headers: Sequence[str]) -> tuple[str, list[str], set[str]]:
    """The line of column names, the cells below it, and the units that other lines declare."""
    names_line = ""
    unit_cells: list[str] = []
    units = set()
    for line in headers:
        is_label = len(line.split()) <= 3 and not re.search(r"\d", line) and len(_split_header(line)) == 1
        unit = find_declared_unit(line) or (find_unit(line.lstrip("#%/ ")) if is_label else None)
        names = _find_names(line)
        is_declaration = unit and any(re.fullmatch("(?:time )?units?|in", name, re.IGNORECASE) for name in names)
        if names and not is_declaration:
            names_line, unit_cells = line, []
        elif names_line and not unit_cells and not unit:
            unit_cells = _split_header(line)
        if unit:
            units.add(unit)
    return names_line, unit_cells, units


def _split_rows(lines: Sequence[str], name_count: int, *, has_comma_header: bool) -> list[list[str]]:
    """The cells of each line. A comma separates columns unless every line is one number."""
    stripped = [_strip_line(line).strip('" ') for line in lines]
    if _is_single_column(stripped, name_count, has_comma_header):
        return [[line] for line in stripped]
    separator = next((separator for separator in ";\t|" if separator in lines[0]), None)
    if separator is None and "," in lines[0]:
        # In "0,04 a.png" the comma is a decimal mark.
        words = split_cells(lines[0], None)
        separator = None if len(words) > 1 and all(_is_number(word) or "," not in word for word in words) else ","
    if separator is None:
        return [_split_time_and_path(line) for line in lines]
    return [split_cells(line, separator) for line in lines]


def _is_single_column(lines: Sequence[str], name_count: int, has_comma_header: bool) -> bool:
    if not all(map(_is_number, lines)):
        # One invalid line among single times is reported as such, and not as a row of another width.
        is_invalid_first = name_count == 1 and lines[0][:1].isalpha() and not IMAGE_NAME.search(lines[0])
        return is_invalid_first or (name_count < 2 and not re.search(r"[\s,;|]", lines[0]))
    rows = [line.split(",") for line in lines]
    is_decimal = any(re.search(r",0\d", line) for line in lines)
    has_named_columns = has_comma_header and not is_decimal and any(len(cells) == name_count for cells in rows)
    return not (has_named_columns or _is_interval_table(rows) or _is_indexed_table(rows))


def _split_time_and_path(line: str) -> list[str]:
    """Split at spaces, except for those in an image's path."""
    words = split_cells(line, None)
    indices = [index for index, word in enumerate(words) if not _is_number(word)]
    if not indices or not IMAGE_NAME.search(words[indices[-1]]):
        return words
    return [*words[: indices[0]], " ".join(words[indices[0] : indices[-1] + 1]), *words[indices[-1] + 1 :]]


def _parse_floats(cells: Sequence[str]) -> list[float]:
    cells = [UNIT_SUFFIX.sub("", cell) for cell in cells]
    return [float(cell.replace(",", ".")) if NUMBER.fullmatch(cell) else float("nan") for cell in cells]


def _is_counter(cells: Sequence[str]) -> bool:
    values = _parse_floats(cells)
    return len(values) > 1 and values[0].is_integer() and all(b - a == 1 for a, b in pairwise(values))


def _is_indexed_table(table: Sequence[Sequence[str]]) -> bool:
    """Whether each row is a consecutive index and an increasing integer."""
    if any(len(cells) != 2 or re.match(r"0\d", cells[1]) for cells in table):
        return False
    indices, times = zip(*table, strict=True)
    return _is_counter(indices) and all(earlier < later for earlier, later in pairwise(_parse_floats(times)))


def _is_interval_table(table: Sequence[Sequence[str]]) -> bool:
    """Whether each row is a start and an end, and no interval extends past the start of the one after the next."""
    if len(table) < 2 or any(len(cells) != 2 or re.match(r"0\d", cells[1]) for cells in table):
        return False
    intervals = [_parse_floats(cells) for cells in table]
    return all(start <= end for start, end in intervals) and all(
        start < next_start and end <= 2 * next_start - start for (start, end), (next_start, _) in pairwise(intervals)
    )


def _select_columns(
    rows: Sequence[Row], table: Sequence[Sequence[str]], names: Sequence[str], *, is_delimited: bool
) -> dict[str, int]:
    """Words that could be names may be a title, such as "frame times", so the values decide if they can."""
    indices = _match_columns(names) if len(names) > 1 else {}
    if len(indices) > 1 or (indices and is_delimited and max(map(len, table)) > 1):
        return indices
    try:
        return _infer_columns(rows, table)
    except InputError:
        if not indices or len(names) != len(table[0]):
            raise
        return indices


def _infer_columns(rows: Sequence[Row], table: Sequence[Sequence[str]]) -> dict[str, int]:
    """For rows without column names: a time, an index and a time, or a start and an end, beside any text."""
    if len(table[0]) == 1:
        return {"time": 0}
    indices = [index for index, cell in enumerate(table[0]) if _is_number(cell)]
    for (number, _), cells in zip(rows, table, strict=True):
        if len(cells) <= max(indices, default=0):
            raise InputError(f"line {number} has {len(cells)} columns, not {len(table[0])}")
    if len(indices) > 1 and _is_counter([cells[indices[0]] for cells in table]):
        indices = indices[1:]
    if len(indices) == 1:
        return {"time": indices[0]}
    if len(indices) == 2 and _is_interval_table([[cells[index] for index in indices] for cells in table]):
        return {"time": indices[0], "end": indices[1]}
    raise InputError(
        f"line {rows[0][0]}: {rows[0][1].strip()[:60]!r} is neither one time nor an exposure's start and end; "
        "add a header that names the time column, such as t_us"
    )
