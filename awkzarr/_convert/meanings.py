"""Keeps values of different meanings out of one file, which has one type for each column."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import awkward as ak

from awkzarr._convert.errors import FileError
from awkzarr._core.errors import printable
from awkzarr._core.layout import forms, logical
from awkzarr._core.layout.base import Node
from awkzarr._core.layout.join import MeaningsDiffer, TypesDiffer, join
from awkzarr._core.layout.logical import Extension, Quantity
from awkzarr._core.layout.logical.base import Parameters


def has_logical_types(node: Node) -> bool:
    return any(logical.all_of(one.parameters) for one in node.descend())


def agreeing(batches: Iterable[ak.Array], file: Path) -> Iterator[ak.Array]:
    """The same batches, until one has values that an append to the earlier ones would refuse.

    Types may differ in other ways, as in JSON. A format with one type checks that by itself.
    """
    known = last = None
    for batch in batches:
        node = forms.from_form(batch.layout.form)
        if known is None or last is None:
            known = node
        elif not forms.same_form(last, node):
            try:
                known = join(known, node, evolve=True).node
            except MeaningsDiffer as error:
                raise FileError(f"{printable(str(file))}: {error}") from None
            except TypesDiffer:
                known = _joined_by_field(known, node, file)
        last = node
        yield batch


def _joined_by_field(old: Node, new: Node, file: Path) -> Node:
    """One column whose types do not join must not hide another whose meanings differ."""
    theirs = dict(new.fields())
    for name, node in old.fields():
        try:
            join(node, theirs.get(name, node), evolve=True, path=(name,))
        except MeaningsDiffer as error:
            raise FileError(f"{printable(str(file))}: {error}") from None
        except TypesDiffer:
            _joined_by_field(node, theirs[name], file)
    return old


def code_in(parameters: Parameters) -> str | None:
    """Words for values that would pass for other numbers in a format without their type."""
    for kind in logical.all_of(parameters):
        if isinstance(kind, Extension) and kind.is_coded:
            return f"values of {printable(str(kind))}"
        if isinstance(kind, Quantity) and kind.packing:
            return "numbers with a scale_factor or an add_offset"
    return None
