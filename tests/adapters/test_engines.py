"""DuckDB, Polars and GeoPandas."""

import datetime
import subprocess
import sys
from decimal import Decimal

import awkward as ak
import numpy as np
import pyarrow as pa
import pytest

import awkzarr
from awkzarr._api import exports

pytestmark = pytest.mark.heavy

ROWS = [
    {"n": n, "jets": [{"pt": j / 2} for j in range(n % 3)], "tag": None if n % 4 else str(n % 3)}
    for n in range(300)
]


@pytest.fixture
def ds(store, monkeypatch):
    """Several parts with categories of their own, which go out in many batches."""
    monkeypatch.setattr(exports, "_BATCH_BYTES", 2000)
    for some in (ROWS[:3], ROWS[3:]):
        rows = ak.Array(some)
        rows["tag"] = ak.str.to_categorical(rows.tag)
        rows["half"] = ak.to_numpy(rows.n).astype("f2")
        found = awkzarr.to_zarr(rows, store, mode="a")
    return found


EXPECTED = [row | {"half": row["n"]} for row in ROWS]


def test_duckdb_queries_a_dataset_by_its_name(ds):
    duckdb = pytest.importorskip("duckdb")
    assert duckdb.sql("select * from ds").fetchall() == [tuple(row.values()) for row in EXPECTED]
    total = sum(jet["pt"] for row in ROWS for jet in row["jets"])
    query = "select sum(jet.pt) from (select unnest(jets) as jet from ds)"
    assert duckdb.sql(query).fetchall() == [(total,)]


def test_a_program_ends_though_duckdb_has_not_finished_the_stream(store):
    pytest.importorskip("duckdb")
    awkzarr.to_zarr({"n": np.arange(3_000_000)}, store)
    code = (
        "import sys, awkzarr, duckdb; ds = awkzarr.open(sys.argv[1]); "
        "print(duckdb.sql('select n from ds limit 1').fetchall())"
    )
    assert subprocess.check_output([sys.executable, "-c", code, store], timeout=60) == b"[(0,)]\n"


def test_a_duckdb_result_is_stored(store):
    duckdb = pytest.importorskip("duckdb")
    query = "select range as n, [n] as xs, 1.5::decimal(4, 2) as d, map {'k': n} as m from range(2)"
    found = awkzarr.to_zarr(duckdb.sql(query), store)
    assert found[1, "xs"].to_list() == [1]
    assert duckdb.sql("select * from found").fetchall() == duckdb.sql(query).fetchall()


def test_polars_takes_a_dataset(ds):
    assert pytest.importorskip("polars").DataFrame(ds).to_dicts() == EXPECTED


def test_a_polars_frame_becomes_records_and_comes_back(store):
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"id": [1, 2], "x": [0.5, 1]})
    assert awkzarr.to_zarr(frame, store).read().to_list() == frame.to_dicts()
    frame = frame.with_columns(
        text=pl.Series(["a text too long to be inlined", None]),
        kind=pl.Series(["b", "a"], dtype=pl.Enum(["a", "b"])),
        tag=pl.Series(["b", None], dtype=pl.Categorical),
        when=pl.Series([datetime.datetime(2020, 1, 1), None]).dt.replace_time_zone("Asia/Tokyo"),
        price=pl.Series([Decimal("1.25"), None]),
        pair=pl.Series([[1, 2], None], dtype=pl.Array(pl.Int8, 2)),
        inner=pl.Series([None, {"a": [1]}]),
    )
    for rows in (frame, frame[1:]):
        found = pl.DataFrame(awkzarr.to_zarr(rows, store, mode="w"))
        assert (found.schema, found.to_dicts()) == (rows.schema, rows.to_dicts())
    assert awkzarr.to_zarr(frame["inner"], store, mode="w").read().to_list() == [None, {"a": [1]}]
    kinds = pl.DataFrame(awkzarr.to_zarr(frame["kind"], store, mode="w"))["values"]
    assert (kinds.dtype, kinds.to_list()) == (frame["kind"].dtype, ["b", "a"])
    with pytest.raises(TypeError, match="LazyFrame looks like a table"):
        awkzarr.to_zarr(frame.lazy(), store, mode="w")


def test_a_union_is_named_before_a_consumer_fails_on_it(store):
    duckdb, pl = pytest.importorskip("duckdb"), pytest.importorskip("polars")
    mixed = awkzarr.to_zarr([{"u": 1}, {"u": "a"}], store)
    with pytest.raises(ValueError, match='union of types, as at "u"'):
        pl.DataFrame(mixed)
    with pytest.raises((ValueError, duckdb.Error), match='union of types, as at "u"'):
        duckdb.sql("select * from mixed").fetchall()
    assert duckdb.from_arrow(mixed.to_arrow()).fetchall() == [(1,), ("a",)]


@pytest.fixture
def places():
    geopandas = pytest.importorskip("geopandas")
    shapes = geopandas.GeoSeries.from_wkt(["POINT (1 2)", "LINESTRING Z (0 0 1, 1 1 2)", None])
    return geopandas.GeoDataFrame({"id": [1, 2, 3]}, geometry=shapes, crs="EPSG:3857")


def assert_same_places(found, places):
    assert found.crs == places.crs
    assert found.to_wkt().to_dict() == places.to_wkt().to_dict()


def test_a_geodataframe_keeps_its_shapes_and_its_crs(store, places):
    ds = awkzarr.to_zarr(places, store)
    assert (len(ds), ds.fields) == (3, ["id", "geometry"])
    assert_same_places(type(places).from_arrow(pa.table(ds)), places)


def test_geoparquet_goes_to_zarr_and_back(cli, places):
    places.to_parquet("in.parquet")
    cli("convert", "in.parquet", "out.zarr")
    cli("convert", "out.zarr", "back.parquet")
    assert_same_places(pytest.importorskip("geopandas").read_parquet("back.parquet"), places)


def test_shapes_in_another_crs_are_refused(store, places):
    awkzarr.to_zarr(places, store)
    with pytest.raises(awkzarr.TypeMismatchError, match='"EPSG:3857" and "EPSG:4326"'):
        awkzarr.to_zarr(places.to_crs(4326), store, mode="a")
    awkzarr.to_zarr(places.set_crs(None, allow_override=True), store, mode="a")
    ds = awkzarr.to_zarr(pa.table(places.to_arrow()), store, mode="a")
    found = type(places).from_arrow(ds)
    assert (len(found), found.crs) == (9, places.crs)


@pytest.mark.parametrize("marked_fields", [False, True])
def test_geoparquet_in_another_crs_is_refused(cli, places, marked_fields):
    parquet = pytest.importorskip("pyarrow.parquet")
    for name, frame in (("a.parquet", places), ("b.parquet", places.to_crs(4326))):
        frame.to_parquet(name)
        if not marked_fields:
            table = parquet.read_table(name)
            schema = pa.schema(
                [one.remove_metadata() for one in table.schema], table.schema.metadata
            )
            parquet.write_table(pa.table(table.columns, schema=schema), name)
    cli("convert", "a.parquet", "a.parquet", "out.zarr")
    for arguments in (["out.zarr", "--append"], ["a.parquet", "both.parquet"]):
        assert '"EPSG:4326"' in cli.fails("convert", "b.parquet", *arguments)
    awkzarr.rename_fields("out.zarr", {"geometry": "shape"})
    cli("convert", "out.zarr", "back.parquet")
    found = pytest.importorskip("geopandas").read_parquet("back.parquet")
    assert (len(found), found.crs, found.active_geometry_name) == (6, places.crs, "shape")


def test_a_geodataframe_becomes_geoparquet(cli, places):
    awkzarr.to_zarr(places, "places.zarr")
    cli("convert", "places.zarr", "out.parquet")
    assert_same_places(pytest.importorskip("geopandas").read_parquet("out.parquet"), places)


def test_a_type_that_only_polars_has_is_refused_by_its_column(store):
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"n": [1], "big": pl.Series([1], dtype=pl.Int128)})
    for data in (frame, frame["big"]):
        with pytest.raises(TypeError, match='"big": Arrow has no type for Int128'):
            awkzarr.to_zarr(data, store)
