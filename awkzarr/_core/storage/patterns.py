"""Patterns such as `job-*.zarr`, for paths and for the URLs of buckets."""

import glob
import os
from collections.abc import Mapping
from typing import Any

from awkzarr._core.errors import NoDatasetError, printable
from awkzarr._core.secrets import hiding
from awkzarr._core.storage.location import URL, StoreLike, check_scheme, file_system, path_in_url
from awkzarr._core.urls import url_name

# A web server cannot list, and a `?` in its URLs starts a query.
_NEVER_PATTERNS = ("http", "https", "zip")


def matches(store: StoreLike, storage_options: Mapping[str, Any] | None) -> list[str] | None:
    """The sorted matches of a pattern; None for a store that is none, or that exists as written."""
    if not isinstance(store, str | os.PathLike) or not set(text := os.fsdecode(store)) & set("*?["):
        return None
    check_scheme(text)
    protocol = text.partition("://")[0] if URL.match(text) else ""
    if protocol in _NEVER_PATTERNS or (protocol and "::" in text):
        return None
    if protocol in ("", "file", "local"):
        found = _on_disk(path_in_url(text) if protocol else text)
    else:
        with hiding(text, storage_options):
            found = _in_bucket(text, storage_options or {})
    if found == []:
        raise NoDatasetError(f"{name_of(text)}: no dataset there, and nothing matches it.")
    return None if found is None else sorted(set(found))


def name_of(pattern: str) -> str:
    """What to call a pattern in messages."""
    return printable(url_name(pattern))


def _on_disk(pattern: str) -> list[str] | None:
    path = os.path.expanduser(pattern)
    return None if os.path.lexists(path) else glob.glob(path, recursive=True)


def _in_bucket(url: str, options: Mapping[str, Any]) -> list[str] | None:
    fs, path = file_system(url, options)
    fs.invalidate_cache()
    if fs.exists(path):
        return None
    # What comes before the path may hold a host or a user, which the matches need too.
    start, bare = url.rstrip("/"), path.lstrip("/")
    if not start.endswith(bare):
        return [fs.unstrip_protocol(one) for one in fs.glob(path)]
    return [start.removesuffix(bare) + one.lstrip("/") for one in fs.glob(path)]
