"""The names of parts, which also order them in time, and the tokens of commits.

A vacuum commits a horizon, and from then on no part with an earlier name can be committed. That
compares names alone, so no clock can make a vacuum delete a committed part. A new name is never
before the horizon that its writer has seen, so no clock can block writing either.
"""

import re
import secrets
from datetime import UTC, datetime
from typing import Annotated

import msgspec

_TIME = r"[0-9]{8}T[0-9]{12}Z"
_BY_PURGE, _BUNDLED = "-purge", "-bundled"
PART_NAME = re.compile(rf"{_TIME}-[0-9a-f]{{12}}({_BY_PURGE})?({_BUNDLED})?")
#: No time comes after this one.
LAST_TIME = "99999999T999999999999Z"

Time = Annotated[str, msgspec.Meta(pattern=rf"^({_TIME})?\Z")]
PartName = Annotated[str, msgspec.Meta(pattern=rf"^{PART_NAME.pattern}\Z")]
Token = Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,15}-[0-9a-f]{16}\Z")]


def now() -> datetime:
    return datetime.now(UTC)


def time_text(time: datetime) -> str:
    """A UTC time, spelled so that text order is time order."""
    return f"{time.year:04}{time:%m%dT%H%M%S%f}Z"


def parse_time(text: str) -> datetime | None:
    """The inverse of `time_text`; None for a text that is no time of the calendar."""
    try:
        return datetime.strptime(text, "%Y%m%dT%H%M%S%fZ").replace(tzinfo=UTC)
    except ValueError:
        return None


def just_after(time: str) -> str:
    """The next text in that order. It need not be a time of the calendar."""
    digits = f"{int(time[:8] + time[9:-1]) + 1:020}"
    return f"{digits[:8]}T{digits[8:]}Z"


def new_part_name(horizon: str, *, bundled: bool, by_purge: bool = False) -> str:
    marks = _BY_PURGE * by_purge + _BUNDLED * bundled
    return f"{max(time_text(now()), horizon)}-{secrets.token_hex(6)}{marks}"


def is_by_purge(name: str) -> bool:
    """Whether a purge wrote a part. Such a part only repeats rows that other parts have."""
    return _BY_PURGE in name


def is_bundled(name: str) -> bool:
    """For the name of a part, or of its folder."""
    return name.endswith(_BUNDLED)


def part_time(name: str) -> str:
    return name.partition("-")[0]


def new_token(number: int) -> str:
    return f"{number}-{secrets.token_hex(8)}"


def token_number(token: str) -> int:
    return int(token.partition("-")[0])
