"""Events in a container of named arrays (HDF5, .npz or MAT), and what its attributes declare about them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.labels import find_declared_unit, find_role, find_unit
from ...errors import InputError
from .builder import Builder
from .columns import find_named_order, split_column_names
from .tables import Array, Table, add_tables, is_table, read_times_array
from .units import Certainty
from .values import convert_to_microseconds

TIME_UNIT_KEY = "(?:t|ts|time|timestamps?)units?"
COLUMNS_KEY = "columns|columnnames|colnames|columnorder|fields|fieldnames|order"
COMMENT_KEY = "description|comment|info|doc"
METADATA_KEY = re.compile(f"units?|{TIME_UNIT_KEY}|{COLUMNS_KEY}|{COMMENT_KEY}|width|height|sensorresolution")
MAX_METADATA_VALUES = 1000


def _normalize_key(key: str) -> str:
    return re.sub(r"[\W_]", "", key).casefold()


def _convert_to_text(value: Any) -> str:
    values = np.asarray(value).ravel()
    if values.dtype == np.uint16:  # MATLAB's characters
        return "".join(map(chr, values.tolist()))
    return ",".join(each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in values.tolist())


@dataclass(frozen=True)
class Container:
    names: Sequence[str]
    """Of the arrays, with "/" after each group's name."""
    get_array: Callable[[str], Array]
    get_attributes: Callable[[str], Mapping[str, Any]] = lambda name: {}
    """Of an array or group. The root is ""."""

    @cached_property
    def _metadata_arrays(self) -> dict[str, dict[str, str]]:
        """For each group, its arrays that serve as attributes, by key."""
        groups: dict[str, dict[str, str]] = defaultdict(dict)
        for name in self.names:
            group, _, leaf = name.rpartition("/")
            if METADATA_KEY.fullmatch(key := _normalize_key(leaf)):
                groups[group][key] = name
        return groups

    def find_metadata(self, key_pattern: str, name: str, *, is_inherited: bool = True) -> Iterator[Any]:
        """The values of matching attributes or small arrays, from `name` up to the root."""
        while True:
            attributes = self.get_attributes(name)
            yield from (attributes[key] for key in attributes if re.fullmatch(key_pattern, _normalize_key(key)))
            for key, array_name in self._metadata_arrays[name].items():
                array = self._get_optional_array(array_name) if re.fullmatch(key_pattern, key) else None
                if array is not None and 0 < np.prod(array.shape) <= MAX_METADATA_VALUES:
                    yield array[...]
            if not name or not is_inherited:
                return
            name = name.rpartition("/")[0]

    def find_time_unit(self, name: str, *, is_inherited: bool = True) -> str | None:
        """The unit declared for the times in the array `name`."""
        labels = self.find_metadata(f"units?|{TIME_UNIT_KEY}", name, is_inherited=is_inherited)
        comments = self.find_metadata(COMMENT_KEY, name, is_inherited=is_inherited)
        unit = next(filter(None, map(find_unit, map(_convert_to_text, labels))), None)
        return unit or next(filter(None, map(find_declared_unit, map(_convert_to_text, comments))), None)

    def find_size(self, name: str = "") -> tuple[int, int] | None:
        if (resolution := next(self.find_metadata("sensorresolution", name), None)) is not None:
            height, width = np.ravel(resolution)[:2]
        else:
            width, height = (next(self.find_metadata(key, name), None) for key in ("width", "height"))
        if width is None or height is None or np.size(width) != 1 or np.size(height) != 1:
            return None
        return int(np.asarray(width).item()), int(np.asarray(height).item())

    def get_offset_us(self) -> int:
        return int(convert_to_microseconds(self.get_array("t_offset")[...]).item()) if "t_offset" in self.names else 0

    def create_table(self, *names: str) -> Table:
        """From the names of x, y, t and p, or from the name of one array of rows or records."""
        if len(names) > 1:
            leaves = [name.rpartition("/")[2] for name in names]
            columns = map(self.get_array, names)
            return Table.create_from_columns(*columns, names=leaves, declared_unit=self.find_time_unit(names[2]))
        declarations = (split_column_names(_convert_to_text(each)) for each in self.find_metadata(COLUMNS_KEY, *names))
        column_names = next((each for each in declarations if len(each) >= 4 and any(map(find_role, each))), [])
        return Table.create_from_rows(self.get_array(*names), column_names, self.find_time_unit(*names))

    def read_times(
        self, builder: Builder, name: str, event_unit: str, certainty: Certainty = "usual"
    ) -> NDArray[np.int64]:
        """Frame or trigger times in microseconds."""
        declared_unit = self.find_time_unit(name, is_inherited=False)
        return read_times_array(builder, self.get_array(name), event_unit, declared_unit, certainty)

    def find_streams(self) -> dict[str, list[str]]:
        """Groups with an x, y, t and p, or else tables of events, each with the names of its arrays."""
        groups, streams = defaultdict(list), {}
        for name in self.names:
            group, _, leaf = name.rpartition("/")
            groups[group or "/"].append(name)
            if leaf.lower() in ("events", "event_data"):
                streams[name] = [name]
        for group, names in groups.items():
            if order := find_named_order([name.rpartition("/")[2] for name in names]):
                streams[group] = [names[index] for index in order]
        # An array called events may be only their count.
        return {
            key: names
            for key, names in streams.items()
            if len(names) > 1 or len(streams) == 1 or self._has_rows(names[0])
        }

    def select_stream(self, builder: Builder) -> list[str]:
        """The names for `create_table`. Without a stream of known names, any table may hold the events."""
        if not (streams := self.find_streams()):
            names = [name for name in self.names if not METADATA_KEY.fullmatch(_normalize_key(name.split("/")[-1]))]
            names = [name for name in names if "event" in name.lower()] or names
            tables = names if len(names) == 1 else [name for name in names if self._has_rows(name)]
            streams = {name: [name] for name in sorted(tables)}
        if not streams:
            raise InputError(f"holds no events: x, y, t and p are not among {', '.join(self.names[:8]) or 'nothing'}")
        return streams[builder.choose_stream(list(streams))]

    def _has_rows(self, name: str) -> bool:
        array = self._get_optional_array(name)
        return array is not None and (bool(array.dtype.names) or is_table(array))

    def _get_optional_array(self, name: str) -> Array | None:
        """None for one that is never loaded, such as pickled metadata."""
        try:
            return self.get_array(name)
        except InputError:
            return None


def add_container(builder: Builder, container: Container, offset_us: int = 0) -> None:
    """Add the events of a container in no known layout."""
    names = container.select_stream(builder)
    if size := container.find_size(names[0]):
        builder.set_size(*size)
    add_tables(builder, [container.create_table(*names)], offset_us=offset_us)
    if any(re.search("frame|image", name, re.IGNORECASE) for name in container.names):
        builder.add_warning("It seems to hold frames too, in a layout that is not known; they were omitted.")
