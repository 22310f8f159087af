"""`explode=`: turns rows with lists into a long table, which has a line for each item.

The result's form follows from the rows' form alone, so all batches of a stream get the same form.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
from awkward.contents import BitMaskedArray, Content, RecordArray

from awkzarr._core.errors import column_name, quoted
from awkzarr._core.format import column_attrs
from awkzarr._core.layout import assembly, columns, forms, logical
from awkzarr._core.layout.columns import Columns
from awkzarr._core.layout.flat_column import Selection, is_ndarray, select_lists, unwrap
from awkzarr._core.layout.node import Kind, Path
from awkzarr._core.layout.parameters import DOC
from awkzarr._core.ranges import Ints, Ranges

#: The columns of a table so far, each under the path that it has in the rows.
_Table = dict[Path, Content]


class Repeated(NamedTuple):
    """A column of a long table, whose values have not been repeated yet."""

    values: Content
    #: The position in `values` for each line, or None if there is a value for each line already.
    at: Ints | None = None


class LongTable(NamedTuple):
    """A table with a line for each item of some lists.

    An export converts a column first, and repeats it then, which is several times quicker.
    """

    columns: dict[str, Repeated]
    length: int
    attrs: dict[str, Any]


def exploded(rows: ak.Array, explode: Columns, where: str, lone_name: str = "values") -> ak.Array:
    """Return the `long_table` of some rows as an array of records."""
    named, length, attrs = long_table(rows, explode, where, lone_name)
    contents = [one if at is None else _rows(one, Ranges.at(at)) for one, at in named.values()]
    return ak.Array(RecordArray(contents, list(named), length), attrs=attrs or None)


def long_table(rows: ak.Array, explode: Columns, where: str, lone_name: str) -> LongTable:
    """Make a line for each item of some lists: the row's other columns, then the item's fields.

    `explode` names one column of lists, or several whose lists have equal lengths. The lists around
    such a column are exploded too. Rows that are no records count as one column, `lone_name`.
    `where` names the rows in errors.
    """
    layout = rows.layout
    if not _has_columns(layout):
        layout = RecordArray([layout], [lone_name])
    if not (wanted := columns.resolve([forms.from_form(layout.form)], explode, where)):
        raise ValueError(f"{where}: explode must name a column of lists")
    outer: dict[Path, Repeated] = {}
    table, length, depth, own = _columns(layout, ()), layout.length, 0, set[str]()
    # Each turn opens one level of lists. `table` has the columns of the level that was reached.
    while wanted:
        lists: _Table = {}
        for path in wanted:
            lists |= _taken(table, path)
            if not columns.intersect([path], list(lists)):
                raise ValueError(
                    f"{where}: explode needs a column of lists, and {column_name(path)} is none."
                    + (" Name the list that holds it." if depth else "")
                )
        counts, items = _items(lists, where)
        lines = np.repeat(np.arange(length), counts)
        outer = {
            path: Repeated(one, lines if at is None else at[lines])
            for path, (one, at) in outer.items()
        }
        outer |= {path: Repeated(one, lines) for path, one in table.items()}
        own = own if depth else {path[0] for path in table}
        table, length, depth = items, len(lines), depth + 1
        wanted = [path for path in wanted if any(path[: len(x)] == x != path for x in lists)]
    found = outer | {path: Repeated(one) for path, one in table.items()}
    return LongTable(_named(found, where), length, _attrs(rows.attrs, own))


def _below_options(layout: Content) -> Content:
    return layout.content if layout.is_option or layout.is_indexed else layout


def _has_columns(layout: Content) -> bool:
    """Whether a layout holds records whose fields can stand alone, unlike those of a point."""
    records = _below_options(layout)
    kinds = logical.all_of(records.parameters | layout.parameters)
    is_whole = is_ndarray(records) or any(one.needs_field(()) for one in kinds)
    return bool(records.is_record) and not is_whole


def _columns(records: Content, path: Path) -> _Table:
    """Return the fields of some records. Each is None where the record is None."""
    if records.is_indexed and not records.is_option:
        records = records.project()
    return {(*path, name): _field(records, name) for name in records.fields}


def _has_arrows_mask(layout: Content) -> bool:
    return isinstance(layout, BitMaskedArray) and layout.valid_when and layout.lsb_order


def _field(records: Content, name: str) -> Content:
    if not (_has_arrows_mask(records) and _has_arrows_mask(own := records.content.content(name))):
        return records[name]
    # Arrow puts a bit mask on nearly every node. Awkward would merge two into an index, which is
    # slower, and which the exports take as a sign that values are missing.
    size = -(-records.length // 8)
    mask = ak.index.IndexU8(records.mask.data[:size] & own.mask.data[:size])
    return own.copy(mask=mask, length=records.length)


def _taken(table: _Table, path: Path) -> _Table:
    """Remove from a table the outermost lists on the way to a column, and return those lists.

    If the column holds records, the result has those of their fields that are lists.
    """
    found: _Table = {}
    for own, column in list(table.items()):
        if own[: len(path)] != path[: len(own)]:
            continue
        if forms.from_form(column.form).regular().kind is Kind.LIST:
            found[own] = table.pop(own)
        elif _has_columns(column):
            fields = _columns(column, own)
            if inner := _taken(fields, path):
                found |= inner
                table[own] = _with_fields(column, fields)
                if not fields:
                    del table[own]
    return found


def _with_fields(column: Content, fields: _Table) -> Content:
    """Return a column of records with other fields, and with None where the column has None."""
    records = RecordArray(list(fields.values()), [path[-1] for path in fields], column.length)
    if not column.is_option:
        return records
    present = ak.index.Index8(column.mask_as_bool(valid_when=True).view(np.int8))
    return ak.contents.ByteMaskedArray(present, records, valid_when=True)


def _rows(layout: Content, rows: Ranges) -> Content:
    """Return some rows of a layout in the same form, which awkward's own indexing would change."""
    return assembly.build(assembly.take(forms.split(layout), rows))


def _items(lists: _Table, where: str) -> tuple[Ints, _Table]:
    """Return the lengths that some columns of lists share, and the columns for their items."""
    table: _Table = {}
    first, counts = next(iter(lists)), None
    for path, column in lists.items():
        inner, chosen, _ = unwrap(column, Selection.all_of(column))
        found = select_lists(inner, chosen)
        counts = found.counts if counts is None else counts
        if found.counts is not counts and len(wrong := np.flatnonzero(found.counts != counts)):
            raise ValueError(
                f"{where}: lists that are exploded together must have equal lengths, and a row has "
                f"{counts[wrong[0]]:,} item(s) in {column_name(first)} and "
                f"{found.counts[wrong[0]]:,} in {column_name(path)}. Explode one at a time."
            )
        items = _rows(found.content, found.items())
        if _has_columns(items):
            table |= _columns(items, path)
        else:
            table[path] = _described(items, inner.parameters | column.parameters)
    assert counts is not None
    return counts, table


def _described(items: Content, of_lists: Mapping[str, Any]) -> Content:
    """Return the items of some lists with what the lists state about them, such as a unit."""
    stated = {DOC: of_lists[DOC]} if DOC in of_lists else {}
    for kind in logical.all_of(of_lists):
        stated |= kind.parameters() if kind.describes_items else {}
    if items.is_option and stated:
        return items.copy(content=_described(items.content, of_lists))
    return (
        items.copy(parameters=stated | items.parameters)
        if stated and not items.is_unknown
        else items
    )


def _named(table: dict[Path, Repeated], where: str) -> dict[str, Repeated]:
    """Return the long table's columns by their last names, or raise if two share a name."""
    found: dict[str, Path] = {}
    for path in table:
        if (other := found.setdefault(path[-1], path)) != path:
            raise ValueError(
                f"{where}: {column_name(other)} and {column_name(path)} would both be the column "
                f"{quoted(path[-1])} of the long table. Select columns that leave one out, or "
                "rename one with awkzarr.rename_fields."
            )
    return {name: table[path] for name, path in found.items()}


def _attrs(attrs: Mapping[str, Any], own: set[str]) -> dict[str, Any]:
    """Return the rows' attrs without those that are false of the lines.

    `own` has the columns that are repeated. Only those can still make up pandas' index.
    """
    found = column_attrs.digested(attrs)
    if column_attrs.INDEX in found:
        found[column_attrs.INDEX] = column_attrs.index_among(own, found)
    return {k: v for k, v in found.items() if k not in (column_attrs.VARIABLES, "__named_axis__")}
