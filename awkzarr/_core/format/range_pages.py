"""The manifest's `ranges`: the ranges of each part's columns, compressed in pages.

Every reader parses the manifest and every commit rewrites it, but only a filter needs the ranges.
So a page stays packed until it is used. It is named by a digest of the parts that it covers, from
which a writer knows that it can keep the page as it is. An append thus repacks only the last page.

A part is known here by the checksum of its document, which its ranges were worked out from.
"""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from awkzarr._core.errors import Malformed
from awkzarr._core.format import documents
from awkzarr._core.format.json_values import digest_of

#: Each page by its name.
Pages = dict[str, bytes]

_PARTS_PER_PAGE = 64
_MOST_PAGE_BYTES = 64 << 10


def unpacked(pages: Iterable[bytes]) -> dict[str, str]:
    """Return the ranges in some pages, by each part's checksum. Raise `Malformed` for bad pages."""
    found, room = dict[str, str](), documents.MAX_BYTES
    for page in pages:
        text = documents.unpacked(page, "ranges", _MOST_PAGE_BYTES)
        if (room := room - len(text)) < 0:
            break
        found |= documents.parse_text(text, dict[str, str])
    return found


def _name(checksums: Iterable[str]) -> str:
    return digest_of(" ".join(checksums).encode())


def _sorted_out(
    pages: Pages, parts: Sequence[str]
) -> tuple[Pages, list[Sequence[str]], dict[str, str]]:
    """Return the pages that can stay, the runs of parts that lack one, and the other ranges."""
    runs = (parts[at : at + _PARTS_PER_PAGE] for at in range(0, len(parts), _PARTS_PER_PAGE))
    wanted, loose = {_name(run): run for run in runs}, dict[str, str]()
    kept = {name: pages[name] for name in wanted if name in pages}
    if others := [run for name, run in wanted.items() if name not in kept]:
        # The ranges are only a cache, so those in a damaged page are simply worked out again.
        with suppress(Malformed):
            loose = unpacked(page for name, page in pages.items() if name not in kept)
    return kept, others, loose


def updated(pages: Pages, parts: Sequence[str], more: Mapping[str, str]) -> Pages:
    """Return pages for just these parts, with the ranges that `pages` or `more` have for them."""
    kept, runs, known = _sorted_out(pages, parts)
    known |= more
    for run in runs:
        if page := {part: known[part] for part in run if part in known}:
            kept[_name(page)] = zlib.compress(documents.canonical(page))
    return kept


def lacking(pages: Pages, parts: Sequence[str]) -> set[str]:
    """Return those of some parts for which pages from `updated` have no ranges."""
    _, runs, known = _sorted_out(pages, parts)
    return {part for run in runs for part in run if part not in known}
