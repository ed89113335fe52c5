"""The `% key value` lines that open Prophesee's RAW and DAT files."""

import re
from collections.abc import Mapping

from ..decoding.builder import Builder

HEADER_BYTES = 1 << 16
LINE = re.compile(rb"% ([^\x00-\x08\n-\x1f]*)\r?\n")
SENSORS = {
    "imx636": (1280, 720),
    "imx646": (1280, 720),
    "genx320": (320, 320),
    "gen4": (1280, 720),
    "gen3": (640, 480),
}
SYSTEMS = {
    str(system_id): (sensor, encoding)
    for sensor, encoding, system_ids in (
        ("gen3", "2.0", (21, 23, 25, 28, 29, 33, 34, 35, 41, 151, 153, 161, 162)),
        ("gen3", "3.0", (40,)),
        ("gen4", "2.0", (26, 31, 39)),
        ("gen4", "3.0", (30, 46, 48)),
        ("imx636", "3.0", (49, 50)),
    )
    for system_id in system_ids
}
"""The sensor and the default EVT version for each `system_ID` that OpenEB accepts in an old header."""


def parse_header(head: bytes) -> tuple[dict[str, str], int]:
    """Return the lowercase fields and the data offset. The data's first byte may itself be a `%`."""
    fields, offset = {}, 0
    while line := LINE.match(head, offset):
        offset = line.end()
        key, _, value = line[1].decode(errors="replace").strip().lower().partition(" ")
        if key == "end":
            break
        fields[key] = value.strip()
    return expand_format_fields(fields), offset


def expand_format_fields(fields: Mapping[str, str]) -> dict[str, str]:
    """Split a format such as `evt3;height=720;width=1280` into fields of its own."""
    name, *settings = fields.get("format", "").split(";")
    return {**fields, **dict(setting.partition("=")[::2] for setting in settings), "format": name}


def find_sensor_name(fields: Mapping[str, str]) -> str | None:
    system_sensor, _ = SYSTEMS.get(fields.get("system_id", ""), ("", ""))
    description = f"{fields.get('plugin_name')} {fields.get('sensor_name')} {system_sensor}"
    return next((name for name in SENSORS if name in description), None)


def set_size(fields: Mapping[str, str], builder: Builder) -> None:
    if "width" in fields and "height" in fields:
        builder.set_size(int(fields["width"]), int(fields["height"]))
    elif geometry := re.fullmatch(r"(\d+)\s*[x,]\s*(\d+)", fields.get("geometry", "")):
        builder.set_size(int(geometry[1]), int(geometry[2]))
    elif name := find_sensor_name(fields):
        width, height = SENSORS[name]
        builder.set_size(width, height)
        builder.add_warning(
            f"The header declares no size but names a {name} sensor, which has {width}×{height} pixels."
        )
