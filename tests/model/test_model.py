"""Any sequence of changes agrees with a list of rows.

AWKZARR_SEQUENCES sets the number of sequences, and AWKZARR_FIRST_SEED which ones they are.
"""

import os
from collections import Counter

import pytest
from hypothesis import seed, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.model.editing import EditedDatasets
from tests.model.machine import Datasets

SEQUENCES = int(os.environ.get("AWKZARR_SEQUENCES", "30"))


@pytest.fixture
def run(monkeypatch):
    # Nothing here cuts the power, and syncing would be much of the time taken.
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)

    def run(kind, steps):
        events = Counter()
        machine = seed(int(os.environ.get("AWKZARR_FIRST_SEED", "0")))(lambda: kind(events))
        limits = settings(max_examples=SEQUENCES, stateful_step_count=steps)
        run_state_machine_as_test(machine, settings=limits)
        print(dict(events))
        assert events["refused"] < events["appended"] / 3
        return events

    return run


def test_appends_and_losses_agree_with_the_model(run):
    events = run(Datasets, 12)
    assert events["with moved members"]
    assert events["repairs"]


def test_edits_and_versions_agree_with_the_model(run):
    events = run(EditedDatasets, 14)
    assert events["refused updates"] < events["updates"]
    assert all(events[kind] for kind in ("deletes", "restores", "versions read"))
