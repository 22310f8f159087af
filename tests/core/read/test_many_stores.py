"""Lists of stores and patterns, read in place as one dataset."""

import asyncio
import pickle
import random
import shutil
import threading

import awkward as ak
import fsspec
import numpy as np
import pytest
from zarr.storage import LocalStore, WrapperStore

import awkzarr
from tests.core.filter import generating
from tests.support.exact import assert_exact, plain
from tests.support.samples import categorical
from tests.support.stores import Counting, part_folders


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for job in (2, 10, 1):
        rows = ak.Array({"job": [job] * 2, "x": [[job], []]}, attrs={"job": job})
        ak.to_zarr(rows, f"job-{job}.zarr")


def test_a_pattern_is_sorted_and_a_list_keeps_its_order(jobs, tmp_path):
    assert ak.from_zarr("job-*.zarr").job.to_list() == [1, 1, 10, 10, 2, 2]
    assert len(awkzarr.open(tmp_path.parent / "**" / tmp_path.name / "job-[12].zarr")) == 4
    assert len(awkzarr.open(tmp_path.glob("job-?.zarr"))) == 4
    assert len(awkzarr.open(f"file://{tmp_path}/job-?.zarr")) == 4
    ds = awkzarr.open(["job-2.zarr", "job-1*.zarr", LocalStore("job-2.zarr")])
    assert ds[[7, 0, 4], "x"].to_list() == [[], [2], [10]]
    assert (dict(ds.attrs), ds.describe()["job"].max, ds.verify().rows) == ({"job": 2}, 10, 8)
    assert "job-2.zarr and 3 more" in repr(ds)
    assert pickle.loads(pickle.dumps(ds)).read().to_list() == ds.read().to_list()


def test_a_path_that_exists_as_written_wins(jobs):
    ak.to_zarr([7], "job-[12].zarr")
    assert awkzarr.compact(awkzarr.open("job-[12].zarr")).read().to_list() == [7]


def test_a_pattern_for_urls(tmp_path):
    root = f"memory://{tmp_path.name}"
    try:
        for name in ("b", "a", "[ab]"):
            ak.to_zarr([name], f"{root}/{name}.zarr", path="inner")
        assert ak.from_zarr(f"{root}/?.zarr", path="inner").to_list() == ["a", "b"]
        assert ak.from_zarr(f"{root}/[ab].zarr", path="inner").to_list() == ["[ab]"]
    finally:
        fsspec.filesystem("memory").rm(root, recursive=True)


def test_what_cannot_be_opened_is_named(jobs, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"run-\*.zarr: .* nothing matches"):
        awkzarr.open("run-*.zarr")
    (tmp_path / "job-3.zarr").mkdir()
    with pytest.raises(FileNotFoundError, match=r"job-3.zarr: no dataset"):
        awkzarr.open("job-*.zarr")
    with pytest.raises(ValueError, match="empty"):
        awkzarr.open([])


def test_they_cannot_be_changed(jobs):
    with pytest.raises(awkzarr.AwkzarrError, match="only a whole"):
        awkzarr.update_attrs(awkzarr.open("job-2*.zarr"), {"a": 1})


def test_types_that_an_append_would_refuse_are_refused(tmp_path):
    a, b, c = (tmp_path / name for name in "abc")
    ak.to_zarr({"x": [2**53 + 1]}, a), ak.to_zarr({"x": [0.5]}, b), ak.to_zarr({"y": [1]}, c)
    with pytest.raises(awkzarr.TypeMismatchError, match="cannot hold all those integers"):
        awkzarr.open([a, b])
    with pytest.raises(awkzarr.TypeMismatchError, match=r"/c does not fit.*evolve=True"):
        awkzarr.open([b, c])
    found = ak.from_zarr([b, c], evolve=True)
    assert found.to_list() == [{"x": 0.5, "y": None}, {"x": None, "y": 1}]


@pytest.mark.parametrize(
    "arrays",
    [
        [[1, "a"], ["b", [2]], [None, 2.5]],
        [[[1]], ["a", ["b"]], [[1, "c"]]],
        [[{"x": 1}, 5], [{"x": 2, "y": 3}], [6, {"y": 4}]],
        [categorical([0, 1], ["a", "b"]), categorical([0, -1], ["c", "a"])],
        [[], np.arange(3, dtype="i1"), np.ones(2, "f4")],
    ],
)
def test_they_read_as_appends_of_each_would(tmp_path, arrays):
    for i, array in enumerate(arrays):
        appended = ak.to_zarr(array, tmp_path / "all", mode="a", evolve=True)
        ak.to_zarr(array, tmp_path / f"{i}.zarr")
    ds = awkzarr.open(tmp_path / "*.zarr", evolve=True)
    assert_exact(ds.read(), appended.read())
    assert_exact(ds.read(rows=[-1, 0]), appended.read(rows=[-1, 0]))


@pytest.mark.parametrize("seed", range(8))
def test_stores_of_several_parts_with_evolved_types(tmp_path, seed):
    whole = generating.dataset(random.Random(seed), tmp_path / "a")
    stores = [tmp_path / "b", tmp_path / "a", tmp_path / "b"]
    ak.to_zarr({"id": [0.5], "extra": ["text"]}, stores[0])
    ds = awkzarr.open(stores, evolve=True)
    found = ds.read(columns="!extra", rows=slice(1, -1), where="id >= 2")
    assert plain(found) == plain(whole.read(where="id >= 2"))


def test_a_filter_passes_over_whole_stores(jobs, tmp_path):
    stores = [Counting(tmp_path / f"job-{job}.zarr") for job in (1, 2)]
    assert ak.from_zarr(stores, where="job == 2").x.to_list() == [[2], []]
    assert [bool(one.chunk_reads) for one in stores] == [False, True]


def test_they_open_concurrently(jobs):
    class Meeting(WrapperStore):
        async def get(self, key, prototype, byte_range=None):
            if key == "zarr.json":
                await asyncio.to_thread(meeting.wait, 20)
            return await self._store.get(key, prototype, byte_range)

    meeting = threading.Barrier(3)
    assert len(awkzarr.open([Meeting(LocalStore(f"job-{job}.zarr")) for job in (1, 2, 10)])) == 6


def test_an_error_names_the_store_that_was_replaced_or_damaged(jobs, tmp_path):
    ds = awkzarr.open("job-*.zarr")
    ds.read()
    ak.to_zarr([1], "job-2.zarr", mode="w")
    with pytest.raises(awkzarr.StaleDatasetError, match=r"^job-2"):
        ds[-2]
    shutil.rmtree(next(part_folders(tmp_path / "job-10.zarr")[0].glob("*offsets")))
    with pytest.raises(awkzarr.CorruptDataError, match=r"^job-10"):
        ds[2]


def test_a_store_that_a_pattern_matches_in_two_ways_counts_once(tmp_path):
    ak.to_zarr([1], tmp_path / "inner" / "a.zarr")
    assert len(awkzarr.open(tmp_path / "**" / "**" / "*.zarr")) == 1
