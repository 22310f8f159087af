"""From Arrow's arrays and tables to layouts, with logical types for the types that awkward lacks.

`ak.from_arrow` is used only for what awkward itself wrote. On other data it misplaces the nulls of
a slice, rounds the members of a union, forgets zones, and refuses maps, decimals and views.
"""

import sys
from collections import Counter
from collections.abc import Iterator, Sized
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import awkward as ak
import numpy as np
from awkward.contents import Content
from awkward.index import Index

from awkzarr._adapters import arrow_types, geoparquet, pandas_note
from awkzarr._adapters.arrow_internals import types_from_metadata
from awkzarr._adapters.arrow_types import (
    SchemaFacts,
    arrow,
    logical_type,
    of_decimals,
    parameters_for,
)
from awkzarr._adapters.contract import Context, Nested
from awkzarr._core.errors import column_name, printable, quoted, require
from awkzarr._core.layout.logical import Decimal
from awkzarr._core.layout.logical.decimals import DIGITS
from awkzarr._core.layout.node import Path
from awkzarr._core.layout.parameters import never_null
from awkzarr._core.ranges import Array, offsets_from

if TYPE_CHECKING:
    import pyarrow

# With more digits than this after the point, Arrow may print a decimal with an exponent.
_MOST_PLAIN_SCALE = 6


class UnreadableType(TypeError):
    """A column has an Arrow type that no layout stands for."""

    def __init__(self, path: Path, kind: "pyarrow.DataType") -> None:
        self.path = path
        self.reason = f"it has the Arrow type {printable(str(kind))}, which awkzarr does not read"
        super().__init__(f"cannot store {column_name(path)}: {self.reason}.")


def speaks_arrow(data: object) -> bool:
    """Whether data offers Arrow's C interface, as the tables of Polars and DuckDB do."""
    return any(hasattr(type(data), f"__arrow_c_{kind}__") for kind in ("stream", "array"))


def arrays(data: Any, context: Context) -> Iterator[ak.Array]:
    """Convert anything that `speaks_arrow`, to an array for each of its batches or chunks."""
    pa = arrow()
    if isinstance(data, pa.Table | pa.RecordBatch):
        data = pandas_note.with_unnamed_index(data, context.unnamed_index)
    if isinstance(data, pa.Array | pa.ChunkedArray):
        return _column(data)
    if not hasattr(type(data), "__arrow_c_stream__"):
        return _column(pa.array(data))
    # The stream protocol cannot tell a table from a column of structs. But only a column, such as
    # a Polars Series, has a dtype.
    if hasattr(type(data), "dtype"):
        return _column(_imported(data))
    with suppress(pa.ArrowInvalid):
        length = len(data) if isinstance(data, Sized) else None
        return _table(pa.RecordBatchReader.from_stream(data), length)
    return _column(_imported(data))


def _concatenated(columns: list[Any]) -> Any:
    chunks = [chunk for one in columns for chunk in getattr(one, "chunks", [one])]
    return arrow().chunked_array(chunks, columns[0].type).combine_chunks()


def _copied(column: Any) -> Any:
    """Return a deep copy. An Arrow array is immutable, but may wrap a NumPy array that changes."""
    if hasattr(column, "chunks"):
        return arrow().chunked_array([*map(_copied, column.chunks)], column.type)
    return arrow().concat_arrays([column])


# How Arrow's and Polars' values are joined inside Python's rows. pyarrow would merge dictionaries
# in an order of its own, so ordered columns and dictionary scalars are converted one by one.
NESTED = (
    Nested(
        {"pyarrow": ("Array", "ChunkedArray")},
        type_key=lambda column: object() if "ordered=1" in str(column.type) else column.type,
        joined=_concatenated,
        copied=_copied,
    ),
    Nested(
        {"pyarrow": ("Scalar",)},
        is_scalar=True,
        type_key=lambda scalar: object() if "dictionary" in str(scalar.type) else scalar.type,
        joined=lambda scalars: arrow().concat_arrays([arrow().repeat(one, 1) for one in scalars]),
    ),
    Nested(
        {"polars": ("Series",)},
        type_key=lambda column: column.dtype,
        joined=lambda columns: sys.modules["polars"].concat(columns, rechunk=True),
        copied=lambda column: column.gather(np.arange(len(column))),
    ),
)


def _imported(data: Any) -> "pyarrow.ChunkedArray":
    """Read an object's Arrow stream into a single chunked array.

    Polars puts types that pyarrow lacks in its streams, such as Int128. The error then names the
    column.
    """
    pa = arrow()
    try:
        return pa.chunked_array(data)
    except pa.ArrowInvalid as error:
        if hasattr(type(data), "get_columns"):
            for column in data.get_columns():
                _imported(column[:0])
        name = getattr(data, "name", None)
        if "format string" not in str(error) or not isinstance(name, str):
            raise
        raise TypeError(
            f"cannot store {column_name([name] if name else [])}: Arrow has no type for "
            f"{printable(str(getattr(data, 'dtype', 'it')))}. Cast it to another, or leave it out."
        ) from None


def _table(reader: "pyarrow.RecordBatchReader", length: int | None) -> Iterator[ak.Array]:
    for name, count in Counter(reader.schema.names).items():
        if count > 1:
            raise ValueError(f"two columns are named {quoted(name)}")
    facts, start = SchemaFacts(reader.schema, length, "the table"), 0
    schema = arrow_types.without_file_types(reader.schema)
    # If no batch has rows, the last batch still has the categories of any ordered column.
    last = None
    with reader:
        for last in reader:
            if len(last):
                yield from_batch(last, schema, facts, start)
                start += len(last)
    if not start:
        yield from_batch(empty_batch(schema) if last is None else last, schema, facts, 0)


def _column(column: "pyarrow.Array | pyarrow.ChunkedArray") -> Iterator[ak.Array]:
    pa = arrow()
    chunks = [column] if isinstance(column, pa.Array) else column.chunks
    for chunk in [*filter(len, chunks)] or chunks[:1] or [_empty(column.type)]:
        if getattr(column.type, "extension_name", None) == "awkward":
            yield ak.from_arrow(_rebased(chunk))
        else:
            # A bare array does not say whether it is nullable.
            field = _not_nullable(column.type)
            yield ak.Array(layout_of(chunk, field.with_nullable(column.null_count > 0), ()))


def empty_batch(schema: "pyarrow.Schema") -> "pyarrow.RecordBatch":
    return arrow().RecordBatch.from_arrays(list(map(_empty, schema.types)), schema=schema)


def _empty(kind: "pyarrow.DataType") -> "pyarrow.Array":
    """Return an empty array of any type.

    For a type with a union in it, `pyarrow.array` raises and `pyarrow.nulls` may crash.
    """
    pa = arrow()
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, _empty(kind.storage_type))
    if pa.types.is_dictionary(kind):
        parts = _empty(kind.index_type), _empty(kind.value_type)
        return pa.DictionaryArray.from_arrays(*parts, ordered=kind.ordered)
    if not kind.num_fields:
        return pa.nulls(0, kind)
    buffers = [None, *[pa.py_buffer(bytes(8))] * (kind.num_buffers - 1)]
    children = [_empty(kind.field(i).type) for i in range(kind.num_fields)]
    return pa.Array.from_buffers(kind, 0, buffers, children=children)


def _rebased(array: "pyarrow.Array") -> "pyarrow.Array":
    """Return an array that starts at the start of its buffers, as `ak.from_arrow` assumes."""
    return arrow().concat_arrays([array]) if array.offset else array


def from_batch(
    batch: "pyarrow.RecordBatch", declared: "pyarrow.Schema", facts: SchemaFacts, start: int
) -> ak.Array:
    """Convert a batch of a table, whose first row is the table's row number `start`.

    `declared` is the table's schema. The batch may have only some of its columns.
    """
    if arrow_types.has_awkward_types(declared):
        return _as_awkward_wrote_it(batch, declared, facts)
    names = batch.schema.names
    columns = [
        layout_of(column, declared.field(name), (name,))
        for name, column in zip(names, batch.columns, strict=True)
    ]
    if declared.names == [""] and columns:
        # Awkward puts rows that are not records in a table as one column named "".
        return ak.Array(columns[0], attrs=facts.attrs or None)
    for name, steps in facts.ranges.items():
        some = steps[start : start + len(batch)]
        names.append(name)
        columns.append(ak.contents.NumpyArray(np.arange(some.start, some.stop, some.step)))
    record = ak.contents.RecordArray(columns, names, len(batch), parameters=facts.parameters)
    for path, kind in facts.shapes.items():
        record = geoparquet.rows_with_geometry(record, path, kind, facts.field_notes.get(path))
    return ak.Array(record, attrs=facts.attrs or None)


def _as_awkward_wrote_it(
    batch: "pyarrow.RecordBatch", declared: "pyarrow.Schema", facts: SchemaFacts
) -> ak.Array:
    """Convert a batch whose schema has awkward's own types in its metadata."""
    pa = arrow()
    fields = [_as_declared(field, declared.field(field.name)) for field in batch.schema]
    columns = [
        _rebased(column if column.type == field.type else column.cast(field.type))
        for column, field in zip(batch.columns, fields, strict=True)
    ]
    schema = pa.schema(fields, declared.metadata)
    batches = [pa.RecordBatch.from_arrays(columns, schema=schema)] if len(batch) else []
    table = types_from_metadata(pa.Table.from_batches(batches, schema))
    # There is a mask even if nothing is missing, so that every batch has the same form.
    array = ak.from_arrow(table, generate_bitmasks=True)
    layout = array.layout.array if isinstance(array, ak.Record) else array.layout
    return ak.Array(layout, attrs=facts.attrs or None)


def _as_declared(field: "pyarrow.Field", declared: "pyarrow.Field") -> "pyarrow.Field":
    """Return a field that is nullable, at every depth, only where the declared field is.

    pyarrow calls a list's items nullable when it has read only some of their fields.
    """
    pa, kind = arrow(), field.type
    if pa.types.is_struct(kind):
        kind = pa.struct([_as_declared(one, declared.type.field(one.name)) for one in kind])
    elif hasattr(kind, "value_field"):
        item = _as_declared(kind.value_field, declared.type.value_field)
        size = getattr(kind, "list_size", -1)
        kind = pa.large_list(item) if pa.types.is_large_list(kind) else pa.list_(item, size)
    return field.with_type(kind).with_nullable(declared.nullable)


def layout_of(
    array: "pyarrow.Array", field: "pyarrow.Field", path: Path, hidden: Array | None = None
) -> Content:
    """Return the layout of an array that `field` declares. Its structs may lack some fields.

    `hidden` marks the items that lie under a null of a parent.
    """
    pa, parameters = arrow(), arrow_types.field_parameters(field)
    declared = getattr(field.type, "storage_type", field.type)
    array = array.storage if isinstance(array.type, pa.BaseExtensionType) else array
    if pa.types.is_run_end_encoded(array.type):
        ends = np.arange(array.offset, array.offset + len(array))
        array = array.values.take(np.searchsorted(_numbers(array.run_ends), ends, "right"))
        return layout_of(array, field.with_type(declared.value_type), path, hidden)
    if pa.types.is_null(array.type):
        return _missing(len(array), ak.contents.EmptyArray(), parameters)
    if pa.types.is_union(array.type):
        return _union(array, declared, path, parameters)
    if pa.types.is_dictionary(array.type):
        return _categorical(array, field.nullable, path, parameters, hidden)
    nulls = array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None
    # A field that is declared not to be nullable may have nulls all the same.
    optional = field.nullable or (
        nulls is not None and (hidden is None or bool((nulls & ~hidden).any()))
    )
    if nulls is not None:
        hidden = nulls if hidden is None else nulls | hidden
    if array.type.num_fields or pa.types.is_struct(array.type):
        content = _nested(array, declared, path, hidden)
    else:
        content = _flat(array, path, optional, hidden)
    if parameters:
        content = content.copy(parameters=content.parameters | parameters)
    if not optional:
        return content
    # There is a mask even if nothing is missing, so that every batch has the same form.
    valid = np.ones(len(array), bool) if nulls is None else ~nulls
    mask = ak.index.IndexU8(np.packbits(valid, bitorder="little"))
    return ak.contents.BitMaskedArray(mask, content, True, len(array), lsb_order=True)


def _missing(length: int, content: Content, parameters: dict[str, Any]) -> Content:
    index = Index(np.full(length, -1, np.int64))
    return ak.contents.IndexedOptionArray(index, content, parameters=parameters)


def _buffer(array: "pyarrow.Array", number: int, dtype: Any, start: int, count: int) -> Array:
    """Return `count` items of an array's buffer. An empty array may have no buffers at all."""
    if not (len(array) and count):
        return np.zeros(count, dtype)
    return np.frombuffer(array.buffers()[number], dtype, count, start * np.dtype(dtype).itemsize)


def _numbers(array: "pyarrow.Array") -> Array:
    """Return an array's integers, floats or counts of time. Values at nulls are arbitrary."""
    types, kind = arrow().types, array.type
    letter = "f" if types.is_floating(kind) else "u" if types.is_unsigned_integer(kind) else "i"
    return _buffer(array, 1, f"{letter}{kind.bit_width // 8}", array.offset, len(array))


def _flat(array: "pyarrow.Array", path: Path, optional: bool, hidden: Array | None) -> Content:
    """Return the layout of an array that has no children, ignoring its nulls."""
    pa, kind = arrow(), array.type
    types = pa.types
    if types.is_boolean(kind):
        return ak.contents.NumpyArray(array.fill_null(False).to_numpy(zero_copy_only=False))
    if types.is_integer(kind) or types.is_floating(kind):
        return ak.contents.NumpyArray(_numbers(array))
    if types.is_temporal(kind) and not types.is_interval(kind):
        return _times(array, path, hidden, is_required=bool(path) and not optional)
    if isinstance(logical := logical_type(kind), Decimal):
        text = _flat(_decimal_text(array, logical, path), path, optional, hidden)
        return text.copy(parameters=text.parameters | logical.parameters())
    if types.is_fixed_size_binary(kind):
        size = kind.byte_width
        data = _buffer(array, 1, np.uint8, array.offset * size, len(array) * size)
        raw = ak.contents.NumpyArray(data, parameters={"__array__": "byte"})
        return ak.contents.RegularArray(
            raw, size, len(array), parameters={"__array__": "bytestring"}
        )
    if types.is_string_view(kind) or types.is_binary_view(kind):
        plain = pa.large_string() if types.is_string_view(kind) else pa.large_binary()
        return _flat(array.cast(plain), path, optional, hidden)
    if kind not in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        raise UnreadableType(path, kind)
    width = np.int32 if kind in (pa.string(), pa.binary()) else np.int64
    offsets = _buffer(array, 1, width, array.offset, len(array) + 1)
    data = _buffer(array, 2, np.uint8, int(offsets[0]), int(offsets[-1] - offsets[0]))
    is_text = kind in (pa.string(), pa.large_string())
    outer, inner = ("string", "char") if is_text else ("bytestring", "byte")
    return ak.contents.ListOffsetArray(
        Index(offsets - offsets[0]),
        ak.contents.NumpyArray(data, parameters={"__array__": inner}),
        parameters={"__array__": outer},
    )


def _decimal_text(array: "pyarrow.Array", kind: Decimal, path: Path) -> "pyarrow.Array":
    """Return decimals as `Decimal.text_of` spells them, which is never with an exponent."""
    pa, scale = arrow(), kind.scale
    # Past this scale, Arrow can neither print a decimal nor parse one.
    if abs(scale) > DIGITS[kind.bits]:
        raise UnreadableType(path, array.type)
    try:
        array.validate(full=True)
    except pa.ArrowInvalid:
        raise ValueError(
            f"cannot store {column_name(path)}: a value has more digits than its type, "
            f"{array.type}, allows. Cast the column to a wider type."
        ) from None
    if 0 <= scale <= _MOST_PLAIN_SCALE:
        return array.cast(pa.large_string())
    compute = require("pyarrow.compute", "arrow", "Reading Arrow data")
    text = array.view(of_decimals(replace(kind, scale=0))).cast(pa.large_string())
    if scale < 0:
        return compute.replace_substring_regex(text, "^-?[1-9].*$", r"\0" + "0" * -scale)
    text = compute.utf8_replace_slice(compute.utf8_zero_fill(text, scale + 2), -scale, -scale, ".")
    # The padding left room for a minus sign, so a positive number has a zero too many: "00.1".
    return compute.replace_substring_regex(text, r"^0(\d)", r"\1")


def _times(
    array: "pyarrow.Array", path: Path, hidden: Array | None, *, is_required: bool
) -> Content:
    types, kind = arrow().types, array.type
    parameters = parameters_for(kind)
    unit = "D" if types.is_date32(kind) else "ms" if types.is_date64(kind) else kind.unit
    # Keep "not nullable" as a parameter. Without it, an export would declare the times nullable,
    # since it writes NaT as null.
    if is_required:
        parameters = never_null(parameters)
    dtype = f"{'m' if types.is_duration(kind) else 'M'}8[{unit}]"
    times = _numbers(array).astype(np.int64, copy=False).view(dtype)
    if (np.isnat(times) if hidden is None else np.isnat(times) & ~hidden).any():
        raise ValueError(
            f"cannot store {column_name(path)}: it has the time -2**63, which NumPy takes for "
            "NaT. Replace that value, with null if it stands for a missing time."
        )
    return ak.contents.NumpyArray(times, parameters=parameters)


def _nested(
    array: "pyarrow.Array", declared: "pyarrow.DataType", path: Path, hidden: Array | None
) -> Content:
    """Return the layout of an array of structs, lists or maps, ignoring its nulls."""
    pa, kind = arrow(), array.type
    if pa.types.is_struct(kind):
        names = [field.name for field in kind]
        whole = kind.num_fields == declared.num_fields
        fields = [
            layout_of(array.field(i), declared.field(i if whole else name), (*path, name), hidden)
            for i, name in enumerate(names)
        ]
        return ak.contents.RecordArray(fields, names, len(array))
    if pa.types.is_fixed_size_list(kind):
        size = kind.list_size
        items = array.values.slice(array.offset * size, len(array) * size)
        inside = None if hidden is None else np.repeat(hidden, size)
        content = layout_of(items, declared.value_field, path, inside)
        return ak.contents.RegularArray(content, size, len(array))
    if pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind):
        offsets = offsets_from(_numbers(array.value_lengths().fill_null(0)))
        content = layout_of(array.flatten(), declared.value_field, path)
        return ak.contents.ListOffsetArray(Index(offsets), content)
    width = np.int64 if pa.types.is_large_list(kind) else np.int32
    offsets = _buffer(array, 1, width, array.offset, len(array) + 1)
    items = array.values.slice(offsets[0], offsets[-1] - offsets[0])
    inside = None if hidden is None else np.repeat(hidden, np.diff(offsets))
    content = layout_of(items, declared.field(0), path, inside)
    parameters = parameters_for(kind)
    if pa.types.is_map(kind):
        content = content.copy(fields=["key", "value"])
    return ak.contents.ListOffsetArray(Index(offsets - offsets[0]), content, parameters=parameters)


def _categorical(
    array: "pyarrow.DictionaryArray",
    nullable: bool,
    path: Path,
    parameters: dict[str, Any],
    hidden: Array | None,
) -> Content:
    pa, kind, categories = arrow(), array.type, array.dictionary
    wide = pa.int64() if kind.index_type.bit_width == 64 else pa.int32()
    index = _numbers(array.indices.cast(wide).fill_null(-1))
    if categories.null_count:
        # Arrow allows a null among the categories, and awkward does not.
        valid = categories.is_valid().to_numpy(zero_copy_only=False)
        places = np.append(np.where(valid, np.cumsum(valid) - 1, -1), -1)
        index, categories = places[index].astype(index.dtype), categories.filter(valid)
    content = layout_of(categories, _not_nullable(categories.type), path)
    if content.is_option or content.is_indexed:
        raise UnreadableType(path, kind)
    parameters = parameters | {"__array__": "categorical"} | parameters_for(kind)
    if hidden is not None and hidden.any():
        # Under a parent's null, an index may be out of range, and is replaced below. If there is no
        # category to point at, make one up, unless the categories are ordered: their logical type
        # would then list the made-up category.
        if not (nullable or content.length or kind.ordered or content.is_unknown):
            content = content.form.length_one_array()
        # A valid index stays, so that the write can find the categories that only hidden rows use.
        is_wrong = hidden & ((index < 0) | (index >= content.length))
        index = np.where(is_wrong, -1 if nullable or not content.length else 0, index)
    if nullable or (index < 0).any():
        return ak.contents.IndexedOptionArray(Index(index), content, parameters=parameters)
    return ak.contents.IndexedArray(Index(index), content, parameters=parameters)


def _not_nullable(kind: "pyarrow.DataType") -> "pyarrow.Field":
    return arrow().field("", kind, nullable=arrow().types.is_null(kind))


def _union(
    array: "pyarrow.UnionArray",
    declared: "pyarrow.DataType",
    path: Path,
    parameters: dict[str, Any],
) -> Content:
    kind, count = array.type, array.type.num_fields
    members = [layout_of(array.field(i), declared.field(i), path) for i in range(count)]
    if not members or any(member.is_union for member in members):
        raise UnreadableType(path, kind)
    numbers = np.zeros(128, np.int8)
    numbers[kind.type_codes] = range(count)
    tags = numbers[_buffer(array, 1, np.int8, array.offset, len(array))]
    if kind.mode == "dense":
        index = _buffer(array, 2, np.int32, array.offset, len(array))
    else:
        index = np.arange(len(array), dtype=np.int32)
    if count == 1:
        return ak.contents.IndexedArray.simplified(Index(index), members[0])
    if any(member.is_option for member in members):
        # Awkward requires that all members of a union are optional, or that none is.
        members = [m if m.is_option else ak.contents.UnmaskedArray.simplified(m) for m in members]
    return ak.contents.UnionArray(Index(tags), Index(index), members, parameters=parameters)
