"""`Dataset.imshow`: one cell as an image, or the sizes of a grid's cells as a map."""

import math
import operator
from typing import TYPE_CHECKING, Any

import awkward as ak
import numpy as np

from awkzarr._adapters.ndarrays import to_ndarrays
from awkzarr._core.errors import quoted
from awkzarr._core.layout.node import Layout, in_memory
from awkzarr._core.ranges import Array, offsets_from
from awkzarr._core.read import indexing
from awkzarr._core.read.selecting import is_integer
from awkzarr._core.read.view import View
from awkzarr._display import axes, wording
from awkzarr._display.axes import Column, Limits, Scale, Variable
from awkzarr._display.plots import LITERAL, Canvas
from awkzarr._display.summaries import ColumnSummary, holds_ndarrays, walk_columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# An image with a greater aspect ratio than this is stretched, so that its pixels can be seen.
_MOST_SLENDER = 8


def imshow(view: View, index: Any, column: Column | None, canvas: Canvas) -> "Axes":
    canvas.module("")
    style = canvas.style_for("imshow")
    path = () if column is None else axes.path_of(view, column)
    cells = Variable(axes.narrowed(view, path))
    if not cells.kinds <= set("iufb"):
        inside = filter(_may_be_image, walk_columns(cells.summary))
        fields = [".".join((*path, *one.path)) for one in inside if one.path]
        advice = f" Name a field with column=, such as {quoted(fields[0])}." if fields else ""
        raise TypeError(f"{cells.where} has the type {cells.summary.type}, and no images.{advice}")
    if index is None:
        image, label, title = _size_map(cells), "items in the cell", cells.name
    else:
        places = _integers(index)
        image, label = _image(cells, places), cells.label()
        title = f"{cells.name or 'cell '}[{', '.join(map(str, places))}]"
    if image.ndim == 3 and (limits := _colour_range(image)):
        image = _scaled(image, *limits)
        title += f", colours scaled from {wording.span(*limits)}"
    if max(image.shape[:2]) > _MOST_SLENDER * min(image.shape[:2]):
        style = {"aspect": "auto"} | style
    ax = canvas.axes(4.2)
    drawn = ax.imshow(image, **style)
    if image.ndim == 2:
        canvas.colorbar(ax, drawn, label, whole=index is None or "f" not in cells.kinds)
    grid = "grid " * (index is None)
    canvas.label(ax.xaxis, Scale(f"{grid}axis 1", "extent" not in style))
    canvas.label(ax.yaxis, Scale(f"{grid}axis 0", "extent" not in style))
    ax.set_title(title, **LITERAL)
    return ax


def _may_be_image(column: ColumnSummary) -> bool:
    return holds_ndarrays(column) if column.fields else column.type.count("*") > 1


def _integers(index: Any) -> tuple[int, ...]:
    places = index if isinstance(index, tuple) else (index,)
    if not places or not all(map(is_integer, places)):
        raise TypeError(
            f"index must be a row's number or a tuple of integers, not this "
            f"{type(index).__name__}. Name a column with column=."
        )
    return tuple(map(operator.index, places))


def _image(cells: Variable, places: tuple[int, ...]) -> Array:
    cell, where = indexing.index(cells.view, places), f"{cells.where} at {list(places)}"
    if cell is None:
        raise ValueError(f"{where} is None")
    cell = cells.numbers(cell) if isinstance(cell, ak.Array) else cell
    if isinstance(cell, ak.Array) and cell.fields:
        raise IndexError(f"{where} holds {len(cell):,} cells. Give an integer for each axis.")
    try:
        image = to_ndarrays(cell) if isinstance(cell, ak.Record) else _as_ndarray(cell)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{where} is no rectangular array, so it is no image") from error
    image = image[..., 0] if image.ndim == 3 and image.shape[2] == 1 else image
    if not image.size or image.ndim < 2 or image.shape[2:] not in ((), (3,), (4,)):
        raise ValueError(
            f"{where} has the shape {image.shape}. An image has (height, width), and then 3 or 4 "
            "if it has colours."
        )
    # matplotlib takes colours as integers or floats only.
    return image.astype(float) if image.dtype.kind == "b" else image


def _colour_range(image: Array) -> Limits | None:
    """Return the range of an image's colours, widened to 0, if matplotlib would clip them."""
    low, high = axes.widened((0, 0), np.ma.compressed(image[..., :3])) or (0, 0)
    return (low, high) if low < 0 or high > (1 if image.dtype.kind == "f" else 255) else None


def _scaled(image: Array, low: float, high: float) -> Array:
    """Return an image with its colours scaled to between 0 and 1. Opacity is scaled separately."""
    found = image.astype(float)
    found[..., :3] = (found[..., :3] - low) / (high - low)
    if image.shape[2] == 4:
        found[..., 3] /= max(np.nanmax(found[..., 3]), 1 if image.dtype.kind == "f" else 255)
    return found


def _as_ndarray(cell: Any) -> Array:
    try:
        found: Array = ak.to_numpy(cell)
    except TypeError:
        # Grey and colour images stored as lists form a union. Rebuild the cell without that union.
        found = ak.to_numpy(ak.from_iter(cell.to_list()))
    return found


def _size_map(cells: Variable) -> Array:
    """Return how many numbers each cell of a 2-D grid holds, with NaN for a cell that is None."""
    # A `FlatColumn` would read the cells' values. A virtual array reads only the offsets and masks.
    layout = cells.view.wrap(cells.view.virtual(cells.view.all)).layout
    lists = layout.content if layout.is_option or layout.is_indexed else layout
    if not lists.is_regular or _fixed_size(lists) is not None or lists.content.is_regular:
        raise TypeError(
            f"{cells.where} has the type {cells.summary.type}, and is no 2-D grid of cells that "
            "differ in size. Give an index to see one cell."
        )
    sizes = _sizes(lists.content)[: lists.length * lists.size].reshape(lists.length, lists.size)
    if not sizes.size:
        raise ValueError(f"{cells.where} has no cells")
    return sizes if lists is layout else _wrapper_sizes(layout, sizes)


def _fixed_size(layout: Layout) -> int | None:
    """Return how many numbers each item of a layout holds, or None if the type leaves it open."""
    if layout.is_numpy or layout.is_unknown:
        return math.prod(layout.form.inner_shape) if layout.is_numpy else 1
    if layout.is_regular or layout.is_option or layout.is_indexed:
        size = _fixed_size(layout.content)
        return None if size is None else size * (layout.size if layout.is_regular else 1)
    return None


def _wrapper_sizes(wrapper: Layout, sizes: Array) -> Array:
    """Return the sizes of an option's or an index's items, given its content's. None gives NaN."""
    index = in_memory((wrapper.to_IndexedOptionArray64() if wrapper.is_option else wrapper).index)
    found = np.full((len(index), *sizes.shape[1:]), np.nan)
    found[index >= 0] = sizes[index[index >= 0]]
    return found


def _sizes(layout: Layout) -> Array:
    """Return how many numbers each item of a layout holds, as floats."""
    if layout.is_option or layout.is_indexed:
        return _wrapper_sizes(layout, _sizes(layout.content))
    if (size := _fixed_size(layout)) is not None:
        return np.full(layout.length, float(size))
    if layout.is_record:
        return _sizes(layout.content("data"))
    if layout.is_union:
        tags, index = in_memory(layout.tags), in_memory(layout.index)
        found = np.empty(len(tags))
        for tag, member in enumerate(layout.contents):
            found[tags == tag] = _sizes(member)[index[: len(tags)][tags == tag]]
        return found
    starts, stops = in_memory(layout.starts), in_memory(layout.stops)
    if (size := _fixed_size(layout.content)) is not None:
        return np.asarray((stops - starts) * float(size))
    before = offsets_from(np.nan_to_num(_sizes(layout.content)).astype(np.int64))
    sizes: Array = before.take(stops, mode="clip") - before.take(starts, mode="clip")
    return sizes.astype(float)
