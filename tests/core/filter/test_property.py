"""A filter keeps the rows that the oracle keeps, whether or not statistics let it skip some.

AWKZARR_FILTERS sets the number of filters, and AWKZARR_FIRST_SEED which datasets they run on.
"""

import os
import random
import shutil
from collections import Counter

import pytest

import awkzarr
from awkzarr._core.filter import skipping as by_statistics
from awkzarr._core.read import selecting
from tests.core.filter import generating
from tests.core.filter.oracle import FAULTS, Oracle, Refused
from tests.support.stores import document, part_folders, pieces

FILTERS = int(os.environ.get("AWKZARR_FILTERS", "240"))
FIRST_SEED = int(os.environ.get("AWKZARR_FIRST_SEED", "0"))
#: Writing a dataset is slow, so each serves for many filters.
PER_DATASET = min(50, max(FILTERS // 12, 1))

pytestmark = pytest.mark.filterwarnings("error")


def _has_blocks(store):
    pages = (page for part in part_folders(store) for page in pieces(document(part))["statistics"])
    return any(any(page["blocks"]) for page in pages)


def _kept(ds, text, rows, selects):
    try:
        if selects:
            return ds.select(rows=rows).select(where=text).read(columns="id").id.to_list()
        return ds.read(columns="id", rows=rows, where=text).id.to_list()
    except awkzarr.FilterError as error:
        return error


def _check(ds, oracle, text, chance, monkeypatch):
    """Returns what happened, for the counts that show whether the test is a hard one."""
    rows = chance.choices(range(len(ds)), k=30) if chance.random() < 0.2 else None
    selects, events = chance.random() < 0.15, set()
    numbers = range(len(ds)) if rows is None else rows
    try:
        expected = oracle.kept(text, numbers)
    except Refused:
        assert isinstance(_kept(ds, text, rows, selects), awkzarr.FilterError)
        return {"refused"}
    possible = selecting.possible

    def watched(view, rows, search):
        left = possible(view, rows, search)
        if left.count < rows.count:
            events.add("skipped")
        return left

    def watched_parts(*arguments, possible_parts=by_statistics.possible_parts):
        left = possible_parts(*arguments)
        if 0 < left.sum() < len(left):
            events.add("some parts")
        return left

    for name, skipping in ("off", lambda view, rows, search: rows), ("on", watched):
        with monkeypatch.context() as patch:
            patch.setattr(selecting, "possible", skipping)
            patch.setattr(by_statistics, "possible_parts", watched_parts)
            found = _kept(ds, text, rows, selects)
        # Another condition, or the statistics, may rule out the rows that have no exact result.
        if FAULTS and isinstance(found, awkzarr.FilterError) and "fails here" in str(found):
            events.add("inexact")
        else:
            assert found == expected, f"skipping is {name}"
    return events | ({"some rows"} if 0 < len(expected) < len(numbers) else set())


def _run(store, monkeypatch, *, many_parts):
    counts = Counter()
    for seed in range(FIRST_SEED, FIRST_SEED + FILTERS // PER_DATASET):
        chance = random.Random(seed)
        ds = generating.dataset(chance, store, many_parts=many_parts)
        ds.verify()
        oracle, has_blocks = Oracle(ds.read()), _has_blocks(store)
        filters = generating.Filters(chance, oracle)
        for _ in range(PER_DATASET):
            text = filters.draw()
            try:
                counts.update(_check(ds, oracle, text, chance, monkeypatch))
            except Exception as error:
                error.add_note(f"seed {seed}: {text}\n{ds.type}")
                raise
            counts.update(filters=1, blocks=has_blocks)
        shutil.rmtree(store)
    print(dict(counts))
    assert counts["skipped"] > 0.2 * counts["filters"]
    assert counts["some rows"] > 0.4 * counts["filters"]
    assert counts["inexact"] < 0.1 * counts["filters"]
    assert counts["refused"] < 0.05 * counts["filters"]
    return counts


def test_filters_agree_with_the_oracle(store, monkeypatch):
    counts = _run(store, monkeypatch, many_parts=False)
    assert counts["blocks"] > 0.6 * counts["filters"]


def test_filters_on_many_parts_agree_with_the_oracle(store, monkeypatch):
    counts = _run(store, monkeypatch, many_parts=True)
    assert counts["some parts"] > 0.2 * counts["filters"]
