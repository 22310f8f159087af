"""The table between logical types and Arrow's types, and Arrow's metadata as parameters and attrs.

Only a logical type that Arrow has a type for needs a line in the table. An extension type is stored
just as Arrow spells it in a field's metadata, and any other logical type travels in that metadata
as JSON. A *note* is what a library such as pandas or Polars writes for itself in Arrow's metadata.
"""

import json
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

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
from awkzarr._core.layout.node import Path

if TYPE_CHECKING:
    import pyarrow

EXTENSION_NAME, EXTENSION_METADATA = extensions.EXTENSION_NAME, extensions.EXTENSION_METADATA
#: The attrs that describe a table, and are not the user's.
OWN_ATTRS = (METADATA, *column_attrs.ATTRS)

# The key, in a field's or a schema's metadata, for parameters that Arrow has no other place for.
_PARAMETERS = "awkzarr.parameters"
# The keys of a schema's metadata under which pandas and awkward keep attrs.
_ATTRS = ("PANDAS_ATTRS", "AWKWARD_ATTRS")
# The keys of a schema's metadata under which awkward keeps its own types.
_FILE_TYPES = "awkward_array_metadata"
_AWKWARD_TYPES = ("ak:parameters", _FILE_TYPES)

#: Arrow's metadata, with keys and values as text, or as bytes where they are not UTF-8.
Metadata = dict[Any, Any]

# Polars' undocumented note on a field, which lists the members of an Enum.
_POLARS_ENUM = "_PL_ENUM_VALUES2"


def arrow() -> ModuleType:
    """Import pyarrow, which is optional."""
    return require("pyarrow", "arrow", "Reading and writing Arrow data")


class _Counterpart(NamedTuple):
    """One line of the table: how a logical type and a type of Arrow turn into each other."""

    #: The function in `pyarrow.types` that recognises Arrow's type.
    test: str
    #: Gives the logical type for Arrow's type, or None if the values are plain.
    from_arrow: Callable[[Any], LogicalType | None]
    #: Gives Arrow's type from the logical type and the Arrow type that the values are stored as. It
    #: gives None if the two do not fit, as with a zone parameter left on values that are not times.
    to_arrow: Callable[[Any, Any], Any]


def _clock_unit(stored: "pyarrow.DataType") -> str | None:
    """Return the unit of a timestamp type, "s" for a date, and None for any other type."""
    if arrow().types.is_timestamp(stored):
        return str(stored.unit)
    return "s" if arrow().types.is_date(stored) else None


def _zoned(kind: ZonedTime, stored: "pyarrow.DataType") -> Any:
    return arrow().timestamp(unit, kind.zone) if (unit := _clock_unit(stored)) else None


def _time_of_day(kind: TimeOfDay, stored: "pyarrow.DataType") -> Any:
    if not (unit := _clock_unit(stored)):
        return None
    return arrow().time32(unit) if unit in ("s", "ms") else arrow().time64(unit)


def _date64(kind: Date64, stored: "pyarrow.DataType") -> Any:
    return arrow().date64() if _clock_unit(stored) == "ms" else None


def _decimal(kind: Decimal, stored: "pyarrow.DataType") -> Any:
    return of_decimals(kind) if is_text(stored) else None


def _map(kind: Map, stored: "pyarrow.DataType") -> Any:
    item = getattr(stored, "value_field", None)
    if item is None or item.nullable or getattr(item.type, "names", None) != ["key", "value"]:
        return None
    key, value = item.type
    return None if key.nullable else arrow().map_(key, value, keys_sorted=kind.keys_sorted)


def _ordered(kind: Ordered, stored: "pyarrow.DataType") -> Any:
    if not arrow().types.is_dictionary(stored):
        return None
    return arrow().dictionary(stored.index_type, stored.value_type, ordered=True)


#: The table between logical types and Arrow's types.
_COUNTERPARTS: dict[type[LogicalType], _Counterpart] = {
    ZonedTime: _Counterpart("is_timestamp", lambda t: ZonedTime(t.tz) if t.tz else None, _zoned),
    TimeOfDay: _Counterpart("is_time", lambda _: TimeOfDay(), _time_of_day),
    Date64: _Counterpart("is_date64", lambda _: Date64(), _date64),
    Decimal: _Counterpart(
        "is_decimal", lambda t: Decimal(t.precision, t.scale, t.bit_width), _decimal
    ),
    Map: _Counterpart("is_map", lambda t: Map(t.keys_sorted), _map),
    Ordered: _Counterpart("is_dictionary", lambda t: Ordered() if t.ordered else None, _ordered),
}
#: The parameters that an Arrow field states by its type or has as its own metadata.
KEYS = frozenset({ARROW, METADATA, *(key for kind in _COUNTERPARTS for key in kind.keys)})
# The parameters that need no place in `_PARAMETERS`, since the Arrow field states them.
_IMPLIED = KEYS | {"__array__"}


def logical_type(kind: "pyarrow.DataType") -> LogicalType | None:
    """Return the logical type for a type of Arrow, or None if its values are plain."""
    types = arrow().types
    for line in _COUNTERPARTS.values():
        if getattr(types, line.test)(kind):
            return line.from_arrow(kind)
    return None


def parameters_for(kind: "pyarrow.DataType") -> dict[str, Any]:
    """Return the parameters that store the logical type for a type of Arrow."""
    return found.parameters() if (found := logical_type(kind)) else {}


def arrow_type(stored: "pyarrow.DataType", parameters: Parameters) -> "pyarrow.DataType":
    """Return Arrow's type for values with `parameters`. `stored` is their plain Arrow type."""
    for kind in logical.all_of(parameters):
        line = _COUNTERPARTS.get(type(kind))
        if line and (found := line.to_arrow(kind, stored)) is not None:
            return found
    return stored


def of_decimals(kind: Decimal) -> "pyarrow.DataType":
    return getattr(arrow(), f"decimal{kind.bits}")(kind.precision, kind.scale)


def is_text(kind: "pyarrow.DataType") -> bool:
    return kind in (arrow().string(), arrow().large_string())


def _text(data: bytes) -> str | bytes:
    with suppress(UnicodeDecodeError):
        return data.decode()
    return data


def decoded(metadata: Mapping[bytes, bytes] | None) -> Metadata:
    return {_text(key): _text(value) for key, value in sorted((metadata or {}).items())}


def _well_formed(metadata: object) -> Metadata:
    """Return the pairs of strings or bytes in stored metadata, which a user may have changed."""
    pairs = metadata.items() if isinstance(metadata, dict) else ()
    return {k: v for k, v in pairs if isinstance(k, str | bytes) and isinstance(v, str | bytes)}


def _with_extension(field: "pyarrow.Field") -> dict[bytes, bytes]:
    """Return a field's metadata together with the two keys that state its extension type.

    pyarrow has no call that serializes an extension type which was defined in C++. But it writes
    the two keys into a serialized schema, and leaves them there on reading if it does not find the
    name's key. So that key is disguised for the round trip, as another of the same length.
    """
    pa, key = arrow(), EXTENSION_NAME.encode()
    disguised = b"\0" + key[1:]
    serialized = pa.schema([field]).serialize().to_pybytes().replace(key, disguised)
    metadata = pa.ipc.read_schema(pa.py_buffer(serialized)).field(0).metadata
    return {k.replace(disguised, key): v.replace(disguised, key) for k, v in metadata.items()}


def _parameters_in(metadata: Metadata) -> dict[str, Any]:
    """Remove from metadata the parameters that `for_field` or `for_schema` put in; return them."""
    found = json_values.decode(json.loads(metadata.pop(_PARAMETERS, "{}")))
    return found if isinstance(found, dict) else {}


def _parameters_as_metadata(parameters: Mapping[str, Any]) -> Metadata:
    rest = {k: v for k, v in parameters.items() if k not in _IMPLIED and v is not None}
    return {_PARAMETERS: json.dumps(json_values.encode(rest, "parameters"))} if rest else {}


def field_parameters(field: "pyarrow.Field") -> dict[str, Any]:
    """Return the parameters that keep a field's metadata and its extension type."""
    is_extension = isinstance(field.type, arrow().BaseExtensionType)
    if not (is_extension or field.metadata):
        return {}
    metadata = decoded(_with_extension(field) if is_extension else field.metadata)
    metadata = _without_polars(metadata)
    parameters = _parameters_in(metadata)
    return parameters | {METADATA: metadata} if metadata else parameters


def for_field(parameters: Mapping[str, Any]) -> Metadata:
    """Return a field's metadata for a node's parameters: the inverse of `field_parameters`."""
    metadata = _without_polars(_well_formed(parameters.get(METADATA)))
    return metadata | _parameters_as_metadata(parameters)


def _without_polars(metadata: Metadata) -> Metadata:
    """Return a field's metadata without Polars' notes, which an append could make false."""
    return {key: value for key, value in metadata.items() if not str(key).startswith("_PL_")}


def polars_enum(members: list[str]) -> Metadata:
    """Return the field metadata that makes Polars read a dictionary as an Enum of these members.

    Polars reads any other value as null, so the note is made anew for each export.
    """
    if not members or len(set(members)) < len(members):
        return {}
    return {_POLARS_ENUM: "".join(f"{len(one.encode())};{one}" for one in members)}


def has_awkward_types(schema: "pyarrow.Schema") -> bool:
    """Whether awkward wrote a table, and noted its own types in a way that only it can read."""
    return any(key.encode() in (schema.metadata or {}) for key in _AWKWARD_TYPES) or any(
        getattr(kind, "extension_name", None) == "awkward" for kind in schema.types
    )


def without_file_types(schema: "pyarrow.Schema") -> "pyarrow.Schema":
    """Return a schema without the types that `ak.to_parquet` noted for the columns.

    A table in memory may have been changed since it was read, which would make them false.
    """
    found = schema.metadata or {}
    return schema.with_metadata({k: v for k, v in found.items() if k != _FILE_TYPES.encode()})


class SchemaFacts:
    """The parameters, attrs, index and geometries that a table's schema has in its metadata."""

    def __init__(self, schema: "pyarrow.Schema", length: int | None, name: str) -> None:
        """`length` is the number of rows, if it is known. `name` names the table in a warning."""
        metadata = decoded(schema.metadata)
        #: The parameters of the record whose fields are the columns.
        self.parameters = _parameters_in(metadata)
        self.attrs: dict[str, Any] = {}
        #: The values of each named `pandas.RangeIndex`, which pandas stores in no column.
        self.ranges: dict[str, range] = {}
        #: The geometries that GeoParquet's note describes.
        self.shapes: dict[Path, Geometry] = {
            (column,): kind for column, kind in Geometry.of_geoparquet(metadata.get("geo")).items()
        }
        #: More metadata to put on the fields of some geometries. The Parquet reader fills it in.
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
        """Note which columns are the pandas index. A RangeIndex with a name becomes a column."""
        index = []
        for level in described.get("index_columns", []):
            if isinstance(level, str):
                index += [level] if level in names else []
            elif level["name"] is not None and (name := str(level["name"])) not in names:
                steps = range(level["start"], level["stop"], level["step"])
                if len(steps) != length:
                    # pyarrow leaves pandas' note as it was when a table is cut or filtered.
                    warnings.warn(
                        f"{where}: the pandas index {quoted(name)} is left out, as it is stored "
                        "as a range for other rows than these. Save the frame with reset_index()",
                        stacklevel=2,
                    )
                    continue
                self.ranges[name] = steps
                index.append(name)
        if index:
            self.attrs[column_attrs.INDEX] = index


def plain_json(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attrs that come back unchanged from a round trip through JSON."""
    kept = {}
    for key, value in attrs.items():
        with suppress(TypeError, ValueError):
            # Comparing the reprs lets NaN equal itself, and tells a tuple from a list.
            if repr(json.loads(json.dumps(value))) == repr(value):
                kept[key] = value
    return kept


def for_schema(attrs: Mapping[str, Any], parameters: Mapping[str, Any]) -> Metadata:
    """Return a schema's metadata for attrs and parameters: the inverse of `SchemaFacts`.

    It has no note for pandas or GeoParquet, and no attr that is not plain JSON.
    """
    attrs = column_attrs.digested(attrs)
    metadata = _well_formed(attrs.get(METADATA))
    implied = (METADATA, column_attrs.INDEX, column_attrs.PRIMARY)
    if rest := plain_json({k: v for k, v in attrs.items() if k not in implied}):
        metadata["AWKWARD_ATTRS"] = json.dumps(rest)
    return metadata | _parameters_as_metadata(parameters)


def users_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attrs without pandas' and GeoParquet's metadata, or attrs derived from it."""
    return {
        key: value
        for key, value in column_attrs.digested(attrs).items()
        if key not in column_attrs.ATTRS
    }
