import pickle
import re

import awkward as ak
import numpy as np
import pytest

import awkzarr
from awkzarr.dask import from_zarr, to_zarr
from tests.dask import support
from tests.dask.support import Counting, events
from tests.support.exact import assert_exact
from tests.support.paths import ROOT

dak = pytest.importorskip("dask_awkward")
dask = pytest.importorskip("dask")


@pytest.fixture(autouse=True)
def a_failed_projection_is_an_error():
    with dask.config.set({"awkward.optimization.on-fail": "raise"}):
        yield


@pytest.fixture
def counting(store):
    ak.to_zarr(events()[:25], store, bundle=False)
    ak.to_zarr(events()[25:], store, mode="a")
    return Counting.at(store)


@pytest.fixture
def lazy(counting):
    return from_zarr(counting, rows_per_partition=11)


def pickling_every_result(graph, keys, **options):
    """A scheduler that treats each task's result as if it moved to another worker."""

    def move(key, result, graph, state, worker):
        state["cache"][key] = pickle.loads(pickle.dumps(result, protocol=5))

    return dask.local.get_sync(graph, keys, callbacks=[(None, None, None, move, None)])


def test_the_type_and_divisions_are_known_without_reading(lazy, counting):
    assert lazy.divisions == (0, 11, 22, 33, 40)
    assert len(lazy) == 40
    assert lazy.form == events().layout.form
    assert counting.buffers == set()
    assert lazy.compute().to_list() == events().to_list()
    assert_exact(lazy.partitions[2].compute(), events()[22:33])


def test_a_cut_inside_lists_reads_only_its_own_columns_and_those_that_are_used(counting):
    cut, muons = from_zarr(counting, items="muons.pt > 20", rows_per_partition=11), events().muons
    assert cut.divisions == (0, 11, 22, 33, 40)
    counting.buffers.clear()
    found = cut.muons.eta.compute(scheduler=pickling_every_result)
    assert found.to_list() == muons[muons.pt > 20].eta.to_list()
    assert counting.buffers == {MUONS, PT, ETA}
    lengths = dask.compute(ak.num(cut.muons), ak.num(from_zarr(counting).muons))
    assert [ak.sum(one) for one in lengths] == [ak.sum(muons.pt > 20), ak.count(muons.pt)]


def test_no_rows_make_a_typed_collection(store):
    ak.to_zarr(events()[:0], store)
    assert from_zarr(store).muons.pt.compute().type == events()[:0].muons.pt.type


MUONS, PT, ETA = "muons-offsets", "muons.pt-data", "muons.eta-data"
USES = {
    "count": (lambda e: ak.num(e.muons), {MUONS}),
    "nested count": (lambda e: ak.num(e.muons.hits, axis=2), {MUONS, "muons.hits-offsets"}),
    "column": (lambda e: e.muons.pt, {MUONS, PT}),
    "shape alone": (lambda e: ak.zeros_like(e.muons.pt), {MUONS}),
    "missing": (lambda e: ak.is_none(e.met), {"met-index"}),
    "row filter": (lambda e: e[ak.num(e.muons) > 1].n, {MUONS, "n-data"}),
    "item filter": (lambda e: e.muons[e.muons.pt > 20].eta, {MUONS, PT, ETA}),
    "sort": (lambda e: e.muons[ak.argsort(-e.muons.pt)].eta, {MUONS, PT, ETA}),
    "pairs": (lambda e: ak.combinations(e.muons, 2)["1"].pt, {MUONS, PT}),
    "first": (lambda e: ak.firsts(e.muons).eta, {MUONS, ETA}),
    "row slice": (lambda e: e[5:37].muons.pt, {MUONS, PT}),
    "row steps": (lambda e: e[2:30:3].n, {"n-data"}),
    "new field": (lambda e: ak.with_field(e, e.n * 2, "twice").twice, {"n-data"}),
    "dotted name": (lambda e: e["a.b"], {"a.b-offsets", "a.b-data"}),
    "its namesake": (lambda e: e.a.b, {"a.b-data"}),
}


@pytest.mark.parametrize("scheduler", ["sync", pickling_every_result])
@pytest.mark.parametrize("use", USES)
def test_only_the_buffers_that_are_used_are_read(lazy, counting, use, scheduler):
    function, buffers = USES[use]
    assert function(lazy).compute(scheduler=scheduler).to_list() == function(events()).to_list()
    assert counting.buffers == buffers


def every_node():
    n, index = np.arange(12), ak.index.Index64
    leaf = ak.contents.NumpyArray(n * 1.5)
    bits = ak.index.IndexU8(np.array([0b10110101, 0b0110], np.uint8))
    return ak.Array(
        {
            "n": n,
            "grid": ak.contents.NumpyArray(np.arange(72).reshape(12, 3, 2)),
            "regular": ak.to_regular(ak.Array([[{"x": i, "y": [i]}] * 2 for i in n])),
            "starts": ak.contents.ListArray(index(n[::-1] // 2), index(n[::-1]), leaf),
            "bits": ak.contents.BitMaskedArray(bits, leaf, True, 12, True),
            "bytes": ak.mask(ak.Array([[i] * i for i in n]), n % 2 == 0),
            "unmasked": ak.contents.UnmaskedArray(leaf),
            "indexed": ak.contents.IndexedArray(index(n // 3), leaf),
            "union": [{"x": int(i)} if i % 2 else "text" for i in n],
            "tuple": [(int(i), [None, "s"]) for i in n],
            "unknown": [[]] * 12,
            "nothing": [{}] * 12,
        }
    )


@pytest.mark.parametrize("field", every_node().fields)
def test_each_kind_of_node_is_read_while_the_others_are_not(store, field):
    array = every_node()
    ak.to_zarr(array, store)
    column = from_zarr(store, rows_per_partition=5)[1:11][field]
    assert column.compute(scheduler=pickling_every_result).to_list() == array[1:11][field].to_list()


def test_a_narrowed_dataset_is_projected_too(counting):
    muons = from_zarr(awkzarr.open(counting)["muons"], columns=["pt", "eta"])
    assert muons.fields == ["pt", "eta"]
    assert muons.eta.compute().to_list() == events().muons.eta.to_list()
    assert counting.buffers == {MUONS, ETA}


def test_a_function_still_sees_the_fields_that_are_not_read(lazy):
    scaled = lazy.map_partitions(lambda rows: rows.n * len(rows.muons.fields))
    assert scaled.compute().to_list() == list(range(0, 120, 3))


def test_a_use_that_the_dry_run_misses_is_an_error_and_not_a_value(lazy):
    def hiding(rows):
        return rows.n * 1.0 if ak.backend(rows) == "typetracer" else ak.sum(rows.muons.pt, axis=1)

    sums = lazy.map_partitions(hiding)
    with pytest.raises(AttributeError, match=r"muons-offsets.*excluded"):
        sums.compute()
    with dask.config.set({"awkward.optimization.enabled": False}):
        assert sums.compute().to_list() == ak.sum(events().muons.pt, axis=1).to_list()


def test_the_reported_columns_serve_for_a_manual_projection(lazy, counting):
    from dask_awkward.manual import optimize_columns

    chosen = lazy[lazy.n > 3].muons.pt
    columns = dak.report_necessary_columns(chosen)
    assert list(columns.values()) == [{"n", "muons.pt"}]
    assert optimize_columns(chosen, columns).compute().to_list() == events()[4:].muons.pt.to_list()
    assert counting.buffers == {"n-data", MUONS, PT}


def test_the_name_changes_only_with_the_data(store):
    ak.to_zarr([[1], [2]], store)
    before = from_zarr(store)
    assert from_zarr(store).name == before.name != from_zarr(store, rows_per_partition=1).name
    assert (before + 1).compute().to_list() == [[2], [3]]
    ak.to_zarr([[5], [6]], store, mode="w")
    assert (from_zarr(store) + 1).compute().to_list() == [[6], [7]]


class Points(ak.Array):
    @property
    def twice(self):
        return self.x * 2


def test_attrs_named_axes_and_behavior_are_kept(store, tmp_path):
    points = ak.Array([[{"x": 1, "y": 5}], [], [{"x": 2, "y": 6}]], with_name="p", attrs={"run": 7})
    ak.to_zarr(ak.with_named_axis(points, ("event", "hit")), store)
    lazy = from_zarr(store, rows_per_partition=2, behavior={("*", "p"): Points}, attrs={"b": 1})
    assert (lazy.attrs["run"], lazy.attrs["b"]) == (7, 1)
    assert lazy.twice.compute().to_list() == [[2], [], [4]]
    copy = to_zarr(lazy[["x"]], tmp_path / "copy.zarr").read()
    assert (copy.attrs["run"], copy.attrs["b"]) == (7, 1)
    assert copy.named_axis == {"event": 0, "hit": 1}


def test_a_write_reads_only_what_it_needs(lazy, counting, tmp_path):
    written = to_zarr(lazy[lazy.n > 14].muons[["eta"]], tmp_path / "out.zarr")
    assert written.read().to_list() == events()[15:].muons[["eta"]].to_list()
    assert counting.buffers == {"n-data", MUONS, ETA}


def test_categories_are_copied_exactly(store, tmp_path):
    index, names = ak.index.Index32(np.array([1, 0, 1, 1], "i4")), ak.to_layout(["a", "b", "spare"])
    kind = ak.contents.IndexedArray(index, names, parameters={"__array__": "categorical"})
    ak.to_zarr({"kind": kind, "n": [1, 2, 3, 4]}, store)
    copy = to_zarr(from_zarr(store, rows_per_partition=3).kind, tmp_path / "copy.zarr").read()
    assert_exact(copy, ak.Array(kind))
    assert copy.layout.content.to_list() == ["a", "b", "spare"]


def test_deferred_writes_share_a_read_with_what_they_are_computed_with(lazy, counting, tmp_path):
    rows = lazy[3:]
    first = to_zarr(rows.n, tmp_path / "n.zarr", mode="a", compute=False)
    second = to_zarr(rows.muons.pt, tmp_path / "pt.zarr", compute=False)
    assert not (tmp_path / "n.zarr").exists()
    n, pt, total = dask.compute(first, second, ak.sum(rows.muons.eta))
    assert pt.read().to_list() == events()[3:].muons.pt.to_list()
    assert total == ak.sum(events()[3:].muons.eta)
    assert counting.buffers == {"n-data", MUONS, PT, ETA}
    assert n.read().to_list() == first.compute().read().to_list() == list(range(3, 40))


def test_any_collection_can_be_appended_twice(store):
    collection = dak.from_awkward(events(), npartitions=3)
    to_zarr(collection, store)
    assert to_zarr(collection, store, mode="a").read().to_list() == events().to_list() * 2


def test_a_scalar_is_refused(lazy, tmp_path):
    with pytest.raises(TypeError, match="Scalar"):
        to_zarr(ak.sum(lazy.n), tmp_path / "sum.zarr")


@pytest.mark.heavy
def test_the_manual_runs(tmp_path, monkeypatch):
    page = (ROOT / "docs/dask.md").read_text()
    monkeypatch.chdir(tmp_path)
    with support.cluster(tmp_path / "workers") as client:
        names = {"client": client}
        for block in re.findall(r"^```(?:py|python)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
            exec(block, names)
    assert ak.from_zarr("events.zarr").n.to_list() == names["counts"].to_list()
    assert names["counts"].to_list() == ak.num(names["events"].muons).to_list()
    assert ak.from_zarr("busy.zarr").to_list() == ak.from_zarr("selected.zarr").to_list()


@pytest.mark.heavy
def test_a_dataset_four_times_a_workers_memory_is_filtered_though_a_worker_dies(store, tmp_path):
    batches, result = support.write_large(store), tmp_path / "selected.zarr"
    lazy = from_zarr(store, rows_per_partition=support.LARGE_PARTITION_ROWS)
    chosen = lazy.map_partitions(support.selected_by_a_doomed_worker, tmp_path)
    with support.cluster(tmp_path / "workers", memory_limit=support.MEMORY_LIMIT):
        to_zarr(chosen, result, compression="fast")
        # Slices are not fused with reads, so partitions with unread buffers move between workers.
        muons = ak.sum(ak.num(lazy[13:1_300_013].muons)).compute()
    assert muons == 100_000 * sum(range(13))
    support.assert_one_worker_was_replaced(tmp_path, result, lazy.npartitions)
    support.assert_large_selection(result, batches)


def test_a_filter_and_a_selection_keep_the_projection(counting):
    order = np.arange(40)[::-1]
    ds = awkzarr.open(counting).select(rows=order)
    lazy = from_zarr(ds, where="len(muons) > 1", rows_per_partition=11)
    assert not lazy.known_divisions
    expected = events()[order][ak.num(events().muons[order]) > 1].muons.pt
    assert lazy.muons.pt.compute().to_list() == expected.to_list()
    assert counting.buffers == {"muons-offsets", "muons.pt-data"}


def test_projection_reads_lists_that_became_ndarray_records(store):
    for shape in (2, 5), (1, 7):
        ak.to_zarr({"crop": awkzarr.from_ndarrays([np.ones(shape)])}, store, mode="a")
    lazy = from_zarr(store)
    assert lazy.crop["shape"].compute().to_list() == [[2, 5], [1, 7]]
    assert dak.sum(lazy.crop["data"], axis=1).compute().to_list() == [10, 7]
