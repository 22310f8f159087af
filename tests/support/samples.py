"""Small arrays that several tests share."""

import awkward as ak
import numpy as np
from awkward import contents as c
from awkward.index import Index


def index(values, dtype="i8"):
    return Index(np.array(values, dtype))


def leaf(values, dtype=None, **parameters):
    return c.NumpyArray(np.array(values, dtype), parameters=parameters or None)


def categorical(codes, categories, dtype="i8"):
    kind = c.IndexedOptionArray if min(codes, default=0) < 0 else c.IndexedArray
    parameters = {"__array__": "categorical"}
    return ak.Array(kind(index(codes, dtype), ak.to_layout(categories), parameters=parameters))


def events(rows, seed=0):
    """Collider-like rows, whose values are random and so do not compress to nothing."""
    random = np.random.default_rng(seed)

    def particles(mean):
        counts = random.poisson(mean, rows)
        fields = {name: random.random(counts.sum(), "f4") for name in ("pt", "eta")}
        return ak.unflatten(ak.zip(fields, with_name="Momentum"), counts)

    fields = {"id": np.arange(rows), "met": random.random(rows)}
    return ak.zip(fields | {"muons": particles(1.5), "jets": particles(4)}, depth_limit=1)


def every_node():
    """Each class of node and each index width, by name. All have four rows."""
    ten = leaf(range(10, 20))
    nodes = {
        "regular": c.RegularArray(ten, 2)[:4],
        "regular of size 0": c.RegularArray(ten, 0, 4),
        "nD leaf": c.NumpyArray(np.arange(24.0).reshape(4, 3, 2)),
        "transposed leaf": c.NumpyArray(np.arange(12).reshape(3, 4).T),
        "strided leaf": c.NumpyArray(np.arange(12, dtype="u2")[::-3]),
        "string": ak.to_layout(["é", "", "\0", "日本"]),
        "bytestring": ak.to_layout([b"\xff", b"", b"a", b"bc"]),
        "record": c.RecordArray([ten, ten[1:]], ["b", "a"], 4, parameters={"__record__": "P"}),
        "tuple": c.RecordArray([ten, leaf([0.5] * 4)], None, 4),
        "empty record": c.RecordArray([], [], 4),
        "empty tuple": c.RecordArray([], None, 4),
        "unknown": ak.to_layout([[], [], [], []]),
        "all None": ak.to_layout([None] * 4),
        "unmasked": c.UnmaskedArray(ten[:4]),
        "categorical": categorical([1, 0, 1, 1], ["a", "b", "unused"], "i4").layout,
        "optional categorical": categorical([1, -1, 0, 1], [2.5, 1.5, 9.5]).layout,
    }
    for dtype in ("i4", "u4", "i8"):
        nodes[f"offsets {dtype}"] = c.ListOffsetArray(index([1, 3, 3, 4, 8], dtype), ten)
        bounds = index([5, 0, 7, 1], dtype), index([8, 2, 7, 6], dtype)
        nodes[f"starts {dtype}"] = c.ListArray(*bounds, ten)
        nodes[f"indexed {dtype}"] = c.IndexedArray(index([7, 2, 2, 9], dtype), ten)
        members = [ten, nodes["string"], leaf([1.5])]
        tags = index([1, 0, 0, 2], "i1")
        nodes[f"union {dtype}"] = c.UnionArray(tags, index([3, 9, 1, 0], dtype), members)
    for dtype in ("i4", "i8"):
        nodes[f"option {dtype}"] = c.IndexedOptionArray(index([4, -1, 4, 0], dtype), ten)
    for valid in (False, True):
        nodes[f"byte mask {valid}"] = c.ByteMaskedArray(index([1, 0, 1, 0], "i1"), ten, valid)
        for lsb in (False, True):
            mask = index([0b10100110], "u1")
            nodes[f"bit mask {valid} {lsb}"] = c.BitMaskedArray(mask, ten, valid, 4, lsb)
    integers = [kind + size for kind in "iu" for size in "1248"]
    for dtype in ["?", *integers, "f2", "f4", "f8", "c8", "c16", "M8[D]", "M8[15us]", "m8[ns]"]:
        nodes[np.dtype(dtype).name] = leaf([3, 0, 1, 100], dtype)
    return {name: ak.Array(node) for name, node in nodes.items()}


def long_doubles():
    third = np.longdouble(1) / np.array([3, 7, -1, 9], np.longdouble)
    return {"long double": ak.Array(third), "complex long double": ak.Array(third * (1 + 2j))}
