"""Erases every value that is not in the latest version, from all parts and from the commit log.

A purge first compacts the parts that hold such values. Its own commit then states the whole
dataset, so that no earlier commit is needed, and bars every other part from being committed. Only
after that commit is anything replaced or deleted, so a purge that is killed leaves a whole dataset.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain, islice

import msgspec
from msgspec.structs import replace

from awkzarr._core import threads
from awkzarr._core.errors import AwkzarrError, ConflictError, CorruptDataError, listed
from awkzarr._core.format import column_attrs, documents, json_values
from awkzarr._core.format.commit import PURGE, PURGED, Commit, KeptVersion, Purge
from awkzarr._core.format.documents import is_by_purge
from awkzarr._core.format.manifest import (
    NO_EDITS,
    Contents,
    Edits,
    KeyIndex,
    Manifest,
    RowSet,
    parts_of,
)
from awkzarr._core.log import commits
from awkzarr._core.log.state import read_root, write_root
from awkzarr._core.log.timeline import Timeline
from awkzarr._core.maintain import compact, vacuum
from awkzarr._core.maintain.index_checks import has_old_hashes
from awkzarr._core.parts import stored_parts
from awkzarr._core.parts.stored_parts import StoredPart
from awkzarr._core.progress import Progress
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.storage import groups
from awkzarr._core.storage.store import TEMPORARY, Store
from awkzarr._core.write.changes import Outdated, existing
from awkzarr._core.write.destination import begin_change
from awkzarr._core.write.key_indexes import SetIndex
from awkzarr._core.write.options import PART_BYTES, WriteOptions

_MOST_TRIES = 20
_MOST_LISTED = 5
_STUBS_AT_ONCE = 64
# The keys that awkzarr writes.
_OUTSIDE_PARTS = re.compile(r"(parts/|commits/(\d+/)?)?zarr\.json")
_IN_PART = re.compile(rf"(?P<folder>parts/{documents.PART_NAME.pattern})/(?P<inside>.*)", re.S)
_IN_ARRAY = re.compile(r"(.*)/(zarr\.json|(?P<chunk>c[./]\d+))")


@dataclass(frozen=True)
class PurgeReport:
    """What `purge` did."""

    #: How many objects the purge deleted, and their total size.
    objects: int
    nbytes: int
    #: How many parts the purge wrote again, without the values that no reader sees.
    rewritten: int
    #: How many earlier commits the purge replaced by stubs, which hold no values.
    stubs: int
    #: The keys in the store that awkzarr did not write. A purge neither reads nor deletes them.
    foreign: tuple[str, ...] = ()

    def __str__(self) -> str:
        text = (
            f"rewrote {self.rewritten:,} part(s), emptied {self.stubs:,} commit(s), and "
            f"removed {self.objects:,} objects, {self.nbytes:,} bytes"
        )
        if self.foreign:
            text += f"\nLeft what awkzarr did not write: {listed(self.foreign, _MOST_LISTED)}."
        return text


@dataclass(frozen=True)
class _Restate:
    """The change that a purge commits. It applies only to `base`, the state that was examined."""

    base: Manifest
    contents: Contents
    kept: tuple[KeptVersion, ...]
    #: The other parts in the store, which nobody may commit afterwards.
    barred: set[str]

    def commit_for(self, state: Manifest | None) -> Commit:
        state = existing(state)
        if state.token != self.base.token:
            raise Outdated
        # Stubs do not say which parts were committed before. So the horizon must bar every part
        # that has left the dataset, or such a part could be committed again.
        retired = state.retired and documents.just_after(state.retired)
        return Commit(
            action=PURGE,
            contents=self.contents,
            purge=Purge(self.kept),
            tags=state.tags,
            horizon=max(vacuum.horizon_past(self.barred), state.horizon, retired),
        )


def purge(
    opened: Snapshot, older_than: timedelta | float, progress: Progress, message: str | None
) -> PurgeReport:
    store, started = opened.store, documents.time_text(documents.now())
    try:
        snapshot, barred, rewritten = _commit(
            opened, vacuum.cutoff_for(older_than), progress, message
        )
    except CorruptDataError as error:
        if (found := _IN_ARRAY.fullmatch(error.key)) and found["chunk"]:
            error.add_note("To purge without the damaged values, delete their rows or columns.")
        raise
    try:
        _refresh_root(store, snapshot.state)
        stub_count = _replace_by_stubs(store, snapshot.state)
        parts = chain(snapshot.each_part(), snapshot.side_parts(parts_of(snapshot.state.indexes)))
        reached = {array.path for part in parts for array in part.arrays()}
        folders = stored_parts.unreached(store, map(stored_parts.folder_of, barred), reached)
        commit_folders = [f"{commits.FOLDER}/{number}" for number in commits.listed(store)]
        files = store.temporaries([*vacuum.TOP_FOLDERS, *commit_folders], started, thorough=True)
        sizes = vacuum.delete(store, folders, files)
        # A killed writer may have deleted an object from these folders without syncing the folder,
        # and a power cut would then bring the object back.
        disk = store.deferred()
        for folder in (
            "",
            "parts",
            commits.FOLDER,
            *commit_folders,
            *stored_parts.folders_of(reached),
        ):
            disk.include(folder, inside=False)
        disk.sync()
    except BaseException as error:
        error.add_note("The purge has not ended, so old values may remain. Run it again.")
        raise
    groups.refresh(store, 3)
    foreign = tuple(_foreign(store, reached, snapshot.state.part_names()))
    return PurgeReport(len(sizes), sum(sizes), rewritten, stub_count, foreign)


def _commit(
    opened: Snapshot, cutoff: str, progress: Progress, message: str | None
) -> tuple[Snapshot, set[str], int]:
    """Compact and commit. Return the state, `_Restate.barred` and `PurgeReport.rewritten`."""
    verdicts: dict[str, bool] = {}

    def holds_hidden_values(part: StoredPart) -> bool:
        if is_by_purge(part.name):
            return False
        if part.name not in verdicts:
            fetch = opened.fetcher(progress)
            verdicts[part.name] = compact.holds_hidden_values(part.own_tree, fetch)
        return verdicts[part.name]

    with begin_change(opened.store, opened.state, message) as transaction:
        transaction.for_purge, rewritten = True, 0
        for _ in range(_MOST_TRIES):
            snapshot = opened.at(transaction.state)
            with snapshot.detecting_staleness():
                runs = compact.parts_with_old_values(snapshot, holds_hidden_values)
            tagged = set(snapshot.state.tags.values())
            found = vacuum.inventory(snapshot.store, snapshot.state, tagged)
            # A part that was committed meanwhile would look like one that is still being written.
            transaction.refresh()
            if existing(transaction.state).token != snapshot.state.token:
                continue
            to_rewrite = {part.name for run in runs for part in run.parts}
            change = _examine(snapshot, found, cutoff, to_rewrite)
            if runs:
                compact.rewrite(
                    transaction, snapshot, runs, progress, WriteOptions(), PART_BYTES, erases=True
                )
                rewritten += len(to_rewrite)
                continue
            if keys := [one.on for one in snapshot.state.indexes if has_old_hashes(snapshot, one)]:
                transaction.commit(SetIndex(snapshot.name, keys))
                continue
            with suppress(Outdated):
                return snapshot.at(transaction.commit(change)), change.barred, rewritten
    raise ConflictError(f"{opened.name} was not purged, as other writers keep changing it.")


def _examine(
    snapshot: Snapshot, found: vacuum.Inventory, cutoff: str, to_rewrite: set[str]
) -> _Restate:
    """Return the purge's change, or raise if a tag or a young uncommitted part is in the way.

    `to_rewrite` names the parts that must be written again before that change is committed.
    """
    store, state, versions = snapshot.store, snapshot.state, found.versions
    staying = {one.name for one in state.parts} - to_rewrite
    # An earlier part's document stays for as long as a later part uses that part's arrays.
    staying |= stored_parts.owners(part for part in snapshot.each_part() if part.name in staying)
    kept = _kept_versions(state, versions, staying)
    tags = sorted(name for name, version in state.tags.items() if version not in kept)
    waiting = (found.pending | found.unplaced) - stored_parts.owners(snapshot.each_part())
    young = {one for one in waiting - vacuum.older(waiting, cutoff) if not is_by_purge(one)}
    if obstacles := " ".join(_obstacles(tags, young)):
        raise AwkzarrError(f"{store.name} was not purged. {obstacles}")
    contents, barred = _purged_contents(state, versions), found.present - state.part_names()
    return _Restate(state, contents, tuple(kept.values()), barred)


def _obstacles(tags: list[str], young: set[str]) -> Iterator[str]:
    """Yield a sentence for each thing that prevents a purge."""
    if tags:
        yield (
            f"The versions with the tags {listed(tags, _MOST_LISTED)} need parts or attrs that it "
            "would remove. Remove those tags, after you have copied any version that you need."
        )
    if young:
        folders = listed(sorted(map(stored_parts.folder_of, young)), _MOST_LISTED)
        yield (
            f"{len(young):,} part(s) that no version has are too young to delete, as their "
            f"writers may be alive: {folders}. If no writer is, pass older_than=0 (--older-than 0)."
        )


def _kept_versions(
    latest: Manifest, versions: Timeline, staying: set[str]
) -> dict[int, KeptVersion]:
    """Return the tagged versions that need nothing which the purge removes, by their numbers.

    `staying` names the parts that the purge leaves as they are.
    """
    kept, latest_values = {}, _values_outside_parts(_purged_contents(latest, versions))
    for number in sorted(versions.readable().intersection(latest.tags.values())):
        step, own = versions.steps[number], _purged_contents(versions.states[number], versions)
        # An earlier version's runs may have hashes of old keys. Without them, it is only slower.
        own = replace(own, indexes=tuple(KeyIndex(one.on) for one in own.indexes))
        leads = step.origin == versions.steps[latest.head].origin
        if not own.part_names() <= staying:
            if not (leads and own.form == latest.form):
                continue
            own = _first_rows(latest, own)
        if _is_within(_values_outside_parts(own), latest_values):
            time = documents.time_text(step.time) if step.time else ""
            kept[number] = KeptVersion(step.token, step.action, time, own, leads)
    return kept


def _is_within(some: dict[object, object], others: dict[object, object]) -> bool:
    """Whether each item of `some` is in `others` too. Values compare as JSON, so True is not 1."""
    encode = msgspec.json.encode
    return all(key in others and encode(one) == encode(others[key]) for key, one in some.items())


def _values_outside_parts(contents: Contents) -> dict[object, object]:
    """Return a version's attrs and fill values, as JSON."""
    attrs = contents.attrs.decoded().items()
    found: dict[object, object] = {key: json_values.encode(value, "attrs") for key, value in attrs}
    return found | dict(contents.fill_values)


def _purged_contents(state: Manifest, versions: Timeline) -> Contents:
    """Return a version's contents without the attrs that may describe values it has lost."""
    contents = state.contents()
    origin = versions.steps.get(versions.steps[state.head].origin)
    if origin and origin.action in ("create", "overwrite", PURGE):
        return contents
    return replace(contents, attrs=column_attrs.after_edits(state.attrs, state.node))


def _first_rows(latest: Contents, version: Contents) -> Contents:
    """Express an earlier version as the latest version's parts, minus the rows appended since."""
    count, later = version.length, latest.length - version.length
    edits = Edits(deletions=(RowSet(later, (count, later)),)) if later else NO_EDITS
    return replace(version, parts=latest.parts, mappings=latest.mappings, edits=edits)


def _stub(fetched: commits.Fetched, purge: int) -> bytes | None:
    """Return the document that replaces an earlier commit, or None if that is a stub already.

    A commit is never deleted, or a slow writer could win its number. The stub keeps the commit's
    token, by which that writer knows its own commit, and the `write_id`, so that no write is
    committed twice.
    """
    # A damaged commit from before a repair may still hold values, and so gets a stub too.
    old = fetched.commit or Commit(action=PURGED, token=documents.new_token(fetched.number))
    if old.purged_by is not None:
        return None
    stub = Commit(action=PURGED, token=old.token, write_id=old.write_id, purged_by=purge)
    (data,) = groups.group_objects("", documents.attributes(documents.encode(stub)), 3).values()
    return data


def _replace_by_stubs(store: Store, purged: Manifest) -> int:
    """Replace every commit before a purge's state by a stub, and return how many were written."""
    numbers = (number for number in commits.listed(store) if number < purged.head)
    waiting = (
        (commits.key_of(one.number), stub)
        for one in commits.fetch(store, numbers)
        if one.raw is not None and (stub := _stub(one, purged.head))
    )
    count = 0
    while some := list(islice(waiting, _STUBS_AT_ONCE)):
        count += len(threads.map_waiting(lambda one: store.put(*one), some))
    return count


def _refresh_root(store: Store, purged: Manifest) -> None:
    """Make sure that the root's manifest is as new as a purge, since an older one may hold values.

    Unlike the refresh after any other commit, this raises if it fails.
    """
    with suppress(CorruptDataError):
        if (found := read_root(store)) and found.head >= purged.head:
            return
    write_root(store, documents.encode(purged), 3)


def _foreign(store: Store, arrays: set[str], own_parts: set[str]) -> Iterator[str]:
    """Yield the keys that are not the dataset's, such as an editor's backup of a document.

    It passes over the folders of other parts, which writers have begun since the purge.
    """
    folders = stored_parts.folders_of(arrays).union(map(stored_parts.folder_of, own_parts))
    for key in sorted(store.sizes("")):
        if part := _IN_PART.fullmatch(key):
            is_ours = part["folder"] not in folders or part["inside"] == groups.V3
            is_ours |= (array := _IN_ARRAY.fullmatch(key)) is not None and array[1] in arrays
        else:
            is_ours = _OUTSIDE_PARTS.fullmatch(key) is not None
        if not (is_ours or TEMPORARY.search(key)):
            yield key
