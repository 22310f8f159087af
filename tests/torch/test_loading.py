"""Real DataLoaders."""

import multiprocessing
from itertools import islice

import awkward as ak
import numpy as np
import pytest

import awkzarr
from awkzarr._core.read.view import View

torch = pytest.importorskip("torch")

from torch.utils.data import ConcatDataset, DataLoader  # noqa: E402

from awkzarr.torch import Batches, Rows, collate  # noqa: E402

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore:This DataLoader will create")]

LENGTH = 203


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    rows = [{"n": n, "x": [n] * (n % 4)} for n in range(LENGTH)]
    store = tmp_path_factory.mktemp("torch") / "rows.zarr"
    awkzarr.to_zarr(rows[:90], store, fill_value={"x": -1})
    return awkzarr.to_zarr(rows[90:], store, mode="a")


def loader_of(batches, workers=0, method="fork", kind=DataLoader, **options):
    context = method if workers else None
    options |= {"num_workers": workers, "multiprocessing_context": context}
    return kind(batches, batch_size=None, collate_fn=collate, **options)


def numbers(batches):
    return [batch["n"].tolist() for batch in batches]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_two_ranks_of_two_workers_share_the_rows_and_resume(ds, method):
    passes = []
    for rank in range(2):
        batches = Batches(ds, 8, seed=3, rank=rank, world_size=2)
        loader = loader_of(batches, 2, method, persistent_workers=True)
        first = numbers(loader)
        batches.set_epoch(1)
        whole = numbers(loader)
        assert len(whole) == len(first) == len(loader) == 13
        assert whole != first
        state = batches.state_dict(5)
        batches.set_epoch(7)
        batches.load_state_dict(state)
        assert numbers(loader) == whole[5:]
        # The state was for one pass.
        assert numbers(loader) == whole
        passes.append(whole)
    again = Batches(ds, 8, seed=3, rank=1, world_size=2)
    again.load_state_dict(state)
    again.set_epoch(1)
    assert numbers(loader_of(again, 2, method)) == whole[5:]
    seen = [n for one in passes for batch in one for n in batch]
    assert len(seen) == len(set(seen)) == LENGTH - LENGTH % 2
    assert [list(map(len, one)) for one in passes] == [[8] * 12 + [5]] * 2


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_pass_resumes_at_any_batch_and_again_from_there(ds, workers, shuffle):
    def make():
        return Batches(ds, 30, shuffle=shuffle)

    batches = make()
    whole = numbers(loader_of(batches, workers))
    assert sorted(sum(whole, [])) == list(range(LENGTH))  # noqa: RUF017
    for taken in range(len(whole) + 1):
        resumed = make()
        resumed.load_state_dict(batches.state_dict(taken))
        assert resumed.state_dict() == batches.state_dict(taken)
        assert numbers(loader_of(resumed, workers)) == whole[taken:]
        assert resumed.state_dict(len(whole) - taken) == batches.state_dict(len(whole))


def test_without_workers_the_dataset_knows_its_place(ds):
    batches, resumed = Batches(ds, 50), Batches(ds, 50)
    running = iter(loader_of(batches))
    next(running)
    resumed.load_state_dict(batches.state_dict())
    assert numbers(loader_of(resumed)) == numbers(running)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.filterwarnings("ignore:'set_vital' is deprecated")
def test_torchdatas_loader_keeps_the_state_itself(ds, workers):
    kind = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader
    batches = Batches(ds, 20)
    batches.set_epoch(4)
    loader, resumed = (loader_of(one, workers, kind=kind) for one in (batches, Batches(ds, 20)))
    running = iter(loader)
    assert len(list(islice(running, 3))) == 3
    resumed.load_state_dict(loader.state_dict())
    rest = numbers(running)
    assert (len(rest), numbers(resumed)) == (8, rest)


def test_a_state_that_would_give_other_rows_is_refused(ds):
    batches = Batches(ds, 20)
    next(iter(loader_of(batches, 2)))
    with pytest.raises(ValueError, match=r"state_dict\(taken\)"):
        batches.state_dict()
    with pytest.raises(ValueError, match="size=20"):
        Batches(ds, 10).load_state_dict(batches.state_dict(1))
    batches.load_state_dict(batches.state_dict(1))
    with pytest.raises(ValueError, match="num_workers=2"):
        next(iter(batches))


@pytest.mark.parametrize(("rows", "sizes"), [(LENGTH, [30, 30]), (2, [])])
def test_drop_last_leaves_only_full_batches(ds, rows, sizes):
    some = ds.select(rows=slice(rows))
    for rank in range(3):
        batches = Batches(some, 30, drop_last=True, rank=rank, world_size=3)
        assert [len(batch) for batch in batches] == sizes
        assert len(batches) == len(sizes)


def _rank(ds, rank, meeting, results):
    torch.distributed.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=2)
    results.put([n for batch in Batches(ds, 16) for n in batch.n.to_list()])
    torch.distributed.destroy_process_group()


def test_the_rank_comes_from_torch_distributed(ds, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    ranks = [context.Process(target=_rank, args=(ds, n, tmp_path / "m", results)) for n in (0, 1)]
    for process in ranks:
        process.start()
    first, second = (results.get(timeout=60) for _ in ranks)
    for process in ranks:
        process.join()
    assert len(first) == len(second) == len({*first, *second}) / 2 == LENGTH // 2


@pytest.mark.parametrize("workers", [0, 2])
def test_rows_are_sampled_and_padded_with_the_stored_fill_value(ds, workers):
    order = [202, 1, 1, 100, 7]
    loader = DataLoader(Rows(ds), 3, sampler=order, collate_fn=collate, num_workers=workers)
    assert [batch["x"].tolist() for batch in loader] == [
        [[202, 202], [1, -1], [1, -1]],
        [[-1, -1, -1], [7, 7, 7]],
    ]


def test_a_batch_of_rows_is_one_read(ds, monkeypatch):
    reads, read = [], View.tree
    monkeypatch.setattr(View, "tree", lambda *args: reads.append(args[1].count) or read(*args))
    assert len(list(DataLoader(Rows(ds), 100, shuffle=True, collate_fn=collate))) == 3
    assert reads == [100, 100, 3]


@pytest.mark.parametrize("key", [["n", "x"], "x", "n"])
def test_rows_that_come_one_by_one_are_collated_the_same(ds, key):
    rows = Rows(ds[key])
    one, other = (
        next(iter(DataLoader(data, 5, collate_fn=collate)))
        for data in (rows, ConcatDataset([rows]))
    )
    assert one.keys() == other.keys()
    assert all(torch.equal(one[name], other[name]) for name in one)


def test_a_tensor_is_a_row_index(ds):
    mask = torch.arange(LENGTH) % 100 == 0
    assert ds[torch.tensor(5), "n"] == 5
    assert ds[torch.tensor([5]), "n"].to_list() == [5]
    assert ds[torch.tensor([7, -1]), "n"].to_list() == [7, 202]
    assert ds[mask, "n"].to_list() == ds.read(rows=mask).n.to_list() == [0, 100, 200]
    assert ds.select(rows=torch.tensor([3, 1])).read().n.to_list() == [3, 1]
    assert ds.read(rows=list(torch.tensor([3, 1]))).n.to_list() == [3, 1]
    assert Rows(ds)[torch.tensor(2)].n == 2
    with pytest.raises(TypeError, match="rows must be"):
        ds.read(rows=torch.tensor([1.5]))


def test_tensors_are_stored_with_their_dtype(store):
    weights = torch.ones(2, 3, requires_grad=True)
    rows = [{"w": weights[:n], "h": torch.ones(n, dtype=torch.bfloat16)} for n in (1, 2)]
    for data, kind, values in [
        (weights, "2 * 3 * float32", np.ones((2, 3))),
        ([torch.ones(n, dtype=torch.int16) for n in (1, 2)], "2 * var * int16", [[1], [1, 1]]),
        (rows, "2 * {w: var * 3 * float32, h: var * float32}", rows),
    ]:
        ds = awkzarr.to_zarr(data, store, mode="w")
        assert (str(ds.type), ds.read().to_list()) == (kind, ak.from_iter(values).to_list())


@pytest.mark.parametrize("workers", [0, 2])
def test_a_state_leaves_the_same_rows_after_fields_were_added(store, workers):
    ds = awkzarr.to_zarr({"n": np.arange(300_000)}, store)
    batches = Batches(ds, 10_000)
    whole = numbers(loader_of(batches, workers))
    wider = awkzarr.add_fields(ds, {"wide": np.zeros((len(ds), 200), "u1")})
    resumed, again = (Batches(wider, 10_000, columns="n") for _ in range(2))
    assert numbers(loader_of(resumed, workers)) != whole
    resumed.load_state_dict(batches.state_dict(15))
    assert numbers(loader_of(resumed, workers)) == whole[15:]
    again.load_state_dict(resumed.state_dict(5))
    assert numbers(loader_of(again, workers)) == whole[20:]


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_an_iterator_that_takes_nothing_leaves_the_state(ds, workers, persistent):
    batches = Batches(ds, 30)
    loader = loader_of(batches, workers, persistent_workers=persistent)
    whole = numbers(loader)
    batches.load_state_dict(state := batches.state_dict(3))
    for _ in range(2):
        iter(loader)
    assert batches.state_dict(0) == state
    assert numbers(loader) == whole[3:]
    assert numbers(loader) == whole


@pytest.mark.parametrize(
    ("rows", "fill_value"),
    [
        (ak.values_astype([1.5, None, 2.5, 3.5, None, None], "f4"), -1),
        (ak.values_astype([1, None, 2, 3, None, None], "u1"), None),
        (ak.Array([True, None, False, False, None, None]), True),
        (ak.Array([None, [1.5], [2.5], []]), -1),
        (ak.Array([None, {"x": 1}, {"x": 2}, {"x": 3}]), -1),
    ],
)
def test_optional_rows_read_one_by_one_keep_their_fill_value_and_mask(rows, fill_value, store):
    data = Rows(awkzarr.to_zarr(rows, store, fill_value=fill_value))
    loaders = (DataLoader(one, 2, collate_fn=collate) for one in (data, ConcatDataset([data])))
    for expected, found in zip(*loaders, strict=True):
        assert found.keys() == expected.keys()
        assert any(name.endswith(".mask") for name in found)
        for name, tensor in expected.items():
            assert (found[name].dtype, found[name].tolist()) == (tensor.dtype, tensor.tolist())


@pytest.mark.parametrize("rows", [[1.5, None], [1.5, 2.5]])
def test_pythons_numbers_always_get_a_mask(rows):
    assert collate(rows)["values.mask"].tolist() == [row is not None for row in rows]
