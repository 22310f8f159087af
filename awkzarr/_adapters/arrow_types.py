"""The table between Arrow's types and the logical types.

Extension types are not in it, as they are stored the way Arrow spells them in a field's metadata.
"""

import ctypes
import json
import struct
import warnings
from collections.abc import Mapping
from contextlib import suppress
from types import ModuleType
from typing import TYPE_CHECKING, Any

from awkzarr._adapters import arrow_notes
from awkzarr._core.errors import quoted, require
from awkzarr._core.format import column_attrs, json_values
from awkzarr._core.layout import logical
from awkzarr._core.layout.logical import (
    Date64,
    Decimal,
    Geometry,
    LogicalType,
    Map,
    Ordered,
    TimeOfDay,
    ZonedTime,
    extensions,
)
from awkzarr._core.layout.logical.base import ARROW, METADATA, Parameters
from awkzarr._core.layout.node import DType, Path

if TYPE_CHECKING:
    import pyarrow

#: The parameters that an Arrow field states by its type or has as its own metadata.
KEYS = frozenset({ARROW, METADATA, *Decimal.keys, *Ordered.keys, *ZonedTime.keys})


def arrow() -> ModuleType:
    """pyarrow, which is optional."""
    return require("pyarrow", "arrow", "Reading and writing Arrow data")


def logical_type(kind: "pyarrow.DataType") -> LogicalType | None:
    types = arrow().types
    if types.is_timestamp(kind) and kind.tz:
        return ZonedTime(kind.tz)
    if types.is_time(kind):
        return TimeOfDay()
    if types.is_date64(kind):
        return Date64()
    if types.is_decimal(kind):
        return Decimal(kind.precision, kind.scale, kind.bit_width)
    if types.is_map(kind):
        return Map(kind.keys_sorted)
    return Ordered() if types.is_dictionary(kind) and kind.ordered else None


def parameters_for(kind: "pyarrow.DataType") -> dict[str, Any]:
    return found.parameters() if (found := logical_type(kind)) else {}


def of_times(dtype: DType, unit: str, parameters: Parameters) -> "pyarrow.DataType":
    """Arrow's type for times that are counted in `unit`, which is "D" or from "s" to "ns"."""
    pa, clock = arrow(), "s" if unit == "D" else unit
    if dtype.kind == "m":
        return pa.duration(clock)
    for kind in logical.all_of(parameters):
        match kind:
            case ZonedTime(zone):
                return pa.timestamp(clock, zone)
            case TimeOfDay():
                return pa.time32(clock) if clock in ("s", "ms") else pa.time64(clock)
            case Date64() if unit == "ms":
                return pa.date64()
    return pa.date32() if unit == "D" else pa.timestamp(unit)


def of_decimals(kind: Decimal) -> "pyarrow.DataType":
    return getattr(arrow(), f"decimal{kind.bits}")(kind.precision, kind.scale)


# JOINED: The metadata of Arrow's fields and schemas, to and from parameters and attrs.


if TYPE_CHECKING:
    import pyarrow

INDEX = column_attrs.INDEX
EXTENSION_NAME, EXTENSION_METADATA = extensions.EXTENSION_NAME, extensions.EXTENSION_METADATA
#: The attrs that describe a table, and are not the user's.
OWN_ATTRS = (METADATA, *column_attrs.ATTRS)

#: In a field's or a schema's metadata: the parameters that Arrow has no other place for.
_PARAMETERS = "awkzarr.parameters"
_ATTRS = ("PANDAS_ATTRS", "AWKWARD_ATTRS")
_FILE_TYPES = "awkward_array_metadata"
_AWKWARD_TYPES = ("ak:parameters", _FILE_TYPES)
# These say nothing that Arrow's types do not.
_IMPLIED = KEYS | {"__array__"}

#: Keys and values as text; as bytes where they are not UTF-8.
Metadata = dict[Any, Any]


def _text(data: bytes) -> str | bytes:
    with suppress(UnicodeDecodeError):
        return data.decode()
    return data


def decoded(metadata: Mapping[bytes, bytes] | None) -> Metadata:
    return {_text(key): _text(value) for key, value in sorted((metadata or {}).items())}


def _well_formed(metadata: object) -> Metadata:
    pairs = metadata.items() if isinstance(metadata, dict) else ()
    return {k: v for k, v in pairs if isinstance(k, str | bytes) and isinstance(v, str | bytes)}


def _with_extension(field: "pyarrow.Field") -> dict[bytes, bytes]:
    """A field's metadata as the C data interface gives it, with an extension type's two keys.

    pyarrow has no call that serializes an extension type which was defined in C++.
    """
    capsule = field.__arrow_c_schema__()
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    # An ArrowSchema starts with three pointers: to its format, its name and its metadata.
    address = (ctypes.c_size_t * 3).from_address(pointer_of(capsule, b"arrow_schema"))[2]
    (count,) = struct.unpack("i", ctypes.string_at(address, 4))
    items, address = [], address + 4
    for _ in range(2 * count):
        (size,) = struct.unpack("i", ctypes.string_at(address, 4))
        items.append(ctypes.string_at(address + 4, size))
        address += 4 + size
    return dict(zip(items[::2], items[1::2], strict=True))


def _parameters_in(metadata: Metadata) -> dict[str, Any]:
    """Take out the parameters that `for_field` or `for_schema` put in."""
    found = json_values.decode(json.loads(metadata.pop(_PARAMETERS, "{}")))
    return found if isinstance(found, dict) else {}


def _parameters_as_metadata(parameters: Mapping[str, Any]) -> Metadata:
    rest = {k: v for k, v in parameters.items() if k not in _IMPLIED and v is not None}
    return {_PARAMETERS: json.dumps(json_values.encode(rest, "parameters"))} if rest else {}


def field_parameters(field: "pyarrow.Field") -> dict[str, Any]:
    is_extension = isinstance(field.type, arrow().BaseExtensionType)
    if not (is_extension or field.metadata):
        return {}
    metadata = decoded(_with_extension(field) if is_extension else field.metadata)
    metadata = arrow_notes.without_polars(metadata)
    parameters = _parameters_in(metadata)
    return parameters | {METADATA: metadata} if metadata else parameters


def for_field(parameters: Mapping[str, Any]) -> Metadata:
    """The inverse of `field_parameters`."""
    metadata = arrow_notes.without_polars(_well_formed(parameters.get(METADATA)))
    return metadata | _parameters_as_metadata(parameters)


def has_awkward_types(schema: "pyarrow.Schema") -> bool:
    """Whether awkward wrote it, with its own types in a way that only it knows."""
    return any(key.encode() in (schema.metadata or {}) for key in _AWKWARD_TYPES) or any(
        getattr(kind, "extension_name", None) == "awkward" for kind in schema.types
    )


def without_file_types(schema: "pyarrow.Schema") -> "pyarrow.Schema":
    """Less what `ak.to_parquet` noted of its columns. A table in memory may have others by now."""
    found = schema.metadata or {}
    return schema.with_metadata({k: v for k, v in found.items() if k != _FILE_TYPES.encode()})


class SchemaFacts:
    """What the metadata of a table's schema says."""

    def __init__(self, schema: "pyarrow.Schema", length: int | None, name: str) -> None:
        """`length` is the number of rows, if it is known. `name` is for a warning."""
        metadata = decoded(schema.metadata)
        #: Those of the record that the columns are fields of.
        self.parameters = _parameters_in(metadata)
        self.attrs: dict[str, Any] = {}
        #: A named `pandas.RangeIndex`, which is in no column.
        self.ranges: dict[str, range] = {}
        #: The geometries that GeoParquet's note describes.
        self.shapes: dict[Path, Geometry] = {
            (column,): kind for column, kind in Geometry.of_geoparquet(metadata.get("geo")).items()
        }
        #: More metadata for the fields of some geometries.
        self.field_notes: dict[Path, Metadata] = {}
        for key in _ATTRS:
            self.attrs = json.loads(metadata.pop(key, "{}")) | self.attrs
        for key in _AWKWARD_TYPES:
            metadata.pop(key, None)
        if "pandas" in metadata:
            described = json.loads(metadata["pandas"])
            self._take_index(described, schema.names, length, name)
            self.attrs = described.get("attributes", {}) | self.attrs
        if metadata:
            self.attrs = column_attrs.digested(self.attrs | {METADATA: metadata})

    def _take_index(
        self, described: dict[str, Any], names: list[str], length: int | None, where: str
    ) -> None:
        """Find the index. A range with a name becomes a column."""
        index = []
        for level in described.get("index_columns", []):
            if isinstance(level, str):
                index += [level] if level in names else []
            elif level["name"] is not None and (name := str(level["name"])) not in names:
                steps = range(level["start"], level["stop"], level["step"])
                if len(steps) != length:
                    # The metadata stays as it was when a table is cut, filtered or partitioned.
                    warnings.warn(
                        f"{where}: the pandas index {quoted(name)} is left out, as it is stored "
                        "as a range for other rows than these. Save the frame with reset_index()",
                        stacklevel=2,
                    )
                    continue
                self.ranges[name] = steps
                index.append(name)
        if index:
            self.attrs[INDEX] = index


def plain_json(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The attrs that JSON gives back unchanged."""
    kept = {}
    for key, value in attrs.items():
        with suppress(TypeError, ValueError):
            # Comparing the text lets NaN equal itself, and tells a tuple from a list.
            if repr(json.loads(json.dumps(value))) == repr(value):
                kept[key] = value
    return kept


def for_schema(attrs: Mapping[str, Any], parameters: Mapping[str, Any]) -> Metadata:
    """The inverse of `SchemaFacts`, less the notes. Attrs that are not plain JSON are left out."""
    attrs = column_attrs.digested(attrs)
    metadata = _well_formed(attrs.get(METADATA))
    implied = (METADATA, INDEX, column_attrs.PRIMARY)
    if rest := plain_json({k: v for k, v in attrs.items() if k not in implied}):
        metadata["AWKWARD_ATTRS"] = json.dumps(rest)
    return metadata | _parameters_as_metadata(parameters)


def users_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Attrs less what they keep of other libraries' notes, which nobody would miss."""
    return {
        key: value
        for key, value in column_attrs.digested(attrs).items()
        if key not in column_attrs.ATTRS
    }
