"""`history`, `version=`, `restore`, tags and `vacuum(keep=)`."""

import shutil
from datetime import UTC, datetime, timedelta

import awkward as ak
import pytest

import awkzarr
import awkzarr.dask
from awkzarr import StaleDatasetError, history
from awkzarr._core.format import documents
from awkzarr._core.parts import stored_parts
from tests.support.stores import document, files, part_folders

VERSIONS = [[1, 2], [1, 2, 3], [2, 3], [2, 9], [2, 9]]


@pytest.fixture
def changed(store):
    ak.to_zarr([1, 2], store)
    ak.to_zarr([3], store, mode="a")
    awkzarr.compact(awkzarr.update_rows(awkzarr.delete_rows(store, rows=[0]), [9], rows=[1]))
    return store


def readable(store):
    """The versions that `history` calls readable, once it is checked that just those open."""
    for one in history(store):
        if one.readable:
            assert awkzarr.open(store, version=one.version).verify().rows == one.rows
        else:
            with pytest.raises(StaleDatasetError, match=f"version {one.version} is gone"):
                awkzarr.open(store, version=one.version)
    return [one.version for one in history(store) if one.readable]


def test_every_version_can_be_read(changed):
    for number, rows in enumerate(VERSIONS):
        ds = awkzarr.open(changed, version=number - 5)
        assert (ds.version, ds.read().to_list()) == (number, rows)
        assert ak.from_zarr(changed, version=number).to_list() == rows
        assert awkzarr.dask.to_delayed(changed, version=number)[0].compute().to_list() == rows
    found = history(awkzarr.open(changed, version=0))
    assert [one.action for one in found] == ["create", "append", "delete", "update", "compact"]
    assert [one.rows for one in found] == list(map(len, VERSIONS))
    assert timedelta(0) <= found[-1].time - found[0].time <= datetime.now(UTC) - found[0].time


@pytest.mark.parametrize(
    ("version", "error"),
    [(5, IndexError), (-6, IndexError), ("v1", KeyError), (1.0, TypeError), (True, TypeError)],
)
def test_a_version_that_there_never_was(changed, version, error):
    for use in (
        lambda: awkzarr.open(changed, version=version),
        lambda: awkzarr.restore(changed, version),
    ):
        with pytest.raises(error):
            use()


def test_a_restore_is_a_new_commit_that_copies_nothing(changed):
    awkzarr.update_attrs(changed, {"a": 1})
    parts = files(changed / "parts")
    ds = awkzarr.restore(changed, 3)
    assert (ds.version, ds.read().to_list(), dict(ds.attrs)) == (6, [2, 9], {})
    assert files(changed / "parts") == parts
    assert awkzarr.restore(changed, 0).read().to_list() == [1, 2]
    assert awkzarr.restore(changed, -2).read().to_list() == [2, 9]
    awkzarr.vacuum(changed, older_than=0)
    assert readable(changed) == [0, 1, 2, 3, 6, 7, 8, 9]


@pytest.mark.parametrize(("keep", "kept"), [(None, [4]), (1, [4]), (2, [0, 1, 2, 3, 4])])
def test_vacuum_keeps_so_many_versions(changed, keep, kept):
    for _ in range(2):
        awkzarr.vacuum(changed, keep=keep)
    assert readable(changed) == [*kept, 5, 6]


def test_vacuum_keeps_every_version_of_some_time(store, monkeypatch):
    start = datetime(2030, 1, 1, tzinfo=UTC)
    ak.to_zarr({"x": [0]}, store)
    for day in (1, 2, 9):
        monkeypatch.setattr(documents, "now", lambda day=day: start + timedelta(day))
        awkzarr.add_fields(store, {"x": day}, replace=True)
    awkzarr.vacuum(store, keep=timedelta(3))
    assert readable(store) == [2, 3, 4]


@pytest.mark.parametrize("keep", [0, -1, 1.5, timedelta(-1), "2"])
def test_a_bad_keep_removes_nothing(changed, keep):
    with pytest.raises((TypeError, ValueError), match="keep"):
        awkzarr.vacuum(changed, keep=keep)
    assert readable(changed) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("remove", [awkzarr.vacuum, lambda s: ak.to_zarr(["new"], s, mode="w")])
def test_a_tag_keeps_its_version_until_it_is_removed(changed, remove):
    awkzarr.tag(awkzarr.open(changed, version=0), "first")
    awkzarr.tag(changed, "fix <b>", 3)
    remove(changed)
    awkzarr.vacuum(changed, older_than=0)
    assert ak.from_zarr(changed, version="fix <b>").to_list() == [2, 9]
    assert "<b>" not in history(changed)._repr_html_()
    awkzarr.vacuum(awkzarr.untag(changed, "fix <b>"))
    assert readable(changed)[0] == 0
    assert not {1, 2, 3} & set(readable(changed))
    assert awkzarr.restore(changed, "first").read().to_list() == [1, 2]
    assert "tags" not in document(awkzarr.untag(changed, "first") and changed)


def test_a_tag_keeps_the_arrays_that_later_versions_shared(store):
    awkzarr.tag(awkzarr.add_fields(ak.to_zarr({"x": [1, 2]}, store), {"y": "x * 2"}), "both")
    awkzarr.drop_fields(store, "x")
    awkzarr.vacuum(ak.to_zarr([0], store, mode="w"), older_than=0)
    assert ak.from_zarr(store, version="both").to_list() == [{"x": 1, "y": 2}, {"x": 2, "y": 4}]


def test_a_change_through_an_old_version_forgets_no_tag(store):
    awkzarr.tag(ak.to_zarr([1], store), "kept")
    ak.to_zarr([2], store, mode="w"), ak.to_zarr([3], store, mode="a")
    awkzarr.vacuum(awkzarr.update_attrs(awkzarr.open(store, version=2), {"a": 1}))
    assert ak.from_zarr(store, version="kept").to_list() == [1]


@pytest.mark.parametrize("name", ["", "7", "-1", "a\nb", "x" * 201, 7, "taken"])
def test_a_bad_tag_is_refused(changed, name):
    awkzarr.tag(changed, "taken", 0)
    with pytest.raises((TypeError, ValueError), match="tag"):
        awkzarr.tag(changed, name)
    assert awkzarr.open(changed).version == 5
    assert history(awkzarr.tag(changed, "taken", 0))[0].tags == ("taken",)


@pytest.mark.parametrize("use", [lambda s: awkzarr.restore(s, 1), lambda s: awkzarr.tag(s, "a", 1)])
def test_a_version_that_a_vacuum_is_about_to_remove_cannot_be_saved(changed, use, monkeypatch):
    unreached = stored_parts.unreached

    def meanwhile(*args):
        with pytest.raises(StaleDatasetError):
            use(changed)
        return unreached(*args)

    monkeypatch.setattr(stored_parts, "unreached", meanwhile)
    assert awkzarr.vacuum(changed).objects
    assert ak.from_zarr(changed).to_list() == [2, 9]


def test_a_repair_keeps_the_tags_that_the_log_still_explains(changed):
    awkzarr.tag(changed, "early", 1), awkzarr.tag(changed, "late", 3)
    shutil.rmtree(changed / "commits/2")
    with pytest.raises(awkzarr.CorruptDataError, match="awkzarr repair"):
        history(changed)
    assert 'its tag "late" is dropped' in str(awkzarr.repair(changed, apply=True))
    assert awkzarr.vacuum(changed, older_than=0).objects == 0
    assert ak.from_zarr(changed, version="early").to_list() == [1, 2, 3]


def test_stores_that_are_written_once_have_one_version(tmp_path):
    for store, zarr_format in ((tmp_path / "a.zip", 3), (tmp_path / "b.zarr", 2)):
        ak.to_zarr([1], store, zarr_format=zarr_format)
        assert [(one.version, one.rows, one.readable) for one in history(store)] == [(0, 1, True)]
        assert ak.from_zarr(store, version=-1).to_list() == [1]
        with pytest.raises(awkzarr.AwkzarrError, match="written once"):
            awkzarr.delete_rows(store, rows=[0])


def test_a_kept_version_that_has_lost_a_part_is_damaged_and_is_not_restored(store):
    awkzarr.tag(ak.to_zarr([1], store), "kept")
    (folder,) = part_folders(store)
    ak.to_zarr([2], store, mode="w")
    shutil.rmtree(folder)
    for use in (
        lambda: ak.from_zarr(store, version="kept"),
        lambda: awkzarr.restore(store, "kept"),
    ):
        with pytest.raises(awkzarr.CorruptDataError, match=folder.name):
            use()
    assert ak.from_zarr(store).to_list() == [2]
