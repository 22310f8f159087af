"""A change of fields gives every part a successor: a new record, which points to the arrays that
stay as they are.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec import structs

from awkzarr._core.errors import ConflictError
from awkzarr._core.format.commit import Replacement
from awkzarr._core.format.json_values import EncodedAttrs
from awkzarr._core.format.manifest import FillValues
from awkzarr._core.format.settings import StoredSettings
from awkzarr._core.layout import assembly, grids
from awkzarr._core.layout.forms import split
from awkzarr._core.layout.hidden_values import cleared
from awkzarr._core.layout.node import FormMapping, Node, Tree
from awkzarr._core.parts.stored import StoredPart
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.write.changes import NoChange, Outdated, SetForm
from awkzarr._core.write.destination import begin_change
from awkzarr._core.write.joining import MappedRows, stored_mappings
from awkzarr._core.write.transaction import Transaction

_MOST_TRIES = 100

#: Field names joined by dots, or a tuple of them.
FieldName = str | tuple[str, ...]


class Successor(NamedTuple):
    part: StoredPart
    #: From its form to the dataset's new one.
    mapping: FormMapping


def rewritten(snapshot: Snapshot, part: StoredPart, fetch: assembly.Fetch) -> Tree:
    """A part in memory, in the dataset's form, and with content of its own for each row."""
    node, pieces = snapshot.node, [part.tree.all()._replace(spread=True)]
    patch = snapshot.state.cell_patches.get(part.name)
    if patch:
        # Its cells need not fill a whole row.
        cells = assembly.run(grids.cells_of(node, pieces, len(patch.grid)))
        pieces = grids.picked(cells, Ranges.between(0, patch.rows.count))
        node = grids.cell_form(node, len(patch.grid))
    # Splitting its layout picks up any index that had to be widened.
    whole = split(assembly.build(cleared(assembly.run(assembly.assemble(node, pieces), fetch))))
    return grids.as_patch(whole, patch.grid) if patch else whole


def change_form(
    snapshot: Snapshot, write: Callable[[Transaction, Snapshot], SetForm | NoChange]
) -> Snapshot:
    """Calls `write` again for as long as other writers get in first.

    The transaction stays the same, so `write` can use the parts of its earlier tries again.
    """
    with begin_change(snapshot.store, snapshot.state) as transaction:
        for _ in range(_MOST_TRIES):
            snapshot = snapshot.at(transaction.state)
            with suppress(Outdated):
                return snapshot.at(transaction.commit(write(transaction, snapshot)))
    raise ConflictError(f"{snapshot.name}: other writers keep changing it. Nothing was changed.")


def set_form(
    action: str,
    snapshot: Snapshot,
    node: Node,
    successors: Sequence[Successor],
    fill_values: FillValues,
    attrs: EncodedAttrs | None,
    settings: StoredSettings,
) -> SetForm:
    """There is a successor for each of the dataset's `value_parts`."""
    state, entries = snapshot.state, (one.part.entry for one in successors)
    replacements = tuple(Replacement((old.name,), (next(entries),)) for old in state.parts)
    patches = tuple(structs.replace(old, values=next(entries)) for old in state.edits.patches)
    rows = [(part.name, MappedRows(part.own_tree, mapping)) for part, mapping in successors]
    edits = structs.replace(state.edits, patches=patches)
    return SetForm(
        action,
        state,
        node,
        replacements,
        stored_mappings(node, rows),
        edits,
        fill_values,
        attrs,
        settings,
    )
