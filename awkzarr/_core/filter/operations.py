"""Makes the term for each operation of the language, from operands that are already checked.

This is where an operation's result gets its type, and where the way to compute it is chosen, so
that integers never wrap and decimals never round. An operation on constants gives a constant.
"""

import ast
import operator
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import partial

import numpy as np

from awkzarr._core.filter import comparisons, evaluation, integers, times
from awkzarr._core.filter.integers import INT64, OBJECT, Whole
from awkzarr._core.filter.parsing import Refusal, refusing
from awkzarr._core.filter.terms import (
    MAX_INTEGER_BITS,
    NUMERIC,
    TEXT,
    TIMES,
    Apply,
    Bounds,
    Column,
    Constant,
    Integers,
    Item,
    ItemWise,
    Logic,
    Masked,
    Reduce,
    Reduction,
    Term,
    Type,
    boolean,
    constant,
    counts,
    digits_of,
    is_none,
    of_result,
    unsuited,
    written_digits,
)
from awkzarr._core.layout import categories, logical
from awkzarr._core.layout.assembly import empty
from awkzarr._core.layout.flat_column import picked
from awkzarr._core.layout.node import Kind, Node, Tree
from awkzarr._core.ranges import Array

_FLOAT = np.dtype(np.float64)


def arithmetic(operation: ItemWise, operands: Sequence[Term], piece: ast.expr) -> Term:
    """Return the term for an operator or a function that works item by item."""
    if operation.picks and (ranked := by_rank(operands, piece)):
        return at_ranks(arithmetic(operation, ranked[0], piece), ranked[1])
    try:
        term = _calculated(operation, operands, piece)
    except TypeError:
        raise unsuited(operation.name, [one.type for one in operands], piece) from None
    except (ArithmeticError, ValueError) as error:
        raise Refusal(f"{operation.name} fails here: {error.args[-1]}", piece) from None
    return (
        replace(term, bounds=operation.bounds)
        if operation.bounds and isinstance(term, Apply)
        else term
    )


def _calculated(operation: ItemWise, operands: Sequence[Term], piece: ast.expr) -> Term:
    types, given = [one.type for one in operands], [x for x in operands if isinstance(x, Constant)]
    if any(one.kind in TIMES for one in types):
        term = times.arithmetic(operation, list(map(as_integer, operands)), piece)
        if len(given) < len(operands):
            return term
        (value,) = np.atleast_1d(_tried(term))
        is_time = term.type.kind in TIMES
        return Constant(term.type, piece, (), value) if is_time else constant(value.item(), piece)
    picks = operation.picks
    if any(one.kind not in NUMERIC or (picks and one.dtype.kind == "c") for one in types):
        raise unsuited(operation.name, types, piece)
    if not (picks and all(one.kind is Kind.BOOLEAN for one in types)):
        operands = list(map(as_integer, operands))
    if len(given) == len(operands):
        return _on_constants(operation, [x for x in operands if isinstance(x, Constant)], piece)
    kept, found = of_result(operation.name, types, piece, picks=picks), None
    if any(one.is_decimal for one in types):
        found = _on_decimals(operation, operands, piece)
    elif operation.on_integers and all(one.type.is_integer for one in operands):
        _tried(found := _on_integers(operation.name, operation.on_integers, operands, piece))
    found = found or _on_floats(operation, operands, piece)
    if found.type.kind is Kind.BOOLEAN:
        return found
    return replace(found, type=found.type._replace(meanings=found.type.meanings + kept))


def _depth(operands: Sequence[Term]) -> int:
    return max(one.type.depth for one in operands)


def _tried(term: Apply) -> Array:
    """Call a term's function with its constants and with empty arrays for its other operands.

    That tells the dtype of the result, and raises for a constant that can never work.
    """
    samples = [
        one.value if isinstance(one, Constant) else np.zeros(0, one.type.dtype)
        for one in term.operands
    ]
    with np.errstate(all="ignore"):
        result: Array = term.function(*samples)
    return result


def as_integer(term: Term) -> Term:
    """Convert booleans to 0 and 1, since NumPy would take `True + True` for True."""
    if term.type.kind is not Kind.BOOLEAN:
        return term
    if isinstance(term, Constant):
        return constant(int(term.value), term.piece)
    result = Type.of(term.type.depth, INT64)._replace(limits=(0, 1))
    return Apply(result, term.piece, (term,), "int", lambda truths: truths.astype(np.int64))


def _as_float(term: Term) -> Term:
    """Convert decimals, and integers that are not constants, to float64."""
    if isinstance(term, Constant):
        return constant(float(term.value), term.piece) if term.type.is_decimal else term
    result = Type.of(term.type.depth, _FLOAT)
    if term.type.is_decimal:
        function = partial(integers.floats, scale=integers.scale_of(term.type))
        return Apply(result, term.piece, (term,), "float", function)
    return Apply(result, term.piece, (term,), "float", lambda values: values.astype(np.float64))


def _on_constants(operation: ItemWise, operands: Sequence[Constant], piece: ast.expr) -> Constant:
    """Return Python's result for some numbers.

    Floats are also computed by their written digits, so that `0.1 + 0.2` equals the decimal 0.3.
    """
    values, digits = [one.value for one in operands], None
    if operation.on_digits and None not in (written := list(map(written_digits, operands))):
        with suppress(ArithmeticError):
            digits = operation.on_digits(*written)
    if any(isinstance(one, Decimal) for one in values):
        if digits is not None:
            return constant(digits, piece)
        values = [float(one) if isinstance(one, Decimal) else one for one in values]
    if operation.picks and all(isinstance(one, int) for one in values):
        return constant(operation.on_floats(*(np.array(one, object) for one in values)), piece)
    if operation.on_integers is np.power and list(map(type, values)) == [int, int]:
        base, exponent = values
        if (abs(base).bit_length() - 1) * exponent > MAX_INTEGER_BITS:
            raise Refusal("this number is too large", piece)
    if isinstance(operation.on_floats, np.ufunc):
        # A ufunc fails on an integer past 64 bits.
        values = [float(one) if isinstance(one, int) else one for one in values]
    with np.errstate(all="ignore"):
        result = operation.on_floats(*values)
    result = result.item() if isinstance(result, np.generic) else result
    return constant(result, piece, digits if isinstance(result, float) else None)


def _on_integers(name: str, ufunc: np.ufunc, operands: Sequence[Term], piece: ast.expr) -> Apply:
    spans = [one.type.span for one in operands]
    span = integers.result_span(ufunc, spans)
    dtypes = [one.type.dtype for one in operands if not isinstance(one, Constant)]
    found = integers.result_type(_depth(operands), span, dtypes)
    dtype = integers.holding([*spans, span], [found.dtype])

    def function(*values: Whole) -> Array:
        if dtype == OBJECT:
            result = integers.limited(integers.exact(ufunc, *values))
        else:
            result = integers.in_dtype(ufunc, dtype, *values)
        return result if found.is_wide else result.astype(found.dtype, copy=False)

    return Integers(found, piece, tuple(operands), name, function, ufunc, dtype == OBJECT)


def _on_floats(operation: ItemWise, operands: Sequence[Term], piece: ast.expr) -> Apply:
    """Return the term for an operation in floats, which NumPy computes."""
    # Use float64 for decimals, for computed integers, and if all operands are integers: NumPy would
    # take the root of an int8 in float16, and refuse to divide an int8 by 300.
    are_integers = all(one.type.is_integer for one in operands)
    operands = [
        _as_float(one) if are_integers or one.type.limits or one.type.is_decimal else one
        for one in operands
    ]
    term = Apply(boolean(0), piece, tuple(operands), operation.name, operation.on_floats)
    return replace(term, type=Type.of(_depth(operands), _tried(term).dtype))


def as_decimal(term: Term) -> tuple[logical.Decimal, Term] | None:
    """Return an operand's decimal type and a term for its scaled integers; None for floats."""
    if not isinstance(term, Constant):
        is_exact = term.type.is_decimal or term.type.is_integer
        return (integers.decimal_type(term.type), term) if is_exact else None
    if (digits := digits_of(term)) is None:
        return None
    kind = logical.Decimal.holding([digits])
    return kind, constant(int(integers.scaled(digits, kind.scale)), term.piece)


def _on_decimals(operation: ItemWise, operands: Sequence[Term], piece: ast.expr) -> Apply | None:
    """Return an exact operation on decimals, or None if it must be done in floats."""
    name, ufunc = operation.name, operation.on_integers
    if name in ("&", "|", "~"):
        raise Refusal(f"{name} does not work on decimals", piece)
    if not (operation.on_digits or name in ("/", "//", "%")):
        return None
    with refusing(piece):
        held = [one for one in map(as_decimal, operands) if one]
        if len(held) < len(operands):
            return None
        kinds, terms = zip(*held, strict=True)
        # `-x` and `+x` have the same decimal type as `abs(x)`.
        result = kinds[0].result_of("abs" if operation.arity == 1 else name, kinds[-1])
    scale = max(one.scale for one in kinds)
    factors = [1 if name == "*" else 10 ** (scale - one.scale) for one in kinds]

    def function(*values: Whole) -> Array:
        values = tuple(map(integers.multiplied, values, factors))
        if ufunc is None:
            return integers.ratios(*values)
        found = integers.exact(ufunc, *values)
        if result:
            return integers.limited_decimals(found)
        return integers.floats(found, 0 if name == "//" else scale)

    depth = _depth(terms)
    found = Type(depth, Kind.NUMBER, meanings=(result,)) if result else Type.of(depth, _FLOAT)
    return Apply(found, piece, terms, name, function)


def compare(name: str, left: Term, right: Term, piece: ast.expr) -> Term:
    if name in comparisons.MIRRORED and (ranked := by_rank([left, right], piece)):
        left, right = ranked[0]
    return comparisons.compare(name, left, right, piece)


def _contains(whole: Array, part: Array) -> Array:
    return np.asarray(np.frompyfunc(operator.contains, 2, 1)(whole, part), bool)


def contains(whole: Term, part: Term, piece: ast.expr) -> Term:
    """Return the term for `part in whole`, where both are strings."""
    if whole.type.kind not in TEXT or part.type.kind is not whole.type.kind:
        raise unsuited("in", [part.type, whole.type], piece)
    if isinstance(whole, Constant) and isinstance(part, Constant):
        return constant(part.value in whole.value, piece)
    return Apply(boolean(_depth([whole, part])), piece, (whole, part), "in", _contains)


def text_length(text: Term, piece: ast.expr) -> Term:
    """Return the term for `len` of strings, in characters, or of bytestrings, in bytes."""

    def length(value: bytes) -> int:
        return len(
            value.decode(errors="surrogateescape") if text.type.kind is Kind.STRING else value
        )

    if isinstance(text, Constant):
        return constant(length(text.value), piece)
    result = counts(text.type.depth)
    return Apply(
        result, piece, (text,), "len", lambda items: np.fromiter(map(length, items), np.int64)
    )


def is_truth(term: Term) -> bool:
    """Whether a term can be a condition: it is boolean, or the constant None."""
    return term.type.kind is Kind.BOOLEAN or is_none(term)


def check_truths(name: str, operands: Sequence[Term]) -> None:
    for one in operands:
        if not is_truth(one):
            problem = f"{name} needs booleans, and this is {one.type}"
            if one.type.kind is Kind.NUMBER:
                problem += ". Compare it, as in `x != 0`"
            raise Refusal(problem, one.piece)


def logic(name: str, operands: Sequence[Term], piece: ast.expr) -> Term:
    check_truths(f"`{name}`", operands)
    return Logic(boolean(_depth(operands)), piece, tuple(operands), name == "and")


def negation(term: Term, piece: ast.expr) -> Term:
    check_truths("`not`", [term])
    if isinstance(term, Constant):
        return constant(None if term.value is None else not term.value, piece)
    return Apply(term.type, piece, (term,), "not", np.logical_not, bounds=_negated_bounds)


def _negated_bounds(term: Apply, operand: Bounds) -> Bounds:
    return Bounds.of_truth(operand.may_be_false, operand.may_be_true)


def reduce(reduction: Reduction, term: Term, piece: ast.expr) -> Term:
    items, name = term.type, f"{reduction.name}()"
    if not items.depth:
        raise Refusal(f"{name} needs a list for each row, and this is {items}", term.piece)
    if reduction.wanted == (Kind.BOOLEAN,):
        check_truths(name, [term])
    if reduction.picks and items.order is not None and items.can_sort:
        return at_ranks(reduce(reduction, ranks_of(term), piece), items)
    if (found := reduction.result_type(items, piece)) is None:
        raise unsuited(name, [items], piece)
    return Reduce(found._replace(depth=items.depth - 1), piece, (term,), reduction)


def members_of(order: Node) -> Tree:
    """Return an ordered categorical's categories, least first, or no rows if they are unknown.

    They are unknown in the form of a file that is being converted: only each batch of its rows
    lists them.
    """
    members = categories.members_of(order)
    return empty(order.content) if members is None else members


def _has_known_order(items: Type) -> bool:
    return items.order is not None and categories.members_of(items.order) is not None


def _refuse_ranking(items: Array) -> Array:
    if len(items):
        raise ValueError("no one order of these categories is stored. Use == or `in`")
    return np.zeros(0, np.int64)


def _member_column(items: Type, piece: ast.expr) -> Column:
    """Return a term that reads the tree from `members_of` as a column."""
    return Column(items._replace(depth=0, order=None), piece, (), (), True)


def _member_values(items: Type, piece: ast.expr) -> Array:
    assert items.order is not None
    return evaluation.values_of(_member_column(items, piece), members_of(items.order)).data


def ranks_of(term: Term) -> Term:
    """Return the ranks of ordered categories, by which `<`, `min` and `max` judge them."""
    found = Type.of(term.type.depth, INT64)
    if isinstance(term, Column):
        if _has_known_order(term.type):
            return replace(term, type=found, ranks_of=term.type.kind)
        return Apply(found, term.piece, (term,), "ranking", _refuse_ranking)
    if isinstance(term, Item | Masked):
        return replace(term, type=found, operands=(ranks_of(term.operands[0]), *term.operands[1:]))
    # Any other term with an order comes from `at_ranks`, and has the ranks as its operand.
    return term.operands[0]


def at_ranks(ranks: Term, items: Type) -> Term:
    """Undo `ranks_of`: return the term for the categories, of the type `items`, at some ranks."""
    values = _member_values(items, ranks.piece)
    found = items._replace(depth=ranks.type.depth)
    return Apply(found, ranks.piece, (ranks,), "member", lambda at: picked(values, at))


def rank_of(items: Type, one: Constant) -> Constant:
    """Return a constant's rank among the ordered categories of a type."""
    assert items.order is not None
    tree = members_of(items.order)
    test = comparisons.compare("==", _member_column(items, one.piece), one, one.piece)
    places = np.flatnonzero(evaluation.is_true(test, tree)) if _has_known_order(items) else [0]
    if not len(places):
        raise Refusal(f"this has no place in the order {categories.listed(tree)}", one.piece)
    return constant(int(places[0]), one.piece)


def by_rank(operands: Sequence[Term], piece: ast.expr) -> tuple[list[Term], Type] | None:
    """Return the operands' ranks and the type with their order; None if no operand has one."""
    items = next((one.type for one in operands if one.type.order is not None), None)
    if items is None or items.order is None:
        return None
    tree, found = members_of(items.order), list[Term]()
    for one in operands:
        if isinstance(one, Constant):
            found.append(rank_of(items, one))
        elif one.type.order is None or not _same_order(one.type, items, piece):
            raise Refusal(
                f"one side has the order {categories.listed(tree)}, and the other has not. Compare "
                "each with constants, or use == or `in`",
                piece,
            )
        else:
            found.append(ranks_of(one))
    return found, items


def _same_order(a: Type, b: Type, piece: ast.expr) -> bool:
    if a.order is b.order:
        return True
    if (a.kind, a.meanings) != (b.kind, b.meanings):
        return False
    return np.array_equal(_member_values(a, piece), _member_values(b, piece))
