"""Converting awkward's forms and layouts to nodes and trees and back, and checking forms."""

import json
from collections.abc import Callable
from itertools import repeat
from typing import Any

import awkward as ak

from awkzarr._core.errors import FormatVersionError, column_name, printable
from awkzarr._core.layout import logical
from awkzarr._core.layout.indexed import Indexed
from awkzarr._core.layout.leaves import MISSING_PRIMITIVES, Empty, Leaf, plain_leaf
from awkzarr._core.layout.lists import OffsetList, Regular, StartStopList
from awkzarr._core.layout.masks import BitMasked, ByteMasked, Unmasked
from awkzarr._core.layout.node import (
    MAX_DEPTH,
    MAX_LENGTH,
    InvalidLayout,
    Layout,
    Node,
    Path,
    Tree,
    comparable,
)
from awkzarr._core.layout.parameters import without_annotations
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.traversal import child_paths, walk_paths
from awkzarr._core.layout.unions import Union

# For each of awkward's layout classes, our node class and the key of the children in a form's dict.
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
_RESERVED_KEYS = ("__array__", "__list__", "__record__")
_RESERVED_ARRAYS = ("string", "bytestring", "char", "byte", "categorical", "sorted_map")
_TOO_DEEP = f"the data is nested more than {MAX_DEPTH} nodes deep"


def split(layout: Layout, depth: int = 1) -> Tree:
    """Return the tree of a layout. It shares the layout's buffers, whose items are not checked."""
    if depth > MAX_DEPTH:
        raise InvalidLayout(_TOO_DEEP)
    family, _ = _CLASSES[type(layout).__name__]
    tree = family.split(layout, lambda child: split(child, depth + 1))
    node = tree.node
    if tree.length > MAX_LENGTH:
        raise InvalidLayout(f"the data has more than {MAX_LENGTH:,} items at one level")
    needed = node.children and node.child_length(tree.length)
    if not node.has_length(tree) or (
        needed and min([one.length for one in tree.children]) < needed
    ):
        raise InvalidLayout("the array's layout is invalid: a buffer is too short for its length")
    return tree


def to_dict(
    node: Node, encode: Callable[[dict[str, Any], Path], Any] | None = None, path: Path = ()
) -> dict[str, Any]:
    """Return a form as awkward's dict, with each node's parameters passed through `encode`."""
    form = node.describe()
    key = _CLASSES[form["class"]][1]
    if key:
        children = list(map(to_dict, node.children, repeat(encode), child_paths(node, path)))
        form[key] = children if key == "contents" else children[0]
    if node.parameters:
        form["parameters"] = encode(node.parameters, path) if encode else node.own_parameters()
    return form


def from_dict(form: Any, decode: Callable[[Any], Any] = dict, depth: int = 1) -> Node:
    """Return the node for a form's dict. A bad form raises KeyError, TypeError or ValueError."""
    if depth > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    family, key = _CLASSES[form["class"]]
    if family is Leaf and len(form) == 2:
        return plain_leaf(form["primitive"])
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
    """Raise ValueError if a node has a reserved parameter with a value that awkward fails on."""
    if type(node.parameters) is not dict:
        raise ValueError("parameters must map names to values")
    for key, value in node.parameters.items():
        if type(key) is not str:
            raise ValueError("parameters must map names to values")
        if key in _RESERVED_KEYS and not (value is None or isinstance(value, str)):
            raise ValueError(f"the parameter {key} must be a string")
        if key == "__array__" and value in _RESERVED_ARRAYS and value not in node.array_names():
            raise ValueError(f"this node cannot be a {value}")


def check_depth(node: Node, depth: int = 1) -> None:
    """Raise ValueError if a form is nested more than `MAX_DEPTH` nodes deep."""
    if depth > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    for child in node.children:
        check_depth(child, depth + 1)


def same_form(a: Node, b: Node) -> bool:
    """Whether two forms are equal. Unlike `==`, this allows NaN and arrays in parameters."""
    return a is b or (
        a.describe() == b.describe()
        and (
            not (a.parameters or b.parameters)
            or comparable(a.parameters) == comparable(b.parameters)
        )
        and len(a.children) == len(b.children)
        and all(map(same_form, a.children, b.children))
    )


def in_same_form(tree: Tree, node: Node) -> Tree:
    """Return a tree in memory with the nodes of `node`, which must be the `same_form` as its own.

    Later steps then see at a glance that the forms are equal.
    """
    if tree.node is node:
        return tree
    children = list(map(in_same_form, tree.children, node.children)) if node.children else ()
    return tree.remade(node, tree.buffers, children)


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
    """Return a form's type for a message, without annotations and in at most `most` characters."""
    check_primitives(node, "the dataset")
    # Awkward prints parameters as JSON, which has no place for NumPy's values or for bytes.
    form = to_dict(
        node, lambda own, _: json.loads(json.dumps(without_annotations(own), default=repr))
    )
    text = printable(str(ak.forms.from_dict(form).type))
    if decimals := logical.Decimal.of(logical.parameters_of(node)):
        text = text.replace("string", str(decimals), 1)
    return text if len(text) <= most else text[: most - 3] + "..."
