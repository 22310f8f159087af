"""Applies `columns=`, `rows=`, `where=` and `items=` to a view, and calls users' functions."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, SupportsIndex, TypeAlias, TypeVar

import awkward as ak
import numpy as np
from numpy.typing import ArrayLike

from awkzarr._core.awkward_internals import awkward_needs_loaded_array
from awkzarr._core.errors import AwkzarrError, StaleDatasetError, positive
from awkzarr._core.filter import Condition, Expr
from awkzarr._core.filter.probes import Search
from awkzarr._core.format.commit import COMPACT
from awkzarr._core.layout.columns import Columns
from awkzarr._core.layout.node import Node, Tree
from awkzarr._core.log.commits import history
from awkzarr._core.progress import SILENT, Progress
from awkzarr._core.ranges import Array, Ranges
from awkzarr._core.read import batches
from awkzarr._core.read.cut_source import CutSource
from awkzarr._core.read.item_cuts import ItemCuts, Items
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.source import Source
from awkzarr._core.read.view import Behavior, View

T = TypeVar("T")

#: An integer, a slice, integers, one boolean per row, or a selection of the same dataset.
RowSelection: TypeAlias = "SupportsIndex | slice | Sequence[int] | ArrayLike | ak.Array | None"

#: Converts another library's choice among a view's rows, such as a Series, to a NumPy array.
Plain = Callable[[Any, View], Any]

#: An expression, or a function from an array of rows to one boolean per row.
Where = str | Expr | Callable[[ak.Array], ArrayLike]

#: How much of its columns an expression reads at once. Its temporaries take a few times as much.
EXPRESSION_BYTES = 16 << 20
#: How much a user's function may load if it gets all rows at once.
MOST_BYTES = 2 << 30
# To see whether columns of lists are parallel, so many rows are read, and then so much at a time.
_FIRST_ROWS, _SAMPLE_BYTES = 256, 1 << 20


def already_plain(values: Any, view: View) -> Any:
    """Return `values` as they are: the `Plain` for callers that have converted them already."""
    return values


def is_integer(value: Any) -> bool:
    """Whether a value is a single integer of any library. Booleans do not count."""
    if isinstance(value, np.ndarray):
        return value.ndim == 0 and value.dtype.kind in "iu"
    if not hasattr(type(value), "__index__") or isinstance(value, bool | np.bool_):
        return False
    # A tensor has `__index__` whatever its shape and dtype.
    return not hasattr(value, "ndim") or (value.ndim == 0 and type(value.item()) is int)


def flat(values: Any) -> Array | None:
    """Return values as a 1-D NumPy array, or None if they are not one. In a mask, None is False."""
    if type(values) is np.ndarray:
        return values if values.ndim == 1 else None
    try:
        if isinstance(values, list | tuple) and None in values:
            values = ak.Array(list(values))
        if isinstance(values, ak.Array | ak.contents.Content):
            if ak.Array(values).ndim != 1:
                return None
            values = ak.to_numpy(ak.fill_none(values, False) if _all_none(values) else values)
        if np.ma.is_masked(values):
            values = values.filled(False) if values.dtype.kind == "b" else None
        array = np.asarray(values)
    except (TypeError, ValueError):
        return None
    return array if array.ndim == 1 else None


def _all_none(values: Any) -> bool:
    return str(ak.Array(values).type.content) == "?unknown"


def positions(indices: Array, length: int, where: str) -> Ranges:
    """Return the rows that some integers name, where -1 is the last, or raise `IndexError`."""
    if len(indices) == 1 and 0 <= (row := int(indices[0])) < length:
        return Ranges.between(row, row + 1)
    if len(indices):
        low, high = int(indices.min()), int(indices.max())
        if low < -length or high >= length:
            row = low if low < -length else high
            raise IndexError(f"{where}: row {row} is out of range for {length:,} rows")
        # The copy keeps a virtual array safe from later changes to the caller's index.
        indices = indices.astype(np.int64)
        if low < 0:
            indices[indices < 0] += length
    return Ranges.at(indices)


def chosen(view: View, rows: Any) -> Ranges:
    """Return the rows of a view that `rows` names, in that order. A selection comes as its View."""
    if isinstance(rows, View):
        return rows_in(view, rows)
    return select(rows, view.length, view.name)


def select(rows: Any, length: int, where: str) -> Ranges:
    """Return the rows that integers, a slice or a mask name. Errors call the dataset `where`."""
    if rows is None:
        return Ranges.between(0, length)
    if isinstance(rows, slice):
        start, stop, step = rows.indices(length)
        if step == 1:
            return Ranges.between(start, stop)
        return Ranges.at(np.arange(start, stop, max(min(step, length + 1), -length - 1)))
    if isinstance(rows, range):
        # Check the ends first, as the range may be far too long to spell out.
        positions(np.array([*rows[:1], *rows[-1:]], object), length, where)
        rows = np.arange(rows[0], rows[-1] + rows.step, rows.step) if rows[1:] else list(rows)
    if is_integer(rows):
        return positions(np.array([operator.index(rows)], object), length, where)
    array = flat(rows)
    if array is not None and array.dtype.kind == "b":
        if len(array) != length:
            raise IndexError(f"{where}: the mask has {len(array):,} items for {length:,} rows")
        return Ranges.at(np.flatnonzero(array))
    if array is None or not (
        array.dtype.kind in "iu"
        or not len(array)
        or (array.dtype.kind == "O" and all(map(is_integer, array)))
    ):
        raise TypeError(
            "rows must be an integer, a slice, a flat array of integers or one boolean per row, "
            f"not this {type(rows).__name__}"
        )
    return positions(array, length, where)


def row_numbers(view: View) -> Ranges:
    """Return the numbers that a view's rows have in the whole dataset."""
    view = view.in_dataset
    return view.all if view.rows is None else _places(view.rows, view.source.rows)


def rows_in(view: View, selection: View) -> Ranges:
    """Return the numbers that a selection's rows have in `view`, in the selection's order."""
    if (cut := selection.cut_source) and cut.token != (view.cut_source or view.source).token:
        raise ValueError(
            f"{view.name}: a selection with items= cannot stand for rows here, as it has only some "
            "of their items. For its whole rows, pass its .row_numbers. To store its cut lists, "
            "pass it as the data."
        )
    ours, theirs = view.in_dataset.source, selection.in_dataset.source
    wanted, present = _followed(row_numbers(selection), theirs, ours), row_numbers(view)
    if wanted is None:
        raise ValueError(
            f"{view.name}: the selection is of another dataset, or of a version from which its "
            "rows cannot be followed. Select the rows again, from this Dataset."
        )
    if lacking := selection.length - wanted.among(present.cover()).count:
        raise IndexError(
            f"{view.name}: {lacking:,} of the selection's rows are not in this Dataset. "
            "Select the rows from this Dataset."
        )
    return _places(wanted, present)


def _places(wanted: Ranges, among: Ranges) -> Ranges:
    """Return where each of the `wanted` positions first occurs in `among`, which has them all."""
    cover = among.cover()
    if among.ordered:
        return wanted.within(cover)
    if cover.count < among.count:
        places = Ranges.at(np.unique(among.indices, return_index=True)[1])
    else:
        places = among.sorting()
    return places.pick(wanted.within(cover))


def _followed(rows: Ranges, source: Source, other: Source) -> Ranges | None:
    """Return the numbers that some rows have in another version, without those that are deleted.

    Rows can be followed forward through any commits but those that state the whole contents. They
    can be followed back as long as no row was deleted. Otherwise the result is None.
    """
    if source.token == other.token:
        return rows
    if not (isinstance(source, Snapshot) and isinstance(other, Snapshot)):
        return None
    early, late = sorted((source, other), key=lambda snapshot: snapshot.state.head)
    commits = list(history(late.store, late.state, after=early.state.head))
    if not commits or commits[-1].parent != early.token or any(c.contents for c in commits):
        return None
    if late.length == early.length + sum(part.rows for one in commits for part in one.append):
        return rows
    if source is late:
        return None
    rows, state = early.row_map.base.pick(rows), early.state
    try:
        for commit in reversed(commits):
            if commit.action == COMPACT and commit.edits is not None:
                rows = rows.among(live := late.at(state).row_map.base).within(live)
            state = commit.apply(state)
    except StaleDatasetError:
        # A vacuum has removed the list of the rows that a compaction left out.
        return None
    return rows.among(late.row_map.base).within(late.row_map.base)


def checked_batch_size(batch_size: object) -> int | None:
    return None if batch_size is None else positive(batch_size, "batch_size")


class RowFunction:
    """Calls a user's function on a view's rows, as arrays with the given `behavior` and `attrs`.

    A function may compare rows with each other. So it gets all rows at once, wherever the parts
    end, unless the user gives a `batch_size`.
    """

    def __init__(
        self,
        function: Callable[[ak.Array], object],
        view: View,
        batch_size: int | None,
        behavior: Behavior | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        self._function, self._view, self.batch_size = function, view, batch_size
        self._behavior, self._attrs, self._needs_loading = behavior, attrs, False

    def batches(self, rows: Ranges) -> Iterator[Ranges]:
        """Yield the rows for each call of the function. Without rows, there is no call."""
        return rows.pieces(self.batch_size or max(rows.count, 1))

    def answer(
        self, rows: Ranges, convert: Callable[[object, View], T], progress: Progress = SILENT
    ) -> T:
        """Call the function on some rows, and return `convert(its result, the view of the rows)`.

        The result may be a column that is not loaded yet, so what `convert` loads counts towards
        `MOST_BYTES` too.
        """
        view = self._view
        allowance = batches.Allowance(MOST_BYTES if self.batch_size is None else float("inf"))
        try:
            if view.source.part_count is None and self.batch_size is None:
                # Another tool's store loads all of its columns at once, so count them all now.
                allowance.spend(sum(weight.nbytes for weight in view.weights(rows)))
            layout = view.virtual(rows, allowance.counting(view.source.fetcher(progress)))
            result = self._call(view.wrap(layout, self._behavior, self._attrs))
            converted = convert(result, view.with_rows(rows))
        except (batches.TooLarge, Exception):
            if allowance.left >= 0:
                raise
        finally:
            # Lift the limit, since the function may have kept the array to load it later.
            is_spent, allowance.left = allowance.left < 0, float("inf")
        # Raise even if the function returned: it may have caught `TooLarge` and given a default.
        if is_spent:
            raise AwkzarrError(
                f"{view.name}: a function gets all {rows.count:,} rows at once, and the columns "
                f"that this one touches take over {MOST_BYTES / 2**30:.3g} GiB. If it treats each "
                "row by itself, pass batch_size=, such as batch_size=100_000. To give it all rows "
                f"even so, pass batch_size={rows.count:_}."
            )
        return converted

    def _call(self, array: ak.Array) -> object:
        """Call the function on a virtual array, which is loaded first if the function needs it."""
        if not self._needs_loading:
            try:
                return self._function(array)
            except TypeError as error:
                if not awkward_needs_loaded_array(error):
                    raise
            # The function has passed the array to Numba, which cannot load buffers as it goes.
            self._needs_loading = True
        return self._function(ak.materialize(array))


class Filter:
    """A `where` for a view's rows. An expression that does not suit the view raises at once."""

    def __init__(
        self,
        view: View,
        where: Where,
        behavior: Behavior | None = None,
        attrs: Mapping[str, Any] | None = None,
        *,
        batch_size: int | None = None,
        plain: Plain = already_plain,
    ) -> None:
        """`behavior`, `attrs` and `batch_size` are for the arrays that a function gets.

        `plain` converts what the function returns.
        """
        if not isinstance(where, str | Expr) and not callable(where):
            raise TypeError(
                "where must be an expression or a function of the array; pass a mask as rows="
            )
        self._view, batch_size = view, checked_batch_size(batch_size)
        self._true_rows = partial(_true_rows, plain)
        self._where = (
            Condition(where, view.node, view.prefix, view.name)
            if isinstance(where, str | Expr)
            else RowFunction(where, view, batch_size, behavior, attrs)
        )

    def passing(self, rows: Ranges, progress: Progress = SILENT) -> Ranges:
        """Return the `rows` for which `where` is true, in their order. Each is judged once."""
        if isinstance(self._where, RowFunction):
            function = self._where
            found = [
                batch.pick(function.answer(batch, self._true_rows, progress))
                for batch in function.batches(rows.cover())
            ]
            return rows.among(Ranges.joined(found))
        return self._in_stored_order(rows, partial(_by_expression, self._where, progress))

    def candidates(self, rows: Ranges) -> Ranges:
        """Return the `rows` that statistics do not rule out, in their order. No chunk is read."""
        if isinstance(condition := self._where, RowFunction):
            return rows
        return self._in_stored_order(
            rows, lambda view: [possible(view, view.all, condition.search)]
        )

    def _in_stored_order(self, rows: Ranges, keep: Callable[[View], Iterable[Ranges]]) -> Ranges:
        """Return the `rows` that `keep` yields, given a view that has each once, in stored order.

        An expression judges each row by itself, so the order makes no difference to it.
        """
        stored = self._view.located(rows)
        view = self._view.at_stored(stored.cover())
        kept = Ranges.joined(list(keep(view)))
        return rows.pick(kept if stored.ordered else stored.ranks_among(view.located(kept)))


def _true_rows(plain: Plain, answer: object, batch: View) -> Ranges:
    mask = flat(plain(answer, batch))
    if mask is None or mask.dtype.kind != "b" or len(mask) != batch.length:
        kind = answer.type if isinstance(answer, ak.Array) else type(answer).__name__
        raise TypeError(
            f"where must give one boolean per row, and gave {kind} for {batch.length:,} "
            "rows. Reduce lists with ak.any or ak.all along axis=1."
        )
    return Ranges.where(mask)


def possible(view: View, rows: Ranges, search: Search) -> Ranges:
    """Return the `rows` that a search does not rule out. They must be in stored order."""
    stored = view.located(rows)
    return rows.pick(view.source.possible(stored, search).within(stored))


def scan(view: View, search: Search) -> Iterator[Tree]:
    """Yield the rows of a view that a search does not rule out, in its form and in any order."""
    node, stored = search.node, view.located(view.all).cover()
    view = view.at_stored(view.source.possible(stored, search))
    for rows in batches.planned(view, view.all, EXPRESSION_BYTES, node):
        yield from batches.bounded_trees(view, rows, EXPRESSION_BYTES, node)


def _by_expression(condition: Condition, progress: Progress, view: View) -> Iterator[Ranges]:
    def read(node: Node, rows: Ranges) -> Iterator[Tree]:
        return batches.bounded_trees(view, rows, EXPRESSION_BYTES, node, progress)

    left = possible(view, view.all, condition.search)
    for rows in batches.planned(view, left, EXPRESSION_BYTES, condition.node):
        yield condition.passing(rows, read, partial(possible, view))


def narrowed(view: View, columns: Columns | None, items: Items | None) -> View:
    """Return the view of some columns, with cut lists. `items` sees the other columns too."""
    narrower = view.with_columns(columns)
    if items is None or not (cuts := ItemCuts(items, view.node, view.prefix, view.name)).places:
        return narrower
    cuts.refuse_parallel_lists(narrower.node, partial(_from_the_start, View(view.source)))
    return replace(narrower, source=CutSource(view.source, cuts), is_selection=True)


def _from_the_start(view: View, node: Node) -> Iterator[Tree]:
    """Yield a view's rows in a pruned form: a few first, since the caller seldom needs more."""
    yield from batches.bounded_trees(view, view.all.cut(0, _FIRST_ROWS), EXPRESSION_BYTES, node)
    for rows in batches.planned(view, view.all.cut(_FIRST_ROWS, view.length), _SAMPLE_BYTES, node):
        yield from batches.bounded_trees(view, rows, EXPRESSION_BYTES, node)


def selected(
    view: View,
    columns: Columns | None,
    rows: RowSelection,
    where: Where | None,
    progress: Progress,
    behavior: Behavior | None = None,
    attrs: Mapping[str, Any] | None = None,
    *,
    items: Items | None = None,
    batch_size: int | None = None,
    plain: Plain = already_plain,
) -> View:
    """Return the view of some columns, rows and items. `where` sees all that `view` has."""
    narrower, kept = narrowed(view, columns, items), chosen(view, rows)
    batch_size = checked_batch_size(batch_size)
    if where is not None:
        row_filter = Filter(view, where, behavior, attrs, batch_size=batch_size, plain=plain)
        kept = row_filter.passing(kept, progress)
    return narrower if rows is None and where is None else narrower.selecting(kept)


def read(
    view: View,
    *,
    columns: Columns | None = None,
    rows: RowSelection = None,
    where: Where | None = None,
    items: Items | None = None,
    batch_size: int | None = None,
    virtual: bool = False,
    progress: bool | None = None,
    behavior: Behavior | None = None,
    attrs: Mapping[str, Any] | None = None,
    plain: Plain = already_plain,
) -> ak.Array | ak.Record:
    """Select some columns and rows of a view, and read them, as `Dataset.read` does."""
    with Progress(progress, "Reading") as bar:
        view = selected(
            view,
            columns,
            rows,
            where,
            bar,
            behavior,
            attrs,
            items=items,
            batch_size=batch_size,
            plain=plain,
        )
        layout = view.virtual(view.all) if virtual else view.layout(view.tree(view.all, bar))
    array = view.wrap(layout, behavior, attrs)
    if view.source.is_record and view.rows is None and not view.prefix:
        # Indexing the array would renumber the named axes, which are the record's already.
        return ak.Record(array.layout[0], behavior=array.behavior, attrs=dict(array.attrs) or None)
    return array
