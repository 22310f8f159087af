"""All that the views show of a dataset, gathered from its metadata."""

from dataclasses import dataclass

from awkzarr._chunks.parts import StoredArray
from awkzarr._display.columns import ColumnSummary, column_of, types_only
from awkzarr._errors import AwkzarrError
from awkzarr._nodes.base import Buffer
from awkzarr._nodes.statistics.totals import StoredSize, Totals
from awkzarr._read.source import Snapshot
from awkzarr._read.view import View

# A repr is often not asked for, so it adds up no more than takes about a second.
_QUICK_PARTS = 1_000
_QUICK_NODES = 60_000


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


def _root(view: View, totals: Totals) -> ColumnSummary:
    return column_of(totals, view.source.length, prefix=view.prefix, order=view.order)


def outline(view: View, note: str | None = None, *, failed: bool = False) -> Overview:
    """The types alone, for which nothing is read."""
    return Overview(view, types_only(_root(view, Totals(view.node))), note, failed)


def full_overview(view: View) -> Overview:
    """With statistics, from every part's record."""
    if not isinstance(view.source, Snapshot):
        return outline(view, "No statistics are stored for this data.")
    totals = Totals(view.node)
    for part in view.source.each_part():
        totals.add(part.tree, part.entry.rows, _stored_sizes())
    if not all(one.known for one in totals.descend()):
        return outline(view, "Some of its parts have no statistics.")
    return Overview(view, _root(view, totals))


def _stored_sizes() -> StoredSize:
    """For one part. Equal offsets are one array, charged to the first node that uses it."""
    charged: set[str] = set()

    def size(buffer: Buffer) -> int:
        if not isinstance(buffer, StoredArray) or buffer.record.path in charged:
            return 0
        charged.add(buffer.record.path)
        return sum(buffer.record.sizes)

    return size


def quick_overview(view: View) -> Overview:
    """As `full_overview`, but quick, and with a note in place of an error."""
    if isinstance(view.source, Snapshot) and (parts := len(view.source.state.parts)) > 1:
        nodes = sum(1 for _ in view.source.node.descend())
        if parts > _QUICK_PARTS or parts * nodes > _QUICK_NODES:
            return outline(
                view,
                f"describe() adds up the statistics of its {parts:,} parts. "
                "awkzarr.compact makes fewer parts.",
            )
    try:
        return full_overview(view)
    except (AwkzarrError, OSError) as error:
        return outline(view, f"No statistics. {type(error).__name__}: {error}", failed=True)
