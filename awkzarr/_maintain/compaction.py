"""Merges runs of small parts."""

from collections.abc import Iterator

from awkzarr._chunks.parts import StoredPart
from awkzarr._errors import ConflictError
from awkzarr._format.manifest import Commit, Manifest, Replacement
from awkzarr._maintain.changing import changing
from awkzarr._nodes import plan
from awkzarr._progress import SILENT, Progress
from awkzarr._read.source import Snapshot
from awkzarr._write.options import Options

# What the record of one array takes in memory while its part is merged.
_ARRAY_BYTES = 2048


def _runs(snapshot: Snapshot, part_bytes: int) -> Iterator[list[StoredPart]]:
    run: list[StoredPart] = []
    total = 0
    for part in snapshot.each_part():
        size = plan.nbytes(snapshot.node, part.tree) + _ARRAY_BYTES * len(part.record.arrays)
        if run and total + size > part_bytes:
            yield run
            run, total = [], 0
        run.append(part)
        total += size
    yield run


def compact(snapshot: Snapshot, options: Options, part_bytes: int, progress: Progress) -> Snapshot:
    settings = options.settings(snapshot.node, 3, snapshot.name)
    replacements: list[Replacement] = []

    def make(state: Manifest) -> Commit:
        names = {part.name for part in state.parts}
        if not all(names.issuperset(one.old) for one in replacements):
            raise ConflictError(
                f"{snapshot.name}: another writer replaced the parts that were being merged. "
                "Nothing was changed; compact it again."
            )
        return Commit(action="compact", replace=tuple(replacements))

    with changing(snapshot) as change:
        for run in _runs(snapshot, part_bytes):
            if len(run) > 1:
                merging = plan.assemble(snapshot.node, [part.tree.all() for part in run])
                entry = change.write(
                    plan.run(merging, snapshot.fetcher(SILENT)), settings, progress
                )
                replacements.append(Replacement(tuple(part.entry.name for part in run), (entry,)))
        return change.commit(make) if replacements else snapshot
