"""Rows on their way in: checked, packed, and with what describes them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import awkward as ak

from awkzarr._core.format.json_values import EncodedAttrs
from awkzarr._core.format.manifest import FillValues, encode_fill_values
from awkzarr._core.layout import assembly, forms
from awkzarr._core.layout.hidden_values import cleared
from awkzarr._core.layout.node import Path, Tree
from awkzarr._core.layout.traversal import walk
from awkzarr._core.ranges import Ranges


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
    for one in walk(tree):
        if one.node.parameters:
            forms.check_parameters(one.node)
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
