"""Columns of typed values, and each library's own way to hold them. It uses nothing of awkzarr.

A column is an Arrow type and a list of Python values, which is the oracle.
"""

import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
from hypothesis import strategies as st

types = pa.types

#: The categories of every categorical. Their order is not that of the alphabet.
MEMBERS = ["low", "médium", "high", ""]
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_UNITS = st.sampled_from(list(_NANOSECONDS))
_ZONES = st.sampled_from(["UTC", "Asia/Tokyo", "Europe/Paris", "America/St_Johns"])

_LEAVES = st.one_of(
    st.sampled_from([pa.from_numpy_dtype(np.dtype(k + n)) for k in "iu" for n in "1248"]),
    st.sampled_from([pa.bool_(), pa.float32(), pa.float64()]),
    st.sampled_from([pa.string(), pa.binary()]),
    st.sampled_from([pa.decimal128(*digits) for digits in [(5, 2), (20, 0), (38, 18), (12, 12)]]),
    st.builds(pa.timestamp, _UNITS),
    st.builds(pa.timestamp, _UNITS, _ZONES),
    st.builds(pa.duration, _UNITS),
    st.sampled_from([pa.date32(), pa.time64("us")]),
    st.builds(pa.dictionary, st.just(pa.int32()), st.just(pa.string()), st.booleans()),
)


def _around(inner):
    return st.builds(pa.list_, inner) | st.builds(
        lambda a, b: pa.struct({"a": a, "b": b}), inner, _LEAVES
    )


TYPES = st.one_of(_LEAVES, _around(_LEAVES), _around(_around(_LEAVES)))


def _between(low, high):
    return st.sampled_from([low, high, 0]) | st.integers(low, high)


def _time(count, kind):
    if kind.unit == "ns":
        return pd.Timestamp(count, tz=kind.tz and ZoneInfo(kind.tz))
    naive = _EPOCH + count * _NANOSECONDS[kind.unit] // 1000 * _MICROSECOND
    return naive.replace(tzinfo=UTC).astimezone(ZoneInfo(kind.tz)) if kind.tz else naive


def _duration(count, kind):
    if kind.unit == "ns":
        return pd.Timedelta(count)
    return count * _NANOSECONDS[kind.unit] // 1000 * _MICROSECOND


def _present(kind, nones):
    if types.is_list(kind):
        return st.lists(values(kind.value_type, nones), max_size=2)
    if types.is_struct(kind):
        return st.fixed_dictionaries({one.name: values(one.type, nones) for one in kind})
    if types.is_integer(kind):
        limits = np.iinfo(kind.to_pandas_dtype())
        return _between(int(limits.min), int(limits.max))
    if types.is_floating(kind):
        return st.floats(width=kind.bit_width)
    if types.is_decimal(kind):
        most = 10**kind.precision - 1
        return _between(-most, most).map(lambda n: Decimal(f"{n}e-{kind.scale}"))
    if types.is_timestamp(kind) or types.is_duration(kind):
        make = _time if types.is_timestamp(kind) else _duration
        # Nanoseconds reach from 1678 to 2261, and the other units here from 69 to 9892.
        low, high = (-(9 * 10**18), 9 * 10**18) if kind.unit == "ns" else (-6 * 10**19, 25 * 10**19)
        step = _NANOSECONDS[kind.unit]
        return _between(low // step, high // step).map(lambda count: make(count, kind))
    if types.is_dictionary(kind):
        return st.sampled_from(MEMBERS)
    return {
        pa.bool_(): st.booleans(),
        pa.string(): st.text(max_size=3) | st.just("a\0"),
        pa.binary(): st.binary(max_size=3),
        pa.date32(): st.dates(),
        pa.time64("us"): st.times().map(lambda one: one.replace(fold=0)),
    }[kind]


def values(kind, nones):
    """One value of a type. With `nones`, it and any value inside it may be None."""
    return st.one_of(_present(kind, nones), st.none()) if nones else _present(kind, nones)


def columns(kind, size=None):
    sizes = {"min_size": size or 1, "max_size": size or 3}
    return st.booleans().flatmap(lambda nones: st.lists(values(kind, nones), **sizes))


def in_arrow(kind, column):
    """`pa.array` would put a dictionary's members in the order in which they appear."""
    missing = pa.array([one is None for one in column], pa.bool_())
    if types.is_list(kind):
        items = in_arrow(kind.value_type, [item for one in column for item in one or ()])
        offsets = np.cumsum([0, *(len(one or ()) for one in column)], dtype=np.int32)
        return pa.ListArray.from_arrays(offsets, items, mask=missing)
    if types.is_struct(kind):
        fields = [in_arrow(f.type, [one and one[f.name] for one in column]) for f in kind]
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=missing)
    if types.is_dictionary(kind):
        codes = pa.array([one if one is None else MEMBERS.index(one) for one in column], pa.int32())
        return pa.DictionaryArray.from_arrays(codes, MEMBERS, ordered=kind.ordered)
    if types.is_timestamp(kind) or types.is_duration(kind):
        step = _NANOSECONDS[kind.unit]
        counts = [one if one is None else plain(one)[1] // step for one in column]
        return pa.array(counts, pa.int64()).view(kind)
    return pa.array(column, kind)


def in_objects(column):
    return np.fromiter(column, object, len(column))


def has_pandas_dtype(kind):
    tests = (types.is_integer, types.is_floating, types.is_boolean, types.is_dictionary)
    return any(test(kind) for test in (*tests, types.is_timestamp, types.is_duration))


def in_pandas(kind, column):
    """A Series in pandas' own dtype for the values, or else of objects."""
    if not has_pandas_dtype(kind):
        return pd.Series(in_objects(column), dtype=object)
    if types.is_dictionary(kind) or types.is_temporal(kind) or None not in column:
        return in_arrow(kind, column).to_pandas()
    numbers = np.array([0 if one is None else one for one in column], kind.to_pandas_dtype())
    masked = type(pd.array(numbers[:0]))
    return pd.Series(masked(numbers, np.array([one is None for one in column])))


def polars_dtype(kind):
    import polars as pl

    if types.is_list(kind):
        return pl.List(polars_dtype(kind.value_type))
    if types.is_struct(kind):
        return pl.Struct({one.name: polars_dtype(one.type) for one in kind})
    if types.is_dictionary(kind):
        return pl.Enum(MEMBERS) if kind.ordered else pl.Categorical()
    return pl.Series(pa.nulls(0, kind)).dtype


def in_polars(kind, column):
    import polars as pl

    return pl.Series("x", in_arrow(kind, column)).cast(polars_dtype(kind))


def plain(value, *, nan=math.nan):
    """Any library's value in a form that `==` compares exactly. `nan=None` makes a NaN None."""
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, dict):
        return {name: plain(one, nan=nan) for name, one in value.items()}
    if isinstance(getattr(value, "dtype", None), pd.DatetimeTZDtype):
        # pandas 2 can crash when it makes a Timestamp of a far time in a zone with summer time.
        utc = pd.DatetimeIndex(value).tz_convert(None).to_numpy()
        return [one and ("zoned", one[1]) for one in plain(utc)]
    if isinstance(value, list | np.ndarray | pd.api.extensions.ExtensionArray | pd.Series):
        return [plain(one, nan=nan) for one in value]
    if isinstance(value, np.datetime64 | np.timedelta64):
        if np.isnat(value) or (unit := np.datetime_data(value.dtype)[0]) == "D":
            return plain(value.item())
        name = "naive" if isinstance(value, np.datetime64) else "duration"
        return name, int(value.view("i8")) * _NANOSECONDS[unit]
    if isinstance(value, pd.Timestamp | pd.Timedelta):
        name, count = plain(value.to_numpy())
        return "zoned" if getattr(value, "tzinfo", None) else name, count
    if isinstance(value, datetime):
        since = value - _EPOCH.replace(tzinfo=value.tzinfo and UTC)
        return "zoned" if value.tzinfo else "naive", since // _MICROSECOND * 1000
    if isinstance(value, timedelta):
        return "duration", value // _MICROSECOND * 1000
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float):
        return None if value != value and nan is None else ("float", value.hex())
    assert isinstance(value, int | str | bytes | Decimal | date | time), value
    return type(value).__name__, value


def meaning(kind, *, widths, categories=True):
    """An Arrow type without its optionality, and perhaps without its widths or its categories."""
    options = {"widths": widths, "categories": categories}
    if types.is_list(kind) or types.is_large_list(kind):
        return [meaning(kind.value_type, **options)]
    if types.is_struct(kind):
        return {one.name: meaning(one.type, **options) for one in kind}
    if types.is_dictionary(kind):
        inside = meaning(kind.value_type, **options)
        return ("ordered" if kind.ordered else "categories", inside) if categories else inside
    name = str(kind).removeprefix("large_").removesuffix("_view")
    if widths:
        return name
    if types.is_timestamp(kind):
        return "timestamp", kind.tz
    for family in ("integer", "floating", "decimal", "duration", "time"):
        if getattr(types, f"is_{family}")(kind):
            return family
    return name


def as_far_as_stated(meant, column):
    """What Python's values tell of a `meaning`: nothing of a place where all of them are None."""
    present = [one for one in column if one is not None]
    if not present:
        return "null"
    if isinstance(meant, list):
        return [as_far_as_stated(meant[0], [item for one in present for item in one])]
    if isinstance(meant, dict):
        return {n: as_far_as_stated(meant[n], [one[n] for one in present]) for n in meant}
    return meant
