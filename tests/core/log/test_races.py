import errno
import multiprocessing
import os
import shutil

import awkward as ak
import numpy as np
import pytest
import zarr

import awkzarr
from awkzarr import ConflictError
from awkzarr._core.write.transaction import Transaction
from tests.core.log import editors, upserters

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

WRITERS, BATCHES, ROWS = 8, 25, 3


def _append(store, writer, go):
    go.wait()
    for batch in range(BATCHES):
        number = writer * BATCHES + batch
        ak.to_zarr([{"n": number, "x": [number] * i} for i in range(ROWS)], store, mode="a")


def _compact(store, go, done):
    go.wait()
    while not done.is_set():
        awkzarr.compact(store)


def _whole_batches(store):
    array = ak.from_zarr(store)
    numbers = array.n.to_numpy().reshape(-1, ROWS)
    assert (numbers == numbers[:, :1]).all()
    assert ak.all(array.x == array.n)
    assert ak.num(array.x).to_list() == list(range(ROWS)) * len(numbers)
    return numbers[:, 0].tolist()


def _no_links(*_):
    raise OSError(errno.EPERM, "this file system has no hard links")


@pytest.mark.parametrize("situation", ["existing", "creating", "compacting", "without links"])
def test_racing_appends_all_arrive_once_while_another_reads(situation, store, monkeypatch):
    if situation in ("existing", "compacting"):
        ak.to_zarr(ak.Array([{"n": 0, "x": [0]}])[:0], store)
    if situation == "without links":
        monkeypatch.setattr(os, "link", _no_links)
    fork = multiprocessing.get_context("fork")
    go, done = fork.Event(), fork.Event()
    writers = [
        fork.Process(target=_append, args=(store, i, go), daemon=True) for i in range(WRITERS)
    ]
    others = [fork.Process(target=_compact, args=(store, go, done), daemon=True)] * (
        situation == "compacting"
    )
    for process in writers + others:
        process.start()
    go.set()
    seen = []
    try:
        while any(writer.is_alive() for writer in writers):
            if seen or (store / "commits/0/zarr.json").exists():
                now = _whole_batches(store)
                assert now[: len(seen)] == seen
                seen = now
    finally:
        done.set()
        for process in writers + others:
            process.join(120)
    assert {process.exitcode for process in writers + others} == {0}
    assert sorted(_whole_batches(store)) == list(range(WRITERS * BATCHES))
    assert (awkzarr.open(store).verify().parts < WRITERS * BATCHES) == (situation == "compacting")


@pytest.fixture
def meanwhile(monkeypatch):
    """Run something just before the next commit, as a faster writer would."""

    def arrange(other):
        commit = Transaction.commit

        def late(*args, **kwargs):
            monkeypatch.setattr(Transaction, "commit", commit)
            other()
            return commit(*args, **kwargs)

        monkeypatch.setattr(Transaction, "commit", late)

    return arrange


def _two_parts(store):
    for n in (1, 2):
        ak.to_zarr([{"x": n}], store, mode="a")


def test_only_one_of_two_creators_wins(store, meanwhile):
    meanwhile(lambda: ak.to_zarr([1], store))
    with pytest.raises(FileExistsError):
        ak.to_zarr([2], store)
    assert ak.from_zarr(store).to_list() == [1]
    assert awkzarr.vacuum(store, older_than=0).objects == 0


def test_a_loser_joins_its_type_to_the_winners(store, meanwhile):
    ak.to_zarr([1], store)
    meanwhile(lambda: ak.to_zarr([None], store, mode="a"))
    assert ak.to_zarr([2.5], store, mode="a").read().to_list() == [1, None, 2.5]
    meanwhile(lambda: ak.to_zarr(["a"], store, mode="w"))
    with pytest.raises(awkzarr.TypeMismatchError):
        ak.to_zarr([3j], store, mode="a")
    assert ak.from_zarr(store).to_list() == ["a"]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("append", "compact", [{"x": 1}, {"x": 2}, {"x": 3}]),
        ("compact", "append", [{"x": 1}, {"x": 2}, {"x": 3}]),
        ("compact", "add y", [{"x": 1, "y": 5}, {"x": 2, "y": 6}]),
        ("add z", "add y", [{"x": 1, "z": 7, "y": 5}, {"x": 2, "z": 8, "y": 6}]),
        ("append", "overwrite", [{"x": 9}]),
        ("append", "add y", ConflictError),
        ("overwrite", "add y", ConflictError),
        ("overwrite", "compact", ConflictError),
        ("add y", "compact", ConflictError),
        ("compact", "compact", ConflictError),
        ("vacuum", "append", ConflictError),
        ("remake", "append", ConflictError),
    ],
)
def test_a_loser_retries_only_where_its_change_still_applies(
    first, second, expected, store, meanwhile
):
    changes = {
        "append": lambda: ak.to_zarr([{"x": 3}], store, mode="a"),
        "overwrite": lambda: ak.to_zarr([{"x": 9}], store, mode="w"),
        "compact": lambda: awkzarr.compact(store),
        "add y": lambda: awkzarr.add_fields(store, {"y": [5, 6]}),
        "add z": lambda: awkzarr.add_fields(store, {"z": [7, 8]}),
        "vacuum": lambda: awkzarr.vacuum(store, older_than=0),
        "remake": lambda: shutil.rmtree(store) or _two_parts(store),
    }
    _two_parts(store)
    after_first = []
    meanwhile(lambda: (changes[first](), after_first.extend(ak.from_zarr(store).to_list())))
    if expected is ConflictError:
        with pytest.raises(ConflictError):
            changes[second]()
        expected = after_first
    else:
        changes[second]()
    assert ak.from_zarr(store).to_list() == expected
    assert awkzarr.open(store).verify().rows == len(expected)


def test_a_record_from_a_removed_dataset_is_passed_over(store, tmp_path):
    _two_parts(tmp_path / "removed")
    ak.to_zarr([{"x": 7}], store)
    shutil.copytree(tmp_path / "removed/commits/1", store / "commits/1")
    assert ak.from_zarr(store).to_list() == [{"x": 7}]
    ak.to_zarr([{"x": 8}], store, mode="a")
    (store / "zarr.json").unlink()
    assert ak.from_zarr(store).x.to_list() == [7, 8]


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_the_root_is_only_a_cache(store):
    ak.to_zarr(np.arange(2), store)
    zarr.consolidate_metadata(store)
    stale = (store / "zarr.json").read_bytes()
    ak.to_zarr([2], store, mode="a")
    assert b"consolidated_metadata" not in (store / "zarr.json").read_bytes()
    (store / "zarr.json").write_bytes(stale)
    assert ak.from_zarr(store).to_list() == [0, 1, 2]


@pytest.mark.parametrize(("new", "applies"), [([True], True), ([[1, "a"]], False)])
def test_compaction_applies_over_a_new_member_and_not_over_a_merge(new, applies, store, meanwhile):
    lists = ak.concatenate([[[1]], [["a"]]])
    for batch in (lists, lists[::-1]):
        ak.to_zarr(batch, store, mode="a")
    meanwhile(lambda: ak.to_zarr(new, store, mode="a", evolve=True))
    if applies:
        assert awkzarr.compact(store).verify().parts == 2
    else:
        with pytest.raises(ConflictError, match="merged members"):
            awkzarr.compact(store)
    assert ak.from_zarr(store).to_list() == [[1], ["a"], ["a"], [1], *new]


def test_a_loser_checks_the_winners_integers_against_its_own_floats(store, meanwhile):
    ak.to_zarr([1], store)
    meanwhile(lambda: ak.to_zarr([2**53 + 1], store, mode="a"))
    with pytest.raises(awkzarr.TypeMismatchError, match="exactly"):
        ak.to_zarr([0.5], store, mode="a")
    assert ak.from_zarr(store).to_list() == [1, 2**53 + 1]


def test_racing_edits_end_as_the_log_explains(store):
    editors.create(place := {"store": store})
    with multiprocessing.get_context("fork").Pool(len(editors.ROLES)) as pool:
        reports = pool.starmap(editors.work, [(place, n, 15) for n in range(len(editors.ROLES))])
    editors.assert_explained(place, reports)


@pytest.mark.parametrize("indexed", [False, True])
def test_racing_upserts_lose_no_update_and_repeat_no_key(store, indexed):
    upserters.race({"store": store}, multiprocessing.get_context("fork"), 8, indexed=indexed)
