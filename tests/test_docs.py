"""The examples in the docs and in the docstrings run."""

import doctest
import inspect
import re

import awkward as ak
import matplotlib as mpl
import numpy as np
import pytest

import awkzarr
import awkzarr.dask
from tests.support.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (awkzarr, awkzarr.dask)
    for name in module.__all__
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    mpl.use("Agg")
    monkeypatch.chdir(tmp_path)


def _blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if _blocks(page)], ids=lambda page: page.name
)
def test_the_examples_on_a_page_run(page):
    namespace = {"__name__": "example"}
    for number, block in enumerate(_blocks(page), 1):
        exec(compile(block, f"{page.name}, example {number}", "exec"), namespace)
    assert len(namespace) > 2


@pytest.mark.parametrize(
    "name", [name for name, one in PUBLIC.items() if ">>>" in (one.__doc__ or "")]
)
def test_docstring_examples_give_what_they_show(name):
    runner, names = doctest.DocTestRunner(), {"awkzarr": awkzarr, "ak": ak, "np": np}
    for example in doctest.DocTestFinder().find(PUBLIC[name], globs=names):
        runner.run(example)
    assert runner.tries
    assert not runner.failures


def test_every_public_function_has_an_example_and_is_in_the_reference():
    reference = (ROOT / "docs" / "api.md").read_text()
    for name, one in PUBLIC.items():
        assert not inspect.isfunction(one) or ">>>" in one.__doc__, name
        assert re.search(rf"`(awkzarr\.(dask\.)?)?{name.rpartition('.')[2]}\b", reference), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_files_that_contributing_names_exist():
    page = (ROOT / "docs" / "contributing.md").read_text()
    names = re.findall(r"`([\w.]+/[\w./]*)`", page)
    folders = ROOT, ROOT / "awkzarr", ROOT / "awkzarr" / "_core"
    missing = {name for name in names if not any((one / name).exists() for one in folders)}
    assert len(names) > 50
    # Those are in the folder of real files.
    assert missing == {"root/", "parquet/", "json/", "zarr2/"}
