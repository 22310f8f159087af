"""Some fields of a source, and the reading of its rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import awkward as ak
import numpy as np
from numpy.typing import ArrayLike

from awkzarr._nodes import columns as column_rules
from awkzarr._nodes import plan
from awkzarr._nodes.base import Layout, Node, Path, Piece, Tree
from awkzarr._nodes.columns import Columns
from awkzarr._nodes.forms import check_primitives, from_form, to_form
from awkzarr._nodes.virtual import PendingTree, build_virtual
from awkzarr._progress import SILENT, Progress
from awkzarr._ranges import Ranges
from awkzarr._read.rows import RowSelection, flat, select
from awkzarr._read.source import Computed, Source

#: From an array of rows to one boolean per row.
Where = Callable[[ak.Array], ArrayLike]
#: One field of an index, or several.
FieldKey = str | list[str]

# What `where` would need for one batch if it touched every column.
_WHERE_BYTES = 64 << 20
# The bookkeeping for a row, whatever the row holds.
_ROW_BYTES = 32
# No stored field has this name, as it is not Unicode. Keeping only it keeps empty records.
_NO_FIELD = "\ud800"


@dataclass(frozen=True)
class View:
    """What `array[prefix][order]` would be, if `array` held all of a source."""

    source: Source
    #: The paths of the columns that are read; None for all.
    kept: tuple[Path, ...] | None = None
    prefix: Path = ()
    order: tuple[str, ...] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return View, (self.source, self.kept, self.prefix, self.order)

    @cached_property
    def node(self) -> Node:
        """The stored form, less the columns left out."""
        node = self.source.node
        return node if self.kept is None else column_rules.keep(node, self.kept)

    @property
    def top(self) -> Sequence[Node]:
        """The nodes at `prefix`; several if it runs through a union."""
        return column_rules.at(self.node, self.prefix)

    @property
    def name(self) -> str:
        return self.source.name

    @cached_property
    def form(self) -> ak.forms.Form:
        check_primitives(self.node, self.name)
        if not self.prefix and self.order is None:
            return to_form(self.node)
        return self.wrap(plan.build(plan.empty(self.node))).layout.form

    def fill_values(self) -> dict[Path, Any]:
        cut, found = len(self.prefix), self.source.fill_values()
        return {path[cut:]: value for path, value in found.items() if path[:cut] == self.prefix}

    # Choosing fields.

    def keeping(self, paths: Sequence[Path]) -> "View":
        """With only some columns, given by their paths in this view."""
        wanted = [(*self.prefix, *path) for path in paths or [(_NO_FIELD,)]]
        if self.kept is not None:
            wanted = column_rules.intersect(wanted, self.kept) or wanted
        return replace(self, kept=tuple(dict.fromkeys(wanted)))

    def with_columns(self, columns: Columns | None) -> "View":
        if columns is None:
            return self
        return self.keeping(column_rules.resolve(self.top, columns, self.name))

    def paths_for(self, keys: Sequence[FieldKey]) -> tuple[list[Path], bool]:
        """The columns that field names in an index need, and whether a View can stand for them."""
        paths: list[Path] = [()]
        fields = column_rules.Fields(self.top)
        for key in keys:
            if isinstance(key, list) and any(column_rules.has_tuples(fields.at(p)) for p in paths):
                # Awkward renumbers the slots, so it must see all of them.
                return paths, False
            wanted = [
                (*path, n) for path in paths for n in ([key] if isinstance(key, str) else key)
            ]
            paths = column_rules.resolve(self.top, wanted, self.name)
        return paths, all(isinstance(key, str) for key in keys[:-1])

    def narrowed(self, keys: Sequence[FieldKey]) -> "View":
        """The view for an index of field names alone."""
        paths, simple = self.paths_for(keys)
        view = self.keeping(paths)
        if not simple:
            read = partial(_projected, view, tuple(keys))
            source, empty = self.source, read(Ranges.between(0, 0))
            size = sum(
                size for _, size in source.weights(Ranges.between(0, source.length), view.node)
            )
            node = from_form(empty.form)
            return View(Computed(self.name, node, source.length, size, source.attrs(), read))
        names = tuple(key for key in keys if isinstance(key, str))
        order = tuple(keys[-1]) if isinstance(keys[-1], list) else None
        view = replace(view, prefix=self.prefix + names, order=order)
        view.form  # noqa: B018 - Awkward refuses a field that only some members of a union have.
        return view

    # Reading.

    def tree(self, rows: Ranges, progress: Progress = SILENT) -> Tree:
        """Some rows, in memory."""
        check_primitives(self.node, self.name)
        source, cover = self.source, rows.cover()
        pieces = source.pieces(cover)
        only = pieces[0].tree if len(pieces) == 1 else None
        if only and only.node is source.node and not only.mapping and cover.count == only.length:
            reading = plan.load(self.node, only)
        else:
            reading = plan.assemble(self.node, pieces)
        tree = plan.run(reading, source.fetcher(progress))
        return tree if cover is rows else plan.take(tree, rows.within(cover))

    def virtual(self, rows: Ranges, progress: Progress = SILENT) -> Layout:
        check_primitives(self.node, self.name)
        cover = rows.cover()
        pieces = self.source.pieces(cover)
        tree = PendingTree(self.node, lambda: pieces, self.source.fetcher(progress))
        if cover is not rows:
            reordered = [Piece(tree, rows.within(cover))]
            tree = PendingTree(self.node, lambda: reordered, plan.from_memory)
        return build_virtual(tree, rows.count)

    def wrap(
        self,
        layout: Layout,
        behavior: Mapping[Any, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> ak.Array:
        """The ak.Array for a layout of `node`."""
        attrs = self.source.attrs() | dict(attrs or {})
        array = ak.Array(layout, behavior=behavior, attrs=attrs or None)
        for name in self.prefix:
            array = array[name]
        if self.order is not None:
            present = column_rules.fields_of(self.top)
            if order := [name for name in self.order if name in present]:
                array = array[order]
        return array

    def array(self, rows: Ranges, progress: Progress = SILENT) -> ak.Array:
        return self.wrap(plan.build(self.tree(rows, progress)))

    def cuts(self, rows: Ranges, size: float) -> list[int]:
        """Where to cut some ordered rows into stretches of about `size` bytes; both ends too."""
        weights = np.array([(0, 0.0), *self.source.weights(rows, self.node)])
        counts, sizes = np.cumsum(weights, axis=0).T
        sizes = sizes + counts * _ROW_BYTES
        inner = np.interp(np.arange(size, sizes[-1], size), sizes, counts).astype(np.int64)
        return sorted({0, *inner.tolist(), rows.count})

    def rows_where(
        self, rows: Ranges, judge: Callable[[Layout], ArrayLike], progress: Progress
    ) -> Ranges:
        """The rows for which a function of their virtual layout is true."""
        cover, passed = rows.cover(), []
        for first, last in pairwise(self.cuts(cover, _WHERE_BYTES)):
            batch = cover.cut(first, last)
            answer = judge(self.virtual(batch, progress))
            mask = flat(answer)
            if mask is None or mask.dtype.kind != "b" or len(mask) != batch.count:
                kind = answer.type if isinstance(answer, ak.Array) else type(answer).__name__
                raise TypeError(
                    f"where must give one boolean per row, and gave {kind} for {batch.count:,} "
                    "rows. Reduce lists with ak.any or ak.all along axis=1."
                )
            passed.append(Ranges.at(batch.indices[mask]))
        kept = Ranges.joined(passed)
        if cover is rows:
            return kept
        return Ranges.at(rows.indices[kept.rank(rows.indices + 1) > kept.rank(rows.indices)])

    def read(
        self,
        *,
        columns: Columns | None = None,
        rows: RowSelection = None,
        where: Where | None = None,
        virtual: bool = False,
        progress: bool | None = None,
        behavior: Mapping[Any, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> ak.Array | ak.Record:
        view, chosen = self.with_columns(columns), select(rows, self.source.length, self.name)
        if where is not None and not callable(where):
            raise TypeError("where must be a function of the array; pass a mask as rows=")
        with Progress(progress, "Reading") as bar:
            if where is not None:
                chosen = self.rows_where(
                    chosen, lambda a: where(self.wrap(a, behavior, attrs)), bar
                )
            layout = view.virtual(chosen) if virtual else plan.build(view.tree(chosen, bar))
        array = view.wrap(layout, behavior, attrs)
        if self.source.is_record and rows is None and where is None and not self.prefix:
            # Indexing the array would renumber the named axes, which are the record's already.
            return ak.Record(array.layout[0], behavior=behavior, attrs=dict(array.attrs) or None)
        return array


def _projected(view: View, keys: tuple[FieldKey, ...], rows: Ranges) -> Layout:
    return view.array(rows)[keys].layout
