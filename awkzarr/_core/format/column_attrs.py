"""The attrs that describe a dataset's columns, and how they follow a change of rows or fields.

These attrs are part of the stored format. The adapters write and read them, and the core keeps them
true: a renamed column keeps its place in the index, and a copy of some rows loses the bounds of all
the rows. The user can set any attr, so each one may be missing or malformed.
"""

import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

from awkzarr._core.format.json_values import EncodedAttrs
from awkzarr._core.layout import columns
from awkzarr._core.layout.fields import Renaming
from awkzarr._core.layout.logical.base import METADATA
from awkzarr._core.layout.node import Node, Path

#: The attr that lists the columns which label the rows, as a data frame's index does.
INDEX = "awkzarr.index"
#: The attr that says how pandas held some columns: one of the styles below, by column name.
STYLES = "awkzarr.pandas"
NULLABLE, PYARROW, UNNAMED = "nullable", "pyarrow", "unnamed"
#: The attr that names the primary geometry column, unless that is `obvious_primary`.
PRIMARY = "awkzarr.geometry"
#: The attrs that name top-level columns of a table.
ATTRS = (INDEX, STYLES, PRIMARY)
#: The attr of a dataset made from xarray's or NetCDF's variables. Its key "variables" has each
#: variable's "path", "dims" and "attrs". Its key "counts" names, for each list dimension, the
#: variable that held the lists' lengths.
VARIABLES = "awkzarr.xarray"

#: The column name for an unnamed index. The second is used if "index" is taken.
UNNAMED_INDEX_COLUMNS = ("index", "__index_level_0__")
#: Whether an unnamed index of integers becomes a column. False: never. None: unless it is 0, 1, 2,
#: ... A string: always, and under that name, as does an unnamed index of any other type.
UnnamedIndex = bool | str | None

#: The "creator" in the pandas metadata that awkzarr adds to a table that it exports.
CREATOR = {"library": "awkzarr"}
# The keys in `METADATA` of *schema notes*, in which other libraries list a table's columns.
_SCHEMA_NOTES = (
    *("pandas", "geo", "gdal:schema", "org.apache.spark.sql.parquet.row.metadata"),
    *("avro.schema", "parquet.avro.schema", "iceberg.schema"),
)
# The bounds of all features of a collection, and the least and greatest value of a variable.
_BOUNDS, _RANGE = "bbox", "actual_range"
#: `narrowed` changes nothing in attrs that have none of these keys.
NARROWED_KEYS = frozenset({METADATA, VARIABLES, _BOUNDS})
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, RecursionError)


def is_feature_collection(attrs: Mapping[Any, Any]) -> bool:
    """Whether attrs, or the members of a JSON object, say that the rows are geographic features."""
    return isinstance(kind := attrs.get("type"), str) and kind == "FeatureCollection"


def obvious_primary(names: Collection[str]) -> str:
    """Return the geometry column that is the primary one if `PRIMARY` names none."""
    return "geometry" if "geometry" in names else next(iter(names))


def style_of(name: str, attrs: Mapping[str, Any]) -> object:
    """Return the style that `STYLES` has for a column, or None."""
    return styles.get(name) if isinstance(styles := attrs.get(STYLES), dict) else None


def is_unnamed(level: str, attrs: Mapping[str, Any]) -> bool:
    """Whether a column stands for a level of an index that had no name."""
    return level.startswith("__index_level_") or style_of(level, attrs) == UNNAMED


def index_among(names: Collection[str], attrs: Mapping[str, Any]) -> list[str]:
    """Return the columns among `names` that make up the index, in the index's order."""
    index = attrs.get(INDEX)
    return [one for one in index if str(one) in names] if isinstance(index, list) else []


def unnamed_index_of(attrs: Mapping[str, Any]) -> UnnamedIndex:
    """Return the rule for the unnamed index of rows that join a dataset with these attrs."""
    return next((name for name in UNNAMED_INDEX_COLUMNS if attrs.get(INDEX) == [name]), False)


def nameless(attrs: Mapping[str, Any]) -> list[str]:
    """Return the columns that hold the levels of a table's index which had no name."""
    levels = index if isinstance(index := attrs.get(INDEX), list) else []
    return [one for one in levels if isinstance(one, str) and is_unnamed(one, attrs)]


def with_unnamed_index(attrs: Mapping[str, Any], column: str) -> dict[str, Any]:
    """Return the attrs of a table whose unnamed index is kept in `column`."""
    return {**attrs, INDEX: [column], STYLES: attrs.get(STYLES, {}) | {column: UNNAMED}}


def units_of_variables(attrs: Mapping[str, Any]) -> list[object]:
    """Return the units that `VARIABLES` states for each variable."""
    with suppress(*_MALFORMED):
        return [one.get("attrs", {}).get("units") for one in attrs[VARIABLES]["variables"].values()]
    return []


def digested(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attrs without other libraries' schema notes, but with the choices in those notes.

    A schema note lists a table's columns. Its library trusts it over the data, and any append or
    rename can make it false. So only the user's choices are kept, in `STYLES` and `PRIMARY`. The
    core needs this function too, because stored attrs may hold the notes themselves.
    """
    found, metadata = dict(attrs), attrs.get(METADATA)
    if not isinstance(metadata, dict):
        return found
    with suppress(*_MALFORMED):
        described = json.loads(metadata["pandas"])
        styles = {
            one["field_name"]: style for one in described["columns"] if (style := _style(one))
        }
        # Skip awkzarr's own notes: they include guessed styles, and the user's real choices are in
        # the attrs already.
        if (styles or described.get("attributes")) and described.get("creator") != CREATOR:
            found[STYLES] = styles
    with suppress(*_MALFORMED):
        described = json.loads(metadata["geo"])
        if described["primary_column"] != obvious_primary(described["columns"]):
            found[PRIMARY] = described["primary_column"]
    found[METADATA] = {key: value for key, value in metadata.items() if key not in _SCHEMA_NOTES}
    if not found[METADATA]:
        del found[METADATA]
    return found


def _style(column: Mapping[str, Any]) -> str | None:
    """Return the style of a column that a schema note describes, or None for a plain column."""
    dtype = column["numpy_type"]
    if column["name"] is None:
        return (
            UNNAMED if column["field_name"] and not is_unnamed(column["field_name"], {}) else None
        )
    if dtype.endswith("[pyarrow]"):
        return PYARROW
    return NULLABLE if dtype.startswith(("Int", "UInt", "Float", "boolean", "string")) else None


def narrowed(
    attrs: dict[str, Any], form: Node, *, has_all_rows: bool, has_all_columns: bool
) -> dict[str, Any]:
    """Return the attrs for some of the rows, with only the columns that are in `form`.

    Bounding boxes and value ranges are dropped: they would be false for the selection, and would
    reveal values that it leaves out.
    """
    if has_all_rows and has_all_columns:
        return attrs
    # Drop the schema notes, which may have the bounds of each geometry column.
    attrs, fields = digested(attrs), columns.Fields([form])
    if not (has_all_rows and fields.at(("geometry",))):
        attrs = _without_bounds(attrs)
    with suppress(*_MALFORMED):
        attrs[VARIABLES] = _kept_variables(attrs[VARIABLES], fields, has_all_rows=has_all_rows)
    return attrs


def after_edits(attrs: EncodedAttrs, form: Node) -> EncodedAttrs:
    """Return a dataset's attrs once some of its rows or values are gone for good."""
    if NARROWED_KEYS.isdisjoint(decoded := attrs.decoded()):
        return attrs
    return EncodedAttrs.of(narrowed(decoded, form, has_all_rows=False, has_all_columns=True))


def after_grouping(attrs: EncodedAttrs) -> EncodedAttrs:
    """Return a long table's attrs for the rows that are made from it.

    The styles stay, as they hold again once the lists are exploded. The rows are no
    geographic features, nor the variables of a NetCDF file.
    """
    found = digested(attrs.decoded())
    gone = (VARIABLES, *(("type", _BOUNDS) if is_feature_collection(found) else ()))
    return EncodedAttrs.of({key: value for key, value in found.items() if key not in gone})


def after_renaming(
    attrs: EncodedAttrs, names: Mapping[Path, str | None], *, replaced: bool = False
) -> EncodedAttrs | None:
    """Return a dataset's attrs once some fields have new names, or None if no attr changes.

    A field whose new name is None is gone. If such fields are `replaced` by new fields of the same
    names, the index, the styles and the primary geometry stay.
    """

    def new(name: object) -> Any:
        return names.get((name,), name) if isinstance(name, str) and not replaced else name

    after = digested(attrs.decoded())
    if isinstance(index := after.get(INDEX), list):
        after[INDEX] = [name for name in map(new, index) if name is not None]
    if isinstance(styles := after.get(STYLES), dict):
        after[STYLES] = {new(name): one for name, one in styles.items() if new(name) is not None}
    if (primary := new(after.pop(PRIMARY, None))) is not None:
        after[PRIMARY] = primary
    if any(path[:1] == ("geometry",) and name is None for path, name in names.items()):
        after = _without_bounds(after)
    with suppress(*_MALFORMED):
        after[VARIABLES] = _moved_variables(after[VARIABLES], Renaming.of(names).new_path)
    return None if (encoded := EncodedAttrs.of(after)) == attrs else encoded


def _without_bounds(attrs: dict[str, Any]) -> dict[str, Any]:
    has_features = is_feature_collection(attrs)
    return {key: value for key, value in attrs.items() if not (has_features and key == _BOUNDS)}


def _kept_variables(
    layout: dict[str, Any], fields: columns.Fields, *, has_all_rows: bool
) -> dict[str, Any]:
    """Return the attr `VARIABLES` without the variables whose columns are not among `fields`."""
    variables = {}
    for name, known in layout["variables"].items():
        if "path" not in known:
            # A variable that all rows share belongs to no row and to no column.
            variables[name] = known
        # A variable of list lengths stays without its column, as the lists have those lengths.
        elif fields.at(tuple(known["path"])) or name in layout["counts"].values():
            own = {k: v for k, v in known["attrs"].items() if has_all_rows or k != _RANGE}
            variables[name] = known | {"attrs": own}
    return layout | {"variables": variables}


def _moved_variables(
    layout: dict[str, Any], moved: Callable[[Path], Path | None]
) -> dict[str, Any]:
    """Return the attr `VARIABLES` with its columns' new paths. `moved` gives None if dropped."""
    # A list column gives its name to a dimension, so renaming the list renames the dimension.
    paths = [known.get("path", ()) for known in layout["variables"].values()]
    lists = {path[0] for path in paths if len(path) > 1}
    samples = {old: new[0] for old in {*lists, *layout["counts"]} if (new := moved((old,)))}
    counts = {
        samples[dimension]: new[0]
        for dimension, name in layout["counts"].items()
        if dimension in samples and (new := moved((name,)))
    }
    variables = {}
    for name, known in layout["variables"].items():
        if "path" not in known:
            variables[name] = known
        elif path := moved(tuple(known["path"])):
            dims = [samples.get(one, one) for one in known["dims"]]
            variables[name] = known | {"path": list(path), "dims": dims}
    return layout | {"counts": counts, "variables": variables}
