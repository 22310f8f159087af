"""Shapes keep their CRS and edges, and GeoParquet's and GeoJSON's notes are true."""

import json
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import awkzarr
from tests.support.old_stores import MERCATOR, POINT, collection, unpacked

NAME, SETTINGS = b"ARROW:extension:name", b"ARROW:extension:metadata"


def note_of(path):
    return json.loads(pq.read_metadata(path).metadata[b"geo"])


def shapes(**settings):
    marks = {NAME: "geoarrow.wkb", SETTINGS: json.dumps(settings)}
    return pa.table([[POINT]], pa.schema([pa.field("shape", pa.binary(), metadata=marks)]))


def settings_of(field):
    return json.loads(field.metadata[SETTINGS])


@pytest.fixture
def geopandas():
    return pytest.importorskip("geopandas")


def region(geopandas, *texts):
    return geopandas.GeoDataFrame(geometry=geopandas.GeoSeries.from_wkt(texts), crs="EPSG:3857")


@pytest.mark.heavy
@pytest.mark.parametrize("through_zarr", [False, True])
@pytest.mark.parametrize("columns", [[], ["--columns", "!bbox"]])
def test_two_regions_are_both_found(cli, geopandas, through_zarr, columns):
    texts = ["POINT (1 2)", "LINESTRING (100 100, 101 102)"]
    for name, text in zip("ab", texts, strict=True):
        region(geopandas, text).to_parquet(f"{name}.parquet", write_covering_bbox=True)
    inputs = ["a.parquet", "b.parquet"]
    if through_zarr:
        for name in inputs:
            cli("convert", name, "both.zarr", "--append")
    cli("convert", *(["both.zarr"] if through_zarr else inputs), "out.parquet", *columns)
    column = note_of("out.parquet")["columns"]["geometry"]
    assert (column.keys(), column["geometry_types"]) == ({"encoding", "geometry_types", "crs"}, [])
    found = geopandas.read_parquet("out.parquet")
    assert (list(found.geometry.to_wkt()), found.crs) == (texts, "EPSG:3857")


@pytest.mark.heavy
def test_a_textual_crs_becomes_projjson_and_edges_are_kept(cli, geopandas):
    ds = awkzarr.to_zarr(shapes(crs="EPSG:3857", edges="spherical"), "in.zarr")
    cli("convert", "in.zarr", "out.parquet")
    for note in (note_of("out.parquet"), json.loads(ds.to_arrow().schema.metadata[b"geo"])):
        column = note["columns"]["shape"]
        assert column["crs"]["id"] == {"authority": "EPSG", "code": 3857}
        assert (column["edges"], note["primary_column"]) == ("spherical", "shape")
    cli("convert", "out.parquet", "in.zarr", "--append")


def test_without_pyproj_no_crs_passes_for_longitude_and_latitude(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyproj", None)
    ds = awkzarr.to_zarr(shapes(crs="EPSG:3857"), "in.zarr")
    assert "pip install pyproj" in cli.fails("convert", "in.zarr", "out.parquet")
    assert b"geo" not in (ds.to_arrow().schema.metadata or {})
    assert settings_of(ds.to_arrow().field("shape")) == {"crs": "EPSG:3857"}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"crs": None}),
        ({"crs": "4326", "crs_type": "srid"}, {"crs": None}),
        ({"crs": "EPSG:4326", "edges": "spherical"}, {"edges": "spherical"}),
        ({"crs": "urn:ogc:def:crs:OGC:1.3:CRS84"}, {}),
        ({"crs": '{"name": "Mars"}'}, {"crs": {"name": "Mars"}}),
    ],
)
def test_only_longitude_and_latitude_go_unsaid(cli, settings, expected):
    awkzarr.to_zarr(shapes(**settings), "in.zarr")
    cli("convert", "in.zarr", "out.parquet")
    column = {"encoding": "WKB", "geometry_types": []} | expected
    assert note_of("out.parquet") == {
        "version": "1.1.0",
        "primary_column": "shape",
        "columns": {"shape": column},
    }


def test_edges_that_geoparquet_lacks_are_refused(cli):
    awkzarr.to_zarr(shapes(edges="vincenty"), "in.zarr")
    assert '"vincenty"' in cli.fails("convert", "in.zarr", "out.parquet")


def write_geoparquet(path, **column):
    columns = {name: {"encoding": "WKB", "geometry_types": []} | column for name in "ab"}
    note = json.dumps({"version": "1.1.0", "primary_column": "b", "columns": columns})
    pq.write_table(pa.table({"a": [POINT], "b": [POINT]}, metadata={"geo": note}), path)


def test_what_only_the_note_says_is_kept_and_compared(cli):
    write_geoparquet("in.parquet", edges="spherical", epoch=2020.5)
    cli("convert", "in.parquet", "out.zarr")
    awkzarr.rename_fields("out.zarr", {"b": "c"})
    cli("convert", "out.zarr", "out.parquet")
    note = note_of("out.parquet")
    assert (note["primary_column"], list(note["columns"])) == ("c", ["a", "c"])
    assert (note["columns"]["c"]["edges"], note["columns"]["c"]["epoch"]) == ("spherical", 2020.5)
    for word, other in (("edges", {}), ("epochs", {"edges": "spherical", "epoch": 1999})):
        write_geoparquet("other.parquet", **other)
        assert word in cli.fails("convert", "in.parquet", "other.parquet", "both.zarr")


def test_the_note_of_release_1_1_is_not_copied(cli, store):
    awkzarr.rename_fields(unpacked("routes", store), {"shape": "route"})
    cli("convert", store, "out.parquet")
    column = {"encoding": "WKB", "geometry_types": [], "edges": "spherical"}
    assert note_of("out.parquet")["columns"] == {"route": column}


@pytest.mark.heavy
@pytest.mark.parametrize("interleaved", [False, True])
def test_coordinates_as_numbers_become_geoparquet(cli, geopandas, interleaved):
    frame = region(geopandas, "POLYGON ((0 0, 1 0, 1 2, 0 0))", None)
    table = pa.table(frame.to_arrow(geometry_encoding="geoarrow", interleaved=interleaved))
    awkzarr.to_zarr(table, "in.zarr")
    cli("convert", "in.zarr", "out.parquet")
    assert pa.types.is_struct(pq.read_schema("out.parquet").types[0].value_type.value_type)
    found = geopandas.read_parquet("out.parquet")
    assert (found.crs, found.to_wkt().to_dict()) == (frame.crs, frame.to_wkt().to_dict())


def test_one_coordinate_is_no_geometry(store):
    point = pa.struct({"x": pa.float64(), "y": pa.float64()})
    schema = pa.schema([pa.field("p", point, metadata={NAME: "geoarrow.point"})])
    ds = awkzarr.to_zarr(pa.table([[{"x": 1, "y": 2}]], schema), store)
    assert b"geo" in ds.to_arrow().schema.metadata
    narrow = ds.select(columns="p.x").to_arrow()
    assert not narrow.schema.metadata
    assert not narrow.field("p").metadata


class Wkb(pa.ExtensionType):
    def __init__(self, settings):
        self.settings = settings
        super().__init__(pa.binary(), "geoarrow.wkb")

    def __arrow_ext_serialize__(self):
        return self.settings

    @classmethod
    def __arrow_ext_deserialize__(cls, storage, settings):
        return cls(settings)


def write_parquet_geometry(path, settings, nest=lambda column: column):
    column = Wkb(json.dumps(settings).encode()).wrap_array(pa.array([POINT]))
    pq.write_table(pa.table({"n": [1], "shape": nest(column)}), path, store_schema=False)


def parquet_type(path):
    return str(pq.ParquetFile(path).schema.column(1).logical_type)


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"crs": "EPSG:3857"}, marks=pytest.mark.heavy),
        {"crs": {"name": 'the "red" planet', "type": "GeographicCRS"}},
        {"crs": "OGC:CRS84", "edges": "spherical"},
    ],
)
def test_parquets_own_type_is_kept(cli, settings):
    write_parquet_geometry("in.parquet", settings)
    cli("convert", "in.parquet", "out.zarr")
    table = awkzarr.open("out.zarr").to_arrow()
    assert (settings_of(table.field("shape")), table["shape"].to_pylist()) == (settings, [POINT])
    cli("convert", "out.zarr", "out.parquet")
    assert parquet_type("out.parquet") == parquet_type("in.parquet") != "None"
    assert list(note_of("out.parquet")["columns"]) == ["shape"]
    cli("convert", "out.parquet", "out.zarr", "--append")
    write_parquet_geometry("other.parquet", settings | {"crs": "EPSG:27700"})
    assert "EPSG:27700" in cli.fails("convert", "other.parquet", "out.zarr", "--append")


def test_parquets_own_type_is_found_inside_lists_and_records(cli):
    def nest(column):
        return pa.ListArray.from_arrays([0, 1], pa.StructArray.from_arrays([column], ["g"]))

    write_parquet_geometry("in.parquet", {"crs": "EPSG:3857"}, nest)
    cli("convert", "in.parquet", "out.zarr")
    field = awkzarr.open("out.zarr").to_arrow().field("shape").type.value_type.field("g")
    assert settings_of(field) == {"crs": "EPSG:3857"}


@pytest.fixture
def geojson(cli):
    crs84 = {"type": "name", "properties": {"name": "urn:ogc:def:crs:OGC:1.3:CRS84"}}
    Path("mercator.geojson").write_text(collection(crs=MERCATOR))
    Path("short.json").write_text(collection(crs=MERCATOR | {"properties": {"name": "EPSG:3857"}}))
    Path("degrees.geojson").write_text(collection())
    Path("crs84.geojson").write_text(collection(crs=crs84))
    Path("degrees.geojsonl").write_text(json.dumps(json.loads(collection())["features"][0]))


@pytest.mark.usefixtures("geojson")
@pytest.mark.parametrize("degrees", ["degrees.geojson", "crs84.geojson", "degrees.geojsonl"])
@pytest.mark.parametrize("step", [1, -1])
def test_geojson_in_another_crs_is_refused(cli, degrees, step):
    names = ["mercator.geojson", degrees][::step]
    for output in ("out.zarr", "out.geojson", "out.parquet"):
        assert "CRS differs" in cli.fails("convert", *names, output)
        assert not Path(output).exists()
    for name, store in zip(names, ("a.zarr", "b.zarr"), strict=True):
        cli("convert", name, store)
    assert "CRS differs" in cli.fails("convert", names[1], "a.zarr", "--append")
    with pytest.raises(awkzarr.TypeMismatchError, match="CRS differs"):
        awkzarr.open(["a.zarr", "b.zarr"])


@pytest.mark.usefixtures("geojson")
@pytest.mark.parametrize(("old", "new"), [("mercator", "degrees"), ("degrees", "mercator")])
def test_geojson_from_release_1_1_has_its_crs(cli, store, old, new):
    unpacked(old, store)
    assert "CRS differs" in cli.fails("convert", f"{new}.geojson", store, "--append")
    cli("convert", f"{old}.geojson", store, "--append")


@pytest.mark.usefixtures("geojson")
def test_geojson_is_written_with_the_crs_of_its_geometries(cli):
    assert cli.run("convert", "mercator.geojson", "short.json", "in.zarr").status == 0
    awkzarr.update_attrs("in.zarr", {}, replace=True)
    cli("convert", "in.zarr", "out.geojson")
    assert json.loads(Path("out.geojson").read_text())["crs"] == MERCATOR
    assert "EPSG:3857" in cli.fails("convert", "in.zarr", "out.geojsonl")


def test_the_bbox_of_geojson_holds_all_features(cli):
    Path("in.geojson").write_text(collection(bbox=[0, 0, 5, 5]))
    cli("convert", "in.geojson", "in.zarr")
    for point, box in (([4.0, 4.0], [0, 0, 5, 5]), ([-9.0, 30.0], [-9, 2, 4, 30])):
        shape = {"type": "Point", "coordinates": point}
        row = {"type": "Feature", "geometry": shape, "properties": {"n": 2}}
        awkzarr.to_zarr([row], "in.zarr", mode="a")
        cli("convert", "in.zarr", "out.geojson", "--overwrite")
        assert json.loads(Path("out.geojson").read_text())["bbox"] == box


@pytest.mark.heavy
@pytest.mark.parametrize("columns", [["geometry"], ["n", "geometry"], ["geometry", "n"]])
def test_geopandas_takes_a_dataset_with_an_index(store, columns):
    gpd = pytest.importorskip("geopandas")
    shapes = gpd.points_from_xy([1, 2], [3, 4], crs="EPSG:4326")
    frame = gpd.GeoDataFrame({"id": ["a", "b"], "n": [1, 2]}, geometry=shapes).set_index("id")
    found = gpd.GeoDataFrame.from_arrow(awkzarr.to_zarr(frame[columns], store))
    found = found.set_index("id") if "id" in found else found
    assert found.index.tolist() == ["a", "b"]
    assert found.geometry.geom_equals(frame.geometry).all()
