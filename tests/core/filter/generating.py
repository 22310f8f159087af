"""Random datasets, and random well-typed filters for them. `chance` is a `random.Random`."""

from typing import NamedTuple

import awkward as ak
import numpy as np
from awkward import contents as c

import awkzarr
from tests.core.filter.oracle import NANOSECONDS, OF_ONE_FLOAT, Refused, kind, reductions_in_mask
from tests.support.samples import index

_LONG = "thirty-one bytes are the same: "
_WORDS = ["", "\0", "a", "a\0", "a\0b", "ab", "mu", "muon", "z", "\x7f", "é", "\uffff", "😀", "😀a"]
_WORDS += [_LONG + end for end in ("", "\0", "a", "aa", "ab", "b", "é", "éa", "ü", "😀")]
_WORDS += ["\U0010ffff" * 8, "\U0010ffff" * 9]
_BYTES = [
    b"",
    b"\0",
    b"a",
    b"a\0",
    b"mu",
    b"\x80",
    b"\xc3\xa9",
    *(b"\xff" * n for n in (1, 32, 33)),
]
_BYTES += [_LONG.encode() + end for end in (b"a", b"aa", b"ab", b"\xff", b"\xff\0")]
_FLOATS = [-np.inf, -1e30, -2.5, -0.1, -0.0, 0.0, 1e-45, 0.1, 0.3, 1, 2.4, 7, 2**24, 2**53, np.inf]
_INTEGERS = [-(2**53) - 1, -7, -1, 0, 1, 2, 3, 4, 13, 100, 2**24 + 1, 2**53, 2**53 + 1, 2**63]

#: A column's type is a list for a list, a dict for a record, or text for the dtypes that its
#: parts may have. `("regular", t)` has two items, and `("union", ...)` some of the members.
_NUMBERS = ["i1", "i1 i2", "u1", "u1 i1", "i4 f8", "i2 f4", "i8", "i8 i4", "u8", "u8 u2", "f4"]
_NUMBERS += ["f4", "f4 f8", "f8", "f2", "category:i8", "category:f8"]
_OTHERS = ["?", "?", "str", "str", "bytes", "category:str", "M8[s]", "M8[ns]", "M8[D]", "m8[ms]"]


def _column_types(chance):
    def number():
        return chance.choice(_NUMBERS)

    def leaf():
        return chance.choice(chance.choice([_NUMBERS, _OTHERS]))

    types = {
        "a": number(),
        "b": leaf(),
        "flag": "?",
        "name": chance.choice(["str", "category:str", "bytes"]),
        "time": chance.choice(["M8[s]", "M8[ms]", "M8[ns]", "M8[D]"]),
        "odd name": {"p t": leaf(), "x": [number()]},
        "pair": {"0": leaf(), "1": number()},
        "x": [leaf()],
        "xx": [[leaf()]],
        "Muon": [{"pt": number(), "tag": leaf()}],
        "Jet": [{"pt": number(), "track": [{"pt": number(), "tag": leaf()}]}],
        "grid": chance.choice([("regular", leaf()), ("regular", ("regular", number()))]),
        "ends": [("regular", number())],
        "either": ("union", chance.choice(["i8", "f4"]), "str"),
        "mixed": [("union", "i4", "str")],
        "shape": ("union", {"x": "i4", "y": "str"}, {"x": chance.choice(["i4", "str"]), "z": "f4"}),
    }
    return dict(chance.sample(sorted(types.items()), 5))


def _pool(dtype):
    """The values that a leaf may have, in ascending order."""
    if dtype in ("str", "bytes"):
        return sorted(_WORDS if dtype == "str" else _BYTES)
    if dtype == "?":
        return [False, True]
    if dtype[0] == "f":
        return [*_FLOATS, np.nan]
    if dtype[0] in "Mm":
        noon = 1709294400 * 10**9 // NANOSECONDS[dtype[3:-1]] if dtype[0] == "M" else 10
        return [-1, 0, *(noon + step for step in (-1000, -1, 0, 1, 2, 60, 3600)), "NaT"]
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return sorted({low, low + 1, high - 1, high, *(i for i in _INTEGERS if low <= i <= high)})


def _draw(chance, pool, n):
    """Mostly in an order that lets statistics tell one block, or one part, from the next."""
    start = chance.randrange(len(pool))
    pool = chance.choice([pool, pool, pool[start : start + 6]])
    order = chance.choice(["sorted", "sorted", "runs", "runs", "rare", "random"])
    if order == "runs":
        runs = ([chance.choice(pool)] * chance.randint(1, 2 + n // 3) for _ in range(n))
        return [one for run in runs for one in run][:n]
    if order == "rare":
        return [chance.choice(pool) if chance.random() < 0.06 else pool[0] for _ in range(n)]
    picks = chance.choices(range(len(pool)), k=n)
    return [pool[i] for i in (sorted(picks) if order == "sorted" else picks)]


def _leaves(values, dtype):
    if dtype in ("str", "bytes"):
        return ak.to_layout([*values, _pool(dtype)[0]])[:-1]
    with np.errstate(over="ignore"):
        return c.NumpyArray(np.array(values, dtype))


def _plain(chance, type_, n):
    match type_:
        case str() if type_.startswith("category:"):
            dtype = type_.removeprefix("category:")
            pool = [one for one in _pool(dtype) if one == one and repr(one) != "-0.0"]
            chance.shuffle(pool)
            codes = index(_draw(chance, range(len(pool)), n))
            parameters = {"__array__": "categorical"}
            return c.IndexedArray(codes, _leaves(pool, dtype), parameters=parameters)
        case str():
            dtype = chance.choice(type_.split())
            return _leaves(_draw(chance, _pool(dtype), n), dtype)
        case dict():
            is_tuple = "0" in type_
            names = [name for name in type_ if is_tuple or chance.random() < 0.9] or list(type_)
            fields = [_layout(chance, type_[name], n) for name in names]
            return c.RecordArray(fields, None if is_tuple else names, n)
        case ("regular", item):
            return c.RegularArray(_layout(chance, item, 2 * n), 2, n)
        case [item]:
            offsets = np.cumsum([0, *_draw(chance, [0, 1, 1, 2, 3], n)])
            return c.ListOffsetArray(index(offsets), _layout(chance, item, int(offsets[-1])))
    members = [_plain(chance, member, n) for member in type_[1:]]
    if members[0].is_record:
        # Records of different names stay apart in a union.
        members = [one.with_parameter("__record__", f"R{i}") for i, one in enumerate(members)]
    elif chance.random() < 0.4:
        return chance.choice(members)
    return c.UnionArray(index(_draw(chance, [0, 1], n), "i1"), index(range(n)), members)


def _layout(chance, type_, n):
    layout = _plain(chance, type_, n)
    if chance.random() < 0.65:
        return layout
    present = np.array(_draw(chance, [True, True, True, False], n), bool)
    if layout.is_indexed:
        codes = index(np.where(present, layout.index.data, -1))
        return c.IndexedOptionArray(codes, layout.content, parameters=layout.parameters)
    if layout.is_union or chance.random() < 0.5:
        return c.IndexedOptionArray.simplified(index(np.where(present, range(n), -1)), layout)
    return c.ByteMaskedArray(index(present, "i1"), layout, True)


def dataset(chance, store, *, many_parts=False):
    """A few parts with tiny chunks, or many of a few rows. The column `id` numbers the rows."""
    types, length = _column_types(chance), 0
    for _ in range(chance.randint(8, 20) if many_parts else chance.choice([1, 2, 3, 3])):
        sizes = [1, 2, 3, 5] if many_parts else [3, 20, 33, 48, 64, chance.randint(20, 200)]
        n = chance.choice(sizes)
        names = [name for name in types if chance.random() < 0.9]
        fields = [_layout(chance, types[name], n) for name in names]
        ids = c.NumpyArray(np.arange(length, length + n))
        ds = awkzarr.to_zarr(
            ak.Array(c.RecordArray([ids, *fields], ["id", *names])),
            store,
            mode="a",
            evolve=True,
            pack=chance.random() < 0.8,
            chunk_bytes=chance.choice([8, 16, 32, 64]),
        )
        length += n
    return ds


class _Column(NamedTuple):
    text: str
    #: A name for each list around its items. Lists of the same name have the same lengths.
    lists: tuple
    kinds: set


def _columns(chance, text, examples, lists, may_index=True):
    """The column, its fields, and some of their items."""
    if isinstance(examples[0], list):
        items = examples[0][0]
        yield from _columns(chance, text, items, (*lists, f"{text} {len(lists)}"), False)
        if may_index:
            yield from _columns(chance, f"{text}[{chance.randint(-2, 2)}]", items, lists)
        return
    kinds = {kind(one) for one in examples}
    yield _Column(text, lists, kinds)
    if kinds != {"dict"}:
        if lists and may_index:
            yield _Column(f"{text}[{chance.randint(-2, 2)}]", lists[:-1], kinds)
        return
    for name in sorted({name for record in examples for name in record}):
        if text == "col()":
            usual = name if name.isidentifier() else f"col({name!r})"
        elif name.isidentifier():
            usual = f"{text}.{name}"
        else:
            usual = f"{text[:-1]}, {name!r})" if text.endswith(")") else f"{text}[{name!r}]"
        written = usual if chance.random() < 0.9 else f"{text}[{name!r}]"
        below = [one for record in examples for one in record.get(name, [])]
        yield from _columns(chance, written, below, lists)


def _is_within(column, record):
    return column == record or column.startswith((f"{record}.", f"{record}['"))


def _flat(value):
    if isinstance(value, list):
        return [one for item in value for one in _flat(item)]
    return [] if value is None else [value]


def _number_near(chance, value):
    if kind(value) == "float":
        steps = [np.nextafter(one, one * 2) for one in (value, float(value))]
        near = [float(one) for one in (value, value, str(value), str(value), value / 2, *steps)]
        near += [int(value), int(value) + 1] if abs(float(value)) < 1e35 else [1e300]
    else:
        value = int(value)
        near = [value, value, value, value - 1, value + 1, float(value), value + 0.5]
    if chance.random() < 0.04:
        near = [np.nan, np.inf, -np.inf, 2**63, 2**64, -(2**63) - 1, 10**30, -1, 0]
    number = chance.choice(near)
    if isinstance(number, int) and chance.random() < 0.1:
        return f"(2**53 + {number - 2**53})"
    return repr(number).replace("inf", "1e999").replace("nan", "(1e999 * 0)")


def _time_near(chance, value):
    time = np.datetime64(0, "ns") if np.isnat(value) else value.astype("M8[ns]")
    shift = chance.choice([0, 0, 0, 1, -1]) * chance.choice(list(NANOSECONDS.values()))
    time += np.timedelta64(shift, "ns")
    return repr(str(np.datetime_as_string(time, "auto")))


def _near(chance, value):
    """A constant that is equal to the value or next to it."""
    match kind(value):
        case "str" | "bytes":
            nul, letter = ("\0", "a") if kind(value) == "str" else (b"\0", b"a")
            near = [value, value, value, value[:-1], value[:32], value[1:], value + nul]
            return repr(chance.choice([*near, value + letter]))
        case "time":
            return _time_near(chance, value)
        case "duration":
            return str((0 if np.isnat(value) else int(np.int64(value))) + chance.randint(-1, 1))
        case "bool":
            return chance.choice(["True", "False"])
    with np.errstate(all="ignore"):
        return _number_near(chance, value)


class _NoSuchColumn(Exception):
    """The dataset has nothing that suits the operation which was drawn."""


_NUMERIC = {"int", "float"}
_ANY = {"int", "float", "bool", "str", "bytes", "time", "duration"}
_OF_TWO_FLOATS = ["hypot({}, {})", "arctan2({1}, {0})"]
_SIGNS = ["==", "==", "!=", "<", "<=", ">", ">="]


class Filters:
    """Makes filters. In the methods, `lists` names the lists that the result must lie in, `n`
    counts the reductions around it, and `size` limits how many operations may yet be nested."""

    def __init__(self, chance, oracle):
        self._chance, self._oracle = chance, oracle
        self.columns = list(_columns(chance, "col()", oracle.term("col()").examples, ()))[1:]
        self._stored = self.columns

    def draw(self):
        while True:
            try:
                self.columns = self._stored
                for _ in range(self._pick([0, 0, 0, 1, 1, 2])):
                    self.columns = self._with_mask()
                return self._condition((), 0, self._chance.choice([1, 1, 2, 2, 3, 4]))
            except (_NoSuchColumn, Refused):
                pass

    def _with_mask(self):
        """The columns, with one mask on all that lie in some list."""
        lists = self._pick([one.lists for one in self.columns if one.lists])
        mask, found = self._condition(lists, len(lists), self._pick([0, 0, 1])), []
        inside = [one for one in self.columns if one.lists[: len(lists)] == lists]
        for column in inside:
            # The mask goes after the column, or after a record on the way to it.
            before = self._pick([x.text for x in inside if _is_within(column.text, x.text)])
            n = reductions_in_mask(self._oracle.term(before))
            if self._oracle.term(mask, n).depth == len(lists):
                text = f"{before}[{mask}]{column.text.removeprefix(before)}"
                cut = (*lists[:-1], *(f"{x}[{mask}]" for x in column.lists[len(lists) - 1 :]))
                found.append(_Column(text, cut, column.kinds))
                if len(cut) == 1 and "dict" not in column.kinds:
                    found.append(_Column(f"{text}[{self._pick([0, 1, -1])}]", (), column.kinds))
        return [one for one in self.columns if one not in inside] + found

    def _pick(self, choices):
        if not choices:
            raise _NoSuchColumn
        return self._chance.choice(choices)

    def _column(self, kinds, lists):
        return self._pick([x.text for x in self.columns if x.lists == lists and x.kinds & kinds])

    def _deeper(self, lists):
        return self._pick([x.lists for x in self.columns if x.lists and x.lists[:-1] == lists])

    def _outer(self, lists):
        return self._pick([lists, lists[: self._chance.randint(0, len(lists))]])

    def _constant(self, text, n):
        term = self._oracle.term(text, n)
        with np.errstate(all="ignore"):
            rows = self._chance.choices(self._oracle.rows, k=4)
            values = [one for row in rows for one in _flat(term.of(row))]
        return _near(self._chance, self._pick(values or term.examples))

    def _asked(self, pattern, lists, n):
        """`len` or `is None` of a column, for which the reductions decide which list is meant."""
        columns = [x for x in self.columns if x.lists[: len(lists)] == lists]
        for column in self._chance.sample(columns, len(columns)):
            text = pattern.format(column.text)
            if self._oracle.term(text, n).depth == len(lists):
                return text
        raise _NoSuchColumn

    def _value(self, kinds, lists, n, size):
        """Of one of the kinds, which include the numbers."""
        if size <= 0 or self._chance.random() < 0.35:
            return self._column(kinds, lists)

        def number(lists=lists, n=n, kinds=_NUMERIC):
            return self._value(kinds, lists, n, size - 1)

        def other():
            constant = self._pick(["0", "1", "2", "3", "-1", "100", "300", "0.1", "-2.5", "7 // 2"])
            return self._pick([f"({constant})", number(self._outer(lists))])

        sorts = ["len", "reduce", "+", "f", "if"] * 2 + ["round", "math", "bits", "item", "times"]
        match self._pick(sorts):
            case "if":
                test = self._condition(self._outer(lists), n, size - 1)
                a, b = number(), self._pick([other(), other(), "None"])
                form = self._pick(["({1} if {0} else {2})", "({2} if {0} else {1})"])
                self._oracle.term(text := form.format(test, a, b), n)  # It refuses a union.
                return text
            case "round":
                form = self._pick(["floor({})", "round({})", "round({}, 1)", "round({}, -1)"])
                return form.format(number())
            case "math":
                form = self._pick([f"{self._pick(OF_ONE_FLOAT)}({{}})"] * 2 + _OF_TWO_FLOATS)
                return form.format(number(), other())
            case "len":
                return self._asked("len({})", lists, n)
            case "reduce":
                name, inner = self._pick(["sum", "mean", "min", "max"]), self._deeper(lists)
                if name in ("sum", "mean") and self._chance.random() < 0.4:
                    return f"{name}({self._condition(inner, n + 1, size - 1)})"
                times = set() if name in ("sum", "mean") else kinds & {"time", "duration"}
                return f"{name}({number(inner, n + 1, _NUMERIC | times)})"
            case "+":
                sign = self._pick(["+", "-", "*", "/", "//", "%", "**"])
                if sign == "**":
                    return f"({number()} ** {self._pick(['0', '2', '3', '0.5', '-1.0'])})"
                a, b = self._chance.sample([number(kinds=_NUMERIC | {"bool"}), other()], 2)
                return f"({a} {sign} {b})"
            case "f":
                form = ["abs({})", "abs({})", "(-{})", "sqrt({})", "min({}, {})", "max({1}, {0})"]
                return self._pick(form).format(number(), other())
            case "bits":
                a, b = self._column({"int"}, lists), self._column({"int"}, self._outer(lists))
                return self._pick([f"({a} & 4)", f"(1 | {a})", f"({a} & 6 | {a})", f"(~{b} + {a})"])
            case "item":
                inner = f"abs({number(self._deeper(lists))})"
                if self._chance.random() < 0.3:
                    inner = f"{inner}[{inner} > {self._constant(inner, n)}]"
                return self._pick([f"len({inner})", f"{inner}[{self._chance.randint(-2, 2)}]"])
        if "duration" not in kinds:
            raise _NoSuchColumn
        return f"({self._column({'time'}, lists)} - {self._column({'time'}, self._outer(lists))})"

    def _comparison(self, lists, n, size):
        a, sign = self._value(_ANY, lists, n, size), self._pick(_SIGNS)
        b, roll = self._constant(a, n), self._chance.random()
        kinds = self._oracle.term(a, n).kinds
        if roll < 0.15 and len(kinds) == 1:
            alike = _NUMERIC if kinds <= _NUMERIC else kinds
            return f"{a} {sign} {self._column(alike, self._outer(lists))}"
        if roll < 0.3:
            return f"{self._constant(a, n)} {self._pick(['<', '<=', '!='])} {a} {sign} {b}"
        return f"{a} {sign} {b}" if roll < 0.85 else f"{b} {sign} {a}"

    def _membership(self, lists, n, size):
        sign, roll = self._pick(["in", "in", "not in"]), self._chance.random()
        if roll < 0.25:
            items = self._column(_ANY, self._deeper(lists))
            return f"{self._constant(items, n)} {sign} {items}"
        if roll < 0.4 and not lists:
            text = self._column({"str", "bytes"}, lists)
            if not (part := self._constant(text, n)).endswith(("'", '"')):
                raise _NoSuchColumn
            return f"{part} {sign} {text}"
        a = self._value(_ANY, lists, n, size)
        constants = [self._constant(a, n) for _ in range(self._pick([0, 1, 2, 2, 3, 12]))]
        listed = "".join(f"{one}, " for one in constants + ["None"] * (roll > 0.9))
        return f"{a} {sign} " + self._pick([f"[{listed}]", f"({listed})"])

    def _condition(self, lists, n, size):
        simple = ["compare"] * 4 + ["in", "in", "is", "flag", "isnan"]
        nested = ["logic"] * 4 + ["not"] * 2 + ["reduce"] * 6 + ["if"]
        match self._pick(simple + nested * (size > 0)):
            case "compare":
                return self._comparison(lists, n, size)
            case "in":
                return self._membership(lists, n, size)
            case "is":
                pattern = self._pick(["{} is None", "{} is not None"])
                if self._chance.random() < 0.7:
                    return self._asked(pattern, lists, n)
                return pattern.format(f"abs({self._value(_NUMERIC, lists, n, size)})")
            case "flag":
                return self._column({"bool"}, lists)
            case "isnan":
                return f"isnan({self._value({'float', 'time', 'duration'}, lists, n, size - 1)})"
            case "if":
                each = (lists, self._outer(lists), self._outer(lists))
                many = [self._condition(one, n, size - 1) for one in each]
                return "(({}) if ({}) else ({}))".format(*self._chance.sample(many, 3))
            case "not":
                return self._pick(["not ({})", "~({})"]).format(self._condition(lists, n, size - 1))
            case "reduce":
                inner = self._condition(self._deeper(lists), n + 1, size - 1)
                return f"{self._pick(['any', 'any', 'all'])}({inner})"
        sign = self._pick(["and", "and", "or", "or", "&", "|"])
        operands = [self._condition(one, n, size - 1) for one in (lists, self._outer(lists))]
        if sign in ("and", "or") and self._chance.random() < 0.2:
            operands.append(self._pick(["None", "True", "False"]))
        return f" {sign} ".join(f"({one})" for one in self._chance.sample(operands, len(operands)))
