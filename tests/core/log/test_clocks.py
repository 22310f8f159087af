"""No clock, however wrong, costs a committed part or blocks writing."""

import sys
from contextlib import contextmanager
from datetime import datetime, timedelta

import awkward as ak
import pytest

import awkzarr
from tests.support.stores import forge

YEAR = timedelta(days=365)


@contextmanager
def clock(error):
    class Wrong(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + error

    with pytest.MonkeyPatch.context() as patch:
        for name, module in list(sys.modules.items()):
            if name.startswith("awkzarr.") and vars(module).get("datetime") is datetime:
                patch.setattr(module, "datetime", Wrong)
        yield


def assert_writable(store, rows):
    assert ak.to_zarr([8], store, mode="a").read().to_list() == [*rows, 8]
    awkzarr.commit(store, [awkzarr.write_part([9], store)], mode="a")
    assert awkzarr.compact(store).read().to_list() == [*rows, 8, 9]
    ak.to_zarr([7], store, mode="w")
    awkzarr.write_part([6], store)
    awkzarr.vacuum(store, older_than=0)
    assert len(list(store.glob("parts/*/zarr.json"))) == 1
    assert ak.from_zarr(store).to_list() == [7]


@pytest.mark.parametrize("vacuum_error", [YEAR, -YEAR, 7000 * YEAR, -100 * YEAR])
@pytest.mark.parametrize("writer_error", [timedelta(0), YEAR, -YEAR])
def test_writes_work_after_a_vacuum(vacuum_error, writer_error, store):
    with clock(writer_error):
        ak.to_zarr([1], store)
        awkzarr.write_part([2], store)
    with clock(vacuum_error):
        awkzarr.vacuum(store)
    with clock(writer_error):
        ak.to_zarr([3], store, mode="a")
    assert_writable(store, [1, 3])


def test_a_part_that_a_wrong_clock_had_removed_cannot_be_committed(store):
    ak.to_zarr([1], store)
    part = awkzarr.write_part([2], store)
    with clock(YEAR):
        assert awkzarr.vacuum(store).objects
    with pytest.raises(awkzarr.ConflictError):
        awkzarr.commit(store, [part], mode="a")
    assert_writable(store, [1])


def test_a_writer_that_has_no_part_yet_is_not_barred(store):
    ak.to_zarr([1], store)
    with awkzarr.Writer(store, mode="a") as writer:
        writer.write([2])
        with clock(YEAR):
            awkzarr.write_part([3], store)
            awkzarr.vacuum(store, older_than=0)
    assert ak.from_zarr(store).to_list() == [1, 2]


def test_a_horizon_that_is_already_in_the_future_blocks_nothing(store):
    ak.to_zarr([1], store)
    forge(store, lambda manifest: manifest.update(horizon="30000101T000000000000Z"))
    assert_writable(store, [1])


@pytest.mark.parametrize("older_than", [float("inf"), 1e30, 10**30, timedelta.max])
def test_an_endless_wait_spares_every_uncommitted_part(older_than, store):
    ak.to_zarr([1], store)
    with clock(-100 * YEAR):
        part = awkzarr.write_part([2], store)
    assert awkzarr.vacuum(store, older_than=older_than).spared == 1
    assert len(awkzarr.commit(store, [part], mode="a")) == 2
    with pytest.raises(ValueError, match="NaN"):
        awkzarr.vacuum(store, older_than=float("nan"))


@pytest.mark.parametrize("year", [1970, 2200])
def test_a_zip_file_is_written_in_any_year(year, tmp_path, monkeypatch):
    monkeypatch.setattr("time.localtime", lambda *_: (year, 1, 1, 0, 0, 0, 0, 1, 0))
    assert ak.to_zarr([1, 2], tmp_path / "data.zip").read().to_list() == [1, 2]
