"""Statistics in few words, the same for a terminal and for HTML."""

import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from awkzarr._display.columns import ColumnSummary, LengthSummary
from awkzarr._display.overview import Overview
from awkzarr._errors import quoted

_ATTRS = reprlib.Repr()
_ATTRS.maxlevel, _ATTRS.maxstring, _ATTRS.maxother = 3, 300, 300
_ATTRS.maxlist = _ATTRS.maxtuple = _ATTRS.maxdict = 12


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
    """A percentage that says 0 or 100 only when that is exact."""
    percent = 100 * some / whole if whole else 0
    if some and percent < 1:
        return "<1%"
    return ">99%" if some < whole and percent > 99 else f"{percent:.0f}%"


def number(value: Any, digits: int = 4) -> str:
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if 10**digits <= abs(value) + 0.5 < 1e9 else f"{value:.{digits}g}"


def span(low: Any, high: Any) -> str:
    if low is None:
        return ""
    return number(low) if low == high else f"{number(low)} to {number(high)}"


def varying(column: ColumnSummary) -> list[LengthSummary]:
    """The depths of lists whose lengths the type does not tell."""
    return [one for one in column.lists if one.count and not one.regular]


def lengths(one: LengthSummary) -> str:
    if one.min == one.max:
        return f"always {one.min}"
    return f"{span(one.min, one.max)}, mean {number(one.mean, 3)}"


def spans(several: Sequence[LengthSummary]) -> str:
    return " / ".join(span(one.min, one.max) for one in several)


def bars(one: LengthSummary, most: int) -> list[int]:
    """Its histogram in no more than so many bins."""
    step = -(-len(one.histogram) // most) or 1
    return [sum(one.histogram[i : i + step]) for i in range(0, len(one.histogram), step)]


def values(column: ColumnSummary) -> str:
    if column.fields:
        return counted(len(column.fields), "field")
    if column.strings and column.strings.count:
        unit = "byte" if column.strings.max == 1 else "bytes"
        return f"{span(column.strings.min, column.strings.max)} {unit}"
    if column.true is not None and column.count:
        exact = {0: "all false", column.count: "all true"}
        return exact.get(column.true) or f"{share(column.true, column.count)} true"
    if column.min is not None and column.min == column.max:
        return f"always {number(column.min)}"
    return span(column.min, column.max)


def missing(column: ColumnSummary) -> str:
    """The share of None at each depth that has any."""
    depths = [(one.missing, one.count) for one in column.lists]
    depths.append(((column.missing or 0) - sum(none for none, _ in depths), column.count or 0))
    return ", ".join(share(none, none + present) for none, present in depths if none)


def title(overview: Overview) -> str:
    """The store, and the fields that lead to this view of it."""
    view = overview.view
    return view.name + (f"[{', '.join(map(quoted, view.prefix))}]" if view.prefix else "")


def facts(overview: Overview) -> Sequence[str]:
    root, found = overview.root, [counted(overview.rows, "row")]
    if root.fields:
        found.append(counted(len(root.fields), "field"))
    if root.stored_bytes is not None and root.memory_bytes is not None:
        found += [f"{size(root.memory_bytes)} in memory", f"{size(root.stored_bytes)} stored"]
        if 0 < root.stored_bytes * 1.05 < root.memory_bytes:
            found[-1] += f" ({root.memory_bytes / root.stored_bytes:.1f}x smaller)"
    elif root.memory_bytes is not None:
        found.append(f"{size(root.memory_bytes)} in memory")
    if overview.parts is not None:
        found.append(counted(overview.parts, "part"))
    if (version := overview.view.source.version) is not None:
        found.append(f"version {version}")
    return found


def attribute(value: Any) -> str:
    return _ATTRS.repr(value)
