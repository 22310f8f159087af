"""Adding, dropping and renaming fields keeps types true, and loses no other writer's values."""

import json
from decimal import Decimal

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

import awkzarr
from awkzarr import add_fields, drop_fields, rename_fields
from awkzarr._core.layout import forms, logical
from awkzarr._core.layout.traversal import walk

ROWS = [{"w": 1.0, "v": 5.0, "m": [{"pt": 1.0}]}, {"w": 2.0, "v": 6.0, "m": []}]


def types_in(column):
    nodes = walk(forms.from_form(column.form))
    return [kind for node in nodes for kind in logical.all_of(node.parameters)]


@pytest.mark.parametrize("count", [1, 3])
def test_bytes_are_one_value(store, count):
    ds = add_fields(awkzarr.to_zarr([ROWS[0]] * count, store), {"c": b"y", "m.c": b"y"})
    assert ds["c"].read().to_list() == [b"y"] * count
    assert ds["m", "c"].read().to_list() == [[b"y"]] * count


@pytest.mark.parametrize(
    "call",
    [
        lambda ds: add_fields(ds, {}),
        lambda ds: drop_fields(ds, []),
        lambda ds: rename_fields(ds, {}),
        lambda ds: rename_fields(ds, {"w": "w", "m.pt": "m.pt"}),
    ],
)
def test_a_call_that_changes_nothing_still_makes_the_version_that_undoing_counts(store, call):
    awkzarr.to_zarr(ROWS, store)
    assert call(awkzarr.to_zarr(ROWS, store, mode="a")).version == 2
    assert awkzarr.restore(store, -2).read().to_list() == ROWS * 2


@pytest.mark.parametrize("new", ["pt", ("pt",)])
def test_a_rename_that_can_only_mean_a_move_is_refused(store, new):
    ds = awkzarr.to_zarr(ROWS, store)
    with pytest.raises(ValueError, match=r"would not change.*cannot move"):
        rename_fields(ds, {"m.pt": new})
    assert rename_fields(ds, {"m.pt": "tok"})["m"].fields == ["tok"]


@pytest.mark.parametrize(
    ("name", "rival"),
    [
        ("w", lambda store: add_fields(store, {"w": "w * 3"}, replace=True)),
        ("w", lambda store: drop_fields(store, "w")),
        ("w", lambda store: rename_fields(store, {"w": "weight"})),
        ("w", lambda store: rename_fields(store, {"w": "v", "v": "w"})),
        ("new", lambda store: add_fields(store, {"new": 1})),
        ("m", lambda store: add_fields(store, {"m.eta": 1})),
        ("m.pt", lambda store: add_fields(store, {"m.pt": "m.pt * 3"}, replace=True)),
        ("m.pt", lambda store: rename_fields(store, {"m": "muons"})),
    ],
)
def test_an_array_does_not_replace_a_field_that_a_rival_has_changed(store, name, rival):
    ds = awkzarr.to_zarr(ROWS, store)
    theirs = rival(store)
    with pytest.raises(awkzarr.ConflictError, match="would replace"):
        add_fields(ds, {name: [[7.0], []]}, replace=True)
    assert awkzarr.open(store).version == theirs.version


def test_an_array_replaces_its_field_after_a_rival_has_changed_others(store):
    awkzarr.to_zarr(ROWS, store)
    ds = awkzarr.to_zarr(ROWS, store, mode="a")
    add_fields(store, {"v": "v * 2", "m.eta": 1}, replace=True)
    awkzarr.compact(store)
    found = add_fields(ds, {"w": [7, 8, 9, 10], "m.pt": [[3], []] * 2}, replace=True)
    assert found[0].to_list() == {"w": 7, "v": 10.0, "m": [{"pt": 3, "eta": 1}]}


def test_a_new_field_may_lie_inside_an_earlier_one(store):
    fields = {"r": [{"a": 1}, {"a": 2}], "r.b": 0, "m": [{"a": 3}, {"a": 4}], "m.a": 5}
    found = add_fields(awkzarr.to_zarr(ROWS, store), fields, replace=True)
    assert found[1].to_list() == {"w": 2.0, "v": 6.0, "m": {"a": 5}, "r": {"a": 2, "b": 0}}
    with pytest.raises(ValueError, match="only once"):
        add_fields(found, {"r.a": 1, ("r", "a"): 2}, replace=True)


# Values that awkward computes.


def _quantities(**attrs):
    variables = {"a": [1, 2, 4], "b": [1, 2, 2]}
    return xr.Dataset({name: ("row", values, attrs) for name, values in variables.items()})


def _pair(values):
    return pd.DataFrame({"a": values, "b": values[::-1]})


TYPED = {
    "units": lambda: _quantities(units="km"),
    "packed": lambda: _quantities(scale_factor=0.5, add_offset=3.0),
    "calendar": lambda: _quantities(units="days since 2000-01-01", calendar="noleap"),
    "periods": lambda: _pair(pd.period_range("2024-01", periods=3, freq="M")),
    "zoned": lambda: _pair(pd.date_range("2024-01-01", periods=3, tz="Asia/Tokyo")),
    "decimals": lambda: _pair([Decimal("0.10"), Decimal("0.20"), Decimal("0.30")]),
    "ordered": lambda: _pair(pd.Categorical(["hi", "lo", "hi"], ["lo", "mid", "hi"], ordered=True)),
}


def _added(ds, function):
    """The types of a function's values, given as the function, as an array and in batches."""
    added = add_fields(ds, {"f": function, "array": function(ds.read())})
    added = add_fields(added, {"batched": function}, batch_size=1)
    drop_fields(added, names := ["f", "array", "batched"])
    return [types_in(added[name]) for name in names]


@pytest.mark.parametrize("kind", TYPED)
def test_a_column_that_is_returned_unchanged_keeps_its_type(store, kind):
    ds = awkzarr.to_zarr(TYPED[kind](), store)
    assert (expected := types_in(ds["a"]))
    for function in (lambda e: e.a, lambda e: ak.zip({"inner": e.b}), lambda e: {"inner": e.a}):
        assert _added(ds, function) == [expected] * 3


@pytest.mark.parametrize("kind", ["units", "packed", "calendar", "periods"])
def test_arithmetic_leaves_no_type_that_has_become_untrue(store, kind):
    ds = awkzarr.to_zarr(TYPED[kind](), store)
    for function in (
        lambda e: e.a * 1000,
        lambda e: e.a > 1,
        lambda e: ak.zip({"inner": ak.singletons(-e.a)}),
        lambda e: e.a // e.b if kind == "units" else e.a * 0,
    ):
        assert _added(ds, function) == [[]] * 3


def test_periods_that_are_only_moved_stay_periods(store):
    ds = awkzarr.to_zarr(frame := TYPED["periods"](), store)
    found = add_fields(ds, {"f": lambda e: e.a[[2, 1, 0]], "g": ds.read().a[::-1]}).to_pandas()
    assert found.f.tolist() == found.g.tolist() == frame.b.tolist()


def test_a_zone_stays_on_times_only(store):
    ds = awkzarr.to_zarr(TYPED["zoned"](), store)
    assert _added(ds, lambda e: e.a + np.timedelta64(1, "h")) == [types_in(ds["a"])] * 3
    assert _added(ds, lambda e: e.a - e.b) == _added(ds, lambda e: e.a < e.b) == [[]] * 3


# Fields that store another type.


def _extension(name, array, settings=""):
    marks = {"ARROW:extension:name": name, "ARROW:extension:metadata": settings}
    return pa.table([array], pa.schema([pa.field("c", array.type, metadata=marks)]))


def _ordered_records():
    pairs = pa.array([{"x": 1, "y": 2}, {"x": 1, "y": 3}])
    return pa.table({"c": pa.DictionaryArray.from_arrays([1, 0], pairs, ordered=True)})


MAP = pa.map_(pa.string(), pa.struct({"x": pa.int64(), "y": pa.int64()}))
POINTS = pa.array([{"x": 1.0, "y": 2.0}, None])
SEALED = {
    "point": (lambda: _extension("geoarrow.point", POINTS, json.dumps({"crs": "EPSG:3857"})), "x"),
    "lines": (lambda: _extension("geoarrow.linestring", pa.array([POINTS[:1].to_pylist()])), "x"),
    "interval": (lambda: pd.DataFrame({"c": pd.interval_range(0, 2)}), "left"),
    "map": (lambda: pa.table({"c": pa.array([[("k", {"x": 1, "y": 2})]], MAP)}), "key"),
    "ordered": (_ordered_records, "y"),
    "shapes": (lambda: pd.DataFrame({"c": [np.ones((2, 3)), np.ones(4)]}), "shape"),
}


@pytest.mark.parametrize("kind", SEALED)
def test_the_fields_that_store_a_type_cannot_change(store, kind):
    data, field = SEALED[kind]
    ds = awkzarr.to_zarr(data(), store)
    for call in (
        lambda: drop_fields(ds, f"c.{field}"),
        lambda: rename_fields(ds, {f"c.{field}": "other"}),
        lambda: add_fields(ds, {"c.more": 1}),
        lambda: add_fields(ds, {f"c.{field}": 1}, replace=True),
    ):
        with pytest.raises(ValueError, match="store its type"):
            call()
    moved = rename_fields(add_fields(ds, {"n": 1}), {"c": "d"})
    assert (moved.version, moved["d"].form) == (2, ds["c"].form)
    assert drop_fields(moved, ["d", f"d.{field}"]).fields == ["n"]


def test_the_fields_inside_a_maps_values_can_change(store):
    ds = drop_fields(awkzarr.to_zarr(SEALED["map"][0](), store), "c.value.x")
    ds = rename_fields(add_fields(ds, {"c.value.z": 3}), {"c.value.y": "u"})
    assert ds.to_arrow().to_pylist() == [{"c": [("k", {"u": 2, "z": 3})]}]


@pytest.mark.parametrize("kind", ["point", "lines", "interval", "map"])
def test_some_of_the_fields_that_store_a_type_are_read_as_plain_values(store, kind):
    data, field = SEALED[kind]
    ds = awkzarr.to_zarr(data(), store)
    some = ds.select(columns=f"c.{field}")
    assert types_in(ds.select(columns="c.*")) == types_in(ds) != types_in(some) == []
    assert some.to_arrow().to_pylist() == some.read().to_list()


def test_a_map_whose_values_lose_fields_is_read_as_a_map(store):
    some = awkzarr.to_zarr(SEALED["map"][0](), store).select(columns="!c.value.x")
    assert some.to_arrow().to_pylist() == [{"c": [("k", {"y": 2})]}]


@pytest.mark.parametrize("dtype", ["f4", [("x", "i8"), ("y", "i8")]])
def test_fields_change_around_lists_that_became_arrays_of_any_shape(store, dtype):
    cells = [np.ones(shape, dtype) for shape in ((2, 3), (1, 3), (2, 4))]
    for some in (cells[:2], cells[2:]):
        inner = ak.Array({"c": awkzarr.from_ndarrays(some), "n": np.ones(len(some))})
        ds = awkzarr.to_zarr({"r": inner}, store, mode="a", fill_value={"r.c": -1})
    before = ds["r", "c"].read().to_list()
    assert [one["shape"] for one in before] == [[2, 3], [1, 3], [2, 4]]
    for call in (
        lambda: drop_fields(ds, "r.c.shape"),
        lambda: rename_fields(ds, {"r.c.data": "values"}),
        lambda: add_fields(ds, {"r.c.more": [1, 2, 3]}),
    ):
        with pytest.raises(ValueError, match="store its type"):
            call()
    ds = add_fields(ds, {"r.copy": lambda e: e.r.c, "r.size": "len(r.c.data)"})
    ds = rename_fields(drop_fields(ds, "r.n"), {"r.c": "d"})
    for one in (ds, awkzarr.compact(ds)):
        assert one["r", "d"].read().to_list() == one["r", "copy"].read().to_list() == before
        assert one["r", "size"].read().to_list() == [6, 3, 8]
        assert {path[:3] for path in one.fill_values} == {("r", "d", "data")}
        assert one.verify().rows == 3
    awkzarr.restore(store, 1)
    replaced = add_fields(store, {"r.c": [1, 2, 3]}, replace=True)
    assert replaced["r", "c"].read().to_list() == [1, 2, 3]


@pytest.mark.parametrize(
    ("change", "item"),
    [
        (lambda ds: drop_fields(ds, "c.data.x"), {"y": 2}),
        (lambda ds: rename_fields(ds, {"c.data.x": "u"}), {"u": 1, "y": 2}),
        (lambda ds: add_fields(ds, {"c.data.z": "c.data.y * 2"}), {"x": 1, "y": 2, "z": 4}),
        (lambda ds: add_fields(ds, {"c.data.x": 7}, replace=True), {"x": 7, "y": 2}),
    ],
)
def test_the_items_of_arrays_change_their_fields_in_parts_of_either_kind(store, change, item):
    shapes = [(2, 3), (1, 3), (2, 4), (5,)]
    cells = [np.full(shape, np.array((1, 2), [("x", "i8"), ("y", "i8")])) for shape in shapes]
    for some in (cells[:2], cells[2:]):
        ds = awkzarr.to_zarr({"c": awkzarr.from_ndarrays(some)}, store, mode="a")
    ds = change(ds)
    expected = [{"shape": list(cell.shape), "data": [item] * cell.size} for cell in cells]
    assert (ds["c"].read().to_list(), ds.verify().rows) == (expected, 4)
    assert [cell.shape for cell in awkzarr.to_ndarrays(ds["c"].read())] == shapes
