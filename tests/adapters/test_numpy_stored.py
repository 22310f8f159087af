"""NumPy's arrays through a store, by the public interface."""

import json

import awkward as ak
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from zarr.storage import MemoryStore

import awkzarr
from tests.support.numpy_arrays import (
    QUICK,
    assert_same,
    cells,
    masked_arrays,
    ndarrays,
    ragged_arrays,
)

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")

NESTED = np.dtype([("m", "f4", (2, 3)), ("n", [("a", "u1"), ("s", "S4")])])
PAYLOAD = np.array(0x7FC00001, "u4").view("f4")[()]


@pytest.fixture
def path(store):
    return store


def stored(data, store=None, **options):
    store = MemoryStore() if store is None else store
    awkzarr.to_zarr(data, store, **options)
    return awkzarr.open(store)


def some_rows(length):
    return st.lists(st.integers(0, length - 1), min_size=1, max_size=4)


def test_arrays_of_different_ranks_come_back_and_unfold(path):
    lists = [[1, 3, 5], [[4, 3], [2, 1]], [[7, 9]]]
    ds = stored(awkzarr.from_ndarrays(lists, dtype="<i4"), path)
    assert_same(ds.to_numpy(), cells([np.array(item, "<i4") for item in lists]))
    assert [cell.shape for cell in ds.to_numpy()] == [(3,), (2, 2), (1, 2)]
    assert awkzarr.unfold(ds.read()).tolist() == lists


@pytest.mark.parametrize("shapes", [[(0, 2), (3, 2)], [(3,), (2, 2), (1, 2), ()]])
def test_a_list_of_arrays_keeps_its_shapes_and_dtype(path, shapes):
    items = [np.arange(np.prod(shape), dtype="f4").reshape(shape) for shape in shapes]
    assert_same(stored(items, path).to_numpy(), cells(items))


@pytest.mark.parametrize("items", [[[1, 2], [1.5]], [np.array([1, 2]), np.array([1.5])]])
def test_integer_and_float_cells_become_floats(path, items):
    expected = cells([np.array([1.0, 2.0]), np.array([1.5])])
    assert_same(stored(cells(items), path).to_numpy(), expected)


@QUICK
@given(ragged_arrays(), st.data())
def test_any_rows_of_any_ragged_array_come_back(data, more):
    ds = stored(data)
    assert_same(ds.to_numpy(), data)
    rows = more.draw(some_rows(len(data)))
    assert_same(ds.to_numpy(rows=rows), data[rows])


@QUICK
@given(ndarrays(), st.data())
def test_any_rows_of_any_ndarray_come_back(data, more):
    ds = stored(data)
    assert_same(ds.to_numpy(), data)
    if data.ndim and len(data):
        rows = more.draw(some_rows(len(data)))
        assert_same(ds.to_numpy(rows=rows), data[rows])


@QUICK
@given(masked_arrays())
def test_any_masked_array_comes_back_or_is_filled(data):
    ds = stored(data)
    assert_same(ds.to_numpy(), data)
    assert_same(ds.to_numpy(pad=True), data.filled())


def test_each_field_is_a_column_and_a_zarr_array_of_a_core_dtype(path):
    data = np.zeros(2, NESTED)
    data["m"], data["n"] = np.arange(12).reshape(2, 2, 3), [(1, b"ab"), (2, b"wxyz")]
    ds = stored(data, path)
    assert_same(ds.to_numpy(), data)
    assert_same(ds["m"].to_numpy(), data["m"])
    assert_same(ds["n", "s"].to_numpy(), data["n"]["s"])
    assert_same(ds.to_numpy(columns="n.a"), np.array([((1,),), ((2,),)], [("n", [("a", "u1")])]))
    members = zarr.open_group(path, mode="r").members(max_depth=None)
    arrays = [member for _, member in members if isinstance(member, zarr.Array)]
    assert {array.dtype.kind for array in arrays} <= set("iuf")
    assert list(range(12)) in [array[:].tolist() for array in arrays]


def test_ragged_arrays_can_be_a_field(path):
    images = [np.ones((1, 2), ">u2"), np.ones((2, 1), ">u2")]
    ds = stored(ak.Array({"id": [7, 8], "image": awkzarr.from_ndarrays(images)}), path)
    assert_same(ds["image"].to_numpy(), cells(images))
    assert_same(ds.to_numpy()["image"], cells(images))
    assert_same(awkzarr.to_ndarrays(ds[1]["image"]), images[1])


def test_the_columns_of_a_dict_can_be_ragged_or_masked(path):
    hits = cells([np.ones(1, "f4"), np.ones(0, "f4")])
    ds = stored({"id": np.ma.masked_equal([1, -1], -1), "hits": hits}, path)
    assert str(ds.type) == "2 * {id: ?int64, hits: var * float32}"
    assert ds["id"].to_numpy(pad=True).tolist() == [1, -1]


@pytest.mark.parametrize(
    "batches",
    [
        [np.ones(2, NESTED), np.zeros(1, NESTED)],
        [np.ones((1, 2), ">i2"), np.zeros((2, 2), ">i2")],
        [cells([np.ones((1, 2), ">f4")]), cells([None, np.ones((0, 2), ">f4")])],
        [np.array(["a", "bb"]), np.array(["cccc"])],
    ],
    ids=["structured", "big-endian", "ragged", "wider strings"],
)
def test_appended_batches_come_back_as_numpy_joins_them(path, batches):
    for batch in batches:
        awkzarr.to_zarr(batch, path, mode="a")
    expected = np.concatenate(batches, dtype=batches[-1].dtype)
    assert_same(awkzarr.open(path).to_numpy(), expected)


def test_a_masked_batch_can_follow_a_plain_one(path):
    awkzarr.to_zarr(np.ones((1, 2), "i2"), path)
    awkzarr.to_zarr(np.ma.masked_equal(np.array([[0, 3]], "i2"), 0), path, mode="a")
    result = awkzarr.open(path).to_numpy()
    assert (result.dtype, result.tolist()) == ("i2", [[1, 1], [None, 3]])


@pytest.mark.parametrize(
    "fill",
    [
        PAYLOAD,
        np.float64(-0.0),
        np.complex64(complex(-0.0, np.nan)),
        np.datetime64("NaT", "ms"),
        np.uint64(2**64 - 1),
        np.bytes_(b"\xff\0a"),
        np.str_("é"),
    ],
    ids=repr,
)
def test_a_fill_value_pads_bit_for_bit(path, fill):
    zero = np.zeros(1, fill.dtype)
    ds = stored([zero, zero[:0], None], path, fill_value=fill)
    assert_same(ds.to_numpy(pad=True), np.array([[zero[0]], [fill], [fill]], fill.dtype))


def test_fill_values_follow_a_narrowed_dataset(path):
    events = [{"muons": [{"pt": 1.5, "q": 1}]}, {"muons": []}]
    ds = stored(events, path, fill_value={"muons.pt": -1, "muons.q": 9})
    assert ds["muons", "pt"].to_numpy(pad=True).tolist() == [[1.5], [-1]]
    assert ds["muons"].to_numpy(columns="q", pad=True).tolist() == [[(1,)], [(9,)]]


def test_a_fill_value_that_does_not_fit_writes_nothing(path):
    with pytest.raises(ValueError, match=r'"n\.a".*nan does not fit uint8'):
        awkzarr.to_zarr(np.zeros(2, NESTED), path, fill_value={"n.a": np.nan})
    assert not path.exists()


def strict_json(file):
    return json.loads(file.read_text(), parse_constant=lambda name: pytest.fail(f"{file}: {name}"))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_structured_fill_value_survives_consolidation(path, zarr_format):
    dtype = np.dtype([("x", "<f4"), ("n", [("a", "u1"), ("s", "S4")])])
    fill = np.array((PAYLOAD, (7, b"none")), dtype)
    row = np.array([(1.5, (0, b"ab"))], dtype)
    stored([row, row[:0]], path, fill_value=fill[()], zarr_format=zarr_format)
    zarr.consolidate_metadata(path)
    assert_same(awkzarr.open(path).to_numpy(), cells([row, row[:0]]))
    assert_same(awkzarr.open(path).to_numpy(pad=True), np.stack([row, fill[None]]))

    for name in "zarr.json", ".zattrs", ".zarray", ".zmetadata":
        for file in path.rglob(name):
            strict_json(file)
    root = strict_json(path / ("zarr.json" if zarr_format == 3 else ".zattrs"))
    assert root.get("attributes", root)["awkzarr"]["fill_values"] == [
        [["x"], {"$": "numpy", "dtype": "<f4", "value": "0100c07f"}],
        [["n", "a"], {"$": "numpy", "dtype": "|u1", "value": "07"}],
        [["n", "s"], {"$": "bytes", "value": b"none".hex()}],
    ]

    if zarr_format == 3:
        awkzarr.to_zarr([row[:0], row], path, mode="a")
        expected = np.stack([row, fill[None], fill[None], row])
        assert_same(awkzarr.open(path).to_numpy(pad=True), expected)
        zarr.consolidate_metadata(path)
        assert_same(awkzarr.open(path).to_numpy(pad=True), expected)
