"""Logical types: what stored values mean beyond their Awkward type, such as a zone or a unit.

Each is one class, which says how it is stored, when two may join, how it computes and how it is
shown. Appends, updates, expressions, views and exports all ask these classes, and never read their
parameters. A new type is a subclass of `LogicalType`, listed in `_CLASSES` below.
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

# Values can have several types, as ordered categories of decimals do. Of those, `of` returns the
# one that comes first here.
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
    """Return the parameters of a node's values, including any on an option around the values.

    `ak.with_parameter` puts its parameter on the option, if there is one.
    """
    return node.content.parameters | node.parameters if node.is_wrapper else node.parameters


def all_of(parameters: Parameters) -> list[LogicalType]:
    """Return all the logical types that some parameters state."""
    if KEYS.isdisjoint(parameters):
        return []
    return [found for kind in _CLASSES if (found := kind.of(parameters))]


def of(node: Node) -> LogicalType | None:
    """Return the main logical type of a node's values, or None for plain values."""
    return next(iter(all_of(parameters_of(node))), None)


def joined(old: Parameters, new: Parameters) -> dict[str, Any]:
    """Return the parameters of the types that hold two nodes' values, or raise `Incompatible`."""
    found: dict[str, Any] = {}
    for kind in _CLASSES:
        ours, theirs = kind.of(old), kind.of(new)
        if (ours or theirs) and (common := kind.join(ours, theirs)):
            found |= common.parameters()
    return found
