"""Merges runs of small parts, and writes again the parts that hold deleted or replaced values.

The new parts have every deletion and patch applied, so the dataset has no edits afterwards. The old
parts stay in the store, for earlier versions, until a vacuum or a purge.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from awkzarr._core.errors import ConflictError, CorruptDataError, Malformed
from awkzarr._core.format import column_attrs, documents
from awkzarr._core.format.commit import Commit, Replacement
from awkzarr._core.format.manifest import Manifest, PartEntry
from awkzarr._core.format.part import ZARR
from awkzarr._core.layout import assembly
from awkzarr._core.layout.categories import is_ordered
from awkzarr._core.layout.columns import all_paths
from awkzarr._core.layout.hidden_values import cleared, with_stand_ins
from awkzarr._core.layout.indexed import only_used_categories
from awkzarr._core.layout.masks import Masked
from awkzarr._core.layout.node import MAX_LENGTH, Tree
from awkzarr._core.layout.traversal import walk, walk_paths
from awkzarr._core.layout.union_mapping import nbytes
from awkzarr._core.log import commits
from awkzarr._core.parts import bundles, stored_parts
from awkzarr._core.parts.array_writing import Settings
from awkzarr._core.parts.buffers import StoredBuffer
from awkzarr._core.parts.stored_parts import StoredPart
from awkzarr._core.progress import SILENT, Progress
from awkzarr._core.ranges import Ranges
from awkzarr._core.read import batches
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.view import View
from awkzarr._core.write.changes import MergeParts, existing
from awkzarr._core.write.destination import begin_change
from awkzarr._core.write.options import WriteOptions
from awkzarr._core.write.transaction import Transaction
from awkzarr._core.write.workers import Workers

#: The message of the commit in which a Writer merges the parts of its flushes.
BY_WRITER = "a Writer has merged its small parts"

#: The new parts that take the place of each run, by the names of the run's old parts.
_Written = dict[tuple[str, ...], tuple[PartEntry, ...]]


class Run(NamedTuple):
    """Neighbouring parts that are to be written again."""

    first: int
    parts: list[StoredPart]
    #: Whether the parts may hold values that were deleted, replaced or dropped with their field.
    is_edited: bool


def compact(
    opened: Snapshot,
    options: WriteOptions,
    part_bytes: int,
    progress: Progress,
    message: str | None,
    executor: Executor | None,
) -> Snapshot:
    with begin_change(opened.store, opened.state, message) as transaction:
        workers, written = Workers(transaction, progress, executor), _Written()
        while True:
            snapshot = opened.at(transaction.state)
            runs, erases = (
                _runs_to_compact(snapshot, options, part_bytes),
                bool(snapshot.state.edits),
            )
            try:
                state = _rewrite(
                    workers, snapshot, runs, options, part_bytes, written, erases=erases
                )
                return snapshot.at(state)
            except ConflictError:
                # Without another try, a long compaction beside a busy Writer could never commit.
                if not _only_writers_merged(snapshot, existing(transaction.state)):
                    raise


def _runs_to_compact(snapshot: Snapshot, options: WriteOptions, part_bytes: int) -> Iterator[Run]:
    erases, fetch = bool(snapshot.state.edits), snapshot.fetcher(SILENT)

    def must_rewrite(part: StoredPart) -> bool:
        # Parts often share their categories, so even an unedited part may hold a deleted value as
        # an unused category.
        categoricals = (tree for tree in walk(part.own_tree) if tree.node.is_categorical)
        return erases and any(holds_hidden_values(tree, fetch) for tree in categoricals)

    settings = options.over(snapshot.state).settings(snapshot.node, 3, snapshot.name)
    return _runs(snapshot, part_bytes, must_rewrite, partial(_needs_converting, settings))


def _only_writers_merged(snapshot: Snapshot, now: Manifest) -> bool:
    """Whether Writers have merged parts since a snapshot, and its rows are otherwise the same."""
    then = snapshot.state
    since = commits.history(snapshot.store, now, after=then.head)
    messages = {one.message for one in since if one.replace or one.contents}
    return messages == {BY_WRITER} and (now.edits, now.form) == (then.edits, then.form)


def rewrite(
    transaction: Transaction,
    snapshot: Snapshot,
    runs: Iterable[Run],
    progress: Progress,
    options: WriteOptions,
    part_bytes: int,
    *,
    erases: bool,
) -> Manifest:
    """Write some runs as new parts, and commit those parts in the place of the old ones.

    With `erases`, the parts of an edited run lose the categories that no row uses.
    """
    workers = Workers(transaction, progress)
    return _rewrite(workers, snapshot, runs, options, part_bytes, {}, erases=erases)


def _rewrite(
    workers: Workers,
    snapshot: Snapshot,
    runs: Iterable[Run],
    options: WriteOptions,
    part_bytes: int,
    written: _Written,
    *,
    erases: bool,
) -> Manifest:
    """Do what `rewrite` does. `written` has the runs of earlier tries, and gains the others."""
    settings = options.over(snapshot.state).settings(snapshot.node, 3, snapshot.name)
    patches = range(len(snapshot.state.parts), len(snapshot.state.value_parts))
    mappings = {part.name: part.mapping for part in snapshot.each_part(patches)}
    tasks: list[_NewPart] = []
    # The numbers of each run's tasks, by the names of the run's old parts.
    numbers: dict[tuple[str, ...], range] = {}
    for run in runs:
        old, first = tuple(part.name for part in run.parts), len(tasks)
        erasing = erases and run.is_edited
        for source in () if old in written else _sources(snapshot, run, part_bytes):
            tasks.append(_NewPart(len(tasks), snapshot, source, settings, part_bytes, erasing))
        numbers[old] = range(first, len(tasks))
        mappings.update((part.name, part.mapping) for part in run.parts)
    new: list[list[PartEntry]] = [[] for _ in tasks]
    workers.run(snapshot, tasks, lambda part, number: new[number].append(part.entry))
    for old, own in numbers.items():
        written.setdefault(old, tuple(entry for number in own for entry in new[number]))
    replacements = tuple(Replacement(old, written[old]) for old in numbers)
    merge = MergeParts(snapshot.name, snapshot.state, replacements, mappings, options)
    return workers.transaction.commit(_FoldEdits(merge) if snapshot.state.edits else merge)


@dataclass(frozen=True)
class _NewPart:
    """A task that writes some rows again, as one part unless they are far larger than expected."""

    number: int
    snapshot: Snapshot
    #: Some of the dataset's rows, or the numbers of parts that are merged as they are.
    source: Ranges | range
    settings: Settings
    part_bytes: int
    #: Whether to drop the categories that no row uses.
    erases: bool

    def __call__(
        self, transaction: Transaction, progress: Progress
    ) -> Iterator[tuple[StoredPart, int]]:
        for tree in self._trees():
            tree = cleared(tree)
            tree = only_used_categories(tree) if self.erases else tree
            yield transaction.write(tree, self.settings, progress), self.number
            del tree

    def _trees(self) -> Iterator[Tree]:
        snapshot = self.snapshot
        if isinstance(self.source, Ranges):
            yield from batches.bounded_trees(View(snapshot), self.source.fresh(), self.part_bytes)
        else:
            pieces = [part.tree.all() for part in snapshot.each_part(self.source)]
            yield assembly.run(assembly.assemble(snapshot.node, pieces), snapshot.fetcher(SILENT))


class _FoldEdits(NamedTuple):
    """A merge that applies a dataset's edits, and corrects the attrs that describe its columns.

    Such attrs, like a bounding box, may still tell of edited rows. Once the edits are gone, nothing
    else would show that those attrs are out of date.
    """

    merge: MergeParts

    def commit_for(self, state: Manifest | None) -> Commit:
        commit, state = self.merge.commit_for(state), existing(state)
        attrs = column_attrs.after_edits(state.attrs, state.node)
        return commit if attrs == state.attrs else replace(commit, attrs=attrs)


def _is_larger(snapshot: Snapshot, run: Run, part_bytes: int) -> bool:
    """Whether a run's only part is larger than `part_bytes`, and has rows enough to be split."""
    (part,) = run.parts
    return part.entry.rows > 1 and nbytes(snapshot.node, part.tree) > part_bytes


def _sources(snapshot: Snapshot, run: Run, part_bytes: int) -> Iterable[Ranges | range]:
    """Return the `_NewPart.source` of each of the parts that are to replace a run."""
    end = run.first + len(run.parts)
    if not (run.is_edited or (len(run.parts) == 1 and _is_larger(snapshot, run, part_bytes))):
        return [range(run.first, end)]
    rows = Ranges.between(*snapshot.row_map.base.rank(snapshot.bounds[[run.first, end]]).tolist())
    if rows.count:
        return batches.planned(View(snapshot), rows, part_bytes)
    # Release 1.1 kept an ordered categorical's order only in the parts, and then these two forms
    # differ. One part must remain to keep that order, even if all rows are deleted.
    keeps_order = snapshot.node is not snapshot.state.node
    return [rows] if keeps_order or not snapshot.state.edits else []


def _runs(
    snapshot: Snapshot,
    part_bytes: int,
    must_rewrite: Callable[[StoredPart], bool],
    must_convert: Callable[[StoredPart], bool],
    first: int = 0,
) -> Iterator[Run]:
    """Yield the runs worth writing again. A run of several parts takes at most `part_bytes`.

    `must_rewrite` picks further parts that hold old values, though no edit touches them.
    `must_convert` picks parts that are worth writing again for their layout alone. The parts before
    number `first` are left out.
    """
    state = snapshot.state
    deleted, patched = snapshot.edited_rows
    patches = zip(state.edits.patches, patched, strict=True)
    touched = Ranges.joined([*deleted, *(r.groups(p.cells_per_row) for p, r in patches)]).cover()
    edits_in = np.diff(touched.rank(snapshot.bounds))

    def is_worth_it() -> bool:
        return len(run.parts) > 1 or run.is_edited or any(map(must_convert, run.parts))

    run, total, extent = Run(first, [], False), 0, 0
    for number, part in enumerate(snapshot.each_part(range(first, len(state.parts))), first):
        size = nbytes(snapshot.node, part.tree) + part.document.nbytes
        if total + size > part_bytes or extent + part.entry.extent > MAX_LENGTH:
            if is_worth_it():
                yield run
            run, total, extent = Run(number, [], False), 0, 0
        run.parts.append(part)
        if edits_in[number] or holds_old_fields(snapshot, part) or must_rewrite(part):
            run = run._replace(is_edited=True)
        total, extent = total + size, extent + part.entry.extent
    if is_worth_it():
        yield run


def parts_with_old_values(
    snapshot: Snapshot, must_rewrite: Callable[[StoredPart], bool]
) -> list[Run]:
    """Return the parts that hold values which the dataset no longer has, each as its own run."""
    return list(_runs(snapshot, 0, must_rewrite, lambda _: False))


def small_parts(snapshot: Snapshot, first: int, part_bytes: int) -> Iterator[Run]:
    """Yield the runs of parts, from number `first` on, that can be merged as they are."""
    runs = _runs(snapshot, part_bytes, lambda _: False, lambda _: False, first)
    return (run for run in runs if not run.is_edited)


def _needs_converting(settings: Settings, part: StoredPart) -> bool:
    """Whether a part lacks bundles that it would get if it were written now, or the reverse."""
    buffers = _buffers(part).values()
    if settings.bundle is False:
        return any(one.in_bundle for one in buffers)
    without_encoding = (
        (role, one)
        for tree, path, _ in walk_paths(part.own_tree)
        for role, one in zip(tree.node.roles, tree.buffers, strict=True)
        if isinstance(one, StoredBuffer) and not (role == "data" and settings.encoding_for(path))
    )
    return bundles.is_worth_converting(
        settings.bundle, without_encoding, sum(one.nbytes for one in buffers)
    )


def _buffers(part: StoredPart) -> dict[tuple[str, int, int], StoredBuffer]:
    """Return a part's distinct buffers, each by its array's path, its start and its length."""
    return {
        (one.array.entry.path, one.start, one.length): one
        for tree in walk(part.own_tree)
        for one in tree.buffers
        if isinstance(one, StoredBuffer)
    }


def holds_old_fields(snapshot: Snapshot, part: StoredPart) -> bool:
    """Whether a part uses an earlier part's folder that still holds traces of removed fields.

    A change of fields reuses the earlier part's arrays. The values of a dropped or replaced field
    then stay in a shared bundle, and the field's name and statistics stay in the earlier part
    document.
    """
    arrays = {array.path: array.length for array in part.arrays()}
    if not (folders := stored_parts.folders_of(arrays) - {stored_parts.folder_of(part.name)}):
        return False
    used = Counter[str]()
    for (path, *_), one in _buffers(part).items():
        used[path] += one.length if one.in_bundle else one.array.entry.length
    if any(used[path] < length for path, length in arrays.items()):
        return True
    own = set(all_paths([part.node]))
    for name in (folder.rpartition("/")[2] for folder in folders):
        raw = snapshot.store.get(stored_parts.document_key(name, 3), documents.MAX_BYTES)
        try:
            document = stored_parts.parse_document(snapshot.store, 3, name, raw)
            paths = all_paths([document.form.node])
            if not (own.issuperset(paths) and all(one.path in arrays for one in document.arrays())):
                return True
        except (CorruptDataError, Malformed):
            # Without the earlier part's document, nothing shows which fields that part had.
            return True
    return False


def holds_hidden_values(tree: Tree, fetch: assembly.Fetch) -> bool:
    """Whether a stored tree has values that no row shows: unused content, or values under a mask.

    Unused categories count, unless they are ordered. The check reads offsets and indexes. It reads
    a column's values only if a mask hides some of them.
    """
    if not tree.node.children or is_ordered(tree.node):
        return False
    reached = assembly.run(tree.node.reach(tree.all()), fetch)
    below = zip(reached, tree.children, strict=True)
    if all(rows.cover().count == child.length for rows, child in below):
        return any(holds_hidden_values(child, fetch) for child in tree.children)
    if not isinstance(tree.node, Masked):
        return True
    packed = assembly.run(assembly.assemble(tree.node, [tree.all()]), fetch)
    clean = only_used_categories(cleared(packed))
    if _lengths(clean) != _lengths(tree):
        return True
    if clean is packed:
        return False
    # A masked place is clean if it holds a blank, such as zero. In a column with a Zarr filter, the
    # writer repeats a visible value there instead.
    trees = tree, packed, clean, with_stand_ins(clean, lambda _: True)
    return not all(
        _is_equal(own, blank) or (_has_encoding(stored) and _is_equal(own, repeating))
        for stored, own, blank, repeating in zip(*map(walk, trees), strict=True)
    )


def _lengths(tree: Tree) -> list[int]:
    return [one.length for one in walk(tree)]


def _is_equal(one: Tree, other: Tree) -> bool:
    """Whether the top nodes of two trees in memory have the same bits."""
    pairs = zip(one.buffers, other.buffers, strict=True)
    return all(a is b or np.asarray(a).tobytes() == np.asarray(b).tobytes() for a, b in pairs)


def _has_encoding(tree: Tree) -> bool:
    return any(isinstance(b, StoredBuffer) and b.array.entry.codec == ZARR for b in tree.buffers)
