"""Parameters that describe values, and are no part of their type.

They block a join only where it would give values a false meaning, as `conflict` tells.

docs/neighbours.md lists them. Each may outlive the data that it was made for, as awkward carries
parameters through arithmetic. So whatever uses one passes over it if it is malformed or unfit.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from awkzarr._errors import quoted
from awkzarr._nodes.base import Node
from awkzarr._nodes.parameters import comparable

Parameters = Mapping[str, Any]

DOC = "__doc__"
TIMEZONE = "awkzarr.timezone"
UNITS = "awkzarr.units"
#: `[precision, scale, bits]`, for strings that spell decimal numbers.
DECIMAL = "awkzarr.decimal"
#: A word for an Arrow type that the layout does not tell, such as "map".
ARROW = "awkzarr.arrow"
#: The metadata of an Arrow field, with the name of any extension type. As an attr, a schema's.
METADATA = "awkzarr.metadata"
EXTENSION_NAME, EXTENSION_METADATA = "ARROW:extension:name", "ARROW:extension:metadata"
#: On rows from xarray: a digest of each variable that they all share, whose values are in attrs.
SHARED = "awkzarr.shared"
#: GeoParquet's default CRS. As x always comes first there, EPSG:4326 means the same.
LONGITUDE_LATITUDE = "OGC:CRS84"

#: The hints that make a difference to an Arrow schema.
FOR_ARROW = frozenset({TIMEZONE, DECIMAL, ARROW, METADATA})
_ALL = FOR_ARROW | {DOC, UNITS, SHARED}
#: The most digits that an Arrow decimal of each width holds.
DECIMAL_DIGITS = {32: 9, 64: 18, 128: 38, 256: 76}

# anndata marks a slice of an array with these, to find the object in memory that it belongs to.
_VIEW_ARGUMENTS, _VIEW_CLASS = "_view_args", "AwkwardArrayView"


def without_view_state(parameters: Parameters) -> dict[str, Any]:
    found = {key: value for key, value in parameters.items() if key != _VIEW_ARGUMENTS}
    if found.get("__list__") == _VIEW_CLASS:
        del found["__list__"]
    return found


def has_view_state(parameters: Parameters) -> bool:
    return _VIEW_ARGUMENTS in parameters


def without(parameters: Parameters) -> dict[str, Any]:
    """The parameters that are part of a type. Release 1.0 stored anndata's view state too."""
    return {key: value for key, value in without_view_state(parameters).items() if key not in _ALL}


def only(parameters: Parameters) -> dict[str, Any]:
    return {key: value for key, value in parameters.items() if key in _ALL}


def stripped(node: Node) -> Node:
    """A form with no hint at any level."""
    return node.replace(
        parameters=without(node.parameters), children=tuple(map(stripped, node.children))
    )


def allowing_null(parameters: Parameters) -> dict[str, Any]:
    """For times with a NaT, which is null in Arrow."""
    return {k: v for k, v in parameters.items() if k != ARROW or "not null" not in str(v)}


def decimal(parameters: Parameters) -> tuple[int, int, int] | None:
    """The precision, scale and bits of a well-formed `DECIMAL`."""
    match parameters.get(DECIMAL):
        case [int(precision), int(scale), int(bits)]:
            if 0 < precision <= DECIMAL_DIGITS.get(bits, 0) and abs(scale) < 2**31:
                return precision, scale, bits
    return None


def crs(parameters: Parameters) -> Any:
    """The coordinate reference system of a GeoArrow column, as PROJJSON or text; else None."""
    marks = parameters.get(METADATA)
    if not (isinstance(marks, dict) and str(marks.get(EXTENSION_NAME)).startswith("geoarrow.")):
        return None
    found = None
    with suppress(ValueError, TypeError, AttributeError):
        found = json.loads(marks.get(EXTENSION_METADATA, "{}")).get("crs")
        # Some writers put the PROJJSON in a string.
        found = json.loads(found)
    return found or None


def _identified(system: Any) -> tuple[str, Any]:
    """A CRS's name for a message, and a value that is equal for the same CRS."""
    match system:
        case {"id": {"authority": authority, "code": code}}:
            name = f"{authority}:{code}"
        case dict():
            return str(system.get("name")), {k: v for k, v in system.items() if k != "$schema"}
        case _:
            name = str(system)
    return name, LONGITUDE_LATITUDE if name.upper() == "EPSG:4326" else name.upper()


def _shared(parameters: Parameters) -> dict[str, Any]:
    return found if isinstance(found := parameters.get(SHARED), dict) else {}


def conflict(old: Parameters, new: Parameters) -> str | None:
    """Why new values would be misread under the old hints, and what to do; None if they are not."""
    # For awkward, a parameter that is None is absent.
    if None not in (old.get(UNITS), new.get(UNITS)) and (
        comparable(old[UNITS]) != comparable(new[UNITS])
    ):
        units = " and ".join(quoted(str(one[UNITS])) for one in (old, new))
        return f"Their units are {units}; convert the new rows."
    if (ours := crs(old)) and (theirs := crs(new)):
        (a, same_a), (b, same_b) = _identified(ours), _identified(theirs)
        if same_a != same_b:
            return (
                f"Their CRS differs: {quoted(a[:100])} and {quoted(b[:100])}. "
                "Convert the new rows, as GeoPandas' to_crs does."
            )
    for name, digest in _shared(new).items():
        if comparable(_shared(old).get(name)) != comparable(digest):
            return (
                f"The new rows share other values of the variable {quoted(str(name))}, and a "
                "dataset keeps only one set. In xarray, make it a data variable along the rows' "
                "dimension in all inputs, or leave it out with drop_vars."
            )
    return None


def joined(old: Parameters, new: Parameters) -> dict[str, Any]:
    """The old parameters, with hints that are true of the new values too.

    A description or a zone stays as the old values had it; a unit or a CRS as it was first given.
    """
    found = dict(old)
    if old.get(UNITS) is None:
        found[UNITS] = new.get(UNITS)
    if DECIMAL in old:
        found[DECIMAL] = _wider_decimal(decimal(old), decimal(new))
    if comparable(old.get(ARROW)) != comparable(new.get(ARROW)):
        found[ARROW] = None
    if crs(old) or crs(new):
        found[METADATA] = (old if crs(old) else new)[METADATA]
    elif METADATA in new and comparable(old.get(METADATA)) != comparable(new[METADATA]):
        found[METADATA] = None
    return {key: value for key, value in found.items() if value is not None or key not in _ALL}


def _wider_decimal(
    a: tuple[int, int, int] | None, b: tuple[int, int, int] | None
) -> list[int] | None:
    if a is None or b is None:
        return None
    scale = max(a[1], b[1])
    precision = max(a[0] - a[1], b[0] - b[1]) + scale
    for bits, digits in DECIMAL_DIGITS.items():
        if bits >= max(a[2], b[2]) and precision <= digits:
            return [precision, scale, bits]
    return None
