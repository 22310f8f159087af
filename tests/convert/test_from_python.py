"""`awkzarr.convert`."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import awkzarr
from awkzarr._cli.arguments import parsed
from tests.support.leaks import assert_clean, planted
from tests.support.paths import ROOT


@pytest.fixture(autouse=True)
def _files(cli):
    Path("a.jsonl").write_text('{"id": 1, "x": 2}\n')
    Path("b.jsonl").write_text('{"id": 2}\n')
    awkzarr.to_zarr([{"id": 1, "x": 0}], "old.zarr")


def test_each_flag_has_a_keyword():
    flags = vars(parsed(["convert", "a", "b"])).keys() - {"run", "at"}
    keywords = inspect.signature(awkzarr.convert).parameters.keys()
    assert keywords == flags | {"version", "storage_options"}


def test_the_report_says_what_was_done():
    report = awkzarr.convert(Path().glob("[ab].jsonl"), Path("new.zarr"), missing={"x": np.int8(7)})
    assert (report.rows, repr(report)) == (2, "new.zarr: wrote 2 rows.")
    assert sorted(report.dataset.read().x) == [2, 7]
    report = awkzarr.convert("new.zarr", "old.zarr", update_on="id", unmatched="append")
    assert (report.updated, report.appended, len(report.dataset)) == (1, 1, 2)
    report = awkzarr.convert("old.zarr", "a.csv", where=awkzarr.expr("x > n", n=2))
    assert (report.rows, report.dataset) == (1, None)
    assert report.left_behind == ("History and other versions not copied from old.zarr.",)


@pytest.mark.parametrize(
    ("inputs", "output", "options", "words"),
    [
        ("a.jsonl", "old.zarr", {}, "Pass overwrite=True to replace it, or append=True"),
        ("a.jsonl", "b.jsonl", {}, "overwrite=True"),
        ("b.jsonl", "old.zarr", {"append": True}, "evolve=True"),
        ("a.jsonl", "c.csv", {"append": True}, "append=True needs a Zarr output"),
        ("a.jsonl", "c", {"append": True, "overwrite": True}, "choose one of"),
        ("a.jsonl", "c", {"version": 1}, "version="),
        ("a.jsonl", "c", {"input_format": "xls"}, "input_format= takes one of"),
        ("a.jsonl", "c", {"group_by": "id"}, "group_by= needs into="),
        ("a.jsonl", "c", {"header_line": 0}, "header_line= needs a CSV input"),
        ("a.jsonl", "c", {"encoding": "none"}, "is unknown"),
        ("a.jsonl", "c.xlsx", {}, "output_format="),
        ("none*.csv", "c", {}, "no such file"),
        ([], "c", {}, "no input"),
        ([3], "c", {}, "paths and URLs"),
        ("memory://a/x", "memory://b/x", {"storage_options": {"key": "k"}}, "one host"),
    ],
)
def test_errors_name_keywords_and_no_flags(inputs, output, options, words):
    kinds = (ValueError, TypeError, OSError, awkzarr.AwkzarrError)
    with pytest.raises(kinds, match=re.escape(words)) as caught:
        awkzarr.convert(inputs, output, **options)
    assert "--" not in str(caught.value)


def test_an_error_shows_no_secret_of_a_url():
    with pytest.raises(ValueError, match="only Zarr") as caught:
        awkzarr.convert(["a.jsonl", planted("http://127.0.0.1:1/a.csv")], "c")
    assert_clean(str(caught.value))


def test_importing_awkzarr_loads_no_format():
    code = "import sys, awkzarr; print(*(x for x in sys.modules if '._convert.' in x))"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT)
    assert loaded.split() == ["awkzarr._convert.public"]
