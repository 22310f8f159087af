"""Adds and replaces fields, one part at a time."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from awkzarr._core.edit.conflicts import check_columns_unchanged
from awkzarr._core.edit.field_values import Function, NewField, field_values
from awkzarr._core.edit.successors import (
    ADD_FIELDS,
    FieldName,
    Successor,
    Unpatched,
    change_form,
    field_patch_successors,
    rewritten,
)
from awkzarr._core.errors import AwkzarrError, ConflictError, column_name
from awkzarr._core.format import column_attrs
from awkzarr._core.format.manifest import FillValues, Manifest
from awkzarr._core.layout import assembly, columns
from awkzarr._core.layout.common_form import common_form, fitted
from awkzarr._core.layout.fields import (
    Graft,
    NeedsRewrite,
    Renaming,
    check_changeable,
    runs_through_lists,
)
from awkzarr._core.layout.forms import same_form
from awkzarr._core.layout.node import PLAIN, FormMapping, Node, Path, Piece, Tree
from awkzarr._core.parts.stored_parts import StoredPart
from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.view import Behavior, View
from awkzarr._core.write.changes import NoChange, SetForm
from awkzarr._core.write.options import WriteOptions
from awkzarr._core.write.rows import Batch
from awkzarr._core.write.transaction import Transaction


class _PartRows(NamedTuple):
    """The number of a part, the dataset's rows that lie in the part, and their places in it."""

    number: int
    rows: Ranges
    inside: Ranges


class _FinishedPart(NamedTuple):
    """A part that has its new fields, and the state that those were computed from."""

    successor: Successor
    #: `base` is the dataset's state before the change, and `node` its form afterwards. `rows` has
    #: the places in the part of the rows that were neither deleted nor replaced.
    base: Manifest
    node: Node
    rows: Ranges
    #: The fill values of each new field.
    fill_values: dict[Path, FillValues]


def add_fields(
    opened: Snapshot,
    fields: Mapping[FieldName, NewField],
    options: WriteOptions,
    progress: Progress,
    message: str | None,
    *,
    replace: bool,
    behavior: Behavior | None,
) -> Snapshot:
    """Compute, store and commit new fields, one part at a time."""
    done: dict[str, _FinishedPart] = {}
    arrays = [name for name, given in fields.items() if isinstance(given, Batch)]

    def write(transaction: Transaction, snapshot: Snapshot) -> SetForm | NoChange:
        if arrays and snapshot.state.rows_token != opened.state.rows_token:
            raise ConflictError(
                f"{snapshot.name}: its rows have changed since it was opened, so the new "
                "fields may not line up. Nothing was changed; open it and compute them again."
            )
        if not fields:
            return NoChange(ADD_FIELDS)
        if snapshot.state.edits.grid:
            raise AwkzarrError(f"{snapshot.name}: cells have been assigned to. Compact it first.")
        if replace and arrays:
            check_columns_unchanged(opened, snapshot, arrays)
        # The values of a new field go beside the records that get it, which must be in whole rows.
        around = _columns_around(snapshot, fields)
        dataset = Unpatched(transaction, snapshot, lambda one: not around.isdisjoint(one.fields))
        adding = _FieldAdder(dataset, fields, progress, replace=replace, behavior=behavior)
        return adding.write(transaction, options, done)

    return change_form(opened, write, message)


def _columns_around(snapshot: Snapshot, names: Iterable[FieldName]) -> set[Path]:
    """Return the paths of the columns that new fields go inside of, at any depth."""
    top, found = columns.Fields([snapshot.node]), set[Path]()
    for name in names if snapshot.state.field_patches else ():
        # Any other name leads into another new field, or is a mistake that is reported later.
        with suppress(KeyError):
            path = columns.path_of(top, name, snapshot.name, may_be_new=True)
            found.update(path[:n] for n in range(len(path)))
    return found


class _FieldAdder:
    """One try at adding fields. It asks for the new values of one part at a time."""

    def __init__(
        self,
        dataset: Unpatched,
        fields: Mapping[FieldName, NewField],
        progress: Progress,
        *,
        replace: bool,
        behavior: Behavior | None,
    ) -> None:
        self._dataset, snapshot = dataset, dataset.snapshot
        self._snapshot, self._progress, self._replace = snapshot, progress, replace
        self._fetch, view = snapshot.fetcher(progress), View(snapshot, behavior=behavior)
        self._top = columns.Fields([snapshot.node])
        self._batch_sizes = {one.batch_size for one in fields.values() if isinstance(one, Function)}
        self._values = {
            name: field_values(given, view, column_name([name] if isinstance(name, str) else name))
            for name, given in fields.items()
        }
        #: `_paths` has each name's path, once known. `_inside_new` has the paths that lie inside an
        #: earlier new field.
        self._paths: dict[FieldName, Path] = {}
        self._inside_new: set[Path] = set()

    def _path(self, name: FieldName, node: Node) -> Path:
        """Return a new field's path, which may lead into an earlier new field of `node`."""
        if name in self._paths:
            return self._paths[name]
        top, where, earlier = self._top, self._snapshot.name, set(self._paths.values())
        try:
            path = columns.path_of(top, name, where, may_be_new=True)
            is_inside_new = any(path[:n] in earlier for n in range(len(path)))
        except KeyError:
            is_inside_new = True
        if is_inside_new:
            top = columns.Fields([node])
            path = columns.path_of(top, name, where, may_be_new=True)
            self._inside_new.add(path)
        if path in earlier:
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

    def _is_done(self, earlier: _FinishedPart, rows: Ranges, inside: Ranges) -> bool:
        """Whether an earlier try gave a part the values that this try would."""
        then, now = earlier.base, self._snapshot.state
        if not same_form(then.node, now.node) or inside.among(earlier.rows).count < inside.count:
            return False
        if then.field_patches != now.field_patches:
            # The part's rows may have other values now, although they still lie in it.
            return False
        if not self._batch_sizes:
            return True
        # A function's values may depend on every row of a batch. They still hold only after
        # appends, and not for an incomplete last batch, which the appended rows would join.
        if now.parts[: len(then.parts)] != then.parts or now.edits != then.edits:
            return False
        return now.length == then.length or all(
            size and _end(rows) <= then.length - then.length % size for size in self._batch_sizes
        )

    def _waiting(self, done: Mapping[str, _FinishedPart]) -> list[_PartRows]:
        """Return the parts that lack the fields, by their last row. Empty parts come last."""
        snapshot, found = self._snapshot, []
        bounds = snapshot.bounds.tolist()
        for number, entry in enumerate(snapshot.state.value_parts):
            if entry.name in snapshot.state.field_patches:
                continue
            rows = snapshot.rows_in(bounds[number], bounds[number + 1])
            inside = snapshot.rows.pick(rows).shifted(-bounds[number])
            if not (entry.name in done and self._is_done(done[entry.name], rows, inside)):
                found.append(_PartRows(number, rows, inside))
        return sorted(found, key=lambda share: _end(share.rows) or math.inf)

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
        if not (is_in_lists or self._dataset.is_scratch(part)):
            with suppress(NeedsRewrite):
                return grafted(stored, part.mapping, spread=False)
        return grafted(rewritten(self._snapshot, part, self._fetch), PLAIN, spread=True)

    def _written(
        self, share: _PartRows, part: StoredPart, transaction: Transaction, options: WriteOptions
    ) -> _FinishedPart:
        # Ranges cache their indices, which would then stay in memory for every part. So the work is
        # done on copies.
        rows, inside = Ranges.of(*share.rows.runs), Ranges.of(*share.inside.runs)
        snapshot, grafts = self._snapshot, self._grafts(share.number, rows)
        tree, mapping = self._onto(part, inside, grafts)
        node = self._form(grafts)
        settings = options.over(snapshot.state).settings(
            node, 3, snapshot.name, new_columns=[one.path for one in grafts]
        )
        new = transaction.write(tree, settings, self._progress)
        fills = self._new_fill_values()
        return _FinishedPart(Successor(new, mapping), snapshot.state, node, share.inside, fills)

    def write(
        self, transaction: Transaction, options: WriteOptions, done: dict[str, _FinishedPart]
    ) -> SetForm:
        """Store the successors that are still needed, and return the change.

        `done` has the successors from earlier tries, by the old part's name. The new ones are
        added.
        """
        snapshot, waiting = self._snapshot, self._waiting(done)
        firsts = [int(share.rows.runs[0][0]) for share in waiting if share.rows.count]
        for values in self._values.values():
            values.skip_to(min(firsts, default=0))
        parts = snapshot.each_part([share.number for share in waiting])
        for share, part in zip(waiting, parts, strict=True):
            done[part.name] = self._written(share, part, transaction, options)
        state = snapshot.state
        names = [one.name for one in state.value_parts if one.name not in state.field_patches]
        found = [done[name] for name in names]
        forms = [one.node for one in found] or [self._form(self._grafts(0, Ranges.between(0, 0)))]
        node, successors = self._joined([one.successor for one in found], forms)
        fills = found[0].fill_values if found else self._new_fill_values()
        attrs = column_attrs.after_renaming(
            snapshot.state.attrs, dict.fromkeys(fills), replaced=True
        )
        settings = options.remembered_after_adding(snapshot.state, node, fills.keys())
        fill_values = self._fill_values(fills)
        by_name = dict(zip(names, successors, strict=True))
        dropping = Renaming.of(dict.fromkeys(fills))
        if state.field_patches:
            encoding = options.over(state).settings(node, 3, snapshot.name)
            by_name |= field_patch_successors(transaction, snapshot, dropping, encoding)
        return self._dataset.set_form(
            ADD_FIELDS, fills, node, by_name, fill_values, attrs, settings, dropping
        )

    def _joined(
        self, successors: Sequence[Successor], forms: Sequence[Node]
    ) -> tuple[Node, list[Successor]]:
        """Join the successors' forms as appends do, since their computed types may differ."""
        blame = f"{self._snapshot.name}: the new values differ from part to part: "
        node, onward = common_form(forms, lambda _: blame, evolve=True)
        rows = [
            one.rows.moved(form, further)
            for one, form, further in zip(successors, forms, onward, strict=False)
        ]
        node = assembly.run(fitted(node, [one.mapped() for one in rows]), self._fetch)
        return node, [Successor(s.part, r.mapping) for s, r in zip(successors, rows, strict=True)]

    def _fill_values(self, of_fields: Mapping[Path, FillValues]) -> FillValues:
        found = self._snapshot.state.fill_values
        for path, new in of_fields.items():
            found = [one for one in found if one[0][: len(path)] != path]
            found += [((*path, *inside), value) for inside, value in new]
        return found

    def _new_fill_values(self) -> dict[Path, FillValues]:
        return {self._paths[name]: values.fill_values for name, values in self._values.items()}


def _end(rows: Ranges) -> int:
    """Return the number after the last of some ordered rows, or 0 if there are no rows."""
    return int(rows.runs[1][-1]) if rows.count else 0
