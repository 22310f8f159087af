"""Rows from Parquet and Feather, through Arrow."""

import json
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import awkward as ak

from awkzarr._adapters import arrow_in, geo, notes
from awkzarr._adapters.arrow_metadata import SchemaFacts, arrow, decoded, has_awkward_types
from awkzarr._convert.errors import FileError
from awkzarr._convert.input_file import BATCH_BYTES, InputFile
from awkzarr._convert.leftovers import named
from awkzarr._core.errors import quoted, require
from awkzarr._core.layout.base import Path as ColumnPath
from awkzarr._core.layout.logical import Geometry
from awkzarr._core.layout.logical.base import METADATA

if TYPE_CHECKING:
    import pyarrow
    import pyarrow.parquet

    from awkzarr._core.ranges import Array

# A dictionary hides the size of its strings from the footer, so the estimate needs a ceiling.
_MAX_BATCH_ROWS = 2**16
_NO_UNIT = (
    "its INT96 times have both nanoseconds and years outside 1678 to 2261, and no 64-bit time "
    "holds both"
)


class _ArrowInput(InputFile):
    """What the two formats share: the step from a schema and its batches to rows."""

    def _describe(
        self, schema: "pyarrow.Schema", shapes: dict[ColumnPath, Geometry] | None = None
    ) -> None:
        """Takes the file's attrs and geometries from its schema. `self.length` must be set.

        `shapes` has the geometry of each column of Parquet's type GEOMETRY or GEOGRAPHY.
        """
        self._facts = SchemaFacts(schema, self.length, self.name)
        self.attrs = self._facts.attrs
        self.leftovers |= named("Other libraries' notes", _lost_notes(schema))
        for path, kind in (shapes or {}).items():
            self._facts.shapes[path] = self._facts.shapes.get(path, kind).completed(kind)
            self._facts.field_notes[path] = geo.PARQUET_TYPE
        for name, count in Counter(schema.names).items():
            if count > 1:
                self.unreadable[name] = f"two columns are named {quoted(name)}"
        pa, fields = arrow(), {field.name: field for field in schema}
        while True:
            blank = {name: pa.field(name, pa.null()) for name in self.unreadable}
            self._schema = pa.schema((fields | blank).values(), schema.metadata)
            try:
                self._empty = self._rows(arrow_in.empty_batch(self._schema), 0)
                return
            except arrow_in.UnreadableType as error:
                self.unreadable[error.path[0]] = error.reason

    def _rows(self, batch: "pyarrow.RecordBatch", start: int) -> ak.Array:
        return arrow_in.from_batch(batch, self._schema, self._facts, start)

    def form(self) -> ak.forms.Form:
        return self._empty.layout.form


class ParquetInput(_ArrowInput):
    """A Parquet file, of which only the wanted columns are read."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._int96_units = self._fitting_int96_units()
        with self._open("ns") as file:
            self.length = file.metadata.num_rows
            self._describe(file.schema_arrow, _geometries(file))

    def batches(self, wanted: ak.forms.Form | None = None) -> Iterator[ak.Array]:
        with self._open(self._int96_unit(wanted)) as file:
            schema, leaves = file.schema_arrow, list(range(len(file.schema)))
            names, start = None, 0
            if wanted is not None and (chosen := _wanted_leaves(schema, wanted)) is not None:
                leaves = chosen
                names = [file.schema.column(leaf).path for leaf in leaves]
                # Dots in field names can give two leaves one path, and pyarrow then reads both.
                names = list(dict.fromkeys(names))
            # One row group at a time: pyarrow cannot join the nested dictionaries of two.
            for group in range(file.num_row_groups):
                size = _rows_per_batch(file.metadata.row_group(group), leaves)
                for batch in file.iter_batches(size, row_groups=[group], columns=names):
                    yield self._rows(batch, start)
                    start += len(batch)
        if not self.length:
            yield self._empty

    def _fitting_int96_units(self) -> dict[str, set[str]]:
        """Spark's old timestamps count nanoseconds, and pyarrow wraps those that overflow int64.

        This gives the units that hold all of them, for each top-level column that has some.
        """
        found: dict[str, set[str]] = {}
        with self._open("ns") as fine, self._open("us") as coarse:
            for (owner, *_), leaf in _leaves(fine):
                if leaf.physical_type != "INT96":
                    continue
                units = found.setdefault(owner, {"ns", "us"})
                for ns, us in zip(_ticks(fine, leaf.path), _ticks(coarse, leaf.path), strict=True):
                    units -= set() if (ns // 1000 == us).all() else {"ns"}
                    units -= set() if (ns == us * 1000).all() else {"us"}
        self.unreadable |= {name: _NO_UNIT for name, units in found.items() if not units}
        return found

    def _int96_unit(self, wanted: ak.forms.Form | None) -> str:
        """pyarrow takes one unit for the whole file."""
        fitting = {"ns", "us"}
        for name, units in self._int96_units.items():
            fitting &= units if wanted is None or name in wanted.fields else fitting
        if not fitting:
            raise FileError(f"{self.name}: {_NO_UNIT}.")
        return "ns" if "ns" in fitting else "us"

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


class FeatherInput(_ArrowInput):
    """A Feather (Arrow IPC) file, read in the batches in which it was written."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._open(None) as (schema, _):
            self._names = schema.names
            # The footer has no row count, so count the rows of one column.
            with self._open([0] if self._names else None) as (_, batches):
                self.length = sum(map(len, batches))
            self._describe(schema)

    def batches(self, wanted: ak.forms.Form | None = None) -> Iterator[ak.Array]:
        fields, start = None, 0
        if wanted is not None and _has_named_columns(self._names, wanted):
            fields = [i for i, name in enumerate(self._names) if name in wanted.fields]
        # To pyarrow no columns means all, so one is read to count the rows.
        with self._open([0] if fields == [] else fields) as (_, batches):
            for batch in filter(len, batches):
                # Unlike Parquet's decoder, the IPC reader trusts the offsets that it is given.
                batch.validate(full=True)
                yield self._rows(batch.select([]) if fields == [] else batch, start)
                start += len(batch)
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


def _lost_notes(schema: "pyarrow.Schema") -> set[str]:
    """The keys of a schema's metadata that are neither kept nor made anew on the way out."""
    described = decoded(schema.metadata)
    kept = notes.digested({METADATA: described}).get(METADATA, {})
    lost: set[str] = described.keys() - kept.keys() - {"pandas", "geo"}
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        for column in json.loads(described["geo"])["columns"].values():
            lost |= {f"geo: {key}" for key in column.keys() & {"covering", "orientation"}}
    return lost


def _leaves(
    file: "pyarrow.parquet.ParquetFile",
) -> Iterator[tuple[ColumnPath, "pyarrow.parquet.ColumnSchema"]]:
    """Each of a file's Parquet columns, with the names of the fields that lead to it."""

    def paths(kind: "pyarrow.DataType", path: ColumnPath) -> Iterator[ColumnPath]:
        kind = getattr(kind, "storage_type", kind)
        if not kind.num_fields:
            yield path
        for field in map(kind.field, range(kind.num_fields)):
            yield from paths(field.type, (*path, field.name) if is_struct(kind) else path)

    is_struct = arrow().types.is_struct
    found = [path for field in file.schema_arrow for path in paths(field.type, (field.name,))]
    return zip(found, file.schema, strict=True)


def _geometries(file: "pyarrow.parquet.ParquetFile") -> dict[ColumnPath, Geometry]:
    described = file.metadata.metadata or {}
    kinds = ((path, geo.of_parquet_column(leaf, described)) for path, leaf in _leaves(file))
    return {path: kind for path, kind in kinds if kind}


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


def _wanted_leaves(schema: "pyarrow.Schema", wanted: ak.forms.Form) -> list[int] | None:
    """The numbers of the Parquet columns that hold `wanted`; None if all are needed."""
    if schema.names == [""]:
        flags = _leaf_flags(schema.field(0).type, wanted)
    elif _has_named_columns(schema.names, wanted):
        flags = _leaf_flags(arrow().struct(list(schema)), wanted)
    else:
        return None
    leaves = [leaf for leaf, flag in enumerate(flags) if flag]
    # Awkward cannot make its own types from no columns.
    return None if not leaves and has_awkward_types(schema) else leaves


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
        elif wanted.fields and all(name.isdecimal() for name in wanted.fields):
            # It may be a tuple, whose slots awkward would renumber if some were not read.
            yield from _leaf_flags(field.type, True)
        else:
            inner = field.name in wanted.fields and wanted.content(field.name)
            yield from _leaf_flags(field.type, inner)
