from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot

import awkzarr
from awkzarr._convert import root

COLUMNS = {
    "run": ak.Array(np.arange(5, dtype="u4")),
    "pt": ak.Array([[1.5], [], [2.5, 3.5], [], [4.5]]),
}


def add_ttree(file, name, baskets=2):
    tree = file.mktree(name, {key: column.type.content for key, column in COLUMNS.items()})
    for _ in range(baskets):
        tree.extend(COLUMNS)


def add_rntuple(file, name, baskets=2):
    tree = file.mkrntuple(name, ak.Array(COLUMNS).layout.form)
    for _ in range(baskets):
        tree.extend(ak.Array(COLUMNS))


@pytest.mark.parametrize("add", [add_ttree, add_rntuple])
@pytest.mark.parametrize("baskets", [0, 3])
def test_the_only_tree_is_read_as_uproot_reads_it(cli, monkeypatch, add, baskets):
    monkeypatch.setattr(root, "_BATCH_BYTES", 200)
    with uproot.recreate("in.root") as file:
        add(file, "folder/events", baskets)
        file["note"] = "not a tree"
    with uproot.open("in.root") as file:
        expected = file["folder/events"].arrays()
    Path("in.root").rename("12:30.root")
    cli("convert", "12:30.root", "out.zarr")
    stored = awkzarr.from_zarr("out.zarr")
    assert len(stored) == 5 * baskets
    assert str(stored.type) == str(expected.type)
    assert stored.to_list() == expected.to_list()


@pytest.mark.parametrize("add", [add_ttree, add_rntuple])
def test_columns_choose_branches(cli, add):
    with uproot.recreate("in.root") as file:
        add(file, "events")
    cli("convert", "in.root", "out.zarr", "--columns", "p*")
    assert awkzarr.from_zarr("out.zarr").to_list() == 2 * ak.Array(COLUMNS)[["pt"]].to_list()


def test_several_trees_are_listed_and_path_picks_one(cli):
    with uproot.recreate("in.root") as file:
        add_ttree(file, "a", 1)
        add_rntuple(file, "b", 2)
    assert '--path: "a", "b"' in cli.fails("convert", "in.root", "out.zarr")
    assert 'no tree "c"' in cli.fails("convert", "in.root", "out.zarr", "--path", "c")
    cli("convert", "in.root", "out.zarr", "--path", "b")
    assert len(awkzarr.open("out.zarr")) == 10


def test_a_branch_that_cannot_be_read_is_never_dropped_unasked(cli, monkeypatch):
    with uproot.recreate("in.root") as file:
        add_ttree(file, "events")
    identify = uproot.interpretation.identify
    known = identify.interpretation_of

    def interpretation_of(branch, *args, **kwargs):
        if branch.name == "pt":
            raise identify.UnknownInterpretation("no streamer", "in.root", "pt")
        return known(branch, *args, **kwargs)

    monkeypatch.setattr(identify, "interpretation_of", interpretation_of)
    assert 'the column "pt" (Unknown' in cli.fails("convert", "in.root", "out.zarr")
    skipped = cli.run("convert", "in.root", "skipped.zarr", "--skip-unreadable")
    assert 'warning: in.root: the column "pt" is left out' in skipped.err
    assert awkzarr.open("skipped.zarr").fields == ["run", "npt"]
    cli("convert", "in.root", "out.zarr", "--columns", "run")
    assert awkzarr.from_zarr("out.zarr").run.to_list() == 2 * COLUMNS["run"].to_list()


def test_a_file_without_a_tree_or_cut_short_says_so(cli):
    with uproot.recreate("in.root") as file:
        file["note"] = "not a tree"
    assert "no TTree or RNTuple" in cli.fails("convert", "in.root", "out.zarr")
    Path("in.root").write_bytes(Path("in.root").read_bytes()[:150])
    assert "in.root: cannot read it as a ROOT file" in cli.fails("convert", "in.root", "out.zarr")


def test_a_tree_is_named_after_a_colon(cli):
    with uproot.recreate("in.root") as file:
        add_ttree(file, "a", 1)
        add_ttree(file, "folder/b", 2)
    cli("convert", "in.root:a", "in.root:folder/b", "out.zarr")
    assert len(awkzarr.open("out.zarr")) == 15
    assert "both an input" in cli.fails(
        "convert", "in.root:a", "in.root:b", "--overwrite", status=2
    )


def test_titles_are_kept_and_may_differ_between_files(cli):
    for name in ("first", "second"):
        rows = ak.Array({"pt": ak.with_parameter(COLUMNS["pt"], "__doc__", name)})
        with uproot.recreate(f"{name}.root") as file:
            file.mkrntuple("events", rows)
    for output in ("out.zarr", "out.parquet", "out.root"):
        cli("convert", "first.root", "second.root", output)
        cli("convert", output, "back.zarr", "--overwrite")
        found = awkzarr.from_zarr("back.zarr").pt
        assert (len(found), found.layout.parameter("__doc__")) == (10, "first")
