"""An expression gives Python's exact answer, or is refused because no type holds that answer.

AWKZARR_EXPRESSIONS sets the number of expressions, and AWKZARR_FIRST_SEED which ones they are.
"""

import os
import random
import shutil
from collections import Counter
from decimal import Decimal

import awkward as ak
import numpy as np
import pytest

import awkzarr
from awkzarr._core.filter import expressions
from awkzarr._core.read import selecting
from tests.core.filter import exact

EXPRESSIONS = int(os.environ.get("AWKZARR_EXPRESSIONS", "450"))
FIRST_SEED = int(os.environ.get("AWKZARR_FIRST_SEED", "0"))
PER_DATASET = min(250, max(EXPRESSIONS // 3, 1))

pytestmark = pytest.mark.filterwarnings("error")


def _answers(term, rows):
    """By row number, for the rows that have an exact one."""
    found = {}
    for number, row in enumerate(rows):
        try:
            found[number] = term.of(row)
        except exact.NotExact:
            continue
    return found


def _kept(ds, drawn, numbers):
    try:
        where = awkzarr.expr(drawn.term.text, **drawn.values)
        return ds.read(columns="id", rows=numbers, where=where).id.to_list()
    except awkzarr.FilterError as error:
        return error


def _check_filter(ds, rows, drawn, chance, monkeypatch):
    answers = _answers(drawn.term, rows)
    # One row at the end of its type would have most expressions refused for all the rows.
    numbers = list(answers) if answers and chance.random() < 0.85 else list(range(len(rows)))
    expected = [number for number in numbers if answers.get(number)]
    with monkeypatch.context() as patch:
        patch.setattr(selecting, "possible", lambda view, rows, search: rows)
        without_statistics = _kept(ds, drawn, numbers)
    with monkeypatch.context() as patch:
        patch.setattr(expressions, "_FEWEST_ROWS", 0)
        with_statistics = _kept(ds, drawn, numbers)
    if not drawn.is_refused and answers.keys() >= set(numbers):
        assert without_statistics == with_statistics == expected
        return ["agreed"] + ["some rows"] * (0 < len(expected) < len(numbers))
    if drawn.is_refused or not drawn.has_logic:
        assert isinstance(without_statistics, awkzarr.FilterError)
    # The rows without an exact answer can be ruled out by another condition.
    for found in without_statistics, with_statistics:
        assert isinstance(found, awkzarr.FilterError) or (
            found == expected and not drawn.is_refused
        )
    return ["refused" if isinstance(without_statistics, awkzarr.FilterError) else "agreed"]


def _as_in_the_oracle(column, term):
    present = ~ak.to_numpy(ak.is_none(column))
    values = ak.drop_none(column)
    if term.kind in ("time", "duration") and present.any():
        stored = ak.to_numpy(values, allow_missing=False)
        unit, _ = np.datetime_data(stored.dtype)
        assert values.layout.parameter("awkzarr.timezone") == term.zone
        values = [tick * exact.UNITS[unit] for tick in stored.view("i8").tolist()]
    else:
        convert = {"decimal": Decimal, "category": exact.ORDER.index}.get(term.kind, lambda x: x)
        values = list(map(convert, values.to_list()))
    return [values.pop(0) if one else None for one in present]


def _check_field(ds, rows, drawn, store):
    answers = list(_answers(drawn.term, rows).values())
    known = [one for one in answers if one is not None]
    fits = (
        not drawn.is_refused
        and len(answers) == len(rows)
        and not (drawn.term.kind == "int" and min(known, default=0) < 0 and max(known) >= 2**63)
    )
    fields = {"new": awkzarr.expr(drawn.term.text, **drawn.values)}
    if not fits:
        with pytest.raises(awkzarr.FilterError):
            awkzarr.add_fields(store, fields)
        return ["refused"]
    column = awkzarr.add_fields(store, fields)["new"].read()
    assert _as_in_the_oracle(column, drawn.term) == answers
    awkzarr.restore(store, ds.version)
    return ["agreed", "fields"]


def test_expressions_are_exact_or_refused(store, monkeypatch):
    counts = Counter()
    for seed in range(FIRST_SEED, FIRST_SEED + EXPRESSIONS // PER_DATASET):
        chance = random.Random(seed)
        ds, columns, rows = exact.dataset(chance, store)
        expressions = exact.Expressions(chance, columns, rows)
        for number in range(PER_DATASET):
            is_field = number % 20 == 0
            drawn = expressions.value() if is_field else expressions.condition()
            try:
                if is_field:
                    counts.update(_check_field(ds, rows, drawn, store))
                else:
                    counts.update(_check_filter(ds, rows, drawn, chance, monkeypatch))
            except BaseException as error:
                error.add_note(f"seed {seed}: {drawn.term.text} with {drawn.values}\n{ds.type}")
                raise
            counts.update(expressions=1)
        shutil.rmtree(store)
    print(dict(counts))
    assert counts["refused"] <= 0.1 * counts["expressions"]
    assert counts["some rows"] > 0.6 * counts["expressions"]
    assert counts["fields"] > 0.02 * counts["expressions"]
