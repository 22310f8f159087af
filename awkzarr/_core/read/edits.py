"""Where the rows of a dataset with deletions and patches are stored.

Edits name *base rows*: those of the dataset's parts, counted as if none had been deleted. Stored
positions count the base rows too, and then the rows of each patch.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from awkzarr._core.format import documents
from awkzarr._core.format.manifest import RowSet
from awkzarr._core.layout import plan
from awkzarr._core.layout.base import MAX_LENGTH, together
from awkzarr._core.layout.forms import same_form
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.malformed import Malformed
from awkzarr._core.parts import parts
from awkzarr._core.parts.reading import ChunkReader
from awkzarr._core.ranges import Array, Ints, Ranges
from awkzarr._core.storage import groups
from awkzarr._core.storage.store import Store

#: The form of a part that holds the steps of a `RowSet`.
STEPS = Leaf(primitive="int64")


def _from_steps(steps: Array, count: int) -> Ranges:
    # As floats they cannot overflow, and are exact up to far more than the limit on rows.
    if len(steps) % 2 or steps.min(initial=0) < 0 or steps.sum(dtype=float) > MAX_LENGTH:
        raise Malformed("an edit names rows that no dataset can have")
    if (rows := Ranges.from_steps(steps)).count != count:
        raise Malformed("an edit does not have as many rows as it claims")
    return rows


def load_row_sets(store: Store, row_sets: Sequence[RowSet]) -> list[Ranges]:
    """In two round trips, and in none if all of them are small."""
    entries = [one.part for one in row_sets if one.part]
    loaded = parts.load(store, 3, entries, None) if entries else []
    with documents.parsing(store.name, groups.V3):
        if not all(same_form(part.node, STEPS) for part in loaded):
            raise Malformed("an edit names a part that holds no row numbers")
        trees = plan.run(together(plan.load(STEPS, one.tree) for one in loaded), ChunkReader())
        stored = (tree.buffers[0] for tree in trees)
        steps = (np.asarray(next(stored) if one.part else one.steps, np.int64) for one in row_sets)
        return [_from_steps(s, one.count) for s, one in zip(steps, row_sets, strict=True)]


class RowMap(NamedTuple):
    """For each row that a dataset has now: its base row, and the position of its values."""

    base: Ranges
    stored: Ranges


def row_map(
    base_rows: int, deletions: Sequence[Ranges], patches: Sequence[tuple[Ranges, int]]
) -> RowMap:
    """Each patch comes with the stored position of its first value. It works for cells too."""
    # The rows between two neighbouring edges have all met the same edits.
    sides = (side for rows in (*deletions, *(one for one, _ in patches)) for side in rows.runs)
    # A stable sort merges what is sorted already, and `np.unique` is a hundred times slower.
    edges = np.sort(np.concatenate([[0, base_rows], *sides]), kind="stable")
    edges = edges[np.append(True, edges[1:] != edges[:-1])]

    def stretches(rows: Ranges) -> Ints:
        return Ranges.of(*(np.searchsorted(edges, side) for side in rows.runs)).indices

    positions = edges[:-1].copy()
    for rows, first in patches:
        at = stretches(rows)
        positions[at] = first + rows.rank(edges[at])
    lengths = np.diff(edges)
    for rows in deletions:
        lengths[stretches(rows)] = 0
    return RowMap(*(Ranges.of(starts, starts + lengths) for starts in (edges[:-1], positions)))
