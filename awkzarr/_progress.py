"""A progress bar that appears only once work has gone on for a while."""

import sys
import threading
import time
import warnings
from typing import Any, Self

DELAY_SECONDS = 2.0


def _watched() -> bool:
    """Whether a person is likely to see a bar: in a terminal or a notebook."""
    ipython = sys.modules.get("IPython")
    if ipython and getattr(ipython.get_ipython(), "kernel", None):
        return True
    return bool(sys.stderr and sys.stderr.isatty())


class Progress:
    """Counts work from any thread. `show=None` waits for long work that somebody watches."""

    def __init__(self, show: bool | None, label: str = "", unit: str = "B") -> None:
        self._show, self._label, self._unit = show, label, unit
        self._due = time.monotonic() + (0 if show else DELAY_SECONDS)
        self._total = self._done = 0
        self._bar: Any = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._show = False
        if self._bar is not None:
            self._bar.close()

    def expect(self, amount: int) -> None:
        self._total += amount

    def advance(self, amount: int) -> None:
        if self._show is False:
            return
        with self._lock:
            self._done += amount
            if self._bar is not None:
                self._bar.total = self._total or None
                self._bar.update(amount)
            elif time.monotonic() >= self._due:
                self._show = self._show or _watched()
                if self._show:
                    self._bar = self._open()

    def _open(self) -> Any:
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
