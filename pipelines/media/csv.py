"""CSV output that is safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable
from pathlib import Path

from ..core.atomic import write_atomically


def write_csv(rows: Iterable[Iterable[object]], path: Path) -> None:
    with (
        write_atomically(path) as staged_path,
        staged_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        csv.writer(file).writerows(map(_format_cell, row) for row in rows)


def _format_cell(value: object) -> object:
    """Escape strings that a spreadsheet would evaluate as formulas, and round floats to 6 digits."""
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return f"{value:.6g}" if isinstance(value, float) else value
