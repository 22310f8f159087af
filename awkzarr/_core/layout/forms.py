"""Whole forms and layouts, to and from nodes and trees."""

import json
from collections.abc import Callable, Mapping
from itertools import repeat
from typing import Any

import awkward as ak

from awkzarr._core.errors import FormatVersionError, column_name, printable
from awkzarr._core.layout import logical
from awkzarr._core.layout.indexed import Indexed
from awkzarr._core.layout.leaves import MISSING_PRIMITIVES, Empty, Leaf
from awkzarr._core.layout.lists import OffsetList, Regular, StartStopList
from awkzarr._core.layout.logical.base import ARROW, METADATA, LogicalType, Parameters, arrow_words
from awkzarr._core.layout.logical.extensions import EXTENSION_METADATA, EXTENSION_NAME
from awkzarr._core.layout.logical.order import MEMBERS
from awkzarr._core.layout.masks import BitMasked, ByteMasked, Unmasked
from awkzarr._core.layout.node import (
    MAX_DEPTH,
    MAX_LENGTH,
    WIDTH,
    InvalidLayout,
    Kind,
    Layout,
    Node,
    Path,
    Tree,
    comparable,
)
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.traversal import child_paths, rebuilt, rebuilt_at, walk_paths
from awkzarr._core.layout.unions import Union

# JOINED: Parameters that describe values, and are no part of their Awkward type.
#
# Most belong to the classes in `logical/`. The rest never block a join: a description, what NumPy's
# dtype said, the metadata of an Arrow field, and Arrow's promise that a column of times has no
# null.


DOC = "__doc__"
#: Among the words of `ARROW`, on times.
NOT_NULL = "not null"

#: What NumPy's dtype said beyond the Awkward type. `_numpy/dtypes.py` makes and reads these.
OF_DTYPE = frozenset({"awkzarr.byteorder", WIDTH, "awkzarr.stringdtype", "awkzarr.struct"})
_ALL = logical.KEYS | OF_DTYPE | {DOC}

# anndata marks a slice of an array with these, to find the object in memory that it belongs to.
_VIEW_ARGUMENTS, _VIEW_CLASS = "_view_args", "AwkwardArrayView"


def without_view_state(parameters: Parameters) -> dict[str, Any]:
    found = {key: value for key, value in parameters.items() if key != _VIEW_ARGUMENTS}
    if found.get("__list__") == _VIEW_CLASS:
        del found["__list__"]
    return found


def has_view_state(parameters: Parameters) -> bool:
    return _VIEW_ARGUMENTS in parameters


def without(parameters: Parameters) -> dict[str, Any]:
    """The parameters that are part of a type. Release 1.0 stored anndata's view state too."""
    return {key: value for key, value in without_view_state(parameters).items() if key not in _ALL}


def only(parameters: Parameters) -> dict[str, Any]:
    return {key: value for key, value in parameters.items() if key in _ALL}


def stripped(node: Node) -> Node:
    """A form with no hint at any level."""
    return rebuilt(node, lambda one: one.replace(parameters=without(one.parameters)))


def lowered(node: Node) -> tuple[dict[str, Any], Node]:
    """The parameters that belong on a node's wrapper, and its content with all the others.

    `ak.with_parameter` marks the option where there is one, and else the values.
    """
    if not node.is_wrapper:
        return {}, node
    own = ("__array__", ARROW, MEMBERS) if node.is_categorical else ()
    moved = {key: value for key, value in node.parameters.items() if key not in own}
    kept = {key: value for key, value in node.parameters.items() if key in own}
    return kept, node.content.replace(parameters=node.content.parameters | moved)


def is_never_null(parameters: Parameters) -> bool:
    return NOT_NULL in arrow_words(parameters)


def never_null(parameters: Parameters) -> dict[str, Any]:
    words = f"{arrow_words(allowing_null(parameters))} {NOT_NULL}"
    return {**parameters, ARROW: words.strip()}


def allowing_null(parameters: Parameters) -> dict[str, Any]:
    """For times with a NaT, which is null in Arrow."""
    words = arrow_words(parameters).replace(NOT_NULL, "").strip()
    return {k: v for k, v in parameters.items() if k != ARROW} | ({ARROW: words} if words else {})


def _field_notes(parameters: Parameters) -> dict[Any, Any]:
    """The metadata of an Arrow field, less that of its extension type."""
    found = parameters.get(METADATA)
    pairs = found.items() if isinstance(found, dict) else ()
    return {k: v for k, v in pairs if k not in (EXTENSION_NAME, EXTENSION_METADATA)}


def joined(old: Parameters, new: Parameters) -> dict[str, Any]:
    """The old parameters, changed to be true of the new values too; or `logical.Incompatible`."""
    if comparable(only(old)) == comparable(only(new)):
        return dict(old)
    found = logical.joined(old, new)
    if is_never_null(old) and is_never_null(new):
        found = never_null(found)
    notes = _field_notes(old)
    if notes and (METADATA not in new or comparable(notes) == comparable(_field_notes(new))):
        found[METADATA] = found.get(METADATA, {}) | notes
    return {k: v for k, v in old.items() if k not in logical.KEYS} | found


# Each of awkward's classes, with the key under which its form has its children.
_CLASSES: dict[str, tuple[type[Node], str | None]] = {
    "NumpyArray": (Leaf, None),
    "EmptyArray": (Empty, None),
    "ListOffsetArray": (OffsetList, "content"),
    "ListArray": (StartStopList, "content"),
    "RegularArray": (Regular, "content"),
    "ByteMaskedArray": (ByteMasked, "content"),
    "BitMaskedArray": (BitMasked, "content"),
    "UnmaskedArray": (Unmasked, "content"),
    "IndexedArray": (Indexed, "content"),
    "IndexedOptionArray": (Indexed, "content"),
    "RecordArray": (Record, "contents"),
    "UnionArray": (Union, "contents"),
}
_RESERVED_ARRAYS = ("string", "bytestring", "char", "byte", "categorical", "sorted_map")
_TOO_DEEP = f"the data is nested more than {MAX_DEPTH} nodes deep"


def split(layout: Layout, depth: int = 1) -> Tree:
    """The tree of a layout. It shares the layout's buffers, and does not check their items."""
    if depth > MAX_DEPTH:
        raise InvalidLayout(_TOO_DEEP)
    family, _ = _CLASSES[type(layout).__name__]
    tree = family.split(layout, lambda child: split(child, depth + 1))
    if tree.length > MAX_LENGTH:
        raise InvalidLayout(f"the data has more than {MAX_LENGTH:,} items at one level")
    needed = tree.node.child_length(tree.length) or 0
    if not tree.node.has_length(tree) or any(child.length < needed for child in tree.children):
        raise InvalidLayout("the array's layout is invalid: a buffer is too short for its length")
    return tree


def to_dict(
    node: Node, encode: Callable[[dict[str, Any], Path], Any] | None = None, path: Path = ()
) -> dict[str, Any]:
    """A form as awkward spells it, with each node's parameters passed through `encode`."""
    form = node.describe()
    key = _CLASSES[form["class"]][1]
    if key:
        children = list(map(to_dict, node.children, repeat(encode), child_paths(node, path)))
        form[key] = children if key == "contents" else children[0]
    if node.parameters:
        form["parameters"] = encode(node.parameters, path) if encode else node.own_parameters()
    return form


def from_dict(form: Any, decode: Callable[[Any], Any] = dict, depth: int = 1) -> Node:
    """The inverse of `to_dict`. A bad form raises KeyError, TypeError or ValueError."""
    if depth > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    family, key = _CLASSES[form["class"]]
    children: tuple[Node, ...] = ()
    if key:
        below = form[key] if key == "contents" else [form[key]]
        children = tuple([from_dict(child, decode, depth + 1) for child in below])
    parameters = decode(form["parameters"]) if "parameters" in form else {}
    node = family.parse(form, children=children, parameters=parameters)
    if "parameters" in form:
        check_parameters(node)
    return node


def check_parameters(node: Node) -> None:
    """Refuse the parameters that awkward reserves, where it would fail on them."""
    if type(node.parameters) is not dict or set(map(type, node.parameters)) - {str}:
        raise ValueError("parameters must map names to values")
    for key in ("__array__", "__list__", "__record__"):
        if not isinstance(node.parameters.get(key), str | None):
            raise ValueError(f"the parameter {key} must be a string")
    name = node.parameters.get("__array__")
    if name in _RESERVED_ARRAYS and name not in node.array_names():
        raise ValueError(f"this node cannot be a {name}")


def check_depth(node: Node, depth: int = 1) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    for child in node.children:
        check_depth(child, depth + 1)


def same_form(a: Node, b: Node) -> bool:
    """Unlike `==`, this copes with parameters that hold NaN or NumPy arrays."""
    return a is b or (
        a.describe() == b.describe()
        and (
            not (a.parameters or b.parameters)
            or comparable(a.parameters) == comparable(b.parameters)
        )
        and len(a.children) == len(b.children)
        and all(map(same_form, a.children, b.children))
    )


def check_primitives(node: Node, where: str) -> None:
    """Refuse a form with a column that NumPy has no dtype for on this computer."""
    for one, path, _ in walk_paths(node) if MISSING_PRIMITIVES else ():
        if isinstance(one, Leaf) and one.primitive in MISSING_PRIMITIVES:
            raise FormatVersionError(
                f"{where}: {column_name(path)} holds {one.primitive}, which NumPy does not have on "
                "this computer. Other columns can be read with columns=."
            )


def to_form(node: Node) -> ak.forms.Form:
    return ak.forms.from_dict(to_dict(node))


def from_form(form: ak.forms.Form) -> Node:
    return from_dict(form.to_dict(verbose=True))


def type_text(node: Node, most: int = 200) -> str:
    """A node's type, for a message."""
    check_primitives(node, "the dataset")
    # Awkward prints parameters as JSON, which has no place for NumPy's values or for bytes.
    form = to_dict(stripped(node), lambda given, _: json.loads(json.dumps(given, default=repr)))
    text = printable(str(ak.forms.from_dict(form).type))
    if decimals := logical.Decimal.of(logical.parameters_of(node)):
        text = text.replace("string", str(decimals), 1)
    return text if len(text) <= most else text[: most - 3] + "..."


# JOINED: Gives the values of a form a logical type that only a file's or a dataset's metadata
# states.


def _stated(parameters: Mapping[str, Any], kind: LogicalType) -> dict[str, Any]:
    """Parameters that also state a logical type. An Arrow field keeps its other metadata."""
    found = dict(parameters) | kind.parameters()
    if METADATA in kind.parameters() and isinstance(notes := parameters.get(METADATA), dict):
        found[METADATA] = notes | found[METADATA]
    return found


def with_type(node: Node, kind: LogicalType) -> Node:
    """The type goes on the option if the option has one of its class, and else on the values."""
    if node.is_wrapper and not type(kind).of(node.parameters):
        return node.replace(children=(with_type(node.content, kind),))
    return node.replace(parameters=_stated(node.parameters, kind))


def with_geometry(node: Node, described: logical.Geometry) -> Node:
    """A column with what a file's note says of its shapes. What the column itself says holds."""
    own = logical.Geometry.of(logical.parameters_of(node))
    kind = own.completed(described) if own else described
    return with_type(node, kind) if kind != own and kind.fits(node) else node


def rows_with_geometry(
    rows: Layout, path: Path, described: logical.Geometry, notes: Mapping[str, str] | None = None
) -> Layout:
    """As `with_geometry`, for the shapes at `path`. `notes` is more metadata for their field."""
    if rows.is_record and path:
        contents = [
            rows_with_geometry(content, path[1:], described, notes) if name == path[0] else content
            for name, content in zip(rows.fields, rows.contents, strict=True)
        ]
        return rows.copy(contents=contents)
    node = from_form(rows.form)
    if not (path or node.is_wrapper) and described.fits(node):
        found = with_geometry(node, described).parameters
        return rows.copy(parameters=found | ({METADATA: found[METADATA] | notes} if notes else {}))
    if node.is_wrapper or (rows.is_list and node.kind is Kind.LIST):
        return rows.copy(content=rows_with_geometry(rows.content, path, described, notes))
    return rows


def changed_at(form: Node, path: Path, change: Callable[[Node], Node]) -> Node:
    """Return a form with one column changed, or `form` itself if that column is absent or stays."""
    node, route = form, list[int]()
    for name in path:
        while node.is_wrapper or (node.kind is Kind.LIST and node.children):
            node = node.content
            route.append(0)
        if name not in node.labels:
            return form
        route.append(node.labels.index(name))
        node = node.children[route[-1]]
    return rebuilt_at(form, tuple(route), change)
