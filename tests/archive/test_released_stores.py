"""What any release stored opens, whole, in this version."""

import json
import shutil
import zipfile
from pathlib import Path

import awkward as ak
import pytest

import awkzarr
from awkzarr._format.documents import FEATURES
from tests.archive.expected import of_array, of_numpy, of_rows, of_statistics, of_table

HERE = Path(__file__).parent
STORES = sorted(HERE.glob("*/*.zip"))
GROWING = {"grown", "bundled", "edited", "edited-bundled", "repaired"}


def _assert_as_expected(place, archive):
    expected = json.loads(archive.with_name("expected.json").read_text())[archive.stem]
    ds = awkzarr.open(place)
    if "numpy" in expected:
        assert of_numpy(ds.to_numpy()) == expected["numpy"]
    elif "cells" in expected:
        assert of_numpy(awkzarr.open_cells(place)[...]) == expected["cells"]
    elif "arrow" in expected:
        assert of_table(ds.to_arrow()) == expected["arrow"]
    elif "statistics" in expected:
        assert of_statistics(ds) == expected["statistics"]
    elif "versions" in expected:
        for version, rows in expected["versions"]:
            assert of_rows(ak.from_zarr(place, version=version).to_list()) == rows
    else:
        assert of_array(ds.read()) == expected


@pytest.mark.parametrize(("release", "count"), [("1.0.0", 14), ("1.1.0", 24)])
def test_each_release_is_there(release, count):
    assert len(list(HERE.glob(f"{release}/*.zip"))) == count


def test_each_feature_of_the_format_is_there():
    required = set()
    for archive in STORES:
        with zipfile.ZipFile(archive) as file:
            for name in file.namelist():
                if name.endswith("zarr.json"):
                    attributes = json.loads(file.read(name)).get("attributes", {})
                    required.update(attributes.get("awkzarr", {}).get("requires", []))
    assert required == set(FEATURES)


@pytest.mark.parametrize("archive", STORES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_it_reads_as_it_was_written(archive, store):
    _assert_as_expected(archive, archive)
    shutil.unpack_archive(archive, store)
    _assert_as_expected(store, archive)
    assert awkzarr.open(store).verify().objects > 0
    if (store / "commits").exists():
        (store / "zarr.json").unlink()
        _assert_as_expected(store, archive)


@pytest.mark.parametrize(
    "archive", [path for path in STORES if path.stem in GROWING], ids=lambda path: path.stem
)
def test_it_can_still_grow(archive, store):
    shutil.unpack_archive(archive, store)
    rows = ak.from_zarr(store)
    ak.to_zarr(rows, store, mode="a")
    awkzarr.vacuum(awkzarr.compact(store), older_than=0)
    assert ak.from_zarr(store).to_list() == rows.to_list() * 2
