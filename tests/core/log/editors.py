"""Processes that change one dataset at once, and the check that its log explains the result."""

import random
from contextlib import suppress

import awkward as ak

import awkzarr

ROLES = ("append", "delete", "update", "update", "compact", "vacuum")


def create(place):
    ak.to_zarr({"id": range(30), "value": [0] * 30}, **place)


def work(place, worker, count):
    """Makes so many tries. Returns what each of its commits did, by version."""
    chance, role, done = random.Random(worker), ROLES[worker], {}
    for n in range(count):
        unique = 1000 * (worker + 1) + n
        with suppress(awkzarr.ConflictError, awkzarr.StaleDatasetError):
            ds = awkzarr.open(**place)
            rows = chance.sample(range(min(len(ds), 12)), 2)
            ids = ds[rows, "id"].to_list()
            if role == "append":
                new = {"id": [unique], "value": [0]}
                done[ak.to_zarr(new, **place, mode="a").version] = {unique: 0}
            elif role == "delete":
                done[awkzarr.delete_rows(ds, rows=rows[:1]).version] = {ids[0]: None}
            elif role == "update":
                version = awkzarr.update_rows(ds, {"value": unique}, rows=rows).version
                done[version] = dict.fromkeys(ids, unique)
            elif role == "compact":
                awkzarr.compact(ds)
            else:
                awkzarr.vacuum(ds, keep=3)
    return done


def assert_explained(place, reports):
    done = {version: change for report in reports for version, change in report.items()}
    expected, history = dict.fromkeys(range(30), 0), awkzarr.history(**place)
    for one in history:
        assert (one.version in done) == (one.action in ("append", "delete", "update"))
        for key, value in done.get(one.version, {}).items():
            assert (key in expected) == (one.action != "append")
            expected[key] = value
        expected = {key: value for key, value in expected.items() if value is not None}
        assert one.rows == len(expected)
        if one.readable:
            found = ak.from_zarr(**place, version=one.version)
            assert list(zip(found.id, found.value, strict=True)) == list(expected.items())
    assert {"append", "delete", "update", "vacuum"} <= {one.action for one in history}
    assert awkzarr.open(**place).verify().rows == len(expected)
