"""A power cut leaves the old dataset or the new one, and the new one if the call had returned.

`AWKZARR_POWER_CUTS` asks for that many more random cuts at each moment, and then also tries the
cuts that differ only in their leftovers.
"""

import contextlib
import errno
import itertools
import json
import multiprocessing
import os
import random
import re
import shutil
import threading

import awkward as ak
import numpy as np
import pytest
import zarr
from zarr.storage import LocalStore, WrapperStore

import awkzarr
from tests.core.log import disk
from tests.core.log.changes import CHANGES, NEW, OLD, Change, append, nothing, rows_at, then, write

pytestmark = [
    pytest.mark.skipif(os.name != "posix", reason="follows files by their inodes"),
    pytest.mark.filterwarnings("ignore:Consolidated metadata"),
    pytest.mark.filterwarnings("ignore:Object at .* is not recognized"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]

RANDOM_CUTS = int(os.environ.get("AWKZARR_POWER_CUTS", "0"))
#: These sync some folders twice. `write_part` must keep its part whether or not a commit follows;
#: a purge makes two commits, and then syncs what killed writers may have removed. Each worker
#: syncs the folder `parts`.
REPEATS = ("first parts", "purge", "purge a field", "add a field by workers")
DOCUMENTS = ("zarr.json", ".zgroup", ".zattrs", ".zmetadata")


@pytest.fixture(autouse=True)
def _in_one_order(monkeypatch):
    monkeypatch.setenv("AWKZARR_THREADS", "1")


def _part_of(path):
    return found[1] if (found := re.search("parts/([0-9][^/]+)", path)) else None


def _manifests(value):
    """Those in a group's document, which may be consolidated."""
    if isinstance(value, dict):
        if "parts" in value.get("awkzarr", {}):
            yield value["awkzarr"]
        for inner in value.values():
            yield from _manifests(inner)


def _without_leftovers(image):
    """Less temporary files, and parts that nothing names."""
    image = {path: data for path, data in image.items() if not path.endswith(".tmp")}
    text = b"".join(data for path, data in image.items() if data and not _part_of(path))
    return {path: data for path, data in image.items() if (_part_of(path) or "").encode() in text}


class Trial:
    """One change, recorded, and the checks of what a cut leaves of it."""

    def __init__(self, change, tmp_path):
        self._folder, self._path = tmp_path / "cut", change.path
        (real := tmp_path / "real").mkdir(parents=True)
        change.prepare(real / change.path)
        self.recording = recording = disk.Recording(real)
        with recording.running():
            change.make(real / change.path)
        assert rows_at(real / change.path) == change.rows
        self.steps, self._passed = recording.steps, set()
        self.syncs = [n for n, step in enumerate(self.steps) if step.change is None]
        self._old, self._new = recording.image([]), recording.image(self.steps)

    def after_cut(self, steps):
        """The dataset's place, in a copy of what these steps leave."""
        return self._restored(self.recording.image(steps))

    def _restored(self, image):
        shutil.rmtree(self._folder, ignore_errors=True)
        disk.restore(image, self._folder)
        return self._folder / self._path

    def _seen(self, image):
        """All that a user can tell."""
        place = self._restored(image)
        try:
            if (rows := rows_at(place)) is None or place.suffix in (".jsonl", ".parquet"):
                return rows
            (dataset := awkzarr.open(place)).verify()
            versions = (
                [] if place.suffix or (place / ".zgroup").exists() else awkzarr.history(place)
            )
            tagged = {t: rows_at(place, version=t) for version in versions for t in version.tags}
            return rows, dict(dataset.attrs), tagged
        except (awkzarr.AwkzarrError, ValueError) as error:
            return type(error)

    def _check_for_other_readers(self, image):
        """They trust any group's document, and take a missing chunk for zeros."""
        for path, data in image.items():
            if path.endswith(DOCUMENTS) and not _part_of(path):
                assert data, f"{path} is torn"
                listed = [part[0] for one in _manifests(json.loads(data)) for part in one["parts"]]
                for name in listed:
                    now, old, new = (
                        {key: value for key, value in one.items() if _part_of(key) == name}
                        for one in (image, self._old, self._new)
                    )
                    assert now, f"{path} lists a part that is gone"
                    assert now in (old, new), f"{path} lists a part that is not whole"

    def check_return(self, steps):
        returned = self.recording.image(disk.only_synced(steps))
        assert returned == self._new, "the call returned too soon"

    def check(self, steps):
        self.check_return(steps)
        if not self._passed:
            self._allowed = self._seen(self._old), self._seen(self._new)
            assert not isinstance(self._allowed[1], type)
        for kept in disk.cuts(steps, random.Random(0), RANDOM_CUTS):
            image = self.recording.image(kept)
            key = frozenset((image if RANDOM_CUTS else _without_leftovers(image)).items())
            if key not in self._passed:
                self._check_for_other_readers(image)
                assert self._seen(image) in self._allowed, sorted(image)
                self._passed.add(key)

    def is_idle(self, sync):
        """Whether a sync had nothing to keep."""
        unsure = disk.split(self.steps[:sync])[1]
        return all(self.steps[n].inode != self.steps[sync].inode for n in unsure)


@pytest.mark.parametrize("name", CHANGES)
def test_a_cut_at_any_step_leaves_the_old_or_the_new(name, tmp_path):
    trial = Trial(CHANGES[name], tmp_path)
    trial.check(trial.steps)
    # The check can fail, and the change needs each of its syncs.
    for sync in itertools.filterfalse(trial.is_idle, trial.syncs):
        path = trial.steps[sync].path
        if name not in REPEATS or path.endswith((".tmp", "zarr.json", "c.0")):
            with pytest.raises(AssertionError):
                trial.check(trial.steps[:sync] + trial.steps[sync + 1 :])


@pytest.mark.parametrize("name", ["create", "overwrite", "Writer", "add a field"])
def test_a_commit_waits_for_the_syncs_of_other_threads(name, tmp_path, monkeypatch):
    monkeypatch.delenv("AWKZARR_THREADS")
    monkeypatch.setattr("awkzarr._core.storage.folder._OWN_SYNC_BYTES", 1)
    trial = Trial(CHANGES[name], tmp_path)
    trial.check(trial.steps)


@pytest.mark.parametrize("name", ["append", "add a field"])
@pytest.mark.parametrize(
    "tidy",
    [
        lambda place: awkzarr.vacuum(place, older_than=0),
        lambda place: awkzarr.purge(place, older_than=0),
        lambda place: (awkzarr.repair(place, apply=True), awkzarr.vacuum(place, older_than=0)),
    ],
)
def test_a_part_whose_document_a_cut_has_emptied_is_only_a_leftover(name, tidy, tmp_path):
    trial = Trial(CHANGES[name], tmp_path)
    # Every name reaches the disk, and no file's bytes do.
    steps = trial.steps[: trial.syncs[0]]
    place = trial.after_cut([step for step in steps if isinstance(step.change, dict)])
    assert sorted(one.stat().st_size > 0 for one in place.glob("parts/*/zarr.json")) == [0, 1]
    tidy(place)
    assert rows_at(place) == OLD
    assert awkzarr.open(place).verify().uncommitted == ()
    assert len(list(place.glob("parts/*/zarr.json"))) == 1


class _Subclass(LocalStore):
    pass


def _obstore_in_a_wrapper(place):
    local = pytest.importorskip("obstore.store").LocalStore(place, mkdir=True)
    return WrapperStore(zarr.storage.ObjectStore(local))


INDIRECT = {
    "wrapper": lambda place: WrapperStore(LocalStore(place)),
    "obstore in a wrapper": _obstore_in_a_wrapper,
    "cache": lambda place: f"simplecache::{place.as_uri()}",
    "dir": lambda place: f"dir://{place.name}::{place.parent.as_uri()}",
    "subclass": _Subclass,
}


@pytest.mark.parametrize("kind", INDIRECT)
def test_a_folder_behind_another_store(kind, tmp_path):
    def overwrite(place):
        write(NEW, INDIRECT[kind](place), mode="w")

    first = Trial(Change(overwrite, NEW, os.makedirs), tmp_path / "first")
    first.check_return(first.steps)
    later = Trial(Change(overwrite, NEW), tmp_path / "later")
    # A subclass's own `set` gives a file its name before anybody can sync it.
    (later.check_return if kind == "subclass" else later.check)(later.steps)


def test_a_file_system_without_hard_links(tmp_path, monkeypatch):
    def no_link(source, target):
        raise PermissionError(errno.EPERM, "no hard links")

    monkeypatch.setattr(os, "link", no_link)
    for name in ("append", "zip"):
        trial = Trial(CHANGES[name], tmp_path / name)
        trial.check(trial.steps)


@pytest.mark.parametrize(
    ("name", "parts", "arrays"),
    [
        ("attrs", 0, 0),
        ("delete", 0, 0),
        ("append", 1, 1),
        ("append, plain", 1, 2),
        ("parts", 1, 1),
        ("update", 1, 1),
        ("drop a field", 1, 0),
    ],
)
def test_a_small_change_makes_few_files_and_syncs_each_once(name, parts, arrays, tmp_path):
    trial = Trial(CHANGES[name], tmp_path)
    made = trial.recording.image(trial.steps).keys() - trial.recording.image([]).keys()
    # A commit and a part are a folder with a document each. An array has a chunk too.
    assert len(made) == 2 + 2 * parts + 3 * arrays
    # Also the new root, and the folders that gain a name: the dataset's, `commits` and `parts`.
    assert len(trial.syncs) == len(made) + 3 + parts


def test_an_overwrite_syncs_once_more_than_an_append_for_the_old_parts(tmp_path):
    counts = [len(Trial(CHANGES[name], tmp_path / name).syncs) for name in ("append", "overwrite")]
    assert counts == [11, 12]


@pytest.mark.parametrize("name", ["append", "append, plain", "update", "delete", "cell"])
def test_a_small_change_waits_for_the_disk_three_times(name, tmp_path):
    steps = Trial(CHANGES[name], tmp_path).steps
    # Syncs that no change comes between are free to run at once.
    runs = itertools.groupby(step.change is None for step in steps)
    assert sum(is_sync for is_sync, _ in runs) == 3


def test_a_large_file_is_synced_while_later_ones_are_still_encoded(store, monkeypatch):
    monkeypatch.delenv("AWKZARR_THREADS")
    synced, open_file, waited = threading.Event(), os.open, []

    def make_after_a_sync(path, flags, *args):
        if str(path).endswith("y-data/c.0") and flags & os.O_CREAT:
            waited.append(synced.wait(60))
        return open_file(path, flags, *args)

    def fsync(descriptor):
        chunks = store.glob("parts/*/*x-data/c.0")
        if any(os.path.samestat(os.fstat(descriptor), one.stat()) for one in chunks):
            synced.set()

    monkeypatch.setattr(os, "open", make_after_a_sync)
    monkeypatch.setattr(os, "fsync", fsync)
    # With one thread for the encoding, `y` comes after `x`.
    monkeypatch.setattr("awkzarr._core.threads.count", lambda: 1)
    x, y = np.random.default_rng(0).random((2, 200_000))
    ak.to_zarr({"x": x, "y": y}, store, bundle=False, compression=None)
    assert waited == [True]


@pytest.mark.parametrize("name", ["create", "overwrite", "export", "zip", "Writer", "purge"])
def test_a_failed_sync_fails_the_write(name, tmp_path, monkeypatch):
    change = CHANGES[name]
    monkeypatch.delenv("AWKZARR_THREADS")
    for at in itertools.count():
        (folder := tmp_path / str(at)).mkdir()
        change.prepare(place := folder / change.path)
        old, calls = rows_at(place), itertools.count()

        def fail_once(descriptor, at=at, calls=calls):
            if next(calls) == at:
                raise OSError(errno.EIO, "injected")

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fail_once)
            try:
                change.make(place)
            except OSError as error:
                failure = error
            else:
                assert 0 < next(calls) <= at
                break
        assert failure.errno == errno.EIO
        if rows_at(place) != old:
            assert rows_at(place) == change.rows
            assert "committed" in str(failure.__notes__)


def test_a_failed_sync_of_an_earlier_part_fails_a_writer(store, monkeypatch):
    def fail_for_chunks(descriptor):
        if any(os.path.samestat(os.fstat(descriptor), one.stat()) for one in chunks):
            chunks.clear()
            raise OSError(errno.EIO, "injected")

    monkeypatch.setattr(os, "fsync", fail_for_chunks)
    chunks, writer = [], awkzarr.Writer(store, part_bytes=1)
    writer.write(OLD)
    chunks += store.glob("parts/*/*/c.0")
    writer.write(NEW)
    with pytest.raises(OSError, match="injected"):
        writer.close()
    assert rows_at(store) is None


def _unsynced(place, mode="a"):
    write(OLD, place, mode=mode, durable=False)


def _unsynced_parts(place):
    awkzarr.commit(place, [awkzarr.write_part(OLD, place, durable=False)], durable=False)


def _unsynced_stream(place):
    with awkzarr.Writer(place, durable=False) as writer:
        writer.write(OLD)


@pytest.mark.parametrize(
    "change",
    [
        Change(_unsynced, OLD, nothing),
        Change(_unsynced, OLD + OLD),
        Change(lambda place: _unsynced(place, "w"), OLD, nothing, "d.zip"),
        Change(_unsynced_parts, OLD, nothing),
        Change(_unsynced_stream, OLD, nothing),
    ],
)
def test_without_durable_nothing_is_synced_and_the_check_fails(change, tmp_path):
    trial = Trial(change, tmp_path)
    assert not trial.syncs
    with pytest.raises(AssertionError, match="returned too soon"):
        trial.check(trial.steps)


def test_an_unsynced_append_costs_no_earlier_row_and_nobodys_attributes(tmp_path):
    def prepare(place):
        write(NEW, place)
        zarr.open_group(place).attrs["theirs"] = 1

    for name, change in {
        "plain": Change(_unsynced, OLD + OLD),
        "shared": Change(_unsynced, NEW + OLD, prepare),
    }.items():
        trial, seen = Trial(change, tmp_path / name), set()
        for kept in disk.cuts(trial.steps, random.Random(0), RANDOM_CUTS):
            key = frozenset(_without_leftovers(trial.recording.image(kept)).items())
            if key not in seen:
                seen.add(key)
                awkzarr.repair(place := trial.after_cut(kept), apply=True, accept_doubts=True)
                earlier = change.rows[: -len(OLD)]
                assert ak.from_zarr(place, rows=slice(len(earlier))).to_list() == earlier
                assert ("theirs" in zarr.open_group(place).attrs) == (name == "shared")


def _in_another_process(place):
    """The recording has none of its syncs, but sees what it wrote."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(awkzarr.write_part, (NEW, place), {"durable": False})


def _killed_before_syncing_its_record(place):
    def fsync(descriptor, sync=os.fsync):
        if (place / "commits/1/zarr.json").exists():
            raise SystemExit
        sync(descriptor)

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(SystemExit):
        patch.setattr(os, "fsync", fsync)
        write(OLD, place, mode="a")


def _purge_without_its_last_syncs(place):
    def fsync(descriptor, sync=os.fsync):
        has_stubs = b'"purged"' in (place / "commits/0/zarr.json").read_bytes()
        if not (has_stubs and os.path.isdir(descriptor)):
            sync(descriptor)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        CHANGES["purge"].make(place)


def _in_groups(**options):
    return lambda place: write(OLD, place.parents[1], path="g/d", mode="a", **options)


ON_TOP = {
    "an unsynced dataset": Change(
        then(_in_groups(durable=False), _unsynced, append), OLD * 2 + NEW, nothing, "a/s/g/d"
    ),
    "unsynced appends": Change(then(_unsynced, _unsynced, CHANGES["tag"].make), OLD * 3),
    "a killed writer": Change(then(_killed_before_syncing_its_record, append), OLD * 2 + NEW),
    "both": Change(then(_killed_before_syncing_its_record, _unsynced, append), OLD * 3 + NEW),
    "a lost root": Change(
        then(_unsynced, lambda p: os.remove(p / "zarr.json"), CHANGES["repair the root"].make),
        OLD * 2,
    ),
    "a killed purge": CHANGES["purge"]._replace(
        make=then(_purge_without_its_last_syncs, CHANGES["purge"].make)
    ),
    "another process's part": Change(
        lambda p: awkzarr.commit(p, [_in_another_process(p)]), NEW, nothing, "a/b/d"
    ),
    "groups that zarr made": Change(
        then(lambda p: zarr.open_group(p.parents[1]).create_group("g"), _in_groups()),
        OLD,
        nothing,
        "a/s/g/d",
    ),
}


@pytest.mark.parametrize("name", ON_TOP)
def test_a_durable_change_keeps_what_it_builds_on(name, tmp_path):
    trial = Trial(ON_TOP[name], tmp_path)
    trial.check_return(trial.steps)
