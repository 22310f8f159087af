import json
from pathlib import Path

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
        assert str(array.type) == str(expected.type)
        # As text, NaN equals itself.
        assert repr(array.to_list()) == repr(expected.to_list())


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
        assert pq.read_table("back.parquet").to_pylist() == expected


def test_geojson_files_equal_what_json_reads_and_convert_back(cli, corpus, convert):
    for name in names(corpus, "json"):
        expected = json.loads((corpus / name).read_bytes())
        array = convert(name)
        assert {**array.attrs, "features": array.to_list()} == expected
        assert cli.run("convert", "out.zarr", "back.jsonl", "--overwrite").status == 0
        lines = Path("back.jsonl").read_bytes().splitlines()
        assert list(map(json.loads, lines)) == expected["features"]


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
