"""Reads only what an index needs: some fields, some rows, and some items or cells inside them.

For `ds[...]`, awkward then indexes what was read, so the result and any error are awkward's own.
"""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._core.layout import assembly, columns, grids, splicing
from awkzarr._core.layout.assembly import cut
from awkzarr._core.layout.flat_column import is_ndarray
from awkzarr._core.layout.forms import check_primitives
from awkzarr._core.layout.node import Node, Piece, Plan, Tree
from awkzarr._core.progress import SILENT, Progress
from awkzarr._core.ranges import Ints, Ranges
from awkzarr._core.read.selecting import Plain, already_plain, is_integer, positions, select
from awkzarr._core.read.source import Computed
from awkzarr._core.read.view import FieldKey, View, in_order

_EVERYTHING = slice(None)


def _chunked_axes(view: View) -> tuple[int, ...]:
    """Return the sizes of the axes inside a row along which another tool's store is chunked."""
    return view.source.reader.grid if isinstance(view.source, Computed) else ()


def pieces_of(view: View, stored: Ranges, window: Sequence[Ints]) -> tuple[Node, list[Piece]]:
    """Return the form and the pieces of the rows at some ordered stored positions.

    For another tool's store, `window` has the positions to keep along each of its chunked axes.
    """
    check_primitives(view.node, view.name)
    if not window:
        return view.node, view.source.pieces(stored)
    assert isinstance(view.source, Computed)
    pieces = view.source.pieces(stored, *window)
    node = pieces[0].tree.node
    return (node if view.kept is None else columns.keep(node, view.kept)), pieces


def read_cut(
    view: View,
    rows: Ranges,
    cuts: Sequence[slice],
    progress: Progress = SILENT,
    *,
    preview: bool = False,
) -> Piece:
    """Read some rows as `View.piece` does, with their lists cut as in `assembly.cut`."""
    stored = view.located(rows)
    cover, cuts, window = stored.cover(), list(cuts), []
    for axis, size in enumerate(_chunked_axes(view)[: len(cuts)]):
        wanted = range(size)[cuts[axis]]
        window.append(np.sort(np.array(wanted, np.int64)))
        cuts[axis] = slice(None, None, 1 if wanted.step > 0 else -1)
    node, pieces = pieces_of(view, cover, window)
    tree = assembly.run(cut(node, pieces, cuts, preview=preview), view.source.fetcher(progress))
    return Piece(tree, stored.within(cover))


def _field_key(item: Any) -> FieldKey | None:
    """Return the field name or names in an item of an index, or None if it names no fields."""
    if isinstance(item, str):
        return str(item)
    if isinstance(item, ak.Array) and str(item.type.content) == "string":
        item = item.to_list()
    if isinstance(item, np.ndarray) and item.dtype.kind == "U" and item.ndim == 1:
        item = item.tolist()
    if isinstance(item, list | tuple) and item and all(isinstance(name, str) for name in item):
        return list(map(str, item))
    return None


def _is_path(item: Any) -> bool:
    """Whether an item is a column's path, a tuple of names, as in `Explorer.columns`."""
    return isinstance(item, tuple) and all(isinstance(name, str) for name in item)


def _translated_row_index(
    item: Any, inner: list[Any], length: int, where: str
) -> tuple[Ranges, list[Any], bool]:
    """Translate the item of an index that chooses rows. `inner` has the items after it.

    Return the rows to read, the items that replace `item` once only those rows are there, and
    whether the replacement changes nothing. For example, 7 gives row 7, `[0]` and False.
    """
    if isinstance(item, slice):
        return select(item, length, where), [_EVERYTHING], True
    if is_integer(item):
        return select(item, length, where), [0], False
    everything = Ranges.between(0, length), [item], False
    if item is Ellipsis:
        return everything
    array = select(item, length, where).indices if isinstance(item, range) else item
    if type(array) is not np.ndarray:
        layout = ak.to_layout(item, primitive_policy="error", string_policy="error")
        if not layout.purelist_isregular or (
            layout.purelist_depth > 1 and "?" in str(layout.form.type)
        ):
            if layout.length != length:
                raise IndexError(
                    f"{where}: the index has {layout.length:,} lists for {length:,} rows"
                )
            return everything
        if layout.is_option:
            return _with_gaps(ak.Array(layout), length, where)
        array = ak.to_numpy(layout, allow_missing=layout.purelist_depth > 1)
        if isinstance(array, np.ma.MaskedArray):
            return everything
    arrays = [
        one for one in inner if not (one is Ellipsis or isinstance(one, slice) or is_integer(one))
    ]
    if array.dtype.kind == "b" and arrays:
        # Unlike NumPy, awkward broadcasts a mask with the other arrays before it looks which items
        # are true. So awkward must get a mask of the same shape.
        if array.ndim > 1 or not all(map(_takes_one_axis, arrays)):
            return everything
        rows = select(array, length, where)
        mask = np.arange(length) < rows.count
        return rows, [mask.tolist() if isinstance(item, list | tuple) else mask], False
    if array.dtype.kind == "b" and array.ndim > 1:
        outer, *inner = np.nonzero(array)
        return positions(outer, length, where), [np.arange(len(outer)), *inner], False
    rows = select(array.reshape(-1), length, where)
    numbers = np.arange(rows.count).reshape(array.shape if array.ndim > 1 else -1)
    # Awkward treats named axes differently for a list and for an array.
    return (
        rows,
        [numbers.tolist() if isinstance(item, list | tuple | range) else numbers],
        array.ndim == 1,
    )


def _with_gaps(index: Any, length: int, where: str) -> tuple[Ranges, list[Any], bool]:
    """Do what `_translated_row_index` does, for an array with None in it, which gives None rows."""
    gaps = ak.to_numpy(ak.is_none(index))
    values = ak.to_numpy(ak.drop_none(index))
    if values.dtype.kind == "b":
        mask = ak.to_numpy(ak.fill_none(index, False))
        rows, gaps = select(mask, length, where), gaps[mask | gaps]
    else:
        rows = select(values, length, where)
    places = ak.index.Index64(np.where(gaps, -1, np.cumsum(~gaps) - 1))
    numbers = ak.contents.NumpyArray(np.arange(rows.count))
    return rows, [ak.Array(ak.contents.IndexedOptionArray(places, numbers))], False


def _takes_one_axis(item: Any) -> bool:
    if isinstance(item, slice | range) or is_integer(item):
        return True
    if isinstance(item, np.ndarray):
        return item.ndim == 1
    return item is not Ellipsis and ak.to_layout(item).purelist_depth == 1


def _as_slice(item: Any) -> slice | None:
    """Return the slice of a list that an integer or a slice needs, or None for any other index."""
    if is_integer(item):
        number = operator.index(item)
        # Leave a huge integer to awkward, which refuses it.
        return slice(number, number + 1 or None) if abs(number) < 2**62 else None
    if not isinstance(item, slice):
        return None
    bounds = item.start, item.stop, item.step
    if not all(one is None or is_integer(one) for one in bounds) or item.step == 0:
        return None
    return slice(*(None if one is None else operator.index(one) for one in bounds))


def _records_depth(form: ak.forms.Form, *, of_ndarrays: bool = False) -> float:
    """Count the axes of a row above its outermost record; infinity if the row has no record."""
    if form.is_record and (is_ndarray(form) or not of_ndarrays):
        return 0
    if form.is_record or form.is_union:
        depths = (_records_depth(one, of_ndarrays=of_ndarrays) for one in form.contents)
        return min(depths, default=math.inf)
    if form.is_numpy or form.is_unknown:
        return math.inf
    return _records_depth(form.content, of_ndarrays=of_ndarrays) + bool(form.is_list)


def _form_of(view: View, names: list[FieldKey | None]) -> ak.forms.Form:
    if fields := [name for name in names if name is not None]:
        return reduce(operator.getitem, fields, view.form.length_zero_array()).form
    return view.form


def _with_masks_as_positions(axes: list[Any], length: int, where: str) -> list[Any] | None:
    """Return an index with NumPy's meaning for its masks, or None if awkward can be left to it.

    awkward first stretches integers and arrays to the length of a mask, and then pairs them with
    the mask's true positions. If those are fewer, it reads past their end: `[1, mask]` gives
    arbitrary items. `length` is the number of rows.
    """
    given = {
        at: one for at, one in enumerate(axes) if isinstance(one, list | np.ndarray | ak.Array)
    }
    if given.keys() <= {0}:
        return None
    layouts = {at: ak.to_layout(one) for at, one in given.items()}
    arrays = {at: one.data for at, one in layouts.items() if one.is_numpy and one.data.ndim == 1}
    longest = max(map(len, arrays.values()), default=0)
    masks = {at: np.flatnonzero(one) for at, one in arrays.items() if one.dtype.kind == "b"}
    counts = [
        len(masks[at]) if at in masks and len(arrays[at]) == longest else longest
        for at, one in enumerate(axes)
        if at in arrays or is_integer(one)
    ]
    if not counts or min(counts) >= counts[0]:
        return None
    if 0 in masks:
        # This refuses a mask of the wrong length.
        select(arrays[0], length, where)
    if len(sizes := {len(one) for one in (arrays | masks).values()} - {1}) > 1:
        raise IndexError(
            f"{where}: the arrays of this index choose {min(sizes):,} and {max(sizes):,} items, "
            "which cannot be paired. Index one axis at a time."
        )
    return [masks.get(at, one) for at, one in enumerate(axes)]


def _refuse_axes_of_ndarrays(view: View, names: list[FieldKey | None], axes: list[Any]) -> None:
    """Refuse an index into ndarray records: awkward would apply it to `shape` and `data` alike."""
    if len(axes) < 2 or _records_depth(view.form, of_ndarrays=True) == math.inf:
        return
    depth = _records_depth(_form_of(view, names), of_ndarrays=True)
    for at, item in enumerate(axes):
        if item is Ellipsis and depth < math.inf:
            depth = at
        elif at > depth and not (isinstance(item, slice) and item == _EVERYTHING):
            raise IndexError(
                f"{view.name}: this index reaches into ndarrays of differing shapes. Index what "
                "awkzarr.to_ndarrays or awkzarr.unfold makes of the rows, or use open_cells."
            )


def _cuts(view: View, items: list[Any], names: list[FieldKey | None], start: int) -> list[slice]:
    """Return the slice to read along each axis of a row, as far as `items[start:]` give slices.

    Each item that gave a slice is replaced in `items` by the index for the lists after the cut:
    `5` by `0`, and `2:4` by `:`. `start` is past the row index, unless that index is an ellipsis.
    """

    def is_in_record(at: int) -> bool:
        return _records_depth(_form_of(view, names[:at])) <= len(cuts)

    cuts: list[slice] = []
    for at, item in enumerate(items[start:], start):
        if names[at] is not None:
            continue
        # Inside a record, awkward gives each index to the fields by itself. So after an index that
        # keeps or adds an axis, the next index meets that same axis again.
        is_last = at + 1 < len(items) and not is_integer(item) and is_in_record(at)
        if item is Ellipsis:
            shallowest, deepest = view.form.minmax_depth
            rest = items[at + 1 :]
            skipped = deepest - 1 - len(cuts) - len(rest)
            has_records = _records_depth(view.form) < math.inf
            if shallowest != deepest or skipped < 0 or has_records or not all(map(_as_slice, rest)):
                break
            cuts += [_EVERYTHING] * skipped
        elif item is not None:
            if (wanted := _as_slice(item)) is None:
                break
            cuts.append(wanted)
            items[at] = _EVERYTHING if isinstance(item, slice) else 0
        if is_last:
            break
    return cuts


def index(view: View, key: Any, plain: Plain = already_plain) -> View | Any:
    """Return what `array[key]` would be, or a narrower view if `key` has only field names.

    `plain` converts the item of the key that chooses rows.
    """
    length = view.length
    if type(key) is np.ndarray and key.ndim == 1 and key.dtype.kind in "iu":
        # A shortcut for an array of row numbers, which a training loop passes for each batch.
        with Progress(None, "Reading") as progress:
            array = view.array(positions(key, length, view.name), progress)
        return array[np.arange(len(key))] if array.attrs and array.named_axis else array
    if isinstance(key, dict):
        return view.array(Ranges.between(0, length))[key]
    if isinstance(key, list) and key and all(map(_is_path, key)):
        return view.with_columns(key)
    items = list(key) if isinstance(key, tuple) else [key]
    names = [_field_key(item) for item in items]
    if items and None not in names:
        return view.narrowed([name for name in names if name is not None])
    # Only names before an ellipsis narrow the read: how many axes `...` stands for depends on all
    # the fields that are left at that point.
    end = next((i for i, item in enumerate(items) if item is Ellipsis), len(items))
    if fields := [name for name in names[:end] if name is not None]:
        view = view.keeping(view.paths_for(fields)[0])
    rows, is_all, cuts = Ranges.between(0, length), False, list[slice]()
    axes = [at for at, item in enumerate(items) if names[at] is None and item is not None]
    _refuse_axes_of_ndarrays(view, names, [items[at] for at in axes])
    if axes:
        first, inner = plain(items[axes[0]], view), [items[at] for at in axes[1:]]
        if paired := _with_masks_as_positions([first, *inner], length, view.name):
            first, *inner = paired
            for at, item in zip(axes, paired, strict=True):
                items[at] = item
        rows, leading, is_all = _translated_row_index(first, inner, length, view.name)
        if first is Ellipsis or _takes_one_axis(first):
            cuts = _cuts(view, items, names, axes[0] + (first is not Ellipsis))
        items[axes[0] : axes[0] + 1] = leading
    with Progress(None, "Reading") as progress:
        if all(one == _EVERYTHING for one in cuts):
            array = view.array(rows, progress)
        else:
            array = view.wrap(assembly.build(in_order(read_cut(view, rows, cuts, progress))))
    if is_all and len(items) == 1 and not (array.attrs and array.named_axis):
        return array
    return array[tuple(items) if isinstance(key, tuple) or len(items) > 1 else items[0]]


def cell_pieces(
    view: View, levels: int, unit: int, cells: Ranges
) -> Plan[tuple[list[Piece], Ranges]]:
    """Return the pieces that hold some cells, in stored order, and each cell's place among them.

    Each row is a grid of `unit` cells, which lie `levels` nodes below the top of the view's form.
    Cells are counted in C order, row after row.
    """
    rows = cells.groups(unit)
    located = view.located(rows)
    stored = located.scaled(unit).pick(cells.within(rows.scaled(unit)))
    cover, rows = stored.cover(), located.cover()
    ranks, window = cover.within(rows.scaled(unit)), list[Ints]()
    if (grid := _chunked_axes(view)) and math.prod(grid) == unit:
        places, *others = np.unravel_index(ranks.indices, (rows.count, *grid))
        for along in others:
            kept, inside = np.unique(along, return_inverse=True)
            window.append(kept)
            places = places * len(kept) + inside
        ranks = Ranges.at(places)
    node, pieces = pieces_of(view, rows, window)
    pieces = yield from grids.cells_of(node, pieces, levels)
    return splicing.picked(pieces, ranks), stored.within(cover)


def read_cells(view: View, levels: int, unit: int, cells: Ranges, node: Node | None = None) -> Tree:
    """Read some cells, counted as in `cell_pieces`, in their own form or the narrower `node`."""
    node = grids.cell_form(view.node, levels) if node is None else node
    if not cells.count:
        return assembly.empty(node)
    fetch = view.source.fetcher(SILENT)
    pieces, places = assembly.run(cell_pieces(view, levels, unit, cells), fetch)
    return in_order(Piece(assembly.run(assembly.assemble(node, pieces), fetch), places))
