"""Whatever an input holds and the output does not get is named, once."""

import json
import shutil
import struct
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
import zarr

import awkzarr
from tests.support.zarr2_stores import SIGNAL, ZARR2


def left_behind(cli, *args):
    """The lines that name something."""
    return [line for line in cli("convert", *args).splitlines() if "not copied" in line]


def write_root(name, *, entries=7):
    with uproot.recreate(name, compression=None) as file:
        file.mktree("Events", {"x": "i4"}).extend({"x": np.arange(entries, dtype="i4")})
        file.mktree("Runs", {"run": "i4"}).extend({"run": np.ones(1, "i4")})
        file["plots/pt"] = np.histogram([1.0])
        file["tag"] = "v9"


def test_the_rest_of_root_files_is_named_once_for_all_inputs(cli):
    names = [f"{n}.root" for n in range(3)]
    for name in names:
        write_root(name)
    assert left_behind(cli, *names, "out.zarr", "--path", "Events") == [
        'Histograms not copied from 0.root and 2 other inputs: "plots/pt".',
        'Other objects not copied from 0.root and 2 other inputs: "tag".',
        'Trees not copied from 0.root and 2 other inputs: "Runs".',
    ]
    both = left_behind(cli, "0.root:Events", "0.root:Runs", "both.zarr", "--evolve")
    assert both == [
        'Histograms not copied from 0.root: "plots/pt".',
        'Other objects not copied from 0.root: "tag".',
    ]


def test_many_names_are_counted(cli):
    with uproot.recreate("in.root") as file:
        for _ in range(2):
            file.mktree("t", {"x": "i4"}, title="Run 3")
        for n in range(40):
            file[f"note{n}"] = "text"
    cycles, notes, title = left_behind(cli, "in.root", "out.zarr")
    assert (cycles[-6:], notes[-16:], title[-8:]) == ('"t;1".', "... (40 in all).", '"Run 3".')


def with_entries(old, new):
    """A tree's `fEntries` comes before that of its branches."""
    data = Path("in.root").read_bytes()
    with uproot.open("in.root") as file:
        start = file.key("Events").data_cursor.index
    at = data.index(struct.pack(">q", old), start)
    Path("in.root").write_bytes(data[:at] + struct.pack(">q", new) + data[at + 8 :])


def test_a_branch_that_is_longer_than_its_tree_is_named(cli):
    write_root("in.root", entries=77)
    with_entries(77, 5)
    lines = left_behind(cli, "in.root:Events", "out.zarr")
    assert "Branches' entries past the tree's end not copied from in.root: \"x\"." in lines
    assert awkzarr.from_zarr("out.zarr").x.to_list() == [0, 1, 2, 3, 4]


def test_a_branch_that_is_shorter_than_its_tree_is_refused(cli):
    write_root("in.root", entries=77)
    with_entries(77, 78)
    assert '"x"' in cli.fails("convert", "in.root:Events", "out.zarr")


def test_tags_and_history_are_named(cli):
    awkzarr.to_zarr([1], "in.zarr")
    assert left_behind(cli, "in.zarr", "first.zarr") == []
    awkzarr.to_zarr([2], "in.zarr", mode="a")
    awkzarr.tag("in.zarr", "paper")
    for flags in ([], ["--at", "0"]):
        assert left_behind(cli, "in.zarr", "out.zarr", "--overwrite", *flags) == [
            "History and other versions not copied from in.zarr.",
            'Tags not copied from in.zarr: "paper".',
        ]


def test_what_other_tools_put_in_a_dataset_is_named(cli):
    awkzarr.to_zarr([1], "in.zarr")
    group = zarr.open_group("in.zarr")
    group.attrs["license"] = "CC0"
    group.create_array("weights", data=np.ones(1))
    assert left_behind(cli, "in.zarr", "out.zarr") == [
        'Groups and arrays not copied from in.zarr: "weights".',
        'Zarr attributes not copied from in.zarr: "license".',
    ]


@pytest.mark.parametrize("how", ["path", "folder", "zip"])
def test_the_axes_and_metadata_of_a_hyperspy_signal_are_named(cli, how):
    source = [ZARR2 / "peaks.zspy", "out.zarr", "--path", f"{SIGNAL}/data"]
    if how == "folder":
        source = [source[0] / SIGNAL / "data", "out.zarr"]
    elif how == "zip":
        source[0] = shutil.make_archive("peaks", "zip", source[0])
    text = "\n".join(left_behind(cli, *source))
    assert all(f'{name}"' in text for name in ("axis-0", "axis-1", "metadata"))
    assert "Axes not copied" in text
    assert "ragged_shapes" not in text


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_the_rest_of_a_zarr_hierarchy_is_named(cli, zarr_format):
    root = zarr.open_group("in.zarr", zarr_format=zarr_format, attributes={"lab": "a"})
    root.create_array("X", data=np.ones(2))
    root.create_group("obsm").create_array("umap", data=np.ones(2))
    form, length, buffers = ak.to_buffers(ak.Array([[1], []]))
    group = root.create_group("obsm/airr", attributes={"form": form.to_json(), "length": length})
    for name, values in buffers.items():
        group.create_array(name, data=values)
    attrs, others = left_behind(cli, "in.zarr", "out.zarr", "--path", "obsm/airr")
    assert attrs.endswith(': "/".')
    assert others.endswith(': "X", "obsm/umap".')
    assert left_behind(cli, "in.zarr/obsm/airr", "other.zarr") == [attrs, others]


@pytest.mark.parametrize("output", ["out.jsonl", "out.root", "out.parquet", "out.zarr"])
def test_parameters_and_fill_values_that_a_format_lacks_are_named(cli, output):
    rows = ak.Array({"x": ak.with_parameter([1.5], "awkzarr.units", "m")})
    awkzarr.to_zarr(rows, "in.zarr", fill_value={"x": -1.0})
    expected = [
        'Fill values of columns not copied from in.zarr: "x".',
        'Parameters of columns not copied from in.zarr: "awkzarr.units".',
    ]
    count = {"out.zarr": 0, "out.parquet": 1}.get(output, 2)
    assert left_behind(cli, "in.zarr", output) == expected[:count]


@pytest.mark.parametrize("output", ["out.jsonl", "out.root"])
def test_the_attrs_of_a_later_input_are_named(cli, output):
    awkzarr.to_zarr([{"x": 1}], "a.zarr")
    awkzarr.to_zarr(ak.Array([{"x": 2}], attrs={"lumi": 3}), "b.zarr")
    assert '"lumi"' in cli.run("convert", "a.zarr", "b.zarr", output).err


def test_hidden_parquet_files_and_other_libraries_notes_are_named(cli, monkeypatch):
    table = pa.table({"x": [1]}, metadata={"parquet.avro.schema": "{}"})
    for name in ("year=1/a.parquet", "year=1/b.parquet", "_temporary/c.parquet", "_d.parquet"):
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, Path("data", name))
    Path("data/_SUCCESS").touch()
    assert left_behind(cli, "data", "out.zarr") == [
        'Hidden files and folders not copied from data: "data/_d.parquet", "data/_temporary".',
        'Other libraries\' notes not copied from data: "parquet.avro.schema".',
    ]
    monkeypatch.chdir("data/year=1")
    assert 'columns "year" are left out' in cli.run("convert", ".", "../../part.zarr").err


@pytest.mark.parametrize(
    ("text", "is_named"),
    [
        ("3.14159265358979323846", True),
        ("12345678901234567.89", True),
        ("9007199254740993.0", True),
        ("0.1000000000000000055511", False),
        ("-0.012345678901234568", False),
        ("0.10000000000000000000000", False),
        ("1.2345678901234567e+30", False),
    ],
)
def test_digits_that_float64_lacks_are_named(cli, text, is_named):
    Path("in.json").write_text(f"[{text}]")
    expected = [f'Digits beyond float64 not copied from in.json: "{text}".']
    assert left_behind(cli, "in.json", "out.zarr") == expected * is_named
    assert awkzarr.from_zarr("out.zarr").to_list() == [json.loads(text)]
