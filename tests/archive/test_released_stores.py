"""What any release stored opens, whole, in this version, and takes changes.

`make.py` writes most of a release's stores. Release 1.0 wrote `unions-*` from the random batches of
`tests/model`, and 1.0 and 1.1 wrote `in-turns-*` in turns. Their expected values are what 1.0 read.
"""

import json
import shutil
import zipfile
from pathlib import Path

import awkward as ak
import pyarrow as pa
import pytest
from matplotlib.figure import Figure

import awkzarr
from awkzarr._core.format import documents
from tests.archive.expected import of_array, of_numpy, of_rows, of_statistics, of_table
from tests.support.stores import document

HERE = Path(__file__).parent
STORES = sorted(HERE.glob("*/*.zip"))
TABLE_TYPES = {"when": pa.timestamp("s", "Asia/Tokyo"), "prices": pa.list_(pa.decimal128(3, 2))}
each_store = pytest.mark.parametrize(
    "archive", STORES, ids=lambda path: f"{path.parent.name}/{path.stem}"
)


def _assert_as_expected(place, archive):
    expected = json.loads(archive.with_name("expected.json").read_text())[archive.stem]
    ds = awkzarr.open(place)
    if "numpy" in expected:
        assert of_numpy(ds.to_numpy()) == expected["numpy"]
    elif "cells" in expected:
        assert of_numpy(awkzarr.open_cells(place)[...]) == expected["cells"]
    elif "arrow" in expected:
        # The recorded types are pyarrow's text, which may change, so `TABLE_TYPES` stands for them.
        found = of_table(table := ds.to_arrow())
        assert dict(zip(table.column_names, table.schema.types, strict=True)) == TABLE_TYPES
        assert all(found[key] == expected["arrow"][key] for key in ("metadata", "rows"))
    elif "statistics" in expected:
        assert of_statistics(ds) == expected["statistics"]
    elif "versions" in expected:
        for version, rows in expected["versions"]:
            assert of_rows(ak.from_zarr(place, version=version).to_list()) == rows
    else:
        assert of_array(ds.read()) == expected


@pytest.mark.parametrize(("release", "count"), [("1.0.0", 22), ("1.1.0", 28)])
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
    assert required == set(documents.FEATURES)


@each_store
def test_it_reads_as_it_was_written(archive, store):
    _assert_as_expected(archive, archive)
    shutil.unpack_archive(archive, store)
    _assert_as_expected(store, archive)
    assert awkzarr.open(store).verify().objects > 0
    if (store / "commits").exists():
        (store / "zarr.json").unlink()
        _assert_as_expected(store, archive)


@each_store
def test_it_takes_an_append_an_update_and_a_compaction(archive, store):
    shutil.unpack_archive(archive, store)
    if archive.stem == "v2":
        # An export is never changed, so its copy is.
        export, store = awkzarr.open(store), store.with_name("copy.zarr")
        ak.to_zarr(export, store)
    before = awkzarr.open(store)
    rows = before.read()
    if isinstance(rows, ak.Record):
        assert of_array(awkzarr.compact(store).read()) == of_array(rows)
        return
    expected = of_rows(rows.to_list() * 2)
    assert of_rows(ak.to_zarr(rows, store, mode="a").read().to_list()) == expected
    expected[0] = expected[-1]
    assert of_rows(awkzarr.update_rows(store, rows[-1:], rows=[0]).read().to_list()) == expected
    assert of_array(ak.from_zarr(store, version=before.version)) == of_array(rows)
    awkzarr.vacuum(awkzarr.compact(store), older_than=0)
    after = awkzarr.open(store)
    assert of_rows(after.read().to_list()) == expected
    assert (after.type.content, after.verify().parts) == (before.type.content, 1)
    assert document(store)["version"] == [2, 0]


@pytest.mark.parametrize("name", ["1.1.0/grown", "1.1.0/edited-bundled"])
def test_canonical_part_records_are_decoded_straight_from_their_text(name, monkeypatch):
    monkeypatch.delattr(documents, "as_canonical")
    ds = awkzarr.open(HERE / f"{name}.zip")
    assert len(ds.read()) == len(ds)


@pytest.mark.parametrize(("name", "greatest"), [("lossless", 1.6), ("lossy", None)])
def test_a_range_from_release_1_0_is_not_trusted_after_a_lossy_filter(name, greatest):
    ds = awkzarr.open(HERE / "1.0.0" / f"{name}.zip")
    assert ds.describe()[()].max == greatest
    assert ds.plot(ax=Figure().subplots()).patches[0].get_data().values.sum() == 3


def test_the_history_of_commits_from_release_1_0():
    assert all(one.time for one in awkzarr.history(HERE / "1.0.0" / "compacted.zip"))
    versions = awkzarr.history(HERE / "1.0.0" / "vacuumed.zip")
    assert [one.readable for one in versions] == [False, False, True, True]
