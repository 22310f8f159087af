"""Updates of single fields at any depth, among all other changes, beside a list of rows.

AWKZARR_SEQUENCES sets the number of sequences.
"""

import copy
import itertools
import os
import pickle
import random

import awkward as ak
import pytest

import awkzarr
from tests.support.stores import document

SEQUENCES = int(os.environ.get("AWKZARR_SEQUENCES", "25"))


class Table:
    """`shape` has a dict for records, a list around it for lists of them, and None for a number."""

    def __init__(self, store, chance):
        self.store, self.chance, self.fresh = store, chance, itertools.count(1).__next__
        self.shape = {
            "a": None,
            "met": {"pt": None, "raw": {"x": None, "y": None}},
            "jets": [{"pt": None, "eta": None, "tracks": [{"d": None, "q": None}]}],
        }
        self.has_none, self.rows = chance.random() < 0.6, []
        self.append()

    def new(self, shape, *, is_full=False):
        if self.has_none and not is_full and self.chance.random() < 0.15:
            return None
        if isinstance(shape, dict):
            return {name: self.new(one, is_full=is_full) for name, one in shape.items()}
        if isinstance(shape, list):
            count = self.chance.randint(is_full, 2)
            return [self.new(shape[0], is_full=is_full) for _ in range(count)]
        return self.fresh()

    def columns(self, shape=None, path=()):
        """Each column's path, with the shape of the records that have it."""
        shape = self.shape if shape is None else shape
        shape = shape[0] if isinstance(shape, list) else shape
        for name, one in shape.items():
            yield (*path, name), shape
            if one is not None:
                yield from self.columns(one, (*path, name))

    def at(self, value, path, change):
        """Call `change(record)` on each record that has a column. Return the results in lists."""
        if isinstance(value, list):
            return [self.at(one, path, change) for one in value]
        if value is None:
            return None
        return self.at(value[path[0]], path[1:], change) if path[1:] else change(value)

    def given(self, rows, path, shape, *, is_full=False):
        def change(record):
            record[path[-1]] = self.new(shape, is_full=is_full)
            return copy.deepcopy(record[path[-1]])

        return self.at(rows, path, change)

    def append(self):
        rows = [self.new(self.shape, is_full=True)]
        rows += [{name: self.new(one) for name, one in self.shape.items()} for _ in range(4)]
        ak.to_zarr(rows, self.store, mode="a")
        self.rows += rows

    def update(self):
        columns = self.chance.sample(list(self.columns()), self.chance.choice([1, 1, 2]))
        if columns[0][0][0] == columns[-1][0][0]:
            columns = columns[:1]
        for _ in range(self.chance.choice([1, 1, 6])):
            chosen = self.chance.sample(range(len(self.rows)), self.chance.randint(1, 3))
            rows = [self.rows[i] for i in chosen]
            data = {path: self.given(rows, path, shape[path[-1]]) for path, shape in columns}
            awkzarr.update_rows(self.store, data, rows=chosen)

    def update_whole_rows(self):
        row = self.chance.randrange(len(self.rows))
        self.rows[row] = self.new(self.shape, is_full=True)
        awkzarr.update_rows(self.store, [self.rows[row]], rows=[row])

    def delete(self):
        if len(self.rows) > 4:
            del self.rows[row := self.chance.randrange(len(self.rows))]
            awkzarr.delete_rows(self.store, rows=[row])

    def add_or_replace(self):
        self.append()
        path, shape = self.chance.choice(list(self.columns()))
        if self.chance.random() < 0.5:
            path = (*path[:-1], f"f{self.fresh()}")
        values = self.given(self.rows, path, shape.setdefault(path[-1], None), is_full=True)
        awkzarr.add_fields(self.store, {path: values}, replace=True)

    def rename_or_drop(self):
        path, shape = self.chance.choice(list(self.columns()))
        old, new = path[-1], f"r{self.fresh()}"
        if len(shape) > 2 or (path[1:] and len(shape) > 1 and self.chance.random() < 0.5):
            self.at([*self.rows], path, lambda record: record.pop(old))
            del shape[old]
            awkzarr.drop_fields(self.store, [path])
        else:
            self.at(self.rows, path, lambda record: record.update({new: record.pop(old)}))
            shape[new] = shape.pop(old)
            awkzarr.rename_fields(self.store, {path: new})

    def compact(self):
        awkzarr.compact(self.store, part_bytes=self.chance.choice([4000, 10**8]))

    def vacuum(self):
        awkzarr.vacuum(self.store, older_than=0)

    def check(self):
        ds = pickle.loads(pickle.dumps(awkzarr.open(self.store)))
        whole = ds.read()
        assert whole.to_list() == self.rows
        assert ds.verify().rows == len(self.rows)
        rows = self.chance.choices(range(len(self.rows)), k=4)
        assert ds.read(rows=rows, virtual=True).to_list() == [self.rows[i] for i in rows]
        path = self.chance.choice([p for p, shape in self.columns() if shape[p[-1]] is None])
        assert ds[path].read().to_list() == whole[path].to_list()
        values = ak.flatten(ak.drop_none(whole[path]), axis=None).to_list()
        assert ds.describe()[path].max == max(values, default=None)
        value, depth = self.chance.choice(values or [0]), whole[path].ndim - 1
        where = f"{'any(' * depth}{'.'.join(path)} == {value}{')' * depth}"
        has_it = [
            value in ak.flatten(whole[path][i : i + 1], axis=None).to_list()
            for i in range(len(whole))
        ]
        assert ds.select(where=where).row_numbers.tolist() == [i for i, x in enumerate(has_it) if x]


@pytest.mark.parametrize("seed", range(SEQUENCES))
def test_any_changes_agree_with_a_list_of_rows(store, seed):
    table = Table(store, chance := random.Random(seed))
    steps = [table.update] * 6 + [table.add_or_replace, table.rename_or_drop] * 2
    steps += [table.append, table.update_whole_rows, table.delete, table.compact, table.vacuum]
    for step in chance.choices(steps, k=10):
        step()
        table.check()


def test_a_replaced_field_loses_its_patches(store):
    ak.to_zarr({"id": [1, 2], "v": [3, 4]}, store)
    awkzarr.update_rows(store, {"v": 5}, rows=[0])
    assert awkzarr.add_fields(store, {"v": [6, 7]}, replace=True).read().v.to_list() == [6, 7]
    assert "edits" not in document(store)


def test_only_the_changed_field_of_a_list_is_stored(store):
    ak.to_zarr([{"hits": [{"x": 1, "y": 2}], "n": 0}] * 2, store)
    awkzarr.update_rows(store, {"hits.x": [[3]]}, rows=[0])
    awkzarr.update_rows(store, {"hits": [[{"x": 4, "y": 5}] * 2]}, rows=[1])
    patches = document(store)["edits"]["patches"]
    assert [one["fields"] for one in patches] == [[["hits", "x"]], [["hits"]]]


def test_a_patch_outlasts_the_only_field_that_it_had_in_some_records(store):
    ak.to_zarr([{"n": 0, "hits": [{"x": 1, "y": 2}]}], store)
    awkzarr.update_rows(store, {"n": 5, "hits.x": 3}, rows=[0])
    assert awkzarr.drop_fields(store, "hits.x").read().to_list() == [{"n": 5, "hits": [{"y": 2}]}]
