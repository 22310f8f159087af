"""Stored values as the text of what they mean, such as a time in its zone."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from importlib import import_module
from typing import Any

import numpy as np

from awkzarr._core.errors import printable
from awkzarr._core.layout.logical import (
    Date64,
    Extension,
    Incompatible,
    LogicalType,
    TimeOfDay,
    ZonedTime,
)
from awkzarr._core.layout.logical.extensions import PERIOD


def zone_among(kinds: Sequence[LogicalType]) -> tuple[str, tzinfo] | None:
    """The name and the rules of the zone to show times in: UTC, if theirs is not known here."""
    for kind in kinds:
        if isinstance(kind, ZonedTime):
            with suppress(Incompatible):
                return kind.zone, kind.rules()
            return "UTC", UTC
    return None


def text_of(value: Any, kinds: Sequence[LogicalType]) -> str | None:
    """For a NumPy scalar with some logical types; None if the scalar already shows its meaning."""
    if isinstance(value, np.datetime64) and not np.isnat(value):
        if zone := zone_among(kinds):
            return _in_zone(value, zone[1])
        if TimeOfDay() in kinds:
            return _with_seconds(value).partition("T")[2]
        if Date64() in kinds:
            return str(np.datetime_as_string(value, "D"))
    for kind in kinds if isinstance(value, int | np.integer) else ():
        if isinstance(kind, Extension) and kind.name == PERIOD:
            with suppress(ImportError, ValueError, TypeError, OverflowError):
                return str(import_module("pandas").Period(ordinal=value, freq=kind.setting("freq")))
            return printable(f"{value} of {kind}")
    return None


def _with_seconds(time: np.datetime64) -> str:
    """ISO 8601, with a fraction of a second only if there is one."""
    return max(*(str(np.datetime_as_string(time, unit)) for unit in ("s", "auto")), key=len)


def _in_zone(time: np.datetime64, zone: tzinfo) -> str:
    whole, dot, fraction = _with_seconds(time).partition(".")
    seconds = int(np.datetime64(whole, "s").astype(np.int64))
    try:
        local = (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)).astimezone(zone)
    except OverflowError:
        return f"{whole}{dot}{fraction}+00:00"
    text, length = local.isoformat(), len("1970-01-01T00:00:00")
    return f"{text[:length]}{dot}{fraction}{text[length:]}"
