"""One column as an axis of a picture: what its values are, and what to call them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._core.errors import column_name
from awkzarr._core.layout import orders, plan
from awkzarr._core.layout.base import Kind, Node, Path
from awkzarr._core.layout.columns import resolve
from awkzarr._core.layout.logical import Extension, LogicalType, Ordered
from awkzarr._core.layout.shapes import is_ndarray
from awkzarr._core.read.view import View
from awkzarr._display import floats, terminal
from awkzarr._display.columns import ColumnSummary, is_decimal
from awkzarr._display.floats import Limits
from awkzarr._display.logical_text import zone_among
from awkzarr._display.overview import full_overview, has_exact_statistics, outline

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


def ends(column: ColumnSummary) -> list[ColumnSummary]:
    """A column, or if it is a union, what its members come down to."""
    return [end for member in column.members for end in ends(member)] or [column]


def _leaves(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        if is_ndarray(node):
            yield from _leaves(node.named("data"))
        elif node.children and (node.is_wrapper or node.kind in (Kind.LIST, Kind.UNION)):
            yield from _leaves(node.children)
        elif node.kind is not Kind.UNKNOWN:
            yield node


class Quantity:
    """All of a view, which has been narrowed to one column. Nothing is read but statistics."""

    def __init__(self, view: View) -> None:
        self.view = view
        self.summary = (full_overview if has_exact_statistics(view) else outline)(view).root
        self.name = terminal.cut(".".join(view.prefix), 2 * LABEL_WIDTH)
        #: What an error calls it.
        self.where = f"{view.name}: {column_name(view.prefix)}"
        leaves = list(_leaves(view.top))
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
        nodes = (node for top in self.view.top for node in top.descend())
        members = next(filter(None, map(orders.members_of, nodes)), None)
        is_flat = members and members.node.kind in (Kind.STRING, Kind.BYTESTRING, Kind.NUMBER)
        return plan.build(members).to_list() if members and is_flat else None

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
        columns = ends(self.summary)
        known = [
            floats.ticks(value, self.clock)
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
        name, columns = name or self.name or "value", (self.summary, *ends(self.summary))
        inside = [one for column in columns for one in column.fields if one.path[-1] == "data"]
        units = units or next((one.units for one in (*columns, *inside) if one.units), None)
        # A period is drawn as its number, and a time in its zone.
        coded = (str(one) for one in self.logical if isinstance(one, Extension) and one.is_coded)
        zone = zone_among(self.logical)
        units = units or (zone[0] if zone else next(coded, None))
        return f"{name} [{terminal.cut(units, LABEL_WIDTH)}]" if units else name

    def numbers(self, array: ak.Array) -> ak.Array:
        """Some of its rows, with any decimals as floats."""
        return floats.of_decimals(array) if self._has_decimals else array

    def value(self, number: Any) -> Any:
        """A number as it is, or the time of so many ticks."""
        return number if self.clock is None else np.array(number, np.int64).view(self.clock)[()]
