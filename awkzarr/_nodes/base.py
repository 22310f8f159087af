"""What every family of node provides, and the values that pass between them."""

import copy
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeVar

import awkward as ak
import msgspec
import numpy as np

from awkzarr._nodes.summary import Summary
from awkzarr._ranges import Array, Ranges

T = TypeVar("T")
DType = np.dtype[Any]
Layout = Any
Path = tuple[str, ...]
#: The fields to keep, by name; None keeps all that is below.
Wanted = Mapping[str, "Wanted"] | None
#: A function stands for a length that only reading can tell.
Length = int | Callable[[], int]

#: Awkward's own routines exhaust Python's stack not far beyond this.
MAX_DEPTH = 100
#: Empty records and lists of size zero take no bytes, so nothing else bounds their number.
MAX_LENGTH = 1 << 44

INDEX_TYPES: dict[str, DType] = {
    "i32": np.dtype("i4"),
    "u32": np.dtype("u4"),
    "i64": np.dtype("i8"),
}
_INDEX_NAMES = {dtype: name for name, dtype in INDEX_TYPES.items()}
_INDEX_LIMITS = {"i32": 2**31 - 1, "u32": 2**32 - 1, "i64": 2**63 - 1}


class Stored(Protocol):
    """A buffer that is not in memory."""

    dtype: DType

    def __len__(self) -> int: ...

    def damaged(self, problem: str) -> Exception: ...


Buffer = Array | Stored


class Tree:
    """A node with its length, its buffers and its children."""

    __slots__ = ("_children", "buffers", "length", "node", "summary")

    def __init__(
        self,
        node: "Node",
        length: int,
        buffers: Sequence[Buffer] = (),
        children: Sequence["Tree"] = (),
        summary: Summary | None = None,
    ) -> None:
        self.node, self.length, self.buffers = node, length, buffers
        self._children, self.summary = children, summary

    def child(self, i: int) -> "Tree":
        return self._children[i]

    @property
    def children(self) -> list["Tree"]:
        return [self.child(i) for i in range(len(self.node.children))]

    def all(self) -> "Piece":
        return Piece(self, Ranges.between(0, self.length))


class Piece(NamedTuple):
    """Some rows of a tree."""

    tree: Tree
    rows: Ranges
    #: Give each row its own copy of content that rows share.
    spread: bool = False

    def into(self, tree: Tree, rows: Ranges | None = None) -> "Piece":
        return Piece(tree, self.rows if rows is None else rows, self.spread)

    def gather(self, buffer: int = 0, rows: Ranges | None = None) -> "Gather":
        source = self.tree.buffers[buffer]
        return Gather(source.dtype, [(source, self.rows if rows is None else rows)])


class Gather(NamedTuple):
    """A request for one array: items of several buffers, end to end. It must not be changed."""

    dtype: DType
    sources: list[tuple[Buffer, Ranges]]


#: A computation that asks for arrays one round at a time, and does not care where they lie.
Plan = Generator[list[Gather], list[Array], T]


class Step(NamedTuple):
    """A node's own buffers for some rows, and the pieces that make each of its children."""

    buffers: Sequence[Array]
    children: Sequence[list[Piece]]


def together(plans: Iterable[Plan[T]]) -> Plan[list[T]]:
    """Advance plans side by side, so that their requests share rounds."""
    waiting: list[tuple[int, Plan[T], Any]] = [(i, plan, None) for i, plan in enumerate(plans)]
    results: list[Any] = [None] * len(waiting)
    while waiting:
        asked = []
        requests: list[Gather] = []
        for i, plan, answer in waiting:
            try:
                more = plan.send(answer)
            except StopIteration as stop:
                results[i] = stop.value
            else:
                asked.append((i, plan, len(requests), len(requests) + len(more)))
                requests += more
        answers = (yield requests) if asked else []
        waiting = [(i, plan, answers[start:stop]) for i, plan, start, stop in asked]
    return results


def invalid(buffer: Buffer, problem: str) -> Exception:
    if isinstance(buffer, np.ndarray):
        return ValueError(f"the array's layout is invalid: it has {problem}")
    return buffer.damaged(f"it holds {problem}")


def in_memory(holder: Any) -> Array:
    """The NumPy array behind an Index or a NumpyArray, loaded if it is virtual."""
    data = holder.data
    return np.asarray(data.materialize() if hasattr(data, "materialize") else data)


def own_copy(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Parameters that nobody else can change."""
    return {k: v if type(v) is str else copy.deepcopy(v) for k, v in parameters.items()}


def index_name(array: Array) -> str:
    return _INDEX_NAMES[array.dtype]


def index_for(name: str, largest: int) -> str:
    """The given index type, or 64 bits if that is too narrow."""
    return name if largest <= _INDEX_LIMITS[name] else "i64"


def length_arguments(length: Length, name: str) -> dict[str, Any]:
    """The keywords that give a Content its length, now or when it is first needed."""
    if isinstance(length, int):
        return {name: length}
    return {name: ak.typetracer.unknown_length, f"{name}_generator": length}


def choice(form: Mapping[str, Any], key: str, allowed: Iterable[T]) -> T:
    """A value from a stored form, which must be one of a few."""
    value = form[key]
    for option in allowed:
        if type(value) is type(option) and value == option:
            return option
    raise ValueError(f"{value!r} is no valid {key}")


class Node(msgspec.Struct, frozen=True, kw_only=True):
    """One node of a form, with the nodes below it."""

    children: tuple["Node", ...] = ()
    parameters: dict[str, Any] = {}

    #: The names of its buffers.
    roles: ClassVar[tuple[str, ...]] = ()

    # What it is.

    @property
    def kind(self) -> str:
        """What its values are, whatever their layout. Only nodes of one kind join."""
        raise NotImplementedError

    @property
    def is_option(self) -> bool:
        return False

    @property
    def is_wrapper(self) -> bool:
        """Whether its values are its only child's, picked out or missing."""
        return False

    @property
    def is_transparent(self) -> bool:
        """Whether it is a wrapper that adds nothing to the type."""
        return False

    @property
    def labels(self) -> Sequence[str | None]:
        """The field name that leads to each child, or None."""
        return (None,) * len(self.children)

    @property
    def content(self) -> "Node":
        return self.children[0]

    def replace(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)

    # To and from awkward.

    @classmethod
    def parse(cls, form: Mapping[str, Any], **common: Any) -> "Node":
        """The node for a stored form; `ValueError` if awkward has no such node."""
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        """Its form as awkward spells it, without parameters or children."""
        raise NotImplementedError

    @classmethod
    def split(cls, layout: Layout, below: Callable[[Layout], Tree]) -> Tree:
        raise NotImplementedError

    def build(self, buffers: Sequence[Any], children: list[Layout], length: Length) -> Layout:
        raise NotImplementedError

    def own_parameters(self) -> dict[str, Any] | None:
        """For a layout."""
        return own_copy(self.parameters) if self.parameters else None

    def array_names(self) -> tuple[str, ...]:
        """The values of the `__array__` parameter that are reserved and allowed here."""
        return ()

    # Its invariants.

    def dtypes(self) -> Sequence[DType]:
        return ()

    def sizes(self, length: int) -> Sequence[int]:
        """How many items of each buffer so many rows use."""
        return (length,) * len(self.roles)

    def child_length(self, length: int) -> int | None:
        """How many items of each child so many rows use, if the buffers have no say in that."""
        return None

    def has_length(self, tree: Tree) -> bool:
        """Whether awkward would give a tree the length that it claims."""
        return all(len(b) == n for b, n in zip(tree.buffers, self.sizes(tree.length), strict=True))

    def check(self, tree: Tree, buffers: Sequence[Array]) -> None:
        """Raise if some items of a tree's buffers point outside its children."""

    # Making it from rows of other trees.

    def admits(self, other: "Node") -> bool:
        """Whether values of another node can become this one's, children aside."""
        raise NotImplementedError

    def below(self, tree: Tree) -> Sequence[tuple[int, Tree]]:
        """For a tree that it admits, the trees that supply its children, with their numbers."""
        return [(i, tree.child(i)) for i in range(len(self.children))]

    def step(self, pieces: list[Piece]) -> Plan[Step]:
        """Its buffers for the pieces' rows, end to end, and the child rows that they need."""
        raise NotImplementedError

    def summarise(self, piece: Piece) -> Plan[tuple[Summary | None, Sequence[Ranges]]]:
        """Statistics of some rows of its own tree, and the rows of each child that they reach."""
        raise NotImplementedError

    # Changing the form.

    def widened(self, child_length: int) -> "Node":
        """With an index that can count a child's items."""
        return self

    def pruned(self, wanted: Wanted) -> "Node":
        """Less the fields that are not wanted."""
        if wanted is None or not self.children:
            return self
        return self.replace(children=tuple(child.pruned(wanted) for child in self.children))

    def fields(self) -> list[tuple[str, "Node"]]:
        """The fields of the nearest records."""
        return [field for child in self.children for field in child.fields()]

    def regular(self) -> "Node":
        """With the first inner dimension of an nD leaf as a node of its own."""
        return self

    def regular_tree(self, tree: Tree) -> Tree:
        return tree

    def around(
        self, layout: Layout, length: int, buffers: Sequence[Array], children: list[Tree]
    ) -> Tree:
        """The tree of a layout, given this node without children or parameters."""
        node = self.replace(
            children=tuple(child.node for child in children), parameters=own_copy(layout.parameters)
        )
        return Tree(node, int(length), buffers, children)
