"""Checks every object of a dataset and of its tagged versions, and says what any damage affects."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, filterfalse
from typing import Any, NamedTuple

import numpy as np

from awkzarr._core.errors import (
    AwkzarrError,
    CorruptDataError,
    Damage,
    Malformed,
    listed,
    printable,
)
from awkzarr._core.format import documents
from awkzarr._core.format.manifest import Contents, Manifest, PartEntry, parts_of
from awkzarr._core.layout import assembly
from awkzarr._core.layout.assembly import Fetch, run
from awkzarr._core.layout.node import Gather, Path, Piece, Tree
from awkzarr._core.layout.traversal import child_paths
from awkzarr._core.log import commits, salvage
from awkzarr._core.log import state as states
from awkzarr._core.log.timeline import Timeline
from awkzarr._core.maintain.index_checks import check_index, of_index
from awkzarr._core.parts import array_metadata, stored_parts
from awkzarr._core.parts.buffers import MissingObject, StoredArray, StoredBuffer
from awkzarr._core.parts.reading import ChunkReader
from awkzarr._core.parts.stored_parts import StoredPart
from awkzarr._core.progress import Progress
from awkzarr._core.ranges import BLOCK, Ranges
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.source import Concatenation, Source
from awkzarr._core.statistics import part_ranges
from awkzarr._core.storage import groups

_BYTES_AT_ONCE = 32 << 20
_TAGGED_INDEX_HINT = (
    "An index holds no rows, but a repair cannot change that of an earlier version. To keep a "
    "tag's rows without it, copy that version with to_zarr, and remove the tag."
)
_MOST_LISTED = 50
_MOST_UNCOMMITTED_LISTED = 5
#: After this many absent commits in a row, earlier commits are not tried.
_MOST_ABSENT = 1000
REPAIR_HINT = "`awkzarr repair` mends the manifest and the commit log."
_NOT_A_GROUP = "it is not a Zarr group's metadata, which other Zarr readers need"


def is_log_damage(damage: Damage) -> bool:
    """Whether the damage is to the root's manifest or to a commit, which `repair` can mend."""
    is_in_log = damage.key == groups.V3 or damage.key.startswith(f"{commits.FOLDER}/")
    return is_in_log and damage.problem != _NOT_A_GROUP


def damage_to_ranges(state: Manifest, part: StoredPart) -> Damage | None:
    """Return the damage to a manifest whose ranges for a part contradict the part's document."""
    try:
        part_ranges.check(state.part_ranges.get(part.entry.checksum, ""), part.own_tree)
    except Malformed as error:
        problem = f"its ranges for {stored_parts.folder_of(part.name)} are wrong: {error}"
        return Damage(groups.attributes_key("", state.zarr_format), printable(problem[:300]))
    return None


@dataclass(frozen=True)
class VerifyReport:
    """What `Dataset.verify` checked and found whole.

    `rows` and `parts` are those of the open version. `objects` and `nbytes` also count what only
    tagged versions need.
    """

    rows: int
    parts: int
    objects: int
    nbytes: int
    #: The names of finished parts that no commit has, if the store can be listed.
    uncommitted: tuple[str, ...] = ()

    @property
    def notes(self) -> tuple[str, ...]:
        """A sentence for each finding that is not damage, but may be a sign of damage."""
        if not self.uncommitted:
            return ()
        folders = listed(
            [stored_parts.folder_of(name) for name in self.uncommitted], _MOST_UNCOMMITTED_LISTED
        )
        return (
            f"No commit has {len(self.uncommitted):,} finished part(s): {folders}. Their write may "
            "be under way or have failed, or its commit is lost. `repair` offers their rows.",
        )

    def __str__(self) -> str:
        text = (
            f"no damage in {self.rows:,} rows: {self.parts:,} part(s), "
            f"{self.objects:,} objects, {self.nbytes:,} bytes"
        )
        return "\n".join([text, *self.notes])


def verify(source: Source, progress: Progress) -> VerifyReport:
    """Return a report, or raise `CorruptDataError` for the first store that has any damage."""
    if isinstance(source, Concatenation):
        reports = [verify(one, progress) for one in source.sources]
        counts = ((one.rows, one.parts, one.objects, one.nbytes) for one in reports)
        rows, part_count, objects, nbytes = map(sum, zip(*counts, strict=True))
        names = tuple(name for one in reports for name in one.uncommitted)
        return VerifyReport(rows, part_count, objects, nbytes, names)
    if not isinstance(source, Snapshot):
        raise AwkzarrError(f"{source.name} has no awkzarr manifest to be checked against")
    return _verify(source, progress)


def _verify(snapshot: Snapshot, progress: Progress) -> VerifyReport:
    found, state = _Findings(), snapshot.state
    checker = _DatasetChecker(snapshot, found, progress)
    checker.check_log()
    checker.check_values()
    checker.check_row_sets()
    checker.check_indexes()
    if found.missing:
        with suppress(CorruptDataError), snapshot.detecting_staleness():
            raise found.missing
    checker.check_tags()
    if damage := list(found.damage.values()):
        lines = [f"  {one}" for one in damage[:_MOST_LISTED]]
        if len(damage) > _MOST_LISTED:
            lines.append(f"  and {len(damage) - _MOST_LISTED:,} more, in this error's `damage`")
        if any(map(is_log_damage, damage)):
            lines.append(REPAIR_HINT)
        if any(one.tags and documents.is_in_index(one.key) for one in damage):
            lines.append(_TAGGED_INDEX_HINT)
        error = CorruptDataError(
            "\n".join([f"{snapshot.name}: {len(damage):,} damaged object(s):", *lines])
        )
        error.damage = tuple(damage)
        raise error
    counts = state.length, len(state.part_names()), found.objects, found.nbytes
    return VerifyReport(*counts, checker.uncommitted())


@dataclass
class _Findings:
    """What the checks of one dataset have found so far."""

    #: The first damage found in each object, by the object's key.
    damage: dict[str, Damage] = field(default_factory=dict)
    #: The error for an absent object, which may only mean that a vacuum has run since the opening.
    missing: MissingObject | None = None
    objects: int = 0
    nbytes: int = 0

    def attempt(self, check: Callable[[], object]) -> CorruptDataError | None:
        """Run a check, and return the damage that the check raises, if any."""
        try:
            check()
        except CorruptDataError as error:
            if isinstance(error, MissingObject):
                self.missing = error
            return error
        return None

    def note(self, damage: Damage) -> None:
        self.damage.setdefault(damage.key, damage)

    def count(self, size: int | None) -> None:
        self.objects, self.nbytes = self.objects + 1, self.nbytes + (size or 0)

    def check_group(self, key: str, raw: bytes | None, zarr_format: int) -> None:
        """Note damage to a group's own keys, which no checksum covers and no read of ours uses."""
        if raw is None:
            self.note(Damage(key, "it is missing, and other Zarr readers need it"))
        elif not groups.is_group(raw, zarr_format):
            self.note(Damage(key, _NOT_A_GROUP))


class _DatasetChecker:
    """Checks the log, and chooses the parts to check: the open version's, and the tagged ones'."""

    def __init__(self, snapshot: Snapshot, found: _Findings, progress: Progress) -> None:
        self._snapshot, self._store, self._found = snapshot, snapshot.store, found
        self._format = snapshot.state.zarr_format
        self._parts = _PartChecker(snapshot, found, progress)
        #: The state after the last commit, if the log can be read that far. Its tags are checked.
        self._latest = snapshot.state
        #: The parts that are named by the commits which were checked.
        self._committed: set[str] = set()

    def check_log(self) -> None:
        """Check the commits back to the last checkpoint, the root, and the top groups' metadata."""
        store, state, absent = self._store, self._snapshot.state, 0
        numbers = range(state.commit if self._format == 3 else -1, -1, -1)
        for number, commit, damage, raw in commits.fetch(store, numbers):
            absent = absent + 1 if raw is None else 0
            if absent > _MOST_ABSENT:
                # A damaged manifest may claim any number of commits.
                problem = "it is missing; earlier ones were not tried"
                self._found.note(Damage(commits.key_of(number), problem))
                break
            self._found.count(len(raw or b""))
            if damage:
                self._found.note(Damage(damage.key, damage.problem))
            elif commit:
                self._found.check_group(commits.key_of(number), raw, 3)
                self._committed |= salvage.named_parts(commit)
                if commit.is_checkpoint or commit.purged_by is not None:
                    break
        if failure := self._found.attempt(self._check_end_of_log):
            self._found.note(Damage(failure.key, failure.problem))
        folders = ["", "parts", "commits"] if self._format == 3 else ["", "parts"]
        for folder in folders if self._snapshot.state.parts else folders[::2]:
            self._check_group(folder)

    def _check_end_of_log(self) -> None:
        """Check the root as it is now and the commits after it, and note the latest state."""
        state = states.load(self._store, reading=True)
        if state is not None and state.zarr_format == 3:
            self._latest = state
            self._latest = states.latest(self._store, state, reading=True) or state

    def _check_group(self, folder: str) -> None:
        key = groups.join(folder, groups.V3 if self._format == 3 else groups.V2_GROUP)
        raw = self._store.get(key, documents.MAX_BYTES)
        self._found.count(len(raw or b""))
        self._found.check_group(key, raw, self._format)

    def check_row_sets(self) -> None:
        """Check the parts that say which rows are edited. Damage to one affects every row."""
        snapshot, known = self._snapshot, set(self._found.damage)
        for entry in snapshot.state.edits.position_parts:
            self._parts.check(entry, 0, None)
        if error := self._found.attempt(lambda: snapshot.row_map):
            self._found.note(Damage(error.key, error.problem))
        for key in self._found.damage.keys() - known:
            self._found.damage[key] = replace(
                self._found.damage[key], rows=range(snapshot.length), columns=()
            )

    def check_indexes(self) -> None:
        """Check the indexes' parts, and then that they find every row. Their damage costs none."""
        snapshot = self._snapshot
        for index in snapshot.state.indexes:
            known = set(self._found.damage)
            for entry in index.parts:
                self._parts.check(entry, 0, None)
            check = partial(check_index, snapshot, index)
            if not self._found.damage and (error := self._found.attempt(check)):
                self._found.note(Damage(error.key, error.problem))
            for key in self._found.damage.keys() - known:
                self._found.damage[key] = of_index(index, key, self._found.damage[key].problem)

    def check_values(self) -> None:
        """Check the parts that hold the open version's rows and patches."""
        snapshot, known = self._snapshot, set(self._found.damage)
        for entry, first in zip(snapshot.state.value_parts, snapshot.bounds.tolist(), strict=False):
            has_rows = entry.name not in snapshot.state.cell_patches
            self._parts.check(entry, first if has_rows else snapshot.stored_length, snapshot.state)
        for key in self._found.damage.keys() - known if snapshot.state.edits else ():
            stored, found = self._found.damage[key].rows, range(snapshot.length)
            with suppress(CorruptDataError):
                rows = _rows_with_values_at(snapshot, stored)
                found = range(rows.runs[0][0], rows.runs[1][-1]) if rows.count else range(0)
            # A patch of cells has no rows of its own, so its damage may affect any row.
            found = range(snapshot.length) if snapshot.state.edits.grid and not found else found
            self._found.damage[key] = replace(self._found.damage[key], rows=found)

    def check_tags(self) -> None:
        """Check what the tagged versions need, without reading any part or array again."""
        latest = self._latest
        if not latest.tags:
            return
        versions = Timeline(self._store, latest.head, set(latest.tags.values()))
        for tag, number in sorted(latest.tags.items()):
            known = set(self._found.damage)
            if (state := versions.states.get(number)) is None:
                keys = self._lost_commit(number)
            else:
                keys = self._check_version(state)
            if keys and not self._still_has(tag, number):
                # The tag was removed meanwhile, and a vacuum has deleted the version's data.
                for key in self._found.damage.keys() - known:
                    del self._found.damage[key]
                continue
            for key in keys & self._found.damage.keys():
                damage = self._found.damage[key]
                rows = damage.rows if key in known else range(0)
                self._found.damage[key] = replace(damage, rows=rows, tags=(*damage.tags, tag))

    def _check_version(self, state: Manifest) -> set[str]:
        """Check a tagged version's parts, and return the keys of their damaged objects."""
        entries = [(one, state) for one in state.value_parts]
        others = [(one, None) for one in (*state.edits.position_parts, *parts_of(state.indexes))]
        return set().union(*(self._parts.check(entry, 0, of) for entry, of in (*entries, *others)))

    def _lost_commit(self, version: int) -> set[str]:
        """Note the damaged commit that hides a version, and return that commit's key in a set.

        The commit may lie before a checkpoint, where `check_log` does not look.
        """
        for _, commit, damage, _ in commits.fetch(self._store, range(version, -1, -1)):
            if damage:
                self._found.note(Damage(damage.key, damage.problem))
                return {damage.key}
            if commit and (purge := commit.purged_by) is not None:
                # The purge's commit describes the tagged versions that the purge kept.
                return self._lost_commit(purge) if purge > version else set()
        return set()

    def _still_has(self, tag: str, version: int) -> bool:
        with suppress(CorruptDataError):
            now = states.load(self._store, reading=True)
            return now is not None and now.tags.get(tag) == version
        return True

    def uncommitted(self) -> tuple[str, ...]:
        """Return the finished parts that no commit names. Their commits may have been lost."""
        store = self._store
        if self._format != 3 or not store.listable:
            return ()
        try:
            present = set(filterfalse(documents.is_of_index, stored_parts.listed(store)))
        except PermissionError:
            return ()
        if not (names := sorted(present - self._committed - self._latest.part_names())):
            return ()
        # The log is read after the listing, so that a part committed meanwhile does not count.
        names = salvage.read(store).uncommitted(names)
        sizes = store.size_many([stored_parts.document_key(name, 3) for name in names])
        return tuple(name for name, size in zip(names, sizes, strict=True) if size is not None)


def _rows_with_values_at(snapshot: Snapshot, stored: range) -> Ranges:
    """Return the numbers of the rows that have any values at some stored positions of one part."""
    number = int(np.searchsorted(snapshot.bounds, stored.start, "right")) - 1
    if number not in snapshot.field_patches(snapshot.node):
        return snapshot.rows_in(stored.start, stored.stop)
    positions, ranks = snapshot.patched_positions(number)
    inside = Ranges.between(stored.start, stored.stop).shifted(-int(snapshot.bounds[number]))
    return snapshot.rows.ranks_among(positions.pick(ranks.ranks_among(inside)))


class _Use(NamedTuple):
    """One node's use of a stored array. Nodes can share an array, as in a bundle."""

    path: Path
    #: Each ancestor of the node, from the top, with the number of the child that leads to the node.
    route: tuple[tuple[Tree, int], ...]
    tree: Tree
    #: Which of the node's buffers lies in the array.
    buffer: int

    @property
    def stored(self) -> StoredBuffer:
        buffer = self.tree.buffers[self.buffer]
        assert isinstance(buffer, StoredBuffer)
        return buffer

    def among(self, spoiled: list[range]) -> range:
        """Return the span of the node's items that lie in some damaged ranges of the array."""
        start, length = self.stored.start, self.stored.length
        own = [range(max(one.start - start, 0), min(one.stop - start, length)) for one in spoiled]
        own = [one for one in own if one] or [range(0)]
        return range(own[0].start, own[-1].stop)


def _uses(tree: Tree, path: Path = (), route: tuple[tuple[Tree, int], ...] = ()) -> Iterator[_Use]:
    for i in range(len(tree.buffers)):
        yield _Use(path, route, tree, i)
    for i, child_path in enumerate(child_paths(tree, path)):
        yield from _uses(tree.child(i), child_path, (*route, (tree, i)))


class _PartChecker:
    """Reads every object of a part, and works out which rows and columns any damage affects."""

    def __init__(self, snapshot: Snapshot, found: _Findings, progress: Progress) -> None:
        self._store, self._found, self._progress = snapshot.store, found, progress
        self._format, self._read = snapshot.state.zarr_format, ChunkReader()
        #: The damaged keys of each part and array that was checked, by its folder.
        self._checked: dict[str, set[str]] = {}
        self._state = snapshot.state

    def check(self, entry: PartEntry, first_row: int, dataset: Contents | None) -> set[str]:
        """Check a part unless it was checked before, and return the keys of its damaged objects.

        The rows of each `Damage` are stored positions, which start at `first_row` for this part.
        `dataset` is None for a part that holds the row numbers of an edit, or is of an index.
        """
        if (folder := stored_parts.folder_of(entry.name)) not in self._checked:
            self._checked[folder] = self._check_new(entry, first_row, dataset)
        return self._checked[folder]

    def _check_new(self, entry: PartEntry, first_row: int, dataset: Contents | None) -> set[str]:
        store = self._store
        rows, uses = range(first_row, first_row + entry.rows), dict[StoredArray, list[_Use]]()

        expected: list[tuple[str, dict[str, Any], list[_Use]]] = []

        def read_document() -> None:
            key = stored_parts.document_key(entry.name, self._format)
            raw = store.get(key, documents.MAX_BYTES)
            self._found.count(len(raw or b""))
            part = stored_parts.parse(store, self._format, entry, raw, dataset)
            part.check_nodes()
            if self._format == 2:
                key = groups.join(stored_parts.folder_of(entry.name), groups.V2_GROUP)
                raw = store.get(key, documents.MAX_BYTES)
                self._found.count(len(raw or b""))
            self._found.check_group(key, raw, self._format)
            if damage := damage_to_ranges(self._state, part):
                self._found.note(replace(damage, rows=rows))
            for use in _uses(part.own_tree):
                uses.setdefault(use.stored.array, []).append(use)
            with part.parsing():
                # Reads know a part's form by its digest, but a repair needs the form itself.
                part.document.form  # noqa: B018
                for array, array_uses in uses.items():
                    if array.entry.path not in self._checked:
                        found = array_metadata.metadata_of(array.entry, entry.rows, self._format)
                        expected.extend((*one, array_uses) for one in found.items())

        if error := self._found.attempt(read_document):
            fields = dataset.node.fields() if dataset else ()
            names = tuple(dict.fromkeys(name for name, _ in fields))
            self._found.note(Damage(error.key, error.problem, rows, names))
            return {error.key}
        # A change of fields leaves several parts with the same arrays.
        paths = {array.entry.path for array in uses}
        new = {path: set[str]() for path in paths - self._checked.keys()}
        for damage in self._damaged_metadata(expected, rows):
            self._found.note(damage)
            new[damage.key.rpartition("/")[0]].add(damage.key)
        for array, array_uses in uses.items():
            for key, problem, spoiled in (
                self._damaged_objects(array) if array.entry.path in new else ()
            ):
                hit = [use for use in array_uses if use.among(spoiled)]
                self._found.note(
                    Damage(key, problem, self._affected_rows(hit, spoiled, rows), _columns(hit))
                )
                new[array.entry.path].add(key)
        self._checked |= new
        keys = set[str]().union(*(self._checked[path] for path in paths))
        for use in chain.from_iterable(uses[array] for array in uses if array.entry.path in new):
            if use.tree.node.children and not use.buffer and (error := self._structure_error(use)):
                self._found.note(Damage(error.key, error.problem, rows, _columns([use])))
                keys.add(error.key)
        return keys

    def _damaged_metadata(
        self, expected: list[tuple[str, dict[str, Any], list[_Use]]], rows: range
    ) -> Iterator[Damage]:
        """Yield the damage to arrays' Zarr metadata, which only other Zarr readers use."""
        raws = self._store.get_many([key for key, _, _ in expected], documents.MAX_BYTES)
        for (key, document, array_uses), raw in zip(expected, raws, strict=True):
            self._found.count(len(raw or b""))
            if raw is None or not array_metadata.metadata_agrees(key, raw, document):
                problem = "it is missing" if raw is None else "it does not match the manifest"
                yield Damage(
                    key, f"{problem}, so other Zarr readers go wrong", rows, _columns(array_uses)
                )

    def _read_error(self, array: StoredArray, items: range) -> CorruptDataError | None:
        """Read some items of an array, and return the error if they are damaged."""
        rows = Ranges.between(items.start, min(items.stop, array.length))
        return self._found.attempt(
            lambda: self._read([Gather(array.dtype, [array.whole()], [rows])])
        )

    def _damaged_objects(self, array: StoredArray) -> Iterator[tuple[str, str, list[range]]]:
        """Yield the key, the problem and the unreadable items of an array's damaged objects."""
        entry = array.entry
        step = array.chunk * (entry.shard or 1)
        sizes = self._store.size_many([array.key(n) for n in range(len(entry.sizes))])
        together = max(_BYTES_AT_ONCE // (step * array.dtype.itemsize), 1)
        for first in range(0, len(sizes), together):
            numbers = range(first, min(first + together, len(sizes)))
            suspect = self._read_error(array, range(first * step, numbers.stop * step))
            for number in numbers:
                self._found.count(sizes[number])
                items = range(number * step, min((number + 1) * step, array.length))
                if suspect and (error := self._read_error(array, items)):
                    chunks = (range(at, at + array.chunk) for at in items[:: array.chunk])
                    bad = [chunk for chunk in chunks if self._read_error(array, chunk)] or [items]
                    yield array.key(number), error.problem, bad
                elif sizes[number] != entry.sizes[number]:
                    yield array.key(number), "it is longer than it was written", [items]
                self._progress.advance(entry.sizes[number])

    def _structure_error(self, use: _Use) -> CorruptDataError | None:
        """Return the error if a node's offsets, index or tags lead outside the node's children."""
        tree = use.tree
        for block in tree.all().rows.pieces(BLOCK):
            checking = partial(assembly.run, tree.node.reach(Piece(tree, block)), self._read)
            if error := self._found.attempt(checking):
                return error
        return None

    def _affected_rows(self, uses: list[_Use], spoiled: list[range], rows: range) -> range:
        """Return the span of a part's `rows` that needs the damaged items of an array."""
        try:
            found = [
                _top_rows(
                    use.route, _own_rows(use.tree, use.buffer, use.among(spoiled)), self._read
                )
                for use in uses
            ]
        except CorruptDataError:
            # The offsets that lead from the rows to the items are damaged too.
            return rows
        found = [one for one in found if one] or [range(0)]
        return rows[min(one.start for one in found) : max(one.stop for one in found)]


def _columns(uses: list[_Use]) -> tuple[str, ...]:
    """Return the columns that use an array. Offsets above all fields give the top-level ones."""
    paths = (
        [use.path] if use.path else [(name,) for name, _ in use.tree.node.fields()] for use in uses
    )
    return tuple(dict.fromkeys(".".join(path) for some in paths for path in some))


def _own_rows(tree: Tree, buffer: int, items: range) -> range:
    """Return the rows of a tree that use some items of one of its top node's buffers."""

    def used(rows: int) -> int:
        return tree.node.sizes(rows)[buffer]

    def is_past(row: int) -> bool:
        return used(row + 1) > items.stop and used(row) - used(0) >= items.stop

    rows = range(tree.length)
    first = bisect_left(rows, True, key=lambda row: used(row + 1) > items.start)
    return range(first, bisect_left(rows, True, key=is_past))


def _top_rows(route: Sequence[tuple[Tree, int]], rows: range, fetch: Fetch) -> range:
    """Return the span of a part's rows that reaches some rows of a node deep in the part's tree.

    `route` has each ancestor of that node, from the top, with the number of the child to take.
    """
    for tree, child in reversed(route):
        rows = _reaching(tree, child, rows, fetch)
    return rows


def _reaching(tree: Tree, child: int, items: range, fetch: Fetch) -> range:
    """Return the span of a tree's rows that reaches some items of one of the tree's children."""

    def reaches(start: int, stop: int) -> bool:
        reached = run(tree.node.reach(Piece(tree, Ranges.between(start, stop))), fetch)
        low, high = reached[child].cover().rank(np.array([items.start, items.stop]))
        return bool(low < high)

    size = BLOCK if tree.node.roles else max(tree.length, 1)
    blocks = [range(at, min(at + size, tree.length)) for at in range(0, tree.length, size)]
    blocks = [block for block in blocks if reaches(block.start, block.stop)]
    if not blocks:
        return range(0)
    low, high = blocks[0], blocks[-1]
    first = bisect_left(low, True, key=lambda row: reaches(low.start, row + 1))
    last = bisect_left(high, True, key=lambda row: not reaches(row, high.stop))
    return range(low.start + first, high.start + last)
