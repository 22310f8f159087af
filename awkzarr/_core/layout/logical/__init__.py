"""Logical types: what stored values mean beyond their Awkward type.

Each is one class, which says how it is stored, when two may join and how it computes. Appends,
updates, expressions, views and exports all ask these classes, and never read their parameters.
"""

from typing import Any

from awkzarr._core.layout.logical.base import ARROW, METADATA, Incompatible, LogicalType, Parameters
from awkzarr._core.layout.logical.decimals import Decimal
from awkzarr._core.layout.logical.extensions import Extension, Map
from awkzarr._core.layout.logical.geometries import Geometry
from awkzarr._core.layout.logical.order import Ordered
from awkzarr._core.layout.logical.quantities import Quantity, SharedVariables
from awkzarr._core.layout.logical.times import Date64, TimeOfDay, ZonedTime
from awkzarr._core.layout.node import Node

__all__ = [
    "KEYS",
    "Date64",
    "Decimal",
    "Extension",
    "Geometry",
    "Incompatible",
    "LogicalType",
    "Map",
    "Ordered",
    "Quantity",
    "SharedVariables",
    "TimeOfDay",
    "ZonedTime",
    "all_of",
    "joined",
    "of",
    "parameters_of",
]

#: Values can have several, as ordered categories of decimals do. The most telling comes first.
_CLASSES: tuple[type[LogicalType], ...] = (
    Ordered,
    Geometry,
    Decimal,
    ZonedTime,
    TimeOfDay,
    Date64,
    Extension,
    Map,
    Quantity,
    SharedVariables,
)
#: The parameters in which logical types are stored.
KEYS = frozenset({ARROW, METADATA, *(key for kind in _CLASSES for key in kind.keys)})


def parameters_of(node: Node) -> Parameters:
    """Those of a node's values. `ak.with_parameter` puts them on the option, where there is one."""
    return node.content.parameters | node.parameters if node.is_wrapper else node.parameters


def all_of(parameters: Parameters) -> list[LogicalType]:
    if KEYS.isdisjoint(parameters):
        return []
    return [found for kind in _CLASSES if (found := kind.of(parameters))]


def of(node: Node) -> LogicalType | None:
    """The most telling type of a node's values; None for plain values."""
    return next(iter(all_of(parameters_of(node))), None)


def joined(old: Parameters, new: Parameters) -> dict[str, Any]:
    """The parameters for the logical types that hold the values of two nodes, or `Incompatible`."""
    found: dict[str, Any] = {}
    for kind in _CLASSES:
        ours, theirs = kind.of(old), kind.of(new)
        if (ours or theirs) and (common := kind.join(ours, theirs)):
            found |= common.parameters()
    return found
