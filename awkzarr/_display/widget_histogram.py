"""The histogram that the widget shows for a column, counted a little at a time."""

import math
import time
from itertools import pairwise
from typing import Any

from awkzarr._display import distribution, quantity, terminal, wording
from awkzarr._display.counting import Steps
from awkzarr._display.distribution import Frequencies, Histogram
from awkzarr._display.matches import Matches
from awkzarr._display.quantity import LABEL_WIDTH, Quantity
from awkzarr._nodes.base import Path
from awkzarr._progress import Progress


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
        root = column.summary
        if root.fields and column.is_numeric:
            # Only an ndarray is both a record and numbers.
            column = Quantity(column.view.narrowed(["data"]))
        elif any(end.fields for end in quantity.ends(root)):
            if column.view.form.purelist_depth < 2:
                raise TypeError(f"{column.where} holds records. Pick one of its fields.")
            return (yield from distribution.of_lengths(column, 1, None, None, self._tally))
        return (yield from distribution.of_values(column, None, None, self._tally))


def _plain(found: Histogram | Frequencies) -> dict[str, Any]:
    about = {"label": found.label, "left_out": found.left_out}
    if isinstance(found, Frequencies):
        bars = [(terminal.cut(text, LABEL_WIDTH), count) for text, count in found.bars]
        return about | {"bars": bars, "named": True}
    edges: list[Any] = list(found.edges) if found.edges.dtype.kind == "M" else found.edges.tolist()
    spans = list(pairwise(edges))
    if found.whole:
        spans = [(math.ceil(low), math.floor(high)) for low, high in spans]
    texts = (wording.span(*ends) for ends in spans)
    return about | {
        "bars": list(zip(texts, found.counts.tolist(), strict=True)),
        "ends": wording.ends(spans[0][0], spans[-1][1]),
    }
