"""Stores the places of new items, and merges patches of items so that a read meets few of them."""

import numpy as np

from awkzarr._core.edit import item_places
from awkzarr._core.edit.grouping import records_of
from awkzarr._core.edit.patches import Merge
from awkzarr._core.format.manifest import PartEntry, Patch
from awkzarr._core.layout import assembly
from awkzarr._core.layout.field_patches import Layer, added_by
from awkzarr._core.layout.indexed import only_used_categories
from awkzarr._core.layout.item_patches import BEHIND, interleaved
from awkzarr._core.layout.lists import OffsetList
from awkzarr._core.layout.node import Tree, together
from awkzarr._core.layout.union_mapping import nbytes
from awkzarr._core.progress import SILENT
from awkzarr._core.ranges import Array, Ints, Ranges, offsets_from
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.write.options import WriteOptions
from awkzarr._core.write.row_sets import worth_merging, write_row_set
from awkzarr._core.write.transaction import Transaction

# An item is written again each time that its patch can grow this many times larger.
_GROWTH = 8
# The most that one call merges. Larger patches cost a read little beside their values.
_MOST_MERGED_BYTES = 32 << 20


def write_behind(
    transaction: Transaction, offsets: Array, numbers: Ints | None
) -> PartEntry | None:
    """Store `Patch.behind`, unless all of the numbers are zero."""
    if numbers is None or not numbers.any():
        return None
    items = Tree(BEHIND.content, len(numbers), [numbers])
    lists = Tree(BEHIND, len(offsets) - 1, [offsets.astype(np.int64, copy=False)], [items])
    settings = WriteOptions().settings(BEHIND, 3, transaction.store.name)
    return transaction.write(lists, settings, SILENT).entry


def merge_item_patches(
    transaction: Transaction, snapshot: Snapshot, options: WriteOptions, into: str
) -> Merge[Patch]:
    """Merge the last patches that add to the lists `into`, if that is worth it.

    The new patch goes after any other patches that lie between the merged ones. It leaves out the
    rows that have been deleted, and the items of lists that have been replaced.
    """
    if not (merged := _worth_merging(snapshot, into)):
        return Merge()
    first = min(merged)
    old = snapshot.state.edits.patches[first - len(snapshot.state.parts) :]
    new = [one for number, one in enumerate(old, first) if number not in merged]
    rows = Ranges.joined([left for left, _ in merged.values()]).cover()
    if rows.count:
        layers = snapshot.layers({n: (x.within(rows), ranks) for n, (x, ranks) in merged.items()})
        values, offsets, behind = _merged(snapshot, into, layers, rows.count)
        settings = options.over(snapshot.state).settings(
            snapshot.node, 3, snapshot.name, evolve=True
        )
        new.append(
            Patch(
                write_row_set(transaction, rows),
                transaction.write(values, settings, SILENT).entry,
                fields=((into,),),
                adds_items=True,
                behind=write_behind(transaction, offsets, behind),
            )
        )
    return Merge(old, tuple(new))


def _worth_merging(snapshot: Snapshot, into: str) -> dict[int, tuple[Ranges, Ranges]]:
    """Return the patches to merge, in order, by their numbers in `value_parts`.

    Each comes with the base rows that still have its items, and with its own row for each of those.
    """
    patches = list(enumerate(snapshot.state.edits.patches, len(snapshot.state.parts)))
    own = [(n, one) for n, one in reversed(patches) if one.adds_items and (into,) in one.fields]
    sizes = [one.values.extent for _, one in reversed(own)]
    if not (count := worth_merging(sizes, _GROWTH)):
        return {}
    patches = [one for one in reversed(patches) if one[0] >= own[count - 1][0]]
    rows_of = snapshot.base_rows([one.rows for _, one in patches])
    # Going back in time, `live` loses the rows whose lists a later patch replaces. `counted` gains
    # those in which a later patch has a value for each item, so that the items must stay below it.
    live, counted = snapshot.row_map.base, Ranges.between(0, 0)
    found, total = list[tuple[int, tuple[Ranges, Ranges]]](), 0
    for (number, patch), rows in zip(patches, rows_of, strict=True):
        if patch.adds_items and (into,) in patch.fields:
            total += nbytes(snapshot.node, snapshot.parts([number])[0].tree)
            if total > _MOST_MERGED_BYTES or rows.among(live).among(counted).count:
                break
            found.append((number, (rows.among(live), rows.ranks_among(live))))
        elif patch.changes_any([(into,)]):
            live = live.without(rows)
        elif any(path[0] == into for path in patch.fields):
            counted = Ranges.joined([counted, rows]).cover()
    count = worth_merging(sizes[len(sizes) - len(found) :], _GROWTH)
    return dict(reversed(found[:count]))


def _merged(
    snapshot: Snapshot, into: str, layers: list[Layer], count: int
) -> tuple[Tree, Ints, Ints]:
    """Return the values, offsets and `behind` of one patch that does what some layers do."""
    node, fetch = snapshot.node.pruned({into: None}), snapshot.fetcher(SILENT)
    trees = assembly.run(together(assembly.assemble(node, one.values) for one in layers), fetch)
    lists = [item_places.lists_in(tree)[1] for tree in trees]
    layers = [one._replace(values=[x]) for x, one in zip(lists, layers, strict=True)]
    found = assembly.run(together(added_by(lists[0].tree.node, one) for one in layers), fetch)
    # Places count from a list's end, so the earlier lists need only be long enough for all of them.
    earlier = np.zeros(count, np.int64)
    for one, _ in found:
        if one.behind is not None:
            np.maximum.at(earlier, one.lists.repeat(one.counts), one.behind)
    mixed = interleaved(earlier, [one for one, _ in found])
    order, old = mixed.order().indices, int(earlier.sum())
    offsets, is_new = mixed.offsets - offsets_from(earlier), order >= old
    behind = offsets_from(earlier)[1:].repeat(np.diff(offsets)) - np.cumsum(~is_new)[is_new]
    content, pieces = lists[0].tree.node.content, [piece for _, some in found for piece in some]
    items = assembly.take(
        assembly.run(assembly.assemble(content, pieces)), Ranges.at(order[is_new] - old)
    )
    merged = Tree(OffsetList(children=(content,)), count, [offsets], [items])
    return only_used_categories(records_of({into: merged}, count)), offsets, behind
