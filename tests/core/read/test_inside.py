"""Integers and slices on inner axes go into the read."""

import tracemalloc

import awkward as ak
import hypothesis_awkward.strategies as st_ak
import numpy as np
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

import awkzarr
from tests.support.exact import plain, scratch
from tests.support.samples import every_node
from tests.support.stores import Counting

bounds = st.none() | st.integers(-4, 4) | st.sampled_from([2**40, -(2**40)])
inner = st.integers(-3, 2) | st.builds(
    slice, bounds, bounds, st.sampled_from([None, None, 2, -1, -2])
)
leading = st.sampled_from([0, -1, slice(None), slice(None, None, -1), [-1, 0, 0], ...])
others = st.sampled_from([None, ..., [0], [1, 0], np.array([[0], [0]])])


def _outcome(array, key):
    try:
        found = array[key]
    except (IndexError, ValueError, TypeError) as error:
        return type(error)
    return plain(found), str(found.type) if isinstance(found, ak.Array) else None


def _in_lists(array, data):
    """In one more level of lists, of any kind."""
    layout, kind = array.layout, data.draw(st.sampled_from(["none", "var", "regular", "starts"]))
    if kind == "regular":
        return ak.Array(ak.contents.RegularArray(layout, max(len(array) // 2, 1)))
    offsets = ak.index.Index64([0, len(array) // 2, len(array)])
    if kind == "starts":
        return ak.Array(ak.contents.ListArray(offsets[:1], offsets[2:], layout))
    return ak.Array(ak.contents.ListOffsetArray(offsets, layout)) if kind == "var" else array


arrays = st_ak.constructors.arrays(min_length=1, allow_virtual=False) | st.sampled_from(
    list(every_node().values())
)


@given(arrays, leading, st.lists(inner | inner | others, min_size=1, max_size=3), st.data())
def test_any_inner_index_gives_what_awkward_gives(array, first, rest, data):
    array, key = _in_lists(_in_lists(array, data), data), (first, *rest)
    with scratch() as store:
        for _ in range(data.draw(st.integers(1, 2))):
            ds = ak.to_zarr(array, store, mode="a", chunk_bytes=8)
        try:
            expected = _outcome(ds.read(), key)
        except Exception:
            # Awkward has failed in a way of its own.
            return
        assert _outcome(ds, key) == expected


@st.composite
def blocks(draw):
    """Three items along each axis, so that most indexes fit, with records at any depth."""
    depth = draw(st.integers(2, 4))
    layout = ak.contents.NumpyArray(np.arange(3**depth))
    for _ in range(depth - 1):
        layout = ak.contents.RegularArray(layout, 3)
        if draw(st.booleans()):
            layout = layout.to_ListOffsetArray64(True)
        if draw(st.integers(0, 4)) == 0:
            layout = ak.contents.UnmaskedArray(layout)
        if draw(st.booleans()):
            layout = ak.contents.RecordArray([layout], draw(st.sampled_from([["x"], ["x"], None])))
    return ak.Array(layout)


masks = st.lists(st.booleans(), min_size=3, max_size=3)
picks = st.lists(st.integers(-3, 2), min_size=1, max_size=3)
advanced = (
    masks
    | picks
    | (masks | picks).map(np.array)
    | st.lists(masks, min_size=3, max_size=3).map(np.array)
)
short_slices = st.builds(slice, st.sampled_from([None, 1]), st.sampled_from([None, 2]))
several = st.lists(inner | short_slices | advanced | others | st.just("x"), min_size=1, max_size=4)


@given(blocks(), leading | advanced, several)
@example(ak.Array([{"img": [[1, 2, 3], [4, 5, 6], [7, 8, 9]]}]), 0, [slice(None), 1])
@example(ak.Array([{"img": [[1, 2, 3], [4, 5, 6], [7, 8, 9]]}]), 0, [None, 0, slice(1, 3)])
@example(ak.Array([[1, 2], [3, 4]]), [True, False], [[1, 0]])
def test_several_indexes_into_records_give_what_awkward_gives(array, first, rest):
    key = (first, *rest)
    assume(sum(isinstance(item, str) for item in key) <= str(array.type).count("{x"))
    assume("(" not in str(array.type) or not any(isinstance(item, str) for item in key))
    # Given a mask after an integer or an array, awkward reads past the end of its own buffer.
    broadcast = [np.asarray(item) for item in key if isinstance(item, int | list | np.ndarray)]
    assume(all(item.dtype != bool or item.all() for item in broadcast[1:]))
    with scratch() as store:
        ds = ak.to_zarr(array, store, chunk_bytes=8)
        try:
            expected = _outcome(array, key)
        except Exception:
            # Awkward has failed in a way of its own.
            return
        assert _outcome(ds, key) == expected


IMAGE = np.random.default_rng(0).integers(0, 4096, (1500, 1500), "u2")
STORED = {
    "lists": lambda: ak.unflatten(ak.from_regular(ak.Array(IMAGE)), [len(IMAGE)]),
    "regular lists": lambda: [IMAGE],
    "nD leaf": lambda: IMAGE[None],
    "field": lambda: {"image": IMAGE[None], "other": [[1]]},
    "option in a union": lambda: ak.concatenate([ak.Array(IMAGE[None])[[0, None]], [["a"]]]),
}


@pytest.mark.parametrize("name", STORED)
def test_a_crop_fetches_only_its_chunks(store, name):
    ak.to_zarr(STORED[name](), store)
    ds = awkzarr.open(counting := Counting(store))
    found = ds[0, "image", 700:716, -16:] if name == "field" else ds[0, 700:716, -16:]
    assert found.to_list() == IMAGE[700:716, -16:].tolist()
    assert sum(size for _, size in counting.reads) < IMAGE.nbytes / 25


def test_an_ellipsis_stands_for_the_axes_that_are_read_whole(store):
    ak.to_zarr(IMAGE.reshape(1, 1, -1), store)
    assert awkzarr.open(counting := Counting(store))[..., -1].to_list() == [[IMAGE[-1, -1]]]
    assert sum(size for _, size in counting.reads) < IMAGE.nbytes / 25


@pytest.mark.parametrize("assigned", [False, True])
def test_a_crop_of_images_of_differing_sizes(store, assigned):
    ak.to_zarr(cells := [IMAGE[:3, :5], IMAGE], store)
    if assigned:
        awkzarr.open_cells(store, "w", shape=(1, 2), dtype="u2")[0] = cells
    z = awkzarr.open_cells(counting := Counting(store))
    assert z.shapes().ravel().tolist() == [(3, 5), IMAGE.shape]
    assert "data-data" not in counting.arrays
    assert (z.crop((0, 1)[-z.ndim :], np.s_[700:716, -16:]) == IMAGE[700:716, -16:]).all()
    assert sum(size for _, size in counting.reads) < IMAGE.nbytes / 25


LARGE = {
    "list": lambda: ak.unflatten(np.arange(4_000_000), [4_000_000]),
    "image": lambda: np.arange(4_000_000).reshape(1, 2000, 2000),
    "string": lambda: ["0, 1, 2" * 4_000_000],
}


@pytest.mark.parametrize("name", LARGE)
def test_head_and_the_widget_read_only_the_start_of_a_large_row(store, name):
    ds = ak.to_zarr({"x": LARGE[name]()}, store)
    ds.select(rows=[]).explore()
    tracemalloc.start()
    try:
        head, explorer = ds.head(), ds.explore()
        texts = repr(head), head._repr_html_(), str(explorer._shown)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 << 20
    assert all("0, 1, 2" in text for text in texts)
    assert head.array.layout.nbytes == explorer.array.layout.nbytes >= 28_000_000


def test_the_widget_unfolds_what_it_has_not_read_yet(store):
    rows = [{"hits": [{"n": n, "x": [n] * 300, "text": "é" * 3000} for n in range(500)]}]
    page = ak.to_zarr(rows, store).explore()._page
    found = page.inside([0, 0], 450)
    assert (found["labels"][1], found["rows"][1][0]["text"], found["total"]) == ("451", "451", 500)
    found = page.inside([0, 0, 451, 1], 290)
    assert (found["labels"], found["rows"][0][0]["text"]) == (
        list(map(str, range(290, 300))),
        "451",
    )
    assert page.inside([0, 0, 3, 2], 0)["text"] == '"' + "é" * 3000 + '"'


def test_categories_that_are_lists_are_cut_after_the_parts_have_merged_them(store):
    parts = [([[1, 2, 3], [1, 2, 4], []], [2, 0, 1]), ([[1, 2, 4], [9]], [1, 0])]
    rows = [lists[i] for lists, index in parts for i in index]
    for lists, index in parts:
        layout = ak.contents.IndexedArray(
            ak.index.Index64(index), ak.to_layout(lists), parameters={"__array__": "categorical"}
        )
        ds = awkzarr.to_zarr(layout, store, mode="a")
    assert ds[:, :2].to_list() == [row[:2] for row in rows]
    assert ds[[4, 1], ::-1].to_list() == [rows[4][::-1], rows[1][::-1]]
