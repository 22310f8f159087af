"""Adds, replaces, drops and renames fields.

A change of fields gives every part a successor: a new part whose document points to the arrays that
stay as they are. Only new values are stored, unless a part has to be rewritten.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec import structs

from awkzarr._core.edit.conflicts import check_columns_unchanged
from awkzarr._core.edit.field_values import Function, NewField, field_values
from awkzarr._core.edit.patches import write_row_set
from awkzarr._core.errors import AwkzarrError, ConflictError, column_name, printable
from awkzarr._core.format import column_attrs
from awkzarr._core.format.commit import Replacement
from awkzarr._core.format.json_values import EncodedAttrs
from awkzarr._core.format.manifest import FillValues, Manifest, Patch, StoredSettings
from awkzarr._core.layout import assembly, columns, grids, splicing
from awkzarr._core.layout.common_form import common_form, fitted
from awkzarr._core.layout.field_patches import is_plain_way
from awkzarr._core.layout.fields import (
    Graft,
    NeedsRewrite,
    Renaming,
    check_changeable,
    runs_through_lists,
)
from awkzarr._core.layout.forms import same_form, split
from awkzarr._core.layout.hidden_values import cleared
from awkzarr._core.layout.indexed import only_used_categories
from awkzarr._core.layout.node import PLAIN, FormMapping, Node, Path, Piece, Tree
from awkzarr._core.parts.array_writing import Settings
from awkzarr._core.parts.stored_parts import StoredPart
from awkzarr._core.progress import SILENT, Progress
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.view import Behavior, View
from awkzarr._core.write.changes import NoChange, Outdated, SetForm
from awkzarr._core.write.destination import begin_change
from awkzarr._core.write.join_state import MappedRows, stored_mappings
from awkzarr._core.write.options import WriteOptions
from awkzarr._core.write.rows import Batch
from awkzarr._core.write.transaction import Transaction

_MOST_TRIES = 100
_ADD_FIELDS = "add fields"


#: Field names joined by dots, or a tuple of them.
FieldName = str | tuple[str, ...]


class Successor(NamedTuple):
    """The new part that takes the place of an old one."""

    part: StoredPart
    #: The mapping from the new part's form to the dataset's new form.
    mapping: FormMapping
    #: If the part is a patch of fields, their new paths.
    fields: tuple[Path, ...] = ()

    @property
    def rows(self) -> MappedRows:
        return MappedRows(self.part.own_tree, self.mapping)


def rewritten(snapshot: Snapshot, part: StoredPart, fetch: assembly.Fetch) -> Tree:
    """Read a part into memory in the dataset's form, giving each row its own copy of its values."""
    node, pieces = snapshot.node, [part.tree.all()._replace(spread=True)]
    patch = snapshot.state.cell_patches.get(part.name)
    if patch:
        # The part is a patch of cells, which need not fill a whole row.
        cells = assembly.run(grids.cells_of(node, pieces, len(patch.grid)))
        pieces = splicing.picked(cells, Ranges.between(0, patch.rows.count))
        node = grids.cell_form(node, len(patch.grid))
    # Assembling may have widened an index's dtype. A round trip through a layout updates the form.
    whole = split(assembly.build(cleared(assembly.run(assembly.assemble(node, pieces), fetch))))
    return grids.as_patch(whole, patch.grid) if patch else whole


def change_form(
    snapshot: Snapshot,
    write: Callable[[Transaction, Snapshot], SetForm | NoChange],
    message: str | None,
) -> Snapshot:
    """Commit the change that `write` makes, and call it again whenever another writer is first.

    The transaction stays the same, so `write` can use the parts of its earlier tries again.
    """
    with begin_change(snapshot.store, snapshot.state, message) as transaction:
        for _ in range(_MOST_TRIES):
            snapshot = snapshot.at(transaction.state)
            with suppress(Outdated):
                return snapshot.at(transaction.commit(write(transaction, snapshot)))
    raise ConflictError(f"{snapshot.name}: other writers keep changing it. Nothing was changed.")


class _Unpatched:
    """A dataset without the patches of fields that are in the way of a change of its fields.

    Those patches give way to one patch of whole rows. Its part is stored only to be read: no commit
    lists it, so its successor must not use its arrays.
    """

    def __init__(
        self, transaction: Transaction, snapshot: Snapshot, in_the_way: Callable[[Patch], bool]
    ) -> None:
        #: The state that the change applies to, and the dataset to compute the change from.
        self.base, self.snapshot = snapshot.state, snapshot
        self._scratch = None
        patches = self.base.edits.patches
        gone = [
            patch
            for patch in self.base.field_patches.values()
            if in_the_way(patch) or not is_plain_way(snapshot.node, patch.wanted)
        ]
        if not gone:
            return
        patches, live = tuple(one for one in patches if one not in gone), snapshot.row_map.base
        rows = Ranges.joined(snapshot.base_rows([one.rows for one in gone])).cover().among(live)
        if rows.count:
            tree = cleared(only_used_categories(View(snapshot).tree(rows.within(live))))
            settings = WriteOptions(compression=None).settings(tree.node, 3, snapshot.name)
            self._scratch = transaction.write(tree, settings, SILENT).entry
            patches += (Patch(write_row_set(transaction, rows), self._scratch),)
        edits = structs.replace(self.base.edits, patches=patches)
        self.snapshot = snapshot.at(structs.replace(self.base, edits=edits))

    def is_scratch(self, part: StoredPart) -> bool:
        return part.entry == self._scratch

    def set_form(
        self,
        action: str,
        changed: Iterable[Path],
        node: Node,
        successors: Mapping[str, Successor],
        fill_values: FillValues,
        attrs: EncodedAttrs | None,
        settings: StoredSettings,
    ) -> SetForm:
        """Return the change to the form `node`, given the successors by their old parts' names.

        `changed` has the old paths of the columns that are added, dropped or renamed. A patch of
        fields that has no successor goes.
        """
        state = self.snapshot.state
        replacements = tuple(
            Replacement((old.name,), (successors[old.name].part.entry,)) for old in state.parts
        )
        patches = tuple(
            structs.replace(old, values=new.part.entry, fields=new.fields)
            for old in state.edits.patches
            if (new := successors.get(old.values.name))
        )
        rows = [(one.part.name, one.rows) for one in successors.values()]
        return SetForm(
            action,
            tuple(changed),
            self.base,
            node,
            replacements,
            stored_mappings(node, rows),
            structs.replace(state.edits, patches=patches),
            fill_values,
            attrs,
            settings,
        )


def _field_patch_successors(
    transaction: Transaction, snapshot: Snapshot, renaming: Renaming, settings: Settings
) -> dict[str, Successor]:
    """Rename and drop fields in the patches of fields. A patch left without any is omitted."""
    found, state = {}, snapshot.state
    patches = enumerate(state.edits.patches, len(state.parts))
    for part in snapshot.each_part([number for number, patch in patches if patch.fields]):
        old = state.field_patches[part.name].fields
        if not (fields := tuple(sorted(filter(None, map(renaming.new_path, old))))):
            continue
        tree, mapping = renaming.tree(part.own_tree, part.mapping)
        is_same = same_form(tree.node, part.node)
        new = part if is_same else transaction.write(tree, settings, SILENT)
        found[part.name] = Successor(new, mapping, fields)
    return found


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
            return NoChange(_ADD_FIELDS)
        if snapshot.state.edits.grid:
            raise AwkzarrError(f"{snapshot.name}: cells have been assigned to. Compact it first.")
        if replace and arrays:
            check_columns_unchanged(opened, snapshot, arrays)
        # The values of a new field go beside the records that get it, which must be in whole rows.
        around = _columns_around(snapshot, fields)
        dataset = _Unpatched(transaction, snapshot, lambda one: not around.isdisjoint(one.fields))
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
        dataset: _Unpatched,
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
            raise ValueError(f"there already is a column {column_name(path)}. Pass replace=True.")
        self._paths[name] = path
        return path

    def _grafts(self, number: int, rows: Ranges) -> list[Graft]:
        node, grafts = self._snapshot.node, list[Graft]()
        for name, values in self._values.items():
            path = self._path(name, node)
            grafts.append(Graft(node, path, values.of(number, rows), broadcast=values.broadcast))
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
        if state.field_patches:
            dropping = Renaming.of(dict.fromkeys(fills))
            encoding = options.over(state).settings(node, 3, snapshot.name)
            by_name |= _field_patch_successors(transaction, snapshot, dropping, encoding)
        return self._dataset.set_form(
            _ADD_FIELDS, fills, node, by_name, fill_values, attrs, settings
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


def _rename(
    opened: Snapshot,
    action: str,
    names_in: Callable[[columns.Fields], Mapping[Path, str | None]],
    message: str | None,
) -> Snapshot:
    """Give fields new names, or drop them. `names_in` maps each path to a name, or to None."""
    #: The successors from earlier tries, by the old part's name and the renaming.
    written: dict[tuple[str, frozenset[object]], StoredPart] = {}

    def write(transaction: Transaction, snapshot: Snapshot) -> SetForm | NoChange:
        top = columns.Fields([snapshot.node])
        if not (names := {p: new for p, new in names_in(top).items() if new != p[-1]}):
            return NoChange(action)
        for path, new in names.items():
            # What becomes of the fields inside a dropped column does not matter.
            if not any(names.get(path[:n], "") is None for n in range(1, len(path))):
                verb = "drop" if new is None else "rename"
                check_changeable(snapshot.node, path, verb, snapshot.name)
        renaming = Renaming.of(names)
        node = renaming.form(snapshot.node)
        remembered = snapshot.state.settings.moved(renaming.new_path)
        settings = WriteOptions().copying(remembered).settings(node, 3, snapshot.name)
        dataset = _Unpatched(transaction, snapshot, lambda _: False)
        snapshot, asked = dataset.snapshot, frozenset(names.items())
        successors = _field_patch_successors(transaction, snapshot, renaming, settings)
        for part in snapshot.each_part():
            if part.name in snapshot.state.field_patches:
                continue
            own = part.own_tree.node
            is_in_lists = any(runs_through_lists(snapshot.node, own, path) for path in names)
            if is_in_lists or dataset.is_scratch(part):
                whole = rewritten(snapshot, part, snapshot.fetcher(SILENT))
                tree, mapping = renaming.tree(whole, PLAIN)
                stored = transaction.write(tree, settings, SILENT)
            else:
                tree, mapping = renaming.tree(part.own_tree, part.mapping)
                if (part.name, asked) not in written:
                    written[part.name, asked] = transaction.write(tree, settings, SILENT)
                stored = written[part.name, asked]
            successors[part.name] = Successor(stored, mapping)
        moved = ((renaming.new_path(path), value) for path, value in snapshot.state.fill_values)
        fill_values = [(path, value) for path, value in moved if path is not None]
        attrs = column_attrs.after_renaming(snapshot.state.attrs, names)
        return dataset.set_form(action, names, node, successors, fill_values, attrs, remembered)

    return change_form(opened, write, message)


def drop_fields(opened: Snapshot, names: columns.Columns, message: str | None) -> Snapshot:
    def names_in(top: columns.Fields) -> dict[Path, str | None]:
        if () in (paths := columns.resolve(top, names, opened.name)):
            raise ValueError(f"{opened.name}: the rows themselves are no field")
        return dict.fromkeys(paths)

    return _rename(opened, "drop fields", names_in, message)


def rename_fields(
    opened: Snapshot, names: Mapping[FieldName, FieldName], message: str | None
) -> Snapshot:
    def names_in(top: columns.Fields) -> dict[Path, str | None]:
        found = dict[Path, str | None]()
        for old, new in names.items():
            if (path := columns.path_of(top, old, opened.name)) in found:
                raise ValueError(f"{opened.name}: name {column_name(path)} only once")
            found[path] = _new_name(path, new, opened.name)
        return found

    return _rename(opened, "rename fields", names_in, message)


def _new_name(path: Path, new: FieldName, where: str) -> str:
    """Return a field's own new name, which may be given with its whole path, as in "hits.u"."""
    if new in (path, ".".join(path)):
        return path[-1]
    if isinstance(new, str):
        last = new.removeprefix("".join(f"{name}." for name in path[:-1]))
        stays = "." not in last
    elif isinstance(new, tuple) and new and all(isinstance(name, str) for name in new):
        last, stays = new[-1], new[:-1] in ((), path[:-1])
    else:
        raise TypeError(f"a field's name must be a string or a tuple of strings, not {new!r}")
    moving = "To move a field, copy it with add_fields and then drop it."
    if not stays:
        raise ValueError(
            f"{where}: {column_name(path)} cannot move to other records, as "
            f"{printable(repr(new))} asks. {moving} For a name with a dot in it, pass a tuple."
        )
    if last == path[-1]:
        raise ValueError(
            f"{where}: {printable(repr(new))} would not change the name of {column_name(path)}, "
            f"and a field cannot move out of its records. {moving}"
        )
    return last
