import os
import subprocess
import sys
import zipfile

import awkward as ak
import numpy as np
import pytest
import zarr
from zarr.storage import LocalStore, MemoryStore, ZipStore

import awkzarr
from awkzarr._core import progress
from tests.support.stores import files

ROWS = [[1.5, 2.5], [], [3.5]]


def test_importing_attaches_the_functions_to_awkward():
    assert (ak.to_zarr, ak.from_zarr) == (awkzarr.to_zarr, awkzarr.from_zarr)
    assert {"to_zarr", "from_zarr"} <= set(ak.__all__)


@pytest.mark.parametrize("path", [None, "a/b"])
@pytest.mark.parametrize(
    "make",
    [
        lambda folder: str(folder / "new" / "x.zarr"),
        lambda folder: folder / "x.zip",
        lambda folder: LocalStore(folder),
        lambda folder: MemoryStore(),
        lambda folder: zarr.open_group(folder, mode="w").create_group("inner"),
    ],
)
def test_each_kind_of_store_is_created_refused_and_replaced(make, path, tmp_path):
    store = make(tmp_path)
    assert ak.to_zarr(ROWS, store, path=path).read().to_list() == ROWS
    with pytest.raises(FileExistsError, match='mode="w"'):
        ak.to_zarr([1], store, path=path)
    assert ak.from_zarr(store, path=path).to_list() == ROWS
    ak.to_zarr(["new"], store, path=path, mode="w")
    assert ak.from_zarr(store, path=path).to_list() == ["new"]


def test_a_home_folder_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    ak.to_zarr(ROWS, "~/x.zarr")
    assert ak.from_zarr(tmp_path / "x.zarr").to_list() == ROWS


def test_a_dataset_outlives_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ds = ak.to_zarr(ROWS, "x.zarr")
    monkeypatch.chdir(tmp_path.parent)
    assert ds.read().to_list() == ROWS


def test_groups_above_are_made_and_others_attributes_kept(store):
    root = zarr.open_group(store, mode="w")
    root.create_group("a/b", attributes={"theirs": float("inf")})
    for mode in ("w-", "a", "w"):
        ak.to_zarr(ROWS, store, path="a/b", mode=mode)
    ak.to_zarr(ROWS, store, path="c/d")
    assert zarr.open_group(store)["a/b"].attrs["theirs"] == float("inf")
    assert "awkzarr" in zarr.open_group(store)["c"]["d"].attrs


def test_a_zip_has_each_key_once_and_zarr_reads_it(tmp_path):
    ak.to_zarr(ROWS, tmp_path / "x.zip")
    names = zipfile.ZipFile(tmp_path / "x.zip").namelist()
    assert len(names) == len(set(names))
    with ZipStore(tmp_path / "x.zip") as store:
        (path,) = [name.removesuffix("/c/0") for name in names if name.endswith("-data/c/0")]
        assert zarr.open_array(store, path=path, mode="r")[:].tolist() == [1.5, 2.5, 3.5]
        assert ak.from_zarr(store).to_list() == ROWS


def test_a_zip_is_never_changed_and_a_failed_write_leaves_no_file(tmp_path):
    path = tmp_path / "x.zip"
    ak.to_zarr(ROWS, path, path="one")
    before = files(tmp_path)
    with pytest.raises(awkzarr.AwkzarrError, match="written once"):
        ak.to_zarr(ROWS, path, path="one", mode="a")
    with pytest.raises(FileExistsError, match="other data"):
        ak.to_zarr(ROWS, path, path="two", mode="w")
    with pytest.raises(KeyError):
        ak.to_zarr(ROWS, path, path="one", mode="w", encoding={"typo": {}})
    assert files(tmp_path) == before


def _other_files(store):
    store.mkdir()
    (store / "thesis.tex").write_text("years of work")


def _other_parts(store):
    (store / "parts").mkdir(parents=True)
    (store / "parts" / "gearbox.stl").write_text("solid")


@pytest.mark.parametrize("mode", ["w-", "w", "a"])
@pytest.mark.parametrize(
    ("fill", "holds"),
    [
        (_other_files, 'other files: "thesis.tex"'),
        (_other_parts, 'other files: "parts"'),
        (lambda store: ak.to_parquet([1], store), "a Parquet file"),
        (lambda store: zarr.create_array(store, data=np.arange(3)), "a Zarr v3 array"),
        (
            lambda store: zarr.create_array(store, data=np.arange(3), zarr_format=2),
            "a Zarr v2 array",
        ),
        (lambda store: zarr.create_group(store).create_group("x"), 'a Zarr v3 group with "x"'),
    ],
)
def test_what_is_not_ours_is_named_and_left_alone(fill, holds, mode, store):
    fill(store)
    before = files(store.parent)
    with pytest.raises(FileExistsError, match=holds):
        ak.to_zarr(ROWS, store, mode=mode)
    with pytest.raises(FileNotFoundError, match=holds):
        ak.from_zarr(store)
    assert files(store.parent) == before


def test_replacing_deletes_the_old_arrays_and_nothing_else(store):
    ak.to_zarr([{"old": 1}], store)
    awkzarr.add_fields(store, {"older": [2]})
    (store / "notes.txt").write_text("mine")
    ak.to_zarr([{"new": 1}], store, mode="w")
    assert not [key for key in files(store) if "-old" in key]
    assert (store / "notes.txt").read_text() == "mine"


def test_a_dataset_with_a_damaged_root_can_be_replaced(store):
    ak.to_zarr(ROWS, store)
    (store / "zarr.json").write_text("{")
    assert ak.to_zarr([1], store, mode="w").read().to_list() == ak.from_zarr(store).to_list() == [1]


def test_a_parent_group_lists_what_can_be_read(store):
    ak.to_zarr(ROWS, store, path="runs/one")
    with pytest.raises(FileNotFoundError, match=r'"runs/one"\. Choose one with path='):
        ak.from_zarr(store)
    with pytest.raises(FileNotFoundError, match="no dataset there"):
        ak.from_zarr(store, path="runs/two")
    with pytest.raises(FileExistsError, match="nothing can be stored inside"):
        ak.to_zarr(ROWS, store, path="runs/one/parts/x")


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"mode": "r+"}, ValueError),
        ({"compression": "gzip"}, ValueError),
        ({"chunk_bytes": 0}, ValueError),
        ({"chunk_bytes": 2**40}, ValueError),
        ({"chunk_bytes": "1MB"}, TypeError),
        ({"zarr_format": 4}, ValueError),
        ({"path": "../outside"}, ValueError),
        ({"encoding": {"*": {"level": 1}}}, ValueError),
        ({"storage_options": {"anon": True}}, TypeError),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(options, error, store):
    with pytest.raises(error):
        ak.to_zarr(ROWS, store, **options)
    assert not files(store.parent)


def test_a_read_only_store_is_not_written(tmp_path):
    with pytest.raises(PermissionError, match="reading only"):
        ak.to_zarr(ROWS, LocalStore(tmp_path, read_only=True))


def test_a_bar_shows_when_asked_for_or_when_watched_work_is_long(store, capsys, monkeypatch):
    ak.to_zarr(ROWS, store)
    assert not capsys.readouterr().err
    ak.from_zarr(store, progress=True)
    assert "Reading: 100%" in capsys.readouterr().err
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    ak.to_zarr(ROWS, store, mode="w")
    assert not capsys.readouterr().err
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    ak.to_zarr(ROWS, store, mode="w", progress=False)
    assert not capsys.readouterr().err
    ak.to_zarr(ROWS, store, mode="w")
    assert "Writing: 100%" in capsys.readouterr().err


@pytest.mark.parametrize("name", [".DS_Store", "Thumbs.db", "desktop.ini", "commits/._.DS_Store"])
def test_what_a_file_browser_leaves_is_ignored(name, store):
    (store / name).parent.mkdir(parents=True)
    (store / name).write_bytes(b"\0")
    assert ak.to_zarr(ROWS, store).read().to_list() == ROWS
    assert (store / name).exists()


def test_parts_before_the_first_commit_are_not_listed_for_each_other(store, monkeypatch):
    parts, listed, listdir = [awkzarr.write_part([0], store)], [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(str(path)) or listdir(path))
    parts += [awkzarr.write_part([n], store) for n in (1, 2)]
    assert listed
    assert str(store / "parts") not in listed
    assert awkzarr.commit(store, parts).read().to_list() == [0, 1, 2]


def test_awkwards_own_functions_of_these_names_give_way_to_ours():
    code = (
        "import awkward as ak; ak.to_zarr = ak.from_zarr = print; ak.__all__.append('to_zarr'); "
        "import awkzarr; assert ak.__all__.count('to_zarr') == 1; "
        "assert (ak.to_zarr, ak.from_zarr) == (awkzarr.to_zarr, awkzarr.from_zarr)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
