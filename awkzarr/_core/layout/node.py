"""What every family of node provides, and the values that pass between them."""

import copy
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from enum import Enum
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeAlias, TypeVar

import awkward as ak
import msgspec
import numpy as np

from awkzarr._core.layout.summary import Blocks, Summary
from awkzarr._core.ranges import Array, Ranges

T = TypeVar("T")
DType = np.dtype[Any]
Layout: TypeAlias = ak.contents.Content
#: The field names that lead to a column, such as `("muons", "pt")`.
Path = tuple[str, ...]
#: The number of the child to go to at each level. Unlike a path, it leads to exactly one node.
Route = tuple[int, ...]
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


class Kind(Enum):
    """What a node's values are, whatever their layout. Values of two kinds need a union."""

    UNKNOWN = "unknown"
    BOOLEAN = "boolean"
    NUMBER = "number"
    DATETIME = "datetime"
    TIMEDELTA = "timedelta"
    STRING = "string"
    BYTESTRING = "bytestring"
    LIST = "list"
    RECORD = "record"
    TUPLE = "tuple"
    UNION = "union"


class FormMapping(msgspec.Struct, frozen=True):
    """Which members of a dataset's unions take the values of a node, and of the nodes below it.

    `mapping.py` explains it, and has the operations on it.
    """

    #: None stands for the node's own number in its union, or for 0 if it is in none.
    member: int | None = None
    #: By the number of the child. One that is left out has the mapping `PLAIN`.
    children: dict[int, "FormMapping"] = {}

    def __bool__(self) -> bool:
        return self.member is not None or bool(self.children)

    def child(self, i: int) -> "FormMapping":
        return self.children.get(i, PLAIN)


#: Fields go by their names, and the members of unions by their positions.
PLAIN = FormMapping()


class Stored(Protocol):
    """A buffer that is not in memory."""

    dtype: DType

    def __len__(self) -> int: ...

    def damaged(self, problem: str) -> Exception: ...


Buffer = Array | Stored


class Tree:
    """A node with its length, its buffers and its children."""

    __slots__ = ("_children", "buffers", "length", "node", "summary")

    #: It is part of a stored part, and so are all the trees below it.
    is_stored: ClassVar[bool] = False
    #: Its rows lie in other trees, which `resolved` gives.
    is_spliced = False

    def __init__(
        self,
        node: "Node",
        length: int,
        buffers: Sequence[Buffer] = (),
        children: Sequence["Tree"] = (),
        summary: Summary | None = None,
    ) -> None:
        """`summary` is the statistics that were stored with it, if any were."""
        self.node, self.length, self.buffers = node, length, buffers
        self._children, self.summary = children, summary

    @property
    def mapping(self) -> FormMapping:
        """How its values go into another form."""
        return PLAIN

    @property
    def blocks(self) -> Blocks | None:
        """The statistics for each block of its part's rows, if they were stored."""
        return None

    @property
    def digest(self) -> str | None:
        """Equal only for trees with the same form and bits. Stored categories have one."""
        return None

    def resolved(self, node: "Node", rows: Ranges, mapping: FormMapping) -> "Plan[list[Piece]]":
        """For a spliced tree, some of its rows as pieces that can make the form `node`."""
        raise NotImplementedError

    def child(self, i: int) -> "Tree":
        return self._children[i]

    @property
    def children(self) -> list["Tree"]:
        if not self.node.children:
            return []
        # A subclass that makes its children on demand overrides `child`, and holds none here.
        return [*(self._children or map(self.child, range(len(self.node.children))))]

    def with_node(self, node: "Node") -> "Tree":
        """Return a tree with the same buffers and children, and another top node."""
        return self if node is self.node else Tree(node, self.length, self.buffers, self.children)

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


class InvalidLayout(ValueError):
    """A layout in memory whose buffers contradict each other, or that is past a limit."""


def invalid(buffer: Buffer, problem: str) -> Exception:
    if isinstance(buffer, np.ndarray):
        return InvalidLayout(f"the array's layout is invalid: it has {problem}")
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
    def kind(self) -> Kind:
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
    def is_categorical(self) -> bool:
        return False

    @property
    def is_union(self) -> bool:
        """Unlike the kind `UNION`, this is false for a categorical around a union."""
        return False

    @property
    def has_no_rows(self) -> bool:
        """Whether it can only have the length 0, as an EmptyArray does."""
        return self.kind is Kind.UNKNOWN and not self.is_option

    @property
    def unwrapped(self) -> "Node":
        """The node that holds its values: its content if it is a wrapper, else itself."""
        return self.content if self.is_wrapper else self

    @property
    def members(self) -> "Sequence[Node]":
        """A union's members; any other node is its own only member."""
        return self.children if self.is_union else (self,)

    @property
    def labels(self) -> Sequence[str | None]:
        """The field name that leads to each child, or None."""
        return (None,) * len(self.children)

    @property
    def content(self) -> "Node":
        return self.children[0]

    def same_kind(self, other: "Node") -> bool:
        """Tuples of different lengths are of different kinds too."""
        kind = self.kind
        return kind is other.kind and (
            kind is not Kind.TUPLE or len(self.unwrapped.children) == len(other.unwrapped.children)
        )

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
        """The tree of a layout of this family. `below` gives the tree of each of its contents."""
        raise NotImplementedError

    def build(self, buffers: Sequence[Any], children: list[Layout], length: Length) -> Layout:
        """The inverse of `split`. A buffer is a NumPy array or one of awkward's virtual ones."""
        raise NotImplementedError

    def own_parameters(self) -> dict[str, Any] | None:
        """A copy of its parameters, as a Content takes them."""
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

    def nbytes(self, length: int) -> int:
        """The size of its own buffers for so many rows."""
        sizes = zip(self.sizes(length), self.dtypes(), strict=True)
        return sum(size * dtype.itemsize for size, dtype in sizes)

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
        """Whether `step` can make this node from another, leaving their children aside."""
        raise NotImplementedError

    def below(self, tree: Tree) -> Sequence[tuple[int, Tree]]:
        """For a tree that it admits, the trees that supply its children, with their numbers."""
        return [(i, tree.child(i)) for i in range(len(self.children))]

    def step(self, pieces: list[Piece]) -> Plan[Step]:
        """Its buffers for the pieces' rows, end to end, and the child rows that they need."""
        raise NotImplementedError

    def reach(self, piece: Piece) -> Plan[Sequence[Ranges]]:
        """For some rows of its own tree, the rows of each child that they use, once per use."""
        raise NotImplementedError

    def by_member(self, piece: Piece) -> Plan[tuple[list[Piece], Ranges]]:
        """For some rows of a union: those of each member, and each row's place among them all."""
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

    def named(self, name: str) -> list["Node"]:
        """Those of its `fields` that have one name."""
        return [node for child in self.children for node in child.named(name)]

    def regular(self) -> "Node":
        """With the first inner dimension of an nD leaf as a node of its own."""
        return self

    def regular_tree(self, tree: Tree) -> Tree:
        """Its own tree in the form that `regular` gives."""
        return tree

    def around(
        self, layout: Layout, length: int, buffers: Sequence[Array], children: list[Tree]
    ) -> Tree:
        """The tree of a layout, given this node without children or parameters."""
        node = self.replace(
            children=tuple(child.node for child in children), parameters=own_copy(layout.parameters)
        )
        return Tree(node, int(length), buffers, children)


def comparable(value: Any) -> Any:
    """A stand-in on which `==` works, even if the parameters hold NaN or NumPy arrays."""
    if isinstance(value, Mapping):
        return {key: comparable(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [comparable(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return comparable(value.tolist()) if value.dtype.kind in "biufSU" else repr(value)
    return "NaN" if value != value else value
