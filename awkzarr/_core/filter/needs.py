"""What must be read to compute a term."""

from collections.abc import Sequence
from typing import NamedTuple

from awkzarr._core.filter.terms import Column, Term
from awkzarr._core.layout.base import MAX_DEPTH, Kind, Node, Path
from awkzarr._core.layout.leaves import Unread
from awkzarr._core.layout.records import Record

# More levels of lists than any type has.
_ALL_LEVELS = 100 * MAX_DEPTH


class Need(NamedTuple):
    """A column, and how many levels of its lists are read. Its values count as all levels."""

    path: Path
    levels: int


def needs_of(term: Term) -> list[Need]:
    return [
        Need(one.path, _ALL_LEVELS if one.has_values else one.type.depth)
        for one in term.descend()
        if isinstance(one, Column)
    ]


def only(node: Node, needs: Sequence[Need]) -> Node:
    """A form with only what some needs ask for. So `len(x)` reads offsets, and no items."""
    if isinstance(node, Record):
        by_name: dict[str, list[Need]] = {}
        for path, levels in needs:
            if path:
                by_name.setdefault(path[0], []).append(Need(path[1:], levels))
        record = node.pruned(dict.fromkeys(by_name))
        assert isinstance(record, Record)
        return record.replace(children=tuple(only(one, by_name[n]) for n, one in record.fields()))
    if node.is_wrapper or node.is_union:
        return node.replace(children=tuple(only(child, needs) for child in node.children))
    if any(levels > MAX_DEPTH and not path for path, levels in needs) and not node.fields():
        return node
    if node.kind is Kind.LIST and (
        inside := [Need(path, max(n - 1, 0)) for path, n in needs if n or path]
    ):
        node = node.regular()
        return node.replace(children=(only(node.content, inside),))
    return node if node.kind is Kind.UNKNOWN else Unread()
