"""A function gives the answer for all rows, however they lie in parts, or for stated batches."""

import contextlib
import pickle
import tracemalloc

import awkward as ak
import numpy as np
import pytest

import awkzarr
import awkzarr.dask
from awkzarr import add_fields, expr
from awkzarr._core.write.transaction import Transaction
from tests.support.stores import Counting

ROWS = [{"n": n, "w": float(n % 4 + 1), "hits": [{"x": n}] * (n % 3)} for n in range(10)]
LIMIT = "awkzarr._core.read.selecting.MOST_BYTES"


@pytest.fixture(params=["parts", "edited"])
def ds(store, request):
    """`ROWS` in three parts; if edited, stored in another order and among deleted rows."""
    spare = ROWS[1] | {"n": -1}
    rows = ROWS if request.param == "parts" else [spare, ROWS[0], spare, *ROWS[2:8], spare, ROWS[9]]
    for some in (rows[:3], rows[3:4], rows[4:]):
        ds = awkzarr.to_zarr(some, store, mode="a")
    if request.param == "edited":
        ds = awkzarr.update_rows(awkzarr.delete_rows(ds, rows=[0]), [ROWS[8], ROWS[1]], rows=[8, 1])
    assert ds.read().to_list() == ROWS
    return ds


def noting(seen, function):
    return lambda rows: seen.append(rows.n.to_list()) or function(rows)


def test_a_new_field_is_computed_from_all_rows_in_one_call(ds):
    seen, array = [], ak.Array(ROWS)
    fields = {
        "share": noting(seen, lambda e: e.w / ak.sum(e.w)),
        "total": lambda e: np.cumsum(e.n.to_numpy()),
        "hits.rel": lambda e: e.hits.x - ak.max(e.hits.x),
    }
    found = add_fields(ds, fields).read()
    assert seen == [list(range(10))]
    assert found.share.to_list() == (array.w / ak.sum(array.w)).to_list()
    assert found.total.to_list() == np.cumsum(np.arange(10)).tolist()
    assert found.hits.rel.to_list() == (array.hits.x - 8).to_list()


@pytest.mark.parametrize("size", [1, 3, 4, 10, 11])
def test_batches_have_the_stated_size_whatever_the_parts_are(ds, size):
    batches = [list(range(10))[at : at + size] for at in range(0, 10, size)]
    seen = []
    first = noting(seen, lambda e: np.full(len(e), e.n[0]))
    found = add_fields(ds, {"first": first}, batch_size=size)
    assert seen == batches
    assert found["first"].read().to_list() == [n - n % size for n in range(10)]
    for read in (ds.read, ds.select, ds["n"].to_numpy):
        sizes = []
        kept = read(
            where=lambda e, s=sizes: s.append(len(e)) or np.arange(len(e)) == 0, batch_size=size
        )
        assert (sizes, len(kept)) == (list(map(len, batches)), len(batches))


def test_batches_of_differing_types_join(ds):
    found = add_fields(ds, {"m": lambda e: [n if n < 6 else None for n in e.n]}, batch_size=2)
    assert found["m"].read().to_list() == [*range(6), *[None] * 4]


def test_a_filter_sees_each_chosen_row_once_in_the_datasets_order(ds):
    seen = []
    found = ds.read(rows=[8, 1, 8, 3, 0], where=noting(seen, lambda e: e.n > ak.mean(e.n) - 1))
    assert (seen, found.n.to_list()) == ([[0, 1, 3, 8]], [8, 8, 3])


def test_a_filter_of_a_selection_sees_the_selections_order(ds):
    seen = []
    found = ds.select(rows=[8, 1, 8, 3]).read(where=noting(seen, lambda e: np.arange(len(e)) > 1))
    assert (seen, found.n.to_list()) == ([[8, 1, 8, 3]], [8, 3])


def test_repeats_are_found_among_millions_of_rows(store):
    ids = np.tile(np.arange(1_500_000), 2)

    def is_repeat(rows):
        mask = np.ones(len(rows), bool)
        mask[np.unique(rows.id.to_numpy(), return_index=True)[1]] = False
        return mask

    ds = awkzarr.delete_rows(awkzarr.to_zarr({"id": ids}, store), where=is_repeat)
    assert np.array_equal(ds["id"].to_numpy(), np.arange(1_500_000))


def test_a_function_that_gives_one_value_is_refused(ds):
    with pytest.raises(TypeError, match="a value for each row"):
        add_fields(ds, {"total": lambda e: ak.sum(e.w)})


def test_a_function_on_no_rows_gives_the_type(store):
    ds = awkzarr.delete_rows(awkzarr.to_zarr(ROWS, store), rows=slice(None))
    for size in (None, 2):
        found = add_fields(ds, {"v": lambda e: e.w * 2}, batch_size=size, replace=True)
        assert found["v"].type.content == ak.types.NumpyType("float64")


@pytest.mark.parametrize("size", [0, -1, 2.5, True, "3"])
def test_a_batch_size_is_a_positive_integer(ds, size):
    for call in (ds.read, ds.select, ds.to_numpy, lambda **kw: add_fields(ds, {"a": 1}, **kw)):
        with pytest.raises((TypeError, ValueError), match="batch_size must be"):
            call(batch_size=size)


def _swallowing(caught):
    def function(rows):
        with contextlib.suppress(caught):
            return rows.big[:, 0] > 0
        return np.zeros(len(rows), bool)

    return function


@pytest.mark.parametrize(
    "function",
    [
        lambda e: e.big[:, 0] > 0,
        _swallowing(Exception),
        _swallowing(BaseException),
    ],
)
def test_columns_past_the_limit_are_refused_before_they_load(store, monkeypatch, function):
    rng = np.random.default_rng(0)
    columns = {"n": rng.permutation(1000), "big": rng.random((1000, 5))}
    awkzarr.to_zarr(columns, store)
    monkeypatch.setattr(LIMIT, 10_000)
    ds = awkzarr.open(counting := Counting(store))
    for call in (lambda: ds.read(where=function), lambda: add_fields(ds, {"v": function})):
        with pytest.raises(awkzarr.AwkzarrError, match="pass batch_size="):
            call()
    assert not counting.arrays
    assert awkzarr.open(store).version == 0
    assert len(ds.select(where=lambda e: e.n > 499)) == 500
    assert counting.arrays == {"n-data"}
    assert len(add_fields(store, {"v": function}, batch_size=1000)["v"].read()) == 1000


def test_a_column_that_is_only_returned_counts_towards_the_limit(ds, monkeypatch):
    monkeypatch.setattr(LIMIT, 79)
    with pytest.raises(awkzarr.AwkzarrError, match="pass batch_size="):
        add_fields(ds, {"v": lambda e: e.w})


def test_batches_need_bounded_memory(store):
    part = {"x": np.random.default_rng(0).random(100_000)}
    for _ in range(30):
        awkzarr.to_zarr(part, store, mode="a")
    awkzarr.update_rows(store, {"x": np.ones(300)}, rows=np.arange(300) * 10_000)
    tracemalloc.start()
    try:
        ds = add_fields(store, {"y": lambda e: e.x * 2}, batch_size=70_000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 30 * part["x"].nbytes / 3
    assert np.array_equal(ds["y"].to_numpy(), ds["x"].to_numpy() * 2)


@pytest.mark.parametrize("size", [None, 3, 4, 20])
@pytest.mark.parametrize("rival", ["append", "delete", "attrs"])
def test_a_function_answers_for_the_rows_that_a_rival_left(ds, store, monkeypatch, rival, size):
    commit = Transaction.commit

    def rival_first(transaction, change):
        monkeypatch.setattr(Transaction, "commit", commit)
        if rival == "append":
            awkzarr.to_zarr(ROWS[4:], store, mode="a")
        elif rival == "delete":
            awkzarr.delete_rows(store, rows=[0])
        else:
            awkzarr.update_attrs(store, {"a": 1})
        return commit(transaction, change)

    monkeypatch.setattr(Transaction, "commit", rival_first)
    found = add_fields(ds, {"s": lambda e: e.w / ak.sum(e.w)}, batch_size=size).read()
    weights = found.w.to_numpy()
    batches = np.split(weights, range(size, len(weights), size)) if size else [weights]
    assert found.s.to_list() == [w / sum(batch) for batch in batches for w in batch]


def test_an_expr_goes_wherever_an_expression_does(ds):
    assert ds.read(where=expr("n in ns", ns=[7, 2])).n.to_list() == [2, 7]
    found = add_fields(ds, {"hits.y": expr("hits.x * k", k=3)})
    assert found["hits", "y"].read().to_list() == (ak.Array(ROWS).hits.x * 3).to_list()


def test_in_dask_a_function_sees_one_partition(ds, monkeypatch):
    dask = pytest.importorskip("dask")
    monkeypatch.setattr(LIMIT, 1)
    for size, expected in ((None, [[3], [7], [9]]), (3, [[2, 3], [6, 7], [9]])):
        partitions = awkzarr.dask.to_delayed(
            ds, where=lambda e: e.n == ak.max(e.n), rows_per_partition=4, batch_size=size
        )
        assert [one.n.to_list() for one in dask.compute(*partitions)] == expected


def test_in_dask_an_expr_is_told_apart_by_its_values(ds):
    pytest.importorskip("dask")

    def partition(last):
        wanted = np.append(np.arange(100, 5000), last)
        return awkzarr.dask.to_delayed(ds, where=expr("n in wanted", wanted=wanted))[0]

    assert partition(2).key == partition(2).key != partition(3).key
    assert pickle.loads(pickle.dumps(partition(3))).compute().n.to_list() == [3]
