"""`plot(x=, y=)`: what it draws is compared with the data."""

import json
import tracemalloc

import awkward as ak
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy import nan
from numpy.testing import assert_array_equal

import awkzarr
from awkzarr._display import histograms
from tests.display.support import assert_lines, mesh
from tests.support.samples import events, every_node
from tests.support.stores import Counting


def test_each_row_is_a_line_and_only_its_columns_are_read(store, ax):
    array, rows = events(50), [31, 2, -1]
    awkzarr.to_zarr(array, store, bundle=False)
    watched = Counting(store)
    assert awkzarr.open(watched).plot(x="jets.eta", y="jets.pt", rows=rows, ax=ax) is ax
    assert_lines(ax, *((jets.eta.to_numpy(), jets.pt.to_numpy()) for jets in array.jets[rows]))
    assert [text.get_text() for text in ax.get_legend().texts] == ["row 31", "row 2", "row 49"]
    assert watched.arrays == {"jets-offsets", "jets.pt-data", "jets.eta-data"}


def test_axes_carry_names_and_units_and_the_style_is_passed_on(store, ax):
    speed = ak.with_parameter(ak.Array([3.0, 4.0]), "units", "m/s")
    track = ak.zip({"t": [[1, 2]], "v": ak.unflatten(speed, [2])})
    ds = awkzarr.to_zarr(ak.Array({"track": track}), store)
    ds.plot(x="track.t", y="track.v", rows=0, kind="points", c="red", log=True, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_yscale()) == (
        "track.t",
        "track.v [m/s]",
        "log",
    )
    (line,) = ax.lines
    assert (line.get_linestyle(), line.get_marker(), line.get_color()) == ("None", ".", "red")


@pytest.mark.parametrize(
    ("rows", "how", "expected"),
    [
        ([[5, 7], [], [9]], {"y": ()}, [([0, 1], [5, 7]), ([], []), ([0], [9])]),
        ([[5, None, 7]], {"y": ()}, [([0, 1, 2], [5, nan, 7])]),
        ([5, 7], {"y": ()}, [([0, 1], [5, 7])]),
        # A gap parts the lists of one row.
        ([[[1, 2], [], [3]]], {"y": ()}, [([0, 1, nan, 0], [1, 2, nan, 3])]),
        ([{"a": 4, "b": [1, 2]}], {"x": "a", "y": "b"}, [([4, 4], [1, 2])]),
        ([{"a": [4, 5], "b": [[1], [2]]}], {"x": "a", "y": "b"}, [([4, nan, 5], [1, nan, 2])]),
        ([[[1, 2], [3, 4], [5]]], {"x": 0, "y": 1}, [([1, 3, 5], [2, 4, nan])]),
        ([{"p": [[1, 2], [3, 4]]}], {"x": "p.-1", "y": ("p", 0)}, [([2, 4], [1, 3])]),
        (np.arange(4).reshape(1, 2, 2), {"x": 0, "y": 1}, [([0, 2], [1, 3])]),
        (
            awkzarr.from_ndarrays([np.arange(4).reshape(2, 2), np.array([[7, 8, 9]])]),
            {"x": 0, "y": 1},
            [([0, 2], [1, 3]), ([7], [8])],
        ),
    ],
)
def test_values_pair_up_through_lists_none_and_cells(store, ax, rows, how, expected):
    awkzarr.to_zarr(rows, store).plot(rows=slice(None), ax=ax, **how)
    assert_lines(ax, *expected)


def test_times_are_drawn_as_dates(store, ax):
    times = np.array(["2020-01-01", "NaT", "2021-06-01"], "M8[s]")
    track = ak.unflatten(ak.zip({"t": times, "v": [1, 2, 3]}), [3])
    awkzarr.to_zarr(track, store).plot(x="t", y="v", rows=[0], ax=ax)
    assert_lines(ax, (times, [1, 2, 3]))
    # A line alone would show nothing of points that have no neighbour.
    assert ax.lines[0].get_markevery() == [0, 2]


def test_very_many_rows_share_one_line(store, ax):
    values = np.arange(2000).reshape(1000, 2)
    awkzarr.to_zarr(ak.from_regular(values), store).plot(y=(), rows=slice(None), ax=ax)
    y = np.column_stack([values, np.full(1000, nan)]).ravel()[:-1]
    assert_lines(ax, (np.tile([0, 1, nan], 1000)[:-1], y))


def test_the_countries_are_drawn_ring_by_ring(corpus, store, ax):
    features = json.loads((corpus / "json/ne_110m_admin_0_countries.json").read_bytes())["features"]
    shapes = [one["geometry"] for one in features]
    ds = awkzarr.to_zarr(ak.from_iter(shapes), store)
    ds.plot(x="coordinates.0", y="coordinates.1", rows=slice(None), ax=ax)
    expected = []
    for shape in shapes:
        polygons = [shape["coordinates"]] if shape["type"] == "Polygon" else shape["coordinates"]
        points = [xy for rings in polygons for ring in rings for xy in [*ring, [nan, nan]]]
        expected.append(np.transpose(points[:-1]))
    assert_lines(ax, *expected)


@pytest.mark.parametrize(
    "how", [{}, {"bins": (3, [0, 0.2, 0.9])}, {"bins": 6, "range": [(0.1, 0.5), (0.5, 2)]}]
)
@pytest.mark.parametrize("x", ["jets.eta", "met"])
def test_the_2d_histogram_is_numpys(store, ax, monkeypatch, x, how):
    monkeypatch.setattr(histograms, "STRETCH_BYTES", 50_000)
    array = events(1000)
    awkzarr.to_zarr(array, store).plot(x=x, y="jets.pt", ax=ax, **how)
    columns = array[tuple(x.split("."))], array.jets.pt
    values = [ak.flatten(one).to_numpy().astype(float) for one in ak.broadcast_arrays(*columns)]
    spans = [(float(ak.min(one)), float(ak.max(one))) for one in columns]
    expected = np.histogram2d(*values, **{"bins": 50, "range": spans} | how)
    assert_array_equal(mesh(ax)[0], expected[0])
    np.testing.assert_allclose(np.concatenate(mesh(ax)[1:]), np.concatenate(expected[1:]))
    assert (ax.get_xlabel(), ax.get_ylabel()) == (x, "jets.pt")


def test_a_2d_histogram_of_one_column_is_by_position_and_tells_of_gaps(store, ax):
    awkzarr.to_zarr([[1, 2], [1, None], []], store).plot(y=(), ax=ax)
    assert mesh(ax)[0].tolist() == [[2, 0], [0, 1]]
    assert ax.get_title("right") == "Not drawn: 25% None, NaN or infinite"


def test_the_2d_histogram_is_streamed(store, ax, monkeypatch):
    monkeypatch.setattr(histograms, "STRETCH_BYTES", 1 << 20)
    values = np.random.default_rng(0).random((2, 1_000_000))
    ds = awkzarr.to_zarr(ak.unflatten(ak.zip({"x": values[0], "y": values[1]}), 100), store)
    ds.select(rows=[0]).plot(x="x", y="y", ax=Figure().subplots())
    tracemalloc.start()
    try:
        ds.plot(x="x", y="y", ax=ax)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert mesh(ax)[0].sum() == 1_000_000
    assert peak < values.nbytes / 3


def test_any_column_of_numbers_is_drawn_whole(store, ax):
    array = ak.Array(every_node())
    ds, refused = awkzarr.to_zarr(array, store), set()
    for name in ds.fields:
        try:
            lines = ds.plot(y=(name,), rows=slice(None), ax=Figure().subplots()).lines
        except TypeError:
            refused.add(name)
            continue
        values = ak.flatten(array[name], axis=None).to_numpy()
        if values.dtype.kind not in "mM":
            y, values = np.concatenate([one.get_ydata() for one in lines]), values.astype(float)
            assert sorted(y[y == y]) == sorted(values[values == values]), name
    assert {"string", "complex64"} <= refused
    assert not refused & {"regular", "nD leaf", "transposed leaf"}
