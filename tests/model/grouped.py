"""Random histories of long tables and edits, beside one long table that pandas groups."""

import random
from contextlib import nullcontext
from unittest import mock

import awkward as ak
import pandas as pd
import pyarrow as pa

import awkzarr
from awkzarr._core.edit import long_tables
from tests.model.keyed import KINDS

_KEYS = 12
_ITEMS = {
    "t": pa.int64(),
    "x": pa.float64(),
    "note": pa.string(),
    "tag": pa.dictionary(pa.int32(), pa.string()),
    "more": pa.list_(pa.int64()),
}


class History:
    """`lines` has a dict for each item, in the order of arrival. "key" is the key's number."""

    def __init__(self, seed, store):
        self.chance, self.store = random.Random(seed), store
        self.kind = self.chance.choice(list(KINDS))
        self.by = ["id", "id2"][: len(KINDS[self.kind][0])]
        self.order_by = self.chance.choice([None, "t", "t", ["t", "note"]])
        self.into, self.items = "obs", dict(_ITEMS)
        #: The label of each row, by its key and in the rows' order; the keys whose list is None.
        self.labels, self.without_list = {}, set()
        self.lines, self.day, self.counter, self.versions = [], 0, 0, {}

    def _unique(self):
        self.counter += 1
        return self.counter

    def _keys(self, keys):
        types, values = KINDS[self.kind]
        return {
            name: pa.array([values(key)[i] for key in keys], kind)
            for i, (name, kind) in enumerate(zip(self.by, types, strict=True))
        }

    def _line(self, key):
        chance, n = self.chance, self._unique()
        late = chance.randrange(40) if chance.random() < 0.25 else 0
        line = {"t": 10 * self.day + chance.randrange(10) - late, "x": n / 2, "note": f"n{n % 3}"}
        line |= {"tag": f"tag{n % 4}", "more": [n] * (n % 3), "added": n}
        return {"key": key} | {k: None if chance.random() < 0.05 else line[k] for k in self.items}

    def table(self, lines):
        keys = [line["key"] for line in lines]
        labels = {"label": pa.array([self.labels[key] for key in keys], pa.string())}
        items = {k: pa.array([line[k] for line in lines], v) for k, v in self.items.items()}
        return pa.table(self._keys(keys) | labels | items)

    def _some_rows(self, least=1):
        keys = list(self.labels)
        rows = self.chance.sample(range(len(keys)), min(self.chance.randint(least, 3), len(keys)))
        return rows, [keys[row] for row in rows]

    def add_a_day(self):
        chance, self.day = self.chance, self.day + 1
        count = chance.choice([0, 1, 8, 8, 8, 8, 20])
        lines = [self._line(chance.randrange(min(3 + self.day, _KEYS))) for _ in range(count)]
        keys = {line["key"] for line in lines}
        for key in sorted(keys - set(self.labels), key=KINDS[self.kind][1]):
            self.labels[key] = chance.choice([None, f"label{key}"])
        table, limit = self.table(lines), nullcontext()
        if lines and chance.random() < 0.15:
            table = table.to_reader(max_chunksize=3)
            if chance.random() < 0.4:
                limit = mock.patch.object(long_tables, "MEMORY_BYTES", 600)
        with limit:
            awkzarr.append_grouped(
                self.store,
                table,
                by=self.by,
                into=self.into,
                order_by=self.order_by,
                per_row="label",
            )
        self.lines += lines
        self.without_list -= keys

    def delete(self):
        rows, keys = self._some_rows()
        awkzarr.delete_rows(self.store, rows=rows)
        self.lines = [line for line in self.lines if line["key"] not in keys]
        self.labels = {key: one for key, one in self.labels.items() if key not in keys}
        self.without_list -= set(keys)

    def relabel(self):
        rows, keys = self._some_rows()
        self.labels |= {key: f"label{self._unique()}" for key in keys}
        labels = pa.array([self.labels[key] for key in keys], pa.string())
        awkzarr.update_rows(self.store, {"label": labels}, rows=rows)

    def replace_lists(self):
        """Keep only the first items of some lists, in a patch of the lists or of whole rows."""
        rows, keys = self._some_rows()
        lists, count = self.lists(), self.chance.choice([0, 1, 3, None])
        kept = [None if count is None else (lists[key] or [])[:count] for key in keys]
        new = {self.into: pa.array(kept, pa.list_(pa.struct(self.items)))}
        if self.chance.random() < 0.5:
            new |= self._keys(keys) | {"label": pa.array(map(self.labels.get, keys), pa.string())}
        awkzarr.update_rows(self.store, pa.table(new), rows=rows)
        self.lines = [line for line in self.lines if line["key"] not in keys]
        self.lines += [
            {"key": k} | x for k, some in zip(keys, kept, strict=True) for x in some or ()
        ]
        self.without_list -= set(keys)
        self.without_list |= set(keys if count is None else ())

    def change_a_field_of_the_items(self):
        rows, keys = self._some_rows()
        name = f"{self.into}.x"
        awkzarr.update_rows(self.store, {name: awkzarr.expr(f"{name} + 1000")}, rows=rows)
        self.lines = [
            line | {"x": line["x"] + 1000} if line["key"] in keys and line["x"] else line
            for line in self.lines
        ]

    def add_or_drop_a_field_of_the_items(self):
        if self.items.pop("added", None):
            awkzarr.drop_fields(self.store, f"{self.into}.added")
            return
        awkzarr.add_fields(self.store, {f"{self.into}.added": f"{self.into}.t * 2"})
        self.items["added"] = pa.int64()
        self.lines = [x | {"added": x["t"] and x["t"] * 2} for x in self.lines]

    def rename_the_lists(self):
        name = f"obs{self._unique()}"
        awkzarr.rename_fields(self.store, {self.into: name})
        self.into = name

    def tidy(self):
        action = self.chance.choice(["compact", "index", "vacuum", "purge", "restore"])
        if action == "compact":
            awkzarr.compact(self.store, part_bytes=self.chance.choice([2000, 10**8]))
        elif action == "index":
            awkzarr.create_index(self.store, self.by)
        elif action == "restore":
            version = self.chance.choice(list(self.versions))
            awkzarr.restore(self.store, version)
            vars(self).update(self._copy(self.versions[version]))
        else:
            getattr(awkzarr, action)(self.store, older_than=0)
            self.versions = {}

    @staticmethod
    def _copy(state):
        names = "lines", "labels", "without_list", "items"
        return {name: state[name].copy() for name in names} | {"into": state["into"]}

    def lists(self):
        """Return the items of each key, as pandas groups and sorts them."""
        frame = pd.DataFrame(self.lines, columns=["key", "t", "note"])
        if self.order_by:
            frame = frame.sort_values(self.order_by, kind="stable", na_position="last")
        found = {key: None if key in self.without_list else [] for key in self.labels}
        for key, group in frame.groupby("key"):
            found[key] = [{name: self.lines[i][name] for name in self.items} for i in group.index]
        return found

    def check(self):
        ds, chance = awkzarr.open(self.store), self.chance
        self.versions[ds.version] = self._copy(vars(self))
        lists = list(self.lists().values())
        rows = ds.to_arrow()
        assert rows.select(self.by).to_pydict() == pa.table(self._keys(self.labels)).to_pydict()
        assert rows["label"].to_pylist() == list(self.labels.values())
        assert rows[self.into].to_pylist() == lists
        pairs = zip(self.labels, lists, strict=True)
        lines = self.table([{"key": key} | one for key, items in pairs for one in items or ()])
        assert ds.to_arrow(explode=self.into).to_pylist() == lines.to_pylist()
        some = [chance.randrange(len(ds)) for _ in range(3 * bool(lists))]
        only_x = [lists[i] and [one["x"] for one in lists[i]] for i in some]
        assert ds.read(rows=some, virtual=chance.random() < 0.5)[self.into].x.to_list() == only_x
        assert ak.to_list(ds[self.into, :, -2:]) == [one and one[-2:] for one in lists]
        least = 10 * self.day - chance.randrange(20)
        times = ([one["t"] for one in items or () if one["t"] is not None] for items in lists)
        found = ds.select(where=f"any({self.into}.t > {least})").row_numbers.tolist()
        assert found == [i for i, t in enumerate(times) if any(one > least for one in t)]
        return ds

    def run(self, steps):
        edits = [self.delete, self.relabel, self.replace_lists, self.change_a_field_of_the_items]
        edits += [self.add_or_drop_a_field_of_the_items, self.rename_the_lists, self.tidy]
        # Some histories have few kinds of edits, so that their patches live long enough to merge.
        edits, share = (
            self.chance.sample(edits, self.chance.choice([1, 2, 7])),
            self.chance.random(),
        )
        for _ in range(steps):
            is_edit = self.labels and self.chance.random() < share / 2
            (self.chance.choice(edits) if is_edit else self.add_a_day)()
            ds = self.check()
        assert ds.verify().rows == len(self.labels)
