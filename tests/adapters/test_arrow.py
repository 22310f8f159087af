import datetime
import uuid
import weakref
from decimal import Decimal

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given

import awkzarr
from awkzarr._api import exports
from tests.adapters.arrow_tables import tables
from tests.support.exact import scratch
from tests.support.samples import every_node


class Stream:
    """A table of a library that awkzarr has never heard of."""

    def __init__(self, source):
        self._source = source

    def __arrow_c_stream__(self, requested_schema=None):
        return self._source.__arrow_c_stream__(requested_schema)


def assert_same(found, expected):
    found.validate(full=True)
    # As text, NaN equals itself.
    assert repr(found.to_pylist()) == repr(expected.to_pylist())
    assert found.schema == expected.schema
    assert found.schema.metadata == expected.schema.metadata
    for ours, theirs in zip(found.schema, expected.schema, strict=True):
        notes = ours.metadata or {}
        if getattr(ours.type, "ordered", False):
            # Polars' note is made on the way out, and has tests of its own.
            notes.pop(b"_PL_ENUM_VALUES2", None)
        assert notes == (theirs.metadata or {})


@given(tables())
def test_generated_tables_come_back_with_their_values_and_schema(table):
    with scratch() as store:
        ds = awkzarr.to_zarr(table, store)
        assert ak.validity_error(ds.read()) == ""
        assert_same(ds.to_arrow(), table)
        assert_same(pa.table(ds), table)
        backwards = ds.select(rows=slice(None, None, -1)).to_arrow()
        assert repr(backwards.to_pylist()) == repr(table.to_pylist()[::-1])


@given(tables())
def test_generated_streams_are_joined_in_memory_too(table):
    with scratch() as store:
        part = awkzarr.write_part(Stream(table), store)
        assert_same(awkzarr.commit(store, [part]).to_arrow(), table)


def test_a_slice_keeps_its_nulls_in_place(store):
    ds = awkzarr.to_zarr(pa.table({"s": [0, None, 2, 3]}).slice(1), store)
    assert ds["s"].read().to_list() == [None, 2, 3]


@pytest.mark.parametrize("convert", [ak.to_arrow, ak.to_arrow_table])
def test_what_awkward_wrote_keeps_its_type_also_when_sliced(store, convert):
    array = ak.Array([{"x": None, "t": (1, "a")}, {"x": 2, "t": (3, "")}] * 2, with_name="Row")
    found = awkzarr.to_zarr(convert(array)[1:], store).read()
    assert (str(found.type), found.to_list()) == (str(array[1:].type), array[1:].to_list())


def test_a_table_from_awkwards_file_may_have_gained_a_column(store, tmp_path):
    ak.to_parquet(ak.Array([{"x": [1]}]), tmp_path / "a.parquet")
    table = pq.read_table(tmp_path / "a.parquet").append_column("y", [[2]])
    assert awkzarr.to_zarr(table, store).read().to_list() == [{"x": [1], "y": 2}]


class OneArray:
    def __init__(self, array):
        self.__array = array

    def __arrow_c_array__(self, requested_schema=None):
        return self.__array.__arrow_c_array__(requested_schema)


@pytest.mark.parametrize(
    ("data", "kind", "values"),
    [
        (pa.array([1, 2], pa.int8()), "2 * int8", [1, 2]),
        (OneArray(pa.array([0, None, 2])[1:]), "2 * ?int64", [None, 2]),
        (Stream(pa.chunked_array([[1], [], [None]], pa.int8())), "2 * ?int8", [1, None]),
        (pa.chunked_array([[{"a": 1}, None]]), "2 * ?{a: ?int64}", [{"a": 1}, None]),
        (pa.chunked_array([], pa.string()), "0 * string", []),
    ],
)
def test_a_single_column_gives_its_values(store, data, kind, values):
    ds = awkzarr.to_zarr(data, store)
    assert (str(ds.type), ds.read().to_list()) == (kind, values)


_MEMBERS = [pa.array([2**53 + 1, 0, 7]), pa.array(["a", None, "c"])]
_TAGS = pa.array([9, 5, 5], "int8")


@pytest.mark.parametrize(
    "array",
    [
        pa.array(["a", None, "a text too long to be inlined"], pa.string_view()),
        pa.array([[1], None, [2, 3]], pa.list_view(pa.int8())),
        pa.RunEndEncodedArray.from_arrays([2, 3, 5], ["a", None, "b"]),
        pa.DictionaryArray.from_arrays(pa.array([0, 1, 2, None], "uint8"), ["a", None, "b"]),
        pa.DictionaryArray.from_arrays([0, 1, 0], pa.array([{"a": 1}, {"a": None}])),
        pa.UnionArray.from_sparse(_TAGS, _MEMBERS, type_codes=[5, 9]),
        pa.UnionArray.from_dense(_TAGS, pa.array([1, 0, 2], "int32"), _MEMBERS, type_codes=[5, 9]),
        pa.array([None, None, None]),
        pa.array([{}, None, {}], pa.struct([])),
        pa.array([[], None, []], pa.list_(pa.int8(), 0)),
    ],
    ids=lambda array: str(array.type),
)
@pytest.mark.parametrize("rows", [slice(1, None), slice(0, 0)])
def test_other_encodings_keep_their_values(store, array, rows):
    table = pa.table({"x": array[rows]})
    assert awkzarr.to_zarr(table, store).to_arrow().to_pylist() == table.to_pylist()


class Celsius(pa.ExtensionType):
    def __init__(self):
        super().__init__(pa.float32(), "tests.celsius")

    def __arrow_ext_serialize__(self):
        return b"\x00\xff"


EXTRAS = pa.table(
    {
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12.0).reshape(2, 3, 2)),
        "ids": pa.ListArray.from_arrays([0, 1, 1], pa.array([uuid.UUID(int=7).bytes], pa.uuid())),
        "half": np.array([0.5, 1], "f2"),
        "huge": pa.array([Decimal(10**60), None], pa.decimal256(70, 3)),
        "tiny": pa.array([Decimal("1.5"), None], pa.decimal32(4, 1)),
        "sorted": pa.array([[(1, 2)], []], pa.map_(pa.int8(), pa.int8(), keys_sorted=True)),
    }
)


def test_extension_types_and_rare_ones_are_restored(store):
    assert_same(awkzarr.to_zarr(EXTRAS, store).to_arrow(), EXTRAS)


def test_an_extension_that_is_not_registered_keeps_its_name(store):
    column = pa.ExtensionArray.from_storage(Celsius(), pa.array([1.5], "float32"))
    assert awkzarr.to_zarr(pa.table({"t": column}), store).to_arrow().field("t").metadata == {
        b"ARROW:extension:name": b"tests.celsius",
        b"ARROW:extension:metadata": b"\x00\xff",
    }


def test_the_stream_keeps_to_types_that_every_consumer_takes(store):
    table = pa.table(awkzarr.to_zarr(EXTRAS, store))
    kinds = [table[name].type for name in ("half", "huge", "tiny")]
    assert kinds == [pa.float32(), pa.large_string(), pa.decimal128(4, 1)]
    assert Decimal(table["huge"][0].as_py()) == 10**60


def test_names_descriptions_and_attrs_pass_through_arrow(store, tmp_path):
    muons = ak.with_name(ak.Array([[{"pt": 1.5}], []]), "Muon")
    rows = ak.Array({"muons": ak.with_parameter(muons, "__doc__", "all")}, with_name="Event")
    table = pa.table(awkzarr.to_zarr(rows, store, attrs={"run": 7}))
    back = awkzarr.to_zarr(table, tmp_path / "back.zarr")
    assert (str(back.type), dict(back.attrs)) == (str(rows.type), {"run": 7})


@pytest.mark.parametrize("name", every_node())
def test_any_layout_goes_out_with_its_values_or_is_refused(store, name):
    ds = awkzarr.to_zarr({"x": every_node()[name]}, store)
    if any(word in str(ds.type) for word in ("complex", "float128")):
        with pytest.raises(ValueError, match='as at "x'):
            ds.to_arrow()
        return
    table = ds.to_arrow()
    table.validate(full=True)
    back = awkzarr.to_zarr(table, store, mode="w")
    assert _as_arrow_has_it(back.read().to_list()) == _as_arrow_has_it(
        ak.Array({"x": every_node()[name]}).to_list()
    )


def _as_arrow_has_it(value):
    if isinstance(value, tuple):
        value = {str(slot): item for slot, item in enumerate(value)}
    if isinstance(value, dict):
        return {key: _as_arrow_has_it(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_arrow_has_it, value))
    return "NaN" if value != value else value


def test_rows_that_are_not_records_are_one_column(store):
    ds = awkzarr.to_zarr([{"jets": [{"pt": 1}]}, None], store)
    assert pa.table(ds["jets", "pt"]).to_pydict() == {"pt": [[1], None]}
    assert pa.table(ds).to_pydict() == {"jets": [[{"pt": 1}], None]}
    assert pa.table(awkzarr.to_zarr([1], store, mode="w")).to_pydict() == {"values": [1]}


def test_nat_is_null_and_coarse_units_are_made_finer(store):
    times = np.array(["2020-01-01T05", "NaT"], "M8[h]")
    ds = awkzarr.to_zarr({"h": times, "m": times.astype("M8[M]"), "d": times - times[0]}, store)
    assert pa.table(ds).to_pydict() == {
        "h": [datetime.datetime(2020, 1, 1, 5), None],
        "m": [datetime.date(2020, 1, 1), None],
        "d": [datetime.timedelta(0), None],
    }


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([1j], "complex128"),
        ([1, "a"], "a union of types"),
        (np.array([1], "m8[Y]"), r"timedelta64\[Y\]"),
        (np.array([2**40], "M8[D]"), "far from 1970"),
        (ak.enforce_type(ak.Array([b"\xff"]), "string"), "not UTF-8"),
    ],
)
def test_what_a_table_cannot_hold_is_named(store, values, words):
    ds = awkzarr.to_zarr({"a": {"b": values}, "n": np.arange(len(values))}, store)
    with pytest.raises(ValueError, match=f'{words}.*, as at "a.b"'):
        pa.table(ds)
    assert pa.table(ds.select(columns="!a")).column_names == ["n"]


def test_a_type_that_cannot_come_in_is_named(store):
    table = pa.table({"a": pa.array([(1, 2, 3)], pa.month_day_nano_interval())})
    with pytest.raises(TypeError, match='"a": it has the Arrow type month_day_nano'):
        awkzarr.to_zarr(table, store)
    with pytest.raises(ValueError, match='two columns are named "a"'):
        awkzarr.to_zarr(pa.table([[1], [2]], names=["a", "a"]), store)
    assert not store.exists()


def test_a_stream_is_not_held_whole_on_its_way_in(store):
    schema, alive, most = pa.schema([("x", pa.int64())]), weakref.WeakValueDictionary(), []

    def batches():
        for number in range(12):
            alive[number] = values = np.full(1000, number)
            most.append(len(alive))
            yield pa.record_batch([values], schema)

    ds = awkzarr.to_zarr(Stream(pa.RecordBatchReader.from_batches(schema, batches())), store)
    assert ds["x"].to_numpy().tolist() == np.repeat(range(12), 1000).tolist()
    assert max(most) <= 4


def test_a_stream_that_fails_commits_nothing(store):
    def batches():
        yield from [pa.record_batch({"x": [1]})] * 3
        raise OSError("the server went away")

    awkzarr.to_zarr([{"x": 0}], store)
    reader = pa.RecordBatchReader.from_batches(pa.schema([("x", pa.int64())]), batches())
    with pytest.raises(OSError, match="went away"):
        awkzarr.to_zarr(reader, store, mode="a")
    assert awkzarr.from_zarr(store).to_list() == [{"x": 0}]


def test_rows_go_out_a_batch_at_a_time(store, monkeypatch):
    monkeypatch.setattr(exports, "_BATCH_BYTES", 4000)
    rows = [{"x": [n] * (n % 5), "s": str(n % 3)} for n in range(1000)]
    ds = awkzarr.to_zarr(rows[:400], store)
    ds = awkzarr.to_zarr(rows[400:], store, mode="a")
    batches = list(pa.RecordBatchReader.from_stream(ds))
    assert max(map(len, batches)) < 100
    assert pa.Table.from_batches(batches).to_pylist() == rows
