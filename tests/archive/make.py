"""Write this version's stores, and what they must read as, to a new folder beside this file.

python -m tests.archive.make
"""

import json
import shutil
import tempfile
from pathlib import Path

import awkward as ak
import numcodecs
import numpy as np

import awkzarr
from tests.archive.expected import of_array, of_numpy
from tests.samples import categorical, events, every_node


def _awkward_cases():
    """Each case's name, a function that stores it, and the array that it must give."""
    attrs = {"nan": float("nan"), "tuple": (1, b"\xff"), "keys": {1: np.float32(0.1)}}
    nodes = ak.Array(every_node(), attrs=attrs, named_axis=("row",))
    yield "nodes", lambda store: ak.to_zarr(nodes, store), nodes
    some = events(150)
    for name, options in {
        "shards": {"chunk_bytes": 256},
        "uncompressed": {"chunk_bytes": 256, "compression": None},
        "small": {"compression": "small", "pack": False},
        "encoded": {"encoding": {"id": {"filters": [numcodecs.Delta("i8", astype="u1")]}}},
        "v2": {"zarr_format": 2, "chunk_bytes": 1024},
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
        for name in expected:
            shutil.make_archive(str(folder / name), "zip", Path(scratch, name))
    ak.to_zarr(events(3), folder / "as-written.zip")
    expected["as-written"] = of_array(events(3))
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in expected.items()]
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
