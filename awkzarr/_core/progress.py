"""A progress bar that appears only once work has gone on for a while.

tqdm has a `delay` of its own, but a delayed bar is still made at once, for every read however
short. In a notebook, making a bar builds widgets, which takes several times as long as reading a
row. Anywhere, it starts a thread and fixes multiprocessing's start method. So the bar is made late.
"""

import sys
import threading
import time
import warnings
from typing import TYPE_CHECKING, NoReturn, Self

if TYPE_CHECKING:
    from tqdm import tqdm

DELAY_SECONDS = 2.0


def _is_watched() -> bool:
    """Whether a person is likely to see a bar: in a terminal or a notebook."""
    ipython = sys.modules.get("IPython")
    if ipython and getattr(ipython.get_ipython(), "kernel", None):
        return True
    return bool(sys.stderr and sys.stderr.isatty())


class Progress:
    """Counts work from any thread, and shows it as a bar.

    `show=True` and `show=False` decide outright. With None, a bar appears in a terminal or a
    notebook once the work has taken `DELAY_SECONDS`.
    """

    def __init__(self, show: bool | None, label: str = "", unit: str = "B") -> None:
        self._show, self._label, self._unit = show, label, unit
        self._due = time.monotonic() + (0 if show else DELAY_SECONDS)
        self._total = self._done = 0
        self._bar: tqdm[NoReturn] | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._show = False
        if self._bar is not None:
            self._bar.close()

    def expect(self, amount: int) -> None:
        """Add `amount` to the total of work that the bar expects."""
        self._total += amount

    def advance(self, amount: int) -> None:
        """Count some work as done."""
        if self._show is False:
            return
        with self._lock:
            self._done += amount
            if self._bar is not None:
                self._bar.total = self._total or None
                self._bar.update(amount)
            elif time.monotonic() >= self._due:
                self._show = self._show or _is_watched()
                if self._show:
                    self._bar = self._open()

    def _open(self) -> "tqdm[NoReturn]":
        with warnings.catch_warnings():
            # Without ipywidgets, tqdm warns and falls back on a text bar, which will do.
            warnings.simplefilter("ignore")
            from tqdm.auto import tqdm

        return tqdm(
            desc=self._label,
            total=self._total or None,
            initial=self._done,
            unit=self._unit,
            unit_scale=True,
            leave=bool(self._show),
        )


SILENT = Progress(False)
