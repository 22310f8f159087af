import json
from pathlib import Path

import awkward as ak
import pandas as pd
import pytest

import awkzarr

ROWS = [
    {"id": "a", "run": 1, "label": "cat", "box": {"w": 1.5, "h": 2.5}},
    {"id": "b", "run": 1, "label": "dog", "box": {"w": 3.5, "h": 4.5}},
    {"id": "c", "run": 2, "label": "eel", "box": {"w": 5.5, "h": 6.5}},
]


@pytest.fixture
def cli(cli):
    ak.to_zarr(ROWS, "a.zarr")
    return cli


def stored(column):
    return ak.from_zarr("a.zarr")[column].to_list()


def jsonl(name, *rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def test_indexes_are_made_listed_and_dropped(cli):
    assert cli("index", "a.zarr") == "a.zarr has no index.\n"
    assert cli("index", "a.zarr", "id") == 'a.zarr: indexed "id", in version 1.\n'
    cli("index", "a.zarr", "run,box.w")
    assert cli("index", "a.zarr") == "id\nrun,box.w\n"
    assert "removed the index" in cli("index", "a.zarr", "--drop", "run", "box.w")
    assert awkzarr.open("a.zarr").indexes == ["id"]
    assert 'no index on "run"' in cli.fails("index", "a.zarr", "run", "--drop")
    assert 'Did you mean "label"' in cli.fails("index", "a.zarr", "lable")
    assert "unrecognized" in cli.fails("index", "a.zarr", "id", "--dorp", status=2)
    assert "name the columns" in cli.fails("index", "a.zarr", "--drop", status=2)


@pytest.mark.parametrize("index", [None, "id"])
def test_a_frame_in_parquet_updates_labels(cli, index):
    frame = pd.DataFrame({"id": ["c", "b", "a"], "label": ["fox", "", "lynx"]}).iloc[[0, 2]]
    (frame.set_index(index) if index else frame).to_parquet("labels.parquet")
    said = cli("convert", "labels.parquet", "a.zarr", "--update-on", "id", "-m", "review")
    assert said == "a.zarr: updated 2 rows. It has 3.\n"
    assert stored("label") == ["lynx", "dog", "fox"]
    assert ak.from_zarr("a.zarr").fields == list(ROWS[0])
    last = json.loads(cli("history", "a.zarr", "--json"))[-1]
    assert (last["message"], last["changed"], last["fields"]) == ("review", 2, ["label"])


def test_unmatched_keys_are_refused_passed_over_or_appended(cli):
    new = [ROWS[1] | {"id": "z"}, ROWS[0] | {"label": "lynx"}]
    words = "convert", jsonl("new.jsonl", *new), "a.zarr", "--update-on", "id,run"
    assert "--unmatched append" in cli.fails(*words)
    assert awkzarr.open("a.zarr").version == 0
    assert "updated 1 row, passed over 1. It has 3." in cli(*words, "--unmatched", "ignore")
    assert "updated 1 row, appended 1. It has 4." in cli(*words, "--unmatched", "append")
    assert ak.from_zarr("a.zarr").to_list() == [new[1], *ROWS[1:], new[0]]


def test_a_key_that_a_json_object_lacks_keeps_its_value(cli):
    first = jsonl("1.jsonl", {"id": "a", "label": None}, {"id": "b", "box": {"h": 0}})
    second = jsonl("2.jsonl", {"id": "c", "run": 9})
    words = "a.zarr", "--update-on", "id"
    assert "differ in their keys" in cli.fails("convert", first, *words, "--where", "id != 'c'")
    cli("convert", first, second, *words)
    assert ak.from_zarr("a.zarr").to_list() == [
        ROWS[0] | {"label": None},
        ROWS[1] | {"box": {"w": 3.5, "h": 0.0}},
        ROWS[2] | {"run": 9},
    ]


def test_several_inputs_are_one_table(cli):
    ak.to_zarr({"id": ["a"], "run": [7], "label": ["x"]}, "1.zarr")
    ak.to_zarr({"id": ["c"], "run": [8]}, "2.zarr")
    words = "a.zarr", "--update-on", "id"
    assert "other columns" in cli.fails("convert", "1.zarr", "2.zarr", *words)
    assert "several rows" in cli.fails("convert", "2.zarr", "2.zarr", *words)
    cli("convert", "1.zarr", "2.zarr", *words, "--columns", "id,run")
    assert (stored("run"), stored("label")) == ([7, 1, 8], ["cat", "dog", "eel"])
    assert awkzarr.open("a.zarr").version == 1


def test_mistakes_in_the_flags_change_nothing(cli):
    words = "convert", jsonl("new.jsonl", {"id": "a", "run": 5})
    assert "needs --update-on" in cli.fails(*words, "a.zarr", "--unmatched", "append", status=2)
    assert "--append" in cli.fails(*words, "a.zarr", "--update-on", "id", "--append", status=2)
    assert "--update-on" in cli.fails(*words, "a.parquet", "--update-on", "id", status=2)
    assert "b.zarr" in cli.fails(*words, "b.zarr", "--update-on", "id")
    assert 'no column "label"' in cli.fails(*words, "a.zarr", "--update-on", "label")
    assert sorted(one.name for one in Path().iterdir()) == ["a.zarr", "new.jsonl"]
    assert awkzarr.open("a.zarr").version == 0


def test_each_command_that_changes_a_dataset_takes_a_message(cli):
    commands = [
        ("convert", jsonl("new.jsonl", ROWS[0]), "a.zarr", "--append"),
        ("delete", "a.zarr", "--where", "run == 2"),
        ("index", "a.zarr", "id"),
        ("tag", "a.zarr", "paper"),
        ("tag", "a.zarr", "paper", "--remove"),
        ("restore", "a.zarr", "2"),
        ("compact", "a.zarr"),
        ("vacuum", "a.zarr"),
        ("purge", "a.zarr"),
    ]
    for number, words in enumerate(commands):
        cli(*words, "--message", f"step {number}")
        assert cli("history", "a.zarr").endswith(f"step {number}\n")


def test_an_unnamed_index_goes_only_to_new_rows(cli):
    pd.DataFrame({"id": [1, 2], "n": [0, 0]}, [10, 30]).to_parquet("old.parquet")
    pd.DataFrame({"id": [3, 1], "n": [3, 1]}, [7, 4]).to_parquet("new.parquet")
    cli("convert", "old.parquet", "b.zarr")
    cli("convert", "new.parquet", "b.zarr", "--update-on", "id", "--unmatched", "append")
    assert awkzarr.open("b.zarr").to_pandas().n.to_dict() == {10: 1, 30: 0, 7: 3}


def test_times_in_json_are_keys_but_no_new_values(cli):
    ak.to_zarr(pd.DataFrame({"t": pd.to_datetime(["2020-01-01"]), "n": [0]}), "b.zarr")
    words = "convert", jsonl("new.jsonl", {"t": "2020-01-01T00:00:00", "n": 5}), "b.zarr"
    cli(*words, "--update-on", "t")
    assert ak.from_zarr("b.zarr").n.to_list() == [5]
    assert "such as Parquet" in cli.fails(*words, "--update-on", "n")
