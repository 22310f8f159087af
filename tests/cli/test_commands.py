import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import awkward as ak
import pytest

import awkzarr
from awkzarr._cli import ADVICE
from awkzarr._core.errors import Advice
from tests.support.stores import files, is_bundled, part_folders

ROWS = [{"run": 100 + n, "muons": [{"pt": n + 0.5}] * (n % 3)} for n in range(10)]
ESCAPE = "\x1b]0;title\x07\x9b2J\n"


@pytest.fixture
def events(cli):
    awkzarr.to_zarr(ak.Array(ROWS, attrs={"site": "north", "gain": math.nan}), "events.zarr")
    return "events.zarr"


def test_the_demo_checks_its_data_and_cleans_up(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    out = cli("demo")
    for words in ("muons: var *", " ms\n", "in Zarr", "Checked"):
        assert words in out
    assert os.listdir() == []


def test_the_demo_fails_if_the_data_comes_back_changed(cli, monkeypatch):
    read = awkzarr.from_zarr
    monkeypatch.setattr(awkzarr, "from_zarr", lambda *a, **k: read(*a, **k)[::-1])
    result = cli.run("demo")
    assert (result.status, "Checked" in result.out) == (1, False)


def test_the_demo_needs_no_extra():
    hide = "import sys; sys.modules.update(pyarrow=None, uproot=None, matplotlib=None, dask=None)"
    run = "import runpy; runpy.run_module('awkzarr', run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", f"{hide}; {run}", "demo"], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"Checked" in done.stdout


def test_info_shows_fields_and_attrs(cli, events):
    out = cli("info", events)
    assert all(word in out for word in ("10 rows", "muons", "100 to 109", "north"))
    assert "muons" not in cli("info", events, "--columns", "run")


def test_info_lists_the_fields_that_were_asked_for(cli):
    names = [f"{kind}_p{i}" for kind in ("Muon", "Jet", "Tau") for i in range(70)]
    awkzarr.to_zarr([dict.fromkeys(names, 1)], "wide.zarr")
    assert "Muon_*" in cli("info", "wide.zarr")
    assert set(names[:140]) <= set(cli("info", "wide.zarr", "-c", "Muon_p*,Jet_*").split())


def test_info_counts_the_objects(cli):
    awkzarr.to_zarr(
        [{f"f{i}": i + row for i in range(510)} for row in range(2)], "wide.zarr", bundle=False
    )
    count = sum(path.is_file() for path in Path("wide.zarr").rglob("*"))
    assert f"{count:,} objects" in cli("info", "wide.zarr")
    assert json.loads(cli("info", "wide.zarr", "--json"))["objects"] == count


def test_info_as_json_is_strict(cli, events):
    found = json.loads(cli("info", events, "--json"), parse_constant=pytest.fail)
    assert (found["rows"], found["type"]) == (10, str(ak.Array(ROWS).type))
    assert found["attrs"]["site"] == "north"


def test_head_shows_the_rows_and_columns_asked_for(cli, events):
    assert "104" in cli("head", events)
    out = cli("head", events, "-n", "2", "-c", "run")
    assert "101" in out
    assert "102" not in out
    assert "muons" not in out


@pytest.mark.parametrize("command", ["info", "head", "verify", "compact", "vacuum"])
def test_path_names_a_group_and_its_absence_is_explained(cli, command):
    awkzarr.to_zarr(ROWS, "all.zarr", path="a/b")
    assert cli(command, "all.zarr", "--path", "a/b")
    assert '"a/b". Choose one with --path' in cli.fails(command, "all.zarr")
    assert "nowhere.zarr" in cli.fails(command, "nowhere.zarr")
    assert os.listdir() == ["all.zarr"]


def test_verify_lists_all_damage_and_fails(cli, events):
    assert "no damage in 10 rows" in cli("verify", events)
    chunks = list(Path(events).glob("parts/*/*data/c.0"))
    for chunk in chunks:
        chunk.unlink()
    result = cli.run("verify", events)
    assert (result.status, result.err) == (1, "awkzarr: events.zarr: 2 damaged objects.\n")
    assert {line.partition(":")[0] for line in result.out.splitlines()} == {
        chunk.relative_to(events).as_posix() for chunk in chunks
    }


def test_info_fails_on_a_damaged_record(cli, events):
    [record] = Path(events).glob("parts/*/zarr.json")
    record.write_text("{}")
    assert "zarr.json" in cli.fails("info", events)


def test_compact_then_vacuum_leave_one_part_with_all_rows(cli):
    for row in ROWS[1:4]:
        awkzarr.to_zarr([row], "log.zarr", mode="a")
    assert "merged 3 parts into 1" in cli("compact", "log.zarr")
    assert "nothing to merge" in cli("compact", "log.zarr")
    cli("vacuum", "log.zarr")
    assert len(list(Path("log.zarr").glob("parts/*/zarr.json"))) == 1
    assert awkzarr.from_zarr("log.zarr").to_list() == ROWS[1:4]


def test_vacuum_spares_an_uncommitted_part_until_it_is_old_enough(cli, events):
    part = Path(events, "parts", awkzarr.write_part(ROWS, events).name)
    assert "Spared 1 part" in cli("vacuum", events)
    assert "Spared 1 part" in cli("vacuum", events, "--older-than", "1.5h")
    assert part.exists()
    cli("vacuum", events, "--older-than", "0")
    assert not part.exists()


@pytest.mark.parametrize(
    "args",
    [
        [],
        ["show"],
        ["convert", "a.json"],
        ["head", "a", "-n", "-1"],
        ["vacuum", "a", "--older-than", "7"],
        ["info", "a", "--js"],
        ["info", "a", ESCAPE],
    ],
)
def test_a_wrong_command_line_is_one_line_and_status_2(cli, args):
    assert "--help" in cli.fails(*args, status=2)


def test_version_and_help(cli):
    assert cli("--version") == f"awkzarr {awkzarr.__version__}\n"
    for command in ("demo", "info", "head", "convert", "verify", "compact", "vacuum"):
        assert command in cli("--help")
        assert cli(command, "--help").startswith(f"usage: awkzarr {command}")


def test_names_and_data_never_reach_the_terminal_as_escapes(cli):
    source, store = f"{ESCAPE}.json", f"{ESCAPE}.zarr"
    rows = [{ESCAPE: ESCAPE}]
    Path(source).write_text(json.dumps({"type": "FeatureCollection", "features": rows, **rows[0]}))
    outputs = [cli("convert", source, store), cli("info", store, "--json")]
    outputs += [cli(name, store) for name in ("info", "head", "verify", "compact", "vacuum")]
    outputs += [cli.fails("convert", source, store), cli.fails("head", store, "-c", ESCAPE * 2)]
    for output in outputs:
        assert "title" in output
        assert output.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("error", "status", "line"),
    [
        (KeyboardInterrupt(), 130, "awkzarr: interrupted"),
        (OSError(28, "No space left on device"), 1, "awkzarr: No space left on device"),
        (RuntimeError("two\n  lines"), 1, "awkzarr: RuntimeError: two lines"),
    ],
)
def test_whatever_stops_a_write_is_one_line(cli, events, monkeypatch, error, status, line):
    def fail(*args):
        raise error

    monkeypatch.setattr(os, "fsync", fail)
    assert cli.fails("convert", events, "out.parquet", status=status) == line
    assert os.listdir() == [events]


def test_a_closed_pipe_ends_the_command_quietly(events):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "awkzarr", "head", events]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_the_command_has_words_of_its_own_for_all_advice():
    assert set(ADVICE) == set(Advice)
    # A keyword argument, such as evolve=True, means nothing in a shell.
    assert [words for words in ADVICE.values() if "=" in words] == []


def test_a_name_that_looks_like_advice_is_printed_as_it_is(cli):
    assert "Pass evolve=True: no dataset there" in cli.fails("info", "Pass evolve=True")


def test_repair_reports_first_and_changes_only_with_apply(cli):
    for n in range(3):
        awkzarr.to_zarr([n], "gap.zarr", mode="a")
    assert cli("repair", "gap.zarr") == "Found nothing to repair.\nIt has 3 row(s) in 3 part(s).\n"
    os.remove("gap.zarr/commits/1/zarr.json")
    os.remove("gap.zarr/zarr.json")
    assert "run `awkzarr repair`" in cli.fails("info", "gap.zarr")
    planned = cli.run("repair", "gap.zarr")
    assert (planned.status, "Would keep 2 row(s)" in planned.out) == (1, True)
    assert planned.err == "awkzarr: gap.zarr: nothing was changed. Use --apply.\n"
    lines = cli("repair", "gap.zarr", "--apply").splitlines()
    assert lines[1:3] == [
        "Found: commits/1/zarr.json: it is missing",
        "Kept 2 row(s) in 2 part(s).",
    ]
    assert lines[3].startswith("Not placed: parts/")
    assert awkzarr.to_zarr([3], "gap.zarr", mode="a").read().to_list() == [0, 2, 3]


def test_convert_makes_bundles_unless_told_and_compact_converts(cli):
    rows = [{f"x{i}": i * row for i in range(1, 600)} for row in range(3)]
    Path("wide.json").write_text(json.dumps(rows))
    printed = cli("convert", "wide.json", "a.zarr", "--no-bundle")
    assert f"{len(files('a.zarr')):,} objects." in printed
    printed = cli("convert", "wide.json", "b.zarr")
    assert printed.endswith("This version is stored in 7 objects.\n")
    cli("compact", "a.zarr", "--bundle"), cli("vacuum", "a.zarr")
    assert len(files("a.zarr/parts")) == len(files("b.zarr/parts"))
    cli("compact", "b.zarr", "--no-bundle")
    assert not any(map(is_bundled, part_folders("b.zarr")))
    assert ak.from_zarr("a.zarr").to_list() == ak.from_zarr("b.zarr").to_list() == rows
    assert "needs a Zarr" in cli.fails("convert", "a.zarr", "a.parquet", "--bundle", status=2)
