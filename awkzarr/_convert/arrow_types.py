"""Arrow batches as Awkward Arrays, with the Arrow types that `ak.from_arrow` lacks."""

from collections import Counter
from types import ModuleType
from typing import TYPE_CHECKING

import awkward as ak

from awkzarr._convert.errors import FileError
from awkzarr._errors import printable, quoted, require
from awkzarr._upstream.arrow import types_from_metadata

if TYPE_CHECKING:
    import pyarrow


def arrow() -> ModuleType:
    """pyarrow, which is optional."""
    return require("pyarrow", "convert", "Reading Parquet and Feather")


def to_awkward(
    batch: "pyarrow.RecordBatch | None", declared: "pyarrow.Schema", name: str
) -> ak.Array:
    """Convert a batch that has some or all of the columns of a file's schema, `declared`.

    None gives an array of no rows, with every column. `name` is what an error calls the file.
    """
    pa = arrow()
    for column, count in Counter(declared.names).items():
        if count > 1:
            raise FileError(f"{name}: two columns are named {quoted(column)}.")
    fields = []
    for field in declared if batch is None else batch.schema:
        try:
            fields.append(_plain(field, declared.field(field.name)))
        except NotImplementedError as error:
            if batch is not None:
                raise FileError(
                    f"{name}: the column {quoted(field.name)} has the Arrow type "
                    f"{printable(str(error))}, which awkzarr does not read. "
                    "Choose columns that leave it out."
                ) from None
            # Without a batch this only lists the columns, and the user may leave this one out.
            fields.append(pa.field(field.name, pa.null()))
    schema = pa.schema(fields, declared.metadata)
    batches = []
    if batch is not None:
        pairs = zip(batch.columns, schema.types, strict=True)
        columns = [column if column.type == kind else column.cast(kind) for column, kind in pairs]
        batches = [pa.RecordBatch.from_arrays(columns, schema=schema)]
    table = types_from_metadata(pa.Table.from_batches(batches, schema))
    # With a mask even where nothing is missing, every batch has the same form.
    array = ak.from_arrow(table, generate_bitmasks=True)
    if isinstance(array, ak.Record):
        return ak.Array(array.layout.array, attrs=array.attrs)
    return array


def _plain(field: "pyarrow.Field", declared: "pyarrow.Field") -> "pyarrow.Field":
    """A field for the same values in Arrow types that awkward knows."""
    # pyarrow calls a list's items optional when it has read only some of their fields.
    return field.with_type(_plain_type(field.type, declared.type)).with_nullable(declared.nullable)


def _plain_type(kind: "pyarrow.DataType", declared: "pyarrow.DataType") -> "pyarrow.DataType":
    pa = arrow()
    types = pa.types
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name == "awkward":
            return kind
        return _plain_type(kind.storage_type, declared.storage_type)
    declared = getattr(declared, "storage_type", declared)
    if types.is_map(kind):
        pair = [
            _plain(kind.key_field, declared.key_field).with_name("key"),
            _plain(kind.item_field, declared.item_field).with_name("value"),
        ]
        return pa.list_(pa.field("item", pa.struct(pair), nullable=False))
    if types.is_struct(kind):
        return pa.struct([_plain(field, declared.field(field.name)) for field in kind])
    if types.is_list(kind):
        return pa.list_(_plain(kind.value_field, declared.value_field))
    if types.is_large_list(kind):
        return pa.large_list(_plain(kind.value_field, declared.value_field))
    if types.is_fixed_size_list(kind):
        return pa.list_(_plain(kind.value_field, declared.value_field), kind.list_size)
    if types.is_dictionary(kind):
        index = pa.int64() if kind.index_type.bit_width == 64 else pa.int32()
        return pa.dictionary(index, _plain_type(kind.value_type, kind.value_type), kind.ordered)
    # Text is the only type in awkward that holds every decimal exactly.
    if types.is_decimal(kind) or types.is_string_view(kind):
        return pa.large_string()
    if types.is_binary_view(kind):
        return pa.large_binary()
    # Awkward reads no list views or run ends, and it rounds and confuses the members of a union.
    if kind.num_fields:
        raise NotImplementedError(kind)
    return kind
