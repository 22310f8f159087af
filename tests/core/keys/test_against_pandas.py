"""Sorting, repeats, lookups and joins on generated keys, beside pandas and Python's own dicts."""

import datetime
import decimal
import random

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import awkzarr
from awkzarr._core.keys import values
from tests.support import small_indexes


def _text(chance):
    start = chance.choice(["", "same start, for over a word ", "x" * 70])
    return start + "".join(chance.choices("ab\0é😀", k=chance.choice([0, 1, 2, 7, 8, 9])))


def _integer(chance, bits, low):
    return low + chance.choice([0, 1, 2**bits - 1, 2 ** (bits - 1), chance.getrandbits(bits)])


COLUMNS = {
    "int8": (pa.int8(), lambda c: _integer(c, 8, -128)),
    "int64": (pa.int64(), lambda c: _integer(c, 64, -(2**63))),
    "near 2**53": (pa.int64(), lambda c: 2**53 + c.randint(-3, 3)),
    "uint64": (pa.uint64(), lambda c: _integer(c, 64, 0)),
    "bool": (pa.bool_(), lambda c: c.random() < 0.5),
    "float": (pa.float64(), lambda c: c.choice([0.0, -0.0, np.inf, -np.inf, 2.0, c.gauss(0, 9)])),
    "string": (pa.string(), _text),
    "bytes": (pa.binary(), lambda c: _text(c).encode()),
    "category": (pa.dictionary(pa.int32(), pa.string()), _text),
    "time": (pa.timestamp("s"), lambda c: datetime.datetime(c.randint(1900, 2100), 1, 1)),
    "duration": (pa.duration("ms"), lambda c: datetime.timedelta(c.randint(-9, 9))),
    "decimal": (pa.decimal128(9, 3), lambda c: decimal.Decimal(c.randint(-2000, 2000)) / 100),
    "long decimal": (pa.decimal128(38, 2), lambda c: decimal.Decimal(c.randint(-9, 9) * 10**30)),
}


class Case:
    """A dataset in several parts, with edits, and the same rows as lists."""

    def __init__(self, store, seed):
        self.chance = chance = random.Random(seed)
        self.on = [list(COLUMNS)[seed % len(COLUMNS)]]
        self.on += chance.sample(sorted(COLUMNS.keys() - self.on), chance.choice([0, 0, 1, 2]))
        self.pool = [self.new_key() for _ in range(chance.choice([3, 40]))]
        self.keys = []
        for _ in range(3):
            self.keys += (more := chance.choices(self.pool, k=chance.randint(2, 30)))
            ak.to_zarr(self.table(more), store, mode="a")
        if seed % 2:
            awkzarr.create_index(store, self.on)
        self.keys[1] = self.pool[0]
        awkzarr.update_rows(store, self.table(self.pool[:1]), rows=[1])
        del self.keys[2]
        self.ds = awkzarr.delete_rows(store, rows=[2])

    def new_key(self):
        chance = self.chance
        return tuple(None if chance.random() < 0.1 else COLUMNS[x][1](chance) for x in self.on)

    def table(self, keys, **more):
        columns = {
            name: pa.array([key[i] for key in keys], COLUMNS[name][0])
            for i, name in enumerate(self.on)
        }
        return pa.table(columns | more)

    def frame(self, keys):
        """pandas cuts strings at a NUL when it hashes them, so each value becomes its rank."""
        found = {}
        for i, name in enumerate(self.on):
            ranks = sorted({key[i] for key in [*self.pool, *self.keys, *keys]} - {None})
            found[name] = [None if key[i] is None else ranks.index(key[i]) for key in keys]
        return pd.DataFrame(found, dtype="Int64")


@pytest.fixture(params=range(4 * len(COLUMNS)))
def case(request, store, monkeypatch):
    small_indexes.shrink(monkeypatch)
    monkeypatch.setattr(values, "_BLOCK", 16)
    if request.param % 4 == 3:
        # With so few hashes, most keys collide.
        monkeypatch.setattr(values, "hashes_of", lambda words: words[0] << np.uint64(62))
        monkeypatch.setattr("awkzarr._core.filter.probes.hashes_of", values.hashes_of)
    return Case(store, request.param)


def test_sort_and_duplicates(case):
    rows = case.chance.choices(range(len(case.keys)), k=50)
    for ds, numbers in (case.ds, range(len(case.keys))), (case.ds.select(rows=rows), rows):
        frame = case.frame([case.keys[row] for row in numbers]).set_axis(numbers)
        flips = [case.chance.random() < 0.5 for _ in case.on]
        expected = frame.sort_values(case.on, ascending=[not x for x in flips], kind="stable")
        assert ds.sort(case.on, descending=flips).row_numbers.tolist() == expected.index.tolist()
        frame = frame.dropna()
        assert (
            ds.duplicates(case.on).row_numbers.tolist() == frame.index[frame.duplicated()].tolist()
        )


def test_join(case):
    case.pool += [case.new_key() for _ in range(5)]
    keys = list(dict.fromkeys(case.chance.choices(case.pool, k=len(case.pool))))
    table = case.table(keys, score=np.arange(len(keys)))
    right = case.frame(keys).assign(score=pd.array(range(len(keys)), "Int64")).dropna()
    expected = case.frame(case.keys).merge(right, "left", on=case.on).score
    found = awkzarr.add_fields(case.ds, table, on=case.on).to_pandas().score
    assert found.astype("Int64").equals(expected)


def test_lookup_and_in(case):
    keys = case.chance.choices(case.pool, k=6) + [case.new_key() for _ in range(3)]
    order = case.chance.sample(range(len(case.keys)), len(case.keys))
    for ds, numbers in (case.ds, range(len(order))), (case.ds.select(rows=order), order):
        expected = [n for key in keys if None not in key for n in numbers if case.keys[n] == key]
        found = ds.lookup(case.table(keys), on=case.on, missing="ignore")
        assert found.row_numbers.tolist() == expected
    left, table = "".join(f"col({name!r})," for name in case.on), case.table(keys)
    found = case.ds.select(where=awkzarr.expr(f"({left}) in keys", keys=table))
    assert found.row_numbers.tolist() == sorted(set(expected))

    def differ(a, b):
        return any(None not in pair and pair[0] != pair[1] for pair in zip(a, b, strict=True))

    others = [n for n, own in enumerate(case.keys) if all(differ(own, key) for key in keys)]
    found = case.ds.select(where=awkzarr.expr(f"({left}) not in keys", keys=table))
    assert found.row_numbers.tolist() == others
