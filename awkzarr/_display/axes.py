"""One column as an axis of a plot: its values as floats, and the axis's label and scale.

Near 2**60, where identifiers and times in nanoseconds lie, only every 256th integer is a float. So
values far from zero are binned and drawn as distances from an "origin", the end of their range that
is nearest to zero. A time counts in "ticks", the units of its dtype since 1970.
"""

import math
from collections.abc import Sequence
from datetime import tzinfo
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from awkzarr._core.errors import column_name
from awkzarr._core.layout import assembly, categories
from awkzarr._core.layout.columns import resolve
from awkzarr._core.layout.logical import Decimal, LogicalType, Ordered
from awkzarr._core.layout.node import DType, Kind, Layout, Node, Path
from awkzarr._core.layout.records import is_ndarray
from awkzarr._core.layout.time_units import FINEST_UNITS
from awkzarr._core.layout.traversal import walk
from awkzarr._core.ranges import Array
from awkzarr._core.read.view import View
from awkzarr._display import markup, wording
from awkzarr._display.summaries import (
    alternatives,
    full_overview,
    has_exact_statistics,
    is_decimal,
    outline,
)

Limits = tuple[Any, Any]

# Numbers that differ by less than one part in this many have too few floats between them to draw.
_FINEST = 2**40

Column = str | tuple[str | int, ...]

LABEL_WIDTH = 40

#: The first and the last moment that matplotlib can put on an axis.
CALENDAR = np.array(["0001-01-01T00:00:00", "9999-12-31T23:59:59"], "M8[s]")


def origin_for(limits: Limits | None, *, whole: bool) -> Any:
    """Return the origin for values within `limits`, usually 0. `whole` means integers only."""
    low, high = limits or (0, 0)
    nearest = min(max(low, 0), high)
    if whole:
        return math.floor(nearest) if _FINEST < abs(nearest) <= 2**64 else 0
    return nearest if low < high and are_close(low, high) else 0


def are_close(low: Any, high: Any) -> bool:
    """Whether two numbers are too close for an axis to tell the floats between them apart."""
    return bool(high - low < abs(low) / _FINEST)


def counted_from(origin: Any, values: Array) -> Array:
    """Return the distances of numbers or times from an origin, as floats. NaT becomes NaN."""
    if values.dtype.kind in "mM":
        found = counted_from(origin, values.astype(np.int64))
        found[np.isnat(values)] = np.nan
        return found
    if not origin:
        return values.astype(float, copy=False)
    if values.dtype.kind not in "iu" or not isinstance(origin, int):
        return np.asarray(values.astype(float) - float(origin))
    # Subtract the upper and lower 32 bits apart: each is exact as a float, and cannot overflow.
    upper, lower = np.divmod(values.astype(f"{values.dtype.kind}8"), 2**32)
    upper, lower = upper.astype(float) - (origin >> 32), lower.astype(float) - origin % 2**32
    return np.asarray(upper * 2**32 + lower)


def ticks(value: Any, time_dtype: DType | None) -> Any:
    """Return a number as a Python number, or a time as a count of the unit of `time_dtype`.

    A time between two ticks counts as halfway between them. Other values raise `ValueError`.
    """
    if isinstance(value, np.generic) and value.dtype.kind in "iufb":
        value = float(value) if value.dtype.kind == "f" else int(value)
    if isinstance(value, int | float):
        return value
    if time_dtype is None:
        return float(value)
    # The nanoseconds of a pandas time are only in `asm8`.
    given = np.array(getattr(value, "asm8", value), f"{time_dtype.kind}8")
    whole = given.astype(time_dtype)
    is_exact = whole.astype(given.dtype) == given
    if np.isnat(given) or (not is_exact and np.can_cast(given.dtype, time_dtype)):
        raise ValueError(f"{value!r} is no time that {time_dtype} can hold")
    return int(whole.view(np.int64)) + (0 if is_exact else 0.5)


def finite(values: Array) -> Array:
    """Return an array's values without NaN, NaT and infinities, and with times as ticks."""
    if values.dtype.kind in "mM":
        return values[~np.isnat(values)].view(np.int64)
    return values[np.isfinite(values)] if values.dtype.kind == "f" else values


def widened(limits: Limits | None, values: Array) -> Limits | None:
    """Return `limits`, widened to include all the finite values of an array."""
    if not len(values := finite(values)):
        return limits
    ends = (*(limits or ()), *(ticks(end, None) for end in (values.min(), values.max())))
    return min(ends), max(ends)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def of_decimals(array: ak.Array) -> ak.Array:
    """Return an array with floats in place of its decimals, which are stored as strings."""

    def convert(layout: Layout, **_: Any) -> Layout | None:
        if layout.parameter("__array__") == "string" and Decimal.of(layout.parameters):
            return ak.contents.NumpyArray(np.fromiter(map(_number, layout.to_list()), float))
        return None

    return ak.transform(convert, array)


def path_of(view: View, column: Column) -> Path:
    paths = resolve(view.top, [column], view.name)
    if len(paths) != 1:
        raise ValueError(
            f"{view.name}: {column!r} names {len(paths)} columns, and a plot shows one. "
            "Plot each of them with the same ax=."
        )
    return paths[0]


def narrowed(view: View, path: Path) -> View:
    return view.narrowed(path) if path else view


def _holding_values(node: Node) -> Sequence[Node]:
    """Return the nodes that hold the values of an option, a list, a union or an ndarray record."""
    if is_ndarray(node):
        return node.named("data")
    return node.children if node.is_wrapper or node.kind in (Kind.LIST, Kind.UNION) else ()


class Variable:
    """The column to plot, given as a view of only that column. It reads nothing but statistics."""

    def __init__(self, view: View) -> None:
        self.view = view
        self.summary = (full_overview if has_exact_statistics(view) else outline)(view).root
        self.name = markup.cut(".".join(view.prefix), 2 * LABEL_WIDTH)
        #: The store and the column, as an error message names them.
        self.where = f"{view.name}: {column_name(view.prefix)}"
        nodes = (node for top in view.top for node in walk(top, _holding_values))
        leaves = [one for one in nodes if not _holding_values(one) and one.kind is not Kind.UNKNOWN]
        dtypes = {leaf.dtypes()[0] for leaf in leaves if leaf.roles == ("data",)}
        #: The kinds of values: NumPy's letter for numbers and times, else a word such as "string".
        self.kinds: set[str] = {dtype.kind for dtype in dtypes}
        others = [one for one in leaves if one.roles != ("data",)]
        self.kinds |= {"f" if is_decimal(one) else one.kind.value for one in others}
        self._has_decimals = any(map(is_decimal, others))
        #: The logical types that all of the column's values have.
        self.logical: Sequence[LogicalType] = () if self.summary.members else self.summary._logical
        #: The dtype of the column's times; None unless it holds only times of one dtype.
        self.time_dtype = (
            dtypes.pop() if self.kinds in ({"M"}, {"m"}) and len(dtypes) == 1 else None
        )

    @property
    def is_numeric(self) -> bool:
        return self.time_dtype is not None or self.kinds <= set("iufb")

    @property
    def is_text(self) -> bool:
        return self.kinds in ({"string"}, {"bytestring"})

    @property
    def order(self) -> list[Any] | None:
        """The categories from the least up, if they are ordered strings or numbers; else None."""
        if Ordered() not in self.logical or not (self.is_text or self.kinds <= set("iuf")):
            return None
        nodes = (node for top in self.view.top for node in walk(top))
        members = next(filter(None, map(categories.members_of, nodes)), None)
        is_flat = members and members.node.kind in (Kind.STRING, Kind.BYTESTRING, Kind.NUMBER)
        return assembly.build(members).to_list() if members and is_flat else None

    @property
    def is_whole(self) -> bool:
        """Whether the column holds no floats or decimals. Times count as whole ticks."""
        return "f" not in self.kinds

    @property
    def tick(self) -> str:
        """The unit of the column's times, such as `ns`; empty if it holds no times."""
        return "" if self.time_dtype is None else str(self.time_dtype).partition("[")[2].rstrip("]")

    @property
    def limits(self) -> Limits | None:
        """The range of the column's values, if the statistics tell it and it is finite."""
        columns = alternatives(self.summary)
        known = [
            ticks(value, self.time_dtype)
            for end in columns
            for value in (end.min, end.max)
            if value is not None
        ]
        # A union's member that has values but no known range could hold any value.
        lacking = any(end.min is None and end.count for end in columns)
        usable = known and not lacking and "b" not in self.kinds and all(map(math.isfinite, known))
        return (min(known), max(known)) if usable else None

    def label(self, name: str | None = None, units: str | None = None) -> str:
        """Return "name [units]" for an axis. The arguments replace the column's name and units."""
        name, columns = name or self.name or "value", (self.summary, *alternatives(self.summary))
        inside = [one for column in columns for one in column.fields if one.path[-1] == "data"]
        units = units or next((one.units for one in (*columns, *inside) if one.units), None)
        # Without units, name the zone of times, or a type that is drawn as codes, like periods.
        coded = (str(one) for one in self.logical if one.is_coded)
        zone = wording.zone_among(self.logical)
        units = units or (zone[0] if zone else next(coded, None))
        return f"{name} [{markup.cut(units, LABEL_WIDTH)}]" if units else name

    def numbers(self, array: ak.Array) -> ak.Array:
        """Return some of the column's rows with any decimals as floats."""
        return of_decimals(array) if self._has_decimals else array

    def value(self, number: Any) -> Any:
        """Return the time for a number of ticks, or the number itself in a column of numbers."""
        return (
            number
            if self.time_dtype is None
            else np.array(number, np.int64).view(self.time_dtype)[()]
        )


class Scale(NamedTuple):
    """How an axis shows a column's floats: as numbers, as dates, or as distances from an origin."""

    label: str
    #: Whether the axis is marked only at integers.
    whole: bool = False
    #: What to add to a float before it is drawn.
    shift: Any = 0
    #: The dtype of the dates, if the axis shows dates.
    time_dtype: DType | None = None
    #: The time zone to show the dates in, if they have one.
    zone: tzinfo | None = None

    def drawable(self, values: Array) -> Array:
        if self.time_dtype is None:
            return values + float(self.shift)
        # Round up to a whole tick, since the edges of bins lie half a tick before their first time.
        whole = np.ceil(np.nan_to_num(values)) + self.shift
        found = np.clip(whole, -9.2e18, 9.2e18).astype(np.int64)
        found[np.isnan(values)] = np.iinfo(np.int64).min
        dates: Array = found.view(self.time_dtype)
        return dates

    def edges(self, edges: Array) -> Array:
        """Return bin edges to draw. The last bin of dates spans at least a tick, to be visible."""
        if self.time_dtype is not None:
            edges = np.append(edges[:-1], max(edges[-1], np.ceil(edges[-2]) + 1))
        return self.drawable(edges)


def _are_dates(time_dtype: DType, limits: Limits) -> bool:
    """Whether matplotlib can show the ticks within `limits` as dates."""
    if time_dtype.kind != "M" or np.datetime_data(time_dtype)[0] in FINEST_UNITS:
        return False
    if np.datetime_data(time_dtype)[0] == "ns":
        return True
    first, last = CALENDAR.astype(time_dtype).astype(np.int64).tolist()
    return bool(first <= limits[0] and limits[1] <= last)


def scale_of(
    variable: Variable, origin: Any, limits: Limits | None, name: str | None = None
) -> Scale:
    """Return the scale for a column's values within `limits`, given as distances from `origin`."""
    time_dtype, whole, limits = variable.time_dtype, variable.kinds <= set("iub"), limits or (0, 1)
    if origin and are_close(*limits):
        start = (
            wording.number(variable.value(origin), kinds=variable.logical)
            if time_dtype
            else repr(origin)
        )
        less = f"+ {start[1:]}" if start.startswith("-") else f"- {start}"
        name = f"{name or variable.name or 'value'} {less}"
        return Scale(variable.label(name, variable.tick), variable.is_whole)
    if time_dtype is not None and _are_dates(time_dtype, limits):
        zone = wording.zone_among(variable.logical)
        return Scale(
            variable.label(name), shift=origin, time_dtype=time_dtype, zone=zone and zone[1]
        )
    since = " since 1970" if time_dtype is not None and time_dtype.kind == "M" else ""
    return Scale(variable.label(name, variable.tick + since), whole, origin)
