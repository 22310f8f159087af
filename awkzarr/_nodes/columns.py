"""Column patterns, and forms with only the columns that they name."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from fnmatch import fnmatchcase
from typing import Any

from awkzarr._caching import cached_property
from awkzarr._errors import NoSuchName, column_name, listed, quoted
from awkzarr._nodes.base import Kind, Node, Path
from awkzarr._nodes.records import Record

#: A pattern, or several; among several, a tuple is a path of literal names.
Columns = str | Iterable[str | tuple[str | int, ...]]

#: No stored field has this name, as it is not Unicode. Keeping only it keeps empty records.
NO_FIELD = "\ud800"

_BRACES = re.compile(r"\{([^{}]*)\}")


def fields_of(nodes: Sequence[Node]) -> dict[str, list[Node]]:
    """The fields of the nearest records, through lists, options and unions."""
    fields: dict[str, list[Node]] = {}
    for node in nodes:
        for name, child in node.fields():
            fields.setdefault(name, []).append(child)
    return fields


class Fields:
    """The columns below some nodes, looked up by name. Each level is indexed when first used."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        #: Several if the way here ran through a union.
        self.nodes = nodes

    @cached_property
    def below(self) -> dict[str, "Fields"]:
        return {name: Fields(nodes) for name, nodes in fields_of(self.nodes).items()}

    @cached_property
    def has_marked_names(self) -> bool:
        """Whether a pattern that starts with `!` could be a field's own name."""
        return any(name.startswith("!") for name in self.below)

    def at(self, path: Path) -> Sequence[Node]:
        """The nodes at a path; none if there is no such column."""
        fields = self
        for name in path:
            if name not in fields.below:
                return ()
            fields = fields.below[name]
        return fields.nodes


def at(node: Node, path: Path) -> Sequence[Node]:
    """As `Fields.at`, for a single lookup."""
    nodes = [node]
    for name in path:
        nodes = [field for one in nodes for field in one.named(name)]
    return nodes


def has_tuples(nodes: Sequence[Node]) -> bool:
    """Whether any of the nearest records is a tuple."""
    return any(
        node.is_tuple if isinstance(node, Record) else has_tuples(node.children) for node in nodes
    )


def all_paths(nodes: Sequence[Node], prefix: Path = ()) -> list[Path]:
    """Every column, parents first."""
    return [
        path
        for name, below in fields_of(nodes).items()
        for path in [(*prefix, name), *all_paths(below, (*prefix, name))]
    ]


def _matches(top: Fields, pattern: str) -> list[Path] | str:
    """The paths that a pattern names, or the alternative of it that names none."""
    fields = top.below
    if pattern in fields:
        return [(pattern,)]
    failed = pattern
    for dot in reversed([i for i, char in enumerate(pattern) if char == "."]):
        if (name := pattern[:dot]) in fields:
            found = _matches(fields[name], pattern[dot + 1 :])
            if not isinstance(found, str):
                return [(name, *path) for path in found]
            failed = f"{name}.{found}"
    paths: list[Path] = []
    if braces := _BRACES.search(pattern):
        for option in braces[1].split(","):
            text = pattern[: braces.start()] + option.strip() + pattern[braces.end() :]
            found = _matches(top, text)
            if isinstance(found, str):
                return found
            paths += found
        return paths
    head, separator, rest = pattern.partition(".")
    for name in fields:
        if name != head and fnmatchcase(name, head):
            found = _matches(fields[name], rest) if separator else [()]
            paths += [] if isinstance(found, str) else [(name, *path) for path in found]
    return paths or failed


def no_column_text(nodes: Sequence[Node], name: str, *, in_index: bool = False) -> str:
    """Says that there is no such column, and what may have been meant.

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


def resolve(nodes: Sequence[Node] | Fields, columns: Columns, where: str) -> list[Path]:
    """The paths that some columns name. `where` is what an error calls the data."""
    if not isinstance(columns, Iterable) or isinstance(columns, bytes):
        raise TypeError(f"columns must be a string or a list of strings, not {columns!r}")
    top = nodes if isinstance(nodes, Fields) else Fields(nodes)
    paths, unwanted = list[Path](), list[Path]()
    for column in [columns] if isinstance(columns, str) else columns:
        into = paths
        if isinstance(column, str):
            is_negated = column.startswith("!")
            found = column if is_negated and not top.has_marked_names else _matches(top, column)
            if isinstance(found, str) and is_negated:
                into, found = unwanted, _matches(top, column[1:])
        elif isinstance(column, tuple) and all(isinstance(name, str | int) for name in column):
            path = tuple(map(str, column))
            found = [path] if top.at(path) else ".".join(path)
        else:
            raise TypeError(f"a column must be a string or a tuple of field names, not {column!r}")
        if isinstance(found, str):
            raise unknown_column(top.nodes, found, where)
        into += found
    return _without(top, paths or [()], set(unwanted)) if unwanted else paths


def _without(top: Fields, paths: Iterable[Path], unwanted: set[Path]) -> list[Path]:
    """Some columns less others. One that loses a column below it gives way to its other fields."""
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
    """Ignores an unknown column if later rows may still bring it.

    They may with `evolve`, or where the type is not known yet, as inside lists that are all empty.
    """
    may_grow = evolve or any(one.kind is Kind.UNKNOWN for one in node.descend())
    return suppress(KeyError) if may_grow else nullcontext()


def intersect(wanted: Sequence[Path], kept: Sequence[Path]) -> list[Path]:
    """The columns that are in both lists. A column includes all those below it."""

    def inside(paths: Sequence[Path], others: Sequence[Path]) -> list[Path]:
        known = set(others)
        return [path for path in paths if any(path[:n] in known for n in range(len(path) + 1))]

    return inside(wanted, kept) + inside(kept, wanted)


def keep(node: Node, paths: Iterable[Path]) -> Node:
    """A form with only the given columns, in its own order. A last name need not exist."""
    wanted: dict[str, Any] = {}
    for path in sorted(paths, key=len, reverse=True):
        if not path:
            return node
        level = wanted
        for name in path[:-1]:
            level = level.setdefault(name, {})
        level[path[-1]] = None
    return node.pruned(wanted)
