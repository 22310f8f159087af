"""The two columns of a plot with `x` and `y`, read as pairs of numbers."""

import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from awkzarr._adapters.ndarrays import unfold
from awkzarr._core.errors import quoted
from awkzarr._core.layout import forms
from awkzarr._core.layout.flat_column import Origin, SelectedLists, locate
from awkzarr._core.layout.lists import List
from awkzarr._core.layout.node import Kind, Layout, Node, Path
from awkzarr._core.layout.records import is_ndarray
from awkzarr._core.layout.traversal import walk
from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Array, Ints, offsets_from
from awkzarr._core.read.selecting import is_integer
from awkzarr._core.read.view import View
from awkzarr._display import axes, histograms
from awkzarr._display.axes import Column, Limits, Scale, Variable
from awkzarr._display.histograms import Binned, Binning

_WITH_ITEM = re.compile(r"(.*)\.(-?[0-9]{1,9})", re.DOTALL)

# A 2-D histogram reads smaller stretches, since each value needs a float, a position and a bin.
_SHARE_OF_STRETCH = 1 / 8


class Series(NamedTuple):
    """A column's values in the order in which they are drawn, with a mark where each list starts.

    `[[[1, 2], [3]], []]` has `values` [1, 2, 3], `opens` [2, 0, 1] and `counts` [3, 0]. A
    `FlatColumn`'s levels of offsets would not do: in a union the innermost lists lie at several
    depths, as the points of GeoJSON's polygons and multipolygons do.
    """

    #: Floats, with times as ticks. None is NaN, and a list that is None holds one NaN.
    values: Array
    #: How many lists start at each value.
    opens: Array
    #: How many values each row has.
    counts: Ints

    @property
    def has_lists(self) -> bool:
        return bool(self.opens.any() or (self.counts != 1).any())

    def starts(self) -> Ints:
        """Return where each innermost list starts. A row that is one number counts as a list."""
        is_start = self.opens > 0
        is_start[offsets_from(self.counts)[:-1][self.counts > 0]] = True
        return np.flatnonzero(is_start)

    def positions(self) -> Array:
        """Return the index of each value in its innermost list."""
        starts, count = self.starts(), len(self.values)
        firsts = np.repeat(starts, np.diff(starts, append=count))
        positions: Array = np.arange(count, dtype=float) - firsts
        return positions

    def item(self, at: int) -> "Series":
        """Return item `at` of each innermost list, with NaN for a list that is too short."""
        starts = self.starts()
        lengths = np.diff(starts, append=len(self.values))
        exists, values = (at < lengths) & (-at <= lengths), np.full(len(starts), np.nan)
        values[exists] = self.values[(starts + at + lengths * (at < 0))[exists]]
        counts = np.diff(np.searchsorted(starts, offsets_from(self.counts)))
        return Series(values, np.maximum(self.opens[starts] - 1, 0), counts)

    def matches(self, other: "Series") -> bool:
        return np.array_equal(self.counts, other.counts) and np.array_equal(self.opens, other.opens)

    def spread_over(self, other: "Series") -> "Series":
        """Repeat this series' one number per row for each of that row's values in `other`."""
        return other._replace(values=np.repeat(self.values, other.counts))


def _least_depth(node: Node) -> int:
    """Return the fewest levels of lists that lie around any of a node's numbers."""
    node = node.regular()
    return min(map(_least_depth, node.children), default=0) + isinstance(node, List)


def _series(layout: Layout, origin: Any) -> Series:
    """Return numbers or times inside any lists, options and unions, counted from `origin`."""
    depth = layout.minmax_depth[1] - 1
    entered: list[list[Origin]] = [[] for _ in range(depth)]

    def enter(one: Origin, level: int) -> SelectedLists:
        entered[level].append(one)
        return one.lists() if one.tree.node.kind is Kind.LIST else one.as_lists_of_one()

    located = locate(forms.split(layout).all(), (), depth, enter)
    levels, values, _ = located.floats(lambda data: axes.counted_from(origin, data))
    opens, bounds = np.zeros(len(values), np.int8), np.arange(len(values) + 1)
    for (offsets, present), origins in zip(levels[::-1], entered[::-1], strict=True):
        bounds = bounds[offsets]
        for one in origins:
            if one.tree.node.kind is Kind.LIST:
                opens[bounds[:-1][(np.diff(bounds) > 0) & ~one.chosen.gaps()]] += 1
        if present is not None:
            at, lists = bounds[:-1][~present], min(_least_depth(one.tree.node) for one in origins)
            values, opens = np.insert(values, at, np.nan), np.insert(opens, at, lists)
            bounds += offsets_from(~present)
    return Series(values, opens, np.diff(bounds))


def _path_and_item(view: View, column: Any) -> tuple[Path, int | None]:
    """Split a name such as "xy.0" into a column's path and an index into its innermost lists.

    The index is None if the whole name is a column.
    """
    if is_integer(column):
        column = (operator.index(column),)
    try:
        return axes.path_of(view, column), None
    except KeyError:
        if isinstance(column, str) and (found := _WITH_ITEM.fullmatch(column)):
            return axes.path_of(view, found[1]), int(found[2])
        if isinstance(column, tuple) and isinstance(item := column[-1], int):
            return axes.path_of(view, column[:-1]), item
        raise


class Coordinate:
    """The column that `x` or `y` names, or one item of each of that column's innermost lists."""

    def __init__(self, view: View, column: Column | int) -> None:
        self.path, self.item = _path_and_item(view, column)
        self.variable = found = Variable(axes.narrowed(view, self.path))
        root, nodes = found.summary, [one for top in found.view.top for one in walk(top)]
        if not found.is_numeric:
            fields = [".".join((*self.path, *one.path)) for one in root.fields]
            advice = f" Name a field, such as {quoted(fields[0])}." if fields else ""
            raise TypeError(f"{found.where} has the type {root.type}, and no numbers.{advice}")
        self._has_ndarrays = any(map(is_ndarray, nodes))
        # An ndarray may have any number of axes.
        depth = math.inf if self._has_ndarrays else found.view.form.minmax_depth[1] - 1
        if self.item is not None and not depth:
            raise TypeError(f"{found.where} has the type {root.type}, with no item {self.item}.")
        #: Whether a row has lists of numbers to draw, and not just one number.
        self.is_nested = depth > (self.item is not None)
        #: The value from which this coordinate's floats are counted; see `axes.py`.
        self.origin: Any = 0

    @property
    def name(self) -> str:
        name = self.variable.name
        if self.item is None:
            return name or "value"
        return f"{name}.{self.item}" if name else f"item {self.item}"

    @property
    def limits(self) -> Limits | None:
        return self.variable.limits if self.item is None else None

    def absolute(self, limits: Limits) -> Limits:
        """Turn a range of distances from `origin` into the range of the numbers or ticks."""
        low, high = map(int, limits) if self.variable.is_whole else limits
        return self.origin + low, self.origin + high

    def column_of(self, array: ak.Array) -> ak.Array:
        for name in self.path:
            array = array[name]
        return self.variable.numbers(unfold(array) if self._has_ndarrays else array)

    def series_of(self, column: ak.Array) -> Series:
        found = _series(column.layout, self.origin)
        return found if self.item is None else found.item(self.item)


class Pairs:
    """A plot's `x` and `y`. `x` defaults to a value's index in its list, or else its row number."""

    def __init__(self, view: View, x: Column | int | None, y: Column | int) -> None:
        self.x, self.y = None if x is None else Coordinate(view, x), Coordinate(view, y)
        paths = [one.path for one in (self.x, self.y) if one]
        #: The view, with only the columns of x and y.
        self.view = view if () in paths else view.keeping(paths)

    def of(self, array: ak.Array, row_numbers: Array) -> tuple[Array, Series]:
        """Return the x of each value of y, and the series of y, for some rows read from `view`."""
        column = self.y.column_of(array)
        y = self.y.series_of(column)
        if self.x is None:
            numbers = np.repeat(row_numbers.astype(float), y.counts)
            return y.positions() if self.y.is_nested else numbers, y
        other = self.x.column_of(array)
        x = self.x.series_of(other)
        if not x.has_lists:
            x = x.spread_over(y)
        elif not y.has_lists:
            y = y.spread_over(x)
        elif not x.matches(y):
            x, y = self._broadcast(self.x, other, column)
        return x.values, y

    def limits_in(self, blocks: Callable[[], Iterable[tuple[Array, Array]]]) -> list[Limits | None]:
        """Return the ranges of x and y in all blocks, and set each origin to suit its range."""
        found = self._limits_in(blocks())
        if any(origins := self._origins_for(found)):
            # Far from zero, floats give too coarse a range. Measure it again from the origins.
            self.count_from(origins)
            found = self._limits_in(blocks())
        self.count_from(self._origins_for(found))
        return found

    def _origins_for(self, ranges: list[Limits | None]) -> list[Any]:
        return [
            axes.origin_for(limits, whole=one.variable.is_whole) if one else 0
            for one, limits in zip((self.x, self.y), ranges, strict=True)
        ]

    def _limits_in(self, blocks: Iterable[tuple[Array, Array]]) -> list[Limits | None]:
        found: list[Limits | None] = [None, None]
        for block in blocks:
            found = list(map(axes.widened, found, block))
        return [
            one.absolute(limits) if one and limits else limits
            for one, limits in zip((self.x, self.y), found, strict=True)
        ]

    def count_from(self, origins: Iterable[Any]) -> None:
        for one, origin in zip((self.x, self.y), origins, strict=True):
            if one:
                one.origin = origin

    def scales(self, limits: Iterable[Limits | None]) -> list[Scale]:
        """Return the scales of the x and y axes, given their ranges."""
        places = Scale("position" if self.y.is_nested else "row", whole=True)
        return [
            axes.scale_of(one.variable, one.origin, ends, one.name) if one else places
            for one, ends in zip((self.x, self.y), limits, strict=True)
        ]

    def _broadcast(self, x: Coordinate, *columns: Any) -> tuple[Series, Series]:
        """Pair up columns whose lists differ in depth, or are None in only one of the columns."""
        problem = ValueError(
            f"{self.view.name}: the lists of {quoted(x.name)} and {quoted(self.y.name)} "
            "differ in length, so their values do not pair up"
        )
        if x.item is not None or self.y.item is not None:
            raise problem
        try:
            first, second = ak.broadcast_arrays(*columns, right_broadcast=False)
        except ValueError:
            raise problem from None
        return x.series_of(first), self.y.series_of(second)


def binnings_of(pairs: Pairs, bins: Any, limits: Any) -> list[Binning]:
    """Return the binnings of x and y. As in `numpy.histogram2d`, a pair means one for each axis."""
    is_pair = isinstance(bins, tuple | list | np.ndarray) and len(bins) == 2
    if limits is not None and not (
        np.iterable(limits) and [one is None or np.shape(one) == (2,) for one in limits] == [1, 1]
    ):
        raise ValueError(f"range must be a pair for x and a pair for y, or None, not {limits!r}")
    each = zip(
        bins if is_pair else (bins, bins),
        (None, None) if limits is None else limits,
        (pairs.x, pairs.y),
        strict=True,
    )
    return [
        Binning.of(some, ends, one.variable.time_dtype if one else None) for some, ends, one in each
    ]


def blocks_of(pairs: Pairs, progress: Progress) -> Iterator[tuple[Array, Array]]:
    first = 0
    for array in histograms.stretches(
        pairs.view, progress, histograms.STRETCH_BYTES * _SHARE_OF_STRETCH
    ):
        x, y = pairs.of(array, np.arange(first, first + len(array)))
        first += len(array)
        yield x, y.values


def bins_of(pairs: Pairs, binnings: list[Binning], progress: Progress) -> list[Binned]:
    """Return the bins of x and y. A pass over the rows finds any range that is not known."""
    both = (pairs.x, pairs.y)
    known = [one.limits if one else None for one in both]
    if any(not (limits or one.limits) for limits, one in zip(known, binnings, strict=True)):
        found = pairs.limits_in(lambda: blocks_of(pairs, progress))
        known = [stored or seen for stored, seen in zip(known, found, strict=True)]
    bins = [
        binning.over(limits, whole=one is None or one.variable.is_whole)
        for binning, limits, one in zip(binnings, known, both, strict=True)
    ]
    pairs.count_from(one.origin for one in bins)
    return bins
