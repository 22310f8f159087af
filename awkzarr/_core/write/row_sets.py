"""Stores sets of base rows, and decides when a manifest's list of layers is worth shortening."""

from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from awkzarr._core.format.manifest import RowSet
from awkzarr._core.layout.node import Tree
from awkzarr._core.progress import SILENT
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.snapshot import STEPS
from awkzarr._core.write.options import WriteOptions

if TYPE_CHECKING:
    from awkzarr._core.write.transaction import Transaction

# A row set of up to this many steps lies in the manifest, where it costs no request or sync.
_INLINE_STEPS = 512
_FEWEST_MERGED = 4


def write_row_set(transaction: "Transaction", rows: Ranges, *, of_index: bool = False) -> RowSet:
    """Return the row set for ordered base rows. A large one is stored as a part."""
    if len(steps := rows.steps()) <= _INLINE_STEPS:
        return RowSet(rows.count, tuple(steps.tolist()))
    settings = WriteOptions().settings(STEPS, 3, transaction.store.name)
    part = transaction.write(Tree(STEPS, len(steps), [steps]), settings, SILENT, of_index=of_index)
    return RowSet(rows.count, part=part.entry)


def worth_merging(sizes: Sequence[int], growth: int = 2) -> int:
    """Return how many of the last layers to merge.

    The longest run is merged that is at least `growth` times as large as its first layer. A row is
    then merged again only once its layer has grown so much, so the number of layers grows with the
    logarithm of their rows.
    """
    pairs = enumerate(zip(reversed(sizes), accumulate(reversed(sizes)), strict=True), 1)
    counts = (n for n, (size, total) in pairs if n >= _FEWEST_MERGED and growth * size <= total)
    return max(counts, default=0)
