"""Merges runs of small parts."""

from collections.abc import Iterator

from awkzarr._chunks.parts import StoredPart
from awkzarr._format.manifest import Replacement
from awkzarr._nodes import plan
from awkzarr._nodes.base import MAX_LENGTH, FormMapping
from awkzarr._nodes.matching import nbytes
from awkzarr._progress import SILENT, Progress
from awkzarr._read.snapshot import Snapshot
from awkzarr._write.changes import MergeParts
from awkzarr._write.destination import begin_change
from awkzarr._write.options import WriteOptions

# What the record of one array takes in memory while its part is merged.
_ARRAY_BYTES = 2048


def _runs(snapshot: Snapshot, part_bytes: int) -> Iterator[list[StoredPart]]:
    """The runs of parts that are worth writing again, each as one."""
    # Rewriting such a part, even alone, lets older releases read the dataset again.
    needs_mapping = {name for one in snapshot.state.mappings if one.required for name in one.parts}

    def is_worth_it() -> bool:
        return len(run) > 1 or (total <= part_bytes and any(p.name in needs_mapping for p in run))

    run: list[StoredPart] = []
    total = extent = 0
    for part in snapshot.each_part():
        size = nbytes(snapshot.node, part.tree) + _ARRAY_BYTES * len(part.record.arrays)
        if total + size > part_bytes or extent + part.entry.extent > MAX_LENGTH:
            if is_worth_it():
                yield run
            run, total, extent = [], 0, 0
        run.append(part)
        total, extent = total + size, extent + part.entry.extent
    if is_worth_it():
        yield run


def compact(
    opened: Snapshot, options: WriteOptions, part_bytes: int, progress: Progress
) -> Snapshot:
    with begin_change(opened.store, opened.state) as transaction:
        snapshot = opened.at(transaction.state)
        settings = options.settings(snapshot.node, 3, snapshot.name)
        replacements, mappings = [], dict[str, FormMapping]()
        for run in _runs(snapshot, part_bytes):
            merging = plan.assemble(snapshot.node, [part.tree.all() for part in run])
            new = transaction.write(plan.run(merging, snapshot.fetcher(SILENT)), settings, progress)
            replacements.append(Replacement(tuple(part.name for part in run), (new.entry,)))
            mappings.update((part.name, part.mapping) for part in run)
        if not replacements:
            return snapshot
        change = MergeParts(snapshot.name, snapshot.state, tuple(replacements), mappings)
        return snapshot.at(transaction.commit(change))
