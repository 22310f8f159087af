"""Adds and replaces fields, writing only their values."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from awkzarr._chunks.parts import StoredPart
from awkzarr._errors import AwkzarrError, ConflictError, column_name
from awkzarr._format.manifest import FillValues
from awkzarr._maintain.field_values import FieldValues, NewField
from awkzarr._maintain.successors import FieldName, Successor, change_form, set_form
from awkzarr._nodes import columns, plan
from awkzarr._nodes.base import PLAIN, FormMapping, Node, Path, Piece, Tree
from awkzarr._nodes.common_form import common_form
from awkzarr._nodes.fitting import fitted
from awkzarr._nodes.forms import split
from awkzarr._nodes.graft import Graft, NeedsRewrite
from awkzarr._nodes.renaming import Renaming
from awkzarr._progress import Progress
from awkzarr._ranges import Ranges
from awkzarr._read.snapshot import Snapshot
from awkzarr._read.view import Behavior, View
from awkzarr._write.batch import Batch
from awkzarr._write.changes import SetForm
from awkzarr._write.joining import MappedRows
from awkzarr._write.options import WriteOptions
from awkzarr._write.transaction import Transaction


def _path(node: Node, name: FieldName, where: str) -> Path:
    """The path of a new field; in a string, what comes before the last dot is its parent."""
    if isinstance(name, str):
        parent, dot, last = name.rpartition(".")
        found = columns.resolve([node], parent, where) if dot else [()]
    elif isinstance(name, tuple) and name and all(isinstance(one, str) for one in name):
        found, last = columns.resolve([node], [name[:-1]], where), name[-1]
    else:
        raise TypeError(f"a field's name must be a string or a tuple of strings, not {name!r}")
    if len(found) > 1:
        raise ValueError(f"{where}: {name!r} names several places; add one field to each")
    return (*found[0], last)


def add_fields(
    opened: Snapshot,
    fields: Mapping[FieldName, NewField],
    options: WriteOptions,
    progress: Progress,
    *,
    replace: bool,
    behavior: Behavior | None,
) -> Snapshot:
    def write(transaction: Transaction, snapshot: Snapshot) -> SetForm | None:
        has_arrays = any(isinstance(one, Batch) for one in fields.values())
        if has_arrays and snapshot.state.rows_token != opened.state.rows_token:
            raise ConflictError(
                f"{snapshot.name}: its rows have changed since it was opened, so the new "
                "fields may not line up. Nothing was changed; open it and compute them again."
            )
        if not fields:
            return None
        if snapshot.state.edits.grid:
            raise AwkzarrError(f"{snapshot.name}: cells have been assigned to. Compact it first.")
        adding = _Adding(snapshot, fields, progress, replace=replace, behavior=behavior)
        return adding.write(transaction, options)

    return change_form(opened, write)


class _Adding:
    """One try at adding fields. It holds the new values of one part at a time."""

    def __init__(
        self,
        snapshot: Snapshot,
        fields: Mapping[FieldName, NewField],
        progress: Progress,
        *,
        replace: bool,
        behavior: Behavior | None,
    ) -> None:
        self._snapshot, self._progress, self._replace = snapshot, progress, replace
        self._fetch, view = snapshot.fetcher(progress), View(snapshot, behavior=behavior)
        self._values = {
            name: FieldValues(given, view, column_name([name] if isinstance(name, str) else name))
            for name, given in fields.items()
        }

    def _grafts(self, rows: Ranges) -> list[Graft]:
        node, where, grafts = self._snapshot.node, self._snapshot.name, list[Graft]()
        for name, values in self._values.items():
            path = _path(node, name, where)
            grafts.append(Graft(node, path, values.of(rows), broadcast=values.broadcast))
            if not self._replace and columns.at(node, path):
                raise ValueError(
                    f"there already is a column {column_name(path)}. Pass replace=True."
                )
            node = grafts[-1].form(node)
        return grafts

    def _form(self, grafts: Sequence[Graft]) -> Node:
        node = self._snapshot.node
        for graft in grafts:
            node = graft.form(node)
        return node

    def _parts(self) -> Iterator[tuple[int, StoredPart, Ranges]]:
        """Each part with its number and the dataset's rows in it. Those without any come last."""
        snapshot, unused = self._snapshot, []
        bounds = snapshot.bounds.tolist()
        for number, part in enumerate(snapshot.each_part()):
            if (rows := snapshot.rows_in(bounds[number], bounds[number + 1])).count:
                yield number, part, rows
            else:
                unused.append((number, part, rows))
        yield from unused

    def _onto(
        self, part: StoredPart, rows: Ranges, grafts: Sequence[Graft]
    ) -> tuple[Tree, FormMapping]:
        def grafted(tree: Tree, mapping: FormMapping, *, spread: bool) -> tuple[Tree, FormMapping]:
            for graft in grafts:
                if self._replace:
                    tree, mapping = Renaming.of({graft.path: None}).tree(tree, mapping)
                tree = plan.run(graft.onto(Piece(tree, rows), spread=spread), self._fetch)
            return tree, mapping

        with suppress(NeedsRewrite):
            return grafted(part.own_tree, part.mapping, spread=False)
        # In the dataset's form, and with content of its own for each row.
        whole = plan.assemble(self._snapshot.node, [part.tree.all()._replace(spread=True)])
        # Splitting its layout picks up any index that had to be widened.
        return grafted(split(plan.build(plan.run(whole, self._fetch))), PLAIN, spread=True)

    def write(self, transaction: Transaction, options: WriteOptions) -> SetForm:
        snapshot, found = self._snapshot, dict[int, tuple[Successor, Node]]()
        grafts = [] if snapshot.part_count else self._grafts(Ranges.between(0, 0))
        for number, part, rows in self._parts():
            grafts = self._grafts(rows)
            inside = snapshot.rows.pick(rows).shifted(-int(snapshot.bounds[number]))
            tree, mapping = self._onto(part, inside, grafts)
            node = self._form(grafts)
            new = transaction.write(tree, options.settings(node, 3, snapshot.name), self._progress)
            found[number] = Successor(new, mapping), node
        node, successors = self._joined([found[i] for i in sorted(found)], self._form(grafts))
        return set_form("add fields", snapshot, node, successors, self._fill_values(grafts))

    def _joined(
        self, found: Sequence[tuple[Successor, Node]], default: Node
    ) -> tuple[Node, list[Successor]]:
        """Computed fields may differ in type from part to part. They join as appends do."""
        forms = [form for _, form in found] or [default]
        blame = f"{self._snapshot.name}: the new values differ from part to part: "
        node, onward = common_form(forms, lambda _: blame, evolve=True)
        rows = [
            MappedRows(part.own_tree, mapping).moved(form, further)
            for ((part, mapping), form), further in zip(found, onward, strict=False)
        ]
        node = plan.run(fitted(node, [one.mapped() for one in rows]), self._fetch)
        return node, [Successor(s.part, r.mapping) for (s, _), r in zip(found, rows, strict=True)]

    def _fill_values(self, grafts: Sequence[Graft]) -> FillValues:
        found = self._snapshot.state.fill_values
        for graft, values in zip(grafts, self._values.values(), strict=True):
            found = [one for one in found if one[0][: len(graft.path)] != graft.path]
            found += [((*graft.path, *inside), value) for inside, value in values.fill_values]
        return found
