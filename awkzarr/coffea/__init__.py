"""Datasets as coffea's NanoEvents. Importing this needs the extra `coffea`."""

from awkzarr._core.errors import require as _require

_require("coffea", "coffea", "awkzarr.coffea")

from awkzarr.coffea._events import events  # noqa: E402

__all__ = ["events"]
