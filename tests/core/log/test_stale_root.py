"""A root that is out of date, with a lost record after it, does not pass for the latest version."""

import shutil

import awkward as ak
import pytest
from zarr.storage import LocalStore

import awkzarr
from tests.support.stores import Counting


@pytest.fixture
def stale(store):
    """Four appends, with the root that the first one left."""
    ak.to_zarr([0], store)
    root = (store / "zarr.json").read_bytes()
    for row in range(1, 4):
        ak.to_zarr([row], store, mode="a")
    (store / "zarr.json").write_bytes(root)
    return root


@pytest.mark.parametrize("place", [str, LocalStore])
@pytest.mark.parametrize("lost", [1, 2])
def test_a_read_raises_if_the_record_after_the_lost_one_is_there(store, stale, lost, place):
    shutil.rmtree(store / f"commits/{lost}")
    with pytest.raises(awkzarr.CorruptDataError, match="later commits are there") as caught:
        ak.from_zarr(place(store))
    assert caught.value.key == f"commits/{lost}/zarr.json"


def test_a_read_goes_on_from_a_repair_beyond_the_gap(store, stale):
    shutil.rmtree(store / "commits/1")
    awkzarr.repair(store, apply=True)
    (store / "zarr.json").write_bytes(stale)
    assert ak.from_zarr(store).to_list() == [0, 2, 3]


def test_two_commits_between_the_two_requests_are_no_gap(store, stale):
    class Late(Counting):
        is_late = True

        async def get(self, key, prototype, byte_range=None):
            if key == "commits/1/zarr.json" and self.is_late:
                self.is_late = False
                return None
            return await super().get(key, prototype, byte_range)

    assert ak.from_zarr(Late(store)).to_list() == [0, 1, 2, 3]


def test_asking_for_the_second_record_takes_no_further_round_trip(store):
    ak.to_zarr([0], store)
    awkzarr.open(counting := Counting(store))
    assert "commits/2/zarr.json" in dict(counting.reads)
    assert counting.round_trips == 2
