"""Checks an expression's syntax tree against a form and its named values, and makes its terms.

Whatever Python has and the language lacks is refused here, with a message from `advice`.
"""

import ast
import unicodedata
from collections.abc import Mapping, Sequence
from decimal import Decimal
from itertools import islice
from typing import Any, NoReturn

import numpy as np

from awkzarr._core.errors import printable, quoted
from awkzarr._core.filter import advice, choices, columns, comparisons, operations, rounding
from awkzarr._core.filter.columns import Reference, is_uneven, of_column
from awkzarr._core.filter.comparisons import Group, Listed, constant_at
from awkzarr._core.filter.functions import (
    ANY,
    FUNCTIONS,
    NAMES,
    NUMBERS,
    OPERATORS,
    TRUTH,
    VALUES,
)
from awkzarr._core.filter.given_keys import GivenKeys, KeyRows, written
from awkzarr._core.filter.keys import HasKey, Key, column_of
from awkzarr._core.filter.parsing import (
    MAX_TERMS,
    PARENTHESES,
    USE_EXPR,
    Parsed,
    Refusal,
    UnknownName,
    sentences,
)
from awkzarr._core.filter.terms import (
    MAX_INTEGER_BITS,
    NUMERIC,
    TEXT,
    TIMES,
    Column,
    Constant,
    IsIn,
    IsNone,
    Item,
    ItemWise,
    Length,
    Masked,
    Term,
    Type,
    Wanted,
    boolean,
    constant,
    counts,
    spelled,
)
from awkzarr._core.keys.matching import KeyTable
from awkzarr._core.keys.values import Keys
from awkzarr._core.layout.node import Kind, Node, Path, Tree

#: A named value: one constant, or many constants or keys for an `in`.
#: A time or a duration is a `Group` of one value, since a group's type can state a zone.
Bound = (
    None | int | float | complex | str | bytes | Decimal | np.number[Any] | Group | Listed | KeyRows
)
#: A column stays a `Reference` until the operation on it is known, since the operation decides
#: which members of a union are read.
Operand = Term | Reference

_COMPARISONS: dict[type[ast.AST], str] = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_COUNTS = {1: "one", 2: "two"}
# An index beyond this finds nothing, and would not fit NumPy's integers.
_LARGEST_INDEX = 2**62


class Expr:
    """An expression with named values, as `awkzarr.expr` makes it. It never changes."""

    __slots__ = ("_text", "_values")
    _text: str
    _values: dict[str, Bound]

    def __init__(self, text: str, values: Mapping[str, Bound]) -> None:
        object.__setattr__(self, "_text", text)
        object.__setattr__(self, "_values", dict(values))

    @property
    def text(self) -> str:
        """The expression as it was written."""
        return self._text

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("an Expr cannot be changed; call awkzarr.expr again")

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self._text, self._values)

    def __repr__(self) -> str:
        values = (f"{name}={_shown(value)}" for name, value in self._values.items())
        return f"expr({', '.join([repr(self._text), *values])})"


def _shown(value: Bound) -> str:
    if isinstance(value, KeyRows):
        return f"<{value.tree.length:,} keys>"
    if isinstance(value, Listed):
        return f"<{sum(len(one.values) for one in value.groups) + value.has_none:,} values>"
    return f"<{value.values[0]}, {value.type}>" if isinstance(value, Group) else f"{value!r:.100}"


def text_and_values(given: str | Expr) -> tuple[str, Mapping[str, Bound]]:
    """Return the text of an expression, and its named values."""
    return (given, {}) if isinstance(given, str) else (given._text, given._values)


def listed(tree: Tree) -> Listed:
    """Copy the rows of a tree, for the right of an `in`. Each must be one value or None."""
    some = [member for member, _ in columns.reached(tree.node, ())]
    groups, count = [], 0
    for kind in dict.fromkeys(one.kind for one in some if one.kind is not Kind.UNKNOWN):
        found = columns.type_of([one for one in some if one.kind is kind], 0)._replace(order=None)
        if found.kind not in (*NUMERIC, *TIMES, *TEXT):
            raise TypeError(f"an expression takes numbers, times and strings, and no {kind.value}")
        try:
            column = of_column(Column(found, ast.Constant(None), (), (), True), tree)
        except Refusal as refusal:
            raise ValueError(refusal.problem) from None
        groups.append(Group(found, column.values().copy()))
        count += len(groups[-1].values)
    return Listed([one for one in groups if len(one.values)], count < tree.length)


def constant_of(value: Bound, piece: ast.expr) -> Constant:
    """Return the term for a named value, which must be a single one."""
    if isinstance(value, Listed | KeyRows):
        raise Refusal(
            "this stands for many values, which go only on the right of `in`, since nothing says "
            "which row each belongs to. For a value for each row, pass the array itself to "
            "add_fields, or to update_rows with rows=",
            piece,
        )
    if isinstance(value, Group):
        return constant_at(value, 0, piece)
    plain = value.item() if isinstance(value, np.number) else value
    found = (
        spelled(plain, str(value), piece) if isinstance(plain, float) else constant(plain, piece)
    )
    if isinstance(value, np.number):
        # Keep NumPy's dtype, which matters only if this value is the whole expression.
        items: Type = found.type._replace(dtype=value.dtype)
        return Constant(items, piece, (), found.value, found.digits)
    return found


def _term(operand: Operand, wanted: Wanted, lists: int = 0) -> Term:
    return operand.values(wanted, lists) if isinstance(operand, Reference) else operand


def _kinds_for(kind: Kind) -> Wanted:
    """Return the kinds that can be compared with `kind`, the best match first."""
    if kind is Kind.STRING:
        return Kind.STRING, Kind.DATETIME
    return (kind, *NUMBERS) if kind in (*NUMBERS, Kind.BYTESTRING) else NUMBERS


def _wanted_beside(other: Operand) -> Wanted:
    """Return the kinds that an operand should have to be compared with `other`."""
    return _kinds_for((other.type() if isinstance(other, Reference) else other.type).kind)


def _among(operand: Operand, listed: Listed, piece: ast.expr) -> Term:
    """Return the term for `operand in [...]`.

    In a union, the constants of each kind are compared with the members that suit them.
    """
    by_kind: dict[Kind, list[comparisons.Group]] = {}
    for group in listed.groups:
        by_kind.setdefault(group.type.kind, []).append(group)
    if not by_kind:
        term = _term(operand, VALUES)
        if isinstance(operand, Reference) and operand.type().kind is Kind.UNION:
            # No constant can match, so the answer covers all members of the union, of any kind.
            depth, keys = term.type.depth, np.zeros(0, bool)
            if not is_uneven(term):
                return IsIn(boolean(depth), piece, (operand.shape(depth),), keys, listed.has_none)
        return comparisons.is_in(term, listed, piece)
    terms = [
        comparisons.is_in(_term(operand, _kinds_for(kind)), listed._replace(groups=groups), piece)
        for kind, groups in by_kind.items()
    ]
    return terms[0] if len(terms) == 1 else operations.logic("or", terms, piece)


def _limited(term: Term) -> Term:
    """Refuse a comparison with too many steps, as each `0 < x < 5` in it computes `x` twice."""
    if next(islice(term.walk(), 10 * MAX_TERMS, None), None):
        raise Refusal("this nests too many chains of comparisons, such as `0 < x < 5`", term.piece)
    return term


def _reference(operand: Operand, piece: ast.expr) -> Reference:
    if not isinstance(operand, Reference):
        raise Refusal("only a column has fields", piece)
    return operand


def _masked(whole: Operand, mask: Term, piece: ast.expr) -> Operand:
    """Return `whole[mask]`. A column stays a `Reference`, so that it can still be given a field."""
    depth = mask.type.depth
    found = whole.type(lists=depth or 1) if isinstance(whole, Reference) else whole.type
    if not found.depth:
        problem = f"a mask needs a list, and this is {found}"
        raise Refusal(f"{problem}. For None in place of a value, write `x if c else None`", piece)
    if not depth:
        problem = "a mask needs a boolean for each item of the list, and this has one for each row"
        raise Refusal(f"{problem}. To choose whole lists, write `x if c else None`", mask.piece)
    if depth > found.depth:
        problem = f"this mask is {mask.type}, which has more lists than {found}"
        raise Refusal(f"{problem}. Put it in any() or all()", mask.piece)
    if isinstance(whole, Reference):
        return whole.masked(mask, piece)
    return Masked(found, piece, (whole, mask))


def _branch(operand: Operand, other: Operand) -> Term:
    """Return the term for one branch of `a if c else b`, given the other branch."""
    if isinstance(operand, Reference):
        if (found := operand.type()) == Type(0, Kind.UNKNOWN):
            return constant(None, operand.piece)
        if found.kind is Kind.UNION:
            # Taking one kind, as other operations do, would turn the other members into None.
            raise Refusal(f"a branch cannot give {found}. Pass a function instead", operand.piece)
    return _term(operand, (*_wanted_beside(other), *VALUES))


class Checker:
    """Makes the term of an expression on the rows `array[prefix]`, for an array of form `node`."""

    def __init__(
        self, node: Node, prefix: Path, parsed: Parsed, values: Mapping[str, Bound]
    ) -> None:
        self._node, self._prefix, self._parsed, self._values = node, prefix, parsed, values
        #: How many reductions lie around the piece that is being checked.
        self._reductions = 0

    def condition(self) -> Term:
        """Return the term of a filter, which must give one boolean for each row."""
        piece = self._parsed.tree
        term = _term(self._check(piece), TRUTH)
        if term.type.depth or not operations.is_truth(term):
            problem = f"a filter must give one boolean per row, and this gives {term.type}"
            if term.type.kind is Kind.BOOLEAN:
                if is_uneven(term):
                    problem += ", as some members of its union have more lists than others"
                problem += ". Put it in any() or all()"
                if len(text := self._parsed.source(piece)) < 200 and "\n" not in self._parsed.text:
                    depth = term.type.depth
                    problem += f", as in `{'any(' * depth}{printable(text)}{')' * depth}`"
            raise Refusal(problem, piece)
        return term

    def value(self) -> Term:
        """Return the term for the values of a field."""
        piece, wanted = self._parsed.tree, VALUES
        operand = self._check(piece)
        found = operand.type() if isinstance(operand, Reference) else operand.type
        if found.kind not in (*wanted, Kind.UNKNOWN):
            raise Refusal(f"an expression cannot give {found}. Pass a function instead", piece)
        return _term(operand, wanted)

    def _value_name(self, piece: ast.expr) -> str | None:
        """Return the name of the named value that a piece stands for, or None for any other."""
        if not isinstance(piece, ast.Name):
            return None
        name = piece.id
        if name not in self._values:
            # Python normalised the value's name when it was passed to `expr` as a keyword.
            name = unicodedata.normalize("NFKC", name)
            if name not in self._values or name in self._parsed.names:
                return None
        if Reference(self._node, self._prefix, piece).has(piece.id):
            problem = (
                f"{quoted(piece.id)} is both a column and a value. Give the value another name"
            )
            raise Refusal(problem, piece)
        return name

    def _named(self, piece: ast.Name) -> Operand:
        if (name := self._value_name(piece)) is not None:
            return constant_of(self._values[name], piece)
        try:
            return Reference(self._node, self._prefix, piece).field(piece.id, piece)
        except UnknownName as refusal:
            if "Did you mean" not in refusal.problem and not self._parsed.if_text:
                refusal.problem = sentences(refusal.problem, USE_EXPR)
            raise

    def _check(self, piece: ast.expr) -> Operand:
        match piece:
            case ast.Constant(float(value)):
                return spelled(value, self._parsed.source(piece), piece)
            case ast.Constant(value):
                return constant(value, piece)
            case ast.Name():
                return self._named(piece)
            case ast.Attribute(value, name):
                return _reference(self._check(value), value).field(name, piece)
            case ast.Subscript(value, index):
                return self._subscript(value, index, piece)
            case ast.Call(ast.Name(name), arguments, []) if name in NAMES:
                return self._call(name, arguments, piece)
            case ast.Call():
                raise advice.of_call(piece)
            case ast.IfExp():
                return self._conditional(piece)
            case ast.BoolOp(operator, values):
                operands = [_term(self._check(one), TRUTH) for one in values]
                return operations.logic(
                    "and" if isinstance(operator, ast.And) else "or", operands, piece
                )
            case ast.UnaryOp(ast.Not(), value):
                return operations.negation(_term(self._check(value), TRUTH), piece)
            case ast.UnaryOp(operator, value):
                return self._item_wise(OPERATORS[type(operator)], [value], piece)
            case ast.BinOp(left, operator, right) if type(operator) in OPERATORS:
                return self._item_wise(OPERATORS[type(operator)], [left, right], piece)
            case ast.Compare():
                return _limited(self._comparisons(piece))
        raise advice.of_syntax(piece)

    def _constant(self, piece: ast.expr, problem: str) -> Constant:
        if not isinstance(found := self._check(piece), Constant):
            raise Refusal(problem, piece)
        return found

    def _subscript(self, value: ast.expr, index: ast.expr, piece: ast.expr) -> Operand:
        whole = self._check(value)
        if isinstance(whole, Reference):
            depth = min(whole.enclosing + 1, whole.type(lists=whole.enclosing + 1).depth)
        else:
            depth = whole.type.depth
        # Like a reduction, a mask needs `len` and `is None` to leave it the list that it cuts.
        around, self._reductions = self._reductions, depth
        key = _term(self._check(index), TRUTH)
        self._reductions = around
        if key.type.kind is Kind.BOOLEAN and not isinstance(key, Constant):
            return _masked(whole, key, piece)
        if isinstance(key, Constant) and key.type.kind is Kind.STRING:
            return _reference(whole, value).field(key.value.decode(errors="surrogateescape"), piece)
        if not isinstance(key, Constant) or type(key.value) is not int:
            problem = "an index must be a constant integer, a field's name or a mask"
            raise Refusal(f"{problem}, as in `Jet[0]` or `Jet[Jet.pt > 30]`", index)
        number = max(min(key.value, _LARGEST_INDEX), -_LARGEST_INDEX)
        if isinstance(whole, Reference):
            return whole.item(number, piece)
        if not depth:
            raise Refusal(f"[i] needs a list, and this is {whole.type}", piece)
        return Item(whole.type._replace(depth=depth - 1), piece, (whole,), depth - 1, number)

    def _conditional(self, piece: ast.IfExp) -> Term:
        test = _term(self._check(piece.test), TRUTH)
        a, b = self._check(piece.body), self._check(piece.orelse)
        return choices.choice(test, _branch(a, b), _branch(b, a), piece)

    def _item_wise(self, operation: ItemWise, pieces: Sequence[ast.expr], piece: ast.expr) -> Term:
        name, operands = operation.name, list(map(self._check, pieces))
        if name not in ("&", "|", "~"):
            terms = [_term(one, NUMBERS) for one in operands]
            make = rounding.rounded if operation.rounds else operations.arithmetic
            return choices.computed(
                lambda given: make(operation, given, piece), terms, by_order=operation.picks
            )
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
        return operations.arithmetic(operation, terms, piece)

    def _comparisons(self, piece: ast.Compare) -> Term:
        first, right = piece.ops[0], piece.comparators[0]
        has_keys = isinstance(piece.left, ast.Tuple) or isinstance(self._value(right), KeyRows)
        if has_keys and isinstance(first, ast.In | ast.NotIn) and len(piece.ops) == 1:
            term = self._has_key(piece.left, right, piece)
            return operations.negation(term, piece) if isinstance(first, ast.NotIn) else term
        return self._chain(piece)

    def _value(self, piece: ast.expr) -> Bound:
        """Return the named value that a piece stands for, or None for any other piece."""
        return self._values.get(self._value_name(piece) or "")

    def _key(self, left: ast.expr) -> Key:
        terms = []
        for piece in left.elts if isinstance(left, ast.Tuple) and left.elts else [left]:
            if not isinstance(found := self._check(piece), Reference) or found.subscripts:
                raise Refusal("a key is made of whole columns, as in `(run, event) in x`", piece)
            terms.append(column_of(self._node, self._prefix + found.path, piece))
        return Key(self._node, terms)

    def _has_key(self, left: ast.expr, right: ast.expr, piece: ast.expr) -> Term:
        """Return the term for `(a, b) in right`, or for `a in right` with a table on the right."""
        key, value = self._key(left), self._value(right)
        problem = "a key needs tuples or a table on the right of `in`"
        if isinstance(right, ast.List | ast.Tuple | ast.Set):
            return self._among_tuples(key, right.elts, piece)
        if isinstance(value, Listed) and not value.groups:
            return self._among_tuples(key, [], piece)
        if not isinstance(value, KeyRows):
            raise Refusal(f'{problem}, as in awkzarr.expr("(a, b) in keys", keys=table)', right)
        given = GivenKeys(value.columns_for(key, self._prefix, right), right)
        return given.term(key, piece, rounds=True)

    def _among_tuples(self, key: Key, tuples: Sequence[ast.expr], piece: ast.expr) -> Term:
        """Return the term for `(a, b) in [(1, "x"), ...]`, whose constants mean what `==` takes."""
        rows, size = list[list[Constant]](), len(key.terms)
        for one in tuples:
            if not isinstance(one, ast.Tuple | ast.List) or len(one.elts) != size:
                raise Refusal(f"each item of this list must be a tuple of {size} value(s)", one)
            rows.append([self._constant(x, "a list can only hold constants") for x in one.elts])
        found = [written(column, [row[i] for row in rows]) for i, column in enumerate(key.terms)]
        known = [np.array([row[i].value is not None for row in rows], bool) for i in range(size)]
        table = KeyTable(Keys(found, len(rows)))
        return HasKey(boolean(0), piece, tuple(key.terms), key, table, known)

    def _chain(self, piece: ast.Compare) -> Term:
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
                pair = _term(left, _wanted_beside(right)), _term(right, _wanted_beside(left))
                name = _COMPARISONS[type(operator)]
                a, b = choices.adapted(pair, by_order=name in comparisons.MIRRORED)
                terms.append(operations.compare(name, a, b, piece))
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

    def _listed(self, items: Sequence[ast.expr]) -> Listed:
        ids = [x.value for x in items if isinstance(x, ast.Constant) and type(x.value) is int]
        if ids and len(ids) == len(items) and max(ids).bit_length() <= MAX_INTEGER_BITS:
            # Very long lists are mostly of integers, so these skip making a term for each item.
            return Listed([comparisons.of_integers(ids)], False)
        return comparisons.listed(
            self._constant(x, "a list can only hold constants") for x in items
        )

    def _is_in(self, operand: Operand, other: ast.expr, piece: ast.expr) -> Term:
        """Return the term for `in`, with constants, a string or a column of lists on its right."""
        if isinstance(other, ast.List | ast.Tuple | ast.Set):
            return _among(operand, self._listed(other.elts), piece)
        if isinstance(values := self._value(other), Listed):
            return _among(operand, values, piece)
        whole = self._check(other)
        items = _term(whole, _wanted_beside(operand))
        part = _term(operand, _wanted_beside(items))
        enclosing = whole.enclosing if isinstance(whole, Reference) else 0
        if items.type.kind in TEXT and is_uneven(items):
            problem = "this union has strings and lists of strings, so `in` could look into either"
            raise Refusal(f'{problem}. To find a whole string, write `any(x == "text")`', piece)
        own_lists = items.type.depth > enclosing
        if items.type.kind in TEXT and not own_lists and enclosing <= self._reductions:
            return operations.contains(items, part, piece)
        if items.type.depth <= part.type.depth:
            problem = f"`in` needs a list or a string on its right, and this is {items.type}"
            raise Refusal(problem, other)
        items, part = choices.adapted([items, part])
        return operations.reduce(ANY, operations.compare("==", items, part, piece), piece)

    def _call(self, name: str, arguments: Sequence[ast.expr], piece: ast.Call) -> Operand:
        if name == "col":
            return self._col(arguments, piece)
        arities = [1] if name == "len" else sorted(FUNCTIONS[name])
        if len(arguments) not in arities:
            count = " or ".join(_COUNTS[arity] for arity in arities)
            raise Refusal(f"{name}() takes {count} argument{'s' * (count != 'one')}", piece)
        if name == "len":
            return self._length(self._check(arguments[0]), piece)
        if isinstance(function := FUNCTIONS[name][len(arguments)], ItemWise):
            return self._item_wise(function, arguments, piece)
        self._reductions += 1
        operand = self._check(arguments[0])
        self._reductions -= 1
        return operations.reduce(function, _term(operand, function.wanted, lists=1), piece)

    def _col(self, arguments: Sequence[ast.expr], piece: ast.expr) -> Reference:
        names, problem = list[str](), "col() takes the names of fields, in quotes"
        for one in arguments:
            if isinstance(one, ast.Name) and self._value_name(one) is None:
                raise Refusal(problem, one)
            if (name := self._constant(one, problem)).type.kind is not Kind.STRING:
                raise Refusal(problem, one)
            names.append(name.value.decode(errors="surrogateescape"))
        row = Reference(self._node, self._prefix, piece)
        return row.column(names[0] if len(names) == 1 else tuple(names), piece) if names else row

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
        return Length(counts(axis), piece, (operand,))
