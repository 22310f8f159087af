"""Nested numbers as one flat series that remembers where its rows and lists start."""

from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from awkzarr._core.layout.base import Layout
from awkzarr._core.ranges import Array, Ints, Ranges, offsets_from
from awkzarr._display import floats


class Series(NamedTuple):
    """`[[[1, 2], [3]], []]` has the values 1, 2, 3, the opens 2, 0, 1 and the counts 3, 0."""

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
        """Where each innermost list starts. A row that is a number counts as one."""
        is_start = self.opens > 0
        is_start[offsets_from(self.counts)[:-1][self.counts > 0]] = True
        return np.flatnonzero(is_start)

    def positions(self) -> Array:
        """Of each value in its innermost list."""
        starts, count = self.starts(), len(self.values)
        firsts = np.repeat(starts, np.diff(starts, append=count))
        positions: Array = np.arange(count, dtype=float) - firsts
        return positions

    def item(self, at: int) -> "Series":
        """With one item in place of each innermost list, and NaN if that is too short."""
        starts = self.starts()
        lengths = np.diff(starts, append=len(self.values))
        exists, values = (at < lengths) & (-at <= lengths), np.full(len(starts), np.nan)
        values[exists] = self.values[(starts + at + lengths * (at < 0))[exists]]
        counts = np.diff(np.searchsorted(starts, offsets_from(self.counts)))
        return Series(values, np.maximum(self.opens[starts] - 1, 0), counts)

    def matches(self, other: "Series") -> bool:
        return np.array_equal(self.counts, other.counts) and np.array_equal(self.opens, other.opens)

    def spread_over(self, other: "Series") -> "Series":
        """For a number per row: that number for each of the row's values in another series."""
        return other._replace(values=np.repeat(self.values, other.counts))


def of_layout(layout: Layout, origin: Any) -> Series:
    """For numbers or times inside any lists, options and unions, counted from `origin`."""
    if layout.is_unknown:
        layout = ak.contents.NumpyArray(np.zeros(0))
    if layout.is_numpy and layout.purelist_depth == 1:
        values = floats.counted_from(origin, np.asarray(layout.data))
        return Series(values, np.zeros(len(values), np.int8), np.ones(len(values), np.int64))
    if layout.is_union:
        members = [of_layout(member, origin) for member in layout.contents]
        firsts = offsets_from(np.array([len(one.counts) for one in members]))
        tags = np.asarray(layout.tags)
        return _taken(members, firsts[tags] + np.asarray(layout.index)[: len(tags)])
    if layout.is_option or layout.is_indexed:
        index = np.asarray((layout.to_IndexedOptionArray64() if layout.is_option else layout).index)
        content, depth = of_layout(layout.content, origin), layout.minmax_depth[0] - 1
        none = Series(np.full(1, np.nan), np.full(1, depth, np.int8), np.ones(1, np.int64))
        return _taken([content, none], np.where(index < 0, len(content.counts), index))
    layout = (layout.to_RegularArray() if layout.is_numpy else layout).to_ListOffsetArray64(True)
    offsets = np.asarray(layout.offsets)
    values, opens, counts = of_layout(layout.content[: offsets[-1]], origin)
    bounds = offsets_from(counts)[offsets]
    opens[bounds[:-1][np.diff(bounds) > 0]] += 1
    return Series(values, opens, np.diff(bounds))


def _taken(several: list[Series], rows: Array) -> Series:
    """Some of the rows of several series, which are counted end to end."""
    values, opens, counts = map(np.concatenate, zip(*several, strict=True))
    bounds = offsets_from(counts)
    places = Ranges.of(bounds[:-1][rows], bounds[1:][rows]).indices
    return Series(values[places], opens[places], counts[rows])
