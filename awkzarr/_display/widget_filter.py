"""The rows that the widget's filter keeps, found a stretch at a time."""

import math
import threading
import time
from itertools import pairwise
from typing import Any

from awkzarr._core.filter import Expr
from awkzarr._core.filter.checking import text_and_values
from awkzarr._core.layout.node import Path
from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.selecting import Filter
from awkzarr._core.read.view import View
from awkzarr._display import axes, distribution, markup, wording
from awkzarr._display.axes import LABEL_WIDTH, Quantity
from awkzarr._display.columns import record_fields
from awkzarr._display.counting import Steps
from awkzarr._display.distribution import Frequencies, Histogram

# The first stretch has about so many bytes in all its columns, and at most so many rows.
_FIRST_BYTES, _FIRST_ROWS = 32 << 20, 1 << 16
# Stretches grow until one takes this long.
_STRETCH_SECONDS = 0.1


class Matches:
    """`FilterError` unless the expression suits the view. None or "" keeps every row."""

    def __init__(self, view: View, where: str | Expr | None) -> None:
        if not isinstance(where, str | Expr | None):
            raise TypeError(
                f"the widget's filter must be an expression, not this {type(where).__name__}. "
                "Filter by a function with ds.select(where=...) first."
            )
        self.where = where if isinstance(where, Expr) else (where or "").strip()
        #: What the widget shows of it.
        self.text, self._view = text_and_values(self.where)[0], view
        self._filter = Filter(view, self.where) if self.where else None
        #: How many of the view's first rows have been judged, and those of them that are kept.
        self.judged, self.rows = (
            (0, Ranges.between(0, 0)) if self._filter else (view.length, view.all)
        )
        self._stretch = 0
        # JupyterLab answers a widget in a thread of its own, while cells run.
        self._lock = threading.Lock()

    def edited(self, text: str) -> str | Expr:
        """The filter for what the user typed, which may name the values of this one."""
        values = text_and_values(self.where)[1]
        return Expr(text, values) if values and text.strip() else text

    @property
    def done(self) -> bool:
        return self.judged == self._view.length

    def find(self, count: float = math.inf, seconds: float = math.inf) -> None:
        """Go on until there are so many matches, or no more rows, or the time is over."""
        deadline = time.monotonic() + seconds
        with self._lock:
            found, judged = [self.rows], self.judged
            count -= self.rows.count
            while self._filter and count > 0 and judged < self._view.length:
                began, stop = time.monotonic(), min(judged + self._size(), self._view.length)
                found.append(self._filter.passing(Ranges.between(judged, stop)))
                judged, count = stop, count - found[-1].count
                self._stretch *= 2 if time.monotonic() - began < _STRETCH_SECONDS else 1
                if time.monotonic() >= deadline:
                    break
            self.rows, self.judged = Ranges.joined(found), judged

    def _size(self) -> int:
        if not self._stretch:
            first = Ranges.between(0, min(_FIRST_ROWS, self._view.length))
            share = min(_FIRST_BYTES / self._view.nbytes(first), 1)
            self._stretch = max(int(first.count * share), 1)
        return self._stretch

    def view(self) -> View:
        """With only the matching rows, all of which it finds first."""
        self.find()
        return self._view.with_rows(self.rows) if self._filter else self._view


# JOINED: The histogram that the widget shows for a column, counted a little at a time.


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
        column = Quantity(axes.narrowed(matches.view(), path))
        if not column.is_numeric and record_fields(column.summary):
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
        bars = [(markup.cut(text, LABEL_WIDTH), count) for text, count in found.bars]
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
