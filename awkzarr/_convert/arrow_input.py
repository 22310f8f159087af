"""Rows from Parquet and Feather, through Arrow."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import awkward as ak

from awkzarr._convert.arrow_types import arrow, to_awkward
from awkzarr._convert.errors import FileError
from awkzarr._convert.input_file import BATCH_BYTES, InputFile
from awkzarr._errors import require

if TYPE_CHECKING:
    import pyarrow
    import pyarrow.parquet

    from awkzarr._ranges import Array

# A dictionary hides the size of its strings from the footer, so the estimate needs a ceiling.
_MAX_BATCH_ROWS = 2**16


class ParquetInput(InputFile):
    """A Parquet file, of which only the wanted columns are read."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._int96_unit = self._choose_int96_unit()
        with self._open(self._int96_unit) as file:
            self.length = file.metadata.num_rows
            self._empty = to_awkward(None, file.schema_arrow, self.name)
            self.attrs = dict(self._empty.attrs)

    def form(self) -> ak.forms.Form:
        return self._empty.layout.form

    def batches(self, wanted: ak.forms.Form | None = None) -> Iterator[ak.Array]:
        with self._open(self._int96_unit) as file:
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
                    yield to_awkward(batch, schema, self.name)
        if not self.length:
            yield self._empty

    def _choose_int96_unit(self) -> str:
        """Spark's old timestamps count nanoseconds, and pyarrow wraps those that overflow int64."""
        nanoseconds_fit = microseconds_fit = True
        with self._open("ns") as fine, self._open("us") as coarse:
            for name in [leaf.path for leaf in fine.schema if leaf.physical_type == "INT96"]:
                for ns, us in zip(_ticks(fine, name), _ticks(coarse, name), strict=True):
                    nanoseconds_fit &= bool((ns // 1000 == us).all())
                    microseconds_fit &= bool((ns == us * 1000).all())
        if not (nanoseconds_fit or microseconds_fit):
            raise FileError(
                f"{self.name}: its INT96 times have both nanoseconds and years outside 1678 to "
                "2261, and no 64-bit time holds both."
            )
        return "ns" if nanoseconds_fit else "us"

    @contextmanager
    def _open(self, int96_unit: str) -> Iterator["pyarrow.parquet.ParquetFile"]:
        parquet = require("pyarrow.parquet", "convert", "Reading Parquet")
        # Without these two buffer settings, pyarrow loads a whole row group however large it is.
        with self.path.open("rb") as data, self.reading("it as Parquet"):
            yield parquet.ParquetFile(
                data,
                buffer_size=2**16,
                pre_buffer=False,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit=int96_unit,
            )


class FeatherInput(InputFile):
    """A Feather (Arrow IPC) file, read in the batches in which it was written."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._open(None) as (schema, _):
            self._names = schema.names
            self._empty = to_awkward(None, schema, self.name)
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
                    yield to_awkward(batch, batch.schema, self.name)
        if not self.length:
            yield self._empty

    @contextmanager
    def _open(
        self, fields: list[int] | None
    ) -> Iterator[tuple["pyarrow.Schema", Iterator["pyarrow.RecordBatch"]]]:
        """The schema and batches of some columns or all: of Feather 1, Feather 2 or a stream."""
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


def _ticks(file: "pyarrow.parquet.ParquetFile", leaf: str) -> Iterator["Array"]:
    """The times in one Parquet column as integers, whatever it is nested in."""
    for batch in file.iter_batches(_MAX_BATCH_ROWS, columns=[leaf]):
        values = batch.column(0)
        while values.type.num_fields:
            values = values.field(0) if arrow().types.is_struct(values.type) else values.values
        yield values.drop_null().to_numpy().view("int64")


def _rows_per_batch(group: "pyarrow.parquet.RowGroupMetaData", leaves: list[int]) -> int:
    columns = [group.column(leaf) for leaf in leaves]
    size: int = sum(max(c.total_uncompressed_size, 8 * c.num_values) for c in columns)
    rows: int = group.num_rows * BATCH_BYTES // max(size, 1)
    return max(1, min(rows, _MAX_BATCH_ROWS))


def _has_named_columns(names: list[str], form: ak.forms.Form) -> bool:
    """False for awkward's one nameless column, and for optional records, which span all columns."""
    return names != [""] and form.is_record


def _wanted_leaves(schema: "pyarrow.Schema", wanted: ak.forms.Form) -> list[int]:
    """The numbers of the Parquet columns that hold `wanted`."""
    if schema.names == [""]:
        flags = _leaf_flags(schema.field(0).type, wanted)
    elif _has_named_columns(schema.names, wanted):
        flags = _leaf_flags(arrow().struct(list(schema)), wanted)
    else:
        return []
    return [leaf for leaf, flag in enumerate(flags) if flag]


def _leaf_flags(kind: "pyarrow.DataType", wanted: ak.forms.Form | bool) -> Iterator[bool]:
    """For each leaf under an Arrow type, in order, whether it is wanted.

    `wanted` is the form of what to keep, or True for all of it, or False for none.
    """
    pa = arrow()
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
        elif all(name.isdecimal() for name in wanted.fields):
            # It may be a tuple, whose slots awkward would renumber if some were not read.
            yield from _leaf_flags(field.type, True)
        else:
            inner = field.name in wanted.fields and wanted.content(field.name)
            yield from _leaf_flags(field.type, inner)
