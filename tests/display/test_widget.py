import json

import awkward as ak
import pytest

import awkzarr
from tests.display import lab
from tests.display.support import SCRIPT, marked_up
from tests.foreign.stores import ZARR2
from tests.samples import events, every_node
from tests.stores import Counting


def test_only_the_page_shown_is_read(store):
    array = events(50_000)
    awkzarr.to_zarr(array, store, chunk_bytes=1024)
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


@pytest.mark.heavy
def test_the_view_and_the_widget_work_in_jupyterlab(tmp_path):
    from playwright.sync_api import expect

    rows = [{"id": i, "hits": [{"x": i + j / 2, "n": j} for j in range(30)]} for i in range(95)]
    awkzarr.to_zarr(rows, tmp_path / "rows.zarr")
    marked_up(tmp_path / "marked.zarr")
    cells = [
        "import awkzarr\nds = awkzarr.open('rows.zarr')\nds",
        "ds.explore()",
        "awkzarr.open('marked.zarr').explore()",
    ]
    expect.set_options(timeout=30_000)
    with lab.notebook(tmp_path, cells) as page:
        view = page.locator(".akz-view")
        field = view.get_by_text("x", exact=True)
        expect(field).to_be_visible()
        expect(page.locator(".akz-plain")).to_be_hidden()
        view.locator("summary", has_text="hits").click()
        expect(field).to_be_hidden()

        widget, marked = page.locator(".akz-explorer").first, page.locator(".akz-explorer").nth(1)
        expect(marked.locator("thead")).to_contain_text(SCRIPT)
        expect(marked.locator("script, img")).to_have_count(0)

        ids = widget.locator(".akz-scroll > table > tbody > tr > td:first-of-type")
        widget.get_by_label("Next page").click()
        expect(ids).to_have_text(list(map(str, range(10, 20))))
        widget.get_by_label("Go to row").fill("91")
        widget.get_by_label("Go to row").press("Enter")
        expect(ids).to_have_text(["91", "92", "93", "94"])
        expect(widget.get_by_label("Next page")).to_be_disabled()

        widget.locator("summary").first.click()
        widget.get_by_role("button", name="Show more (5 left)").click()
        expect(widget.locator("td table tr").last.locator("td")).to_have_text(["105.5", "29"])

        widget.get_by_role("button", name="Fields").click()
        widget.get_by_label("Search fields").fill("hits.n")
        widget.get_by_role("button", name="Show only these (1)").click()
        expect(ids.first).to_contain_text("[0, 1, 2, 3")
        widget.get_by_label("Search fields").fill("id")
        widget.get_by_label("id", exact=True).check()
        expect(widget.locator("thead th")).to_contain_text(["hits.n", "id"])

        def brightness(locator):
            return locator.evaluate("node => +getComputedStyle(node).color.match(/\\d+/)[0]")

        assert max(brightness(view), brightness(widget)) < 100
        lab.use_theme(page, "JupyterLab Dark")
        assert min(brightness(view), brightness(widget)) > 200
