"""What all changes of fields share.

A change of fields gives every part a successor: a new part whose document points to the arrays that
stay as they are. Only new values are stored, unless a part has to be rewritten.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from msgspec import structs

from awkzarr._core.errors import ConflictError
from awkzarr._core.format.commit import Replacement
from awkzarr._core.format.json_values import EncodedAttrs
from awkzarr._core.format.manifest import (
    FillValues,
    KeyIndex,
    Manifest,
    PartEntry,
    Patch,
    StoredSettings,
)
from awkzarr._core.layout import assembly, columns, grids, splicing
from awkzarr._core.layout.field_patches import is_plain_way
from awkzarr._core.layout.fields import (
    Renaming,
)
from awkzarr._core.layout.forms import same_form, split
from awkzarr._core.layout.hidden_values import cleared
from awkzarr._core.layout.indexed import only_used_categories
from awkzarr._core.layout.node import FormMapping, Node, Path, Tree
from awkzarr._core.parts.array_writing import Settings
from awkzarr._core.parts.stored_parts import StoredPart
from awkzarr._core.progress import SILENT
from awkzarr._core.ranges import Ranges
from awkzarr._core.read import batches
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.view import View
from awkzarr._core.write.changes import NoChange, Outdated, SetForm
from awkzarr._core.write.destination import begin_change
from awkzarr._core.write.join_state import MappedRows, stored_mappings
from awkzarr._core.write.options import PART_BYTES, WriteOptions
from awkzarr._core.write.row_sets import write_row_set
from awkzarr._core.write.transaction import Transaction

_MOST_TRIES = 100
ADD_FIELDS = "add fields"


#: Field names joined by dots, or a tuple of them.
FieldName = str | tuple[str, ...]


class Successor(NamedTuple):
    """The new part that takes the place of an old one."""

    part: StoredPart
    #: The mapping from the new part's form to the dataset's new form.
    mapping: FormMapping
    #: If the part is a patch of fields, their new paths.
    fields: tuple[Path, ...] = ()

    @property
    def rows(self) -> MappedRows:
        return MappedRows(self.part.own_tree, self.mapping)


def rewritten(snapshot: Snapshot, part: StoredPart, fetch: assembly.Fetch) -> Tree:
    """Read a part into memory in the dataset's form, giving each row its own copy of its values."""
    node, pieces = snapshot.node, [part.tree.all()._replace(spread=True)]
    patch = snapshot.state.cell_patches.get(part.name)
    if patch:
        # The part is a patch of cells, which need not fill a whole row.
        cells = assembly.run(grids.cells_of(node, pieces, len(patch.grid)))
        pieces = splicing.picked(cells, Ranges.between(0, patch.rows.count))
        node = grids.cell_form(node, len(patch.grid))
    # Assembling may have widened an index's dtype. A round trip through a layout updates the form.
    whole = split(assembly.build(cleared(assembly.run(assembly.assemble(node, pieces), fetch))))
    return grids.as_patch(whole, patch.grid) if patch else whole


def change_form(
    snapshot: Snapshot,
    write: Callable[[Transaction, Snapshot], SetForm | NoChange],
    message: str | None,
) -> Snapshot:
    """Commit the change that `write` makes, and call it again whenever another writer is first.

    The transaction stays the same, so `write` can use the parts of its earlier tries again.
    """
    with begin_change(snapshot.store, snapshot.state, message) as transaction:
        for _ in range(_MOST_TRIES):
            snapshot = snapshot.at(transaction.state)
            with suppress(Outdated):
                return snapshot.at(transaction.commit(write(transaction, snapshot)))
    raise ConflictError(f"{snapshot.name}: other writers keep changing it. Nothing was changed.")


class Unpatched:
    """A dataset without the patches of fields that are in the way of a change of its fields.

    Those patches give way to patches of whole rows. Their parts are stored only to be read: no
    commit lists them, so their successors must not use their arrays.
    """

    def __init__(
        self, transaction: Transaction, snapshot: Snapshot, in_the_way: Callable[[Patch], bool]
    ) -> None:
        #: The state that the change applies to, and the dataset to compute the change from.
        self.base, self.snapshot = snapshot.state, snapshot
        self._scratch: set[PartEntry] = set()
        patches = self.base.edits.patches
        gone = [
            patch
            for patch in self.base.field_patches.values()
            if in_the_way(patch) or not is_plain_way(snapshot.node, patch.wanted)
        ]
        if not gone:
            return
        patches, live = tuple(one for one in patches if one not in gone), snapshot.row_map.base
        rows = Ranges.joined(snapshot.base_rows([one.rows for one in gone])).cover().among(live)
        view, done = View(snapshot), 0
        for tree in batches.trees(view, rows.within(live), PART_BYTES // 2) if rows.count else ():
            tree, some = cleared(only_used_categories(tree)), rows.cut(done, done + tree.length)
            settings = WriteOptions(compression=None).settings(tree.node, 3, snapshot.name)
            self._scratch.add(entry := transaction.write(tree, settings, SILENT).entry)
            patches += (Patch(write_row_set(transaction, some), entry),)
            done += some.count
        edits = structs.replace(self.base.edits, patches=patches)
        self.snapshot = snapshot.at(structs.replace(self.base, edits=edits))

    def is_scratch(self, part: StoredPart) -> bool:
        return part.entry in self._scratch

    def set_form(
        self,
        action: str,
        changed: Iterable[Path],
        node: Node,
        successors: Mapping[str, Successor],
        fill_values: FillValues,
        attrs: EncodedAttrs | None,
        settings: StoredSettings,
        renaming: Renaming,
    ) -> SetForm:
        """Return the change to the form `node`, given the successors by their old parts' names.

        `changed` has the old paths of the columns that are added, dropped or renamed. A patch of
        fields that has no successor goes.
        """
        state = self.snapshot.state
        replacements = tuple(
            Replacement((old.name,), (successors[old.name].part.entry,)) for old in state.parts
        )
        patches = tuple(
            structs.replace(old, values=new.part.entry, fields=new.fields)
            for old in state.edits.patches
            if (new := successors.get(old.values.name))
        )
        rows = [(one.part.name, one.rows) for one in successors.values()]
        return SetForm(
            action,
            tuple(changed),
            self.base,
            node,
            replacements,
            stored_mappings(node, rows),
            structs.replace(state.edits, patches=patches),
            fill_values,
            attrs,
            settings,
            tuple(_indexes_after(state, renaming, node if action == ADD_FIELDS else None)),
        )


def _indexes_after(state: Manifest, renaming: Renaming, added: Node | None) -> Iterator[KeyIndex]:
    """Yield the indexes that a change of fields leaves. Those of replaced columns become empty.

    If fields are added, `renaming` drops the old ones of their names, and `added` is the new form.
    """
    for index in state.indexes:
        on = tuple(filter(None, map(renaming.new_path, index.on)))
        if len(on) == len(index.on):
            yield structs.replace(index, on=on)
        elif added and all(columns.at(added, path) for path in index.on):
            yield KeyIndex(index.on)


def field_patch_successors(
    transaction: Transaction, snapshot: Snapshot, renaming: Renaming, settings: Settings
) -> dict[str, Successor]:
    """Rename and drop fields in the patches of fields. A patch left without any is omitted."""
    found, state = {}, snapshot.state
    patches = enumerate(state.edits.patches, len(state.parts))
    for part in snapshot.each_part([number for number, patch in patches if patch.fields]):
        old = state.field_patches[part.name].fields
        if not (fields := tuple(sorted(filter(None, map(renaming.new_path, old))))):
            continue
        tree, mapping = renaming.tree(part.own_tree, part.mapping)
        is_same = same_form(tree.node, part.node)
        new = part if is_same else transaction.write(tree, settings, SILENT)
        found[part.name] = Successor(new, mapping, fields)
    return found
