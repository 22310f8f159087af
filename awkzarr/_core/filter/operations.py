"""Each operation of the language, as a function from checked operands to its term."""

import ast
import operator
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from awkzarr._core.filter import arithmetic as decimals
from awkzarr._core.filter import comparisons, evaluation, times
from awkzarr._core.filter.arithmetic import (
    ARITHMETIC,
    INT64,
    OBJECT,
    UFUNCS,
    UINT64,
    Whole,
    clipped,
    constant,
    exact,
    folded,
    holding,
    in_dtype,
    limited,
    of_result,
    result_span,
    unsuited,
)
from awkzarr._core.filter.parsing import Refusal, refusing
from awkzarr._core.filter.terms import (
    NUMERIC,
    TEXT,
    TIMES,
    Apply,
    Constant,
    Integers,
    Logic,
    Reduce,
    Span,
    Term,
    Type,
    boolean,
    counts,
)
from awkzarr._core.layout.node import MAX_LENGTH, DType, Kind
from awkzarr._core.ranges import Array


def _depth(operands: Sequence[Term]) -> int:
    return max(one.type.depth for one in operands)


def _as_integer(term: Term) -> Term:
    """NumPy would take `True + True` for True."""
    if term.type.kind is not Kind.BOOLEAN:
        return term
    if isinstance(term, Constant):
        return constant(int(term.value), term.piece)
    result = Type.of(term.type.depth, INT64)._replace(limits=(0, 1))
    return Apply(result, term.piece, (term,), "int", lambda truths: truths.astype(np.int64))


def _as_float(term: Term) -> Term:
    """Integers and decimals as float64."""
    if isinstance(term, Constant) or not term.type.is_integer:
        return decimals.as_float(term)
    result = Type.of(term.type.depth, np.dtype(np.float64))
    return Apply(result, term.piece, (term,), "float", lambda values: values.astype(np.float64))


def _integer_type(depth: int, span: Span, dtypes: Sequence[DType]) -> Type:
    """For results within a span, from columns of some dtypes, whose own is kept where it can be."""
    span, own = clipped(span), np.result_type(*dtypes)
    dtype = holding([span], [own] if own.kind in "iu" else [])
    if dtype == OBJECT or (dtype == UINT64 and all(one.kind == "i" for one in dtypes)):
        # With a negative end, the type is wide: it becomes uint64 only if its values need that.
        dtype, span = INT64, (min(span[0], -1), span[1])
    return Type(depth, Kind.NUMBER, dtype, limits=span)


def _on_integers(name: str, operands: Sequence[Term], piece: ast.expr) -> Apply:
    spans = [one.type.span for one in operands]
    span = result_span(name, spans)
    dtypes = [one.type.dtype for one in operands if not isinstance(one, Constant)]
    found = _integer_type(_depth(operands), span, dtypes)
    dtype = holding([*spans, span], [found.dtype])

    def function(*values: Whole) -> Array:
        if dtype == OBJECT:
            result = limited(exact(name, *values))
        else:
            result = in_dtype(name, dtype, *values)
        return result if found.is_wide else result.astype(found.dtype, copy=False)

    return Integers(found, piece, tuple(operands), name, function, dtype == OBJECT)


def _on_floats(name: str, operands: Sequence[Term], piece: ast.expr) -> Apply:
    """NumPy's operation, in which a computed integer counts as an int64 does."""
    # NumPy would take the root of an int8 in float16, and not divide an int8 by 300.
    are_integers = all(one.type.is_integer for one in operands)
    operands = [
        _as_float(one) if are_integers or one.type.limits or one.type.is_decimal else one
        for one in operands
    ]
    term = Apply(boolean(0), piece, tuple(operands), name, ARITHMETIC[name])
    return replace(term, type=Type.of(_depth(operands), _tried(term).dtype))


def _tried(term: Apply) -> Array:
    """A term's function of its constants, and of no items for each other operand."""
    samples = [
        one.value if isinstance(one, Constant) else np.zeros(0, one.type.dtype)
        for one in term.operands
    ]
    with np.errstate(all="ignore"):
        result: Array = term.function(*samples)
    return result


def _calculated(name: str, operands: Sequence[Term], piece: ast.expr) -> Term:
    types, given = [one.type for one in operands], [x for x in operands if isinstance(x, Constant)]
    if any(one.kind in TIMES for one in types):
        term = times.arithmetic(name, list(map(_as_integer, operands)), piece)
        if len(given) < len(operands):
            return term
        (value,) = np.atleast_1d(_tried(term))
        is_time = term.type.kind in TIMES
        return Constant(term.type, piece, (), value) if is_time else constant(value.item(), piece)
    is_choice = name in ("min", "max")
    if any(one.kind not in NUMERIC or (is_choice and one.dtype.kind == "c") for one in types):
        raise unsuited(name, types, piece)
    if not (is_choice and all(one.kind is Kind.BOOLEAN for one in types)):
        operands = list(map(_as_integer, operands))
    if len(given) == len(operands):
        return folded(name, [x for x in operands if isinstance(x, Constant)], piece)
    kept, found = of_result(name, types, piece), None
    if any(one.is_decimal for one in types):
        found = decimals.arithmetic(name, operands, piece)
    elif name in UFUNCS and all(one.type.is_integer for one in operands):
        _tried(found := _on_integers(name, operands, piece))
    found = found or _on_floats(name, operands, piece)
    if found.type.kind is Kind.BOOLEAN:
        return found
    return replace(found, type=found.type._replace(meanings=found.type.meanings + kept))


def arithmetic(name: str, operands: Sequence[Term], piece: ast.expr) -> Term:
    """Operators and functions that work item by item on numbers and times."""
    if name in ("min", "max") and (ranked := evaluation.of_operands(operands, piece)):
        return evaluation.members(arithmetic(name, ranked[0], piece), ranked[1])
    try:
        return _calculated(name, operands, piece)
    except TypeError:
        raise unsuited(name, [one.type for one in operands], piece) from None
    except (ArithmeticError, ValueError) as error:
        raise Refusal(f"{name} fails here: {error.args[-1]}", piece) from None


def compare(name: str, left: Term, right: Term, piece: ast.expr) -> Term:
    if name in comparisons.MIRRORED and (ranked := evaluation.of_operands([left, right], piece)):
        left, right = ranked[0]
    return comparisons.compare(name, left, right, piece)


def _contains(whole: Array, part: Array) -> Array:
    return np.asarray(np.frompyfunc(operator.contains, 2, 1)(whole, part), bool)


def contains(whole: Term, part: Term, piece: ast.expr) -> Term:
    """`part in whole`, for strings."""
    if whole.type.kind not in TEXT or part.type.kind is not whole.type.kind:
        raise unsuited("in", [part.type, whole.type], piece)
    if isinstance(whole, Constant) and isinstance(part, Constant):
        return constant(part.value in whole.value, piece)
    return Apply(boolean(_depth([whole, part])), piece, (whole, part), "in", _contains)


def text_length(text: Term, piece: ast.expr) -> Term:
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
    return term.type.kind is Kind.BOOLEAN or (isinstance(term, Constant) and term.value is None)


def _check_truths(name: str, operands: Sequence[Term]) -> None:
    for one in operands:
        if not is_truth(one):
            problem = f"{name} needs booleans, and this is {one.type}"
            if one.type.kind is Kind.NUMBER:
                problem += ". Compare it, as in `x != 0`"
            raise Refusal(problem, one.piece)


def logic(name: str, operands: Sequence[Term], piece: ast.expr) -> Term:
    _check_truths(f"`{name}`", operands)
    return Logic(boolean(_depth(operands)), piece, tuple(operands), name == "and")


def negation(term: Term, piece: ast.expr) -> Term:
    _check_truths("`not`", [term])
    if isinstance(term, Constant):
        return constant(None if term.value is None else not term.value, piece)
    return Apply(term.type, piece, (term,), "not", np.logical_not)


def _sum_type(items: Type, piece: ast.expr) -> Type:
    kept = of_result("sum", [items], piece)
    if items.is_decimal:
        with refusing(piece):
            total = decimals.type_of(items).result_of("sum", None)
        return Type(items.depth, Kind.NUMBER, meanings=(total, *kept) if total else kept)
    if items.dtype.kind in "biu":
        low, high = items.span
        span = min(low, 0) * MAX_LENGTH, max(high, 0) * MAX_LENGTH
        found = _integer_type(items.depth, span, [UINT64 if items.dtype.kind == "u" else INT64])
    else:
        wide = {"f": "f8", "c": "c16"}.get(items.dtype.kind)
        found = Type.of(items.depth, np.promote_types(items.dtype, wide or items.dtype))
    return found._replace(meanings=kept)


def reduce(name: str, term: Term, piece: ast.expr) -> Term:
    found = term.type
    if not found.depth:
        raise Refusal(f"{name}() needs a list for each row, and this is {found}", term.piece)
    if name in ("any", "all"):
        _check_truths(f"{name}()", [term])
        found = boolean(found.depth)
    elif name == "sum" and found.kind in (*NUMERIC, Kind.TIMEDELTA):
        found = _sum_type(found, piece)
    elif name == "sum" or found.kind not in (*NUMERIC, *TIMES, *TEXT) or found.dtype.kind == "c":
        raise unsuited(f"{name}()", [found], piece)
    elif found.order is not None:
        return evaluation.members(reduce(name, evaluation.of(term), piece), found)
    else:
        # The result is one of the items, so their types need only say that they compare.
        of_result("<", [found, found], piece)
    return Reduce(found._replace(depth=found.depth - 1), piece, (term,), name)
