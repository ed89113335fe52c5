"""Parsing of sizes and crops from command-line flags and node widgets."""

import re

from ..errors import InputError


def parse_integers(text: str | None, names: tuple[str, ...], example: str) -> tuple[int, ...] | None:
    """Parse one integer for each of `names`, or return None for blank text.

    Separators are commas, spaces, semicolons, colons or an x. Enclosing brackets are optional.
    """
    if not text or not text.strip():
        return None
    parts = re.split(r"\s*[,;:x×*]\s*|\s+", text.strip().strip("()[]").strip().lower())
    if len(parts) != len(names) or not all(part.isdecimal() and len(part) < 10 for part in parts):
        raise InputError(f"{text[:40]!r} is not {', '.join(names)} in whole pixels, such as {example}")
    return tuple(map(int, parts))


def parse_size(text: str | None) -> tuple[int, int] | None:
    numbers = parse_integers(text, ("width", "height"), "640x480")
    return None if numbers is None else (numbers[0], numbers[1])


def parse_crop(text: str | None) -> tuple[int, ...] | None:
    return parse_integers(text, ("x", "y", "width", "height"), "0,0,640,480")
