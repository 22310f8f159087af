"""`View`: some columns and rows of a source, and how they are read into an array."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._core.errors import AwkzarrError
from awkzarr._core.format import column_attrs
from awkzarr._core.layout import assembly
from awkzarr._core.layout.assembly import reordered
from awkzarr._core.layout.columns import (
    NO_FIELD,
    Columns,
    Fields,
    at,
    fields_of,
    has_tuples,
    intersect,
    keep,
    resolve,
    unknown_column,
)
from awkzarr._core.layout.forms import check_primitives, from_form, to_form
from awkzarr._core.layout.hidden_values import cleared
from awkzarr._core.layout.indexed import has_unordered_categories, only_used_categories
from awkzarr._core.layout.node import Layout, Node, Path, Piece, Route, Tree
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.row_source import RandomAccess
from awkzarr._core.layout.traversal import rebuilt_at, walk_paths
from awkzarr._core.layout.union_mapping import nbytes
from awkzarr._core.layout.virtual import PendingTree, build_virtual
from awkzarr._core.progress import SILENT, Progress
from awkzarr._core.ranges import Ints, Ranges
from awkzarr._core.read.source import Computed, Source, Weight
from awkzarr._core.threads import cached_property

#: An item of an index that names fields, as in `ds["x"]` or `ds[["x", "y"]]`.
FieldKey = str | list[str]
Behavior = Mapping[Any, Any]

# The memory that a read spends on keeping track of each row, whatever the row holds.
_ROW_BYTES = 32


@dataclass(frozen=True, eq=False)
class View:
    """What `array[rows][prefix][order]` would be, if `array` held all of a source.

    The methods take rows by their numbers in that result.
    """

    source: Source
    #: The paths of the columns that are read; None for all.
    kept: tuple[Path, ...] | None = None
    #: The fields that were indexed by name: `("a", "b")` for `ds["a"]["b"]`.
    prefix: Path = ()
    #: The names in a list that ends the index, in order: `("y", "x")` for `ds[["y", "x"]]`.
    order: tuple[str, ...] | None = None
    #: The stored position of each row, or None for all the source's rows in their order.
    rows: Ranges | None = None
    behavior: Behavior | None = None
    #: Whether the rows were chosen with `rows=`, `where=` or `items=`, even if that kept all.
    is_selection: bool = False
    #: The view that `source` is computed from, row for row, if there is such a view.
    origin: "View | None" = None
    #: Whether a filter will leave out some of the rows while they are being read.
    is_filtered: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        return View, tuple(getattr(self, one.name) for one in fields(self))

    @property
    def length(self) -> int:
        return self.source.length if self.rows is None else self.rows.count

    @property
    def all(self) -> Ranges:
        return Ranges.between(0, self.length)

    @cached_property
    def node(self) -> Node:
        """The source's form, without the columns that the view leaves out."""
        node = self.source.node
        return node if self.kept is None else keep(node, self.kept)

    @cached_property
    def _narrowed_records(self) -> list[tuple[Route, Layout]]:
        """The named records that have lost fields, each as its route and a layout of no rows."""
        return [
            (route, assembly.build(assembly.empty(node)))
            for node, _, route in (() if self.kept is None else walk_paths(self.node))
            if "__record__" in node.parameters and isinstance(node, Record) and node.partial
        ]

    @property
    def top(self) -> Sequence[Node]:
        """The nodes at `prefix`. There are several if the prefix runs through a union."""
        return at(self.node, self.prefix)

    @property
    def name(self) -> str:
        return self.source.name

    @cached_property
    def form(self) -> ak.forms.Form:
        check_primitives(self.node, self.name)
        if not self.prefix and self.order is None and not self._narrowed_records:
            return to_form(self.node)
        return self.wrap(assembly.build(assembly.empty(self.node))).layout.form

    @property
    def cut_source(self) -> Source | None:
        """The source that cuts the view's lists, or None if the view has no `items=`."""
        if self.source.uncut is not self.source:
            return self.source
        return None if self.origin is None else self.origin.cut_source

    @cached_property
    def leaves_out_rows(self) -> bool:
        """Whether the view lacks some stored rows or items: unselected, deleted or replaced."""
        if self.is_filtered or self.cut_source or (self.origin and self.origin.leaves_out_rows):
            return True
        stored = self.source.stored_length
        return self.length < stored or self.located(self.all).cover().count < stored

    @cached_property
    def drops_categories(self) -> bool:
        """Whether reads and copies keep only the unordered categories that their rows use.

        Any other category may be the value of a row that the view leaves out.
        """
        return self.leaves_out_rows and has_unordered_categories(self.node)

    def attrs(self) -> dict[str, Any]:
        """Return the source's attrs, without what they say of values that the view leaves out."""
        attrs = self.source.attrs()
        if not attrs or column_attrs.NARROWED_KEYS.isdisjoint(attrs):
            return attrs
        return column_attrs.narrowed(
            attrs,
            self.node,
            has_all_rows=not self.leaves_out_rows,
            has_all_columns=self.kept is None,
        )

    def fill_values(self) -> dict[Path, Any]:
        cut, found = len(self.prefix), self.source.fill_values()
        kept = Fields([self.node])
        return {
            path[cut:]: value
            for path, value in found.items()
            if path[:cut] == self.prefix and kept.at(path)
        }

    def latest(self) -> "View":
        """Return a view of the same columns, with all the rows that the source has now."""
        if self.rows is not None or self.is_selection or self.origin is not None:
            raise AwkzarrError(
                f"{self.name}: a selection belongs to one version. Call latest() on the whole "
                "Dataset, and select from its result."
            )
        view = replace(self, source=self.source.latest())
        then, now = Fields([self.source.node]), Fields([view.source.node])
        for path in self.kept or ():
            if then.at(path) and not now.at(path):
                raise unknown_column(now.nodes, ".".join(path), self.name)
        return view

    # Choosing fields.

    def keeping(self, paths: Sequence[Path]) -> "View":
        """Return a view of only some columns, given by their paths in this view."""
        wanted = [(*self.prefix, *path) for path in paths or [(NO_FIELD,)]]
        if self.kept is not None:
            wanted = intersect(wanted, self.kept) or wanted
        return replace(self, kept=tuple(dict.fromkeys(wanted)))

    def with_columns(self, columns: Columns | None) -> "View":
        if columns is None:
            return self
        return self.keeping(resolve(self.top, columns, self.name))

    def paths_for(self, keys: Sequence[FieldKey]) -> tuple[list[Path], bool]:
        """Return the columns that an index's field names need, and whether the index is simple.

        A simple index can be expressed with `prefix` and `order`.
        """
        paths: list[Path] = [()]
        below = Fields(self.top)
        for key in keys:
            if isinstance(key, list) and any(has_tuples(below.at(p)) for p in paths):
                # Read the whole tuple: Awkward renumbers the slots that a list of names picks.
                return paths, False
            wanted = [
                (*path, n) for path in paths for n in ([key] if isinstance(key, str) else key)
            ]
            for path in wanted:
                if not below.at(path):
                    name = ".".join(path)
                    raise unknown_column(self.top, name, self.name, in_index=True)
            paths = wanted
        return paths, all(isinstance(key, str) for key in keys[:-1])

    def narrowed(self, keys: Sequence[FieldKey]) -> "View":
        """Return the view for an index that has only field names."""
        paths, simple = self.paths_for(keys)
        view = self.keeping(paths)
        if not simple:
            source = Computed(_Projection(view, tuple(keys)))
            return View(source, behavior=self.behavior, is_selection=self.is_selection, origin=self)
        names = tuple(key for key in keys if isinstance(key, str))
        order = tuple(keys[-1]) if isinstance(keys[-1], list) else None
        view = replace(view, prefix=self.prefix + names, order=order)
        view.form  # noqa: B018 - Awkward refuses a field that only some members of a union have.
        return view

    # Choosing rows.

    def located(self, rows: Ranges) -> Ranges:
        """Return the stored positions of some of the view's rows."""
        own = self.source.rows if self.rows is None else self.rows
        return own.fresh() if (found := own.pick(rows)) is own else found

    @property
    def in_dataset(self) -> "View":
        """A view of the same rows, with all the columns and items that their dataset has."""
        if self.origin is None:
            return View(self.source.uncut, rows=self.rows)
        return self.origin.in_dataset.with_rows(self.located(self.all))

    def with_rows(self, rows: Ranges) -> "View":
        if rows.span == (0, self.length) and not self.source.is_record:
            return self
        return self.at_stored(self.located(rows))

    def selecting(self, rows: Ranges) -> "View":
        """Return a view of rows that the user has chosen, which is marked as a selection."""
        view = replace(self.with_rows(rows), is_selection=True)
        vars(view)["node"] = self.node
        return view

    def at_stored(self, positions: Ranges) -> "View":
        """Return a view of the same columns, with the rows at some stored positions."""
        view = replace(self, rows=positions.fresh())
        # As the fields are the same, a wide form need not be pruned again.
        vars(view)["node"] = self.node
        return view

    def weights(self, rows: Ranges, node: Node | None = None) -> list[Weight]:
        """Estimate the memory of some rows, part by part, in the view's form or in `node`."""
        stored, node = self.located(rows), self.node if node is None else node
        found = self.source.weights(stored.cover(), node, partial(nbytes, node, categories=False))
        if stored.ordered:
            return found
        average = sum(one.nbytes for one in found) / stored.cover().count
        return [Weight(rows.count, rows.count * average)]

    def nbytes(self, rows: Ranges) -> float:
        """Estimate the memory that a read of some rows takes."""
        return sum(one.nbytes + one.rows * _ROW_BYTES for one in self.weights(rows))

    def cuts(self, rows: Ranges, size: float, node: Node | None = None) -> list[int]:
        """Return where to cut `rows` into stretches of about `size` bytes, both ends included."""
        counts, sizes = np.cumsum(np.array([(0, 0.0), *self.weights(rows, node)]), axis=0).T
        sizes = sizes + counts * _ROW_BYTES
        inner = np.interp(np.arange(size, sizes[-1], size), sizes, counts).astype(np.int64)
        return sorted({0, *inner.tolist(), rows.count})

    # Reading.

    def piece(self, rows: Ranges, fetch: assembly.Fetch, node: Node | None = None) -> Piece:
        """Read some rows into a tree that has each row once, in stored order.

        The piece's `rows` pick the rows from that tree in the order that was asked for.
        """
        node, source, stored = self.node if node is None else node, self.source, self.located(rows)
        check_primitives(node, self.name)
        cover = stored.cover()
        pieces = source.pieces(cover)
        only = pieces[0].tree if len(pieces) == 1 else None
        is_whole = only and only.node is source.node and cover.count == only.length
        if only and is_whole and not (only.mapping or only.is_spliced):
            reading = assembly.load(node, only)
        else:
            reading = assembly.assemble(node, pieces)
        return Piece(assembly.run(reading, fetch), stored.within(cover))

    def tree(self, rows: Ranges, progress: Progress = SILENT) -> Tree:
        """Read some rows into a tree in memory, in the order that is asked for."""
        piece = self.piece(rows, self.source.fetcher(progress))
        # Another tool's buffers may be shared or read-only, so they are not reordered in place.
        is_moved = self.source.part_count is not None and not piece.rows.span
        return reordered(piece) if is_moved else in_order(piece)

    def unread(
        self, rows: Ranges, fetch: assembly.Fetch | None = None
    ) -> tuple[list[Piece], assembly.Fetch]:
        """Return the pieces that make some rows, still unread, and the function that reads them."""
        check_primitives(self.node, self.name)
        stored = self.located(rows)
        cover = stored.cover()
        pieces, fetch = self.source.pieces(cover), fetch or self.source.fetcher(SILENT)
        if cover is stored:
            return pieces, fetch
        ordered = PendingTree(self.node, lambda: pieces, fetch)
        return [Piece(ordered, stored.within(cover))], assembly.from_memory

    def virtual(self, rows: Ranges, fetch: assembly.Fetch | None = None) -> Layout:
        """Return a layout of some rows whose buffers are read when they are first used."""
        pieces, fetch = self.unread(rows, fetch)
        tree = PendingTree(self.node, lambda: pieces, fetch, self.drops_categories)
        return build_virtual(tree, rows.count)

    def layout(self, tree: Tree) -> Layout:
        """Build the layout of rows that were read, without the categories of left-out rows."""
        return assembly.build(only_used_categories(tree) if self.drops_categories else tree)

    def exported(self, tree: Tree) -> ak.Array:
        """Return rows that were read as an array for another format, without hidden values.

        A store may hold values that no read shows, such as those under a mask with `pack=False`.
        """
        return self.wrap(self.layout(cleared(tree)))

    def wrap(
        self,
        layout: Layout,
        behavior: Behavior | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> ak.Array:
        """Make the ak.Array for a layout of `node`, adding `behavior` and `attrs` to the view's."""
        attrs = self.attrs() | dict(attrs or {})
        if self.behavior is not None:
            behavior = {**self.behavior, **behavior} if behavior else self.behavior
        for route, sample in self._narrowed_records:
            if _is_refused(sample, behavior):
                layout = rebuilt_at(layout, route, lambda a: a.with_parameter("__record__", None))
        array = ak.Array(layout, behavior=behavior, attrs=attrs or None)
        for name in self.prefix:
            array = array[name]
        if self.order is not None:
            present = fields_of(self.top)
            if order := [name for name in self.order if name in present]:
                array = array[order]
        return array

    def array(self, rows: Ranges, progress: Progress = SILENT) -> ak.Array:
        return self.wrap(assembly.build(self.tree(rows, progress)))


def _is_refused(records: Layout, behavior: Behavior | None) -> bool:
    """Whether a behavior refuses named records, as vector does a "Momentum4D" with only `pt`."""
    try:
        ak.Array(records, behavior=behavior)
    except Exception:
        # A behavior's `__awkward_validation__` refuses by raising, with any class.
        return True
    return False


def in_order(piece: Piece) -> Tree:
    """Return the rows of a piece from `View.piece` as a tree, in the order that was asked for."""
    tree, rows, _ = piece
    return tree if rows.count == tree.length and rows.span else assembly.take(tree, rows)


class _Projection(RandomAccess):
    """The rows of `view[keys]`, for field names that awkward must apply after each read."""

    def __init__(self, view: View, keys: tuple[FieldKey, ...]) -> None:
        self._view, self.keys = view, keys
        self.name, self.length, self._attrs = view.name, view.length, view.attrs()
        self.node = from_form(self.read(Ranges.between(0, 0)).form)
        self.nbytes = sum(weight.nbytes for weight in view.weights(view.all))

    def read(self, rows: Ranges, *window: Ints) -> Layout:
        return self._view.array(rows)[self.keys].layout
