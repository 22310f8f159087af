"""Generated Arrow tables, sliced and chunked. It uses nothing of awkzarr."""

import datetime
from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa
from hypothesis import strategies as st


class Column(NamedTuple):
    """An Arrow type, and a strategy for its values other than null."""

    type: pa.DataType
    values: st.SearchStrategy

    def field(self, name, nullable):
        values = st.none() | self.values if nullable else self.values
        return pa.field(name, self.type, nullable), values


def _decimal(make, precision, scale):
    digits = st.integers(1 - 10**precision, 10**precision - 1)
    return Column(make(precision, scale), digits.map(lambda n: Decimal(f"{n}E{-scale}")))


_SECONDS = st.integers(-(10**9), 10**9)
_LEAVES = [
    Column(pa.bool_(), st.booleans()),
    Column(pa.int8(), st.integers(-128, 127)),
    Column(pa.int64(), st.integers(-(2**63), 2**63 - 1)),
    Column(pa.uint64(), st.integers(0, 2**64 - 1)),
    Column(pa.float32(), st.floats(width=32)),
    Column(pa.float64(), st.floats()),
    Column(pa.string(), st.text(max_size=3)),
    Column(pa.large_string(), st.text(max_size=3)),
    Column(pa.binary(), st.binary(max_size=3)),
    Column(pa.large_binary(), st.binary(max_size=3)),
    Column(pa.binary(2), st.binary(min_size=2, max_size=2)),
    Column(pa.date32(), st.dates()),
    Column(pa.date64(), st.dates()),
    Column(pa.time32("s"), st.integers(0, 86_399)),
    Column(pa.time64("us"), st.times().map(lambda time: time.replace(fold=0))),
    Column(pa.timestamp("s"), _SECONDS),
    Column(pa.timestamp("ns", "Asia/Tokyo"), _SECONDS),
    Column(pa.timestamp("ms", "+05:30"), _SECONDS),
    Column(pa.duration("us"), _SECONDS.map(lambda n: datetime.timedelta(seconds=n))),
    _decimal(pa.decimal128, 38, 20),
    _decimal(pa.decimal128, 5, 0),
    Column(pa.dictionary(pa.int32(), pa.string()), st.sampled_from(["a", "", "é"])),
    Column(pa.dictionary(pa.int32(), pa.string(), ordered=True), st.sampled_from(["x", "y"])),
]


def _as_inner(column):
    """Inside a list or a struct, ordered text comes back with the indices that Polars needs."""
    kind, values = column
    is_ordered = getattr(kind, "ordered", False)
    return Column(pa.dictionary(pa.uint32(), pa.string(), True), values) if is_ordered else column


@st.composite
def _nested(draw, inner):
    inner = inner.map(_as_inner)
    kind = draw(st.sampled_from(["list", "large list", "fixed list", "struct", "map"]))
    item, values = draw(inner).field("item", draw(st.booleans()))
    if kind == "struct":
        other, others = draw(inner).field("b.c", draw(st.booleans()))
        both = st.fixed_dictionaries({"item": values, "b.c": others})
        return Column(pa.struct([item, other]), both)
    if kind == "map":
        pairs = st.lists(st.tuples(st.text(max_size=1), values), max_size=2)
        return Column(pa.map_(pa.string(), item.with_name("value")), pairs)
    if kind == "fixed list":
        return Column(pa.list_(item, 2), st.lists(values, min_size=2, max_size=2))
    make = pa.list_ if kind == "list" else pa.large_list
    return Column(make(item), st.lists(values, max_size=3))


_COLUMNS = st.recursive(st.sampled_from(_LEAVES), _nested, max_leaves=4)


def _holding(kind, member):
    """A value of a type, with `member` in each of its ordered dictionaries."""
    if pa.types.is_struct(kind):
        return {field.name: _holding(field.type, member) for field in kind}
    if pa.types.is_map(kind):
        return [("", _holding(kind.item_type, member))]
    if kind.num_fields:
        return [_holding(kind.value_type, member)] * 2
    return member if getattr(kind, "ordered", False) else None


def _array(values, kind):
    """pyarrow orders a dictionary as its values first occur, and a column has only one order."""
    first = [_holding(kind, member) for member in "xy"] if "ordered=1" in str(kind) else []
    return pa.array(first + values, kind)[len(first) :]


@st.composite
def tables(draw):
    columns = [draw(_COLUMNS).field(name, draw(st.booleans())) for name in ("a", "b")]
    notes = draw(st.sampled_from([None, {"note": "é"}, {b"raw": b"\xff"}]))
    schema = pa.schema([field.with_metadata(notes or {}) for field, _ in columns], notes)
    batches = []
    for _ in range(draw(st.integers(0, 3))):
        rows = draw(st.integers(0, 11))
        arrays = [
            _array(draw(st.lists(values, min_size=rows, max_size=rows)), field.type)
            for field, values in columns
        ]
        start = draw(st.integers(0, rows))
        batch = pa.RecordBatch.from_arrays(arrays, schema=schema)
        batches.append(batch.slice(start, draw(st.integers(0, rows))))
    return pa.Table.from_batches(batches, schema)
