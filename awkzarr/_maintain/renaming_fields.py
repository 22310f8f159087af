"""Drops and renames fields, writing no values."""

from collections.abc import Callable, Mapping

from awkzarr._chunks.parts import StoredPart
from awkzarr._errors import column_name
from awkzarr._maintain import descriptions
from awkzarr._maintain.successors import FieldName, Successor, change_form, set_form
from awkzarr._nodes import columns
from awkzarr._nodes.base import Path
from awkzarr._nodes.renaming import Renaming
from awkzarr._progress import SILENT
from awkzarr._read.snapshot import Snapshot
from awkzarr._write.changes import SetForm
from awkzarr._write.options import WriteOptions
from awkzarr._write.transaction import Transaction


def _rename(
    opened: Snapshot, action: str, names_in: Callable[[Snapshot], Mapping[Path, str | None]]
) -> Snapshot:
    #: By the name of the old part and the renaming.
    written: dict[tuple[str, frozenset[object]], StoredPart] = {}

    def write(transaction: Transaction, snapshot: Snapshot) -> SetForm | None:
        if not (names := {p: new for p, new in names_in(snapshot).items() if new != p[-1]}):
            return None
        renaming = Renaming.of(names)
        node = renaming.form(snapshot.node)
        settings, successors = WriteOptions().settings(node, 3, snapshot.name), []
        asked = frozenset(names.items())
        for part in snapshot.each_part():
            tree, mapping = renaming.tree(part.own_tree, part.mapping)
            if (part.name, asked) not in written:
                written[part.name, asked] = transaction.write(tree, settings, SILENT)
            successors.append(Successor(written[part.name, asked], mapping))
        moved = ((renaming.new_path(path), value) for path, value in snapshot.state.fill_values)
        fill_values = [(path, value) for path, value in moved if path is not None]
        attrs = descriptions.following(snapshot.state.attrs, names)
        return set_form(action, snapshot, node, successors, fill_values, attrs)

    return change_form(opened, write)


def _existing(top: columns.Fields, names: columns.Columns, where: str) -> list[Path]:
    if () in (paths := columns.resolve(top, names, where)):
        raise ValueError(f"{where}: the rows themselves are no field")
    return paths


def drop_fields(opened: Snapshot, names: columns.Columns) -> Snapshot:
    def names_in(snapshot: Snapshot) -> dict[Path, str | None]:
        return dict.fromkeys(_existing(columns.Fields([snapshot.node]), names, snapshot.name))

    return _rename(opened, "drop fields", names_in)


def rename_fields(opened: Snapshot, names: Mapping[FieldName, FieldName]) -> Snapshot:
    def names_in(snapshot: Snapshot) -> dict[Path, str | None]:
        found, top = dict[Path, str | None](), columns.Fields([snapshot.node])
        for old, new in names.items():
            path, *others = _existing(top, [old], snapshot.name)
            if others or path in found:
                raise ValueError(f"{snapshot.name}: {old!r} must name one column, and only once")
            found[path] = _new_name(path, new, snapshot.name)
        return found

    return _rename(opened, "rename fields", names_in)


def _new_name(path: Path, new: FieldName, where: str) -> str:
    """The new name may repeat those of the records around it."""
    if isinstance(new, str):
        last = new.removeprefix("".join(f"{name}." for name in path[:-1]))
        if "." not in last:
            return last
    elif not (isinstance(new, tuple) and new and all(isinstance(name, str) for name in new)):
        raise TypeError(f"a field's name must be a string or a tuple of strings, not {new!r}")
    elif new[:-1] in ((), path[:-1]):
        return new[-1]
    raise ValueError(
        f"{where}: {column_name(path)} cannot move to other records, as {new!r} asks. "
        "For a name with a dot in it, pass a tuple."
    )
