"""Other tools' stores through the public interface."""

import pickle
import shutil

import awkward as ak
import numpy as np
import pytest
import zarr

import awkzarr
from tests.support.anndata_writing import write_element
from tests.support.numpy_arrays import assert_same, cells
from tests.support.zarr2_stores import EXPECTED, PEAKS, SIGNAL, ZARR2, edit_json


@pytest.mark.parametrize("name", EXPECTED)
def test_stores_written_by_zarr_2_are_read(name):
    kind, values = EXPECTED[name]
    array = awkzarr.from_zarr(ZARR2 / name)
    assert (str(array.type), array.tolist()) == (kind, values)
    ds = pickle.loads(pickle.dumps(awkzarr.open(ZARR2 / name)))
    assert (str(ds.type), len(ds)) == (kind, len(values))
    assert ds.read(rows=[-1, 0, -1]).tolist() == [values[-1], values[0], values[-1]]
    assert ds[1:].tolist() == values[1:]


def test_a_wrong_count_is_reported():
    with pytest.raises(awkzarr.CorruptDataError, match="declares 2 cells"):
        awkzarr.from_zarr(ZARR2 / "wrong-count.zarr")


@pytest.mark.parametrize("how", ["path", "folder", "zip", "store"])
def test_a_hyperspy_signal_is_read(tmp_path, how):
    store, path = ZARR2 / "peaks.zspy", f"{SIGNAL}/data"
    if how == "folder":
        store, path = store / path, None
    elif how == "zip":
        archive = shutil.make_archive(tmp_path / "peaks", "zip", store)
        store = shutil.move(archive, tmp_path / "peaks.zspy")
    elif how == "store":
        store = zarr.storage.WrapperStore(zarr.storage.LocalStore(store, read_only=True))
    ds, expected = awkzarr.open(store, path=path), cells(PEAKS).reshape(2, 3)
    assert_same(ds.to_numpy(), expected)
    assert_same(ds.to_numpy(rows=[1]), expected[1:])


def test_a_parent_group_lists_what_can_be_read():
    with pytest.raises((FileNotFoundError, awkzarr.AwkzarrError), match=f"{SIGNAL}/data"):
        awkzarr.open(ZARR2 / "peaks.zspy")


def test_a_pickled_array_is_refused_by_name(tmp_path):
    path = shutil.copytree(ZARR2 / "plain.zarr", tmp_path / "old.zarr")
    edit_json(path / ".zarray", filters=[{"id": "pickle", "protocol": 5}])
    with pytest.raises(awkzarr.AwkzarrError, match=r"old\.zarr.*pickle"):
        awkzarr.from_zarr(path)


@pytest.mark.parametrize("mode", ["w-", "w", "a"])
def test_an_old_store_is_never_written_to(tmp_path, mode):
    path = shutil.copytree(ZARR2 / "plain.zarr", tmp_path / "old.zarr")
    before = {file: file.read_bytes() for file in path.iterdir()}
    with pytest.raises((FileExistsError, awkzarr.AwkzarrError)):
        awkzarr.to_zarr([np.ones(1, "i4")], path, mode=mode)
    assert {file: file.read_bytes() for file in path.iterdir()} == before


def test_an_old_store_is_copied_in_batches(tmp_path):
    with awkzarr.Writer(tmp_path / "new.zarr") as writer:
        for batch in awkzarr.open(ZARR2 / "plain.zarr").batches(2):
            writer.write(batch)
    array = awkzarr.from_zarr(tmp_path / "new.zarr")
    assert (str(array.type), array.tolist()) == EXPECTED["plain.zarr"]


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore:Support for Awkward Arrays")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_an_array_in_an_anndata_store_is_read(tmp_path, zarr_format):
    anndata = pytest.importorskip("anndata")
    airr = ak.Array([[{"locus": "TRA", "umi": 2}, {"locus": None, "umi": 0}], [], None])
    cells = anndata.AnnData(np.ones((3, 2)), obsm={"airr": airr})
    write_element(tmp_path / "cells.zarr", "/", cells, zarr_format)
    theirs = anndata.read_zarr(tmp_path / "cells.zarr").obsm["airr"]
    ours = awkzarr.from_zarr(tmp_path / "cells.zarr", path="obsm/airr")
    assert ours.tolist() == theirs.tolist() == airr.tolist()
    assert ours.type == airr.type
    some = awkzarr.from_zarr(tmp_path / "cells.zarr", path="obsm/airr", rows=[2, 0], columns="umi")
    assert some.tolist() == [None, [{"umi": 2}, {"umi": 0}]]
