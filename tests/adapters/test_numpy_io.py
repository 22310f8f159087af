import awkward as ak
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from awkzarr._adapters.inputs import whole as from_numpy
from awkzarr._adapters.numpy_out import to_numpy
from awkzarr._core.layout.fill_values import resolve_fill_values
from tests.support.numpy_arrays import QUICK, assert_same, cells, dtypes, masked_arrays, ndarrays


def back(array, pad=False, fills=None):
    return to_numpy(ak.Array(array), pad=pad, fill_values=fills or {})


def round_trip(data):
    array = from_numpy(data)
    return back(array, fills=resolve_fill_values(data, array, None))


DTYPES = [
    ">i2",
    ">c16",
    ">M8[10s]",
    "m8",
    "f2",
    np.longdouble,
    "S4",
    ">U3",
    "V5",
    [],
    [("m", "f4", (2, 3)), ("n", [("a", "u1"), ("s", "S4")])],
    [("r", [("x", ">f8"), ("u", "U2", (2,))], (3,)), ("none", "i4", (0,))],
    [("empty", "S0"), ("void", "V0"), ("nothing", []), ("x", "u1")],
    [("grid", ("f4", (2,)), (3,))],
    [(("A title", "x"), "i2"), ("a.b", "?")],
    np.dtype([("a", "u1"), ("b", "f8"), ("c", [("d", "u1"), ("e", "i4")])], align=True),
    {"names": ["", "b"], "formats": ["i4", "u1"], "offsets": [8, 1], "itemsize": 16},
]


@pytest.mark.parametrize("shape", [(), (0,), (3,), (2, 0), (2, 1, 3)], ids=str)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_dtype_and_shape_come_back(dtype, shape):
    data = np.zeros(shape, dtype)
    assert_same(round_trip(data), data)


@QUICK
@given(ndarrays())
def test_any_ndarray_comes_back(data):
    assert_same(round_trip(data), data)


@QUICK
@given(masked_arrays())
def test_any_masked_array_comes_back(data):
    assert_same(round_trip(data), data)


@QUICK
@given(masked_arrays())
def test_padding_a_masked_array_fills_it_as_numpy_does(data):
    array = from_numpy(data)
    assert_same(back(array, True, resolve_fill_values(data, array, None)), data.filled())


@QUICK
@given(hnp.arrays(dtypes(), st.integers(1, 5)), st.data())
def test_any_rows_keep_the_dtype(data, more):
    rows = np.array(more.draw(st.lists(st.integers(0, len(data) - 1), max_size=5)), np.int64)
    assert_same(back(from_numpy(data)[rows]), data[rows])


def test_a_plain_array_is_not_copied():
    data = np.arange(24.0).reshape(2, 3, 4).T
    layout = from_numpy(data).layout
    assert layout.data.shape == (4, 3, 2)
    assert np.shares_memory(layout.data, data)
    assert_same(back(layout), data)


def test_a_structured_array_reads_as_numpy_lists_it():
    data = np.array([(1, "é", (b"ab", 2.5))], [("i", ">i2"), ("u", "U3"), ("n", "S4,f4")])
    assert from_numpy(data).tolist() == [{"i": 1, "u": "é", "n": {"f0": b"ab", "f1": 2.5}}]


def test_parameters_are_set_only_where_the_type_does_not_tell():
    data = np.zeros(2, [("m", "f4", (2, 3)), ("n", [("a", "u1")])])
    assert str(from_numpy(data).type) == "2 * {m: 2 * 3 * float32, n: {a: uint8}}"


def test_a_field_keeps_its_dtype_and_fewer_fields_are_packed():
    dtype = {"names": list("abc"), "formats": [">i4", "S3", "u1"], "offsets": [0, 8, 15]}
    array = from_numpy(np.zeros(2, dtype))
    assert back(array["a"]).dtype == ">i4"
    assert back(array["b"]).dtype == "S3"
    assert back(array[["c", "a"]]).dtype == [("c", "u1"), ("a", ">i4")]


def test_overlapping_fields_keep_their_values():
    dtype = {"names": ["word", "low"], "formats": ["<u2", "u1"], "offsets": [0, 0]}
    assert round_trip(np.array([258], "<u2").view(dtype)).tolist() == [(258, 2)]


@pytest.mark.parametrize(
    ("options", "items"),
    [
        ({}, ["a\0", "", "é" * 40]),
        ({"na_object": None}, ["a", None]),
        ({"na_object": np.nan, "coerce": False}, [np.nan, "b"]),
        ({"na_object": "?"}, ["?", "b"]),
    ],
)
def test_stringdtype_comes_back(options, items):
    data = np.array(items, np.dtypes.StringDType(**options))
    result = round_trip(data)
    assert result.dtype == data.dtype
    assert repr(result.tolist()) == repr(items)


@pytest.mark.parametrize(
    "items", [["a", None, "b\0"], [b"a", b""], [None, None], [], [1, "a", None]], ids=repr
)
def test_an_object_array_of_scalars_comes_back(items):
    result = round_trip(cells(items))
    assert result.dtype == object
    assert result.tolist() == items


def test_object_arrays_of_python_values_become_what_awkward_makes_of_them():
    items = [[{"x": 1}], [], None, [{"x": 2}, {"x": 3}]]
    assert from_numpy(cells(items).reshape(2, 2)).tolist() == [items[:2], items[2:]]
    assert str(from_numpy(cells([np.float32(1), None])).type) == "2 * ?float32"


def test_a_structured_array_can_hold_ragged_cells():
    data = np.zeros(2, [("id", "u2"), ("hits", "O")])
    data["hits"] = cells([np.ones((2, 3), "f4"), None])
    assert_same(round_trip(data), data)


def test_objects_that_cannot_be_stored_are_named():
    with pytest.raises(TypeError, match="class object"):
        from_numpy(cells([object()]))
    with pytest.raises(TypeError, match="tuples of many lengths"):
        from_numpy(cells([(0,) * n for n in range(200)]))
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="contains itself"):
        from_numpy(cells([loop]))


def test_lists_become_cells_and_missing_values_are_masked():
    result = back([[1, None], None, []])
    assert result[0].mask.tolist() == [False, True]
    assert [None if cell is None else cell.tolist() for cell in result] == [[1, None], None, []]
    assert back([{"x": 1, "y": 2.5}, None]).tolist() == [(1, 2.5), (None, None)]
    assert back([[], []])[0].dtype == np.float64


@pytest.mark.parametrize(
    "array",
    [
        ak.Array([(1, 2.5), (3, 4.5)]),
        ak.Array([1, None, 3])[::-1],
        ak.to_regular(ak.Array([[1, 2], None, [3, None]])),
        ak.Array(ak.Array([1, None, 3]).layout.to_BitMaskedArray(True, False)),
        ak.Array(ak.contents.UnmaskedArray(ak.contents.NumpyArray(np.arange(3)))),
        ak.str.to_categorical(ak.Array(["a", "b", "a"])),
    ],
    ids=lambda array: str(array.type),
)
def test_rectangular_data_agrees_with_awkward(array):
    assert back(array).tolist() == ak.to_numpy(array).tolist()


@QUICK
@given(
    st.lists(
        st.none()
        | st.lists(st.none() | st.lists(st.none() | st.integers(0, 9), max_size=3), max_size=3),
        max_size=4,
    )
)
def test_padding_agrees_with_loops(rows):
    array = ak.enforce_type(ak.Array(rows), "option[var * option[var * ?int64]]")
    middle = max((len(row or []) for row in rows), default=0)
    inner = max((len(cell or []) for row in rows for cell in row or []), default=0)
    expected = np.full((len(rows), middle, inner), -1)
    for i, row in enumerate(rows):
        for j, cell in enumerate(row or []):
            for k, value in enumerate(cell or []):
                expected[i, j, k] = -1 if value is None else value
    assert_same(back(array, True, {(): np.int64(-1)}), expected)


def test_padding_fills_each_column_with_its_own_value_or_with_zero():
    array = [[{"x": 1.5, "n": 1, "s": "a"}], []]
    result = back(array, True, {("x",): np.float64(-1), ("s",): "?"})
    assert result.tolist() == [[(1.5, 1, "a")], [(-1.0, 0, "?")]]


def test_padding_arrays_of_one_rank_gives_their_bounding_box():
    array = from_numpy(cells([np.array([[1, 2, 3]], "u1"), None, np.array([[4], [5]], "u1")]))
    expected = [[[1, 2, 3], [9, 9, 9]], [[9] * 3] * 2, [[4, 9, 9], [5, 9, 9]]]
    assert_same(back(array, True, {("data",): np.uint8(9)}), np.array(expected, "u1"))


def test_what_no_dense_array_holds_is_named():
    with pytest.raises(ValueError, match='"x" holds values of several types'):
        back([{"x": 1}, {"x": "a"}], pad=True)
    with pytest.raises(ValueError, match="1 and 2 dimensions"):
        back(from_numpy(cells([np.ones(1), np.ones((1, 1))])), pad=True)


def test_a_fill_value_follows_a_promoted_column():
    assert back([[1.5], []], True, {(): np.int64(-1)}).tolist() == [[1.5], [-1.0]]
    assert back([1, None], False, {(): np.float64("nan")}).tolist() == [1, None]
    with pytest.raises(ValueError, match="nan does not fit int64"):
        back([1, None], True, {(): np.float64("nan")})


JUNK = ["O", -1, 2**70, 1.5, True, None, [], [[0]], {"na": []}]
STRUCTS = [
    {"offsets": {"x": 0, "s": 0}, "itemsize": 64},
    {"offsets": {"x": 0, "s": 8}, "itemsize": 1},
    {"offsets": {"x": -8, "s": "O"}, "itemsize": 2**70},
    {"titles": {"x": "s", "s": []}, "subarrays": {"x": [1], "s": "O"}, "aligned": "yes"},
]


@pytest.mark.parametrize("value", JUNK + STRUCTS, ids=repr)
def test_malformed_parameters_change_no_value(value):
    names = ["byteorder", "width", "stringdtype", "struct", "scalar"]
    junk = {f"awkzarr.{name}": value for name in names}
    x = ak.contents.NumpyArray(np.array([1, 2]), parameters=junk)
    s = ak.to_layout(["abc", ""])
    s = s.copy(parameters=s.parameters | junk)
    record = ak.contents.RecordArray([x, s], ["x", "s"], parameters=junk)
    assert back(record).tolist() == [(1, "abc"), (2, "")]


def test_a_width_that_no_longer_fits_cuts_nothing():
    assert back(ak.with_parameter(["abcdef"], "awkzarr.width", 2)).tolist() == ["abcdef"]
    assert back(ak.with_parameter(["a\0"], "awkzarr.width", 2)).tolist() == ["a\0"]


def test_a_result_larger_than_memory_is_refused():
    with pytest.raises(MemoryError, match="fewer rows"):
        back(ak.with_parameter([b""] * 100_000, "awkzarr.width", 2**31 - 1))
