"""Rows from Parquet and Feather, through Arrow."""

import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import awkward as ak

from awkzarr._errors import quoted, require
from awkzarr._interop.files.source import BATCH_BYTES, FileError, Source

# A dictionary hides the size of its strings from the footer, so the estimate needs a ceiling.
_MAX_BATCH_ROWS = 2**16


class ParquetSource(Source):
    """A Parquet file, of which only the wanted columns are read."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._open() as file:
            self.length = file.metadata.num_rows
            self._empty = _to_awkward(None, file.schema_arrow, self.name)
            self.attrs = dict(self._empty.attrs)

    def form(self) -> ak.forms.Form:
        return self._empty.layout.form

    def batches(self, wanted: ak.forms.Form | None = None) -> Iterator[ak.Array]:
        with self._open() as file:
            schema, leaves = file.schema_arrow, list(range(len(file.schema)))
            names = None
            if wanted is not None:
                leaves = _wanted_leaves(schema, wanted) or leaves
                names = [file.schema.column(leaf).path for leaf in leaves]
                # Dots in field names can give two leaves one path, and pyarrow then reads both.
                names = list(dict.fromkeys(names))
            # One row group at a time: pyarrow cannot join the nested dictionaries of two.
            for group in range(file.num_row_groups):
                size = _rows_per_batch(file.metadata.row_group(group), leaves)
                for batch in file.iter_batches(size, row_groups=[group], columns=names):
                    yield _to_awkward(batch, schema, self.name)
        if not self.length:
            yield self._empty

    @contextmanager
    def _open(self) -> Iterator[Any]:
        parquet = require("pyarrow.parquet", "convert", "Reading Parquet")
        # Without these two buffer settings, pyarrow loads a whole row group however large it is.
        with self.path.open("rb") as data, self.reading("it as Parquet"):
            yield parquet.ParquetFile(
                data, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True
            )


class FeatherSource(Source):
    """A Feather (Arrow IPC) file, read in the batches in which it was written."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._open(None) as (schema, _):
            self._names = schema.names
            self._empty = _to_awkward(None, schema, self.name)
            self.attrs = dict(self._empty.attrs)
        # The footer has no row count, so count the rows of one column.
        with self._open([0] if self._names else None) as (_, batches):
            self.length = sum(map(len, batches))

    def form(self) -> ak.forms.Form:
        return self._empty.layout.form

    def batches(self, wanted: ak.forms.Form | None = None) -> Iterator[ak.Array]:
        fields = None
        if wanted is not None and _has_named_columns(self._names, wanted):
            fields = [i for i, name in enumerate(self._names) if name in wanted.fields]
        with self._open(fields) as (_, batches):
            for batch in batches:
                # Unlike Parquet's decoder, the IPC reader trusts the offsets that it is given.
                batch.validate(full=True)
                if len(batch):
                    yield _to_awkward(batch, batch.schema, self.name)
        if not self.length:
            yield self._empty

    @contextmanager
    def _open(self, fields: list[int] | None) -> Iterator[tuple[Any, Iterator[Any]]]:
        ipc = require("pyarrow.ipc", "convert", "Reading Feather")
        with self.path.open("rb") as data, self.reading("it as Feather"):
            magic = data.read(6)
            data.seek(0)
            options = ipc.IpcReadOptions(included_fields=fields)
            if magic.startswith(b"FEA1"):
                feather = require("pyarrow.feather", "convert", "Reading Feather")
                with warnings.catch_warnings(action="ignore"):
                    table = feather.read_table(data, columns=fields)
                yield table.schema, iter(table.to_batches())
            elif magic == b"ARROW1":
                file = ipc.open_file(data, options=options)
                yield file.schema, map(file.get_batch, range(file.num_record_batches))
            else:
                stream = ipc.open_stream(data, options=options)
                yield stream.schema, iter(stream)


def _arrow() -> Any:
    return require("pyarrow", "convert", "Reading Parquet and Feather")


def _rows_per_batch(group: Any, leaves: list[int]) -> int:
    columns = [group.column(leaf) for leaf in leaves]
    size: int = sum(max(c.total_uncompressed_size, 8 * c.num_values) for c in columns)
    rows: int = group.num_rows * BATCH_BYTES // max(size, 1)
    return max(1, min(rows, _MAX_BATCH_ROWS))


def _has_named_columns(names: list[str], form: ak.forms.Form) -> bool:
    """False for awkward's one nameless column, and for optional records, which span all columns."""
    return names != [""] and form.is_record


def _wanted_leaves(schema: Any, wanted: ak.forms.Form) -> list[int]:
    """The numbers of the Parquet columns that hold `wanted`."""
    if schema.names == [""]:
        flags = _leaf_flags(schema.field(0).type, wanted)
    elif _has_named_columns(schema.names, wanted):
        flags = _leaf_flags(_arrow().struct(list(schema)), wanted)
    else:
        return []
    return [leaf for leaf, flag in enumerate(flags) if flag]


def _leaf_flags(kind: Any, wanted: ak.forms.Form | bool) -> Iterator[bool]:
    """For each leaf under an Arrow type, in order, whether it is wanted."""
    pa = _arrow()
    kind = getattr(kind, "storage_type", kind)
    while not isinstance(wanted, bool) and (wanted.is_option or wanted.is_indexed):
        wanted = wanted.content
    if not kind.num_fields:
        yield wanted is not False
    for field in map(kind.field, range(kind.num_fields)):
        if isinstance(wanted, bool) or pa.types.is_map(kind):
            yield from _leaf_flags(field.type, wanted is not False)
        elif not pa.types.is_struct(kind):
            yield from _leaf_flags(field.type, wanted.content)
        elif wanted.is_tuple:
            yield from _leaf_flags(field.type, True)
        else:
            inner = field.name in wanted.fields and wanted.content(field.name)
            yield from _leaf_flags(field.type, inner)


def _to_awkward(batch: Any, declared: Any, name: str) -> ak.Array:
    """A batch with some or all of the columns of the schema `declared`; None gives no rows."""
    pa = _arrow()
    # `ak.from_parquet` restores awkward's types with this, but reads no less than a row group.
    from awkward._connect.pyarrow import convert_native_arrow_table_to_awkward

    for column, count in Counter(declared.names).items():
        if count > 1:
            raise FileError(f"{name}: two columns are named {quoted(column)}.")
    fields = declared if batch is None else batch.schema
    schema = pa.schema([_plain(f, declared.field(f.name)) for f in fields], declared.metadata)
    batches = []
    if batch is not None:
        pairs = zip(batch.columns, schema.types, strict=True)
        columns = [column if column.type == kind else column.cast(kind) for column, kind in pairs]
        batches = [pa.RecordBatch.from_arrays(columns, schema=schema)]
    table = convert_native_arrow_table_to_awkward(pa.Table.from_batches(batches, schema))
    # With a mask even where nothing is missing, every batch has the same form.
    array = ak.from_arrow(table, generate_bitmasks=True)
    if isinstance(array, ak.Record):
        return ak.Array(array.layout.array, attrs=array.attrs)
    return array


def _plain(field: Any, declared: Any) -> Any:
    """A field for the same values in Arrow types that awkward knows."""
    # pyarrow calls a list's items optional when it has read only some of their fields.
    return field.with_type(_plain_type(field.type, declared.type)).with_nullable(declared.nullable)


def _plain_type(kind: Any, declared: Any) -> Any:
    pa = _arrow()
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
    return kind
