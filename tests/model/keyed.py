"""A state machine that changes rows by key, beside a dict from each key to its rows."""

import copy
import random
import shutil
import tempfile
from contextlib import contextmanager
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from unittest import mock

import awkward as ak
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import awkzarr
from awkzarr._core.write.transaction import Transaction
from tests.support.stores import document

has_rows = precondition(lambda self: self.rows)

#: For each kind of key: its columns' Arrow types, and the columns' values for the key number n.
KINDS = {
    "integers": ([pa.int64()], lambda n: [2**53 + n]),
    "strings": ([pa.string()], lambda n: ["k" * (n % 11) + str(n)]),
    "categories": ([pa.dictionary(pa.int32(), pa.string())], lambda n: [f"c{n}"]),
    "times": ([pa.timestamp("us")], lambda n: [datetime(2020, 1, 1) + timedelta(n)]),
    "decimals": ([pa.decimal128(8, 2)], lambda n: [Decimal(5 * n) / 100]),
    "pairs": ([pa.int32(), pa.binary()], lambda n: [n % 3, b"\0" * (n // 3)]),
}
_KEYS = 40


class KeyedDatasets(RuleBasedStateMachine):
    """`rows` has a dict for each row. Its "key" is the number of the key, or None."""

    def __init__(self, events):
        super().__init__()
        self.store, self.events = Path(tempfile.mkdtemp()) / "data.zarr", events
        self.rows, self.is_indexed, self.counter = [], False, 0
        #: What each version holds, as long as it can be restored.
        self.versions = {}

    def teardown(self):
        shutil.rmtree(self.store.parent)

    @property
    def by_key(self):
        found = {}
        for number, row in enumerate(self.rows):
            if row["key"] is not None:
                found.setdefault(row["key"], []).append(number)
        return found

    def _unique(self):
        self.counter += 1
        return self.counter

    def _keys(self, keys):
        types, values = KINDS[self.kind]
        return {
            name: pa.array([None if key is None else values(key)[i] for key in keys], kind)
            for i, (name, kind) in enumerate(zip(self.on, types, strict=True))
        }

    def _values(self, count):
        numbers = [self._unique() for _ in range(count)]
        return [{"label": n, "hits": [n] * (n % 3), "joined": None} for n in numbers]

    def _table(self, keys, values, names=("label", "hits", "joined")):
        types = {"label": pa.int64(), "hits": pa.list_(pa.int64()), "joined": pa.int64()}
        columns = {name: pa.array([one[name] for one in values], types[name]) for name in names}
        return pa.table(self._keys(keys) | columns)

    def _some_keys(self, most=12):
        return self.chance.sample([*range(_KEYS), None], self.chance.randint(0, most))

    def _free_keys(self):
        return [key for key in self._some_keys() if key not in self.by_key]

    @initialize(
        seed=st.integers(0, 2**32), kind=st.sampled_from(list(KINDS)), is_indexed=st.booleans()
    )
    def create(self, seed, kind, is_indexed):
        # Hypothesis repeats its draws, so one generator serves all the steps of a sequence.
        self.chance = random.Random(f"{seed} {kind} {is_indexed}")
        self.kind, self.on = kind, ["id", "id2"][: len(KINDS[kind][0])]
        self.events["sequences"] += 1
        self._append(self._some_keys(25))
        if is_indexed:
            self.toggle_the_index()

    def _append(self, keys):
        values = self._values(len(keys))
        ak.to_zarr(self._table(keys, values), self.store, mode="a")
        self.rows += [one | {"key": key} for key, one in zip(keys, values, strict=True)]

    @rule(repeats=st.booleans())
    def append(self, repeats=False):
        self._append(self._some_keys(3) if repeats else self._free_keys())

    def _applied(self, keys, values, names):
        by_key = self.by_key
        for key, one in zip(keys, values, strict=True):
            if key in by_key:
                self.rows[by_key[key][0]] |= {name: one[name] for name in names}

    @rule(unmatched=st.sampled_from(["error", "ignore"]))
    def update(self, unmatched):
        keys, by_key = self._some_keys(), self.by_key
        if self.chance.random() < 0.6:
            keys = [key for key in keys if key in by_key]
        values, names = (
            self._values(len(keys)),
            self.chance.sample(["label", "hits"], self.chance.randint(1, 2)),
        )
        table = self._table(keys, values, names)
        if any(by_key.get(key, [])[1:] for key in keys):
            refusal = pytest.raises(ValueError, match="several rows have")
        elif unmatched == "error" and not by_key.keys() >= set(keys):
            refusal = pytest.raises(KeyError, match="no row has")
        else:
            awkzarr.update_rows(self.store, table, on=self.on, unmatched=unmatched)
            self._applied(keys, values, names)
            self.events["updates"] += 1
            return
        with refusal:
            awkzarr.update_rows(self.store, table, on=self.on, unmatched=unmatched)
        self.events["refused updates"] += 1

    @rule()
    def upsert(self):
        by_key = self.by_key
        keys = [key for key in self._some_keys() if not by_key.get(key, [])[1:]]
        values = self._values(len(keys))
        awkzarr.update_rows(self.store, self._table(keys, values), on=self.on, unmatched="append")
        # A racing writer may have changed the rows meanwhile, and comes first.
        by_key = self.by_key
        self._applied(keys, values, ["label", "hits", "joined"])
        pairs = zip(keys, values, strict=True)
        self.rows += [one | {"key": key} for key, one in pairs if key not in by_key]
        self.events["upserts"] += 1

    @has_rows
    @rule()
    def change_some_keys(self):
        keys = self._free_keys()[: len(self.rows)]
        rows = self.chance.sample(range(len(self.rows)), len(keys))
        awkzarr.update_rows(self.store, pa.table(self._keys(keys)), rows=rows)
        for row, key in zip(rows, keys, strict=True):
            self.rows[row]["key"] = key

    @rule()
    def replace_all_keys(self):
        keys = [row["key"] for row in self.rows]
        self.chance.shuffle(keys)
        awkzarr.add_fields(self.store, self._keys(keys), replace=True)
        for row, key in zip(self.rows, keys, strict=True):
            row["key"] = key

    @rule()
    def join(self):
        scores = {key: self._unique() for key in self._some_keys(30)}
        table = pa.table(self._keys(scores) | {"joined": pa.array(scores.values(), pa.int64())})
        awkzarr.add_fields(self.store, table, on=self.on, replace=True)
        for row in self.rows:
            row["joined"] = None if row["key"] is None else scores.get(row["key"])
        self.events["joins"] += 1

    @rule()
    def delete(self):
        keys, ds = set(self._some_keys(6)) - {None}, awkzarr.open(self.store)
        table = pa.table(self._keys(keys))
        if self.chance.random() < 0.5:
            awkzarr.delete_rows(ds, rows=ds.lookup(table, on=self.on, missing="ignore"))
        else:
            awkzarr.delete_rows(ds, where=awkzarr.expr(f"({', '.join(self.on)},) in t", t=table))
        self.rows = [row for row in self.rows if row["key"] not in keys]

    @rule()
    def delete_repeats(self):
        repeats = sorted(row for rows in self.by_key.values() for row in rows[1:])
        found = awkzarr.open(self.store).duplicates(self.on)
        assert found.row_numbers.tolist() == repeats
        awkzarr.delete_rows(self.store, rows=found)
        self.rows = [row for number, row in enumerate(self.rows) if number not in repeats]

    @rule()
    def rename_the_key(self):
        names = [f"key{self._unique()}", *self.on[1:]]
        awkzarr.rename_fields(self.store, {self.on[0]: names[0]})
        self.on = names

    @rule()
    def toggle_the_index(self):
        (awkzarr.drop_index if self.is_indexed else awkzarr.create_index)(self.store, self.on)
        self.is_indexed = not self.is_indexed

    @rule()
    def index_anew(self):
        awkzarr.create_index(self.store, self.on)
        self.is_indexed = True

    @rule()
    def compact(self):
        awkzarr.compact(self.store, part_bytes=self.chance.choice([1000, 10**8]))

    @rule()
    def restore(self):
        version = self.chance.choice(list(self.versions))
        awkzarr.restore(self.store, version)
        self.rows, self.on, self.is_indexed = copy.deepcopy(self.versions[version])
        self.events["restores"] += 1

    @rule(purges=st.booleans())
    def vacuum(self, purges):
        (awkzarr.purge if purges else awkzarr.vacuum)(self.store, older_than=0)
        self.versions = {}

    @contextmanager
    def _losing_a_race_to(self, other):
        """Let another change be made just before the next commit would be."""
        try_commit = Transaction.try_commit

        def late(*args):
            patch.stop()
            other()
            self.events["races"] += 1
            return try_commit(*args)

        (patch := mock.patch.object(Transaction, "try_commit", late)).start()
        try:
            yield
        finally:
            patch.stop()

    @rule(
        slow=st.sampled_from(["upsert", "index_anew", "compact"]),
        quick=st.sampled_from(["upsert", "append", "change_some_keys", "delete", "compact"]),
    )
    def race(self, slow, quick):
        if slow == "compact" and quick != "append":
            quick = "index_anew"
        with self._losing_a_race_to(lambda: getattr(self, quick)()):
            getattr(self, slow)()

    @invariant()
    def agrees_with_the_dict(self):
        ds, by_key = awkzarr.open(self.store), self.by_key
        self.versions[ds.version] = copy.deepcopy((self.rows, self.on, self.is_indexed))
        self.events["steps"] += 1
        expected = self._table([row["key"] for row in self.rows], self.rows)
        assert ds.to_arrow().select(expected.column_names).to_pylist() == expected.to_pylist()
        assert ds.indexes == [self.on if self.on[1:] else self.on[0]] * self.is_indexed
        keys = np.random.default_rng(ds.version).permutation(_KEYS).tolist()
        found = ds.lookup(pa.table(self._keys(keys)), on=self.on, missing="ignore")
        assert found.row_numbers.tolist() == [row for key in keys for row in by_key.get(key, [])]
        values = dict(zip("ab", KINDS[self.kind][1](keys[0]), strict=False))
        text = " and ".join(map("{} == {}".format, self.on, values))
        found = ds.select(where=awkzarr.expr(text, **values))
        assert found.row_numbers.tolist() == by_key.get(keys[0], [])
        if self.is_indexed:
            assert ds.verify().rows == len(self.rows)
            (index,) = document(self.store)["indexes"]
            runs = index.get("runs", [])
            self.events["with several runs"] += len(runs) > 1
            self.events["with pending rows"] += "pending" in index
            self.events["with rows gone"] += any("gone" in one for one in runs)
