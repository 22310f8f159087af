import awkward as ak
import hypothesis_awkward.strategies as st_ak
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import awkzarr
from tests.support.exact import plain, scratch
from tests.support.samples import events

ARRAY = events(10)


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    store = tmp_path_factory.mktemp("rows") / "events.zarr"
    ak.to_zarr(ARRAY[:4], store, chunk_bytes=16)
    return ak.to_zarr(ARRAY[4:], store, mode="a", chunk_bytes=16)


@pytest.mark.parametrize(
    ("rows", "ids"),
    [
        (3, [3]),
        (np.int8(-1), [9]),
        ([9, 0, 9, -1], [9, 0, 9, 9]),
        (np.array([5, 1], "u1"), [5, 1]),
        (ak.Array([2, 2]), [2, 2]),
        (range(2, 5), [2, 3, 4]),
        ([], []),
        (slice(-3, None), [7, 8, 9]),
        (slice(None, 2, -3), [9, 6, 3]),
        (slice(1, 10**30, 10**30), [1]),
        (slice(20, 30), []),
        (ARRAY.id % 4 == 0, [0, 4, 8]),
        ([True, None] + [False] * 8, [0]),
    ],
)
def test_rows_are_given_in_many_ways(ds, rows, ids):
    assert ds.read(rows=rows).to_list() == [ARRAY[i].to_list() for i in ids]


@pytest.mark.parametrize("rows", [10, -11, [0, 10], [2**70], np.array([2**64 - 1], "u8"), [True]])
def test_rows_out_of_range_are_refused(ds, rows):
    with pytest.raises(IndexError, match="10 rows"):
        ds.read(rows=rows)


@pytest.mark.parametrize("rows", [1.0, [0.5], "id", True, [[0], [1]], [0, None]])
def test_rows_of_the_wrong_kind_are_refused(ds, rows):
    with pytest.raises(TypeError, match="rows must be"):
        ds.read(rows=rows)


def _assert_as_awkward(found, expected):
    assert type(found) is type(expected)
    assert plain(found) == plain(expected)
    if isinstance(expected, ak.Array | ak.Record):
        assert str(found.type) == str(expected.type)


S = np.s_
ND_KEYS = [
    *(0, -1, S[0, ...], S[0, [0, 2]], S[[3], 0], S[0, 0], S[0, 0, 0], S[..., 0], S[None, 1]),
    *(S[1:, :, 0], S[[3, 1], [0, 2]], S[[1], [2], [0]], S[2, :, None], (), S[::-1, 1:]),
    np.array([[0, 1], [3, 3]]),
    np.arange(12).reshape(4, 3) % 5 == 0,
    (np.array([True, False, True, False]), S[1:]),
    ak.Array([2, None, 0]),
    ak.Array([True, None, False, True]),
]


@pytest.mark.parametrize("key", ND_KEYS, ids=repr)
@pytest.mark.parametrize("regular", [False, True])
def test_indexing_nd_data_equals_awkward(key, regular, store):
    array = ak.from_numpy(np.arange(12).reshape(4, 3, 1), regulararray=regular)
    _assert_as_awkward(ak.to_zarr(array, store, chunk_bytes=16)[key], array[key])


@pytest.mark.parametrize(
    "key",
    [
        7,
        S[0, "muons", :2],
        S["jets", 3, "pt"],
        S[[4, 1], ["met", "id"]],
        S[2:, "jets", "pt", :1],
        S[5, "met"],
    ],
    ids=repr,
)
def test_indexing_records_equals_awkward(ds, key):
    _assert_as_awkward(ds[key], ARRAY[key])


def test_jagged_indexes_and_named_axes_work(ds, store):
    mask = ARRAY.jets.pt > 0.5
    assert ds["jets"][mask].to_list() == ARRAY.jets[mask].to_list()
    named = ak.with_named_axis(ARRAY.jets.pt, ("event", "jet"))
    stored = ak.to_zarr(named, store)
    for key in (1, S[1:3], [2, 1], {"jet": S[:1]}):
        _assert_as_awkward(stored[key], named[key])
        assert stored[key].named_axis == named[key].named_axis


def _items(array):
    length = len(array)
    number = st.integers(-length, max(length - 1, 0))
    bound = st.none() | st.integers(-3, 3)
    names = st.sampled_from(array.fields) if array.fields else st.nothing()
    return st.one_of(
        number,
        st.builds(slice, bound, bound, st.sampled_from([None, -1, 2])),
        st.lists(number, min_size=1, max_size=3),
        st.lists(st.none() | number, min_size=1, max_size=3).map(ak.Array),
        st.lists(st.booleans(), min_size=length, max_size=length).map(np.array),
        st.sampled_from([None, Ellipsis, 0]),
        names,
        st.lists(names, min_size=1, max_size=2, unique=True) if array.fields else st.nothing(),
    )


def _has_short_mask(key):
    given = [
        np.array(ak.to_list(one))
        for one in key
        if isinstance(one, int | list | np.ndarray | ak.Array)
    ]
    arrays = [np.atleast_1d(one) for one in given if one.dtype.kind in "bi"]
    length = max(map(len, arrays), default=0)
    counts = [one.sum() if one.dtype == bool and len(one) == length else length for one in arrays]
    return bool(counts) and min(counts) < counts[0]


ONE, TWO = np.array([False, False, True]), np.array([True, False, True])


@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist], ids=["regular", "var"])
def test_a_mask_after_an_integer_or_an_array_means_what_it_does_in_numpy(store, convert):
    cube = np.arange(27).reshape(3, 3, 3)
    ds = ak.to_zarr(convert(cube), store)
    for key in [(1, ONE), (1, TWO), (1, 0, TWO), (S[:], 1, TWO), ([2, 1, 0], ONE), (TWO, ONE)]:
        assert ds[key].to_list() == cube[key].tolist()
    for mask in (TWO.tolist(), ak.Array(TWO)):
        assert ds[1, mask].to_list() == cube[1, TWO].tolist()
    assert ds[1, np.zeros(3, bool)].to_list() == []
    with pytest.raises(IndexError, match="choose 2 and 3 items"):
        ds[[2, 1, 0], TWO]


@given(st_ak.constructors.arrays(min_length=1, allow_virtual=False), st.data())
def test_any_index_that_awkward_accepts_gives_the_same(array, data):
    key = tuple(data.draw(st.lists(_items(array), min_size=1, max_size=3)))
    # awkward reads past the end of such a mask, so its result is arbitrary.
    assume(not _has_short_mask(key))
    key = key[0] if len(key) == 1 else key
    try:
        expected = array[key]
        values = plain(expected)
    except Exception:
        assume(False)
    with scratch() as store:
        found = ak.to_zarr(array, store, chunk_bytes=8)[key]
        assert plain(found.read() if isinstance(found, awkzarr.Dataset) else found) == values


def test_where_applies_after_rows_and_may_use_other_columns(ds):
    rows = [8, 1, 8, 3, 0, 5]
    found = ds.read(columns="id", rows=rows, where=lambda e: ak.num(e.muons) >= 2)
    chosen = ARRAY[rows]
    assert 0 < len(found) < len(rows)
    assert found.to_list() == chosen[ak.num(chosen.muons) >= 2][["id"]].to_list()


def test_where_counts_none_as_false_and_sees_a_narrowed_dataset(ds):
    found = ds["muons"].read(where=lambda muons: ak.max(muons.pt, axis=1) > 0.5)
    assert found.to_list() == [r for r in ARRAY.muons.to_list() if any(m["pt"] > 0.5 for m in r)]
    assert len(ds.read(where=lambda e: [None] * len(e))) == 0


def test_where_runs_batch_by_batch(ds):
    sizes = []
    found = ds.read(where=lambda e: sizes.append(len(e)) or e.id % 2 == 1, batch_size=4)
    assert found.id.to_list() == [1, 3, 5, 7, 9]
    assert sizes == [4, 4, 2]


@pytest.mark.parametrize(
    "where", [lambda e: e.muons.pt > 0, lambda e: e.id, lambda e: True, [True]]
)
def test_where_must_give_one_boolean_per_row(ds, where):
    with pytest.raises(TypeError, match="where must"):
        ds.read(where=where)


@pytest.mark.parametrize("rows", [range(10**12), range(-(10**30), 0), range(1, -(10**12), -1)])
def test_a_huge_range_is_out_of_range_at_once(rows, store):
    ds = ak.to_zarr([1, 2], store)
    for read in (lambda: ds[rows], lambda: ds.read(rows=rows)):
        with pytest.raises(IndexError, match="out of range"):
            read()


@pytest.mark.parametrize("rows", [range(0), range(-2, 3), range(4, -3, -2), range(1, 9**30, 9**30)])
def test_a_range_is_a_list_of_rows(rows, store):
    ds = ak.to_zarr(array := ak.Array([[n] for n in range(5)]), store)
    assert ds[rows].to_list() == ds.read(rows=rows).to_list() == [array[n].to_list() for n in rows]
