from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import awkzarr

ROWS = [
    {"x": [1.5], "year": 9, "site": "007"},
    {"x": [], "year": 10, "site": "a/b=é"},
    {"x": [2.5], "year": 10, "site": None},
]


@pytest.fixture(autouse=True)
def _folder(cli):
    pq.write_to_dataset(pa.Table.from_pylist(ROWS), "data", partition_cols=["year", "site"])
    Path("data/_SUCCESS").touch()


def by_text(rows):
    return sorted(rows, key=str)


def test_the_folders_become_columns(cli):
    cli("convert", "data", "out.zarr")
    found = awkzarr.from_zarr("out.zarr")
    assert (by_text(found.to_list()), found.year.to_list()) == (by_text(ROWS), [9, 10, 10])
    cli("convert", "data", "out.parquet")
    assert pq.read_table("out.parquet").to_pylist() == found.to_list()


def test_they_can_be_chosen_and_filtered_by(cli):
    cli("convert", "data", "out.zarr", "-c", "site", "--where", "year < 10")
    assert awkzarr.from_zarr("out.zarr").to_list() == [{"site": "007"}]


def test_files_named_one_by_one_draw_a_warning(cli):
    result = cli.run("convert", *Path("data").rglob("*.parquet"), "out.zarr")
    assert result.status == 0
    assert 'the partition columns "site", "year" are left out' in result.err


def test_other_files_are_named_and_a_damaged_one_is_an_error(cli):
    Path("data/README.md").write_text("notes")
    assert 'not Parquet: "README.md"' in cli.run("convert", "data", "out.zarr").err
    Path("data/README.md").rename("data/cut.parquet")
    assert "cut.parquet: cannot read it" in cli.fails("convert", "data", "other.zarr")


def test_a_delta_table_is_refused(cli):
    Path("data/_delta_log").mkdir()
    assert "Delta table" in cli.fails("convert", "data", "out.zarr")
