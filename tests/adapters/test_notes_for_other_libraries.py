"""The notes for pandas, Polars and Spark are true of today's data, or absent."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import awkzarr
from tests.support.old_stores import unpacked

SPARK = b"org.apache.spark.sql.parquet.row.metadata"


@pytest.fixture(params=["to_arrow", "stream", "parquet"])
def read_by_pandas(request, cli):
    def read(store):
        if request.param == "parquet":
            cli("convert", store, "out.parquet", "--overwrite")
            return pd.read_parquet("out.parquet")
        ds = awkzarr.open(store)
        return (ds.to_arrow() if request.param == "to_arrow" else pa.table(ds)).to_pandas()

    return read


@pytest.mark.parametrize("with_times", [False, True])
def test_a_frame_comes_back_with_its_index_and_dtypes(store, read_by_pandas, with_times):
    columns = {
        "plain": [1, 2],
        "real": [0.5, np.nan],
        "big": pd.array([2**53 + 1, None]),
        "small": pd.array([1, 2], "UInt8"),
        "flag": pd.array([True, None]),
        "single": pd.array([0.5, None], "Float32"),
        "text": pd.array(["a", None], "string"),
        "backed": pd.array([1, None], "int16[pyarrow]"),
    }
    if with_times:
        columns["month"] = pd.period_range("2024-01", periods=2, freq="M").array
        columns["bin"] = pd.interval_range(0, 2).array
        columns["when"] = pd.date_range("2024", periods=2, tz="Asia/Tokyo", unit="us").array
    frame = pd.DataFrame(columns, pd.MultiIndex.from_arrays([[5, 3], [1.5, 2]], names=["id", None]))
    frame.attrs["run"] = 7
    awkzarr.to_zarr(pa.table(frame), store)
    pd.testing.assert_frame_equal(found := read_by_pandas(store), frame)
    assert found.attrs == {"run": 7}


def test_optional_integers_are_not_rounded(store, read_by_pandas):
    frame = pd.DataFrame({"n": pd.array([2**53 + 1, None])}, pd.Index([4, 9], name="id"))
    awkzarr.to_zarr(frame, store)
    pd.testing.assert_frame_equal(read_by_pandas(store), frame)


@pytest.mark.parametrize("source", ["new", "release 1.1"])
def test_a_widened_column_is_not_rounded_back(store, read_by_pandas, source):
    if source == "new":
        frame = pd.DataFrame({"x": pd.array([0.5], "Float32")}, pd.Index([7], name="id"))
        awkzarr.to_zarr(pa.table(frame), store)
    else:
        unpacked("pandas", store)
    awkzarr.to_zarr({"x": np.array([0.1]), "id": [8]}, store, mode="a")
    expected = pd.DataFrame({"x": pd.array([0.5, 0.1], "Float64")}, pd.Index([7, 8], name="id"))
    pd.testing.assert_frame_equal(read_by_pandas(store), expected)
    awkzarr.rename_fields(store, {"x": "y", "id": "key"})
    renamed = expected.rename(columns={"x": "y"}).rename_axis("key")
    pd.testing.assert_frame_equal(read_by_pandas(store), renamed)


def test_the_note_names_only_the_columns_that_are_there(store):
    frame = pd.DataFrame({"a": pd.array([1]), "b": pd.array([2])}, pd.Index([7], name="id"))
    ds = awkzarr.to_zarr(pa.table(frame), store)
    note = ds.select(columns="b").to_arrow().schema.pandas_metadata
    assert (note["index_columns"], [one["name"] for one in note["columns"]]) == ([], ["b"])


@pytest.mark.parametrize("source", ["new", "release 1.1"])
def test_sparks_schema_is_left_out(cli, store, source):
    if source == "new":
        notes = {SPARK: json.dumps({"fields": [{"name": "x"}]}), "owner": "me"}
        pq.write_table(pa.table({"x": [0.5]}, metadata=notes), "in.parquet")
        cli("convert", "in.parquet", store)
        assert dict(awkzarr.open(store).attrs) == {"awkzarr.metadata": {"owner": "me"}}
    else:
        assert SPARK not in awkzarr.open(unpacked("pandas", store)).to_arrow().schema.metadata
    ds = awkzarr.rename_fields(store, {"x": "y"})
    cli("convert", store, "out.parquet")
    assert SPARK not in ds.to_arrow().schema.metadata | pq.read_metadata("out.parquet").metadata


@pytest.fixture
def pl():
    return pytest.importorskip("polars")


def enums(pl, values, members, nesting="flat"):
    kind = pl.Enum(members)
    if nesting == "list":
        return pl.DataFrame({"g": pl.Series([values], dtype=pl.List(kind))})
    frame = pl.DataFrame({"g": pl.Series(values, dtype=kind)})
    return frame.select(pl.struct("g")) if nesting == "record" else frame


@pytest.mark.heavy
@pytest.mark.parametrize("nesting", ["flat", "list", "record"])
def test_an_enum_follows_appends(cli, store, pl, nesting):
    longer = ["b", "é;1", "a"]
    first = awkzarr.to_zarr(enums(pl, ["a", None], ["b", "a"], nesting), store)
    assert "_PL_" not in str(first.form.to_dict())
    ds = awkzarr.to_zarr(enums(pl, ["é;1"], longer, nesting), store, mode="a")
    expected = pl.concat([enums(pl, some, longer, nesting) for some in (["a", None], ["é;1"])])
    cli("convert", store, "out.parquet")
    for found in (pl.DataFrame(ds), pl.DataFrame(ds.to_arrow()), pl.read_parquet("out.parquet")):
        assert (found.schema, found.to_dicts()) == (expected.schema, expected.to_dicts())


@pytest.mark.heavy
def test_an_enum_from_release_1_1_follows_appends(store, pl):
    ds = awkzarr.to_zarr(enums(pl, ["z"], ["a", "b", "z"]), unpacked("polars", store), mode="a")
    found = pl.DataFrame(ds)["g"]
    assert (found.dtype, found.to_list()) == (pl.Enum(["a", "b", "z"]), ["a", "z"])


@pytest.mark.heavy
@pytest.mark.parametrize("values", [["a"], []])
def test_a_series_gives_what_its_column_gives(tmp_path, pl, values):
    frame = enums(pl, values, ["b", "a"])
    for name, data in (("frame", frame), ("series", {"g": frame["g"]})):
        found = awkzarr.to_zarr(data, tmp_path / name).to_pandas()["g"]
        assert (list(found.cat.categories), found.cat.ordered) == (["b", "a"], True)
        assert found.tolist() == values


def ordered(values, members):
    index = pa.array([members.index(value) for value in values], pa.int32())
    return pa.table({"g": pa.DictionaryArray.from_arrays(index, members, ordered=True)})


def test_the_orders_of_several_inputs_merge_in_parquet(cli):
    pq.write_table(ordered(["high"], ["low", "high"]), "a.parquet")
    pq.write_table(ordered(["mid"], ["low", "mid", "high"]), "b.parquet")
    pq.write_table(ordered(["low"], ["high", "low"]), "c.parquet")
    cli("convert", "a.parquet", "b.parquet", "out.parquet")
    found = pd.read_parquet("out.parquet")["g"]
    assert (list(found.cat.categories), list(found)) == (["low", "mid", "high"], ["high", "mid"])
    assert "different orders" in cli.fails("convert", "a.parquet", "c.parquet", "bad.parquet")


def test_a_member_that_comes_after_the_schema_is_refused(cli):
    tables = [ordered(["a"], ["a"]), ordered(["b"], ["a", "b"])]
    with pq.ParquetWriter("in.parquet", tables[0].schema) as writer:
        for table in tables:
            writer.write_table(table)
    assert "Zarr first" in cli.fails("convert", "in.parquet", "out.parquet")
