"""What any release stored opens, whole, in this version."""

import json
import shutil
from pathlib import Path

import awkward as ak
import pytest

import awkzarr
from tests.archive.expected import of_array, of_numpy

HERE = Path(__file__).parent
STORES = sorted(HERE.glob("*/*.zip"))


def _assert_as_expected(ds, archive):
    expected = json.loads(archive.with_name("expected.json").read_text())[archive.stem]
    found = {"numpy": of_numpy(ds.to_numpy())} if "numpy" in expected else of_array(ds.read())
    assert found == expected


def test_the_first_release_is_there():
    assert len(list(HERE.glob("1.0.0/*.zip"))) == 14


@pytest.mark.parametrize("archive", STORES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_it_reads_as_it_was_written(archive, store):
    _assert_as_expected(awkzarr.open(archive), archive)
    shutil.unpack_archive(archive, store)
    _assert_as_expected(awkzarr.open(store), archive)
    assert awkzarr.open(store).verify().objects > 0
    if (store / "commits").exists():
        (store / "zarr.json").unlink()
        _assert_as_expected(awkzarr.open(store), archive)


@pytest.mark.parametrize("archive", [path for path in STORES if path.stem == "grown"])
def test_it_can_still_grow(archive, store):
    shutil.unpack_archive(archive, store)
    rows = ak.from_zarr(store)
    ak.to_zarr(rows, store, mode="a")
    awkzarr.vacuum(awkzarr.compact(store), older_than=0)
    assert ak.from_zarr(store).to_list() == rows.to_list() * 2
