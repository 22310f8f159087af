"""Finds out what a place holds, and gives the source that reads it."""

import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from awkzarr._adapters.hyperspy import RaggedSignal
from awkzarr._adapters.other_stores import foreign_paths, open_foreign
from awkzarr._adapters.vlen import VlenArray
from awkzarr._core import threads
from awkzarr._core.errors import Advice, AwkzarrError, NoDatasetError, listed, with_advice
from awkzarr._core.format import documents
from awkzarr._core.layout.forms import from_form
from awkzarr._core.log import states
from awkzarr._core.log.timeline import VersionName, state_at
from awkzarr._core.malformed import checking_json
from awkzarr._core.parts import parts
from awkzarr._core.read.concatenation import Concatenation
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.source import Computed, Source
from awkzarr._core.storage import groups, patterns
from awkzarr._core.storage.location import Location, StoreLike, locate
from awkzarr._core.storage.store import Store
from awkzarr._core.write.occupants import other_data

#: One store, a pattern that matches several, or a list of those.
Stores = StoreLike | Sequence[StoreLike] | Iterator[StoreLike]

# The search only serves an error message, so it stops early in a large hierarchy.
_MOST_GROUPS = 200
_MOST_LISTED = 20


def open_stores(
    stores: Stores,
    path: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    *,
    evolve: bool = False,
    version: VersionName | None = None,
) -> Source:
    """What `awkzarr.open` reads."""
    is_list = isinstance(stores, Sequence | Iterator) and not isinstance(stores, str | bytes)
    given: list[Any] = list(stores) if is_list else [stores]  # type: ignore[arg-type]
    if not given:
        raise ValueError("the list of stores is empty")
    found = [patterns.matches(one, storage_options) for one in given]
    locations = [
        locate(store, path, storage_options)
        for one, matches in zip(given, found, strict=True)
        for store in matches or [one]
    ]
    if not is_list and found[0] is None:
        return open_source(locations[0], version)
    sources = threads.map_waiting(partial(open_source, version=version), locations)
    if is_list:
        name = sources[0].name + (f" and {len(sources) - 1:,} more" if sources[1:] else "")
    else:
        name = patterns.name_of(os.fsdecode(given[0]))
    return Concatenation(name, sources, evolve=evolve)


def open_source(location: Location, version: VersionName | None = None) -> Source:
    """A dataset, or ragged data that another tool wrote."""
    store = location.store
    try:
        state = states.load(store, reading=True)
    except PermissionError:
        # A bucket that cannot be listed forbids any absent key, such as a Zarr 2 store's zarr.json.
        if (foreign := open_foreign(store, parent=location.parent())) is None:
            raise
    else:
        if state is not None:
            return Snapshot(store, state if version is None else state_at(store, state, version))
        foreign = open_foreign(store, parent=location.parent())
    if foreign is not None:
        if version is not None:
            raise AwkzarrError(f"{store.name} was written by another tool, and has no versions")
        with documents.parsing(store.name, "its form"), checking_json():
            node = from_form(foreign.form)
        grid = foreign.grid if isinstance(foreign, VlenArray | RaggedSignal) else ()
        return Computed(
            store.name, node, foreign.length, foreign.nbytes, foreign.attrs, foreign.read, grid
        )
    raise nothing_there(store)


def open_snapshot(location: Location) -> Snapshot:
    """A dataset of ours, to be changed."""
    store = location.store
    if (state := states.load(store)) is None:
        raise nothing_there(store)
    return Snapshot(store, state)


def _datasets_below(store: Store) -> list[str]:
    found, queue = [], deque(sorted(store.names()))
    for _ in range(_MOST_GROUPS):
        if not queue:
            break
        path = queue.popleft()
        with suppress(AwkzarrError):
            node = groups.occupant(store.child(path))
            if node and documents.ATTRIBUTE in node.attributes:
                found.append(path)
            elif node and node.is_group:
                queue += [f"{path}/{name}" for name in sorted(store.names(path))]
    return found


def nothing_there(store: Store) -> NoDatasetError:
    """The error for a place without a dataset. It says what is there instead."""
    other, paths, uncommitted = None, [], 0
    # A web server or a bucket may not allow listing.
    with suppress(OSError, NotImplementedError):
        other = other_data(store)
        paths = _datasets_below(store) if other else []
        uncommitted = 0 if other else len(parts.listed(store))
    paths = sorted({*paths, *foreign_paths(store)})
    reason = f"{store.name}: no dataset there."
    if uncommitted:
        reason += (
            f" It has {uncommitted:,} part(s) of a write that is not committed. If that write has "
            "failed, delete the folder to erase them."
        )
    if other:
        reason = f"{store.name} holds {other.description}, not a dataset."
    if paths:
        reason += f" Inside it are {listed(paths, _MOST_LISTED)}."
    elif other and other.convertible:
        reason += " `awkzarr convert` makes one from it."
    return with_advice(NoDatasetError, reason, Advice.CHOOSE_PATH if paths else None)
