"""Each operation of the language, as a function from checked operands to its term."""

import ast
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from awkzarr._filter import constants
from awkzarr._filter.constants import MAX_INTEGER_BITS, constant
from awkzarr._filter.parsing import Refusal
from awkzarr._filter.terms import (
    NUMERIC,
    TEXT,
    Apply,
    Constant,
    IsIn,
    Logic,
    Reduce,
    Term,
    Type,
    boolean,
)
from awkzarr._nodes.base import Kind
from awkzarr._ranges import Array

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
#: On constants these are Python's operators, and on arrays NumPy's.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "&": operator.and_,
    "|": operator.or_,
    "~": operator.invert,
    "a minus sign": operator.neg,
    "a plus sign": operator.pos,
    "abs": operator.abs,
    "sqrt": np.sqrt,
    "isnan": np.isnan,
    "min": np.minimum,
    "max": np.maximum,
}
_CALCULABLE = (*NUMERIC, Kind.DATETIME, Kind.TIMEDELTA)


def _depth(operands: Sequence[Term]) -> int:
    return max(one.type.depth for one in operands)


def _items(term: Term) -> str:
    return str(term.type._replace(depth=0))


def _refusal(name: str, operands: Sequence[Term], piece: ast.expr) -> Refusal:
    problem = f"{name} does not work on {' and '.join(map(_items, operands))}"
    if any(one.type.kind is Kind.UNKNOWN for one in operands):
        problem += ". To ask for None, write `is None`"
    return Refusal(problem, piece)


def _tried(
    name: str, function: Callable[..., Any], operands: Sequence[Term], piece: ast.expr
) -> Any:
    """A function's result for the constants, with a sample in place of each other operand."""
    samples = [
        one.value if isinstance(one, Constant) else np.ones(1, one.type.dtype) for one in operands
    ]
    try:
        with np.errstate(all="ignore"):
            result = function(*samples)
    except TypeError:
        raise _refusal(name, operands, piece) from None
    except (ArithmeticError, ValueError) as error:
        raise Refusal(f"{name} fails here: {error.args[-1]}", piece) from None
    return result.item() if isinstance(result, np.generic) else result


def _as_integer(term: Term) -> Term:
    """NumPy would take `True + True` for True."""
    if term.type.kind is not Kind.BOOLEAN:
        return term
    if isinstance(term, Constant):
        return constant(int(term.value), term.piece)
    result = Type.of(term.type.depth, np.dtype(np.int64))
    return Apply(result, term.piece, (term,), "int", np.int64)


def arithmetic(name: str, operands: Sequence[Term], piece: ast.expr) -> Term:
    """Operators and functions that work item by item on numbers and times."""
    is_complex = any(one.type.dtype.kind == "c" for one in operands)
    if any(one.type.kind not in _CALCULABLE for one in operands) or (
        is_complex and name in ("min", "max")
    ):
        raise _refusal(name, operands, piece)
    if name not in ("min", "max"):
        operands = [_as_integer(one) for one in operands]
    values = [one.value for one in operands if isinstance(one, Constant)]
    if name == "**" and list(map(type, values)) == [int, int]:
        base, exponent = values
        if (abs(base).bit_length() - 1) * exponent > MAX_INTEGER_BITS:
            raise Refusal("this number is too large", piece)
    result = _tried(name, _ARITHMETIC[name], operands, piece)
    if len(values) == len(operands):
        return constant(result, piece)
    found = Type.of(_depth(operands), result.dtype)
    return Apply(found, piece, tuple(operands), name, _ARITHMETIC[name])


def compare(name: str, left: Term, right: Term, piece: ast.expr) -> Term:
    if isinstance(left, Constant) and not isinstance(right, Constant):
        name, left, right = _MIRRORED.get(name, name), right, left
    if isinstance(right, Constant) and constants.is_time_for(right, left.type):
        name, right = constants.in_own_unit(name, right, left.type.dtype)
    operands, is_complex = (left, right), "c" in (left.type.dtype.kind, right.type.dtype.kind)
    if not constants.comparable(left.type, right.type) or (is_complex and name in _MIRRORED):
        raise _refusal(name, operands, piece)
    if isinstance(left, Constant) and isinstance(right, Constant):
        return constant(COMPARISONS[name](left.value, right.value), piece)
    if left.type.kind not in TEXT:
        _tried(name, COMPARISONS[name], operands, piece)
    return Apply(boolean(_depth(operands)), piece, operands, name, COMPARISONS[name])


def is_in(term: Term, listed: Sequence[Constant], piece: ast.expr) -> Term:
    if isinstance(term, Constant):
        # Its items may be many, and terms are few.
        found = [one for one in listed if one.value is not None]
        if any(compare("==", term, one, piece) == constant(True, piece) for one in found):
            return constant(True, piece)
        return constant(None if term.value is None or len(found) < len(listed) else False, piece)
    if term.type.kind not in (*_CALCULABLE, *TEXT):
        raise _refusal("in", [term], piece)
    known = [one for one in listed if one.value is not None]
    groups = constants.lookup_groups(known, term.type)
    return IsIn(boolean(term.type.depth), piece, (term,), groups, len(known) < len(listed))


def _contains(whole: Array, part: Array) -> Array:
    return np.asarray(np.frompyfunc(operator.contains, 2, 1)(whole, part), bool)


def contains(whole: Term, part: Term, piece: ast.expr) -> Term:
    """`part in whole`, for strings."""
    if whole.type.kind not in TEXT or part.type.kind is not whole.type.kind:
        raise _refusal("in", [part, whole], piece)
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
    result = Type.of(text.type.depth, np.dtype(np.int64))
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


def reduce(name: str, term: Term, piece: ast.expr) -> Term:
    found = term.type
    if not found.depth:
        raise Refusal(f"{name}() needs a list for each row, and this is {found}", term.piece)
    if name in ("any", "all"):
        _check_truths(f"{name}()", [term])
    elif name == "sum" and found.kind in (*NUMERIC, Kind.TIMEDELTA):
        wide = {"b": "i8", "i": "i8", "u": "u8", "f": "f8", "c": "c16"}.get(found.dtype.kind)
        found = Type.of(found.depth, np.promote_types(found.dtype, wide or found.dtype))
    elif name == "sum" or found.kind not in (*_CALCULABLE, *TEXT) or found.dtype.kind == "c":
        raise _refusal(f"{name}()", [term], piece)
    return Reduce(found._replace(depth=found.depth - 1), piece, (term,), name)
