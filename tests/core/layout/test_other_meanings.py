"""Values that are stored alike and mean different things never end up in one column."""

from decimal import Decimal
from pathlib import Path

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import awkzarr
from tests.support.old_stores import stations, unpacked


def periods(frequency):
    return pa.array(pd.period_range("2024-03-05", periods=1, freq=frequency).array)


def tensors(*shape):
    return pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((1, *shape)))


def in_lists(column):
    return pa.ListArray.from_arrays([0, 1], column)


def in_union(column):
    return pa.UnionArray.from_sparse(pa.array([0], "int8"), [column, pa.array(["a"])])


def tables(*columns):
    return [pa.table({"x": column}) for column in columns]


PAIRS = {
    "periods": tables(periods("M"), periods("D")),
    "periods in frames": [one.to_pandas() for one in tables(periods("M"), periods("D"))],
    "periods in lists": tables(in_lists(periods("M")), in_lists(periods("D"))),
    "periods in unions": tables(in_union(periods("M")), in_union(periods("D"))),
    "integers, then periods": tables([650], periods("M")),
    "periods, then integers": tables(periods("M"), [650]),
    "tensors": tables(tensors(2, 3), tensors(3, 2)),
    "tensors in lists": tables(in_lists(tensors(2, 3)), in_lists(tensors(3, 2))),
    "intervals": tables(*(pd.interval_range(0, 1, closed=side).array for side in ("left", "both"))),
    "calendars": [stations(), stations(calendar="noleap")],
    "scale factors": [stations(), stations(scale=0.25)],
}
REFUSED = pytest.raises(awkzarr.TypeMismatchError, match="do not go together")


@pytest.fixture(params=PAIRS)
def pair(request):
    return PAIRS[request.param]


def test_an_append_is_refused(store, pair):
    before = awkzarr.to_zarr(pair[0], store)
    with REFUSED:
        awkzarr.to_zarr(pair[1], store, mode="a")
    with REFUSED, awkzarr.Writer(store, mode="a") as writer:
        writer.write(pair[1])
    assert awkzarr.open(store).version == before.version
    assert len(awkzarr.to_zarr(pair[0], store, mode="a")) == 2 * len(before)


def test_parts_are_refused(store, pair):
    parts = [awkzarr.write_part(rows, store) for rows in pair]
    with REFUSED:
        awkzarr.commit(store, parts)


def test_stores_are_neither_opened_nor_converted_together(cli, pair):
    stores = ["a.zarr", "b.zarr"]
    for rows, store in zip(pair, stores, strict=True):
        awkzarr.to_zarr(rows, store)
    with REFUSED:
        awkzarr.open(stores)
    for arguments in ([*stores, "c.zarr"], [*stores[::-1], "--append"], [*stores, "c.parquet"]):
        message = cli.fails("convert", *arguments)
        assert "do not go together" in message or "Parquet cannot hold a union" in message
    assert sorted(path.name for path in Path().iterdir()) == stores


def test_parquet_files_are_not_converted_together(cli):
    for table, name in zip(PAIRS["periods"], "ab", strict=True):
        pq.write_table(table, f"{name}.parquet")
    for output in ("c.zarr", "c.parquet"):
        assert "period[D]" in cli.fails("convert", "a.parquet", "b.parquet", output)


@pytest.mark.parametrize("output", ["out.jsonl", "out.root"])
def test_a_file_without_types_takes_neither_two_units_nor_codes(cli, output):
    for units in ("m", "km"):
        awkzarr.to_zarr({"x": ak.with_parameter([1.5], "awkzarr.units", units)}, f"{units}.zarr")
    assert '"m" and "km"' in cli.fails("convert", "m.zarr", "km.zarr", output)
    awkzarr.to_zarr(PAIRS["periods in lists"][0], "periods.zarr")
    assert "period[M]" in cli.fails("convert", "periods.zarr", output)
    awkzarr.to_zarr(stations(), "packed.zarr")
    assert "scale_factor" in cli.fails("convert", "packed.zarr", output)


@pytest.mark.parametrize("other", [{"calendar": "noleap"}, {"scale": 0.25}])
def test_a_store_from_release_1_1_refuses_too(store, other):
    with REFUSED:
        awkzarr.to_zarr(stations(**other), unpacked("stations", store), mode="a")
    assert len(awkzarr.to_zarr(stations(), store, mode="a")) == 4


def test_the_default_order_of_a_tensors_axes_may_go_unsaid(store):
    plain = pa.fixed_shape_tensor(pa.float64(), [2, 3]).wrap_array(tensors(2, 3).storage)
    for table in tables(tensors(2, 3), plain):
        ds = awkzarr.to_zarr(table, store, mode="a")
    assert ds.to_arrow()["x"].combine_chunks().to_numpy_ndarray().shape == (2, 2, 3)


def test_plain_bytes_do_not_take_the_type_from_uuids(store):
    awkzarr.to_zarr(tables(pa.array([b"a" * 16, None], pa.uuid()))[0], store)
    found = awkzarr.to_zarr([{"x": b"b" * 16}], store, mode="a").to_arrow()["x"].combine_chunks()
    assert found == pa.array([b"a" * 16, None, b"b" * 16], pa.uuid())
    with pytest.raises(awkzarr.TypeMismatchError, match="the column's type"):
        awkzarr.to_zarr([{"x": b"c"}], store, mode="a")


def test_plain_lists_do_not_take_the_type_from_tensors(store):
    awkzarr.to_zarr(tables(tensors(2, 2))[0], store)
    with pytest.raises(awkzarr.TypeMismatchError, match="the column's type"):
        awkzarr.to_zarr([{"x": [1.0]}], store, mode="a")
    awkzarr.to_zarr([{"x": [1.0, 2.0, 3.0, 4.0]}], store, mode="a")
    ds = awkzarr.update_rows(store, {"x": [[5, 6, 7, 8]]}, rows=[0])
    found = ds.to_arrow()["x"].combine_chunks().to_numpy_ndarray()
    assert found.tolist() == [[[5, 6], [7, 8]], [[1, 2], [3, 4]]]


@pytest.mark.parametrize("index", [0, None])
def test_any_index_of_a_dictionary_may_lie_under_a_null(store, index):
    parts = pa.array([index], pa.int32()), pa.array([], pa.string())
    kinds = pa.DictionaryArray.from_arrays(*parts, safe=False)
    field = pa.field("k", kinds.type, nullable=False)
    column = pa.StructArray.from_arrays([kinds], fields=[field], mask=pa.array([True]))
    found = awkzarr.to_zarr(pa.table({"x": column}), store).to_arrow()["x"]
    assert (found.type, found.to_pylist()) == (column.type, [None])


def raw(kind, number):
    data = number.to_bytes(kind.bit_width // 8, "little", signed=True)
    return pa.Array.from_buffers(kind, 1, [None, pa.py_buffer(data)])


NESTINGS = [
    lambda column: column,
    in_lists,
    in_union,
    lambda column: pa.DictionaryArray.from_arrays([0], column),
]


@pytest.mark.parametrize("nest", NESTINGS)
@pytest.mark.parametrize(
    "column",
    [
        raw(pa.decimal128(5, 50), 1),
        raw(pa.decimal128(5, -50), 1),
        raw(pa.decimal32(5, 10), 1),
        raw(pa.decimal128(2, 1), 1234),
        raw(pa.timestamp("ns"), -(2**63)),
        raw(pa.duration("s"), -(2**63)),
    ],
    ids=lambda column: str(column.type),
)
def test_a_value_that_would_change_is_refused(store, nest, column):
    with pytest.raises((TypeError, ValueError), match='cannot store "x"'):
        awkzarr.to_zarr(pa.table({"x": nest(column)}), store)
    assert not store.exists()


def test_the_least_time_may_lie_under_a_null(store):
    inner = pa.StructArray.from_arrays(
        [raw(pa.timestamp("ns"), -(2**63))], ["t"], mask=pa.array([True])
    )
    assert awkzarr.to_zarr(pa.table({"x": inner}), store).read().to_list() == [{"x": None}]


@pytest.mark.parametrize("scale", [-3, 0, 6, 7, 10, 38])
def test_decimals_are_spelled_without_an_exponent(store, scale):
    digits = [0, 1, -1, 10**7, -(10**7), 10**6, -(10**9), 123456789012, -123456789012]
    numbers = [Decimal(one).scaleb(-scale) for one in digits]
    kind = pa.decimal128(12, scale)
    column = pa.concat_arrays([*(raw(kind, one) for one in digits), pa.nulls(1, kind)])
    ds = awkzarr.to_zarr(pa.table({"x": column}), store)
    assert ds.read().x.to_list() == [*(format(number, "f") for number in numbers), None]
    assert ds.to_arrow()["x"].combine_chunks() == column
