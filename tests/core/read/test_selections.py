"""`Dataset.select`, and all that can be done with its result."""

import pickle
import tracemalloc

import awkward as ak
import numpy as np
import pytest
from matplotlib.figure import Figure

import awkzarr
import awkzarr.dask
from awkzarr._api.inputs import as_batches
from tests.support.exact import assert_exact
from tests.support.samples import events, every_node
from tests.support.stores import Counting, part_folders

ARRAY = events(600)
ORDER = np.random.default_rng(0).integers(0, 600, 300)
CHOSEN = ARRAY[ORDER][ARRAY.met[ORDER] > 0.5][["id", "muons"]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("selections") / "data.zarr"
    for first in (0, 250):
        ak.to_zarr(
            ARRAY[first : 250 + first * 2], folder, mode="a", fill_value={"id": -1}, bundle=False
        )
    return folder


@pytest.fixture
def ds(folder):
    return awkzarr.open(folder)


@pytest.fixture
def some(ds):
    return ds.select(columns=["id", "muons"], rows=ORDER, where="met > 0.5")


def test_it_reads_as_the_same_selection_in_memory(some):
    assert (len(some), some.fields) == (len(CHOSEN), ["id", "muons"])
    assert some.read().to_list() == some.read(virtual=True).to_list() == CHOSEN.to_list()
    assert some[-1].to_list() == CHOSEN[-1].to_list()
    assert some[[5, 1], "muons", "pt", :1].to_list() == CHOSEN[[5, 1], "muons", "pt", :1].to_list()
    assert some[["muons"], "pt"].read().to_list() == CHOSEN[["muons"], "pt"].to_list()
    assert ak.concatenate(list(some.batches(7))).to_list() == CHOSEN.to_list()
    assert some["id"].to_numpy().tolist() == CHOSEN.id.to_list()
    assert some.head(3).array.to_list() == CHOSEN[:3].to_list()
    assert some.explore(start=-2).array.to_list() == CHOSEN[-2:].to_list()
    partitions = awkzarr.dask.to_delayed(some, rows_per_partition=50)
    assert [row for one in partitions for row in one.compute().to_list()] == CHOSEN.to_list()


def test_selections_compose_and_pickle(some):
    fewer = some.select(rows=slice(None, None, -2), where=lambda e: e.id % 3 == 0)
    expected = CHOSEN[::-2][CHOSEN.id[::-2] % 3 == 0]
    assert pickle.loads(pickle.dumps(fewer)).read().to_list() == expected.to_list()
    with pytest.raises(awkzarr.FilterError, match='no column "met"'):
        some.select(where="met > 0")


def test_selecting_columns_and_rows_reads_nothing(folder):
    ds = awkzarr.open(counting := Counting(folder))
    counting.reset()
    assert len(ds.select(columns="met", rows=slice(5, 90)).select(rows=[3, 3])) == 2
    assert not counting.reads


def test_its_view_never_has_the_statistics_of_other_rows(ds):
    some = ds.select(where="10 <= id < 20")
    assert "599" in repr(ds)
    assert "599" not in repr(some) + some._repr_html_()
    assert "10 rows" in repr(some)
    found = some.describe()
    assert (found["id"].min, found["id"].max, found.stored_bytes) == (10, 19, None)
    assert found["muons.pt"].count == ak.count(ARRAY.muons.pt[10:20])
    assert ds.select(where="id < 0").describe()["id"].count == 0
    counts, edges, _ = some.plot("id", ax=Figure().subplots()).patches[0].get_data()
    assert (counts.tolist(), edges[0]) == ([1] * 10, 9.5)
    lengths = some.plot("muons", lengths=True, ax=Figure().subplots()).patches[0].get_data()
    assert lengths.values.sum() == 10


@pytest.mark.parametrize("name", every_node())
def test_it_is_described_as_a_copy_of_it_would_be(name, tmp_path):
    some = ak.to_zarr({"x": every_node()[name]}, tmp_path / "a").select(rows=[3, 0, 0])
    found, expected = (
        [column | {"stored_bytes": 0, "memory_bytes": 0} for column in one.to_dict()["columns"]]
        for one in (some.describe(), ak.to_zarr(some, tmp_path / "b").describe())
    )
    assert found == expected


def test_it_cannot_be_changed(ds):
    with pytest.raises(awkzarr.AwkzarrError, match="only a whole"):
        awkzarr.add_fields(ds.select(rows=slice(None, None, -1)), {"new": np.arange(600)})


@pytest.mark.parametrize("stretch_bytes", [1000, 1 << 30])
def test_a_copy_has_its_form_values_and_fill_values(some, store, monkeypatch, stretch_bytes):
    monkeypatch.setattr("awkzarr._adapters.inputs.BATCH_BYTES", stretch_bytes)
    copy = ak.to_zarr(some, store)
    assert_exact(copy.read(), some.read())
    assert dict(copy.fill_values) == {("id",): -1}
    assert len(part_folders(store)) == 1
    assert_exact(ak.to_zarr(copy.select(rows=[]), store, mode="w").read(), some.read(rows=[]))


def test_a_dataset_can_be_replaced_by_a_selection_of_itself(store, monkeypatch):
    monkeypatch.setattr("awkzarr._adapters.inputs.BATCH_BYTES", 1000)
    kept = ak.to_zarr(ARRAY, store).select(where="id % 2 == 0")
    assert ak.to_zarr(kept, store, mode="w").read().to_list() == ARRAY[::2].to_list()


def test_a_writer_takes_all_of_a_dataset_or_none(tmp_path, monkeypatch):
    monkeypatch.setattr("awkzarr._adapters.inputs.BATCH_BYTES", 1000)
    inexact = ak.to_zarr(np.append(np.arange(500), 2**53 + 1), tmp_path / "a")
    with awkzarr.Writer(tmp_path / "b", part_bytes=4000) as writer:
        writer.write([0.5])
        with pytest.raises(awkzarr.TypeMismatchError):
            writer.write(inexact)
        writer.write(inexact.select(rows=slice(300)))
    assert writer.dataset.read().to_list() == [0.5, *range(300)]
    assert len(list((tmp_path / "b").glob("parts/*Z-*"))) == len(part_folders(tmp_path / "b"))


@pytest.mark.parametrize(
    "use",
    [
        lambda ds: sum(len(batch) for batch in ds.batches(1, start=len(ds) - 100)),
        lambda ds: sum(len(batch) for batch in ds.batches(2, shuffle=True, seed=0, shard=(0, 8))),
        lambda ds: ds.select(where="sum(col()) > 0"),
    ],
)
def test_a_few_large_rows_among_many_do_not_come_all_at_once(store, monkeypatch, use):
    for name in ("batches._WINDOW", "batches._SHUFFLED_WINDOW", "selecting.EXPRESSION"):
        monkeypatch.setattr(f"awkzarr._core.read.{name}_BYTES", 1 << 19)
    counts = np.append(np.ones(4000, int), np.full(100, 30_000))
    ds = ak.to_zarr(ak.unflatten(np.ones(counts.sum()), counts), store, compression=None)
    # The statistics now put the size of a row at a tenth of the true average.
    monkeypatch.setattr("awkzarr._core.read.view.nbytes", lambda *_, **__: 100_000)
    tracemalloc.start()
    try:
        assert use(ds)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < counts.sum() * 8 / 3


def test_a_column_pattern_can_leave_out(ds):
    def paths(columns):
        return ds.select(columns=columns).form.columns()

    assert paths(["!jets", "!m*"]) == ["id"]
    assert paths(["muons", "id", "!*.eta"]) == ["id", "muons.pt"]
    with pytest.raises(KeyError, match='no column "jet"'):
        paths("!jet")


def test_a_field_whose_name_starts_with_the_mark_comes_first(store):
    assert ak.to_zarr({"!a": [1], "a": [2], "b": [3]}, store).select(columns="!a").fields == ["!a"]


def test_a_dotted_index_gets_a_hint_that_works(ds):
    with pytest.raises(KeyError, match=r'Did you mean ds\["muons", "pt"\]\?'):
        ds["muons.pt"]


def test_a_behavior_given_at_opening_goes_with_every_array(folder):
    class Momenta(ak.Array):
        def double(self):
            return 2 * self.pt

    ds = awkzarr.open(folder, behavior={("*", "Momentum"): Momenta})
    some = ds.select(where=lambda e: ak.sum(e.muons.double(), axis=1) > 1)["muons"]
    found = [some.read(behavior={"other": 1}), some[:3], next(some.batches(3))]
    assert [type(one) for one in found] == [Momenta] * 3


def test_awkward_takes_a_dataset_for_its_array(folder, tmp_path):
    ds = awkzarr.open(counting := Counting(folder))
    assert_exact(ak.num(ds["muons"]), ak.num(ds["muons"].read(virtual=True)))
    assert counting.arrays == {"muons-offsets"}
    ds = awkzarr.open(folder)
    ak.to_parquet(ds, tmp_path / "data.parquet")
    assert ak.from_parquet(tmp_path / "data.parquet").type == ds.type
    assert_exact(ak.Array(ds), ds.read())
    assert ak.concatenate([ds["id"], [7]]).to_list() == [*range(600), 7]
    assert ak.zip({"a": ds["id"]}).a.to_list() == [*range(600)]
    assert ak.sum(array=ds["id"]) == sum(range(600))


def test_a_large_row_that_repeats_is_copied_in_bounded_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("awkzarr._adapters.inputs.BATCH_BYTES", 300_000)
    ds = ak.to_zarr(ak.unflatten(np.zeros(10**5, "u1"), [10**5] + [0] * 1000), tmp_path / "a")
    lengths = [batch.tree.length for batch in as_batches(ds.select(rows=[0] * 60))]
    assert (sum(lengths), max(lengths)) == (60, 4)
