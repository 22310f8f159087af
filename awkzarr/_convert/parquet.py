"""Reading and writing Parquet, through Arrow.

An input is a file, or a folder of files in which subfolders such as `year=2020` stand for columns.
"""

import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import awkward as ak
import numpy as np
from awkward.contents import Content

from awkzarr._adapters import arrow_out, arrow_types, geoparquet, pandas_note
from awkzarr._adapters.arrow_internals import types_to_metadata
from awkzarr._adapters.arrow_types import arrow, has_awkward_types
from awkzarr._convert import FileError
from awkzarr._convert.feather import ArrowInput, has_named_columns
from awkzarr._convert.input_file import BATCH_BYTES, InputFile, InputSpec, named
from awkzarr._convert.output_file import (
    OutputFile,
    check_same_type,
    check_utf8,
    new_file,
    normalized,
    refusal,
    types_differ,
)
from awkzarr._core.errors import listed, printable, quoted, require
from awkzarr._core.layout import assembly, builders, categories, forms
from awkzarr._core.layout.join import MeaningsDiffer, TypesDiffer, join
from awkzarr._core.layout.logical import Geometry
from awkzarr._core.layout.logical.base import METADATA
from awkzarr._core.layout.logical.geometries import LIST_DEPTHS
from awkzarr._core.layout.node import PLAIN, Node
from awkzarr._core.layout.node import Path as ColumnPath
from awkzarr._core.layout.traversal import map_children, walk, walk_paths
from awkzarr._core.layout.union_mapping import fits

if TYPE_CHECKING:
    import pyarrow
    import pyarrow.parquet

    from awkzarr._core.ranges import Array

SUFFIXES = (".parquet", ".parq", ".pq")
MAGIC = b"PAR1"

# A batch's size is estimated from the footer, which hides the size of dictionary-encoded strings.
# So the number of rows has a ceiling too.
_MAX_BATCH_ROWS = 2**16
_NO_INT96_UNIT = (
    "its INT96 times have both nanoseconds and years outside 1678 to 2261, and no 64-bit time "
    "holds both"
)
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# A partition's value is an integer only in the plain spelling: "007" and "+7" stay text.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
# Names such as "v2.metadata.json", "00002-<uuid>.gz.metadata.json" or "snap-<id>-1-<uuid>.avro".
_ICEBERG_METADATA = re.compile(
    r"(v\d+|(\d+-)?[0-9a-f-]{36})(\.gz)?\.metadata\.json(\.gz)?|snap-\d+-.*\.avro"
)
_CODECS = {"auto": ("zstd", None), "fast": ("snappy", None), "small": ("zstd", 12)}
# The largest time that Parquet holds, in each unit. Parquet stores seconds as milliseconds.
_TIME_LIMITS = {
    "datetime64[D]": 2**31 - 1,
    "datetime64[s]": 2**63 // 1000,
    "timedelta64[s]": 2**63 - 1,
    **{f"{k}64[{u}]": 2**63 - 1 for k in ("datetime", "timedelta") for u in ("ms", "us", "ns")},
}


class ParquetInput(ArrowInput):
    """A Parquet file, of which only the wanted columns are read."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._int96_units = self._fitting_int96_units()
        with self._open("ns") as file:
            self.length = file.metadata.num_rows
            self._describe(file.schema_arrow, _geometries(file))

    def batches(self, columns: Sequence[ColumnPath] | None = None) -> Iterator[ak.Array]:
        wanted = None if columns is None else self.form_of(columns)
        with self._open(self._int96_unit(wanted)) as file:
            schema, leaves = file.schema_arrow, list(range(len(file.schema)))
            names, start = None, 0
            if wanted is not None and (chosen := _wanted_leaves(schema, wanted)) is not None:
                leaves = chosen
                names = [file.schema.column(leaf).path for leaf in leaves]
                # Dots in field names can give two leaves one path, and pyarrow then reads both.
                names = list(dict.fromkeys(names))
            # Read one row group at a time: pyarrow cannot join nested dictionaries across groups.
            for group in range(file.num_row_groups):
                size = _rows_per_batch(file.metadata.row_group(group), leaves)
                for batch in file.iter_batches(size, row_groups=[group], columns=names):
                    yield self._rows(batch, start)
                    start += len(batch)
        if not self.length:
            yield self._empty

    def _fitting_int96_units(self) -> dict[str, set[str]]:
        """Return the units that hold all INT96 times, for each top-level column that has some.

        INT96 is Spark's old timestamp. It counts nanoseconds, and pyarrow wraps around without an
        error where the count overflows int64.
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
        self.unreadable |= {name: _NO_INT96_UNIT for name, units in found.items() if not units}
        return found

    def _int96_unit(self, wanted: ak.forms.Form | None) -> str:
        """Return one unit for the INT96 times of all wanted columns, as pyarrow takes only one."""
        fitting = {"ns", "us"}
        for name, units in self._int96_units.items():
            fitting &= units if wanted is None or name in wanted.fields else fitting
        if not fitting:
            raise FileError(f"{self.name}: {_NO_INT96_UNIT}.")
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


def _leaves(
    file: "pyarrow.parquet.ParquetFile",
) -> Iterator[tuple[ColumnPath, "pyarrow.parquet.ColumnSchema"]]:
    """Pair each of a file's Parquet columns with the path of field names that leads to it."""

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
    """Return the type of each column that Parquet marks as GEOMETRY or GEOGRAPHY."""
    described = file.metadata.metadata or {}
    kinds = ((path, geoparquet.of_parquet_column(leaf, described)) for path, leaf in _leaves(file))
    return {path: kind for path, kind in kinds if kind}


def _ticks(file: "pyarrow.parquet.ParquetFile", leaf: str) -> Iterator["Array"]:
    """Yield the times in one Parquet column as integers, whatever the column is nested in."""
    for batch in file.iter_batches(_MAX_BATCH_ROWS, columns=[leaf]):
        values = batch.column(0)
        while values.type.num_fields:
            values = values.field(0) if arrow().types.is_struct(values.type) else values.values
        yield values.drop_null().to_numpy().view("int64")


def _rows_per_batch(group: "pyarrow.parquet.RowGroupMetaData", leaves: list[int]) -> int:
    """Return how many rows of a row group take about `BATCH_BYTES` in the columns `leaves`."""
    columns = [group.column(leaf) for leaf in leaves]
    size: int = sum(max(c.total_uncompressed_size, 8 * c.num_values) for c in columns)
    rows: int = group.num_rows * BATCH_BYTES // max(size, 1)
    return max(1, min(rows, _MAX_BATCH_ROWS))


def _wanted_leaves(schema: "pyarrow.Schema", wanted: ak.forms.Form) -> list[int] | None:
    """Return the numbers of the Parquet columns that hold `wanted`; None if all are needed."""
    if schema.names == [""]:
        flags = _leaf_flags(schema.field(0).type, wanted)
    elif has_named_columns(schema.names, wanted):
        flags = _leaf_flags(arrow().struct(list(schema)), wanted)
    else:
        return None
    leaves = [leaf for leaf, flag in enumerate(flags) if flag]
    # Awkward cannot restore the types that it wrote unless some column is read.
    return None if not leaves and has_awkward_types(schema) else leaves


def _leaf_flags(kind: "pyarrow.DataType", wanted: ak.forms.Form | bool) -> Iterator[bool]:
    """Yield, for each leaf under an Arrow type in order, whether the leaf is wanted.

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
            # The struct may be a tuple, whose slots awkward would renumber if some were not read.
            yield from _leaf_flags(field.type, True)
        else:
            inner = field.name in wanted.fields and wanted.content(field.name)
            yield from _leaf_flags(field.type, inner)


class _Partition(ParquetInput):
    """One file of a folder. `constants` has the value of each column that its subfolders give."""

    def __init__(self, path: Path, constants: dict[str, Content]) -> None:
        self._constants = constants
        super().__init__(path)

    def _rows(self, batch: object, start: int) -> ak.Array:
        rows = super()._rows(batch, start)
        added = {k: v for k, v in self._constants.items() if k not in self._schema.names}
        if not added:
            return rows
        if not (record := rows.layout).is_record:
            raise FileError(
                f"{self.name}: its rows are not records, so its folders add no columns."
            )
        columns = [one[np.zeros(len(rows), np.int64)] for one in added.values()]
        fields, contents = [*record.fields, *added], [*record.contents, *columns]
        return ak.Array(record.copy(fields=fields, contents=contents, length=len(rows)))


def open_input(spec: InputSpec) -> list[ParquetInput]:
    """Open a file, or each file of a folder."""
    return _open_folder(spec.path) if spec.path.is_dir() else [ParquetInput(spec.path)]


def holds_parquet(folder: Path) -> bool:
    """Whether any of the first files below a folder is Parquet."""
    # Stop early: the folder may be a dataset without its `zarr.json`, with very many files.
    return any(map(_is_parquet, islice(_data_files(folder), 100)))


def _is_parquet(path: Path) -> bool:
    """Whether a file is Parquet. Its name counts too, so that a damaged file is reported."""
    with path.open("rb") as file:
        return path.name.lower().removesuffix(".gz").endswith(SUFFIXES) or file.read(4) == MAGIC


def _open_folder(folder: Path) -> list[ParquetInput]:
    """Open the Parquet files below a folder, in the order of their names: "2" before "10"."""
    name = printable(str(folder))
    hidden: list[Path] = []
    found = sorted(_data_files(folder, hidden.append), key=_natural_order)
    paths = list(filter(_is_parquet, found))
    if not paths:
        raise FileError(f"{name}: the folder holds no Parquet files.")
    if others := sorted(str(path.relative_to(folder)) for path in {*found} - {*paths}):
        warnings.warn(
            f"{name}: left out, as they are not Parquet: {listed(others, 8)}", stacklevel=2
        )
    keys = [_partition_values(path.relative_to(folder).parts[:-1]) for path in paths]
    columns = {
        key: _partition_column([one.get(key) for one in keys])
        for key in dict.fromkeys(key for one in keys for key in one)
    }
    files: list[ParquetInput] = [
        _Partition(path, {key: one[number : number + 1] for key, one in columns.items()})
        for number, path in enumerate(paths)
    ]
    files[0].leftovers |= named("Hidden files and folders", map(str, hidden))
    for file in files:
        file.given_as = name
    return files


def _data_files(
    folder: Path, passed_over: Callable[[Path], object] = lambda path: None
) -> Iterator[Path]:
    """Yield the files below a folder, but for hidden ones, whose names start with "." or "_".

    `passed_over` is called for each hidden folder, and for each hidden file with a Parquet suffix.
    A Delta, Iceberg or Hudi table on the way is an error.
    """

    def fail(error: OSError) -> None:
        raise error

    for place, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        _check_no_table(Path(place))
        hidden = {name for name in folders if name[0] in "._" and "=" not in name}
        folders[:] = [name for name in folders if name not in hidden]
        # macOS puts a file's attributes in "._NAME".
        marked = (name for name in names if name[0] in "._" and not name.startswith("._"))
        for name in hidden.union(name for name in marked if name.endswith(SUFFIXES)):
            passed_over(Path(place, name))
        yield from (Path(place, name) for name in names if name[0] not in "._")


def _natural_order(path: Path) -> list[str | int]:
    pieces = re.split(r"([0-9]+)", os.fspath(path))
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)]


def _partition_values(folders: Sequence[str]) -> dict[str, str | None]:
    """Return the columns that folders' names give: {"year": "2020"} for ["year=2020"]."""
    pairs = (name.split("=", 1) for name in folders if "=" in name[1:])
    return {
        unquote(key): None if value == _NULL_PARTITION else unquote(value) for key, value in pairs
    }


def _partition_column(values: list[str | None]) -> Content:
    """Return a partition column's values, one for each file, as integers or else as text."""
    texts = [value for value in values if value is not None]
    if texts and all(map(_INTEGER.fullmatch, texts)):
        content = ak.contents.NumpyArray(np.array(list(map(int, texts)), np.int64))
    else:
        content = builders.strings(list(map(os.fsencode, texts)), text=True)
    present = np.array([value is not None for value in values])
    return content if present.all() else builders.optional(present, content)


def check_folders_above(inputs: Iterable[InputFile]) -> None:
    """Refuse Parquet files inside a table, and warn of partition columns that would be lost.

    The columns are lost if the files were named one by one, or their folder is itself a partition.
    """
    files = [file for file in inputs if isinstance(file, ParquetInput)]
    # A link may lead into a table, or out of one.
    paths = (spell(file.path) for file in files for spell in (os.path.abspath, os.path.realpath))
    for folder in sorted({folder for path in paths for folder in Path(path).parents}):
        _check_no_table(folder)
    lost: dict[str, str] = {}
    for file in files:
        folders = Path(os.path.abspath(file.path)).parts[:-1]
        for key in _partition_values(folders).keys() - dict(file.node.fields()).keys():
            lost.setdefault(key, file.name)
    if lost:
        warnings.warn(
            f"{next(iter(lost.values()))}: the partition columns {listed(sorted(lost), 8)} are "
            "left out, as only the names of folders hold them. Give the folder above those as "
            "the input",
            stacklevel=2,
        )


def _check_no_table(folder: Path) -> None:
    """Raise if a folder is the root of a table, or a partition of a Hudi table.

    Only the log of a Delta, Iceberg or Hudi table says which of its files and rows are current.
    Reading the files alone would bring deleted rows back, and give updated rows twice.
    """
    if kind := _table_in(folder):
        raise FileError(
            f"{printable(str(folder))} holds {kind} table, whose Parquet files may have deleted "
            "and outdated rows. Read the table with its own library, and pass the result to "
            "awkzarr.to_zarr, or export it as plain Parquet."
        )


def _table_in(folder: Path) -> str | None:
    """Return "a Delta", "a Hudi" or "an Iceberg" if a folder has such a table's marks."""
    # In a folder that may not be searched, `os.path` gives False where pathlib would raise.
    if os.path.isdir(folder / "_delta_log"):
        return "a Delta"
    hudi = (".hoodie", ".hoodie_partition_metadata", ".hoodie_partition_metadata.parquet")
    if any(os.path.exists(folder / name) for name in hudi):
        return "a Hudi"
    with suppress(OSError), os.scandir(folder / "metadata") as entries:
        if any(_ICEBERG_METADATA.fullmatch(entry.name) for entry in entries):
            return "an Iceberg"
    return None


def write_parquet(batches: Iterable[ak.Array], output: OutputFile) -> None:
    """Write one or more batches of one type as a row group each, with the first batch's attrs."""
    parquet = require("pyarrow.parquet", "convert", "Writing Parquet")
    path, compression = output.path, output.compression
    codec, level = ("none", None) if compression is None else _CODECS[compression]
    with new_file(output) as file, ExitStack() as stack:
        writer = first_form = node = None
        for batch in batches:
            layout = normalized(batch.layout)
            _check_storable(layout, path)
            if writer is None:
                first_form, node = layout.form, _arrow_form(batch, output.later_forms, path)
            else:
                check_same_type(first_form, layout.form, path, "Parquet")
            attrs = _kept_attrs(batch, path) if writer is None else {}
            if node is None:
                table = _with_awkward_types(layout, batch.layout, attrs, path)
            else:
                table = _with_arrow_types(batch.layout, node, attrs, path)
            if writer is None:
                writer = stack.enter_context(
                    parquet.ParquetWriter(
                        file,
                        table.schema,
                        compression=codec,
                        compression_level=level,
                        write_page_checksum=True,
                    )
                )
            writer.write_table(table)


def _for_arrow(layout: ak.contents.Content) -> ak.contents.Content:
    """Rewrite the two kinds of layout without values that `ak.to_arrow_table` gets wrong."""
    if layout.is_unknown:
        # A column of Arrow's null type must be optional.
        return ak.contents.IndexedOptionArray(ak.index.Index64(np.empty(0, np.int64)), layout)
    if (layout.is_option or layout.is_list) and layout.content.is_unknown:
        return layout
    layout = map_children(layout, _for_arrow)
    if layout.is_option and layout.length and not layout.content.length:
        # If all values are None, Arrow's buffers come out too short. Add one unused value.
        return layout.copy(content=_for_arrow(layout.content.form.length_one_array()))
    return layout


def _check_storable(layout: ak.contents.Content, file: Path) -> None:
    """Raise if Parquet would change any of the values."""
    for inner, path, _ in walk_paths(layout):
        if problem := _problem(inner):
            raise refusal(file, "Parquet", problem, path)
    # A table has no record around its columns, so the two cases below would read back changed.
    top = layout.content if layout.is_option else layout
    if top.is_record and top.fields == [""]:
        raise refusal(file, "Parquet", "a lone field with no name", ())
    if layout.is_option and top.is_record and not top.is_tuple:
        rows = layout.project()
        if np.all([ak.is_none(rows[field]).to_numpy() for field in top.fields], axis=0).any():
            raise refusal(file, "Parquet", "missing rows beside rows of missing values", ())


def _problem(inner: ak.contents.Content) -> str | None:
    """Return a phrase for what Parquet cannot hold in the top level of a layout, or None."""
    if inner.is_union:
        return "a union of types"
    if inner.is_record and not inner.fields:
        return "records with no fields"
    if inner.is_record and any("\0" in field for field in inner.fields):
        return "a field name with a NUL in it"
    if inner.is_regular and not inner.size:
        return "a dimension of size 0"
    if not inner.is_numpy:
        return None
    dtype = inner.dtype
    if dtype.kind in "mM" and str(dtype) in _TIME_LIMITS:
        if np.isnat(inner.data).any():
            return "NaT"
        if (np.abs(inner.data.view(np.int64)) > _TIME_LIMITS[str(dtype)]).any():
            return "a date so far from 1970"
    elif dtype.kind in "cmM" or dtype.itemsize > 8:
        return str(dtype)
    return None


def _arrow_form(first: ak.Array, later: Iterable[Node], file: Path) -> Node | None:
    """Return one form for all inputs if it has types that only Arrow states, such as zones.

    Otherwise return None, and awkward writes the rows with its own types in the metadata.
    """
    node = forms.split(first.layout).node
    for other in later:
        node = _joined(node, other, file)
    return node if any(arrow_types.KEYS & one.parameters.keys() for one in walk(node)) else None


def _joined(old: Node, new: Node, file: Path) -> Node:
    try:
        return join(old, new, evolve=False).node
    except MeaningsDiffer as error:
        raise FileError(f"{printable(str(file))}: {error}") from None
    except TypesDiffer as error:
        raise types_differ(file, "Parquet", error.column or ()) from None


def _category_counts(node: Node) -> list[int]:
    """Return the number of members of each ordered categorical in a form."""
    return [members.length for members in map(categories.members_of, walk(node)) if members]


def _misfit_column(node: Node, new: Node, file: Path) -> tuple[str, ...] | None:
    """Return the column in which the form `new` does not suit a schema of `node`, or None."""
    # An ordered categorical must gain no members: the schema, which is written first, lists them in
    # its metadata for Polars.
    counts = _category_counts(node)
    if fits(node, new, PLAIN) and (
        not counts or counts == _category_counts(_joined(node, new, file))
    ):
        return None
    theirs = dict(new.fields())
    for name, field in node.fields():
        if (path := _misfit_column(field, theirs.get(name, field), file)) is not None:
            return (name, *path)
    return ()


def _with_arrow_types(
    layout: ak.contents.Content, node: Node, attrs: dict[str, Any], file: Path
) -> "pyarrow.Table":
    """Return a table of the rows in the form `node`, with Arrow's own logical types."""
    tree = forms.split(layout)
    if (column := _misfit_column(node, tree.node, file)) is not None:
        raise types_differ(file, "Parquet", column)
    rows = _with_points_apart(assembly.build(assembly.run(assembly.assemble(node, [tree.all()]))))
    try:
        batch = arrow_out.to_batch(ak.Array(rows, attrs=attrs), "", portable=False)
        # `to_batch` omits from the "geo" metadata any geometries that GeoParquet cannot describe.
        # This call raises for them.
        geoparquet.for_table(batch.schema, attrs, complete=True)
    except ValueError as error:
        raise FileError(f"{printable(str(file))}: {error}") from None
    return geoparquet.with_parquet_types(arrow_types.arrow().table(batch))


def _with_points_apart(layout: ak.contents.Content, in_shapes: bool = False) -> ak.contents.Content:
    """Give each coordinate of GeoArrow's interleaved points a field, as GeoParquet requires."""
    if (kind := Geometry.of(layout.parameters)) and kind.encoding in LIST_DEPTHS:
        in_shapes = kind.fits(forms.from_form(layout.form))
    if not (in_shapes and layout.is_regular and layout.purelist_depth == 2):
        return map_children(layout, lambda content: _with_points_apart(content, in_shapes))
    numbers, size = layout.content[: layout.length * layout.size], layout.size
    axes = [numbers[axis::size] for axis in range(size)]
    return ak.contents.RecordArray(axes, list("xyzm"[:size]), parameters=layout.parameters)


def _with_awkward_types(
    layout: ak.contents.Content, given: ak.contents.Content, attrs: dict[str, Any], file: Path
) -> "pyarrow.Table":
    """Return a table as awkward writes it. `layout` is what `normalized` made of `given`."""
    arrow = require("pyarrow", "convert", "Writing Parquet")
    # As `ak.to_parquet` does: plain Arrow types for all readers, and awkward's in the metadata.
    table = types_to_metadata(ak.to_arrow_table(ak.Array(_for_arrow(layout))))
    try:
        table.validate(full=True)
    except arrow.ArrowInvalid:
        check_utf8(layout, file, "Parquet")
        raise
    described = arrow_types.for_schema(attrs, {}) | pandas_note.for_table(
        table.schema, given, attrs
    )
    return table.replace_schema_metadata(table.schema.metadata | described)


def _kept_attrs(batch: ak.Array, file: Path) -> dict[str, Any]:
    """Return the attrs that Parquet gives back unchanged, and warn of each other attr."""
    kept = arrow_types.plain_json(batch.attrs)
    for key, value in batch.attrs.items():
        if key == METADATA:
            kept[key] = value
        elif key not in kept:
            warnings.warn(
                f"{printable(str(file))}: the attr {quoted(key)} is left out, "
                "because Parquet keeps attrs as plain JSON",
                stacklevel=2,
            )
    return kept
