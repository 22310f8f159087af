"""A value keeps its logical type and its value, whatever holds it and whichever call takes it."""

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, note
from hypothesis import strategies as st

import awkzarr
from tests.adapters import typed_values
from tests.adapters.typed_values import MEMBERS, meaning, plain
from tests.support.exact import scratch


class Holder(NamedTuple):
    name: str
    #: From a type and its values to one column.
    column: Callable
    #: From such a column to the data of a call, with the one field "x".
    table: Callable = lambda column: {"x": column}
    #: Whether the column states its type, or has only Python's values.
    states: Callable = lambda kind: True
    #: Whether it states the very widths and units of the type.
    is_exact: bool = True

    def __repr__(self):
        return self.name

    def data(self, kind, values):
        return self.table(self.column(kind, values))


def _python(name, column, table=lambda column: {"x": column}):
    return Holder(name, lambda kind, values: column(values), table, lambda kind: False)


def _arrow_backed(kind, values):
    return pd.Series(pd.arrays.ArrowExtensionArray(typed_values.in_arrow(kind, values)))


def _chunked(kind, values):
    return pa.chunked_array([typed_values.in_arrow(kind, [one]) for one in values])


HOLDERS = [
    _python("list of rows", list, lambda column: [{"x": one} for one in column]),
    _python("generator of rows", iter, lambda column: ({"x": one} for one in column)),
    _python("dict of a list", list),
    _python("dict of a generator", iter),
    _python("dict of an object array", typed_values.in_objects),
    Holder(
        "frame",
        typed_values.in_pandas,
        lambda one: one.to_frame("x"),
        typed_values.has_pandas_dtype,
    ),
    Holder("dict of a Series", typed_values.in_pandas, states=typed_values.has_pandas_dtype),
    Holder("frame backed by Arrow", _arrow_backed, lambda one: one.to_frame("x")),
    Holder("Arrow table", typed_values.in_arrow, lambda one: pa.table({"x": one})),
    Holder("dict of Arrow chunks", _chunked),
    Holder(
        "rows of Arrow scalars",
        typed_values.in_arrow,
        lambda column: [{"x": one} for one in column],
    ),
]
# Polars has no seconds.
POLARS = [
    Holder("Polars frame", typed_values.in_polars, lambda one: one.to_frame(), is_exact=False),
    Holder("dict of a Polars Series", typed_values.in_polars, is_exact=False),
]


def _by_to_zarr(data, store, mode):
    return awkzarr.to_zarr(data, store, mode=mode)


def _by_writer(data, store, mode):
    with awkzarr.Writer(store, mode=mode) as writer:
        writer.write(data)
    return writer.dataset


def _by_part(data, store, mode):
    return awkzarr.commit(store, [awkzarr.write_part(data, store)], mode=mode)


CALLS = st.sampled_from([_by_to_zarr, _by_writer, _by_part])


def _orders(array):
    """The members of each ordered dictionary in an Arrow array."""
    if pa.types.is_dictionary(array.type):
        return [array.dictionary.to_pylist()] * array.type.ordered
    if pa.types.is_struct(array.type):
        return [order for field in array.flatten() for order in _orders(field)]
    return _orders(array.values) if array.type.num_fields else []


def _assert_holds(ds, name, values, meant, *, widths, categories=True):
    column = ds.to_arrow()[name]
    column.validate(full=True)
    assert plain(column.to_pylist()) == plain(values)
    assert meaning(column.type, widths=widths, categories=categories) == meant
    assert all(order == MEMBERS for chunk in column.chunks for order in _orders(chunk))


def _assert_as_given(ds, name, holder, kind, values):
    """For a column that got its type from these values alone."""
    if holder.states(kind):
        meant = meaning(kind, widths=holder.is_exact)
        _assert_holds(ds, name, values, meant, widths=holder.is_exact)
    else:
        meant = typed_values.as_far_as_stated(meaning(kind, widths=False, categories=False), values)
        _assert_holds(ds, name, values, meant, widths=False)


def _assert_exports(ds, kind, values, *, polars):
    assert plain(pa.table(ds)["x"].to_pylist()) == plain(values)
    series = ds.to_pandas()["x"]
    if pa.types.is_date(kind) and series.dtype.kind == "M":
        # pandas has no dtype for dates, so they may come as their midnights.
        assert series.equals(series.dt.normalize())
        series = series.dt.date
    # pandas does not always tell NaN from a missing value.
    assert plain(series, nan=None) == plain(values, nan=None)
    if pa.types.is_timestamp(kind):
        assert str(series.dt.tz) == str(kind.tz)
    if pa.types.is_dictionary(kind):
        assert series.cat.ordered == kind.ordered
        assert not kind.ordered or series.cat.categories.tolist() == MEMBERS
    if polars:
        import polars as pl

        # Polars' own lists of Python values have no nanoseconds.
        column = pl.DataFrame(ds).to_arrow()["x"]
        assert plain(column.to_pylist()) == plain(values)
        assert meaning(column.type, widths=False) == meaning(kind, widths=False)


def _for(kind, holders):
    """Arrow's null scalars do not have the members of an order."""
    return [one for one in holders if not ("scalars" in one.name and "ordered=1" in str(kind))]


def _first_rows(data, holders):
    kind = data.draw(typed_values.TYPES, label="type")
    values = data.draw(typed_values.columns(kind), label="values")
    for holder in _for(kind, holders):
        note(holder)
        with scratch() as store:
            ds = data.draw(CALLS)(holder.data(kind, values), store, "w-")
            _assert_as_given(ds, "x", holder, kind, values)
            ds = awkzarr.add_fields(ds, {"y": holder.column(kind, values)})
            _assert_as_given(ds, "y", holder, kind, values)


def _later_rows(data, holders, *, polars):
    kind = data.draw(typed_values.TYPES, label="type")
    values = data.draw(typed_values.columns(kind), label="first values")
    holders = _for(kind, holders)
    first = data.draw(
        st.sampled_from([one for one in holders if one.states(kind)]), label="created by"
    )
    is_exact = first.is_exact
    with scratch() as store:
        ds = data.draw(CALLS)(first.data(kind, values), store, "w-")
        for step in data.draw(st.permutations(["append", "append", "update", "update", "compact"])):
            before = ds.to_arrow()["x"].type
            holder = data.draw(st.sampled_from(holders), label=f"{step} by")
            if step == "append":
                more = data.draw(typed_values.columns(kind), label="appended")
                ds, values = data.draw(CALLS)(holder.data(kind, more), store, "a"), values + more
                is_exact &= holder.states(kind) and holder.is_exact
                meant = meaning(kind, widths=is_exact)
                _assert_holds(ds, "x", values, meant, widths=is_exact)
                continue
            if step == "update":
                places = st.integers(0, len(values) - 1)
                rows = data.draw(
                    st.lists(places, min_size=1, max_size=2, unique=True), label="rows"
                )
                # A frame's index 0, 1 could be these rows' numbers or their places, and is refused.
                rows = [0, 1] if rows == [1, 0] else rows
                new = data.draw(typed_values.columns(kind, len(rows)), label="updated")
                ds = awkzarr.update_rows(ds, holder.data(kind, new), rows=rows)
                values = [new[rows.index(i)] if i in rows else v for i, v in enumerate(values)]
            else:
                ds = awkzarr.compact(ds)
            _assert_holds(ds, "x", values, meaning(before, widths=True), widths=True)
        _assert_exports(awkzarr.open(store), kind, values, polars=polars)


@given(st.data())
def test_every_route_gives_a_new_column_the_same_type_and_values(data):
    _first_rows(data, HOLDERS)


@given(st.data())
def test_types_and_values_outlive_appends_updates_compaction_and_export(data):
    _later_rows(data, HOLDERS, polars=False)


@pytest.mark.heavy
@given(st.data())
def test_polars_gives_a_new_column_that_type_too(data):
    pytest.importorskip("polars")
    _first_rows(data, POLARS)


@pytest.mark.heavy
@given(st.data())
def test_types_and_values_outlive_changes_and_export_with_polars(data):
    pytest.importorskip("polars")
    _later_rows(data, [*POLARS * 3, *HOLDERS], polars=True)
