"""Messages, what `history` says of each change, and versions by their time."""

import inspect
import time
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest

import awkzarr

ROWS = [{"id": n, "label": "x", "hits": [{"x": 1.5, "y": 2.5}]} for n in range(4)]


def _written(store, message):
    with awkzarr.Writer(store, mode="a", message=message) as writer:
        writer.write(ROWS)


def _repaired(store, message):
    awkzarr.to_zarr(ROWS, store, mode="a")
    (store / "commits" / "0" / "zarr.json").unlink()
    awkzarr.repair(store, apply=True, message=message)


def _converted(store, message):
    awkzarr.to_zarr(ROWS, other := store.with_name("other.zarr"))
    awkzarr.convert(other, store, append=True, message=message)


CHANGES = {
    "to_zarr": lambda s, m: awkzarr.to_zarr(ROWS, s, mode="w", message=m),
    "Writer": _written,
    "commit": lambda s, m: awkzarr.commit(s, [awkzarr.write_part(ROWS, s)], mode="a", message=m),
    "delete_rows": lambda s, m: awkzarr.delete_rows(s, where="id > 9", message=m),
    "update_rows": lambda s, m: awkzarr.update_rows(s, ROWS, on="id", message=m),
    "append_grouped": lambda s, m: awkzarr.append_grouped(
        s, {"id": [1], "x": [0.5], "y": [0.5]}, by="id", into="hits", message=m
    ),
    "convert": _converted,
    "add_fields": lambda s, m: awkzarr.add_fields(s, {"n": 1}, message=m),
    "drop_fields": lambda s, m: awkzarr.drop_fields(s, "label", message=m),
    "rename_fields": lambda s, m: awkzarr.rename_fields(s, {"id": "key"}, message=m),
    "create_index": lambda s, m: awkzarr.create_index(s, "id", message=m),
    "drop_index": lambda s, m: awkzarr.drop_index(awkzarr.create_index(s, "id"), "id", message=m),
    "update_attrs": lambda s, m: awkzarr.update_attrs(s, {"a": 1}, message=m),
    "restore": lambda s, m: awkzarr.restore(s, 0, message=m),
    "tag": lambda s, m: awkzarr.tag(s, "paper", message=m),
    "untag": lambda s, m: awkzarr.untag(awkzarr.tag(s, "paper"), "paper", message=m),
    "open_cells": lambda s, m: awkzarr.open_cells(s, "w", shape=2, dtype="f4", message=m),
    "compact": lambda s, m: awkzarr.compact(s, message=m),
    "vacuum": lambda s, m: awkzarr.vacuum(s, message=m),
    "purge": lambda s, m: awkzarr.purge(s, message=m),
    "repair": _repaired,
}


@pytest.fixture
def store(tmp_path):
    awkzarr.to_zarr(ROWS, path := tmp_path / "a.zarr")
    return path


def test_those_are_all_the_calls_that_take_a_message():
    calls = {name: getattr(awkzarr, name) for name in awkzarr.__all__}
    calls = {name: one for name, one in calls.items() if inspect.isfunction(one)}
    found = {name for name, one in calls.items() if "message" in inspect.signature(one).parameters}
    assert found | {"Writer"} == set(CHANGES)


@pytest.mark.parametrize("name", CHANGES)
def test_the_history_has_the_message_of_each_change(store, name):
    CHANGES[name](store, "naïve ✓\nfix")
    assert awkzarr.history(store)[-1].message == "naïve ✓\nfix"


@pytest.mark.parametrize("name", [name for name in CHANGES if name != "repair"])
@pytest.mark.parametrize("message", [7, "x" * 10_001], ids=["int", "long"])
def test_a_bad_message_is_refused_before_the_change(store, name, message):
    with pytest.raises((TypeError, ValueError), match="message"):
        CHANGES[name](store, message)
    assert {one.action for one in awkzarr.history(store)} <= {"create", "create index", "tag"}


def test_a_message_stays_text(store):
    awkzarr.update_attrs(store, {"a": 1}, message="<b>\x1b[2J\nnext \udcff")
    history = awkzarr.history(store)
    assert len(repr(history).splitlines()) == 3
    assert "\x1b" not in repr(history)
    assert "&lt;b&gt;" in history._repr_html_()


def test_the_history_counts_rows_and_names_fields(store):
    awkzarr.to_zarr([ROWS[0] | {"id": 4}], store, mode="a")
    awkzarr.update_rows(store, {"id": [1, 0], "hits.x": [[0.5], [0.25]]}, on="id")
    awkzarr.update_rows(store, {"label": "y"}, rows=[0])
    awkzarr.delete_rows(store, rows=[0, 2, 3])
    new = [{"id": n, "label": "z"} for n in (7, 1, 8)]
    awkzarr.update_rows(store, new, on="id", unmatched="append", evolve=True)
    awkzarr.add_fields(store, {"hits.z": "hits.x", "n": 1})
    awkzarr.rename_fields(store, {"n": "m"})
    awkzarr.drop_fields(store, "hits.y")
    awkzarr.compact(store)
    awkzarr.create_index(store, "id")
    awkzarr.restore(store, 1)
    awkzarr.to_zarr([1], store, mode="w")
    assert [(v.rows, v.added, v.changed, v.deleted, v.fields) for v in awkzarr.history(store)] == [
        (4, 4, 0, 0, ()),
        (5, 1, 0, 0, ()),
        (5, 0, 2, 0, ("hits.x",)),
        (5, 0, 1, 0, ("label",)),
        (2, 0, 0, 3, ()),
        (4, 2, 1, 0, ("label",)),
        (4, 0, 0, 0, ("hits.z", "n")),
        (4, 0, 0, 0, ("n",)),
        (4, 0, 0, 0, ("hits.y",)),
        (4, 0, 0, 0, ()),
        (4, 0, 0, 0, ("id",)),
        (5, None, None, None, ()),
        (1, 1, 0, 5, ()),
    ]


def test_a_time_gives_the_version_that_was_the_latest_then(store):
    awkzarr.delete_rows(store, rows=[0])
    awkzarr.delete_rows(store, rows=[0])
    first, second, third = (one.time for one in awkzarr.history(store))
    tick, tokyo = timedelta(microseconds=1), timezone(timedelta(hours=9))
    times = first, second - tick, second.astimezone(tokyo), pd.Timestamp(third), datetime.now(UTC)
    assert [awkzarr.open(store, version=one).version for one in times] == [0, 0, 1, 2, 2]
    assert awkzarr.open(store, version=pd.Timestamp("2200")).version == 2
    for early in first - tick, datetime.min:
        with pytest.raises(IndexError, match="no version"):
            awkzarr.open(store, version=early)
    with pytest.raises(KeyError, match="pass a datetime"):
        awkzarr.open(store, version=third.isoformat())
    assert len(awkzarr.restore(store, third - tick)) == 3


def test_a_time_without_a_zone_is_refused_where_the_zone_matters(store, monkeypatch):
    now = datetime.now(UTC).replace(tzinfo=None)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        try:
            assert awkzarr.open(store, version=now + timedelta(days=1)).version == 0
            with pytest.raises(ValueError, match="has no zone"):
                awkzarr.open(store, version=now)
        finally:
            patch.undo()
            time.tzset()


def test_latest_keeps_the_columns_and_refuses_a_choice_of_rows(store):
    ds = awkzarr.open(store)
    awkzarr.update_rows(store, {"id": np.arange(4) * 2}, rows=slice(None))
    assert ds["id"].read().to_list() == [0, 1, 2, 3]
    assert ds["id"].latest().read().to_list() == [0, 2, 4, 6]
    assert awkzarr.open(store, version=0)[["id", "label"]].latest().fields == ["id", "label"]
    with pytest.raises(awkzarr.AwkzarrError, match="selection"):
        ds.select(rows=[1]).latest()
