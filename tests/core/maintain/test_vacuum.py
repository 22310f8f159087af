"""`vacuum` deletes only what it has proved that nothing needs, and says what stays."""

import errno
import os
import re
import shutil
from contextlib import contextmanager, suppress

import awkward as ak
import pytest

import awkzarr
from tests.support.stores import Counting, files, part_folders

ROWS = [{"x": [1.5, 2.5]}, {"x": []}, {"x": [3.5]}]
TAGGED = [row | {"y": y} for row, y in zip(ROWS, [7, 8, 9], strict=True)]


@contextmanager
def damaged(path, how):
    """Damage an object, and put it back afterwards."""
    whole = path.read_bytes()
    if how == "removed":
        path.unlink()
    else:
        path.write_bytes(whole[:-1] if how == "cut" else whole.replace(b'"kind"', b'"kynd"'))
    yield
    path.write_bytes(whole)


def _tag_added_fields(store, **options):
    """The record of a tagged part whose `x` lies in another part's folder."""
    ak.to_zarr(ROWS, store, **options)
    awkzarr.add_fields(store, {"y": [7, 8, 9]})
    (folder,) = part_folders(store)
    awkzarr.tag(store, "paper")
    awkzarr.compact(awkzarr.delete_rows(store, rows=[0]))
    return folder / "zarr.json"


ENDINGS = {
    "vacuum": lambda store: awkzarr.vacuum(store, older_than=0),
    "overwrite": lambda store: ak.to_zarr([1], store, mode="w"),
}


@pytest.mark.parametrize("bundle", [False, True])
@pytest.mark.parametrize("how", ["cut", "altered", "removed"])
def test_a_tags_arrays_outlast_damage_to_the_record_that_names_them(store, how, bundle):
    record = _tag_added_fields(store, bundle=bundle)
    with damaged(record, how):
        report = awkzarr.vacuum(store, older_than=0)
    assert ak.from_zarr(store, version="paper").to_list() == TAGGED
    assert report.spared == 1
    assert record.parent.name in str(report)


@pytest.mark.parametrize("how", ["cut", "removed"])
def test_an_overwrite_spares_what_a_damaged_record_of_a_tag_may_name(store, how):
    ak.to_zarr(ROWS, store)
    awkzarr.add_fields(store, {"y": [7, 8, 9]})
    (tagged,) = part_folders(store)
    awkzarr.tag(store, "paper")
    awkzarr.add_fields(store, {"z": 0})
    with damaged(tagged / "zarr.json", how):
        ak.to_zarr([1], store, mode="w")
    assert ak.from_zarr(store, version="paper").to_list() == TAGGED


def test_a_version_that_keep_spares_outlasts_damage_too(store):
    record = _tag_added_fields(store)
    awkzarr.untag(store, "paper")
    with damaged(record, "cut"):
        awkzarr.vacuum(store, keep=3)
    assert ak.from_zarr(store, version=1).to_list() == TAGGED


def test_damage_does_not_stop_a_vacuum_from_freeing_later_parts(store):
    record = _tag_added_fields(store)
    (later,) = part_folders(store)
    awkzarr.compact(awkzarr.delete_rows(store, rows=[0]))
    with damaged(record, "cut"):
        awkzarr.vacuum(store)
    assert not later.exists()
    assert ak.from_zarr(store, version="paper").to_list() == TAGGED


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("number", [0, 1, 2])
def test_a_tag_from_before_a_repair_outlasts_damage_to_its_commits(store, number, ending):
    _tag_added_fields(store)
    shutil.rmtree(store / "commits/3")
    awkzarr.repair(store, apply=True)
    with damaged(store / f"commits/{number}/zarr.json", "cut"):
        ENDINGS[ending](store)
    assert ak.from_zarr(store, version="paper").to_list() == TAGGED


def test_earlier_versions_stay_while_the_latest_is_damaged(store):
    ak.to_zarr(ROWS, store)
    awkzarr.compact(awkzarr.delete_rows(store, rows=[0]))
    (part_folders(store)[0] / "zarr.json").write_bytes(b"{")
    with pytest.raises(awkzarr.CorruptDataError):
        awkzarr.vacuum(store)
    assert awkzarr.restore(store, 1).read().to_list() == ROWS[1:]


def test_it_says_that_deleted_rows_remain_until_a_compaction(store):
    awkzarr.delete_rows(ak.to_zarr(ROWS, store), rows=[0])
    assert re.search("rows remain .* until `compact`", str(awkzarr.vacuum(store)))
    awkzarr.compact(store)
    report = awkzarr.vacuum(store)
    assert report.nbytes
    assert not report.notes


def test_it_says_that_a_dropped_field_remains_in_its_bundle(store):
    awkzarr.drop_fields(ak.to_zarr(TAGGED, store, bundle=True), "y")
    assert re.search("Old fields .* until `compact`", str(awkzarr.vacuum(store)))


def test_it_names_the_tags_and_counts_the_writers_that_it_spares(store):
    _tag_added_fields(store)
    awkzarr.write_part(TAGGED, store)
    first, second = awkzarr.vacuum(store).notes
    assert first == "Spared 1 part(s) that a writer may still commit."
    assert '"paper"' in second


class Disk:
    """A disk that holds one folder, in blocks of 4 kB, and has some bytes free."""

    def __init__(self, monkeypatch, folder):
        self._folder, self.size = folder, self._used(folder)
        write, mkdir = os.write, os.mkdir
        monkeypatch.setattr(os, "write", lambda to, data: self._take(len(data)) or write(to, data))
        monkeypatch.setattr(os, "mkdir", lambda *args: self._take(1) or mkdir(*args))

    @staticmethod
    def _used(folder):
        sizes = [path.stat().st_size if path.is_file() else 1 for path in folder.rglob("*")]
        return sum(-(-size // 4096) * 4096 for size in sizes)

    def _take(self, count):
        if self._used(self._folder) + count > self.size:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _with_a_dead_part(store):
    ak.to_zarr(list(range(100_000)), store, compression=None)
    (dead,) = part_folders(store)
    awkzarr.compact(awkzarr.delete_rows(store, rows=slice(1, None)))
    return dead


def test_on_a_full_disk_it_says_how_little_room_it_needs(store, monkeypatch):
    dead = _with_a_dead_part(store)
    size = sum(map(len, files(dead).values()))
    disk = Disk(monkeypatch, store)
    with pytest.raises(OSError, match=f"will then free {size / 1000:.0f} kB") as caught:
        awkzarr.vacuum(store)
    assert caught.value.errno == errno.ENOSPC
    needed = int(re.search(r"Free about (\d+) kB", str(caught.value))[1])
    assert needed < 25
    disk.size += 1000 * needed
    assert awkzarr.vacuum(store).nbytes == size


def test_on_a_full_disk_it_frees_what_an_earlier_vacuum_gave_up(store, monkeypatch):
    dead = _with_a_dead_part(store)
    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(shutil, "rmtree", _interrupt)
        awkzarr.vacuum(store)
    assert dead.exists()
    Disk(monkeypatch, store)
    assert awkzarr.vacuum(store).nbytes > 800_000
    assert ak.from_zarr(store).to_list() == [0]


def _interrupt(*args, **kwargs):
    raise KeyboardInterrupt


def test_another_change_on_a_full_disk_points_to_vacuum(store, monkeypatch):
    _with_a_dead_part(store)
    Disk(monkeypatch, store)
    with pytest.raises(OSError, match=r"the disk is full\. Nothing was changed\. `vacuum`"):
        awkzarr.purge(store)


def test_repair_names_a_tag_whose_part_is_lost(store):
    shutil.rmtree(_tag_added_fields(store).parent)
    report = awkzarr.repair(store, apply=True)
    assert [one.tags for one in report.found] == [("paper",)]
    assert not report.applied


def test_a_tag_whose_removal_is_lost_does_not_come_back_without_its_parts(store):
    _tag_added_fields(store)
    lost = awkzarr.untag(store, "paper").version
    awkzarr.vacuum(store)
    shutil.rmtree(store / f"commits/{lost}")
    (store / "zarr.json").unlink()
    assert '"paper" is dropped' in str(awkzarr.repair(store, apply=True))
    assert [one.version for one in awkzarr.history(store) if one.readable] == [lost + 2]
    assert awkzarr.open(store).verify().rows == 2


def test_the_log_and_the_latest_part_documents_are_read_once(store):
    for _ in range(4):
        ak.to_zarr(ROWS, store, mode="a")
    counting = Counting(store)
    awkzarr.vacuum(counting)
    keys = [key for key, _ in counting.reads]
    # The last commit is read again whenever a writer checks that the log is still its own.
    expected = [f"commits/{number}/zarr.json" for number in range(3)]
    expected += [f"parts/{folder.name}/zarr.json" for folder in part_folders(store)]
    assert [keys.count(key) for key in expected] == [1] * 7


def test_nothing_is_deleted_if_the_log_has_a_commit_of_another_dataset(store, tmp_path):
    other = tmp_path / "other"
    for place in [store, other] * 3:
        ak.to_zarr(ROWS, place, mode="a")
    awkzarr.compact(store)
    shutil.copy(other / "commits/1/zarr.json", store / "commits/1/zarr.json")
    before = files(store)
    with pytest.raises(awkzarr.CorruptDataError, match="commits/1/"):
        awkzarr.vacuum(store, older_than=0)
    assert files(store) == before
