"""The order of a table's columns: requested, declared by their names, or inferred from their values."""

import re
from collections.abc import Callable, Sequence
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.labels import match_roles
from ...core.limits import MAX_IMAGE_SIZE
from ...errors import InputError
from .builder import Builder

Order = tuple[int, ...]
"""The indices of x, y, t and p."""

ROLES = "xytp"
COMMON_ORDERS = tuple(tuple(map(layout.index, ROLES)) for layout in ("txyp", "xypt", "xytp"))
MAX_COLUMNS = 16
"""Of a table whose columns are not all named."""


def find_named_order(names: Sequence[str]) -> Order | None:
    indices = match_roles(names)
    return tuple(indices[role] for role in ROLES) if len(indices) == len(ROLES) else None


def split_column_names(text: str) -> list[str]:
    """From "t,x,y,p", "t x y p" or "txyp"."""
    names = re.split(r"\s*[,;\s]\s*", re.sub(r" +(?=[(\[])", "", text.strip()))
    return list(names[0]) if len(names) == 1 else names


def resolve_column_order(
    builder: Builder, columns: Sequence[NDArray[Any]], names: Sequence[str] = (), layout_order: Order | None = None
) -> Order:
    """Return the order of a table from the first values of its `columns` and their optional `names`.

    The requested order has priority. Roles that `names` lacks are inferred; `layout_order` is used if the values fit.
    """
    if (requested := builder.get_option("columns")) is not None:
        if (order := find_named_order(split_column_names(requested))) is None:
            raise InputError(f"the columns must name each of t, x, y and p once, as in t,x,y,p, not {requested!r}")
        if max(order) >= len(columns):
            raise InputError(f"has {len(columns)} columns, fewer than {requested!r}")
        return order
    if order := find_named_order(names):
        return order
    indices = match_roles(names)
    orders = _select_orders(columns, _list_orders(indices, columns))
    if layout_order and not indices and (layout_order in orders or not orders):
        return layout_order
    if len(orders) != 1:
        first_row = " ".join(str(column[0]) for column in columns[:8])
        evidence = f"they are named {', '.join(names)[:100]}" if indices else f"the first row is {first_row}"
        raise InputError(f"the order of its columns is unclear ({evidence}); specify the columns, as in t,x,y,p")
    description = ",".join(role for _, role in sorted(zip(orders[0], ROLES, strict=True)))
    builder.add_warning(f"The columns have {'unknown' if indices else 'no'} names and were read as {description}.")
    return orders[0]


def _is_sign(column: NDArray[Any]) -> bool:
    return column.dtype.kind in "biuf" and bool(np.all(np.abs(column.astype(np.float64)) <= 3))


def _list_orders(indices: dict[str, int], columns: Sequence[NDArray[Any]]) -> Sequence[Order]:
    """The orders that agree with the named columns. Values cannot show whether x precedes y."""
    if not indices:
        # v2e may add a fifth column that labels noise.
        return COMMON_ORDERS if len(columns) == 4 or (len(columns) == 5 and _is_sign(columns[4])) else ()
    if len(columns) > MAX_COLUMNS or not indices.keys() & {"x", "y"}:
        return ()
    missing_roles = [role for role in ROLES if role not in indices]
    free_indices = [index for index in range(len(columns)) if index not in indices.values()]
    choices = permutations(free_indices, len(missing_roles))
    assignments = (indices | dict(zip(missing_roles, choice, strict=True)) for choice in choices)
    return [tuple(assignment[role] for role in ROLES) for assignment in assignments]


def _select_orders(columns: Sequence[NDArray[Any]], orders: Sequence[Order]) -> list[Order]:
    """The orders that the values fit best."""
    if not orders:
        return []
    table = [each.astype(np.float64) if each.dtype.kind in "biuf" else np.array([np.nan]) for each in columns]
    is_sign = [_is_sign(column) and len(np.unique(column)) <= 4 for column in table]
    is_small = [np.mean(np.abs(column) < MAX_IMAGE_SIZE) > 0.9 for column in table]
    is_rising = [np.sum(np.diff(column) >= 0) >= 0.9 * (len(column) - 1) for column in table]
    is_integral = [np.all(column == np.rint(column)) for column in table]
    is_binary = [np.all(np.abs(column) <= 1) for column in table]
    preferences: tuple[Callable[[int, int, int, int], Any], ...] = (
        lambda x, y, t, p: is_integral[x] and is_integral[y],
        lambda x, y, t, p: is_rising[t],
        lambda x, y, t, p: is_binary[p],
    )
    selected = [order for order in orders if is_sign[order[3]] and is_small[order[0]] and is_small[order[1]]]
    for is_preferred in preferences:
        selected = [order for order in selected if is_preferred(*order)] or selected
    return selected
