"""One column as an axis of a picture: what its values are, and what to call them."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from awkzarr._display import counting, terminal
from awkzarr._display.columns import ColumnSummary
from awkzarr._display.counting import Limits
from awkzarr._display.overview import full_overview, has_exact_statistics, outline
from awkzarr._errors import column_name
from awkzarr._nodes.base import Kind, Node, Path
from awkzarr._nodes.columns import resolve
from awkzarr._nodes.statistics.shapes import is_ndarray
from awkzarr._ranges import Array
from awkzarr._read.view import View

Column = str | tuple[str | int, ...]

LABEL_WIDTH = 40
# matplotlib has no dates in these units, so their ticks are drawn as numbers.
_TOO_FINE = ("ps", "fs", "as")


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
        self.kinds |= {one.kind.value for one in leaves if one.roles != ("data",)}
        #: The dtype of its times, if it holds times.
        self.clock = dtypes.pop() if self.kinds in ({"M"}, {"m"}) and len(dtypes) == 1 else None

    @property
    def is_numeric(self) -> bool:
        return self.clock is not None or self.kinds <= set("iufb")

    @property
    def is_text(self) -> bool:
        return self.kinds in ({"string"}, {"bytestring"})

    @property
    def is_dates(self) -> bool:
        clock = self.clock
        return (
            clock is not None and clock.kind == "M" and np.datetime_data(clock)[0] not in _TOO_FINE
        )

    @property
    def limits(self) -> Limits | None:
        """The range of its values, if the statistics tell it and it is finite."""
        columns = ends(self.summary)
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

    def label(self, name: str | None = None) -> str:
        """Its name, or another, with its units."""
        name, columns = name or self.name or "value", (self.summary, *ends(self.summary))
        inside = [one for column in columns for one in column.fields if one.path[-1] == "data"]
        units = next((one.units for one in (*columns, *inside) if one.units), None)
        if self.clock is not None and not self.is_dates:
            units = str(self.clock).partition("[")[2].rstrip("]")
        return f"{name} [{terminal.cut(units, LABEL_WIDTH)}]" if units else name

    def drawable(self, values: Array) -> Array:
        """Floats as an axis takes them: as dates, if they are the ticks of dates."""
        if not self.is_dates:
            return values
        # Bins of whole ticks start half a tick early.
        whole = np.ceil(np.clip(np.nan_to_num(values), -9.2e18, 9.2e18)).astype(np.int64)
        whole[np.isnan(values)] = np.iinfo(np.int64).min
        dates: Array = whole.view(self.clock)
        return dates
