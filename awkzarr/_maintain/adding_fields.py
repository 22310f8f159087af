"""Adds and replaces fields, writing only their values."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from awkzarr._chunks.parts import StoredPart
from awkzarr._errors import AwkzarrError, ConflictError, column_name
from awkzarr._format.manifest import FillValues
from awkzarr._maintain import descriptions
from awkzarr._maintain.field_values import FieldValues, NewField
from awkzarr._maintain.successors import FieldName, Successor, change_form, set_form
from awkzarr._nodes import columns, plan
from awkzarr._nodes.base import PLAIN, FormMapping, Node, Path, Piece, Tree
from awkzarr._nodes.common_form import common_form
from awkzarr._nodes.fitting import fitted
from awkzarr._nodes.forms import same_form, split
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


class _Done(NamedTuple):
    """A part that has its new fields, and what they were computed from."""

    successor: Successor
    #: The dataset's form before and after, and the part's rows that the dataset had.
    old_node: Node
    node: Node
    rows: Ranges
    fill_values: list[FillValues]


def add_fields(
    opened: Snapshot,
    fields: Mapping[FieldName, NewField],
    options: WriteOptions,
    progress: Progress,
    *,
    replace: bool,
    behavior: Behavior | None,
) -> Snapshot:
    done: dict[str, _Done] = {}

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
        return adding.write(transaction, options, done)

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

    def write(
        self, transaction: Transaction, options: WriteOptions, done: dict[str, _Done]
    ) -> SetForm:
        """`done` has the work of earlier tries, by the old part's name, and gains this one's."""
        snapshot = self._snapshot
        for number, part, rows in self._parts():
            inside = snapshot.rows.pick(rows).shifted(-int(snapshot.bounds[number]))
            earlier = done.get(part.name)
            is_same = earlier and same_form(earlier.old_node, snapshot.node)
            if earlier and is_same and inside.among(earlier.rows).count == inside.count:
                continue
            grafts = self._grafts(rows)
            tree, mapping = self._onto(part, inside, grafts)
            node = self._form(grafts)
            new = transaction.write(tree, options.settings(node, 3, snapshot.name), self._progress)
            fills = [values.fill_values for values in self._values.values()]
            done[part.name] = _Done(Successor(new, mapping), snapshot.node, node, inside, fills)
        found = [done[part.name] for part in snapshot.state.value_parts]
        forms = [one.node for one in found] or [self._form(self._grafts(Ranges.between(0, 0)))]
        node, successors = self._joined([one.successor for one in found], forms)
        fills = found[0].fill_values if found else [v.fill_values for v in self._values.values()]
        paths = dict.fromkeys(_path(node, name, snapshot.name) for name in self._values)
        attrs = descriptions.following(snapshot.state.attrs, paths, replaced=True)
        fill_values = self._fill_values(node, fills)
        return set_form("add fields", snapshot, node, successors, fill_values, attrs)

    def _joined(
        self, successors: Sequence[Successor], forms: Sequence[Node]
    ) -> tuple[Node, list[Successor]]:
        """Computed fields may differ in type from part to part. They join as appends do."""
        blame = f"{self._snapshot.name}: the new values differ from part to part: "
        node, onward = common_form(forms, lambda _: blame, evolve=True)
        rows = [
            MappedRows(part.own_tree, mapping).moved(form, further)
            for (part, mapping), form, further in zip(successors, forms, onward, strict=False)
        ]
        node = plan.run(fitted(node, [one.mapped() for one in rows]), self._fetch)
        return node, [Successor(s.part, r.mapping) for s, r in zip(successors, rows, strict=True)]

    def _fill_values(self, node: Node, of_fields: Sequence[FillValues]) -> FillValues:
        found = self._snapshot.state.fill_values
        for name, new in zip(self._values, of_fields, strict=True):
            path = _path(node, name, self._snapshot.name)
            found = [one for one in found if one[0][: len(path)] != path]
            found += [((*path, *inside), value) for inside, value in new]
        return found
