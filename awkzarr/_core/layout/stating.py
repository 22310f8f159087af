"""Gives the values of a form a logical type that only a file's or a dataset's metadata states."""

from collections.abc import Callable, Mapping
from typing import Any

from awkzarr._core.layout import forms, logical
from awkzarr._core.layout.base import Kind, Layout, Node, Path
from awkzarr._core.layout.logical.base import METADATA, LogicalType


def _stated(parameters: Mapping[str, Any], kind: LogicalType) -> dict[str, Any]:
    """Parameters that also state a logical type. An Arrow field keeps its other metadata."""
    found = dict(parameters) | kind.parameters()
    if METADATA in kind.parameters() and isinstance(notes := parameters.get(METADATA), dict):
        found[METADATA] = notes | found[METADATA]
    return found


def with_type(node: Node, kind: LogicalType) -> Node:
    """The type goes on the option if the option has one of its class, and else on the values."""
    if node.is_wrapper and not type(kind).of(node.parameters):
        return node.replace(children=(with_type(node.content, kind),))
    return node.replace(parameters=_stated(node.parameters, kind))


def with_geometry(node: Node, described: logical.Geometry) -> Node:
    """A column with what a file's note says of its shapes. What the column itself says holds."""
    own = logical.Geometry.of(logical.parameters_of(node))
    kind = own.completed(described) if own else described
    return with_type(node, kind) if kind != own and kind.fits(node) else node


def rows_with_geometry(
    rows: Layout, path: Path, described: logical.Geometry, notes: Mapping[str, str] | None = None
) -> Layout:
    """As `with_geometry`, for the shapes at `path`. `notes` is more metadata for their field."""
    if rows.is_record and path:
        contents = [
            rows_with_geometry(content, path[1:], described, notes) if name == path[0] else content
            for name, content in zip(rows.fields, rows.contents, strict=True)
        ]
        return rows.copy(contents=contents)
    node = forms.from_form(rows.form)
    if not (path or node.is_wrapper) and described.fits(node):
        found = with_geometry(node, described).parameters
        return rows.copy(parameters=found | ({METADATA: found[METADATA] | notes} if notes else {}))
    if node.is_wrapper or (rows.is_list and node.kind is Kind.LIST):
        return rows.copy(content=rows_with_geometry(rows.content, path, described, notes))
    return rows


def changed_at(node: Node, path: Path, change: Callable[[Node], Node]) -> Node:
    """A form with one column changed; the very same form if the column is absent or stays."""
    if not path:
        return change(node)
    if node.is_wrapper or (node.kind is Kind.LIST and node.children):
        place, rest = 0, path
    elif path[0] in node.labels:
        place, rest = node.labels.index(path[0]), path[1:]
    else:
        return node
    children = list(node.children)
    children[place] = changed_at(children[place], rest, change)
    return node if children[place] is node.children[place] else node.replace(children=(*children,))
