"""`explode=`, compared with pandas and with plain Python."""

import datetime as dt
import decimal
import os

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import awkzarr
from awkzarr._adapters.exploding import exploded
from awkzarr._api import exports
from tests.support.exact import form
from tests.support.random_layouts import Layouts
from tests.support.samples import events, every_node

TRACKS = [
    {"id": 7, "obs": [{"t": 1, "x": 0.5}, {"t": 2, "x": None}], "name": "a"},
    {"id": 8, "obs": [], "name": "b"},
    {"id": 9, "obs": None, "name": "c"},
    {"id": 10, "obs": [None, {"t": 3, "x": 1.5}], "name": None},
]


def lines(rows, store, explode):
    return awkzarr.to_zarr(rows, store).to_arrow(explode=explode).to_pylist()


@pytest.mark.parametrize("seed", range(int(os.environ.get("AWKZARR_EXAMPLES", "60")) // 3))
def test_generated_layouts_give_the_lines_that_loops_give(seed, store):
    make = Layouts(seed)

    def jets(count):
        return make.records(count, pt=make.numbers, hits=make.number_lists, kind=make.strings)

    def event(count):
        return make.records(count, met=make.numbers, jets=lambda n: make.lists(n, jets))

    array = ak.Array(make.records(9, event=event, name=make.strings))
    ds = awkzarr.to_zarr(array, store, pack=bool(seed % 2))
    by_jet = [
        {"event": {"met": row["event"]["met"]}, "name": row["name"]}
        | (jet or dict.fromkeys(["pt", "hits", "kind"]))
        for row in array.to_list()
        if row and row["event"]
        for jet in row["event"]["jets"] or ()
    ]
    assert ds.to_arrow(explode="event.jets").to_pylist() == by_jet
    by_hit = [line | {"hits": hit} for line in by_jet for hit in line["hits"] or ()]
    assert ds.to_arrow(explode="event.jets.hits").to_pylist() == by_hit
    frame = ds.to_pandas(explode="event.jets.hits")
    assert list(frame) == ["event", "name", "pt", "kind", "hits"]
    assert frame["hits"].fillna(-1).tolist() == [
        -1 if x["hits"] is None else x["hits"] for x in by_hit
    ]
    some, none = (exploded(ds.read(rows=slice(n)), "event.jets.hits", "") for n in (9, 0))
    assert form(some) == form(none)
    assert some.to_list() == by_hit


def test_the_rows_columns_come_first_and_lists_without_items_give_no_line(store):
    table = awkzarr.to_zarr(TRACKS, store).to_arrow(explode="obs")
    assert list(table.to_pydict().items()) == [
        ("id", [7, 7, 10, 10]),
        ("name", ["a", "a", None, None]),
        ("t", [1, 2, None, 3]),
        ("x", [0.5, None, None, 1.5]),
    ]


def test_plain_values_equal_pandas_explode_with_its_index(store):
    index = pd.Index(["p", "q", "r"], name="site")
    frame = pd.DataFrame({"n": [1, 2, 3], "x": [[1.5, 2.5], [], [3.5]]}, index)
    found = awkzarr.to_zarr(frame, store).to_pandas(explode="x")
    expected = frame.explode("x").dropna().astype({"x": float})
    pd.testing.assert_frame_equal(found, expected)
    pd.testing.assert_frame_equal(awkzarr.open(store).to_arrow(explode="x").to_pandas(), expected)


def test_a_field_of_the_items_never_becomes_the_index(store):
    frame = pd.DataFrame({"obs": [[{"t": 5}], [{"t": 6}]]}, pd.Index([1, 2], name="t"))
    some = awkzarr.to_zarr(frame, store).select(columns="obs")
    for found in (some.to_pandas(explode="obs"), some.to_arrow(explode="obs").to_pandas()):
        pd.testing.assert_frame_equal(found, pd.DataFrame({"t": [5, 6]}))


def test_logical_types_come_back_in_both_kinds_of_column(store):
    columns = {
        "at": pa.array([dt.datetime(2024, 3, n, tzinfo=dt.UTC) for n in (1, 2, 3)]).cast(
            pa.timestamp("ns", "Asia/Tokyo")
        ),
        "price": pa.array([decimal.Decimal("1.50"), None, decimal.Decimal("-0.01")]),
        "size": pa.DictionaryArray.from_arrays([1, 0, 1], ["S", "L", "XL"], ordered=True),
        "day": pa.array([dt.date(2024, 1, n) for n in (1, 2, 3)]),
        "count": pa.array([2**60 + 1, None, 3]),
        "km": pa.array([1.0, 2.0, 3.0], pa.float32()),
    }
    fields = [
        pa.field(name, one.type, metadata={"units": "km"} if name == "km" else None)
        for name, one in columns.items()
    ]
    long = pa.table(list(columns.values()), pa.schema(fields))
    own = pa.table(long.columns, pa.schema([one.with_name(f"own_{one.name}") for one in fields]))
    items = pa.StructArray.from_arrays(list(columns.values()), fields=fields)
    nested = own.append_column("obs", pa.ListArray.from_arrays([0, 2, 2, 3], items))
    flat = pa.table(
        [*own.take([0, 0, 2]).columns, *long.columns], pa.schema([*own.schema, *fields])
    )
    ds, expected = awkzarr.to_zarr(nested, store), awkzarr.to_zarr(flat, store.with_name("flat"))
    assert ds.to_arrow(explode="obs").equals(expected.to_arrow(), check_metadata=True)
    pd.testing.assert_frame_equal(ds.to_pandas(explode="obs"), expected.to_pandas())


@pytest.mark.parametrize("name", every_node())
def test_any_node_is_exported_as_it_would_be_in_a_flat_table(store, name):
    def outcome(export, **options):
        try:
            return export(**options)
        except ValueError as error:
            return str(error)

    values, order = every_node()[name], [0, 0, 2, 3]
    lists = ak.contents.ListOffsetArray(
        ak.index.Index(np.array([0, 2, 2, 3, 4])), ak.Array({"b": values}).layout
    )
    ds = awkzarr.to_zarr({"a": values, "x": lists}, store)
    own = awkzarr.to_zarr(values, store.with_name("a"))[order]
    flat = awkzarr.to_zarr({"a": own, "b": values}, store.with_name("flat"))
    assert outcome(ds.to_arrow, explode="x") == outcome(flat.to_arrow)
    found, expected = outcome(ds.to_pandas, explode="x"), outcome(flat.to_pandas)
    if isinstance(expected, str):
        assert found == expected
    else:
        pd.testing.assert_frame_equal(found, expected)


def test_a_zone_on_the_lists_goes_to_their_values(store):
    zoned = awkzarr.to_zarr(
        pd.Series(pd.to_datetime(["2024-01-01"]).tz_localize("Asia/Tokyo")), store
    )
    times = np.zeros((2, 3), "M8[s]")
    rows = ak.Array({"t": ak.contents.NumpyArray(times, parameters=zoned.form.parameters)})
    found = awkzarr.to_zarr(rows, store, mode="w").to_arrow(explode="t")
    assert (found.schema.types, len(found)) == ([pa.timestamp("s", "Asia/Tokyo")], 6)


@pytest.mark.parametrize("explode", [["obs.t", "obs.v"], "obs", "obs.*"])
def test_parallel_lists_go_side_by_side(store, explode):
    rows = [
        {"id": 1, "obs": {"t": [1, 2], "v": ["a", "b"]}},
        {"id": 2, "obs": {"t": [], "v": None}},
    ]
    assert lines(rows, store, explode) == [{"id": 1, "t": 1, "v": "a"}, {"id": 1, "t": 2, "v": "b"}]


def test_lists_of_lists_lose_one_level_and_other_lists_are_repeated(store):
    rows = [{"x": [[1], []], "y": [5, 6, 7]}]
    assert lines(rows, store, "x") == [{"y": [5, 6, 7], "x": [1]}, {"y": [5, 6, 7], "x": []}]


def test_rows_that_are_lists_go_by_the_name_of_their_one_column(store):
    assert lines([[1, 2], []], store, "values") == [{"values": 1}, {"values": 2}]
    ds = awkzarr.to_zarr(TRACKS, store, mode="w")
    assert ds["obs"].to_pandas(explode="obs").shape == (4, 2)


def test_items_whose_fields_make_up_one_value_stay_one_column(store):
    months = pd.interval_range(0, 2).tolist()
    ds = awkzarr.to_zarr([{"n": 1, "spans": months}], store)
    assert ds.to_pandas(explode="spans")["spans"].tolist() == months


def test_a_map_gives_its_keys_and_values(store):
    table = pa.table({"m": pa.array([[("a", 1), ("b", 2)]], pa.map_(pa.string(), pa.int8()))})
    assert lines(table, store, "m") == [{"key": "a", "value": 1}, {"key": "b", "value": 2}]


def test_many_batches_of_a_cut_selection(store, monkeypatch):
    monkeypatch.setattr(exports, "_BATCH_BYTES", 2000)
    array = events(300)
    cut = awkzarr.to_zarr(array, store).select(columns=["id", "jets.eta"], items="jets.pt > 0.5")
    table, jets = cut.to_arrow(explode="jets"), array.jets[array.jets.pt > 0.5]
    assert table["id"].num_chunks > 3
    assert table["id"].to_pylist() == np.repeat(np.arange(300), ak.num(jets)).tolist()
    assert table["eta"].to_pylist() == ak.flatten(jets.eta).to_list()


@pytest.mark.parametrize("export", ["to_arrow", "to_pandas"])
@pytest.mark.parametrize(
    ("explode", "error", "message"),
    [
        ("jets", ValueError, '"pt" and "jets.pt" would both be the column "pt"'),
        ("jts", KeyError, 'Did you mean "jets"'),
        ("name", ValueError, '"name" is none.$'),
        ("jets.pt", ValueError, '"jets.pt" is none. Name the list that holds it'),
        (["x", "y"], ValueError, r'1 item\(s\) in "x" and 2 in "y"'),
        ([], ValueError, "must name a column"),
        (True, TypeError, "string"),
    ],
)
def test_refusals(store, export, explode, error, message):
    rows = [{"pt": 1, "name": "ab", "jets": [{"pt": 2}], "x": [1], "y": [1, 2]}]
    with pytest.raises(error, match=message):
        getattr(awkzarr.to_zarr(rows, store), export)(explode=explode)
