"""Whole forms and layouts, to and from nodes and trees."""

from collections.abc import Callable
from typing import Any

import awkward as ak

from awkzarr._errors import printable
from awkzarr._nodes.base import MAX_DEPTH, MAX_LENGTH, Layout, Node, Path, Tree
from awkzarr._nodes.indexed import Indexed
from awkzarr._nodes.leaves import Empty, Leaf
from awkzarr._nodes.lists import OffsetList, Regular, StartStopList
from awkzarr._nodes.masks import BitMasked, ByteMasked, Unmasked
from awkzarr._nodes.records import Record
from awkzarr._nodes.unions import Union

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
        raise ValueError(_TOO_DEEP)
    family, _ = _CLASSES[type(layout).__name__]
    tree = family.split(layout, lambda child: split(child, depth + 1))
    if tree.length > MAX_LENGTH:
        raise ValueError(f"the data has more than {MAX_LENGTH:,} items at one level")
    needed = tree.node.child_length(tree.length) or 0
    if not tree.node.has_length(tree) or any(child.length < needed for child in tree.children):
        raise ValueError("the array's layout is invalid: a buffer is too short for its length")
    return tree


def to_dict(
    node: Node, encode: Callable[[dict[str, Any], Path], Any] | None = None, path: Path = ()
) -> dict[str, Any]:
    """A form as awkward spells it, with each node's parameters passed through `encode`."""
    form = node.describe()
    key = _CLASSES[form["class"]][1]
    if key:
        children = [
            to_dict(child, encode, path if label is None else (*path, label))
            for label, child in zip(node.labels, node.children, strict=True)
        ]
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


def to_form(node: Node) -> Any:
    return ak.forms.from_dict(to_dict(node))


def from_form(form: Any) -> Node:
    return from_dict(form.to_dict(verbose=True))


def type_text(node: Node, most: int = 200) -> str:
    """A node's type, for a message."""
    text = printable(str(to_form(node).type))
    return text if len(text) <= most else text[: most - 3] + "..."
