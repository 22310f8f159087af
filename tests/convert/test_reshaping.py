"""`--nest`, `--missing`, and `--columns` over inputs that differ."""

import json
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot

import awkzarr


def _ttree(rows, name):
    columns = {field: ak.Array(rows)[field] for field in rows[0]}
    with uproot.recreate(name) as file:
        file.mktree("Events", {key: one.type.content for key, one in columns.items()})
        file["Events"].extend(columns)


WRITERS = {
    "zarr": lambda rows, name: awkzarr.to_zarr(rows, name),
    "parquet": lambda rows, name: pq.write_table(pa.Table.from_pylist(rows), name, 1),
    "jsonl": lambda rows, name: Path(name).write_text("\n".join(map(json.dumps, rows))),
    "root": _ttree,
}


@pytest.fixture(params=WRITERS)
def files(request, cli):
    """Writes each list of rows to a file, and gives their names."""

    def write(*batches):
        names = [f"{number}.{request.param}" for number in range(len(batches))]
        for rows, name in zip(batches, names, strict=True):
            WRITERS[request.param](rows, name)
        return names

    return write


def rows_of(name="out.zarr"):
    """Without the counters that a TTree adds."""
    return [
        {key: value for key, value in row.items() if not key.startswith("n")}
        for row in awkzarr.from_zarr(name).to_list()
    ]


def test_columns_with_one_prefix_are_nested(cli, files):
    flat = [
        {"Mu_pt": [1.5, 2.5], "Mu_q": [1, -1], "MET_x": 1, "MET_y": 2, "run_id": 7},
        {"Mu_pt": [], "Mu_q": [], "MET_x": 3, "MET_y": 4, "run_id": 8},
    ]
    cli("convert", *files(flat), "out.zarr", "--nest", "-c", "M*,run_id")
    assert rows_of() == [
        {"Mu": [{"pt": 1.5, "q": 1}, {"pt": 2.5, "q": -1}], "MET": {"x": 1, "y": 2}, "run_id": 7},
        {"Mu": [], "MET": {"x": 3, "y": 4}, "run_id": 8},
    ]


def test_lists_that_differ_anywhere_stay_apart(cli, files):
    same = {"J_a": [1], "J_b": [2], "J_c": [3]}
    names = files([same, same], [same, same | {"J_a": [4, 5]}])
    result = cli.run("convert", *names, "out.zarr", "--nest", "-c", "J*")
    assert '--nest leaves "J_a" as they are' in result.err
    assert rows_of()[2:] == [
        {"J_a": [1], "J": [{"b": 2, "c": 3}]},
        {"J_a": [4, 5], "J": [{"b": 2, "c": 3}]},
    ]


def test_nesting_spares_a_taken_name_and_keeps_fill_values_and_none(cli):
    rows = [{"a": 1, "a_x": 2, "a_y": 3, "b_x": [1], "b_y": [2]}]
    rows.append(rows[0] | {"b_x": None, "b_y": None})
    awkzarr.to_zarr(rows, "in.zarr", fill_value={"b_x": -1})
    cli("convert", "in.zarr", "out.zarr", "--nest")
    ds = awkzarr.open("out.zarr")
    assert (ds.fields, dict(ds.fill_values)) == (["a", "a_x", "a_y", "b"], {("b", "x"): -1})
    assert ds["b"].read().to_list() == [[{"x": 1, "y": 2}], None]


OLD = [{"id": 1, "Mu_pt": [1.5, 2.5]}]
NEW = [{"id": 2, "HLT_a": True, "HLT_b": True, "Mu_pt": [3.5], "Mu_id": [4], "w": [0.5]}]
RULES = ("--missing", "HLT_*=false", "--missing", "Mu_id=-1", "--missing", "w=[]")
FILLED = OLD[0] | {"HLT_a": False, "HLT_b": False, "Mu_id": [-1, -1], "w": []}


@pytest.mark.parametrize("output", ["out.zarr", "out.parquet"])
def test_a_column_that_an_input_lacks_gets_a_value(cli, files, output):
    cli("convert", *files(OLD, NEW), output, *RULES, "-c", "id,HLT*,Mu*,w")
    cli("convert", output, "back.zarr")
    assert rows_of("back.zarr") == [FILLED, NEW[0]]


def test_filled_columns_are_filtered_by_and_nested(cli, files):
    flags = ("--where", "not HLT_a", "--nest", "-c", "Mu*")
    cli("convert", *files(OLD, NEW), "out.zarr", *RULES, *flags)
    assert rows_of() == [{"Mu": [{"pt": 1.5, "id": -1}, {"pt": 2.5, "id": -1}]}]


@pytest.mark.parametrize("later", [OLD, [{"id": 1}]])
def test_a_nested_dataset_tells_what_is_missing_by_the_flat_names(cli, files, later):
    first, second = files(NEW, later)
    cli("convert", first, "out.zarr", "--nest", "-c", "id,HLT*,Mu*,w")
    rules = RULES if later is OLD else (*RULES, "--missing", "Mu_*=[]")
    cli("convert", second, "out.zarr", "--nest", "--append", *rules, "-c", "id,HLT*,Mu*,w")
    muons = [{"pt": pt, "id": -1} for pt in later[0].get("Mu_pt", [])]
    assert rows_of()[1] == {"id": 1, "HLT": {"a": False, "b": False}, "Mu": muons, "w": []}


def test_an_append_nests_as_the_dataset_is_nested(cli):
    awkzarr.to_zarr([{"J.a": [1, 2], "J.b": [3], "J.c": [4]}], "a.zarr")
    awkzarr.to_zarr([{"J.a": [5], "J.b": [6]}], "b.zarr")
    cli.run("convert", "a.zarr", "out.zarr", "--nest")
    cli("convert", "b.zarr", "out.zarr", "--nest", "--append", "--missing", "J.c=0")
    cli("convert", "b.zarr", "out.zarr", "--nest", "--append", "--evolve")
    assert rows_of()[1:] == [{"J.a": [5], "J": [{"b": 6, "c": c}]} for c in (0, None)]


def test_the_titles_of_fields_inside_an_rntuples_fields_are_kept(cli):
    pt = ak.with_parameter([1.5, 2.5], "__doc__", "momentum")
    records = ak.zip({"pt": pt, "track": ak.zip({"pt": pt})})
    with uproot.recreate("in.root") as file:
        file.mkrntuple("Events", ak.Array({"met": records, "jets": ak.unflatten(records, [2, 0])}))
    cli("convert", "in.root", "out.zarr")
    rows = awkzarr.from_zarr("out.zarr")
    for found in (rows.met, ak.flatten(rows.jets)):
        assert ak.parameters(found.pt) == ak.parameters(found.track.pt) == {"__doc__": "momentum"}


def test_the_dataset_that_is_appended_to_tells_what_is_missing(cli):
    jets = ak.unflatten(ak.zip({"pt": [1.5], "tag": np.ones(1, "i1"), "kind": ["b"]}), [1])
    awkzarr.to_zarr({"jets": jets, "x": [1]}, "out.zarr")
    awkzarr.to_zarr([{"jets": [{"pt": 2.5}, {"pt": 3.5}]}], "in.zarr")
    rules = ("--missing", "jets.tag=-1", "--missing", "jets.kind=007", "--missing", "x=null")
    cli("convert", "in.zarr", "out.zarr", "--append", *rules)
    ds = awkzarr.open("out.zarr")
    assert str(ds.type) == "2 * {jets: var * {pt: float64, tag: int8, kind: string}, x: ?int64}"
    assert ds[1, "jets", 1].to_list() == {"pt": 3.5, "tag": -1, "kind": "007"}


@pytest.mark.parametrize(
    ("rule", "status", "words"),
    [
        ("HLT_a", 2, "takes PATTERN=VALUE"),
        ("HLT_a=maybe", 2, '"maybe" does not fit "HLT_a"'),
        ("Mu_id=0.5", 2, 'does not fit "Mu_id"'),
        ("w=1", 2, 'does not fit "w"'),
        ("HLT_c=0", 1, 'no column "HLT_c"'),
    ],
)
def test_a_rule_that_cannot_apply_is_refused(cli, rule, status, words):
    awkzarr.to_zarr(OLD, "a.zarr"), awkzarr.to_zarr(NEW, "b.zarr")
    assert words in cli.fails("convert", "a.zarr", "b.zarr", "o", "--missing", rule, status=status)
    assert not Path("o").exists()


def test_with_evolve_an_input_may_lack_a_chosen_column(cli, files):
    names = files([{"a": 1, "c": 0}], [{"a": 2, "b": 3, "c": 0}], [{"c": 0}])
    assert 'no column "b"' in cli.fails("convert", *names, "out.zarr", "-c", "a,b")
    assert 'no column "d"' in cli.fails("convert", *names, "out.zarr", "-c", "a,d", "--evolve")
    cli("convert", *names, "out.zarr", "-c", "a,b", "--evolve")
    assert rows_of() == [{"a": 1, "b": None}, {"a": 2, "b": 3}, {"a": None, "b": None}]
