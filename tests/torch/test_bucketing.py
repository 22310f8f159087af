"""`Batches(bucket_by=)`."""

import pickle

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
