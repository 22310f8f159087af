"""An expression that gives the values of a new field."""

import awkward as ak
import numpy as np

from awkzarr._filter import evaluation
from awkzarr._filter.bound import Expr, text_and_values
from awkzarr._filter.checking import Checker
from awkzarr._filter.needs import needs_of, only
from awkzarr._filter.parsing import Parsed, Refusal
from awkzarr._filter.terms import TEXT, Constant
from awkzarr._filter.values import Present, Values
from awkzarr._nodes.base import Kind, Layout, Node, Tree
from awkzarr._nodes.forms import split
from awkzarr._nodes.plan import take
from awkzarr._ranges import Array, Ranges, offsets_from


class Expression:
    """`FilterError` unless the text gives numbers, booleans, times or strings, perhaps in lists."""

    def __init__(self, given: str | Expr, node: Node, where: str) -> None:
        text, values = text_and_values(given)
        self._parsed = Parsed(text, where)
        try:
            self._term = Checker(node, (), values).value(self._parsed.tree)
        except Refusal as refusal:
            raise self._parsed.error(refusal) from None
        #: The form to read: the stored one, less all that it does not look at.
        self.node = only(node, needs_of(self._term))

    def values(self, tree: Tree) -> Tree:
        """For rows in the form `node`. The result is optional only where it has a None."""
        term = self._term
        if isinstance(term, Constant):
            is_string = term.type.kind is Kind.STRING
            one = ak.to_layout([term.value.decode(errors="replace") if is_string else term.value])
            return take(split(one), Ranges.at(np.zeros(tree.length, np.int64)))
        try:
            found = split(_layout(evaluation.values_of(term, tree), term.type.kind))
        except Refusal as refusal:
            raise self._parsed.error(refusal) from None
        return take(found, found.all().rows)


def _layout(values: Values, kind: Kind) -> Layout:
    layout = _strings(values.data, kind) if kind in TEXT else ak.contents.NumpyArray(values.data)
    layout = _optional(layout, values.present)
    for offsets, present in reversed(values.levels):
        layout = _optional(ak.contents.ListOffsetArray(ak.index.Index64(offsets), layout), present)
    return layout


def _optional(layout: Layout, present: Present) -> Layout:
    if present is None or present.all():
        return layout
    index = ak.index.Index64(np.where(present, np.arange(len(present)), -1))
    return ak.contents.IndexedOptionArray(index, layout)


def _strings(items: Array, kind: Kind) -> Layout:
    offsets = offsets_from(np.fromiter(map(len, items), np.int64, len(items)))
    data = ak.contents.NumpyArray(
        np.frombuffer(b"".join(items), np.uint8),
        parameters={"__array__": "char" if kind is Kind.STRING else "byte"},
    )
    parameters = {"__array__": kind.value}
    return ak.contents.ListOffsetArray(ak.index.Index64(offsets), data, parameters=parameters)
