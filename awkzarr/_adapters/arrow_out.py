"""From layouts to Arrow's arrays, with the Arrow types that stand for their logical types.

The schema follows from the form alone, so all batches of a stream have the same schema. Each step
converts a `Selection` of a layout, whose gaps are the nulls of that layout and of its parents.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import awkward as ak
import numpy as np
from awkward.contents import Content, RecordArray

from awkzarr._adapters import arrow_types, geoparquet, pandas_note
from awkzarr._adapters.arrow_types import arrow, arrow_type
from awkzarr._adapters.exploding import LongTable
from awkzarr._core.errors import column_name, printable
from awkzarr._core.layout import forms
from awkzarr._core.layout.dtypes import cast
from awkzarr._core.layout.flat_column import Selection, select_lists, unwrap
from awkzarr._core.layout.logical import Geometry, ZonedTime
from awkzarr._core.layout.logical.base import METADATA
from awkzarr._core.layout.logical.decimals import DIGITS
from awkzarr._core.layout.logical.geometries import GEOJSON
from awkzarr._core.layout.node import Path
from awkzarr._core.layout.parameters import is_never_null
from awkzarr._core.layout.time_units import COMMON_UNITS, DATE_UNITS, FINEST_UNITS, in_months
from awkzarr._core.ranges import Array, Ranges, offsets_from

if TYPE_CHECKING:
    import pyarrow


class _Column(NamedTuple):
    """An Arrow array, with what its field must say about it."""

    array: "pyarrow.Array"
    nullable: bool
    metadata: arrow_types.Metadata

    def field(self, name: str) -> "pyarrow.Field":
        """Return the column's field, without any extension type that does not fit its values."""
        pa = arrow()
        field = pa.field(name, self.array.type, self.nullable, self.metadata or None)
        if arrow_types.EXTENSION_NAME in self.metadata:
            try:
                # This goes through the C interface, where an extension type checks its storage.
                pa.field(field)
            except (pa.ArrowException, TypeError, ValueError):
                return field.with_metadata(_without_extension(self.metadata))
        return field


def _without_extension(found: arrow_types.Metadata) -> arrow_types.Metadata:
    extension = (arrow_types.EXTENSION_NAME, arrow_types.EXTENSION_METADATA)
    return {key: value for key, value in found.items() if key not in extension}


def to_batch(array: ak.Array, lone_name: str, *, portable: bool) -> "pyarrow.RecordBatch":
    """Return rows as a table: a column for each field, or else one column called `lone_name`.

    If `portable`, the table has only types that both DuckDB and Polars take.
    """
    converter, parameters = _Converter(portable), {}
    rows = Selection.all_of(array.layout)
    record, chosen, optional = unwrap(array.layout, rows)
    if is_table(record):
        fields, columns = converter.fields(record, chosen, optional)
        parameters = record.parameters
    else:
        column = converter.below(lone_name).column(array.layout, rows)
        fields, columns = [column.field(lone_name)], [column.array]
    return _batch(fields, columns, len(array), array.layout, array.attrs, parameters)


def long_batch(table: LongTable) -> "pyarrow.RecordBatch":
    """Return what `to_batch` gives for the lines of a long table, if it is not `portable`."""
    converter, fields, columns = _Converter(portable=False), [], []
    for name, (values, at) in table.columns.items():
        record = RecordArray([values], [name])
        (field,), (column,) = converter.fields(record, Selection.all_of(record))
        try:
            columns.append(column if at is None else column.take(at))
        except (arrow().ArrowInvalid, arrow().ArrowCapacityError):
            raise converter.below(name)._refusal("so many items in 32-bit offsets") from None
        fields.append(field)
    no_rows = RecordArray([one.values for one in table.columns.values()], list(table.columns), 0)
    return _batch(fields, columns, table.length, no_rows, table.attrs, {})


def _batch(
    fields: list["pyarrow.Field"],
    columns: list["pyarrow.Array"],
    length: int,
    layout: Content,
    attrs: Mapping[str, Any],
    parameters: Mapping[str, Any],
) -> "pyarrow.RecordBatch":
    """Put columns together, with the notes for other libraries. `layout` has the columns' forms."""
    pa = arrow()
    struct = pa.Array.from_buffers(pa.struct(fields), length, [None], children=columns)
    schema, described = pa.schema(fields), arrow_types.for_schema(attrs, parameters)
    described |= pandas_note.for_table(schema, layout, geoparquet.fit_for_index(schema, attrs))
    described |= geoparquet.for_table(schema, attrs, complete=False)
    batch = pa.RecordBatch.from_struct_array(struct).replace_schema_metadata(described or None)
    # This goes through the C interface, which turns the fields' metadata into extension types.
    return pa.record_batch(batch)


def is_table(record: Content) -> bool:
    """Whether each field becomes a column. Records with Arrow field metadata stay one struct."""
    return bool(record.is_record and METADATA not in record.parameters)


def _validity(missing: Array | None) -> "pyarrow.Buffer | None":
    if missing is None or not missing.any():
        return None
    return arrow().py_buffer(np.packbits(~missing, bitorder="little"))


def _make(
    kind: "pyarrow.DataType", missing: Array, *buffers: Array, children: list[Any] | None = None
) -> "pyarrow.Array":
    """Return an Arrow array from its buffers, with nulls where `missing` is true."""
    pa = arrow()
    own = [pa.py_buffer(np.ascontiguousarray(buffer)) for buffer in buffers]
    return pa.Array.from_buffers(kind, len(missing), [_validity(missing), *own], children=children)


@dataclass(frozen=True)
class _Converter:
    """Converts the column at `path`."""

    portable: bool
    path: Path = ()
    #: Whether the column lies inside a list, a struct or a union.
    is_inner: bool = False

    def below(self, name: str) -> "_Converter":
        return replace(self, path=(*self.path, name))

    def _refusal(self, what: str, who: str = "Arrow", advice: str = "") -> ValueError:
        return ValueError(
            f"{who} cannot hold {what}, as at {column_name(self.path)}. "
            f"Select columns that leave it out{advice}."
        )

    def fields(
        self, record: Content, chosen: Selection, optional: bool = False
    ) -> tuple[list["pyarrow.Field"], list["pyarrow.Array"]]:
        fields, arrays = [], []
        for name, content in zip(record.fields, record.contents, strict=True):
            if "\0" in name:
                raise self.below(name)._refusal("a field name with a NUL in it")
            column = self.below(name).column(content, chosen, optional)
            fields.append(column.field(name))
            arrays.append(column.array)
        return fields, arrays

    def column(self, layout: Content, chosen: Selection, optional: bool = False) -> _Column:
        """Convert the chosen items of a layout.

        If the layout is an option or is `optional`, the gaps become nulls. Otherwise they lie under
        a parent's nulls, and get a placeholder such as 0.
        """
        outer, inner = layout, replace(self, is_inner=True)
        layout, chosen, option = unwrap(layout, chosen)
        parameters = layout.parameters | outer.parameters
        nullable = optional or option
        missing = chosen.gaps() if nullable else np.zeros(chosen.length, bool)
        is_flat = layout.is_numpy or layout.parameter("__array__") in ("string", "bytestring")
        described = arrow_types.for_field(parameters)
        shapes = Geometry.of(parameters)
        if shapes and shapes.encoding != GEOJSON and not shapes.fits(forms.from_form(layout.form)):
            described = _without_extension(described)
        # Categories of an extension type go out as plain values: Arrow would apply the field's
        # extension type to the dictionary itself.
        is_plain = arrow_types.EXTENSION_NAME not in arrow_types.for_field(layout.parameters)
        if outer.parameter("__array__") == "categorical" and is_flat and is_plain:
            array = self._dictionary(layout, chosen, missing, outer.parameters)
            if array.type.ordered and arrow_types.is_text(array.type.value_type):
                described |= arrow_types.polars_enum(layout.to_list())
                if self.is_inner:
                    # Polars cannot read a nested Enum from Parquet if its indices are signed.
                    array = array.view(arrow().dictionary("uint32", array.type.value_type, True))
        elif layout.is_unknown:
            array, nullable = arrow().nulls(chosen.length), True
        elif layout.is_union:
            array, nullable = inner._union(layout, chosen), True
        elif layout.is_record:
            fields, children = inner.fields(layout, chosen)
            array = _make(arrow().struct(fields), missing, children=children)
        elif layout.is_list:
            convert = self._strings if is_flat else inner._lists
            array = convert(layout, chosen, missing, parameters)
        elif layout.dtype.kind in "mM":
            array = self._times(layout, chosen, missing, parameters)
            nullable = nullable or not is_never_null(parameters)
            if array.null_count and not nullable:
                raise self._refusal("NaT in a column that it declared to have no nulls")
        else:
            array = self._numbers(layout, chosen, missing)
        return _Column(array, nullable, described)

    def _numbers(self, layout: Content, chosen: Selection, missing: Array) -> "pyarrow.Array":
        pa, data = arrow(), chosen.take(layout.data, 0)
        if data.dtype.kind == "c" or data.dtype.itemsize > 8:
            raise self._refusal(str(data.dtype))
        if data.dtype.kind == "b":
            return _make(pa.bool_(), missing, np.packbits(data, bitorder="little"))
        if self.portable and data.dtype == np.float16:
            data = data.astype(np.float32)
        return _make(pa.from_numpy_dtype(data.dtype), missing, data)

    def _times(
        self, layout: Content, chosen: Selection, missing: Array, parameters: Mapping[str, Any]
    ) -> "pyarrow.Array":
        dtype = layout.dtype
        data = chosen.take(layout.data, np.zeros((), dtype))
        unit = np.datetime_data(dtype)[0]
        is_date = dtype.kind == "M" and unit in DATE_UNITS
        if unit in (*FINEST_UNITS, "generic") or (in_months(dtype) and not is_date):
            raise self._refusal(str(dtype))
        pa, unit = arrow(), "D" if is_date else unit if unit in COMMON_UNITS else "s"
        clock = pa.duration if dtype.kind == "m" else pa.timestamp
        kind = arrow_type(pa.date32() if is_date else clock(unit), parameters)
        unit = getattr(kind, "unit", unit)
        missing = missing | np.isnat(data)
        try:
            counts = cast(data, np.dtype(f"{dtype.kind}8[{unit}]"), rounding=False).view(np.int64)
            counts = np.where(missing, 0, counts)
            counts = cast(counts, np.dtype(f"i{kind.bit_width // 8}"), rounding=False)
        except ValueError:
            raise self._refusal("a time so far from 1970") from None
        return self._validated(_make(kind, missing, counts), f"these times as {kind}")

    def _validated(self, array: "pyarrow.Array", what: str) -> "pyarrow.Array":
        try:
            array.validate(full=True)
        except arrow().ArrowInvalid:
            raise self._refusal(what) from None
        return array

    def _offsets(self, counts: Array, *, large: bool) -> Array:
        offsets = offsets_from(counts)
        if not large and offsets[-1] >= 2**31:
            raise self._refusal("so many items in 32-bit offsets")
        return offsets if large else offsets.astype(np.int32)

    def _strings(
        self, layout: Content, chosen: Selection, missing: Array, parameters: Mapping[str, Any]
    ) -> "pyarrow.Array":
        pa, is_text = arrow(), layout.parameter("__array__") == "string"
        if layout.is_regular and layout.size and not is_text:
            data = chosen.scaled(layout.size).take(layout.content.data, 0)
            return _make(pa.binary(layout.size), missing, data)
        lists, large = select_lists(layout, chosen), _is_large(layout)
        kinds = (pa.string(), pa.large_string()) if is_text else (pa.binary(), pa.large_binary())
        buffers = self._offsets(lists.counts, large=large), lists.items().take(lists.content.data)
        if not is_text:
            return _make(kinds[large], missing, *buffers)
        kind = arrow_type(kinds[large], parameters)
        if self.portable and pa.types.is_decimal(kind):
            fits = kind.precision <= DIGITS[128]
            kind = pa.decimal128(kind.precision, kind.scale) if fits else kinds[large]
        if kind == kinds[large]:
            return self._validated(_make(kind, missing, *buffers), "text that is not UTF-8")
        try:
            numbers = _make(kinds[large], lists.missing, *buffers).cast(kind)
        except pa.ArrowInvalid as error:
            raise self._refusal(f"this text as {kind} ({printable(str(error))})") from None
        return pa.Array.from_buffers(kind, len(missing), [_validity(missing), numbers.buffers()[1]])

    def _lists(
        self, layout: Content, chosen: Selection, missing: Array, parameters: Mapping[str, Any]
    ) -> "pyarrow.Array":
        pa = arrow()
        if layout.is_regular:
            content = layout.content
            if zoned := ZonedTime.of(parameters):
                # When awkward makes lists of an nD array, it leaves the zone on the outer list.
                content = content.copy(parameters=content.parameters | zoned.parameters())
            items = self.column(content, chosen.scaled(layout.size))
            return _make(
                pa.list_(items.field("item"), layout.size), missing, children=[items.array]
            )
        lists, large = select_lists(layout, chosen), _is_large(layout)
        items = self.column(lists.content, Selection(lists.items()))
        kind = arrow_type((pa.large_list if large else pa.list_)(items.field("item")), parameters)
        offsets = self._offsets(lists.counts, large=pa.types.is_large_list(kind))
        return _make(kind, missing, offsets, children=[items.array])

    def _dictionary(
        self, categories: Content, chosen: Selection, missing: Array, parameters: Mapping[str, Any]
    ) -> "pyarrow.Array":
        pa = arrow()
        values = self.column(categories, Selection.all_of(categories)).array
        if chosen.length and not len(values) and not missing.all():
            # The placeholders under a parent's nulls need a category to point at.
            values = self.column(categories, Selection(chosen.items, np.zeros(1, bool))).array
        places = Selection(Ranges.between(0, chosen.items.count), chosen.present)
        index = _make(pa.int32(), missing, places.take(chosen.items.indices.astype(np.int32), 0))
        kind = arrow_type(pa.dictionary(index.type, values.type), parameters)
        return pa.DictionaryArray.from_arrays(index, values, ordered=kind.ordered)

    def _union(self, layout: Content, chosen: Selection) -> "pyarrow.Array":
        if self.portable:
            raise self._refusal("a union of types", "A table", ", or use to_arrow()")
        pa = arrow()
        tags, index = chosen.integers(layout.tags.data, -1), chosen.integers(layout.index.data, -1)
        # The union is sparse, because DuckDB reads no dense union.
        members = [
            self.column(content, Selection(Ranges.at(index[tags == tag]), tags == tag), True)
            for tag, content in enumerate(layout.contents)
        ]
        kind = pa.sparse_union([one.field(str(tag)) for tag, one in enumerate(members)])
        buffers = [None, pa.py_buffer(tags.clip(0).astype(np.int8))]
        return pa.Array.from_buffers(kind, len(tags), buffers, children=[m.array for m in members])


def _is_large(lists: Content) -> bool:
    """Whether lists become one of Arrow's large types, which have 64-bit offsets."""
    return bool(lists.is_regular or lists.starts.dtype != np.int32)
