"""Python's own containers with arrays inside them, array-likes, and what must be refused."""

import types

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import awkzarr
from awkzarr._adapters import inputs
from tests.support.exact import scratch

I2 = np.arange(3, dtype="i2")
F4 = np.ones((2, 3), "f4")
SHAPED = awkzarr.from_ndarrays([F4], shapes="any").type.content


@pytest.mark.parametrize(
    ("rows", "kind"),
    [
        ([{"a": I2, "n": 1}, {"a": I2[:0], "n": 2}], "{a: var * int16, n: int64}"),
        ([[I2, I2[:1]], [], [I2]], "var * var * int16"),
        ([{"a": F4}, {"a": F4[:1]}, {"a": F4[:0]}], "{a: var * 3 * float32}"),
        ([{"a": F4}, {"a": F4.T}, {"a": F4[:0]}], f"{{a: {SHAPED}}}"),
        ([{"a": I2}, {"b": "x"}, None], "?{a: option[var * int16], b: ?string}"),
        ([{"a": I2}, {"a": []}, {"a": np.array([])}], "{a: var * int16}"),
        ([{"a": I2}, {"a": [1.5, None]}, {"a": I2}], "{a: var * ?float64}"),
        ([{"a": I2}, {"a": F4}], f"{{a: {SHAPED}}}"),
        ([{"a": I2}, {"a": "x"}, {"a": I2[:1]}], "{a: union[var * int16, string]}"),
        ([{"a": I2 > 0}, {"a": I2}], "{a: var * int16}"),
        ([{"a": I2}, {"a": I2.astype("u8")}], "{a: var * int64}"),
        ([(I2, 1), (I2, 2)], "(var * int16, int64)"),
        ([{"a": np.array(3, "u1")}], "{a: uint8}"),
        ([{"a": I2.astype(">i2")}], "{a: var * int16}"),
        ([{"a": np.ma.masked_equal(I2, 1)}], "{a: var * ?int16}"),
        ([{"a": np.array(["x", "yz"])}], "{a: var * string}"),
        ([{"a": np.zeros(1, "i1,f4")}], "{a: var * {f0: int8, f1: float32}}"),
        ([{"a": pd.Series(I2)}], "{a: var * int16}"),
        ([{"a": pd.Series([1, None], dtype=object)}], "{a: var * ?int64}"),
    ],
)
@pytest.mark.parametrize("container", [list, iter, lambda rows: np.fromiter(rows, object)])
def test_arrays_inside_rows_keep_their_dtype(store, rows, kind, container):
    ds = awkzarr.to_zarr(container(rows), store)
    assert str(ds.type) == f"{len(rows)} * {kind}"
    assert awkzarr.unfold(ds.read()).to_list() == ak.from_iter(rows).to_list()


_ARRAYS = st.lists(st.integers(1, 2), min_size=1, max_size=2).map(
    lambda shape: np.arange(np.prod(shape)).reshape(shape)
)
_VALUES = st.recursive(
    _ARRAYS | st.none() | st.integers(0, 9) | st.just("s") | st.booleans(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.sampled_from("ab"), inner)
    ),
    max_leaves=6,
)


@given(st.lists(_VALUES, max_size=4))
def test_generated_rows_have_the_values_that_awkward_gives_them(rows):
    with scratch() as store:
        found = awkzarr.to_zarr(iter(rows), store).read()
    assert awkzarr.unfold(found).to_list() == ak.from_iter(rows).to_list()
    assert ak.validity_error(found) == ""


def test_a_generator_may_fill_the_same_objects_again(store):
    def rows():
        row = {"x": np.zeros(2, "f4"), "seen": []}
        yield {"x": [], "seen": []}
        for n in range(2):
            row["x"][:] = n
            row["seen"].append(n)
            yield row

    ds = awkzarr.to_zarr(rows(), store)
    assert str(ds.type) == "3 * {x: var * float32, seen: var * int64}"
    assert ds.read().to_list()[1:] == [{"x": [0, 0], "seen": [0]}, {"x": [1, 1], "seen": [0, 1]}]


def test_generators_of_arrays_at_any_level(store):
    ds = awkzarr.to_zarr({"a": (F4[:n] for n in (1, 2)), "b": [iter([I2]), iter([])]}, store)
    assert str(ds.type) == "2 * {a: var * 3 * float32, b: var * var * int16}"


@pytest.mark.parametrize(
    "make",
    [lambda: range(3), lambda: {1.5}, lambda: map(str, "ab"), lambda: {"a": [1]}.values(), tuple],
)
def test_other_iterables_are_what_awkward_makes_of_them(store, make):
    found, expected = awkzarr.to_zarr(make(), store).read(), ak.Array(make())
    assert (found.layout.form, found.to_list()) == (expected.layout.form, expected.to_list())


def test_an_h5py_dataset_is_read_in_slabs_with_its_dtype(store, tmp_path, monkeypatch):
    h5py = pytest.importorskip("h5py")
    values = np.arange(60, dtype=">i2").reshape(10, 3, 2)
    monkeypatch.setattr(inputs, "BATCH_BYTES", 40)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = values
        file.create_dataset("ragged", (2,), h5py.vlen_dtype("f4"))[0] = [1, 2]
        assert [len(one) for one in inputs.in_batches(file["x"])] == [3, 3, 3, 1]
        ds = awkzarr.to_zarr(file["x"], store)
        assert (str(ds.type), ds.read().to_list()) == ("10 * var * var * int16", values.tolist())
        ds = awkzarr.to_zarr({"r": file["ragged"]}, store, mode="w")
        assert (str(ds.type), ds["r"].read().to_list()) == ("2 * {r: var * float32}", [[1, 2], []])
        with pytest.raises(TypeError, match="File looks like a table"):
            awkzarr.to_zarr(file, store, mode="w")


def test_a_zarr_array_keeps_its_shape(store):
    ds = awkzarr.to_zarr(zarr.array(F4), store)
    np.testing.assert_array_equal(ds.to_numpy(), F4, strict=True)


class Frame:
    def __init__(self):
        self.columns = ["id", "x"]

    def __iter__(self):
        raise AssertionError("it was iterated")


class Interchange:
    __dataframe__ = __iter__ = Frame.__iter__


@pytest.mark.parametrize(
    "data",
    [
        Frame(),
        Interchange(),
        types.MappingProxyType({"a": [1]}),
        {"inner": Frame()},
        [pd.DataFrame({"a": [1]})],
        [{"row": types.MappingProxyType({"a": 1})}],
    ],
    ids=lambda data: type(data).__name__,
)
def test_an_unknown_table_is_refused_and_replaces_nothing(store, data):
    awkzarr.to_zarr([1], store)
    with pytest.raises(TypeError, match="looks like a table"):
        awkzarr.to_zarr(data, store, mode="w")
    assert awkzarr.from_zarr(store).to_list() == [1]


def test_a_row_that_holds_itself_is_refused(store):
    row = []
    row.append(row)
    with pytest.raises(ValueError, match="contains itself"):
        awkzarr.to_zarr([row], store)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"type": "FeatureCollection", "features": []}, r'Pass data\["features"\]'),
        ({"name": "run 7", "x": [1]}, '"name" holds one str'),
        ({"x": [1], "n": 5}, '"n" holds one int'),
    ],
)
def test_a_dict_that_is_not_columns_gets_a_message_that_fits(store, data, words):
    with pytest.raises(TypeError, match=words):
        awkzarr.to_zarr(data, store)


def test_attrs_are_added_to_the_datas_own(store):
    array = ak.Array([1], attrs={"a": 1, "b": 2})
    ds = awkzarr.to_zarr(array, store, attrs={"b": np.arange(2, dtype="f4"), "@handle": object()})
    assert repr(dict(ds.attrs)) == repr({"a": 1, "b": np.arange(2, dtype="f4")})
    assert array.attrs["b"] == 2
    assert awkzarr.to_zarr([2], store, mode="a", attrs={"a": 9}).attrs["a"] == 9
    with pytest.raises(TypeError, match="attrs must map"):
        awkzarr.to_zarr([1], store, mode="w", attrs=[1])


@pytest.mark.parametrize("make", [pd.DataFrame, pa.table])
def test_every_way_of_writing_takes_a_table(store, make):
    with awkzarr.Writer(store) as writer:
        writer.write(make({"n": [1]}))
    awkzarr.commit(store, [awkzarr.write_part(make({"n": [2]}), store)], mode="a")
    more = make({"m": [3, 4]})
    ds = awkzarr.add_fields(store, {"m": more["m"], "all": more})
    assert ds[1].to_list() == {"n": 2, "m": 4, "all": {"m": 4}}


@pytest.mark.parametrize("pad", ["left", 5, 1.0])
def test_padding_is_on_or_off(store, pad):
    with pytest.raises(TypeError, match="pad must be True or False"):
        awkzarr.to_zarr([[1], []], store).to_numpy(pad=pad)
