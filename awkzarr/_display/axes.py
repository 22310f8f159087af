"""One column as an axis of a picture: what its values are, and what to call them."""

import math
from collections.abc import Sequence
from datetime import tzinfo
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from awkzarr._core.errors import column_name
from awkzarr._core.layout import assembly, categories
from awkzarr._core.layout.columns import resolve
from awkzarr._core.layout.logical import LogicalType, Ordered
from awkzarr._core.layout.node import DType, Kind, Node, Path
from awkzarr._core.layout.records import is_ndarray
from awkzarr._core.layout.time_units import FINEST_UNITS
from awkzarr._core.layout.traversal import walk
from awkzarr._core.ranges import Array
from awkzarr._core.read.view import View
from awkzarr._display import counting, markup, wording
from awkzarr._display.columns import alternatives, is_decimal
from awkzarr._display.counting import Limits
from awkzarr._display.overview import full_overview, has_exact_statistics, outline
from awkzarr._display.wording import zone_among

Column = str | tuple[str | int, ...]

LABEL_WIDTH = 40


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
    if is_ndarray(node):
        return node.named("data")
    return node.children if node.is_wrapper or node.kind in (Kind.LIST, Kind.UNION) else ()


class Quantity:
    """All of a view, which has been narrowed to one column. Nothing is read but statistics."""

    def __init__(self, view: View) -> None:
        self.view = view
        self.summary = (full_overview if has_exact_statistics(view) else outline)(view).root
        self.name = markup.cut(".".join(view.prefix), 2 * LABEL_WIDTH)
        #: What an error calls it.
        self.where = f"{view.name}: {column_name(view.prefix)}"
        nodes = (node for top in view.top for node in walk(top, _holding_values))
        leaves = [one for one in nodes if not _holding_values(one) and one.kind is not Kind.UNKNOWN]
        dtypes = {leaf.dtypes()[0] for leaf in leaves if leaf.roles == ("data",)}
        #: NumPy's letter for each kind of number in it, and a word for each other kind of value.
        self.kinds: set[str] = {dtype.kind for dtype in dtypes}
        others = [one for one in leaves if one.roles != ("data",)]
        self.kinds |= {"f" if is_decimal(one) else one.kind.value for one in others}
        self._has_decimals = any(map(is_decimal, others))
        #: The logical types that all its values have.
        self.logical: Sequence[LogicalType] = () if self.summary.members else self.summary._logical
        #: The dtype of its times, if it holds times.
        self.clock = dtypes.pop() if self.kinds in ({"M"}, {"m"}) and len(dtypes) == 1 else None

    @property
    def is_numeric(self) -> bool:
        return self.clock is not None or self.kinds <= set("iufb")

    @property
    def is_text(self) -> bool:
        return self.kinds in ({"string"}, {"bytestring"})

    @property
    def order(self) -> list[Any] | None:
        """If it holds ordered categories of text or numbers, their members from the least up."""
        if Ordered() not in self.logical or not (self.is_text or self.kinds <= set("iuf")):
            return None
        nodes = (node for top in self.view.top for node in walk(top))
        members = next(filter(None, map(categories.members_of, nodes)), None)
        is_flat = members and members.node.kind in (Kind.STRING, Kind.BYTESTRING, Kind.NUMBER)
        return assembly.build(members).to_list() if members and is_flat else None

    @property
    def is_whole(self) -> bool:
        """Whether its numbers, or the ticks of its times, are all whole."""
        return "f" not in self.kinds

    @property
    def tick(self) -> str:
        """The unit of its times, such as `ns`; empty if it has none."""
        return "" if self.clock is None else str(self.clock).partition("[")[2].rstrip("]")

    @property
    def limits(self) -> Limits | None:
        """The range of its values, if the statistics tell it and it is finite."""
        columns = alternatives(self.summary)
        known = [
            counting.ticks(value, self.clock)
            for end in columns
            for value in (end.min, end.max)
            if value is not None
        ]
        # A member with values and no range may hold anything.
        lacking = any(end.min is None and end.count for end in columns)
        usable = known and not lacking and "b" not in self.kinds and all(map(math.isfinite, known))
        return (min(known), max(known)) if usable else None

    def label(self, name: str | None = None, units: str | None = None) -> str:
        """Its name and its units, or those that are given."""
        name, columns = name or self.name or "value", (self.summary, *alternatives(self.summary))
        inside = [one for column in columns for one in column.fields if one.path[-1] == "data"]
        units = units or next((one.units for one in (*columns, *inside) if one.units), None)
        # A period is drawn as its number, and a time in its zone.
        coded = (str(one) for one in self.logical if one.is_coded)
        zone = zone_among(self.logical)
        units = units or (zone[0] if zone else next(coded, None))
        return f"{name} [{markup.cut(units, LABEL_WIDTH)}]" if units else name

    def numbers(self, array: ak.Array) -> ak.Array:
        """Some of its rows, with any decimals as floats."""
        return counting.of_decimals(array) if self._has_decimals else array

    def value(self, number: Any) -> Any:
        """A number as it is, or the time of so many ticks."""
        return number if self.clock is None else np.array(number, np.int64).view(self.clock)[()]


# JOINED: How an axis shows a column's floats: as numbers, as dates, or as distances from an origin.


#: The first and the last moment that matplotlib can put on an axis.
CALENDAR = np.array(["0001-01-01T00:00:00", "9999-12-31T23:59:59"], "M8[s]")


class Scale(NamedTuple):
    label: str
    #: Whether its marks go at integers.
    whole: bool = False
    #: What to add to a float before it is drawn.
    shift: Any = 0
    #: The dtype of the dates, if it shows dates.
    clock: DType | None = None
    #: The zone to show them in, if they have one.
    zone: tzinfo | None = None

    def drawable(self, values: Array) -> Array:
        if self.clock is None:
            return values + float(self.shift)
        # Bins of whole ticks start half a tick early.
        whole = np.ceil(np.nan_to_num(values)) + self.shift
        found = np.clip(whole, -9.2e18, 9.2e18).astype(np.int64)
        found[np.isnan(values)] = np.iinfo(np.int64).min
        dates: Array = found.view(self.clock)
        return dates

    def edges(self, edges: Array) -> Array:
        """Those of bins. A date takes up the time until the next one, so no full bin is a line."""
        if self.clock is not None:
            edges = np.append(edges[:-1], max(edges[-1], np.ceil(edges[-2]) + 1))
        return self.drawable(edges)


def _are_dates(clock: DType, limits: Limits) -> bool:
    """Whether matplotlib has dates for these ticks."""
    if clock.kind != "M" or np.datetime_data(clock)[0] in FINEST_UNITS:
        return False
    if np.datetime_data(clock)[0] == "ns":
        return True
    first, last = CALENDAR.astype(clock).astype(np.int64).tolist()
    return bool(first <= limits[0] and limits[1] <= last)


def scale_of(
    quantity: Quantity, origin: Any, limits: Limits | None, name: str | None = None
) -> Scale:
    """For floats that are counted from `origin`, of values that lie within `limits`."""
    clock, whole, limits = quantity.clock, quantity.kinds <= set("iub"), limits or (0, 1)
    if origin and counting.are_close(*limits):
        start = (
            wording.number(quantity.value(origin), kinds=quantity.logical)
            if clock
            else repr(origin)
        )
        less = f"+ {start[1:]}" if start.startswith("-") else f"- {start}"
        name = f"{name or quantity.name or 'value'} {less}"
        return Scale(quantity.label(name, quantity.tick), quantity.is_whole)
    if clock is not None and _are_dates(clock, limits):
        zone = zone_among(quantity.logical)
        return Scale(quantity.label(name), shift=origin, clock=clock, zone=zone and zone[1])
    since = " since 1970" if clock is not None and clock.kind == "M" else ""
    return Scale(quantity.label(name, quantity.tick + since), whole, origin)
