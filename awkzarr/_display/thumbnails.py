"""Small pictures for the widget's cells: a line for a list of numbers, pixels for an image."""

import base64
from typing import Any

import numpy as np

from awkzarr._core.layout.base import Path, Piece
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.masks import Wrapper
from awkzarr._core.layout.plan import run
from awkzarr._core.ranges import Array, Ranges
from awkzarr._display import values
from awkzarr._display.values import Value

_FEWEST_ON_A_LINE, _MOST_ON_A_LINE = 3, 4096
_LINE_POINTS, _LINE_HEIGHT = 64, 100
# An array with a shorter axis is more likely a list of points than an image.
_FEWEST_PIXELS, _MOST_PIXELS = 5, 40


def _pixels(length: int, longest: int) -> Array:
    """Evenly spread positions along one axis of an image."""
    count = min(max(length * _MOST_PIXELS // longest, 1), length)
    return (2 * np.arange(count) + 1) * length // (2 * count)


def wanted(value: Value) -> Array | None:
    """The positions, in C order, of the items that its picture needs; None if it gets none.

    They have the shape of the picture.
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


def numbers(piece: Piece, path: Path) -> Array:
    """As floats, with NaN for None. `path` has the field to take of any records on the way."""
    tree, rows, _ = piece
    if isinstance(tree.node, Leaf):
        return rows.take(np.asarray(tree.buffers[0])).astype(float)
    if not isinstance(tree.node, Wrapper):
        return numbers(piece.into(tree.child(tree.node.labels.index(path[0]))), path[1:])
    index, found = run(tree.node.positions(piece)), np.full(rows.count, np.nan)
    found[index >= 0] = numbers(Piece(tree.child(0), Ranges.at(index[index >= 0])), path)
    return found


def picture(value: Value, found: Array) -> dict[str, Any]:
    """From the numbers at the positions that it `wanted`, in their shape."""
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
    """From 0 for the least to 1 for the greatest; NaN for what is not finite."""
    # Halved, since the distance between two floats can overflow.
    halves = np.where(np.isfinite(found), found / 2, np.nan)
    low, high = np.fmin.reduce(halves, axis=None), np.fmax.reduce(halves, axis=None)
    scaled: Array = (halves - low) / (high - low) if high > low else halves * 0 + 0.5
    return scaled


def _line(found: Array) -> list[int | None]:
    """Heights from 0 to 100. A longer list gives the extremes of each stretch, so peaks stay."""
    heights = _scaled(found) * _LINE_HEIGHT
    if len(heights) > _LINE_POINTS:
        starts = np.arange(_LINE_POINTS // 2) * len(heights) // (_LINE_POINTS // 2)
        low, high = np.fmin.reduceat(heights, starts), np.fmax.reduceat(heights, starts)
        rises = heights[np.append(starts[1:], len(heights)) - 1] >= heights[starts]
        heights = np.column_stack([np.where(rises, low, high), np.where(rises, high, low)]).ravel()
    return [round(one) if one == one else None for one in heights.tolist()]
