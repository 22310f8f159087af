"""The examples that need PyTorch, coffea, DuckDB or Polars run, and what the docs say holds."""

import doctest
import re

import awkward as ak
import numpy as np
import pytest
import uproot

import awkzarr
from tests.support.paths import ROOT

pytestmark = pytest.mark.heavy

PAGE = ROOT / "docs" / "neighbours.md"


def write_nanoaod(name):
    def particles(counts, **more):
        pt = ak.unflatten(np.arange(sum(counts), dtype="f4") + 20, counts)
        return ak.zip({"pt": pt, "eta": pt / 50, "phi": pt / 20, "mass": pt / 100, **more})

    jet_of_muon = ak.values_astype([[], [1, -1], [0]], "i4")
    columns = {
        **{name: np.arange(3, dtype="u4") for name in ("run", "luminosityBlock", "event")},
        "Muon": particles([0, 2, 1], jetIdx=jet_of_muon, charge=np.int32(1)),
        "Jet": particles([1, 2, 1]),
    }
    with uproot.recreate(name) as file:
        file.mktree("Events", {key: ak.Array(one).type.content for key, one in columns.items()})
        file["Events"].extend(columns)


@pytest.mark.filterwarnings("ignore:Missing cross-reference", "ignore:Consolidated metadata")
def test_the_whole_page_runs(tmp_path, monkeypatch):
    for module in ("coffea", "duckdb", "polars", "torch"):
        pytest.importorskip(module)
    monkeypatch.chdir(tmp_path)
    write_nanoaod("nano.root")
    names = {"__name__": "example"}
    for block in re.findall(r"^```py(?:thon)?\n(.*?)^```", PAGE.read_text(), re.S | re.M):
        exec(block, names)

    assert names["matched"].pt.tolist() == [[22, None], [23]]
    assert names["events"].Jet.pt.tolist() == [[22], [23]]
    assert names["total"] == 45
    assert dict(awkzarr.open("skim.zarr").attrs) == {}


@pytest.mark.parametrize("name", ["torch.Batches", "torch.Rows", "torch.collate", "coffea.events"])
def test_docstring_examples_give_what_they_show(name, tmp_path, monkeypatch):
    package, _, name = name.partition(".")
    module = pytest.importorskip(f"awkzarr.{package}", exc_type=ImportError)
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(
        getattr(module, name), globs={"awkzarr": awkzarr, "ak": ak}
    ):
        runner.run(example)
    assert runner.tries
    assert not runner.failures
