"""Finding the attrs, fill values and parameters that an output did not get."""

import warnings
from collections.abc import Mapping
from typing import Any

from awkzarr._adapters.arrow_types import users_attrs
from awkzarr._convert.formats import Format
from awkzarr._convert.input_file import (
    Leftover,
    named,
    some_inputs,
)
from awkzarr._convert.selection import Selection
from awkzarr._core.errors import (
    listed,
)
from awkzarr._core.format import column_attrs
from awkzarr._core.format.json_values import encode_attrs
from awkzarr._core.layout.logical.geometries import GEOJSON_CRS
from awkzarr._core.layout.traversal import walk


def lost_descriptions(
    one: Selection, kind: Format, fill_values: Mapping[Any, Any]
) -> set[Leftover]:
    """Return the fill values and parameters of an input's columns that the output did not get.

    `fill_values` has the output's fill values.
    """
    lost = (
        ".".join(path) or "the rows"
        for path, value in one.fill_values().items()
        if repr(fill_values.get(path)) != repr(value)
    )
    found = named("Fill values of columns", lost)
    if kind.kept_parameters is not None:
        keys = {key for node in walk(one.node) for key in node.parameters}
        found |= named("Parameters of columns", keys - {"__array__", *kind.kept_parameters})
    return found


def warn_of_lost_attrs(
    inputs: list[Selection], kept: Mapping[str, Any], output: str, kind: Format
) -> None:
    """Warn if the format has no place for attrs, or if an input's attrs differ from `kept`."""
    if not kind.has_attrs:
        names: set[str] = set()
        for one in inputs:
            # Do not warn of a FeatureCollection's `type` and `crs` if the output is JSON. Its
            # features imply both, since any CRS but longitude and latitude was refused.
            keeps_crs = GEOJSON_CRS in (kind.kept_parameters or ())
            is_implied = keeps_crs and column_attrs.is_feature_collection(one.attrs())
            names |= users_attrs(one.attrs()).keys() - ({"type", "crs"} if is_implied else set())
        if names:
            warnings.warn(
                f"{output}: the attrs are left out, as the format has no place for them: "
                f"{listed(sorted(map(str, names)), 8)}",
                stacklevel=2,
            )
        return
    # Encoded attrs can be compared even if they hold NaN or NumPy arrays.
    stored = encode_attrs(users_attrs(kept))
    lost = [
        one.name for one in inputs if encode_attrs(users_attrs(one.attrs())) not in ({}, stored)
    ]
    if lost:
        warnings.warn(
            f"{output} keeps the attrs of its first rows, and those of {some_inputs(lost)} differ",
            stacklevel=2,
        )
