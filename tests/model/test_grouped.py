"""AWKZARR_SEQUENCES sets the number of histories, and AWKZARR_FIRST_SEED which ones they are."""

import os

import pytest

from tests.model.grouped import History

FIRST = int(os.environ.get("AWKZARR_FIRST_SEED", "0"))


@pytest.mark.parametrize(
    "seed", range(FIRST, FIRST + int(os.environ.get("AWKZARR_SEQUENCES", "5")))
)
def test_days_of_long_tables_with_edits_between_give_what_pandas_groups(store, seed):
    History(seed, store).run(24)
