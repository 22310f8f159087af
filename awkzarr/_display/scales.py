"""How an axis shows a column's floats: as numbers, as dates, or as distances from an origin."""

from datetime import tzinfo
from typing import Any, NamedTuple

import numpy as np

from awkzarr._core.layout.base import DType
from awkzarr._core.ranges import Array
from awkzarr._display import floats, wording
from awkzarr._display.floats import Limits
from awkzarr._display.logical_text import zone_among
from awkzarr._display.quantity import Quantity

#: The first and the last moment that matplotlib can put on an axis.
CALENDAR = np.array(["0001-01-01T00:00:00", "9999-12-31T23:59:59"], "M8[s]")
# matplotlib has no dates in these units.
_TOO_FINE = ("ps", "fs", "as")


class Scale(NamedTuple):
    label: str
    #: Whether its marks go at integers.
    whole: bool = False
    #: What to add to a float before it is drawn.
    shift: Any = 0
    #: The dtype of the dates, if it shows dates.
    clock: DType | None = None
    #: The zone to show them in, if they have one.
    zone: tzinfo | None = None

    def drawable(self, values: Array) -> Array:
        if self.clock is None:
            return values + float(self.shift)
        # Bins of whole ticks start half a tick early.
        whole = np.ceil(np.nan_to_num(values)) + self.shift
        found = np.clip(whole, -9.2e18, 9.2e18).astype(np.int64)
        found[np.isnan(values)] = np.iinfo(np.int64).min
        dates: Array = found.view(self.clock)
        return dates

    def edges(self, edges: Array) -> Array:
        """Those of bins. A date takes up the time until the next one, so no full bin is a line."""
        if self.clock is not None:
            edges = np.append(edges[:-1], max(edges[-1], np.ceil(edges[-2]) + 1))
        return self.drawable(edges)


def _are_dates(clock: DType, limits: Limits) -> bool:
    """Whether matplotlib has dates for these ticks."""
    if clock.kind != "M" or np.datetime_data(clock)[0] in _TOO_FINE:
        return False
    if np.datetime_data(clock)[0] == "ns":
        return True
    first, last = CALENDAR.astype(clock).astype(np.int64).tolist()
    return bool(first <= limits[0] and limits[1] <= last)


def scale_of(
    quantity: Quantity, origin: Any, limits: Limits | None, name: str | None = None
) -> Scale:
    """For floats that are counted from `origin`, of values that lie within `limits`."""
    clock, whole, limits = quantity.clock, quantity.kinds <= set("iub"), limits or (0, 1)
    if origin and floats.are_close(*limits):
        start = (
            wording.number(quantity.value(origin), kinds=quantity.logical)
            if clock
            else repr(origin)
        )
        less = f"+ {start[1:]}" if start.startswith("-") else f"- {start}"
        name = f"{name or quantity.name or 'value'} {less}"
        return Scale(quantity.label(name, quantity.tick), quantity.is_whole)
    if clock is not None and _are_dates(clock, limits):
        zone = zone_among(quantity.logical)
        return Scale(quantity.label(name), shift=origin, clock=clock, zone=zone and zone[1])
    since = " since 1970" if clock is not None and clock.kind == "M" else ""
    return Scale(quantity.label(name, quantity.tick + since), whole, origin)
