"""What column names, comments and attributes declare: the role of a column, and the unit of a time."""

import math
import re
from collections.abc import Sequence

from .time_units import MICROSECONDS_PER

_COORDINATE = "{0}s?|{0}(?:pos|position|addr|address|coord|coordinate|loc|pixel)s?|(?:pos|addr|coord|pixel){0}"
ROLE_PATTERNS = {
    "x": re.compile(_COORDINATE.format("x") + "|cols?|column"),
    "y": re.compile(_COORDINATE.format("y") + "|rows?"),
    "t": re.compile("t|ts|times?|timestamps?|stamps?"),
    "p": re.compile("p|ps|pols?|polarity|polarities|on|signs?"),
}
FALLBACK_ROLES = {"u": "x", "v": "y"}
"""Names that count only as a whole, and only if no other column has the role."""
UNIT_PATTERNS = {
    "s": re.compile("s|secs?|seconds?"),
    "ms": re.compile("ms|msecs?|millis|millisecs?|milliseconds?"),
    "us": re.compile("us|usecs?|micros|microsecs?|microseconds?"),
    "ns": re.compile("ns|nsecs?|nanos|nanosecs?|nanoseconds?"),
}
UNSUPPORTED_UNITS = re.compile("picoseconds?|minutes?|hours?|days?")
UNSUPPORTED_SYMBOLS = re.compile(r"(?:^|[(\[:=]\s*|(?:\bt|time|stamp)_)(ps|min|h|ticks?)\s*(?:[)\]]|$)")
# The micro sign is the only non-ASCII unit prefix, so an undecodable or substituted character before "s" is one.
MICRO_SIGN = re.compile("(?:\u00c2?[\u00b5\u03bc]|\u00ce\u00bc|\ufffd+|(?<![^\\W_])\\?)(?=s(?:ec[a-z]*)?(?![a-z]))")
SCALE = r"\d+(?:\.\d+)?(?:e[+-]?\d{1,2})?"
DECLARATION = re.compile(
    r"(?<![a-z])(?:(?P<qualifier>[a-z]+)[ _-])??(?:time[ _-]?stamps?|times?|ts|t|(?<![a-z] )(?=unit))"
    r"(?P<link>(?:[\W_]*(?:in|is|are|as|of|the|given|measured|stored|expressed|column|values?|float\d*|u?int\d*"
    r"|integers?|unix|epoch|units?|ticks?|base|scale)(?![a-z])){0,6}[\W_]{1,8})"
    rf"(?P<unit>(?P<scale>{SCALE} ?)?[a-z]+)(?![a-z])(?![)\]\s]*[:=]\s*\d)"
)
OTHER_TIMES = re.compile("exposure|integration|recording|start|end|total|dead|refractory|creation|window|rise|run")
"""Qualifiers of times that are not timestamps."""


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.casefold())


def _split_camel_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)


def find_role(name: str) -> str | None:
    """Which of x, y, t and p a name such as "Timestamp (us)", "events_xs" or "timeStamp" denotes."""
    words = _split_words(_split_camel_case(re.sub(r"(?<=\w)\s*[(\[].*", "", name)))
    roles = [role for role, pattern in ROLE_PATTERNS.items() if any(map(pattern.fullmatch, words))]
    if roles == ["t", "p"] and words[-1] == "ps":
        return "t"
    return roles[0] if len(roles) == 1 and len(words) <= 4 else None


def match_roles(names: Sequence[str]) -> dict[str, int]:
    """The index of each role that exactly one name has. A bare name has priority, as `t` has over `t_offset`."""
    roles, bare_names, indices = list(map(find_role, names)), [name.strip().casefold() for name in names], {}
    for role, pattern in ROLE_PATTERNS.items():
        matches = [index for index, name_role in enumerate(roles) if name_role == role]
        matches = (
            [index for index in matches if bare_names[index] == role]
            or [index for index in matches if pattern.fullmatch(bare_names[index])]
            or matches
            or [index for index, name in enumerate(bare_names) if FALLBACK_ROLES.get(name) == role]
        )
        if len(matches) == 1:
            indices[role] = matches[0]
    return indices


def find_unit(label: str) -> str | None:
    """The unit in a label such as "t_us", "Time (ms)" or "1e-9 s".

    It is a key of MICROSECONDS_PER or, for a unit that is not supported, the unit as written.
    """
    label = MICRO_SIGN.sub("u", label)
    for text in (label.casefold(), _split_camel_case(label).casefold()):
        words = _split_words(re.sub(r"['\u2019]s\b", "", text))
        units = [unit for unit, pattern in UNIT_PATTERNS.items() if any(map(pattern.fullmatch, words))]
        if len(units) == 1:
            scaled = re.search(rf"(?<![a-z\d])({SCALE}) ?(?:{UNIT_PATTERNS[units[0]].pattern})\b", text)
            scale_us = float(scaled[1] if scaled else 1) * MICROSECONDS_PER[units[0]]
            matches = (unit for unit, each_us in MICROSECONDS_PER.items() if math.isclose(each_us, scale_us))
            return next(matches, scaled[0] if scaled else None)
    symbol = UNSUPPORTED_SYMBOLS.search(label.casefold().strip())
    return symbol[1] if symbol else next(filter(UNSUPPORTED_UNITS.fullmatch, words), None)


def find_declared_unit(line: str) -> str | None:
    """As `find_unit`, in prose such as "# time unit: ms" or "Timestamps are in nanoseconds".

    A quantity, such as "exposure time: 5 ms", declares nothing.
    """
    line = MICRO_SIGN.sub("u", line[:1000]).casefold()
    position = 0
    while match := DECLARATION.search(line, position):
        position = match.start("link") + 1
        is_definition = re.search("unit|tick|base|scale", match["link"])
        # In "x y t s" or "t,ps", the next word is another column.
        is_next_column = re.fullmatch(r"[\s,;|\"]+", match["link"]) and len(match["unit"]) <= 2
        if OTHER_TIMES.fullmatch(match["qualifier"] or "") or is_next_column or (match["scale"] and not is_definition):
            continue
        if unit := find_unit(match["unit"]):
            return unit
    adjective = re.search(r"\b([a-z]*second)s? time[ _-]?stamps\b", line)
    return find_unit(adjective[1]) if adjective else None
