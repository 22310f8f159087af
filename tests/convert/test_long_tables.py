"""`--group-by`, `--explode` and `--items`, with each other and with the other flags."""

from pathlib import Path

import awkward as ak
import numpy as np
import pandas as pd
import pytest

import awkzarr
from awkzarr._convert import csv_input
from awkzarr._core.edit import long_tables

GROUP = ("--group-by", "bird", "--into", "obs", "--order-by", "t")
MONDAY = "bird,kind,t,x\n012,gull,9,1.5\n007,kite,8,2.5\n012,gull,6,3.5\n"
TUESDAY = "bird,kind,t,x\n100,tern,5,4\n100,tern,1,\n"
EVENTS = [
    {"run": 1, "mu": [{"pt": 5.0, "q": 1}, {"pt": 40.0, "q": -1}]},
    {"run": 2, "mu": []},
    {"run": 3, "mu": [{"pt": 35.0, "q": 1}]},
]


@pytest.fixture
def days(cli):
    Path("monday.csv").write_text(MONDAY)
    Path("tuesday.csv").write_text(TUESDAY)


def test_days_are_grouped_added_and_given_back(cli, days):
    assert "wrote 2 rows, with 3 items." in cli(
        "convert", "monday.csv", "a", *GROUP, "--per-row", "kind"
    )
    assert "--append" in cli.fails("convert", "tuesday.csv", "a", *GROUP)
    assert "added 2 items. It has 3 rows." in cli("convert", "tuesday.csv", "a", *GROUP, "--append")
    Path("late.csv").write_text("t,x,bird,kind\n7,,012,gull\n")
    cli("convert", "late.csv", "a", *GROUP, "--append")
    assert awkzarr.from_zarr("a").obs.t.to_list() == [[8], [6, 7, 9], [1, 5]]
    cli("convert", "a", "long.csv", "--explode", "obs", "--items", "obs.t > 1")
    assert Path("long.csv").read_text().split() == [
        "bird,kind,t,x",
        "007,kite,8,2.5",
        "012,gull,6,3.5",
        "012,gull,7,",
        "012,gull,9,1.5",
        "100,tern,5,4.0",
    ]
    cli("convert", "tuesday.csv", "a", *GROUP, "--overwrite")
    assert awkzarr.from_zarr("a").bird.to_list() == [100]


@pytest.mark.parametrize("output", ["a.zarr", "a.zip", "a.parquet", "a.jsonl"])
def test_lines_are_chosen_before_they_are_grouped(cli, days, output):
    chosen = ("--where", "kind != 'kite'", "--columns", "bird,t")
    cli("convert", "monday.csv", "tuesday.csv", output, *GROUP, *chosen)
    assert awkzarr.convert(output, "back").dataset.read().to_list() == [
        {"bird": "012", "obs": [{"t": 6}, {"t": 9}]},
        {"bird": "100", "obs": [{"t": 1}, {"t": 5}]},
    ]


@pytest.mark.parametrize(
    ("args", "words", "status"),
    [
        (["--group-by", "bird"], "--group-by needs --into", 2),
        (["--order-by", "t"], "--order-by needs --group-by", 2),
        ([*GROUP, "--update-on", "bird"], "--append", 2),
        ([*GROUP, "--columns", "t,x"], 'no column "bird"', 1),
        ([*GROUP, "--per-row", "x"], "differs within", 1),
        (["--explode", "t"], '"t"', 1),
        (["--items", "t > 1"], "--where", 1),
    ],
)
def test_a_request_that_cannot_be_met_writes_nothing(cli, days, args, words, status):
    result = cli.run("convert", "monday.csv", "a", *args)
    assert (result.status, words in result.err) == (status, True), result.err
    assert not Path("a").exists()


def test_inputs_with_other_columns_need_evolve(cli, days):
    Path("b.csv").write_text("bird,t\n007,1\n")
    assert "--evolve" in cli.fails("convert", "monday.csv", "b.csv", "a", *GROUP)
    cli("convert", "monday.csv", "b.csv", "a", *GROUP, "--evolve")
    assert awkzarr.from_zarr("a").obs.x[0].to_list() == [None, 2.5]


def test_a_table_beyond_memory_whose_last_line_changes_a_type_equals_pandas(cli, monkeypatch):
    monkeypatch.setattr(csv_input, "_BATCH_BYTES", 40_000)
    monkeypatch.setattr(long_tables, "MEMORY_BYTES", 60_000)
    draw = np.random.default_rng(0)
    frame = pd.DataFrame({name: draw.integers(0, 9, 5000) for name in "abtx"})
    Path("a.csv").write_text(frame.to_csv(index=False) + "1,1,1,0.5\n")
    cli("convert", "a.csv", "a", "--group-by", "a,b", "--into", "obs", "--order-by", "t")
    groups = pd.read_csv("a.csv").sort_values("t", kind="stable").groupby(["a", "b"]).x
    assert awkzarr.from_zarr("a").obs.x.to_list() == groups.apply(list).tolist()


@pytest.mark.parametrize("name", ["a.zarr", "a.parquet", "a.jsonl", "a.root"])
def test_items_sees_all_columns_and_where_sees_whole_lists(cli, name):
    awkzarr.to_zarr(EVENTS, "events")
    cli("convert", "events", name)
    cli("convert", name, "b", "--items", "mu.pt > 30", "--where", "len(mu) == 2", "-c", "mu.q")
    assert awkzarr.from_zarr("b").to_list() == [{"mu": [{"q": -1}]}]
    cli("convert", name, "c", "--items", "mu.pt > 30", "-c", "run")
    assert awkzarr.from_zarr("c").run.to_list() == [1, 2, 3]
    cli("convert", name, "d", "--explode", "mu", "--group-by", "q", "--into", "mu")
    assert awkzarr.from_zarr("d").mu.run.to_list() == [[1], [1, 3]]


@pytest.mark.parametrize("name", ["a.zarr", "a.parquet"])
def test_parallel_lists_are_cut_together(cli, name):
    events = ak.Array(EVENTS)
    awkzarr.to_zarr(ak.Array({"run": events.run, "Mu_pt": events.mu.pt, "Mu_q": events.mu.q}), "e")
    cli("convert", "e", name)
    assert "--items 'Mu_*: ...'" in cli.run("convert", name, "b", "--items", "Mu_pt > 30").err
    cli("convert", name, "b.csv", "--items", "Mu_*: Mu_pt > 30", "--nest", "--explode", "Mu")
    assert Path("b.csv").read_text() == "run,pt,q\n1,40.0,-1\n3,35.0,1\n"
    kept = awkzarr.convert(name, "c", items="Mu_*: Mu_pt > 30").dataset.read()
    assert kept.Mu_q.to_list() == [[-1], [], [1]]


def test_fill_values_follow_exploded_fields(cli):
    awkzarr.to_zarr(EVENTS, "a", fill_value={"mu.q": 9, "run": 8})
    assert "Fill values" not in cli("convert", "a", "b", "--explode", "mu")
    assert awkzarr.open("b")._view.fill_values() == {("q",): 9, ("run",): 8}
