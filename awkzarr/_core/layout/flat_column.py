"""The items of a layout in memory that go into a NumPy array, with gaps where there is none.

A NumPy array has a place for every missing value and for padding, and a layout does not. So the
items themselves are picked with `Ranges`, and a mask says which places they fill.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from awkward.contents import Content

from awkzarr._core.layout import dtypes
from awkzarr._core.layout.builders import check_memory, group_by, misshapen
from awkzarr._core.ranges import Array, Ints, Ranges, offsets_from


class Selection(NamedTuple):
    """A row of places, each of which holds an item of a layout or is a gap.

    The items 4 and 5, with `present` as `[True, False, True]`, stand for `[x[4], None, x[5]]`.
    """

    items: Ranges
    #: Which places hold an item; None if all do.
    present: Array | None = None

    @classmethod
    def all_of(cls, layout: Content) -> "Selection":
        return cls(Ranges.between(0, layout.length))

    @property
    def length(self) -> int:
        return self.items.count if self.present is None else len(self.present)

    def gaps(self) -> Array:
        """Which places hold no item."""
        return np.zeros(self.length, bool) if self.present is None else ~self.present

    def take(self, values: Array, blank: object) -> Array:
        """The value for each place, with `blank` in the gaps. It may be a view of `values`."""
        if self.present is None:
            return self.items.take(values)
        result = np.full(self.length, blank, values.dtype)
        result[self.present] = self.items.take(values)
        return result

    def integers(self, values: Array, blank: int) -> Ints:
        """`take`, as int64, so that `blank` can be negative whatever the dtype of `values`."""
        taken = self.items.take(values).astype(np.int64, copy=False)
        return Selection(Ranges.between(0, len(taken)), self.present).take(taken, blank)

    def scaled(self, size: int) -> "Selection":
        """The places inside these, where each is a list of `size` items."""
        if self.present is None and self.items.span:
            return Selection(self.items.scaled(size))
        check_memory(8 * self.length * size)
        present = None if self.present is None else np.repeat(self.present, size)
        return Selection(self.items.scaled(size), present)


def unwrap(layout: Content, chosen: Selection) -> tuple[Content, Selection, bool]:
    """The layout below any options and indexes, the same places in it, and if it was optional."""
    optional = False
    while layout.is_option or layout.is_indexed:
        if layout.is_option:
            layout, optional = layout.to_IndexedOptionArray64(), True
        index = chosen.integers(layout.index.data, -1)
        present = index >= 0
        if present.all():
            chosen = Selection(Ranges.at(index))
        else:
            chosen = Selection(Ranges.at(index[present]), present)
        layout = layout.content
    if layout.is_numpy and layout.data.ndim > 1:
        layout = layout.to_RegularArray()
    return layout, chosen, optional


class SelectedLists(NamedTuple):
    """Some lists of any layout, by where they lie in `content`. A missing one has no items."""

    content: Content
    starts: Ints
    counts: Ints
    missing: Array

    def items(self, lists: Ints | slice = slice(None)) -> Ranges:
        """The items of all the lists or of some, list after list."""
        starts = self.starts[lists]
        items = Ranges.of(starts, starts + self.counts[lists])
        if not items.span:
            # Lists may overlap, so their items can be many more than `content` has.
            check_memory(16 * items.count)
        return items


def select_lists(layout: Content, chosen: Selection) -> SelectedLists:
    layout, chosen, _ = unwrap(layout, chosen)
    starts, stops = (chosen.integers(index.data, 0) for index in (layout.starts, layout.stops))
    return SelectedLists(layout.content, starts, stops - starts, chosen.gaps())


class SelectedNdarrays(NamedTuple):
    """Some "awkzarr.ndarray" records whose shapes fit their data."""

    #: How many axes each has, and all the shapes end to end.
    ranks: Ints
    dimensions: Ints
    data: SelectedLists

    def by_rank(self) -> Iterator[tuple[Ints, Ints]]:
        """For each rank: the records that have it, and a table of their shapes."""
        starts, rows = offsets_from(self.ranks), np.flatnonzero(~self.data.missing)
        for group in group_by(self.ranks[rows]):
            at = rows[group]
            yield at, self.dimensions[starts[at, None] + np.arange(self.ranks[at[0]])]


def is_ndarray(layout: Content) -> bool:
    """Whether a layout is a whole "awkzarr.ndarray" record, and not some columns of one."""
    if not (layout.is_record and layout.parameter("__record__") == dtypes.NDARRAY):
        return False
    return sorted(layout.fields) == ["data", "shape"]


def select_ndarrays(layout: Content, chosen: Selection) -> SelectedNdarrays:
    """Raises ValueError for a record that no ndarray can stand for, as a user can make one."""
    subject = f'an "{dtypes.NDARRAY}" record'
    fields = [unwrap(layout.content(name), chosen)[:2] for name in ("shape", "data")]
    if not all(field.is_list for field, _ in fields):
        raise ValueError(f"{subject} must have lists as its shape and its data")
    shape, data = (select_lists(*field) for field in fields)
    leaf, sides, _ = unwrap(shape.content, Selection(shape.items()))
    if sides.length and not (leaf.is_numpy and leaf.dtype.kind in "iu"):
        raise ValueError(f"{subject} must have integers in its shape")
    dimensions = sides.integers(leaf.data, -1) if sides.length else np.empty(0, np.int64)
    ndarrays = SelectedNdarrays(shape.counts, dimensions, data)
    for at, table in ndarrays.by_rank():
        wrong = misshapen(table, data.counts[at])
        if wrong.any():
            row = int(wrong.argmax())
            raise ValueError(
                f"{subject} has the shape {tuple(table[row].tolist())!s:.200} "
                f"but {data.counts[at[row]]} items"
            )
    return ndarrays
