"""Numbers, ranges and statistics as short texts, the same for a terminal and for HTML."""

import reprlib
from collections.abc import Sequence
from contextlib import suppress
from datetime import tzinfo
from decimal import Decimal
from importlib import import_module
from typing import Any

import numpy as np

from awkzarr._core.errors import printable, quoted
from awkzarr._core.layout.logical import Extension, LogicalType, ZonedTime
from awkzarr._core.layout.logical.extensions import PERIOD
from awkzarr._display.summaries import ColumnSummary, LengthSummary, Overview, holds_ndarrays

_ATTRS = reprlib.Repr()
_ATTRS.maxlevel, _ATTRS.maxstring, _ATTRS.maxother = 3, 300, 300
_ATTRS.maxlist = _ATTRS.maxtuple = _ATTRS.maxdict = 12

# A string that is the minimum or maximum of ordered categories is cut to this length.
_MOST_CHARACTERS = 40


def zone_among(kinds: Sequence[LogicalType]) -> tuple[str, tzinfo] | None:
    """Return the name and rules of any time zone among `kinds`. An unknown zone gives UTC."""
    return next((kind.known_zone() for kind in kinds if isinstance(kind, ZonedTime)), None)


def text_of(value: Any, kinds: Sequence[LogicalType]) -> str | None:
    """Return a logical type's text for a scalar, such as a time in its zone, or else None."""
    is_integer = isinstance(value, int | np.integer)
    for kind in kinds:
        if (text := kind.shown(value)) is not None:
            return printable(text)
        # Only pandas can spell a period, and a logical type imports no other library.
        if is_integer and isinstance(kind, Extension) and kind.name == PERIOD:
            with suppress(ImportError, ValueError, TypeError, OverflowError):
                return str(import_module("pandas").Period(ordinal=value, freq=kind.setting("freq")))
            return printable(f"{value} of {kind}")
    return None


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def size(nbytes: float | None) -> str:
    if nbytes is None:
        return ""
    for unit in ("B", "kB", "MB", "GB", "TB", "PB"):
        if nbytes < 999.5 or unit == "PB":
            break
        nbytes /= 1000
    return f"{nbytes:.{int(unit != 'B' and nbytes < 99.95)}f} {unit}"


def share(some: int, whole: int) -> str:
    """Return `some / whole` as a percentage, which is 0% or 100% only when that is exact."""
    percent = 100 * some / whole if whole else 0
    if some and percent < 1:
        return "<1%"
    return ">99%" if some < whole and percent > 99 else f"{percent:.0f}%"


def number(value: Any, digits: int = 4, kinds: Sequence[LogicalType] = ()) -> str:
    """Return a value as short text. `kinds` are the logical types of the value's column."""
    if text := text_of(value, kinds):
        return text
    if isinstance(value, str | bytes):
        start = value[:_MOST_CHARACTERS]
        return quoted(start) if isinstance(start, str) else repr(start)
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    if not isinstance(value, float):
        return str(value)
    # Write 12345 in full, and use an exponent only where it saves room, as in 1.379e+09.
    is_short = 10**digits <= abs(value) + 0.5 < 10 ** (digits + 5)
    return f"{value:.0f}" if is_short else f"{value:.{digits}g}"


def ends(low: Any, high: Any, kinds: Sequence[LogicalType] = ()) -> tuple[str, str]:
    """Return the two ends of a range as texts, with enough digits for the texts to differ."""
    digits = 4
    while low != high and digits < 17 and number(low, digits) == number(high, digits):
        digits += 1
    return number(low, digits, kinds), number(high, digits, kinds)


def span(low: Any, high: Any, kinds: Sequence[LogicalType] = ()) -> str:
    if low is None:
        return ""
    return number(low, kinds=kinds) if low == high else " to ".join(ends(low, high, kinds))


def with_units(text: str, column: ColumnSummary) -> str:
    return f"{text} [{column.units}]" if column.units else text


def varying_lists(column: ColumnSummary) -> list[LengthSummary]:
    """Return the summaries of a column's levels of lists, but for empty and fixed-size levels."""
    return [one for one in column.lists if one.min is not None and not one.regular]


def lengths(depths: Sequence[LengthSummary], *, brief: bool = False) -> str:
    """Return "0 to 5, mean 2.1" for one level of lists, or "0 to 5 / 1 to 3" for several."""
    spans = " / ".join(span(one.min, one.max) for one in depths)
    if brief or len(depths) != 1:
        return spans
    (only,) = depths
    return f"always {spans}" if only.min == only.max else f"{spans}, mean {number(only.mean, 3)}"


def nan_word(column: ColumnSummary) -> str:
    return "NaT" if column._holds_times else "NaN"


def nan_share(column: ColumnSummary) -> str:
    return share(column.nan, column.count or 0) if column.nan else ""


def shapes(column: ColumnSummary) -> str:
    """Return the shapes of ndarray records, as in `2-D (0 to 40, 2)`, or "" for other columns."""
    if column.shapes:
        return ", ".join(
            f"{len(low)}-D ({', '.join(map(span, low, high))})" for low, high in column.shapes
        )
    axes = next((one for one in column.fields if one.path[-1] == "shape"), None)
    if not (holds_ndarrays(column) and axes and axes.lists and axes.min is not None):
        return ""
    # The range of each axis is not known, so give one range for all the axes.
    return f"{span(axes.lists[0].min, axes.lists[0].max)}-D, axes of {span(axes.min, axes.max)}"


def values(column: ColumnSummary) -> str:
    """Return a column's values in a few words, such as "0 to 9; 5% NaN" or "all true"."""
    if column.fields:
        return shapes(column) or counted(len(column.fields), "field")
    if column.strings and column.strings.count:
        unit = "byte" if column.strings.max == 1 else "bytes"
        return f"{span(column.strings.min, column.strings.max)} {unit}"
    if column.true is not None and column.count:
        exact = {0: "all false", column.count: "all true"}
        return exact.get(column.true) or f"{share(column.true, column.count)} true"
    text = span(column.min, column.max, column._logical)
    if column.nan:
        some = "all" if column.nan == column.count else nan_share(column)
        return f"{text}; {some} {nan_word(column)}".removeprefix("; ")
    if column.min is None or column.min != column.max:
        return text
    is_uncounted = column.nan is None and not isinstance(column.min, int)
    return f"{text}, or {nan_word(column)}" if is_uncounted else f"always {text}"


def missing(column: ColumnSummary) -> str:
    """Return the percentage of None at each depth of a column that has any, outermost first."""
    if not column.missing:
        return ""
    depths = [(one.missing, one.count) for one in column.lists]
    depths.append((column.missing - sum(none for none, _ in depths), column.count or 0))
    return ", ".join(share(none, none + present) for none, present in depths if none)


def title(overview: Overview) -> str:
    """Return the store's name, followed by any fields that were selected: `events.zarr["jets"]`."""
    view = overview.view
    return view.name + (f"[{', '.join(map(quoted, view.prefix))}]" if view.prefix else "")


def facts(overview: Overview) -> Sequence[str]:
    root, found = overview.root, [counted(overview.rows, "row")]
    if root.fields:
        found.append(counted(len(root.fields), "field"))
    if root.memory_bytes is not None:
        found.append(f"{size(root.memory_bytes)} in memory")
    if root.stored_bytes is not None and root.memory_bytes is not None:
        found.append(f"{size(root.stored_bytes)} stored")
        if 0 < root.stored_bytes * 1.05 < root.memory_bytes:
            found[-1] += f" ({root.memory_bytes / root.stored_bytes:.1f}x smaller)"
    if overview.parts is not None:
        found.append(counted(overview.parts, "part"))
    if overview.objects is not None:
        found.append(counted(overview.objects, "object"))
    if (version := overview.view.source.version) is not None:
        found.append(f"version {version}")
    return found


def attribute(value: Any) -> str:
    return _ATTRS.repr(value)
