import base64
import json
import re
from collections import Counter

import awkward as ak
import hypothesis_awkward.strategies as st_ak
import numpy as np
import pytest
from hypothesis import given

import awkzarr
from tests.display.support import SCRIPT, Document, ask, histogram, marked_up
from tests.support.exact import scratch
from tests.support.samples import events, every_node
from tests.support.stores import Counting
from tests.support.zarr2_stores import ZARR2


def test_only_the_page_shown_is_read(store):
    array = events(50_000)
    awkzarr.to_zarr(array, store, chunk_bytes=1024, bundle=False)
    counting = Counting(store)
    explorer = awkzarr.open(counting).explore(["id", "jets.pt"])
    counting.reset()
    explorer.start = 30_000
    assert explorer.array.jets.pt.to_list() == array.jets.pt[30_000:30_010].to_list()
    assert counting.arrays == {"id-data", "jets-offsets", "jets.pt-data"}
    assert sum(size for _, size in counting.chunk_reads) < 6 * 1024
    assert explorer.columns == [("id",), ("jets", "pt")]


def test_the_start_stays_within_the_rows(store):
    explorer = awkzarr.to_zarr(list(range(25)), store).explore(start=-3)
    assert explorer.array.to_list() == [22, 23, 24]
    explorer.start = 99
    assert explorer.array.to_list() == [24]
    assert awkzarr.to_zarr([], store, mode="w").explore().array.to_list() == []


def test_every_class_of_node_makes_a_page_of_strict_json(store):
    ds = awkzarr.to_zarr(ak.Array(every_node()), store)
    views = [ds.explore("*"), ds["tuple"].explore("1"), ds["union i8"].explore()]
    for explorer in [*views, awkzarr.open(ZARR2 / "half-written.zarr").explore()]:
        rows = json.loads(json.dumps(explorer.get_state("_shown"), allow_nan=False))["_shown"][
            "rows"
        ]
        assert [len(row) for row in rows] == [len(explorer.columns)] * 4


def test_a_page_that_cannot_be_read_says_so(store):
    explorer = awkzarr.to_zarr(events(50), store).explore()
    awkzarr.to_zarr(events(50), store, mode="w")
    explorer.start = 10
    assert explorer.array is None
    assert "StaleDatasetError" in explorer.get_state("_shown")["_shown"]["error"]


def shown(explorer):
    return explorer.get_state("_shown")["_shown"]


def inside(explorer, *trail, start=0):
    answer = ask(explorer, "inside", trail=trail, start=start, turn=shown(explorer)["turn"])
    assert "error" not in answer
    return answer


def texts(answer):
    return [cell["text"] for row in answer["rows"] for cell in row]


def test_unfolding_a_cut_list_shows_only_the_items_that_are_left(store):
    ds = awkzarr.to_zarr({"x": [np.arange(2000), np.arange(3)]}, store)
    explorer = ds.select(items="x % 2 == 1").explore(where="len(x) == 1000")
    expected = awkzarr.to_zarr({"x": [np.arange(1, 2000, 2)]}, store.with_name("odd")).explore()
    assert shown(explorer)["rows"] == shown(expected)["rows"]
    assert texts(inside(explorer, 0, 0, start=500)) == texts(inside(expected, 0, 0, start=500))
    assert "1001" in texts(inside(explorer, 0, 0, start=500))


def test_a_filter_keeps_the_row_numbers_and_gives_a_selection(store):
    array = events(300)
    explorer = awkzarr.to_zarr(array, store).explore("id", start=20)
    assert "error" not in ask(explorer, "filter", where="any(jets.pt > 0.9)")
    kept = np.flatnonzero(ak.any(array.jets.pt > 0.9, axis=1)).tolist()
    assert shown(explorer)["numbers"] == kept[:10]
    assert explorer.get_state("_found")["_found"]["count"] == len(kept)
    explorer.start = -3
    assert shown(explorer)["numbers"] == explorer.array.id.to_list() == kept[-3:]
    assert isinstance(explorer.selection, awkzarr.Dataset)
    assert explorer.selection.read().to_list() == array[kept].to_list()
    explorer.where = ""
    assert (shown(explorer)["numbers"], len(explorer.selection)) == (list(range(10)), 300)


@pytest.mark.parametrize("nothing", [None, ""])
def test_none_or_an_empty_filter_keeps_every_row(store, nothing):
    ds = awkzarr.to_zarr([{"n": n} for n in range(5)], store)
    assert len(ds.explore(where=nothing).selection) == 5
    explorer = ds.explore(where="n > 3")
    explorer.where = nothing
    assert (explorer.where, explorer.array.n.to_list()) == ("", [0, 1, 2, 3, 4])


def test_a_wrong_filter_is_answered_with_its_error_and_changes_nothing(store):
    explorer = awkzarr.to_zarr(events(30), store).explore(where="id > 24")
    assert 'Did you mean "met"' in ask(explorer, "filter", where="mett > 0")["error"]
    with pytest.raises(awkzarr.FilterError):
        explorer.where = "id >"
    assert (explorer.where, shown(explorer)["numbers"]) == ("id > 24", [25, 26, 27, 28, 29])


def test_a_filter_judges_only_enough_rows_for_the_page_until_it_is_asked_to_count(store):
    explorer = awkzarr.to_zarr(np.arange(1_000_000), store).explore(where="col() % 7 == 0")
    assert explorer._found["judged"] < 100_000
    while explorer._found["judged"] < 1_000_000:
        assert ask(explorer, "count") == {"id": 1}
    assert explorer._found["count"] == len(range(0, 1_000_000, 7))


def test_a_columns_histogram_is_of_the_rows_that_the_filter_keeps(store):
    rows = [{"n": n % 5, "s": "ab"[n % 2], "hits": [{"x": 1}] * (n % 3)} for n in range(100)]
    explorer = awkzarr.to_zarr(rows, store).explore(where="n >= 3")
    assert histogram(explorer, 0)["bars"] == [["3", 20], ["4", 20]]
    assert sorted(histogram(explorer, 1)["bars"]) == [["a", 20], ["b", 20]]
    lengths = Counter(len(row["hits"]) for row in rows if row["n"] >= 3)
    assert histogram(explorer, 2)["bars"] == [[str(n), lengths[n]] for n in range(3)]


def test_a_column_of_one_value_has_one_bar(store):
    found = histogram(awkzarr.to_zarr([1.5, None, 1.5], store).explore(), 0)
    assert (found["bars"], found["ends"]) == ([["1.5", 2]], ["1.5", "1.5"])


def test_a_large_float_has_an_exponent_only_where_that_saves_room(store):
    rows = shown(awkzarr.to_zarr([207353391.0, 1379302771.0, 1.5e15], store).explore())["rows"]
    assert [row[0]["text"] for row in rows] == ["207353391.0", "1379302771.0", "1.5e+15"]


def assert_unfolds(explorer, cell, trail):
    """Down to its last item's last item."""
    if cell.get("tip", "").endswith(("item", "items", "field", "fields")):
        answer = inside(explorer, *trail)
        assert len(answer["rows"]) == min(answer["total"], 25) > 0
        last = [len(answer["rows"]) - 1, *[0] * bool(answer["names"])]
        assert_unfolds(explorer, answer["rows"][-1][0], [*trail, *last])


def assert_explores(explorer):
    assert "error" not in shown(explorer)
    for i, row in enumerate(shown(explorer)["rows"]):
        for j, cell in enumerate(row):
            assert_unfolds(explorer, cell, [j, i])
    for field in explorer._picked:
        answer = histogram(explorer, field)
        assert "bars" in answer or re.search("holds records|has no histogram", answer["error"])


def test_every_class_of_node_unfolds_and_has_a_histogram_or_a_reason(store):
    assert_explores(awkzarr.to_zarr(ak.Array(every_node()), store).explore("*"))


@given(st_ak.constructors.arrays())
def test_any_array_unfolds_and_has_histograms_or_a_reason(array):
    with scratch() as store:
        assert_explores(awkzarr.to_zarr(array, store).explore())


def test_a_list_of_numbers_gets_a_line_and_all_its_digits_on_hovering(store):
    spike = np.zeros(3000)
    spike[2999] = 1
    rows = [[1.0, 3.0, None, 2.0], [17.529812345], spike.tolist()]
    cells = [row[0] for row in shown(awkzarr.to_zarr(rows, store).explore())["rows"]]
    assert cells[0]["line"] == [0, 100, None, 50]
    assert (cells[1]["text"], cells[1]["tip"]) == ("[17.5298]", "[17.529812345]\n1 item")
    assert cells[2]["line"] == [0] * 63 + [100]


@pytest.mark.parametrize("wrap", [np.stack, lambda x: awkzarr.from_ndarrays(x, shapes="any")])
@pytest.mark.parametrize("size", [20, 400])
def test_an_image_gets_a_thumbnail_of_its_pixels(store, wrap, size):
    image = np.random.default_rng(0).integers(0, 256, (size, 2 * size, 3), "u1")
    (cell,) = shown(awkzarr.to_zarr(wrap([image * 0, image]), store).explore())["rows"][1]
    pixels = np.frombuffer(base64.b64decode(cell["image"]), "u1").reshape(20, 40, 4)
    step = size // 20
    assert np.array_equal(pixels[..., :3], image[step // 2 :: step, step // 2 :: step])


@pytest.mark.parametrize("wrap", [np.stack, lambda x: awkzarr.from_ndarrays(x, shapes="any")])
@pytest.mark.parametrize("shape", [(34, 2), (3, 4, 5), (30, 300, 40)])
def test_a_cell_shows_its_shape_and_unfolds_by_axis(store, wrap, shape):
    cell = np.arange(np.prod(shape)).reshape(shape)
    explorer, trail = awkzarr.to_zarr(wrap([cell]), store).explore(), [0, 0]
    assert texts(shown(explorer))[0].startswith(f"{shape} [[")
    for length in shape[:-1]:
        answer = inside(explorer, *trail, start=length - 1)
        cell, trail = cell[-1], [*trail, length - 1]
        assert answer["total"] == length
        assert texts(answer)[0].startswith(str(cell.shape) if cell.ndim > 1 else f"[{cell[0]}, ")
    assert texts(inside(explorer, *trail)) == list(map(str, cell[:25]))


def test_the_columns_shown_can_index_the_dataset(store):
    array = events(5)
    ds = awkzarr.to_zarr(array, store)
    picked = ds[ds.explore(["jets.pt", "id"]).columns].read()
    assert picked.to_list() == ds.read(columns=["jets.pt", "id"]).to_list()
    assert picked.jets.fields == ["pt"]
    assert ds["met"][ds["met"].explore().columns].read().to_list() == array.met.to_list()


def test_the_saved_rows_keep_a_users_text_as_text(store, monkeypatch):
    outputs = []
    monkeypatch.setattr("IPython.display.display", lambda data, **_: outputs.append(data))
    marked_up(store).explore()._ipython_display_()
    saved = Document(outputs[0]["text/html"])
    assert SCRIPT in saved.texts
    assert not saved.tags & {"script", "img"}
    assert all(line.isprintable() for line in outputs[0]["text/plain"].split("\n"))
