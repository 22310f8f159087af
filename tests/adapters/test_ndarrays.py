import awkward as ak
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from awkzarr._adapters.ndarrays import from_ndarrays, to_ndarrays, unfold
from tests.support.numpy_arrays import QUICK, assert_same, cells, ndarrays, ragged_arrays


@QUICK
@given(ragged_arrays(), st.sampled_from(["infer", "any"]), st.data())
def test_any_rows_of_any_ragged_array_come_back(data, shapes, more):
    array = from_ndarrays(data, shapes=shapes)
    assert_same(to_ndarrays(array), data)
    rows = np.array(more.draw(st.lists(st.integers(0, len(data) - 1), max_size=4)), np.int64)
    assert_same(to_ndarrays(array[rows]), data[rows])


@QUICK
@given(st.lists(st.none() | ndarrays(np.dtype(">i2")), max_size=5))
def test_unfolding_gives_the_lists_that_numpy_gives(items):
    expected = [None if item is None else item.tolist() for item in items]
    assert unfold(from_ndarrays(items, shapes="any")).tolist() == expected


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([(2,), (2,)], "var * float32"),
        ([(0, 2), (3, 2)], "var * 2 * float32"),
        ([(1, 0, 2), (2, 0, 2)], "var * 0 * 2 * float32"),
    ],
)
def test_arrays_that_differ_in_their_first_axis_become_lists(shapes, expected):
    assert str(from_ndarrays([np.ones(s, "f4") for s in shapes]).type.content) == expected


@pytest.mark.parametrize("shapes", [[(1, 2), (1, 3)], [(2,), (2, 1)], [(), ()]])
def test_other_arrays_become_records(shapes):
    array = from_ndarrays([np.ones(shape, "f4") for shape in shapes])
    assert array.layout.parameter("__record__") == "awkzarr.ndarray"
    assert array["shape"].tolist() == [list(shape) for shape in shapes]
    assert array.type.content == from_ndarrays([], "f4", shapes="any").type.content


@pytest.mark.parametrize("inner", [(), (3,)])
def test_many_small_arrays_come_back_writable_and_apart(inner):
    random = np.random.default_rng(0)
    data = cells([random.random((n, *inner), "f4") for n in random.integers(0, 5, 1000)])
    data[1], data[2], data[7] = np.ones((4, *inner), "f4"), np.ones((8, *inner), "f4")[::2], None
    result = to_ndarrays(from_ndarrays(data))
    assert_same(result, data)
    result[1][:] = -1
    assert_same(result[2:], data[2:])


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ([[1, 2], [1.5]], "var * float64"),
        ([np.ones(1, "i1"), [], np.array([])], "var * int8"),
        ([np.ones(1, "u1"), np.ones(2, ">i2"), np.zeros(1, "u1")], "var * int16"),
        ([[], None], "option[var * float64]"),
        ([None], "option[var * unknown]"),
    ],
)
def test_dtypes_are_promoted(items, expected):
    array = from_ndarrays(items)
    assert str(array.type.content) == expected
    assert array.tolist() == [None if item is None else list(item) for item in items]


@pytest.mark.parametrize(
    ("items", "dtype"),
    [
        ([[1.5]], "i4"),
        ([[300]], "u1"),
        ([[-1]], "u8"),
        ([[2**63]], "i8"),
        ([[2.0**63]], "i8"),
        ([[2**70]], "i8"),
        ([[np.nan]], "i4"),
        ([[1e300]], "f4"),
        ([[1j]], "f8"),
        ([[2]], "?"),
        ([["1"]], "i4"),
        ([["abc"]], "U2"),
        ([np.array(["2020-01-01T12"], "M8[h]")], "M8[D]"),
        ([np.array([(300,)], [("x", "i4")])], [("x", "u1")]),
        ([[(1.5, 0)]], "i1,f4"),
        ([[("abc", 0)]], "U2,f4"),
        ([["2020-01-01T12"]], "M8[D]"),
        ([[2**53 + 1], [0.5]], None),
        ([np.array([2**64 - 1], "u8"), np.array([-1])], None),
    ],
)
def test_a_conversion_that_changes_a_value_is_refused(items, dtype):
    with pytest.raises(ValueError, match="not fit"):
        from_ndarrays(items, dtype)


def test_a_conversion_that_keeps_or_rounds_values_is_made():
    assert from_ndarrays([[0.1]], "f4").tolist() == [[float(np.float32(0.1))]]
    assert from_ndarrays([[2.0], [2**62 + 1, 1.0]], "i8").tolist() == [[2], [2**62 + 1, 1]]
    assert from_ndarrays([[(1, 2.5)], []], "i2,f4").tolist() == [[{"f0": 1, "f1": 2.5}], []]
    assert to_ndarrays(from_ndarrays([["a"], ["abc"]], str))[0].dtype == "U3"


def test_times_can_be_given_as_text_or_as_counts():
    cells = to_ndarrays(from_ndarrays([["1970-01-02"], [], [24]], "M8[h]"))
    assert [cell.view("i8").tolist() for cell in cells] == [[24], [], [24]]


def test_one_record_gives_one_array():
    record = from_ndarrays([[5], [[1, 2]]], "u1")[1]
    assert_same(to_ndarrays(record), np.array([[1, 2]], "u1"))
    assert unfold(record).tolist() == [[1, 2]]


def test_bad_arguments_are_explained():
    with pytest.raises(TypeError, match="no dtype in common"):
        from_ndarrays([[1], ["a"]])
    with pytest.raises(ValueError, match="item 1 does not make an ndarray"):
        from_ndarrays([[1], [[1], [2, 3]]])
    with pytest.raises(ValueError, match='"infer" or "any"'):
        from_ndarrays([], shapes="all")
    with pytest.raises(TypeError, match="not str"):
        from_ndarrays("abc")


def test_masked_cells_keep_their_masks():
    data = cells([np.ma.masked_equal([[1, 2]], 2), np.ma.masked_equal([3], 0)])
    result = to_ndarrays(from_ndarrays(data))
    assert [cell.tolist() for cell in result] == [[[1, None]], [3]]


def test_cells_can_be_ragged_themselves():
    data = cells([cells([np.ones(2, "u1"), np.ones(0, "u1")]), cells([np.ones(1, "u1")])])
    assert str(from_ndarrays(data).type) == "2 * var * var * uint8"
    assert_same(to_ndarrays(from_ndarrays(data)), data)


def test_a_rectangular_array_gives_one_ndarray_for_each_row():
    data = np.arange(6).reshape(2, 3)
    assert_same(to_ndarrays(ak.Array(data)), cells(list(data)))


def test_unfolding_reaches_fields_and_keeps_attrs():
    images = from_ndarrays([[[1, 2]], [[3], [4]], [5]])
    array = ak.Array({"id": [0, 1, 2], "image": images}, attrs={"unit": "m"})
    result = unfold(array[:2])
    assert str(result.type) == "2 * {id: int64, image: var * var * int64}"
    assert result.image.tolist() == [[[1, 2]], [[3], [4]]]
    assert result.attrs == {"unit": "m"}


@pytest.mark.parametrize("convert", [to_ndarrays, unfold])
@pytest.mark.parametrize("shape", [[3], [-1, -2], [], [2**62, 4], [2.0], 2, [None]], ids=str)
def test_a_record_whose_shape_does_not_fit_its_data_is_refused(convert, shape):
    array = ak.Array([{"shape": shape, "data": [1, 2]}], with_name="awkzarr.ndarray")
    with pytest.raises(ValueError, match=r"awkzarr\.ndarray"):
        convert(array)


def test_unfolding_more_empty_lists_than_memory_holds_is_refused():
    with pytest.raises(MemoryError, match="more than this machine has"):
        unfold(from_ndarrays([np.empty((2**50, 0), "u1")], shapes="any"))
