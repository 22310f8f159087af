"""All that the views show of a dataset, gathered from its metadata."""

from dataclasses import dataclass

from awkzarr._display.columns import ColumnSummary, column_of, types_only
from awkzarr._display.tally import Tally
from awkzarr._errors import AwkzarrError
from awkzarr._read.source import Snapshot
from awkzarr._read.view import View

# A repr is often not asked for, so it adds up no more than takes about a second.
_GLANCE_PARTS = 1_000
_GLANCE_NODES = 60_000


@dataclass(frozen=True)
class Overview:
    view: View
    root: ColumnSummary
    #: Why there are no statistics, if there are none.
    note: str | None = None
    #: Whether that is because something is wrong.
    failed: bool = False

    @property
    def rows(self) -> int:
        return self.view.source.length

    @property
    def parts(self) -> int | None:
        source = self.view.source
        return len(source.state.parts) if isinstance(source, Snapshot) else None


def _root(view: View, tally: Tally) -> ColumnSummary:
    return column_of(tally, view.source.length, prefix=view.prefix, order=view.order)


def outline(view: View, note: str | None = None, *, failed: bool = False) -> Overview:
    """The types alone, for which nothing is read."""
    return Overview(view, types_only(_root(view, Tally(view.node))), note, failed)


def survey(view: View) -> Overview:
    """With statistics, from every part's record."""
    if not isinstance(view.source, Snapshot):
        return outline(view, "No statistics are stored for this data.")
    tally = Tally(view.node)
    tally.add(view.source)
    return Overview(view, _root(view, tally))


def glance(view: View) -> Overview:
    """As `survey`, but quick, and with a note in place of an error."""
    if isinstance(view.source, Snapshot) and (parts := len(view.source.state.parts)) > 1:
        nodes = sum(1 for _ in Tally(view.source.node).descend())
        if parts > _GLANCE_PARTS or parts * nodes > _GLANCE_NODES:
            return outline(
                view,
                f"describe() adds up the statistics of its {parts:,} parts. "
                "awkzarr.compact makes fewer parts.",
            )
    try:
        return survey(view)
    except (AwkzarrError, OSError) as error:
        return outline(view, f"No statistics. {type(error).__name__}: {error}", failed=True)
