"""An expression that gives the values of a new field."""

import ast
from collections.abc import Callable, Iterable

from awkzarr._core.errors import printable
from awkzarr._core.filter import evaluation, integers, results, skipping
from awkzarr._core.filter.bound import Expr, text_and_values
from awkzarr._core.filter.checking import Checker
from awkzarr._core.filter.needs import needs_of, only
from awkzarr._core.filter.parsing import Parsed, Refusal, UnknownName
from awkzarr._core.layout.base import DType, Node, Tree
from awkzarr._core.ranges import Ranges

#: Gives, in some form, all the rows of a dataset but those that a test of their part leaves out.
Scan = Callable[[Node, Callable[[Tree], Ranges]], Iterable[Tree]]


class Expression:
    """`FilterError` unless the text gives numbers, booleans, times or strings, perhaps in lists.

    Some integers, such as the sum of two int64, are int64 unless a value needs uint64. With `scan`,
    that is settled once for all rows; without, for each tree that `values` gets.
    """

    def __init__(self, given: str | Expr, node: Node, where: str, scan: Scan | None = None) -> None:
        text, values = text_and_values(given)
        advice = ""
        if isinstance(given, str) and len(text) < 100:
            advice = f"To store the text itself, quote it again: {printable(repr(repr(text)))}"
        self._parsed, self._stored = Parsed(text, where, advice), node
        try:
            self._term = Checker(node, (), self._parsed, values).value()
            #: The form to read: the stored one, less all that it does not look at.
            self.node = only(node, needs_of(self._term))
            self._check_names(bool(self._parsed.names & values.keys()))
            self._dtype = self._settled(scan) if scan and self._term.type.is_wide else None
        except Refusal as refusal:
            raise self._parsed.error(refusal) from None

    def _check_names(self, has_values: bool) -> None:
        """Text such as 2024-10-12 is a valid expression too."""
        tree = self._parsed.tree
        is_arithmetic = any(isinstance(one, ast.BinOp) for one in ast.walk(tree))
        if is_arithmetic and not has_values and not needs_of(self._term):
            raise UnknownName(
                "this is arithmetic that names no column. For a number, pass the number", tree
            )

    def _settled(self, scan: Scan) -> DType:
        forms = skipping.forms_of(self._term, self._stored)
        for tree in scan(self.node, lambda part: skipping.unproven_rows(self._term, forms, part)):
            _, data, present = evaluation.values_of(self._term, tree)
            if integers.span_of(data if present is None else data[present])[1] >= 2**63:
                return integers.UINT64
        return integers.INT64

    def values(self, tree: Tree) -> Tree:
        """For rows in the form `node`. The result is optional only where it has a None."""
        try:
            return results.tree_of(self._term, self.node, tree, self._dtype)
        except Refusal as refusal:
            raise self._parsed.error(refusal) from None
