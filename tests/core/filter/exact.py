"""Random expressions on values at the ends of their types, each with its exact meaning.

That meaning comes from Python's `int`, `Decimal` and `zoneinfo`, and from nothing of awkzarr.
A time or a duration is a number of nanoseconds, and an ordered category is its place in the order.
`chance` is a `random.Random`.
"""

import decimal
import math
import operator
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple
from zoneinfo import ZoneInfo

import awkward as ak
import numpy as np
import pyarrow as pa

import awkzarr

EXACT = decimal.Context(1000, traps=[decimal.Inexact, decimal.InvalidOperation])
SECOND = 10**9
UNITS = {"D": 86_400 * SECOND, "s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}
ORDER = ["low", "unused", "medium", "high", "Top"]
EPOCH = datetime(1970, 1, 1)

_DECIMALS = [(5, 2), (9, 0), (18, 9), (18, 18), (19, 1), (38, 18), (38, 0), (12, -2), (40, 30)]
#: With an instant at which the clocks go forward, and one at which they go back.
_ZONES = {
    "Europe/Berlin": ["2024-03-31T01:00", "2024-10-27T01:00"],
    "America/New_York": ["2024-03-10T07:00", "2024-11-03T06:00"],
    "Australia/Lord_Howe": ["2024-10-05T15:30", "2024-04-06T15:00"],
    "America/Sao_Paulo": ["2017-10-15T03:00", "2018-02-18T02:00"],
    "Asia/Tokyo": ["2024-05-22T15:00"],
    "-03:30": ["2024-05-22T03:30"],
}
_TESTS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt}
_TESTS |= {"<=": operator.le, ">": operator.gt, ">=": operator.ge}
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_FOR_INTEGERS = {"//": operator.floordiv, "%": operator.mod, "&": operator.and_, "|": operator.or_}


class NotExact(Exception):
    """The expression must be refused."""


class Term(NamedTuple):
    text: str
    #: "int", "float", "decimal", "time", "duration", "category" or "bool".
    kind: str
    #: Gives the value for a row, or None.
    of: Callable
    unit: str = ""
    zone: str | None = None
    scale: int = 0


class Column(NamedTuple):
    term: Term
    #: The type of each part, of which the first may be in a coarser unit.
    types: list
    #: Ascending.
    pool: list
    #: The term for the same column inside `L`.
    inner: Term | None = None


def _integers(dtype):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    some = [low, low + 1, high - 1, high, high // 2 + 1, -7, -1, 0, 1, 2, 3, 100, 2**53 + 1]
    return sorted({one for one in some if low <= one <= high})


def _decimals(precision, scale):
    most = 10**precision - 1
    some = [most, most - 1, 1, 10, 20, 30, 0, 2**63, 2**63 - 1, 12 * 10 ** max(scale - 1, 0) + 1]
    scaled = sorted({sign * one for one in some for sign in (1, -1) if one <= most})
    return [EXACT.scaleb(one, -scale) for one in scaled]


def _instants(zones):
    texts = [one for zone in zones for one in _ZONES[zone]]
    near = [0, 1, -1, 10**6, SECOND, -SECOND, 1800 * SECOND, 7200 * SECOND, -7200 * SECOND]
    found = [int(np.datetime64(one, "ns").astype(int)) + step for one in texts for step in near]
    far = [datetime(2, 1, 1), datetime(9999, 12, 30)]
    return [0, *found, *((one - EPOCH).days * UNITS["D"] for one in far), 2**63 - 1, 1 - 2**63]


def _in_unit(values, unit):
    ticks = {one // UNITS[unit] for one in values}
    return sorted(one * UNITS[unit] for one in ticks if abs(one) < 2**63)


def _columns(chance):
    found = []

    def add(kind, types, pool, **more):
        name = f"{kind[0]}{len(found)}"
        found.append(Column(Term(name, kind, operator.itemgetter(name), **more), types, pool))

    for dtype in ["i8", "u8", *chance.sample(["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"], 3)]:
        add("int", [pa.from_numpy_dtype(dtype)], _integers(dtype))
    floats = [-(2.0**63), -2.5, 0.0, 0.1, 1.0, 127.0, 2.0**31, 2.0**53, 2.0**63, 2.0**64]
    dtype = chance.choice(["f4", "f8"])
    add("float", [pa.from_numpy_dtype(dtype)], np.array(floats, dtype).tolist(), unit=dtype)
    for precision, scale in chance.sample(_DECIMALS, 2):
        kind = (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)
        add("decimal", [kind], _decimals(precision, scale), scale=scale)
    zones = chance.sample(sorted(_ZONES), 2)
    for zone in [*zones, None, None]:
        unit = chance.choice(list(UNITS)[zone is not None :])
        units = [chance.choice(["s", unit]), unit]
        types = [pa.date32()] if unit == "D" else [pa.timestamp(one, zone) for one in units]
        add("time", types, _in_unit(_instants(zones), unit), unit=unit, zone=zone)
    for unit in chance.sample(list(UNITS)[1:], 2):
        lengths = [0, 1, 1500, SECOND, -SECOND, 3600 * SECOND, UNITS["D"], 2**63 - 1, 2**80]
        add("duration", [pa.duration(unit)], _in_unit(lengths, unit), unit=unit)
    for _ in range(2):
        add("category", [pa.dictionary(pa.int32(), pa.string(), ordered=True)], [0, 2, 3, 4])
    return found


def _array(chance, column, kind, count):
    """An Arrow array and its values. A null lies over a value that is as extreme as any."""
    step = UNITS.get(getattr(kind, "unit", column.term.unit))
    pool = [one for one in column.pool if not step or one % step == 0]
    start = chance.randrange(len(pool))
    pool = chance.choice([pool, pool[start : start + 4]])
    values = chance.choice([sorted, list])(chance.choices(pool, k=count))
    share = chance.choice([0, 0, 0.25])
    mask = np.array([chance.random() < share for _ in values], bool)
    if column.term.kind == "category":
        indices = pa.array(values, pa.int32(), mask=mask)
        array = pa.DictionaryArray.from_arrays(indices, ORDER, ordered=True)
    elif column.term.kind == "decimal":
        array = pa.array(values, kind, mask=mask)
    else:
        dtype = f"i{kind.bit_width // 8}" if step else kind.to_pandas_dtype()
        stored = np.array([one // step for one in values] if step else values, dtype)
        array = pa.array(stored, mask=mask).view(kind)
    return array, [None if is_null else one for one, is_null in zip(values, mask, strict=True)]


def _records(chance, columns, part, count):
    names = [one.term.text for one in columns]
    made = [_array(chance, one, one.types[min(part, len(one.types) - 1)], count) for one in columns]
    rows = [dict(zip(names, row, strict=True)) for row in zip(*(x for _, x in made), strict=True)]
    return dict(zip(names, (array for array, _ in made), strict=True)), rows


def dataset(chance, store):
    """A dataset, its columns and its rows. Each row has those columns, and a list `L` of them."""
    columns, rows = _columns(chance), []
    for part in range(3):
        count = chance.choice([4, 12, 20])
        arrays, some = _records(chance, columns, part, count)
        offsets = np.cumsum([0, *chance.choices([0, 1, 2, 3], k=count - 1), 2])
        inner, items = _records(chance, columns, part, offsets[-1])
        struct = pa.StructArray.from_arrays(list(inner.values()), list(inner))
        arrays["L"] = pa.ListArray.from_arrays(offsets, struct)
        arrays["id"] = np.arange(len(rows), len(rows) + count)
        rows += [row | {"L": items[a:b]} for row, a, b in zip(some, offsets, offsets[1:])]  # noqa: B905
        ds = awkzarr.to_zarr(pa.table(arrays), store, mode="a", chunk_bytes=16)
    columns = [
        one._replace(term=_as_stored(one.term, ds), inner=_as_stored(one.term, ds["L"], "L."))
        for one in columns
    ]
    return ds, columns, rows


def _as_stored(term, ds, prefix=""):
    """Times keep the unit of the first part for as long as that holds the later ones."""
    if term.kind in ("time", "duration"):
        stored = ak.flatten(ds[term.text].read(), axis=None)
        term = term._replace(unit=np.datetime_data(stored.layout.dtype)[0])
    return term._replace(text=prefix + term.text)


def _checked(term, value):
    if term.kind == "int":
        fits = -(2**63) <= value < 2**64
    elif term.kind == "decimal":
        fits = abs(value) < Decimal(10) ** (76 - term.scale)
    elif term.kind in ("time", "duration"):
        fits = abs(value) // UNITS[term.unit] < 2**63
    else:
        return value
    if not fits:
        raise NotExact
    return value


def _applied(text, kind, function, *operands, **more):
    def of(row):
        values = [one.of(row) for one in operands]
        try:
            with decimal.localcontext(EXACT):
                return None if None in values else _checked(term, function(*values))
        except ZeroDivisionError:
            raise NotExact from None

    scale = (sum if function is operator.mul else max)(one.scale for one in operands)
    term = Term(text.format(*(one.text for one in operands)), kind, of, scale=scale, **more)
    return term


def _conditional(test, a, b):
    """Only the branch that is taken is computed. Its value must fit the type of both."""

    def of(row):
        value = (a if test.of(row) else b).of(row)
        return None if value is None else _checked(term, value)

    kind = "decimal" if "decimal" in (a.kind, b.kind) else a.kind or b.kind
    unit = (a.unit or b.unit) and _finer(a, b)
    text = f"({a.text} if {test.text} else {b.text})"
    term = Term(text, kind, of, unit, a.zone or b.zone, max(a.scale, b.scale))
    return term


def _rounded(a, digits):
    """`floor` for the digits None, and else `round`."""

    def function(value):
        if digits is None:
            return math.floor(value)
        # Python's round of a Decimal would need a context that lets it be inexact.
        scaled = round(Fraction(value) * Fraction(10) ** digits)
        return (int if a.kind == "int" else Decimal)(EXACT.scaleb(scaled, -digits))

    text = "floor({})" if digits is None else f"round({{}}, {digits})"
    scale = max(min(digits or 0, a.scale), min(a.scale, 0))
    return _applied(text, a.kind, function, a._replace(scale=scale))


def _finer(*terms):
    return min((one.unit for one in terms if one.unit), key=UNITS.get)


def _zone(name):
    return timezone(-timedelta(hours=3, minutes=30)) if name == "-03:30" else ZoneInfo(name)


def _instant(reading, zone):
    """The nanoseconds in UTC at which a zone's clocks show a time."""
    shown = EPOCH + timedelta(seconds=reading // SECOND)
    offsets = {shown.replace(tzinfo=_zone(zone), fold=fold).utcoffset() for fold in (0, 1)}
    if len(offsets) > 1:
        raise NotExact
    return reading - int(offsets.pop().total_seconds()) * SECOND


def _iso(nanoseconds):
    text = (EPOCH + timedelta(seconds=nanoseconds // SECOND)).isoformat()
    return (
        f"{text}.{nanoseconds % SECOND:09d}".rstrip("0").rstrip(".")
        if nanoseconds % SECOND
        else text
    )


class Drawn(NamedTuple):
    term: Term
    values: dict
    #: A constant or a pair of types is at fault, whatever the rows are.
    is_refused: bool
    #: It has `and` or `or`, where one side may spare the other from failing.
    has_logic: bool


class Expressions:
    """In the methods, `inside` says that the columns are those of the items of `L`."""

    def __init__(self, chance, columns, rows):
        self._chance, self._columns, self._rows = chance, columns, rows
        self._items = [item for row in rows for item in row["L"]]

    def _draw(self, make):
        self._values, self._is_refused, self._has_logic = {}, False, False
        return Drawn(make(), self._values, self._is_refused, self._has_logic)

    def condition(self):
        return self._draw(lambda: self._condition(inside=False, size=self._pick(0, 0, 0, 1, 2)))

    def value(self):
        kind = self._pick("int", "int", "decimal", "time", "duration", "category")
        return self._draw(lambda: self._value(kind, False, self._pick(0, 1, 2)))

    def _pick(self, *choices):
        return self._chance.choice(choices)

    def _bound(self, value):
        self._values[name := f"v{len(self._values)}"] = value
        return name

    def _column(self, kind, inside, zoned=None):
        terms = [x.inner if inside else x.term for x in self._columns if x.term.kind == kind]
        return self._pick(*(one for one in terms if zoned in (None, one.zone is not None)))

    def _reduced(self, kind, size, zoned):
        inner = self._value(kind, True, size - 1, zoned)
        name = self._pick("min", "max", "item", *["sum"] * (kind not in ("time", "category")))
        index = self._pick(0, 1, -1)
        mask = self._comparison(True, 0) if self._chance.random() < 0.3 else None

        def of(row):
            # What a mask leaves out is never computed, so it cannot fail.
            values = [inner.of(item) for item in row["L"] if mask is None or mask.of(item)]
            if name == "item":
                return values[index] if -len(values) <= index < len(values) else None
            values = [one for one in values if one is not None]
            with decimal.localcontext(EXACT):
                if name == "sum":
                    return _checked(inner, sum(values))
                return {"min": min, "max": max}[name](values, default=None)

        text = f"{inner.text}[{mask.text}]" if mask else inner.text
        text = f"{text}[{index}]" if name == "item" else f"{name}({text})"
        return inner._replace(text=text, of=of)

    def _small(self, kind):
        """A constant to compute with."""
        if kind == "int":
            value = self._pick(1, 2, 3, -1, -3, 255, 100_000, 2**32, 2**63 - 1, 2**63, -(2**63))
            text = self._pick(f"({value})", f"({value})", None) or self._bound(value)
        else:
            value = Decimal(self._pick("0.1", "1.19", "-0.005", "1.200000000000000001", "3e-2"))
            text = self._pick(f"({value})", f"({value})", None) or self._bound(value)
        return Term(text, kind, lambda row: value, scale=-Decimal(value).as_tuple().exponent)

    def _value(self, kind, inside, size, zoned=None):
        if size <= 0 or kind == "float":
            return self._column(kind, inside, zoned)
        if not inside and self._chance.random() < 0.3:
            return self._reduced(kind, size, zoned)

        def operand(kind=kind, zoned=zoned):
            return self._value(kind, inside, size - self._pick(1, 2), zoned)

        a = operand()
        like_a = {"unit": a.unit, "zone": a.zone}
        if self._chance.random() < 0.2:
            others = [operand(zoned=a.zone is not None), Term("None", "", lambda row: None)]
            if kind in ("int", "decimal"):
                others += [self._small(kind), operand("int")]
            branches = self._chance.sample([a, self._pick(others[0], *others)], 2)
            return _conditional(self._comparison(inside, 0), *branches)
        if kind in ("int", "decimal") and self._chance.random() < 0.15:
            return _rounded(a, self._pick(None, None, 0, 0, 1, 17, -1, -2, -19))
        if kind == "category" or self._chance.random() < 0.12:
            name, b = self._pick(min, max), operand(zoned=a.zone is not None)
            like_a["unit"] = a.unit and _finer(a, b)
            return _applied(f"{name.__name__}({{}}, {{}})", kind, name, a, b, **like_a)
        if kind != "time" and self._chance.random() < 0.2:
            signs = [("(-{})", operator.neg), ("abs({})", abs)]
            text, function = self._pick(*signs, *[("(~{})", operator.invert)] * (kind == "int"))
            return _applied(text, kind, function, a, **like_a)
        if kind in ("time", "duration"):
            return self._of_times(a, operand)
        if kind == "int" and self._chance.random() < 0.1:
            exponent = self._pick(0, 1, 2, 2, 3, 9)
            return _applied(f"({{}} ** {exponent})", kind, lambda x: x**exponent, a)
        other = self._pick("int", kind)
        b = self._small(other) if self._chance.random() < 0.4 else operand(other)
        a, b = self._chance.sample([a, b], 2)
        sign, function = self._pick(
            *(_OPERATORS | (_FOR_INTEGERS if kind == "int" else {})).items()
        )
        if sign == "*" and kind == "decimal" and "*" in a.text + b.text:
            sign, function = "+", operator.add
        return _applied(f"({{}} {sign} {{}})", kind, function, a, b)

    def _of_times(self, a, operand):
        sign, roll = self._pick("+", "-"), self._chance.random()
        if a.kind == "duration" and roll < 0.4:
            a = operand("time", None)
            b = operand("time", a.zone is not None)
            return _applied("({} - {})", "duration", operator.sub, a, b, unit=_finer(a, b))
        if a.kind == "duration" and roll < 0.6:
            return _applied("({} * {})", a.kind, operator.mul, a, self._small("int"), unit=a.unit)
        if roll > 0.8:
            days = self._pick(1, -1, 200)
            b = Term(self._bound(timedelta(days)), "duration", lambda row: days * UNITS["D"])
        else:
            b = operand("duration", None)
        text = f"({{}} {sign} {{}})"
        return _applied(text, a.kind, _OPERATORS[sign], a, b, unit=_finer(a, b), zone=a.zone)

    def _sample(self, term, inside):
        for row in self._chance.choices(self._items if inside else self._rows, k=5):
            try:
                if (value := term.of(row)) is not None:
                    return value
            except NotExact:
                pass
        return 0

    def _near(self, term, inside):
        """A constant at or next to a value of a term: its text or None, as Python's, and exact."""
        value, step = self._sample(term, inside), self._pick(0, 0, 0, 1, -1)
        if term.kind == "category":
            return repr(ORDER[value]), ORDER[value], value
        if term.kind == "float" or (term.kind == "int" and self._chance.random() < 0.7):
            return str(value := int(value) + step), value, value
        if term.kind == "int":
            return repr(value := float(value) + step / 2), value, value
        if term.kind == "decimal":
            value = EXACT.add(value, EXACT.scaleb(step, -self._pick(0, 2, 18, 35)))
            return self._pick(str(value), f"{value:f}"), value, value
        step *= self._pick(1, 1000, SECOND, 1800 * SECOND, 3600 * SECOND)
        if term.kind == "time":
            return self._time(value + step, term.zone)
        value += step
        unit = next(one for one in UNITS if value % UNITS[one] == 0)
        if abs(value) // UNITS[unit] >= 2**63:
            value, unit = 0, "s"
        return None, np.timedelta64(value // UNITS[unit], unit), value

    def _time(self, value, zone):
        if not -6.2e10 < value / SECOND < 2.534e11:
            value = 0
        is_aware = self._chance.random() < (0.4 if zone else 0.01)
        if is_aware:
            self._is_refused |= zone is None
            suffix, minutes = self._pick(("Z", 0), ("+02:00", 120), ("-00:30", -30))
            text = repr(_iso(value + minutes * 60 * SECOND) + suffix)
            aware = (EPOCH + timedelta(microseconds=value // 1000)).replace(tzinfo=UTC)
            return text, None if value % 1000 else aware.astimezone(ZoneInfo("Asia/Kolkata")), value
        reading = value
        if zone:
            utc = (EPOCH + timedelta(seconds=value // SECOND)).replace(tzinfo=UTC)
            reading += int(utc.astimezone(_zone(zone)).utcoffset().total_seconds()) * SECOND
            reading -= self._pick(*[0] * 20, 900 * SECOND)
            try:
                value = _instant(reading, zone)
            except NotExact:
                if self._chance.random() < 0.6:
                    return self._time(value + 3 * 3600 * SECOND, zone)
                self._is_refused = True
        naive = None if reading % 1000 else EPOCH + timedelta(microseconds=reading // 1000)
        return repr(_iso(reading)), naive, value

    def _written(self, text, given):
        is_bound = given is not None and (text is None or self._chance.random() < 0.3)
        return self._bound(given) if is_bound else text

    def _comparison(self, inside, most=3):
        kind = self._pick(*["int"] * 5, "float", *["decimal", "time"] * 3, "duration", "category")
        a = self._value(kind, inside, min(self._pick(0, 1, 1, 2, 3), most))
        roll = self._chance.random()
        sign, test = self._pick(*_TESTS.items())
        if roll < 0.2:
            near = [self._near(a, inside) for _ in range(self._pick(1, 2, 5))]
            givens, exact = [given for _, given, _ in near], [value for _, _, value in near]
            zones = {getattr(one, "tzinfo", None) is None for one in givens}
            # Bound decimals are a column, whose 76 digits may go to the largest or the finest.
            fit = kind != "decimal" or all(abs(one) < 10**15 for one in exact)
            if self._chance.random() < 0.5 and None not in givens and len(zones) == 1 and fit:
                listed = self._bound(givens)
            else:
                listed = f"[{', '.join(self._written(text, given) for text, given, _ in near)}]"
            return _applied(f"{{}} in {listed}", "bool", lambda x: x in exact, a)
        if roll < 0.5:
            is_number = kind in ("int", "float", "decimal")
            other = self._pick(kind, "int", "float", "decimal") if is_number else kind
            zoned = (a.zone is not None) ^ (kind == "time" and self._chance.random() < 0.03)
            b = self._value(other, inside, min(self._pick(0, 0, 1), most), zoned)
            self._is_refused |= (a.zone is None) != (b.zone is None)
        else:
            text, given, value = self._near(a, inside)
            b = Term(self._written(text, given), kind, lambda row: value)
        return _applied(f"{{}} {sign} {{}}", "bool", test, *self._chance.sample([a, b], 2))

    def _condition(self, inside, size):
        if not inside and self._chance.random() < 0.2:
            name, inner = self._pick(any, all), self._condition(True, size - 1)

            def of_items(row):
                return name([x for item in row["L"] if (x := inner.of(item)) is not None])

            return Term(f"{name.__name__}({inner.text})", "bool", of_items)
        if size <= 0:
            return self._comparison(inside)
        a, word = self._condition(inside, size - 1), self._pick("and", "or", "not")
        if word == "not":
            return _applied("not ({})", "bool", operator.not_, a)
        b, decisive, self._has_logic = self._condition(inside, size - 1), word == "or", True

        def of(row):
            if (first := a.of(row)) is decisive or (second := b.of(row)) is decisive:
                return decisive
            return None if None in (first, second) else not decisive

        return Term(f"({a.text}) {word} ({b.text})", "bool", of)
