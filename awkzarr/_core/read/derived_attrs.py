"""Attrs that tell of the values of columns, such as their bounds.

A view that leaves out rows or columns would carry those values into a copy, and such an attr would
no longer be true there. Only attrs whose meaning a standard fixes are touched.
"""

from contextlib import suppress
from typing import Any

from awkzarr._adapters import arrow_notes
from awkzarr._adapters.cf_ragged import LAYOUT
from awkzarr._core.format.json_values import EncodedAttrs
from awkzarr._core.layout import columns
from awkzarr._core.layout.logical.base import METADATA
from awkzarr._core.layout.node import Node

# GeoJSON's bounds of all features, and CF's least and greatest value of a variable.
_BOUNDS, _RANGE = "bbox", "actual_range"
#: `narrowed` changes no attrs that lack all of these.
KEYS = frozenset({METADATA, LAYOUT, _BOUNDS})


def without_bounds(attrs: dict[str, Any]) -> dict[str, Any]:
    """Less the `bbox` of a GeoJSON collection."""
    is_geojson = isinstance(kind := attrs.get("type"), str) and kind == "FeatureCollection"
    return {key: value for key, value in attrs.items() if not (is_geojson and key == _BOUNDS)}


def narrowed(
    attrs: dict[str, Any], form: Node, *, has_all_rows: bool, has_all_columns: bool
) -> dict[str, Any]:
    """The attrs for some rows, with the columns that are in `form`."""
    if has_all_rows and has_all_columns:
        return attrs
    # Release 1.1 kept GeoParquet's note, which has the bounds of each geometry column.
    attrs, fields = arrow_notes.digested(attrs), columns.Fields([form])
    if not (has_all_rows and fields.at(("geometry",))):
        attrs = without_bounds(attrs)
    # The user can set any attr, so this one may be missing or malformed.
    with suppress(LookupError, TypeError, AttributeError):
        attrs[LAYOUT] = _xarray_layout(attrs[LAYOUT], fields, has_all_rows=has_all_rows)
    return attrs


def after_edits(attrs: EncodedAttrs, form: Node) -> EncodedAttrs:
    """A dataset's attrs once some of its rows or values are gone for good."""
    if KEYS.isdisjoint(decoded := attrs.decoded()):
        return attrs
    return EncodedAttrs.of(narrowed(decoded, form, has_all_rows=False, has_all_columns=True))


def _xarray_layout(
    layout: dict[str, Any], fields: columns.Fields, *, has_all_rows: bool
) -> dict[str, Any]:
    """Shared variables stay: they have no path, as they belong to no row and to no column."""
    variables = {}
    for name, known in layout["variables"].items():
        if "path" not in known:
            variables[name] = known
        # Lists keep their counts, even without the column that held those.
        elif fields.at(tuple(known["path"])) or name in layout["counts"].values():
            own = {k: v for k, v in known["attrs"].items() if has_all_rows or k != _RANGE}
            variables[name] = known | {"attrs": own}
    return layout | {"variables": variables}
