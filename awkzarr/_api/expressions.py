"""`expr`: an expression with values from the program."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from decimal import Decimal
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._adapters.inputs import is_scalar
from awkzarr._api import inputs
from awkzarr._api.keys import key_rows, plain_keys
from awkzarr._core.errors import quoted
from awkzarr._core.filter import Expr, checking
from awkzarr._core.filter.comparisons import Listed, of_integers
from awkzarr._core.filter.given_keys import KeyRows
from awkzarr._core.layout import assembly
from awkzarr._core.layout.forms import split
from awkzarr._core.layout.node import DType
from awkzarr._core.layout.time_units import DATE_UNITS, unit_of


def expr(text: str, /, **values: Any) -> Expr:
    """Make an expression whose names may stand for values from your program.

    It goes wherever an expression does: as `where=`, in `add_fields`, and as a value in
    `update_rows`, where a plain string is text. The values are copied now, and are never pasted
    into the text, so a string needs no quoting.

    Parameters
    ----------
    text
        An expression, as docs/selecting.md describes them. Its functions are `col`, `len`, `any`,
        `all`, `sum`, `mean`, `min`, `max`, `abs`, `isnan`, `floor`, `round`, `sqrt`, `exp`, `log`,
        `log10`, `hypot`, `sin`, `cos`, `tan`, `arcsin`, `arccos`, `arctan`, `arctan2`, `sinh`,
        `cosh`, `tanh`, `arcsinh`, `arccosh` and `arctanh`.

        `a if c else b` chooses whole lists where `c` lies outside them. If only one branch has
        those lists, the other is repeated in them, so their lengths are needed for every row.
    **values
        Each is None, a boolean, a number, a `Decimal`, a string, bytes, a time or a duration, from
        Python, NumPy or pandas. For the right side of `in`, it is a list, set, array or Series of
        those, or for `(a, b) in name`, a list of tuples or a table with the columns `a` and `b`.
        The expression is refused if it uses a name that is both a value and a column.

        Beside a column with a zone, a date or a `datetime` without one is in the column's zone. A
        `datetime64` is refused there, since reads give those in UTC, and so is any such time in a
        tuple or a table.

    Examples
    --------
    >>> import awkzarr
    >>> ds = awkzarr.to_zarr([{"run": n, "met": 10.0 * n} for n in range(5)], "events.zarr")
    >>> wanted = awkzarr.expr("run in good and met > cut", good=[1, 3, 4], cut=20)
    >>> ds.read(where=wanted).run.to_list()
    [3, 4]
    >>> capped = awkzarr.expr("met if met < top else top", top=25)
    >>> awkzarr.add_fields(ds, {"capped": capped}).read().capped.to_list()
    [0.0, 10.0, 20.0, 25.0, 25.0]
    """
    if not isinstance(text, str):
        raise TypeError(f"an expression must be a string, not {type(text).__name__}")
    found = {}
    for name, value in values.items():
        try:
            found[name] = _bound(value)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"the value {quoted(name)} of expr: {error}") from None
    return Expr(text, found)


def _bound(value: Any) -> checking.Bound:
    """Check and copy one value of `expr`, as the scalar or the list that a filter takes."""
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if value is None or value is np.ma.masked:
        return None
    if isinstance(value, Decimal):
        return value if value.is_finite() else float(value)
    if isinstance(value, np.number) and not isinstance(value, np.timedelta64):
        # Python has no number that holds a long double.
        if isinstance(value.item(), np.generic):
            raise TypeError("convert a long double to a float first")
        return value
    value = bool(value) if isinstance(value, np.bool_) else value
    # A subclass, such as an IntEnum, stands for its plain value.
    plain: Any = next((x for x in (bool, int, float, complex, bytes) if isinstance(value, x)), None)
    if plain:
        found: checking.Bound = plain(value)
        return found
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, dict) and value and all(map(_is_column, value, value.values())):
        return _of_array(value)
    if isinstance(value, Mapping) and not hasattr(value, "data_vars"):
        raise TypeError(
            "a dict is no value. For the right side of `in`, pass its keys() or values()"
        )
    if isinstance(value, list | tuple | Set):
        has_keys = value and all(isinstance(one, tuple | list | dict) for one in value)
        return _of_array(list(value)) if has_keys else _of_items(value)
    if isinstance(value, Iterable) or (_has_array(value) and not np.isscalar(value)):
        return _of_array(value)
    groups = _of_values([value]).groups
    return groups[0] if groups else None


def _is_column(name: object, values: object) -> bool:
    return isinstance(name, str) and not is_scalar(values) and not isinstance(values, Mapping)


def _has_array(value: object) -> bool:
    return hasattr(value, "__array__") or hasattr(value, "__arrow_c_stream__")


def _of_items(items: Iterable[Any]) -> Listed:
    """Convert a list's items a type at a time, as no one column holds both 2**53 + 1 and 0.5."""
    by_type: defaultdict[object, list[Any]] = defaultdict(list)
    for item in items:
        by_type[item.dtype.str if isinstance(item, np.generic) else type(item)].append(item)
    many = []
    for kind, some in by_type.items():
        if kind is int:
            many.append(Listed([of_integers(some)], False))
        else:
            many.append(_of_values(np.array(some) if isinstance(some[0], np.number) else some))
    groups = [group for one in many for group in one.groups]
    return Listed(groups, any(one.has_none for one in many))


def _as_array(data: object) -> ak.Array:
    """Convert many values through the adapters, so that they mean what they would in a dataset."""
    if not isinstance(array := inputs.whole(data), ak.Array):
        raise TypeError("an expression takes numbers, times and strings, and no record")
    return array


def _of_array(data: object) -> Listed | KeyRows:
    """Convert the right side of an `in`: keys of several columns, or else single values."""
    if rows := key_rows(array := _as_array(plain_keys(data))):
        return KeyRows(assembly.copied(rows.tree))
    return _of_values(data, array)


def _of_values(data: object, array: ak.Array | None = None) -> Listed:
    """Convert single values. `array` is `_as_array(data)`, if the caller has it."""
    array = _as_array(data) if array is None else array
    found = checking.listed(split(array.layout))
    first = data[0] if isinstance(data, list) else data
    if not isinstance(first, np.ndarray | np.generic):
        return found
    groups = [
        one._replace(type=one.type._replace(may_be_utc=_is_clock(one.type.dtype)))
        for one in found.groups
    ]
    return Listed(groups, found.has_none)


def _is_clock(dtype: DType) -> bool:
    """Whether a dtype has times, and not just dates."""
    return dtype.kind == "M" and unit_of(dtype) not in DATE_UNITS
