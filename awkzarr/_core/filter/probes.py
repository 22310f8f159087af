"""Finds the rows that may pass a filter without reading them: by statistics, or by an index."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from awkzarr._core.filter import integers, skipping
from awkzarr._core.filter.columns import type_at
from awkzarr._core.filter.keys import HasKey, hashing_of
from awkzarr._core.filter.terms import TEXT, Column, Compare, Constant, IsIn, Logic, Term
from awkzarr._core.keys.values import Numbers, Strings, hashes_of
from awkzarr._core.layout.node import Node, Path, Tree
from awkzarr._core.ranges import Array, Ranges

# With several columns, `a in [...] and b in [...]` is looked up only for so many combinations.
_MOST_COMBINATIONS = 1_000_000


class Search(NamedTuple):
    """The tests with which a source of rows can rule some of them out."""

    #: The source's form, pruned to the columns that the tests look at.
    node: Node
    #: Takes a part's tree, and returns the rows of the part that its statistics do not rule out.
    in_part: Callable[[Tree], Ranges]
    #: Takes the manifest's `ranges` of some parts. It returns False for each that is ruled out.
    of_parts: Callable[[Sequence[str]], Array] | None = None
    #: `hashes_for`, less its first argument.
    hashes: Callable[[Node, Sequence[Path], int], Array | None] | None = None


def search_for(term: Term, stored: Node, pruned: Node) -> Search:
    """Return the search for the rows where a term is true. `pruned` has the term's columns."""
    forms = skipping.forms_of(term, stored)
    return Search(
        pruned,
        partial(skipping.possible_rows, term, forms),
        partial(skipping.possible_parts, term, forms),
        partial(hashes_for, term),
    )


def conjuncts(term: Term) -> Iterator[Term]:
    """Yield the operands of a term's outermost `and`, or else the term itself."""
    if isinstance(term, Logic) and term.is_and:
        for operand in term.operands:
            yield from conjuncts(operand)
    else:
        yield term


def hashes_for(term: Term, node: Node, on: Sequence[Path], most: int) -> Array | None:
    """Return the hashes of the only keys for which a term can be true, if those are `most` or less.

    The keys have the columns `on` of the form `node`. That is one dataset's form, and may be
    narrower than the term's, which can be for several datasets together.
    """

    def is_key(column: Column) -> bool:
        if column.path not in on or column.type.depth or column.ranks_of or not column.has_values:
            return False
        return hashing_of(column.type) == hashing_of(type_at(node, column.path))

    words: dict[Path, Array] = {}
    for one in conjuncts(term):
        if isinstance(one, HasKey):
            has_all = {column.path for column in one.key.terms if is_key(column)} == set(on)
            if has_all and one.table.keys.length <= most:
                hashes, present = one.on(on).hashes(), one.table.keys.present
                return hashes if present is None else hashes[present]
        elif isinstance(one, Logic):
            each = [hashes_for(operand, node, on, most) for operand in one.operands]
            if len(known := [hashes for hashes in each if hashes is not None]) == len(each):
                return np.concatenate(known)
        elif isinstance(one, IsIn | Compare) and isinstance(column := one.operands[0], Column):
            is_few = not isinstance(one, IsIn) or len(one.keys) <= most
            if is_few and is_key(column) and (found := _words(one, column)) is not None:
                words[column.path] = found
    if len(words) < len(on):
        return None
    if len(on) == 1:
        return hashes_of([words[on[0]]])
    if math.prod(map(len, words.values())) > min(most, _MOST_COMBINATIONS):
        return None
    return hashes_of([one.ravel() for one in np.meshgrid(*(words[path] for path in on))])


def _words(term: IsIn | Compare, column: Column) -> Array | None:
    """Return the words of the constants that a column must equal, if the term says so."""
    kind = column.type
    if isinstance(term, IsIn):
        values = term.keys
    elif term.name == "==" and isinstance(right := term.operands[1], Constant):
        if isinstance(right.value, complex):
            return None
        # The constant has been fitted to the column. One that is not an integer is then NaN.
        with np.errstate(all="ignore"):
            dtype = kind.dtype if kind.dtype.kind in "fmM" else object
            values = np.array([right.value], dtype)
        if dtype is object and not isinstance(right.value, int | bytes):
            return None
    else:
        return None
    if kind.kind in TEXT:
        return Strings.of_bytes(values).words()
    if values.dtype.kind == "c" or values.dtype.itemsize > 8:
        return None
    return Numbers(values, integers.scale_of(kind)).words()
