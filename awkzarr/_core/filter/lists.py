"""Cuts the lists of flat columns by a mask, and chooses between the lists or items of two columns.

In each function, `depth` says how many lists deep the lists or items lie that the booleans are for.
"""

import numpy as np

from awkzarr._core.layout.flat_column import FlatColumn, Level, Present, both
from awkzarr._core.ranges import Array, Ints, offsets_from


def counted(offsets: Ints, truths: Array) -> Ints:
    """Return how many of each list's booleans are true."""
    return np.diff(offsets_from(truths)[offsets])


def kept(values: FlatColumn, axis: int, is_kept: Array) -> FlatColumn:
    """Return a column without some items of the lists that lie `axis` lists deep."""
    (offsets, present), at = values.levels[axis], np.flatnonzero(is_kept)
    levels = (*values.levels[:axis], Level(offsets_from(is_kept)[offsets], present))
    if inner := values.levels[axis + 1 :]:
        return values._replace(levels=(*levels, *inner)).take(axis + 1, at)
    present = None if values.present is None else values.present.take(at)
    return FlatColumn(levels, values.data.take(at), present)


def only(values: FlatColumn, depth: int, is_kept: Array) -> FlatColumn:
    """Return a column with None in place of some lists or items."""
    if depth == len(values.levels):
        return values._replace(present=both(values.present, is_kept))
    return values.take(depth, np.where(is_kept, np.arange(len(is_kept)), -1))


def chosen(a: FlatColumn, b: FlatColumn, depth: int, is_first: Array) -> FlatColumn:
    """Return the lists or items of `a` where `is_first` is true, and elsewhere those of `b`.

    The columns have the same dtype, the same number of levels, and equal levels above `depth`.
    """
    if depth == len(a.levels):
        present = None
        if a.present is not None or b.present is not None:
            first = is_first if a.present is None else is_first & a.present
            present = first | (~is_first if b.present is None else ~is_first & b.present)
        return FlatColumn(a.levels, _either(is_first, a.data, b.data), present)
    levels = list(a.levels[:depth])
    for ours, theirs in zip(a.levels[depth:], b.levels[depth:], strict=True):
        offsets = np.concatenate([ours.offsets[:-1], theirs.offsets + ours.offsets[-1]])
        counts = len(ours.offsets) - 1, len(theirs.offsets) - 1
        levels.append(Level(offsets, _joined(ours.present, theirs.present, counts)))
    present = _joined(a.present, b.present, (len(a.data), len(b.data)))
    joined = FlatColumn(tuple(levels), np.concatenate([a.data, b.data]), present)
    return joined.take(depth, np.arange(len(is_first)) + len(is_first) * ~is_first)


def _either(is_first: Array, a: Array, b: Array) -> Array:
    """Return `np.where(is_first, a, b)`, which is three times slower if the booleans are mixed."""
    if a.dtype.kind == "O" or a.itemsize > 8:
        return np.where(is_first, a, b)
    ours, theirs = (one.view(f"u{a.itemsize}") for one in (a, b))
    bits: Array = ours ^ theirs
    bits *= is_first
    bits ^= theirs
    return bits.view(a.dtype)


def _joined(a: Present, b: Present, counts: tuple[int, int]) -> Present:
    if a is None and b is None:
        return None
    pairs = zip((a, b), counts, strict=True)
    return np.concatenate([np.ones(count, bool) if one is None else one for one, count in pairs])
