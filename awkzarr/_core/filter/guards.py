"""Tells which values an expression's result does not depend on, so that they may fail.

Every term is computed for all rows. Only if that fails are the guards asked, and the term is then
computed without the needless items. So `x // n if n != 0 else 0` raises no error.
"""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

import numpy as np

from awkzarr._core.filter import lists
from awkzarr._core.filter.terms import Item, Masked, Term
from awkzarr._core.layout.flat_column import FlatColumn, Level, picked
from awkzarr._core.ranges import Array


class Guard(NamedTuple):
    """A condition around the term that is being computed.

    It is the test of an `if`, a mask, or the earlier operands of an `and` or an `or`.
    """

    #: The condition's lists.
    levels: tuple[Level, ...]
    #: Returns, for each of the condition's items, whether the guarded term matters there.
    is_open: Callable[[], Array]
    #: How many of `levels` are also the outer levels of the term that is being computed.
    shared: int
    #: The lengths of lists that lie less deep than this matter even where their items do not. In
    #: `flag and x > y`, the result has the lists of `x` and `y`, whatever `flag` is.
    spares_lists_from: float

    @classmethod
    def of(
        cls, condition: FlatColumn, is_open: Callable[[], Array], *, spares_lists: bool = False
    ) -> "Guard":
        """`spares_lists` says that whole lists below the condition's items can be needless."""
        depth = len(condition.levels)
        return cls(condition.levels, is_open, depth, depth if spares_lists else inf)

    def inside(self, term: Term) -> "Guard":
        """Return the guard for a term's own work, and for the term's operands."""
        depth = term.type.depth
        axis = term.axis if isinstance(term, Item | Masked) else depth
        # Lists deeper than the term's own affect only the term's items. But `[i]` on outer lists
        # makes deeper lists the term's own.
        spared = min(self.spares_lists_from, depth)
        is_shifted = isinstance(term, Item) and axis < spared
        return self._replace(
            shared=min(self.shared, axis), spares_lists_from=inf if is_shifted else spared
        )

    def needed(self, levels: tuple[Level, ...], rows: int) -> Array:
        """Return, for each list or item inside some levels, whether the guard is open for it."""
        shared, is_open = min(self.shared, len(levels)), self.is_open()
        for offsets, _ in reversed(self.levels[shared:]):
            is_open = lists.counted(offsets, is_open) > 0
        # Find the guard's item for each of ours. Lists that do not pair up need nothing here: they
        # become None, or are refused, when the guarded term meets the condition.
        at = np.arange(rows)
        for (ours, _), (theirs, _) in zip(levels[:shared], self.levels, strict=False):
            counts = np.diff(ours)
            pairs = np.repeat((at >= 0) & (picked(np.diff(theirs), at) == counts), counts)
            shifts = np.repeat(picked(theirs, at) - ours[:-1], counts)
            at = np.where(pairs, np.arange(len(pairs)) + shifts, -1)
        is_open = (at >= 0) & picked(is_open, at)
        for offsets, _ in levels[shared:]:
            is_open = np.repeat(is_open, np.diff(offsets))
        return is_open
