"""Expressions heed and keep the logical types of their columns, and find each column meant."""

import json
import tracemalloc

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr

import awkzarr
from awkzarr import FilterError
from awkzarr._cli import main
from tests.support.placing import PLACES, field_of, kept, placed

every_place = pytest.mark.parametrize("place", PLACES)
GRADES = ["low", "medium", "unused", "high"]


def ordered(*indices, members=GRADES):
    return pa.DictionaryArray.from_arrays(pa.array(indices, pa.int32()), members, ordered=True)


@every_place
@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("{g} < 'medium'", [0]),
        ("'unused' <= {g}", [2]),
        ("{g} > {h}", [2]),
        ("max({g}, {h}) == 'medium'", [0, 1]),
        ("min({g}, 'medium') < 'medium'", [0]),
        ("{g} in ['high', 'no such']", [2]),
        ("{g} != 'no such' and {g} == {plain}", [1]),
        ("{size} < 1", [0, 1]),
        ("{size} + 1 > 2", [0, 1]),
    ],
)
def test_categories_compare_by_their_order(store, place, where, expected):
    columns = {"g": ordered(0, 1, 3), "h": ordered(1, 1, 1), "plain": ["a", "medium", "b"]}
    ds, where = placed(store, place, where, size=ordered(0, 1, 2, members=[3, 2, 1]), **columns)
    assert kept(ds, place, where) == expected


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ("g < 'huge'", "no place in the order 'low' < 'medium'"),
        ("g < plain", "the other has not"),
        ("g < backwards", "the other has not"),
    ],
)
def test_what_has_no_place_in_the_order_is_refused(store, where, words):
    table = pa.table(
        {"g": ordered(0), "plain": ["a"], "backwards": ordered(0, members=GRADES[::-1])}
    )
    with pytest.raises(FilterError, match=words):
        awkzarr.to_zarr(table, store).read(where=where)


def test_an_order_that_only_one_member_of_a_union_has_is_not_used(store):
    awkzarr.to_zarr(pa.table({"g": ordered(3)}), store)
    graded = ak.with_name(awkzarr.from_zarr(store), "Graded").layout
    tags, index = ak.index.Index8([0, 1]), ak.index.Index64([0, 0])
    rows = ak.contents.UnionArray(tags, index, [graded, ak.to_layout([{"g": "low"}])])
    ds = awkzarr.to_zarr(ak.Array(rows), store, mode="w")
    assert len(ds.select(where="g in ['high', 'low']")) == 2
    with pytest.raises(FilterError, match="no one order"):
        ds.read(where="g < 'medium'")


def test_convert_filters_a_file_by_the_order(store, tmp_path):
    pq.write_table(pa.table({"g": ordered(0, 1, 2, 3)}), file := tmp_path / "grades.parquet")
    assert not main(["convert", str(file), str(store), "--where", "g <= 'medium'"])
    assert awkzarr.from_zarr(store).g.to_list() == ["low", "medium"]


def _from_pandas(values):
    return pa.Table.from_pandas(pd.DataFrame({"x": values}))["x"].combine_chunks()


COLUMNS = {
    "zone": lambda: pa.array([2, 1, None], pa.timestamp("ms", "Asia/Tokyo")),
    "time of day": lambda: pa.array([2, 1, None], pa.time64("us")),
    "date": lambda: pa.array([86_400_000, 0, None], pa.date64()),
    "decimal": lambda: pa.array([10, 9, None], pa.decimal128(7, 2)),
    "order": lambda: ordered(3, 1, None),
    "categories": lambda: pa.DictionaryArray.from_arrays([0, 2, None], ["z", "unused", "a"]),
    "period": lambda: _from_pandas(pd.PeriodIndex(["2024-03", "2023-01", None], freq="M")),
    "uuid": lambda: pa.array([b"b" * 16, b"a" * 16, None], pa.uuid()),
}


def _kind(kind):
    """An index may be wider."""
    return (kind.value_type, kind.ordered) if pa.types.is_dictionary(kind) else kind


@pytest.mark.parametrize("name", COLUMNS)
def test_a_bare_column_and_its_items_keep_their_type(store, name):
    x = COLUMNS[name]()
    awkzarr.to_zarr(pa.table({"x": x, "many": pa.ListArray.from_arrays([0, 2, 2, 3], x)}), store)
    fields = {"same": "x", "item": "many[1]", "least": "min(many)", "most": "max(many)"}
    found = awkzarr.add_fields(store, fields | {"all": "many"}).to_arrow()
    greater, lesser, _ = x.to_pylist()
    expected = [[greater, lesser, None], *([one, None, None] for one in (lesser, lesser, greater))]
    assert [found[one].to_pylist() for one in fields] == expected
    assert {_kind(found[one].type) for one in fields} == {_kind(x.type)}
    assert found["all"].to_pylist() == found["many"].to_pylist()
    assert _kind(found["all"].type.value_type) == _kind(x.type)
    if pa.types.is_dictionary(x.type):
        assert all(found[one].chunk(0).dictionary == x.dictionary for one in fields)


def test_a_tensor_and_a_geometry_keep_their_types(store):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12.0).reshape(2, 2, 3))
    marks = {"ARROW:extension:name": "geoarrow.wkb", "ARROW:extension:metadata": '{"crs":"X:1"}'}
    schema = pa.schema([("t", tensors.type), pa.field("g", pa.binary(), metadata=marks)])
    awkzarr.to_zarr(pa.table([tensors, [b"\1", None]], schema=schema), store)
    found = awkzarr.add_fields(store, {"u": "t", "h": "g", "first": "t[0]"}).to_arrow()
    assert found["u"].combine_chunks() == tensors
    assert found["first"] == pa.chunked_array([[0.0, 6.0]])
    assert found["h"].to_pylist() == [b"\1", None]
    assert found.field("h").metadata == found.field("g").metadata


def test_periods_compare_only_with_periods_of_their_length(store):
    months, days = (pd.period_range("2024-03", periods=2, freq=one) for one in "MD")
    ds = awkzarr.to_zarr(pd.DataFrame({"p": months, "q": months[::-1], "d": days}), store)
    assert len(ds.select(where="p < q")) == 1
    for where in "p < d", "p == 650", "p in [650]", "p + 1 > q":
        with pytest.raises(FilterError, match="does not work on period"):
            ds.read(where=where)
    found = awkzarr.add_fields(store, {"r": "p", "s": "max(p, q)"}).to_pandas()
    assert (list(found.r), list(found.s)) == (list(months), [months[1]] * 2)


@pytest.mark.parametrize("dims", [("row",), ("row", "level")])
def test_units_must_agree(store, dims):
    def variable(value, units):
        return dims, np.full([1] * len(dims), value), {"units": units}

    ds = awkzarr.to_zarr(xr.Dataset({"a": variable(1.0, "km"), "b": variable(500.0, "m")}), store)
    pattern = "any({})" if len(dims) > 1 else "{}"
    for where in "a > b", "a + b > 0", "abs(-a) == b", "min(a, b) > 0", "a + 1 > b":
        with pytest.raises(FilterError, match=r'units are "(km" and "m|m" and "km)"'):
            ds.read(where=pattern.format(where))
    assert len(ds.select(where=pattern.format("a * 1000 > b"))) == 1
    new = awkzarr.add_fields(store, {"c": "a", "d": "a + a", "e": "a * a"})
    units = ["awkzarr.units" in new[name].form.to_json() for name in "cde"]
    assert units == [True, True, False]


def test_a_name_is_the_one_that_was_written(store):
    ell, micro, mu = "\N{SCRIPT SMALL L}", "\N{MICRO SIGN}", "\N{GREEK SMALL LETTER MU}"
    columns = {ell: [1, 0], "l": [0, 1], micro: [1, 0], mu: [0, 1]}
    ds = awkzarr.to_zarr({"id": [0, 1], "r": columns} | columns, store)
    for name, values in columns.items():
        for written in name, f"r.{name}", f"(r\n. {name})", f"col('r.{name}')":
            assert ds.read(where=f"'é' != '' and {written} == 1").id.to_list() == [values.index(1)]
            assert field_of(ds, written).to_list() == values
    with pytest.raises(FilterError, match="no column"):
        ds[["l"]].read(where=f"{ell} == 1")


def test_col_takes_a_name_as_other_calls_do(store):
    ds = awkzarr.to_zarr({"jet": {"p t": [1], "eta": [2]}, "jet.eta": [3]}, store)
    assert len(ds.select(where="col('jet.eta') == 3 and col('jet', 'eta') == 2")) == 1
    assert len(ds.select(where="col('jet.p*') == 1")) == 1
    with pytest.raises(FilterError, match="must name one column"):
        ds.read(where="col('jet.*') == 1")


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("any(x > 5)", [0, 2]),
        ("all(x < 5)", [1, 3, 4]),
        ("sum(x) == 7", [0, 2]),
        ("7 in x", [0]),
        ("any(x in [1, 6])", [1, 2]),
        ("x[0] == 1", [2]),
        ("len(x) == 0", [3]),
    ],
)
def test_a_number_among_lists_counts_as_a_list_of_one(store, where, expected):
    ds = awkzarr.to_zarr({"id": range(5), "x": [7, 1, [1, 6], [], [2]]}, store)
    assert ds.read(where=where).id.to_list() == expected


def test_members_at_different_depths_are_never_passed_over(store):
    ds = awkzarr.to_zarr({"x": [7, [9]], "s": ["muon", ["mu"]]}, store)
    with pytest.raises(FilterError, match=r"more lists than others.*`any\(x > 5\)`"):
        ds.read(where="x > 5")
    with pytest.raises(FilterError, match="could look into either"):
        ds.read(where="'mu' in s")
    assert len(ds.select(where="any(s >= 'mu')")) == 2


def test_the_countries_beyond_170_degrees_east(corpus, store):
    file = corpus / "json/ne_110m_admin_0_countries.json"
    features = json.loads(file.read_text(encoding="utf-8"))["features"]
    rows = [{"name": one["properties"]["NAME"], "geometry": one["geometry"]} for one in features]
    ds = awkzarr.to_zarr(rows, store)
    with pytest.raises(FilterError) as caught:
        ds.read(where="any(any(any(geometry.coordinates > 170)))")
    advised = str(caught.value).split("`")[1]
    names = set(ds.read(where=advised).name.to_list())
    assert names == {"Fiji", "Russia", "New Zealand", "Antarctica"}
    # Chile is a MultiPolygon, and Peru a Polygon.
    west = ds.read(where="any(any(any(any(-75.7 < geometry.coordinates < -75.0))))").name
    assert {"Chile", "Peru"} <= set(west.to_list())


@pytest.mark.parametrize("text", ["2024-10-12", "2024-01-05", "10/12", "ttbar", "Z boson", "v1.2"])
def test_text_in_place_of_an_expression_is_refused_with_its_spelling(store, text):
    ds = awkzarr.to_zarr({"x": [1]}, store)
    with pytest.raises(FilterError, match="To store the text itself") as caught:
        awkzarr.add_fields(store, {"day": text})
    assert repr(repr(text)) in str(caught.value)
    assert field_of(ds, repr(text)).to_list() == [text]
    assert field_of(ds, "-1").to_list() == [-1]


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ("x == np.int64(5)", "awkzarr.expr"),
        ("x in [np.int64(5), np.int64(6)]", "awkzarr.expr"),
        (f"x in {list(np.arange(3000))}", "awkzarr.expr"),
        ("x > Decimal('1.5')", "awkzarr.expr"),
        ("x > threshold", "awkzarr.expr"),
        ("x in [1, ...]", "Write out all the items"),
        ("x ^ 2 > 1", r"write `\*\*`"),
        ("x >> 2 > 1", "Divide by a power of two"),
        ("x if x else 1", "`if` needs booleans"),
        ("any(y > 1 for y in x)", r"any\(Muon.pt > 30\)"),
        ("x[1:] > 1", "a slice"),
        ("x == [1]", "on the right of `in`"),
    ],
    ids=range(12),
)
def test_an_error_says_what_to_write(store, where, words):
    with pytest.raises(FilterError, match=words):
        awkzarr.to_zarr({"x": [1]}, store).read(where=where)


def test_a_huge_filter_is_refused_before_it_is_parsed(store):
    ds, where = awkzarr.to_zarr({"x": [1]}, store), " or ".join(["x==1"] * 500_000)
    tracemalloc.start()
    try:
        with pytest.raises(FilterError, match="2,000 terms"):
            ds.read(where=where)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < len(where)


def test_long_lists_of_any_constants_are_no_terms(store):
    ds = awkzarr.to_zarr({"x": [-2e-05], "s": ["a or b's"]}, store)
    floats, texts = [-n / 1e5 for n in range(10_000)], ['"', "a or b's", "#\\"] * 10_000
    assert len(ds.select(where=f"x in {[*floats, *[None, True, 1e-30] * 10_000]}")) == 1
    assert len(ds.select(where=f"s in {texts} # " + "or " * 10_000)) == 1
