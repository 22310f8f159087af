"""From Python's syntax tree to terms. Whatever the language does not have is refused."""

import ast
import difflib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from awkzarr._errors import quoted
from awkzarr._filter import operations
from awkzarr._filter.constants import constant
from awkzarr._filter.parsing import PARENTHESES, Refusal
from awkzarr._filter.references import Reference, Wanted
from awkzarr._filter.terms import (
    NUMERIC,
    TEXT,
    Constant,
    IsIn,
    IsNone,
    Item,
    Length,
    Term,
    Type,
    boolean,
)
from awkzarr._nodes.base import Kind, Node, Path

#: A column is checked only once it is known what is asked of it.
Operand = Term | Reference

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.Invert: "~",
    ast.USub: "a minus sign",
    ast.UAdd: "a plus sign",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_FUNCTIONS = ("abs", "all", "any", "col", "isnan", "len", "max", "min", "sqrt", "sum")
_TRUTH: Wanted = (Kind.BOOLEAN,)
_NUMBERS: Wanted = (*NUMERIC, Kind.DATETIME, Kind.TIMEDELTA)
# An index beyond this finds nothing, and would not fit NumPy's integers.
_LARGEST_INDEX = 2**62


def _term(operand: Operand, wanted: Wanted, lists: int = 0) -> Term:
    return operand.values(wanted, lists) if isinstance(operand, Reference) else operand


def _to_meet(other: Operand) -> Wanted:
    """The kinds that can be compared with an operand."""
    kind = (other.type() if isinstance(other, Reference) else other.type).kind
    if kind is Kind.STRING:
        return Kind.STRING, Kind.DATETIME
    return (kind, *_NUMBERS) if kind in (*_NUMBERS, Kind.BYTESTRING) else _NUMBERS


def _among(operand: Operand, listed: Sequence[Constant], piece: ast.expr) -> Term:
    """`operand in [...]`. Constants of each kind meet those members of a union that suit them."""
    groups: dict[Kind, list[Constant]] = {}
    for one in listed:
        groups.setdefault(one.type.kind, []).append(one)
    none = groups.pop(Kind.UNKNOWN, [])
    if not groups:
        term = _term(operand, (*_NUMBERS, *TEXT))
        if isinstance(operand, Reference) and operand.type().kind is Kind.UNION:
            # With nothing to compare, every member of the union has an answer.
            depth = term.type.depth
            return IsIn(boolean(depth), piece, (operand.shape(depth),), (), bool(none))
        return operations.is_in(term, none, piece)
    terms = [
        operations.is_in(_term(operand, _to_meet(some[0])), some + none, piece)
        for some in groups.values()
    ]
    return terms[0] if len(terms) == 1 else operations.logic("or", terms, piece)


class Checker:
    """For the rows that `array[prefix]` has, if `array` has the form `node`."""

    def __init__(self, node: Node, prefix: Path, values: Mapping[str, Any]) -> None:
        self._node, self._prefix, self._values = node, prefix, values
        #: How many reductions lie around the piece that is being checked.
        self._reductions = 0

    def condition(self, piece: ast.expr) -> Term:
        term = _term(self._check(piece), _TRUTH)
        if term.type.depth or not operations.is_truth(term):
            problem = f"a filter must give one boolean per row, and this gives {term.type}"
            if term.type.kind is Kind.BOOLEAN:
                problem += ". Put it in any() or all()"
            raise Refusal(problem, piece)
        return term

    def value(self, piece: ast.expr) -> Term:
        wanted = (Kind.NUMBER, *_NUMBERS, *TEXT)
        operand = self._check(piece)
        found = operand.type() if isinstance(operand, Reference) else operand.type
        if found.kind not in (*wanted, Kind.UNKNOWN):
            raise Refusal(f"an expression cannot give {found}. Pass a function instead", piece)
        value = operand.value if isinstance(operand, Constant) else None
        if isinstance(value, int) and not -(2**63) <= value < 2**63:
            raise Refusal("this number does not fit in 64 bits", piece)
        return _term(operand, wanted)

    def _check(self, piece: ast.expr) -> Operand:
        match piece:
            case ast.Constant(value):
                return constant(value, piece)
            case ast.Name(name) if name in self._values:
                return constant(np.asarray(self._values[name]).tolist(), piece)
            case ast.Name(name):
                row = Reference(self._node, self._prefix, piece)
                return row.field(name, piece, is_identifier=True)
            case ast.Attribute(value, name):
                return self._reference(value).field(name, piece, is_identifier=True)
            case ast.Subscript(value, index):
                return self._subscript(value, index, piece)
            case ast.Call(ast.Name(name), arguments, []):
                return self._call(name, arguments, piece)
            case ast.Call():
                raise Refusal(f"a filter can only call {', '.join(_FUNCTIONS)}, by position", piece)
            case ast.BoolOp(operator, values):
                operands = [_term(self._check(one), _TRUTH) for one in values]
                return operations.logic(
                    "and" if isinstance(operator, ast.And) else "or", operands, piece
                )
            case ast.UnaryOp(ast.Not(), value):
                return operations.negation(_term(self._check(value), _TRUTH), piece)
            case ast.UnaryOp(operator, value):
                return self._operator(_OPERATORS[type(operator)], [value], piece)
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return self._operator(_OPERATORS[type(operator)], [left, right], piece)
            case ast.Compare():
                return self._comparisons(piece)
        raise Refusal("a filter cannot have this", piece)

    def _reference(self, piece: ast.expr) -> Reference:
        if not isinstance(found := self._check(piece), Reference):
            raise Refusal("only a column has fields", piece)
        return found

    def _constant(self, piece: ast.expr, problem: str) -> Constant:
        if not isinstance(found := self._check(piece), Constant):
            raise Refusal(problem, piece)
        return found

    def _subscript(self, value: ast.expr, index: ast.expr, piece: ast.expr) -> Operand:
        problem = "an index must be an integer or a field's name"
        key = self._constant(index, problem)
        if key.type.kind is Kind.STRING:
            return self._reference(value).field(key.value.decode(errors="surrogateescape"), piece)
        if type(key.value) is not int:
            raise Refusal(problem, index)
        number, whole = max(min(key.value, _LARGEST_INDEX), -_LARGEST_INDEX), self._check(value)
        if isinstance(whole, Reference):
            return whole.item(number, piece)
        if not (depth := whole.type.depth):
            raise Refusal(f"[i] needs a list, and this is {whole.type}", piece)
        return Item(whole.type._replace(depth=depth - 1), piece, (whole,), depth - 1, number)

    def _operator(self, name: str, pieces: Sequence[ast.expr], piece: ast.expr) -> Term:
        operands = list(map(self._check, pieces))
        if name not in ("&", "|", "~"):
            return operations.arithmetic(name, [_term(one, _NUMBERS) for one in operands], piece)
        terms = [_term(one, (Kind.BOOLEAN, Kind.NUMBER)) for one in operands]
        truths = list(map(operations.is_truth, terms))
        if all(truths):
            if name == "~":
                return operations.negation(terms[0], piece)
            return operations.logic("and" if name == "&" else "or", terms, piece)
        if any(truths) or any(one.type.dtype.kind not in "iu" for one in terms):
            types = " and ".join(str(one.type) for one in terms)
            hint = "" if name == "~" else f". {PARENTHESES}"
            raise Refusal(f"{name} needs booleans, or else integers, and not {types}{hint}", piece)
        return operations.arithmetic(name, terms, piece)

    def _comparisons(self, piece: ast.Compare) -> Term:
        terms, left = [], self._check(piece.left)
        for operator, other in zip(piece.ops, piece.comparators, strict=True):
            if isinstance(operator, ast.In | ast.NotIn | ast.Is | ast.IsNot):
                if other is not piece.comparators[-1]:
                    raise Refusal("`in` and `is` must come last in a chain of comparisons", piece)
                is_none = isinstance(operator, ast.Is | ast.IsNot)
                term = (self._is_none if is_none else self._is_in)(left, other, piece)
                negated = isinstance(operator, ast.NotIn | ast.IsNot)
                terms.append(operations.negation(term, piece) if negated else term)
            else:
                right = self._check(other)
                pair = _term(left, _to_meet(right)), _term(right, _to_meet(left))
                terms.append(operations.compare(_OPERATORS[type(operator)], *pair, piece))
                left = right
        return terms[0] if len(terms) == 1 else operations.logic("and", terms, piece)

    def _is_none(self, operand: Operand, other: ast.expr, piece: ast.expr) -> Term:
        if not (isinstance(other, ast.Constant) and other.value is None):
            raise Refusal("`is` only goes with None. To compare, write ==", other)
        if isinstance(operand, Constant):
            return constant(operand.value is None, piece)
        if not isinstance(operand, Reference):
            return IsNone(boolean(operand.type.depth), piece, (operand,))
        level = max(operand.enclosing, self._reductions)
        level = min(level, operand.type(lists=level).depth)
        return IsNone(boolean(level), piece, (operand.shape(level),))

    def _is_in(self, operand: Operand, other: ast.expr, piece: ast.expr) -> Term:
        if isinstance(other, ast.List | ast.Tuple | ast.Set):
            listed = [self._constant(one, "a list can only hold constants") for one in other.elts]
            return _among(operand, listed, piece)
        if isinstance(other, ast.Name) and np.ndim(values := self._values.get(other.id, 0)):
            listed = [constant(one, other) for one in np.asarray(values).tolist()]
            return _among(operand, listed, piece)
        whole = self._check(other)
        items = _term(whole, _to_meet(operand))
        part = _term(operand, _to_meet(items))
        enclosing = whole.enclosing if isinstance(whole, Reference) else 0
        own_lists = items.type.depth > enclosing
        if items.type.kind in TEXT and not own_lists and enclosing <= self._reductions:
            return operations.contains(items, part, piece)
        if items.type.depth <= part.type.depth:
            problem = f"`in` needs a list or a string on its right, and this is {items.type}"
            raise Refusal(problem, other)
        return operations.reduce("any", operations.compare("==", items, part, piece), piece)

    def _call(self, name: str, arguments: Sequence[ast.expr], piece: ast.Call) -> Operand:
        if name not in _FUNCTIONS:
            near = difflib.get_close_matches(name[:100], _FUNCTIONS, 1)
            advice = f"Did you mean {near[0]}?" if near else f"There are {', '.join(_FUNCTIONS)}"
            raise Refusal(f"no function {quoted(name[:100])}. {advice}", piece.func)
        if name == "col":
            return self._col(arguments, piece)
        if len(arguments) != 1 and not (name in ("min", "max") and len(arguments) == 2):
            count = "one or two arguments" if name in ("min", "max") else "one argument"
            raise Refusal(f"{name}() takes {count}", piece)
        if name == "len":
            return self._length(self._check(arguments[0]), piece)
        if name in ("abs", "sqrt", "isnan") or len(arguments) == 2:
            return self._operator(name, arguments, piece)
        self._reductions += 1
        operand = self._check(arguments[0])
        self._reductions -= 1
        wanted = _TRUTH if name in ("any", "all") else (*_NUMBERS, *TEXT)
        return operations.reduce(name, _term(operand, wanted, lists=1), piece)

    def _col(self, arguments: Sequence[ast.expr], piece: ast.expr) -> Reference:
        found = Reference(self._node, self._prefix, piece)
        for one in arguments:
            if not (isinstance(one, ast.Constant) and isinstance(one.value, str)):
                raise Refusal("col() takes the names of fields, in quotes", one)
            found = (found.dotted if len(arguments) == 1 else found.field)(one.value, piece)
        return found

    def _length(self, operand: Operand, piece: ast.expr) -> Term:
        if isinstance(operand, Reference):
            level = max(operand.enclosing, self._reductions)
            found = operand.type(TEXT, lists=level + 1)
            if found.kind in TEXT and found.depth <= level:
                return operations.text_length(operand.values(TEXT, found.depth), piece)
            axis = operand.list_axis(level, piece, "len()")
            operand = operand.shape(axis + 1)
        elif operand.type.depth:
            axis = operand.type.depth - 1
        elif operand.type.kind in TEXT:
            return operations.text_length(operand, piece)
        else:
            raise Refusal(f"len() needs a list or a string, and this is {operand.type}", piece)
        return Length(Type.of(axis, np.dtype(np.int64)), piece, (operand,))
