"""The type, default, range and description of an option, from which validation, flags and widgets derive."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cache
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from ..errors import InputError


@dataclass(frozen=True)
class OptionSpec:
    description: str
    minimum: float = -math.inf
    maximum: float = math.inf
    choices: tuple[Any, ...] = ()
    default: Any = None
    types: tuple[Any, ...] = ()
    """The members of the field's annotation."""

    def validate(self, name: str, value: Any) -> None:
        """Raise `InputError` unless `value` has the option's type and range. `name` is the caller's name for it."""
        if value is None and type(None) in self.types:
            return
        if self.choices:
            if value not in self.choices:
                raise InputError(f"{name} must be one of {', '.join(map(str, self.choices))}, not {value!r}")
        elif self.types[0] is bool:
            if value not in (True, False):
                raise InputError(f"{name} must be True or False, not {value!r}")
        elif self.types[0] in (int, float):
            if not isinstance(value, Integral if self.types[0] is int else Real):
                raise InputError(
                    f"{name} must be {'an integer' if self.types[0] is int else 'a number'}, not {value!r}"
                )
            if not self.minimum <= float(value) <= self.maximum:
                limits = "{:g} or more" if self.maximum == math.inf else "from {:g} to {:g}"
                raise InputError(f"{name} must be {limits.format(self.minimum, self.maximum)}, not {value}")
        elif hasattr(self.types[0], "__dataclass_fields__") and not isinstance(value, self.types[0]):
            raise InputError(f"{name} must be a {self.types[0].__name__}, not {value!r}")


STAGE_SPECS: dict[type, dict[str, OptionSpec]] = {}
"""For the option classes of lower packages, which hold their own defaults."""


def define_option(
    default: Any, description: str, minimum: float = -math.inf, maximum: float = math.inf, choices: tuple[Any, ...] = ()
) -> Any:
    """Return a dataclass field with an `OptionSpec`. The limits are inclusive."""
    return field(default=default, metadata={"spec": OptionSpec(description, minimum, maximum, choices)})


@cache
def get_specs(options_type: type) -> dict[str, OptionSpec]:
    annotations, specs = get_type_hints(options_type), {}
    for each in fields(options_type):
        spec = each.metadata.get("spec") or STAGE_SPECS.get(options_type, {}).get(each.name, OptionSpec(""))
        annotation = annotations[each.name]
        types = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
        specs[each.name] = replace(spec, default=each.default, types=types)
    return specs


class Options:
    """Base of the option dataclasses. Validates each field, and converts a string to a `Path` where one is expected."""

    __slots__ = ()

    def __post_init__(self) -> None:
        options_type: type = type(self)
        for name, spec in get_specs(options_type).items():
            value = getattr(self, name)
            if spec.types[0] is Path and isinstance(value, str | PathLike):
                object.__setattr__(self, name, Path(value))
            spec.validate(name, value)


def iterate_paths(value: object) -> Iterator[Path]:
    """Yield every `Path` in nested dataclasses and tuples."""
    if isinstance(value, Path):
        yield value
    elif is_dataclass(value):
        yield from iterate_paths(tuple(getattr(value, each.name) for each in fields(value)))
    elif isinstance(value, tuple):
        for item in value:
            yield from iterate_paths(item)
