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

#: The parameter in which a stored form lists all of an ordered categorical's categories, its
#: *members*, from the least up. `categories.py` encodes the list.
MEMBERS = "awkzarr.order"


@dataclass(frozen=True)
class Ordered(LogicalType):
    """A categorical whose categories are all the members of its order, from the least up.

    Every tree in memory and every read has all the members, so a value's index is its rank. A
    stored part may have only some, so the stored form lists them all in the parameter `MEMBERS`.
    """

    keys = (MEMBERS,)
    sorts_as_stored = False
    survives_arithmetic = True
    replaces_type_name = False

    @classmethod
    def of(cls, parameters: Parameters) -> Self | None:
        return cls() if arrow_words(parameters) == "ordered" else None

    def parameters(self) -> dict[str, Any]:
        return {ARROW: "ordered"}

    def __str__(self) -> str:
        return "ordered categories"

    @classmethod
    def join(cls, old: Self | None, new: Self | None) -> Self | None:
        """Require an order on both sides. The members of the two orders are joined by `merged`."""
        if old != new:
            raise Incompatible(
                "One has ordered categories, and the other's have no order. Convert the new rows."
            )
        return old

    @staticmethod
    def merged(old: Ints, new: Ints) -> Ints:
        """Return the only order that agrees with two orders, whose members are given as codes.

        `[low, high]` and `[low, mid, high]` give the latter. `[low, high]` and `[low, mid]` are
        refused, since neither says whether mid is below high.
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
