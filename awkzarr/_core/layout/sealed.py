"""Some fields only store another type, as `x` and `y` store a point, and must stay together."""

from collections.abc import Iterator, Sequence

from awkzarr._core.errors import column_name, printable
from awkzarr._core.layout import logical, ndarrays
from awkzarr._core.layout.base import Node, Path, Wanted
from awkzarr._core.layout.records import Record


def _depending_on(node: Node, below: Path) -> list[logical.LogicalType]:
    """Those of a node's types whose storage includes the field at a path below the node."""
    # A map stays a map whatever its values are.
    is_in_value = len(below) > 1 and below[0] == "value"
    return [
        kind
        for kind in logical.all_of(node.parameters)
        if isinstance(kind, logical.Ordered | logical.Geometry | logical.Extension)
        or (isinstance(kind, logical.Map) and not is_in_value)
    ]


def _down_to_records(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        if not isinstance(node, Record):
            yield from _down_to_records(node.children)


def check_changeable(form: Node, path: Path, verb: str, where: str) -> None:
    """Refuses to add, drop or rename, as `verb` says, a field that stores part of a type."""
    nodes = [form]
    for depth, name in enumerate(path):
        # The items of ndarrays may be records, whose fields are free to change.
        is_in_items = name == ndarrays.DATA and depth + 1 < len(path)
        for node in _down_to_records(nodes):
            kinds = list(map(str, _depending_on(node, path[depth:])))
            if kinds or (ndarrays.is_named(node) and not is_in_items):
                kind = printable(kinds[0]) if kinds else "arrays of differing shapes"
                raise ValueError(
                    f"{where}: cannot {verb} {column_name(path)}, as the fields of "
                    f"{column_name(path[:depth])} store its type, {kind}. Keep new values beside "
                    "that column, or replace it whole with add_fields."
                )
        nodes = [field for node in nodes for field in node.named(name)]


def runs_through_lists(form: Node, part: Node, path: Path) -> bool:
    """Whether a path leads into ndarray records that a part stores as plain lists.

    Such a part has no field `data`, so its tree cannot be changed by that path as it is.
    """
    if ndarrays.DATA not in path:
        return False
    ours, theirs = [form], [part]
    for name in path:
        if name == ndarrays.DATA and any(map(ndarrays.is_named, _down_to_records(ours))):
            records = [node for node in _down_to_records(theirs) if isinstance(node, Record)]
            if not all(map(ndarrays.is_named, records)):
                return True
        ours, theirs = (
            [one for node in side for one in node.named(name)] for side in (ours, theirs)
        )
    return False


def without_broken_types(pruned: Node, wanted: Wanted) -> Node:
    """A form that was pruned to `wanted`, less the types that have lost some of their fields."""
    return _unbroken(pruned, wanted)[0]


def _unbroken(node: Node, wanted: Wanted) -> tuple[Node, list[Path]]:
    """Also gives a path for each record that lacks fields, with "" in place of their names."""
    if wanted is None:
        return node, []
    lost: list[Path] = [("",)] if isinstance(node, Record) and node.partial else []
    children = []
    for label, child in zip(node.labels, node.children, strict=True):
        child, below = _unbroken(child, wanted if label is None else wanted[label])
        children.append(child)
        lost += below if label is None else [(label, *path) for path in below]
    if any(new is not old for new, old in zip(children, node.children, strict=True)):
        node = node.replace(children=tuple(children))
    # What is left of ordered categories is still read in their order.
    kinds = [kind for path in lost for kind in _depending_on(node, path)] if node.parameters else []
    gone = {k for kind in kinds if not isinstance(kind, logical.Ordered) for k in kind.parameters()}
    if gone:
        node = node.replace(parameters={k: v for k, v in node.parameters.items() if k not in gone})
    return node, lost
