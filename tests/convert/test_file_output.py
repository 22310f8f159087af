import gzip
import json
import os
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
import pytest
import uproot

import awkzarr
from awkzarr._convert.json_output import write_json_lines
from awkzarr._convert.output_file import OutputFile
from awkzarr._convert.parquet import write_parquet

ROWS = [
    {"id": 2**63 - 1, "name": "Zoë\n", "jets": [{"pt": 0.1}, {"pt": 1e-300}], "met": None},
    {"id": -1, "name": "", "jets": [], "met": 2.5},
]
NOT_UTF8 = ak.enforce_type(ak.Array([b"\xff"]), "string")


def test_parquet_is_read_by_pyarrow_and_keeps_its_type_for_awkward(cli):
    array = ak.Array(ROWS, with_name="Event", attrs={"run": [1, 2]})
    awkzarr.to_zarr(array, "in.zarr")
    cli("convert", "in.zarr", "out.parquet")
    assert pq.read_table("out.parquet").to_pylist() == ROWS
    back = ak.from_parquet("out.parquet")
    assert (str(back.type), dict(back.attrs)) == (str(array.type), {"run": [1, 2]})


@pytest.mark.parametrize(
    "array",
    [
        ak.Array([]),
        ak.Array([[], []]),
        ak.Array([(1, [None]), None]),
        ak.Array([{"a": 1}, None]),
        ak.Array(["a", *[None] * 30])[1:],
        ak.Array([{"x": {"y": {"z": "a"}}}, {"x": {"y": None}}, *[{"x": None}] * 30])[2:],
        ak.str.to_categorical(["a", None, "a"]),
        ak.Array(np.ones((2, 3), "f2")),
        ak.mask(np.array(["2020-02-29", "NaT"], "M8[D]"), [True, False]),
    ],
    ids=lambda array: str(array.type),
)
def test_awkward_cases_keep_their_values_in_parquet(tmp_path, array):
    write_parquet([array, array[1:]], OutputFile(tmp_path / "a.parquet"))
    expected = array.to_list() + array[1:].to_list()
    assert ak.from_parquet(tmp_path / "a.parquet").to_list() == expected


def test_a_none_after_a_batch_with_no_mask_is_kept(tmp_path):
    unmasked = ak.Array(ak.contents.UnmaskedArray(ak.to_layout([1])))
    write_parquet([unmasked, ak.Array([None, 2])], OutputFile(tmp_path / "a.parquet"))
    assert ak.from_parquet(tmp_path / "a.parquet").to_list() == [1, None, 2]


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("a.parquet", {"x": [1, "a"]}, 'a union of types, as at "x"'),
        ("a.parquet", [{}, {}], "records with no fields"),
        ("a.parquet", [{"": 1}], "no name"),
        ("a.parquet", np.zeros((2, 0)), "size 0"),
        ("a.parquet", [1j], "complex128"),
        ("a.parquet", np.array(["NaT"], "M8[ns]"), "NaT"),
        ("a.parquet", np.array([1], "M8[h]"), "datetime64[h]"),
        ("a.parquet", np.array([2**40], "M8[D]"), "far from 1970"),
        ("a.parquet", [{"a": None}, None, {"a": 1}], "missing rows"),
        ("a.parquet", {"x": NOT_UTF8}, 'not UTF-8, as at "x"'),
        ("a.jsonl", {"x": NOT_UTF8}, 'not UTF-8, as at "x"'),
        ("a.jsonl", [{"x": [{"y": b"a"}]}], 'bytes, as at "x.y"'),
        ("a.jsonl", [1j], "complex128"),
        ("a.geojson", [{"x": 1}], 'needs a column "geometry"'),
        ("a.geojson", [{"geometry": "POINT (1 2)"}], 'as at "geometry"'),
        ("a.root", [1], "rows that are records"),
        ("a.root", [{"x": [b"a"]}], 'bytes, as at "x"'),
        ("a.root", {"x": [1, "a"]}, 'a union of types, as at "x"'),
        ("a.root", {"x": np.zeros(1, "M8[s]")}, "datetime64[s]"),
        ("a.jsonl", np.array([1], "m8[s]"), "timedelta64[s]"),
    ],
)
def test_what_a_format_would_change_is_refused(cli, name, data, words):
    awkzarr.to_zarr(ak.Array(data), "in.zarr")
    assert words in cli.fails("convert", "in.zarr", name)
    assert os.listdir() == ["in.zarr"]


def test_inputs_of_two_types_do_not_go_into_one_parquet_file(cli):
    Path("a.json").write_text("[1]")
    Path("b.json").write_text("[1.5]")
    assert "differ in type at" in cli.fails("convert", "a.json", "b.json", "out.parquet")
    assert sorted(os.listdir()) == ["a.json", "b.json"]


@pytest.mark.parametrize(("name", "read"), [("a.jsonl", open), ("a.jsonl.gz", gzip.open)])
def test_json_lines_are_read_by_the_json_module(cli, name, read):
    rows = [*ROWS, "a union", None]
    awkzarr.to_zarr(ak.Array(rows), "in.zarr")
    cli("convert", "in.zarr", name)
    with read(name, "rb") as file:
        assert [json.loads(line) for line in file] == rows


def test_dates_are_iso_text_in_json(cli):
    times = np.array([["2020-02-29T12:00:00.000000001", "NaT"]], "M8[ns]")
    awkzarr.to_zarr(times, "in.zarr")
    cli("convert", "in.zarr", "a.jsonl")
    assert json.loads(Path("a.jsonl").read_text()) == ["2020-02-29T12:00:00.000000001", None]


def test_what_is_left_out_or_not_strict_draws_a_warning(cli):
    awkzarr.to_zarr(ak.Array([np.inf], attrs={"shape": (1, 2), "run": 7}), "in.zarr")
    err = cli.run("convert", "in.zarr", "a.jsonl").err
    assert "attrs are left out" in err
    assert "strict JSON" in err
    assert Path("a.jsonl").read_text() == "Infinity\n"
    assert 'the attr "shape" is left out' in cli.run("convert", "in.zarr", "a.parquet").err
    assert dict(ak.from_parquet("a.parquet").attrs) == {"run": 7}


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl"])
def test_a_file_is_replaced_only_when_asked_and_only_by_a_whole_one(cli, name):
    awkzarr.to_zarr([1], "good.zarr")
    awkzarr.to_zarr([1j], "bad.zarr")
    Path(name).write_bytes(b"precious")
    assert "--overwrite" in cli.fails("convert", "good.zarr", name)
    cli.fails("convert", "good.zarr", "bad.zarr", name, "--overwrite")
    assert Path(name).read_bytes() == b"precious"
    cli("convert", "good.zarr", name, "--overwrite")
    cli("convert", name, "back.zarr")
    assert awkzarr.from_zarr("back.zarr").to_list() == [1]
    assert sorted(os.listdir()) == [name, "back.zarr", "bad.zarr", "good.zarr"]


@pytest.mark.parametrize("links", [True, False])
def test_a_file_that_appears_during_the_write_is_not_replaced(tmp_path, monkeypatch, links):
    def no_link(*args):
        raise PermissionError("this file system has no links")

    def batches():
        yield ak.Array([1])
        (tmp_path / "a.jsonl").write_text("theirs")

    if not links:
        monkeypatch.setattr(os, "link", no_link)
    with pytest.raises(FileExistsError):
        write_json_lines(batches(), OutputFile(tmp_path / "a.jsonl"))
    write_json_lines([ak.Array([1])], OutputFile(tmp_path / "b.jsonl"))
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {
        "a.jsonl": "theirs",
        "b.jsonl": "1\n",
    }


def test_nat_is_null_at_any_depth_and_a_zone_gives_utc(cli):
    times = ak.Array(np.array(["2020-01-01", "NaT"], "M8[s]"))
    zoned = ak.with_parameter(times, "awkzarr.timezone", "Asia/Tokyo")
    mixed = ak.concatenate([times[1:], [5]])
    awkzarr.to_zarr({"a": ak.mask(times, [False, True]), "b": mixed, "c": zoned}, "in.zarr")
    cli("convert", "in.zarr", "a.jsonl")
    assert list(map(json.loads, Path("a.jsonl").read_text().splitlines())) == [
        {"a": None, "b": None, "c": "2020-01-01T00:00:00Z"},
        {"a": None, "b": 5, "c": None},
    ]


@pytest.mark.parametrize("compression", ["auto", "fast", "small", "none"])
def test_root_is_read_by_uproot(cli, compression):
    awkzarr.to_zarr(ROWS, "in.zarr")
    cli("convert", "in.zarr", "in.zarr", "out.root:skim/mine", "--compression", compression)
    with uproot.open("out.root") as file:
        assert file["skim/mine"].arrays().to_list() == ROWS * 2


@pytest.mark.parametrize("rows", [slice(0, 0), slice(1, None)])
def test_root_takes_any_layout_of_its_types(cli, rows):
    array = ak.Array({"m": np.ones((3, 2, 2), "u1"), "c": ak.str.to_categorical(["a", None, "a"])})
    awkzarr.to_zarr(array[rows], "in.zarr")
    cli("convert", "in.zarr", "out.root")
    with uproot.open("out.root") as file:
        assert file["Events"].arrays().to_list() == array[rows].to_list()


POINT = {"type": "Point", "coordinates": [1.5, 2.5]}


@pytest.mark.parametrize("count", [0, 3])
def test_a_feature_collection_comes_back_as_it_was(cli, count):
    features = [
        {"type": "Feature", "id": 7, "geometry": POINT, "properties": {"name": "é"}},
        {"type": "Feature", "geometry": None, "properties": None},
        {
            "type": "Feature",
            "geometry": {"type": "GeometryCollection", "geometries": [POINT]},
            "properties": {"name": None},
        },
    ]
    collection = {"type": "FeatureCollection", "@context": "x", "features": features[:count]}
    Path("in.geojson").write_text(json.dumps(collection))
    cli("convert", "in.geojson", "out.zarr")
    cli("convert", "out.zarr", "out.geojson")
    assert json.loads(Path("out.geojson").read_bytes()) == collection


def test_columns_beside_a_geometry_are_its_properties(cli):
    awkzarr.to_zarr([{"geometry": POINT, "n": 1}], "in.zarr")
    cli("convert", "in.zarr", "out.geojson.gz")
    assert json.loads(gzip.decompress(Path("out.geojson.gz").read_bytes()))["features"] == [
        {"type": "Feature", "geometry": POINT, "properties": {"n": 1}}
    ]


@pytest.mark.parametrize("output", ["out.parquet", "out.root"])
@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"n": 1, "hits": [{"e": "a"}]}, '"hits.e" (float64 and string)'),
        ({"n": 1, "hits": [{"e": 1.5, "t": 2}]}, '"hits.t" (only some have it)'),
        ({"hits": [{"e": 1.5}]}, '"n" (only some have it)'),
    ],
)
def test_inputs_of_differing_types_are_refused_with_the_column(cli, output, row, words):
    awkzarr.to_zarr([{"n": 1, "hits": [{"e": 1.5}]}], "a.zarr")
    awkzarr.to_zarr([row], "b.zarr")
    assert words in cli.fails("convert", "a.zarr", "b.zarr", output)


def test_a_column_that_is_optional_in_any_input_is_optional_in_the_file(cli):
    rows = [{"s": "a", "l": [1], "r": {"x": 1}}, {"s": None, "l": [None, 2], "r": {"x": 2}}]
    inputs = {"a.zarr": rows[:1], "b.zarr": rows, "c.zarr": [*rows[:1], rows[0] | {"r": None}]}
    for name, some in inputs.items():
        awkzarr.to_zarr(some, name)
    cli("convert", *inputs, "out.parquet")
    expected = [row for some in inputs.values() for row in some]
    assert ak.from_parquet("out.parquet").to_list() == expected


@pytest.mark.parametrize("name", ["a.nc?token=abc", "a.parquet?sig=a/b.zarr", "a.root#x"])
def test_a_query_does_not_hide_the_format_of_a_url(cli, name):
    url = f"http://127.0.0.1:1/{name}"
    assert "Download the file first" in cli.fails("convert", url, "out.zarr")
    awkzarr.to_zarr([{"n": 1}], "in.zarr")
    assert "Zarr" in (line := cli.fails("convert", "in.zarr", url)) or "does not write" in line
