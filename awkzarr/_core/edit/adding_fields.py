"""Adds and replaces fields, one part at a time."""

import math
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from typing import NamedTuple

from awkzarr._core.edit.conflicts import check_columns_unchanged
from awkzarr._core.edit.field_values import FromFunction, Function, NewField, field_values
from awkzarr._core.edit.grafting import Grafted, Grafter, GraftTask, PartRows, rows_of
from awkzarr._core.edit.shared_batches import compute_ahead
from awkzarr._core.edit.successors import (
    ADD_FIELDS,
    FieldName,
    Successor,
    Unpatched,
    change_form,
    field_patch_successors,
)
from awkzarr._core.errors import AwkzarrError, ConflictError, column_name
from awkzarr._core.format import column_attrs
from awkzarr._core.format.manifest import FillValues, Manifest
from awkzarr._core.layout import assembly, columns
from awkzarr._core.layout.common_form import common_form, fitted
from awkzarr._core.layout.fields import (
    Renaming,
)
from awkzarr._core.layout.forms import same_form
from awkzarr._core.layout.node import Node, Path
from awkzarr._core.parts.stored_parts import StoredPart
from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.view import Behavior, View
from awkzarr._core.write.changes import NoChange, SetForm
from awkzarr._core.write.options import WriteOptions
from awkzarr._core.write.rows import Batch
from awkzarr._core.write.transaction import Transaction
from awkzarr._core.write.workers import Workers, grouped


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
    executor: Executor | None,
) -> Snapshot:
    """Compute, store and commit new fields, one part at a time."""
    done: dict[str, _FinishedPart] = {}
    arrays = [name for name, given in fields.items() if isinstance(given, Batch)]
    functions = [given for given in fields.values() if isinstance(given, Function)]
    if executor is not None and any(one.batch_size is None for one in functions):
        raise TypeError(
            "with executor=, a function cannot get all rows at once. If it treats each row by "
            "itself, pass batch_size=, such as batch_size=100_000. Otherwise leave out executor=."
        )

    def write(transaction: Transaction, snapshot: Snapshot) -> SetForm | NoChange:
        workers = Workers(transaction, progress, executor)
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
        adding = _FieldAdder(dataset, fields, workers, replace=replace, behavior=behavior)
        return adding.write(options, done)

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
    """One try at adding fields: has the parts written, and joins their types."""

    def __init__(
        self,
        dataset: Unpatched,
        fields: Mapping[FieldName, NewField],
        workers: Workers,
        *,
        replace: bool,
        behavior: Behavior | None,
    ) -> None:
        self._dataset, snapshot = dataset, dataset.snapshot
        self._snapshot, self._workers, self._replace = snapshot, workers, replace
        self._fetch = snapshot.fetcher(workers.progress)
        self._batch_sizes = {one.batch_size for one in fields.values() if isinstance(one, Function)}
        # Only functions need the behavior, which may be impossible to send to a worker.
        view = View(snapshot, behavior=behavior if self._batch_sizes else None)
        self._values = {
            name: field_values(given, view, column_name([name] if isinstance(name, str) else name))
            for name, given in fields.items()
        }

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

    def _waiting(self, done: Mapping[str, _FinishedPart]) -> list[PartRows]:
        """Return the parts that lack the fields, by their last row. Empty parts come last."""
        snapshot, found = self._snapshot, []
        bounds = snapshot.bounds.tolist()
        for number, entry in enumerate(snapshot.state.value_parts):
            if entry.name in snapshot.state.field_patches:
                continue
            rows = snapshot.rows_in(bounds[number], bounds[number + 1])
            inside = snapshot.rows.pick(rows).shifted(-bounds[number])
            if not (entry.name in done and self._is_done(done[entry.name], rows, inside)):
                found.append(PartRows(number, rows, inside))
        return sorted(found, key=lambda share: _end(share.rows) or math.inf)

    def _for_workers(self, whole: GraftTask) -> list[GraftTask]:
        """Split the task for all parts, after computing the values that workers would share."""
        filled = [part for part in whole.parts if part.rows.count]
        groups = grouped(filled) or [[]]
        # An empty part takes its type from the values of the part before it.
        groups[-1] = [*groups[-1], *whole.parts[len(filled) :]]
        functions = [one for one in self._values.values() if isinstance(one, FromFunction)]
        compute_ahead(self._workers, self._snapshot, functions, list(map(rows_of, groups)))
        return [whole.for_worker(parts) for parts in groups if parts]

    def write(self, options: WriteOptions, done: dict[str, _FinishedPart]) -> SetForm:
        """Store the successors that are still needed, and return the change.

        `done` has the successors from earlier tries, by the old part's name. The new ones are
        added.
        """
        snapshot, state, workers = self._snapshot, self._snapshot.state, self._workers
        waiting = self._waiting(done)
        scratch = set(state.value_parts).difference(self._dataset.base.value_parts)
        inside = {part.number: part.inside for part in waiting}

        def take(part: StoredPart, new: Grafted) -> None:
            done[state.value_parts[new.number].name] = _FinishedPart(
                Successor(part, new.mapping), state, new.node, inside[new.number], new.fill_values
            )

        whole = GraftTask(snapshot, waiting, self._values, options, self._replace, scratch)
        (grafter := Grafter(whole, workers.progress)).check_names()
        workers.run(snapshot, self._for_workers(whole) if workers.executor else [whole], take)
        names = [one.name for one in state.value_parts if one.name not in state.field_patches]
        found = [done[name] for name in names]
        first = found[0] if found else grafter.without_parts()
        forms, fills = [one.node for one in found] or [first.node], first.fill_values
        node, successors = self._joined([one.successor for one in found], forms)
        attrs = column_attrs.after_renaming(
            snapshot.state.attrs, dict.fromkeys(fills), replaced=True
        )
        settings = options.remembered_after_adding(snapshot.state, node, fills.keys())
        fill_values = self._fill_values(fills)
        by_name = dict(zip(names, successors, strict=True))
        dropping = Renaming.of(dict.fromkeys(fills))
        if state.field_patches:
            encoding = options.over(state).settings(node, 3, snapshot.name)
            by_name |= field_patch_successors(workers.transaction, snapshot, dropping, encoding)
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


def _end(rows: Ranges) -> int:
    """Return the number after the last of some ordered rows, or 0 if there are no rows."""
    return int(rows.runs[1][-1]) if rows.count else 0
