"""Real files that are bundled, edited and tagged, and then filtered and sent to other tools."""

import json

import awkward as ak
import numpy as np
import pytest

import awkzarr

NANOAOD = "root/nanoAOD_2015_CMS_Open_Data_ttbar.root"
CUT = "any(Muon.pt > 20 and abs(Muon.eta) < 2.4) or missing > 80"


@pytest.fixture
def events(cli, corpus):
    """The version "paper" of a bundled dataset that has since moved on, and its rows that pass."""
    uproot = pytest.importorskip("uproot")
    cli("convert", corpus / NANOAOD, "events.zarr", "--nest", "--bundle")
    with uproot.open(corpus / NANOAOD) as file:
        raw = file["Events"].arrays(["event", "MET_pt", "Muon_pt", "Muon_eta"]).to_list()

    awkzarr.delete_rows("events.zarr", where="event % 5 == 0")
    rows = [row for row in raw if row["event"] % 5]
    awkzarr.add_fields("events.zarr", {"missing": "MET.pt"})
    awkzarr.update_rows("events.zarr", {"missing": np.float32([500, 0])}, rows=[7, 2])
    rows[7]["MET_pt"], rows[2]["MET_pt"] = 500.0, 0.0
    awkzarr.tag("events.zarr", "paper")

    awkzarr.drop_fields(awkzarr.delete_rows("events.zarr", where=CUT), "Muon.eta")
    awkzarr.vacuum(awkzarr.compact("events.zarr"), older_than=0)

    def passes(row):
        muons = zip(row["Muon_pt"], row["Muon_eta"], strict=True)
        return any(pt > 20 and abs(eta) < 2.4 for pt, eta in muons) or row["MET_pt"] > 80

    expected = [(row["event"], row["MET_pt"], row["Muon_pt"]) for row in rows if passes(row)]
    assert 20 < len(expected) < len(rows) - 20
    assert len(awkzarr.open("events.zarr")) == len(rows) - len(expected)
    return awkzarr.open("events.zarr", version="paper"), expected


def as_tuples(array):
    return [
        (row["event"], row["missing"], [one["pt"] for one in row["Muon"]]) for row in array.tolist()
    ]


def test_a_filter_on_an_earlier_version(events, cli):
    paper, expected = events
    assert as_tuples(paper.read(columns=["event", "missing", "Muon.pt"], where=CUT)) == expected
    cli("convert", "events.zarr", "skim.parquet", "--at", "paper", "--where", CUT)
    assert as_tuples(ak.from_parquet("skim.parquet")[["event", "missing", "Muon"]]) == expected


@pytest.mark.heavy
def test_it_goes_to_duckdb(events):
    import duckdb

    paper, expected = events
    with duckdb.connect() as connection:
        connection.register("chosen", paper.select(where=CUT))
        query = "select event, missing, [one.pt for one in Muon] from chosen"
        assert connection.sql(query).fetchall() == expected


@pytest.mark.heavy
def test_it_goes_through_dask_in_other_processes(events):
    import dask

    import awkzarr.dask

    paper, expected = events
    pieces = awkzarr.dask.to_delayed(
        paper, columns=["event", "missing", "Muon.pt"], where=CUT, rows_per_partition=50
    )
    with dask.config.set(scheduler="processes", num_workers=2):
        copy = awkzarr.dask.to_zarr(pieces, "copy.zarr", bundle=True)
    assert as_tuples(copy.read()) == expected


def test_corrected_earthquakes_go_to_pandas_and_are_restored(cli, corpus):
    pytest.importorskip("pandas")
    source = corpus / "json/earthquakes.json"
    quakes = json.loads(source.read_text(encoding="utf-8"))["features"]
    cli("convert", source, "quakes.zarr", "--bundle")
    first = awkzarr.open("quakes.zarr")

    awkzarr.rename_fields("quakes.zarr", {"properties": "p"})
    edited = awkzarr.delete_rows("quakes.zarr", where="p.type != 'earthquake' or p.mag is None")
    frame = edited.select(columns="id", where="p.mag >= 4.5").to_pandas()
    strong = [one for one in quakes if (one["properties"]["mag"] or 0) >= 4.5]
    assert strong
    assert list(frame.id) == [
        one["id"] for one in strong if one["properties"]["type"] == "earthquake"
    ]

    assert len(edited) < len(quakes)
    restored = awkzarr.restore("quakes.zarr", first.version)
    assert restored["id"].read().to_list() == [one["id"] for one in quakes]
