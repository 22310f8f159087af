"""An update keeps its columns' types, and the fields that it leaves out."""

import copy
from datetime import date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import awkzarr
from awkzarr import TypeMismatchError, expr, to_zarr, update_rows
from tests.support.exact import form, plain, scratch
from tests.support.stores import files
from tests.support.ways import place

__all__ = ["place"]

NINE = datetime(2024, 3, 1, 9)
TOKYO = NINE.replace(tzinfo=ZoneInfo("Asia/Tokyo"))
LEVELS = pd.Series(pd.Categorical(["low"] * 2, ["low", "high"], ordered=True))
PRICES = pa.array([Decimal("1.00")] * 2, pa.decimal128(4, 2))


def rows(ds):
    assert ak.validity_error(ds.read()) == ""
    return ds.read().to_list()


@pytest.mark.parametrize(
    "data",
    [
        pd.DataFrame({"id": ["c", "a"], "label": [3, 1]}),
        pd.DataFrame({"label": [3, 1]}),
        pa.table({"label": [3, 1]}),
        {"label": [3, 1]},
        {"label": pd.Series([3, 1])},
        [{"label": 3}, {"label": 1}],
    ],
)
@pytest.mark.parametrize("where", ["id in ['c', 'a']", lambda e: e.id != "b"])
def test_values_for_each_row_are_refused_with_a_filter(store, data, where):
    ds = to_zarr({"id": ["a", "b", "c"], "label": [0, 0, 0]}, store)
    before = files(store)
    with pytest.raises(TypeError, match="rows="):
        update_rows(ds, data, where=where)
    assert files(store) == before


def test_a_selection_chooses_the_rows_in_its_order(store):
    ds = to_zarr({"id": ["a", "b", "c"], "label": [0, 0, 0]}, store)
    some = ds.select(rows=[2, 1, 0], where="id != 'b'")
    assert update_rows(ds, {"label": [3, 1]}, rows=some).read().label.to_list() == [1, 0, 3]
    assert awkzarr.delete_rows(store, rows=some).read().id.to_list() == ["b"]


@pytest.mark.parametrize("wrap", [lambda s: {"label": s}, lambda s: s.to_frame("label")])
def test_a_series_goes_to_the_rows_that_its_index_names(store, wrap):
    ds = to_zarr(pd.DataFrame({"label": 0}, pd.Index(["a", "b", "c"], name="id")), store)
    labels = pd.Series([3, 1], pd.Index(["c", "a"], name="id"))
    assert update_rows(ds, wrap(labels), rows=[0, 2]).read().label.to_list() == [1, 0, 3]


def test_an_index_that_could_number_the_rows_in_two_ways_is_refused(store):
    ds = to_zarr({"k": [1, 2, 3], "v": [30.0, 10.0, 20.0]}, store)
    frame, mixed = ds.to_pandas(), ds.select(rows=[1, 2, 0])
    for data, chosen in (
        (frame, frame.sort_values("v").index),
        (frame.loc[[0, 1]], [1, 0]),
        (mixed.to_pandas().sort_values("k"), mixed),
    ):
        with pytest.raises(ValueError, match="row numbers or places"):
            update_rows(ds, data, rows=chosen)


def test_a_sorted_frame_goes_back_to_its_rows(store):
    ds = to_zarr({"k": [1, 2, 3, 4], "v": [30.0, 20.0, 40.0, 10.0]}, store)
    frame, some = ds.to_pandas().sort_values("v"), ds.select(where="k > 1")
    assert rows(update_rows(ds, frame, rows=frame.index)) == rows(ds)
    for data in (some.to_pandas().sort_values("v"), frame[frame.k > 1]):
        assert rows(update_rows(store, data, rows=some)) == rows(ds)


@pytest.mark.parametrize("make", [list, pd.DataFrame, pa.Table.from_pylist, ak.Array])
def test_a_dotted_column_of_a_table_means_what_that_key_does(store, make):
    ds = to_zarr([{"met": {"pt": 1.0, "phi": 2.0}, "n": 1}], store)
    data = make([{"met.pt": 7.0, "n": 2, "met.sum": 3, "new.name": 4}])
    assert rows(update_rows(ds, data, rows=[0], evolve=True)) == [
        {"met": {"pt": 7.0, "phi": 2.0, "sum": 3}, "n": 2, "new.name": 4}
    ]


def test_a_dotted_key_that_a_row_leaves_out_keeps_its_value(store):
    ds = to_zarr({"met": {"pt": np.float32([1, 2])}, "n": [1, 2]}, store)
    found = update_rows(ds, [{"met.pt": 0.1}, {"n": 5}], rows=[0, 1])
    assert rows(found) == [{"met": {"pt": np.float32(0.1)}, "n": 1}, {"met": {"pt": 2}, "n": 5}]


def test_a_filter_can_empty_lists(store):
    ds = to_zarr([{"m": [{"x": 1}]}, {"m": [{"x": 2}]}], store)
    found = update_rows(ds, {"m": []}, where="any(m.x > 1)")
    assert (rows(found), found.type) == ([{"m": [{"x": 1}]}, {"m": []}], ds.type)


@pytest.mark.parametrize(
    ("column", "inexact", "exact", "expected"),
    [
        ([Decimal("1234567.123456789012345678")], "x / 2", "x * 0.5", "617283.561728394506172839"),
        ([1700000000123456789], "x + 1e9", "x + 10**9", 1700000001123456789),
    ],
)
def test_a_computed_float_never_rounds_an_exact_column(store, column, inexact, exact, expected):
    ds = to_zarr({"x": column}, store)
    with pytest.raises(TypeMismatchError, match="fewer digits than the column"):
        update_rows(ds, {"x": expr(inexact)}, rows=[0])
    assert rows(update_rows(ds, {"x": expr(exact)}, rows=[0])) == [{"x": expected}]


@pytest.mark.parametrize(
    ("data", "error", "words"),
    [
        ({"p": Decimal("19.99")}, TypeMismatchError, r"decimal\(3, 2\), which cannot hold 19.99"),
        ({"n": np.array([np.nan])}, TypeMismatchError, "pass None"),
        ({"t": "2024-05-05"}, TypeMismatchError, "pass a datetime"),
        ({"n": lambda e: e.n + 1}, TypeError, "no function"),
        ({"m.ptt": 1.0}, TypeMismatchError, r'Did you mean "m\.pt"'),
    ],
)
def test_a_refused_update_says_what_to_do(store, data, error, words):
    ds = to_zarr([{"p": Decimal("1.10"), "n": 1, "t": NINE, "m": {"pt": 1.0}}], store)
    with pytest.raises(error, match=words):
        update_rows(ds, data, rows=[0])


def test_a_function_sees_all_rows_unless_batches_are_meant(store):
    for first in (0, 3):
        ds = to_zarr({"n": np.arange(first, first + 3)}, store, mode="a")

    def is_last(e):
        return e.n == ak.max(e.n)

    assert update_rows(ds, {"n": -1}, where=is_last).read().n.to_list() == [0, 1, 2, 3, 4, -1]
    found = awkzarr.delete_rows(store, where=is_last, batch_size=2)
    assert found.read().n.to_list() == [0, 2, -1]


def test_expressions_see_the_old_rows(store):
    muons = ak.values_astype(ak.Array([[{"pt": 1, "q": 1}] * 2, [], [{"pt": 3, "q": 1}]]), "f4")
    ds = to_zarr({"a": np.int8([1, 2, 3]), "b": np.int8([4, 5, 6]), "mu": muons}, store)
    new = {"a": expr("b * k", k=2), "b": expr("a"), "mu.pt": expr("mu.pt / 3"), "mu.q": expr("a")}
    found = update_rows(ds, new, rows=[2, 0])
    assert found.type == ds.type
    assert rows(found) == [
        {"a": 8, "b": 1, "mu": [{"pt": float(np.float32(1 / 3)), "q": 1}] * 2},
        {"a": 2, "b": 5, "mu": []},
        {"a": 12, "b": 3, "mu": [{"pt": 1, "q": 3}]},
    ]
    with pytest.raises(TypeMismatchError, match="int8, which cannot hold 800"):
        update_rows(found, {"a": expr("a * 100")}, where="a > 2")


def test_rows_that_are_no_records_take_scalars_and_expressions(store):
    ds = update_rows(to_zarr(np.int16([1, 2, 3]), store), expr("col() * 10"), where="col() > 1")
    found = update_rows(ds, 7, rows=[0]).to_numpy()
    np.testing.assert_array_equal(found, np.int16([7, 20, 30]), strict=True)


@pytest.mark.parametrize("column", [[1.5, 2.5], PRICES, [NINE, NINE]])
def test_text_for_other_values_advises_an_expression(store, column):
    with pytest.raises(TypeMismatchError, match=r"awkzarr\.expr") as caught:
        update_rows(to_zarr({"w": column}, store), {"w": "w * 2"}, rows=[0])
    assert "evolve" not in str(caught.value)


@pytest.mark.parametrize(
    "hand_over",
    [list, tuple, iter, lambda v: np.array(v, object), pd.Series],
    ids=["list", "tuple", "iterator", "objects", "Series"],
)
def test_each_row_keeps_the_fields_that_it_leaves_out(store, hand_over):
    ds = to_zarr([{"n": 1, "s": "a"}, {"n": 2, "s": "b"}, {"n": 3, "s": "c"}], store)
    found = update_rows(ds, hand_over([{"n": 10}, {"s": "Q"}, {}]), rows=[0, 1, 2])
    assert rows(found) == [{"n": 10, "s": "a"}, {"n": 2, "s": "Q"}, {"n": 3, "s": "c"}]
    assert found.type == ds.type


def test_none_is_a_value_and_not_a_field_left_out(store):
    ds = to_zarr([{"n": 1, "s": "a"}, {"n": 2, "s": "b"}], store)
    found = update_rows(ds, [{"n": None}, {"s": "Q"}], rows=[0, 1])
    assert rows(found) == [{"n": None, "s": "a"}, {"n": 2, "s": "Q"}]


def test_dicts_in_a_frame_keep_the_fields_that_they_leave_out(store):
    ds = to_zarr([{"r": {"a": 1, "b": 2}}] * 2, store)
    found = update_rows(ds, pd.DataFrame({"r": [{"a": 7}, {"b": 8}]}), rows=[0, 1])
    assert rows(found) == [{"r": {"a": 7, "b": 2}}, {"r": {"a": 1, "b": 8}}]


_numbers = st.integers(0, 9)
_points = st.fixed_dictionaries({"x": _numbers, "y": _numbers})
_rows = st.fixed_dictionaries(
    {"n": _numbers, "r": _points | st.none(), "hits": st.lists(_points | st.none(), max_size=3)}
)


@st.composite
def _changes(draw, old, new):
    """Some fields of `new`, and what becomes of `old` by them."""
    if isinstance(old, dict) and isinstance(new, dict):
        names = draw(st.sets(st.sampled_from(sorted(new))))
        both = {name: draw(_changes(old[name], new[name])) for name in sorted(names)}
        return {k: v[0] for k, v in both.items()}, old | {k: v[1] for k, v in both.items()}
    if isinstance(old, list) and len(old) == len(new):
        both = [draw(_changes(*pair)) for pair in zip(old, new, strict=True)]
        return [one[0] for one in both], [one[1] for one in both]
    return new, new


@given(st.lists(st.tuples(_rows, _rows), min_size=1, max_size=5), st.data())
def test_any_fields_at_any_depth_can_be_left_out(pairs, data):
    full = {"n": 0, "r": {"x": 0, "y": 0}, "hits": [{"x": 0, "y": 0}]}
    changes, expected = zip(*(data.draw(_changes(*pair)) for pair in pairs), strict=True)
    before = copy.deepcopy(changes)
    with scratch() as store:
        ds = to_zarr([full, *(old for old, _ in reversed(pairs))], store)
        found = update_rows(ds, list(changes), rows=range(len(pairs), 0, -1))
        assert rows(found) == [full, *reversed(expected)]
    assert changes == before


@pytest.mark.parametrize(
    "data",
    [
        {"r.a": [7, 8]},
        {"r.a": 7},
        {("r", "a"): [7, 8]},
        {"r": {"a": [7, 8]}},
        [{"r": {"a": 7}}, {"r": {"a": 8}}],
        [{"r": {"a": 7, "b": 1}}, {"r": {"a": 8}}],
        {"l.a": [[7], [8]]},
    ],
)
def test_one_field_cannot_replace_none(store, data):
    record = {"a": 1, "b": 2}
    ds = to_zarr([{"r": record, "l": [record]}, {"r": None, "l": [None]}], store)
    with pytest.raises(ValueError, match="replaces None, so it needs all of its fields"):
        update_rows(ds, data, rows=[0, 1])


def test_none_stays_where_no_value_is_lost(store):
    record = {"a": 1, "b": 2}
    ds = to_zarr([{"r": record, "l": [record]}, {"r": None, "l": None}], store)
    ds = update_rows(ds, {"r.a": expr("r.a * 5"), "l.b": 0}, rows=[0, 1])
    assert rows(ds) == [{"r": {"a": 5, "b": 2}, "l": [{"a": 1, "b": 0}]}, {"r": None, "l": None}]
    assert rows(update_rows(ds, {"r.a": 3, "r.b": 4}, rows=[1]))[1]["r"] == {"a": 3, "b": 4}


@pytest.mark.parametrize("key", ["m.iso", ("m", "iso")])
def test_a_new_dotted_name_goes_inside_its_records(store, key):
    ds = to_zarr([{"m": [{"pt": 1}], "n": 0}, {"m": [{"pt": 2}], "n": 1}], store)
    with pytest.raises(TypeMismatchError, match=r'"m\.iso".* is new'):
        update_rows(ds, {key: [[0.5]]}, rows=[1])
    assert rows(update_rows(ds, {key: [[0.5]]}, rows=[1], evolve=True)) == [
        {"m": [{"pt": 1, "iso": None}], "n": 0},
        {"m": [{"pt": 2, "iso": 0.5}], "n": 1},
    ]


def test_no_field_is_added_inside_another_type(store):
    ds = to_zarr({"span": pd.interval_range(0, 2)}, store)
    with pytest.raises(ValueError, match="store its type"):
        update_rows(ds, {"span.middle": 0.5}, rows=[0], evolve=True)


def test_a_column_cannot_be_given_twice(store):
    ds = to_zarr([{"r": {"a": 1, "b": 2}}], store)
    for data in ({"r.a": 1, ("r", "a"): 2}, {"r": [{"a": 1, "b": 1}], "r.a": 2}):
        with pytest.raises(ValueError, match="given twice"):
            update_rows(ds, data, rows=[0])


@pytest.mark.parametrize(
    "data",
    [
        {"u.a": [7, 8]},
        {"u": [{"a": 7}, {"a": 8}]},
        {"u.a": expr("u.a + 6")},
        {"u": ak.Array([{"a": 7}, {"a": 8}])},
    ],
)
@pytest.mark.parametrize("extra", [[], [None], ["text"]])
def test_a_row_stays_in_its_member_of_a_union(store, data, extra):
    union = ak.concatenate([[{"a": 1}], [{"a": 2, "c": 3}], *([one] for one in extra)])
    ds = to_zarr({"u": union}, store)
    found = update_rows(ds, data, rows=[0, 1])
    assert found.read().u.to_list() == [{"a": 7}, {"a": 8, "c": 3}, *extra]
    assert found.type == ds.type


def test_a_field_of_one_member_is_computed_for_that_member(store):
    ds = to_zarr({"u": ak.concatenate([[{"a": 1}], [{"a": 2, "c": 3}], ["text"]])}, store)
    found = update_rows(ds, {"u.c": expr("u.c * 2")}, rows=slice(None))
    assert (found.read().u.to_list(), found.type) == ([{"a": 1}, {"a": 2, "c": 6}, "text"], ds.type)
    moved = update_rows(found, {"u": [{"a": 5, "c": 6}, "word"]}, rows=[0, 1])
    assert moved.read().u.to_list() == [{"a": 5, "c": 6}, "word", "text"]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (np.float32([0.1, 0]), np.float64([0.5]), np.float32([0.1, 0.5])),
        (np.int8([1, 0]), [5.0], np.int8([1, 5])),
        (np.uint8([1, 0]), [255], np.uint8([1, 255])),
        (np.int8([1, 0]), [Decimal("5.0")], np.int8([1, 5])),
        (np.array([1, 0], "M8[s]"), [datetime(1970, 1, 2)], np.array([1, 86400], "M8[s]")),
        (np.array([1, 0], "m8[s]"), [timedelta(minutes=1)], np.array([1, 60], "m8[s]")),
        (PRICES, [Decimal("2.5")], ["1.00", "2.50"]),
        (PRICES, [3], ["1.00", "3.00"]),
        (LEVELS, ["high"], ["low", "high"]),
        (np.ones((2, 2), "i1"), [[3, 4]], [[1, 1], [3, 4]]),
    ],
)
def test_values_take_the_type_of_their_column(store, place, old, new, expected):
    ds = to_zarr(place.rows(old), store)
    found = update_rows(ds, place.rows(new), rows=[1])
    assert found.type == ds.type
    assert place.values(found).to_list() == ak.to_list(expected)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (np.int8([1, 0]), [5.0, np.nan], "int8, which cannot hold nan"),
        (np.int8([1, 0]), [0, 128], "cannot hold 128"),
        (np.uint8([1, 0]), [0, -1], "cannot hold -1"),
        (np.int64([1, 0]), [0, 0.5], "cannot hold 0.5"),
        (np.float32([1, 0]), np.float64([0, 0.7]), "cannot hold 0.7 exactly"),
        (np.float32([1, 0]), [0, 1e300], "cannot hold 1e"),
        (np.float64([1, 0]), [0, 1j], "cannot hold 1j"),
        (np.array([1, 0], "M8[s]"), [NINE, NINE.replace(microsecond=1)], "cannot hold"),
        (PRICES, [Decimal(1), Decimal("1.255")], "cannot hold 1.255"),
        (PRICES, [1, 100], "cannot hold 100"),
        (np.ones((2, 2), "i1"), [[1, 2], [3]], "cannot hold a length of 1"),
    ],
)
def test_what_a_column_cannot_hold_needs_evolve(store, place, old, new, words):
    ds, new = to_zarr(place.rows(old), store), place.rows(new)
    before = files(store)
    with pytest.raises(TypeMismatchError, match=f"{words}.*evolve=True"):
        update_rows(ds, new, rows=[0, 1])
    assert files(store) == before
    found = update_rows(ds, new, rows=[0, 1], evolve=True).read().to_list()
    if old is not PRICES:
        assert plain(found) == plain(new)


@pytest.mark.parametrize("evolve", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ([TOKYO] * 2, [NINE], "no zone"),
        ([NINE] * 2, [TOKYO], "no zone"),
        (PRICES, ["n/a"], "text"),
        (LEVELS, ["top"], "'top' has no place"),
    ],
)
def test_a_value_of_another_meaning_is_refused(store, place, evolve, old, new, words):
    ds = to_zarr(place.rows(old), store)
    with pytest.raises(TypeMismatchError, match=words):
        update_rows(ds, place.rows(new), rows=[0], evolve=evolve)


@pytest.mark.parametrize(
    "data",
    [
        {"x": 0.7, "l": [[0.7]], "r.v": 0.7},
        {"x": [0.7], "l": [[np.float64(0.7)]], "r": {"v": (v for v in [0.7])}},
        [{"x": 0.7, "l": [0.7], "r": {"v": 0.7}}],
        '[{"x": 0.7, "l": [0.7], "r": {"v": 0.7}}]',
        {"x": Decimal("0.7"), "l": expr("l * 7 / 1"), "r.v": expr("n / 10", n=7)},
    ],
)
def test_a_float_column_rounds_pythons_numbers(store, data):
    x = np.float32([0.1, 0.1])
    ds = to_zarr({"x": x, "l": ak.unflatten(x, [1, 1]), "r": {"v": x}}, store)
    found = update_rows(ds, data, rows=[1])
    assert found.type == ds.type
    assert len(found.select(where="x == 0.1")) == 1
    assert len(found.select(where="x == 0.7 and l[0] == 0.7 and r.v == 0.7")) == 1


@pytest.mark.parametrize("value", [0.1, "0.10", Decimal("0.1"), expr("price / 10")])
def test_a_decimal_column_takes_the_digits_that_were_written(store, value):
    found = update_rows(to_zarr({"price": PRICES}, store), {"price": value}, rows=[0]).to_arrow()
    assert found["price"] == pa.chunked_array([[Decimal("0.1"), 1]], PRICES.type)


def test_an_order_grows_only_with_evolve(store):
    ds = to_zarr({"g": LEVELS}, store)
    new = {"g": pd.Series(pd.Categorical(["mid"], ["low", "mid", "high"], ordered=True))}
    with pytest.raises(TypeMismatchError, match="'mid' has no place"):
        update_rows(ds, new, rows=[0])
    found = update_rows(ds, new, rows=[0], evolve=True).to_pandas().g
    assert (found.tolist(), found.min()) == (["mid", "low"], "low")


@pytest.mark.heavy
def test_a_polars_enum_takes_only_its_members(store):
    pl = pytest.importorskip("polars")
    ds = to_zarr(pl.DataFrame({"e": pl.Series(["a", "a"], dtype=pl.Enum(["a", "b"]))}), store)
    with pytest.raises(TypeMismatchError, match="'z' has no place"):
        update_rows(ds, {"e": "z"}, rows=[0])
    assert pl.DataFrame(update_rows(ds, {"e": "b"}, rows=[0]))["e"].to_list() == ["b", "a"]


def test_arrows_types_outlive_an_update_with_pythons_values(store):
    columns = {
        "day": pa.array([date(2024, 1, 1)] * 2, pa.date64()),
        "map": pa.array([[("k", 1)]] * 2, pa.map_(pa.string(), pa.int8())),
        "hash": pa.array([b"ab"] * 2, pa.binary(2)),
        "kind": pa.array(["x"] * 2).dictionary_encode(),
    }
    ds = to_zarr(table := pa.table(columns), store)
    new = {"day": date(2025, 2, 3), "map": [[{"key": "j", "value": 2}]], "hash": b"cd", "kind": "y"}
    found = update_rows(ds, new, rows=[0]).to_arrow()
    assert found.to_pylist()[0] == new | {"map": [("j", 2)]}
    assert found.schema.types[:3] == table.schema.types[:3]


def test_nullable_data_without_a_null_leaves_a_column_required(store):
    ds = to_zarr({"n": np.int16([1, 2]), "s": ["a", "b"]}, store)
    found = update_rows(ds, pa.table({"n": [5], "s": ["c"]}), rows=[1])
    assert (found.type, rows(found)[1]) == (ds.type, {"n": 5, "s": "c"})


def test_a_masked_value_is_not_held_against_the_column(store):
    ds = to_zarr({"n": np.int8([1, 2])}, store)
    found = update_rows(ds, {"n": np.ma.masked_invalid([np.nan, 5.0])}, rows=[0, 1]).read().n
    assert (found.to_list(), found.layout.content.dtype) == ([None, 5], np.int8)


@pytest.mark.parametrize(
    "call",
    [
        lambda ds: awkzarr.delete_rows(ds, where="n > 99"),
        lambda ds: update_rows(ds, {"n": expr("n + 1")}, where="n > 99"),
        lambda ds: update_rows(ds, {"n": 1}, rows=[]),
    ],
)
def test_undoing_an_edit_of_no_rows_undoes_nothing_else(store, call):
    ds = awkzarr.delete_rows(to_zarr({"n": [1, 2, 3]}, store), rows=[0])
    assert call(ds).version == ds.version + 1
    found = awkzarr.restore(store, -2).read()
    assert (found.n.to_list(), form(found)) == ([2, 3], form(ds.read()))
