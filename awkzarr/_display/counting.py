"""Histograms of a column, counted one stretch of rows at a time."""

import math
import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._nodes import plan
from awkzarr._progress import Progress
from awkzarr._ranges import Array
from awkzarr._read.stretches import trees
from awkzarr._read.view import View

Bins = int | Sequence[Any] | Array | None
Limits = tuple[Any, Any]

STRETCH_BYTES = 8 << 20
MOST_DISTINCT = 100_000
_BINS = 50


def stretches(view: View, progress: Progress) -> Iterator[Any]:
    progress.expect(view.length)
    for tree in trees(view, view.all, STRETCH_BYTES) if view.length else ():
        yield view.wrap(plan.build(tree))
        progress.advance(tree.length)


def values_in(array: Any) -> Array:
    """Its finite numbers, with times as their ticks."""
    found: Array = ak.to_numpy(ak.flatten(array, axis=None), allow_missing=False)
    if found.dtype.kind in "mM":
        return found[~np.isnat(found)].view(np.int64)
    return found[np.isfinite(found)] if found.dtype.kind == "f" else found


def lengths_in(array: Any, axis: int) -> Array:
    return values_in(ak.num(array, axis=axis))


def extremes(blocks: Iterator[Array]) -> Limits | None:
    found = [(block.min().item(), block.max().item()) for block in blocks if len(block)]
    return (min(low for low, _ in found), max(high for _, high in found)) if found else None


def even_edges(limits: Limits, bins: int | None, *, whole: bool) -> Array:
    """Bins of one width. Unless their number is given, each holds as many whole numbers."""
    low, high = limits
    if bins is None and whole:
        low, count = math.ceil(low), max(math.floor(high) - math.ceil(low), 0) + 1
        width = -(-count // _BINS)
        return float(low) - 0.5 + float(width) * np.arange(-(-count // width) + 1)
    if (bins := _BINS if bins is None else operator.index(bins)) < 1:
        raise ValueError(f"bins must be at least 1, not {bins}")
    if low == high:
        margin = max(0.5, abs(low) * 1e-3)
        low, high = low - margin, high + margin
    low, high = float(low), float(high)
    # Halved, since the distance between two floats can overflow.
    edges: Array = 2 * np.linspace(low / 2, high / 2, bins + 1)
    edges[[0, -1]] = low, high
    return edges


def histogram(blocks: Iterator[Array], edges: Array) -> Array:
    counts = np.zeros(len(edges) - 1, np.int64)
    for block in blocks:
        counts += np.histogram(block.astype(np.float64, copy=False), edges)[0]
    return counts


def frequencies(arrays: Iterator[Any]) -> Counter[Any] | None:
    """How often each string or boolean occurs; None if there are too many to keep count of."""
    counts: Counter[Any] = Counter()
    for array in arrays:
        counts.update(ak.flatten(array, axis=None).to_list())
        if len(counts) > MOST_DISTINCT:
            return None
    return counts
