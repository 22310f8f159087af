"""Reading Feather, which is Arrow's own file format. Parquet shares the base class."""

import json
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import awkward as ak

from awkzarr._adapters import arrow_in, geoparquet
from awkzarr._adapters.arrow_types import SchemaFacts, arrow, decoded
from awkzarr._convert.input_file import InputFile, named
from awkzarr._core.errors import quoted, require
from awkzarr._core.format import column_attrs
from awkzarr._core.layout import forms
from awkzarr._core.layout.logical import Geometry
from awkzarr._core.layout.logical.base import METADATA
from awkzarr._core.layout.node import Path as ColumnPath

if TYPE_CHECKING:
    import pyarrow


class ArrowInput(InputFile):
    """What Feather and Parquet share: the step from Arrow's schema and batches to rows."""

    def _describe(
        self, schema: "pyarrow.Schema", shapes: dict[ColumnPath, Geometry] | None = None
    ) -> None:
        """Take the form, attrs and unreadable columns from the schema. `length` must be set first.

        `shapes` has the geometry of each column of Parquet's type GEOMETRY or GEOGRAPHY.
        """
        self._facts = SchemaFacts(schema, self.length, self.name)
        self._attrs = self._facts.attrs
        self.leftovers |= named("Other libraries' notes", _lost_metadata_keys(schema))
        for path, kind in (shapes or {}).items():
            self._facts.shapes[path] = self._facts.shapes.get(path, kind).completed(kind)
            self._facts.field_notes[path] = geoparquet.PARQUET_TYPE
        for name, count in Counter(schema.names).items():
            if count > 1:
                self.unreadable[name] = f"two columns are named {quoted(name)}"
        pa, fields = arrow(), {field.name: field for field in schema}
        while True:
            blank = {name: pa.field(name, pa.null()) for name in self.unreadable}
            self._schema = pa.schema((fields | blank).values(), schema.metadata)
            try:
                self._empty = self._rows(arrow_in.empty_batch(self._schema), 0)
                self.node = forms.from_form(self._empty.layout.form)
                return
            except arrow_in.UnreadableType as error:
                self.unreadable[error.path[0]] = error.reason

    def _rows(self, batch: "pyarrow.RecordBatch", start: int) -> ak.Array:
        """Return the rows of a batch that starts at the file's row `start`."""
        return arrow_in.from_batch(batch, self._schema, self._facts, start)


class FeatherInput(ArrowInput):
    """A Feather (Arrow IPC) file, read in the batches in which it was written."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._open(None) as (schema, _):
            self._names = schema.names
            # The footer has no row count, so count the rows of one column.
            with self._open([0] if self._names else None) as (_, batches):
                self.length = sum(map(len, batches))
            self._describe(schema)

    def batches(self, columns: Sequence[ColumnPath] | None = None) -> Iterator[ak.Array]:
        wanted = None if columns is None else self.form_of(columns)
        fields, start = None, 0
        if wanted is not None and has_named_columns(self._names, wanted):
            fields = [i for i, name in enumerate(self._names) if name in wanted.fields]
        # To pyarrow no columns means all, so one is read to count the rows.
        with self._open([0] if fields == [] else fields) as (_, batches):
            for batch in filter(len, batches):
                # Unlike Parquet's decoder, the IPC reader trusts the offsets in the file.
                batch.validate(full=True)
                yield self._rows(batch.select([]) if fields == [] else batch, start)
                start += len(batch)
        if not self.length:
            yield self._empty

    @contextmanager
    def _open(
        self, fields: list[int] | None
    ) -> Iterator[tuple["pyarrow.Schema", Iterator["pyarrow.RecordBatch"]]]:
        """Give the schema and the batches of the columns numbered in `fields`; None means all.

        The file may be Feather 1, Feather 2 or an Arrow stream.
        """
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


def _lost_metadata_keys(schema: "pyarrow.Schema") -> set[str]:
    """Return the keys of a schema's metadata that are neither kept nor made anew for an output."""
    described = decoded(schema.metadata)
    kept = column_attrs.digested({METADATA: described}).get(METADATA, {})
    lost: set[str] = described.keys() - kept.keys() - {"pandas", "geo"}
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        for column in json.loads(described["geo"])["columns"].values():
            lost |= {f"geo: {key}" for key in column.keys() & {"covering", "orientation"}}
    return lost


def has_named_columns(names: list[str], form: ak.forms.Form) -> bool:
    """Whether a file's columns, called `names`, are the fields of a form.

    They are not if awkward wrote rows that are no records as one nameless column, or if the records
    are optional, since a missing record spans all columns.
    """
    return names != [""] and form.is_record
