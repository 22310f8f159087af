"""`items=`: which lists it cuts, what it refuses, and every way of using a cut selection."""

import pickle

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from matplotlib.figure import Figure

import awkzarr
import awkzarr.dask
from awkzarr._core.layout.forms import from_form
from awkzarr._core.read import batches
from awkzarr._core.read.item_cuts import ItemCuts
from tests.support.exact import assert_exact
from tests.support.samples import categorical, events
from tests.support.stores import Counting

ARRAY = events(600)
CUT = ak.with_field(ARRAY, ARRAY.jets[ARRAY.jets.pt > 0.5], "jets")
FLAT = {
    "Muon_pt": [[5.0, 30.0], [40.0]],
    "Muon_eta": [[0.1, 0.2], [0.3]],
    "Jet_pt": [[50.0], []],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("items") / "data.zarr"
    for rows in (ARRAY[:250], ARRAY[250:]):
        ak.to_zarr(rows, folder, mode="a", bundle=False)
    return folder


@pytest.fixture
def ds(folder):
    return awkzarr.open(folder)


@pytest.fixture
def cut(ds):
    return ds.select(items="jets.pt > 0.5")


def read(rows, store, items, **options):
    return awkzarr.to_zarr(rows, store, mode="w").read(items=items, **options).to_list()


def test_a_cut_keeps_the_stored_form(ds, folder):
    assert_exact(ak.from_zarr(folder, items="jets.pt > 0.5"), ak.to_packed(CUT))
    assert_exact(ds.read(items=[]), ds.read())


def test_the_expression_may_use_any_column_and_named_values(ds):
    items = awkzarr.expr("jets.pt > share * met and len(muons) > 0", share=0.5)
    mask = (ARRAY.jets.pt > 0.5 * ARRAY.met) & (ak.num(ARRAY.muons) > 0)
    assert (
        ds.read(columns="jets.eta", items=items).jets.eta.to_list()
        == ARRAY.jets.eta[mask].to_list()
    )
    assert ds["jets"].read(items="pt > 0.5").to_list() == CUT.jets.to_list()
    assert ds["jets", "pt"].read(items="col() > 0.5").to_list() == CUT.jets.pt.to_list()


def test_all_arguments_of_one_call_see_the_lists_before_the_cut(ds):
    found = ds.read(where="len(jets) >= 4", items=["jets.pt > 0.5", "muons.pt > min(jets.pt)"])
    chosen = ak.num(ARRAY.jets) >= 4
    rows = ARRAY[chosen]
    assert found.jets.to_list() == CUT.jets[chosen].to_list()
    assert (
        found.muons.to_list() == rows.muons[rows.muons.pt > ak.min(rows.jets.pt, axis=1)].to_list()
    )


@pytest.mark.parametrize(
    ("where", "chosen"),
    [
        ("len(jets) >= 3", ak.num(CUT.jets) >= 3),
        ("all(jets.pt > 0.5) and id < 9", CUT.id < 9),
        (lambda rows: ak.num(rows.jets) == 0, ak.num(CUT.jets) == 0),
    ],
)
def test_a_later_filter_sees_the_cut_lists(cut, where, chosen):
    assert cut.select(where=where).read().to_list() == CUT[chosen].to_list()


def test_stored_statistics_rule_out_no_row_of_cut_lists(store):
    cut = awkzarr.to_zarr({"x": [[1, 2]] * 3}, store).select(items="x > 5")
    assert len(cut.select(where="len(x) == 0")) == len(cut.select(where="all(x > 5)")) == 3


def test_a_later_cut_sees_the_cut_lists(cut):
    expected = CUT.jets[CUT.jets.pt == ak.fill_none(ak.min(CUT.jets.pt, axis=1), 0)]
    assert cut.read(items="jets.pt == min(jets.pt)").jets.to_list() == expected.to_list()


def test_every_read_gives_the_cut_lists(cut):
    rows, pt = CUT.to_list(), CUT.jets.pt.to_list()
    assert pickle.loads(pickle.dumps(cut)).read().to_list() == rows
    assert cut.read(virtual=True).to_list() == [row.to_list() for row in cut] == rows
    assert cut.to_arrow().to_pylist() == pa.table(cut).to_pylist() == rows
    assert [list(one) for one in cut.to_pandas()["jets"]] == CUT.jets.to_list()
    assert [one.tolist() for one in cut["jets", "pt"].to_numpy()] == pt
    assert cut[["jets"], "pt"].read().to_list() == CUT[["jets"], "pt"].to_list()
    assert cut[[9, 3], "jets", "pt", :1].to_list() == [pt[9][:1], pt[3][:1]]
    assert ak.num(cut["jets"]).to_list() == list(map(len, pt))
    assert cut.head(9).array.to_list() == cut.explore(page_size=9).array.to_list() == rows[:9]
    assert cut.sort("id", descending=True).read().to_list() == rows[::-1]
    assert cut.lookup([400, 7], on="id").read().to_list() == [rows[400], rows[7]]
    assert cut.select(rows=[7, 7]).duplicates("id").read().to_list() == [rows[7]]
    assert cut.select(where="id > 597").row_numbers.tolist() == [598, 599]
    assert (
        cut.select(columns=["id", "jets"]).to_xarray()["pt"].values.tolist()
        == ak.flatten(pt).to_list()
    )
    assert cut.verify().rows == 600


def test_calls_that_take_items_themselves(ds, monkeypatch):
    monkeypatch.setattr(batches, "_SHUFFLED_WINDOW_BYTES", 5000)
    items = "jets.pt > 0.5"
    order = ak.concatenate(list(ds.batches(50, shuffle=True, seed=1))).id
    found = ak.concatenate(list(ds.batches(50, items=items, shuffle=True, seed=1)))
    assert found.to_list() == CUT[order].to_list()
    padded = ds["jets", "pt"].to_numpy(items="col() > 0.5", pad=True)
    assert padded.shape == (600, ak.max(ak.num(CUT.jets)))


def test_dask_tasks_cut_their_own_rows(ds, cut):
    dask = pytest.importorskip("dask")
    options = {"where": "len(jets) > 4", "rows_per_partition": 250}
    # All are computed together, so tasks that differ only in their cut must differ in their keys.
    before, after, whole, other = dask.compute(
        awkzarr.dask.to_delayed(ds, items="jets.pt > 0.5", **options),
        awkzarr.dask.to_delayed(cut, **options),
        awkzarr.dask.to_delayed(ds, **options),
        awkzarr.dask.to_delayed(ds, items=awkzarr.expr("jets.pt > x", x=2), **options),
    )
    assert ak.concatenate(before).to_list() == CUT[ak.num(ARRAY.jets) > 4].to_list()
    assert ak.concatenate(after).to_list() == CUT[ak.num(CUT.jets) > 4].to_list()
    assert ak.concatenate(whole).to_list() == ARRAY[ak.num(ARRAY.jets) > 4].to_list()
    assert ak.sum(ak.num(ak.concatenate(other).jets)) == 0


def test_views_and_plots_show_no_stored_statistics(store):
    cut = awkzarr.to_zarr({"x": [[1, 7531], [2, 7531]]}, store).select(items="x < 5")
    for shown in (repr(cut), cut._repr_html_(), repr(cut.head()), repr(cut.describe())):
        assert "531" not in shown.replace(str(store), "")
    assert "selection of items" in repr(cut)
    x = cut.describe()["x"]
    assert (x.count, x.max, x.lists[0].mean) == (2, 2, 1)
    values, edges, _ = cut.plot("x", ax=Figure().subplots()).patches[0].get_data()
    assert (values.sum(), edges[-1] < 5) == (2, True)
    values, edges, _ = cut.plot("x", lengths=True, ax=Figure().subplots()).patches[0].get_data()
    assert values[np.searchsorted(edges, 1) - 1] == 2
    line = cut.plot(y="x", rows=[1], ax=Figure().subplots()).lines[0]
    assert line.get_ydata().tolist() == [2]


@pytest.mark.parametrize("pack", [True, False])
def test_a_copy_holds_nothing_of_the_items_that_were_cut(store, pack):
    names = categorical([0, 1, 0], ["public", "secret"])
    people = ak.zip({"name": names, "note": ["a", "secret", "b"], "ok": [True, False, True]})
    cut = awkzarr.to_zarr({"people": ak.unflatten(people, [2, 1])}, store).select(items="people.ok")
    copy = awkzarr.to_zarr(cut, store.with_name("copy"), pack=pack)
    assert copy.read().people.note.to_list() == [["a"], ["b"]]
    whole = awkzarr.open(store).read()
    in_memory = ItemCuts("people.ok", from_form(whole.layout.form), (), "rows").applied(whole)
    for array in (copy.read(), cut.read(), ak.materialize(cut.read(virtual=True)), in_memory):
        assert not any(b"secret" in one.tobytes() for one in ak.to_buffers(array)[2].values())


def test_a_cut_selection_is_data_for_a_change_but_never_its_rows(store):
    ds = awkzarr.to_zarr({"id": [1, 2], "x": [[1, 9], [2]]}, store)
    cut = ds.select(items="x < 5")
    for change in (
        lambda: awkzarr.delete_rows(ds, rows=cut),
        lambda: awkzarr.update_rows(ds, {"id": 0}, rows=cut.select(where="id == 1")),
        lambda: ds.read(rows=cut),
        lambda: ds[cut],
        lambda: ds.select(items="x > 0").read(rows=cut),
    ):
        with pytest.raises(ValueError, match=r"pass its \.row_numbers"):
            change()
    with pytest.raises(awkzarr.AwkzarrError, match="only a whole"):
        awkzarr.delete_rows(cut, where="id == 1")
    with pytest.raises(awkzarr.AwkzarrError, match="one version"):
        cut.latest()
    assert awkzarr.open(store).version == 0
    assert cut.read(rows=cut.select(where="id == 1")).x.to_list() == [[1]]
    assert awkzarr.update_rows(ds, cut, on="id").read().x.to_list() == [[1], [2]]


def test_patched_fields_and_several_stores_are_cut(store):
    ds = awkzarr.to_zarr([{"m": [{"a": 1, "b": 2}, {"a": 3, "b": 4}]}] * 2, store)
    awkzarr.update_rows(ds, {"m.a": awkzarr.expr("4 - m.a")}, rows=[1])
    assert ak.from_zarr([store, store], items="m.a > 2").m.b.to_list() == [[4], [2]] * 2


def test_lists_that_grew_by_appended_groups_are_cut_and_exploded(store):
    days = [
        pd.DataFrame({"id": ids, "t": t})
        for ids, t in (([1, 2, 1], [5, 1, 2]), ([2, 1, 3], [7, 3, 0]))
    ]
    for day in days:
        ds = awkzarr.append_grouped(store, day, by="id", into="obs", order_by="t")
    table = pd.concat(days).sort_values(["id", "t"], ignore_index=True)
    pd.testing.assert_frame_equal(ds.to_pandas(explode="obs"), table)
    cut = ds.select(items="obs.t > 2")
    pd.testing.assert_frame_equal(
        cut.to_pandas(explode="obs"), table[table.t > 2].reset_index(drop=True)
    )
    assert cut.read(virtual=True).obs.t.to_list() == [[3, 5], [7], []]


def test_a_read_that_has_no_cut_list_fetches_nothing_for_the_cut(folder):
    def requests(**options):
        counting = Counting(folder)
        awkzarr.open(counting).read(**options)
        return sorted(counting.reads)

    assert requests(columns="met", items="jets.pt > 0.5") == requests(columns="met")


@pytest.mark.parametrize(
    ("rows", "items", "expected"),
    [
        ([[1, None], None], "x is not None", [[1], None]),
        ([[1, None], None], "not x > 5", [[1], None]),
        ([["a", "mu"], []], "len(x) > 1", [["mu"], []]),
        ([[{"s": "a"}, {"s": "emu"}]], '"mu" in x.s', [[{"s": "emu"}]]),
        ([[[1, 7], []]], "len(x) > 0", [[[1, 7]]]),
        ([[[1, 7], [2]]], "x > 5", [[[7], []]]),
        ([[[1, 7], [2]]], "any(x > 5)", [[[1, 7]]]),
        ([[[1, 7], [2]]], "x[0] > 1", None),
        ([[3, 1, 2]], ["x > x[1]", "x < max(x)"], [[2]]),
        ([[1, "a", 7]], "x > 5", [[7]]),
        ([[], []], "x > 5", [[], []]),
    ],
)
def test_which_items_an_expression_is_about(store, rows, items, expected):
    if expected is None:
        with pytest.raises(awkzarr.FilterError, match="Leave out the index"):
            read({"x": rows}, store, items)
    else:
        assert [row["x"] for row in read({"x": rows}, store, items)] == expected


def test_regular_lists_come_to_vary_in_length(store):
    ds = awkzarr.to_zarr(np.arange(8).reshape(2, 2, 2), store)
    inner, outer = (ds.select(items=one) for one in ("col() > 2", "sum(col()) > 2"))
    assert (str(inner.type), str(outer.type)) == ("2 * 2 * var * int64", "2 * var * 2 * int64")
    assert inner.read().to_list() == [[[], [3]], [[4, 5], [6, 7]]]
    assert len(inner.select(where="len(col()) == 2")) == 2
    assert len(outer.select(where="len(col()) == 1")) == 1
    assert outer.read().to_list() == [[[2, 3]], [[4, 5], [6, 7]]]


def test_a_stored_record_and_a_map_are_cut(store):
    assert read(ak.Record({"x": [1, 7]}), store, "x > 5") == {"x": [7]}
    table = pa.table({"m": pa.array([[("a", 1), ("b", 2)]], pa.map_(pa.string(), pa.int8()))})
    cut = awkzarr.to_zarr(table, store, mode="w").select(items="m.value > 1")
    assert cut.to_arrow().to_pylist() == [{"m": [("b", 2)]}]


@pytest.mark.parametrize(
    ("rows", "items", "key", "last_row"),
    [
        (FLAT, "Muon_pt < 20", "Muon_*", {"Muon_pt": [], "Muon_eta": []}),
        ([{"m": {"t": [1, 2], "v": [3, 4]}}], "m.t > 1", "m.*", {"m": {"t": [2], "v": [4]}}),
        ([{"t": [1, 2], "v": None}, {"t": [1], "v": [4]}], "t > 1", "{t,v}", {"t": [], "v": []}),
        ([{"t": [1, 2], "v": [3, 4]}], ["t > 1", "v > 9"], "{t,v}", {"t": [2], "v": [4]}),
        ([{"m": [{"pt": 1}], "w": [2]}], "m.pt > 1", "{m,w}", {"m": [], "w": []}),
        ([{"t": [], "v": []}] * 300 + [{"t": [1], "v": [3]}], "t > 1", "{t,v}", {"t": [], "v": []}),
    ],
)
def test_a_cut_that_would_misalign_lists_is_refused_with_the_way_out(
    store, rows, items, key, last_row
):
    with pytest.raises(awkzarr.FilterError, match="no longer line up") as caught:
        read(rows, store, items)
    assert f"items={{{key!r}: ...}}" in str(caught.value)
    first = items if isinstance(items, str) else items[0]
    assert read(rows, store, {key: first}, columns=key)[-1] == last_row


def test_parallel_lists_are_cut_as_the_user_says(store):
    together = {"Muon_pt": [[30.0], [40.0]], "Muon_eta": [[0.2], [0.3]], "Jet_pt": [[50.0], []]}
    expected = ak.Array(together).to_list()
    assert read(FLAT, store, {"Muon_*": "Muon_pt > 20"}) == expected
    assert read(FLAT, store, "Muon_pt > 20 and Muon_eta < 1") == expected
    alone = ak.Array(together | {"Muon_eta": FLAT["Muon_eta"]})
    assert read(FLAT, store, {"Muon_pt": "Muon_pt > 20"}) == alone.to_list()
    assert read(FLAT, store, "Muon_pt > 20", columns="!Muon_eta")[0]["Muon_pt"] == [30.0]
    with pytest.raises(awkzarr.FilterError, match="no longer line up"):
        read(FLAT, store, "Muon_pt > 20", columns="Muon_eta")
    with pytest.raises(awkzarr.FilterError, match=r'2 boolean\(s\) where "Jet_pt" has 1 item'):
        read(FLAT, store, {"*": "Muon_pt > 20"})


def test_a_parallel_list_has_no_items_where_the_judged_list_is_none(store):
    rows = [{"t": None, "v": [1]}, {"t": [1, 2], "v": None}]
    assert read(rows, store, {"*": "t > 1"}) == [{"t": None, "v": []}, {"t": [2], "v": None}]


def test_two_lists_of_records_are_never_parallel(store):
    rows = [{"jets": [{"pt": 1}], "muons": [{"pt": 2}]}]
    assert read(rows, store, "jets.pt > 1") == [{"jets": [], "muons": [{"pt": 2}]}]


@pytest.mark.parametrize(
    ("items", "error", "message"),
    [
        ("met > 0.5", awkzarr.FilterError, "one for each row. To choose rows, pass it as where="),
        ("any(jets.pt > 0.5)", awkzarr.FilterError, "pass it as where="),
        ("jets.pt", awkzarr.FilterError, "gives list of float32"),
        ("jets.ptt > 1", awkzarr.FilterError, 'Did you mean "jets.pt"'),
        ({"met": "jets.pt > 1"}, awkzarr.FilterError, "has no such lists"),
        ({"jts": "jets.pt > 1"}, KeyError, 'Did you mean "jets"'),
        (lambda rows: rows.jets.pt > 1, TypeError, "not a function"),
        (ARRAY.jets.pt > 1, TypeError, "must be an expression"),
    ],
)
def test_refusals_come_before_any_read(ds, items, error, message):
    with pytest.raises(error, match=message):
        ds.select(items=items)


@pytest.mark.parametrize(
    ("rows", "items", "message"),
    [
        ({"x": categorical([0, 0], [[1, 2]])}, "x > 1", "part of a type: category"),
        ({"x": awkzarr.from_ndarrays([np.ones(2), np.ones((1, 2))])}, "x.data > 1", "ndarray"),
        ({"x": [7, [1, 9]]}, "x > 5", "differ in their depth"),
        (
            pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 2, 2)))}),
            "x > 1",
            "part of a type",
        ),
    ],
)
def test_lists_that_cannot_lose_items(store, rows, items, message):
    with pytest.raises(awkzarr.FilterError, match=message):
        read(rows, store, items)


def test_rows_paired_by_a_stored_index(store):
    frame = pd.DataFrame({"x": [[1, 9], [2]]}, pd.Index(["a", "b"], name="site"))
    cut = awkzarr.to_zarr(frame, store).select(items="x < 5")
    assert cut.read(rows=pd.Series([False, True], ["b", "a"]).rename_axis("site")).x.to_list() == [
        [1]
    ]
