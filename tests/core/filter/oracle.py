"""Evaluates a filter row by row, as docs/selecting.md describes it. It uses nothing of awkzarr.

Rows are made of lists, dicts, None, strings and NumPy scalars. A constant stays a Python number,
so that NumPy gives it the type of the floats that it meets. Integers compute as Python's do.
"""

import ast
import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial, reduce

import numpy as np


class Refused(Exception):
    """The expression does not suit the columns' types."""


class UnequalLists(Exception):
    """Two lists of different lengths met."""


#: The operations that had no exact result since this was last cleared. Each gave None.
FAULTS = []


def value_at(layout, i):
    """As in `to_list`, which however loses the width of a number and turns NaT into None."""
    if layout.is_union:
        return value_at(layout.contents[layout.tags[i]], int(layout.index[i]))
    if layout.is_indexed:
        return value_at(layout.content, int(layout.index[i])) if layout.index[i] >= 0 else None
    if layout.is_option:
        return value_at(layout.content, i) if layout.mask_as_bool(True)[i] else None
    if layout.is_record:
        return {name: value_at(layout.content(name), i) for name in layout.fields}
    if layout.is_numpy:
        return layout.data[i] if layout.data.ndim == 1 else value_at(layout.to_RegularArray(), i)
    items = range(int(layout.starts[i]), int(layout.stops[i]))
    if text := layout.parameter("__array__"):
        data = layout.content.data[items.start : items.stop].tobytes()
        return data.decode() if text == "string" else data
    return [value_at(layout.content, j) for j in items]


def examples_of(layout):
    """A type, as one example of a value for each member of a union: `var * int8` is `[[[1]]]`.

    An example of a list or a record holds the examples of its items or of each field.
    """
    if layout.is_union:
        return [one for member in layout.contents for one in examples_of(member)]
    if layout.is_option or layout.is_indexed:
        return examples_of(layout.content)
    if layout.is_record:
        return [{name: examples_of(layout.content(name)) for name in layout.fields}]
    if layout.is_numpy and layout.data.ndim == 1:
        return [np.ones(1, layout.dtype)[0]]
    if text := layout.parameter("__array__"):
        return ["" if text == "string" else b""]
    return [[examples_of((layout.to_RegularArray() if layout.is_numpy else layout).content)]]


def kind(value):
    if isinstance(value, np.generic):
        return _NUMPY_KINDS[value.dtype.kind]
    return _PYTHON_KINDS[type(value)]


_NUMPY_KINDS = {"b": "bool", "i": "int", "u": "int", "f": "float", "M": "time", "m": "duration"}
_PYTHON_KINDS = {one: one.__name__ for one in (bool, int, float, str, bytes, list, dict)}
_NUMBERS = {"bool", "int", "float"}
_TIMES = {"time", "duration"}
NANOSECONDS = {"D": 86400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_ISO = re.compile(r"(.{10}(?:T[\d:]+)?)(?:\.(\d+))?")

# Operations on single values. Each gives None for kinds that it does not take.


def _nanoseconds(value):
    if not isinstance(value, str):
        unit, _ = np.datetime_data(value.dtype)
        return np.nan if np.isnat(value) else int(value.astype("i8")) * NANOSECONDS[unit]
    whole, fraction = _ISO.fullmatch(value).groups()
    seconds = int(np.datetime64(whole, "s").astype("i8"))
    return seconds * 10**9 + int((fraction or "").ljust(9, "0"))


def _compare(test, a, b):
    kinds = {kind(a), kind(b)}
    if kinds <= {"bool", "int"}:
        return test(int(a), int(b))
    if kinds == {"float"} or kinds in ({"str"}, {"bytes"}):
        return bool(test(a, b))
    if kinds <= _NUMBERS:
        # Python compares an integer with a float exactly.
        return test(*(float(one) if kind(one) == "float" else int(one) for one in (a, b)))
    if kinds in ({"time"}, {"duration"}, {"time", "str"}):
        return test(_nanoseconds(a), _nanoseconds(b))
    if kinds == {"duration", "int"}:
        return test(*(np.nan if one != one else int(np.int64(one)) for one in (a, b)))
    return None


def _integer(python, *values):
    try:
        result = python(*map(int, values))
        return np.int64(result) if result < 2**63 else np.uint64(result)
    except (OverflowError, ZeroDivisionError) as error:
        if python in (operator.floordiv, operator.mod) and type(values[1]) is int and not values[1]:
            raise
        FAULTS.append(error)
        return None


def _arithmetic(python, numpy, *values):
    kinds = {kind(one) for one in values}
    if kinds == {"time"} and numpy is np.subtract:
        return numpy(*values)
    if not kinds <= _NUMBERS:
        return None
    if not any(isinstance(one, np.generic) for one in values):
        return python(*values)
    if kinds <= {"bool", "int"}:
        is_division = python is operator.truediv
        return numpy(*map(np.float64, values)) if is_division else _integer(python, *values)
    return numpy(*(np.int64(one) if kind(one) == "bool" else one for one in values))


def _function(numpy, kinds, *values):
    found = {kind(one) for one in values}
    if found == {"int"} and numpy is not np.isnan:
        python = {np.abs: abs, np.minimum: min, np.maximum: max}.get(numpy)
        return _integer(python, *values) if python else numpy(*map(np.float64, values))
    return numpy(*values) if found <= kinds else None


def _rounded(python, value, digits=0):
    if kind(value) in ("int", "bool"):
        return _integer(round, value, digits)
    if kind(value) != "float":
        return None
    if not abs(float(value)) * 10.0**digits < 2**52:
        return value
    if digits < 0:
        return type(value)(math.copysign(python(float(value) / 10**-digits) * 10.0**-digits, value))
    return type(value)(math.copysign(python(float(value) * 10**digits), value) / 10**digits)


def _as(example, value):
    """A branch's value in the type of the example, or None if it is of another kind."""
    if value is None or kind(example) not in ("int", "float"):
        return value if value is not None and kind(value) == kind(example) else None
    if kind(value) not in _NUMBERS:
        return None
    if kind(example) == "int":
        return _integer(int, value)
    if kind(value) != "float" and int(type(example)(value)) != int(value):
        FAULTS.append(ValueError("no float holds this integer"))
        return None
    return type(example)(value)


def _bits(python, *values):
    return _integer(python, *values) if all(kind(one) == "int" for one in values) else None


def _strict(function, *first):
    """The function, made to give None if an argument is None."""
    return lambda *values: None if any(v is None for v in values) else function(*first, *values)


def _logic(decisive, *values):
    """`or` if True is decisive, and `and` if False is."""
    if any(one is not None and bool(one) == decisive for one in values):
        return np.bool_(decisive)
    return None if any(one is None for one in values) else np.bool_(not decisive)


_or, _and = partial(_logic, True), partial(_logic, False)
_not = _strict(lambda value: np.bool_(not value))


def _comparison(test):
    return _strict(lambda a, b: None if (so := _compare(test, a, b)) is None else np.bool_(so))


def _among(constants, value):
    return _or(*(_comparison(operator.eq)(value, one) for one in constants))


def _part_of(part, text):
    return np.bool_(part in text) if type(part) is type(text) else None


def _length(value):
    return np.int64(len(value)) if isinstance(value, list | str | bytes) else None


def _item(i, items):
    return items[i] if -len(items) <= i < len(items) else None


def _cut(items, mask):
    if len(items) != len(mask):
        raise UnequalLists
    return [item for item, is_kept in zip(items, mask, strict=True) if is_kept]


def _reduce(name, example, items):
    """`example` is of the items' type, which an empty sum needs."""
    items = [one for one in items if one is not None and kind(one) == kind(example)]
    if name in ("any", "all"):
        return np.bool_(any(items) if name == "any" else all(items))
    if name == "mean" and items:
        if kind(example) == "float":
            return _reduce("sum", example, items) / len(items)
        return np.float64(Fraction(sum(map(int, items)), len(items)))
    if name == "sum":
        if kind(example) == "float":
            return reduce(np.add, map(np.float64, items), np.float64(0))
        return _integer(lambda *numbers: sum(numbers), *items)
    return reduce(_EXTREMES[name], items) if items else None


_EXTREMES = {"min": np.minimum, "max": np.maximum}
_FUNCTIONS = {
    "abs": (np.abs, _NUMBERS | {"duration"}),
    "isnan": (np.isnan, _NUMBERS | _TIMES),
    "min": (np.minimum, _NUMBERS | _TIMES),
    "max": (np.maximum, _NUMBERS | _TIMES),
}
OF_ONE_FLOAT = ["sqrt", "exp", "log", "log10"]
OF_ONE_FLOAT += [
    f"{a}{f}{h}" for a in ("", "arc") for f in ("sin", "cos", "tan") for h in ("", "h")
]
_FUNCTIONS |= {name: (getattr(np, name), _NUMBERS) for name in [*OF_ONE_FLOAT, "arctan2", "hypot"]}
_ARITHMETIC = {
    ast.Add: (operator.add, np.add),
    ast.Sub: (operator.sub, np.subtract),
    ast.Mult: (operator.mul, np.multiply),
    ast.Div: (operator.truediv, np.true_divide),
    ast.FloorDiv: (operator.floordiv, np.floor_divide),
    ast.Mod: (operator.mod, np.remainder),
    ast.Pow: (operator.pow, np.power),
    ast.USub: (operator.neg, np.negative),
}
_LOGIC = {ast.And: _and, ast.BitAnd: _and, ast.Or: _or, ast.BitOr: _or}
_LOGIC |= {ast.Not: _not, ast.Invert: _not}
_BITS = {ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.Invert: operator.invert}
_TESTS = {ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt}
_TESTS |= {ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}

# Operations on lists.


@dataclass
class Term:
    #: Gives the value for a row.
    of: Callable
    #: How many lists deep the items lie.
    depth: int
    #: Examples of the items, which are no lists.
    examples: list
    #: How many of the lists are around the last field named. None for a computed value.
    around: int | None = None

    @property
    def kinds(self):
        return {kind(one) for one in self.examples}


def _inside(function, depths, values):
    """Applies the function to the items that lie so many lists deep in each of the values."""
    lists = [value for value, depth in zip(values, depths, strict=True) if depth]
    if not lists:
        return function(*values)
    if any(one is None for one in lists):
        return None
    if len({len(one) for one in lists}) > 1:
        raise UnequalLists
    below = [max(depth - 1, 0) for depth in depths]
    spread = [v if depth else [v] * len(lists[0]) for v, depth in zip(values, depths, strict=True)]
    return [_inside(function, below, items) for items in zip(*spread, strict=True)]


def _at(level, function, term):
    return lambda row: _inside(function, [level], [term.of(row)])


def _each(function, *terms, examples=None):
    """Item by item. What the function makes of the examples gives the type of the result."""
    depths = [term.depth for term in terms]
    if examples is None:
        combined = [()]
        for term in terms:
            combined = [(*some, one) for some in combined for one in term.examples]
        try:
            examples = [one for some in combined if (one := function(*some)) is not None]
        except (OverflowError, ZeroDivisionError) as error:
            raise Refused(error) from None
        if not examples:
            raise Refused("wrong kinds")
    return Term(
        lambda row: _inside(function, depths, [term.of(row) for term in terms]),
        max(depths),
        examples,
    )


def _boolean(function, *terms):
    return _each(function, *terms, examples=[np.True_])


def _field(term, name):
    examples = [one for record in term.examples for one in record.get(name, [])]
    depth = term.depth
    while isinstance(examples[0], list):
        examples, depth = examples[0][0], depth + 1
    of = _at(term.depth, _strict(lambda record: record.get(name)), term)
    return Term(of, depth, examples, around=term.depth)


def _indexed(term, i):
    level = term.depth - 1 if term.around is None else min(term.around, term.depth - 1)
    around = None if term.around is None else level
    return Term(_at(level, _strict(_item, i), term), term.depth - 1, term.examples, around)


def _masked(term, mask):
    depths, cut = [mask.depth - 1] * 2, _strict(_cut)
    return replace(term, of=lambda row: _inside(cut, depths, [term.of(row), mask.of(row)]))


def reductions_in_mask(term):
    """A mask counts as so many reductions: one for each list down to the one that `[i]` takes."""
    return term.depth if term.around is None else min(term.around + 1, term.depth)


def _example_of_both(a, b):
    """An example of the values of `a if c else b`. At most one branch is a constant."""
    if any(len(term.kinds) > 1 for term in (a, b)):
        raise Refused("a union")
    examples = [term.examples[0] for term in (a, b) if term.examples]
    kinds = set(map(kind, examples))
    if len(kinds) > 1 and not kinds <= _NUMBERS:
        raise Refused("wrong kinds")
    if "float" in kinds:
        return np.result_type(*examples).type(1)
    return np.int64(1) if "int" in kinds else examples[0]


def _conditional(test, a, b):
    example = _example_of_both(a, b)
    below = [max(one.depth - test.depth, 0) for one in (a, b)]

    def choose(is_true, *values):
        at = 0 if is_true else 1
        if below[at] < below[1 - at] and (a, b)[at].examples:
            # The value is repeated in the other branch's lists.
            return _inside(lambda *items: _as(example, items[at]), below, values)
        return _inside(partial(_as, example), [below[at]], [values[at]])

    depths = [min(one.depth, test.depth) for one in (test, a, b)]
    return Term(
        lambda row: _inside(choose, depths, [one.of(row) for one in (test, a, b)]),
        test.depth + max(below),
        [example],
    )


def _level(term, deepest, reductions):
    """How many lists deep `len` or `is None` looks."""
    return deepest if term.around is None else min(max(term.around, reductions), deepest)


def _reduced(name, term):
    example = next(one for one in term.examples if kind(one) in _NUMBERS | _TIMES)
    function = _strict(_reduce, name, example)
    return Term(_at(term.depth - 1, function, term), term.depth - 1, [function([example])])


class Oracle:
    def __init__(self, array):
        self.rows = [value_at(array.layout, i) for i in range(len(array))]
        self._row = Term(lambda row: row, 0, examples_of(array.layout), around=0)

    def term(self, text, reductions=0):
        """A part of an expression, which lies inside so many reductions."""
        with np.errstate(all="ignore"):
            return self._term(ast.parse(text, mode="eval").body, reductions)

    def kept(self, text, numbers):
        """Those of the rows with these numbers for which the filter is True."""
        term = self.term(text)
        assert not term.depth, text
        FAULTS.clear()
        with np.errstate(all="ignore"):
            return [number for number in numbers if term.of(self.rows[number])]

    def _term(self, node, n):
        match node:
            case ast.Constant(value):
                return Term(lambda row: value, 0, [] if value is None else [value])
            case ast.Name(name):
                return _field(self._row, name)
            case ast.Attribute(inner, name) | ast.Subscript(inner, ast.Constant(str(name))):
                return _field(self._term(inner, n), name)
            case ast.Subscript(inner, ast.Constant() | ast.UnaryOp(ast.USub()) as i):
                return _indexed(self._term(inner, n), ast.literal_eval(i))
            case ast.Subscript(inner, mask):
                term = self._term(inner, n)
                return _masked(term, self._term(mask, reductions_in_mask(term)))
            case ast.IfExp(test, a, b):
                return _conditional(*(self._term(one, n) for one in (test, a, b)))
            case ast.Call(ast.Name(name), arguments):
                return self._call(name, arguments, n)
            case ast.Compare(left, tests, rights):
                links = zip(tests, [left, *rights], rights, strict=False)
                return _boolean(_and, *(self._test(*link, n) for link in links))
            case ast.BoolOp(sign, operands):
                return self._operator(type(sign), operands, n)
            case ast.BinOp(left, sign, right):
                return self._operator(type(sign), [left, right], n)
            case ast.UnaryOp(sign, operand):
                return self._operator(type(sign), [operand], n)
        raise NotImplementedError(ast.unparse(node))

    def _operator(self, sign, operands, n):
        terms = [self._term(one, n) for one in operands]
        if sign in _ARITHMETIC:
            return _each(_strict(_arithmetic, *_ARITHMETIC[sign]), *terms)
        if sign in _BITS and "int" in terms[0].kinds:
            return _each(_strict(_bits, _BITS[sign]), *terms)
        return _boolean(_LOGIC[sign], *terms)

    def _call(self, name, arguments, n):
        if name == "col":
            return reduce(_field, [one.value for one in arguments], self._row)
        if name in ("any", "all", "sum", "mean", "min", "max") and len(arguments) == 1:
            return _reduced(name, self._term(arguments[0], n + 1))
        terms = [self._term(one, n) for one in arguments]
        if name in ("floor", "round"):
            return _each(_strict(_rounded, math.floor if name == "floor" else round), *terms)
        if name != "len":
            return _each(_strict(_function, *_FUNCTIONS[name]), *terms)
        (term,) = terms
        deepest = term.depth if term.kinds & {"str", "bytes"} else term.depth - 1
        level = _level(term, deepest, n)
        return Term(_at(level, _length, term), level, [np.int64(1)])

    def _test(self, test, left, right, n):
        if isinstance(test, ast.IsNot | ast.NotIn):
            opposite = ast.Is() if isinstance(test, ast.IsNot) else ast.In()
            return _boolean(_not, self._test(opposite, left, right, n))
        a = self._term(left, n)
        if isinstance(test, ast.Is):
            level = _level(a, a.depth, n)
            return Term(_at(level, lambda value: np.bool_(value is None), a), level, [np.True_])
        if isinstance(right, ast.List | ast.Tuple):
            constants = [self._term(one, n).of(None) for one in right.elts]
            return _boolean(_strict(_among, constants), a)
        b = self._term(right, n)
        if not isinstance(test, ast.In):
            return _each(_comparison(_TESTS[type(test)]), a, b)
        if b.depth and not (b.kinds & {"str", "bytes"} and b.depth == b.around <= n):
            return _reduced("any", _each(_comparison(operator.eq), a, b))
        return _each(_strict(_part_of), a, b)
