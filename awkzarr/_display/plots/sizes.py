"""Draws which fields take the bytes."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from awkzarr._core.errors import AwkzarrError
from awkzarr._display import branches, wording
from awkzarr._display.branches import Branch
from awkzarr._display.columns import ColumnSummary
from awkzarr._display.distribution import MOST_BARS
from awkzarr._display.overview import Overview
from awkzarr._display.plots.canvas import Canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _shares(column: ColumnSummary, below: Sequence[Branch]) -> Iterator[tuple[str, int, int]]:
    """Each innermost column's stored and in-memory bytes, and what holds the columns together."""
    stored, memory = column.stored_bytes or 0, column.memory_bytes or 0
    for branch in below:
        yield from _shares(branch.column, () if branch.is_family else branch.children)
        stored -= branch.column.stored_bytes or 0
        memory -= branch.column.memory_bytes or 0
    if not below:
        yield column.name, stored, memory
    elif stored or memory:
        yield f"{column.name} ({'offsets' if column.lists else 'index'})".strip(), stored, memory


def sizes(overview: Overview, canvas: Canvas, *, log: bool) -> "Axes":
    root, style = overview.root, canvas.style_for("barh", height=0.75, label="stored")
    if root.stored_bytes is None:
        raise AwkzarrError(
            f"{overview.view.name}: the sizes of its fields are not known. Name a column to plot."
        )
    bars = sorted(_shares(root, branches.below(root)), key=lambda bar: -bar[1])
    labels, stored, memory = zip(*bars[:MOST_BARS], strict=True)
    ax, places = canvas.bar_axes(labels, log=log), range(len(labels))
    ax.barh(places, memory, 0.75, color="#88888844", label="in memory")
    drawn = ax.barh(places, stored, **style)
    ax.bar_label(drawn, list(map(wording.size, stored)), padding=3, fontsize="small")
    ax.xaxis.set_major_formatter(lambda nbytes, _: wording.size(nbytes).replace(".0 ", " "))
    if not log:
        ax.locator_params(axis="x", nbins=6)
    notes = []
    if rest := bars[MOST_BARS:]:
        # A bar for them would often dwarf all others.
        _, stored, memory = zip(*rest, strict=True)
        stored_size, memory_size = wording.size(sum(stored)), wording.size(sum(memory))
        others = wording.counted(len(rest), "other")
        notes.append(f"Not drawn: {others}, {stored_size} stored and {memory_size} in memory")
    if outdated := overview.view.source.stored_length - overview.rows:
        notes.append(f"With {wording.counted(outdated, 'deleted or replaced row')}")
    ax.set_xlabel("\n".join(notes), fontsize="small")
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderaxespad=0)
    return ax
