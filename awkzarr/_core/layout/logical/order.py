"""Categories that have an order, such as low < medium < high."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from awkzarr._core.layout.logical.base import (
    ARROW,
    Incompatible,
    LogicalType,
    Parameters,
    arrow_words,
)
from awkzarr._core.ranges import Ints

#: On a stored categorical: the members of its order, as `_nodes/orders.py` encodes them.
MEMBERS = "awkzarr.order"


@dataclass(frozen=True)
class Ordered(LogicalType):
    """A categorical whose categories are all the members of its order, from the least up.

    That holds for every tree in memory and for every read, so an index is a rank. The stored form
    has the members too, as no part needs to have them all; an `ak.Array` has only its categories.
    """

    keys = (MEMBERS,)
    sorts_as_stored = False

    @classmethod
    def of(cls, parameters: Parameters) -> Self | None:
        return cls() if arrow_words(parameters) == "ordered" else None

    def parameters(self) -> dict[str, Any]:
        return {ARROW: "ordered"}

    def __str__(self) -> str:
        return "ordered categories"

    @classmethod
    def join(cls, old: Self | None, new: Self | None) -> Self | None:
        """`merged` joins their members."""
        if old != new:
            raise Incompatible(
                "One has ordered categories, and the other's have no order. Convert the new rows."
            )
        return old

    @staticmethod
    def merged(old: Ints, new: Ints) -> Ints:
        """The one order that follows from two, whose members are given as codes.

        Low < high and low < mid < high give the second. Low < high and low < mid are refused,
        since neither says whether mid is below high.
        """
        in_new, in_old = np.isin(old, new), np.isin(new, old)
        if not np.array_equal(old[in_new], new[in_old]):
            raise Incompatible("Their categories are in different orders.")
        # A member that only one side has lies in a gap between two members that both have.
        old_gaps, new_gaps = np.cumsum(in_new), np.cumsum(in_old)[~in_old]
        if np.isin(new_gaps, old_gaps[~in_new]).any():
            raise Incompatible(
                "Neither order says how its own categories compare with the other's."
            )
        places = np.append(np.flatnonzero(in_new), len(old))[new_gaps]
        return np.insert(old, places, new[~in_old])
