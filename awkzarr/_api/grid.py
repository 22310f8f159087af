"""What a view's form says of the grid and of its cells."""

import math
from collections.abc import Iterator

import numpy as np

from awkzarr._adapters.numpy_out import NumpyConverter
from awkzarr._core.caching import cached_property
from awkzarr._core.layout import dtypes, plan
from awkzarr._core.layout.base import DType, Kind, Node
from awkzarr._core.layout.casting import common_dtype
from awkzarr._core.layout.forms import type_text
from awkzarr._core.layout.lists import Regular
from awkzarr._core.layout.records import Record
from awkzarr._core.read.view import View


def is_ndarray(node: Node) -> bool:
    is_named = node.parameters.get("__record__") == dtypes.NDARRAY
    return is_named and isinstance(node, Record) and sorted(node.names) == ["data", "shape"]


def _is_axis(node: Node) -> bool:
    return node.kind is Kind.LIST and isinstance(node.regular(), Regular)


def inner_axes(node: Node) -> tuple[tuple[int, ...], Node]:
    """The sizes of the regular lists that a form starts with, and the form of their items."""
    sizes: tuple[int, ...] = ()
    while _is_axis(node.unwrapped):
        node = node.unwrapped.regular()
        sizes, node = (*sizes, node.child_length(1) or 0), node.content
    return sizes, node


class Grid:
    """`TypeError` unless the view holds ndarrays.

    The regular lists above the cells are axes of the grid. A cell is a list, perhaps of regular
    lists, or an "awkzarr.ndarray" record. Without either, each row is one.
    """

    def __init__(self, view: View) -> None:
        node, path, sizes, levels = view.node, view.prefix, list[int](), 0
        #: The form of a cell, how many nodes lie above it, and the fields that lead on from it.
        self.node, self.levels, self.path = node, 0, path
        while (isinstance(node, Regular) and _is_axis(node)) or (path and isinstance(node, Record)):
            sizes += [node.size] if isinstance(node, Regular) else []
            node, path, levels = node.content, path[isinstance(node, Record) :], levels + 1
        if all(self._is_ragged(one) for one in self._members(node, path)):
            self.node, self.levels, self.path = node, levels, path
        else:
            sizes = []
        #: The shape of one row.
        self.inner = tuple(sizes)
        self.unit = math.prod(sizes)
        #: The forms that a cell's ndarray can have; several in a union.
        self.members = list(self._members(self.node, self.path))
        is_scalar = view.node.parameters.get(dtypes.SCALAR) is True and view.length == 1
        self.shape: tuple[int, ...] = () if is_scalar else (view.length, *sizes)
        self._items = [self._items_of(one) for one in self.members]
        if any(one.kind in (Kind.LIST, Kind.UNION) for one in self._items) or not any(
            one.kind is Kind.LIST or is_ndarray(one) for one in self.members
        ):
            raise TypeError(
                f"{view.name} has rows of the type {type_text(view.node)}, which are no ndarrays. "
                "Open it with awkzarr.open, and pass a column of that here."
            )

    @classmethod
    def _members(cls, node: Node, path: tuple[str, ...]) -> Iterator[Node]:
        node = node.unwrapped
        if node.is_union or (path and isinstance(node, Record)):
            for child in node.children:
                yield from cls._members(child, path[isinstance(node, Record) :])
        else:
            yield node

    @staticmethod
    def _is_ragged(node: Node) -> bool:
        return is_ndarray(node) or (node.kind is Kind.LIST and not _is_axis(node))

    @classmethod
    def _items_of(cls, node: Node) -> Node:
        if is_ndarray(node):
            node = node.named("data")[0].unwrapped
        is_variable = node.kind is Kind.LIST and not _is_axis(node)
        return inner_axes(node.content if is_variable else node)[1]

    def check_items(self, cells: Node) -> None:
        """Refuse new cells with items of another kind, which the dtype object would let in."""
        kinds = {one.kind for one in self._items} | {Kind.UNKNOWN}
        for items in map(self._items_of, self._members(cells, ())):
            if self.dtype.kind == "O" and items.kind not in kinds:
                raise ValueError(
                    f"{type_text(items)} values do not fit cells of {type_text(self._items[0])}"
                )

    @cached_property
    def dtype(self) -> DType:
        known = [one for one in self._items if one.kind is not Kind.UNKNOWN]
        empty = (NumpyConverter(False, {}).convert(plan.build(plan.empty(one))) for one in known)
        return common_dtype({one.dtype for one in empty} or {np.dtype(float)})
