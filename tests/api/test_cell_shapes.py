"""Grids that declare their cells' shape, beside a NumPy object array."""

import multiprocessing
import pickle
import shutil

import awkward as ak
import numpy as np
import pytest
from matplotlib.figure import Figure

import awkzarr
from awkzarr import open_cells
from tests.api.test_cells import objects, spelled
from tests.support.stores import document, files

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

PEAK = np.dtype([("x", "f4"), ("hkl", "i2", 3)])
TYPES = {
    (None, 3): "option[var * 3 * int16]",
    (None,): "option[var * int16]",
    (None, None): "option[var * var * int16]",
    (2, None): "option[2 * var * int16]",
    (None, 2, None, 3): "option[var * 2 * var * 3 * int16]",
    (None, 0): "option[var * 0 * int16]",
    (3, 3): "option[3 * 3 * int16]",
    (): "?int16",
}
each_cell_shape = pytest.mark.parametrize("cell_shape", TYPES, ids=str)


def cell(random, cell_shape, dtype="i2"):
    if random.random() < 0.2:
        return None
    shape = []
    for size in cell_shape:
        shape.append(size if size is not None else 0 if 0 in shape else random.integers(4))
    return random.integers(100, size=shape).astype(dtype)


def some_cells(random, shape, cell_shape, dtype="i2"):
    return objects((cell(random, cell_shape, dtype) for _ in np.ndindex(shape)), shape)


def listed(cells):
    if isinstance(cells, np.ndarray) and cells.dtype == object:
        return [listed(one) for one in cells]
    return None if cells is None else cells.tolist()


def assert_same(z, model):
    assert spelled(z[...]) == spelled(model)
    assert z.shapes().ravel().tolist() == [None if c is None else c.shape for c in model.flat]
    at = tuple(size - 1 for size in model.shape)
    found = z.crop(at, ...)
    assert (type(found), spelled(found)) == (type(model[at]), spelled(model[at]))
    if z.cell_shape:
        assert z.counts().ravel().tolist() == [0 if c is None else len(c) for c in model.flat]


@pytest.fixture
def z(store):
    z = open_cells(store, "w-", shape=(3, 4), dtype="f4", cell_shape=(None, 3))
    z[1, 2], z[2, 0] = [[1, 2, 3], [4, 5, 6]], [[7, 8, 9]]
    return z


@each_cell_shape
@pytest.mark.parametrize("shape", [(5,), (4, 3)], ids=str)
def test_a_grid_keeps_its_cells_and_its_type_through_every_change(
    store, shape, cell_shape, monkeypatch
):
    monkeypatch.setattr("awkzarr._core.edit.cells._WAITING_BYTES", 1500)
    monkeypatch.setattr("awkzarr._core.edit.cells._UNMERGED_PATCHES", 2)
    random, model = np.random.default_rng(len(cell_shape)), np.full(shape, None, object)
    z = open_cells(store, "w-", shape=shape, dtype="i2", cell_shape=cell_shape, chunk_bytes=16)

    def assign(*keys):
        for key in keys:
            z[key] = model[key] = some_cells(random, model[key].shape, cell_shape)

    def check():
        again = open_cells(store)
        assert (again.shape, again.cell_shape, again.dtype) == (model.shape, cell_shape, "i2")
        assert_same(again, model)
        assert z.dataset.read().to_list() == listed(model)
        assert f"{TYPES[cell_shape]}" in repr(z.dataset)

    check()
    assign(np.s_[1:], np.s_[::-2], [0, 2])
    check()
    with z.transaction():
        assign(np.s_[:], np.s_[:2], np.s_[3:4])
        assert_same(z, model)
    check()
    new = some_cells(random, (2, *shape[1:]), cell_shape)
    for rows in (np.full(new.shape, None), awkzarr.from_ndarrays(new, "i2", "any"), new):
        awkzarr.to_zarr(rows, store, mode="a")
    model = np.concatenate([model, np.full(new.shape, None), new, new])
    assign(np.s_[-5:-3])
    check()
    awkzarr.update_rows(store, z.dataset.read(rows=[2]), rows=[1])
    model[1:2] = model[2:3]
    awkzarr.delete_rows(store, rows=[0])
    model = model[1:]
    check()
    awkzarr.vacuum(awkzarr.compact(store), older_than=0)
    assign(np.s_[2:4])
    check()
    assert z.dataset.verify().rows == len(model)


@each_cell_shape
@pytest.mark.parametrize("shape", [(), (2, 2)], ids=str)
@pytest.mark.parametrize("dtype", [PEAK, ">f8", "T", "M8[s]"], ids=str)
def test_any_dtype_in_a_grid_of_any_rank(store, shape, cell_shape, dtype):
    z = open_cells(store, "w-", shape=shape, dtype=dtype, cell_shape=cell_shape)
    z[...] = model = some_cells(np.random.default_rng(1), shape, cell_shape, dtype)
    assert (z.shape, z.dtype, z.cell_shape) == (shape, np.dtype(dtype), cell_shape)
    for found, one in zip(z[...].flat, model.flat, strict=True):
        np.testing.assert_array_equal(found, one, strict=True)


@pytest.mark.parametrize("cell_shape", [(None, 2), (None, None), (2, 2)], ids=str)
def test_a_masked_cell_keeps_its_mask_and_the_grid_its_cell_shape(store, cell_shape):
    z = open_cells(store, "w-", shape=(1, 2), dtype="i8", cell_shape=cell_shape)
    z[0, 0], z[0, 1] = [[5, 6], [7, 8]], np.ma.masked_equal([[1, 2], [3, 4]], 2)
    assert listed(z[0]) == [[[5, 6], [7, 8]], [[1, None], [3, 4]]]
    assert z.cell_shape == cell_shape


@pytest.mark.parametrize(
    ("cell_shape", "value", "shape"),
    [
        ((None, 3), np.empty((0, 3), "f4"), (0, 3)),
        ((None, 3), [], (0, 3)),
        ((None, 3), np.empty(0, "f4"), (0, 3)),
        ((None,), [], (0,)),
        ((None, None), [], (0, 0)),
        ((None, None), [[], []], (2, 0)),
        ((None, None, 3), [], (0, 0, 3)),
        ((2, None), [[], []], (2, 0)),
    ],
)
def test_an_empty_cell_has_the_declared_axes_and_is_not_none(store, cell_shape, value, shape):
    z = open_cells(store, "w-", shape=3, dtype="f4", cell_shape=cell_shape)
    z[0] = value
    with z.transaction():
        z[1] = value
        assert (z[1].shape, z.shapes(1), z.counts(1)) == (shape, shape, shape[0])
    assert spelled(z[:]) == spelled(objects([np.empty(shape, "f4")] * 2 + [None], 3))


@pytest.mark.parametrize(
    ("cell_shape", "shape", "message"),
    [
        *(((None, 3), one, "does not fit") for one in [(2, 2), (3,), (0, 2), (1, 3, 1), ()]),
        ((None,), (1, 1), "does not fit"),
        ((2, None), (0,), "does not fit"),
        ((3, 3), (2, 3), "does not fit"),
        ((), (0,), "does not fit"),
        ((None, None), (0, 5), r"come back as \(0, 0\)"),
    ],
)
def test_a_cell_of_another_shape_is_refused_at_once(store, cell_shape, shape, message):
    z = open_cells(store, "w-", shape=2, dtype="f4", cell_shape=cell_shape)
    good, before = np.ones([size or 1 for size in cell_shape], "f4"), files(store)
    with pytest.raises(ValueError, match=message):
        z[:] = [good, np.ones(shape, "f4")]
    assert files(store) == before
    for dtype in ("f4", "i8"):
        with z.transaction(), pytest.raises(ValueError, match=message):
            z[:] = [good, np.ones(shape, dtype)]
    assert z[:].tolist() == [None, None]


@pytest.mark.parametrize("evolve", [False, True])
@pytest.mark.parametrize("shapes", [[(2, 2)] * 4, [(2, 3)] * 3 + [(3,)], [(1, 3), (0, 2)] * 2])
def test_rows_of_other_cells_are_refused(z, store, shapes, evolve):
    rows, version = objects((np.ones(one, "f4") for one in shapes), (1, 4)), z.dataset.version
    for new in (rows, awkzarr.from_ndarrays(rows, shapes="any")):
        with pytest.raises(awkzarr.TypeMismatchError):
            awkzarr.to_zarr(new, store, mode="a", evolve=evolve)
        with pytest.raises(awkzarr.TypeMismatchError):
            awkzarr.update_rows(store, new, rows=[0], evolve=evolve)
    assert (z.dataset.version, z.cell_shape) == (version, (None, 3))


def test_reopening_remembers_the_cell_shape_and_refuses_another(z, store):
    for again in (open_cells(store, "a", cell_shape=[None, 3]), pickle.loads(pickle.dumps(z))):
        assert "each (None, 3)" in repr(again)
        with pytest.raises(ValueError, match="cell_shape"):
            again[0, 0] = [1]
    for mode in ("r", "r+", "a"):
        with pytest.raises(ValueError, match=r"has the cell_shape \(None, 3\), not \(None, 2\)"):
            open_cells(store, mode, cell_shape=(None, 2))
    assert open_cells(awkzarr.to_zarr(z, store.with_name("copy"))).cell_shape == (None, 3)
    assert open_cells(store, "w", shape=2, dtype="f4").cell_shape is None
    with pytest.raises(ValueError, match="created without a cell_shape"):
        open_cells(store, cell_shape=(None, 3))


@pytest.mark.parametrize(
    ("cell_shape", "error"),
    [
        ((-1, 3), ValueError),
        ((..., 3), TypeError),
        ("n, 3", TypeError),
        ((None, 1.5), TypeError),
        ((None, 2**70), ValueError),
        ((1,) * 33, ValueError),
    ],
)
def test_a_bad_cell_shape_creates_nothing(store, cell_shape, error):
    with pytest.raises(error, match="cell_shape"):
        open_cells(store, "w-", shape=2, dtype="f4", cell_shape=cell_shape)
    assert not store.exists()


def test_the_dataset_can_be_filtered_and_summed(z):
    peaks = z.dataset.read()
    assert ak.sum(peaks[..., 2], axis=-1).to_list()[1:] == [
        [None, None, 9, None],
        [9, None, None, None],
    ]
    assert str(ak.num(peaks, axis=2).type) == "3 * 4 * ?int64"
    assert peaks[peaks[..., 0] > 2][1, 2].to_list() == [[4, 5, 6]]


def test_fields_can_be_filtered_changed_and_opened_as_grids(store):
    z = open_cells(store, "w-", shape=(2, 2), dtype=PEAK, cell_shape=(None,))
    z[1] = [[(1.5, (1, 0, 0)), (2.5, (1, 1, 0))], []]
    assert z.dataset.select(where="any(any(x > 2))").row_numbers.tolist() == [1]
    hkl = open_cells(z.dataset["hkl"])
    assert (hkl.cell_shape, hkl.shapes().tolist()[1]) == ((None, 3), [(2, 3), (0, 3)])
    assert (hkl.counts().tolist(), hkl[1, 0][1].tolist()) == ([[0, 0], [2, 0]], [1, 1, 0])
    awkzarr.drop_fields(awkzarr.rename_fields(store, {"x": "y"}), "hkl")
    z[0, 0] = [(4,)]
    assert (z.cell_shape, z[0, 0]["y"].tolist(), z[1, 0]["y"].tolist()) == (
        (None,),
        [4],
        [1.5, 2.5],
    )


@pytest.mark.parametrize("shapes", ["infer", "any"])
def test_appended_rows_do_not_bring_their_declaration(z, store, shapes):
    awkzarr.to_zarr(awkzarr.from_ndarrays(z[:], shapes=shapes), other := store.with_name("other"))
    awkzarr.to_zarr(z, other, mode="a")
    (both := open_cells(other, "r+"))[0, 0] = np.eye(2)
    assert (both.cell_shape, spelled(both[3:])) == (None, spelled(z[:]))


def test_a_declaration_that_no_longer_fits_is_ignored(z, store):
    column = open_cells(awkzarr.to_zarr(z.dataset.read()[..., 0], store.with_name("x")), "r+")
    column[0, 0] = np.eye(2)
    assert (column.cell_shape, column[1, 2].tolist()) == (None, [1, 4])


def test_uneven_lists_are_neither_written_nor_read_as_ndarrays(store):
    z = open_cells(store, "w-", shape=1, dtype="i8", cell_shape=(None, None))
    z[0] = [[0, 1], [2, 3]]
    uneven = (cells := z.dataset.read())[cells > 0]
    with pytest.raises(awkzarr.TypeMismatchError, match="uneven"):
        awkzarr.update_rows(store, uneven, rows=[0])
    with pytest.raises(awkzarr.TypeMismatchError, match="uneven"):
        awkzarr.to_zarr(uneven, store, mode="a")
    # Awkward may carry the parameter over to lists that it no longer describes.
    lists = ak.with_parameter(ak.drop_none(uneven), "awkzarr.cell_shape", [None, None])
    stale = ak.mask(lists, [True])
    z = open_cells(awkzarr.to_zarr(stale, store, mode="w"))
    for read in (lambda: z[0], z.shapes, z.to_xarray, lambda: z.crop(0, 0)):
        with pytest.raises(ValueError, match="uneven"):
            read()


@pytest.mark.parametrize("cell_shape", [(None, 3), (3, 3)], ids=str)
@pytest.mark.parametrize("lost", ["first part", "manifest"])
def test_a_repair_keeps_the_cell_shape(store, cell_shape, lost):
    z = open_cells(store, "w-", shape=(1, 2), dtype="f4", cell_shape=cell_shape)
    awkzarr.to_zarr(np.full((1, 2), None), store, mode="a")
    z[1, 1] = np.eye(3)
    if lost == "manifest":
        (store / "zarr.json").write_text("{")
    else:
        shutil.rmtree(store / "parts" / document(store)["parts"][0][0])
    awkzarr.repair(store, apply=True)
    z = open_cells(store)
    assert (z.cell_shape, listed(z[-1])) == (cell_shape, [None, np.eye(3).tolist()])


def _fill(store, row):
    z = open_cells(store, "a", shape=(4, 3), dtype="i2", cell_shape=(None, 3))
    for column in range(3):
        z[row, column] = np.full((column, 3), row)


def test_processes_create_and_fill_one_grid(store):
    with multiprocessing.get_context("fork").Pool(4) as pool:
        pool.starmap(_fill, [(store, row) for row in range(4)])
    cells = (np.full((column, 3), row, "i2") for row, column in np.ndindex(4, 3))
    assert_same(open_cells(store), objects(cells, (4, 3)))


def test_the_views_show_the_grid_without_its_parameter(z):
    ds = z.dataset
    for text in (repr(ds), ds._repr_html_(), repr(ds.head()), ds.head()._repr_html_()):
        assert "awkzarr.cell_shape" not in text
    sizes = ds.imshow(ax=Figure().subplots()).images[0].get_array()
    assert sizes.tolist() == [[None] * 4, [None, None, 6, None], [3, None, None, None]]
    image = ds.imshow((1, 2), ax=Figure().subplots()).images[0].get_array()
    assert image.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_the_advice_for_a_filtered_grid_works(z, tmp_path):
    peaks = z.dataset.read()
    strong = peaks[peaks[..., 2] > 3]
    with pytest.raises(TypeError, match=r"ak.to_regular\(cells, axis=1\)"):
        open_cells(awkzarr.to_zarr(strong, tmp_path / "lists"))
    again = open_cells(awkzarr.to_zarr(ak.to_regular(strong, axis=1), tmp_path / "grid"))
    assert (again.shape, again[1, 2].tolist(), again[0, 0]) == ((3, 4), [[4, 5, 6]], None)
    with pytest.raises(ValueError, match=r"open_cells\(...\).to_xarray"):
        z.dataset.to_xarray()
