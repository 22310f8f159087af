"""The contract that every family of nodes implements, and the values that its methods exchange.

`Node` is a form, `Tree` a form with buffers, and `Piece` some rows of a tree. Methods that need the
items of a buffer return a `Plan`, which asks for them with `Gather` requests.
"""

import copy
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeAlias, TypeVar

import awkward as ak
import msgspec
import numpy as np

from awkzarr._core.layout.node_statistics import Blocks, Summary
from awkzarr._core.ranges import Array, Ranges

T = TypeVar("T")
DType = np.dtype[Any]
Layout: TypeAlias = ak.contents.Content
#: The field names that lead to a column, such as `("muons", "pt")`.
Path = tuple[str, ...]
#: The number of the child to go to at each level. Unlike a path, it leads to exactly one node.
Route = tuple[int, ...]
#: The fields to keep, as nested dicts by name. None keeps a field whole: `{"muons": {"pt": None}}`.
Wanted = Mapping[str, "Wanted"] | None
#: A number of rows, or a function that returns it where it is known only after a read.
Length = int | Callable[[], int]

#: The deepest nesting of nodes. Awkward's own routines exhaust Python's stack not far beyond it.
MAX_DEPTH = 100
#: The most items at one level. Empty records and lists of size zero take no bytes, so the size of
#: their buffers cannot bound their number.
MAX_LENGTH = 1 << 44

INDEX_TYPES: dict[str, DType] = {
    "i32": np.dtype("i4"),
    "u32": np.dtype("u4"),
    "i64": np.dtype("i8"),
}
_INDEX_NAMES = {dtype: name for name, dtype in INDEX_TYPES.items()}
# `dict` comes first, as the test for an abstract class is slow.
_MAPPINGS = dict, Mapping
_INDEX_LIMITS = {"i32": 2**31 - 1, "u32": 2**32 - 1, "i64": 2**63 - 1}


class Kind(Enum):
    """What a node's values are, whatever their layout. Only a union holds values of two kinds."""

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

    `union_mapping.py` explains it, and has the operations on it.
    """

    #: The member of the dataset's union that takes this node's values. None stands for the node's
    #: number in its own union, or for 0 if the node is in no union.
    member: int | None = None
    #: The mapping of each child, by the child's number. A child that is absent has `PLAIN`.
    children: dict[int, "FormMapping"] = {}

    def __bool__(self) -> bool:
        return self.member is not None or bool(self.children)

    def child(self, i: int) -> "FormMapping":
        return self.children.get(i, PLAIN)


#: The default mapping, which matches fields by name and the members of unions by position.
PLAIN = FormMapping()


class Stored(Protocol):
    """A buffer that lies in a store, and is read only through a `Gather` request."""

    dtype: DType

    def __len__(self) -> int: ...

    def damaged(self, problem: str) -> Exception: ...


Buffer = Array | Stored


class Tree:
    """A node with its length, its buffers and its children."""

    __slots__ = ("_children", "buffers", "length", "node", "summary")

    #: Whether this tree, and every tree below it, belongs to a part that is already stored.
    is_stored: ClassVar[bool] = False
    #: Whether this tree is in memory, is checked, and is known to use all the rows of its children,
    #: except perhaps some categories.
    is_packed: ClassVar[bool] = False
    #: Whether this tree has no values of its own, so that `resolved` must find them in other trees.
    is_spliced = False

    def __init__(
        self,
        node: "Node",
        length: int,
        buffers: Sequence[Buffer] = (),
        children: Sequence["Tree"] = (),
        summary: Summary | None = None,
    ) -> None:
        """Make a tree. `summary` holds the statistics that were stored with the node, if any."""
        self.node, self.length, self.buffers = node, length, buffers
        self._children, self.summary = children, summary

    @property
    def mapping(self) -> FormMapping:
        """Which members of the dataset's unions take this tree's values."""
        return PLAIN

    @property
    def blocks(self) -> Blocks | None:
        """The node's statistics for each block of the part's rows, if the part stores them."""
        return None

    @property
    def digest(self) -> str | None:
        """A hash of the form and the values, which only a categorical's stored content has."""
        return None

    def resolved(self, node: "Node", rows: Ranges, mapping: FormMapping) -> "Plan[list[Piece]]":
        """Find some rows of a spliced tree, as pieces from which the form `node` can be made."""
        raise NotImplementedError

    def sources(self, node: "Node") -> list["Tree"]:
        """Return the trees whose buffers a read of this tree in the form `node` would use."""
        return [self]

    def child(self, i: int) -> "Tree":
        return self._children[i]

    @property
    def children(self) -> list["Tree"]:
        if not self.node.children:
            return []
        # A subclass that makes its children on demand overrides `child`, and holds none here.
        return [*(self._children or map(self.child, range(len(self.node.children))))]

    def leaf_buffers(self, numbers: Sequence[int]) -> list[Buffer] | None:
        """Return the buffer of each of some children, without making trees for them.

        The result is None unless the tree can do so, and those children are flat leaves.
        """
        return None

    def with_node(self, node: "Node") -> "Tree":
        """Return a tree with the same buffers and children, and another top node."""
        return self if node is self.node else Tree(node, self.length, self.buffers, self.children)

    def remade(self, node: "Node", buffers: Sequence[Buffer], children: Sequence["Tree"]) -> "Tree":
        """Return the same tree made of other, equal objects. It stays `is_packed` if it was."""
        return (type(self) if self.is_packed else Tree)(node, self.length, buffers, children)

    def all(self) -> "Piece":
        """Return all the rows of this tree as a piece."""
        return Piece(self, Ranges.between(0, self.length))


class Piece(NamedTuple):
    """Some rows of a tree."""

    tree: Tree
    rows: Ranges
    #: Whether `assemble` gives each row its own copy of any content that several rows share.
    spread: bool = False

    @property
    def is_scattered_in_memory(self) -> bool:
        """Whether the rows are out of order, and the top node's buffer can be indexed at once."""
        is_in_memory = type(self.tree.buffers[0]) is np.ndarray
        return is_in_memory and self.rows.is_scattered and not self.rows.ordered

    def into(self, tree: Tree, rows: Ranges | None = None) -> "Piece":
        """Return a piece of another tree, with the same `spread` and by default the same rows."""
        return Piece(tree, self.rows if rows is None else rows, self.spread)

    def gather(self, buffer: int = 0, rows: Ranges | None = None) -> "Gather":
        """Return a request for items of one of the tree's buffers, by default at `self.rows`."""
        source = self.tree.buffers[buffer]
        return Gather(source.dtype, (source,), (self.rows if rows is None else rows,))


class Gather(msgspec.Struct, gc=False):
    """A request for one array, made of items of several buffers, end to end.

    The answer may be a view of a buffer, or be shared with other requests, so it must not be
    changed.
    """

    dtype: DType
    #: The buffers, and the items to take from each. The two are kept apart, so that the fields of a
    #: record share `rows`, and a wide read makes no pair for the garbage collector to visit.
    buffers: Sequence[Buffer]
    rows: Sequence[Ranges]

    @property
    def sources(self) -> Iterator[tuple[Buffer, Ranges]]:
        """Each buffer with its rows."""
        return zip(self.buffers, self.rows, strict=True)


#: A generator that yields a list of requests and is sent their arrays, one round at a time. The
#: same plan works on buffers in memory and in a store; `assembly.run` drives it.
Plan = Generator[list[Gather], list[Array], T]


class Step(NamedTuple):
    """One level of `assemble`: a node's new buffers, and the pieces that make each child."""

    buffers: Sequence[Array]
    children: Sequence[list[Piece]]


class FlatFields(msgspec.Struct):
    """The fields of a record in several trees, split into flat leaves and others."""

    #: The numbers of the fields that are flat leaves, and for each tree, those fields' buffers.
    numbers: list[int]
    buffers: list[list[Buffer]]
    #: The numbers of the other fields, and for each tree, the trees that supply those fields.
    others: list[int]
    trees: list[list[Tree]]

    def merged(self, leaves: list[Tree], others: list[Tree]) -> list[Tree]:
        """Return new trees for both kinds of fields as one list, in the record's order."""
        found = leaves.copy()
        for at, i in enumerate(self.others):
            found.insert(i, others[at])
        return found


def together(plans: Iterable[Plan[T]]) -> Plan[list[T]]:
    """Run plans side by side, so that their requests share rounds, and return their results."""
    waiting = list(enumerate(plans))
    if len(waiting) == 1:
        return [(yield from waiting[0][1])]
    # What to send each plan next, until that is replaced by the plan's result.
    results: list[Any] = [None] * len(waiting)
    while waiting:
        asking, waiting, ends = waiting, [], []
        requests: list[Gather] = []
        for numbered in asking:
            i, plan = numbered
            try:
                requests += plan.send(results[i])
            except StopIteration as stop:
                results[i] = stop.value
            else:
                waiting.append(numbered)
                ends.append(len(requests))
        answers, start = (yield requests) if waiting else [], 0
        for (i, _), end in zip(waiting, ends, strict=True):
            results[i], start = answers[start:end], end
    return results


class InvalidLayout(ValueError):
    """A layout in memory has buffers that contradict each other, or exceeds a limit."""


def invalid(buffer: Buffer, problem: str) -> Exception:
    """Return the error for a buffer with impossible items. A stored buffer is called damaged."""
    if isinstance(buffer, np.ndarray):
        return InvalidLayout(f"the array's layout is invalid: it has {problem}")
    return buffer.damaged(f"it holds {problem}")


def in_memory(holder: Any) -> Array:
    """Return the NumPy array behind an Index or a NumpyArray, and load it if it is virtual."""
    data = holder.data
    if type(data) is np.ndarray:
        return data
    return np.asarray(data.materialize() if hasattr(data, "materialize") else data)


def own_copy(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return a deep copy of a node's parameters, which the caller may keep or change."""
    own = dict(parameters)
    for key, value in own.items():
        if type(value) is not str:
            own[key] = copy.deepcopy(value)
    return own


def comparable(value: Any) -> Any:
    """Return parameters in a shape that `==` can compare, even with NaN or arrays inside."""
    if type(value) is str:
        return value
    if isinstance(value, _MAPPINGS):
        return {key: comparable(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [comparable(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return comparable(value.tolist()) if value.dtype.kind in "biufSU" else repr(value)
    return "NaN" if value != value else value


def index_name(array: Array) -> str:
    """Return awkward's name for the dtype of an index, such as "i32"."""
    return _INDEX_NAMES[array.dtype]


def index_for(name: str, largest: int) -> str:
    """Return the index type `name` if it can hold the number `largest`, and else "i64"."""
    return name if largest <= _INDEX_LIMITS[name] else "i64"


def length_arguments(length: Length, name: str) -> dict[str, Any]:
    """Return the keywords that give a layout its length, now or when awkward first needs it."""
    if isinstance(length, int):
        return {name: length}
    return {name: ak.typetracer.unknown_length, f"{name}_generator": length}


def choice(form: Mapping[str, Any], key: str, allowed: Iterable[T]) -> T:
    """Return `form[key]`, or raise ValueError if that is not one of the allowed values."""
    value = form[key]
    for option in allowed:
        if type(value) is type(option) and value == option:
            return option
    raise ValueError(f"{value!r} is no valid {key}")


class Node(msgspec.Struct, frozen=True, kw_only=True):
    """One node of a form, with the nodes below it."""

    children: tuple["Node", ...] = ()
    parameters: dict[str, Any] = {}

    #: The names of the node's buffers, such as "offsets".
    roles: ClassVar[tuple[str, ...]] = ()

    # Properties of the node.

    @property
    def kind(self) -> Kind:
        raise NotImplementedError

    @property
    def is_option(self) -> bool:
        return False

    @property
    def is_wrapper(self) -> bool:
        """Whether the node is an option or an index, whose values come from its only child."""
        return False

    @property
    def is_transparent(self) -> bool:
        """Whether the node is a wrapper that adds nothing to the type: a plain IndexedArray."""
        return False

    @property
    def is_categorical(self) -> bool:
        return False

    @property
    def is_union(self) -> bool:
        """Whether the node is a UnionArray. False for a categorical of a union, despite `kind`."""
        return False

    @property
    def has_no_rows(self) -> bool:
        """Whether the node can only have the length 0, as an EmptyArray does."""
        return self.kind is Kind.UNKNOWN and not self.is_option

    @property
    def unwrapped(self) -> "Node":
        """The content of a wrapper, or the node itself if it is no wrapper."""
        return self.content if self.is_wrapper else self

    @property
    def members(self) -> "Sequence[Node]":
        """The members of a union. Any other node counts as a union with one member."""
        return self.children if self.is_union else (self,)

    @property
    def labels(self) -> Sequence[str | None]:
        """The field name of each child, or None for a child that is no field."""
        return (None,) * len(self.children)

    @property
    def content(self) -> "Node":
        return self.children[0]

    def same_kind(self, other: "Node") -> bool:
        """Whether two nodes have the same `kind` and, for tuples, the same number of slots."""
        kind = self.kind
        return kind is other.kind and (
            kind is not Kind.TUPLE or len(self.unwrapped.children) == len(other.unwrapped.children)
        )

    def replace(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)

    # Converting to and from awkward's forms and layouts.

    @classmethod
    def parse(cls, form: Mapping[str, Any], **common: Any) -> "Node":
        """Return the node for a dict from `describe`, or raise ValueError if it is invalid."""
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        """Return the node's form as awkward spells it, without parameters or children."""
        raise NotImplementedError

    @classmethod
    def split(cls, layout: Layout, below: Callable[[Layout], Tree]) -> Tree:
        """Return the tree of a layout of this family. `below` makes the tree of each content."""
        raise NotImplementedError

    def build(self, buffers: Sequence[Any], children: list[Layout], length: Length) -> Layout:
        """Return the layout for some buffers, which are NumPy's or awkward's virtual arrays."""
        raise NotImplementedError

    def own_parameters(self) -> dict[str, Any] | None:
        """Return a copy of the node's parameters, as the constructor of a layout takes them."""
        return own_copy(self.parameters) if self.parameters else None

    def array_names(self) -> tuple[str, ...]:
        """Return the reserved values of `__array__` that this node may have, such as "string"."""
        return ()

    # What must hold of the node's buffers.

    def dtypes(self) -> Sequence[DType]:
        """Return the dtype of each of the node's buffers."""
        return ()

    def sizes(self, length: int) -> Sequence[int]:
        """Return how many items each of the node's buffers has for `length` rows."""
        return (length,) * len(self.roles)

    def nbytes(self, length: int) -> int:
        """Return the size of the node's own buffers for `length` rows."""
        sizes = zip(self.sizes(length), self.dtypes(), strict=True)
        return sum(size * dtype.itemsize for size, dtype in sizes)

    def child_length(self, length: int) -> int | None:
        """Return how many items of each child `length` rows use; None if the buffers decide."""
        return None

    def has_length(self, tree: Tree) -> bool:
        """Whether a tree of this node has buffers of the right sizes for its `length`."""
        return tuple(map(len, tree.buffers)) == tuple(self.sizes(tree.length))

    def check(self, tree: Tree, buffers: Sequence[Array]) -> None:
        """Raise if any item in `buffers`, which were read from `tree`, points outside a child."""

    # Making a tree of this form from rows of other trees.

    def admits(self, other: "Node") -> bool:
        """Whether `step` can make this node from a tree of `other`. Children are not compared."""
        raise NotImplementedError

    def below(self, tree: Tree) -> Sequence[tuple[int, Tree]]:
        """Return the trees that supply this node's children, each with the child's number.

        `tree` is a tree whose top node this node `admits`.
        """
        return [(i, tree.child(i)) for i in range(len(self.children))]

    def flat_fields(self, trees: Sequence[Tree]) -> FlatFields | None:
        """Do what `below` does for a record, but give only a buffer for each flat leaf.

        Most nodes of a wide form are such fields, and this spares a tree for each of them in each
        part. The result is None unless there are some, and all the trees have `leaf_buffers`.
        """
        return None

    def step(self, pieces: list[Piece]) -> Plan[Step]:
        """Make this node's buffers for the pieces' rows, and find the rows that children need."""
        raise NotImplementedError

    def reach(self, piece: Piece) -> Plan[Sequence[Ranges]]:
        """Find the rows of each child that a piece of this form uses, once for each use."""
        raise NotImplementedError

    def by_member(self, piece: Piece) -> Plan[tuple[list[Piece], Ranges]]:
        """Split a piece of a union into a piece for each member.

        The result also has each row's position among the rows of those pieces, taken end to end.
        """
        raise NotImplementedError

    # Changing the form.

    def widened(self, child_length: int) -> "Node":
        """Return this node with an index type that is wide enough for `child_length` items."""
        return self

    def pruned(self, wanted: Wanted) -> "Node":
        """Return this form without the fields that are not wanted."""
        if wanted is None or not self.children:
            return self
        return self.replace(children=tuple(child.pruned(wanted) for child in self.children))

    def fields(self) -> list[tuple[str, "Node"]]:
        """Return the name and form of each field of the nearest records at or below this node."""
        return [field for child in self.children for field in child.fields()]

    def named(self, name: str) -> list["Node"]:
        """Return the forms of the `fields` with one name. A union may have several."""
        return [node for child in self.children for node in child.named(name)]

    def regular(self) -> "Node":
        """Return an nD leaf as regular lists of a leaf with one axis less. Other nodes stay."""
        return self

    def regular_tree(self, tree: Tree) -> Tree:
        """Return a tree of this node, in the form that `regular` gives."""
        return tree

    def around(
        self, layout: Layout, length: int, buffers: Sequence[Array], children: list[Tree]
    ) -> Tree:
        """Return the tree of a layout, for `split`. `self` still lacks children and parameters."""
        node = self.replace(
            children=tuple([child.node for child in children]),
            parameters=own_copy(layout.parameters),
        )
        return Tree(node, int(length), buffers, children)
