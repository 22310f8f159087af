"""What every real server must get through."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import awkward as ak

import awkzarr
from awkzarr._core.storage.location import locate

APPENDS = int(os.environ.get("AWKZARR_APPENDS", "12"))
WRITERS = 4

barriers = []


def keep(barrier):
    barriers.append(barrier)


def append_rows(reach, writer, count):
    place = reach()
    locate(**place).store.size("connect-first")
    barriers[0].wait(120)
    for batch in range(count):
        ak.to_zarr([[writer, batch]], **place, mode="a")


def writers():
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(WRITERS, context, keep, (context.Barrier(WRITERS),))


def append_at_once(reach, processes):
    """`reach()` gives the arguments for an empty place, and `processes` come from `writers`."""
    count = APPENDS // WRITERS
    for run in [processes.submit(append_rows, reach, i, count) for i in range(WRITERS)]:
        run.result(120 + 10 * APPENDS)
    rows = ak.from_zarr(**reach()).to_list()
    # A stable sort: each writer's rows must be in the order in which it wrote them.
    expected = [[i, j] for i in range(WRITERS) for j in range(count)]
    assert sorted(rows, key=lambda row: row[0]) == expected


def stored_parts(store):
    return {key.split("/")[1] for key in store.sizes("parts")} - {"zarr.json"}


def change_in_every_way(place):
    place = place | {"path": "group/rows"}
    store, secret = locate(**place).store, "a text to forget"

    def rows(**options):
        return [tuple(row.values()) for row in ak.from_zarr(**place, **options).to_list()]

    ak.to_zarr([{"x": [0]}], **place)
    ak.to_zarr([{"x": [1, 2], "s": "a"}, {"x": [], "s": secret}], **place, mode="w")
    assert awkzarr.vacuum(**place).spared == 0
    awkzarr.commit(parts=[awkzarr.write_part([{"x": [3], "s": "c"}], **place)], **place, mode="a")
    awkzarr.tag(name="early", **place)
    awkzarr.add_fields(fields={"y": [4, 5, 6]}, **place)
    awkzarr.update_rows(data={"y": 7}, where="y == 4", **place)
    awkzarr.delete_rows(rows=[1], **place)
    awkzarr.rename_fields(names={"y": "z"}, **place)
    awkzarr.update_attrs(attrs={"run": 1}, **place)
    before = awkzarr.open(**place).version
    awkzarr.drop_fields(columns="x", **place)
    awkzarr.restore(version=before, **place)
    awkzarr.compact(**place)
    assert awkzarr.vacuum(**place, older_than=0).objects > 0
    expected = [([1, 2], "a", 7), ([3], "c", 6)]
    assert rows() == expected
    assert rows(version="early") == [([1, 2], "a"), ([], secret), ([3], "c")]

    store.delete("zarr.json")
    report = awkzarr.repair(**place, apply=True)
    assert (rows(), list(report.unplaced)) == (expected, [])

    awkzarr.untag(name="early", **place)
    awkzarr.purge(**place, older_than=0)
    assert (rows(), len(stored_parts(store))) == (expected, 1)
    assert not [one for one in store.get_many(list(store.sizes(""))) if secret.encode() in one]
    report = awkzarr.vacuum(**place)
    assert (report.objects, report.spared) == (0, 0)
    assert awkzarr.open(**place).verify().rows == 2
    assert sorted(store.names()) == ["commits", "parts", "zarr.json"]
