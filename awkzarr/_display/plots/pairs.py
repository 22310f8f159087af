"""The two columns of a plot with `x` and `y`, read as pairs of numbers."""

import math
import operator
import re
from collections.abc import Callable, Iterable
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._adapters.ndarrays import unfold
from awkzarr._core.errors import quoted
from awkzarr._core.layout.base import Path
from awkzarr._core.layout.shapes import is_ndarray
from awkzarr._core.ranges import Array
from awkzarr._core.read.rows import is_integer
from awkzarr._core.read.view import View
from awkzarr._display import counting, floats, quantity, scales
from awkzarr._display.floats import Limits
from awkzarr._display.plots import series
from awkzarr._display.plots.series import Series
from awkzarr._display.quantity import Column, Quantity
from awkzarr._display.scales import Scale

_WITH_ITEM = re.compile(r"(.*)\.(-?[0-9]{1,9})", re.DOTALL)


def _path_and_item(view: View, column: Any) -> tuple[Path, int | None]:
    """A last number that is no field picks an item of each innermost list."""
    if is_integer(column):
        column = (operator.index(column),)
    try:
        return quantity.path_of(view, column), None
    except KeyError:
        if isinstance(column, str) and (found := _WITH_ITEM.fullmatch(column)):
            return quantity.path_of(view, found[1]), int(found[2])
        if isinstance(column, tuple) and isinstance(item := column[-1], int):
            return quantity.path_of(view, column[:-1]), item
        raise


class Coordinate:
    """What `x` or `y` names."""

    def __init__(self, view: View, column: Column | int) -> None:
        self.path, self.item = _path_and_item(view, column)
        self.quantity = found = Quantity(quantity.narrowed(view, self.path))
        root, nodes = found.summary, [one for top in found.view.top for one in top.descend()]
        if not found.is_numeric:
            fields = [".".join((*self.path, *one.path)) for one in root.fields]
            advice = f" Name a field, such as {quoted(fields[0])}." if fields else ""
            raise TypeError(f"{found.where} has the type {root.type}, and no numbers.{advice}")
        self._has_ndarrays = any(map(is_ndarray, nodes))
        # An ndarray may have any number of axes.
        depth = math.inf if self._has_ndarrays else found.view.form.minmax_depth[1] - 1
        if self.item is not None and not depth:
            raise TypeError(f"{found.where} has the type {root.type}, with no item {self.item}.")
        #: Whether a row has lists of its numbers, and not just one.
        self.is_nested = depth > (self.item is not None)
        #: What its floats are counted from; see `floats.py`.
        self.origin: Any = 0

    @property
    def name(self) -> str:
        name = self.quantity.name
        if self.item is None:
            return name or "value"
        return f"{name}.{self.item}" if name else f"item {self.item}"

    @property
    def limits(self) -> Limits | None:
        return self.quantity.limits if self.item is None else None

    def absolute(self, limits: Limits) -> Limits:
        """From the range of its floats to that of its numbers or ticks."""
        low, high = map(int, limits) if self.quantity.is_whole else limits
        return self.origin + low, self.origin + high

    def column_of(self, array: ak.Array) -> ak.Array:
        for name in self.path:
            array = array[name]
        return self.quantity.numbers(unfold(array) if self._has_ndarrays else array)

    def series_of(self, column: ak.Array) -> Series:
        found = series.of_layout(column.layout, self.origin)
        return found if self.item is None else found.item(self.item)


class Pairs:
    """Without `x`, a value's place in its list stands in for it, or else the number of its row."""

    def __init__(self, view: View, x: Column | int | None, y: Column | int) -> None:
        self.x, self.y = None if x is None else Coordinate(view, x), Coordinate(view, y)
        paths = [one.path for one in (self.x, self.y) if one]
        #: With only the columns that are needed.
        self.view = view if () in paths else view.keeping(paths)

    def of(self, array: ak.Array, row_numbers: Array) -> tuple[Array, Series]:
        """For some rows of `view`: the value of x for each value of y, and those of y."""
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
        """The ranges of x and y in all blocks. It gives each an origin that suits its range."""
        found = self._limits_in(blocks())
        if any(origins := self._origins_for(found)):
            # Far from zero, the floats were too coarse to tell the range exactly.
            self.count_from(origins)
            found = self._limits_in(blocks())
        self.count_from(self._origins_for(found))
        return found

    def _origins_for(self, ranges: list[Limits | None]) -> list[Any]:
        return [
            floats.origin_for(limits, whole=one.quantity.is_whole) if one else 0
            for one, limits in zip((self.x, self.y), ranges, strict=True)
        ]

    def _limits_in(self, blocks: Iterable[tuple[Array, Array]]) -> list[Limits | None]:
        found: list[Limits | None] = [None, None]
        for block in blocks:
            found = list(map(counting.widened, found, block))
        return [
            one.absolute(limits) if one and limits else limits
            for one, limits in zip((self.x, self.y), found, strict=True)
        ]

    def count_from(self, origins: Iterable[Any]) -> None:
        for one, origin in zip((self.x, self.y), origins, strict=True):
            if one:
                one.origin = origin

    def scales(self, limits: Iterable[Limits | None]) -> list[Scale]:
        """For x and y, given their ranges."""
        places = Scale("position" if self.y.is_nested else "row", whole=True)
        return [
            scales.scale_of(one.quantity, one.origin, ends, one.name) if one else places
            for one, ends in zip((self.x, self.y), limits, strict=True)
        ]

    def _broadcast(self, x: Coordinate, *columns: Any) -> tuple[Series, Series]:
        """For lists of different depths, or lists that are None in only one column."""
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
