"""After any history and any damage, `repair` does what its dry run said, and shows no old value.

AWKZARR_REPAIRS sets the number of cases of each kind, and AWKZARR_FIRST_SEED which ones they are.
"""

import copy
import dataclasses
import itertools
import os
import random
import shutil
from collections import Counter

import awkward as ak
import pytest

import awkzarr
from tests.support import small_indexes
from tests.support.stores import document, files

CASES = int(os.environ.get("AWKZARR_REPAIRS", "25"))
FIRST_SEED = int(os.environ.get("AWKZARR_FIRST_SEED", "0"))


class History:
    """Changes a store and a list of rows alike. No value is ever written twice."""

    def __init__(self, store, chance):
        self.store, self.chance, self.fresh = store, chance, itertools.count(1).__next__
        self.rows, self.attrs, self.versions, self.roots = [], {}, {}, []
        self.overwrite()
        common = [self.append, self.delete, self.update, self.update, self.compact]
        rare = [self.vacuum, self.tag, self.restore, self.overwrite, self.set_attrs, self.purge]
        for _ in range(chance.randint(1, 8)):
            self.remember()
            chance.choice(common * 3 + rare + self.own_changes())()

    def own_changes(self):
        return []

    def remember(self):
        self.versions[awkzarr.open(self.store).version] = copy.deepcopy((self.rows, self.attrs))
        self.roots.append((self.store / "zarr.json").read_bytes())

    def new_rows(self):
        return [self.new_row() for _ in range(self.chance.randint(3, 7))]

    def chosen(self, most):
        count = min(self.chance.randint(1, most), len(self.rows))
        return sorted(self.chance.sample(range(len(self.rows)), count))

    def overwrite(self):
        self.rows, self.attrs = self.new_rows(), {}
        bundle = None if len(self.rows) % 2 else False
        ak.to_zarr(self.as_array(self.rows), self.store, mode="w", bundle=bundle)

    def append(self):
        ak.to_zarr(self.as_array(rows := self.new_rows()), self.store, mode="a", evolve=True)
        self.rows += rows

    def delete(self):
        for _ in range(self.chance.choice([1, 1, 5])):
            if len(self.rows) > 2:
                awkzarr.delete_rows(self.store, rows=(chosen := self.chosen(2)))
                self.rows = [row for i, row in enumerate(self.rows) if i not in chosen]

    def compact(self):
        awkzarr.compact(self.store, part_bytes=self.chance.choice([3000, 10**8]))

    def vacuum(self):
        awkzarr.vacuum(self.store, older_than=0)

    def tag(self):
        awkzarr.tag(self.store, f"t{self.fresh()}")

    def purge(self):
        for name in document(self.store).get("tags", ()):
            awkzarr.untag(self.store, name)
        awkzarr.purge(self.store, older_than=0)

    def restore(self):
        readable = [one.version for one in awkzarr.history(self.store) if one.readable]
        version = self.chance.choice([one for one in readable if one in self.versions])
        awkzarr.restore(self.store, version)
        self.rows, self.attrs = copy.deepcopy(self.versions[version])

    def set_attrs(self):
        self.attrs = {"n": self.fresh()}
        awkzarr.update_attrs(self.store, self.attrs)


class Table(History):
    as_array = staticmethod(ak.Array)

    def own_changes(self):
        return [self.replace_a_field, self.index, self.index, self.upsert, self.upsert]

    def index(self):
        awkzarr.create_index(self.store, "id")

    def upsert(self):
        old, new = [self.rows[i] for i in self.chosen(3)], self.new_rows()
        for row in old:
            row["v"] = self.fresh()
        awkzarr.update_rows(self.store, new + old, on="id", unmatched="append")
        self.rows += new

    def new_row(self):
        return {"id": self.fresh(), "v": self.fresh()}

    def update(self):
        for _ in range(self.chance.choice([1, 1, 5])):
            chosen = self.chosen(4)
            for i in chosen:
                self.rows[i]["v"] = self.fresh()
            awkzarr.update_rows(self.store, {"v": [self.rows[i]["v"] for i in chosen]}, rows=chosen)

    def replace_a_field(self):
        for row in self.rows:
            row["v"] = self.fresh()
        awkzarr.add_fields(self.store, {"v": [row["v"] for row in self.rows]}, replace=True)

    def assert_current(self, found):
        """Rows may be left out. The others are current, and in their order."""
        assert found == [row for row in self.rows if row in found]


class Line(History):
    """A grid of one axis."""

    as_array = staticmethod(ak.Array)

    def new_cell(self):
        return [self.fresh()] * self.chance.randint(1, 2)

    def new_row(self):
        return self.new_cell()

    def update(self):
        grid = awkzarr.open_cells(self.store, "r+")
        for _ in range(self.chance.choice([1, 1, 5])):
            with grid.transaction():
                for i in self.chosen(3):
                    self.assign(grid, i)

    def assign(self, grid, i):
        grid[i] = self.rows[i] = self.new_cell()

    def cells(self, rows):
        return rows

    def assert_current(self, found):
        """Cells may be None, and the last rows may be lost. No cell moves."""
        assert len(found) <= len(self.rows)
        for cell, current in zip(self.cells(found), self.cells(self.rows), strict=False):
            assert cell in (current, None)


class Plane(Line):
    """A grid of two axes, whose cells and whole rows are both assigned."""

    def as_array(self, rows):
        return ak.to_regular(rows, axis=1)

    def own_changes(self):
        return [self.update_a_row] * 2

    def new_row(self):
        return [self.new_cell(), self.new_cell()]

    def assign(self, grid, i):
        j = self.chance.randrange(2)
        grid[i, j] = self.rows[i][j] = self.new_cell()

    def update_a_row(self):
        (i,) = self.chosen(1)
        self.rows[i] = self.new_row()
        awkzarr.update_rows(self.store, self.as_array([self.rows[i]]), rows=[i])

    def cells(self, rows):
        return [cell for row in rows for cell in row]


def spoil(path, chance):
    if path.exists():
        data = path.read_bytes()
        path.unlink() if chance.random() < 0.5 else path.write_bytes(data[: len(data) // 2])


def damage(history):
    """Gives the kinds of object that it has hit."""
    store, chance = history.store, history.chance
    kinds = chance.choice(
        [["root", "commit"], ["root", "commit", "commit"], ["part"], ["part", "part", "chunk"]] * 2
        + [["root"], ["commit"], ["old root", "commit"], ["root", "commit", "part"]]
    )
    last = store / "commits" / str(document(store)["commit"])
    for kind in kinds:
        if kind == "root":
            spoil(store / "zarr.json", chance)
        elif kind == "old root":
            (store / "zarr.json").write_bytes(chance.choice(history.roots))
        elif kind == "chunk":
            if chunks := sorted(store.glob("parts/*/*/c.0")):
                chance.choice(chunks).unlink()
        elif folders := [one for one in sorted((store / f"{kind}s").iterdir()) if one.is_dir()]:
            folder = chance.choice(folders)
            if folder == last and "old root" in kinds:
                # Without any trace of the last commit, the store would be a sound older one.
                (folder / "zarr.json").write_bytes(b"{")
            elif folder == last or chance.random() < 0.5:
                spoil(folder / "zarr.json", chance)
            else:
                shutil.rmtree(folder)
    return set(kinds)


def check_repair(history, kinds, events):
    store, before = history.store, files(history.store)
    planned = awkzarr.repair(store)
    if planned.doubts:
        with pytest.raises(awkzarr.CorruptDataError, match="accept_doubts") as refusal:
            awkzarr.repair(store, apply=True)
        assert refusal.value.damage == planned.doubts
    assert files(store) == before
    report = awkzarr.repair(store, apply=True, accept_doubts=bool(planned.doubts))
    assert report == dataclasses.replace(planned, needs_apply=False, applied=planned.needs_apply)
    before.pop("zarr.json", None)
    assert before.items() <= files(store).items()
    again = awkzarr.repair(store)
    assert (again.needs_apply, again.rows, again.parts) == (False, report.rows, report.parts)
    awkzarr.vacuum(store, older_than=0)
    assert not report.applied or all((store / "parts" / name).exists() for name in report.unplaced)
    ds = awkzarr.open(store)
    assert len(ds) == report.rows
    try:
        found = ds.read().to_list()
    except awkzarr.CorruptDataError:
        assert "objects are missing or cut" in str(report)
        return
    for on in ds.indexes:
        wanted = [row[on] for row in found[::2]]
        assert ds.lookup(wanted, on=on).read().to_list() == found[::2]
    if kinds in ({"root"}, {"commit"}):
        assert (found, planned.doubts) == (history.rows, ())
    if not planned.doubts:
        history.assert_current(found)
        # The attrs are empty if the commit that gave them is lost with all before it.
        assert dict(ds.attrs) in (history.attrs, {})
    events["doubts" if planned.doubts else "whole" if found == history.rows else "less"] += 1


@pytest.mark.parametrize("kind", [Table, Line, Plane])
def test_a_repair_keeps_its_word_and_only_current_values(kind, tmp_path, monkeypatch):
    # So that small edits have parts of row numbers, and few patches of cells are merged.
    small_indexes.shrink(monkeypatch)
    monkeypatch.setattr("awkzarr._core.write.row_sets._INLINE_STEPS", 2)
    monkeypatch.setattr("awkzarr._core.edit.cells._UNMERGED_PATCHES", 0)
    events = Counter()
    for seed in range(FIRST_SEED, FIRST_SEED + CASES):
        history = kind(tmp_path / f"{seed}.zarr", random.Random(f"{kind.__name__} {seed}"))
        try:
            check_repair(history, damage(history), events)
        except BaseException as error:
            error.add_note(f"AWKZARR_FIRST_SEED={seed}")
            raise
        shutil.rmtree(history.store)
    print(dict(events))
    assert events["doubts"] < events["whole"] + events["less"]
    assert len(events) == 3
