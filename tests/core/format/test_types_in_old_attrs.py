"""The logical types that release 1.1 kept only in a dataset's attrs.

The stores in tests/data/release-1.1 were written by `write_stores`. To write them again, run this
file as a script in that folder, with the package of commit 3e3f6ad first on `PYTHONPATH`.
"""

import json
import shutil
import tempfile
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr

import awkzarr
from awkzarr._cli import main
from awkzarr._core.layout import forms
from tests.support.paths import TESTS

STORES = TESTS / "data" / "release-1.1"
POINT = bytes.fromhex("0101000000000000000000f03f0000000000000040")
MERCATOR = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::3857"}}


def stations(calendar="360_day", scale=0.5):
    return xr.Dataset(
        {
            "rowsize": ("station", [2, 1], {"sample_dimension": "obs"}),
            "day": ("obs", [0, 1, 59], {"units": "days since 2000-01-01", "calendar": calendar}),
            "height": ("station", np.array([4, 6], "i2"), {"scale_factor": np.float32(scale)}),
            "depth": ("station", [1.5, 2.5], {"units": "m"}),
        }
    )


def collection(**members):
    shape = {"type": "Point", "coordinates": [1.0, 2.0]}
    features = [{"type": "Feature", "geometry": shape, "properties": {"n": 1}}]
    return json.dumps({"type": "FeatureCollection", **members, "features": features})


def write_stores():
    import pandas as pd
    import polars as pl

    def converted(name, write):
        write(Path(folder, name))
        main(["convert", str(Path(folder, name)), f"{Path(name).stem}.zip"])

    awkzarr.to_zarr(stations(), "stations.zip")
    column = {"encoding": "WKB", "geometry_types": ["Point"], "bbox": [1, 2, 1, 2]}
    geo = {"primary_column": "shape", "columns": {"shape": column | {"edges": "spherical"}}}
    routes = pa.table({"shape": [POINT]}, metadata={"geo": json.dumps(geo)})
    with tempfile.TemporaryDirectory() as folder:
        converted("mercator.geojson", lambda path: path.write_text(collection(crs=MERCATOR)))
        converted("degrees.geojson", lambda path: path.write_text(collection()))
        converted("routes.parquet", lambda path: pq.write_table(routes, path))
    frame = pd.DataFrame({"x": pd.array([0.5], "Float32")}, pd.Index([7], name="id"))
    table = pa.table(frame)
    spark = {"org.apache.spark.sql.parquet.row.metadata": '{"fields":[{"name":"x"}]}'}
    awkzarr.to_zarr(table.replace_schema_metadata(table.schema.metadata | spark), "pandas.zip")
    awkzarr.to_zarr(pl.DataFrame({"g": pl.Series(["a"], dtype=pl.Enum(["a", "b"]))}), "polars.zip")


def unpacked(name, store):
    shutil.unpack_archive(STORES / f"{name}.zip", store)
    return store


def stored(name):
    """The form and the attrs as release 1.1 wrote them."""
    ds = awkzarr.open(STORES / f"{name}.zip")
    return forms.from_form(ds.form), dict(ds.attrs)


def types_in(node, attrs):
    from awkzarr._core.format.legacy import with_types_from_attrs
    from awkzarr._core.layout import logical

    node = with_types_from_attrs(node, attrs)
    assert with_types_from_attrs(node, attrs) is node
    return [logical.all_of(one.parameters) for one in node.descend() if logical.of(one)]


def test_calendars_and_scale_factors_become_types():
    found = {str(kind) for kinds in types_in(*stored("stations")) for kind in kinds}
    assert found == {"days since 2000-01-01, 360_day calendar", "times 0.5 plus 0.0", "m"}


@pytest.mark.parametrize(
    ("name", "crs", "edges"),
    [
        ("mercator", "EPSG:3857", "planar"),
        ("degrees", "OGC:CRS84", "planar"),
        ("routes", "OGC:CRS84", "spherical"),
    ],
)
def test_a_crs_and_edges_become_types(name, crs, edges):
    [shapes] = [kind for kinds in types_in(*stored(name)) for kind in kinds]
    assert (str(shapes), shapes.edges) == (f"geometry in {crs}", edges)


@pytest.mark.parametrize(
    "attrs",
    [
        {},
        {"type": np.arange(3), "awkzarr.xarray": 1, "awkzarr.metadata": {"geo": "["}},
        {"type": "FeatureCollection", "awkzarr.metadata": "geo"},
        {"awkzarr.xarray": {"variables": {"y": {"path": ["y"], "attrs": {"scale_factor": 2}}}}},
        {"awkzarr.metadata": {"geo": '{"columns": {"geometry": {"encoding": "WKB"}}}'}},
    ],
)
def test_attrs_that_describe_no_column_add_nothing(attrs):
    assert types_in(forms.from_form(ak.Array([{"geometry": 1}]).layout.form), attrs) == []


if __name__ == "__main__":
    write_stores()
