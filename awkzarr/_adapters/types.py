"""The table between Arrow's types and the logical types.

Extension types are not in it, as they are stored the way Arrow spells them in a field's metadata.
"""

from types import ModuleType
from typing import TYPE_CHECKING, Any

from awkzarr._core.errors import require
from awkzarr._core.layout import logical
from awkzarr._core.layout.base import DType
from awkzarr._core.layout.logical import (
    Date64,
    Decimal,
    LogicalType,
    Map,
    Ordered,
    TimeOfDay,
    ZonedTime,
)
from awkzarr._core.layout.logical.base import ARROW, METADATA, Parameters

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
