"""Mutated metadata, with checksums made to match, gives only the documented errors.

AWKZARR_MUTATIONS sets the number of cases, and AWKZARR_FIRST_SEED where they start.
"""

import copy
import faulthandler
import json
import os
import random
import resource
import shutil
import struct
from collections import Counter
from functools import partial
from pathlib import Path

import awkward as ak
import pytest
from google_crc32c import value as crc32c

import awkzarr
from tests.support.paths import TESTS
from tests.support.samples import categorical, every_node
from tests.support.stores import (
    deflated,
    document,
    files,
    forge,
    inflated,
    packed,
    part_folders,
    pieces,
)

CASES = int(os.environ.get("AWKZARR_MUTATIONS", "1000"))
FIRST_SEED = int(os.environ.get("AWKZARR_FIRST_SEED", "0"))
NUMBERS = [-1, 0, 1, 2, 3, 7, 8, 127, 2**16, 2**24, 2**31, 2**32, 2**40, 2**44, 2**63, 2**70]
ODD = [
    None,
    True,
    False,
    "",
    "x",
    "../..",
    1.5,
    [],
    {},
    [[]],
    {"$": "numpy"},
    {"$": "int", "value": "z"},
]
WORDS = [
    *("ListOffsetArray", "ListArray", "RegularArray", "IndexedArray", "IndexedOptionArray"),
    *("UnmaskedArray", "ByteMaskedArray", "RecordArray", "UnionArray", "EmptyArray", "NumpyArray"),
    *("i32", "u32", "i64", "int64", "uint8", "bool", "float32", "float128", "datetime64[0s]"),
    *("constant", "none", "zarr", "lz4-5-shuffle", "string", "char", "categorical", "sorted_map"),
]
# The most that a mutation can make a reader allocate is one part's constants, or one chunk.
MOST_BYTES = 1 << 30


def _places(data):
    for key in data if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from _places(data[key])


def _mutate(body, chance):
    """Mutate a document, mostly inside its compressed pieces if it has any."""
    if "packed" in body and chance.random() < 0.7:
        _mutate_data(inside := json.loads(inflated(body["packed"])), chance)
        body["packed"] = deflated(json.dumps(inside).encode())
    elif "form_digest" in body and chance.random() < 0.7:
        found = pieces(body)
        key = chance.choice(sorted(found))
        (_mutate_table if key in ("nodes", "buffers") else _mutate_data)(found[key], chance)
        body.update(packed(found))
    else:
        _mutate_data(body, chance)


def _mutate_table(rows, chance):
    for _ in range(chance.choice([1, 1, 1, 2, 3])):
        at, column, roll = chance.randrange(len(rows)), chance.randrange(3), chance.random()
        if roll < 0.1 and rows[1:]:
            del rows[at]
        elif roll < 0.2:
            rows.insert(at, chance.choice(rows).copy())
        else:
            old, other = rows[at][column], chance.choice(rows)[column]
            near = [old + 1, old - 1, old * 2, old * 1000, other]
            rows[at][column] = chance.choice(chance.choice([NUMBERS, near])) % 2**64
    if chance.random() < 0.05:
        rows[-1].pop()


def _mutate_data(body, chance):
    for _ in range(chance.choice([1, 1, 1, 2, 3])):
        if not (places := list(_places(body))):
            return
        holder, key = chance.choice(places)
        old, (other, other_key) = holder[key], chance.choice(places)
        roll = chance.random()
        if roll < 0.1:
            del holder[key]
        elif roll < 0.2:
            holder[key] = copy.deepcopy(chance.choice(ODD))
        elif type(old) is int:
            holder[key] = chance.choice([*NUMBERS, old + 1, old - 1, old * 2, old * 1000])
        elif isinstance(old, str) and roll < 0.8:
            holder[key] = chance.choice(WORDS)
        elif isinstance(old, list) and old and roll < 0.5:
            old.append(copy.deepcopy(chance.choice(old)))
        else:
            alike = [h[k] for h, k in places if k == key] or [other[other_key]]
            holder[key] = copy.deepcopy(chance.choice(alike))


def _mutate_index(store, part, chance):
    number, array = chance.choice(
        [(n, a) for n, a in enumerate(document(part)["arrays"]) if a.get("shard")]
    )
    path, slots = store / array["path"] / f"c{array.get('separator', '/')}0", array["shard"]
    data = bytearray(path.read_bytes())
    start = len(data) - 4 - 16 * slots
    at = start + 8 * chance.randrange(2 * slots)
    (old,) = struct.unpack_from("<Q", data, at)
    struct.pack_into("<Q", data, at, chance.choice([*NUMBERS, old + 1, old - 1, len(data)]) % 2**64)
    if chance.random() < 0.3:
        data[start : start + 16], data[-20:-4] = data[-20:-4], data[start : start + 16]
    data[-4:] = struct.pack("<I", crc32c(bytes(data[start:-4])))
    path.write_bytes(data)
    tail = crc32c(bytes(data[start - 4 * slots : -4]))
    forge(part, lambda body: body["arrays"][number]["checksums"].__setitem__(0, tail))
    return path


def _make(folder):
    nodes = every_node()
    first = ["offsets i4", "starts u4", "string", "nD leaf", "bit mask True False", "tuple"]
    second = ["union i8", "option i4", "byte mask True", "regular", "indexed u4", "unmasked"]
    ak.to_zarr(
        ak.Array({k: nodes[k] for k in first}, attrs={"a": (1.5, b"b")}),
        folder / "a",
        chunk_bytes=16,
        bundle=False,
    )
    for name, bundle in {"b": False, "f": None}.items():
        rows = ak.Array({k: nodes[k] for k in second})
        ak.to_zarr(rows, folder / name, chunk_bytes=16, pack=False, bundle=bundle)
    for batch in (
        [{"x": [1, 1, 1, 2], "c": None}],
        {"x": [[2.5, 1, 2], None], "c": categorical([1, 0], ["a", "b"])},
    ):
        ak.to_zarr(batch, folder / "c", mode="a", chunk_bytes=16, fill_value={"x": 0})
    rows = {"x": [1, 2, 3], "y": [[1.5], [], [2.5, 3.5]], "z": [7, 7, 7]}
    ak.to_zarr(rows, folder / "d", chunk_bytes=16, encoding={"x": {}})
    ak.to_zarr(ak.from_zarr(folder / "a"), folder / "e", chunk_bytes=16)
    return [folder / name for name in "abcdef"]


def _unpack_released(folder):
    names = ["1.0.0/grown", "1.0.0/shards", "1.1.0/bundled", "1.1.0/categories", "1.1.0/ragged"]
    for name in names:
        shutil.unpack_archive(TESTS / "archive" / f"{name}.zip", folder / name)
    return [folder / name for name in names]


def _use(store, chance):
    ds = awkzarr.open(store)
    if chance.random() < 0.2:
        repr(ds)
    use = chance.choice(
        [{}, {}, {"rows": slice(1, 3)}, {"rows": slice(None, None, -2)}, {"virtual": True}, None]
    )
    if use is None:
        ds.verify()
    else:
        array = ak.materialize(ds.read(**use))
        # Awkward's kernels walk every index here, and would crash on a bad one.
        ak.to_packed(array[:50])


@pytest.fixture
def bounded(monkeypatch):
    """A huge allocation raises MemoryError, and a hang ends the process."""
    statm = Path("/proc/self/statm")
    if not statm.exists():
        pytest.skip("limiting memory needs Linux")
    # A new thread reserves address space of its own.
    monkeypatch.setenv("AWKZARR_THREADS", "1")
    limits = resource.getrlimit(resource.RLIMIT_AS)
    in_use = int(statm.read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + MOST_BYTES, limits[1]))
    faulthandler.dump_traceback_later(120 + CASES / 5, exit=True, file=2)
    yield
    faulthandler.cancel_dump_traceback_later()
    resource.setrlimit(resource.RLIMIT_AS, limits)


@pytest.mark.usefixtures("bounded")
@pytest.mark.parametrize("make", [_make, _unpack_released])
def test_mutations_give_only_documented_errors(make, tmp_path):
    stores = {store: files(store) for store in make(tmp_path)}
    outcomes = Counter()
    for seed in range(FIRST_SEED, FIRST_SEED + CASES):
        chance = random.Random(seed)
        store = chance.choice(list(stores))
        part, target = chance.choice(part_folders(store)), chance.random()
        mutate, changed = partial(_mutate, chance=chance), [store / "zarr.json", part / "zarr.json"]
        if target < 0.15 and any(one.get("shard") for one in document(part)["arrays"]):
            changed.append(_mutate_index(store, part, chance))
        elif target < 0.25:
            commit = store / "commits" / str(document(store)["commit"])
            forge(commit, mutate)
            changed.append(commit / "zarr.json")
            (store / "zarr.json").unlink()
        else:
            forge(store if target < 0.5 else part, mutate)
        try:
            _use(store, chance)
            outcomes["read"] += 1
        except (awkzarr.CorruptDataError, awkzarr.FormatVersionError) as error:
            outcomes[type(error).__name__] += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        for path in changed:
            path.write_bytes(stores[store][path.relative_to(store).as_posix()])
    # Some mutations must get past the checksums and the schema, or this tests only those.
    assert outcomes["read"] > CASES / 20
    assert outcomes["CorruptDataError"] > CASES / 3
