import json
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot

import awkzarr


@pytest.fixture
def convert(cli, corpus):
    def convert(name, *flags):
        cli("convert", corpus / name, "out.zarr", "--overwrite", *flags)
        assert "no damage" in cli("verify", "out.zarr")
        return awkzarr.from_zarr("out.zarr")

    return convert


def names(corpus, folder):
    found = [path.relative_to(corpus) for path in sorted((corpus / folder).iterdir())]
    assert found
    return found


def test_root_files_equal_what_uproot_reads(corpus, convert):
    for name in names(corpus, "root"):
        with uproot.open(corpus / name) as file:
            [tree] = file.values()
            expected = tree.arrays()
        array = convert(name)
        assert (array.fields, array.type) == (expected.fields, expected.type)
        # As text, NaN equals itself.
        assert repr(array.to_list()) == repr(expected.to_list())


def test_branches_that_share_a_name_are_both_kept(cli, corpus):
    result = cli.run("convert", corpus / "root-odd/uproot-issue513.root", "out.zarr")
    assert "share a name" in result.err
    array = awkzarr.from_zarr("out.zarr")
    assert array["Particle_size"][:3].to_list() == [2519, 2580, 1992]
    assert array["Particle_size#2"][:3].to_list() == [201, 125, 111]
    assert ak.num(array["Particle.PT#2"])[:3].to_list() == [201, 125, 111]
    for name in (name for name in array.fields if ".fBits" in name):
        assert ak.all(ak.num(array[name]) == ak.num(array[name.replace("fBits", "fUniqueID")]))
    assert ak.all(array["Particle.fBits"] & 16)


def test_a_tree_whose_sizes_are_floats(corpus, convert):
    with uproot.open(corpus / "root-odd/uproot-issue-250.root") as file:
        expected = file["B4"].arrays()
    assert convert("root-odd/uproot-issue-250.root").to_list() == expected.to_list()


def test_a_nanoaod_is_nested_with_its_titles_and_goes_back_to_root(cli, corpus, convert):
    name = "root/nanoAOD_2015_CMS_Open_Data_ttbar.root"
    events = convert(f"{name}:Events", "--nest", "-c", "*Muon*,MET_*,run")
    cli("convert", "out.zarr", "back.root")
    with uproot.open(corpus / name) as file, uproot.open("back.root") as back:
        tree = file["Events"]
        assert events.Muon.eta.to_list() == tree["Muon_eta"].array().to_list()
        assert events.MET.pt.to_list() == tree["MET_pt"].array().to_list()
        assert events.Muon.dxy.layout.content.parameter("__doc__") == tree["Muon_dxy"].title
        assert events.nMuon.layout.parameter("__doc__") == tree["nMuon"].title
        assert back["Events"].arrays().to_list() == events.to_list()


def with_pairs(value, kind):
    if value is None or not pa.types.is_map(kind):
        return value
    return [{"key": key, "value": with_pairs(item, kind.item_type)} for key, item in value]


def test_parquet_files_equal_what_pyarrow_reads_and_convert_back(cli, corpus, convert):
    for name in names(corpus, "parquet"):
        table = pq.read_table(corpus / name)
        expected = [
            {field.name: with_pairs(row[field.name], field.type) for field in table.schema}
            for row in table.to_pylist()
        ]
        assert convert(name).to_list() == expected
        cli("convert", "out.zarr", "back.parquet", "--overwrite")
        assert pq.read_table("back.parquet").to_pylist() == table.to_pylist()


def test_geojson_files_equal_what_json_reads_and_convert_back(cli, corpus, convert):
    for name in names(corpus, "json"):
        expected = json.loads((corpus / name).read_bytes())
        array = convert(name)
        assert {**array.attrs, "features": array.to_list()} == expected
        assert cli.run("convert", "out.zarr", "back.jsonl", "--overwrite").status == 0
        lines = Path("back.jsonl").read_bytes().splitlines()
        assert list(map(json.loads, lines)) == expected["features"]
        cli("convert", "out.zarr", "back.geojson", "--overwrite")
        assert json.loads(Path("back.geojson").read_bytes()) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("plain", [[4, 8, 15], [], [16], [23, 42], [7]]),
        ("big-endian", [[1, 258], [-3]]),
        ("fortran-grid", [[[0.5], [1.5, 1.5], []], [[3.5], [4.5, 4.5], [5.5]]]),
        ("half-written", [[1, 2], [3], None, None]),
    ],
)
def test_ragged_zarr_2_stores(convert, name, expected):
    assert convert(f"zarr2/{name}.zarr").to_list() == expected


def test_a_hyperspy_store(convert):
    cells = [np.arange(2 * n).reshape(n, 2).tolist() for n in range(6)]
    array = convert("zarr2/peaks.zspy", "--path", "Experiments/__unnamed__/data")
    assert array.to_list() == [cells[:3], cells[3:]]


def test_the_damaged_store_is_refused(cli, corpus):
    assert "wrong-count.zarr" in cli.fails("convert", corpus / "zarr2/wrong-count.zarr", "out.zarr")
    assert not Path("out.zarr").exists()
