import json
import shutil
import sys

import awkward as ak
import hypothesis_awkward.strategies as st_ak
import numpy as np
import pytest
from hypothesis import given, settings

import awkzarr
from awkzarr._display import markup, summaries
from tests.display.support import QUOTES, SCRIPT, Document, marked_up, wide
from tests.support.exact import scratch
from tests.support.samples import events, every_node
from tests.support.stores import Counting, files
from tests.support.zarr2_stores import ZARR2

VIEWS = {"dataset": lambda ds: ds, "head": lambda ds: ds.head(), "describe": lambda d: d.describe()}
each_view = pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)


@pytest.fixture(autouse=True)
def _terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "110")


def test_both_views_show_each_kind_of_statistic(store):
    pt = ak.with_parameter(ak.Array([[1.5, 9.0], [], [2.0], [3.0]]), "__doc__", "Momentum")
    fields = {"pt": ak.with_parameter(pt, "units", "GeV"), "ok": [True, None, False, False]}
    ds = awkzarr.to_zarr(ak.Array(fields, attrs={"year": 2012}), store)
    html = Document(ds._repr_html_())
    shown = ["4 rows", "1 part", "var * float64", "GeV", "0 to 2, mean 1", "1.5 to 9", "33% true"]
    for text in [*shown, "25%", "year", "2012"]:
        assert text in repr(ds)
        assert text in html.text
    assert "Momentum" in html.texts
    assert "svg" in html.tags


@pytest.mark.parametrize(
    ("values", "words", "described"),
    [
        ([1.0, np.nan, np.nan], "1; 67% NaN", {"67%"}),
        ([np.nan], "all NaN", {"100%"}),
        (np.array(["NaT", 5], "m8[s]"), "50% NaT", {"50%"}),
        ([0.105658, 0.10571], "0.10566 to 0.10571", {"0.10566", "0.10571"}),
        ([1e15, 1e15 + 1], "1000000000000000 to 1000000000000001", {"1000000000000001"}),
    ],
)
def test_nan_is_counted_and_the_ends_of_a_range_differ(store, values, words, described):
    ds = awkzarr.to_zarr(values, store)
    assert words in repr(ds)
    assert words in Document(ds._repr_html_()).text
    assert described <= set(Document(ds.describe()._repr_html_()).texts)


def test_the_views_count_the_objects(store):
    columns = {f"f{i}": np.arange(3) + i for i in range(510)}
    plain = awkzarr.to_zarr(ak.Array(columns), store, bundle=False)
    bundled = awkzarr.to_zarr(ak.Array(columns), store.with_name("bundled"))
    for ds, folder in ((plain, store), (bundled, store.with_name("bundled"))):
        for text in (repr(ds), Document(ds._repr_html_()).text):
            assert f"{len(files(folder)):,} objects" in text
    assert "objects" not in repr(plain["f0"]) + repr(plain.select(rows=[0]))


def test_the_views_read_no_chunk(store):
    for _ in range(2):
        awkzarr.to_zarr(events(500), store, mode="a")
    counting = Counting(store)
    ds = awkzarr.open(counting)
    for one in (ds, ds["muons"], ds.describe()):
        assert "1,000 rows" in repr(one)
        assert "1,000 rows" in one._repr_html_()
    assert counting.reads
    assert counting.chunk_reads == []


@each_view
def test_markup_and_terminal_escapes_show_as_text(tmp_path, view):
    shown = view(marked_up(tmp_path / "&lt;.zarr"))
    html, text = shown._repr_html_(), repr(shown)
    document = Document(html)
    assert not document.tags & {"script", "img"}
    assert not any(name.startswith("on") for name in document.attributes)
    assert {SCRIPT, QUOTES, r"\x1b[2J\x07\u202e"} <= set(document.texts)
    assert r"\x1b[2J" in text
    assert all(line.isprintable() for line in (text + html).split("\n"))


@pytest.mark.parametrize("name", ["f{}", "group{1}_f{0}"])
def test_a_thousand_fields_stay_usable(store, name):
    names = [name.format(i, i // 50) for i in range(1000)]
    ds = wide(names, store)
    html = ds._repr_html_()
    assert len(html.encode()) < 1e6
    assert set(names) <= set(Document(html).texts)
    assert "<details open" not in html
    assert len(repr(ds).splitlines()) < 70
    assert ("… 940 more" if name == "f{}" else "group19_*") in repr(ds)
    assert "40 of 1,000 fields" in repr(ds.head())
    assert len(repr(ds.describe()).splitlines()) > 1000


@pytest.mark.parametrize("width", [70, 110])
def test_text_fits_the_terminal(store, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    ds = awkzarr.to_zarr(ak.with_field(events(50), ["語" * 200] * 50, "日本" * 60), store)
    lines = repr(ds).splitlines()[3:] + repr(ds.head()).splitlines()
    assert max(len(line) + sum(char in "日本語" for char in line) for line in lines) <= width
    assert markup.cut("日本語", 4) == "日…"


def test_a_damaged_or_replaced_dataset_shows_its_types_and_why(store):
    awkzarr.to_zarr(events(5), store)
    stale = awkzarr.open(store)
    awkzarr.to_zarr(events(5), store, mode="w")
    shutil.rmtree(store / "parts")
    problems = [(stale, awkzarr.StaleDatasetError), (awkzarr.open(store), awkzarr.CorruptDataError)]
    for ds, error in problems:
        for text in (repr(ds), Document(ds._repr_html_()).text):
            assert error.__name__ in text
            assert "var * Momentum" in text
        with pytest.raises(error):
            ds.describe()


def test_the_repr_of_very_many_parts_reads_none_of_them(store, monkeypatch):
    monkeypatch.setattr(summaries, "_QUICK_PARTS", 2)
    for n in range(3):
        awkzarr.to_zarr([n], store, mode="a")
    counting = Counting(store)
    ds = awkzarr.open(counting)
    counting.reset()
    assert "describe() adds up the statistics of its 3 parts" in repr(ds)
    assert counting.reads == []
    assert ds.describe()[()].max == 2


def test_another_tools_store_shows_its_type():
    ds = awkzarr.open(ZARR2 / "plain.zarr")
    assert "var * int32" in repr(ds)
    assert "No statistics" in ds._repr_html_()
    assert ds.describe()[()].max is None
    assert "[4, 8, 15]" in repr(ds.head())


def assert_shows(ds):
    for view in VIEWS.values():
        assert f"{len(ds)} row" in repr(view(ds))
        assert f"{len(ds)} row" in Document(view(ds)._repr_html_()).text
    assert json.loads(json.dumps(ds.describe().to_dict(), allow_nan=False))["rows"] == len(ds)


def test_every_class_of_node_shows(store):
    ds = awkzarr.to_zarr(ak.Array(every_node()), store)
    assert_shows(ds)
    for name in ds.fields:
        assert_shows(ds[name])


@settings(max_examples=60)
@given(st_ak.constructors.arrays())
def test_any_array_shows(array):
    with scratch() as store:
        assert_shows(awkzarr.to_zarr(array, store))


def test_head_holds_the_first_rows_and_cuts_long_lists(store):
    array = ak.unflatten(np.arange(1_000_003), [1_000_000, 2, 0, 1])
    ds = awkzarr.to_zarr(array, store)
    head = ds.head(3)
    assert ak.array_equal(head.array, array[:3])
    first, *rest = repr(head).splitlines()
    *numbers, more = first.removeprefix("0  [").removesuffix("]").split(", ")
    assert numbers == list(map(str, range(len(numbers))))
    assert more == f"… +{1_000_000 - len(numbers):,}"
    assert rest == ["1  [1000000, 1000001]", "2  []", "(3 of 4 rows)"]
    assert len(head._repr_html_()) < 10_000
    assert (len(ds.head(9).array), repr(ds.head(0))) == (4, "(0 of 4 rows)")
    with pytest.raises(ValueError, match="negative"):
        ds.head(-1)


def test_head_spells_each_kind_of_value(store):
    row = {"s": "é\n", "b": b"\xff", "t": (1, 2.0), "r": {"x": None}, "ok": True, "f": 1 / 3}
    line = repr(awkzarr.to_zarr([row], store).head()).splitlines()[1]
    assert line == r"""0  "é\n"  b'\xff'  (1, 2.0)  {x: None}  True  0.333333"""


def test_head_gives_all_the_digits_on_hovering(store):
    html = Document(awkzarr.to_zarr([[17.529812345]], store).head()._repr_html_())
    assert "[17.5298]" in html.texts
    assert html.titles == ["[17.529812345]"]


def test_head_starts_a_cell_with_its_shape(store):
    cells = [np.arange(68).reshape(34, 2), np.arange(60).reshape(3, 4, 5)]
    lines = repr(awkzarr.to_zarr(awkzarr.from_ndarrays(cells), store).head()).splitlines()
    assert lines[0].startswith("0  (34, 2) [[0, 1], [2, 3], ")
    assert lines[1].startswith("1  (3, 4, 5) [[[0, 1, 2, 3, 4], [5, ")


def test_field_names_complete_in_ipython(store):
    from IPython.core.completer import IPCompleter, provisionalcompleter

    completer = IPCompleter(namespace={"ds": awkzarr.to_zarr(events(3), store)})
    completer.use_jedi = False
    with provisionalcompleter():
        assert {one.text for one in completer.completions('ds["m', 5)} == {"met", "muons"}


@pytest.mark.parametrize(("method", "package"), [("plot", "matplotlib"), ("explore", "anywidget")])
def test_a_missing_extra_says_what_to_install(store, monkeypatch, method, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=f"pip install {package}"):
        getattr(awkzarr.to_zarr([1], store), method)()


@pytest.mark.parametrize(("width", "lines"), [("60", 7), ("200", 5)])
def test_a_lone_columns_type_is_whole_in_a_narrow_terminal(store, monkeypatch, width, lines):
    monkeypatch.setenv("COLUMNS", width)
    text = repr(awkzarr.to_zarr([[[[[1.5, None]]]], None], store))
    assert "option[var * var * var * var * ?float64]" in text
    assert len(text.splitlines()) == lines
