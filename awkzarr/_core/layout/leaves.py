"""The nodes without children: NumpyArray, EmptyArray, and a stand-in for unread values."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._core.layout.lists import Regular
from awkzarr._core.layout.node import (
    MAX_LENGTH,
    DType,
    Gather,
    Kind,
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
from awkzarr._core.layout.time_units import ticks_in
from awkzarr._core.ranges import Ranges

# NumPy allows 64 axes, and the rows take one.
_MAX_INNER_DIMENSIONS = 63
_NUMPY = ak.contents.EmptyArray().backend
_KINDS = {"b": Kind.BOOLEAN, "M": Kind.DATETIME, "m": Kind.TIMEDELTA}
#: The item size of each long double that NumPy lacks on this computer, as it does on Windows and on
#: Apple's processors.
MISSING_PRIMITIVES = {
    name: size for name, size in (("float128", 16), ("complex256", 32)) if not hasattr(np, name)
}


@lru_cache(maxsize=256)
def dtype_of(primitive: str) -> DType:
    """Return the dtype for awkward's name of a primitive, or raise if the name is invalid.

    A name in `MISSING_PRIMITIVES` gives raw bytes of its size, so that other columns can be read.
    """
    if primitive in MISSING_PRIMITIVES:
        return np.dtype((np.void, MISSING_PRIMITIVES[primitive]))
    dtype: DType = ak.types.numpytype.primitive_to_dtype(primitive)
    if str(dtype) != primitive or (dtype.kind in "mM" and np.datetime_data(dtype)[1] < 1):
        raise ValueError(f"{primitive!r} is no valid primitive")
    return dtype


@lru_cache(maxsize=256)
def primitive_of(dtype: DType) -> str:
    """Return awkward's name for a dtype. It is cached because `str(dtype)` is slow."""
    return str(dtype)


def exact_integers(dtype: DType) -> tuple[int, int]:
    """Return the ends of the interval in which a numeric dtype holds every integer exactly."""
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
    def kind(self) -> Kind:
        return Kind.LIST if self.inner_shape else _KINDS.get(self.dtype.kind, Kind.NUMBER)

    @property
    def items_per_row(self) -> int:
        return math.prod(self.inner_shape)

    @property
    def is_text(self) -> bool:
        """Whether the leaf holds the bytes of strings or bytestrings."""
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
        return _leaf(form["primitive"], shape, common["parameters"])

    def describe(self) -> dict[str, Any]:
        form: dict[str, Any] = {"class": "NumpyArray", "primitive": self.primitive}
        return form | {"inner_shape": list(self.inner_shape)} if self.inner_shape else form

    @classmethod
    def split(cls, layout: Layout, below: Callable[[Layout], Tree]) -> Tree:
        data = in_memory(layout)
        node = _leaf(primitive_of(data.dtype), data.shape[1:], own_copy(layout.parameters))
        return Tree(node, len(data), (data.reshape(-1),))

    def build(self, buffers: Sequence[Any], children: list[Layout], length: Length) -> Layout:
        (data,) = buffers
        if self.inner_shape and isinstance(data, np.ndarray):
            assert isinstance(length, int)
            data = data.reshape(length, *self.inner_shape)
        # Finding the backend would take awkward as long as the rest of its constructor.
        backend = _NUMPY if type(data) is np.ndarray else None
        return ak.contents.NumpyArray(data, parameters=self.own_parameters(), backend=backend)

    def array_names(self) -> tuple[str, ...]:
        return ("char", "byte") if self.primitive == "uint8" and not self.inner_shape else ()

    def dtypes(self) -> Sequence[DType]:
        return (self.dtype,)

    def sizes(self, length: int) -> Sequence[int]:
        return (length * self.items_per_row,)

    def nbytes(self, length: int) -> int:
        return length * math.prod(self.inner_shape) * dtype_of(self.primitive).itemsize

    def has_length(self, tree: Tree) -> bool:
        if not self.inner_shape:
            return len(tree.buffers[0]) == tree.length <= MAX_LENGTH
        # NumPy refuses a shape whose product overflows, even if another of its sizes is zero.
        extent = tree.length * math.prod(size or 1 for size in self.inner_shape)
        return extent <= MAX_LENGTH and super().has_length(tree)

    def admits(self, other: Node) -> bool:
        if not isinstance(other, Leaf) or other.inner_shape != self.inner_shape:
            return False
        # `np.dtype("f8") == None` is true, so None must be ruled out first.
        common = self.common_dtype(other)
        return common is not None and common == self.dtype

    def common_dtype(self, other: "Leaf") -> DType | None:
        """Return the dtype for the values of both leaves, or None if they have none.

        Large values may not fit that dtype, which `common_form.fitted` checks.
        """
        a, b = self.dtype, other.dtype
        if a != b and a.kind in "mM":
            return a if ticks_in(b, a) else b if ticks_in(a, b) else None
        if a == b or a.kind not in "iufc" or b.kind not in "iufc":
            return a if a == b else None
        common = np.promote_types(a, b)
        if a.kind in "iu" and b.kind in "iu" and common.kind == "f":
            return a if a == np.uint64 else np.dtype(np.int64)
        return common

    def step(self, pieces: list[Piece]) -> Plan[Step]:
        size, buffers = self.items_per_row, [piece.tree.buffers[0] for piece in pieces]
        rows = [piece.rows.scaled(size) for piece in pieces]
        return Step((yield [Gather(self.dtype, buffers, rows)]), ())

    def reach(self, piece: Piece) -> Plan[Sequence[Ranges]]:
        yield from ()
        return ()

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
        return Tree(node, tree.length, (), [inner])


def _leaf(primitive: str, inner_shape: tuple[int, ...], parameters: dict[str, Any]) -> Leaf:
    if inner_shape or parameters or type(parameters) is not dict:
        return Leaf(primitive=primitive, inner_shape=inner_shape, parameters=parameters)
    return plain_leaf(primitive)


@lru_cache(maxsize=256)
def plain_leaf(primitive: str) -> Leaf:
    """Return the one node for all plain leaves of a dtype, so that wide forms compare quickly."""
    dtype_of(primitive)
    return Leaf(primitive=primitive)


class Empty(Node, frozen=True, kw_only=True):
    """An EmptyArray, which has no items and so no type yet."""

    @property
    def kind(self) -> Kind:
        return Kind.UNKNOWN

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

    def reach(self, piece: Piece) -> Plan[Sequence[Ranges]]:
        yield from ()
        return ()


class Unread(Node, frozen=True, kw_only=True):
    """A node that stands in a form for values that need not be read. It is never built.

    For example, the filter `len(x) > 2` reads the lists `x` with this node in place of their items.
    """

    @property
    def kind(self) -> Kind:
        # The kind must allow rows, unlike `UNKNOWN`, and must not be one that filters compute with.
        return Kind.RECORD

    def describe(self) -> dict[str, Any]:
        return {}

    def admits(self, other: Node) -> bool:
        return True

    def step(self, pieces: list[Piece]) -> Plan[Step]:
        yield from ()
        return Step((), ())
