"""`add_fields` and `compact` give the same dataset with an executor as without one."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import (
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)

import awkward as ak
import fsspec
import numpy as np
import pytest
from zarr.storage import MemoryStore

import awkzarr
from awkzarr import AwkzarrError, ConflictError, TypeMismatchError, add_fields, compact
from awkzarr._core.write import workers
from tests.support import executors, leaks, stores
from tests.support.executors import Pickling, assert_same, edited, in_parts, part_names, twin
from tests.support.forks import forks

pytestmark = forks


def processes(method):
    return ProcessPoolExecutor(2, multiprocessing.get_context(method))


POOLS = {
    "threads": lambda: ThreadPoolExecutor(3),
    "fork": lambda: processes("fork"),
    "spawn": lambda: processes("spawn"),
}


def add_all(store, batch_size, **options):
    fields = executors.every_kind_of_field(len(awkzarr.open(store)))
    return add_fields(store, fields, batch_size=batch_size, **options)


@pytest.mark.parametrize("kind", POOLS)
def test_each_kind_of_pool_gives_the_same_dataset_at_a_relative_path(
    store, kind, tmp_path, monkeypatch
):
    alone = twin(edited(store))
    with POOLS[kind]() as pool:
        # The workers start in another folder than the one that the path is relative to.
        pool.submit(int).result()
        monkeypatch.chdir(tmp_path)
        add_all(store.name, 16, executor=pool)
        add_all(alone, 16)
        assert_same(store, alone)
        compact(store.name, part_bytes=2000, executor=pool)
        compact(alone, part_bytes=2000)
    assert_same(store, alone)
    assert len(stores.part_folders(store)) > 2
    assert awkzarr.open(store).lookup([101], on="n").read().wide.to_list() == [202]


@pytest.mark.parametrize(
    ("prepare", "batch_size"),
    [
        (in_parts, 5),
        (in_parts, 1000),
        (edited, 7),
        (lambda store: in_parts(store, [64]), 9),
        (lambda store: in_parts(store, range(4, 64, 4)), 3),
    ],
)
def test_fields_are_the_same_however_batches_and_parts_overlap(store, prepare, batch_size):
    alone = twin(prepare(store))
    add_all(store, batch_size, executor=Pickling())
    add_all(alone, batch_size)
    assert_same(store, alone)
    assert len(part_names(store)) == len(part_names(alone))


@pytest.mark.parametrize("most_calls", [2, 256])
def test_a_function_gets_each_batch_once(store, monkeypatch, most_calls):
    monkeypatch.setattr(workers, "_MOST_CALLS", most_calls)
    numbers, seen = awkzarr.open(edited(store)).read().n.to_list(), []
    with ThreadPoolExecutor(3) as pool:
        fields = {"m": lambda rows: seen.append(rows.n.to_list()) or rows.n * 2}
        ds = add_fields(store, fields, batch_size=4, executor=pool)
    assert sorted(seen) == sorted(numbers[at : at + 4] for at in range(0, len(numbers), 4))
    assert ds.read().m.to_list() == [2 * n for n in numbers]


@pytest.mark.parametrize("rows", [slice(None), slice(0, 20)])
def test_parts_without_rows_get_the_fields_too(store, rows):
    awkzarr.delete_rows(in_parts(store), rows=rows)
    alone, length = twin(store), len(awkzarr.open(store))
    fields = {"a": executors.inside_lists, "b": "n + 1", "c": ak.Array(np.arange(length))}
    for place, executor in (store, Pickling()), (alone, None):
        add_fields(place, fields, batch_size=8, executor=executor)
        compact(place, executor=executor)
        add_fields(
            place, {"d": "n * 2.5", "e": executors.inside_lists}, batch_size=8, executor=executor
        )
    assert_same(store, alone)


def test_a_join_and_a_replaced_key_are_the_same(store):
    alone = twin(edited(store))
    table = {"n": [55, 3, 1000], "label": ak.str.to_categorical(ak.Array(["a", "b", "unused"]))}
    for place, executor in (store, Pickling()), (alone, None):
        add_fields(place, table | {"hits.k": [1, 2, 3]}, on="n", executor=executor)
        add_fields(place, {"n": "n + 1000"}, replace=True, executor=executor)
    assert_same(store, alone)
    assert awkzarr.open(store).lookup([1055], on="n").read().label.to_list() == ["a"]


def item_count(rows):
    return ak.num(rows.obs)


@pytest.mark.parametrize("fields", [{"count": item_count}, {"obs.u": "obs.t * 2"}])
def test_lists_that_have_gained_items_are_the_same(store, fields):
    for ids, times in ([1, 2, 3], [5, 5, 5]), ([2, 4], [3, 1]), ([1, 4, 5], [9, 0, 2]):
        awkzarr.append_grouped(store, {"id": ids, "t": times}, by="id", into="obs", order_by="t")
    alone = twin(store)
    for place, executor in (store, Pickling()), (alone, None):
        add_fields(place, fields, batch_size=2, executor=executor)
        ds = compact(place, part_bytes=100, executor=executor)
        assert ds.read().obs.t.to_list() == [[5, 9], [3, 5], [5], [0, 1], [2]]
    assert_same(store, alone)


def test_an_expression_that_needs_uint64_in_one_part_has_it_in_all(store):
    for n in (1, 2**62, 3):
        awkzarr.to_zarr({"n": [n]}, store, mode="a")
    found = add_fields(store, {"m": "n + n"}, executor=Pickling()).read().m
    assert (str(found.type), found.to_list()) == ("3 * uint64", [2, 2**63, 6])


def huge_then_fractional(rows):
    return rows.n + 2**60 + 1 if rows.n[0] < 13 else rows.n / 2


def test_types_that_would_change_a_value_are_refused(store):
    before = part_names(in_parts(store))
    with pytest.raises(TypeMismatchError, match="cannot hold all those integers"):
        add_fields(store, {"m": huge_then_fractional}, batch_size=13, executor=Pickling())
    assert part_names(store) == before


def negated(rows):
    return -rows.x


def test_one_large_part_is_spread_and_no_rows_travel(store):
    x = np.random.default_rng(1).random(100_000)
    awkzarr.to_zarr({"x": x}, store)
    adding, compacting = Pickling(), Pickling()
    add_fields(store, {"y": negated}, batch_size=10_000, executor=adding)
    awkzarr.delete_rows(store, rows=[0])
    ds = compact(store, part_bytes=400_000, executor=compacting)
    assert np.array_equal(ds.read().y, -x[1:])
    for executor, fewest in (adding, 10), (compacting, 4):
        assert len(executor.sent) >= fewest
        assert max(map(len, executor.sent + executor.received)) < 8000


def test_each_worker_gets_only_its_share_of_an_array(store):
    for _ in range(4):
        awkzarr.to_zarr({"x": np.zeros(10_000)}, store, mode="a")
    values, executor = np.arange(40_000.0), Pickling()
    assert np.array_equal(add_fields(store, {"y": values}, executor=executor).read().y, values)
    assert sum(map(len, executor.sent)) < 1.1 * values.nbytes


def test_tasks_that_run_twice_leave_only_what_vacuum_removes(store):
    alone = twin(edited(store))
    for place, executor in (store, Pickling(times=2)), (alone, None):
        add_all(place, 16, executor=executor)
        compact(place, part_bytes=2000, executor=executor)
    assert len(part_names(store)) > len(part_names(alone))
    for place in store, alone:
        awkzarr.vacuum(place, older_than=0)
    assert_same(store, alone)
    assert len(part_names(store)) == len(part_names(alone))


@pytest.mark.parametrize("kind", ["threads", "fork"])
def test_a_failure_is_raised_and_leaves_nothing(store, kind):
    before = stores.files(in_parts(store))
    with POOLS[kind]() as pool:
        with pytest.raises(ZeroDivisionError, match="row 50"):
            add_fields(store, {"m": executors.fail_at_50}, batch_size=2, executor=pool)
        assert stores.files(store) == before


def test_ctrl_c_does_not_wait_and_the_running_task_is_cleaned_up(store):
    before, go_on, calls = stores.files(in_parts(store)), threading.Event(), []

    def slow(rows):
        calls.append(1)
        if len(calls) == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            assert go_on.wait(60)
        return rows.n

    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(KeyboardInterrupt):
            add_fields(store, {"m": slow}, batch_size=2, executor=pool)
        go_on.set()
    assert len(calls) == 3
    assert stores.files(store) == before


def exit_at_50(rows):
    return os._exit(1) if ak.any(rows.n == 50) else rows.n


def test_a_broken_pool_changes_nothing(store):
    alone = twin(in_parts(store))
    with processes("fork") as pool, pytest.raises(BrokenExecutor) as caught:
        add_fields(store, {"m": exit_at_50}, batch_size=2, executor=pool)
    assert "nothing was changed" in caught.value.__notes__[0]
    for place in store, alone:
        awkzarr.vacuum(place, older_than=0)
    assert_same(store, alone)
    assert part_names(store) == part_names(alone)


def test_calls_that_somebody_cancels_end_the_change(store):
    class Cancelling(Executor):
        def submit(self, call, /):
            (future := Future()).cancel()
            return future

    with pytest.raises(CancelledError):
        compact(in_parts(store), executor=Cancelling())
    assert awkzarr.open(store).version == 4


def test_a_lambda_for_processes_gets_a_clear_error(store):
    before = stores.files(in_parts(store))
    with processes("fork") as pool, pytest.raises(TypeError, match=r"<lambda>.* top of a module"):
        add_fields(store, {"m": lambda rows: rows.n}, batch_size=50, executor=pool)
    assert stores.files(store) == before


class Doubling(ak.Array):
    def doubled(self):
        return self.x * 2


def doubled(rows):
    return rows.doubled()


def test_a_datasets_behavior_travels_only_to_functions(store):
    awkzarr.to_zarr(ak.Array([{"x": 1}], with_name="Doubling"), store)
    add_fields(awkzarr.open(store, behavior={"any": lambda: 0}), {"y": "x"}, executor=Pickling())
    ds = awkzarr.open(store, behavior={("*", "Doubling"): Doubling})
    assert add_fields(ds, {"z": doubled}, batch_size=9, executor=Pickling())[0].z == 2


def test_a_lambdas_own_error_is_not_blamed_on_pickling(store):
    with ThreadPoolExecutor(1) as pool, pytest.raises(AttributeError, match="no field named"):
        add_fields(in_parts(store), {"m": lambda rows: rows.nn}, batch_size=50, executor=pool)


def test_bad_arguments_are_refused_before_any_work(store):
    ds, executor = awkzarr.open(in_parts(store)), Pickling()
    with pytest.raises(TypeError, match="pass batch_size="):
        add_fields(ds, {"m": negated}, executor=executor)
    with pytest.raises(ValueError, match="already is a column"):
        add_fields(ds, {"m": negated, "n": 1}, batch_size=5, executor=executor)
    with pytest.raises(awkzarr.FilterError):
        add_fields(ds, {"m": "nn + 1"}, executor=executor)
    with pytest.raises(TypeError, match="get_executor"):
        compact(ds, executor=4)
    assert not executor.sent


@pytest.mark.parametrize("url", [False, True])
def test_a_store_in_memory_takes_only_threads(url, tmp_path):
    memory = in_parts(f"memory://{tmp_path.name}/data.zarr" if url else MemoryStore())
    with processes("fork") as pool:
        for change in compact, lambda ds, **more: add_fields(ds, {"m": 1}, **more):
            with pytest.raises(AwkzarrError, match="ThreadPoolExecutor"):
                change(memory, executor=pool)
    with ThreadPoolExecutor(2) as pool:
        add_fields(memory, {"m": lambda rows: rows.n}, batch_size=9, executor=pool)
        assert compact(memory, executor=pool).read().m.to_list() == list(range(64))


def test_a_zip_file_is_refused(tmp_path):
    ds = awkzarr.to_zarr({"x": [1]}, tmp_path / "data.zip")
    with pytest.raises(AwkzarrError, match="written once"):
        add_fields(ds, {"y": 1}, executor=Pickling())


def test_workers_that_see_another_folder_at_the_path_commit_nothing(store):
    other = twin(in_parts(store))

    class Elsewhere(Pickling):
        def submit(self, call, /):
            store.rename(aside := store.with_name("aside"))
            other.rename(store)
            future = super().submit(call)
            store.rename(other)
            aside.rename(store)
            return future

    with pytest.raises(ConflictError, match="another store"):
        compact(store, executor=Elsewhere())
    assert awkzarr.open(store).read().n.to_list() == list(range(64))


def once(action):
    waiting = [action]
    return lambda: waiting and waiting.pop()()


@pytest.mark.parametrize(
    "rival",
    [
        lambda store: awkzarr.to_zarr(executors.events(64, 70), store, mode="a"),
        lambda store: awkzarr.delete_rows(store, rows=[1]),
        lambda store: awkzarr.update_rows(store, {"n": -5}, rows=[40]),
        compact,
    ],
)
def test_a_racing_writer_counts_as_the_earlier_one(store, rival):
    alone, fields = twin(in_parts(store)), {"m": executors.from_the_batchs_first}
    add_fields(store, fields, batch_size=6, executor=Pickling(after=once(lambda: rival(store))))
    rival(alone)
    add_fields(alone, fields, batch_size=6)
    assert_same(store, alone)


@pytest.mark.parametrize("fields", [{"m": "n"}, {"m": executors.from_the_batchs_first}])
def test_a_vacuum_that_removes_a_workers_part_is_a_conflict(store, fields):
    executor = Pickling(after=once(lambda: awkzarr.vacuum(store, older_than=0)))
    with pytest.raises(ConflictError, match="vacuumed"):
        add_fields(in_parts(store), fields, batch_size=6, executor=executor)
    assert awkzarr.open(store).fields == ["n", "tag", "hits"]


def fail_all_requests():
    leaks.Talkative.allowed = 0


def test_a_workers_error_shows_no_secret(store, monkeypatch):
    fsspec.register_implementation("talkative", leaks.Talkative, clobber=True)
    objects = {f"a.zarr/{key}": data for key, data in stores.files(in_parts(store)).items()}
    monkeypatch.setattr(leaks.Talkative, "objects", objects)
    monkeypatch.setattr(leaks.Talkative, "allowed", 10**6)
    ds = awkzarr.open(leaks.planted("talkative://host/a.zarr"))
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), fail_all_requests) as pool:
        error = leaks.attempt(compact, ds, executor=pool)
    assert "all tries of talkative://host/a.zarr" in str(error.__cause__)
