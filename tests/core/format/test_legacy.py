"""The upgrade of what releases 1.0 and 1.1 stored."""

import json
import shutil
import zipfile

import awkward as ak
import numpy as np
import pytest

import awkzarr
from awkzarr._core.format.json_values import EncodedAttrs, EncodedForm
from awkzarr._core.format.legacy import with_types_from_attrs
from awkzarr._core.layout import forms, logical
from awkzarr._core.layout.traversal import walk
from tests.archive.expected import of_rows
from tests.support.old_stores import STORES, stations, unpacked
from tests.support.paths import TESTS
from tests.support.stores import document, forge

#: Release 1.0 wrote it from `cells[:2].obsm["airr"]`, a slice of an AnnData.
ANNDATA_SLICE = TESTS / "data/release-1.0/anndata-slice.zip"


def stored(name):
    """The form and the attrs as release 1.1 wrote them."""
    with zipfile.ZipFile(STORES / f"{name}.zip") as archive:
        manifest = json.loads(archive.read("zarr.json"))["attributes"]["awkzarr"]
    return EncodedForm(manifest["form"]).node, EncodedAttrs(manifest["attrs"]).decoded()


def types_in(node, attrs):
    node = with_types_from_attrs(node, attrs)
    assert with_types_from_attrs(node, attrs) is node
    return [logical.all_of(one.parameters) for one in walk(node) if logical.of(one)]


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


@pytest.mark.parametrize(
    "archive",
    [
        ANNDATA_SLICE,
        STORES / "stations.zip",
        STORES / "routes.zip",
        TESTS / "data/orders-1.1.zip",
        TESTS / "archive/1.0.0/unions-similar-records.zip",
        TESTS / "archive/1.1.0/bundled.zip",
    ],
    ids=lambda path: path.stem,
)
def test_an_upgrade_is_the_same_from_the_root_and_from_the_log_and_outlasts_a_purge(archive, store):
    shutil.unpack_archive(archive, store)
    before = awkzarr.open(store)
    form, rows = before.form.to_dict(), of_rows(before.read().to_list())
    awkzarr.update_attrs(store, {"changed": True})
    root = document(store)
    (store / "zarr.json").unlink()
    assert awkzarr.repair(store, apply=True).applied
    assert document(store)["form"] == root["form"]
    assert document(store).get("settings") == root.get("settings")
    awkzarr.purge(store, older_than=0)
    after = awkzarr.open(store)
    assert (after.form.to_dict(), of_rows(after.read().to_list())) == (form, rows)
    assert after.verify().parts > 0


def test_a_type_outlasts_the_attrs_that_stated_it(store):
    awkzarr.update_attrs(unpacked("stations", store), {}, replace=True)
    with pytest.raises(awkzarr.TypeMismatchError, match="calendar"):
        awkzarr.to_zarr(stations(calendar="noleap"), store, mode="a")


def test_a_type_goes_with_attrs_that_an_old_release_removed(store):
    awkzarr.update_attrs(unpacked("stations", store), {}, replace=True)
    forge(store / "commits/1", lambda commit: commit.update(version=[1, 1]))
    (store / "zarr.json").unlink()
    assert awkzarr.open(store).form.to_dict() == forms.to_form(stored("stations")[0]).to_dict()


def test_a_slice_of_an_anndata_array_loses_its_view_state_and_takes_appends(store):
    shutil.unpack_archive(ANNDATA_SLICE, store)
    assert "_view_args" in document(store)["form"]["parameters"]
    ds = awkzarr.to_zarr([[{"umi": 2}]], store, mode="a")
    assert str(ds.type) == "3 * var * {umi: int64}"
    assert ds.read().to_list() == [[], [{"umi": 1}], [{"umi": 2}]]
