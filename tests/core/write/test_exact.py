import awkward as ak
import numpy as np
import pytest
from awkward import contents as c

import awkzarr
from tests.support.exact import assert_exact, assert_same_buffers, plain
from tests.support.samples import categorical, events, every_node, index, leaf, long_doubles
from tests.support.stores import document, files, part_folders

NODES = every_node() | long_doubles()
ODD_NAMES = [
    "a.b",
    "a/b",
    "..",
    "zarr.json",
    "A",
    "a",
    "x" * 300,
    "<script>",
    "",
    "*",
    "{a,A}",
    "\n",
]
CASES = {
    "union": [1, "a", [2]],
    "empty records": [{}, {}],
    "empty name": [{"": 1}],
    "shape (2, 0)": np.zeros((2, 0)),
    "shape (0, 3)": np.zeros((0, 3)),
    "NaT": np.array(["NaT", "2020-01-01"], "M8[s]"),
    "only NaT": np.array(["NaT"] * 3, "m8[s]"),
    "None in lists": [[{"x": None}], None, []],
    "lists of strings": [["é", ""], []],
    "signalling NaN": np.full(5, 0x7F800001, "u4").view("f4"),
    "negative zero": np.full(5, -0.0),
    "complex negative zero": np.full(5, complex(-0.0, -0.0)),
    "infinity": np.full(5, np.inf, "f2"),
    "constant": np.full(100, 0.1, "f4"),
    "large constant": np.full(3, 2**64 - 1, "u8"),
    "skewed": [["A"], ["C"] * 5000],
    "odd names": [{name: i for i, name in enumerate(ODD_NAMES)}],
    "a name twice": c.RecordArray([leaf([1]), leaf([2.5])], ["x", "x"]),
    "offsets past the content": c.ListOffsetArray(index([30, 30]), leaf([], "i4")),
    "no rows": [],
}


@pytest.mark.parametrize("name", NODES)
@pytest.mark.parametrize("pack", [True, False])
def test_each_node_comes_back(name, pack, store):
    ak.to_zarr(NODES[name], store, pack=pack)
    assert_exact(ak.from_zarr(store), NODES[name])
    assert_exact(ak.from_zarr(store, virtual=True), NODES[name])


@pytest.mark.parametrize("name", CASES)
def test_hard_cases_come_back(name, store):
    array = ak.Array(CASES[name])
    assert_exact(ak.to_zarr(array, store).read(), array)


def test_odd_names_can_be_selected(store):
    ds = ak.to_zarr(CASES["odd names"], store)
    for i, name in enumerate(ODD_NAMES):
        assert ds.read(columns=name).to_list() == [{name: i}]
        assert ds[name].read().to_list() == [i]


def test_a_row_may_be_larger_than_a_shard(store):
    array = ak.unflatten(np.random.default_rng(0).random(1_500_003), [1, 1_500_000, 2])
    ds = ak.to_zarr(array, store)
    assert_same_buffers(ds.read(), array)
    assert_same_buffers(ds[1:2], array[1:2])


def test_long_doubles_keep_their_precision_across_chunks(store):
    values = np.longdouble(1) / np.arange(1, 500, dtype=np.longdouble)
    ds = ak.to_zarr(values, store, chunk_bytes=100)
    assert np.array_equal(ds[::7].to_numpy(), values[::7])


def test_attrs_parameters_and_named_axes_come_back(store):
    values = {
        "nan": float("nan"),
        "tuple": (1, (2.5, "a"), [None]),
        "keys": {1: "one", (2, 3): b"\xff", "$": 2**80},
        "numpy": [np.float32(0.1), np.datetime64("NaT", "s"), np.bool_(True), np.str_("é")],
        "complex": complex(-0.0, float("inf")),
        "file name": "a\udcff",
    }
    layout = c.ListOffsetArray(index([0, 1]), leaf([1.5], **values))
    array = ak.Array(layout, attrs=values | {"@cache": object()}, named_axis=("event", "hit"))
    array.attrs["table"] = np.arange(6, dtype=">i2").reshape(2, 3)
    ak.to_zarr(array, store)
    found = ak.from_zarr(store)
    assert repr(dict(found.attrs)) == repr({k: v for k, v in array.attrs.items() if k != "@cache"})
    assert repr(found.layout.content.parameters) == repr(values)
    assert found.named_axis == {"event": 0, "hit": 1}


def test_an_attr_that_cannot_be_stored_is_named(store):
    with pytest.raises(TypeError, match=r"attrs\['setup'\]\['hook'\], which is a function"):
        ak.to_zarr(ak.Array([1], attrs={"setup": {"hook": lambda: 1}}), store)
    assert not store.exists()


def test_a_record_comes_back_as_one(store):
    record = ak.Array([{"x": [1], "y": "a"}, {"x": [2, 3], "y": "b"}], attrs={"k": 1})[1]
    ak.to_zarr(record, store)
    found = ak.from_zarr(store)
    assert isinstance(found, ak.Record)
    assert (found.to_list(), found.type, dict(found.attrs)) == (
        record.to_list(),
        record.type,
        {"k": 1},
    )
    assert ak.from_zarr(store, columns="y").to_list() == {"y": "b"}
    assert isinstance(ak.from_zarr(store, highlevel=False), ak.record.Record)


def test_virtual_input_is_loaded(store):
    array = events(20)
    form, length, buffers = ak.to_buffers(array)
    lazy = ak.from_buffers(form, length, {k: (lambda v=v: v) for k, v in buffers.items()})
    assert_exact(ak.to_zarr(lazy, store).read(), array)


def test_behavior_attrs_and_highlevel_apply_on_reading(store):
    class Momentum(ak.Array):
        pass

    ak.to_zarr(ak.Array(events(3).muons, attrs={"a": 1, "b": 1}), store)
    found = ak.from_zarr(store, behavior={("*", "Momentum"): Momentum}, attrs={"b": 2})
    assert isinstance(found, Momentum)
    assert dict(found.attrs) == {"a": 1, "b": 2}
    assert isinstance(ak.from_zarr(store, highlevel=False), c.ListOffsetArray)


def _stored_bytes(store):
    return sum(len(data) for key, data in files(store).items() if "/c." in key)


def test_packing_stores_only_what_the_rows_reach(tmp_path):
    few = events(50_000)[[0, -1]]
    assert_exact(ak.to_zarr(few, tmp_path / "packed").read(), few)
    unpacked = ak.to_zarr(few, tmp_path / "whole", pack=False).read()
    assert _stored_bytes(tmp_path / "packed") < 1000 < 1_000_000 < _stored_bytes(tmp_path / "whole")
    assert unpacked.layout.is_equal_to(few.layout)
    assert unpacked.nbytes == few.nbytes


def test_packing_never_multiplies_shared_content(store):
    content = c.NumpyArray(np.random.default_rng(0).random(1000))
    array = ak.Array(c.ListArray(index([0] * 500), index([1000] * 500), content))
    assert ak.to_zarr(array, store).read().layout.content.length == 1000


def test_unused_categories_are_kept_even_with_no_rows(store):
    ds = ak.to_zarr(categorical([], ["a", "b"]), store)
    assert ds.read().layout.content.to_list() == ["a", "b"]


@pytest.mark.parametrize("bundle", [None, False])
def test_equal_offsets_are_stored_once(store, bundle):
    counts = np.random.default_rng(0).poisson(2, 5000)
    lists = {name: ak.unflatten(np.arange(counts.sum()), counts.copy()) for name in "abc"}
    # These differ from the others in one offset only.
    counts[[2500, 2501]] += (-counts[2500], counts[2500])
    array = ak.Array(lists | {"d": ak.unflatten(np.arange(counts.sum()), counts)})
    assert ak.any(ak.num(array.d) != ak.num(array.a))
    assert_same_buffers(ak.to_zarr(array, store, bundle=bundle).read(), array)
    arrays = document(part_folders(store)[0])["arrays"]
    assert sum(one["length"] for one in arrays if one["path"].endswith("offsets")) == 2 * 5001


@pytest.mark.parametrize(
    "layout",
    [
        c.ListOffsetArray(index([0, 5]), leaf([1])),
        c.ListOffsetArray(index([0, 2, 1]), leaf([1, 2])),
        c.ListArray(index([-1]), index([1]), leaf([1])),
        c.IndexedArray(index([-1]), leaf([1])),
        c.IndexedOptionArray(index([1]), leaf([1])),
        c.UnionArray(index([2], "i1"), index([0]), [leaf([1]), ak.to_layout(["a"])]),
        c.UnionArray(index([1], "i1"), index([1]), [leaf([1, 2]), ak.to_layout(["a"])]),
    ],
)
@pytest.mark.parametrize("pack", [True, False])
def test_an_invalid_layout_is_refused(layout, pack, store):
    with pytest.raises(ValueError, match="layout is invalid"):
        ak.to_zarr(layout, store, pack=pack)
    assert not store.exists()


def test_nesting_is_limited(store):
    layout = leaf([1])
    for _ in range(99):
        layout = c.ListOffsetArray(index([0, 1]), layout)
    ds = ak.to_zarr(layout, store)
    assert ds[[0, 0]].to_list() == layout.to_list() * 2
    assert ds.verify().rows == 1
    with pytest.raises(ValueError, match="more than 100 nodes deep"):
        ak.to_zarr(c.ListOffsetArray(index([0, 1]), layout), store, mode="w")


def _load_corpus_file(path):
    if path.suffix == ".root":
        import uproot

        with uproot.open(path) as file:
            (tree,) = {
                key.split(";")[0] for key, kind in file.classnames().items() if kind == "TTree"
            }
            return file[tree].arrays()
    return ak.from_json(path)["features"] if path.suffix == ".json" else ak.from_parquet(path)


def test_real_files_come_back(corpus, tmp_path):
    paths = [p for kind in ("root", "parquet", "json") for p in sorted((corpus / kind).iterdir())]
    assert paths
    # Awkward cannot load MAP columns.
    for path in (path for path in paths if "nested_maps" not in path.name):
        array = _load_corpus_file(path)
        found = awkzarr.to_zarr(array, tmp_path / path.name).read()
        assert_same_buffers(found, array)
        assert plain(found[:20]) == plain(array[:20])


def test_parameters_are_shared_with_no_one(store):
    array = ak.with_parameter([1], "tags", ["a"])
    ds = ak.to_zarr(array, store)
    for layout in (array.layout, ds.read().layout):
        layout.parameters["tags"].append("changed")
    assert ds.read().layout.parameters == {"tags": ["a"]}
