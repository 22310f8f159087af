"""Whatever stops a write, the dataset is the old one or the new one, and the next write works."""

import contextlib
import errno
import itertools
import multiprocessing
import os
import random
import re
import shutil
import signal
import time

import awkward as ak
import pytest
from zarr.storage import MemoryStore

import awkzarr
from awkzarr._core.storage import folder
from tests.core.log.changes import CHANGES, rows_at
from tests.support.stores import Failing, Faults

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*is committed, but:RuntimeWarning"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]

OLD = [{"x": [1, 2]}, {"x": [3]}]
NEW = [{"x": [4.5, 5.5]}]


def _stream(store):
    with awkzarr.Writer(store, mode="a", part_bytes=1) as writer:
        writer.write(NEW)
        writer.write(NEW)


WRITES = {
    "create": (lambda s: ak.to_zarr(NEW, s), NEW),
    "overwrite": (lambda s: ak.to_zarr(NEW, s, mode="w"), NEW),
    "append": (lambda s: ak.to_zarr(NEW, s, mode="a"), OLD + NEW),
    "stream": (_stream, OLD + NEW + NEW),
    "parts": (lambda s: awkzarr.commit(s, [awkzarr.write_part(NEW, s)], mode="a"), OLD + NEW),
    "add fields": (
        lambda s: awkzarr.add_fields(s, {"y": [7, 8]}),
        [OLD[0] | {"y": 7}, OLD[1] | {"y": 8}],
    ),
    "update attrs": (lambda s: awkzarr.update_attrs(s, {"a": 1}), OLD),
    "compact": (awkzarr.compact, OLD),
    "vacuum": (lambda s: awkzarr.vacuum(s, older_than=0), OLD),
    "delete": (lambda s: awkzarr.delete_rows(s, where="len(x) == 2"), OLD[1:]),
    "update": (lambda s: awkzarr.update_rows(s, NEW, rows=[0], evolve=True), NEW + OLD[1:]),
    "merging update": (lambda s: awkzarr.update_rows(s, OLD[:1], rows=[1]), OLD[:1] * 2),
    "fold": (awkzarr.compact, OLD),
    "replace": (
        lambda s: awkzarr.add_fields(s, {"x": "len(x)"}, replace=True),
        [{"x": 2}, {"x": 1}],
    ),
    "drop": (lambda s: awkzarr.drop_fields(s, "x"), [{}, {}]),
    "rename": (lambda s: awkzarr.rename_fields(s, {"x": "y"}), [{"y": row["x"]} for row in OLD]),
    "restore": (lambda s: awkzarr.restore(s, 0), OLD[:1]),
    "tag": (lambda s: awkzarr.tag(s, "a", 0), OLD),
    "overwrite a tag": (lambda s: ak.to_zarr(NEW, s, mode="w"), NEW),
    "vacuum around a tag": (lambda s: awkzarr.vacuum(s, older_than=0, keep=1), OLD),
}
QUICK, HEAVY = ("create", "overwrite", "append", "delete", "vacuum"), pytest.mark.heavy


@pytest.fixture(autouse=True)
def _row_numbers_go_in_parts(monkeypatch):
    """A deletion then has objects of its own to fail on."""
    monkeypatch.setattr("awkzarr._core.write.row_sets._INLINE_STEPS", 0)


def _prepare(name, store):
    if name != "create":
        for row in OLD:
            ak.to_zarr([row], store, mode="a")
    for _ in range({"merging update": 4, "fold": 1, "rename": 1}.get(name, 0)):
        awkzarr.update_rows(store, OLD[:1], rows=[0])
    if name.endswith("a tag"):
        awkzarr.tag(store, "kept", 0)
    if name.startswith("vacuum"):
        awkzarr.compact(store)
        awkzarr.write_part(NEW, store)


def _rows(store):
    try:
        return ak.from_zarr(store).to_list()
    except FileNotFoundError:
        return None


def _attempt(name, store):
    try:
        WRITES[name][0](store)
    except OSError as error:
        return error
    return None


def _notes(error):
    return error and str(getattr(error, "__notes__", ""))


def _check(name, store, error):
    write, new = WRITES[name]
    old, rows = None if name == "create" else OLD, _rows(store)
    assert rows in (old, new) if error else rows == new
    if rows != new or old == new:
        write(store)
    elif error:
        assert re.search("(was|may have been) committed", str(getattr(error, "__notes__", "")))
    awkzarr.vacuum(store, older_than=0)
    assert _rows(store) == new
    assert awkzarr.open(store).verify().rows == len(new)
    if name.endswith("a tag"):
        assert ak.from_zarr(store, version="kept").to_list() == OLD[:1]


@pytest.mark.parametrize("kind", Faults.KINDS)
@pytest.mark.parametrize("name", WRITES)
def test_a_failure_at_each_operation_of_a_zarr_store(name, kind):
    _prepare(name, MemoryStore(start := {}))
    checked = []
    for at in itertools.count():
        store, faults = MemoryStore(objects := dict(start)), Faults(at, kind)
        error = _attempt(name, Failing(store, faults))
        if faults.count <= at:
            break
        # Most failures leave the very same objects, and would be checked in the very same way.
        outcome = {key: one.to_bytes() for key, one in objects.items()}, _notes(error)
        if outcome not in checked:
            checked.append(outcome)
            _check(name, store, error)
    assert at > 3


class _FailingOs:
    """The `os` module, for the local store alone."""

    def __init__(self, faults):
        self._faults = faults

    def __getattr__(self, name):
        writes = name in ("write", "mkdir", "makedirs", "link", "replace", "rename", "fsync")
        if writes or name in ("pread", "stat", "fstat", "listdir", "unlink"):
            return self._faults.wrap(getattr(os, name), writes=writes)
        return getattr(os, name)


@pytest.mark.parametrize("kind", Faults.KINDS)
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n in QUICK else HEAVY) for n in WRITES]
)
def test_a_failure_at_each_system_call_of_a_folder(name, kind, tmp_path, monkeypatch):
    (tmp_path / "start").mkdir()
    _prepare(name, tmp_path / "start")
    monkeypatch.setenv("AWKZARR_THREADS", "1")
    for at in itertools.count():
        store, faults = shutil.copytree(tmp_path / "start", tmp_path / str(at)), Faults(at, kind)
        with monkeypatch.context() as patch:
            patch.setattr(folder, "os", _FailingOs(faults))
            error = _attempt(name, store)
        if faults.count <= at:
            break
        _check(name, store, error)
    assert at > 3


@pytest.mark.parametrize("kind", Faults.KINDS)
@pytest.mark.parametrize("name", ["append", "update", "compact to bundles", "compact from bundles"])
def test_a_failure_at_each_system_call_with_bundles(name, kind, tmp_path, monkeypatch):
    change = CHANGES[name]
    change.prepare(start := tmp_path / "start")
    old = rows_at(start)
    monkeypatch.setenv("AWKZARR_THREADS", "1")
    for at in itertools.count():
        store, faults = shutil.copytree(start, tmp_path / str(at)), Faults(at, kind)
        allowed = [old, change.rows]
        with monkeypatch.context() as patch, contextlib.suppress(OSError):
            patch.setattr(folder, "os", _FailingOs(faults))
            change.make(store)
            allowed.pop(0)
        assert (rows := rows_at(store)) in allowed
        awkzarr.vacuum(store, older_than=0)
        assert awkzarr.open(store).verify().rows == len(rows)
        if faults.count <= at:
            break
    assert at > 3


def test_a_full_disk_leaves_nothing_behind(store, monkeypatch):
    ak.to_zarr(OLD, store)
    before = sorted(store.rglob("*"))
    monkeypatch.setattr(folder, "os", _FailingOs(Faults(12, "full disk")))
    assert _attempt("append", store).errno == errno.ENOSPC
    assert sorted(store.rglob("*")) == before


def _step(store, n, bundle):
    """Each step leaves the rows [0], [0, 1] and so on, up to some number."""
    match n % 6:
        case 0:
            ak.to_zarr([{"x": [0] * 3000, "n": 0}], store, mode="w", bundle=bundle)
        case 3:
            awkzarr.compact(store)
        case 5:
            awkzarr.vacuum(store, older_than=0)
        case _:
            length = len(awkzarr.open(store))
            rows = [{"x": [i] * 2999 + [-1], "n": i} for i in (length, length + 1)]
            ak.to_zarr(rows, store, mode="a")


def _work_until_killed(store, started, bundle):
    started.set()
    for n in itertools.count():
        _step(store, n, bundle)


@pytest.mark.parametrize("bundle", [None, False])
def test_sigkill_at_random_moments(tmp_path, bundle):
    chance, fork, lengths = random.Random(0), multiprocessing.get_context("fork"), set()
    for trial in range(40):
        store, started = tmp_path / str(trial // 4), fork.Event()
        worker = fork.Process(target=_work_until_killed, args=(store, started, bundle), daemon=True)
        worker.start()
        assert started.wait(60)
        time.sleep(chance.random() ** 2 * 0.2)
        os.kill(worker.pid, signal.SIGKILL)
        worker.join()
        assert worker.exitcode == -signal.SIGKILL
        rows = _rows(store)
        if rows is None:
            ak.to_zarr([{"x": [0] * 3000, "n": 0}], store, bundle=bundle)
            continue
        lengths.add(len(rows))
        assert len(rows) % 2 == 1
        assert [(row["n"], row["x"][0], len(row["x"])) for row in rows] == [
            (i, i, 3000) for i in range(len(rows))
        ]
        _step(store, 1, bundle)
        assert awkzarr.open(store).verify().rows == len(rows) + 2
    assert len(lengths) > 1


def _edit_until_killed(store, started):
    started.set()
    for n in itertools.count():
        # Each change keeps `x == [n] * 500` in every row, whatever its name is just then.
        ds = awkzarr.open(store)
        name = ds.fields[1]
        match n % 8:
            case 0 | 4:
                awkzarr.update_rows(ds, {"n": [n], name: [[n] * 500]}, rows=[n % len(ds)])
            case 1:
                # Each worker starts anew, and may be killed before it restores the rows.
                awkzarr.delete_rows(ds, rows=[0] if len(ds) > 1 else [])
            case 2:
                awkzarr.rename_fields(ds, {name: "x" if name == "y" else "y"})
            case 3:
                awkzarr.add_fields(ds, {"n": "n + 1", name: f"{name} + 1"}, replace=True)
            case 5:
                awkzarr.compact(ds)
            case 6:
                awkzarr.vacuum(ds, older_than=0, keep=2)
            case 7:
                awkzarr.restore(ds, "start" if len(ds) < 5 else -1)


@pytest.mark.parametrize("bundle", [None, False])
def test_sigkill_during_edits(store, bundle):
    chance, fork = random.Random(0), multiprocessing.get_context("fork")
    start = [{"n": n, "x": [n] * 500} for n in range(60)]
    awkzarr.tag(ak.to_zarr(start, store, bundle=bundle), "start")
    for _ in range(30):
        worker = fork.Process(target=_edit_until_killed, args=(store, started := fork.Event()))
        worker.start()
        assert started.wait(60)
        time.sleep(chance.random() * 0.25)
        os.kill(worker.pid, signal.SIGKILL)
        worker.join()
        assert worker.exitcode == -signal.SIGKILL
        ds = awkzarr.open(store)
        assert all(values == [n] * 500 for n, values in (row.values() for row in _rows(store)))
        assert ds.verify().rows == awkzarr.history(store)[-1].rows
    assert ak.from_zarr(store, version="start").to_list() == start
    assert len({one.action for one in awkzarr.history(store)}) > 6
