import json
import re
import shutil

import pytest

from tests.support.paths import ROOT

FOLDER = ROOT / "notebooks"
#: What each notebook must show, both as committed and when it is run.
RESULTS = {
    "1-tour.ipynb": ["20,000 rows", "Restored: True", "(20000, 20500)", "[0 2 2 3]"],
    "2-mass-peak.ipynb": ["200,000 rows", "The peak is at 91 GeV."],
    "3-ragged-numpy.ipynb": ["var * 3 * float32", "2-D (6 to 17, 6 to 21)", "[1, 2, 3, 4]"],
    "4-tracks.ipynb": ["13 birds", "[13, 13, 14, 14, 15, 15, 16, 16]", "2024-09-14 18:02:00+00:00"],
}
each_notebook = pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem
)


def assert_shows_its_results(notebook, name):
    outputs = [output for cell in notebook["cells"] for output in cell.get("outputs", ())]
    # A file holds each text as a list of lines, and a run gives it as one string.
    text = "\n".join("".join(one.get("text") or one["data"]["text/plain"]) for one in outputs)
    assert [result for result in RESULTS[name] if result not in text] == []
    assert any("image/png" in output.get("data", ()) for output in outputs)


@pytest.mark.heavy
@each_notebook
def test_it_runs_and_leaves_nothing_behind(path, tmp_path, monkeypatch):
    import nbformat
    from nbclient import NotebookClient

    # The kernel then draws inline, as it does for a user.
    monkeypatch.delenv("MPLBACKEND", raising=False)
    # The text of a view is cut to the terminal's width.
    monkeypatch.setenv("COLUMNS", "110")
    notebook = nbformat.read(path, as_version=4)
    shutil.copytree(FOLDER / "data", tmp_path / "data")
    before = sorted(tmp_path.rglob("*"))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    assert_shows_its_results(notebook, path.name)
    assert sorted(tmp_path.rglob("*")) == before


@each_notebook
def test_it_is_committed_with_small_outputs_and_no_local_paths(path):
    assert_shows_its_results(json.loads(path.read_bytes()), path.name)
    assert path.stat().st_size < 150_000
    assert not re.search(r"[\s\"'(>]/(tmp|home|Users|var)/", path.read_text("utf-8"))
