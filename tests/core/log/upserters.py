"""Processes that upsert overlapping keys at once, and the check that none of their work is lost."""

import random
from collections import Counter
from contextlib import suppress

import awkzarr

WORKERS = 4


def create(place, *, indexed):
    awkzarr.to_zarr({"id": ["0-0"], "by": ["nobody"], "hits": [[0]]}, **place)
    if indexed:
        awkzarr.create_index(on="id", **place)


def work(place, worker, rounds, barrier):
    """In each round, all workers add the same new keys. Returns the rows of each version made."""
    chance, done = random.Random(worker), {}
    for n in range(rounds):
        keys = [f"{n}-{i}" for i in chance.sample(range(4), 3)]
        keys += [f"{n - 1}-{chance.randrange(5)}", f"own-{worker}-{n}"]
        rows = [{"id": key, "by": f"{worker}-{n}", "hits": [worker] * n} for key in keys]
        barrier.wait(timeout=300)
        # With a store, a writer waits its turn. With a Dataset, it must open it again.
        if worker % 2:
            ds = awkzarr.update_rows(data=rows, on="id", unmatched="append", **place)
            done[ds.version] = rows
            continue
        while True:
            with suppress(awkzarr.ConflictError):
                ds = awkzarr.update_rows(awkzarr.open(**place), rows, on="id", unmatched="append")
                done[ds.version] = rows
                break
    return done


def race(place, context, rounds, *, indexed):
    create(place, indexed=indexed)
    first = awkzarr.open(**place)
    with context.Manager() as manager, context.Pool(WORKERS) as pool:
        barrier = manager.Barrier(WORKERS)
        reports = pool.starmap(work, [(place, n, rounds, barrier) for n in range(WORKERS)], 1)
    done = sorted(item for report in reports for item in report.items())
    assert [version - first.version for version, _ in done] == [*range(1, WORKERS * rounds + 1)]
    expected = {row["id"]: row for row in first.read().to_list()}
    for version, rows in done:
        expected |= {row["id"]: row for row in rows}
        assert awkzarr.from_zarr(**place, version=version).to_list() == list(expected.values())
    last = first.latest()
    assert set(Counter(last.read().id.to_list()).values()) == {1}
    for key in list(expected)[::7]:
        assert last.lookup(key, on="id").read().to_list() == [expected[key]]
    assert last.verify().rows == len(expected)
