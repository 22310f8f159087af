"""The histogram that the widget shows for a column, counted a little at a time."""

import math
import time
from itertools import pairwise
from typing import Any

from awkzarr._core.layout.base import Path
from awkzarr._core.progress import Progress
from awkzarr._display import distribution, quantity, terminal, wording
from awkzarr._display.counting import Steps
from awkzarr._display.distribution import Frequencies, Histogram
from awkzarr._display.matches import Matches
from awkzarr._display.quantity import LABEL_WIDTH, Quantity


class _Tally(Progress):
    """Progress that the widget shows in its own way."""

    def __init__(self) -> None:
        super().__init__(False)
        self.done = 0

    def advance(self, amount: int) -> None:
        self.done += amount


class ColumnHistogram:
    """Of the rows that a filter keeps. Lists of records give their lengths."""

    def __init__(self, matches: Matches, path: Path) -> None:
        self._tally = _Tally()
        self._steps = self._count(matches, path)

    def advance(self, seconds: float) -> dict[str, Any]:
        """Plain data: the `bars`, or if the time is over first, how many rows were `read`."""
        deadline = time.monotonic() + seconds
        try:
            next(self._steps)
            while time.monotonic() < deadline:
                next(self._steps)
        except StopIteration as stop:
            return _plain(stop.value)
        return {"read": self._tally.done}

    def _count(self, matches: Matches, path: Path) -> Steps[Histogram | Frequencies]:
        while not matches.done:
            matches.find(seconds=0)
            yield
        column = Quantity(quantity.narrowed(matches.view(), path))
        if not column.is_numeric and any(end.fields for end in quantity.ends(column.summary)):
            if column.view.form.purelist_depth < 2:
                raise TypeError(f"{column.where} holds records. Pick one of its fields.")
            return (yield from distribution.of_lengths(column, 1, None, None, self._tally))
        return (yield from distribution.of_values(column, None, None, self._tally))


def _spans(found: Histogram) -> list[tuple[Any, Any]]:
    """The least and the greatest value that each bin could hold."""
    (origin, edges, limits), column = found.bins, found.quantity
    if column is not None and not column.is_whole:
        return list(pairwise((edges + origin).tolist()))
    firsts = [math.ceil(edge) + origin for edge in edges[:-1].tolist()]
    lasts = [first - 1 for first in firsts[1:]] + [limits[1] if limits else firsts[-1]]
    value = int if column is None else column.value
    return [(value(first), value(last)) for first, last in zip(firsts, lasts, strict=True)]


def _plain(found: Histogram | Frequencies) -> dict[str, Any]:
    if isinstance(found, Frequencies):
        bars = [(terminal.cut(text, LABEL_WIDTH), count) for text, count in found.bars]
        return {"label": found.label, "left_out": found.left_out, "bars": bars, "named": True}
    spans, counts, limits = _spans(found), found.counts.tolist(), found.bins.limits
    if len(spans) > 1 and limits and limits[0] == limits[1]:
        # A plot widens the range of a single value. Here that would name values that do not occur.
        spans, counts = [limits], [sum(counts)]
    kinds = found.quantity.logical if found.quantity else ()
    texts = (wording.span(low, high, kinds) for low, high in spans)
    return {
        # The spans are the values themselves, whatever a plot's axis would show for them.
        "label": found.quantity.label() if found.quantity else found.scale.label,
        "left_out": found.left_out,
        "bars": list(zip(texts, counts, strict=True)),
        "ends": wording.ends(spans[0][0], spans[-1][1], kinds),
    }
