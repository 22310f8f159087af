"""Every call that asks for a change makes a version, so that `restore(store, -2)` undoes it."""

import shutil

import awkward as ak
import numpy as np
import pytest

import awkzarr
from tests.support.stores import files

ROWS = [[1.0], [2.0, 3.0], []]


def empty_transaction(store):
    with awkzarr.open_cells(store, "r+").transaction():
        pass


CALLS = {
    "append": ("append", lambda s: ak.to_zarr(ak.Array(ROWS)[:0], s, mode="a")),
    "append of a selection": (
        "append",
        lambda s: ak.to_zarr(awkzarr.open(s).select(rows=[]), s, mode="a"),
    ),
    "Writer": ("append", lambda s: awkzarr.Writer(s, mode="a").close()),
    "no parts": ("append", lambda s: awkzarr.commit(s, [], mode="a")),
    "empty part": ("append", lambda s: awkzarr.commit(s, [awkzarr.write_part([], s)], mode="a")),
    "attrs": ("update attrs", lambda s: awkzarr.update_attrs(s, {})),
    "compact": ("compact", awkzarr.compact),
    "tag": ("tag", lambda s: awkzarr.tag(s, "first", 0)),
    "vacuum": ("vacuum", lambda s: awkzarr.vacuum(s, keep=5)),
    "no cells": ("update", lambda s: awkzarr.open_cells(s, "r+").__setitem__(slice(0), None)),
    "transaction": ("update", empty_transaction),
    "delete": ("delete", lambda s: awkzarr.delete_rows(s, rows=[])),
}
each_call = pytest.mark.parametrize(("action", "call"), CALLS.values(), ids=CALLS)


@pytest.fixture
def replaced(store):
    """A dataset of one part, whose last commit changed its rows."""
    awkzarr.tag(ak.to_zarr([[0.5]], store), "first")
    ak.to_zarr(ROWS, store, mode="w")
    return store


@each_call
def test_restore_undoes_that_call_and_not_the_one_before(action, call, replaced):
    call(replaced)
    last = awkzarr.history(replaced)[-1]
    assert (last.version, last.action, last.rows) == (3, action, 3)
    assert awkzarr.restore(replaced, -2).read().to_list() == ROWS


@each_call
def test_no_rival_takes_it_for_a_conflict(action, call, replaced):
    held = awkzarr.open(replaced)
    with awkzarr.open_cells(replaced, "r+").transaction():
        call(replaced)
    assert awkzarr.update_rows(held, [[9.0]], rows=[2]).read().to_list() == [*ROWS[:2], [9.0]]


def test_arrays_can_still_be_added_after_a_rivals_call_that_changed_nothing(store):
    held = ak.to_zarr({"n": [1, 2]}, store)
    awkzarr.delete_rows(store, rows=[])
    ak.to_zarr(held.read()[:0], store, mode="a")
    assert awkzarr.add_fields(held, {"m": np.array([3, 4])}).read().m.to_list() == [3, 4]


def test_a_transaction_outlives_a_delete_of_no_rows(store):
    grid = awkzarr.open_cells(store, "w-", shape=2, dtype="i4")
    grid[0] = [1]
    with grid.transaction():
        grid[1] = [2]
        awkzarr.compact(awkzarr.delete_rows(store, rows=[]))
    assert [cell.tolist() for cell in grid] == [[1], [2]]


@each_call
def test_it_does_not_count_among_the_versions_that_a_vacuum_keeps(action, call, replaced):
    awkzarr.compact(awkzarr.delete_rows(replaced, rows=[0]))
    call(replaced)
    awkzarr.vacuum(replaced, keep=2)
    assert [one.version for one in awkzarr.history(replaced) if not one.readable] == []


@each_call
def test_a_repair_goes_on_without_its_record(action, call, replaced):
    call(replaced)
    ak.to_zarr([[4.0]], replaced, mode="a")
    shutil.rmtree(replaced / "commits/3")
    (replaced / "zarr.json").unlink()
    assert awkzarr.repair(replaced, apply=True).applied
    assert ak.from_zarr(replaced).to_list() == [*ROWS, [4.0]]


@pytest.mark.parametrize("count", [0, 2])
@pytest.mark.parametrize("copied", [False, True])
def test_an_append_updates_the_attrs_that_it_is_given(count, copied, store, tmp_path):
    ak.to_zarr([1], store, attrs={"run": 7, "site": "north"})
    rows = ak.Array(np.arange(count), attrs={"own": True, "site": "south"})
    rows = ak.to_zarr(rows, tmp_path / "source.zarr") if copied else rows
    ds = ak.to_zarr(rows, store, mode="a", attrs={"run": 8, "good": b"y"})
    assert (ds.version, len(ds)) == (1, 1 + count)
    assert dict(awkzarr.open(store).attrs) == {"run": 8, "site": "north", "good": b"y"}
    assert dict(awkzarr.restore(store, -2).attrs) == {"run": 7, "site": "north"}


def test_a_refused_append_leaves_the_attrs(store):
    ak.to_zarr([1], store, attrs={"run": 7})
    before = files(store)
    with pytest.raises(awkzarr.TypeMismatchError):
        ak.to_zarr(["a"], store, mode="a", attrs={"run": 8})
    assert files(store) == before
