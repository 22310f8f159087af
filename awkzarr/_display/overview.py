"""All that the views show of a dataset, gathered from its metadata where that tells."""

from dataclasses import dataclass, replace

from awkzarr._core.errors import AwkzarrError
from awkzarr._core.layout.node import Buffer
from awkzarr._core.layout.traversal import walk
from awkzarr._core.parts.buffers import StoredBuffer
from awkzarr._core.parts.bundles import ObjectCount
from awkzarr._core.progress import Progress
from awkzarr._core.read import batches
from awkzarr._core.read.view import View
from awkzarr._core.statistics.totals import StoredSize, Totals
from awkzarr._display.columns import ColumnSummary, column_of, types_only, without_stored_bytes

# A repr is often not asked for, so it adds up no more than takes about a second.
_QUICK_PARTS = 1_000
_QUICK_NODES = 60_000
_STRETCH_BYTES = 32 << 20


@dataclass(frozen=True)
class Overview:
    view: View
    root: ColumnSummary
    #: Why there are no statistics, if there are none.
    note: str | None = None
    #: Whether that is because something is wrong.
    failed: bool = False
    #: None unless `with_objects` has counted them.
    objects: ObjectCount | None = None

    @property
    def rows(self) -> int:
        return self.view.length

    @property
    def parts(self) -> int | None:
        return self.view.source.part_count if self.view.rows is None else None


def _root(view: View, totals: Totals) -> ColumnSummary:
    return column_of(totals, totals.count, prefix=view.prefix, order=view.order)


def outline(view: View, note: str | None = None, *, failed: bool = False) -> Overview:
    """The types alone, for which nothing is read."""
    return Overview(view, types_only(_root(view, Totals(view.node))), note, failed)


def outdated_rows(view: View) -> int:
    return view.source.stored_length - view.length


def full_overview(view: View) -> Overview:
    """With statistics, from every part's record."""
    if view.rows is not None:
        return outline(view, "This is a selection of rows. describe() reads them for statistics.")
    if view.source.part_count is None:
        return outline(view, "No statistics are stored for this data.")
    totals = Totals(view.node)
    for tree in view.source.stored_trees():
        totals.add(tree, tree.length, _stored_sizes())
    if not all(one.known for one in walk(totals)):
        return outline(view, "Some of its parts have no statistics.")
    root, note = _root(view, totals), None
    if outdated := outdated_rows(view):
        if root.shapes is not None:
            # A grid starts with None in every cell, and those would all still be counted.
            root = replace(root, missing=None)
        note = (
            f"The figures below still count {outdated:,} deleted or replaced "
            f"row{'s' * (outdated != 1)}. "
            "describe() gives exact ones, and awkzarr.compact stores them."
        )
    return Overview(view, root, note)


def with_objects(overview: Overview) -> Overview:
    """With the number of stored objects, unless it shows only some rows or columns."""
    if overview.parts is None or overview.view.kept is not None:
        return overview
    return replace(overview, objects=overview.view.source.object_count())


def has_exact_statistics(view: View) -> bool:
    """Whether the stored ones, if there are any, are of just its rows."""
    return view.rows is None and not outdated_rows(view)


def exact_overview(view: View) -> Overview:
    """With statistics. Where the stored ones are those of other rows too, it reads its own."""
    if has_exact_statistics(view):
        return full_overview(view)
    totals = Totals(view.node)
    with Progress(None, "Describing") as progress:
        for tree in batches.trees(view, view.all, _STRETCH_BYTES, progress):
            totals.add_in_memory(tree)
    if not all(one.known for one in walk(totals)):
        return outline(view, "Its rows share their content too often for it to be counted.")
    return Overview(view, without_stored_bytes(_root(view, totals)))


def _stored_sizes() -> StoredSize:
    """For one part. Equal offsets are one array, charged to the first node that uses it."""
    charged: set[tuple[str, int, int]] = set()

    def size(buffer: Buffer) -> int:
        if not isinstance(buffer, StoredBuffer):
            return 0
        if (place := (buffer.array.entry.path, buffer.start, buffer.length)) in charged:
            return 0
        charged.add(place)
        return buffer.stored_bytes

    return size


def quick_overview(view: View) -> Overview:
    """As `full_overview`, but quick, and with a note in place of an error."""
    if view.rows is None and (parts := view.source.part_count or 0) > 1:
        nodes = sum(1 for _ in walk(view.source.node))
        if parts > _QUICK_PARTS or parts * nodes > _QUICK_NODES:
            return outline(
                view,
                f"describe() adds up the statistics of its {parts:,} parts. "
                "awkzarr.compact makes fewer parts.",
            )
    try:
        return with_objects(full_overview(view))
    except (AwkzarrError, OSError) as error:
        return outline(view, f"No statistics. {type(error).__name__}: {error}", failed=True)
