"""Parameters that describe values, and are no part of their type. They do not block a join.

docs/neighbours.md lists them. Each may outlive the data that it was made for, as awkward carries
parameters through arithmetic. So whatever uses one passes over it if it is malformed or unfit.
"""

from collections.abc import Mapping
from typing import Any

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

#: The hints that make a difference to an Arrow schema.
FOR_ARROW = frozenset({TIMEZONE, DECIMAL, ARROW, METADATA})
_ALL = FOR_ARROW | {DOC, UNITS}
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


def decimal(parameters: Parameters) -> tuple[int, int, int] | None:
    """The precision, scale and bits of a well-formed `DECIMAL`."""
    match parameters.get(DECIMAL):
        case [int(precision), int(scale), int(bits)]:
            if 0 < precision <= DECIMAL_DIGITS.get(bits, 0) and abs(scale) < 2**31:
                return precision, scale, bits
    return None


def differ_in_units(old: Parameters, new: Parameters) -> bool:
    """Whether both name their units, and the numbers therefore cannot share a column."""
    return UNITS in old and UNITS in new and comparable(old[UNITS]) != comparable(new[UNITS])


def joined(old: Parameters, new: Parameters) -> dict[str, Any]:
    """The old parameters, with hints that are true of the new values too.

    A description, a zone or a unit stays as it was first given.
    """
    found = dict(old)
    if DECIMAL in old:
        found[DECIMAL] = _wider_decimal(decimal(old), decimal(new))
    if comparable(old.get(ARROW)) != comparable(new.get(ARROW)):
        found[ARROW] = None
    if METADATA in new and comparable(old.get(METADATA)) != comparable(new[METADATA]):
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
