import json
import os
import sys
from functools import partial
from pathlib import Path

import awkward as ak
import numpy as np
import pytest

import awkzarr
from awkzarr._convert import zarr_store

EVENTS = [
    {"run": 1, "a,b": 0, "jets": [{"pt": 1.5, "eta": 0.5, "id": 7}]},
    {"run": 2, "a,b": 1, "jets": []},
]


def save(name, rows):
    Path(name).write_text(json.dumps(rows))


def rows_of(store, **options):
    return awkzarr.from_zarr(store, **options).to_list()


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_inputs_of_any_format_join_in_order_in_one_commit(cli):
    save("a.json", [{"x": []}])
    ak.to_parquet(ak.Array([{"x": [1, 2]}]), "b.parquet")
    awkzarr.to_zarr([{"x": [2.5]}, {"x": None}], "c.zip")
    printed = cli("convert", "a.json", "b.parquet", "c.zip", "out")
    assert printed.startswith("out: wrote 4 rows.\n")
    assert rows_of("out") == [{"x": []}, {"x": [1, 2]}, {"x": [2.5]}, {"x": None}]
    assert sum(path.is_dir() for path in Path("out/commits").iterdir()) == 1


def test_a_dataset_changes_only_with_append_or_overwrite(cli):
    save("a.json", [1, 2])
    cli("convert", "a.json", "out.zarr")
    assert "--overwrite to replace it, or --append" in cli.fails("convert", "a.json", "out.zarr")
    assert "appended 2 rows, for 4 in all" in cli("convert", "a.json", "out.zarr", "--append")
    assert rows_of("out.zarr") == [1, 2, 1, 2]
    cli("convert", "a.json", "out.zarr", "--overwrite")
    assert rows_of("out.zarr") == [1, 2]


def test_an_append_to_a_zip_says_how_to_get_a_folder(cli):
    save("a.json", [1])
    cli("convert", "a.json", "out.zip")
    assert "`awkzarr convert` does that" in cli.fails("convert", "a.json", "out.zip", "--append")


def test_overwrite_spares_a_folder_of_other_files(cli):
    save("a.json", [1])
    Path("papers").mkdir()
    Path("papers/thesis.tex").write_text("precious")
    before = files()
    assert "--output-path" in cli.fails("convert", "a.json", "papers", "--overwrite")
    assert files() == before


def test_a_new_field_in_another_input_needs_evolve(cli):
    save("a.json", [{"a": 1}])
    save("b.json", [{"a": 2, "b": 3}])
    message = cli.fails("convert", "a.json", "b.json", "out.zarr")
    assert 'b.json does not fit out.zarr: "b"' in message
    assert "Use --evolve" in message
    cli("convert", "a.json", "b.json", "out.zarr", "--evolve")
    assert rows_of("out.zarr") == [{"a": 1, "b": None}, {"a": 2, "b": 3}]


@pytest.mark.parametrize(
    ("output", "flags"),
    [("new.zarr", []), ("new.zip", []), ("old.zarr", ["--append"]), ("old.zarr", ["--overwrite"])],
)
def test_a_failure_after_some_parts_were_written_leaves_nothing(cli, monkeypatch, output, flags):
    awkzarr.to_zarr([0], "old.zarr")
    save("good.json", [1, 2])
    save("bad.json", ["text"])
    monkeypatch.setattr(awkzarr, "Writer", partial(awkzarr.Writer, part_bytes=1))
    before, names = files(), sorted(os.listdir())
    assert "bad.json" in cli.fails("convert", "good.json", "bad.json", output, *flags)
    assert files() == before
    assert sorted(os.listdir()) == names


@pytest.mark.parametrize("source", ["in.json", "in.zarr", "in.parquet"])
@pytest.mark.parametrize(
    ("patterns", "columns"),
    [
        (["jets.{pt,eta}"], ["jets.pt", "jets.eta"]),
        (["jets.{pt,id},run"], ["run", "jets.pt", "jets.id"]),
        (["jets.*t*", "run"], ["run", "jets.pt", "jets.eta"]),
        (["a,b"], [("a,b",)]),
    ],
)
def test_columns_mean_what_they_mean_to_the_library(cli, source, patterns, columns):
    save("in.json", EVENTS)
    ak.to_parquet(ak.Array(EVENTS), "in.parquet")
    expected = awkzarr.to_zarr(EVENTS, "in.zarr").read(columns=columns)
    cli("convert", source, "out.zarr", *(f"--columns={pattern}" for pattern in patterns))
    assert rows_of("out.zarr") == expected.to_list()
    assert str(awkzarr.open("out.zarr").type) == str(expected.type)


def test_columns_reach_into_unions_and_missing_records(cli):
    save("in.json", [{"a": 1, "b": 2}, None, "text", [{"a": 3, "c": 4}]])
    cli("convert", "in.json", "out.zarr", "-c", "a")
    assert rows_of("out.zarr") == [{"a": 1}, None, "text", [{"a": 3}]]


def test_a_mistyped_column_gets_a_suggestion(cli):
    save("in.json", EVENTS)
    assert cli.fails("convert", "in.json", "out.zarr", "-c", "run,jets.ptt").startswith(
        'awkzarr: in.json: no column "jets.ptt". Did you mean "jets.pt"'
    )


@pytest.mark.parametrize("length", [0, 40])
def test_a_copy_keeps_the_form_attrs_and_fill_values(cli, monkeypatch, length):
    monkeypatch.setattr(zarr_store, "BATCH_BYTES", 200)
    array = ak.Array(EVENTS * 20, with_name="Event", attrs={"shape": (1, 2)})[:length]
    original = awkzarr.to_zarr(array, "in.zarr", fill_value={"jets.pt": -1.0})
    cli("convert", "in.zarr", "out.zip")
    copy = awkzarr.open("out.zip")
    assert copy.read().to_list() == array.to_list()
    assert copy.form.to_dict() == original.form.to_dict()
    assert dict(copy.attrs) == {"shape": (1, 2)}
    assert dict(copy.fill_values) == dict(original.fill_values) != {}


def test_a_copy_of_some_columns_keeps_their_fill_values(cli):
    awkzarr.to_zarr(EVENTS, "in.zarr", fill_value={"jets.pt": -1.0, "jets.id": -2})
    cli("convert", "in.zarr", "out.zarr", "-c", "jets.id")
    assert dict(awkzarr.open("out.zarr").fill_values) == {("jets", "id"): -2}


def test_groups_are_named_on_both_sides(cli):
    awkzarr.to_zarr([1, 2], "all.zarr", path="raw/a")
    assert '"raw/a". Choose one with --path' in cli.fails("convert", "all.zarr", "out.jsonl")
    cli("convert", "all.zarr", "all.zarr", "--path", "raw/a", "--output-path", "copy")
    assert rows_of("all.zarr", path="copy") == [1, 2]


def test_attrs_that_are_not_kept_draw_a_warning(cli):
    for name, box in [("a.json", [0, 1]), ("b.json", [2, 3])]:
        save(name, {"type": "FeatureCollection", "bbox": box, "features": [{"id": 1}]})
    cli("convert", "a.json", "a.json", "same.zarr")
    assert "those of b.json differ" in cli.run("convert", "a.json", "b.json", "out.zarr").err
    assert awkzarr.open("out.zarr").attrs["bbox"] == [0, 1]


@pytest.mark.parametrize("suffix", [".zarr", ".parquet"])
def test_compression_reaches_the_output(cli, suffix):
    awkzarr.to_zarr(np.arange(50_000), "in.zarr")
    sizes = {}
    for choice in ("none", "fast", "small"):
        cli("convert", "in.zarr", choice + suffix, "--compression", choice)
        sizes[choice] = sum(len(d) for p, d in files().items() if p.parts[0] == choice + suffix)
    assert sizes["small"] < sizes["fast"] < sizes["none"]


def test_from_and_to_name_formats_that_the_names_do_not(cli):
    Path("log").write_text("[1]\n")
    assert "--from" in cli.fails("convert", "log", "out")
    cli("convert", "log", "out", "--from", "jsonl", "--to", "jsonl")
    assert Path("out").read_text() == "[1]\n"


@pytest.mark.parametrize(
    ("args", "words", "status"),
    [
        (["nowhere.json", "out.zarr"], "nowhere.json: no such file", 1),
        (["a.json", "out.xlsx"], "does not write this format", 1),
        (["a.json", "out.json"], "does not write this format", 1),
        (["a.json", "no/out.jsonl"], "folder to put it in", 1),
        (["a.json", "folder.parquet", "--overwrite"], "is not a file", 1),
        (["folder.parquet", "out.zarr"], "folder.parquet/*", 1),
        (["memory://a.parquet", "out.zarr"], "only Zarr is read from a URL", 1),
        (["a.json", "memory://a.parquet"], "only Zarr is written to a URL", 1),
        (["a.json", "out.zarr", "--path", "x"], "take --path", 1),
        (["a.json", "out.jsonl", "--append"], "--append needs a Zarr output", 2),
        (["a.json", "out.jsonl", "--compression", "fast"], ".gz", 2),
        (["a.json", "out.zarr", "--append", "--overwrite"], "not allowed with", 2),
        (["a.json", "./a.json", "--to", "jsonl", "--overwrite"], "both an input", 2),
    ],
)
def test_a_request_that_cannot_be_met_changes_nothing(cli, args, words, status):
    save("a.json", [1])
    Path("folder.parquet").mkdir()
    assert words in cli.fails("convert", *args, status=status)
    assert sorted(os.listdir()) == ["a.json", "folder.parquet"]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="there are no named pipes here")
def test_a_pipe_is_refused_and_not_waited_for(cli):
    os.mkfifo("a.jsonl")
    assert "Save it to a file" in cli.fails("convert", "a.jsonl", "out.zarr")


def test_a_missing_extra_says_what_to_install(cli, monkeypatch):
    save("a.json", [1])
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    assert "pip install pyarrow" in cli.fails("convert", "a.json", "out.parquet")


def test_progress_goes_to_stderr_when_asked_for(cli):
    save("a.json", [1, 2])
    result = cli.run("convert", "a.json", "out.zarr", "--progress")
    assert "Converting: 100%" in result.err
    assert result.out == "out.zarr: wrote 2 rows.\nThis version is stored in 7 objects.\n"


def test_a_store_that_lacks_a_chosen_field_gives_none_of_the_fields_beside_it(cli):
    awkzarr.to_zarr([{"m": {"x": 1, "y": 2}}], "a.zarr")
    awkzarr.to_zarr([{"m": {"y": 3}}], "b.zarr")
    cli("convert", "a.zarr", "b.zarr", "out.zarr", "--evolve", "--columns", "m.x")
    assert awkzarr.from_zarr("out.zarr").to_list() == [{"m": {"x": 1}}, {"m": {"x": None}}]
