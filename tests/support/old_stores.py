"""The stores in tests/data/release-1.1, and the data that release 1.1 wrote into them.

| store | written from |
|---|---|
| stations | `stations()` |
| mercator, degrees | the GeoJSON of `collection(crs=MERCATOR)` and of `collection()` |
| routes | GeoParquet with `POINT` in the column `shape`, whose edges are spherical |
| pandas | a frame with the index `id`, as an Arrow table with Spark's metadata |
| polars | a frame with the Enum column `g` |
| masked | columns with values under their masks |
"""

import json
import shutil

import numpy as np
import xarray as xr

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


def unpacked(name, store):
    shutil.unpack_archive(STORES / f"{name}.zip", store)
    return store
