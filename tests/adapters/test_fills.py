import datetime

import numpy as np
import pytest

from awkzarr._adapters.inputs import whole
from awkzarr._core.layout.fill_values import resolve_fill_values

EVENTS = [{"run": 1, "muons": [{"pt": 1.5, "tag": "a"}], "a.b": True}]
PAYLOAD = np.array(0x7F800001, "u4").view("f4")[()]


def resolve(data, fill_value=None):
    return resolve_fill_values(data, whole(data), fill_value)


def test_there_is_none_by_default():
    assert resolve(EVENTS) == {}


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        ("f4", PAYLOAD, PAYLOAD),
        ("f4", 0.1, np.float32(0.1)),
        (">f8", -0.0, np.float64(-0.0)),
        ("f8", 2**70, np.float64(2**70)),
        ("u8", 2**64 - 1, np.uint64(2**64 - 1)),
        ("i1", -1.0, np.int8(-1)),
        ("?", 1, np.True_),
        ("c8", complex(-0.0, np.inf), np.complex64(complex(-0.0, np.inf))),
        ("M8[s]", "NaT", np.datetime64("NaT", "s")),
        ("M8[s]", datetime.date(2020, 1, 2), np.datetime64("2020-01-02", "s")),
        ("m8[ms]", np.timedelta64(2, "s"), np.timedelta64(2000, "ms")),
        ("m8[ms]", 0, np.timedelta64(0, "ms")),
    ],
)
def test_a_scalar_takes_the_dtype_of_its_column(dtype, value, expected):
    fill = resolve(np.zeros(1, dtype), value)[()]
    assert (fill.dtype, fill.tobytes()) == (expected.dtype, expected.tobytes())


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [("U2", np.str_("é"), "é"), ("S2", "ab", b"ab"), ("V2", np.void(b"\xff\0"), b"\xff\0")],
)
def test_strings_are_plain(dtype, value, expected):
    fill = resolve(np.zeros(1, dtype), value)[()]
    assert (type(fill), fill) == (type(expected), expected)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("u1", 256),
        ("u8", -1),
        ("i8", 2**70),
        ("i4", 1.5),
        ("i4", np.nan),
        ("i4", "1"),
        ("i4", [1, 2]),
        ("i4", object()),
        ("i4", np.ma.masked),
        ("f4", 1e300),
        ("f8", 2**53 + 1),
        ("f8", 1j),
        ("?", 2),
        ("M8[D]", np.datetime64("2020-01-01T12")),
        ("M8[ns]", np.datetime64("9999-01-01")),
        ("M8[s]", 1.5),
        ("M8[s]", "soon"),
        ("U2", "abc"),
        ("U2", 0),
        ("S2", "é"),
        ("V2", b"a"),
    ],
)
def test_a_value_that_does_not_fit_names_its_column(dtype, value):
    with pytest.raises(ValueError, match=r'fill value for "outer\.x"'):
        resolve(np.zeros(1, [("outer", [("x", dtype)])]), value)


def test_a_mapping_names_columns_and_the_narrowest_key_wins():
    fills = resolve(EVENTS, {"muons.tag": "?", "muons": -1, "a.b": False})
    assert fills == {("muons", "pt"): -1.0, ("muons", "tag"): "?", ("a.b",): False}
    assert resolve(EVENTS, {"muons": {"pt": 0}}) == resolve(EVENTS, {("muons", "pt"): 0})


def test_an_unknown_column_gets_a_suggestion():
    with pytest.raises(KeyError, match=r'no column "muons\.ptt"\. Did you mean "muons\.pt"'):
        resolve(EVENTS, {"muons.ptt": 0})


def test_a_structured_scalar_or_a_tuple_is_taken_field_by_field():
    dtype = np.dtype([("m", "f4", (2,)), ("n", [("a", "u1"), ("s", "S4")])])
    value = (-1, (7, b"none"))
    expected = {("m",): -1, ("n", "a"): 7, ("n", "s"): b"none"}
    assert resolve(np.zeros(1, dtype), value) == expected
    assert resolve(np.zeros(1, dtype), np.array(value, dtype)[()]) == expected
    with pytest.raises(ValueError, match="has 1 items, but there are 2 fields"):
        resolve(np.zeros(1, dtype), (0,))
    with pytest.raises(ValueError, match="one fill value, not several"):
        resolve(np.zeros(1, dtype), np.array(([1, 2], (7, b"")), dtype))


def test_a_masked_array_brings_its_own_unless_told_otherwise():
    data = np.ma.MaskedArray(np.zeros(1, "i2,f4"), fill_value=(-1, -2))
    assert resolve(data) == {("f0",): -1, ("f1",): -2}
    assert resolve(data, {"f1": 5}) == {("f0",): -1, ("f1",): 5}


def test_the_shape_of_an_ndarray_is_not_padded():
    assert resolve([np.ones(1), np.ones((1, 1))], 0.5) == {("data",): 0.5}


def test_a_column_without_values_keeps_the_value_for_later():
    assert resolve([[], []], -1) == {(): -1}


def test_every_member_of_a_union_must_hold_the_value():
    assert resolve([1, [2]], -1) == {(): -1}
    with pytest.raises(ValueError, match="not a string"):
        resolve([1, "a"], -1)
