"""A column in memory as offsets, values and a mask, whatever nodes store it.

A `FlatColumn` holds `[[1, None], None, [3]]` as one `Level` of lists, with the offsets 0, 2, 2, 3,
and three items, of which the second is not present. `locate` finds a column in a tree,
`Located.column` makes it flat, and `FlatColumn.nested` turns it back into a layout.

The way down to the values is made of `Selection`s, which say which item of a node belongs in each
place of the result. An export keeps records, unions and fixed sizes, which a `FlatColumn` drops. So
an export takes the same steps one layout at a time, with `unwrap` and `select_lists`.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
from awkward.contents import Content, ListOffsetArray

from awkzarr._core.layout import builders, ndarrays
from awkzarr._core.layout.assembly import run
from awkzarr._core.layout.builders import check_memory, group_by, misshapen
from awkzarr._core.layout.lists import StartStopList, lists_of
from awkzarr._core.layout.masks import Masked, Wrapper
from awkzarr._core.layout.node import DType, Kind, Node, Path, Piece, Tree, in_memory
from awkzarr._core.layout.records import Record
from awkzarr._core.ranges import Array, Ints, Ranges, offsets_from
from awkzarr._core.threads import cached_property

#: Booleans that are true where a list or an item is not None. None means that all are there.
Present = Array | None


def both(a: Present, b: Present) -> Present:
    """Return the mask that is true where both masks are."""
    return a if b is None or a is b else b if a is None else a & b


def blanks(count: int, dtype: DType) -> Array:
    """Return stand-ins for items that are None: zeros, or empty `bytes` in an array of objects."""
    return np.full(count, b"", object) if dtype.kind == "O" else np.zeros(count, dtype)


def picked(array: Array, at: Array) -> Array:
    """Return `array[at]`, with an arbitrary value where `at` is negative."""
    return array.take(at, mode="clip") if len(array) else blanks(len(at), array.dtype)


class SelectedLists(NamedTuple):
    """Some lists, given by where their items lie in `content`. A missing list has no items."""

    #: The lists' content: a layout if the lists came from a layout, and else a tree.
    content: Any
    starts: Ints
    counts: Ints
    missing: Array
    #: The lists' offsets in `content`, if the lists are known to lie end to end there.
    offsets: Ints | None = None

    def items(self, lists: Ints | slice | None = None) -> Ranges:
        """Return the positions in `content` of the items of some lists, by default of all."""
        if lists is None and self.offsets is not None:
            return Ranges.between(int(self.offsets[0]), int(self.offsets[-1]))
        lists = slice(None) if lists is None else lists
        starts = self.starts[lists]
        items = Ranges.of(starts, starts + self.counts[lists])
        if not items.span:
            # Lists may overlap, so their items can be many more than `content` has.
            check_memory(16 * items.count)
        return items


class Selection:
    """A row of places, each of which holds an item of a node or is a gap.

    The items 4 and 5, with `present` as `[True, False, True]`, stand for `[x[4], None, x[5]]`.
    """

    def __init__(self, items: Ranges, present: Present = None) -> None:
        self.items, self.present = items, present

    @staticmethod
    def all_of(rows: Content) -> "Selection":
        return Selection(Ranges.between(0, rows.length))

    @staticmethod
    def at(index: Array) -> "Selection":
        """Return the selection of the items at some positions, with a gap for a negative one."""
        present = index >= 0
        return Selection(Ranges.at(index)) if present.all() else _Indexed(index, present)

    @cached_property
    def index(self) -> Ints:
        """The position of each place's item, or a negative number for a gap."""
        return self._with_gaps(self.items.indices, -1)

    @property
    def length(self) -> int:
        return self.items.count if self.present is None else len(self.present)

    def gaps(self) -> Array:
        """Return booleans that are true for the places without an item."""
        return np.zeros(self.length, bool) if self.present is None else ~self.present

    def _with_gaps(self, items: Array, blank: object) -> Array:
        if self.present is None:
            return items
        result = np.full(self.length, blank, items.dtype)
        result[self.present] = items
        return result

    def pick(self, values: Array) -> Array:
        """Return each place's value, and an arbitrary one in a gap. The result may be a view."""
        return self.items.take(values) if self.present is None else picked(values, self.index)

    def take(self, values: Array, blank: object) -> Array:
        """Return each place's value, and `blank` in a gap. The result may be a view."""
        return self._with_gaps(self.items.take(values), blank)

    def integers(self, values: Array, blank: int) -> Ints:
        """Return `take` as int64, so that `blank` can be negative even for unsigned values."""
        found = self.pick(values).astype(np.int64, copy=False)
        return found if self.present is None else np.where(self.present, found, blank)

    def through(self, index: Array) -> "Selection":
        """Return the same places in the content of an option or a categorical with this index."""
        return Selection.at(self.integers(index, -1))

    def members(self, tags: Array, index: Array, count: int) -> list["Selection"]:
        """Return the same places in each of a union's `count` members.

        A member has gaps in the places that belong to the other members.
        """
        tags, index = self.integers(tags, -1), self.integers(index, -1)
        return [Selection.at(np.where(tags == tag, index, -1)) for tag in range(count)]

    def lists(self, starts: Array, stops: Array, content: Content | Tree) -> SelectedLists:
        """Return the lists in these places, given where all of a node's lists start and stop."""
        starts, stops = self.integers(starts, 0), self.integers(stops, 0)
        return SelectedLists(content, starts, stops - starts, self.gaps())

    def offset_lists(self, offsets: Array, content: Content | Tree) -> SelectedLists:
        """Return the lists in these places, given the offsets of all of a node's lists."""
        if self.present is not None or not (span := self.items.span):
            return self.lists(offsets[:-1], offsets[1:], content)
        own = offsets[span[0] : span[1] + 1].astype(np.int64, copy=False)
        return SelectedLists(content, own[:-1], own[1:] - own[:-1], self.gaps(), own)

    def scaled(self, size: int) -> "Selection":
        """Return the places of the items, if each of these places holds a list of `size` items."""
        if self.present is None and self.items.span:
            return Selection(self.items.scaled(size))
        check_memory(8 * self.length * size)
        present = None if self.present is None else np.repeat(self.present, size)
        return Selection(self.items.scaled(size), present)


class _Indexed(Selection):
    """A selection with gaps, made from an index. `items` is lazy, as many callers never need it."""

    def __init__(self, index: Array, present: Array) -> None:
        self.index, self.present = index, present

    @cached_property
    def items(self) -> Ranges:
        return Ranges.at(self.index[self.present])


class Level(NamedTuple):
    """All the lists at one depth of a column, end to end. A list that is None has no items."""

    offsets: Ints
    present: Present


class FlatColumn(NamedTuple):
    """The values of a column, and the lists around them."""

    #: The outermost lists come first.
    levels: tuple[Level, ...]
    #: The innermost items. An item that is None has an arbitrary value here.
    data: Array
    present: Present

    def values(self) -> Array:
        """Return the innermost items that are not None."""
        return self.data if self.present is None else self.data[self.present]

    def take(self, depth: int, at: Array) -> "FlatColumn":
        """Return the column with some of the lists or items that lie `depth` lists deep.

        `at` has their numbers, and a negative number for None. The outer levels are kept as they
        are, so `at` must have as many numbers as those levels have items.
        """
        levels = list(self.levels[:depth])
        for offsets, present in self.levels[depth:]:
            found = at >= 0 if present is None else (at >= 0) & picked(present, at)
            starts, counts = picked(offsets[:-1], at), picked(np.diff(offsets), at) * found
            levels.append(Level(offsets_from(counts), found))
            at = Ranges.of(starts, starts + counts).indices
        present = both(at >= 0, None if self.present is None else picked(self.present, at))
        return FlatColumn(tuple(levels), picked(self.data, at), present)

    def item(self, axis: int, index: int) -> "FlatColumn":
        """Return `[index]` of each list that lies `axis` lists deep; None for a short list."""
        offsets = self.levels[axis].offsets
        starts, stops = offsets[:-1], offsets[1:]
        at = (stops if index < 0 else starts) + index
        outer = self._replace(levels=self.levels[:axis] + self.levels[axis + 1 :])
        return outer.take(axis, np.where((starts <= at) & (at < stops), at, -1))

    def nested(self, items: Content) -> Content:
        """Put a layout with one entry for each of `data` in this column's lists."""
        for offsets, present in reversed(self.levels):
            counts = np.diff(offsets) if present is None else np.diff(offsets)[present]
            items = with_none(builders.lists(counts, items), present)
        return items


def with_none(layout: Content, present: Present) -> Content:
    """Spread a layout over the places that are present. It becomes an option only if need be."""
    return layout if present is None or present.all() else builders.optional(present, layout)


class LengthsDiffer(Exception):
    """Two lists whose items should pair up have these `lengths`."""

    def __init__(self, a: int, b: int) -> None:
        self.lengths = a, b


def aligned(
    columns: Sequence[FlatColumn],
    levels: int | None = None,
    needed: Callable[[tuple[Level, ...]], Array] | None = None,
) -> list[FlatColumn]:
    """Broadcast columns of the same rows, so that their items pair up, or raise `LengthsDiffer`.

    A value from outside a list is repeated for the list's items. A list that is None in one column
    becomes None in all of them. With `levels`, only that many outer levels of lists are paired.

    `needed` is given the levels around some lists, and tells which of those lists matter. Any
    others become None if their lengths differ.
    """
    columns = list(columns)
    for depth in range(max(len(one.levels) for one in columns) if levels is None else levels):
        deep = [i for i, one in enumerate(columns) if len(one.levels) > depth]
        first, present = columns[deep[0]].levels, None
        for i in deep:
            present = both(present, columns[i].levels[depth].present)
        for i in deep[1:]:
            ours, theirs = first[depth].offsets, columns[i].levels[depth].offsets
            if ours is not theirs and not np.array_equal(ours, theirs):
                a, b = np.diff(ours), np.diff(theirs)
                if (differ := a != b if present is None else (a != b) & present).any():
                    at = np.flatnonzero(differ & needed(first[:depth]) if needed else differ)
                    if len(at):
                        raise LengthsDiffer(a[at[0]], b[at[0]])
                    present = both(present, ~differ)
        for i in deep:
            if present is not None and present is not columns[i].levels[depth].present:
                columns[i] = columns[i].take(depth, np.where(present, np.arange(len(present)), -1))
        level = columns[deep[0]].levels[depth]
        for i, one in enumerate(columns):
            if i not in deep:
                counts = np.diff(level.offsets)
                repeated = None if one.present is None else np.repeat(one.present, counts)
                columns[i] = FlatColumn((*one.levels, level), np.repeat(one.data, counts), repeated)
    return columns


class Origin(NamedTuple):
    """A tree that supplies some of a column's lists or items. A union has an origin per member."""

    #: The tree below any options, indexes and unions. For a categorical, this is the categories.
    tree: Tree
    #: Which row of `tree`, if any, supplies each of the column's lists or items at this depth.
    chosen: Selection
    #: The fields that are still to be entered, inside the tree's lists.
    path: Path = ()
    #: The option or categorical whose content the tree is.
    wrapper: Node | None = None

    def numbers(self) -> Array:
        """Return the value in each place, if the tree is a leaf."""
        return self.chosen.pick(np.asarray(self.tree.buffers[0]))

    def lists(self) -> SelectedLists:
        """Return the list in each place. Strings are lists too, of their bytes."""
        tree = self.tree
        if isinstance(tree.node, StartStopList):
            starts, stops = map(np.asarray, tree.buffers)
            return self.chosen.lists(starts, stops, tree.child(0))
        offsets, items = run(lists_of(tree.all()))
        return self.chosen.offset_lists(offsets, items.tree)

    def as_lists_of_one(self) -> SelectedLists:
        """Return each place's list or item as the only item of a new list."""
        gaps = self.chosen.gaps()
        return SelectedLists(self.tree, self.chosen.index, (~gaps).astype(np.int64), gaps)


class Located(NamedTuple):
    """A column's lists, and the trees in which the items of those lists are stored."""

    levels: tuple[Level, ...]
    #: The number of items in the innermost level, or of rows if there are no lists.
    length: int
    origins: list[Origin]

    @property
    def present(self) -> Present:
        present = np.zeros(self.length, bool)
        for origin in self.origins:
            if origin.chosen.present is None:
                return None
            present |= origin.chosen.present
        return present

    def column(self, arrays: Sequence[Array], dtype: DType) -> FlatColumn:
        """Merge the origins' values, given as one array for each origin, with a value per place.

        `dtype` is for a column without origins, whose items are all None.
        """
        data = arrays[0] if arrays else blanks(self.length, dtype)
        for origin, values in zip(self.origins[1:], arrays[1:], strict=True):
            present = origin.chosen.present
            data = values if present is None else np.where(present, values, data)
        return FlatColumn(self.levels, data, self.present)

    def floats(self, convert: Callable[[Array], Array] = lambda x: x.astype(float)) -> FlatColumn:
        """Return a column of numbers as floats, which `convert` makes, with NaN for None."""
        typed = [one for one in self.origins if one.tree.node.kind is not Kind.UNKNOWN]
        arrays = [convert(one.numbers()) for one in typed]
        levels, data, present = self._replace(origins=typed).column(arrays, np.dtype(float))
        return FlatColumn(
            levels, data if present is None else np.where(present, data, np.nan), None
        )


#: A function that takes an origin and its depth in lists, and returns the origin's lists, or None
#: to leave the origin out.
Enter = Callable[[Origin, int], SelectedLists | None]


def locate(rows: Piece, path: Path = (), depth: int = 0, enter: Enter | None = None) -> Located:
    """Follow a path of fields through `depth` levels of lists, for some rows of a tree in memory.

    Options, indexes and unions may lie anywhere on the way. Members of a union that lack a field
    give None, and so do members that lack a level of lists, unless `enter` makes lists of them.
    """
    levels: tuple[Level, ...] = ()
    origins = list(_origins(rows.tree, Selection(rows.rows), path))
    length = rows.rows.count
    for level in range(depth):
        entered = [(one, lists) for one in origins if (lists := (enter or _lists)(one, level))]
        each = [lists.counts for _, lists in entered] or [np.zeros(length, np.int64)]
        counts = sum(each[1:], each[0])
        present = Located((), length, [one for one, _ in entered]).present
        stored = entered[0][1].offsets if len(entered) == 1 else None
        offsets = offsets_from(counts) if stored is None or stored[0] else stored
        levels, origins, length = (*levels, Level(offsets, present)), [], int(offsets[-1])
        for one, lists in entered:
            items = lists.items()
            own = None if items.count == length else np.repeat(lists.counts > 0, counts)
            wrapper = one.wrapper if lists.content is one.tree else None
            origins += _origins(lists.content, Selection(items, own), one.path, wrapper)
    return Located(levels, length, origins)


def _lists(origin: Origin, level: int) -> SelectedLists | None:
    return origin.lists() if origin.tree.node.kind is Kind.LIST else None


def _origins(
    tree: Tree, chosen: Selection, path: Path, wrapper: Node | None = None
) -> Iterator[Origin]:
    """Follow options, unions and fields, up to a list or to the end of the path."""
    node = tree.node
    if isinstance(node, Masked) and run(node.present(tree.all())).all():
        # Arrow gives most columns a mask that hides nothing, and then `chosen` stays as it is.
        yield from _origins(tree.child(0), chosen, path, node)
    elif isinstance(node, Wrapper):
        inside = chosen.through(run(node.positions(tree.all())))
        yield from _origins(tree.child(0), inside, path, node)
    elif node.is_union:
        tags, index = map(np.asarray, tree.buffers)
        places = chosen.members(tags, index, len(node.children))
        for member, inside in zip(tree.children, places, strict=True):
            yield from _origins(member, inside, path)
    elif path and isinstance(node, Record):
        if path[0] in node.names:
            yield from _origins(tree.child(node.names.index(path[0])), chosen, path[1:])
    elif not path or node.kind is Kind.LIST:
        yield Origin(tree, chosen, path, wrapper)


def _hides_nothing(masked: Content) -> bool:
    if not isinstance(masked, ak.contents.BitMaskedArray):
        return bool(masked.mask_as_bool(valid_when=True).all())
    # NumPy unpacks bits ten times as fast as awkward.
    order: Any = "little" if masked.lsb_order else "big"
    bits = np.unpackbits(in_memory(masked.mask), count=masked.length, bitorder=order).view(bool)
    return bool(bits.all() if masked.valid_when else not bits.any())


def unwrap(layout: Content, chosen: Selection) -> tuple[Content, Selection, bool]:
    """Go below a layout's options and indexes.

    Return the layout there, the same places in that layout, and whether there was an option.
    """
    optional = False
    while layout.is_option or layout.is_indexed:
        optional |= layout.is_option
        if not layout.is_indexed and _hides_nothing(layout):
            layout = layout.content
            continue
        layout = layout.to_IndexedOptionArray64() if layout.is_option else layout
        layout, chosen = layout.content, chosen.through(layout.index.data)
    if layout.is_numpy and layout.data.ndim > 1:
        layout = layout.to_RegularArray()
    return layout, chosen, optional


def select_lists(layout: Content, chosen: Selection) -> SelectedLists:
    """Return the lists in some places of a layout, which may be an option around lists."""
    layout, chosen, _ = unwrap(layout, chosen)
    if isinstance(layout, ListOffsetArray):
        return chosen.offset_lists(layout.offsets.data, layout.content)
    return chosen.lists(layout.starts.data, layout.stops.data, layout.content)


class SelectedNdarrays(NamedTuple):
    """Some "awkzarr.ndarray" records whose shapes fit their data."""

    #: The number of axes of each ndarray.
    ranks: Ints
    #: All the shapes, end to end.
    dimensions: Ints
    data: SelectedLists

    def by_rank(self) -> Iterator[tuple[Ints, Ints]]:
        """Yield, for each rank, the places of the ndarrays of that rank and their shapes."""
        rows = np.flatnonzero(~self.data.missing)
        rank = int(self.ranks.max(initial=0))
        if len(rows) and self.ranks.take(rows).sum() == len(self.dimensions) == len(rows) * rank:
            # All have one rank, as is usual, and so their shapes are a table already.
            yield rows, self.dimensions.reshape(len(rows), rank)
            return
        starts = offsets_from(self.ranks)
        for group in group_by(self.ranks[rows]):
            at = rows[group]
            yield at, self.dimensions[starts[at, None] + np.arange(self.ranks[at[0]])]


def is_ndarray(layout: Content) -> bool:
    """Whether a layout is a whole "awkzarr.ndarray" record, and not some columns of one."""
    if not (layout.is_record and layout.parameter("__record__") == ndarrays.NAME):
        return False
    return sorted(layout.fields) == ["data", "shape"]


def select_ndarrays(layout: Content, chosen: Selection) -> SelectedNdarrays:
    """Return the ndarrays in some places of a layout of "awkzarr.ndarray" records.

    A user can build such records by hand, so this raises `ValueError` for a malformed one.
    """
    subject = f'an "{ndarrays.NAME}" record'
    fields = [unwrap(layout.content(name), chosen)[:2] for name in ("shape", "data")]
    if not all(field.is_list for field, _ in fields):
        raise ValueError(f"{subject} must have lists as its shape and its data")
    shape, data = (select_lists(*field) for field in fields)
    leaf, sides, _ = unwrap(shape.content, Selection(shape.items()))
    if sides.length and not (leaf.is_numpy and leaf.dtype.kind in "iu"):
        raise ValueError(f"{subject} must have integers in its shape")
    dimensions = sides.integers(leaf.data, -1) if sides.length else np.empty(0, np.int64)
    found = SelectedNdarrays(shape.counts, dimensions, data)
    for at, table in found.by_rank():
        wrong = misshapen(table, data.counts[at])
        if wrong.any():
            row = int(wrong.argmax())
            raise ValueError(
                f"{subject} has the shape {tuple(table[row].tolist())!s:.200} "
                f"but {data.counts[at[row]]} items"
            )
    return found


def unfolded(array: ak.Array) -> ak.Array:
    """Return an array whose "awkzarr.ndarray" records, at any depth, have become nested lists."""

    def visit(layout: Content, continuation: Callable[[], Content], **_: object) -> Content | None:
        return _as_lists(continuation()) if is_ndarray(layout) else None

    # Packed, so that records which no row reaches add nothing to the type.
    return ak.transform(visit, ak.to_packed(ak.materialize(array)))


def _as_lists(records: Content) -> Content:
    """Return "awkzarr.ndarray" records as nested lists, with a union member for each rank."""
    ndarrays = select_ndarrays(records, Selection.all_of(records))
    data = ndarrays.data
    tags, index = np.zeros(records.length, np.int8), np.zeros(records.length, np.int64)
    members = []
    for tag, (rows, table) in enumerate(ndarrays.by_rank()):
        if table.shape[1] > 64:
            raise ValueError(f"an ndarray cannot have {table.shape[1]} dimensions")
        tags[rows], index[rows] = tag, np.arange(len(rows))
        member = ak.to_packed(data.content[data.items(rows).indices], highlevel=False)
        for axis in reversed(range(table.shape[1])):
            repeats = table[:, :axis].prod(1, np.float64)
            check_memory(16 * float(repeats.sum()))
            member = builders.lists(np.repeat(table[:, axis], repeats.astype(np.int64)), member)
        members.append(member)

    present = ~data.missing
    if len(members) > 1:
        result = ak.contents.UnionArray.simplified(
            ak.index.Index8(tags[present]), ak.index.Index64(index[present]), members
        )
    else:
        result = members[0] if members else builders.lists(index[:0], data.content[:0])
    return result if present.all() else builders.optional(present, result)
