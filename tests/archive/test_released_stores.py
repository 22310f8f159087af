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
from tests.support.stores import document, files, is_bundled, part_folders

HERE = Path(__file__).parent
STORES = sorted(HERE.glob("*/*.zip"))
TABLE_TYPES = {"when": pa.timestamp("s", "Asia/Tokyo"), "prices": pa.list_(pa.decimal128(3, 2))}


def _name(archive):
    return f"{archive.parent.name}/{archive.stem}"


each_store = pytest.mark.parametrize("archive", STORES, ids=_name)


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


@pytest.mark.parametrize("archive", [one for one in STORES if one.stem != "v2"], ids=_name)
def test_a_second_compaction_changes_nothing(archive, store):
    shutil.unpack_archive(archive, store)
    expected = of_rows(ak.to_list([awkzarr.open(store).read()]))
    assert of_rows(ak.to_list([awkzarr.compact(store).read()])) == expected
    before = files(store / "parts")
    awkzarr.compact(store)
    assert files(store / "parts") == before


@pytest.mark.parametrize("name", ["1.0.0/nodes", "1.1.0/nodes"])
def test_compaction_bundles_a_lone_part_with_many_small_arrays(name, store):
    shutil.unpack_archive(HERE / f"{name}.zip", store)
    before, count = ak.from_zarr(store), len(files(store))
    assert len(part_folders(store)) == 1
    awkzarr.vacuum(awkzarr.compact(store), older_than=0)
    assert is_bundled(*part_folders(store))
    assert len(files(store)) < count * 0.7
    assert of_rows(ak.from_zarr(store).to_list()) == of_rows(before.to_list())
    assert awkzarr.open(store).verify().rows == len(before)


@pytest.mark.parametrize("name", ["1.0.0/nodes", "1.1.0/nodes", "1.1.0/bundled-nodes"])
def test_new_fields_lie_beside_the_old_arrays(name, store):
    shutil.unpack_archive(HERE / f"{name}.zip", store)
    before = ak.from_zarr(store)
    new = {"p": list(range(len(before))), "q": list(range(7, 7 + len(before)))}
    ds = awkzarr.add_fields(store, new)
    assert {key.rpartition("-data/")[2] for key in files(store)} >= {"c/0", "c.0"}
    assert ds.verify().rows == len(before)
    assert ak.to_list(ds.read(columns=["p", "q"])) == ak.Array(new).to_list()
    assert of_rows(ds.read()[before.fields].to_list()) == of_rows(before.to_list())
    assert awkzarr.purge(store, older_than=0).foreign == ()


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
