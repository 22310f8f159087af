"""Finds out what a place holds, and gives the source that reads it."""

from collections import deque
from contextlib import suppress

from awkzarr._errors import Advice, AwkzarrError, NoDatasetError, listed, with_advice
from awkzarr._foreign import foreign_paths, open_foreign
from awkzarr._format import documents
from awkzarr._log import commits
from awkzarr._nodes.forms import from_form
from awkzarr._read.source import Computed, Snapshot, Source
from awkzarr._stores import groups
from awkzarr._stores.location import Location
from awkzarr._stores.store import Store

# The search only serves an error message, so it stops early in a large hierarchy.
_MOST_GROUPS = 200
_MOST_LISTED = 20


def open_source(location: Location) -> Source:
    """A dataset, or ragged data that another tool wrote."""
    store = location.store
    if (state := commits.load(store, reading=True)) is not None:
        return Snapshot(store, state)
    if (foreign := open_foreign(store, parent=location.parent())) is not None:
        with documents.parsing(store.name, "its form"):
            node = from_form(foreign.form)
        return Computed(
            store.name, node, foreign.length, foreign.nbytes, foreign.attrs, foreign.read
        )
    raise _nothing_there(store)


def open_snapshot(location: Location) -> Snapshot:
    """A dataset of ours, to be changed."""
    store = location.store
    if (state := commits.load(store)) is None:
        raise _nothing_there(store)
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


def _nothing_there(store: Store) -> FileNotFoundError:
    holding, paths = None, []
    # A web server or a bucket may not allow listing.
    with suppress(OSError, NotImplementedError):
        holding = groups.holding(store)
        paths = _datasets_below(store) if holding else []
    paths = sorted({*paths, *foreign_paths(store)})
    message = (
        f"{store.name} holds {holding}, not a dataset."
        if holding
        else f"{store.name}: no dataset there."
    )
    if paths:
        message += f" Inside it are {listed(paths, _MOST_LISTED)}."
    elif holding and holding.endswith(("Parquet file", "Feather file", "ROOT file")):
        message += " `awkzarr convert` makes one from it."
    return with_advice(NoDatasetError, message, Advice.CHOOSE_PATH if paths else None)
