"""Names for temporary objects. Each starts with its minute, as few stores tell an object's age."""

import re
import secrets
from datetime import UTC, datetime

from awkzarr._core.format import names

_NAME = re.compile(r"\.awkzarr-([0-9a-f]{7})[0-9a-f]{9}\.tmp")


def new_name() -> str:
    minute = int(names.now().timestamp()) // 60
    return f".awkzarr-{minute:07x}{secrets.randbits(36):09x}.tmp"


def is_older(name: str, cutoff: str) -> bool:
    """Whether `name` is a temporary object's, from a minute that ended before `cutoff`."""
    if not (found := _NAME.fullmatch(name)):
        return False
    return names.time_text(datetime.fromtimestamp(int(found[1], 16) * 60 + 60, UTC)) < cutoff
