"""Updates the rows that have some keys, and appends rows for the keys that no row has."""

import random
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Literal, TypeVar

import numpy as np

from awkzarr._core.edit.new_values import NewValues
from awkzarr._core.edit.rows import NewRows, UpdateOptions, update_rows
from awkzarr._core.errors import Advice, ConflictError, NoSuchName, column_name, listed, with_advice
from awkzarr._core.filter.given_keys import GivenColumn, GivenKeys
from awkzarr._core.filter.keys import Key, refusing
from awkzarr._core.format.manifest import Manifest
from awkzarr._core.layout.node import Path
from awkzarr._core.layout.row_updates import HAS_KEY, Given, Values, column_in, picked, without
from awkzarr._core.ranges import Array, Ranges
from awkzarr._core.read.by_key import matches
from awkzarr._core.read.key_indexes import rekeyed_since
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.view import View

T = TypeVar("T")
#: What becomes of a key that no row has.
Unmatched = Literal["error", "ignore", "append"]

_MOST_SHOWN = 5
_MOST_TRIES = 200
# After a conflict, a writer waits for a random share of its last try's time, times this at most.
_MOST_BACKOFF = 8


def no_key_column(path: Path, where: str, present: Sequence[str]) -> NoSuchName:
    """Return the error for data that lacks a key. `present` are its columns of many values."""
    if not present:
        advice = "Pass a table, a dict of arrays, or a list with a dict for each row."
    else:
        advice = (
            f"It has {listed(present, _MOST_SHOWN)}. A pandas index counts if it has that name, "
            "which rename_axis gives it."
        )
    return NoSuchName(
        f"{where}: the data has no column {column_name(path)} with a key for each row. {advice}"
    )


def _names_in(given: Given) -> list[str]:
    names = dict(given.piece.tree.node.fields()) if isinstance(given, Values) else given
    return [name for name in names if not name.startswith(HAS_KEY)]


def distinct_keys(given: list[GivenColumn], key: Key, where: str) -> GivenKeys:
    """Return the keys of a table, or raise if any comes twice."""
    with refusing(f"{where}: in the data"):
        keys = GivenKeys(given)
        positions = keys.repeated(key)
    if len(positions):
        repeated = keys.shown(positions)
        raise ValueError(
            f"{where}: the data has several rows with the {key} {repeated}. Keep one row for each "
            "key. Nothing was changed."
        )
    return keys


def update_by_key(
    opened: Snapshot,
    key: Key,
    new: NewValues,
    unmatched: Unmatched,
    options: UpdateOptions,
    *,
    takes_turns: bool,
) -> Snapshot:
    """Match and update. With `takes_turns`, a conflict leads to a try on the latest version."""
    given = []
    for path in key.paths:
        if (found := column_in(new.given, path)) is None:
            raise no_key_column(path, opened.name, _names_in(new.given))
        given.append(GivenColumn(*found))
    keys = distinct_keys(given, key, opened.name)
    # A key that is rounded on its way into a new row could become one that another row has.
    new.unsized.difference_update(key.paths)

    def attempt() -> Snapshot:
        now = Key.at(opened.node, key.paths, opened.name)
        return _update(opened, now, keys, new, unmatched, options)

    def catch_up() -> bool:
        nonlocal opened
        earlier, opened = opened.state, opened.latest()
        # The data was converted for the fields of the dataset as it was first opened.
        return opened.state.revised["parts"] <= earlier.head

    return taking_turns(attempt, catch_up) if takes_turns else attempt()


def taking_turns(attempt: Callable[[], T], catch_up: Callable[[], bool]) -> T:
    """Call `attempt`, and after a conflict wait and call it again, unless `catch_up` says no."""
    for tries in count(1):
        started = time.perf_counter()
        try:
            return attempt()
        except ConflictError:
            if tries == _MOST_TRIES:
                raise
            time.sleep(
                random.random() * (time.perf_counter() - started) * min(tries, _MOST_BACKOFF)
            )
            if not catch_up():
                raise
    raise AssertionError


def _update(
    opened: Snapshot,
    key: Key,
    keys: GivenKeys,
    new: NewValues,
    unmatched: Unmatched,
    options: UpdateOptions,
) -> Snapshot:
    view, where = View(opened), opened.name
    rows, positions, _ = matches(view, key, keys)
    counts = np.bincount(positions, minlength=keys.length)
    if len(several := np.flatnonzero(counts > 1)):
        raise ValueError(
            f"{where}: several rows have the {key} {keys.shown(several)}, and an update needs one. "
            "Dataset.duplicates finds the repeats. Nothing was changed."
        )
    lacking = np.flatnonzero(counts == 0)
    if len(lacking) and unmatched == "error":
        reason = f"{where}: no row has the {key} {keys.shown(lacking)}. Nothing was changed."
        raise with_advice(NoSuchName, reason, Advice.CHOOSE_UNMATCHED)
    given = picked(new.given, Ranges.at(positions))
    for path in (*key.paths, *new.of_new_rows):
        given = without(given, path)
    if not (given := new.completed(given, view, rows)):
        if keys.length and unmatched != "append":
            raise ValueError(f"{where}: the data has only the key, and no column to update")
        rows = Ranges.between(0, 0)
    added = None
    if len(lacking) and unmatched == "append":
        values = new.completed(picked(new.given, Ranges.at(lacking)), None, Ranges.at(lacking))
        check = partial(check_still_new, opened, key, keys, counts == 0)
        added = NewRows(values, len(lacking), key.paths, check)
    return update_rows(opened, rows, given, new.conformer(options.evolve), options, added)


def check_still_new(
    opened: Snapshot, key: Key, keys: GivenKeys, is_new: Array, state: Manifest
) -> None:
    """Raise `ConflictError` if a later state has any of the keys that were found to be new."""
    if state.token == opened.token:
        return
    view = View(now := opened.at(state))
    if (rekeyed := rekeyed_since(opened.state, now, key.paths)) is not None:
        appended = Ranges.between(opened.state.base_length, state.base_length)
        view = view.at_stored(now.positions_of(Ranges.joined([rekeyed, appended])))
    found = matches(view, Key.at(now.node, key.paths, now.name), keys).keys
    if len(taken := found[is_new[found]]):
        raise ConflictError(
            f"{now.name}: a later commit has added a row with the {key} {keys.shown(taken)}. "
            "Nothing was changed; open it again, and repeat the update."
        )
