"""Finds the objects that no version needs, before a vacuum or an overwrite deletes them."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from awkzarr._core.format.manifest import Manifest
from awkzarr._core.log import timeline
from awkzarr._core.log.timeline import Timeline
from awkzarr._core.parts import stored_parts
from awkzarr._core.storage.store import Store


class Needs(NamedTuple):
    """The parts and arrays that the remaining versions need, as far as that can be read."""

    parts: set[str]
    #: The paths of the arrays that `parts` use.
    arrays: set[str]
    #: Parts whose documents cannot be read, and tags whose versions cannot be read.
    unreadable_parts: set[str]
    unreadable_tags: set[str]
    #: An unreadable part or tag may use any part that was made up to this version. None if nothing
    #: unreadable can use another part.
    doubt_until: int | None
    made_in: Mapping[str, int]

    def may_hide_use_of(self, name: str) -> bool:
        """Whether something unreadable may need this part's arrays."""
        return self.doubt_until is not None and self.made_in.get(name, -1) <= self.doubt_until

    def unneeded(self, store: Store, names: Collection[str]) -> list[str]:
        """Return the keys to delete of some parts: whole folders, or arrays that nothing uses."""
        free = (name for name in names if not (name in self.parts or self.may_hide_use_of(name)))
        return stored_parts.unreached(store, map(stored_parts.folder_of, free), self.arrays)


def needs(
    store: Store,
    state: Manifest,
    versions: Timeline,
    *,
    first_kept: int = -1,
    unplaced: Collection[str] = (),
    known_arrays: Mapping[str, Collection[str]] = {},
) -> Needs:
    """Return what is needed by the versions from `first_kept` on, by tags, and by unplaced parts.

    `unplaced` names the parts that a repair has set aside.
    """
    kept = versions.stored_parts(first_kept).union(unplaced)
    # `known_arrays` has the array paths of the parts whose documents the caller has already read.
    arrays, unreadable = stored_parts.array_paths(store, kept - known_arrays.keys())
    arrays.update(*(paths for name, paths in known_arrays.items() if name in kept))
    readable = versions.readable()
    tags = {name for name, version in state.tags.items() if version not in readable}
    doubts = [versions.borrowers[name] for name in unreadable & versions.borrowers.keys()]
    if tags or not unreadable.isdisjoint(unplaced):
        # Unreadable tags and unplaced parts date from before the last repair, so the log cannot say
        # which parts they use.
        doubts.append(state.repaired or state.head)
    return Needs(kept, arrays, unreadable, tags, max(doubts, default=None), versions.made_in)


def overwritten(store: Store, old: Manifest, new: Manifest, may_share: set[str]) -> list[str]:
    """Return the keys to delete after an overwrite.

    `may_share` names the new parts that could use arrays in the old parts' folders.
    """
    names = old.part_names()
    folders = stored_parts.folders_of(stored_parts.array_paths(store, names, old.zarr_format)[0])
    names |= {folder.rpartition("/")[2] for folder in folders}
    if new.tags:
        return needs(store, new, timeline.up_to(store, new)).unneeded(store, names)
    # Without tags no earlier version stays, so the log need not be read.
    arrays, unreadable = stored_parts.array_paths(store, may_share)
    doubt_until = new.head if unreadable else None
    return Needs(may_share, arrays, unreadable, set(), doubt_until, {}).unneeded(store, names)
