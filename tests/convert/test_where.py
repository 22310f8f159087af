"""`--where`, and `--columns` patterns that leave columns out."""

import json
from pathlib import Path

import awkward as ak
import pytest
import uproot

import awkzarr

ROWS = [{"id": n, "met": n / 2, "pt": [float(n)] * (n % 3)} for n in range(50)]
WHERE = "met > 10 and any(pt < 30)"
KEPT = [{"id": row["id"]} for row in ROWS if row["met"] > 10 and any(x < 30 for x in row["pt"])]


def _root(rows, name):
    with uproot.recreate(name) as file:
        file["events"] = {field: rows[field] for field in rows.fields}


WRITERS = {
    "in.zarr": ak.to_zarr,
    "in.parquet": lambda rows, name: ak.to_parquet(rows, name, row_group_size=8),
    "in.feather": ak.to_feather,
    "in.jsonl": lambda rows, name: ak.to_json(rows, Path(name), line_delimited=True),
    "in.root": _root,
}


@pytest.mark.parametrize("name", WRITERS)
def test_any_input_is_filtered_by_columns_that_are_not_copied(cli, name, monkeypatch):
    monkeypatch.setattr("awkzarr._convert.zarr_store.BATCH_BYTES", 300)
    WRITERS[name](ak.Array(ROWS), name)
    printed = cli("convert", name, "out.zarr", "-c", "id", "--where", WHERE)
    assert printed.startswith(f"out.zarr: wrote {len(KEPT)} rows.\n")
    assert ak.from_zarr("out.zarr").to_list() == KEPT
    cli("convert", name, "out.jsonl", "-c", "{id,met},!met", "--where", WHERE)
    assert list(map(json.loads, Path("out.jsonl").read_text().splitlines())) == KEPT
    cli("convert", name, "none.zarr", "-c", "id", "--where", "id < 0")
    assert str(awkzarr.open("none.zarr").type) == "0 * {id: int64}"


@pytest.mark.parametrize("name", WRITERS)
def test_a_mistake_is_marked_and_nothing_is_written(cli, name):
    WRITERS[name](ak.Array(ROWS), name)
    result = cli.run("convert", name, "out.zarr", "--where", "id > 0 and mett > 1")
    assert result.status == 1
    assert result.err.splitlines() == [
        f'awkzarr: {name}: no column "mett". Did you mean "met"?',
        "    id > 0 and mett > 1",
        "               ^^^^",
    ]
    assert not Path("out.zarr").exists()


def test_head_filters_and_takes_a_pattern(cli):
    ak.to_zarr(ROWS[:25], "a.zarr"), ak.to_zarr(ROWS[25:], "b.zarr")
    lines = cli("head", "*.zarr", "-n", "3", "-c", "!met", "-c", "!pt", "--where", WHERE).split(
        "\n"
    )
    assert [line.split()[1] for line in lines[1:4]] == [str(row["id"]) for row in KEPT[:3]]
    assert lines[4] == f"(3 of {len(KEPT)} rows)"


def test_head_lets_the_stores_of_a_pattern_differ(cli):
    ak.to_zarr({"a": [1]}, "a.zarr"), ak.to_zarr({"b": [2]}, "b.zarr")
    assert "Use --evolve" in cli.fails("head", "*.zarr")
    assert "(1 of 1 row)" in cli("head", "*.zarr", "--evolve", "--where", "b == 2")


def test_an_earlier_version_is_converted(cli):
    ak.to_zarr(ROWS, "in.zarr")
    awkzarr.delete_rows("in.zarr", where="id > 1")
    cli("convert", "in.zarr", "out.jsonl", "--at", "-2", "--where", WHERE, "-c", "id")
    assert list(map(json.loads, Path("out.jsonl").read_text().splitlines())) == KEPT
    assert "only an awkzarr dataset has versions" in cli.fails(
        "convert", "out.jsonl", "b", "--at=0"
    )
