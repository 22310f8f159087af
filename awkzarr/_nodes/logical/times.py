"""Times that are more than their `datetime64`: with a zone, of the day, and whole dates."""

from dataclasses import dataclass
from typing import Any, Self

from awkzarr._errors import quoted
from awkzarr._nodes.logical.base import ARROW, Incompatible, LogicalType, Parameters, arrow_words

TIMEZONE = "awkzarr.timezone"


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

    @classmethod
    def join(cls, old: Self | None, new: Self | None) -> Self | None:
        """Among other times, a date is its midnight."""
        return old if old == new else None
