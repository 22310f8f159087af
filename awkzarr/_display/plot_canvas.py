"""What all plots share: the Axes, the check of their style, and their labels."""

import difflib
import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from awkzarr._core.errors import printable, require
from awkzarr._display import markup
from awkzarr._display.axes import CALENDAR, LABEL_WIDTH, Scale

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: A user's text is neither mathtext nor TeX.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}

# For each method of Axes: the class of what it draws, and keywords that it takes unannounced.
_ARTISTS = {
    "stairs": ("patches", "StepPatch", ()),
    "barh": (
        "patches",
        "Rectangle",
        ("tick_label", "xerr", "yerr", "ecolor", "capsize", "error_kw"),
    ),
    "plot": ("lines", "Line2D", ()),
    "pcolormesh": ("collections", "QuadMesh", ()),
    "imshow": ("image", "AxesImage", ()),
}
# Their parameters for the data, which come from the dataset.
_TAKEN = {"self", "args", "kwargs", "data", "values", "edges", "y", "width", "X"}
_OWN = {
    "plot": ("column", "x", "y", "rows", "kind", "lengths", "axis", "bins", "range", "log", "ax"),
    "imshow": ("index", "column", "ax"),
}


@dataclass(frozen=True)
class Canvas:
    #: The method of Dataset that was called.
    caller: str
    ax: "Axes | None"
    style: dict[str, Any]

    def module(self, name: str) -> Any:
        return require(f"matplotlib{name and '.'}{name}", "plot", f"Dataset.{self.caller}")

    def style_for(self, method: str, **defaults: Any) -> dict[str, Any]:
        """The keywords for a method of Axes. Call it before reading, which may be long."""
        module, name, unannounced = _ARTISTS[method]
        artist, axes = getattr(self.module(module), name), self.module("axes").Axes
        if self.ax is not None and not isinstance(self.ax, axes):
            raise TypeError(f"ax must be one matplotlib Axes, not this {type(self.ax).__name__}")
        known = [one.removeprefix("set_") for one in dir(artist) if one.startswith("set_")]
        known += [*unannounced, *inspect.signature(getattr(axes, method)).parameters]
        for key in self.style:
            if key in _TAKEN:
                raise TypeError(
                    f"Dataset.{self.caller} has no argument {key}=. It takes that from the dataset."
                )
            if key not in known:
                near = difflib.get_close_matches(key, [*_OWN[self.caller], *known], 1, 0.7)
                advice = f"Did you mean {near[0]}=?" if near else ""
                advice = "Filter with ds.select(where=...) first." if key == "where" else advice
                raise TypeError(
                    f"Dataset.{self.caller} has no argument {printable(key)}=, and neither has "
                    f"Axes.{method}, which draws this picture. {advice}".strip()
                )
        given: dict[str, Any] = self.module("cbook").normalize_kwargs(self.style, artist)
        return defaults | given

    def axes(self, height: float = 3.6) -> "Axes":
        if self.ax is not None:
            return self.ax
        ax: Axes = self.module("pyplot").subplots(figsize=(6.4, height), layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
        return ax

    def bar_axes(self, labels: Sequence[str], *, log: bool) -> "Axes":
        ax = self.axes(1.2 + 0.24 * len(labels))
        shown = [markup.cut(label, LABEL_WIDTH) for label in labels]
        ax.set_yticks(range(len(labels)), shown, **LITERAL)
        ax.set_ylim(max(len(labels), 1) - 0.4, -0.6)
        ax.tick_params(axis="y", length=0)
        ax.margins(x=0.12)
        if log:
            ax.set_xscale("log")
        return ax

    def label(self, axis: Any, scale: Scale) -> None:
        """Name `ax.xaxis` or `ax.yaxis`, and give it ticks that suit its values."""
        axis.set_label_text(scale.label, **LITERAL)
        locator = axis.get_major_locator()
        if scale.clock is not None:
            dates = self.module("dates")
            if scale.zone:
                axis.set_major_locator(locator := dates.AutoDateLocator(scale.zone))
            axis.set_major_formatter(dates.ConciseDateFormatter(locator, scale.zone))
            # The margin beside a date such as 9999-12-31 would lie outside the calendar, and so
            # may its last day in another zone.
            shown = axis.get_view_interval()
            inside = shown.clip(*dates.date2num(CALENDAR) + np.array([1, -1]) * bool(scale.zone))
            if (inside != shown).any():
                axis.axes.set(**{f"{axis.axis_name}lim": inside})
        elif scale.whole and isinstance(locator, self.module("ticker").MaxNLocator):
            locator.set_params(integer=True, min_n_ticks=1)

    def colorbar(self, ax: "Axes", drawn: Any, text: str, *, whole: bool = False) -> None:
        bar = ax.figure.colorbar(drawn, ax=ax)
        self.label(bar.ax.yaxis, Scale(text, whole))


def note_left_out(ax: "Axes", text: str, *, is_empty: bool) -> None:
    """`is_empty` says that the picture has nothing in it."""
    if text or is_empty:
        note = f"Not drawn: {text}" if text else "No values to draw"
        ax.set_title(note, loc="right", fontsize="small", **LITERAL)
