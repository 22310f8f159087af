"""A Python value gets one type and keeps its value, whatever holds it."""

import json
from collections import defaultdict, namedtuple
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import awkzarr
from awkzarr._adapters import python_values
from awkzarr._adapters.inputs import whole

Point = namedtuple("Point", "x y")
NOON = datetime(2024, 3, 1, 12)
FINE = pd.Timestamp("2024-03-01 12:00:00.000000007")


def _objects(values):
    return np.fromiter(values, object, len(values))


def _structured(values):
    array = np.empty(len(values), [("a", "O")])
    array["a"] = _objects(values)
    return array


#: Each makes data whose field "a" has some values.
HOLDERS = {
    "rows": lambda values: [{"a": one} for one in values],
    "generator": lambda values: ({"a": one} for one in values),
    "dict": lambda values: {"a": values},
    "dict of a generator": lambda values: {"a": iter(values)},
    "object array": lambda values: {"a": _objects(values)},
    "object array of rows": lambda values: _objects([{"a": one} for one in values]),
    "structured array": _structured,
    "frame": lambda values: pd.DataFrame({"a": pd.Series(_objects(values), dtype=object)}),
    "Series": lambda values: {"a": pd.Series(_objects(values), dtype=object)},
}
PLACES = {
    "alone": lambda values: values,
    "in lists": lambda values: [[one] for one in values],
    "in records": lambda values: [{"r": one} for one in values],
    "in an option": lambda values: [*values, None],
    "in a union": lambda values: [*values, "text"],
}
holders = pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
places = pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)


@holders
@places
@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([2**53 + 1, 0.5], "beside the integer 9007199254740993"),
        ([np.int64(2**53 + 1), 1j], "beside the integer 9007199254740993"),
        ([10**400, 0.5], r"beside the integer 1\.000e\+400"),
        ([2**63, -1], f"both -1 and {2**63}"),
        ([2**64], "too large"),
        ([timedelta.max], "292,000 years"),
        ([time(1, tzinfo=UTC)], "with a zone"),
        ([np.datetime64("9999-01-01"), np.datetime64(1, "ns")], "too far off"),
        ([Decimal("1.5"), "n/a"], "both Decimal and str"),
        ([time(1), NOON], "both time and datetime"),
        (["\ud800"], "not valid Unicode"),
    ],
)
def test_values_that_no_type_holds_exactly_are_refused(hold, place, values, words):
    with pytest.raises(ValueError, match=words):
        whole(hold(place(values)))


@holders
@places
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([2**63, 1], None),
        ([np.uint64(2**63 + 1), np.int8(1)], [2**63 + 1, 1]),
        ([2**60, 0.5], [2.0**60, 0.5]),
        ([{"a\0b": 1, "a": 2}], None),
        ([Point(1, 2), {"y": 4, "x": 3}], [{"x": 1, "y": 2}, {"x": 3, "y": 4}]),
        ([b"\xff", bytearray(b"y")], [b"\xff", b"y"]),
    ],
)
def test_values_come_back_exactly(store, hold, place, values, expected):
    found = awkzarr.to_zarr(hold(place(values)), store).read().a.to_list()
    assert repr(found) == repr(place(expected or values))


@places
def test_json_text_is_read_as_python_reads_it(store, place):
    rows = place([{"a\0b": 2**63}, {"a\0b": 1}])
    assert awkzarr.to_zarr(json.dumps(rows), store).read().to_list() == rows
    with pytest.raises(ValueError, match="beside the integer"):
        awkzarr.to_zarr({"a": json.dumps(place([2**53 + 1, 0.5]))}, store, mode="w")


def test_the_floats_of_json_text_keep_their_last_digit(store):
    floats = np.random.default_rng(0).random(100).tolist()
    assert awkzarr.to_zarr(json.dumps(floats), store).read().to_list() == floats
    with pytest.raises(ValueError, match="too large for a float"):
        awkzarr.to_zarr("[1e308, 1e400]", store, mode="w")


def test_an_empty_array_has_no_say_beside_an_arrow_column(store):
    rows = [{"a": pa.array([2**53 + 1])}, {"a": np.array([])}, {"a": [1]}]
    assert awkzarr.to_zarr(rows, store).read().a.to_list() == [[2**53 + 1], [], [1]]


def test_a_namedtuple_of_columns_keeps_their_names(store):
    assert awkzarr.to_zarr(Point([1], ["a"]), store).read().to_list() == [{"x": 1, "y": "a"}]


def test_a_defaultdict_is_not_filled(store):
    rows = [defaultdict(int, a=1), defaultdict(int, b=2)]
    found = awkzarr.to_zarr(rows, store).read().to_list()
    assert (found, rows) == ([{"a": 1, "b": None}, {"a": None, "b": 2}], [{"a": 1}, {"b": 2}])


TYPED = [
    (b"y", pa.large_binary()),
    (np.float32(0.5), pa.float32()),
    (np.int8(-128), pa.int8()),
    (2**63, pa.uint64()),
    (Decimal("-1.50"), pa.decimal128(3, 2)),
    (date(1, 1, 1), pa.date32()),
    (time(23, 59, 59, 999_999), pa.time64("us")),
    (FINE, pa.timestamp("ns")),
    (FINE.tz_localize("Asia/Tokyo"), pa.timestamp("ns", "Asia/Tokyo")),
    (
        datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Paris"), fold=1),
        pa.timestamp("us", "Europe/Paris"),
    ),
    (timedelta(-1, 0, 1), pa.duration("us")),
    (UUID(int=7), pa.uuid()),
    (pd.Period("2024-03", "M"), pa.array(pd.period_range("2024", periods=1, freq="M")).type),
    (pd.Interval(1, 2), pa.array(pd.interval_range(0, 1)).type),
    (pa.scalar(7, pa.uint16()), pa.uint16()),
]


def _in_arrow(value, kind):
    """Arrow's own conversion."""
    if isinstance(value, UUID):
        return pa.ExtensionArray.from_storage(kind, pa.array([value.bytes], kind.storage_type))
    is_pandas = isinstance(value, pd.Period | pd.Interval)
    return pa.array(pd.array([value])) if is_pandas else pa.array([value], kind)


@holders
@pytest.mark.parametrize(("value", "kind"), TYPED)
def test_a_value_has_the_type_that_arrow_has_for_it(store, hold, value, kind):
    found = awkzarr.to_zarr(hold([value, None]), store).to_arrow()["a"].combine_chunks()
    assert (found[:1], found.null_count) == (_in_arrow(value, kind), 1)
    inside = awkzarr.to_zarr(hold([[value]]), store, mode="w").to_arrow()["a"].combine_chunks()
    assert inside.values == _in_arrow(value, kind)


@pytest.mark.parametrize(("value", "kind"), TYPED)
def test_a_scalar_has_that_type_too(store, value, kind):
    ds = awkzarr.add_fields(awkzarr.to_zarr({"n": [1]}, store), {"a": value})
    assert ds.to_arrow()["a"].combine_chunks() == _in_arrow(value, kind)


@pytest.mark.parametrize("name", ["Europe/Paris", "dateutil/Europe/Paris"])
def test_a_zone_keeps_its_name_in_any_library(store, name):
    when = pd.Timestamp(NOON, tz=name)
    table = awkzarr.to_zarr({"list": [when], "series": pd.Series([when])}, store).to_arrow()
    assert [kind.tz for kind in table.schema.types] == ["Europe/Paris"] * 2


def test_periods_of_two_lengths_are_refused(store):
    with pytest.raises(awkzarr.TypeMismatchError, match="do not join"):
        awkzarr.to_zarr([pd.Period("2024-03", "M"), pd.Period("2024-03-05", "D")], store)


COLUMNS = [
    pd.Series([1000, 2000], dtype="m8[ns]"),
    pd.Series([1, 2], dtype="m8[s]"),
    pd.Series([FINE, FINE]).dt.tz_localize("Asia/Tokyo"),
    pd.Series(pd.Categorical(["low", "high"], ["low", "mid", "high"], ordered=True)),
    pd.Series(["b", "a"], dtype="category"),
    pd.Series([2**53 + 1, None], dtype="Int64"),
    pd.Series(pd.period_range("2024", periods=2, freq="M")),
]


@pytest.mark.parametrize("series", COLUMNS, ids=lambda series: str(series.dtype))
@pytest.mark.parametrize("make", [lambda one: one, lambda one: one.array, pd.Index, pa.array])
def test_a_column_is_as_in_a_frame_wherever_it_stands(store, series, make):
    def stored(data):
        return awkzarr.to_zarr(data, store, mode="w")

    expected = stored(series.to_frame("a")).to_arrow()["a"].combine_chunks()
    pd.testing.assert_series_equal(stored({"a": make(series)}).to_pandas().a, series.rename("a"))
    for hold in (list, iter):
        rows = [{"a": make(series[:1])}, {"a": make(series[:0])}, {"a": make(series[1:])}]
        found = stored(hold(rows)).to_arrow()["a"].combine_chunks()
        assert found.offsets.to_pylist() == [0, 1, 1, 2]
        pd.testing.assert_series_equal(found.values.to_pandas(), expected.to_pandas())
        assert found.values.to_pylist() == expected.to_pylist()


@pytest.mark.heavy
def test_a_polars_series_is_as_in_a_frame_wherever_it_stands(store):
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame(
        {
            "d": pl.Series([1000, 2001], dtype=pl.Duration("ns")),
            "e": pl.Series(["b", "a"], dtype=pl.Enum(["b", "z", "a"])),
            "n": pl.Series([1, None], dtype=pl.Int8),
        }
    )
    expected = awkzarr.to_zarr(frame, store).to_arrow()
    found = awkzarr.to_zarr(frame.to_dict(), store, mode="w").to_arrow()
    assert found.columns == expected.columns
    rows = (one.to_dict() for one in frame.iter_slices(1))
    found = awkzarr.to_zarr(rows, store, mode="w").to_arrow()
    inside = pl.DataFrame(found).select(pl.all().list.first())
    assert (inside.schema, inside.equals(frame)) == (frame.schema, True)


def test_arrows_scalars_keep_their_order(store):
    column = pa.array(pd.Categorical(["low", "high"], ["low", "mid", "high"], ordered=True))
    found = awkzarr.to_zarr([{"a": one} for one in column], store).to_pandas().a
    pd.testing.assert_series_equal(found, column.to_pandas().rename("a"))


def test_awkwards_rows_keep_their_logical_types(store):
    table = pa.table({"p": [Decimal("1.5"), Decimal("2.5")], "n": pa.array([1, 2], pa.int8())})
    array = awkzarr.to_zarr(table, store).read()
    found = awkzarr.to_zarr([array[1], array[0]], store, mode="w").to_arrow()
    assert found == table.take([1, 0])
    found = awkzarr.to_zarr([array.p[:1], [Decimal("0.25")], None], store, mode="w").to_arrow()
    assert found[0].to_pylist() == [[Decimal("1.5")], [Decimal("0.25")], None]


@pytest.mark.parametrize("wrap", [pa.array, ak.Array, lambda one: pd.Series(one, copy=False)])
def test_a_generator_may_fill_the_memory_of_a_column_again(store, wrap):
    def rows(memory):
        for n in range(2):
            memory[:] = n
            yield {"a": wrap(memory)}

    assert awkzarr.to_zarr(rows(np.zeros(1, "i2")), store).read().a.to_list() == [[0], [1]]


@holders
@pytest.mark.parametrize("shapes", [[(2, 3), (0, 3)], [(0, 3)], [(2, 3), (0, 2), (4,)]])
def test_ndarrays_have_the_layout_of_from_ndarrays(store, hold, shapes):
    cells = [np.ones(shape, "f4") for shape in shapes]
    expected = awkzarr.from_ndarrays(cells)
    assert awkzarr.to_zarr(hold(cells), store).read().a.layout.form == expected.layout.form
    inside = awkzarr.to_zarr(hold([[None, *cells]]), store, mode="w").read().a[0]
    assert [one.shape for one in awkzarr.to_ndarrays(inside)[1:]] == shapes


def test_an_empty_list_takes_the_shape_of_the_arrays_beside_it(store):
    rows = [{"a": np.ones((2, 3), "f4"), "b": [[1, 2]]}, {"a": [], "b": []}]
    kind = "2 * {a: var * 3 * float32, b: var * var * int64}"
    assert str(awkzarr.to_zarr(rows, store).type) == kind


_ORDINARY = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.just(0.5) | st.sampled_from(["", "é", "s"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.sampled_from("abc"), inner)
    ),
    max_leaves=8,
)


@given(st.lists(_ORDINARY, max_size=6))
def test_ordinary_rows_get_the_form_that_awkward_gives_them(rows):
    found, expected = whole(rows), ak.from_iter(rows)
    assert found.layout.form.to_dict() == expected.layout.form.to_dict()
    assert repr(found.to_list()) == repr(expected.to_list())


@given(st.lists(_ORDINARY | st.sampled_from([2**63, Decimal("0.5"), np.ones(1, "i2")]), max_size=7))
def test_a_long_generator_gives_what_a_list_gives(rows):
    def outcome(data):
        try:
            array = whole(data)
        except ValueError as error:
            return str(error)
        return array.layout.form.to_dict(), repr(array.to_list())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(python_values, "_ROWS_AT_ONCE", 2)
        assert outcome(iter(rows)) == outcome(rows)


@pytest.mark.parametrize("width", [1, 2, 5000])
def test_a_list_that_holds_itself_many_times_is_refused(store, width):
    row = []
    row += [row] * width
    with pytest.raises(ValueError, match="contains itself"):
        awkzarr.to_zarr([row], store)


@pytest.mark.parametrize("value", [Decimal(1), date.min, time(), pd.NaT, np.True_])
def test_one_value_is_no_column(store, value):
    with pytest.raises(TypeError, match='"a" holds one'):
        awkzarr.to_zarr({"a": value}, store)


def test_fill_values_take_patterns(store):
    rows = [{"m": [{"pt": 1.5, "phi": 0.5, "q": 1}]}, {"m": []}]
    ds = awkzarr.to_zarr(rows, store, fill_value={"m.p*": -1.0})
    assert ds["m"].to_numpy(pad=True)[1].tolist() == [(-1.0, -1.0, 0)]


def test_groups_are_refused_with_a_step_that_works(store):
    groups = pd.DataFrame({"k": [1, 1, 2], "x": [3, 4, 5]}).groupby("k")
    for data in (groups, groups["x"]):
        with pytest.raises(TypeError, match=r"groups\.agg\(list\)"):
            awkzarr.to_zarr(data, store)
    found = awkzarr.to_zarr(groups.agg(list), store).read().to_list()
    assert found == [{"k": 1, "x": [3, 4]}, {"k": 2, "x": [5]}]


@pytest.mark.heavy
def test_a_dask_array_is_refused_with_steps_that_work(store):
    da = pytest.importorskip("dask.array")
    import awkzarr.dask

    data = da.arange(12).reshape(4, 3).rechunk(2)
    with pytest.raises(TypeError, match=r"\.compute\(\).*to_delayed\(\)\.ravel\(\)"):
        awkzarr.to_zarr(data, store)
    awkzarr.dask.to_zarr(
        data.rechunk(dict.fromkeys(range(1, data.ndim), -1)).to_delayed().ravel(), store
    )
    assert awkzarr.from_zarr(store).to_list() == data.compute().tolist()
