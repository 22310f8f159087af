"""The rows and columns that the options choose from one input, whatever its format."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import awkward as ak

from awkzarr._adapters.exploding import exploded
from awkzarr._convert import FileError, ReadError
from awkzarr._convert.columns import (
    Group,
    MissingColumns,
    chosen_paths,
    nested,
    nested_path,
    with_additions,
)
from awkzarr._convert.flags import flag
from awkzarr._convert.input_file import InputFile
from awkzarr._convert.zarr_store import StoreInput
from awkzarr._core.errors import quoted
from awkzarr._core.filter import Condition, Expr
from awkzarr._core.format import column_attrs
from awkzarr._core.layout import assembly, forms
from awkzarr._core.layout.columns import all_paths, at, fields_of, intersect, keep
from awkzarr._core.layout.indexed import only_used_categories
from awkzarr._core.layout.item_masks import cut_form
from awkzarr._core.layout.node import Node, Piece, Tree
from awkzarr._core.layout.node import Path as ColumnPath
from awkzarr._core.layout.row_source import Sequential
from awkzarr._core.progress import Progress
from awkzarr._core.read.item_cuts import ItemCuts, Items


class Selection(Sequential):
    """One input with its missing columns added, and then its rows, items and columns chosen.

    `node` and `batches` have the columns before `--nest` and `--explode`. `length` counts rows
    before `--where`.
    """

    def __init__(
        self,
        file: InputFile,
        rules: MissingColumns,
        *,
        patterns: Sequence[str],
        shared: list[ColumnPath] | None,
        where: str | Expr | None,
        items: Items | None,
        skip_unreadable: bool,
    ) -> None:
        """`patterns` choose the columns, unless `shared` is given.

        `shared` has the columns that were chosen among all inputs. The file may lack some of them.
        """
        self.file, self.name, self.length, self._where = file, file.name, file.length, where
        self._additions, node = rules.additions(file.node, file.name), file.node
        if self._additions:
            empty = file.form_of(None).length_zero_array()
            node = forms.from_form(with_additions(empty, self._additions).form)
        #: The chosen columns; None stands for all.
        self._paths = shared
        if patterns and shared is None:
            self._paths = chosen_paths([node], patterns, file.name)
        self._filter = None if self._where is None else _FileFilter(self._where, node, file.name)
        self._items = items
        self._cuts = None if items is None else ItemCuts(items, node, (), file.name)
        #: Why each chosen column that is left out cannot be read.
        self.skipped: dict[str, str] = {}
        self._leave_out_unreadable(fields_of([node]), skip=skip_unreadable)
        if self._cuts:
            chosen = node if self._paths is None else keep(node, self._paths)
            self._cuts.refuse_parallel_lists(chosen, self._trees)
            node = cut_form(node, self._cuts.places)
        self.node = node if self._paths is None else keep(node, self._paths)
        self._attrs = column_attrs.narrowed(
            file.attrs(),
            self.node,
            has_all_rows=self._where is None and items is None,
            has_all_columns=self._paths is None,
        )
        #: What `--nest` makes of the columns, by prefix. It is decided for all inputs together.
        self.groups: Mapping[str, Group] = {}
        #: The patterns of `--explode`, which name the columns as `--nest` leaves them.
        self.explode: Sequence[str] = ()
        #: Whether reading the rows has raised a `ReadError`.
        self.has_failed = False
        #: How many rows the latest call of `output_batches` has given.
        self.rows_copied = 0

    def _leave_out_unreadable(self, names: Collection[str], *, skip: bool) -> None:
        """Raise if a needed column is unreadable, unless `skip` allows leaving it out."""
        file, paths = self.file, self._paths or [(name,) for name in names]
        filtered = self._filtered_columns()
        chosen = {path[0] for path in paths if path} | filtered if names else {""}
        lost = {name: why for name, why in file.unreadable.items() if name in chosen}
        if lost and (not skip or filtered & lost.keys() or chosen <= lost.keys()):
            reasons = "; ".join(f"the column {quoted(name)} ({why})" for name, why in lost.items())
            ways = f"{flag('--columns')} or {flag('--skip-unreadable')}"
            advice = "" if skip else f" Leave them out with {ways}."
            raise FileError(f"{file.name}: cannot read {reasons}.{advice}")
        if lost:
            self.skipped, self._paths = lost, [path for path in paths if path[0] not in lost]

    def _judged_paths(self) -> list[ColumnPath]:
        """Return the columns that `--where` and `--items` name."""
        paths = [*self._filter.paths] if self._filter else []
        if self._cuts:
            paths += [*self._cuts.paths, *(place.path for place in self._cuts.places)]
        return paths

    def _filtered_columns(self) -> set[str]:
        return {path[0] for path in self._judged_paths() if path}

    def _trees(self, node: Node) -> Iterator[Tree]:
        """Yield all the file's rows, with at least the columns of a form."""
        for batch in self.file.batches(self._needed(_leaf_paths(node))):
            yield forms.split(with_additions(batch.layout, self._additions))

    def columns_to_read(self) -> list[str]:
        """Return the file's top-level columns that are chosen, or that the filter uses."""
        names = fields_of([self.file.node])
        chosen = {path[0] for path in self._paths or () if path} or set(names)
        chosen |= self._filtered_columns()
        return [name for name in names if name in chosen]

    def fill_values(self) -> dict[ColumnPath, Any]:
        """Return the fill values of the chosen columns, by the columns' paths in the output."""
        found = {
            nested_path(path, self.groups): value
            for path, value in self.file.fill_values().items()
            if self._paths is None or path in intersect([path], self._paths)
        }
        if not (found and self.explode):
            return found
        # The fields of exploded lists lose the first names of their paths.
        lines = self.output_form()
        tails = {
            path: [path[i:] for i in range(len(path)) if at(lines, path[i:])] for path in found
        }
        return {tails[path][0]: value for path, value in found.items() if tails[path]}

    def output_form(self) -> Node:
        """Return the form of `output_batches`."""
        empty = forms.to_form(self.node).length_zero_array()
        return forms.from_form(self._reshaped(empty).layout.form)

    def _reshaped(self, layout: ak.contents.Content) -> ak.Array:
        rows = ak.Array(nested(layout, self.groups) if self.groups else layout, attrs=self._attrs)
        if not self.explode:
            return rows
        paths: Sequence[str | ColumnPath] = self.explode
        if rows.fields:
            paths = chosen_paths([forms.from_form(rows.layout.form)], self.explode, self.name)
        return exploded(rows, paths, self.name)

    def batches(self, columns: Sequence[ColumnPath] | None = None) -> Iterator[ak.Array]:
        return (batch for batch, _ in self._read(self._paths if columns is None else columns))

    def output_batches(self, progress: Progress) -> Iterator[ak.Array]:
        """Yield the rows as the output gets them: nested or exploded, and with their attrs."""
        self.rows_copied = 0
        for batch, gone_through in self._read(self._paths):
            yield (rows := self._reshaped(batch.layout))
            self.rows_copied += len(rows)
            progress.advance(gone_through)

    def _read(self, paths: Sequence[ColumnPath] | None) -> Iterator[tuple[ak.Array, int]]:
        """Yield each batch with the number of the file's rows that were gone through for it."""
        file, additions, row_filter = self.file, self._additions, self._filter
        if isinstance(file, StoreInput) and not additions:
            # A store applies the filter itself, and can skip rows by its statistics.
            yield from file.filtered(paths, self._where, self._items)
            return
        try:
            for batch in file.batches(
                None if paths is None else self._needed([*paths, *self._judged_paths()])
            ):
                rows = ak.Array(with_additions(batch.layout, additions))
                rows = row_filter(rows) if row_filter else rows
                rows = self._cut(rows)
                yield rows if paths is None else _narrowed(rows, paths), len(batch)
        except ReadError:
            self.has_failed = True
            raise

    def _cut(self, batch: ak.Array) -> ak.Array:
        """Apply `--items` to a batch, whose form may have fewer columns than the file's."""
        if self._items is None:
            return batch
        return ItemCuts(self._items, forms.from_form(batch.layout.form), (), self.name).applied(
            batch
        )

    def _needed(self, paths: Sequence[ColumnPath]) -> list[ColumnPath]:
        """Return the file's columns that must be read for some columns, with `--missing`."""
        siblings = [(*one.path[:-1], one.like) for one in self._additions if one.like]
        # A record to which `--missing` adds a field must be read, if only for its length.
        parents = [one.path[:-1] for one in self._additions if one.path[:-1]]
        return [*paths, *siblings, *parents]


class _FileFilter:
    """`--where` for the batches of a file. A batch may have fewer columns than the file."""

    def __init__(self, text: str | Expr, node: Node, name: str) -> None:
        self._text, self._name, self._node = text, name, node
        self._condition = Condition(text, self._node, (), name)
        self.paths = self._condition.paths

    def __call__(self, batch: ak.Array) -> ak.Array:
        """Return the rows that pass, without the categories that only the other rows use."""
        tree = forms.split(batch.layout)
        if not forms.same_form(tree.node, self._node):
            self._node, self._condition = (
                tree.node,
                Condition(self._text, tree.node, (), self._name),
            )
        rows = self._condition.passing(
            tree.all().rows,
            lambda node, some: [assembly.run(assembly.assemble(node, [Piece(tree, some)]))],
        )
        return ak.Array(assembly.build(only_used_categories(assembly.take(tree, rows))))


def _leaf_paths(node: Node) -> list[ColumnPath]:
    return [path for path in all_paths([node]) if not fields_of(at(node, path))]


def _narrowed(batch: ak.Array, paths: Sequence[ColumnPath]) -> ak.Array:
    """Return only some columns of a batch, in the form that `from_zarr(columns=...)` gives."""
    tree = forms.split(batch.layout)
    return ak.Array(assembly.build(assembly.run(assembly.load(keep(tree.node, paths), tree))))
