"""What an assignment does when another writer commits before it."""

import awkward as ak
import numpy as np
import pytest

import awkzarr
from awkzarr import open_cells
from awkzarr._core.write.transaction import Transaction


def values(store):
    return [[None if one is None else one.item() for one in row] for row in open_cells(store)[:]]


def append(store):
    awkzarr.to_zarr(ak.from_zarr(store, rows=[0, 0]), store, mode="a")


@pytest.fixture
def z(store):
    z = open_cells(store, "w-", shape=(3, 2), dtype="i4")
    z[:, 0] = [[0], [1], [2]]
    return z


@pytest.fixture(params=["waiting", "written"])
def _held(request, monkeypatch):
    """Whether the cells of a transaction are still in memory, or in patches already."""
    if request.param == "written":
        monkeypatch.setattr("awkzarr._core.edit.cells._WAITING_BYTES", 1)


@pytest.fixture
def before_the_commit(monkeypatch):
    """Has a function called once, when the next change is ready to be committed."""

    def arrange(function):
        def commit(*args, **kwargs):
            monkeypatch.setattr(Transaction, "commit", original)
            function()
            return original(*args, **kwargs)

        original = Transaction.commit
        monkeypatch.setattr(Transaction, "commit", commit)

    return arrange


MOVES = {
    "delete": lambda store: awkzarr.delete_rows(store, rows=[0]),
    "delete and compact": lambda store: awkzarr.compact(awkzarr.delete_rows(store, rows=[0])),
    "restore": lambda store: awkzarr.restore(store, 1),
    "restore and append": lambda store: (awkzarr.restore(store, 1), append(store)),
    "replace": lambda store: open_cells(store, "w", shape=(5, 2), dtype="i4"),
    "replace the dtype": lambda store: open_cells(store, "w", shape=(5, 2), dtype="U1"),
    "replace the shape": lambda store: open_cells(store, "w", shape=(5, 3), dtype="i4"),
}
USES = {
    "commit": lambda z: None,
    "read": lambda z: z[0, 0],
    "assign": lambda z: z.__setitem__((0, 1), [8]),
}


@pytest.mark.usefixtures("_held")
@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("move", MOVES)
def test_a_transaction_conflicts_with_whatever_moves_its_rows(z, store, move, use):
    seen = []

    def assign():
        with z.transaction():
            append(store)
            z[3, 1] = [7]
            MOVES[move](store)
            seen.append(values(store))
            USES[use](z)

    with pytest.raises(awkzarr.ConflictError):
        assign()
    assert [values(store)] == seen


@pytest.mark.parametrize("move", ["delete", "replace"])
def test_so_does_a_single_assignment(z, store, move, before_the_commit):
    before_the_commit(lambda: (append(store), MOVES[move](store)))
    with pytest.raises(awkzarr.ConflictError):
        z[1, 1] = [7]
    assert all(row[1] is None for row in values(store))


@pytest.mark.usefixtures("_held")
def test_a_transaction_follows_appends_compactions_and_assignments(z, store):
    awkzarr.delete_rows(store, rows=[0])
    with z.transaction():
        z[1, 1] = [5]
        append(store)
        z[3, 1] = [7]
        open_cells(store, "r+")[3] = [[8], [9]]
        awkzarr.compact(store)
        z[2, 1] = [6]
        assert z[3, 1] == [7]
    assert values(store) == [[1, None], [2, 5], [1, 6], [8, 7]]


@pytest.fixture
def about_to_merge(z, store, monkeypatch):
    """The next edit merges the patches. Row 0 is deleted, and this is the version before that."""
    for row in range(3):
        z[row, 1] = [row + 3]
    monkeypatch.setattr("awkzarr._core.edit.cells._UNMERGED_PATCHES", 0)
    monkeypatch.setattr("awkzarr._core.write.row_sets._FEWEST_MERGED", 2)
    return awkzarr.delete_rows(store, rows=[0]).version - 1


def test_a_restore_during_an_assignment_loses_no_cells(z, store, about_to_merge, before_the_commit):
    before_the_commit(lambda: awkzarr.restore(store, about_to_merge))
    with pytest.raises(awkzarr.ConflictError):
        z[0, 0] = [9]
    assert values(store) == [[0, 3], [1, 4], [2, 5]]


def test_nor_does_one_during_an_update_of_rows(store, about_to_merge, before_the_commit):
    before_the_commit(lambda: awkzarr.restore(store, about_to_merge))
    with pytest.raises(awkzarr.ConflictError):
        awkzarr.update_rows(store, ak.from_zarr(store, rows=[1]), rows=[0])
    assert values(store) == [[0, 3], [1, 4], [2, 5]]


def test_a_restore_that_moves_no_rows_comes_before_the_assignment(
    z, store, before_the_commit, monkeypatch
):
    monkeypatch.setattr("awkzarr._core.edit.cells._UNMERGED_PATCHES", 0)
    for row in range(3):
        z[row, 1] = np.array([row + 3])
    before_the_commit(lambda: awkzarr.restore(store, 2))
    z[2, 0] = [9]
    assert values(store) == [[0, 3], [1, None], [9, None]]
