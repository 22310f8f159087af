"""Renames and drops fields."""

from collections.abc import Callable, Mapping

from awkzarr._core.edit.successors import (
    FieldName,
    Successor,
    Unpatched,
    change_form,
    field_patch_successors,
    rewritten,
)
from awkzarr._core.errors import column_name, printable
from awkzarr._core.format import column_attrs
from awkzarr._core.layout import columns
from awkzarr._core.layout.fields import (
    Renaming,
    check_changeable,
    runs_through_lists,
)
from awkzarr._core.layout.node import PLAIN, Path
from awkzarr._core.parts.stored_parts import StoredPart
from awkzarr._core.progress import SILENT
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.write.changes import NoChange, SetForm
from awkzarr._core.write.options import WriteOptions
from awkzarr._core.write.transaction import Transaction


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
        dataset = Unpatched(transaction, snapshot, lambda _: False)
        snapshot, asked = dataset.snapshot, frozenset(names.items())
        successors = field_patch_successors(transaction, snapshot, renaming, settings)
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
        return dataset.set_form(
            action, names, node, successors, fill_values, attrs, remembered, renaming
        )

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
