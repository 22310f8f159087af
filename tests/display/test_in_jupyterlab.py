"""The views and the widget in a real JupyterLab. All tests share one server and one page."""

import awkward as ak
import numpy as np
import pytest

import awkzarr
from tests.display import lab
from tests.display.support import SCRIPT, marked_up

pytestmark = pytest.mark.heavy

OPEN = "import awkzarr\nds = awkzarr.open('rows.zarr')"
LONG_NAME = "HLT_Mu23_TrkIsoVVL_Ele12_CaloIdL_TrackIdL_IsoVL_DZ_Prescaled"
ROW_NUMBERS = ".akz-scroll > table > tbody > tr > th"
FIRST_COLUMN = ".akz-scroll > table > tbody > tr > td:first-of-type"


def expect(locator):
    from playwright.sync_api import expect

    return expect(locator)


def numbers(*bounds):
    return list(map(str, range(*bounds)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    rows = [{"id": i, "hits": [{"x": i + j / 2, "n": j} for j in range(30)]} for i in range(95)]
    awkzarr.to_zarr(rows, folder / "rows.zarr")
    marked_up(folder / "marked.zarr")
    # Like a NanoAOD file: long names, and every kind of figure.
    wide = {f"Muon_field{i}": [[15.7712, 92.3104, np.nan], [], None] for i in range(30)}
    wide |= {LONG_NAME: [True, False, False], "event": [227291401, 227291927, 227291500]}
    awkzarr.to_zarr(ak.Array(wide), folder / "wide.zarr")
    awkzarr.to_zarr(np.arange(200.0).reshape(2, 10, 10), folder / "images.zarr")
    return folder


@pytest.fixture(scope="module")
def page(folder):
    with lab.jupyterlab(folder) as page:
        yield page


@pytest.fixture
def run(page, folder, request):
    """Runs some cells as a new notebook, and gives its panel."""

    def run(*cells):
        lab.write_notebook(folder / f"{request.node.name}.ipynb", cells)
        panel = lab.open_notebook(page, f"{request.node.name}.ipynb")
        lab.command_in(page, "notebook:run-all-cells")
        return panel

    yield run
    lab.close_notebooks(page)
    page.set_viewport_size({"width": 1280, "height": 900})


def test_the_view_folds_and_the_widget_pages_and_unfolds(page, run):
    others = (f"awkzarr.open('{name}.zarr').explore()" for name in ("marked", "images"))
    panel = run(f"{OPEN}\nds", "ds.explore()", *others)
    view = panel.locator(".akz-overview")
    field = view.get_by_text("x", exact=True)
    expect(field).to_be_visible()
    expect(panel.locator(".akz-text")).to_be_hidden()
    view.locator("summary", has_text="hits").click()
    expect(field).to_be_hidden()

    widget, marked, images = (panel.locator(".akz-explorer").nth(i) for i in range(3))
    expect(marked.locator("thead")).to_contain_text(SCRIPT)
    expect(marked.locator("script, img")).to_have_count(0)
    corners = images.locator("canvas").first.evaluate(
        "node => [0, 9].map(at => node.getContext('2d').getImageData(at, at, 1, 1).data[0])"
    )
    assert corners == [0, 255]

    widget.get_by_label("Next page").click()
    expect(widget.locator(FIRST_COLUMN)).to_have_text(numbers(10, 20))
    widget.get_by_label("Go to row").fill("91")
    widget.get_by_label("Go to row").press("Enter")
    expect(widget.locator(FIRST_COLUMN)).to_have_text(numbers(91, 95))
    expect(widget.get_by_label("Next page")).to_be_disabled()

    widget.locator("summary").first.click()
    widget.get_by_role("button", name="Show more (5 left)").click()
    expect(widget.locator("td table tr").last.locator("td")).to_have_text(["105.5", "29"])

    def brightness(locator):
        return locator.evaluate("node => +getComputedStyle(node).color.match(/\\d+/)[0]")

    assert max(brightness(view), brightness(widget)) < 100
    lab.use_theme(page, "JupyterLab Dark")
    assert min(brightness(view), brightness(widget)) > 200


def test_names_between_dollar_signs_are_not_typeset(run):
    shown = ("ds", "ds.head()", "ds.describe()", "from IPython.display import HTML\nHTML('$x$')")
    panel = run(
        "import awkzarr\nds = awkzarr.to_zarr([{'$x^2$': '$5 or $6'}], 'math.zarr')", *shown
    )
    expect(panel.locator(".jp-OutputArea").last.locator("mjx-container")).to_be_visible()
    expect(panel.locator(".akz").get_by_text("$x^2$", exact=True)).to_have_count(3)
    expect(panel.locator(".akz mjx-container")).to_have_count(0)


def test_the_filter_box_counts_matches_and_shows_errors_in_place(page, run):
    panel = run(
        f"{OPEN}\nexplorer = ds.explore(['id', 'hits.x'])\nexplorer", "len(explorer.selection)"
    )
    widget = panel.locator(".akz-explorer")
    box = widget.get_by_label("Filter")
    expect(widget.locator(".akz-spark")).to_have_count(10)
    widget.get_by_label("Histogram of id").click()
    expect(widget.locator(".akz-histogram")).to_contain_text("95 counted")

    box.press_sequentially("id % 20 == 3")
    box.press("Enter")
    expect(widget.locator(".akz-matches")).to_have_text("5 of 95 rows match")
    expect(widget.locator(ROW_NUMBERS)).to_have_text(numbers(3, 95, 20))
    expect(widget.locator(".akz-histogram")).to_contain_text("5 counted")
    expect(widget.locator(".akz-bins > :not([title$=': 0'])")).to_have_count(5)

    box.fill("any(hits.xx > 3)")
    widget.get_by_role("button", name="Apply").click()
    expect(widget.get_by_role("alert")).to_contain_text('Did you mean "hits.x"')
    expect(widget.locator(ROW_NUMBERS)).to_have_text(numbers(3, 95, 20))

    box.fill("any(hits.x > 105)")
    box.press("Enter")
    expect(widget.locator(ROW_NUMBERS)).to_have_text(numbers(91, 95))
    expect(widget.get_by_role("alert")).to_be_hidden()
    panel.locator(".jp-InputArea-editor").last.click()
    lab.command_in(page, "notebook:run-cell")
    expect(panel.locator(".jp-OutputArea-output").last).to_have_text("4")


def test_a_picked_field_comes_into_view_and_buttons_do_as_labelled(run):
    widget = run("import awkzarr\nawkzarr.open('wide.zarr').explore()").locator(".akz-explorer")
    widget.get_by_role("button", name="Fields: 12 of 32").click()
    widget.get_by_label("Search fields").fill("event")
    widget.get_by_label("event", exact=True).check()
    expect(widget.get_by_label("Histogram of event")).to_be_in_viewport(ratio=0.99)
    expect(widget.locator(ROW_NUMBERS).first).to_be_in_viewport()

    widget.get_by_role("button", name="Clear search").click()
    expect(widget.get_by_label("Search fields")).to_have_value("")
    expect(widget.get_by_role("checkbox", checked=True)).to_have_count(13)
    widget.get_by_label("Search fields").fill("field29")
    widget.get_by_role("button", name="Show only these (1)").click()
    expect(widget.locator("thead button")).to_contain_text(["Muon_field29"])
    widget.get_by_role("button", name="Show none").click()
    expect(widget.get_by_text("Pick some fields")).to_be_visible()


def test_the_widget_shows_that_it_waits_for_a_busy_kernel(page, folder, run):
    # The lock holds the widget up even in a kernel that answers it from another thread.
    busy = (
        "import os, time\n"
        "with explorer._lock:\n"
        "    print('busy', flush=True)\n"
        "    while not os.path.exists('go'): time.sleep(0.05)"
    )
    (folder / "go").touch()
    panel = run(f"{OPEN}\nexplorer = ds.explore()\nexplorer", busy)
    widget = panel.locator(".akz-explorer")
    expect(widget.locator(FIRST_COLUMN)).to_have_text(numbers(10))
    (folder / "go").unlink()
    page.evaluate("() => { jupyterapp.commands.execute('notebook:run-cell') }")
    expect(panel.locator(".jp-InputPrompt").last).to_have_text("[*]:")
    expect(panel.locator(".jp-OutputArea-output").last).to_have_text("busy")
    widget.locator("summary").first.click()
    expect(widget.locator("details").first).to_contain_text("Waiting for the kernel")
    expect(widget.get_by_role("status")).to_contain_text("Waiting for the kernel")
    (folder / "go").touch()
    expect(widget.locator("td table tr")).to_have_count(26)
    expect(widget.get_by_role("status")).to_have_text("")


def test_after_a_restart_it_says_to_run_the_cell_and_after_a_reload_it_shows_rows(
    page, run, request
):
    panel = run(f"{OPEN}\nds.explore(start=40)")
    widget = panel.locator(".akz-explorer")
    expect(widget.locator(FIRST_COLUMN)).to_have_text(numbers(40, 50))
    expect(panel.locator(".akz-saved")).to_be_hidden()
    lab.command_in(page, "docmanager:save")

    lab.restart_kernel(page)
    expect(widget.get_by_text("Run the cell again")).to_be_visible()
    expect(widget.get_by_label("Next page")).to_be_disabled()

    page.reload()
    lab.wait_for_start(page)
    panel = lab.open_notebook(page, f"{request.node.name}.ipynb")
    saved = panel.locator(".akz-saved")
    expect(saved.get_by_text("Run the cell again")).to_be_visible()
    expect(saved.locator(FIRST_COLUMN)).to_have_text(numbers(40, 50))
    expect(panel.get_by_text("model not found")).to_be_attached()
    expect(panel.get_by_text("model not found")).to_be_hidden()

    lab.command_in(page, "notebook:run-all-cells")
    panel.get_by_label("Next page").click()
    expect(panel.locator(".akz-explorer").locator(FIRST_COLUMN)).to_have_text(numbers(50, 60))


def test_an_untrusted_notebook_is_readable_alone_and_beside_a_trusted_one(page, folder, run):
    ds = awkzarr.open(folder / "wide.zarr")
    outputs = [{"text/html": ds._repr_html_(), "text/plain": repr(ds)}]
    lab.write_notebook(folder / "untrusted.ipynb", [("ds", outputs)])
    page.set_viewport_size({"width": 700, "height": 900})

    def assert_readable():
        output = lab.open_notebook(page, "untrusted.ipynb").locator(".jp-RenderedHTML")
        expect(output.locator("style")).to_have_count(0)
        expect(output.locator(".akz-overview")).to_be_hidden()
        text = output.locator("pre")
        expect(text).to_contain_text("Muon_field0")
        lines = text.evaluate(
            "node => node.clientHeight / parseFloat(getComputedStyle(node).lineHeight)"
        )
        assert lines == pytest.approx(len(text.text_content().splitlines()), abs=1)

    assert_readable()
    expect(run(f"{OPEN}\nds").locator(".akz-overview")).to_be_visible()
    assert_readable()


# The texts of some elements that are cut, lie outside their scrolling box, or wrap inside a word.
_UNREADABLE = """nodes => nodes.filter((node) => {
    const [box, frame] = [node, node.closest(".akz-scroll")].map((x) => x.getBoundingClientRect());
    const texts = [...node.childNodes].filter((child) => child.nodeType === Node.TEXT_NODE);
    const isBroken = (text) => [...text.data.matchAll(/\\S+/g)].some((word) => {
        const range = new Range();
        range.setStart(text, word.index);
        range.setEnd(text, word.index + word[0].length);
        return range.getClientRects().length > 1;
    });
    const isOutside = box.width && (box.left < frame.left - 1 || box.right > frame.right + 1);
    return node.scrollWidth > node.clientWidth + 1 || isOutside || texts.some(isBroken);
}).map((node) => node.textContent)"""


def test_names_and_figures_are_whole_in_wide_and_narrow_windows(page, run):
    panel = run("import awkzarr\nds = awkzarr.open('wide.zarr')\nds", "ds.describe()")
    cells = panel.locator(".akz-statistics tbody :is(th, td), .akz-line > span")
    expect(panel.locator(".akz-statistics")).to_contain_text("92.31")
    for width in (1280, 700):
        page.set_viewport_size({"width": width, "height": 900})
        page.wait_for_function(
            "([node, width]) => node.clientWidth < width", arg=[panel.element_handle(), width]
        )
        assert cells.count() > 400
        assert cells.evaluate_all(_UNREADABLE) == []
