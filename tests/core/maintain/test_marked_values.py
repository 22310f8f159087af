"""A marked value that is removed in any way is nowhere in the store after a purge.

Each case follows from its seed. `AWKZARR_PURGES` is the number of cases, and `AWKZARR_FIRST_SEED`
the first seed.
"""

import decimal
import os
import shutil

import awkward as ak
import numpy as np
import pyarrow as pa
import pytest
from zarr.codecs import ZstdCodec, numcodecs
from zarr.storage import MemoryStore

import awkzarr
from tests.support.exact import plain
from tests.support.samples import categorical
from tests.support.searching import contents, spellings

pytestmark = pytest.mark.filterwarnings("ignore:Numcodecs codecs")

FIRST = int(os.environ.get("AWKZARR_FIRST_SEED", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("AWKZARR_PURGES", "8")))
ROWS = 24


def integer(random):
    """Below 2**53, so that an array of nothing else is stored as a constant."""
    return int(random.integers(2**50, 2**52))


def text(random):
    return f"mark{integer(random):x}"


def each(usual, make_mark, convert=ak.Array):
    """A kind of column. `convert` makes it from a list that has a value for each row."""

    def kind(random):
        mark = make_mark(random)
        return mark, lambda marked: convert([mark if one else usual for one in marked])

    return kind


def numbers(dtype):
    dtype = np.dtype(dtype)

    def mark(random):
        if dtype.kind in "fc":
            return dtype.type(2 + random.random())
        whole = random.integers(2**30, 2**31) if dtype.itemsize == 4 else integer(random)
        return np.array(whole).astype(dtype)[()]

    return each(np.ones((), dtype)[()], mark, lambda rows: ak.Array(np.array(rows, dtype)))


def narrow(dtype):
    """One such number would turn up anywhere by chance, so the mark is a list of them."""

    def convert(rows):
        lists = [np.frombuffer(one, dtype) for one in rows]
        return ak.unflatten(np.concatenate(lists), list(map(len, lists)))

    def mark(random):
        return random.integers(0, 2 if dtype == "?" else 100, 64).astype(dtype).tobytes()

    return each(np.ones(1, dtype).tobytes(), mark, convert)


def nested(usual, make_mark, row):
    return each(usual, make_mark, lambda rows: ak.Array([row(*one) for one in enumerate(rows)]))


def from_arrow(values):
    return awkzarr.to_zarr(values, MemoryStore()).read()


def categories(rows):
    members, codes = np.unique(rows, return_inverse=True)
    return ak.Array(categorical(codes, members.tolist()))


KINDS = {
    **{name: narrow(name) for name in ("?", "i1", "u1", "i2", "u2", "f2")},
    **{name: numbers(name) for name in ("i4", "u4", "i8", "u8", "f4", "f8", "g", "c8", "c16", "G")},
    "times": numbers("M8[ns]"),
    "durations": numbers("m8[us]"),
    "zoned": each(1, integer, lambda rows: from_arrow(pa.array(rows, pa.timestamp("ns", "UTC")))),
    "strings": each("a", text),
    "bytes": each(b"a", lambda random: random.bytes(12)),
    "decimals": each(
        1, integer, lambda rows: from_arrow(pa.array(map(decimal.Decimal, rows), pa.decimal128(20)))
    ),
    "categories": each("a", text, categories),
    "coded numbers": each(1, integer, categories),
    "listed categories": each("a", text, lambda rows: ak.unflatten(categories(rows), 1)),
    "blocks": each(1, integer, lambda rows: ak.Array(np.stack([np.ones(len(rows), int), rows], 1))),
    "lists": nested(1, integer, lambda i, value: [[], [0] * (i % 3) + [value]]),
    "records": nested("a", text, lambda i, value: {"n": 0, "pairs": [(i % 2, value)]}),
    "unions": nested("a", text, lambda _, value: [0, value, [1.5]]),
    "options": nested(1, integer, lambda _, value: [None, value]),
    "masks": each(1, integer, lambda rows: ak.mask(rows, np.ones(len(rows), bool))),
    "ndarrays": each(
        1,
        integer,
        lambda rows: awkzarr.from_ndarrays(
            [np.full((2,) * (1 + i % 2), value) for i, value in enumerate(rows)]
        ),
    ),
}


class Case:
    """Rows with marks in all columns, and a dataset's attrs and fill values with further marks."""

    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        kinds = {f"c {name}".replace("?", "bool"): kind(random) for name, kind in KINDS.items()}
        self.columns = {name: make for name, (_, make) in kinds.items()}
        self.attrs = {
            "text": text(random),
            "bytes": random.bytes(12),
            "large": integer(random) << 8,
            "float": np.float64(random.random()),
            "array": np.array(integer(random)),
        }
        self.fills = {"c i8": integer(random), "c strings": text(random)}
        self.marks = {name: mark for name, (mark, _) in kinds.items()} | self.attrs
        self.marks |= {f"fill of {name}": mark for name, mark in self.fills.items()}
        self.options = {
            "bundle": bool((seed + seed // len(WAYS)) % 2),
            "chunk_bytes": [None, 64][random.integers(2)],
            "compression": ["auto", "small", None][random.integers(3)],
        }
        if seed % 3 == 0:
            delta = {"filters": [numcodecs.Delta(dtype="i8")], "chunks": 7}
            self.options["encoding"] = {
                "c i8": delta,
                "c masks": delta,
                "c strings": {"compressors": [ZstdCodec()]},
            }

    def rows(self, marked):
        columns = {name: make(marked) for name, make in self.columns.items()}
        return ak.Array({"marked": np.array(marked), **columns})

    def some(self):
        """Rows of which a few are marked."""
        return self.rows(self.random.permutation(ROWS) < 3)

    def create(self, store, rows, **more):
        options = self.options | more
        return awkzarr.to_zarr(rows, store, attrs=self.attrs, fill_value=self.fills, **options)

    def found_in(self, store):
        """The names of the marks that are in a store, each with a key that holds it."""
        stored = list(contents(store))
        everything = b"\n".join(data for _, data in stored)
        return {
            name: next(key for key, data in stored if one in data)
            for name, mark in self.marks.items()
            for one in spellings(mark)
            if one in everything
        }


def masked(rows, names):
    return {name: ak.mask(rows[name], ~rows.marked) for name in names}


# What happens to a dataset before the marks are removed. Each leaves further marks.


def append(case, store):
    """A part of only marked rows has constant arrays."""
    awkzarr.to_zarr(case.rows([True] * 4), store, mode="a")


def kill_a_compaction(case, store):
    append(case, store)
    shutil.copytree(store, finished := store.with_name("finished"))
    awkzarr.compact(finished)
    shutil.copytree(finished / "parts", store / "parts", dirs_exist_ok=True)


def kill_a_write(case, store):
    part = awkzarr.write_part(case.some(), store)
    (store / "parts" / part.name / "zarr.json").unlink()


def repair_with_an_unplaced_part(case, store):
    append(case, store)
    lost = awkzarr.open(store).version
    awkzarr.update_attrs(store, {"later": True})
    (store / "zarr.json").unlink()
    (store / "commits" / str(lost) / "zarr.json").unlink()
    assert awkzarr.repair(store, apply=True).unplaced


def update_and_rename(case, store):
    awkzarr.update_rows(store, case.rows([True] * 2), rows=[0, 5])
    awkzarr.rename_fields(store, {"c f8": "other"})
    awkzarr.rename_fields(store, {"other": "c f8"})


HISTORIES = [
    append,
    kill_a_compaction,
    kill_a_write,
    repair_with_an_unplaced_part,
    update_and_rename,
]


# The ways to remove the marks. Each returns the store that must then be free of them.


def delete(case, store):
    awkzarr.delete_rows(store, where="marked")
    return store


def update(case, store):
    rows = awkzarr.open(store).select(where="marked")
    awkzarr.update_rows(store, case.rows([False] * len(rows)), rows=rows)
    return store


def mask(case, store):
    awkzarr.add_fields(store, masked(awkzarr.from_zarr(store), case.columns), replace=True)
    return store


def drop(case, store):
    awkzarr.drop_fields(store, list(case.columns))
    return store


def skim(case, store):
    awkzarr.to_zarr(awkzarr.open(store).select(where="not marked"), copy := store.with_name("skim"))
    assert case.found_in(copy).keys().isdisjoint(case.columns)
    return copy


def overwrite(case, store):
    awkzarr.to_zarr(case.rows([False] * 3), store, mode="w")
    return store


def mask_without_packing(case, store):
    rows = case.some()
    case.create(store, ak.Array(masked(rows, case.columns)), mode="w", pack=False)
    return store


def select_without_packing(case, store):
    rows = case.some()
    case.create(store, rows[~rows.marked], mode="w", pack=False)
    return store


WAYS = [delete, update, mask, drop, skim, overwrite, mask_without_packing, select_without_packing]


def way_and_history(seed):
    """Any 40 seeds in a row give every pair."""
    return WAYS[seed % len(WAYS)], HISTORIES[seed % len(HISTORIES)]


def name_of(seed):
    return "-".join([str(seed), *(one.__name__ for one in way_and_history(seed))])


@pytest.mark.parametrize("seed", SEEDS, ids=name_of)
def test_no_mark_of_a_row_outlives_a_purge(store, seed):
    case, (remove, history) = Case(seed), way_and_history(seed)
    case.create(store, case.some())
    history(case, store)
    assert case.found_in(store).keys() == case.marks.keys()

    store = remove(case, store)
    ds = awkzarr.update_attrs(store, {}, replace=True)
    if ds.fill_values:
        usual = {"c i8": 0, "c strings": ""}
        ds = awkzarr.to_zarr(ds.read(rows=slice(0)), store, mode="a", fill_value=usual)
    before = plain(ds.read())
    awkzarr.purge(store, older_than=0)

    assert case.found_in(store) == {}
    # The search cannot decode a chunk whose array has lost its metadata.
    assert all((one.parent / "zarr.json").exists() for one in store.glob("parts/*/*/c.*"))
    ds = awkzarr.open(store)
    assert plain(ds.read()) == before
    ds.verify()


CELL_WAYS = {
    "assign": lambda store, grid: grid.__setitem__((1, 2), np.ones(2, grid.dtype)),
    "clear": lambda store, grid: grid.__setitem__((1, 2), None),
    "delete": lambda store, grid: awkzarr.delete_rows(store, rows=[1]),
    "overwrite": lambda store, grid: awkzarr.open_cells(store, "w", shape=2, dtype="i8"),
}


@pytest.mark.parametrize("is_compacted", [False, True])
@pytest.mark.parametrize("way", CELL_WAYS)
def test_no_mark_of_a_cell_outlives_a_purge(store, way, is_compacted):
    marks = [integer(random := np.random.default_rng(0)), text(random)]

    def found():
        stored = b"\n".join(data for _, data in contents(store))
        return [any(one in stored for one in spellings(mark)) for mark in marks]

    grid = awkzarr.open_cells(store, "w", shape=(3, 4), dtype="i8", bundle=is_compacted)
    with grid.transaction():
        grid[0, 0], grid[1, 2] = np.arange(3), np.array([[1, marks[0]]])
    grid.attrs["note"] = marks[1]
    if is_compacted:
        awkzarr.compact(store)
    assert found() == [True, True]
    del grid.attrs["note"]
    CELL_WAYS[way](store, grid)
    awkzarr.purge(store, older_than=0)
    assert found() == [False, False]
