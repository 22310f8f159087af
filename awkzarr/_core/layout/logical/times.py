"""Times that are more than their `datetime64`: with a zone, of the day, and whole dates."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone, tzinfo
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
from awkzarr._core.ranges import Ints

TIMEZONE = "awkzarr.timezone"
SECONDS_PER_DAY = 86_400

_OFFSET = re.compile(r"([+-])([01]\d|2[0-3]):?([0-5]\d)?", re.ASCII)
_EPOCH, _SECOND = datetime(1970, 1, 1), timedelta(seconds=1)
# The calendar repeats every 400 years, so a year that `datetime` lacks has a twin that it has.
_CYCLE = 146_097 * SECONDS_PER_DAY
_FIRST, _LAST = ((datetime(year, 1, 1) - _EPOCH) // _SECOND for year in (401, 9201))


def _offsets(zone: tzinfo, seconds: int) -> tuple[int, int]:
    """How far a zone is ahead of UTC at a reading of its clocks: before any change, and after."""
    if not _FIRST <= seconds < _LAST:
        seconds = (_FIRST if seconds < _FIRST else _LAST) + (seconds - _FIRST) % _CYCLE
    reading = _EPOCH + timedelta(seconds=seconds)
    before, after = (zone.utcoffset(reading.replace(fold=fold)) or timedelta() for fold in (0, 1))
    return before // _SECOND, after // _SECOND


@dataclass(frozen=True)
class ZonedTime(LogicalType):
    """An instant, stored as `datetime64` in UTC."""

    #: As Arrow names it: "Asia/Tokyo", "UTC" or "+09:00".
    zone: str

    keys = (TIMEZONE,)

    @classmethod
    def of(cls, parameters: Parameters) -> Self | None:
        zone = parameters.get(TIMEZONE)
        return cls(zone) if zone and isinstance(zone, str) else None

    def parameters(self) -> dict[str, Any]:
        return {TIMEZONE: self.zone}

    def __str__(self) -> str:
        return f"time in {self.zone}"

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
        """How many seconds the zone is ahead of UTC when its clocks show some times.

        The readings are seconds since 1970. `Incompatible` if the clocks skip one or show it twice.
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
        """Two times must compare before they are subtracted. `+` and `-` are with a duration."""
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
        """An instant is the same in any zone, so the column keeps its own."""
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
class TimeOfDay(LogicalType):
    """A reading of the clock, stored as `datetime64` on 1970-01-01."""

    @classmethod
    def of(cls, parameters: Parameters) -> Self | None:
        return cls() if "time" in arrow_words(parameters).split() else None

    def parameters(self) -> dict[str, Any]:
        return {ARROW: "time"}

    def __str__(self) -> str:
        return "time of day"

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
class Date64(LogicalType):
    """Arrow's date in milliseconds, stored as `datetime64[ms]` at midnight."""

    @classmethod
    def of(cls, parameters: Parameters) -> Self | None:
        return cls() if "date" in arrow_words(parameters).split() else None

    def parameters(self) -> dict[str, Any]:
        return {ARROW: "date"}

    def __str__(self) -> str:
        return "date"

    def result_of(self, operation: str, other: LogicalType | None) -> LogicalType | None:
        """A date computes as its midnight."""
        return None

    @classmethod
    def join(cls, old: Self | None, new: Self | None) -> Self | None:
        """Among other times, a date is its midnight."""
        return old if old == new else None
