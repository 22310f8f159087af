"""A name, a dotted path, a tuple and a pattern mean the same in every call."""

import awkward as ak
import numpy as np
import pytest
import zarr
from matplotlib.figure import Figure

import awkzarr
from awkzarr import add_fields, drop_fields, rename_fields, update_rows
from awkzarr._cli import main
from awkzarr._core.layout import columns

#: Every column has a value of its own.
ROW = {
    "a.b": 1,
    "a": {"b": 2, "c": 3, "d.e": 4},
    "x*": 5,
    "xy": 6,
    "!xy": 7,
    "{l,xy}": 8,
    "ℓ": 9,  # noqa: RUF001
    "l": 10,
    "p.q": {"r": 11},
    "p": {"q": {"s": 12}},
    "E [GeV]": 13,
    "*": 14,
    "lonely": 15,
}
#: A spelling, and the path that it means.
NAMES = [
    *((name, (name,)) for name, value in ROW.items() if isinstance(value, int)),
    (("a.b",), ("a.b",)),
    (("a", "b"), ("a", "b")),
    ("a.c", ("a", "c")),
    ("a.d.e", ("a", "d.e")),
    ("p.q.r", ("p.q", "r")),
    ("p.q.s", ("p", "q", "s")),
    ("lon*", ("lonely",)),
    ("a.{c}", ("a", "c")),
    ("?.c", ("a", "c")),
]


def leaves(row, path=()):
    if not isinstance(row, dict):
        return {path: row}
    return {p: v for name, one in row.items() for p, v in leaves(one, (*path, name)).items()}


VALUES = leaves(ROW)
PATHS = {value: path for path, value in VALUES.items()}


def column(value):
    if isinstance(value, dict):
        return ak.zip({name: column(one) for name, one in value.items()})
    return value + np.arange(20) / 100


ARRAY = column(ROW)


def changed(ds):
    """The one column that no longer has its value."""
    now = leaves(ds[0].to_list())
    (path,) = (path for path, value in VALUES.items() if now.get(path) != value)
    return path


def only(ds):
    (path,) = leaves(ds[0].to_list())
    return path


def by_encoding(ds, name, place):
    awkzarr.to_zarr(ARRAY, place, encoding={name: {"chunks": 7}}, bundle=False)
    arrays = (zarr.open_array(one.parent, mode="r") for one in place.glob("parts/*/*/zarr.json"))
    (first,) = (float(array[0]) for array in arrays if array.chunks == (7,))
    return PATHS[first]


def by_fill_value(ds, name, place):
    (path,) = awkzarr.to_zarr(ARRAY, place, fill_value={name: -1}).fill_values
    return path


def by_col(ds, name, place):
    text = f"col({', '.join(map(repr, [name] if isinstance(name, str) else name))})"
    return PATHS[add_fields(ds, {"found": text})[0, "found"]]


def by_plot(ds, name, place):
    ax = ds.plot(name, ax=Figure().subplots(), bins=[0.5 + n for n in range(16)])
    return PATHS[1 + int(np.argmax(ax.patches[-1].get_data()[0]))]


def by_convert(ds, name, place):
    assert main(["convert", str(place.with_name("data.zarr")), str(place), "--columns", name]) == 0
    return only(awkzarr.open(place))


CALLS = {
    "columns": lambda ds, name, _: only(ds.select(columns=name)),
    "columns in a list": lambda ds, name, _: only(ds.select(columns=[name])),
    "encoding": by_encoding,
    "fill_value": by_fill_value,
    "update_rows": lambda ds, name, _: changed(update_rows(ds, {name: -1}, rows=[0])),
    "add_fields": lambda ds, name, _: changed(add_fields(ds, {name: -1}, replace=True)),
    "drop_fields": lambda ds, name, _: changed(drop_fields(ds, name)),
    "rename_fields": lambda ds, name, _: changed(rename_fields(ds, {name: "new"})),
    "col": by_col,
    "describe": lambda ds, name, _: PATHS[ds.describe()[name].min],
    "plot": by_plot,
    "convert": by_convert,
}


# A shell has no tuples.
CASES = [(c, *pair) for c in CALLS for pair in NAMES if c != "convert" or isinstance(pair[0], str)]


@pytest.mark.parametrize(("call", "name", "path"), CASES, ids=str)
def test_a_name_means_one_column_in_every_call(store, tmp_path, call, name, path):
    ds, place = awkzarr.to_zarr(ARRAY, store), tmp_path / "other.zarr"
    if call in ("add_fields", "update_rows") and name in ("lon*", "a.{c}"):
        # These calls may bring a new field, whose name this could be.
        with pytest.raises(ValueError, match="could be a new field, or a pattern"):
            CALLS[call](ds, name, place)
    else:
        assert CALLS[call](ds, name, place) == path


@pytest.mark.parametrize("call", [call for call in CALLS if call != "convert"])
def test_no_call_takes_an_unknown_name_for_another(store, tmp_path, call):
    with pytest.raises((KeyError, awkzarr.FilterError), match='no column "z'):
        CALLS[call](awkzarr.to_zarr(ARRAY, store), "z.c", tmp_path / "other.zarr")


EVENTS = [{"Muon": [{"pt": 1, "eta": 2}], "pt": 3, "run": 4, "pair": (5, 6)}]


def test_a_bare_tuple_that_has_two_readings_is_refused(store):
    ds, both = awkzarr.to_zarr(EVENTS, store), ("Muon", "pt")
    for call in (
        lambda: drop_fields(ds, both),
        lambda: ds.read(columns=both),
        lambda: ds.select(columns=both),
        lambda: ds.to_numpy(columns=both),
        lambda: ds.batches(1, columns=both),
    ):
        with pytest.raises(ValueError, match=r"\[\('Muon', 'pt'\)\] for the one column"):
            call()
    assert drop_fields(ds, [both]).fields == ds.fields


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (("Muon", "eta"), {"Muon": [{"eta": 2}]}),
        (("Muon", "run"), {"Muon": EVENTS[0]["Muon"], "run": 4}),
        (("run",), {"run": 4}),
        (("pair", 0), {"pair": (5,)}),
        ((("Muon", "pt"), "run"), {"Muon": [{"pt": 1}], "run": 4}),
    ],
)
def test_a_bare_tuple_that_has_one_reading_has_that(store, names, expected):
    assert awkzarr.to_zarr(EVENTS, store).read(columns=names).to_list() == [expected]


def _add(ds, name):
    return add_fields(ds, {name: -1})


def _evolve(ds, name):
    return update_rows(ds, {name: -1}, rows=slice(None), evolve=True)


@pytest.mark.parametrize("call", [_add, _evolve])
@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("a.iso", ("a", "iso")),
        (("a.iso",), ("a.iso",)),
        ("p.q.t", ("p.q", "t")),
        (("p", "q", "t"), ("p", "q", "t")),
        ("m [kg]", ("m [kg]",)),
        (("lon*",), ("lon*",)),
        ("!new", ("!new",)),
    ],
)
def test_a_new_field_is_where_its_name_finds_it_afterwards(store, call, name, path):
    ds = call(awkzarr.to_zarr(ARRAY, store), name)
    assert leaves(ds[0].to_list()) == VALUES | {path: -1}
    assert only(ds.select(columns=[name])) == path


@pytest.mark.parametrize("call", [_add, _evolve, lambda ds, name: rename_fields(ds, {name: "n"})])
@pytest.mark.parametrize(
    ("name", "why"), [("x?", "names several"), ("!l", "names none"), ("z.z", "no column")]
)
def test_a_name_of_several_columns_or_of_none_is_refused_where_one_is_needed(
    store, call, name, why
):
    with pytest.raises((ValueError, KeyError), match=why):
        call(awkzarr.to_zarr(ARRAY, store), name)


def test_many_dotted_names_index_a_wide_form_only_a_few_times(store, monkeypatch):
    ds = awkzarr.to_zarr([{f"g{i}": {"x": i} for i in range(400)}], store, bundle=True)
    indexed, fields_of = [], columns.fields_of

    def counting(nodes):
        indexed.append(len(found := fields_of(nodes)))
        return found

    monkeypatch.setattr(columns, "fields_of", counting)
    names = [f"g{i}.y" for i in range(300)]
    ds = add_fields(ds, dict.fromkeys(names, 1), encoding={name: {} for name in names})
    ds = update_rows(ds, dict.fromkeys(names, 2), rows=[0])
    ds = rename_fields(ds, dict.fromkeys(names, "z"))
    assert drop_fields(ds, [f"g{i}.x" for i in range(300)])[0, "g7"].to_list() == {"z": 2}
    assert sum(indexed) < 30 * 400


@pytest.mark.parametrize("name", [3, None, ("a", 3)])
def test_a_new_fields_name_is_text(store, name):
    with pytest.raises(TypeError, match="must be a string or a tuple of strings"):
        _add(awkzarr.to_zarr(ARRAY, store), name)
