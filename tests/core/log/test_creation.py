"""A rival creates the dataset just before one of a call's looks at the store, for each in turn."""

from itertools import count

import awkward as ak
import numpy as np
import pytest

import awkzarr
from awkzarr import open_cells
from awkzarr._core.storage.folder import Folder

LOOKS = ("get", "names", "size", "sizes")


@pytest.fixture(params=["", "parts", "commits"])
def races(request, tmp_path, monkeypatch):
    """The parameter is a folder that the rival has made already, and not yet written to."""
    looks_left, store, create = -1, None, None

    def after_the_rival(look):
        def wrapped(*args, **kwargs):
            nonlocal looks_left
            looks_left -= 1
            if looks_left == 0:
                create(store)
            return look(*args, **kwargs)

        return wrapped

    for name in LOOKS:
        monkeypatch.setattr(Folder, name, after_the_rival(getattr(Folder, name)))

    def races(call, rival):
        """Runs the call in a new place for each look. Yields that, and its result or error."""
        nonlocal looks_left, store, create
        for at in count(1):
            looks_left, store, create = at, tmp_path / f"{at}.zarr", rival
            if request.param:
                (store / request.param).mkdir(parents=True)
            try:
                outcome = call(store)
            except OSError as error:
                outcome = error
            if looks_left > 0:
                looks_left = -1
                assert at > 3
                return
            yield store, outcome

    return races


def grid(store, mode="a"):
    return open_cells(store, mode, shape=(2,), dtype="i8")


def assign_first(store):
    grid(store)[0] = [1]


def test_a_grid_that_is_created_if_need_be_joins_the_rivals(races):
    for store, z in races(grid, assign_first):
        assert not isinstance(z, OSError), z
        z[1] = [2]
        assert [cell.tolist() for cell in open_cells(store)[:]] == [[1], [2]]


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_grid_that_must_exist_is_the_rivals_or_not_there(races, mode):
    for _, z in races(lambda store: grid(store, mode), assign_first):
        if isinstance(z, OSError):
            assert isinstance(z, FileNotFoundError), z
            assert "no dataset there" in str(z)
        else:
            assert z[0].tolist() == [1]


def append(store, value=1):
    return ak.to_zarr(np.array([value]), store, mode="a")


def append_with_a_writer(store):
    with awkzarr.Writer(store, mode="a") as writer:
        writer.write(np.array([1]))


def append_a_part(store):
    awkzarr.commit(store, [awkzarr.write_part(np.array([1]), store)], mode="a")


@pytest.mark.parametrize("call", [append, append_with_a_writer, append_a_part])
def test_an_append_joins_the_rivals_rows(races, call):
    for store, outcome in races(call, lambda store: append(store, 2)):
        assert not isinstance(outcome, OSError), outcome
        assert sorted(ak.from_zarr(store)) == [1, 2]
