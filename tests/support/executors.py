"""Executors, datasets and functions for the tests of `executor=`. Workers import this module."""

import os
import pickle
import shutil
import time
from concurrent.futures import Executor, Future
from pathlib import Path

import awkward as ak
import numpy as np

import awkzarr
from tests.support import exact, stores


class Pickling(Executor):
    """Runs each call at once, `times` times, and copies it and its result as a process would."""

    def __init__(self, times=1, after=lambda: None):
        self.times, self.after, self.sent, self.received = times, after, [], []

    def submit(self, call, /):
        future = Future()
        try:
            self.sent.append(pickle.dumps(call))
            copy = pickle.loads(self.sent[-1])
            self.received.append(pickle.dumps([copy() for _ in range(self.times)][-1]))
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(pickle.loads(self.received[-1]))
        self.after()
        return future


def events(first, last):
    rows = ak.Array(
        [
            {"n": n, "tag": f"t{n % 7}", "hits": [{"x": n + j / 4} for j in range(n % 3)]}
            for n in range(first, last)
        ]
    )
    return ak.with_field(rows, ak.str.to_categorical(rows.tag), "tag")


def in_parts(store, ends=(13, 20, 21, 50, 64)):
    for first, last in zip((0, *ends), ends, strict=False):
        awkzarr.to_zarr(events(first, last), store, mode="a")
    return store


def edited(store):
    """Parts with an index, deleted rows, a part with no row left, and both kinds of patch."""
    awkzarr.create_index(in_parts(store), "n")
    awkzarr.delete_rows(store, where="n == 20 or n % 9 == 4")
    awkzarr.update_rows(store, events(100, 103), rows=[2, 30, 50])
    awkzarr.update_rows(store, {"hits.x": awkzarr.expr("hits.x * 2")}, where="n % 10 == 1")
    awkzarr.update_rows(store, {"tag": "new"}, where="n % 11 == 0")
    return store


def from_the_batchs_first(rows):
    """Depends on where the batches are cut."""
    return rows.n - rows.n[0]


def of_changing_type(rows):
    first = rows.n[0]
    return rows.n if first < 20 else rows.n / 2 if first < 45 else [None] * len(rows)


def number_or_text(rows):
    return rows.n if rows.n[0] < 30 else [str(n) for n in rows.n]


def categories(rows):
    return ak.str.to_categorical(ak.Array([f"c{n // 4}" for n in rows.n]))


def masked(rows):
    return np.ma.masked_array(ak.to_numpy(rows.n), ak.to_numpy(rows.n % 2), fill_value=rows.n[0])


def inside_lists(rows):
    return rows.hits.x + rows.n


def every_kind_of_field(length):
    return {
        "batched": from_the_batchs_first,
        "widened": of_changing_type,
        "either": number_or_text,
        "kind": categories,
        "masked": masked,
        "hits.y": inside_lists,
        "hits.z": "hits.x * 2",
        "wide": "n + n",
        "array": ak.Array([[k] * (k % 2) for k in range(length)]),
        "record": ak.Array({"a": np.arange(length)}),
        "record.b": "n / 2",
        "hits.one": np.int8(1),
    }


def fail_at_50(rows):
    if ak.any(rows.n == 50):
        raise ZeroDivisionError("row 50")
    return rows.n


def stall_once(marker):
    """The first process to get here writes its id to a file, and waits to be killed."""
    try:
        Path(f"{marker}.taken").touch(exist_ok=False)
    except FileExistsError:
        return
    Path(f"{marker}.new").write_text(str(os.getpid()))
    os.rename(f"{marker}.new", marker)
    time.sleep(120)


def twin(store):
    return shutil.copytree(store, store.with_name(f"twin-{store.name}"))


def assert_same(store, other):
    """The same rows, bit for bit, in the same form and the same parts, after as many commits."""
    ours, theirs = awkzarr.open(store), awkzarr.open(other)
    assert exact.form(ours.read()) == exact.form(theirs.read())
    assert exact.bits(ours.read()) == exact.bits(theirs.read())
    assert (ours.version, ours.indexes) == (theirs.version, theirs.indexes)
    one, two = stores.document(store), stores.document(other)
    assert [part[1] for part in one["parts"]] == [part[1] for part in two["parts"]]
    assert one["fill_values"] == two["fill_values"]
    ours.verify()


def part_names(store):
    return {path.name for path in Path(store, "parts").iterdir() if path.is_dir()}
