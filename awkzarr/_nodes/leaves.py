"""Nodes without children: numbers, and the array of unknown type."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._nodes import summary
from awkzarr._nodes.base import (
    MAX_LENGTH,
    DType,
    Gather,
    Layout,
    Length,
    Node,
    Piece,
    Plan,
    Step,
    Tree,
    in_memory,
    own_copy,
)
from awkzarr._nodes.lists import Regular
from awkzarr._nodes.summary import Summary
from awkzarr._ranges import BLOCK, Ranges

# NumPy's limit, less the axis of the rows.
_MAX_INNER_DIMENSIONS = 63


@lru_cache(maxsize=256)
def dtype_of(primitive: str) -> DType:
    dtype: DType = ak.types.numpytype.primitive_to_dtype(primitive)
    if str(dtype) != primitive or (dtype.kind in "mM" and np.datetime_data(dtype)[1] < 1):
        raise ValueError(f"{primitive!r} is no valid primitive")
    return dtype


@lru_cache(maxsize=256)
def primitive_of(dtype: DType) -> str:
    return str(dtype)


def _exact_integers(dtype: DType) -> tuple[int, int]:
    """The interval in which a numeric dtype has every integer."""
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    limit = 2 ** (int(np.finfo(dtype).nmant) + 1)
    return -limit, limit


class Leaf(Node, frozen=True, kw_only=True):
    """A NumpyArray. Its buffer is flat, in C order."""

    primitive: str
    inner_shape: tuple[int, ...] = ()

    roles = ("data",)

    @property
    def dtype(self) -> DType:
        return dtype_of(self.primitive)

    @property
    def kind(self) -> str:
        return "list" if self.inner_shape else self.item_kind

    @property
    def item_kind(self) -> str:
        return {"b": "boolean", "M": "datetime", "m": "timedelta"}.get(self.dtype.kind, "number")

    @property
    def is_text(self) -> bool:
        return self.parameters.get("__array__") in ("char", "byte")

    @classmethod
    def parse(cls, form: Mapping[str, Any], **common: Any) -> Node:
        shape = tuple(form.get("inner_shape", ()))
        if shape and not (
            len(shape) <= _MAX_INNER_DIMENSIONS
            and all(type(size) is int and size >= 0 for size in shape)
            and math.prod(size or 1 for size in shape) <= MAX_LENGTH
        ):
            raise ValueError(f"{shape!r} is no valid inner shape")
        dtype_of(form["primitive"])
        return cls(primitive=form["primitive"], inner_shape=shape, **common)

    def describe(self) -> dict[str, Any]:
        form: dict[str, Any] = {"class": "NumpyArray", "primitive": self.primitive}
        return form | {"inner_shape": list(self.inner_shape)} if self.inner_shape else form

    @classmethod
    def split(cls, layout: Layout, below: Callable[[Layout], Tree]) -> Tree:
        data = in_memory(layout)
        node = cls(
            primitive=primitive_of(data.dtype),
            inner_shape=data.shape[1:],
            parameters=own_copy(layout.parameters),
        )
        return Tree(node, len(data), [data.reshape(-1)])

    def build(self, buffers: Sequence[Any], children: list[Layout], length: Length) -> Layout:
        (data,) = buffers
        if self.inner_shape and isinstance(data, np.ndarray):
            assert isinstance(length, int)
            data = data.reshape(length, *self.inner_shape)
        return ak.contents.NumpyArray(data, parameters=self.own_parameters())

    def array_names(self) -> tuple[str, ...]:
        return ("char", "byte") if self.primitive == "uint8" and not self.inner_shape else ()

    def dtypes(self) -> Sequence[DType]:
        return (self.dtype,)

    def sizes(self, length: int) -> Sequence[int]:
        return (length * math.prod(self.inner_shape),)

    def has_length(self, tree: Tree) -> bool:
        # NumPy refuses a shape whose product overflows, even if another of its sizes is zero.
        extent = tree.length * math.prod(size or 1 for size in self.inner_shape)
        return extent <= MAX_LENGTH and super().has_length(tree)

    def admits(self, other: Node) -> bool:
        if not isinstance(other, Leaf) or other.inner_shape != self.inner_shape:
            return False
        # NumPy takes None for float64, in a comparison too.
        common = self.common_dtype(other)
        return common is not None and common == self.dtype

    def common_dtype(self, other: "Leaf") -> DType | None:
        """The dtype for the values of both; whether large integers fit is for `holds` to say."""
        a, b = self.dtype, other.dtype
        if a == b or not self.item_kind == other.item_kind == "number":
            return a if a == b else None
        common = np.promote_types(a, b)
        if a.kind in "iu" and b.kind in "iu" and common.kind == "f":
            return a if a == np.uint64 else np.dtype(np.int64)
        return common

    def holds(self, tree: Tree, *, unused_too: bool) -> bool:
        """Whether every value of an admitted tree stays the same in this dtype.

        A stored tree's statistics say nothing of the values that no row uses.
        """
        (data,) = tree.buffers
        if data.dtype == self.dtype or data.dtype.kind not in "iu" or not len(data):
            return True
        if isinstance(data, np.ndarray):
            low, high = summary.of_values(data).range or (0, 0)
        elif unused_too:
            low, high = _exact_integers(data.dtype)
        else:
            low, high = (tree.summary or Summary()).range or (0, 0)
        least, most = _exact_integers(self.dtype)
        return least <= low and high <= most

    def step(self, pieces: list[Piece]) -> Plan[Step]:
        size = math.prod(self.inner_shape)
        sources = [(piece.tree.buffers[0], piece.rows.scaled(size)) for piece in pieces]
        return Step((yield [Gather(self.dtype, sources)]), ())

    def summarise(self, piece: Piece) -> Plan[tuple[Summary | None, Sequence[Ranges]]]:
        total = None
        if not self.is_text:
            for items in piece.rows.scaled(math.prod(self.inner_shape)).pieces(BLOCK):
                (values,) = yield [piece.gather(0, items)]
                block = summary.of_values(values)
                total = total + block if total else block
        return total, ()

    def regular(self) -> Node:
        if not self.inner_shape:
            return self
        inner = Leaf(primitive=self.primitive, inner_shape=self.inner_shape[1:])
        return Regular(size=self.inner_shape[0], children=(inner,), parameters=self.parameters)

    def regular_tree(self, tree: Tree) -> Tree:
        if not self.inner_shape:
            return tree
        node, size = self.regular(), self.inner_shape[0]
        inner = Tree(node.content, tree.length * size, tree.buffers, (), tree.summary)
        return Tree(node, tree.length, (), [inner], summary.of_equal_lengths(tree.length, size))


class Empty(Node, frozen=True, kw_only=True):
    """An EmptyArray: no items, and so no type yet."""

    @property
    def kind(self) -> str:
        return "unknown"

    @classmethod
    def parse(cls, form: Mapping[str, Any], **common: Any) -> Node:
        if common["parameters"]:
            raise ValueError("an EmptyArray cannot have parameters")
        return cls()

    def describe(self) -> dict[str, Any]:
        return {"class": "EmptyArray"}

    @classmethod
    def split(cls, layout: Layout, below: Callable[[Layout], Tree]) -> Tree:
        return Tree(cls(), 0)

    def build(self, buffers: Sequence[Any], children: list[Layout], length: Length) -> Layout:
        return ak.contents.EmptyArray()

    def has_length(self, tree: Tree) -> bool:
        return tree.length == 0

    def admits(self, other: Node) -> bool:
        return isinstance(other, Empty)

    def step(self, pieces: list[Piece]) -> Plan[Step]:
        yield from ()
        return Step((), ())

    def summarise(self, piece: Piece) -> Plan[tuple[Summary | None, Sequence[Ranges]]]:
        yield from ()
        return None, ()
