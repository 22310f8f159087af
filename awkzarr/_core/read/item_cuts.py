"""`items=`: checks its expressions, finds the lists that they cut, and computes their masks.

Nothing here does I/O, so a cut works on a dataset's parts and on batches in memory alike.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import awkward as ak
import numpy as np

from awkzarr._core.errors import column_name, listed, printable
from awkzarr._core.filter import Expr, evaluation, operations
from awkzarr._core.filter.checking import Checker, text_and_values
from awkzarr._core.filter.columns import Need, needs_of, pruned_to
from awkzarr._core.filter.parsing import Parsed, Refusal
from awkzarr._core.filter.terms import Column, Term
from awkzarr._core.layout import assembly, columns, forms
from awkzarr._core.layout.flat_column import FlatColumn, LengthsDiffer, aligned, locate
from awkzarr._core.layout.indexed import only_used_categories
from awkzarr._core.layout.item_masks import FoundLists, ListPlace, Mask, cut_form, lists_in, masked
from awkzarr._core.layout.node import Node, Path, Piece, Plan, Tree
from awkzarr._core.layout.records import Record

#: An expression, several of them, or a dict from the lists to cut to the expression for those.
Items: TypeAlias = (
    str | Expr | Sequence[str | Expr] | Mapping[str | tuple[str | int, ...], str | Expr]
)

# Two columns of lists count as parallel once their lengths have been equal for so many items.
_ENOUGH_ITEMS = 1000


class _ItemChecker(Checker):
    """Reads an expression as if it stood in `any()`, so `x is None` asks about each item."""

    def for_items(self) -> Term:
        self._reductions = 1
        return self.value()


def _columns_along(term: Term, axis: int) -> Iterator[Path]:
    """Yield the columns whose own lists, `axis` lists deep, are those of a term's result."""
    # A term with an axis indexes the lists there, as `x[0]` does. From that axis on, its lists are
    # only some of the column's.
    if axis < min(term.type.depth, getattr(term, "axis", term.type.depth)):
        if isinstance(term, Column):
            yield term.path
        for operand in term.operands:
            yield from _columns_along(operand, axis)


def _has_records(lists: FoundLists) -> bool:
    return any(isinstance(one.unwrapped, Record) for one in lists.node.content.members)


class _Cut:
    """One expression of `items=`, and the lists that it cuts."""

    def __init__(
        self, names: object, given: str | Expr, node: Node, prefix: Path, where: str
    ) -> None:
        """`names` is the expression's key in a dict, or None for the lists that it uses."""
        text, values = text_and_values(given)
        self.given = given
        self._parsed, self._prefix = Parsed(text, where), prefix
        self._is_explicit = names is not None
        try:
            self.term = term = _ItemChecker(node, prefix, self._parsed, values).for_items()
        except Refusal as refusal:
            raise self._parsed.error(refusal) from None
        problem = "items must give a boolean for each item of a list, and this gives"
        if not operations.is_truth(term):
            raise self._refusal(f"{problem} {term.type}")
        if not term.type.depth:
            raise self._refusal(f"{problem} one for each row. To choose rows, pass it as where=")
        if any(isinstance(one, Column) and one.shallowest is not None for one in term.walk()):
            raise self._refusal("items cannot cut a union whose members differ in their depth")
        self.depth = term.type.depth - 1
        if names is None:
            paths = list(_columns_along(term, self.depth))
        else:
            found = columns.resolve(columns.at(node, prefix), [names], where)  # type: ignore[list-item]
            paths = [prefix + path for path in found]
        self.lists = [
            one
            for one in lists_in(node)
            if one.place.depth == self.depth and columns.intersect([one.place.path], paths)
        ]
        self.places = list(dict.fromkeys(one.place for one in self.lists))
        if not self.lists and names is None:
            raise self._refusal(
                "this is about only those items that an index picks, and items needs a boolean for "
                "every item of a column. Leave out the index"
            )
        if not self.lists:
            raise self._refusal(f"this gives {term.type}, and {names!r:.200} has no such lists")
        for place, _, part_of in self.lists:
            if part_of:
                problem = f"{self._name(place)} cannot lose items, as it is part of a type"
                raise self._refusal(f"{problem}: {printable(part_of)}")

    def _refusal(self, problem: str) -> Exception:
        return self._parsed.error(Refusal(problem, self._parsed.tree))

    def _name(self, place: ListPlace) -> str:
        return column_name(place.path[len(self._prefix) :] or place.path)

    def masks(self, tree: Tree) -> list[Mask]:
        """Compute the expression for some rows, and return its mask for each of its places."""
        try:
            levels, data, present = evaluation.values_of(self.term, tree)
        except Refusal as refusal:
            raise self._parsed.error(refusal) from None
        keep = FlatColumn(levels, data if present is None else data & present, None)
        return [Mask(place, keep, self._misfit) for place in self.places]

    def _misfit(self, place: ListPlace, length: int, expected: int) -> Exception:
        return self._refusal(
            f"this gives {expected:,} boolean(s) where {self._name(place)} has {length:,} item(s). "
            "It must give one for each item of the lists that it cuts"
        )

    def neighbours(self, node: Node) -> list[ListPlace]:
        """Return the other lists of a form that may hold more values of the items that are cut.

        Two lists of records do not count: each has its own fields, as jets and muons do.
        """
        has_records = all(map(_has_records, self.lists))
        return [
            one.place
            for one in (() if self._is_explicit else lists_in(node))
            if one.place.depth == self.depth and one.place not in self.places
            if not (one.part_of or (has_records and _has_records(one)))
        ]

    def would_misalign(self, others: Sequence[ListPlace]) -> Exception:
        """Return the error for a cut that would leave some parallel lists as they are."""
        own, names = (
            [".".join(one.path[len(self._prefix) :]) for one in some]
            for some in (self.places, others)
        )
        stem = re.split(r"(?<=[_.])", own[0])[0]
        is_shared = stem != own[0] and all(name.startswith(stem) for name in own + names)
        together = f"{stem}*" if is_shared else f"{{{','.join(own + names)}}}"
        alone = f"{{{','.join(own)}}}" if own[1:] else own[0]
        return self._refusal(
            f"the lists of {listed(own, 3)} have the same lengths as those of {listed(names, 3)}, "
            "and would no longer line up with them. Say which lists to cut: "
            + printable(f"items={{{together!r}: ...}} for all, or items={{{alone!r}: ...}}")
        )


def _pairs(items: Items) -> list[tuple[object, str | Expr]]:
    """Return each expression of `items=` after its key in a dict, or after None."""
    pairs: list[tuple[object, str | Expr]]
    if isinstance(items, Mapping):
        pairs = list(items.items())
    else:
        pairs = [(None, one) for one in (items if isinstance(items, list | tuple) else [items])]  # type: ignore[misc]
    for _, given in pairs:
        if not isinstance(given, str | Expr):
            raise TypeError(
                'items must be an expression such as "Jet.pt > 30", or a list or a dict of '
                f"expressions, not a {type(given).__name__}"
            )
    return pairs


class ItemCuts:
    """The `items=` for the rows `array[prefix]`, for an array of the form `node`.

    Raises `FilterError` unless each expression gives a boolean for each item of some lists. `where`
    names the array in errors. Every expression sees the lists as they are before any cut.
    """

    def __init__(self, items: Items, node: Node, prefix: Path, where: str) -> None:
        pairs, self._node = _pairs(items), node
        self._cuts = [_Cut(names, given, node, prefix, where) for names, given in pairs]
        # A copy of `items` is pickled, as the caller may change its list or dict later.
        own = dict(pairs) if isinstance(items, Mapping) else [given for _, given in pairs]
        self._arguments = own, node, prefix, where
        #: The lists that are cut.
        self.places = {place for cut in self._cuts for place in cut.places}
        #: The columns that the expressions read.
        self.paths = list(dict.fromkeys(need.path for need in self._needs(self._cuts)))

    def __reduce__(self) -> tuple[object, ...]:
        return ItemCuts, self._arguments

    def expressions(self) -> list[tuple[list[ListPlace], str | Expr]]:
        """Return each expression as it was given, after the lists that it cuts."""
        return [(cut.places, cut.given) for cut in self._cuts]

    @staticmethod
    def _needs(cuts: Sequence[_Cut]) -> list[Need]:
        return [need for cut in cuts for need in needs_of(cut.term)]

    def _cuts_of(self, node: Node) -> list[_Cut]:
        """Return the cuts of the lists that a pruned form has."""
        wanted = columns.as_wanted(place.path for place in self.places)
        present = {one.place for one in lists_in(node.pruned(wanted))}
        return [cut for cut in self._cuts if not present.isdisjoint(cut.places)]

    def form_to_judge(self, node: Node) -> Node | None:
        """Return the form that the expressions read to cut a pruned form; None if none is cut."""
        cuts = self._cuts_of(node)
        return pruned_to(self._node, self._needs(cuts)) if cuts else None

    def cut(self, node: Node, pieces: list[Piece]) -> Plan[list[Piece]]:
        """Return some rows with their lists cut, for a read in a `cut_form` that may be pruned."""
        if not (cuts := self._cuts_of(node)):
            return pieces
        needs = self._needs(cuts)
        judged = yield from assembly.assemble(pruned_to(self._node, needs), pieces)
        masks = [mask for cut in cuts for mask in cut.masks(judged)]
        if forms.same_form(pruned_to(node, needs), node):
            # The expressions have read all that is wanted, so spare a second read.
            pieces = [judged.all()]
        return [(yield from masked(node, pieces, masks)).all()]

    def applied(self, rows: ak.Array) -> ak.Array:
        """Cut rows in memory, of the form `node`. Categories that no item uses any more go too."""
        tree = forms.split(rows.layout)
        node = cut_form(tree.node, self.places)
        tree = assembly.run(assembly.assemble(node, assembly.run(self.cut(node, [tree.all()]))))
        layout = assembly.build(only_used_categories(tree))
        return ak.Array(layout, behavior=rows.behavior, attrs=dict(rows.attrs) or None)

    def refuse_parallel_lists(self, chosen: Node, scan: Callable[[Node], Iterable[Tree]]) -> None:
        """Raise if a cut would leave out lists that run beside its own, as `t` does beside `v`.

        `chosen` is the form of the columns that will be read. No type says which lists are
        parallel, so their lengths are compared. `scan(form)` yields the rows in a pruned form, a
        few at a time, and is left as soon as the answer is clear.
        """
        for cut in self._cuts:
            if not (equal_for := dict.fromkeys(cut.neighbours(chosen), 0)):
                continue
            own = cut.places[0]
            needs = [Need(place.path, place.depth + 1) for place in (own, *equal_for)]
            for tree in scan(pruned_to(self._node, needs)):
                lengths = _lengths(tree, own)
                for place in list(equal_for):
                    try:
                        equal_for[place] += len(aligned([lengths, _lengths(tree, place)])[0].data)
                    except LengthsDiffer:
                        del equal_for[place]
                if not equal_for or max(equal_for.values()) >= _ENOUGH_ITEMS:
                    break
            if parallel := [place for place, count in equal_for.items() if count]:
                raise cut.would_misalign(parallel)


def _lengths(tree: Tree, place: ListPlace) -> FlatColumn:
    """Return the lists at a place as a column without values."""
    found = locate(tree.all(), place.path, place.depth + 1)
    return FlatColumn(found.levels, np.broadcast_to(False, found.length), None)
