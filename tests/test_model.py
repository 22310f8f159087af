"""Any sequence of changes agrees with a list of dicts."""

import copy
import shutil
import tempfile
from pathlib import Path

import awkward as ak
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import awkzarr

numbers = st.integers(-5, 5) | st.sampled_from([0.5, -2.25])
hits = st.lists(st.fixed_dictionaries({"x": numbers}), max_size=3)
batches = st.lists(
    st.fixed_dictionaries({"id": st.none() | numbers | st.text("ab", max_size=2), "hits": hits}),
    min_size=1,
    max_size=4,
)


def _without_none(value):
    """A field that a row lacks reads as None."""
    if isinstance(value, dict):
        return {key: _without_none(item) for key, item in value.items() if item is not None}
    return list(map(_without_none, value)) if isinstance(value, list) else value


def _assert_rows(array, rows):
    assert _without_none(array.to_list()) == _without_none(rows)


class Datasets(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.store = Path(tempfile.mkdtemp()) / "data.zarr"
        self.added = 0

    def teardown(self):
        shutil.rmtree(self.store.parent)

    @initialize(batch=batches)
    def create(self, batch):
        self.ds, self.rows, self.attrs = ak.to_zarr(batch, self.store), batch, {}
        self.reopen()

    @rule()
    def reopen(self):
        self.held, self.held_rows = awkzarr.open(self.store), copy.deepcopy(self.rows)
        self.rows_changed = self.parts_replaced = self.may_be_stale = False

    @rule(batch=batches, chunk_bytes=st.sampled_from([8, None]), reverse=st.booleans())
    def append(self, batch, chunk_bytes, reverse):
        array = ak.Array(batch[::-1])[::-1] if reverse else batch
        self.ds = ak.to_zarr(array, self.store, mode="a", evolve=True, chunk_bytes=chunk_bytes)
        self.rows, self.rows_changed = self.rows + batch, True

    @rule(batch=batches)
    def overwrite(self, batch):
        self.ds, self.rows, self.attrs = ak.to_zarr(batch, self.store, mode="w"), batch, {}
        self.rows_changed = self.may_be_stale = True

    @rule(nested=st.booleans())
    def add_field(self, nested):
        self.added += 1
        name, rows = f"f{self.added}", copy.deepcopy(self.rows)
        if nested and any(row["hits"] for row in rows):
            values = [[10 * i + j for j in range(len(row["hits"]))] for i, row in enumerate(rows)]
            pairs = [
                pair
                for row, some in zip(rows, values, strict=True)
                for pair in zip(row["hits"], some, strict=True)
            ]
            fields = {("hits", name): values}
        else:
            fields = {name: list(range(len(rows)))}
            pairs = zip(rows, fields[name], strict=True)
        for record, value in pairs:
            record[name] = value
        if self.rows_changed:
            with pytest.raises(awkzarr.ConflictError):
                awkzarr.add_fields(self.held, fields)
        self.ds, self.rows = awkzarr.add_fields(self.store, fields), rows
        self.parts_replaced = True

    @rule(value=numbers)
    def update_attrs(self, value):
        self.attrs = self.attrs | {"value": value}
        self.ds = awkzarr.update_attrs(self.store, {"value": value})

    @rule(part_bytes=st.sampled_from([30_000, 10**8]))
    def compact(self, part_bytes):
        self.ds = awkzarr.compact(self.store, part_bytes=part_bytes)
        self.parts_replaced = True

    @rule()
    def vacuum(self):
        awkzarr.vacuum(self.store, older_than=0)
        self.may_be_stale |= self.parts_replaced
        assert awkzarr.vacuum(self.store, older_than=0).objects == 0
        assert awkzarr.open(self.store).verify().rows == len(self.rows)

    @precondition(lambda self: self.rows)
    @rule(data=st.data(), column=st.sampled_from(["id", "hits"]), virtual=st.booleans())
    def read_some(self, data, column, virtual):
        rows = data.draw(st.lists(st.integers(0, len(self.rows) - 1), max_size=5))
        found = ak.from_zarr(self.store, columns=column, rows=rows, virtual=virtual)
        _assert_rows(found, [{column: self.rows[i][column]} for i in rows])

    @invariant()
    def agrees_with_the_model(self):
        _assert_rows(self.ds.read(), self.rows)
        assert dict(awkzarr.open(self.store).attrs) == self.attrs
        try:
            _assert_rows(self.held.read(), self.held_rows)
        except awkzarr.StaleDatasetError:
            assert self.may_be_stale


TestDatasets = Datasets.TestCase
TestDatasets.settings = settings(max_examples=settings().max_examples // 5, stateful_step_count=20)
