"""Lists that have gained items: each patch holds some more items for some of the lists.

The items stay in the trees that they came with. `interleaved` works out where each goes, and an
`Interleaved` tree puts them in that order when they are read.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from awkzarr._core.layout import assembly
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.lists import OffsetList
from awkzarr._core.layout.node import FormMapping, Node, Piece, Plan, Tree
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.splicing import in_order, picked
from awkzarr._core.ranges import Array, Ints, Ranges, offsets_from

#: The form of the part that holds `Patch.behind`.
BEHIND = OffsetList(children=(Leaf(primitive="int64"),))


class Added(NamedTuple):
    """How many items one patch adds to some lists, and where in those lists."""

    #: The numbers of the lists, ascending, and how many items each gains.
    lists: Ints
    counts: Ints
    #: For each new item, how many of its list's earlier items come after it. None stands for zeros.
    behind: Array | None
    #: Returns the error for a patch that does not fit its lists, given the problem.
    damaged: Callable[[str], Exception]

    def ranks(self, starts: Ints, earlier: Ints) -> Ranges:
        """Return the new items' positions, given each list's start and its `earlier` length."""
        ends = starts + earlier
        if self.behind is None or not len(late := np.flatnonzero(self.behind != 0)):
            return Ranges.of(ends, ends + self.counts)
        offsets, behind = offsets_from(self.counts), self.behind[late]
        lists = np.searchsorted(offsets, late, "right") - 1
        inside = late - offsets[lists]
        most = np.where(inside, self.behind[late - 1], earlier[lists])
        if ((behind < 0) | (behind > most)).any():
            raise self.damaged("it puts items in places that their lists do not have")
        # A list's late items come first. Each is a run of its own, and the others are one run.
        places = ends[lists] + inside - behind
        counts = np.bincount(lists, minlength=len(ends))
        at = np.cumsum(counts)
        return Ranges.of(
            np.insert(places, at, ends + counts), np.insert(places + 1, at, ends + self.counts)
        )


class Interleaving(NamedTuple):
    """Lists after some patches have added items to them."""

    offsets: Ints
    #: The positions, among all items, of the lists' own items and then of each patch's.
    places: list[Ranges]

    def order(self) -> Ranges:
        """Return each item's number, if the lists' own items come first and then each patch's."""
        starts, stops = (np.concatenate([one.runs[i] for one in self.places]) for i in (0, 1))
        # A stable sort is quick on the runs of each patch, which are sorted already.
        numbers, order = offsets_from(stops - starts), np.argsort(starts, kind="stable")
        return Ranges.of(numbers[order], numbers[1:][order])


def interleaved(lengths: Ints, patches: Sequence[Added]) -> Interleaving:
    """Apply some patches, oldest first, to lists of the given lengths."""
    lengths = lengths.astype(np.int64)
    for one in patches:
        lengths[one.lists] += one.counts
    offsets, places = offsets_from(lengths), []
    # Go back in time. `free` has the positions of the items that no later patch has added, unless
    # it is None: then those are the first `lengths` items of each list.
    free: Ranges | None = None
    for one in reversed(patches):
        if free is None and one.behind is not None:
            free = Ranges.of(offsets[:-1], offsets[:-1] + lengths)
        lengths[one.lists] -= one.counts
        starts, earlier = offsets[one.lists], lengths[one.lists]
        if free is None:
            places.append(one.ranks(starts, earlier))
        else:
            places.append(free.pick(one.ranks(free.rank(starts), earlier)))
            free = free.without(places[-1])
    own = Ranges.of(offsets[:-1], offsets[:-1] + lengths) if free is None else free
    return Interleaving(offsets, [own, *reversed(places)])


class Interleaved(Tree):
    """The rows of some pieces, end to end, in another order. Only needed fields are read."""

    __slots__ = ("_order", "_pieces")

    is_spliced = True

    def __init__(self, node: Node, pieces: list[Piece], order: Ranges) -> None:
        """The pieces' trees must be mapped to the form `node`. `order` has each row once."""
        super().__init__(node, order.count)
        self._pieces, self._order = pieces, order

    def child(self, i: int) -> Tree:
        return assembly.empty(self.node.children[i])

    def resolved(self, node: Node, rows: Ranges, mapping: FormMapping) -> Plan[list[Piece]]:
        pieces, order = self._pieces, self._order
        if isinstance(node, Record):
            below = (yield from assembly.step(node, pieces)).children
            fields = [Interleaved(*one, order) for one in zip(node.children, below, strict=True)]
            return [Piece(Tree(node, self.length, (), fields), rows)]
        if rows.span != (0, self.length):
            # The fields of a record ask for the same rows.
            cover, order = rows.memo(("interleaved", order), lambda: _among_own(order.pick(rows)))
            pieces = picked(pieces, cover)
        return (yield from in_order(node, pieces, order))


def _among_own(positions: Ranges) -> tuple[Ranges, Ranges]:
    cover = positions.cover()
    return cover, positions.within(cover)
