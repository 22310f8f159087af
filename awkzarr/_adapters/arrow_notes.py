"""Other libraries' notes on a table's columns, and the little that is kept of them.

pandas, Polars, Spark and GDAL trust such a note over the data, and any append or rename can make
one false. So no note is stored. A few attrs keep the user's choices, which are true of any rows,
and `pandas_note.py` and `geo.py` make fresh notes on the way out.
"""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from awkzarr._core.layout.logical.base import METADATA

#: The attr that names the columns which were a pandas index.
INDEX = "awkzarr.index"
#: The attr that says how pandas held some columns: `NULLABLE`, `PYARROW` or `UNNAMED`, by name.
PANDAS = "awkzarr.pandas"
NULLABLE, PYARROW, UNNAMED = "nullable", "pyarrow", "unnamed"
#: The attr that names GeoParquet's primary column, if that is not the obvious one.
PRIMARY = "awkzarr.geometry"
ATTRS = (INDEX, PANDAS, PRIMARY)

#: In our own pandas note.
CREATOR = {"library": "awkzarr"}
#: In a field's metadata: the members of a Polars Enum.
POLARS_ENUM = "_PL_ENUM_VALUES2"

# The keys of a schema's metadata whose values list its columns.
_SCHEMA_NOTES = (
    *("pandas", "geo", "gdal:schema", "org.apache.spark.sql.parquet.row.metadata"),
    *("avro.schema", "parquet.avro.schema", "iceberg.schema"),
)
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, RecursionError)


def without_polars(metadata: Mapping[Any, Any]) -> dict[Any, Any]:
    """A field's metadata, less Polars' notes."""
    return {key: value for key, value in metadata.items() if not str(key).startswith("_PL_")}


def polars_enum(members: list[str]) -> dict[str, str]:
    """The note that makes an Enum of a dictionary. Polars reads any other value as null."""
    if not members or len(set(members)) < len(members):
        return {}
    return {POLARS_ENUM: "".join(f"{len(one.encode())};{one}" for one in members)}


def obvious_primary(names: Collection[str]) -> str:
    return "geometry" if "geometry" in names else next(iter(names))


def digested(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Attrs whose schema metadata has no notes, with the choices that the notes stated."""
    found, metadata = dict(attrs), attrs.get(METADATA)
    if not isinstance(metadata, dict):
        return found
    with suppress(*_MALFORMED):
        described = json.loads(metadata["pandas"])
        styles = {
            one["field_name"]: style for one in described["columns"] if (style := _style(one))
        }
        # Our own note also has guesses, so the choices travel beside it in the attrs.
        if (styles or described.get("attributes")) and described.get("creator") != CREATOR:
            found[PANDAS] = styles
    with suppress(*_MALFORMED):
        described = json.loads(metadata["geo"])
        if described["primary_column"] != obvious_primary(described["columns"]):
            found[PRIMARY] = described["primary_column"]
    found[METADATA] = {key: value for key, value in metadata.items() if key not in _SCHEMA_NOTES}
    if not found[METADATA]:
        del found[METADATA]
    return found


def _style(column: Mapping[str, Any]) -> str | None:
    dtype = column["numpy_type"]
    if column["name"] is None:
        return (
            UNNAMED if column["field_name"] and not is_unnamed(column["field_name"], {}) else None
        )
    if dtype.endswith("[pyarrow]"):
        return PYARROW
    return NULLABLE if dtype.startswith(("Int", "UInt", "Float", "boolean", "string")) else None


def style_of(name: str, attrs: Mapping[str, Any]) -> object:
    return styles.get(name) if isinstance(styles := attrs.get(PANDAS), dict) else None


def is_unnamed(level: str, attrs: Mapping[str, Any]) -> bool:
    """Whether a column stands for a level of an index that had no name."""
    return level.startswith("__index_level_") or style_of(level, attrs) == UNNAMED


def index_among(names: Collection[str], attrs: Mapping[str, Any]) -> list[str]:
    """Those of a table's columns that make up its pandas index."""
    index = attrs.get(INDEX)
    return [one for one in index if str(one) in names] if isinstance(index, list) else []


def following(attrs: Mapping[str, Any], names: Mapping[str, str | None]) -> dict[str, Any]:
    """Attrs that use the new names of columns. None stands for a column that is gone."""

    def new(name: object) -> Any:
        return names.get(name, name) if isinstance(name, str) else name

    found = digested(attrs)
    if isinstance(index := found.get(INDEX), list):
        found[INDEX] = [name for name in map(new, index) if name is not None]
    if isinstance(styles := found.get(PANDAS), dict):
        found[PANDAS] = {new(name): one for name, one in styles.items() if new(name) is not None}
    if (primary := new(found.pop(PRIMARY, None))) is not None:
        found[PRIMARY] = primary
    return found
