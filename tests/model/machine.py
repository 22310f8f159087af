"""A state machine that appends, compacts, loses records and reads, beside a list of rows."""

import copy
import random
import shutil
import tempfile
from pathlib import Path

import awkward as ak
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
)

import awkzarr
from tests.model import oracles
from tests.model.batches import THEMES, batch
from tests.model.oracles import Record, Value, assert_grown
from tests.support.stores import Counting, document, files, is_bundled, part_folders

chances = st.integers(0, 2**32).map(random.Random)
has_rows = precondition(lambda self: self.seen)


def id_of(row):
    return int(row.fields["id"].text)


def _only(row, names):
    return Record(row.name, {name: row.fields[name] for name in names}, row.place)


def _given(value):
    """Without the fields that are None, which may have come with the rows of another commit."""
    if isinstance(value, list):
        return list(map(_given, value))
    if isinstance(value, Record):
        return value.name, {k: _given(v) for k, v in value.fields.items() if v is not None}
    return value


class Datasets(RuleBasedStateMachine):
    def __init__(self, events):
        super().__init__()
        self.store, self.events = Path(tempfile.mkdtemp()) / "data.zarr", events
        self.next_id = self.added = 0
        #: Each row as it was written, by its id.
        self.written = {}
        #: The rows as they were last read. Only an append or a new field may change them.
        self.seen = []
        self.attrs = {}
        #: Whether rows or fields were ever changed in place, or an earlier version restored.
        self.edited = False

    def removed_history(self):
        """Called after a change that may remove the data of earlier versions."""

    def teardown(self):
        shutil.rmtree(self.store.parent)

    def _batches(self, chance, count):
        batches = []
        for _ in range(count):
            # Hypothesis repeats its draws, and equal batches would join too easily.
            unique = random.Random(f"{chance.random()} {self.next_id} {self.salt}")
            batches.append(batch(unique, self.next_id, self.theme))
            self.next_id += len(batches[-1])
            self.written |= {id_of(row): row for row in oracles.rows(batches[-1])}
        return batches

    def _read(self):
        return oracles.rows(ak.from_zarr(self.store))

    def _has_bundles(self):
        manifest = document(self.store)
        patches = [one["values"] for one in manifest.get("edits", {}).get("patches", ())]
        return any(is_bundled(self.store / "parts" / one[0]) for one in manifest["parts"] + patches)

    # Changes.

    @initialize(chance=chances, theme=st.sampled_from(list(THEMES)))
    def create(self, chance, theme):
        self.theme, self.salt = theme, chance.random()
        self.events["sequences"] += 1
        self.overwrite_with(chance)
        self.reopen()

    def overwrite_with(self, chance):
        (array,) = self._batches(chance, 1)
        pack, bundle = chance.random() < 0.7, chance.choice([None, None, False, False, True])
        ak.to_zarr(array, self.store, mode="w", pack=pack, bundle=bundle)
        self.seen, self.attrs = oracles.rows(array), {}
        self.rows_changed = self.may_be_stale = True
        self.removed_history()

    @rule(chance=chances)
    def overwrite_or_append(self, chance):
        (self.overwrite_with if chance.random() < 0.3 else self.append)(chance)

    @rule(chance=chances)
    def append(self, chance):
        self._append(self._batches(chance, 1), chance, self._to_zarr)

    @rule(chance=chances)
    def append_with_a_writer(self, chance):
        self._append(self._batches(chance, chance.randint(1, 3)), chance, self._writer)

    @rule(chance=chances)
    def append_parts(self, chance):
        self._append(self._batches(chance, 2), chance, self._parts)

    @rule(chance=chances)
    def append_many_parts(self, chance):
        self._append(self._batches(chance, 5), chance, self._parts)

    def _to_zarr(self, batches, options):
        ak.to_zarr(batches[0], self.store, mode="a", evolve=True, **options)

    def _writer(self, batches, options):
        part_bytes = 10**8 if options["pack"] else 1
        with awkzarr.Writer(self.store, mode="a", evolve=True, part_bytes=part_bytes) as writer:
            for array in batches:
                writer.write(array)

    def _parts(self, batches, options):
        parts = [awkzarr.write_part(array, self.store, **options) for array in batches]
        awkzarr.commit(self.store, parts, mode="a", evolve=True)

    def _append(self, batches, chance, write):
        try:
            write(batches, {"chunk_bytes": chance.choice([8, None]), "pack": chance.random() < 0.7})
        except awkzarr.TypeMismatchError:
            self.events["refused"] += 1
            return
        self.events["appended"] += 1
        self.events["with bundles"] += self._has_bundles()
        self.events["with a stored mapping"] += "mappings" in document(self.store)
        mappings = document(self.store).get("mappings", ())
        self.events["with moved members"] += any(one["members"] for one in mappings)
        found, count = self._read(), len(self.seen)
        assert_grown(found[:count], self.seen, places={})
        assert_grown(found[count:], [row for array in batches for row in oracles.rows(array)])
        self.seen, self.rows_changed = found, True

    @has_rows
    @rule(nested=st.booleans())
    def add_field(self, nested):
        self.added += 1
        name, rows = f"f{self.added}", copy.deepcopy(self.seen)

        def give(record, number):
            """Every third value is None."""
            if record is not None:
                record.fields[name] = Value("number", str(number)) if number % 3 else None
            return number if number % 3 else None

        if nested:
            values = [
                [give(hit, 10 * i + j) for j, hit in enumerate(row.fields["hits"])]
                for i, row in enumerate(rows)
            ]
        else:
            values = [give(row, i) for i, row in enumerate(rows)]
        fields = {("hits", name) if nested else name: values}
        if self.rows_changed:
            with pytest.raises(awkzarr.ConflictError):
                awkzarr.add_fields(self.held, fields)
        awkzarr.add_fields(self.store, fields)
        self.seen, self.parts_replaced, self.fields_changed = rows, True, True

    @rule(value=st.integers())
    def update_attrs(self, value):
        self.attrs = self.attrs | {"value": value}
        awkzarr.update_attrs(self.store, {"value": value})

    @rule(part_bytes=st.sampled_from([50_000, 10**8]), bundle=st.sampled_from([None, False, True]))
    def compact(self, part_bytes, bundle):
        awkzarr.compact(self.store, part_bytes=part_bytes, bundle=bundle)
        if part_bytes == 10**8:
            assert "edits" not in (manifest := document(self.store))
            assert len(manifest["parts"]) <= 1
        if bundle is False:
            assert not self._has_bundles()
        for folder in part_folders(self.store) if bundle else ():
            # Times are stored as int64 too, but apart from integers.
            arrays = [one for one in document(folder)["arrays"] if one["dtype"] != "int64"]
            kinds = [(one["path"].rpartition("-")[2], one["dtype"]) for one in arrays]
            assert len(set(kinds)) == len(kinds)
        self.parts_replaced = True

    @rule()
    def vacuum(self):
        awkzarr.vacuum(self.store, older_than=0)
        self.may_be_stale |= self.parts_replaced
        assert awkzarr.vacuum(self.store, older_than=0).objects == 0
        self.removed_history()
        assert awkzarr.open(self.store).verify().rows == len(self.seen)

    # Losses.

    def _numbers(self):
        """Those of the commit records from the last repair on."""
        manifest = document(self.store)
        return range(manifest.get("repaired", 0), manifest["commit"] + 1)

    def _assert_refuses_changes(self):
        before = files(self.store)
        for change in (awkzarr.vacuum, lambda store: awkzarr.update_attrs(store, {})):
            with pytest.raises(awkzarr.CorruptDataError, match="awkzarr repair"):
                change(self.store)
        assert files(self.store) == before

    def _repair(self):
        before = files(self.store / "parts")
        report = awkzarr.repair(self.store, apply=True, accept_doubts=True)
        assert report.applied
        assert files(self.store / "parts").items() >= before.items()
        assert not awkzarr.repair(self.store).found
        self.rows_changed = self.parts_replaced = True
        self.events["repairs"] += 1
        self.removed_history()
        return report

    @rule(chance=chances)
    def lose_a_record(self, chance):
        """The root still tells all, so nothing is lost."""
        shutil.rmtree(self.store / "commits" / str(chance.choice(self._numbers())))
        assert self._read() == self.seen
        self._assert_refuses_changes()
        assert not self._repair().doubts

    @precondition(lambda self: len(self._numbers()) > 1 and self._numbers()[0] == 0)
    @rule(chance=chances)
    def lose_a_record_and_the_root(self, chance):
        """What is kept is right and in order, and the rest is named."""
        lost = self.store / "commits" / str(chance.choice(self._numbers()[:-1]))
        was_overwrite = document(lost)["action"] == "overwrite"
        whole = files(self.store)
        shutil.rmtree(lost)
        (self.store / "zarr.json").unlink()
        with pytest.raises(awkzarr.CorruptDataError, match="awkzarr repair"):
            awkzarr.open(self.store)
        self._assert_refuses_changes()
        if any("It is kept" in one.problem for one in awkzarr.repair(self.store).found):
            # The lost commit changed fields, and a vacuum has deleted the arrays of the old ones.
            with pytest.raises(awkzarr.CorruptDataError, match="accept_doubts"):
                awkzarr.repair(self.store, apply=True)
            lost.mkdir()
            for key in ("zarr.json", f"commits/{lost.name}/zarr.json"):
                (self.store / key).write_bytes(whole[key])
            self.events["losses undone"] += 1
            return
        report, found = self._repair(), self._read()
        ids, wanted = list(map(id_of, found)), set(map(id_of, self.seen))
        assert ids == sorted(set(ids))
        if not report.doubts:
            current = {id_of(row): _given(row) for row in self.seen}
            assert all(_given(row) == current[id_of(row)] for row in found)
        self.events["doubts"] += bool(report.doubts)
        # If the commit that was lost is a deletion, an update or a restore, so is its effect.
        if not self.edited:
            assert wanted <= {*ids, *self._ids_in(report.recoverable)}
            # Without the commit of an overwrite, the earlier rows that a tag has spared are back.
            for back in set(ids) - wanted:
                assert was_overwrite
                assert all(back < one for one in wanted)
            for row in found:
                # If a field was added, the commit that was lost may be the one that did it.
                assert_grown(_only(row, ["id", "v"]), _only(self.written[id_of(row)], ["id", "v"]))
        self.events["rows set aside"] += len(wanted.difference(ids))
        self.seen, self.attrs = found, dict(awkzarr.open(self.store).attrs)

    def _ids_in(self, parts):
        for part in parts:
            copied = shutil.copytree(self.store, self.store.with_name(f"copy-{part.name}"))
            yield from awkzarr.commit(copied, [part], mode="w")["id"].to_numpy().tolist()
            shutil.rmtree(copied)

    # Reads.

    @rule()
    def reopen(self):
        self.held, self.held_rows = awkzarr.open(self.store), self.seen
        self.rows_changed = self.parts_replaced = self.may_be_stale = self.fields_changed = False

    @has_rows
    @rule(chance=chances, virtual=st.booleans())
    def read_some(self, chance, virtual):
        rows = chance.choices(range(len(self.seen)), k=chance.randint(0, 6))
        columns = chance.sample(["id", "v", "hits"], chance.randint(1, 2))
        found = ak.from_zarr(self.store, columns=columns, rows=rows, virtual=virtual)
        assert oracles.rows(found) == [_only(self.seen[i], columns) for i in rows]

    @has_rows
    @rule(chance=chances, column=st.sampled_from(["v.x", "v.q", "v.y"]))
    def read_inside_unions(self, chance, column):
        """Without their other fields, members look alike. Each row must stay in its own."""
        ds = awkzarr.open(self.store)
        try:
            whole = oracles.rows(ds.read(columns=column))
        except KeyError:
            return
        rows = chance.choices(range(len(whole)), k=4)
        for found, expected in (
            (oracles.rows(ds.read(columns=column, rows=rows)), [whole[i] for i in rows]),
            ([row for one in ds.batches(2, columns=column) for row in oracles.rows(one)], whole),
        ):
            # Unlike ==, the repr has each record's place.
            assert repr(found) == repr(expected)
        assert_grown(self.seen, _filled_in(whole, self.seen))

    @rule(size=st.integers(1, 5), shuffle=st.booleans())
    def read_batches(self, size, shuffle):
        batches = list(awkzarr.open(self.store).batches(size, shuffle=shuffle, seed=size))
        assert all(map(ak.is_valid, batches))
        found = [row for one in batches for row in oracles.rows(one)]
        assert (sorted(found, key=id_of) if shuffle else found) == self.seen

    @has_rows
    @rule()
    def rule_out_every_part(self):
        counting = Counting(self.store)
        assert not len(awkzarr.open(counting).select(where="id < 0"))
        edits = document(self.store).get("edits", {})
        row_sets = [*edits.get("deletions", ()), *(one["rows"] for one in edits.get("patches", ()))]
        opened = {key.split("/")[1] for key, _ in counting.reads if key.startswith("parts/")}
        assert opened <= {one["part"][0] for one in row_sets if "part" in one}

    @has_rows
    @invariant()
    def filters_agree_with_the_model(self):
        ids = list(map(id_of, self.seen))
        middle, count = ids[self.next_id % len(ids)], self.next_id % 3
        hits = [row.fields["hits"] for row in self.seen]
        for where, passes in {
            f"id == {middle}": [one == middle for one in ids],
            f"id > {middle} or len(hits) == {count}": [
                one > middle or (some is not None and len(some) == count)
                for one, some in zip(ids, hits, strict=True)
            ],
        }.items():
            found = awkzarr.open(self.store).select(where=where).row_numbers
            assert found.tolist() == [i for i, one in enumerate(passes) if one]

    @invariant()
    def agrees_with_the_model(self):
        self.events["steps"] += 1
        ds = awkzarr.open(self.store)
        array = ds.read()
        assert ak.validity_error(array) == ""
        assert oracles.rows(array) == self.seen
        oracles.assert_describes(ds.describe()[()], array.layout, range(len(array)))
        assert dict(ds.attrs) == self.attrs
        try:
            assert oracles.rows(self.held.read(rows=slice(2))) == self.held_rows[:2]
        except awkzarr.StaleDatasetError:
            assert self.may_be_stale


def _filled_in(narrow, whole):
    """`narrow`, with the values of `whole` in the fields that it leaves out."""
    if isinstance(narrow, list) and isinstance(whole, list):
        return [_filled_in(*pair) for pair in zip(narrow, whole, strict=True)]
    if isinstance(narrow, Record) and isinstance(whole, Record):
        kept = {k: _filled_in(v, whole.fields[k]) for k, v in narrow.fields.items()}
        return Record(narrow.name, whole.fields | kept, narrow.place)
    return narrow
