"""`open_cells` beside a NumPy object array."""

import multiprocessing
import pickle
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import awkward as ak
import dask.array as da
import numcodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as st_np

import awkzarr
from awkzarr import open_cells
from tests.support.exact import scratch
from tests.support.stores import Counting, document, files
from tests.support.zarr2_stores import PEAKS, SIGNAL, ZARR2, write_vlen

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def objects(cells, shape):
    return np.fromiter(cells, object, int(np.prod(shape))).reshape(shape)


def spelled(value):
    """With each cell's dtype and shape."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return value.shape, [spelled(one) for one in value.reshape(-1)]
    return None if value is None else (value.dtype, np.shape(value), value.tolist())


def cell(random):
    if random.random() < 0.15:
        return None
    shape = (
        (random.integers(4), 2)
        if random.random() < 0.7
        else random.integers(4, size=random.integers(4))
    )
    return random.integers(100, size=shape).astype("i2")


def indexes(shape):
    choices = [st_np.basic_indices(shape, allow_newaxis=True), st_np.arrays(bool, shape)]
    if shape and all(shape):
        choices += [
            st.tuples(*(st.integers(-n, n - 1) for n in shape)),
            st_np.integer_array_indices(shape),
        ]
    return st.one_of(choices)


def _begin(kind, store, shape, random):
    """An empty grid, or one that `to_zarr` wrote as lists, as records or as dense rows."""
    if kind == "empty" or not np.prod(shape) or not shape:
        return open_cells(store, "w-", shape=shape, dtype="i2"), np.full(shape, None, object)
    if kind == "dense":
        rows = random.integers(100, size=(shape[0], 3, 2)).astype("i2")
        model = objects(rows, shape[:1])
    else:
        shapes = ((n % 3, 2 if kind == "lists" else n % 2) for n in range(np.prod(shape)))
        rows = model = objects((np.full(one, 7, "i2") for one in shapes), shape)
    ak.to_zarr(rows, store, chunk_bytes=16)
    return open_cells(store, "r+", chunk_bytes=16), model


@given(
    st_np.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=5),
    st.sampled_from(["empty", "empty", "lists", "records", "dense"]),
    st.integers(0, 2**32),
    st.data(),
)
def test_any_assignments_and_reads_agree_with_an_object_array(shape, kind, seed, data):
    random = np.random.default_rng(seed)

    def assign():
        key = data.draw(indexes(model.shape))
        region = np.empty(model.shape)[key]
        is_region = isinstance(region, np.ndarray)
        value = (
            objects((cell(random) for _ in range(region.size)), region.shape)
            if is_region
            else cell(random)
        )
        z[key] = value
        numbers = np.arange(model.size).reshape(model.shape)[key]
        for number, one in zip(
            np.ravel(numbers), value.flat if is_region else [value], strict=True
        ):
            model.reshape(-1)[number : number + 1] = objects([one], 1)

    def check():
        key = data.draw(indexes(model.shape))
        assert spelled(z[key]) == spelled(model[key])
        assert z.shapes().ravel().tolist() == [None if c is None else c.shape for c in model.flat]
        if model.size:
            at = np.unravel_index(random.integers(model.size), model.shape)
            index = () if model[at] is None else data.draw(indexes(model[at].shape))
            assert spelled(z.crop(at, index)) == spelled(
                model[at] if model[at] is None else model[at][index]
            )

    with scratch() as store, pytest.MonkeyPatch.context() as patch:
        patch.setattr("awkzarr._core.edit.cells._WAITING_BYTES", 1500)
        patch.setattr("awkzarr._core.edit.cells._UNMERGED_PATCHES", 3)
        patch.setattr("awkzarr._core.layout.splicing._FEW_RUNS", 3)
        z, model = _begin(kind, store, shape, random)
        for step in data.draw(st.lists(st.sampled_from("aaaatcdu"), min_size=3, max_size=9)):
            if step == "a":
                assign()
            elif step == "t":
                with z.transaction():
                    assign(), assign(), check(), assign()
            elif step == "c":
                awkzarr.vacuum(awkzarr.compact(store), older_than=0)
            elif model.ndim and len(model) > 1 and step == "d":
                awkzarr.delete_rows(store, rows=[0])
                model = model[1:].copy()
            elif model.ndim and len(model) > 1:
                awkzarr.update_rows(store, ak.from_zarr(store, rows=[-1]), rows=[0])
                model[:1] = model[-1:]
            check()
        assert (z.shape, z.dtype) == (model.shape, "i2")
        assert spelled(np.asarray(open_cells(store))) == spelled(model)
        if model.ndim and model.size:
            for virtual in (False, True):
                found = awkzarr.to_ndarrays(array := ak.from_zarr(store, virtual=virtual))
                # `to_ndarrays` masks the items of a dense row that is missing.
                found[[row is None for row in array.to_list()]] = None
                assert spelled(found) == spelled(model)
        assert awkzarr.open(store).verify().rows == (len(model) if model.ndim else 1)


@pytest.fixture
def z(store):
    z = open_cells(store, "w-", shape=(3, 4), dtype="f4")
    z[1, 2] = np.ones((2, 2))
    return z


def test_creating_writes_no_cells(store, monkeypatch):
    monkeypatch.setattr("awkzarr._core.edit.cells.MAX_CONSTANT_BYTES", 8 << 20)
    z = open_cells(store, "w-", shape=(2000, 1000), dtype="f4")
    assert not [key for key in files(store) if "/c." in key]
    assert (z[1999, -1], len(z), z.ndim, z.size) == (None, 2000, 2, 2_000_000)


def peak_memory(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [(5000, 4000), (2, 10_000_000)])
def test_memory_follows_the_cells_assigned_and_not_the_grid(store, shape, monkeypatch):
    monkeypatch.setattr("awkzarr._core.edit.cells._UNMERGED_PATCHES", 3)
    assert peak_memory(lambda: open_cells(store, "w-", shape=shape, dtype="f4")) < 16 << 20
    z, before = open_cells(store, "r+"), files(store)

    def assign():
        # So many that their patches are merged.
        for n in range(20):
            z[1, 7 * n] = [n]

    assert peak_memory(assign) < 2 << 20
    assert max(len(data) for key, data in files(store).items() if key not in before) < 10_000
    assert [one.item() for one in z[1, :140:7]] == list(range(20))


def test_patches_are_merged_once_they_are_many(store, monkeypatch):
    monkeypatch.setattr("awkzarr._core.edit.cells._UNMERGED_PATCHES", 8)
    z, counts = open_cells(store, "w-", shape=(2, 12), dtype="i4"), []
    for n in range(12):
        z[1, n] = [n]
        counts.append(len(document(store)["edits"]["patches"]))
    assert counts == [*range(1, 10), 2, 3, 4]
    assert [one.item() for one in z[1]] == list(range(12))


def test_a_shape_may_be_an_array(store):
    assert open_cells(store, "w-", shape=np.array([2, 3]), dtype="f4").shape == (2, 3)
    assert open_cells(store, "w", shape=np.array(2), dtype="f4").shape == (2,)


def test_the_modes_are_those_of_zarr(z, store):
    with pytest.raises(FileExistsError):
        open_cells(store, "w-", shape=1, dtype="f4")
    with pytest.raises(FileNotFoundError):
        open_cells(store.with_name("other"), "r+")
    with pytest.raises(PermissionError, match="r\\+"):
        open_cells(store)[0, 0] = [1]
    with pytest.raises(ValueError, match=r"has the shape \(3, 4\)"):
        open_cells(store, "a", shape=(4, 4), dtype="f4")
    with pytest.raises(TypeError, match="shape"):
        open_cells(store, "w")
    assert open_cells(store, "a", shape=(3, 4), dtype="f4")[1, 2].shape == (2, 2)
    assert open_cells(store, version=0)[1, 2] is None
    assert open_cells(store, "w", shape=2, dtype="u1")[:].tolist() == [None, None]
    assert open_cells(store.with_name("other"), "a", shape=(), dtype="u1")[()] is None


@pytest.mark.parametrize(
    "value",
    [
        np.array(["ab", "é"]),
        np.array([["ab", "é"], ["", "c"]], "T"),
        np.array([(1, [2.5, 3])], [("a", "u1"), ("b", "f4", 2)]),
        np.array([[1, 2]], ">i4"),
        np.array("2024-03-01", "M8[D]"),
        np.ma.masked_equal([1, 2], 2),
    ],
    ids=lambda value: str(value.dtype),
)
def test_any_dtype(store, value):
    z = open_cells(store, "w-", shape=(1, 2), dtype=value.dtype)
    z[0, 1] = value
    for found in (z[0, 1], z[0][1], z.crop((0, 1), ...)):
        assert (found.dtype, repr(found.tolist())) == (z.dtype, repr(value.tolist()))
    assert z.dtype == value.dtype


def test_str_is_text_of_any_length_and_bytes_need_a_width(store):
    for dtype, message in ((bytes, "width"), (object, "not object")):
        with pytest.raises(TypeError, match=message):
            open_cells(store, "w-", shape=2, dtype=dtype)
    open_cells(store, "w-", shape=2, dtype=str)[0] = [["a", "a long one"]]
    z = open_cells(store, "a", shape=2, dtype=str)
    assert spelled(z[0]) == spelled(np.array([["a", "a long one"]], "T"))


TEXT = [[["a", "bc"], ["d", "é"]], [["e", "f"], ["", "g"]]]


@pytest.mark.parametrize("dtype", [object, "U2", "T"])
@pytest.mark.parametrize("layout", ["dense", "flat", "lists", "records"])
def test_arrays_of_strings_as_cells(store, layout, dtype):
    rows = np.array(TEXT[0] if layout == "flat" else TEXT, dtype)
    model = list(rows)
    if layout in ("lists", "records"):
        rows = awkzarr.from_ndarrays(model, shapes="any" if layout == "records" else "infer")
    ak.to_zarr(rows, store)
    z = open_cells(store, "r+")

    def check():
        assert z[:].shape == (2,)
        for at, one in enumerate(model):
            for found in (z[at], z[:][at], z.crop(at, ...)):
                assert (found.dtype, found.tolist()) == (one.dtype, one.tolist())

    check()
    z[0] = model[0] = model[1]
    check()
    with z.transaction():
        z[1] = model[1] = np.array([["x", "y", "z"]], dtype)
        check()
        with pytest.raises(ValueError, match="fit"):
            z[1] = [1, 2]
    with pytest.raises(ValueError, match="fit"):
        z[1] = [1, 2]
    check()


def test_one_masked_cell_makes_all_cells_masked_arrays(z):
    z[0, 0] = np.ma.masked_equal([1, 2], 2)
    assert z[0, 0].tolist() == [1, None]
    assert z[1, 2].mask.tolist() == [[False, False]] * 2


@pytest.mark.parametrize(
    ("key", "value", "error"),
    [
        ((0, 0), [1.5], ValueError),
        ((0, 0), [300], ValueError),
        ((0, 0), ["1"], ValueError),
        ((0, 0), [[1], [1, 2]], ValueError),
        ((0, 2), [1], IndexError),
        (0, [[1], [2], [3]], ValueError),
        (0, np.empty(3, object), ValueError),
    ],
)
def test_a_bad_assignment_changes_nothing(store, key, value, error):
    z = open_cells(store, "w-", shape=(2, 2), dtype="u1")
    before = files(store)
    with pytest.raises(error):
        z[key] = value
    assert files(store) == before
    parts = files(store / "parts")
    with z.transaction(), pytest.raises(error):
        z[key] = value
    assert files(store / "parts") == parts
    assert z[...].tolist() == [[None, None]] * 2


def test_a_region_takes_lists_of_cells(z):
    z[0, :2] = [[1], [2, 3]]
    z[2, 1:3] = np.arange(6).reshape(2, 3)
    z[1] = None
    assert [one.tolist() for one in z[[0, 0, 2], [0, 1, 2]]] == [[1], [2, 3], [3, 4, 5]]
    assert [list(row.shape) for row in z] == [[4]] * 3
    assert z[1, 2] is None


def test_a_transaction_is_all_or_nothing_and_copies_its_cells(z, store, monkeypatch):
    monkeypatch.setattr("awkzarr._core.edit.cells._WAITING_BYTES", 500)
    before, buffer = files(store), np.zeros(1, "f4")

    def fill(fails):
        with z.transaction():
            for n in range(12):
                buffer[0] = n
                z[n // 4, n % 4] = buffer
            assert open_cells(store)[0, 0] is None
            assert len(files(store)) > len(before)
            assert not fails

    with pytest.raises(AssertionError):
        fill(True)
    assert files(store) == before
    fill(False)
    assert ([one[0] for one in z[:].flat], z.dataset.version) == (list(range(12)), 2)


def test_a_row_edit_conflicts_with_any_patch_of_a_transaction(z, store, monkeypatch):
    monkeypatch.setattr("awkzarr._core.edit.cells._WAITING_BYTES", 1)
    ds = z.dataset
    with z.transaction():
        z[0, 0], z[2, 0] = [1], [2]
    with pytest.raises(awkzarr.ConflictError):
        awkzarr.delete_rows(ds, rows=[0])
    assert len(awkzarr.delete_rows(ds, rows=[1])) == 2


def test_a_cell_costs_the_same_whatever_its_row_holds(store):
    z = open_cells(store, "w-", shape=(2, 50), dtype="f8")
    z[0] = np.random.default_rng(0).random((50, 10_000))
    before = files(store)
    z[0, 3] = np.ones(5)
    assert sum(len(data) for key, data in files(store).items() if key not in before) < 10_000
    assert open_cells(counting := Counting(store))[0, 4].shape == (10_000,)
    assert sum(size for _, size in counting.reads) < 300_000


def test_attrs_reads_and_copies_follow_the_store(z, store):
    other = pickle.loads(pickle.dumps(z))
    other.attrs["unit"], other.attrs["gone"], other[0, 0] = "nm", 1, [5]
    del other.attrs["gone"]
    awkzarr.vacuum(awkzarr.compact(store))
    assert (dict(z.attrs), z[0, 0].tolist()) == ({"unit": "nm"}, [5])
    assert "edits" not in document(store)


def test_a_column_of_a_dataset_and_several_stores(tmp_path):
    images = [np.full((n, n + 1), n, "u1") for n in range(3)]
    ds = ak.to_zarr({"n": [0, 1, 2], "image": awkzarr.from_ndarrays(images)}, tmp_path / "a")
    z = open_cells(ds.select(where="n > 0")["image"])
    assert (z.shapes().tolist(), z.crop(1, np.s_[0, :2]).tolist()) == ([(1, 2), (2, 3)], [2, 2])
    with pytest.raises(TypeError, match="no ndarrays"):
        open_cells(ds)
    ak.to_zarr([["text"] * 2], tmp_path / "b")
    open_cells(tmp_path / "c", "w-", shape=(1, 2), dtype="u1")[0, 1] = images[1]
    found = ak.from_zarr([tmp_path / "b", tmp_path / "c"], evolve=True)
    assert found.to_list() == [["text"] * 2, [None, {"shape": [1, 2], "data": [1, 1]}]]


def test_rows_that_are_no_such_grid_wait_for_a_compaction(z, store):
    with pytest.raises(awkzarr.TypeMismatchError, match="Compact it first"):
        ak.to_zarr([None], store, mode="a")
    ak.to_zarr(z.dataset.read(rows=[1]), store, mode="a")
    assert (z.shape, z[3, 2].shape) == ((4, 4), (2, 2))
    assert len(ak.to_zarr([None], awkzarr.compact(store) and store, mode="a")) == 5


def test_a_repair_keeps_the_cells_of_the_rows_that_are_left(z, store):
    ak.to_zarr(z.dataset.read(rows=[0]), store, mode="a")
    z[2:, 1] = [[7], [8]]
    shutil.rmtree(store / "parts" / document(store)["parts"][0][0])
    awkzarr.repair(store, apply=True)
    assert spelled(open_cells(store)[3, :2]) == spelled(objects([None, np.float32([8])], 2))
    assert [n for n, one in enumerate(open_cells(store)[:3].flat) if one is not None] == [6, 9]


def test_a_repair_keeps_some_cells_of_a_patch_whose_form_differs(store):
    ak.to_zarr(tile(0, 0, 2), store)
    ak.to_zarr(tile(2, 0, 2), store, mode="a")
    open_cells(store, "r+")[1:, 1] = [[7], [8], [9]]
    shutil.rmtree(store / "parts" / document(store)["parts"][0][0])
    awkzarr.repair(store, apply=True)
    assert [one.tolist() for one in open_cells(store)[1:, 1]] == [[7], [8], [9]]
    assert [open_cells(store)[place] for place in [(0, 0), (0, 1), (1, 0)]] == [None] * 3
    assert spelled(open_cells(store)[2:, 0]) == spelled(tile(2, 0, 2)[:, 0])


def test_patches_of_cells_go_through_a_renaming_and_into_a_summary(store):
    z = open_cells(store, "w-", shape=(2, 3), dtype=[("a", "i4"), ("b", "f4")])
    z[1, :2] = [[(1, 2.5)], [(3, 4.5)]]
    assert "1 deleted or replaced" in repr(awkzarr.rename_fields(store, {"data.a": "c"}))
    assert (z[1, 1]["c"].tolist(), z[1, 2], z.dataset.verify().rows) == ([3], None, 2)


def test_to_zarr_copies_a_grid(z, store):
    z.attrs["unit"] = "nm"
    ds = awkzarr.to_zarr(z, other := store.with_name("other"))
    assert (ds.type, dict(ds.attrs)) == (z.dataset.type, {"unit": "nm"})
    assert spelled(open_cells(other)[:]) == spelled(z[:])
    ds = awkzarr.to_zarr({"peaks": z, "n": [1, 2, 3]}, other, mode="w")
    assert spelled(open_cells(ds["peaks"])[:]) == spelled(z[:])


def test_a_field_inside_lists_has_a_cell_for_each_row(store):
    muons = [[{"pt": 1.0, "q": 1}, {"pt": 2.0, "q": -1}], [], None, [{"pt": 3.0, "q": 1}]]
    cells = open_cells(awkzarr.to_zarr(ak.Array({"muons": muons}), store)["muons"]["pt"])
    assert cells.dtype == np.float64
    assert [one if one is None else one.tolist() for one in cells[:]] == [[1, 2], [], None, [3]]


def test_an_assignment_to_a_dataset_says_what_to_use(z):
    with pytest.raises(TypeError, match=r"open_cells.*update_rows"):
        z.dataset[0, 0] = [1]


def tile(i, j, side):
    """Cell (a, b) has `a % 5 + b % 3` rows of [a, b]."""
    places = [(a, b) for a in range(i, i + side) for b in range(j, j + side)]
    return objects((np.full((a % 5 + b % 3, 2), (a, b), "f4") for a, b in places), (side, side))


def _fill(store, corners, side):
    z = open_cells(store, "a", shape=(8 * side, 8 * side), dtype="f4")
    for i, j in corners:
        z[i : i + side, j : j + side] = tile(i, j, side)


@pytest.mark.parametrize("side", [2, pytest.param(32, marks=pytest.mark.heavy)])
def test_four_processes_fill_a_grid_in_tiles(store, side, monkeypatch):
    monkeypatch.setattr("awkzarr._core.edit.cells._UNMERGED_PATCHES", 20)
    corners = np.random.default_rng(0).permutation(np.mgrid[:8, :8].reshape(2, -1).T * side)
    with multiprocessing.get_context("fork").Pool(4) as pool:
        pool.starmap(_fill, [(store, some, side) for some in np.split(corners, 4)])
    assert spelled(open_cells(store)[:]) == spelled(tile(0, 0, 8 * side))


def test_threads_assign_to_cells_of_one_row(store, monkeypatch):
    monkeypatch.setattr("awkzarr._core.edit.cells._UNMERGED_PATCHES", 3)
    z = open_cells(store, "w-", shape=(1, 24), dtype="i8")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: z.__setitem__((0, n), [n]), range(24)))
    assert [one.item() for one in z[0]] == list(range(24))


@pytest.mark.parametrize(
    "scheduler", ["threads", pytest.param("processes", marks=pytest.mark.heavy)]
)
def test_dask_stores_and_reads_a_grid(store, scheduler):
    cells, z = tile(0, 0, 6), open_cells(store, "w-", shape=(6, 6), dtype="f4")
    da.store(da.from_array(cells, chunks=(2, 3)), z, lock=False, scheduler=scheduler)
    lazy = da.from_array(z, chunks=4).astype(object)
    assert lazy.dtype == object
    assert spelled(lazy[1:].compute(scheduler=scheduler)) == spelled(cells[1:])


@pytest.mark.parametrize("order", "CF")
def test_a_zarr_2_grid_is_read_from_the_chunks_that_hold_the_cells(tmp_path, order):
    cells = objects((np.arange(n % 5, dtype="i4") + n for n in range(120)), (4, 30))
    write_vlen(tmp_path / "old", cells, numcodecs.VLenArray("i4"), (2, 10), order)
    z = open_cells(counting := Counting(tmp_path / "old"))
    assert (z.shape, z.dtype) == ((4, 30), "i4")
    for read, expected, chunks in [
        (lambda: z[3, 27], cells[3, 27], {"1.2"}),
        (lambda: z[1:3, 12:14], cells[1:3, 12:14], {"0.1", "1.1"}),
        (lambda: z.crop((0, 4), np.s_[1:3]), cells[0, 4][1:3], {"0.0"}),
        (lambda: z.dataset[0, 24].to_numpy(), cells[0, 24], {"0.2"}),
    ]:
        counting.reads.clear()
        assert spelled(read()) == spelled(expected)
        assert {key.rpartition("/")[2] for key, _ in counting.reads} == chunks
    for key in np.s_[..., ::-1, ([0, 3], [29, 1])]:
        assert spelled(z[key]) == spelled(cells[key])


def test_a_hyperspy_signal_has_its_shapes_and_is_read_only():
    path = f"{SIGNAL}/data"
    z = open_cells(ZARR2 / "peaks.zspy", path=path)
    assert spelled(z[:]) == spelled(objects(PEAKS, (2, 3)))
    assert z.shapes()[1].tolist() == [(3, 2), (4, 2), (5, 2)]
    with pytest.raises(PermissionError, match="reading only"):
        z[0, 0] = [1]
    with pytest.raises(PermissionError, match="another tool"):
        open_cells(ZARR2 / "peaks.zspy", "r+", path=path)


def test_the_idioms_of_zarr_2_have_their_counterparts(store):
    cells, z = tile(0, 0, 4), open_cells(store, "w", shape=(4, 4), dtype="f4")
    z[:] = cells
    assert spelled(z[np.ix_([0, 3], [1, 2])]) == spelled(cells[[0, 3]][:, [1, 2]])


@pytest.mark.parametrize("assigned", [False, True])
@pytest.mark.parametrize("kind", ["empty", "lists", "records", "dense"])
def test_the_recipe_for_appending_rows(store, kind, assigned):
    random = np.random.default_rng(0)
    z, model = _begin(kind, store, (2, 3), random)
    if assigned:
        z[:1] = model[:1] = model[1:]
    for make in (lambda: np.ones((1, 2), int), lambda: cell(random), lambda: None):
        rows = objects((make() for _ in range(2 * model[0:1].size)), (2, *model.shape[1:]))
        new = awkzarr.from_ndarrays(rows, z.dtype, shapes="any")
        awkzarr.to_zarr(new, store, mode="a", evolve=True)
        model = np.concatenate([model, awkzarr.to_ndarrays(new)])
        assert spelled(z[:]) == spelled(model)
    assert z.dtype == "i2"
