"""Write this version's stores, and what they must read as, to a new folder beside this file.

python -m tests.archive.make
"""

import json
import shutil
import tempfile
from decimal import Decimal
from pathlib import Path

import awkward as ak
import numcodecs
import numpy as np
import pyarrow as pa

import awkzarr
from tests.archive.expected import of_array, of_numpy, of_rows, of_statistics, of_table
from tests.support.samples import categorical, events, every_node


def _awkward_cases():
    """Each case's name, a function that stores it, and the array that it must give."""
    attrs = {"nan": float("nan"), "tuple": (1, b"\xff"), "keys": {1: np.float32(0.1)}}
    nodes = ak.Array(every_node(), attrs=attrs, named_axis=("row",))
    yield "nodes", lambda store: ak.to_zarr(nodes, store), nodes
    yield "bundled-nodes", lambda store: ak.to_zarr(nodes, store, bundle=True), nodes
    some = events(150)
    for name, options in {
        "shards": {"chunk_bytes": 256},
        "uncompressed": {"chunk_bytes": 256, "compression": None},
        "small": {"compression": "small", "pack": False},
        "encoded": {"encoding": {"id": {"filters": [numcodecs.Delta("i8", astype="u1")]}}},
        "v2": {"zarr_format": 2, "chunk_bytes": 1024},
        "bundled": {"bundle": True, "chunk_bytes": 256},
    }.items():
        yield name, lambda store, options=options: ak.to_zarr(some, store, **options), some
    record = ak.Record({"x": [1, 2], "y": "a"})
    yield "record", lambda store: ak.to_zarr(record, store), record
    constants = ak.Array({"i": np.full(9, -3), "f": np.full(9, 0.1, "f4"), "b": np.ones(9, bool)})
    yield "constants", lambda store: ak.to_zarr(constants, store), constants

    def grow(store):
        ak.to_zarr(["replaced"], store)
        ak.to_zarr({"n": [1], "hits": [[]], "c": categorical([0], ["a"])}, store, mode="w")
        second = {"n": [2.5], "hits": [[{"x": 1}]], "c": categorical([1], ["a", "b"])}
        ak.to_zarr(second, store, mode="a")
        awkzarr.compact(store)
        ak.to_zarr([{"n": "three", "hits": [{"x": 2}, {"x": 3}]}], store, mode="a", evolve=True)
        awkzarr.add_fields(store, {"hits.y": [[], [4], [5, 6]], "z": [7, 8, 9]})
        awkzarr.vacuum(awkzarr.update_attrs(store, {"run": 7}))

    grown = {
        "n": [1.0, 2.5, "three"],
        "hits": [[], [{"x": 1, "y": 4}], [{"x": 2, "y": 5}, {"x": 3, "y": 6}]],
        "c": categorical([0, 1, -1], ["a", "b"]),
        "z": [7, 8, 9],
    }
    yield "grown", grow, ak.Array(grown, attrs={"run": 7})


def _changed_cases():
    """Each case's name, a function that stores it, and the rows of each version to check.

    None stands for the latest version.
    """
    first = [{"run": run, "hits": [{"x": 0.5 * run, "q": 1}] * (run % 3)} for run in range(300)]
    kept = [{"id": row["run"], "hits": [{"x": hit["x"]} for hit in row["hits"]]} for row in first]
    kept = [row for row in kept if row["id"] % 7]
    kept[3]["hits"] = [{"x": -1.0}] * 4

    def edit(store, bundle):
        awkzarr.tag(ak.to_zarr(first[:200], store, bundle=bundle, chunk_bytes=256), "first")
        ak.to_zarr(first[200:], store, mode="a")
        awkzarr.delete_rows(store, where="run % 7 == 0")
        awkzarr.update_rows(store, [{"hits": [{"x": -1.0, "q": 0}] * 4}], rows=[3])
        awkzarr.rename_fields(awkzarr.drop_fields(store, "hits.q"), {"run": "id"})
        awkzarr.restore(awkzarr.delete_rows(store, rows=slice(5)), -2)

    versions = {None: kept, "first": first[:200], 2: first, -2: kept[5:]}
    yield "edited", lambda store: edit(store, bundle=False), versions
    yield "edited-bundled", lambda store: edit(store, bundle=True), versions

    def append_all(*batches):
        return lambda store: [ak.to_zarr(one, store, mode="a", evolve=True) for one in batches]

    lists = ak.concatenate([[[1]], [["a"]]]), [[2, "b"]]
    yield "mapping", append_all(*lists), {None: [[1], ["a"], [2, "b"]]}
    kinds = categorical([0, 1], ak.concatenate([np.array([5], "m8[ns]"), [5]]))
    yield "categories", append_all(kinds, kinds), {None: kinds.to_list() * 2}

    def repair(store):
        append_all([0], [1], [2])(store)
        shutil.rmtree(store / "commits/1")
        (store / "zarr.json").unlink()
        awkzarr.repair(store, apply=True)

    yield "repaired", repair, {None: [0, 2]}


def _store_table(store):
    when = pa.array([0, None], pa.timestamp("s", "Asia/Tokyo"))
    table = pa.table({"when": when, "prices": [[Decimal("1.25")], []]}, metadata={"shop": "7"})
    ak.to_zarr(table, store)
    return {"arrow": of_table(table)}


def _store_cells(store):
    grid, cells = (
        awkzarr.open_cells(store, "w-", shape=(3, 4), dtype="f4"),
        np.empty((3, 4), object),
    )
    for place, shape in {(0, 1): (2, 2), (2, 3): (3,), (0, 2): (), (1, 0): (0, 2)}.items():
        grid[place] = cells[place] = np.arange(np.prod(shape), dtype="f4").reshape(shape)
    grid[0, 1] = cells[0, 1] = None
    return {"cells": of_numpy(cells)}


def _store_statistics(store):
    """Enough values for a histogram, in arrays whose shapes differ."""
    images = [np.full((200, 300), 1, "u1"), np.full((400, 100), 9, "u1"), np.zeros(0, "u1")]
    ak.to_zarr(images, store)
    return {"statistics": of_statistics(awkzarr.open(store))}


def _numpy_cases():
    def cells(*arrays):
        found = np.empty(len(arrays), object)
        for i, array in enumerate(arrays):
            found[i] = array
        return found

    inner = np.dtype([("a", "u1"), ("s", "S4"), ("u", "U2")], align=True)
    structured = np.zeros((2, 1), [("m", ">f4", (2, 3)), ("n", inner)])
    structured["m"], structured["n"] = np.arange(12).reshape(2, 1, 2, 3), (7, b"ab", "é")
    yield "structured", structured
    yield "masked", np.ma.array([1.5, 2.5, 3.5], mask=[0, 1, 0], fill_value=np.nan)
    yield "ragged", cells(np.ones((2, 3), ">i2"), np.ones((0, 3), ">i2"), None)
    yield "any-shape", cells(np.arange(3.0), np.eye(2), np.array(5.0))


def main():
    folder = Path(__file__).with_name(awkzarr.__version__)
    folder.mkdir()
    expected = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, write, array in _awkward_cases():
            write(Path(scratch, name))
            expected[name] = of_array(array)
        for name, array in _numpy_cases():
            ak.to_zarr(array, Path(scratch, name))
            expected[name] = {"numpy": of_numpy(array)}
        for name, write, versions in _changed_cases():
            write(Path(scratch, name))
            expected[name] = {"versions": [[at, of_rows(rows)] for at, rows in versions.items()]}
        expected["table"] = _store_table(Path(scratch, "table"))
        expected["cells"] = _store_cells(Path(scratch, "cells"))
        expected["statistics"] = _store_statistics(Path(scratch, "statistics"))
        for name in expected:
            shutil.make_archive(str(folder / name), "zip", Path(scratch, name))
    ak.to_zarr(events(3), folder / "as-written.zip")
    expected["as-written"] = of_array(events(3))
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in expected.items()]
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
