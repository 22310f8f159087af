"""The parameters of a node that are no part of its Awkward type, here called its annotations.

Most annotations state a logical type, and the classes in `logical/` decide when those may join. The
others never block a join: a description, what a NumPy dtype said, a field's metadata, the shape
that a grid declares for its cells, and a promise that a column of times has no missing value.

Awkward carries parameters through arithmetic, so an annotation can outlive the values that it was
made for. One that is malformed, or no longer fits, is therefore ignored.
"""

from typing import Any

from awkzarr._core.layout import logical
from awkzarr._core.layout.logical.base import ARROW, METADATA, LogicalType, Parameters, arrow_words
from awkzarr._core.layout.logical.extensions import EXTENSION_METADATA, EXTENSION_NAME
from awkzarr._core.layout.logical.order import MEMBERS
from awkzarr._core.layout.node import Node, comparable

#: A column's description.
DOC = "__doc__"
#: Marks the only row of a dataset that was made from an array without axes.
SCALAR = "awkzarr.scalar"
#: The shape that a grid declares for its cells. See `cell_shapes.py`.
CELL_SHAPE = "awkzarr.cell_shape"
#: The width of fixed-width strings. A join keeps the greater width.
WIDTH = "awkzarr.width"
BYTEORDER, STRINGDTYPE, STRUCT = "awkzarr.byteorder", "awkzarr.stringdtype", "awkzarr.struct"
#: What a NumPy dtype says beyond the Awkward type. `_adapters/numpy_dtypes.py` makes these.
OF_DTYPE = frozenset({BYTEORDER, WIDTH, STRINGDTYPE, STRUCT})
#: coffea's parameter with the name that a collection has in its file. A copy of it keeps the name.
COLLECTION = "collection_name"
#: Marks a collection of coffea's events whose lists have lost items or their order, so that indexes
#: into the lists are wrong. A join keeps the mark of either side.
CUT = "awkzarr.cut"
#: NumPy's limit on the size of one item.
MAX_ITEMSIZE = 2**31 - 1

_ANNOTATIONS = logical.KEYS | OF_DTYPE | {DOC, CELL_SHAPE, CUT}
# These words in the parameter `ARROW` promise that a column of times has no NaT.
_NOT_NULL = "not null"


def without_annotations(parameters: Parameters) -> dict[str, Any]:
    """Return the parameters that are part of the Awkward type, such as `__record__`."""
    return {key: value for key, value in parameters.items() if key not in _ANNOTATIONS}


def annotations_of(parameters: Parameters) -> dict[str, Any]:
    """Return the parameters that `without_annotations` leaves out."""
    return {key: value for key, value in parameters.items() if key in _ANNOTATIONS}


def string_width(parameters: Parameters) -> int | None:
    """Return how many characters or bytes a fixed-width string holds; None for other strings."""
    value, unit = parameters.get(WIDTH), 4 if parameters.get("__array__") == "string" else 1
    return value if type(value) is int and 0 <= value * unit <= MAX_ITEMSIZE else None


def lowered(node: Node) -> tuple[dict[str, Any], Node]:
    """Move a wrapper's parameters to its content. Return those that must stay, and the content.

    `ak.with_parameter` puts a parameter on a column's option node if there is one, and else on the
    values. Moving it down makes the two cases comparable. A node that is no wrapper is returned as
    the content.
    """
    if not node.is_wrapper:
        return {}, node
    own = ("__array__", ARROW, MEMBERS) if node.is_categorical else ()
    moved = {key: value for key, value in node.parameters.items() if key not in own}
    kept = {key: value for key, value in node.parameters.items() if key in own}
    return kept, node.content.replace(parameters=node.content.parameters | moved)


def is_never_null(parameters: Parameters) -> bool:
    """Whether the parameters of a column of times promise that it has no NaT."""
    return _NOT_NULL in arrow_words(parameters)


def never_null(parameters: Parameters) -> dict[str, Any]:
    """Return the parameters of a column of times, with the promise that it has no NaT."""
    words = f"{arrow_words(allowing_null(parameters))} {_NOT_NULL}"
    return {**parameters, ARROW: words.strip()}


def allowing_null(parameters: Parameters) -> dict[str, Any]:
    """Return the parameters of a column of times, without the promise that it has no NaT."""
    words = arrow_words(parameters).replace(_NOT_NULL, "").strip()
    return {k: v for k, v in parameters.items() if k != ARROW} | ({ARROW: words} if words else {})


def _field_metadata(parameters: Parameters) -> dict[Any, Any]:
    """Return a field's metadata, less the keys that state an extension type."""
    found = parameters.get(METADATA)
    pairs = found.items() if isinstance(found, dict) else ()
    return {k: v for k, v in pairs if k not in (EXTENSION_NAME, EXTENSION_METADATA)}


def joined_annotations(old: Parameters, new: Parameters) -> dict[str, Any]:
    """Return a column's `old` parameters, with annotations that are true of new values too.

    Raises `logical.Incompatible` if the two logical types do not join.
    """
    if comparable(annotations_of(old)) == comparable(annotations_of(new)):
        return dict(old)
    found = logical.joined(old, new)
    if is_never_null(old) and is_never_null(new):
        found = never_null(found)
    if CUT in new:
        found[CUT] = new[CUT]
    notes = _field_metadata(old)
    if notes and (METADATA not in new or comparable(notes) == comparable(_field_metadata(new))):
        found[METADATA] = found.get(METADATA, {}) | notes
    return {k: v for k, v in old.items() if k not in logical.KEYS} | found


def with_type(node: Node, kind: LogicalType) -> Node:
    """Return a column's form with a logical type. The field keeps its other metadata.

    The type goes on the values, unless the option around them has a type of that class already.
    """
    if node.is_wrapper and not type(kind).of(node.parameters):
        return node.replace(children=(with_type(node.content, kind),))
    found = node.parameters | kind.parameters()
    if METADATA in kind.parameters() and isinstance(notes := node.parameters.get(METADATA), dict):
        found[METADATA] = notes | found[METADATA]
    return node.replace(parameters=found)


def with_geometry(node: Node, described: logical.Geometry) -> Node:
    """Return a column's form with the geometry type that its file's metadata describes.

    Where the column states a geometry type itself, `described` only fills in what that lacks.
    """
    own = logical.Geometry.of(logical.parameters_of(node))
    kind = own.completed(described) if own else described
    return with_type(node, kind) if kind != own and kind.fits(node) else node
