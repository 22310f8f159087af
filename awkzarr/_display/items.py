"""Reads chosen items of one list or ndarray, however deep in a row it lies."""

from collections.abc import Sequence

from awkzarr._core.layout import grids, plan
from awkzarr._core.layout.base import Kind, Node, Path, Piece, Plan, Tree
from awkzarr._core.layout.lists import Regular
from awkzarr._core.layout.masks import Wrapper
from awkzarr._core.layout.records import Record
from awkzarr._core.ranges import Ranges

#: An item of a list, or a field of a record.
Step = int | str


def _only_value(node: Node, pieces: list[Piece]) -> Plan[tuple[Node, list[Piece]]]:
    """Past the wrapper or the union around one value that is not None."""
    if node.is_categorical:
        assert isinstance(node, Wrapper)
        tree = yield from plan.assemble(node, pieces)
        index = plan.run(node.positions(tree.all()))
        return node.content, [Piece(tree.child(0), Ranges.at(index))]
    below = (yield from plan.step(node, pieces)).children
    taken = next(i for i, some in enumerate(below) if any(one.rows.count for one in some))
    return node.children[taken], below[taken]


def items_at(
    node: Node, row: list[Piece], path: Path, steps: Sequence[Step], positions: Ranges
) -> Plan[Tree]:
    """Some items, by their ordered positions in C order, of the value that `steps` lead to.

    `path` names the field to take of the first records on the way, which `steps` pass over. If it
    is not used up, the items are records.
    """
    pieces, fields, left, in_ndarray = row, list(path), list(steps), False
    while True:
        node = node.regular()
        if node.is_wrapper or node.is_union:
            node, pieces = yield from _only_value(node, pieces)
            continue
        below = (yield from plan.step(node, pieces)).children
        if isinstance(node, Record):
            in_ndarray = not (fields or left)
            taken = node.names.index("data" if in_ndarray else str((fields or left).pop(0)))
            node, pieces = node.children[taken], below[taken]
        elif left:
            at = int(left.pop(0))
            node, pieces = node.content, grids.picked(below[0], Ranges.between(at, at + 1))
        else:
            node, pieces = node.content, below[0]
            break
    while not in_ndarray and isinstance(axis := node.regular(), Regular) and axis.kind is Kind.LIST:
        node, (pieces,) = axis.content, (yield from plan.step(axis, pieces)).children
    return (yield from plan.assemble(node, grids.picked(pieces, positions)))
