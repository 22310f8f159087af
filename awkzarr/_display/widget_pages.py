"""One page of the widget as plain data: its cells, their pictures, and what unfolds from them."""

import base64
from collections.abc import Sequence
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from awkzarr._core.layout import assembly, flat_column, splicing
from awkzarr._core.layout.assembly import FEWEST_PREVIEW_BYTES
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.lists import Regular
from awkzarr._core.layout.masks import Wrapper
from awkzarr._core.layout.node import Kind, Node, Path, Piece, Plan, Tree, together
from awkzarr._core.layout.records import Record
from awkzarr._core.progress import SILENT
from awkzarr._core.ranges import Array, Ranges
from awkzarr._core.read.indexing import pieces_of, read_cut
from awkzarr._core.read.view import View
from awkzarr._core.threads import cached_property
from awkzarr._display import values, wording
from awkzarr._display.values import Block, Items, Projection, Value

_FEWEST_ON_A_LINE, _MOST_ON_A_LINE = 3, 4096
_LINE_POINTS, _LINE_HEIGHT = 64, 100
# An array with an axis shorter than `_FEWEST_PIXELS` is more likely a list of points than an image.
_FEWEST_PIXELS, _MOST_PIXELS = 5, 40

#: One step into a value: the index of a list's item, or the name of a record's field.
Step = int | str

Cell = dict[str, Any]

_CELL_WIDTH = 40
_PAGE_WIDTH = 160
_UNFOLDED_ITEMS = 25
# How many items to read of each subarray when an ndarray unfolds: more than one line can show.
_FIRST_ITEMS = 64
_MOST_TABLE_FIELDS = 30
_LONGEST_TEXT = 20_000
# The most pictures on a page for which items beyond the start of a list are read.
_MOST_PICTURES_READ = 300


def _pixels(length: int, longest: int) -> Array:
    """Return evenly spread positions along an image's axis of `length`, one per thumbnail pixel."""
    count = min(max(length * _MOST_PIXELS // longest, 1), length)
    return (2 * np.arange(count) + 1) * length // (2 * count)


def _picture_positions(value: Value) -> Array | None:
    """Return the positions, in C order, of the items for a value's picture; None if it gets none.

    A list of numbers gets a sparkline, and an image a thumbnail. The result has the picture's
    shape.
    """
    if not values.is_list(value):
        return None
    shape, node = values.innermost(value)
    leaf = node.unwrapped
    if not isinstance(leaf, Leaf) or leaf.inner_shape or leaf.dtype.kind not in "iufb":
        return None
    if len(shape) == 1:
        is_line = shape[0] >= _FEWEST_ON_A_LINE and leaf.dtype.kind != "b"
        return np.arange(min(shape[0], _MOST_ON_A_LINE)) if is_line else None
    if shape[2:] not in ((), (1,), (3,), (4,)) or min(shape[:2]) < _FEWEST_PIXELS:
        return None
    (height, width), colours = shape[:2], shape[2] if shape[2:] else 1
    ys, xs = (_pixels(length, max(height, width)) for length in (height, width))
    positions: Array = (ys[:, None, None] * width + xs[:, None]) * colours + np.arange(colours)
    return positions


def _picture(value: Value, found: Array) -> dict[str, Any]:
    """Return a value's sparkline or thumbnail, given the numbers at its `_picture_positions`."""
    if found.ndim == 1:
        return {"line": _line(found), "cut": len(found) < values.size(value)}
    height, width, colours = found.shape
    is_bytes = values.innermost(value)[1].unwrapped.dtypes()[0] == np.uint8
    shades = found / 255 if is_bytes and colours > 1 else _scaled(found)
    if colours > 1 and not is_bytes and ((found >= 0) & (found <= 1)).all():
        shades = found
    rgba = np.ones((height, width, 4))
    rgba[..., : max(colours, 3)] = shades
    rgba[np.isnan(rgba).any(axis=2)] = 0
    pixels = base64.b64encode(np.round(rgba * 255).astype(np.uint8).tobytes()).decode()
    return {"image": pixels, "width": width, "height": height}


def _scaled(found: Array) -> Array:
    """Scale numbers so that the least is 0 and the greatest is 1. Infinities become NaN."""
    # Work with half of each number, since `high - low` can overflow.
    halves = np.where(np.isfinite(found), found / 2, np.nan)
    low, high = np.fmin.reduce(halves, axis=None), np.fmax.reduce(halves, axis=None)
    scaled: Array = (halves - low) / (high - low) if high > low else halves * 0 + 0.5
    return scaled


def _line(found: Array) -> list[int | None]:
    """Return a sparkline's heights, from 0 to 100. A long list is thinned, keeping its peaks."""
    heights = _scaled(found) * _LINE_HEIGHT
    if len(heights) > _LINE_POINTS:
        starts = np.arange(_LINE_POINTS // 2) * len(heights) // (_LINE_POINTS // 2)
        low, high = np.fmin.reduceat(heights, starts), np.fmax.reduceat(heights, starts)
        rises = heights[np.append(starts[1:], len(heights)) - 1] >= heights[starts]
        heights = np.column_stack([np.where(rises, low, high), np.where(rises, high, low)]).ravel()
    return [round(one) if one == one else None for one in heights.tolist()]


def _only_value(node: Node, pieces: list[Piece]) -> Plan[tuple[Node, list[Piece]]]:
    """Plan the step into an option, an index or a union, for a single value that is not None."""
    if node.is_categorical:
        assert isinstance(node, Wrapper)
        tree = yield from assembly.assemble(node, pieces)
        index = assembly.run(node.positions(tree.all()))
        return node.content, [Piece(tree.child(0), Ranges.at(index))]
    below = (yield from assembly.step(node, pieces)).children
    taken = next(i for i, some in enumerate(below) if any(one.rows.count for one in some))
    return node.children[taken], below[taken]


def _items_at(
    node: Node, row: list[Piece], path: Path, steps: Sequence[Step], positions: Ranges
) -> Plan[Tree]:
    """Plan reading some items of the list or ndarray that `steps` lead to inside one row.

    `positions` are ascending, and count in C order. `path` names the fields to take of the first
    records on the way, which `steps` leave out. If fields of `path` remain, the items are records.
    """
    pieces, fields, left, in_ndarray = row, list(path), list(steps), False
    while True:
        node = node.regular()
        if node.is_wrapper or node.is_union:
            node, pieces = yield from _only_value(node, pieces)
            continue
        below = (yield from assembly.step(node, pieces)).children
        if isinstance(node, Record):
            in_ndarray = not (fields or left)
            taken = node.names.index("data" if in_ndarray else str((fields or left).pop(0)))
            node, pieces = node.children[taken], below[taken]
        elif left:
            at = int(left.pop(0))
            node, pieces = node.content, splicing.picked(below[0], Ranges.between(at, at + 1))
        else:
            node, pieces = node.content, below[0]
            break
    while not in_ndarray and isinstance(axis := node.regular(), Regular) and axis.kind is Kind.LIST:
        node, (pieces,) = axis.content, (yield from assembly.step(axis, pieces)).children
    return (yield from assembly.assemble(node, splicing.picked(pieces, positions)))


class _Place(NamedTuple):
    """Where a value lies on a page."""

    column: int
    row: int
    steps: tuple[Step, ...] = ()
    #: If `steps` lead to an ndarray and the value is a subarray: the position of its first item.
    offset: int | None = None

    def inside(self, value: Value, i: int) -> "_Place":
        """Return the place of item or field `i` of `value`, which lies at this place."""
        if isinstance(value, Block):
            return self._replace(offset=(self.offset or 0) + i * value.stride)
        return self._replace(steps=(*self.steps, i if values.is_list(value) else value.shown[i][0]))


def _cell(value: Value, most: int) -> Cell:
    text, whole = values.brief(value, most)
    cell: Cell = {"text": text}
    if value is None:
        cell["kind"] = "none"
    elif values.is_number(value):
        cell |= {"kind": "number", "tip": values.hover(value, most)}
    elif count := values.size(value):
        extent = wording.counted(count, "field" if values.is_record(value) else "item")
        cell |= {"folded": not whole, "tip": f"{values.hover(value, most)}\n{extent}"}
    else:
        cell["folded"] = not whole and values.is_text(value)
    return cell


class Page:
    """Some rows of some columns. Long lists are read only in part, and further on demand."""

    def __init__(self, view: View, paths: Sequence[Path], rows: Ranges) -> None:
        self._view = view if () in paths else view.keeping(paths)
        self._paths, self.numbers = paths, rows
        piece = read_cut(self._view, rows, [], preview=True)
        self._columns = [values.rows_of(piece, self._projection(path)) for path in paths]

    def _projection(self, path: Path) -> Projection:
        return Projection(self._view.prefix + path, None if path else self._view.order)

    @cached_property
    def array(self) -> ak.Array:
        return self._view.array(self.numbers)

    def rows(self) -> list[list[Cell]]:
        most = max(_CELL_WIDTH, _PAGE_WIDTH // max(len(self._columns), 2))
        found = [
            [(values.child(column, i), _Place(j, i)) for j, column in enumerate(self._columns)]
            for i in range(self.numbers.count)
        ]
        return self._cells(found, most)

    def _cells(self, table: list[list[tuple[Value, _Place]]], most: int) -> list[list[Cell]]:
        """Return each value's text and picture. Items that pictures lack are read in one batch."""
        cells = [[_cell(value, most) for value, _ in row] for row in table]
        lacking: list[tuple[Cell, Value, _Place, Array]] = []

        def draw(cell: Cell, value: Value, items: Piece, shape: tuple[int, ...]) -> None:
            path = () if isinstance(value, Block) else value.projection.path
            cell |= _picture(value, flat_column.locate(items, path).floats().data.reshape(shape))

        for row, made in zip(table, cells, strict=True):
            for (value, place), cell in zip(row, made, strict=True):
                if (wanted := _picture_positions(value)) is None:
                    continue
                if (items := values.all_items(value)) is not None:
                    rows = items.rows.pick(Ranges.at(wanted.ravel()))
                    draw(cell, value, items.into(items.tree, rows), wanted.shape)
                elif len(lacking) < _MOST_PICTURES_READ:
                    lacking.append((cell, value, place, wanted))
        trees = self._items([(place, Ranges.at(wanted.ravel())) for _, _, place, wanted in lacking])
        for (cell, value, _, wanted), tree in zip(lacking, trees, strict=True):
            draw(cell, value, tree.all(), wanted.shape)
        return cells

    def _column_view(self, column: int) -> View:
        return self._view.keeping([path]) if (path := self._paths[column]) else self._view

    def _items(self, wanted: Sequence[tuple[_Place, Ranges]]) -> list[Tree]:
        """Read the items at some positions of each of several lists or ndarrays."""
        view, stored = self._view, self._view.located(self.numbers)
        rows = {
            row: pieces_of(view, stored.cut(row, row + 1), [])[1]
            for row in {place.row for place, _ in wanted}
        }
        nodes = {j: self._column_view(j).node for j in {place.column for place, _ in wanted}}
        plans = (
            _items_at(
                nodes[place.column],
                rows[place.row],
                view.prefix + self._paths[place.column],
                place.steps,
                positions.shifted(place.offset or 0),
            )
            for place, positions in wanted
        )
        return assembly.run(together(plans), view.source.fetcher(SILENT))

    def _read(self, place: _Place, cut: slice) -> Value:
        """Read a slice of the list or the string at a place that is not inside an ndarray."""
        cuts = [slice(step, step + 1) for step in place.steps if isinstance(step, int)]
        row = self.numbers.cut(place.row, place.row + 1)
        piece = read_cut(self._column_view(place.column), row, [*cuts, cut], preview=True)
        value = values.child(values.rows_of(piece, self._projection(self._paths[place.column])), 0)
        for step in place.steps:
            names = [name for name, _ in value.shown] if isinstance(step, str) else [step]
            value = values.child(value, names.index(step))
        return value

    def _children(self, value: Value, place: _Place, start: int, stop: int) -> list[Value]:
        """Return a range of a value's items or fields, reading any that the page lacks."""
        stop = min(stop, values.size(value))
        if isinstance(value, Block) and values.all_items(value) is None:
            stride, count = value.stride, min(value.stride, _FIRST_ITEMS)
            firsts = np.arange(start, stop) * stride
            (tree,) = self._items([(place, Ranges.of(firsts, firsts + count))])
            if len(value.shape) == 1:
                return [values.value_at(tree, i, Projection()) for i in range(stop - start)]
            each = (Ranges.between(i * count, (i + 1) * count) for i in range(stop - start))
            return [
                Block(Items(tree, rows, stride, Projection()), value.shape[1:]) for rows in each
            ]
        if values.loaded(value) < stop:
            value, start, stop = self._read(place, slice(start, stop)), 0, stop - start
        return [item for _, item in values.entries(value, start, stop)]

    def inside(self, trail: Sequence[int], start: int) -> dict[str, Any]:
        """Return what unfolds from a value. `trail` leads to it: [column, row, index, ...]."""
        value, place = values.child(self._columns[trail[0]], trail[1]), _Place(trail[0], trail[1])
        for i in trail[2:]:
            value, place = self._children(value, place, i, i + 1)[0], place.inside(value, i)
        if values.is_text(value):
            if len(value.data) >= FEWEST_PREVIEW_BYTES and place.offset is None:
                value = self._read(place, slice(4 * _LONGEST_TEXT + 4))
            return {"text": values.brief(value, _LONGEST_TEXT)[0]}
        names = values.field_names(value) if values.is_list(value) else []
        names = names if len(names) <= _MOST_TABLE_FIELDS else []
        labels, table = [], []
        for i, item in enumerate(
            self._children(value, place, start, start + _UNFOLDED_ITEMS), start
        ):
            labels.append(values.label(values.key(value, i)))
            at = place.inside(value, i)
            fields = enumerate(values.cells(item, len(names)))
            row = [(one, at if item is None else at.inside(item, j)) for j, one in fields]
            table.append(row or [(item, at)])
        return {
            "names": list(map(values.label, names)),
            "labels": labels,
            "rows": self._cells(table, _CELL_WIDTH),
            "total": values.size(value),
        }
