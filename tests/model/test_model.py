"""Any sequence of changes agrees with a list of rows.

AWKZARR_SEQUENCES sets the number of sequences, and AWKZARR_FIRST_SEED which ones they are.
"""

import os
from collections import Counter

import pytest
from hypothesis import seed, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.model.editing import EditedDatasets
from tests.model.freeing import DAMAGES, RECORDS, FreedDatasets
from tests.model.keyed import KeyedDatasets
from tests.model.machine import Datasets
from tests.support import small_indexes

SEQUENCES = int(os.environ.get("AWKZARR_SEQUENCES", "30"))


@pytest.fixture
def run():
    def run(kind, steps):
        events = Counter()
        machine = seed(int(os.environ.get("AWKZARR_FIRST_SEED", "0")))(lambda: kind(events))
        limits = settings(max_examples=SEQUENCES, stateful_step_count=steps)
        run_state_machine_as_test(machine, settings=limits)
        print(dict(events))
        assert events["refused"] <= events["appended"] / 3
        return events

    return run


def test_appends_and_losses_agree_with_the_model(run):
    events = run(Datasets, 12)
    assert events["with moved members"]
    assert events["repairs"]
    assert 0 < events["with bundles"] < events["steps"]


def test_edits_and_versions_agree_with_the_model(run):
    events = run(EditedDatasets, 14)
    assert events["refused updates"] < events["updates"]
    assert all(events[kind] for kind in ("deletes", "restores", "versions read"))


def test_no_promised_version_is_lost_to_a_purge_or_to_a_vacuum_with_damage(run):
    events = run(FreedDatasets, 10)
    assert all(events[f"records {how}"] for how in DAMAGES)
    assert all(
        events[f"vacuums despite a {kind}"] or events[f"vacuums refused for a {kind}"]
        for kind in RECORDS
    )
    assert events["vacuums that freed despite damage"]
    assert events["tags that outlived a purge"]
    assert events["purges refused for a tag"]


def test_work_by_key_agrees_with_a_dict(run, monkeypatch):
    small_indexes.shrink(monkeypatch)
    events = run(KeyedDatasets, 16)
    assert all(events[kind] for kind in ("updates", "refused updates", "upserts", "joins", "races"))
    assert all(events[f"with {kind}"] for kind in ("several runs", "pending rows", "rows gone"))
