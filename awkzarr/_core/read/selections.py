"""A Dataset as a choice of rows: their numbers, and their places in another Dataset."""

import numpy as np

from awkzarr._core.layout.base import Kind
from awkzarr._core.layout.forms import from_form
from awkzarr._core.log import records
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.source import Source
from awkzarr._core.read.view import View


def view_of(rows: object, where: str) -> View | None:
    """The view of a Dataset that stands for its rows; None for anything else.

    A whole column of booleans or numbers, such as `ds["is_bad"]`, stands for its values.
    """
    if not hasattr(type(rows), "row_numbers"):
        return None
    view: View = rows._view  # type: ignore[attr-defined]
    has_values = from_form(view.form).unwrapped.kind in (Kind.BOOLEAN, Kind.NUMBER)
    if has_values and view.is_selection and view.prefix:
        raise TypeError(
            f"{where}: one column of a selection could stand for its rows or for its values. "
            "Pass its .row_numbers for the rows, or its .read() for the values."
        )
    return None if has_values and not view.is_selection else view


def row_numbers(view: View) -> Ranges:
    """The numbers of a view's rows in the whole dataset."""
    view = view.in_dataset
    return view.all if view.rows is None else _places(view.rows, view.source.rows)


def rows_in(view: View, selection: View) -> Ranges:
    """The rows of a view that are those of a selection, in the selection's order."""
    ours, theirs = view.in_dataset.source, selection.in_dataset.source
    if not _number_rows_alike(ours, theirs):
        raise ValueError(
            f"{view.name}: the selection is of another dataset, or of a version whose rows have "
            "other numbers. Select the rows again, from this Dataset."
        )
    wanted, present = row_numbers(selection), row_numbers(view)
    if lacking := wanted.count - wanted.among(present.cover()).count:
        raise IndexError(
            f"{view.name}: {lacking:,} of the selection's rows are not in this Dataset. "
            "Select the rows from this Dataset."
        )
    return _places(wanted, present)


def _places(wanted: Ranges, among: Ranges) -> Ranges:
    """Where some positions first occur among others that include them."""
    cover = among.cover()
    if among.ordered:
        return wanted.within(cover)
    if cover.count < among.count:
        places = Ranges.at(np.unique(among.indices, return_index=True)[1])
    else:
        order = np.argsort(among.runs[0])
        places = Ranges.of(among.before[:-1][order], among.before[1:][order])
    return places.pick(wanted.within(cover))


def _number_rows_alike(one: Source, other: Source) -> bool:
    """Whether two sources are versions of one dataset in which no row has changed its number."""
    if one.token == other.token:
        return True
    if not (isinstance(one, Snapshot) and isinstance(other, Snapshot)):
        return False
    early, late = sorted((one, other), key=lambda snapshot: snapshot.state.head)
    commits = list(records.history(late.store, late.state, after=early.state.head))
    if not commits or commits[-1].parent != early.token or any(c.contents for c in commits):
        return False
    appended = sum(part.rows for commit in commits for part in commit.append)
    return late.length == early.length + appended
