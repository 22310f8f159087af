import pickle
import subprocess
import sys

import awkward as ak
import dask
import numpy as np
import pytest
import zarr
import zarr.storage

import awkzarr
import awkzarr.dask
from awkzarr.dask import to_delayed, to_zarr
from tests.dask.support import Counting, events, part_folders
from tests.support.exact import assert_exact
from tests.support.paths import TESTS


def lists(partitions):
    return [array.to_list() for array in dask.compute(*partitions)]


def delayed(*arrays):
    return [dask.delayed(ak.Array)(array) for array in arrays]


def must_not_run():
    raise AssertionError("work was started")


def test_only_three_names_are_public():
    assert awkzarr.dask.__all__ == ["from_zarr", "to_delayed", "to_zarr"]


def test_dask_is_imported_on_use_and_its_absence_says_what_to_install():
    script = """
import sys, awkzarr, awkzarr.dask
assert "dask" not in sys.modules
sys.modules["dask"] = sys.modules["dask_awkward"] = None
for name, arguments in [("to_delayed", "a"), ("to_zarr", "ab"), ("from_zarr", "a")]:
    try:
        getattr(awkzarr.dask, name)(*arguments)
    except ImportError as error:
        print(error)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    extras = [line.partition('".[')[2].partition("]")[0] for line in run.stdout.splitlines()]
    assert extras == ["dask", "dask", "dask-awkward"]


def test_partitions_are_row_ranges_whatever_the_parts(store):
    array = events()
    ak.to_zarr(array[:25], store)
    ak.to_zarr(array[25:], store, mode="a")
    found = dask.compute(*to_delayed(store, rows_per_partition=11))
    assert len(found) == 4
    for i, partition in enumerate(found):
        assert_exact(partition, array[11 * i : 11 * i + 11])


def test_one_large_part_is_cut_by_its_size_in_memory(store):
    ak.to_zarr(np.broadcast_to(np.float64(1), (40_000, 1000)), store)
    sizes = dask.compute(*[partition.nbytes for partition in to_delayed(store)])
    assert len(sizes) == 3
    assert sum(sizes) == 320_000_000
    assert max(sizes) <= 128 << 20


@pytest.mark.parametrize("size", [None, 5])
def test_no_rows_make_one_typed_partition(store, size):
    ak.to_zarr(events()[:0], store)
    (partition,) = to_delayed(store, rows_per_partition=size)
    assert partition.compute().type == events()[:0].type


def test_only_the_chosen_columns_are_read_and_only_when_computed(store):
    ak.to_zarr(events(), store, bundle=False)
    counting = Counting.at(store)
    partitions = to_delayed(counting, columns="muons.pt")
    assert counting.buffers == set()
    assert lists(partitions) == [events()[["muons"], ["pt"]].to_list()]
    assert counting.buffers == {"muons-offsets", "muons.pt-data"}


def test_a_narrowed_dataset_serves_as_the_store(store):
    pt = ak.to_zarr(events(), store)["muons", "pt"]
    assert lists(to_delayed(pt)) == [events().muons.pt.to_list()]
    with pytest.raises(TypeError, match="with a Dataset"):
        to_delayed(pt, path="inner")


def test_another_tools_store_is_partitioned_too():
    old = TESTS / "data/zarr2/plain.zarr"
    partitions = pickle.loads(pickle.dumps(to_delayed(old, rows_per_partition=2)))
    assert [row for rows in lists(partitions) for row in rows] == ak.from_zarr(old).to_list()


@pytest.mark.parametrize(("size", "error"), [(0, ValueError), (1.5, TypeError), (True, TypeError)])
def test_a_bad_partition_size_is_refused(store, size, error):
    ak.to_zarr([1], store)
    with pytest.raises(error, match="rows_per_partition"):
        to_delayed(store, rows_per_partition=size)


def test_partitions_see_the_state_at_the_call(store):
    ak.to_zarr([1, 2], store)
    partitions = to_delayed(store)
    ak.to_zarr([0.5], store, mode="a")
    assert str(partitions[0].compute().type) == "2 * int64"
    ak.to_zarr([3, 4], store, mode="w")
    with pytest.raises(awkzarr.StaleDatasetError):
        dask.compute(*partitions)


def test_keys_are_the_same_only_for_the_same_data(store):
    def key(source=store, **options):
        return to_delayed(source, **options)[0].key

    dataset = ak.to_zarr(events(), store)
    assert key() == key() == key(dataset)
    keys = [
        key(),
        key(columns="n"),
        key(dataset["n"]),
        key(dataset[["n", "met"]]),
        key(dataset[["met", "n"]]),
        key(rows_per_partition=3),
        key(attrs={"x": 1}),
        key(behavior={"point": ak.Record}),
    ]
    awkzarr.update_attrs(store, {"x": 2})
    keys.append(key())
    ak.to_zarr(events()[::-1], store, mode="w")
    keys.append(key())
    assert len(set(keys)) == len(keys)


class Point(ak.Record):
    pass


def test_attrs_named_axes_and_behavior_are_kept(store, tmp_path):
    points = ak.Array([[{"x": 1}], [], [{"x": 2}]], with_name="point", attrs={"run": 7})
    ak.to_zarr(ak.with_named_axis(points, ("event", "hit")), store)
    partitions = to_delayed(store, rows_per_partition=2, behavior={"point": Point}, attrs={"b": 1})
    assert isinstance(partitions[1].compute()[0, 0], Point)
    copy = to_zarr(partitions, tmp_path / "copy.zarr").read()
    assert (copy.attrs["run"], copy.attrs["b"]) == (7, 1)
    assert copy.named_axis == {"event": 0, "hit": 1}


def test_a_copy_is_exact_and_takes_one_commit(store, tmp_path):
    ak.to_zarr(events(), store)
    copy = to_zarr(to_delayed(store, rows_per_partition=7), tmp_path / "copy.zarr")
    assert_exact(copy.read(), events())
    assert len(part_folders(tmp_path / "copy.zarr")) == 6
    assert [path.name for path in tmp_path.glob("copy.zarr/commits/[0-9]*")] == ["0"]


def test_a_dataset_can_be_replaced_by_a_function_of_itself(store):
    ak.to_zarr([1, 2, 3], store)
    doubled = [one * 2 for one in to_delayed(store, rows_per_partition=1)]
    assert to_zarr(doubled, store, mode="w").read().to_list() == [2, 4, 6]


def test_partitions_join_like_appends(store):
    written = to_zarr(delayed([], [[1]], [], [None, [0.5]]), store)
    assert written.read().to_list() == [[1.0], None, [0.5]]


def test_one_delayed_or_a_generator_of_them_is_accepted(store):
    (one,) = delayed([1])
    to_zarr(one, store)
    assert to_zarr((one for _ in range(2)), store, mode="a").read().to_list() == [1, 1, 1]


def test_the_options_of_a_write_apply(store):
    group = zarr.open_group(store).create_group("outer")
    rows = delayed([{"x": [1, 2]}], [{"x": [3], "y": 1}])
    written = to_zarr(rows, group, path="inner", evolve=True, fill_value=-1, compression=None)
    assert written["x"].to_numpy(pad=True).tolist() == [[1, 2], [3, -1]]
    assert ak.from_zarr(store, path="outer/inner").y.to_list() == [None, 1]
    assert not any("blosc" in path.read_text() for path in store.rglob("*-data/zarr.json"))


@pytest.mark.parametrize("compute", [True, False])
def test_a_write_that_cannot_succeed_is_refused_before_any_work(store, tmp_path, compute):
    work = [dask.delayed(must_not_run)()]
    ak.to_zarr([1], store)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/thesis.txt").write_text("mine")
    for place, options, error, message in [
        (store, {}, FileExistsError, "already holds"),
        (store, {"mode": "r+"}, ValueError, "mode must be"),
        (store, {"mode": "a", "compression": "gzip"}, ValueError, "compression must be"),
        (tmp_path / "notes", {"mode": "w"}, FileExistsError, "never replaced"),
        (tmp_path / "new.zip", {}, awkzarr.AwkzarrError, "zip file"),
        (zarr.storage.LocalStore(store, read_only=True), {"mode": "a"}, PermissionError, "reading"),
    ]:
        with pytest.raises(error, match=message):
            to_zarr(work, place, compute=compute, **options)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.zarr", "notes"]


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (ak.Array([1]), TypeError, "awkzarr.to_zarr for data in memory"),
        ([*delayed([1]), ak.Array([1])], TypeError, "holds Array"),
        ("out.zarr", TypeError, "data comes first"),
        ([], ValueError, "no partitions"),
    ],
)
def test_what_is_not_a_collection_is_refused(store, data, error, message):
    with pytest.raises(error, match=message):
        to_zarr(data, store)
    assert not store.exists()


def test_a_failed_task_commits_nothing(store):
    ak.to_zarr([1], store)
    with pytest.raises(AssertionError, match="work was started"):
        to_zarr([*delayed([2]), dask.delayed(must_not_run)()], store, mode="a")
    assert ak.from_zarr(store).to_list() == [1]


def test_a_refused_commit_removes_its_parts(store):
    ak.to_zarr([{"x": 1}], store)
    before = part_folders(store)
    with pytest.raises(awkzarr.TypeMismatchError):
        to_zarr(delayed([{"x": 2}], [{"y": 3}]), store, mode="a")
    assert part_folders(store) == before


def test_a_store_in_memory_works_with_threads_and_is_refused_otherwise():
    memory = zarr.storage.MemoryStore()
    to_zarr(delayed([1], [2]), memory)
    work = [dask.delayed(must_not_run)()]
    with pytest.raises(awkzarr.AwkzarrError, match="other processes"):
        to_zarr(work, memory, mode="a", compute=False)
    with (
        dask.config.set(scheduler="processes"),
        pytest.raises(awkzarr.AwkzarrError, match="other processes"),
    ):
        to_zarr(work, memory, mode="a")
    assert ak.from_zarr(memory).to_list() == [1, 2]


def test_an_icechunk_session_works_with_threads_and_is_refused_otherwise(tmp_path):
    icechunk = pytest.importorskip("icechunk")
    repository = icechunk.Repository.create(icechunk.local_filesystem_storage(str(tmp_path)))
    session = repository.writable_session("main")
    with (
        dask.config.set(scheduler="processes"),
        pytest.raises(awkzarr.AwkzarrError, match="other processes"),
    ):
        to_zarr([dask.delayed(must_not_run)()], session.store)
    to_zarr(delayed([[1, 2]], [[], [3]]), session.store)
    session.commit("Add rows")
    assert lists(to_delayed(repository.readonly_session("main").store)) == [[[1, 2], [], [3]]]


@pytest.mark.parametrize("mode", ["w-", "w", "a"])
def test_a_deferred_write_waits_and_commits_once(store, mode):
    write = to_zarr(delayed([1], [2]), store, mode=mode, compute=False)
    assert not store.exists()
    assert write.compute().read().to_list() == [1, 2]
    folders = part_folders(store)
    assert write.compute().read().to_list() == [1, 2]
    assert part_folders(store) == folders


def test_two_deferred_appends_of_the_same_rows_both_count(store):
    rows = delayed([1], [2])
    dask.compute(*[to_zarr(rows, store, mode="a", compute=False) for _ in range(2)])
    assert ak.from_zarr(store).to_list() == [1, 2, 1, 2]


def test_a_deferred_write_does_not_take_another_writers_dataset_for_its_own(store):
    write = to_zarr(delayed([1]), store, compute=False)
    ak.to_zarr([1], store)
    with pytest.raises(FileExistsError):
        write.compute()


def test_a_deferred_append_is_not_repeated_after_compaction_and_vacuum(store):
    write = to_zarr(delayed([1], [2]), store, mode="a", compute=False)
    write.compute()
    awkzarr.compact(store)
    assert len(write.compute()) == 2
    awkzarr.vacuum(store, older_than=0)
    assert len(part_folders(store)) == 1
    assert len(write.compute()) == 2
    assert len(part_folders(store)) == 1
    assert awkzarr.open(store).verify().rows == 2


def test_a_deferred_write_leaves_plain_zarr(store):
    to_zarr(delayed([1, 2], [3, 5]), store, compute=False).compute()
    members = zarr.open_group(store, mode="r").members(max_depth=None)
    arrays = [node[:].tolist() for _, node in members if isinstance(node, zarr.Array)]
    assert sorted(arrays) == [[1, 2], [3, 5]]


@pytest.mark.parametrize("where", ["x % 3 == 0", lambda rows: rows.x % 3 == 0])
def test_where_is_judged_by_the_tasks(store, where):
    ak.to_zarr({"x": np.arange(10), "y": -np.arange(10)}, store)
    counting = Counting.at(store)
    partitions = to_delayed(counting, columns="y", where=where, rows_per_partition=2)
    assert counting.buffers == set()
    assert lists(partitions) == [[{"y": 0}], [{"y": -3}], [], [{"y": -6}], [{"y": -9}]]


def test_a_bad_filter_is_refused_before_any_task_runs(store):
    with pytest.raises(awkzarr.FilterError):
        to_delayed(ak.to_zarr({"x": [1]}, store), where="y > 0")


def test_other_rows_and_filters_get_other_keys(store):
    ds = ak.to_zarr({"x": np.arange(4)}, store)
    partitions = [
        *(to_delayed(ds, where=where)[0] for where in ("x < 2", "x > 1")),
        *(to_delayed(ds.select(rows=rows))[0] for rows in ([0, 3], [3, 0])),
    ]
    found = dask.compute(*pickle.loads(pickle.dumps(partitions)))
    assert [one.x.to_list() for one in found] == [[0, 1], [2, 3], [0, 3], [3, 0]]
