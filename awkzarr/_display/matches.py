"""The rows that the widget's filter keeps, found a stretch at a time."""

import math
import threading
import time

from awkzarr._core.filter import Expr
from awkzarr._core.filter.bound import text_and_values
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.filtering import Filter
from awkzarr._core.read.view import View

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
