"""Logical types in appends, Writers, committed parts and `open([...])`."""

import itertools
import zipfile
from datetime import UTC, datetime, time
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
from awkzarr import TypeMismatchError
from tests.support.exact import assert_exact, scratch
from tests.support.paths import TESTS
from tests.support.stores import files
from tests.support.ways import by_appends, by_writer, each_way, each_write, place

__all__ = ["place"]

NINE = datetime(2024, 3, 1, 9)
TOKYO = NINE.replace(tzinfo=ZoneInfo("Asia/Tokyo"))
FINE = pd.Timestamp("2024-03-01 12:00:00.000000007")
LEVELS = ["low", "medium", "high"]


def ordered(values, order):
    return pd.Series(pd.Categorical(values, list(order), ordered=True))


@each_way
@pytest.mark.parametrize("evolve", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ([TOKYO], [NINE], "have no zone"),
        ([NINE], [TOKYO], "have no zone"),
        ([Decimal("1.5")], ["n/a"], "decimals"),
        (["n/a"], [Decimal("1.5")], "decimals"),
        (pa.array([time(9)]), [NINE], "times of day"),
        (ordered(["a"], "ab"), ordered(["a"], "ba"), "different orders"),
        (ordered(["a"], "ab"), ordered(["a"], "ac"), "Neither order"),
        ([datetime(9999, 1, 1)], [FINE], "so far off"),
        ([FINE], [datetime(9999, 1, 1)], "so far off"),
    ],
)
def test_values_of_another_meaning_are_refused(store, join, place, evolve, old, new, words):
    batches = [place.rows(old), place.rows(new)]
    # With `evolve`, a union's member is no less the same member.
    with pytest.raises(TypeMismatchError, match=words):
        join(store, batches, evolve=evolve)


def test_a_refused_append_changes_nothing(store):
    awkzarr.to_zarr(pa.table({"price": [Decimal("1.5")]}), store)
    before = files(store)
    with pytest.raises(TypeMismatchError, match="decimals"):
        awkzarr.to_zarr(pa.table({"price": pa.array([None], pa.string())}), store, mode="a")
    assert files(store) == before


@each_way
def test_another_zone_keeps_its_instants(store, join):
    ds = join(store, [{"t": [TOKYO]}, {"t": [NINE.replace(tzinfo=UTC)]}, {"t": [None]}])
    found = ds.to_arrow()["t"]
    assert (found.type.tz, found.to_pylist()) == (
        "Asia/Tokyo",
        [TOKYO, NINE.replace(tzinfo=UTC), None],
    )


@each_way
@pytest.mark.parametrize("make", [list, pd.Series, lambda v: np.array([v[0].to_numpy()])])
def test_nanoseconds_make_the_unit_finer(store, join, place, make):
    ds = join(store, [place.rows([NINE]), place.rows(make([FINE]))])
    expected = np.array([NINE, FINE.to_numpy()], "M8[ns]")
    np.testing.assert_array_equal(place.values(ds).data, expected, strict=True)


def test_the_unit_of_a_column_does_not_depend_on_its_neighbours(store):
    first = {"a": [NINE], "t": np.array([NINE], "M8[us]")}
    ds = by_appends(store, [first, {"a": [NINE], "t": np.array([FINE.to_numpy()])}])
    assert ds.to_pandas().t.tolist() == [NINE, FINE]
    assert (ds.read().a.layout.dtype, ds.read().t.layout.dtype) == ("M8[us]", "M8[ns]")


@pytest.mark.parametrize("join", [by_appends, by_writer])
def test_times_take_the_unit_of_their_column_if_none_changes(store, join):
    first = np.array(["9999-01-01"], "M8[s]")
    ds = join(store, [first, [NINE], pd.Series([NINE], dtype="M8[ns]"), [pd.NaT]])
    expected = np.array([first[0], NINE, NINE, "NaT"], "M8[s]")
    np.testing.assert_array_equal(ds.to_numpy(), expected, strict=True)


@pytest.mark.parametrize("kind", ["M8", "m8"])
def test_parts_in_a_coarser_unit_are_read_in_every_way(store, kind):
    seconds, millis = np.arange(50_000).astype(f"{kind}[s]"), np.array([1, "NaT"], f"{kind}[ms]")
    constant = np.full(3, 7, f"{kind}[s]")
    ds = by_appends(store, [{"t": one} for one in (seconds, constant, millis)])
    expected = np.concatenate([seconds, constant, millis])
    for one in (ds, awkzarr.compact(ds)):
        np.testing.assert_array_equal(one["t"].to_numpy(), expected, strict=True)
        np.testing.assert_array_equal(one[::-7, "t"].to_numpy(), expected[::-7], strict=True)
        np.testing.assert_array_equal(one.read(virtual=True).t.to_numpy(), expected, strict=True)
        assert len(one.select(where=awkzarr.expr("t >= cut", cut=seconds[-3]))) == 3
        assert one.describe()["t"].max == seconds[-1]
        assert one.verify().rows == len(expected)


@each_way
def test_an_order_takes_the_members_of_another(store, join, place):
    batches = [ordered(["high"], ["low", "high"]), ordered(["medium", "low"], LEVELS)]
    ds = join(store, [place.rows(one) for one in batches])
    assert place.values(ds).to_list() == ["high", "medium", "low"]
    for rows in (None, [0], []):
        assert place.values(ds.select(rows=rows)).content.to_list() == LEVELS


def test_an_order_keeps_the_members_that_no_row_has(store):
    ds = awkzarr.to_zarr({"g": ordered(LEVELS, LEVELS)}, store)
    ds = awkzarr.vacuum(awkzarr.compact(awkzarr.delete_rows(ds, rows=[0])))
    for new in (ordered(["low"], ["low"]), ["low"], pd.Series(["low"], dtype="category")):
        ds = awkzarr.to_zarr({"g": new}, store, mode="a")
    found = ds.to_pandas().g
    assert found.tolist() == ["medium", "high", "low", "low", "low"]
    assert (found.max(), found.cat.categories.tolist()) == ("high", LEVELS)
    empty = awkzarr.compact(awkzarr.delete_rows(ds, rows=slice(None)))
    assert empty.to_pandas().g.cat.categories.tolist() == LEVELS


def test_a_plain_value_needs_a_place_in_the_order(store):
    with pytest.raises(TypeMismatchError, match="'low' < 'medium' < 'high', in which 'top'"):
        by_appends(store, [{"g": ordered(["low"], LEVELS)}, {"g": ["high", "top"]}])


def test_an_ordered_categorical_comes_back_exactly(store):
    array = awkzarr.to_zarr(ordered(["high", None], LEVELS), store.with_name("first")).read()
    assert array.layout.parameters == {"__array__": "categorical", "awkzarr.arrow": "ordered"}
    assert_exact(awkzarr.to_zarr(array, store).read(), array)
    assert awkzarr.open(store).form.to_dict() == array.layout.form.to_dict()


def test_ordered_intervals_and_numbers_merge(store):
    bins = pd.cut(pd.Series([5, 1]), [0, 2, 4, 6])
    first = pd.DataFrame({"bin": bins.cat.remove_unused_categories(), "n": ordered([1, 3], [3, 1])})
    second = pd.DataFrame({"bin": bins, "n": ordered([1, 2.5], [3, 2.5, 1])})
    found = by_appends(store, [first, second]).to_pandas()
    assert (found.n.tolist(), found.n.cat.categories.tolist()) == ([1, 3, 1, 2.5], [3, 2.5, 1])
    assert found.bin.tolist() == bins.tolist() * 2
    assert found.bin.cat.categories.tolist() == bins.cat.categories.tolist()


orders = st.lists(st.sampled_from("abcde"), min_size=1, unique=True)


@given(orders, orders)
def test_two_orders_merge_if_exactly_one_order_follows_from_both(a, b):
    following = [
        list(order)
        for order in itertools.permutations(sorted({*a, *b}))
        if all([x for x in order if x in one] == one for one in (a, b))
    ]
    with scratch() as store:
        batches = [ordered(one, one) for one in (a, b)]
        if len(following) != 1:
            with pytest.raises(TypeMismatchError, match="order"):
                by_appends(store, batches)
        else:
            found = by_appends(store, batches).read().layout
            assert (found.to_list(), [found.content.to_list()]) == (a + b, following)


@pytest.mark.parametrize("join", [by_appends, by_writer])
def test_values_and_categories_take_the_kind_of_their_column(tmp_path, join):
    categories = pd.Series(["b", None, "a"], dtype="category")
    plain = join(tmp_path / "plain", [["c"], categories]).read().layout
    assert (plain.to_list(), plain.parameter("__array__")) == (["c", "b", None, "a"], None)
    coded = join(tmp_path / "coded", [categories, ["c", "a"]]).read().layout
    assert (coded.to_list(), coded.content.to_list()) == (["b", None, "a", "c", "a"], list("abc"))


@each_way
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("array", "values"),
    [
        (np.array(["a"]), ["longer"]),
        (np.array(["a"], np.dtypes.StringDType()), ["b"]),
        (np.array([1], ">i8"), [2]),
        (np.array([(1, 2)], np.dtype([("a", "u1"), ("b", "i8")], align=True)), [{"a": 3, "b": 4}]),
    ],
)
def test_what_a_dtype_says_never_blocks_a_join(store, join, step, array, values):
    ds = join(store, [array, values][::step])
    expected = [array.tolist(), [tuple(v.values()) if type(v) is dict else v for v in values]]
    assert ds.to_numpy().tolist() == [row for rows in expected[::step] for row in rows]


def test_integers_join_decimals(store):
    ds = by_appends(store, [{"p": [Decimal("1.50")]}, {"p": [2]}, {"p": [1234]}])
    assert ds.to_arrow()["p"] == pa.chunked_array([[Decimal("1.5"), 2, 1234]], pa.decimal128(6, 2))


@pytest.fixture
def old_orders(store):
    """Release 1.1 wrote `g` as low, medium, high; deleted low; compacted; and appended low."""
    with zipfile.ZipFile(TESTS / "data" / "orders-1.1.zip") as archive:
        archive.extractall(store)
    return store


@pytest.mark.parametrize(
    "change",
    [
        awkzarr.open,
        awkzarr.compact,
        lambda store: awkzarr.to_zarr(awkzarr.open(store).select(rows=[]), store, mode="a"),
        lambda store: awkzarr.update_rows(store, {"g": "medium"}, rows=[0]),
        lambda store: awkzarr.add_fields(store, {"n": 1}),
        lambda store: awkzarr.compact(awkzarr.delete_rows(store, rows=[])),
    ],
)
def test_an_order_from_release_1_1_is_read_from_all_parts(old_orders, change):
    change(old_orders)
    ds = awkzarr.open(old_orders)
    assert ds["g"].read().to_list() == ["medium", "high", "low"]
    assert ds.select(rows=[0]).to_pandas().g.cat.categories.tolist() == LEVELS
    with pytest.raises(TypeMismatchError, match="different orders"):
        awkzarr.to_zarr({"g": ordered(["low"], LEVELS[::-1])}, old_orders, mode="a", evolve=True)


def test_an_order_from_release_1_1_outlives_its_rows(old_orders):
    ds = awkzarr.compact(awkzarr.delete_rows(old_orders, rows=slice(None)))
    assert ds.to_pandas().g.cat.categories.tolist() == LEVELS


def test_attrs_state_no_type_of_a_new_dataset(store):
    features = ak.Array([{"geometry": {"type": "Point", "coordinates": [1.5, 2.5]}}])
    ds = awkzarr.to_zarr(features, store, attrs={"type": "FeatureCollection"})
    assert_exact(ds.read(), features)


def frame(index):
    return pd.DataFrame({"x": np.arange(len(index))}, index)


@each_write
@pytest.mark.parametrize(
    ("indexes", "kept"),
    [
        ([[1001, 2005]], True),
        ([range(1001, 1003)], True),
        ([range(1001, 3000, 1004), range(2), [7, 3]], True),
        ([range(5, 7), [9, 1], range(2)], True),
        ([range(2), range(2, 4)], False),
        ([range(2), [1001, 2005]], False),
    ],
)
def test_the_first_frame_decides_whether_an_unnamed_index_is_kept(store, join, indexes, kept):
    expected = pd.concat(map(frame, indexes), ignore_index=not kept)
    pd.testing.assert_frame_equal(join(store, list(map(frame, indexes))).to_pandas(), expected)
    more = join(store, [frame([8, 4]), frame(range(2))]).to_pandas()
    assert more.index[-4:].tolist() == ([8, 4, 0, 1] if kept else list(range(len(more)))[-4:])


def test_a_part_that_was_written_again_for_its_index_is_committed_once(store):
    parts = [awkzarr.write_part(frame(range(5, 7)), store)]
    awkzarr.commit(store, parts)
    with pytest.raises(awkzarr.ConflictError):
        awkzarr.commit(store, parts, mode="a")
    assert ak.from_zarr(store)["index"].to_list() == [5, 6]


@each_write
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("labels", [["a", "b"], [0.5, 1.5], [NINE, NINE.replace(hour=10)]])
def test_an_unnamed_index_joins_from_a_frame_and_from_arrow(store, join, order, labels):
    rows = pd.DataFrame({"x": [1, 2]}, labels)
    batches = [rows, pa.Table.from_pandas(rows)][::order]
    found = join(store, batches).to_pandas()
    assert (list(found.index), found.index.name) == (labels * 2, None)
    assert found.to_dict("list") == {"x": [1, 2, 1, 2]}


@each_write
def test_labels_that_are_no_integers_are_never_left_out(store, join):
    with pytest.raises(TypeMismatchError, match="index"):
        join(store, [pd.DataFrame({"x": [1]}), pd.DataFrame({"x": [2]}, ["b"])])


@each_write
def test_integers_and_plain_values_take_the_type_of_their_column(store, join):
    first = pd.DataFrame({"price": [Decimal("1.5")], "level": ordered(["low"], LEVELS)})
    found = join(store, [first, [{"price": 2, "level": "high"}]]).to_pandas()
    assert found["price"].tolist() == [Decimal("1.5"), Decimal(2)]
    pd.testing.assert_series_equal(found["level"], ordered(["low", "high"], LEVELS).rename("level"))


def wide(scale, *texts):
    return pa.array(map(Decimal, texts), pa.decimal128(38, scale))


@pytest.mark.heavy
@each_way
@pytest.mark.parametrize("order", [1, -1])
def test_decimals_of_38_digits_stay_within_what_polars_reads(store, join, order):
    pl = pytest.importorskip("polars")
    batches = [wide(1, "0.5", "-" + "9" * 36 + ".9"), wide(2, "0.25")][::order]
    found = pl.DataFrame(join(store, [pa.table({"x": one}) for one in batches]))["x"]
    assert found.dtype == pl.Decimal(38, 2)
    assert found.to_list() == [value for one in batches for value in one.to_pylist()]


@each_way
@pytest.mark.parametrize("order", [1, -1])
def test_a_decimal_that_leaves_no_room_for_a_larger_scale_is_refused(store, join, place, order):
    batches = [place.rows(wide(1, "1" + "0" * 36)), place.rows(wide(2, "0.25"))][::order]
    with pytest.raises(TypeMismatchError, match="numbers so large"):
        join(store, batches)


def test_a_message_calls_decimals_by_their_name(store):
    with pytest.raises(TypeMismatchError, match=r"has type decimal\(2, 1\), but"):
        by_appends(store, [[Decimal("1.5")], [2.5]])


def variable(values, **attrs):
    return pytest.importorskip("xarray").Dataset({"t": ("row", np.array(values), attrs)})


@each_way
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ({"scale_factor": 0.1}, {}, "Only the old rows have a scale_factor"),
        ({}, {"add_offset": 273}, "Only the new rows have a scale_factor"),
        ({"_FillValue": np.int16(-999)}, {"_FillValue": -9999}, "-9999 as a _FillValue"),
        ({}, {"missing_value": np.array([-1, -2])}, "-2 as a _FillValue"),
    ],
)
def test_numbers_that_were_decoded_otherwise_are_refused(store, join, old, new, words):
    with pytest.raises(TypeMismatchError, match=words):
        join(store, [variable([1], **old), variable([2], **new)])


@each_way
def test_a_fill_value_holds_for_rows_that_need_none(store, join):
    batches = [variable([-9.0], _FillValue=-9), variable([2.0], _FillValue=np.nan)]
    found = pytest.importorskip("xarray").decode_cf(join(store, batches).to_xarray())
    np.testing.assert_array_equal(found["t"], [np.nan, 2])


def test_an_update_writes_packed_numbers_as_they_are_read(store):
    ds = awkzarr.to_zarr(variable([1, 2], scale_factor=0.5, _FillValue=-9), store)
    ds = awkzarr.update_rows(ds, {"t": 8}, rows=[0])
    ds = awkzarr.update_rows(ds, {"t": awkzarr.expr("t + 2")}, rows=[1])
    found = ds.to_xarray()["t"]
    assert (found.values.tolist(), found.attrs) == ([8, 4], {"scale_factor": 0.5, "_FillValue": -9})
