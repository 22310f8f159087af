"""Arrays of differing shapes join however they arrive, and keep their shapes."""

import itertools
import pickle
import random
from collections import Counter

import awkward as ak
import numpy as np
import pandas as pd
import pytest

import awkzarr
from awkzarr import from_ndarrays
from tests.support.stores import files


def crop(*shape, dtype="f4"):
    return (np.arange(np.prod(shape, dtype=int)) + sum(shape)).astype(dtype).reshape(shape)


FIVES = [crop(2, 5), crop(0, 5), crop(3, 5)]
SEVENS = [crop(1, 7)]
CUBES = [crop(2, 3, 2), crop(0, 3, 2)]
MIXED = [crop(2, 2), crop(4), crop(), crop(0, 3)]

#: Each puts an array of cells into rows, and has the index that gives the cells back.
PLACES = {
    "rows": (lambda cells: cells, lambda rows: rows),
    "field": (lambda cells: ak.Array({"n": np.zeros(len(cells)), "c": cells}), lambda rows: rows.c),
    "lists": (lambda cells: ak.unflatten(cells, [0, len(cells)]), ak.flatten),
    "masked": (lambda cells: ak.mask(cells, np.ones(len(cells), bool)), ak.drop_none),
    "with None": (lambda cells: cells[[None, *range(len(cells))]], ak.drop_none),
    "picked": (lambda cells: cells[::-1][np.arange(len(cells))[::-1]], lambda rows: rows),
}


def assert_cells(found, expected):
    found = awkzarr.to_ndarrays(found) if isinstance(found, ak.Array) else found
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        if theirs is None:
            assert ours is None
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def appended(store, batches, **options):
    for batch in batches:
        ds = ak.to_zarr(batch, store, mode="a", **options)
    return ds


def streamed(store, batches, part_bytes=10**8):
    with awkzarr.Writer(store, part_bytes=part_bytes) as writer:
        for batch in batches:
            writer.write(batch)
    return writer.dataset


ROUTES = {
    "append": appended,
    "Writer": streamed,
    "Writer of many parts": lambda store, batches: streamed(store, batches, 1),
    "write_part": lambda store, batches: awkzarr.commit(
        store, [awkzarr.write_part(batch, store) for batch in batches]
    ),
    "open": lambda store, batches: awkzarr.open(
        [ak.to_zarr(batch, f"{store}{i}") and f"{store}{i}" for i, batch in enumerate(batches)]
    ),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("place", PLACES)
def test_lists_and_records_join_in_any_order(route, place, tmp_path):
    wrap, unwrap = PLACES[place]
    orders = [*itertools.permutations([FIVES, SEVENS, MIXED]), (FIVES, CUBES), ([crop(3)], MIXED)]
    for number, order in enumerate(orders):
        ds = ROUTES[route](tmp_path / f"{number}-", [wrap(from_ndarrays(one)) for one in order])
        assert_cells(unwrap(ds.read()), [cell for one in order for cell in one])


def frame(cells):
    return pd.DataFrame({"c": pd.Series(list(cells), dtype=object)})


CONTAINERS = {
    "frame": frame,
    "dict": lambda cells: {"c": list(cells)},
    "dicts": lambda cells: [{"c": cell} for cell in cells],
    "generator": lambda cells: ({"c": cell} for cell in cells),
}


@pytest.mark.parametrize("second", CONTAINERS)
@pytest.mark.parametrize("first", CONTAINERS)
def test_crops_join_whatever_holds_them(first, second, tmp_path):
    for number, (old, new) in enumerate(itertools.permutations([FIVES, SEVENS, MIXED[::3]], 2)):
        store = tmp_path / str(number)
        ds = appended(store, [CONTAINERS[first](old), CONTAINERS[second](new)])
        assert_cells(ds.read().c, old + new)
        ds = awkzarr.update_rows(store, CONTAINERS[second](CUBES[:1]), rows=[0])
        assert_cells(ds.read().c, CUBES[:1] + old[1:] + new)


@pytest.mark.parametrize("seed", range(12))
def test_random_changes_agree_with_a_list_of_arrays(seed, store):
    chance, cells = random.Random(seed), []

    def some(count):
        inner = chance.choice([(5,), (5,), (7,), (2, 3), (0,)])
        shapes = [(chance.randrange(4), *inner) for _ in range(count)]
        shapes[1:2] = [chance.choice([(), (3,), shapes[0], shapes[0]])][: count - 1]
        return [crop(*shapes[0])] + [
            crop(*one) if chance.random() < 0.8 else None for one in shapes[1:]
        ]

    for _ in range(8):
        action = chance.choice(["append", "append", "update", "delete", "compact"])
        if action == "append" or len(cells) < 2:
            cells += (new := some(chance.randint(1, 4)))
            ak.to_zarr({"c": from_ndarrays(new)}, store, mode="a", bundle=chance.random() < 0.3)
        elif action == "update":
            rows = chance.sample(range(len(cells)), 2)
            cells[rows[0]], cells[rows[1]] = new = some(2)
            awkzarr.update_rows(store, {"c": from_ndarrays(new)}, rows=rows, evolve=True)
        elif action == "delete":
            del cells[row := chance.randrange(len(cells))]
            awkzarr.delete_rows(store, rows=[row])
        else:
            awkzarr.compact(store, part_bytes=chance.choice([10_000, 10**8]))
        rows = chance.choices(range(len(cells)), k=5)
        assert_cells(ak.from_zarr(store).c, cells)
        assert_cells(ak.from_zarr(store, rows=rows).c, [cells[row] for row in rows])
    assert awkzarr.open(store).verify().rows == len(cells)


def test_an_update_keeps_the_shape_of_an_array_without_items(store):
    ak.to_zarr({"c": from_ndarrays(SEVENS)}, store)
    new = {"c": from_ndarrays([crop(0, 5)])}
    with pytest.raises(awkzarr.TypeMismatchError, match="evolve"):
        awkzarr.update_rows(store, new, rows=[0])
    assert_cells(awkzarr.update_rows(store, new, rows=[0], evolve=True).read().c, [crop(0, 5)])


@pytest.mark.parametrize("order", list(itertools.permutations([FIVES, SEVENS, MIXED], 2)))
def test_they_join_inside_a_union(order, store):
    ds = appended(store, [ak.concatenate([["a"], from_ndarrays(one)]) for one in order])
    assert len(ds.form.contents) == 2
    assert_cells([one for one in ds.to_numpy() if not isinstance(one, str)], order[0] + order[1])


def test_a_fill_value_follows_lists_that_are_opened_with_others(tmp_path):
    ak.to_zarr(from_ndarrays([crop(1, 5)]), tmp_path / "a", fill_value=-1)
    ak.to_zarr(from_ndarrays(SEVENS), tmp_path / "b")
    padded = awkzarr.open([tmp_path / "a", tmp_path / "b"]).to_numpy(pad=True)
    assert padded[0, 0, 5:].tolist() == [-1, -1]


def test_an_append_writes_no_old_part_again(store):
    ak.to_zarr(from_ndarrays(FIVES), store)
    before = files(store / "parts")
    ds = appended(store, [from_ndarrays(SEVENS)])
    assert before.items() < files(store / "parts").items()
    assert ds.verify().parts == 2
    assert ds.form == from_ndarrays(FIVES + SEVENS).layout.form
    assert_cells(ak.from_zarr(store, version=0), FIVES)


@pytest.mark.parametrize("dense", [crop(2, 3, 4), crop(2, 0, 4), crop(2, 3, 0)])
@pytest.mark.parametrize("other", [FIVES, MIXED])
def test_the_rows_of_a_dense_array_join_too(dense, other, store):
    ds = appended(store, [dense, from_ndarrays(other), ak.from_numpy(dense, regulararray=True)])
    assert_cells(ds.read(), [*dense, *other, *dense])


@pytest.mark.parametrize(
    "dtype", ["?", "u1", ">i2", "c8", "M8[s]", "U3", [("a", "i2"), ("b", "f4")]]
)
def test_any_dtype_joins(dtype, store):
    cells = [crop(*shape, dtype=dtype) for shape in [(2, 5), (1, 7), (3, 5)]]
    assert_cells(appended(store, [from_ndarrays([one]) for one in cells]).read(), cells)


def test_numbers_are_promoted_and_never_rounded(store):
    ds = appended(store, [from_ndarrays([crop(2, 5, dtype="i2")]), from_ndarrays(SEVENS)])
    assert_cells(ds.read(), [crop(2, 5), *SEVENS])
    ak.to_zarr(from_ndarrays([np.full((1, 2), 2**53 + 1)]), store, mode="w")
    with pytest.raises(awkzarr.TypeMismatchError, match="exactly"):
        appended(store, [from_ndarrays(SEVENS)])


def test_masks_and_fill_values_stay(store):
    masked = np.ma.masked_less(crop(2, 5), 9)
    ak.to_zarr({"c": from_ndarrays([masked])}, store, fill_value={"c": -1})
    for fill, options in (-1, {}), (-2, {"fill_value": {"c": -2}}):
        ds = ak.to_zarr({"c": from_ndarrays(SEVENS)}, store, mode="a", **options)
        padded = ds["c"].to_numpy(pad=True)
        np.testing.assert_array_equal(padded[0, :, :5], masked.filled(fill))
        assert (padded[0, :, 5:] == fill).all()


def test_the_items_can_still_evolve_into_a_union(store):
    def records(shape, value):
        return ak.to_regular(ak.Array([[[{"v": value}] * shape[1]] * shape[0]]), axis=2)

    batches = [
        records((1, 2), 1),
        records((1, 2), "a"),
        records((1, 3), True),
        records((2, 1), "b"),
    ]
    ds = appended(store, batches, evolve=True)
    assert ds.read().data.v.to_list() == [[1, 1], ["a", "a"], [True] * 3, ["b", "b"]]
    assert ds.read(columns="shape").shape.to_list() == [[1, 2], [1, 2], [1, 3], [2, 1]]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (np.ones((1, 2)), np.ones((1, 3))),
        (np.ones((1, 2, 2)), np.ones((1, 2, 3))),
        ([[1.0, 2.0]], from_ndarrays([np.ones((1, 2))])),
        (from_ndarrays([np.ones((1, 2))]), [[1.0, 2.0]]),
    ],
)
def test_dense_rows_and_plain_lists_become_records_only_when_asked(first, second, store):
    ak.to_zarr(first, store)
    with pytest.raises(awkzarr.TypeMismatchError, match='shapes="any"'):
        ak.to_zarr(second, store, mode="a")
    cells = [np.array(ak.to_list(rows[0])) for rows in (first, second)]
    assert_cells(appended(store, [from_ndarrays(cells[1:], shapes="any")]).read(), cells)


@pytest.mark.parametrize("lists", [[[[1.0], [2.0, 3.0]]], ["text"], [["a"]], [[{"x": 1.0}]]])
def test_other_lists_do_not_become_ndarrays(lists, store):
    ak.to_zarr(lists, store)
    with pytest.raises(awkzarr.TypeMismatchError):
        ak.to_zarr(from_ndarrays(MIXED), store, mode="a")


@pytest.mark.parametrize("other", [SEVENS, MIXED[:2]])
def test_an_update_takes_other_shapes(other, store):
    ak.to_zarr({"n": [0, 1, 2], "c": from_ndarrays(FIVES)}, store)
    rows = list(range(len(other)))
    awkzarr.update_rows(store, {"c": from_ndarrays(other)}, rows=rows, evolve=True)
    ds = awkzarr.update_rows(store, {"c": from_ndarrays([crop(1, 9)])}, rows=[2])
    assert_cells(ds.read().c, [*other, *FIVES[len(other) : 2], crop(1, 9)])


def test_a_grid_of_lists_takes_any_cell(store):
    cells = np.empty((2, 2), object)
    cells.flat = [crop(n, 5) for n in range(4)]
    ak.to_zarr(cells, store)
    grid = awkzarr.open_cells(store, "r+")
    for place, cell in {(0, 0): crop(4, 5), (0, 1): crop(1, 7), (1, 0): None}.items():
        grid[place] = cells[place] = cell
        assert_cells(grid[...].ravel(), cells.ravel())
    assert grid.shapes().tolist() == [[(4, 5), (1, 7)], [None, (3, 5)]]
    assert_cells([grid.crop((1, 1), np.s_[1:, ::2])], [cells[1, 1][1:, ::2]])


def test_a_field_of_the_items_can_be_renamed_in_cells_that_were_assigned_as_lists(store):
    old, new = ([(name, "i2"), ("b", "f4")] for name in "ac")
    cells = np.empty((2, 2), object)
    cells.flat = [crop(n, 5, dtype=old) for n in range(4)]
    ak.to_zarr(cells, store)
    grid = awkzarr.open_cells(store, "r+")
    for place, shape in {(0, 0): (4, 5), (0, 1): (1, 7)}.items():
        grid[place] = cells[place] = crop(*shape, dtype=old)
    awkzarr.rename_fields(store, {"data.a": "c"})
    assert_cells(grid[...].ravel(), [cell.astype(new) for cell in cells.flat])


@pytest.fixture(scope="module", params=[(), (3,), (4,), (2, 0), (2, 3)], ids=str)
def pair(request, tmp_path_factory):
    """A dataset with parts of lists, and the same rows written as records at once."""
    chance, folder = random.Random(1), tmp_path_factory.mktemp("shapes")
    batches = [
        [crop(chance.randrange(20), *request.param) for _ in range(300)] + [None],
        list(crop(3, 2, *request.param)),
        [crop(2, 2), crop(1, 7)],
        [crop(chance.randrange(4), 6) + 500 for _ in range(10)],
    ]
    arrays = [from_ndarrays(one) for one in batches]
    arrays[1] = np.array(batches[1])
    appended(folder / "grown", [{"c": one} for one in arrays], chunk_bytes=64)
    whole = {"c": from_ndarrays([cell for one in batches for cell in one])}
    return awkzarr.open(folder / "grown"), ak.to_zarr(whole, folder / "whole")


@pytest.mark.parametrize(
    "read",
    [
        lambda ds: ds.read(),
        lambda ds: ds.read(columns="c.shape"),
        lambda ds: ds.read(columns="c.data", rows=[305, 7, 7, 300, 302, 0]),
        lambda ds: ds.read(virtual=True).c.shape,
        lambda ds: ds.read(virtual=True, rows=slice(None, None, -7)).c.data,
        lambda ds: ds["c", "shape"][5:, 1:],
        lambda ds: ds[[3, 301], "c", "data"][:, ::2],
        lambda ds: ak.concatenate(list(ds.batches(50))),
        lambda ds: pickle.loads(pickle.dumps(ds)).read(rows=[4]),
    ],
)
def test_every_read_gives_what_records_would(pair, read):
    assert read(pair[0]).to_list() == read(pair[1]).to_list()


@pytest.mark.parametrize(
    "where",
    [
        "len(c.shape) == 2",
        "c.shape[0] == 19",
        "any(c.shape == 3)",
        "max(c.shape) > 15",
        "all(c.shape < 4)",
        "len(c.data) > 40",
        "len(c.data) == 0",
        "len(c.data) == 6",
        "any(c.data > 30)",
        "c is None",
    ],
)
def test_filters_skip_no_row_that_matches(pair, where):
    assert pair[0].read(where=where).to_list() == pair[1].read(where=where).to_list()


def test_statistics_are_those_of_records(pair):
    found, expected = (ds.describe() for ds in pair)
    for name in ("c", "c.shape", "c.data"):
        for key in ("count", "missing", "min", "max", "shapes", "lists"):
            ours, theirs = getattr(found[name], key), getattr(expected[name], key)
            assert ours == theirs, (name, key)
    assert pair[0].verify().parts == 4
    assert "awkzarr.ndarray" in pair[0]._repr_html_()


@pytest.mark.parametrize("unit", [3, 4])
def test_the_spread_of_sizes_is_true_or_absent(unit, store):
    cells = [crop(n, unit) for n in range(100)]
    ds = appended(store, map(from_ndarrays, [cells, SEVENS, cells[:2]]))
    (lengths,) = ds.describe()["data"].lists
    sizes = [cell.size for cell in (*cells, *SEVENS, *cells[:2])]
    assert (lengths.min, lengths.max) == (0, max(sizes))
    counts = Counter(size // lengths.bin_width for size in sizes)
    expected = [counts[i] for i in range(max(counts) + 1)]
    assert list(lengths.histogram) == (expected if unit == 4 else [])


def test_edits_and_compaction_keep_the_shapes(store):
    appended(store, [{"c": from_ndarrays(one)} for one in (FIVES, SEVENS, FIVES)])
    awkzarr.add_fields(store, {"n": "len(c.data)"})
    awkzarr.rename_fields(awkzarr.delete_rows(store, rows=[0]), {"c": "crop"})
    cells = [*FIVES[1:], *SEVENS, *FIVES]
    for ds in awkzarr.open(store), awkzarr.compact(store):
        assert_cells(ds.read().crop, cells)
        assert ds.read().n.to_list() == [cell.size for cell in cells]


@pytest.mark.heavy
def test_dask_reads_some_columns(store):
    import dask

    import awkzarr.dask

    appended(store, [{"c": from_ndarrays(one)} for one in (FIVES, SEVENS)])
    found = dask.compute(*awkzarr.dask.to_delayed(store, columns="c.shape"), scheduler="sync")
    assert ak.concatenate(found).c.shape.to_list() == [list(one.shape) for one in FIVES + SEVENS]


@pytest.mark.parametrize("place", [lambda x: x, lambda x: {"x": [x]}])
def test_arrays_of_any_shape_join_lists_of_lists(store, place):
    crops = [crop(2, 3, dtype="f8"), crop(1, 2, dtype="f8")]
    before = awkzarr.to_zarr([place([[1.0], [2.0, 3.0]])], store).type.content
    ds = awkzarr.to_zarr([place(one) for one in crops], store, mode="a")
    assert ds.type.content == before
    assert ds[1:].to_list() == [place(one.tolist()) for one in crops]


@pytest.fixture
def crops(store):
    return awkzarr.to_zarr([{"x": [one], "n": [1, 2]} for one in (crop(2, 3), crop(1, 2))], store)


@pytest.mark.parametrize(
    "key", [np.s_[0, "x", 0, :1], np.s_[:, :, 0], np.s_["x", ..., 0], np.s_[:, :, [0], "x"]]
)
def test_an_index_never_cuts_the_shape_and_the_data_alike(crops, key):
    with pytest.raises(IndexError, match="reaches into ndarrays"):
        crops[key]


@pytest.mark.parametrize(
    "key", [np.s_[:, 0], np.s_[0, "x", 0, "data", :1], np.s_[:, "n", 1], np.s_[:, "x", :, :]]
)
def test_other_indexes_beside_ndarrays_are_those_of_awkward(crops, key):
    assert crops[key].to_list() == crops.read()[key].to_list()


def test_pandas_gets_ndarrays_from_inside_lists_and_records(store):
    cells = [crop(2, 3), crop(1, 2)]
    found = awkzarr.to_zarr([{"a": cells, "b": {"x": one}} for one in cells], store).to_pandas()
    assert_cells(found["a"][1], cells)
    assert_cells([row["x"] for row in found["b"]], cells)
