import datetime
import re
import uuid
from decimal import Decimal
from pathlib import Path

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import awkzarr
from awkzarr._convert import parquet

EVENTS = ak.Array(
    [
        {"run": n, "jets": [{"pt": n + j / 2, "id": str(j)} for j in range(n % 3)], "met": None}
        for n in range(20)
    ]
    + [{"run": 20, "jets": [], "met": 1.5}]
)


def write_feather(table, path, rows=2):
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=rows)


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=2)


def write_parquet(table, path):
    pq.write_table(table, path, row_group_size=2)


@pytest.fixture(params=[write_parquet, write_feather, write_stream])
def convert(cli, request):
    def convert(table, *flags):
        name = "in.parquet" if request.param is write_parquet else "in.arrow"
        request.param(table, name)
        cli("convert", name, "out.zarr", *flags)
        return awkzarr.from_zarr("out.zarr")

    return convert


def test_values_are_those_that_pyarrow_reads(convert):
    table = pa.table(
        {
            "n": pa.array([1, 2, None, 2**64 - 1, 5], pa.uint64()),
            "nested": [[[1], None], [], None, [[]], [[2, None]]],
            "struct": [{"a": 1, "b": "x"}, None, {"a": None, "b": ""}, None, {"a": 5, "b": "é"}],
            "pairs": pa.array([[1, 2], [3, 4], [5, 6], [7, 8], [9, 0]], pa.list_(pa.int8(), 2)),
            "kind": pa.array(["u", "d", None, "s", "u"]).cast(pa.dictionary(pa.int8(), pa.utf8())),
            "day": [datetime.date(2020, 2, 29)] * 4 + [None],
            "bytes": [b"\xff", b"", None, b"a", b"b"],
            "flag": [True, False, None, True, False],
            "nothing": [None] * 5,
        }
    )
    assert convert(table).to_list() == table.to_pylist()


def test_maps_become_lists_of_key_and_value(convert):
    kind = pa.map_(pa.string(), pa.map_(pa.int32(), pa.bool_()))
    rows = [[("a", [(1, True), (1, None)]), ("b", None)], None, [], [("c", [])]]
    assert convert(pa.table({"m": pa.array(rows, kind)})).m.to_list() == [
        [
            {"key": "a", "value": [{"key": 1, "value": True}, {"key": 1, "value": None}]},
            {"key": "b", "value": None},
        ],
        None,
        [],
        [{"key": "c", "value": []}],
    ]


def test_types_that_awkward_lacks_keep_their_values(convert):
    price = Decimal("12345678901234567890.12")
    noon = datetime.datetime(2020, 1, 1, 12, tzinfo=datetime.UTC)
    token = uuid.UUID(int=7).bytes
    table = pa.table(
        {
            "price": pa.array([[price], None, []], pa.list_(pa.decimal128(30, 2))),
            "when": pa.array([noon] * 3, pa.timestamp("us", "Asia/Tokyo")),
            "token": pa.array([token] * 3, pa.uuid()),
            "view": pa.array(["a", None, "a text too long to be inlined"], pa.string_view()),
        }
    )
    array = convert(table)
    assert array.price.to_list() == [[str(price)], None, []]
    assert array.when[2] == np.datetime64("2020-01-01T12:00")
    assert array.token.to_list() == [token] * 3
    assert array.view.to_list() == table["view"].to_pylist()


def test_a_table_of_no_rows_keeps_its_columns(convert):
    schema = pa.schema([("a", pa.list_(pa.int16())), pa.field("b", pa.string(), nullable=False)])
    assert str(convert(schema.empty_table()).type) == "0 * {a: option[var * ?int16], b: string}"


def test_columns_are_chosen_at_any_depth(convert):
    table = pa.Table.from_pylist(EVENTS.to_list())
    assert convert(table, "--columns", "jets.pt", "--columns", "run").to_list() == [
        {"run": row["run"], "jets": [{"pt": jet["pt"]} for jet in row["jets"]]}
        for row in table.to_pylist()
    ]


@pytest.mark.parametrize(
    "array",
    [
        ak.with_name(EVENTS, "Event"),
        ak.with_parameter(EVENTS.jets.pt, "units", "GeV"),
        ak.Array([(1, "a"), (2, "b"), None]),
        ak.Array([{"a": 1}, None, {"a": 2}]),
        ak.Array(np.arange(12, dtype="f4").reshape(4, 3), attrs={"source": "test"}),
        EVENTS[:0],
    ],
    ids=lambda array: str(array.type),
)
@pytest.mark.parametrize("write", [ak.to_parquet, ak.to_feather])
def test_a_file_written_by_awkward_keeps_its_type(cli, monkeypatch, array, write):
    monkeypatch.setattr(parquet, "_MAX_BATCH_ROWS", 2)
    write(array, "data")
    cli("convert", "data", "out.zarr")
    stored = awkzarr.from_zarr("out.zarr")
    assert str(stored.type) == str(array.type)
    assert stored.to_list() == array.to_list()
    assert dict(stored.attrs) == (dict(array.attrs) if write is ak.to_parquet else {})


def test_parquet_columns_that_are_left_out_are_not_read(cli):
    ak.to_parquet(EVENTS, "in.parquet")
    group = pq.read_metadata("in.parquet").row_group(0)
    [column] = [c for c in map(group.column, range(4)) if c.path_in_schema.endswith(".id")]
    with open("in.parquet", "r+b") as file:
        file.seek(column.data_page_offset)
        file.write(b"\xff" * 16)
    assert 'in.parquet: cannot read the column "jets"' in cli.fails(
        "convert", "in.parquet", "a.zarr"
    )
    cli("convert", "in.parquet", "a.zarr", "--columns", "jets.pt")
    assert awkzarr.from_zarr("a.zarr").jets.pt.to_list() == EVENTS.jets.pt.to_list()


def test_a_dotted_name_is_not_taken_for_a_nested_column(convert):
    table = pa.Table.from_pylist([{"a": {"b": 1, "c": 2}, "a.b": 3}])
    assert convert(table, "--columns", "a.b").to_list() == [{"a.b": 3}]


def test_two_columns_of_one_name_are_refused(cli):
    write_feather(pa.table([[1], [2]], names=["a", "a"]), "in.feather")
    assert 'two columns are named "a"' in cli.fails("convert", "in.feather", "out.zarr")


@pytest.mark.parametrize(
    ("name", "write"), [("a.parquet", write_parquet), ("a.arrow", write_feather)]
)
def test_a_cut_file_is_named(cli, name, write):
    write(pa.table({"a": range(100)}), name)
    Path(name).write_bytes(Path(name).read_bytes()[:-30])
    assert f"{name}: cannot read it as" in cli.fails("convert", name, "out.zarr")


def test_impossible_offsets_in_feather_are_refused(cli):
    write_feather(pa.table({"a": [[1] * 7, [2] * 6]}), "in.feather")
    good, bad = (np.array([0, middle, 13], "<i4").tobytes() for middle in (7, 2**30))
    data = Path("in.feather").read_bytes()
    assert good in data
    Path("in.feather").write_bytes(data.replace(good, bad))
    assert "cannot read it as Feather" in cli.fails("convert", "in.feather", "out.zarr")


@pytest.mark.parametrize(
    ("times", "unit"),
    [
        (np.array(["9999-12-31T23:59:59.999999", "1969-01-01"], "M8[us]"), "us"),
        (
            np.array(["2020-01-01T00:00:00.000000001", "1969-01-01T00:00:00.000000001"], "M8[ns]"),
            "ns",
        ),
    ],
)
def test_sparks_old_timestamps_neither_wrap_nor_lose_digits(cli, times, unit):
    column = pa.ListArray.from_arrays([0, 2, 2], times)
    table = pa.table({"t": column})
    pq.write_table(table, "in.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    cli("convert", "in.parquet", "out.zarr")
    stored = ak.to_numpy(awkzarr.from_zarr("out.zarr").t[0])
    assert stored.dtype == f"M8[{unit}]"
    assert stored.tolist() == times.tolist()


def test_a_slot_of_a_tuple_keeps_its_number(cli):
    ak.to_parquet(ak.Array([{"pair": (1, 2)}]), "in.parquet")
    cli("convert", "in.parquet", "out.zarr", "--columns", "pair.1")
    assert awkzarr.from_zarr("out.zarr").to_list() == [{"pair": {"1": 2}}]


def test_all_columns_that_are_not_read_are_named_and_can_be_left_out(cli):
    months = pa.array([(1, 2, 3)] * 2, pa.month_day_nano_interval())
    inside = pa.StructArray.from_arrays([months], ["m"])
    table = pa.table([months, [1, 2], inside, [3, 4], [5, 6]], names=["a", "id", "b", "c", "c"])
    write_feather(table, "in.feather")
    line = cli.fails("convert", "in.feather", "out.zarr")
    assert sorted(re.findall('the column "(.)"', line)) == ["a", "b", "c"]
    assert 'the column "a"' in cli.fails("convert", "in.feather", "out.zarr", "-c", "a,id")
    cli("convert", "in.feather", "out.zarr", "--columns", "id")
    skipped = cli.run("convert", "in.feather", "out.zarr", "--append", "--skip-unreadable")
    assert sorted(re.findall('the column "(.)" is left out', skipped.err)) == ["a", "b", "c"]
    assert awkzarr.from_zarr("out.zarr").to_list() == [{"id": 1}, {"id": 2}] * 2


def test_old_timestamps_that_fit_no_one_unit_spare_the_other_columns(cli):
    far, fine = np.array(["9999-12-31"], "M8[us]"), np.array([1], "M8[ns]")
    table = pa.table({"id": [7], "far": far, "fine": fine})
    pq.write_table(table, "in.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert "no 64-bit time holds both" in cli.fails("convert", "in.parquet", "out.zarr")
    cli("convert", "in.parquet", "out.zarr", "-c", "id,far")
    assert awkzarr.from_zarr("out.zarr").to_list() == [{"id": 7, "far": far.item()}]


def test_a_union_keeps_the_values_of_its_members(cli):
    members = [pa.array([2**53 + 1, 0]), pa.array([0.5, 1.5])]
    union = pa.UnionArray.from_sparse(pa.array([0, 1], "int8"), members)
    write_feather(pa.table({"b": union}), "in.feather")
    cli("convert", "in.feather", "out.zarr")
    assert awkzarr.from_zarr("out.zarr").to_list() == [{"b": 2**53 + 1}, {"b": 1.5}]


def test_arrows_own_types_and_metadata_go_to_zarr_and_back(cli):
    table = pa.table(
        {
            "when": pa.array([1, None], pa.timestamp("us", "Asia/Tokyo")),
            "price": pa.array([[Decimal("1.25")], []], pa.list_(pa.decimal128(30, 2))),
            "image": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 3, 2), "f4")),
            "tags": pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8())),
        },
        metadata={"shop": '{"version": "1.1.0"}'},
    )
    pq.write_table(table, "in.parquet")
    cli("convert", "in.parquet", "out.zarr")
    cli("convert", "out.zarr", "back.parquet")
    assert pq.read_table("back.parquet").equals(pq.read_table("in.parquet"), check_metadata=True)


def test_inputs_with_other_decimals_share_a_parquet_file(cli):
    prices = [Decimal("123.4"), Decimal("0.001")]
    for name, price in zip("ab", prices, strict=True):
        pq.write_table(pa.table({"price": [price]}), f"{name}.parquet")
    cli("convert", "a.parquet", "b.parquet", "out.parquet")
    assert pq.read_table("out.parquet")["price"].to_pylist() == prices


def test_a_pandas_index_that_is_in_no_column_is_kept(cli, monkeypatch):
    monkeypatch.setattr(parquet, "_MAX_BATCH_ROWS", 2)
    frame = pd.DataFrame({"x": [0.5, 1.5, 2.5]}, pd.RangeIndex(101, 104, name="id"))
    frame.to_parquet("a.parquet")
    frame[:1].to_parquet("b.parquet")
    assert pq.read_schema("a.parquet").names == ["x"]
    cli("convert", "a.parquet", "b.parquet", "out.zarr")
    cli("convert", "out.zarr", "back.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("back.parquet"), pd.concat([frame, frame[:1]]))
    cli("convert", "a.parquet", "ids.jsonl", "-c", "id")
    assert Path("ids.jsonl").read_text().split() == ['{"id":101}', '{"id":102}', '{"id":103}']


@pytest.mark.skipif(int(pa.__version__.split(".")[0]) < 26, reason="it writes an invalid file")
def test_a_union_written_by_awkward_is_read(cli):
    rows = [1, "a", [2], 3, "b"]
    ak.to_feather(ak.Array(rows), "in.feather")
    cli("convert", "in.feather", "out.zarr")
    assert awkzarr.from_zarr("out.zarr").to_list() == rows


@pytest.mark.parametrize(
    ("kind", "line"),
    [
        (TypeError, "awkzarr: in.parquet: cannot read it as Parquet: TypeError: a bug"),
        (ImportError, "awkzarr: a bug"),
    ],
)
def test_a_fault_of_the_library_is_told_as_it_is(cli, monkeypatch, kind, line):
    def fail(*args, **kwargs):
        raise kind("a bug")

    write_parquet(pa.table({"a": [1]}), "in.parquet")
    monkeypatch.setattr(pq.ParquetFile, "iter_batches", fail)
    assert cli.fails("convert", "in.parquet", "out.zarr") == line
