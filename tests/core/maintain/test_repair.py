"""`repair` never lets an old value pass for current, and never moves a cell."""

import shutil

import awkward as ak
import numpy as np
import pytest

import awkzarr
from awkzarr import CorruptDataError, delete_rows, open_cells, update_rows
from awkzarr._cli import main
from tests.support.stores import document, files, forge, is_bundled, part_folders


def lose(store, *keys):
    for path in (store / key for key in keys):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def patch_folders(store):
    return [store / "parts" / one["values"][0] for one in document(store)["edits"]["patches"]]


def repaired(store, **options):
    """The rows after a repair that has done what its dry run said."""
    planned = awkzarr.repair(store)
    report = awkzarr.repair(store, apply=True, **options)
    assert (report.found, report.unplaced) == (planned.found, planned.unplaced)
    awkzarr.vacuum(store, older_than=0)
    assert awkzarr.open(store).verify().rows == report.rows == planned.rows
    assert awkzarr.repair(store).parts == planned.parts
    return ak.from_zarr(store).to_list()


def refused(store, match):
    """The rows after a repair that was first refused."""
    before = files(store)
    with pytest.raises(CorruptDataError, match=match) as caught:
        awkzarr.repair(store, apply=True)
    assert caught.value.damage == awkzarr.repair(store).doubts
    assert files(store) == before
    return repaired(store, accept_doubts=True)


def cells(store):
    return [None if one is None else one.tolist() for one in open_cells(store)[...].flat]


# Lost parts.


@pytest.mark.parametrize("shape", [(), (4,), (2, 2), (2, 1, 2)])
def test_a_cell_whose_last_value_is_lost_is_none_in_its_place(shape, store):
    grid = open_cells(store, "w-", shape=shape, dtype="i4")
    places = list(np.ndindex(shape))
    for number, place in enumerate(places):
        grid[place] = [number]
    grid[places[0]] = [99]
    shutil.rmtree(patch_folders(store)[-1])
    assert "1 cell(s) become None" in str(awkzarr.repair(store))
    repaired(store)
    grid = open_cells(store, "r+")
    assert (grid.shape, grid[places[0]]) == (shape, None)
    assert [grid[place].tolist() for place in places[1:]] == [[1], [2], [3]][: len(places) - 1]
    grid[places[0]] = [7]
    assert grid[places[0]].tolist() == [7]


@pytest.mark.parametrize("shape", [(3,), (3, 1)])
def test_the_cells_of_a_lost_part_keep_their_places_and_later_values(shape, store):
    for first in (0, 3):
        rows = ak.Array([[n] for n in range(first, first + 3)])
        ak.to_zarr(rows if len(shape) == 1 else rows[:, None], store, mode="a")
    open_cells(store, "r+")[(1, 0)[: len(shape)]] = [11]
    shutil.rmtree(part_folders(store)[0])
    assert [one.rows for one in awkzarr.repair(store).found] == [range(3)]
    repaired(store)
    assert cells(store) == [None, [11], None, [3], [4], [5]]


@pytest.mark.parametrize(
    "rows",
    [
        np.arange(12).reshape(2, 3, 2),
        awkzarr.from_ndarrays([np.ones((2, 2)), np.ones(3)]),
        ak.with_parameter([[1], None], "mine", 1),
    ],
    ids=["dense", "ndarrays", "optional"],
)
def test_every_kind_of_grid_has_none_for_the_rows_of_a_lost_part(rows, store):
    for _ in range(2):
        ak.to_zarr(rows, store, mode="a")
    shutil.rmtree(part_folders(store)[0])
    assert repaired(store) == [None, None, *ak.to_list(rows)]
    assert len(open_cells(store)) == 4


def test_a_lost_update_of_whole_rows_empties_the_cells_that_were_not_assigned_since(store):
    ak.to_zarr(ak.to_regular([[[1], [2]], [[3], [4]]]), store)
    update_rows(store, ak.to_regular([[[5], [6]]]), rows=[0])
    open_cells(store, "r+")[0, 1] = [7]
    shutil.rmtree(patch_folders(store)[0])
    repaired(store)
    assert cells(store) == [None, [7], [3], [4]]


@pytest.mark.parametrize("loses_chunk", [False, True])
def test_an_update_over_a_lost_part_is_cut_or_left_out_as_the_dry_run_said(loses_chunk, store):
    for first in (0, 3):
        ak.to_zarr({"n": np.arange(first, first + 3)}, store, mode="a")
    update_rows(store, {"n": [11, 14]}, rows=[1, 4])
    (patch,) = patch_folders(store)
    (part_folders(store)[0] / "zarr.json").unlink()
    if loses_chunk:
        next(patch.glob("*/c.0")).unlink()
    assert [row["n"] for row in repaired(store)] == ([3, 5] if loses_chunk else [3, 14, 5])
    # The new value of the row that is left out is nowhere else.
    assert patch.exists()


@pytest.fixture
def scattered(store):
    """Five deletions and five updates that each have a part of row numbers. Four are merged."""
    numbers = np.arange(6000)
    ak.to_zarr({"id": numbers, "n": numbers}, store)
    for rest in range(5):
        update_rows(store, {"n": -1}, where=f"id % 20 == {2 * rest}")
    for rest in range(5):
        delete_rows(store, where=f"id % 20 == {2 * rest + 8}")
    edits = document(store)["edits"]
    return {"deletions": edits["deletions"], "patches": [one["rows"] for one in edits["patches"]]}


@pytest.mark.parametrize("kind", ["deletions", "patches"])
def test_lost_row_numbers_follow_from_the_edits_that_were_merged(kind, scattered, store):
    rows = ak.from_zarr(store).to_list()
    merged, _own = scattered[kind]
    lose(store, f"parts/{merged['part'][0]}")
    assert repaired(store) == rows


@pytest.mark.parametrize(("kind", "match"), [("deletions", "be back"), ("patches", "old values")])
def test_other_lost_row_numbers_are_a_doubt(kind, match, scattered, store):
    lose(store, f"parts/{scattered[kind][-1]['part'][0]}")
    assert len(refused(store, match)) == (4800 if kind == "deletions" else 4500)


# Lost commits.

CHANGES = {
    "deleted or updated rows": lambda store: delete_rows(store, rows=[0]),
    "updated rows": lambda store: update_rows(store, {"n": [9]}, rows=[0]),
    "replaced the rows": lambda store: ak.to_zarr([{"n": 9}], store, mode="w"),
    "changed fields": lambda store: awkzarr.add_fields(store, {"n": "n + 9"}, replace=True),
    "changed the attrs": lambda store: awkzarr.update_attrs(store, {"unit": "km"}),
}


@pytest.fixture
def tagged(store):
    """Versions 0 and 1. The tag keeps the first rows in the store, whatever comes next."""
    awkzarr.tag(ak.to_zarr(ak.Array([{"n": 0}, {"n": 1}], attrs={"unit": "m"}), store), "first")
    return store


@pytest.mark.parametrize("deed", CHANGES)
@pytest.mark.parametrize("has_old_root", [False, True])
def test_a_lost_change_of_values_is_refused_until_it_is_accepted(deed, has_old_root, tagged):
    root = (tagged / "zarr.json").read_bytes()
    CHANGES[deed](tagged)
    ak.to_zarr([{"n": 2}], tagged, mode="a")
    lose(tagged, "commits/2", "zarr.json")
    if has_old_root:
        (tagged / "zarr.json").write_bytes(root)
    assert refused(tagged, f"commits/2/zarr.json: .*{deed}") == [{"n": n} for n in range(3)]


@pytest.mark.parametrize("trace", ["cut record", "folder", "cut root", "part"])
def test_any_trace_of_a_lost_last_commit_is_a_doubt(trace, tagged):
    CHANGES["updated rows" if trace == "part" else "deleted or updated rows"](tagged)
    root = (tagged / "zarr.json").read_bytes()
    lose(tagged, "zarr.json", "commits/2/zarr.json" if trace == "folder" else "commits/2")
    if trace == "cut record":
        (tagged / "commits/2").mkdir()
        (tagged / "commits/2/zarr.json").write_text("{")
    elif trace == "cut root":
        (tagged / "zarr.json").write_bytes(root[:-3])
    assert refused(tagged, "commits/2/zarr.json") == [{"n": 0}, {"n": 1}]


@pytest.mark.parametrize(
    "later",
    [
        lambda store: delete_rows(store, rows=[-1]),
        awkzarr.compact,
        lambda store: awkzarr.add_fields(store, {"m": 1}),
        lambda store: awkzarr.restore(store, 2),
    ],
)
@pytest.mark.parametrize("deed", list(CHANGES)[:2])
def test_a_later_commit_that_lists_all_edits_settles_the_doubt(deed, later, tagged):
    CHANGES[deed](tagged)
    rows = later(tagged).read().to_list()
    lose(tagged, "commits/2", "zarr.json")
    assert repaired(tagged) == rows


@pytest.mark.parametrize(
    "lost", [CHANGES["changed fields"], lambda store: ak.to_zarr([{"n": 5}], store, mode="a")]
)
def test_a_later_edit_tells_where_the_parts_of_a_lost_commit_belong(lost, tagged):
    lost(tagged)
    ak.to_zarr([{"n": 2}, {"n": 3}], tagged, mode="a")
    rows = delete_rows(tagged, rows=[-2]).read().to_list()
    lose(tagged, "commits/2", "zarr.json")
    assert repaired(tagged) == rows


def test_a_lost_append_does_not_move_later_cells_unasked(store):
    for n in range(3):
        ak.to_zarr([[n]], store, mode="a")
    lose(store, "commits/1", "zarr.json")
    assert refused(store, "appended rows") == [[0], [2]]


def test_a_gap_in_a_log_of_release_1_1_may_hide_any_change(store):
    for n in range(3):
        ak.to_zarr([n], store, mode="a")
    forge(store / "commits/2", lambda commit: commit.pop("revised", None))
    lose(store, "commits/1", "zarr.json")
    assert refused(store, "deleted or updated rows") == [0, 2]


def test_the_parts_of_a_tag_that_may_be_lost_are_spared(store):
    ak.to_zarr([0], store)
    ak.to_zarr([1], store, mode="a")
    folders = part_folders(store)
    awkzarr.compact(awkzarr.tag(store, "two parts"))
    lose(store, "commits/2", "zarr.json")
    assert "any tag that it added" in str(awkzarr.repair(store))
    assert repaired(store) == [0, 1]
    assert all(folder.exists() for folder in folders)


def test_the_command_names_the_doubt_and_its_flag(tagged, capsys):
    delete_rows(tagged, rows=[0])
    lose(tagged, "commits/2/zarr.json", "zarr.json")
    for flags in ([], ["--apply"], ["--accept-doubts"]):
        assert main(["repair", str(tagged), *flags]) == 1
        out, err = capsys.readouterr()
        assert "In doubt: commits/2/zarr.json" in out
        assert "--apply --accept-doubts" in err
    assert not (tagged / "zarr.json").exists()
    assert main(["repair", str(tagged), "--apply", "--accept-doubts"]) == 0
    assert len(awkzarr.open(tagged)) == 2


# Purges and settings.


@pytest.fixture
def purged(store):
    """Gives the root from before a deletion. The purge is version 4, and an append follows it."""
    ak.to_zarr([0, 1], store)
    root = (store / "zarr.json").read_bytes()
    awkzarr.purge(awkzarr.tag(delete_rows(store, rows=[0]), "clean"))
    ak.to_zarr([2], store, mode="a")
    assert document(store / "commits/4")["action"] == "purge"
    return root


@pytest.mark.parametrize("lost", ["commits/0", "commits/2"])
def test_nothing_before_a_purge_is_needed(lost, purged, store):
    lose(store, lost)
    assert not awkzarr.repair(store).found
    lose(store, "zarr.json")
    assert repaired(store) == [1, 2]
    assert ak.from_zarr(store, version="clean").to_list() == [1]


def test_a_lost_purge_costs_no_row_while_the_root_is_current(purged, store):
    lose(store, "commits/4")
    assert repaired(store) == [1, 2]


@pytest.mark.parametrize("lost", [["commits/4"], ["commits/4", "commits/5"]])
def test_stubs_do_not_pass_for_commits_that_changed_nothing(lost, purged, store):
    lose(store, *lost)
    (store / "zarr.json").write_bytes(purged)
    assert 0 not in refused(store, "commits/")


def test_a_repair_keeps_the_remembered_settings(store):
    for n in range(2):
        ak.to_zarr([[n]], store, mode="a", compression="small", chunk_bytes=64, bundle=False)
    settings = document(store)["settings"]
    shutil.rmtree(part_folders(store)[1])
    assert repaired(store) == [[0], None]
    assert document(store)["settings"] == settings
    ak.to_zarr([{"a": 1, "b": 2}, {"a": 3, "b": 4}], store, mode="a", evolve=True)
    assert not is_bundled(part_folders(store)[-1])
