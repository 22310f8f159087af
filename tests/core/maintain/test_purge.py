"""What `purge` does to the log, to tags and to other writers, and when it is stopped half way."""

import itertools
import os
import shutil
import threading
from contextlib import suppress

import awkward as ak
import numpy as np
import pytest
import zarr
from zarr.storage import LocalStore, MemoryStore, WrapperStore

import awkzarr
from awkzarr._cli import main
from tests.support.stores import Failing, Faults, document, files, part_folders

SECRET = "hunter2"
ROWS = [{"name": "ada", "n": 1}, {"name": SECRET, "n": 2}, {"name": "bo", "n": 3}]
LEFT = [ROWS[0], ROWS[2]]
PLAIN = {"compression": None}


def _has_secret(store):
    return any(SECRET.encode() in data for data in files(store).values())


def _erasable(store):
    """A dataset whose rows and attrs have lost the secret, and whose store has not."""
    ak.to_zarr(ROWS[:2], store, attrs={"key": SECRET}, **PLAIN)
    ak.to_zarr(ROWS[2:], store, mode="a", **PLAIN)
    awkzarr.update_attrs(store, {"key": "none"})
    return awkzarr.delete_rows(store, where="n == 2")


def _rows(store, **options):
    return ak.from_zarr(store, **options).to_list()


def test_it_erases_and_leaves_a_stub_with_the_token_of_each_earlier_commit(store):
    _erasable(store)
    tokens = [document(store / f"commits/{n}")["token"] for n in range(4)]
    untouched = part_folders(store)[1]
    assert _has_secret(store)
    report = awkzarr.purge(store)
    assert not _has_secret(store)
    assert (report.rewritten, report.stubs, report.foreign) == (1, 5, ())
    assert part_folders(store)[1] == untouched
    stubs = [document(store / f"commits/{n}") for n in range(4)]
    assert [one["token"] for one in stubs] == tokens
    keys = {"version", "kind", "action", "token", "purged_by", "checksum"}
    assert all(one.keys() == keys for one in stubs)
    assert _rows(store) == LEFT
    assert awkzarr.open(store).verify().rows == 2


def test_earlier_versions_are_gone_and_later_ones_work(store):
    before = _erasable(store)
    awkzarr.purge(store)
    (purged,) = awkzarr.history(store)
    assert (purged.action, purged.rows, purged.readable) == ("purge", 2, True)
    for gone in (lambda: awkzarr.open(store, version=1), lambda: awkzarr.restore(store, -2)):
        with pytest.raises(awkzarr.StaleDatasetError, match="purge"):
            gone()
    with pytest.raises(awkzarr.StaleDatasetError):
        before.read()
    with pytest.raises(awkzarr.ConflictError, match="purged"):
        awkzarr.delete_rows(before, rows=[0])
    awkzarr.delete_rows(store, rows=[0])
    assert awkzarr.restore(store, purged.version).read().to_list() == LEFT
    awkzarr.vacuum(store, keep=2)
    assert _rows(store) == LEFT


def test_a_second_purge_finds_nothing_to_write(store):
    masked = ak.zip({"x": ak.mask([[1], [2, 3]], [True, False]), "s": ["a", "b"]}, depth_limit=1)
    ak.to_zarr(masked, store, pack=False)
    assert awkzarr.purge(store).rewritten == 1
    clean = awkzarr.open(store)
    report = awkzarr.purge(store)
    assert (report.rewritten, report.objects, report.stubs) == (0, 0, 1)
    assert awkzarr.delete_rows(clean, rows=[0]).read().to_list() == [{"x": None, "s": "b"}]


@pytest.mark.parametrize("root", ["old", "none"])
def test_a_reader_finds_its_way_over_the_stubs_of_two_purges(store, root):
    ak.to_zarr([0], store)
    old = (store / "zarr.json").read_bytes()
    for row in (1, 2):
        ak.to_zarr([row], store, mode="a")
        awkzarr.purge(store)
    ak.to_zarr([3], store, mode="a")
    (store / "zarr.json").write_bytes(old) if root == "old" else (store / "zarr.json").unlink()
    assert _rows(store) == [0, 1, 2, 3]
    assert ak.to_zarr([4], store, mode="a").read().to_list() == [0, 1, 2, 3, 4]


def test_stubs_whose_purge_is_lost_are_damage(store):
    ak.to_zarr([0], store)
    old = (store / "zarr.json").read_bytes()
    ak.to_zarr([1], store, mode="a")
    awkzarr.purge(store)
    (store / "zarr.json").write_bytes(old)
    shutil.rmtree(store / "commits/2")
    with pytest.raises(awkzarr.CorruptDataError, match="commits/2"):
        awkzarr.open(store)


def test_a_tag_that_holds_erased_values_stops_it_before_any_change(store):
    _erasable(store)
    awkzarr.tag(store, "rows", 2)
    before = files(store)
    with pytest.raises(awkzarr.AwkzarrError, match=r'not purged.*"rows"'):
        awkzarr.purge(store)
    assert files(store) == before
    awkzarr.purge(awkzarr.untag(store, "rows"))
    assert not _has_secret(store)


def test_a_tag_that_holds_only_old_attrs_stops_it_too(store):
    awkzarr.tag(ak.to_zarr([1], store, attrs={"key": SECRET}), "attrs")
    awkzarr.update_attrs(store, {}, replace=True)
    with pytest.raises(awkzarr.AwkzarrError, match='"attrs"'):
        awkzarr.purge(store)


def test_tags_without_such_values_stay_readable(store):
    cleaned = awkzarr.tag(_erasable(store), "cleaned").version - 1
    awkzarr.purge(store)
    assert not _has_secret(store)
    awkzarr.tag(ak.to_zarr(ROWS[:1], store, mode="a"), "appended")
    awkzarr.add_fields(store, {"m": "2 * n"})
    for _ in range(2):
        awkzarr.purge(store)
    ak.to_zarr([0], store, mode="w")
    awkzarr.vacuum(store, older_than=0)
    assert _rows(store, version="cleaned") == _rows(store, version=cleaned) == LEFT
    assert _rows(store, version="appended") == LEFT + ROWS[:1]
    assert awkzarr.open(store).verify().rows == 1
    assert awkzarr.restore(store, "cleaned").read().to_list() == LEFT


@pytest.mark.parametrize("bundle", [False, True])
def test_a_tag_of_the_first_rows_outlasts_their_compaction(store, bundle):
    awkzarr.tag(_erasable(store), "two")
    awkzarr.tag(ak.to_zarr(ROWS[:1], store, mode="a", bundle=bundle), "three")
    for _ in range(2):
        ak.to_zarr(ROWS[2:], store, mode="a")
        awkzarr.purge(awkzarr.compact(store))
        assert not _has_secret(store)
        assert _rows(store, version="two") == LEFT
        assert _rows(store, version="three") == LEFT + ROWS[:1]
    assert awkzarr.open(store).verify().rows == 5
    awkzarr.delete_rows(store, rows=[2])
    with pytest.raises(awkzarr.AwkzarrError, match='"three"'):
        awkzarr.purge(store)


FAR = 52.520008
POINTS = [{"geometry": {"type": "Point", "coordinates": [0.0, y]}} for y in (0.0, FAR)]
BOUNDED = {"type": "FeatureCollection", "bbox": [0, 0, 0, FAR]}
REMOVALS = {
    "delete": lambda store: awkzarr.delete_rows(store, rows=[1]),
    "delete and compact": lambda store: awkzarr.compact(awkzarr.delete_rows(store, rows=[1])),
    "update": lambda store: awkzarr.update_rows(store, POINTS[:1], rows=[1]),
    "replace": lambda store: awkzarr.add_fields(
        store, {"geometry": [POINTS[0]["geometry"]] * 2}, replace=True
    ),
}


@pytest.mark.parametrize("removal", REMOVALS)
def test_the_bounds_of_removed_rows_are_not_exported_or_kept(store, tmp_path, removal):
    ak.to_zarr(POINTS, store, attrs=BOUNDED)
    REMOVALS[removal](store)
    for output in ("out.geojson", "out.parquet", "out.zarr"):
        assert main(["convert", str(store), str(tmp_path / output)]) == 0
    awkzarr.purge(awkzarr.tag(store, "cleaned"))
    assert [key for key, data in files(tmp_path).items() if str(FAR).encode() in data] == []


def test_the_bounds_of_rows_that_never_changed_stay(store):
    awkzarr.purge(ak.to_zarr(POINTS, store, attrs=BOUNDED))
    assert awkzarr.open(store).attrs == BOUNDED


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_through_a_link_it_reaches_the_consolidated_metadata_above(tmp_path):
    zarr.open_group(tmp_path / "group", mode="w")
    _erasable(tmp_path / "group/people")
    zarr.consolidate_metadata(tmp_path / "group")
    (tmp_path / "link").symlink_to(tmp_path / "group/people")
    awkzarr.purge(tmp_path / "link")
    assert not _has_secret(tmp_path / "group")


def test_a_writer_whose_temporary_file_is_swept_still_commits(store, monkeypatch):
    ak.to_zarr([0], store)
    link, swept = os.link, []

    def sweep_first(source, target):
        if not swept:
            swept.append(os.unlink(source))
        link(source, target)

    monkeypatch.setattr(os, "link", sweep_first)
    assert ak.to_zarr([1], store, mode="a").read().to_list() == [0, 1]
    assert swept


def test_the_parts_of_a_first_write_that_failed_are_named(store):
    awkzarr.write_part(ROWS, store)
    with pytest.raises(FileNotFoundError, match=r"1 part\(s\).*delete the folder"):
        awkzarr.purge(store, older_than=0)


def test_a_writer_that_may_be_alive_stops_it_and_can_still_commit(store):
    _erasable(store)
    part = awkzarr.write_part(ROWS[:1], store)
    before = files(store)
    with pytest.raises(awkzarr.AwkzarrError, match=r"parts/\d{8}T.*older_than=0"):
        awkzarr.purge(store)
    assert files(store) == before
    awkzarr.commit(store, [part], mode="a")
    awkzarr.purge(store)
    assert _rows(store) == LEFT + ROWS[:1]


def test_a_part_that_it_deleted_or_retired_cannot_be_committed(store):
    committed = awkzarr.write_part(ROWS, store, **PLAIN)
    awkzarr.delete_rows(awkzarr.commit(store, [committed]), rows=[1])
    waiting = awkzarr.write_part(ROWS, store, **PLAIN)
    copy = shutil.copytree(store / "parts", store.with_name("copy"))
    awkzarr.purge(store, older_than=0)
    assert not _has_secret(store)
    shutil.copytree(copy, store / "parts", dirs_exist_ok=True)
    for part in (committed, waiting):
        with pytest.raises(awkzarr.ConflictError):
            awkzarr.commit(store, [part], mode="a")


def test_a_slow_writer_commits_after_the_stubs(store):
    _erasable(store)
    with awkzarr.Writer(store, mode="a") as writer:
        writer.write(ROWS[:1])
        awkzarr.purge(store)
    assert _rows(store) == LEFT + ROWS[:1]


class _Pausing(WrapperStore):
    """Calls `meanwhile` once, right after it has created a commit record."""

    def __init__(self, store, meanwhile):
        super().__init__(store)
        self._meanwhile = [meanwhile]

    async def set_if_not_exists(self, key, value):
        await self._store.set_if_not_exists(key, value)
        if key != "commits/zarr.json" and self._meanwhile:
            thread = threading.Thread(target=self._meanwhile.pop())
            thread.start()
            thread.join()


def test_a_writer_whose_record_became_a_stub_knows_that_it_has_committed(store):
    ak.to_zarr([0], store, attrs={"key": SECRET})

    def erase():
        awkzarr.purge(awkzarr.update_attrs(store, {}, replace=True))

    ak.to_zarr([1], _Pausing(LocalStore(store), erase), mode="a")
    assert document(store / "commits/1")["action"] == "purged"
    assert _rows(store) == [0, 1]
    assert not _has_secret(store)


def test_an_append_during_a_purge_is_kept_and_examined_too(store):
    _erasable(store)
    late = ak.Array({"name": ak.mask([SECRET], [False]), "n": [4]})

    def append():
        ak.to_zarr(late, store, mode="a", pack=False, **PLAIN)

    awkzarr.purge(_Pausing(LocalStore(store), append))
    assert _rows(store) == [*LEFT, {"name": None, "n": 4}]
    assert not _has_secret(store)


@pytest.mark.filterwarnings("ignore:.*is committed, but:RuntimeWarning")
@pytest.mark.parametrize("kind", ["after", "crash"])
def test_stopped_at_any_step_it_leaves_the_dataset_and_a_second_run_ends_it(kind):
    _erasable(MemoryStore(start := {}))
    for at in itertools.count():
        objects, faults, has_returned = dict(start), Faults(at, kind), False

        def has_secret(objects=objects):
            return any(SECRET.encode() in one.to_bytes() for one in objects.values())

        with suppress(OSError):
            has_returned = bool(awkzarr.purge(Failing(MemoryStore(objects), faults)))
        assert not (has_returned and has_secret())
        assert _rows(MemoryStore(objects)) == LEFT
        awkzarr.purge(MemoryStore(objects))
        assert not has_secret()
        assert awkzarr.open(MemoryStore(objects)).verify().rows == 2
        if faults.count <= at:
            break
    assert at > 30


def test_a_damaged_record_from_before_a_repair_becomes_a_stub_too(store):
    _erasable(store)
    record = store / "commits/0/zarr.json"
    record.write_bytes(record.read_bytes()[:-1])
    with pytest.raises(awkzarr.CorruptDataError):
        awkzarr.purge(store)
    awkzarr.repair(store, apply=True)
    awkzarr.purge(store, older_than=0)
    assert not _has_secret(store)
    assert _rows(store) == LEFT


def test_it_names_the_files_that_are_not_its_own_and_leaves_them(store):
    _erasable(store)
    part = part_folders(store)[1].relative_to(store)
    strays = ("commits/0/.zarr.json.Ab12", f"{part}/notes.txt", "zarr.json.bak")
    for key in (*strays, ".awkzarr-0123456789abcdef.tmp"):
        shutil.copy2(store / "commits/0/zarr.json", store / key)
    report = awkzarr.purge(store)
    assert report.foreign == strays
    assert '"zarr.json.bak"' in str(report)
    for key in strays:
        (store / key).unlink()
    assert not _has_secret(store)


def test_a_dataset_without_rows_keeps_its_type(store):
    awkzarr.delete_rows(ak.to_zarr(ROWS, store, **PLAIN), rows=np.arange(3))
    awkzarr.purge(store)
    assert not _has_secret(store)
    assert str(ak.from_zarr(store).type) == "0 * {name: string, n: int64}"


def test_a_zip_file_is_refused(tmp_path):
    ak.to_zarr(ROWS, tmp_path / "a.zip")
    with pytest.raises(awkzarr.AwkzarrError, match="written once"):
        awkzarr.purge(tmp_path / "a.zip")


def test_the_command(store, capsys):
    _erasable(store)
    awkzarr.write_part(ROWS, store, **PLAIN)
    assert main(["purge", str(store)]) == 1
    assert "--older-than 0" in capsys.readouterr().err
    assert main(["purge", str(store), "--older-than", "0"]) == 0
    assert "rewrote 1 part" in capsys.readouterr().out
    assert not _has_secret(store)
