"""CSV and TSV as outputs."""

import csv
import gzip
from datetime import date, time
from decimal import Decimal
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow as pa
import pytest

import awkzarr


def cells(name, **options):
    with (gzip.open if name.endswith(".gz") else open)(
        name, "rt", encoding="utf-8", newline=""
    ) as f:
        return list(csv.reader(f, **options))


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.csv.gz"])
def test_values_come_back_exactly(cli, name):
    moments = [1_700_000_000_123_456_789, -1, None]
    table = pa.table(
        {
            "text": ['a,"b"\r\n\t;', "", None],
            "whole": [1.0, -0.0, None],
            "f4": pa.array([0.1, 3e38, None], pa.float32()),
            "n": pa.array([2**64 - 1, 0, None], pa.uint64()),
            "ok": [True, False, None],
            "day": [date(1, 1, 1), date(2024, 2, 29), None],
            "naive": pa.array(moments, pa.timestamp("ns")),
            "zoned": pa.array(moments, pa.timestamp("ns", "Asia/Kolkata")),
            "clock": [time(1, 2, 3, 4), time(0), None],
            "price": [Decimal("-12345678901234567890.12345678"), Decimal("1e-8"), None],
            "kind": pa.array(["007", "8", None]).dictionary_encode(),
        }
    )
    before = pa.table(awkzarr.to_zarr(table, "a.zarr").to_arrow())
    cli("convert", "a.zarr", name)
    assert cells(name, delimiter="\t" if "tsv" in name else ",")[1][0] == 'a,"b"\r\n\t;'
    cli("convert", name, "a.zarr", "--append")
    after = pa.table(awkzarr.open("a.zarr").to_arrow())[3:]
    assert after.schema.types == before.schema.types
    for column in table.column_names:
        assert after[column].cast("string").to_pylist() == before[column].cast("string").to_pylist()


def test_any_float_keeps_its_bits(cli):
    bits = np.random.default_rng(0).integers(0, 2**64, 5000, np.uint64).view("f8")
    x = np.concatenate([bits[~np.isnan(bits)], 10.0 ** np.arange(30), [np.inf, -0.0, 5e-324]])
    awkzarr.to_zarr(ak.Array({"x": x}), "a.zarr")
    cli("convert", "a.zarr", "a.csv")
    assert np.array([float(cell) for [cell] in cells("a.csv")[1:]]).tobytes() == x.tobytes()
    assert "not copied" not in cli("convert", "a.csv", "b.zarr")
    assert ak.to_numpy(awkzarr.from_zarr("b.zarr").x).tobytes() == x.tobytes()


def test_formulas_get_an_apostrophe_unless_that_is_turned_off(cli):
    risky, safe = ["=1+1", "+A1", "-1+1", "@SUM(A1)", "\tx", " =1"], ["-5", "a=b"]
    awkzarr.to_zarr([{"=h": text, "n": -1} for text in risky + safe], "a.zarr")
    result = cli.run("convert", "a.zarr", "a.csv")
    assert "--no-formula-guard" in result.err
    guarded = [f"'{text}" for text in risky]
    assert cells("a.csv") == [["'=h", "n"], *([text, "-1"] for text in guarded + safe)]
    with pytest.warns(UserWarning, match="formula_guard=False"):
        awkzarr.convert("a.zarr", "b.csv")
    cli("convert", "a.zarr", "c.csv", "--no-formula-guard")
    assert [row[0] for row in cells("c.csv")] == ["=h", *risky, *safe]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([[1]], "--explode x"),
        ([{"y": 1}], 'nested column "x"'),
        ([b"a"], "cannot hold bytes"),
        ([1j], "CSV cannot hold complex128"),
        (np.array([1], "m8[s]"), "cannot hold durations"),
        (np.array([2**60], "M8[s]"), "so far from 1970"),
    ],
)
def test_what_a_cell_cannot_hold_is_refused(cli, values, words):
    awkzarr.to_zarr(ak.Array({"x": values}), "a.zarr")
    assert words in cli.fails("convert", "a.zarr", "a.csv")
    assert not Path("a.csv").exists()


def test_explode_is_advised_only_for_lists(cli):
    awkzarr.to_zarr([{"mu": [{"p": {"x": 1}}], "a": {"b": [1]}}], "a.zarr")
    assert "--explode" not in cli.fails("convert", "a.zarr", "a.csv", "-c", "mu", "--explode", "mu")
    assert "--explode 'a.b'" in cli.fails("convert", "a.zarr", "a.csv", "-c", "a")
    cli("convert", "a.zarr", "a.csv", "-c", "a", "--explode", "a.b")
    assert cells("a.csv") == [["b"], ["1"]]


def test_several_inputs_line_up_by_name(cli):
    for name, row in {"a": {"x": 1, "y": 2}, "b": {"y": 3, "x": 4}, "c": {"x": 5}}.items():
        awkzarr.to_zarr([row], name)
    cli("convert", "a", "b", "out.csv")
    assert Path("out.csv").read_text() == "x,y\n1,2\n4,3\n"
    assert '"y"' in cli.fails("convert", "a", "c", "other.csv")
    cli("convert", "a", "none.csv", "--where", "x > 1")
    assert Path("none.csv").read_text() == "x,y\n"


@pytest.mark.parametrize("columns", ["a", "a,b"])
def test_none_never_becomes_the_empty_text(cli, columns):
    awkzarr.to_zarr({"a": ["x", None, ""], "b": ["y", None, None], "n": [1, None, 3]}, "a.zarr")
    assert "--where" in cli.fails("convert", "a.zarr", "a.csv", "-c", columns)
    cli("convert", "a.zarr", "a.csv", "-c", f"{columns},n")
    assert awkzarr.convert("a.csv", "b.zarr").dataset.read().a.to_list() == ["x", None, ""]
