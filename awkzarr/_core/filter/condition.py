"""A filter expression, checked against a form."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from awkzarr._core.caching import cached_property
from awkzarr._core.filter import evaluation, skipping
from awkzarr._core.filter.bound import Expr, text_and_values
from awkzarr._core.filter.checking import Checker
from awkzarr._core.filter.needs import Need, needs_of, only
from awkzarr._core.filter.parsing import Parsed, Refusal
from awkzarr._core.filter.terms import Integers, Logic, Term
from awkzarr._core.layout import plan
from awkzarr._core.layout.base import Node, Path, Tree
from awkzarr._core.ranges import Ranges

#: Gives some rows in some form, in one or more trees in memory.
Read = Callable[[Node, Ranges], Iterable[Tree]]
#: Gives some rows, less those that a test of their stored part leaves out.
Narrow = Callable[[Ranges, Callable[[Tree], Ranges]], Ranges]
# For fewer rows, checking their integers is quicker than looking at their part's ranges.
_FEWEST_ROWS = 50_000


class _Stage(NamedTuple):
    """Conditions that can be judged, in turn, from one read."""

    terms: list[Term]
    #: The form to read: the stored one, less all that the terms do not look at.
    node: Node


class Condition:
    """`FilterError` unless the text gives one boolean for each row of `array[prefix]`.

    `node` is the form of that `array`, and `where` is what an error calls it.
    """

    def __init__(self, given: str | Expr, node: Node, prefix: Path, where: str) -> None:
        text, values = text_and_values(given)
        self._parsed, self._node = Parsed(text, where), node
        try:
            self._term = Checker(node, prefix, self._parsed, values).condition()
        except Refusal as refusal:
            raise self._parsed.error(refusal) from None
        #: The columns that it looks at.
        self.paths = list(dict.fromkeys(need.path for need in needs_of(self._term)))

    @cached_property
    def node(self) -> Node:
        """The form with all that it looks at."""
        return only(self._node, needs_of(self._term))

    @cached_property
    def _stages(self) -> list[_Stage]:
        """The conditions of its outermost `and`. A row must meet them all."""
        stages: list[_Stage] = []
        read: set[Need] = set()
        for term in _conjuncts(self._term):
            needs = needs_of(term)
            if stages and read.issuperset(needs):
                stages[-1].terms.append(term)
            else:
                read = set(needs)
                stages.append(_Stage([term], only(self._node, needs)))
        return stages

    def passing(self, rows: Ranges, read: Read, narrow: Narrow | None = None) -> Ranges:
        """Those of some rows for which it is True. Each stage reads only the rows that are left."""
        has_checks = any(isinstance(x, Integers) and x.is_checked for x in self._term.descend())
        is_in_range = bool(has_checks and narrow and not narrow(rows, self._rows_to_check).count)
        try:
            for stage in self._stages:
                if rows.count:
                    found, first = [], 0
                    for tree in read(stage.node, rows):
                        found.append(_passing(stage.terms, tree, is_in_range).shifted(first))
                        first += tree.length
                    rows = rows.pick(Ranges.joined(found))
        except Refusal as refusal:
            raise self._parsed.error(refusal) from None
        return rows

    @cached_property
    def _forms(self) -> dict[Path, Node]:
        return skipping.forms_of(self._term, self._node)

    def possible_rows(self, part: Tree) -> Ranges:
        """The rows of a stored part that its statistics do not rule out."""
        return skipping.possible_rows(self._term, self._forms, part)

    def _rows_to_check(self, part: Tree) -> Ranges:
        if part.length < _FEWEST_ROWS:
            return part.all().rows
        return skipping.unproven_rows(self._term, self._forms, part)


def _passing(terms: Sequence[Term], tree: Tree, is_in_range: bool) -> Ranges:
    rows = left = tree.all().rows
    for term in terms:
        # A term sees no row that an earlier one dropped, so the earlier one can guard it.
        tree = tree if left.count == tree.length else plan.take(tree, left)
        left = Ranges.where(evaluation.is_true(term, tree, is_in_range=is_in_range))
        rows = rows.pick(left)
    return rows


def _conjuncts(term: Term) -> Iterator[Term]:
    if isinstance(term, Logic) and term.is_and:
        for operand in term.operands:
            yield from _conjuncts(operand)
    else:
        yield term
