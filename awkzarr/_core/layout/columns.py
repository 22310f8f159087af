"""Resolving the names of columns to paths, for every call, and pruning a form to some paths.

A string is tried first as a field's whole name, then as a path with dots between the names, and
then as a pattern. A tuple is a path of literal names.
"""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from fnmatch import fnmatchcase
from typing import Any, TypeGuard

from awkzarr._core.errors import NoSuchName, column_name, listed, printable, quoted
from awkzarr._core.layout import logical
from awkzarr._core.layout.node import Kind, Node, Path, Wanted
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.traversal import walk, with_children
from awkzarr._core.threads import cached_property

#: What `columns=` takes: a pattern, or a list of patterns and of tuples of literal field names.
Columns = str | Iterable[str | tuple[str | int, ...]]

#: A name that no stored field can have, as it is not valid Unicode. Give `keep` a path that ends in
#: this name to keep some records without any of their fields.
NO_FIELD = "\ud800"

#: One column: a name, a dotted path, a pattern with one match, or a tuple of literal names.
Column = str | tuple[str | int, ...]

_WILDCARD = re.compile(r"[*?[]")
_BRACES = re.compile(r"\{([^{}]*)\}")


def down_to_records(nodes: Sequence[Node]) -> Iterator[Node]:
    """Yield the nodes and those below them, down to and including the nearest records."""
    for node in nodes:
        yield from walk(node, lambda one: () if isinstance(one, Record) else one.children)


def fields_of(nodes: Sequence[Node]) -> dict[str, list[Node]]:
    """Return the forms of the nearest records' fields by name, through lists and unions too."""
    fields: dict[str, list[Node]] = {}
    for node in nodes:
        for name, child in node.fields():
            fields.setdefault(name, []).append(child)
    return fields


class Fields:
    """An index of the columns below some nodes, for many lookups. Each level is built on use."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        #: The forms of this column. A column inside a union has one for each member that has it.
        self.nodes = nodes
        self._made: dict[str, Fields] = {}

    @cached_property
    def below(self) -> dict[str, list[Node]]:
        """The forms of each field of the nearest records, by the field's name."""
        return fields_of(self.nodes)

    @cached_property
    def has_marked_names(self) -> bool:
        """Whether any field's name starts with `!`, which in a pattern means "exclude"."""
        return any(name.startswith("!") for name in self.below)

    def inside(self, path: Path) -> "Fields":
        """Return the fields of the column at a path. They are empty if there is no such column."""
        fields = self
        for name in path:
            if name not in fields._made:
                fields._made[name] = Fields(fields.below.get(name, ()))
            fields = fields._made[name]
        return fields

    def at(self, path: Path) -> Sequence[Node]:
        """Return the nodes of the column at a path, or none if there is no such column."""
        return self.inside(path).nodes


def at(node: Node, path: Path) -> Sequence[Node]:
    """Return the nodes of the column at a path. For one lookup, this is quicker than `Fields`."""
    nodes = [node]
    for name in path:
        nodes = [field for one in nodes for field in one.named(name)]
    return nodes


def has_tuples(nodes: Sequence[Node]) -> bool:
    """Whether any of the nearest records is a tuple."""
    return any(isinstance(one, Record) and one.is_tuple for one in down_to_records(nodes))


def all_paths(nodes: Sequence[Node], prefix: Path = ()) -> list[Path]:
    """Return the path of every column below some nodes, parents first."""
    return [
        path
        for name, below in fields_of(nodes).items()
        for path in [(*prefix, name), *all_paths(below, (*prefix, name))]
    ]


def _has_records(nodes: Sequence[Node]) -> bool:
    return any(isinstance(one, Record) for one in down_to_records(nodes))


def _matches(top: Fields, pattern: str, *, of_records: bool = False) -> list[Path] | str:
    """Return the paths that a pattern names or, on failure, the text that names no column.

    For "m.{pt,ptt}" that text is "m.ptt". With `of_records`, only columns that hold records count.
    """
    fields = top.below

    def inside(name: str, rest: str | None) -> list[Path] | str:
        if rest is None:
            return name if of_records and not _has_records(fields[name]) else [(name,)]
        found = _matches(top.inside((name,)), rest, of_records=of_records)
        return f"{name}.{found}" if isinstance(found, str) else [(name, *path) for path in found]

    failed = pattern
    if pattern in fields and not isinstance(found := inside(pattern, None), str):
        return found
    for dot in reversed([i for i, char in enumerate(pattern) if char == "."]):
        if (name := pattern[:dot]) in fields:
            if not isinstance(found := inside(name, pattern[dot + 1 :]), str):
                return found
            failed = found
    paths: list[Path] = []
    if braces := _BRACES.search(pattern):
        for option in braces[1].split(","):
            text = pattern[: braces.start()] + option.strip() + pattern[braces.end() :]
            found = _matches(top, text, of_records=of_records)
            if isinstance(found, str):
                return found
            paths += found
        return paths
    head, separator, rest = pattern.partition(".")
    for name in fields if _WILDCARD.search(head) else ():
        if name != head and fnmatchcase(name, head):
            found = inside(name, rest if separator else None)
            paths += [] if isinstance(found, str) else found
    return paths or failed


def no_column_text(nodes: Sequence[Node], name: str, *, in_index: bool = False) -> str:
    """Return the message for a name that is no column, with what may have been meant.

    `in_index` is for `ds[...]`, where each field is an item of its own and a dot is no separator.
    """
    paths = {".".join(path): path for path in reversed(all_paths(nodes))}
    folded = {one.casefold(): one for one in paths}
    near = [folded[one] for one in difflib.get_close_matches(name[:200].casefold(), folded, 3)]
    near = near or [one for one in reversed(paths) if one.endswith(f".{name}")][:3]
    if in_index and near and len(paths[near[0]]) > 1:
        advice = f"Did you mean ds[{', '.join(map(quoted, paths[near[0]]))}]?"
    elif near:
        advice = f"Did you mean {' or '.join(map(quoted, near))}?"
    elif top := list(fields_of(nodes)):
        advice = f"Its fields are {listed(top, 10)}."
    else:
        advice = "It has no fields."
    return f"no column {column_name([name[:200]])}. {advice}"


def unknown_column(
    nodes: Sequence[Node], name: str, where: str, *, in_index: bool = False
) -> KeyError:
    return NoSuchName(f"{where}: {no_column_text(nodes, name, in_index=in_index)}")


def _is_path(column: object) -> TypeGuard[tuple[str | int, ...]]:
    return isinstance(column, tuple) and all(isinstance(name, str | int) for name in column)


def _named(top: Fields, column: object) -> tuple[list[Path] | str, bool]:
    """Return what `_matches` gives for a string or a tuple, and whether a `!` excludes it."""
    if isinstance(column, str):
        is_marked = column.startswith("!")
        found = column if is_marked and not top.has_marked_names else _matches(top, column)
        if isinstance(found, str) and is_marked:
            return _matches(top, column[1:]), True
        return found, False
    if not _is_path(column):
        raise TypeError(f"a column must be a string or a tuple of field names, not {column!r}")
    path = tuple(map(str, column))
    return [path] if top.at(path) else ".".join(path), False


def _all_named(top: Fields, columns: Iterable[object]) -> list[Path] | str:
    """Return the paths that several names select or, on failure, the name without a column."""
    paths, unwanted = list[Path](), list[Path]()
    for column in columns:
        found, is_negated = _named(top, column)
        if isinstance(found, str):
            return found
        (unwanted if is_negated else paths).extend(found)
    return _without(top, paths or [()], set(unwanted)) if unwanted else paths


def resolve(nodes: Sequence[Node] | Fields, columns: Columns, where: str) -> list[Path]:
    """Return the paths that `columns` names. `where` is the name of the data in an error.

    A bare tuple such as `("a", "b")` is the path "a.b" or the two columns, whichever exists.
    """
    if not isinstance(columns, Iterable) or isinstance(columns, bytes):
        raise TypeError(f"columns must be a string or a list of strings, not {columns!r}")
    top = nodes if isinstance(nodes, Fields) else Fields(nodes)
    if _is_path(columns) and columns and top.at(path := tuple(map(str, columns))):
        are_names = all(isinstance(name, str) for name in columns)
        if are_names and len(path) > 1 and not isinstance(_all_named(top, columns), str):
            raise ValueError(
                f"{where}: the tuple {printable(repr(path))} could be the column "
                f"{column_name(path)} or {len(path)} columns. Pass {printable(repr([path]))} for "
                f"the one column, or {printable(repr(list(path)))} for several."
            )
        return [path]
    found = _all_named(top, [columns] if isinstance(columns, str) else columns)
    if isinstance(found, str):
        # In ("muons", "ptt") the user most likely meant a path, so report "muons.ptt" as missing.
        if _is_path(columns) and found != columns[0] and _has_records(top.at((str(columns[0]),))):
            found = ".".join(map(str, columns))
        raise unknown_column(top.nodes, found, where)
    return found


def path_of(top: Fields, name: object, where: str, *, may_be_new: bool = False) -> Path:
    """Return the path of the one column that a name, a dotted path, a tuple or a pattern names.

    With `may_be_new`, the last field need not exist: "m.iso" is then a new field in the records of
    "m". A wildcard that matches is refused in that case, as "D*" may be meant as a new name beside
    "D0".
    """
    found, is_negated = _named(top, name)
    assert isinstance(name, str | tuple)
    if isinstance(found, str):
        if not may_be_new:
            raise unknown_column(top.nodes, found, where)
        return _new_path(top, name, where)
    literal = f"For a new field of that very name, pass the tuple {printable(repr((name,)))}."
    if is_negated:
        advice = literal if may_be_new else "Name the column that is meant."
        raise ValueError(
            f"{where}: {quoted(str(name))} leaves columns out, and names none. {advice}"
        )
    path = _only(found, name, where)
    if not path:
        raise ValueError(f"{where}: the rows themselves are no field")
    if may_be_new and isinstance(name, str) and not f".{name}".endswith(f".{path[-1]}"):
        raise ValueError(
            f"{where}: {quoted(name)} could be a new field, or a pattern for {column_name(path)}. "
            "Spell out that column's name, or give a new field's path as a tuple of names."
        )
    return path


def _only(paths: Sequence[Path], name: object, where: str) -> Path:
    """Return the one path that `name` has matched, or raise ValueError if it matched several."""
    if len(different := list(dict.fromkeys(paths))) > 1:
        raise ValueError(
            f"{where}: {quoted(str(name))} must name one column, and names several: "
            f"{listed(['.'.join(path) for path in different], 4)}. Name each by itself."
        )
    return different[0]


def _new_path(top: Fields, name: Column, where: str) -> Path:
    """Return the path of a field that does not exist yet. The column around it must exist."""
    if isinstance(name, tuple):
        path = tuple(map(str, name))
        if not top.at(path[:-1]):
            raise unknown_column(top.nodes, ".".join(path[:-1]), where)
        return path
    parent, dot, last = name.rpartition(".")
    if not dot:
        return (name,)
    if isinstance(found := _matches(top, parent, of_records=True), str):
        # Accept a parent that holds no records, so the caller can say why no field can go there.
        found = _matches(top, parent)
    if isinstance(found, str):
        raise NoSuchName(
            f"{where}: {no_column_text(top.nodes, found)} For a new field with a dot in its name, "
            f"pass a tuple such as {printable(repr((name,)))}."
        )
    return (*_only(found, name, where), last)


def _without(top: Fields, paths: Iterable[Path], unwanted: set[Path]) -> list[Path]:
    """Return `paths` less `unwanted`. "m" less "m.q" gives the other fields of "m"."""
    above = {path[:n] for path in unwanted for n in range(len(path))}

    def kept(path: Path) -> Iterator[Path]:
        if any(path[:n] in unwanted for n in range(len(path) + 1)):
            return
        if path not in above:
            yield path
            return
        for name in fields_of(top.at(path)):
            yield from kept((*path, name))

    return [one for path in paths for one in kept(path)]


def allowing_later_columns(node: Node, *, evolve: bool) -> AbstractContextManager[None]:
    """Return a context that ignores an unknown column if later rows may still bring it.

    Later rows may do so with `evolve`, or where a type is not known yet, as inside lists that are
    all empty.
    """
    may_grow = evolve or any(one.kind is Kind.UNKNOWN for one in walk(node))
    return suppress(KeyError) if may_grow else nullcontext()


def intersect(wanted: Sequence[Path], kept: Sequence[Path]) -> list[Path]:
    """Return the columns that are in both lists. A column includes all the columns below it."""

    def inside(paths: Sequence[Path], others: Sequence[Path]) -> list[Path]:
        known = set(others)
        return [path for path in paths if any(path[:n] in known for n in range(len(path) + 1))]

    return inside(wanted, kept) + inside(kept, wanted)


def as_wanted(paths: Iterable[Path]) -> Wanted:
    """Return some paths as nested dicts. A path takes the place of any that lie below it."""
    wanted: dict[str, Any] = {}
    for path in sorted(paths, key=len, reverse=True):
        if not path:
            return None
        level = wanted
        for name in path[:-1]:
            level = level.setdefault(name, {})
        level[path[-1]] = None
    return wanted


def keep(node: Node, paths: Iterable[Path]) -> Node:
    """Return a form with only some columns, in the form's order. A last name need not exist."""
    wanted = as_wanted(paths)
    return _without_broken_types(node.pruned(wanted), wanted)[0]


def _without_broken_types(node: Node, wanted: Wanted) -> tuple[Node, list[Path]]:
    """Return a pruned form without the logical types that have lost some of their fields.

    A point without its `y`, for example, is no geometry. The second result has the path of each
    record that lost fields, with "" appended: `("m", "")` if "m" lost any.
    """
    if wanted is None:
        return node, []
    lost: list[Path] = [("",)] if isinstance(node, Record) and node.partial else []
    children = []
    for label, child in zip(node.labels, node.children, strict=True):
        child, below = _without_broken_types(child, wanted if label is None else wanted[label])
        children.append(child)
        lost += below if label is None else [(label, *path) for path in below]
    node = with_children(node, children)
    # Ordered categories that lose some fields still keep their order.
    kinds = (
        [kind for path in lost for kind in types_stored_in(node, path)] if node.parameters else []
    )
    gone = {k for kind in kinds if not isinstance(kind, logical.Ordered) for k in kind.parameters()}
    if gone:
        node = node.replace(parameters={k: v for k, v in node.parameters.items() if k not in gone})
    return node, lost


def types_stored_in(node: Node, below: Path) -> list[logical.LogicalType]:
    """Return the logical types of a node that need the field at the path `below` that node.

    For example, a point is stored in its fields `x` and `y`.
    """
    return [kind for kind in logical.all_of(node.parameters) if kind.needs_field(below)]
