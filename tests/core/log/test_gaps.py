"""A log with missing or damaged records is found out, and `repair` makes it writable again."""

import shutil

import awkward as ak
import pytest

import awkzarr
from awkzarr import CorruptDataError
from tests.support.stores import document, files, forge, part_folders

CHANGES = {
    "append": lambda store: ak.to_zarr([9], store, mode="a"),
    "overwrite": lambda store: ak.to_zarr([9], store, mode="w"),
    "writer": lambda store: awkzarr.Writer(store, mode="a"),
    "attrs": lambda store: awkzarr.update_attrs(store, {"a": 1}),
    "compact": awkzarr.compact,
    "vacuum": lambda store: awkzarr.vacuum(store, older_than=0),
}


@pytest.fixture
def roots(store):
    """Appends the rows 0 to 4, and gives the root after each."""
    found = []
    for n in range(5):
        ak.to_zarr([n], store, mode="a")
        found.append((store / "zarr.json").read_bytes())
    return found


def lose(store, *keys):
    for key in keys:
        shutil.rmtree(store / key) if (store / key).is_dir() else (store / key).unlink()


def assert_refuses_changes(store):
    before = files(store)
    for change in CHANGES.values():
        with pytest.raises(CorruptDataError, match="awkzarr repair"):
            change(store)
    with pytest.raises(CorruptDataError, match="awkzarr repair"):
        awkzarr.open(store).verify()
    assert files(store) == before


def repaired(store, rows, *, in_doubt=False):
    """Repairs a store, checks that it is sound from then on, and gives the report."""
    before = files(store)
    planned = awkzarr.repair(store)
    assert (files(store), bool(planned.doubts)) == (before, in_doubt)
    report = awkzarr.repair(store, apply=True, accept_doubts=in_doubt)
    assert (planned.applied, report.applied) == (False, True)
    assert (planned.found, planned.unplaced) == (report.found, report.unplaced)
    assert report.rows == len(rows)
    before.pop("zarr.json", None)
    assert before.items() <= files(store).items()
    assert ak.from_zarr(store).to_list() == rows
    awkzarr.update_attrs(store, {"repaired": True})
    awkzarr.vacuum(store, older_than=0)
    assert awkzarr.open(store).verify().rows == len(rows)
    assert not awkzarr.repair(store).found
    root = (store / "zarr.json").read_bytes()
    lose(store, "zarr.json")
    assert ak.from_zarr(store).to_list() == rows
    (store / "zarr.json").write_bytes(root)
    return report


@pytest.mark.parametrize("lost", ["commits/2", "commits/2/zarr.json"])
@pytest.mark.parametrize("root", [None, 1])
def test_a_gap_after_the_root_is_found(root, lost, roots, store):
    lose(store, lost, "zarr.json")
    if root is None:
        with pytest.raises(CorruptDataError, match=r"commits/2/zarr\.json .* missing"):
            awkzarr.open(store)
    else:
        (store / "zarr.json").write_bytes(roots[root])
    assert_refuses_changes(store)
    report = repaired(store, [0, 1, 3, 4])
    assert "commits/2/zarr.json" in [one.key for one in report.found]
    (part,) = report.recoverable
    assert report.unplaced == (part.name,) == awkzarr.repair(store).unplaced
    assert awkzarr.commit(store, [part], mode="a").read().to_list() == [0, 1, 3, 4, 2]
    assert awkzarr.repair(store).unplaced == ()


def test_without_the_first_record_and_the_root(roots, store):
    lose(store, "commits/0", "zarr.json")
    assert_refuses_changes(store)
    assert len(repaired(store, [1, 2, 3, 4]).recoverable) == 1


@pytest.mark.parametrize(
    "lost", [["commits"], ["commits/3", "commits/4"], ["commits/4"], ["commits/0"], ["commits/2"]]
)
def test_a_copy_with_the_root_and_without_some_records_loses_nothing(lost, roots, store):
    lose(store, *lost)
    assert ak.from_zarr(store).to_list() == [0, 1, 2, 3, 4]
    assert_refuses_changes(store)
    assert repaired(store, [0, 1, 2, 3, 4]).unplaced == ()


def test_a_damaged_record_is_left_where_it_is(roots, store):
    (store / "commits/3/zarr.json").write_text("{")
    (store / "zarr.json").write_bytes(roots[0])
    assert_refuses_changes(store)
    assert len(repaired(store, [0, 1, 2, 4]).unplaced) == 1


def test_a_gap_that_opens_during_a_write_is_found(store):
    ak.to_zarr([0], store)
    writer = awkzarr.Writer(store, mode="a")
    writer.write([9])
    for n in (1, 2):
        ak.to_zarr([n], store, mode="a")
    lose(store, "commits/1")
    with pytest.raises(CorruptDataError, match="commits/1"):
        writer.close()
    assert ak.from_zarr(store).to_list() == [0, 1, 2]


def test_a_dataset_that_was_open_before_a_repair_goes_on_from_it(store):
    old = ak.to_zarr([0], store)
    for n in (1, 2):
        ak.to_zarr([n], store, mode="a")
    lose(store, "commits/1")
    awkzarr.repair(store, apply=True)
    assert awkzarr.update_attrs(old, {"a": 1}).read().to_list() == [0, 1, 2]


def test_a_root_that_does_not_tell_of_the_repair_is_no_gap(roots, store):
    lose(store, "commits/2")
    awkzarr.repair(store, apply=True)
    forge(store, lambda manifest: manifest.pop("repaired"))
    assert len(ak.to_zarr([5], store, mode="a")) == 6
    assert document(store)["repaired"] == 5


def test_the_empty_folder_of_a_killed_writer_is_no_gap(roots, store):
    (store / "commits/5").mkdir()
    assert not awkzarr.repair(store).found
    assert len(ak.to_zarr([5], store, mode="a")) == 6


@pytest.mark.parametrize("damage", ["", "{}", None])
def test_a_bad_root_alone_is_written_again_without_a_commit(damage, roots, store):
    lose(store, "zarr.json") if damage is None else (store / "zarr.json").write_text(damage)
    assert [one.key for one in awkzarr.repair(store, apply=True).found] == ["zarr.json"]
    assert (store / "zarr.json").read_bytes() == roots[-1]


def test_a_sound_dataset_is_left_alone(roots, store):
    part = awkzarr.write_part([7], store)
    before = files(store)
    report = awkzarr.repair(awkzarr.open(store), apply=True)
    assert (report.found, report.unplaced, report.applied) == ((), (part.name,), False)
    assert files(store) == before


def test_a_part_that_was_not_copied_is_left_out(roots, store):
    folders = part_folders(store)
    shutil.rmtree(folders[1])
    (folders[3] / "zarr.json").write_text("")
    report = repaired(store, [0, 2, 4])
    assert [one.rows for one in report.found] == [range(1, 2), range(3, 4)]
    assert (report.unplaced, report.recoverable) == ((folders[3].name,), ())


def test_a_part_that_lacks_chunks_is_kept_and_named(store):
    ak.to_zarr([{"x": 1, "y": 3}, {"x": 2, "y": 4}], store, bundle=False)
    next(store.glob("parts/*/*-x-data/c.0")).unlink()
    report = awkzarr.repair(store, apply=True)
    assert "1 of its objects" in str(report)
    assert ak.from_zarr(store, columns="y").y.to_list() == [3, 4]


def test_the_parts_that_a_lost_part_replaced_are_offered(roots, store):
    awkzarr.compact(store)
    shutil.rmtree(part_folders(store)[0])
    parts = repaired(store, []).recoverable
    assert awkzarr.commit(store, parts, mode="a").read().to_list() == [0, 1, 2, 3, 4]


def test_a_lost_overwrite_leaves_the_tagged_rows_and_offers_its_own(store):
    ak.to_zarr([0], store)
    awkzarr.tag(store, "first")
    ak.to_zarr([1, 2], store, mode="w")
    awkzarr.vacuum(store, older_than=0)
    shutil.rmtree(store / "commits" / "2")
    (store / "zarr.json").unlink()
    assert awkzarr.repair(store).doubts
    report = awkzarr.repair(store, apply=True, accept_doubts=True)
    assert ak.from_zarr(store).to_list() == [0]
    assert awkzarr.commit(store, report.recoverable, mode="w")[:].to_list() == [1, 2]


def test_a_lost_compaction_does_not_double_rows(store):
    for n in range(2):
        ak.to_zarr([n], store, mode="a")
    awkzarr.compact(store)
    ak.to_zarr([2], store, mode="a")
    awkzarr.compact(store)
    lose(store, "commits/2", "zarr.json")
    repaired(store, [0, 1, 2])


def test_a_compaction_brings_back_the_rows_of_a_lost_append(roots, store):
    awkzarr.compact(store)
    awkzarr.vacuum(store)
    lose(store, "commits/2", "zarr.json")
    assert repaired(store, [0, 1, 2, 3, 4]).unplaced == ()


def test_the_form_is_made_anew_if_the_commit_that_changed_it_is_lost(store):
    for batch in ([1], ["a"], ["b"], [2.5]):
        ak.to_zarr(batch, store, mode="a", evolve=True)
    lose(store, "commits/3", "commits/1", "zarr.json")
    assert len(repaired(store, [1, "b"], in_doubt=True).recoverable) == 2


def test_vacuum_spares_what_was_not_placed_until_an_overwrite(roots, store):
    lose(store, "commits/2", "zarr.json")
    (name,) = awkzarr.repair(store, apply=True).unplaced
    assert awkzarr.vacuum(store, older_than=0).spared == 1
    ak.to_zarr([9], store, mode="w")
    awkzarr.vacuum(store, older_than=0)
    assert not (store / "parts" / name).exists()


def test_what_repair_cannot_do_is_refused(store, tmp_path):
    with pytest.raises(FileNotFoundError, match="no dataset"):
        awkzarr.repair(store)
    ak.to_zarr([1], store)
    forge(store / "commits/0", lambda commit: commit.update(requires=["teleport"]))
    with pytest.raises(awkzarr.FormatVersionError, match="teleport"):
        awkzarr.repair(store, apply=True)
    ak.to_zarr([1], tmp_path / "v2", zarr_format=2)
    ak.to_zarr([1], tmp_path / "x.zip")
    assert not awkzarr.repair(tmp_path / "x.zip").found
    for name in ("v2", "x.zip"):
        with pytest.raises(awkzarr.AwkzarrError, match="written once"):
            awkzarr.repair(tmp_path / name, apply=True)


def test_empty_folders_past_the_end_are_no_gap(roots, store):
    (store / "commits/7").mkdir()
    assert not awkzarr.repair(store).found
    assert len(ak.to_zarr([5], store, mode="a")) == 6


def test_parts_whose_commits_were_lost_with_the_root_are_spared(roots, store):
    lose(store, "zarr.json", "commits/3", "commits/4")
    parts = repaired(store, [0, 1, 2], in_doubt=True).recoverable
    assert awkzarr.commit(store, parts, mode="a").read().to_list() == [0, 1, 2, 3, 4]


def test_parts_that_are_later_than_the_root_and_the_log_are_named(roots, store):
    lose(store, "commits/3", "commits/4")
    (store / "zarr.json").write_bytes(roots[2])
    parts = awkzarr.repair(store).recoverable
    assert awkzarr.commit(store, parts, mode="a").read().to_list() == [0, 1, 2, 3, 4]


def test_a_part_that_arrives_after_the_repair_is_spared(roots, store, tmp_path):
    folder = part_folders(store)[1]
    shutil.move(folder, tmp_path / "late")
    awkzarr.repair(store, apply=True)
    shutil.move(tmp_path / "late", folder)
    assert awkzarr.vacuum(store, older_than=0).spared == 1
    parts = awkzarr.repair(store).recoverable
    assert awkzarr.commit(store, parts, mode="a").read().to_list() == [0, 2, 3, 4, 1]


def test_an_overwrite_spares_the_arrays_that_a_recovered_part_shares(store):
    ak.to_zarr([{"x": 1}, {"x": 2}], store)
    awkzarr.add_fields(store, {"y": [3, 4]})
    awkzarr.update_attrs(store, {"a": 1})
    lose(store, "commits/1", "zarr.json")
    report = repaired(store, [{"x": 1}, {"x": 2}], in_doubt=True)
    awkzarr.commit(store, report.recoverable, mode="w")
    awkzarr.vacuum(store, older_than=0)
    assert ak.from_zarr(store).to_list() == [{"x": 1, "y": 3}, {"x": 2, "y": 4}]


def test_a_part_is_not_committed_again_after_a_repair(store):
    ak.to_zarr([0], store)
    part = awkzarr.write_part([1], store)
    awkzarr.commit(store, [part], mode="a")
    awkzarr.compact(store)
    lose(store, "commits/0")
    awkzarr.repair(store, apply=True)
    with pytest.raises(awkzarr.ConflictError, match="committed before"):
        awkzarr.commit(store, [part], mode="a")


def test_the_rows_before_a_gap_keep_their_type(store):
    ak.to_zarr([1], store)
    ak.to_zarr(ak.Array([0.5, None])[:0], store, mode="a")
    for n in (2, 3):
        ak.to_zarr([n], store, mode="a")
    lose(store, "commits/2", "zarr.json")
    repaired(store, [1, 3])
    assert str(awkzarr.open(store).type) == "2 * ?float64"
