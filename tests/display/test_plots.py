import io
import tracemalloc

import awkward as ak
import numpy as np
import pytest
from matplotlib.figure import Figure

import awkzarr
from awkzarr._display import histograms
from tests.display.support import ESCAPE, MATH, SCRIPT, drawn, marked_up, wide
from tests.support.samples import events, every_node
from tests.support.stores import Counting
from tests.support.zarr2_stores import ZARR2


def bars(ax):
    labels = [label.get_text() for label in ax.get_yticklabels()]
    return dict(zip(labels, ax.containers[-1].datavalues, strict=True))


@pytest.mark.parametrize("how", [{}, {"bins": 7}, {"range": (0.2, 0.6)}, {"bins": [0, 0.1, 0.9]}])
def test_the_histogram_is_numpys(store, ax, monkeypatch, how):
    monkeypatch.setattr(histograms, "STRETCH_BYTES", 10_000)
    array = events(1000)
    for half in (array[:400], array[400:]):
        ds = awkzarr.to_zarr(half, store, mode="a")
    assert ds.plot("jets.pt", ax=ax, **how) is ax
    values = ak.to_numpy(ak.flatten(array.jets.pt)).astype(float)
    counts, edges = np.histogram(values, **{"bins": 50} | how)
    assert drawn(ax)[0].tolist() == counts.tolist()
    assert drawn(ax)[1] == pytest.approx(edges)
    assert ax.get_xlabel() == "jets.pt"


@pytest.mark.parametrize(
    ("data", "count"),
    [
        ([[1.0, None, np.nan], [np.inf, -np.inf, 2.0]], 2),
        ([-1.7e300, 1.7e300], 2),
        ([1e30, 1e30], 2),
        ([5e-324, 1e-323], 2),
        ([2**62, 2**62 + 3], 2),
        (np.array([0, 2**64 - 1], "u8"), 2),
        ([np.nan], 0),
        ([[], []], 0),
        ([1.5, [2, 3]], 3),
        (np.array(["2020-01-01", "NaT", "2021-01-01"], "M8[ns]"), 2),
        (np.array([5, "NaT", 5], "m8[s]"), 2),
        (np.array([5, 900], "M8[as]"), 2),
    ],
)
def test_every_finite_value_is_counted(store, ax, data, count):
    awkzarr.to_zarr(data, store).plot(ax=ax)
    assert drawn(ax)[0].sum() == count


def test_any_column_is_plotted_or_refused_by_name(store, ax):
    ds, refused = awkzarr.to_zarr(ak.Array(every_node()), store), set()
    for name in ds.fields:
        try:
            ds.plot(name, ax=Figure().subplots())
        except TypeError as error:
            refused |= {name.split()[0]} if f'"{name}"' in str(error) else {str(error)}
    assert refused == {"record", "tuple", "empty", "union", "complex64", "complex128"}


@pytest.mark.parametrize(
    ("array", "axis"),
    [
        (events(300).jets, 1),
        (ak.Array([[1] * 40, None, [], [2]]), 1),
        (ak.Array([[[1], []], [[1, 2, 3], None]]), 2),
        (ak.Array([{"x": [1, 2]}, {"x": []}])[[0, 0, 0, 1]].x, 1),
        (ak.Array(["abc", "", "abc"]), 1),
    ],
)
def test_lengths_are_those_of_ak_num(store, ax, array, axis):
    awkzarr.to_zarr(array, store).plot(lengths=True, axis=axis, ax=ax)
    lengths = ak.to_numpy(ak.flatten(ak.num(array, axis=axis), axis=None))
    assert drawn(ax)[0].tolist() == np.bincount(lengths - lengths.min()).tolist()
    assert drawn(ax)[1][0] == lengths.min() - 0.5


def test_a_plot_reads_its_own_column_once_and_sizes_and_short_lengths_nothing(store, ax):
    awkzarr.to_zarr(events(500), store)
    watched = Counting(store)
    ds = awkzarr.open(watched)
    ds.plot(ax=ax)
    ds.plot("jets", lengths=True, ax=ax)
    assert watched.chunk_reads == []
    ds.plot("met", ax=ax)
    assert (watched.arrays, len(watched.chunk_reads)) == ({"met-data"}, 1)


def test_memory_does_not_follow_the_size_of_the_column(store, ax, monkeypatch):
    monkeypatch.setattr(histograms, "STRETCH_BYTES", 1 << 20)
    values = np.random.default_rng(0).random(4_000_000)
    ds = awkzarr.to_zarr(ak.unflatten(values, 100), store)
    tracemalloc.start()
    try:
        ds.plot(ax=ax)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert drawn(ax)[0].sum() == len(values)
    assert peak < values.nbytes / 3


def test_strings_get_a_bar_each(store, ax):
    awkzarr.to_zarr([["a", "b"], [], ["a", None]], store).plot(ax=ax)
    assert bars(ax) == {"a": 2, "b": 1}


def test_the_bars_of_the_fields_add_up_to_the_stored_bytes(store, ax):
    found = bars(awkzarr.to_zarr(events(500), store).plot(ax=ax))
    assert sum(found.values()) == sum(file.stat().st_size for file in store.rglob("c.*"))
    assert "jets (offsets)" in found


def test_fields_without_a_bar_are_added_up_in_words(store, ax):
    found = bars(wide(map(str, range(30)), store).plot(ax=ax))
    rest = sum(file.stat().st_size for file in store.rglob("c.*")) - sum(found.values())
    assert len(found) == 20
    assert f"10 others, {rest} B stored" in ax.get_xlabel()


def test_rare_strings_do_not_set_the_scale(store, ax):
    common = {f"common {i}": 30 - i for i in range(20)}
    words = [word for word, count in common.items() for _ in range(count)]
    awkzarr.to_zarr([f"rare {i}" for i in range(1180)] + words, store).plot(ax=ax)
    assert bars(ax) == common
    assert [text.get_text() for text in ax.texts] == list(map(str, common.values()))
    assert ax.get_xlim()[1] < 40
    assert ax.get_title("right") == "Not drawn: 1,180 other values with a total count of 1,180"


@pytest.mark.parametrize(("low", "high"), [(0, 500), (3, 3), (0.5, 70.5), (990, 2000), (-7, 53)])
def test_a_range_of_integers_counts_just_those_inside_it(store, low, high):
    values = np.arange(1000)
    lists = ak.unflatten(np.zeros(np.sum(values % 13)), values % 13)
    ds = awkzarr.to_zarr(ak.Array({"n": values, "lists": lists}), store)
    ax = ds.plot("n", range=(low, high), ax=Figure().subplots())
    assert drawn(ax)[0].sum() == np.sum((values >= low) & (values <= high))
    ax = ds.plot("lists", lengths=True, range=(low, high), ax=Figure().subplots())
    assert drawn(ax)[0].sum() == np.sum((values % 13 >= low) & (values % 13 <= high))


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([1.0, np.nan, np.nan], "67% NaN"),
        ([np.nan], "100% NaN"),
        ([1.0, np.inf], "50% infinite"),
    ],
)
def test_a_histogram_says_what_it_could_not_count(store, ax, values, words):
    awkzarr.to_zarr(values, store).plot(ax=ax)
    assert ax.get_title("right") == f"Not drawn: {words}"


def test_a_histogram_of_some_rows_counts_only_those(store, ax):
    awkzarr.to_zarr([[1, 2], [3], [3, 3], [2]], store).plot(rows=[2, 3], ax=ax)
    assert drawn(ax)[0].tolist() == [1, 2]


def test_another_tools_store_is_read_for_its_range(ax):
    counts, edges = drawn(awkzarr.open(ZARR2 / "plain.zarr").plot(ax=ax))
    assert (edges[:-1][counts > 0] + 0.5).tolist() == [4, 7, 8, 15, 16, 23, 42]


def test_names_are_drawn_as_they_are(store):
    ds = marked_up(store)
    axes = Figure().subplots(3)
    for column, ax in zip([None, (MATH,), (SCRIPT,)], axes, strict=True):
        ds.plot(column, ax=ax)
    axes[0].figure.savefig(io.BytesIO(), format="svg")
    assert MATH in bars(axes[0])
    assert ESCAPE not in bars(axes[0])
    assert axes[1].get_xlabel() == MATH


@pytest.mark.parametrize(
    ("column", "how", "error", "message"),
    [
        ("jets.ptt", {}, KeyError, "Did you mean"),
        ("jets", {}, TypeError, 'such as "jets.pt"'),
        ("jets.*", {}, ValueError, "names 2 columns"),
        ("met", {"lengths": True}, TypeError, "no lengths"),
        ("jets", {"lengths": True, "axis": 2}, ValueError, "from 1 to 1"),
        ("met", {"bins": 0}, ValueError, "at least 1"),
        ("met", {"bins": [2, 1]}, ValueError, "increase"),
        ("met", {"bins": "auto"}, ValueError, "number of bins"),
        ("met", {"range": (1, 0)}, ValueError, "in order"),
        ("met", {"bin": 3}, TypeError, "no argument bin=.*Did you mean bins="),
        ("met", {"where": "id > 0"}, TypeError, r"ds.select\(where"),
        (None, {"x": "met"}, TypeError, "x= needs y="),
        ("met", {"y": "id"}, TypeError, "do not go with y="),
        (None, {"y": "id", "kind": "points"}, TypeError, "needs y= and rows="),
        (None, {"y": "id", "rows": [0], "kind": "bars"}, ValueError, '"lines" or "points"'),
        (None, {"y": "id", "rows": [0], "bins": 3}, TypeError, "are for histograms"),
        (None, {"y": "id", "rows": [0], "colour": "red"}, TypeError, "Did you mean color="),
        (None, {"y": "id", "rows": [5]}, IndexError, "5"),
        (None, {"y": "jets"}, TypeError, 'such as "jets.pt"'),
        (None, {"y": "met.0"}, TypeError, "no item 0"),
        (None, {"x": "jets.pt", "y": "muons.pt"}, ValueError, "do not pair up"),
        (None, {"x": "id", "y": "met", "range": (0, 1)}, ValueError, "a pair for x"),
    ],
)
def test_a_plot_that_makes_no_sense_says_why(store, ax, column, how, error, message):
    with pytest.raises(error, match=message):
        awkzarr.to_zarr(events(5), store).plot(column, ax=ax, **how)


def test_a_histogram_on_its_side_has_its_labels_and_scale_turned_too(store, ax):
    awkzarr.to_zarr([{"x": 1.5}], store).plot("x", orientation="horizontal", log=True, ax=ax)
    assert (ax.get_xlabel(), ax.get_xscale()) == ("count", "log")
    assert (ax.get_ylabel(), ax.get_yscale()) == ("x", "linear")


@pytest.mark.parametrize("key", ["data", "values", "edges"])
def test_a_keyword_for_what_comes_from_the_dataset_is_refused(store, ax, key):
    with pytest.raises(TypeError, match=f"Dataset.plot has no argument {key}="):
        awkzarr.to_zarr([1.5], store).plot(ax=ax, **{key: [1]})


def test_an_axis_that_is_no_integer_is_refused(store, ax):
    with pytest.raises(ValueError, match=r"axis must be from 1 to 1 .* not '1'"):
        awkzarr.to_zarr([[1]], store).plot(lengths=True, axis="1", ax=ax)


def test_the_sizes_say_that_they_include_deleted_rows(store, ax):
    awkzarr.to_zarr([{"n": n} for n in range(9)], store)
    awkzarr.delete_rows(store, rows=[2, 3])
    assert awkzarr.open(store).plot(ax=ax).get_xlabel() == "With 2 deleted or replaced rows"


def test_the_histogram_of_cells_is_that_of_their_values(store, ax):
    cells = awkzarr.from_ndarrays([np.ones((2, 2), int), np.array([3])], shapes="any")
    awkzarr.to_zarr(ak.Array({"cell": cells}), store).plot("cell", ax=ax)
    assert (drawn(ax)[0].tolist(), ax.get_xlabel()) == ([4, 0, 1], "cell")


@pytest.mark.parametrize(
    "how", [{"column": "x"}, {"column": "word"}, {"y": "x"}, {"y": "x", "rows": slice(None)}]
)
def test_a_picture_with_nothing_in_it_says_so(store, how):
    ds = awkzarr.to_zarr([{"x": [1.5], "word": "a"}, {"x": [], "word": None}], store)
    full, empty = (ds.select(rows=[row]).plot(ax=Figure().subplots(), **how) for row in (0, 1))
    assert (full.get_title("right"), empty.get_title("right")) == ("", "No values to draw")


def test_lengths_are_suggested_only_for_records_in_lists(store, ax):
    ds = awkzarr.to_zarr([{"one": {"x": 1}, "many": [{"x": 1}]}], store)
    with pytest.raises(TypeError, match=r'such as "one\.x"\.$'):
        ds.plot("one", ax=ax)
    with pytest.raises(TypeError, match=r'such as "many\.x", or lengths=True\.$'):
        ds.plot("many", ax=ax)
