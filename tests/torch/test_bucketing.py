"""`Batches(bucket_by=)`."""

import itertools
import pickle
import subprocess
import sys
from contextlib import nullcontext
from functools import partial

import awkward as ak
import numpy as np
import pytest

import awkzarr
from awkzarr._core.read import batches as reading
from awkzarr._core.read.view import View
from tests.benchmarks.workloads import tokens

pytest.importorskip("torch")

from torch.utils.data import DataLoader

from awkzarr.torch import Batches, _bucketing, collate

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore:This DataLoader will create")]

BY = "len(ids)"


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return awkzarr.to_zarr(tokens(0.1), tmp_path_factory.mktemp("buckets") / "tokens.zarr")


@pytest.fixture
def small_pools(monkeypatch):
    """Give 1,003 rows several pools, and each pool several windows."""
    monkeypatch.setattr(reading, "_SHUFFLED_WINDOW_BYTES", 1 << 17)
    monkeypatch.setattr(_bucketing, "FEWEST_POOL_ROWS", 200)


def docs(batches, workers=0):
    options = {"num_workers": workers, "multiprocessing_context": "fork" if workers else None}
    loader = DataLoader(batches, batch_size=None, collate_fn=collate, **options)
    return [batch["doc"].tolist() for batch in loader]


def padding(batches):
    masks = [batch["ids.mask"] for batch in batches]
    return 1 - sum(int(mask.sum()) for mask in masks) / sum(mask.numel() for mask in masks)


def test_batches_of_32_hold_under_a_tenth_of_padding(ds):
    assert padding(map(collate, Batches(ds, 32, bucket_by=BY))) < 0.1
    loader = DataLoader(Batches(ds, 32, bucket_by=BY), None, num_workers=3, collate_fn=collate)
    assert padding(loader) < 0.1
    assert padding(map(collate, Batches(ds, 32))) > 0.7


def test_epochs_have_other_batches_in_no_order_of_length(ds):
    lengths, batches = ak.to_numpy(ak.num(ds.read().ids)), Batches(ds, 32, bucket_by=BY)
    first = docs(batches)
    assert docs(batches) == first
    batches.set_epoch(1)
    second = docs(batches)
    assert not set(map(frozenset, first)) & set(map(frozenset, second))
    for epoch in (first, second):
        assert sorted(doc for batch in epoch for doc in batch) == list(range(len(ds)))
        ranks = np.argsort(np.argsort([lengths[batch].mean() for batch in epoch]))
        assert abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) < 0.25
        assert abs(np.corrcoef(ranks[1:], ranks[:-1])[0, 1]) < 0.25


@pytest.mark.usefixtures("small_pools")
@pytest.mark.parametrize(("workers", "shuffle"), [(0, True), (0, False), (2, True), (3, True)])
def test_ranks_share_the_rows_and_resume(ds, workers, shuffle):
    """Two workers sort their own rows, and three have so few that they sort the rank's."""
    some, seen = ds.select(rows=slice(1003)), []

    def make(rank, **more):
        return Batches(some, 16, bucket_by=BY, shuffle=shuffle, rank=rank, world_size=2, **more)

    for rank in range(2):
        whole = docs(batches := make(rank), workers)
        assert list(map(len, whole)) == [16] * 31 + [5]
        seen += [doc for batch in whole for doc in batch]
    assert len(seen) == len(set(seen)) == 1002
    for taken in (1, 14, 31):
        resumed = make(1, columns="doc")
        resumed.load_state_dict(batches.state_dict(taken))
        assert docs(resumed, workers) == whole[taken:]


def test_a_pickled_copy_gives_the_same_batches(ds):
    batches = Batches(ds.select(rows=slice(99)), 8, bucket_by=awkzarr.expr("len(ids) // n", n=10))
    assert docs(pickle.loads(pickle.dumps(batches))) == docs(batches)


def test_a_state_from_other_settings_or_values_is_refused(store):
    ds = awkzarr.to_zarr({"ids": [[1], [1, 2], []], "n": [3, 1, 2]}, store)
    settings = [None, BY, "n", *(awkzarr.expr("n % m", m=m) for m in (2, 3))]
    for saved in settings:
        state = Batches(ds, 1, bucket_by=saved).state_dict()
        for other in (one for one in settings if one is not saved):
            with pytest.raises(ValueError, match="another bucket_by"):
                Batches(ds, 1, bucket_by=other).load_state_dict(state)
    state = Batches(ds, 1, bucket_by="n").state_dict()
    with pytest.raises(ValueError, match="version=0"):
        Batches(awkzarr.update_rows(ds, {"n": 9}, rows=1), 1, bucket_by="n").load_state_dict(state)
    Batches(awkzarr.open(store, version=0), 1, bucket_by="n").load_state_dict(state)


def test_without_a_shuffle_rows_are_sorted_with_none_last(store):
    lists = [[1, 2], None, [], [3, 4, 5], [6], None, [7]]
    ds = awkzarr.to_zarr({"text": ak.zip({"ids": lists}, depth_limit=1)}, store)["text"]

    def rows(some, size=3):
        found = Batches(some, size, bucket_by=BY, shuffle=False)
        return [row for batch in found for row in batch.ids.tolist()]

    assert rows(ds) == rows(ds, 10_000) == [[], [6], [7], [1, 2], [3, 4, 5], None, None]
    assert rows(ds.select(rows=[3, 6, 3, 4])) == [[7], [6], [3, 4, 5], [3, 4, 5]]
    assert rows(ds.select(items="ids > 4")) == [[], [], [5], [6], [7], None, None]
    assert rows(ds.select(rows=[])) == []


@pytest.mark.usefixtures("small_pools")
def test_no_more_than_a_window_is_read_at_once(ds, monkeypatch):
    counts, piece = [], View.piece

    def counted(view, rows, fetch, node=None):
        counts.extend([rows.count] if node is None else [])
        return piece(view, rows, fetch, node)

    monkeypatch.setattr(View, "piece", counted)
    batches = Batches(ds.select(rows=slice(600)), 8, bucket_by=BY)
    assert len(list(batches)) == 75
    assert max(counts) <= batches.state_dict()["window"] < 200


@pytest.mark.parametrize(
    ("by", "error", "match"),
    [
        ("ids", awkzarr.FilterError, "a number from each row"),
        ("'text'", awkzarr.FilterError, "a number from each row"),
        ("3", awkzarr.FilterError, "a number from each row"),
        ("len(idz)", awkzarr.FilterError, 'Did you mean "ids"'),
        (len, TypeError, "must be an expression"),
    ],
)
def test_what_gives_no_number_is_refused_at_once(ds, by, error, match):
    with pytest.raises(error, match=match):
        Batches(ds, 8, bucket_by=by)


def assert_each_takes_only_its_own_state(selections, match, **options):
    for one, other in itertools.product(selections, repeat=2):
        state, batches = Batches(one(), 2, **options).state_dict(), Batches(other(), 2, **options)
        with nullcontext() if one is other else pytest.raises(ValueError, match=match):
            batches.load_state_dict(state)


@pytest.mark.parametrize("by", [None, "n"])
def test_a_state_is_refused_by_other_rows_of_the_same_number(store, by):
    ds = awkzarr.to_zarr({"n": range(8)}, store)
    even, odd = (partial(ds.select, where=f"n % 2 == {rest}") for rest in (0, 1))
    others = (partial(ds.select, rows=rows) for rows in ([6, 4, 2, 0], slice(4), [0, 0, 1, 2]))
    assert_each_takes_only_its_own_state([even, odd, *others], "another selection", bucket_by=by)


def test_a_state_is_refused_by_other_items_and_fields(store):
    lists = [[1, 5, 9], [7], [2, 3]]
    ds = awkzarr.to_zarr({"a": lists, "b": lists[::-1]}, store)
    many = [awkzarr.expr("col() in x", x=[*range(first, 2000), -first]) for first in (2, 3)]
    cuts = (partial(ds["a"].select, items=one) for one in ("col() > 4", "col() > 2", *many))
    columns = (partial(ds.__getitem__, name) for name in "ab")
    assert_each_takes_only_its_own_state([*cuts, *columns], "items=", bucket_by="len(col())")
    with pytest.raises(awkzarr.FilterError, match=r"len\(col\(\)\)"):
        Batches(ds["a"], 2, bucket_by="len(a)")
    pairs = awkzarr.to_zarr([{"p": {"x": 1, "y": 2}, "q": {"x": 3, "y": 4}}], store, mode="w")
    indexed = [partial(pairs.__getitem__, (["p", "q"], name)) for name in "xy"]
    assert_each_takes_only_its_own_state(indexed, "other fields", bucket_by="p")


def test_a_state_without_buckets_outlives_changes_that_keep_the_rows(store):
    ds = awkzarr.to_zarr({"n": range(9), "x": [[0, 1]] * 9}, store)
    batches = Batches(ds.select(where="n % 3 > 0"), 2)
    rest, state = [one.n.to_list() for one in batches][1:], batches.state_dict(1)
    for change in (
        lambda: awkzarr.update_rows(store, ds.read(rows=[1, 4]), rows=[1, 4]),
        lambda: awkzarr.add_fields(store, {"m": "n * 2"}).select(items="x > 0"),
        lambda: awkzarr.compact(awkzarr.drop_fields(store, "x")),
    ):
        resumed = Batches(change().select(rows=[1, 2, 4, 5, 7, 8]), 2)
        for one in state, {key: state[key] for key in state.keys() - {"selection"}}:
            resumed.load_state_dict(one)
            assert [one.n.to_list() for one in resumed] == rest


def test_a_bucketed_state_outlives_commits_that_change_no_value(store):
    batches = Batches(awkzarr.to_zarr({"n": range(20)}, store), 4, bucket_by="n % 7")
    rest, state = [one.to_list() for one in batches][2:], batches.state_dict(2)
    awkzarr.tag(store, "start")
    awkzarr.create_index(awkzarr.update_attrs(store, {"run": 1}), "n")
    awkzarr.vacuum(store, older_than=0)
    resumed = Batches(awkzarr.open(store), 4, bucket_by="n % 7")
    resumed.load_state_dict(state)
    assert [one.to_list() for one in resumed] == rest
    for change in (
        lambda: awkzarr.add_fields(store, {"n": "n * 3"}, replace=True),
        lambda: awkzarr.to_zarr({"n": [0]}, store, mode="a"),
    ):
        with pytest.raises(ValueError, match="with version=0"):
            Batches(change(), 4, bucket_by="n % 7").load_state_dict(state)


def test_a_state_is_the_same_in_another_process(store):
    awkzarr.to_zarr([{"n": n, "w": ["a", "b", "x"][:n]} for n in range(4)], store)
    code = f"""
import awkzarr, awkzarr.torch
ds = awkzarr.open({str(store)!r}).select(items=awkzarr.expr("w in s", s=set("abcdefgh")))
by = awkzarr.expr("len(w) + ((n, n) in k)", k={{(1, 1), (2, 3)}})
state = awkzarr.torch.Batches(ds.select(where="n > 0"), 2, bucket_by=by).state_dict()
"""
    exec(code, here := {})
    other = subprocess.check_output([sys.executable, "-c", f"{code}print(state)"], text=True)
    assert other.strip() == str(here["state"])
