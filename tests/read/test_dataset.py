import multiprocessing
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import awkward as ak
import numpy as np
import pytest
from zarr.storage import LocalStore, WrapperStore

import awkzarr
from awkzarr import StaleDatasetError
from tests.samples import events

ARRAY = events(50_000)


def _reads_right(ds, seed):
    rows = np.random.default_rng(seed).integers(0, len(ARRAY), 200)
    return ds[rows].to_list() == ARRAY[rows].to_list() and ak.array_equal(ds.read(), ARRAY)


def test_a_dataset_pickles_small_even_after_reading(store):
    ds = ak.to_zarr(ARRAY, store)
    assert _reads_right(ds, 0)
    assert len(pickle.dumps(ds)) < 1500
    assert _reads_right(pickle.loads(pickle.dumps(ds)), 1)
    for key in (("jets", "pt"), (["jets", "muons"], "pt")):
        assert pickle.loads(pickle.dumps(ds[key]))[3].to_list() == ARRAY[key][3].to_list()


def test_threads_share_a_dataset(store):
    ds = ak.to_zarr(ARRAY, store)
    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(lambda seed: _reads_right(ds, seed), range(12)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("kind", ["folder", "zip", "zarr store"])
def test_forked_workers_share_a_dataset_and_exit_cleanly(kind, tmp_path):
    stores = {"folder": tmp_path / "x", "zip": tmp_path / "x.zip"}
    ds = ak.to_zarr(ARRAY, stores.get(kind) or WrapperStore(LocalStore(tmp_path)))
    assert _reads_right(ds, 0)

    def work(seed):
        raise SystemExit(not _reads_right(ds, seed))

    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=work, args=(seed,), daemon=True) for seed in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(120)
    assert [worker.exitcode for worker in workers] == [0] * 4


def test_it_iterates_and_converts_but_does_not_calculate(store):
    ds = ak.to_zarr(np.arange(5000), store)
    assert list(ds) == np.asarray(ds).tolist() == list(range(5000))
    for operation in (lambda: ds == 1, lambda: 2 * ds, lambda: -ds, lambda: np.sqrt(ds)):
        with pytest.raises(TypeError, match=r"call \.read\(\)"):
            operation()


def test_a_snapshot_is_kept_while_others_append_and_compact(store):
    ak.to_zarr([1], store)
    ds = ak.to_zarr([2], store, mode="a")
    ak.to_zarr([3.5], store, mode="a")
    awkzarr.compact(store)
    assert (str(ds.type), ds.read().to_list()) == ("2 * int64", [1, 2])


@pytest.mark.parametrize("has_read", [False, True])
@pytest.mark.parametrize(
    "replace",
    [
        lambda store: ak.to_zarr([5, 6, 7, 8], store, mode="w"),
        lambda store: awkzarr.vacuum(awkzarr.compact(store)),
        lambda store: shutil.rmtree(store) or ak.to_zarr([5, 6, 7, 8], store),
        shutil.rmtree,
    ],
)
def test_replaced_data_is_stale_and_not_damaged(replace, has_read, store):
    ak.to_zarr([1, 2], store)
    ds = ak.to_zarr([3, 4], store, mode="a")
    if has_read:
        ds.read()
    replace(store)
    for use in (ds.read, ds.verify, lambda: ds.read(virtual=True).to_list()):
        with pytest.raises(StaleDatasetError, match="Open it again"):
            use()
