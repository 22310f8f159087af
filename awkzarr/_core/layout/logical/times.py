"""Times that are more than their `datetime64`: with a zone, of the day, and whole dates."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Any, Self
from zoneinfo import ZoneInfo

import numpy as np

from awkzarr._core.errors import quoted
from awkzarr._core.layout.logical.base import (
    ARROW,
    COMPARISONS,
    Incompatible,
    LogicalType,
    Parameters,
    arrow_words,
)
from awkzarr._core.layout.node import Kind
from awkzarr._core.layout.time_units import CYCLE_DAYS, SECONDS_PER_DAY
from awkzarr._core.ranges import Ints

TIMEZONE = "awkzarr.timezone"

_OFFSET = re.compile(r"([+-])([01]\d|2[0-3]):?([0-5]\d)?", re.ASCII)
_EPOCH, _SECOND = datetime(1970, 1, 1), timedelta(seconds=1)
# The calendar repeats every 400 years, so a year that `datetime` lacks has a twin that it has.
_CYCLE = CYCLE_DAYS * SECONDS_PER_DAY
_FIRST, _LAST = ((datetime(year, 1, 1) - _EPOCH) // _SECOND for year in (401, 9201))


def _offsets(zone: tzinfo, seconds: int) -> tuple[int, int]:
    """Return how many seconds a zone is ahead of UTC when its clocks show `seconds` since 1970.

    The two numbers are for before and after a change of the clocks, and differ only during one.
    """
    if not _FIRST <= seconds < _LAST:
        seconds = (_FIRST if seconds < _FIRST else _LAST) + (seconds - _FIRST) % _CYCLE
    reading = _EPOCH + timedelta(seconds=seconds)
    before, after = (zone.utcoffset(reading.replace(fold=fold)) or timedelta() for fold in (0, 1))
    return before // _SECOND, after // _SECOND


def _with_seconds(time: np.datetime64) -> str:
    """Return a time in ISO 8601, with a fraction of a second only if it has one."""
    return max(*(str(np.datetime_as_string(time, unit)) for unit in ("s", "auto")), key=len)


class _Time(LogicalType):
    stored_as = Kind.DATETIME
    describes_items = True

    def shown(self, value: Any) -> str | None:
        is_time = isinstance(value, np.datetime64) and not np.isnat(value)
        return self._text(value) if is_time else None

    def _text(self, time: np.datetime64) -> str:
        raise NotImplementedError


@dataclass(frozen=True)
class ZonedTime(_Time):
    """An instant, stored as `datetime64` in UTC."""

    #: The zone's name, as Arrow spells it: "Asia/Tokyo", "UTC" or "+09:00".
    zone: str

    keys = (TIMEZONE,)
    survives_arithmetic = True

    @classmethod
    def of(cls, parameters: Parameters) -> Self | None:
        zone = parameters.get(TIMEZONE)
        return cls(zone) if zone and isinstance(zone, str) else None

    def parameters(self) -> dict[str, Any]:
        return {TIMEZONE: self.zone}

    def __str__(self) -> str:
        return f"time in {self.zone}"

    def _text(self, time: np.datetime64) -> str:
        whole, dot, fraction = _with_seconds(time).partition(".")
        seconds = int(np.datetime64(whole, "s").astype(np.int64))
        try:
            instant = _EPOCH.replace(tzinfo=UTC) + timedelta(seconds=seconds)
            local = instant.astimezone(self.known_zone()[1])
        except OverflowError:
            return f"{whole}{dot}{fraction}+00:00"
        text, length = local.isoformat(), len("1970-01-01T00:00:00")
        return f"{text[:length]}{dot}{fraction}{text[length:]}"

    def known_zone(self) -> tuple[str, tzinfo]:
        """Return the name and the rules of the zone, or of UTC if this machine lacks the zone."""
        try:
            return self.zone, self.rules()
        except Incompatible:
            return "UTC", UTC

    def rules(self) -> tzinfo:
        if found := _OFFSET.fullmatch(self.zone):
            offset = timedelta(hours=int(found[2]), minutes=int(found[3] or 0))
            return timezone(-offset if found[1] == "-" else offset)
        try:
            return timezone(timedelta()) if self.zone == "UTC" else ZoneInfo(self.zone)
        except (KeyError, ValueError, OSError):
            raise Incompatible(
                f"the zone {quoted(self.zone)} is not known here. Install tzdata, or give the "
                'time an offset, as in "2024-03-01T12:00+01:00"'
            ) from None

    def offsets_at(self, readings: Ints) -> Ints:
        """Return how many seconds the zone is ahead of UTC when its clocks show some times.

        `readings` are those times, in seconds since 1970. Raises `Incompatible` for a time that the
        clocks skip or show twice.
        """
        rules = self.rules()
        days, day_of = np.unique(readings // SECONDS_PER_DAY, return_inverse=True)
        starts = [day * SECONDS_PER_DAY for day in days.tolist()]
        ends = [_offsets(rules, one) + _offsets(rules, one + SECONDS_PER_DAY) for one in starts]
        by_day = np.array(ends, np.int64).reshape(-1, 4)
        found: Ints = by_day[day_of, 0]
        # Only on a day when the clocks change is each reading looked up.
        for at in np.flatnonzero((np.ptp(by_day, axis=1) > 0)[day_of]):
            before, after = _offsets(rules, int(readings[at]))
            if before != after:
                raise Incompatible(
                    f"the clocks in {quoted(self.zone)} {'skip' if before < after else 'repeat'} "
                    f"{readings[at].astype('M8[s]')}. Give the time an offset, as in "
                    '"2024-03-01T12:00+01:00"'
                )
            found[at] = before
        return found

    def result_of(self, operation: str, other: LogicalType | None) -> LogicalType | None:
        """Keep the zone in arithmetic, and compare only with another zoned time.

        `-` here means a time minus a duration. For a time minus a time, the caller passes `<`.
        """
        if operation not in COMPARISONS:
            return self
        if not isinstance(other, ZonedTime):
            raise Incompatible(
                "one of these times has a zone and the other has none, so either may be the "
                "earlier. Beside a column without a zone, write the time without one too"
            )
        return None

    @classmethod
    def join(cls, old: Self | None, new: Self | None) -> Self | None:
        """Keep the column's zone, since an instant is the same in any zone."""
        if old and new:
            return old
        if old:
            raise Incompatible(
                f"The column's times are in {quoted(old.zone)}, and the new times have no zone. "
                "Give them one, as with tzinfo= or pandas' tz_localize."
            )
        raise Incompatible(
            "The column's times have no zone, and the new times have one. "
            "Take it off, as with replace(tzinfo=None) or pandas' tz_localize(None)."
        )


@dataclass(frozen=True)
class TimeOfDay(_Time):
    """A reading of the clock, stored as `datetime64` on 1970-01-01."""

    @classmethod
    def of(cls, parameters: Parameters) -> Self | None:
        return cls() if "time" in arrow_words(parameters).split() else None

    def parameters(self) -> dict[str, Any]:
        return {ARROW: "time"}

    def __str__(self) -> str:
        return "time of day"

    def _text(self, time: np.datetime64) -> str:
        return _with_seconds(time).partition("T")[2]

    def result_of(self, operation: str, other: LogicalType | None) -> LogicalType | None:
        if operation not in COMPARISONS:
            return self
        if other != self:
            raise Incompatible(
                'a time of day only goes with another, such as "12:30", and not with a date'
            )
        return None

    @classmethod
    def join(cls, old: Self | None, new: Self | None) -> Self | None:
        if old != new:
            raise Incompatible(
                "One has times of day, and the other has dates. Convert the new rows."
            )
        return old


@dataclass(frozen=True)
class Date64(_Time):
    """Arrow's date in milliseconds, stored as `datetime64[ms]` at midnight."""

    @classmethod
    def of(cls, parameters: Parameters) -> Self | None:
        return cls() if "date" in arrow_words(parameters).split() else None

    def parameters(self) -> dict[str, Any]:
        return {ARROW: "date"}

    def __str__(self) -> str:
        return "date"

    def _text(self, time: np.datetime64) -> str:
        return str(np.datetime_as_string(time, "D"))

    def result_of(self, operation: str, other: LogicalType | None) -> LogicalType | None:
        """Allow any operation, in which a date counts as a plain time at midnight."""
        return None

    @classmethod
    def join(cls, old: Self | None, new: Self | None) -> Self | None:
        """Join dates as dates. Dates and other times give plain times, with dates at midnight."""
        return old if old == new else None
