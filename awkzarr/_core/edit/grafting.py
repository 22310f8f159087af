"""Gives parts their new fields. This is the share of `add_fields` that a worker can do."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from awkzarr._core.edit.field_values import (
    FieldValues,
)
from awkzarr._core.edit.successors import (
    FieldName,
    rewritten,
)
from awkzarr._core.errors import column_name
from awkzarr._core.format.manifest import FillValues, PartEntry
from awkzarr._core.layout import assembly, columns
from awkzarr._core.layout.fields import (
    Graft,
    NeedsRewrite,
    Renaming,
    check_changeable,
    runs_through_lists,
)
from awkzarr._core.layout.node import PLAIN, FormMapping, Node, Path, Piece, Tree
from awkzarr._core.parts.stored_parts import StoredPart
from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.write.options import WriteOptions
from awkzarr._core.write.transaction import Transaction


class PartRows(NamedTuple):
    """The number of a part, the dataset's rows that lie in the part, and their places in it."""

    number: int
    rows: Ranges
    inside: Ranges


class Grafted(NamedTuple):
    """What the commit must know of a part's successor."""

    #: The number of the old part.
    number: int
    #: The dataset's form with this part's new fields, and the successor's mapping to that form.
    node: Node
    mapping: FormMapping
    #: The fill values of each new field.
    fill_values: dict[Path, FillValues]


def rows_of(parts: Iterable[PartRows]) -> Ranges:
    return Ranges.joined([part.rows for part in parts]).cover()


@dataclass(frozen=True)
class GraftTask:
    """A task that stores the successors of some parts."""

    snapshot: Snapshot
    #: The parts, by their last row. Empty parts come last.
    parts: Sequence[PartRows]
    values: Mapping[FieldName, FieldValues]
    options: WriteOptions
    replace: bool
    #: The parts that no commit lists, so that no successor may use their arrays: see `Unpatched`.
    scratch: Collection[PartEntry]

    def for_worker(self, parts: Sequence[PartRows]) -> "GraftTask":
        rows = {part.number: part.rows.fresh() for part in parts}
        values = {name: one.for_worker(rows) for name, one in self.values.items()}
        return GraftTask(self.snapshot, parts, values, self.options, self.replace, self.scratch)

    def __call__(
        self, transaction: Transaction, progress: Progress
    ) -> Iterator[tuple[StoredPart, Grafted]]:
        grafter, numbers = Grafter(self, progress), [part.number for part in self.parts]
        for share, part in zip(self.parts, self.snapshot.each_part(numbers), strict=True):
            yield grafter.written(share, part, transaction)


class Grafter:
    """One run of a `GraftTask`. It asks for the new values of one part at a time."""

    def __init__(self, task: GraftTask, progress: Progress) -> None:
        self._task, self._progress, rows = task, progress, rows_of(task.parts)
        self._snapshot, self._replace = task.snapshot, task.replace
        self._fetch, self._top = (
            task.snapshot.fetcher(progress),
            columns.Fields([task.snapshot.node]),
        )
        self._values = {name: one.expecting(rows) for name, one in task.values.items()}
        #: `_paths` has each name's path, once known. `_inside_new` has the paths that lie inside an
        #: earlier new field.
        self._paths: dict[FieldName, Path] = {}
        self._inside_new: set[Path] = set()

    def check_names(self) -> None:
        """Refuse the bad names that can be told without computing any values."""
        for name in self._values:
            if self._paths and self._leads_into_new(name):
                return
            self._path(name, self._snapshot.node)

    def _leads_into_new(self, name: FieldName) -> bool:
        try:
            path = columns.path_of(self._top, name, self._snapshot.name, may_be_new=True)
        except KeyError:
            return True
        return not {path[:n] for n in range(len(path))}.isdisjoint(self._paths.values())

    def _path(self, name: FieldName, node: Node) -> Path:
        """Return a new field's path, which may lead into an earlier new field of `node`."""
        if name in self._paths:
            return self._paths[name]
        where, is_inside_new = self._snapshot.name, self._leads_into_new(name)
        top = columns.Fields([node]) if is_inside_new else self._top
        path = columns.path_of(top, name, where, may_be_new=True)
        if is_inside_new:
            self._inside_new.add(path)
        if path in self._paths.values():
            raise ValueError(f"{where}: name {column_name(path)} only once")
        check_changeable(node, path, "replace" if top.at(path) else "add", where)
        if top.at(path) and not self._replace:
            problem = f"there already is a column {column_name(path)}. Pass replace=True"
            if top.at(path)[0].fields():
                inner = column_name((*path, "new"))
                problem += f" to replace all its fields, or name one inside it, as in {inner}"
            raise ValueError(f"{problem}.")
        self._paths[name] = path
        return path

    def _grafts(self, number: int, rows: Ranges) -> list[Graft]:
        node, grafts = self._snapshot.node, list[Graft]()
        for name, values in self._values.items():
            path = self._path(name, node)
            grafts.append(
                Graft(
                    node,
                    path,
                    values.of(number, rows),
                    broadcast=values.broadcast,
                    spreads_none=values.spreads_none,
                )
            )
            node = grafts[-1].form(node)
        return grafts

    def _form(self, grafts: Sequence[Graft]) -> Node:
        node = self._snapshot.node
        for graft in grafts:
            node = graft.form(node)
        return node

    def _onto(
        self, part: StoredPart, rows: Ranges, grafts: Sequence[Graft]
    ) -> tuple[Tree, FormMapping]:
        """Return a part's tree with the new fields, and its mapping to the new form."""

        def grafted(tree: Tree, mapping: FormMapping, *, spread: bool) -> tuple[Tree, FormMapping]:
            if self._replace:
                tree, mapping = Renaming.of({one.path: None for one in grafts}).tree(tree, mapping)
            for graft in grafts:
                if self._replace and graft.path in self._inside_new:
                    tree, mapping = Renaming.of({graft.path: None}).tree(tree, mapping)
                tree = assembly.run(graft.onto(Piece(tree, rows), spread=spread), self._fetch)
            return tree, mapping

        form, stored = self._snapshot.node, part.own_tree
        is_in_lists = any(runs_through_lists(form, stored.node, one.path) for one in grafts)
        if not (is_in_lists or part.entry in self._task.scratch):
            with suppress(NeedsRewrite):
                return grafted(stored, part.mapping, spread=False)
        return grafted(rewritten(self._snapshot, part, self._fetch), PLAIN, spread=True)

    def written(
        self, share: PartRows, part: StoredPart, transaction: Transaction
    ) -> tuple[StoredPart, Grafted]:
        # Ranges cache their indices, which would then stay in memory for every part. So the work is
        # done on copies.
        rows, inside = Ranges.of(*share.rows.runs), Ranges.of(*share.inside.runs)
        snapshot, grafts = self._snapshot, self._grafts(share.number, rows)
        tree, mapping = self._onto(part, inside, grafts)
        node = self._form(grafts)
        settings = self._task.options.over(snapshot.state).settings(
            node, 3, snapshot.name, new_columns=[one.path for one in grafts]
        )
        new = transaction.write(tree, settings, self._progress)
        return new, Grafted(share.number, node, mapping, self._fill_values())

    def without_parts(self) -> Grafted:
        """Return the form and the fill values for a dataset that has no part."""
        return Grafted(
            0, self._form(self._grafts(0, Ranges.between(0, 0))), PLAIN, self._fill_values()
        )

    def _fill_values(self) -> dict[Path, FillValues]:
        return {self._paths[name]: values.fill_values for name, values in self._values.items()}
