"""Rows on their way in: checked, packed, and with what describes them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import awkward as ak

from awkzarr._core.format.json_values import EncodedAttrs
from awkzarr._core.format.manifest import FillValues, PartEntry, encode_fill_values
from awkzarr._core.layout import assembly, forms
from awkzarr._core.layout.hidden_values import cleared
from awkzarr._core.layout.node import Path, Tree
from awkzarr._core.layout.traversal import walk
from awkzarr._core.ranges import Ranges
from awkzarr._core.write.options import WriteOptions


class Header(NamedTuple):
    """What a dataset takes from its first rows, as JSON data."""

    attrs: EncodedAttrs
    fill_values: FillValues
    #: The fill values were asked for, and so apply to a dataset that exists too.
    sets_fill_values: bool = False
    #: The one row was given as an `ak.Record`.
    is_record: bool = False
    #: The attrs that were asked for, which are set on a dataset that exists too.
    updated_attrs: EncodedAttrs | None = None


NO_HEADER = Header(EncodedAttrs({}), [])


class Batch(NamedTuple):
    tree: Tree
    header: Header


def prepare(
    data: ak.Array | ak.Record,
    fill_values: Mapping[Path, Any],
    *,
    sets_fill_values: bool,
    pack: bool = True,
) -> Batch:
    """From an ak.Array or an ak.Record. It shares the caller's buffers where it can."""
    is_record = isinstance(data, ak.Record)
    layout = data.layout.array if is_record else data.layout
    if layout.backend.name == "typetracer":
        raise TypeError("a typetracer has no data to store")
    tree = forms.split(layout if layout.backend.name == "cpu" else layout.to_backend("cpu"))
    marked = [one.node for one in walk(tree) if one.node.parameters]
    for node in marked:
        forms.check_parameters(node)
    if any(forms.has_view_state(node.parameters) for node in marked):
        tree = _without_view_state(tree)
    if is_record:
        tree = assembly.take(tree, Ranges.between(at := int(data.layout.at), at + 1))
    else:
        tree = assembly.run(
            assembly.assemble(tree.node, [tree.all()]) if pack else assembly.load(tree.node, tree)
        )
    if pack:
        tree = cleared(tree)
    attrs = EncodedAttrs.of(data.attrs)
    return Batch(tree, Header(attrs, encode_fill_values(fill_values), sets_fill_values, is_record))


def _without_view_state(tree: Tree) -> Tree:
    children = [_without_view_state(child) for child in tree.children]
    node = tree.node.replace(
        parameters=forms.without_view_state(tree.node.parameters),
        children=tuple(child.node for child in children),
    )
    return Tree(node, tree.length, tree.buffers, children)


# JOINED: What stands for a part between its writing and its commit.


@dataclass(frozen=True)
class Part:
    """A receipt from `write_part`, for `commit`. It is small and can be pickled."""

    name: str
    rows: int
    _entry: PartEntry = field(repr=False)
    _header: Header = field(repr=False, compare=False)
    #: The rows came in a frame whose unnamed index counts up from this. The part lacks that index.
    _first_label: int | None = field(default=None, repr=False, compare=False)
    #: What it was written with, for the dataset to remember.
    _options: WriteOptions = field(default_factory=WriteOptions, repr=False, compare=False)
    #: Its writer has synced it.
    _is_synced: bool = field(default=False, repr=False, compare=False)


def receipt(
    entry: PartEntry,
    header: Header,
    first_label: int | None = None,
    options: WriteOptions | None = None,
) -> Part:
    header, options = header._replace(is_record=False), options or WriteOptions()
    return Part(entry.name, entry.rows, entry, header, first_label, options.over(None))
