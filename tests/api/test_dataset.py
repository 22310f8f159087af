import multiprocessing
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import awkward as ak
import numpy as np
import pytest
from zarr.storage import LocalStore, WrapperStore

import awkzarr
from awkzarr import StaleDatasetError
from awkzarr._core.format import json_values
from tests.support.samples import events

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


def test_attrs_are_decoded_once_and_each_read_gets_its_own(store, monkeypatch):
    attrs = {"curve": [0.5, 1.5], "nested": {"a": ([1], np.zeros(2))}}
    ds, calls = awkzarr.to_zarr(ak.Array([1], attrs=attrs), store), []
    first = ds.read().attrs
    decode = json_values.decode_attrs
    monkeypatch.setattr(
        json_values, "decode_attrs", lambda data: calls.append(data) or decode(data)
    )
    first["curve"].clear(), first["nested"]["a"][0].clear(), first["nested"]["a"][1].fill(1)
    assert repr(dict(ds.read().attrs)) == repr(attrs)
    assert not calls


WITHOUT_LONG_DOUBLES = """
import sys, numpy as np, pytest
del np.float128, np.complex256
import awkward as ak, awkzarr
ds = awkzarr.open(sys.argv[1])
assert ds.fields == ["x", "long"]
assert ds["x"].read().to_list() == ds.read(columns="x").x.to_list() == [1, 2, 3, 4]
assert "float128" in repr(ds)
for use in (ds.read, lambda: ds.read(virtual=True), lambda: ds[0], lambda: ds["long"].read()):
    with pytest.raises(awkzarr.FormatVersionError, match='"long" holds float128') as caught:
        use()
    assert not isinstance(caught.value, awkzarr.CorruptDataError)
"""


@pytest.mark.skipif(not hasattr(np, "float128"), reason="it needs one to write")
def test_a_column_that_numpy_has_no_dtype_for_spoils_no_other(store):
    awkzarr.to_zarr({"x": [1, 2, 3, 4], "long": np.arange(4, dtype=np.float128)}, store)
    assert subprocess.run([sys.executable, "-c", WITHOUT_LONG_DOUBLES, store]).returncode == 0
