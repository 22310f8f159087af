"""Records whose fields only store another type, such as a point's `x` and `y`, cannot change."""

from collections.abc import Iterator, Sequence

from awkzarr._errors import column_name, printable
from awkzarr._nodes import logical
from awkzarr._nodes.base import Node, Path
from awkzarr._nodes.columns import Fields
from awkzarr._nodes.records import Record

_NDARRAY = "awkzarr.ndarray"
_SEALED = (logical.Ordered, logical.Geometry, logical.Extension, logical.Map)


def _down_to_records(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        if not isinstance(node, Record):
            yield from _down_to_records(node.children)


def _sealing(node: Node, below: Path) -> str | None:
    """The name of a node's type, if that depends on the field at a path below the node."""
    if node.parameters.get("__record__") == _NDARRAY:
        return "arrays of differing shapes"
    for kind in logical.all_of(node.parameters):
        # A map stays a map whatever its values are.
        is_in_value = isinstance(kind, logical.Map) and len(below) > 1 and below[0] == "value"
        if isinstance(kind, _SEALED) and not is_in_value:
            return str(kind)
    return None


def check_changeable(top: Fields, path: Path, verb: str, where: str) -> None:
    """Refuses to "add", "drop" or "rename" a field that is part of how a type is stored."""
    for depth in range(len(path)):
        for node in _down_to_records(top.at(path[:depth])):
            if kind := _sealing(node, path[depth:]):
                raise ValueError(
                    f"{where}: cannot {verb} {column_name(path)}, as the fields of "
                    f"{column_name(path[:depth])} store its type, {printable(kind)}. Keep new "
                    "values beside that column, or replace it whole with add_fields."
                )
