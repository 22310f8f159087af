"""Parameters that describe values: appends, and the names of records that have lost fields."""

from decimal import Decimal

import awkward as ak
import numpy as np
import pyarrow as pa
import pytest

import awkzarr


def appended(store, *batches):
    for batch in batches:
        ds = awkzarr.to_zarr(batch, store, mode="a")
    return ds


@pytest.mark.parametrize("values", [[1, 2], [1, None], [[1], []], [{"a": 1}], [1, "a"], ["a"]])
@pytest.mark.parametrize("first", ["first", None])
def test_the_first_description_is_kept(store, values, first):
    described = [{"x": ak.with_parameter(values, "__doc__", doc)} for doc in (first, "other", None)]
    found = appended(store, *described).read().x
    assert (found.to_list(), found.layout.parameter("__doc__")) == (values * 3, first)


def test_other_parameters_still_block_and_the_message_can_show_any(store):
    def column(limits):
        return ak.with_parameter([1.5], "attrs", {"valid_range": np.array(limits, "f4")})

    ds = appended(store, column([0, 9]), column([0, 9]))
    assert ds.form.parameters["attrs"]["valid_range"].dtype == "f4"
    with pytest.raises(awkzarr.TypeMismatchError, match='parameters differ in "attrs"'):
        appended(store, column([0, 5]))


@pytest.mark.parametrize("values", [[1.5], [1.5, None]])
def test_the_first_units_that_are_given_hold(store, values):
    def column(units):
        return {"x": ak.with_parameter(values, "awkzarr.units", units)}

    appended(store, column(None), column("m"), column(None))
    with pytest.raises(awkzarr.TypeMismatchError, match='units are "m" and "km"'):
        appended(store, column("km"))
    assert ak.from_zarr(store).x.to_list() == values * 3


def _table(values, kind):
    return pa.table({"x": pa.array(values, kind)})


@pytest.mark.parametrize(
    ("old", "new", "kind", "values"),
    [
        (
            _table([Decimal("123.4")], pa.decimal128(4, 1)),
            _table([Decimal("0.001")], pa.decimal128(3, 3)),
            pa.decimal128(6, 3),
            [Decimal("123.4"), Decimal("0.001")],
        ),
        (
            _table([1], pa.timestamp("s", "Asia/Tokyo")),
            _table([2], pa.timestamp("s", "UTC")),
            pa.timestamp("s", "Asia/Tokyo"),
            [1, 2],
        ),
        (_table([1], pa.time32("s")), [{"x": None}], pa.time32("s"), [1, None]),
    ],
)
def test_a_hint_stays_true_after_an_append(store, old, new, kind, values):
    assert appended(store, old, new).to_arrow()["x"].combine_chunks() == pa.array(values, kind)


def test_an_extension_that_no_longer_fits_is_passed_over(store):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((1, 2, 2)))
    shorter = appended(store, pa.table({"x": tensors})).read().x[:, :1]
    found = pa.table(awkzarr.to_zarr({"x": ak.from_regular(shorter)}, store, mode="w"))
    assert (found["x"].to_pylist(), found["x"].type.id) == ([[1]], pa.large_list(pa.int8()).id)


@pytest.fixture
def vectors():
    return pytest.importorskip("vector.backends.awkward").behavior


MUONS = ak.Array([[{"pt": n, "eta": 0.0, "phi": 0.0, "mass": 0.0, "q": 1} for n in (1, 2)], []])
EVENTS = ak.Array({"Muon": ak.with_name(MUONS, "Momentum4D"), "n": [2, 0]}, with_name="Event")


@pytest.mark.parametrize("virtual", [False, True])
@pytest.mark.parametrize("registered", [False, True])
def test_one_field_of_a_vector_is_read(store, vectors, monkeypatch, registered, virtual):
    awkzarr.to_zarr(EVENTS, store)
    for key, value in vectors.items() if registered else ():
        monkeypatch.setitem(ak.behavior, key, value)
    ds = awkzarr.open(store, behavior=None if registered else vectors)
    assert ds["Muon", "pt"].read(virtual=virtual).to_list() == [[1, 2], []]
    narrow = ds.read(columns="Muon.pt", virtual=virtual)
    assert narrow.Muon.pt.to_list() == [[1, 2], []]
    assert str(narrow.type) == "2 * Event[Muon: var * {pt: int64}]"
    assert ds.select(columns="Muon.pt").type == narrow.type
    assert ds[0, "Muon", "pt"].to_list() == [1, 2]
    assert ds["Muon"][["pt", "q"]].read().to_list()[0][0] == {"pt": 1, "q": 1}
    assert next(ds.batches(1, columns="Muon.pt")).Muon.to_list() == [[{"pt": 1}, {"pt": 2}]]
    # Its behavior has no use for the charge.
    assert ds.read(columns="!Muon.q", virtual=virtual).Muon.px.to_list() == [[1, 2], []]


def test_a_narrowed_record_keeps_a_name_that_nothing_refuses(store):
    found = awkzarr.to_zarr(EVENTS, store).read(columns="Muon.pt")
    assert str(found.type) == "2 * Event[Muon: var * Momentum4D[pt: int64]]"


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore:Support for Awkward Arrays")
def test_slices_of_an_anndata_array_leave_their_view_state_behind(store):
    anndata = pytest.importorskip("anndata")
    rows = [[{"umi": n}] * n for n in range(4)]
    cells = anndata.AnnData(np.ones((4, 1)), obsm={"airr": ak.Array(rows)})
    first, second = cells[:2], cells[2:]
    assert "_view_args" in first.obsm["airr"].layout.parameters
    ds = appended(store, first.obsm["airr"], second.obsm["airr"])
    assert (str(ds.type), ds.read().to_list()) == ("4 * var * {umi: int64}", rows)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore:Support for Awkward Arrays")
@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (lambda a, b: {"airr": a}, "2 * {airr: var * {umi: int64}}"),
        (lambda a, b: [a, b], "2 * var * var * {umi: int64}"),
        (lambda a, b: ak.zip({"a": a, "b": b}, depth_limit=1)[1:], "1 * {a: @, b: @}"),
    ],
    ids=["column", "rows", "fields"],
)
def test_slices_of_an_anndata_array_inside_other_data_do_so_too(store, data, expected):
    anndata = pytest.importorskip("anndata")
    rows = ak.Array([[{"umi": n}] * n for n in range(4)])
    cells = anndata.AnnData(np.ones((4, 1)), obsm={"airr": rows})
    first, second = cells[:2], cells[2:]
    ds = awkzarr.to_zarr(data(first.obsm["airr"], second.obsm["airr"]), store)
    assert str(ds.type) == expected.replace("@", "var * {umi: int64}")
