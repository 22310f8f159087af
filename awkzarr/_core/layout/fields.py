"""Adding, dropping and renaming fields, in a form and in a tree, while keeping stored buffers."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from awkzarr._core.errors import column_name, printable
from awkzarr._core.layout import columns, ndarrays
from awkzarr._core.layout.assembly import assemble, run, take
from awkzarr._core.layout.forms import split, to_form, type_text
from awkzarr._core.layout.hidden_values import cleared
from awkzarr._core.layout.indexed import (
    absent,
    has_unordered_categories,
    only_used_categories,
    optional,
    positions_of,
    with_nones,
)
from awkzarr._core.layout.lists import List, lists_of
from awkzarr._core.layout.masks import Wrapper
from awkzarr._core.layout.node import FormMapping, Kind, Node, Path, Piece, Plan, Tree
from awkzarr._core.layout.node_statistics import Blocks
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.traversal import rebuilt_at, walk
from awkzarr._core.layout.union_mapping import of_children
from awkzarr._core.layout.unions import mergeable
from awkzarr._core.ranges import Array, Ranges


def check_changeable(form: Node, path: Path, verb: str, where: str) -> None:
    """Raise ValueError if the field at `path` stores part of a type, as `x` does of a point.

    `verb` is "add", "drop" or the like, and `where` is the name of the dataset, both for the
    message.
    """
    nodes = [form]
    for depth, name in enumerate(path):
        # The items of ndarrays may be records, whose fields are free to change.
        is_in_items = name == ndarrays.DATA and depth + 1 < len(path)
        for node in columns.down_to_records(nodes):
            kinds = list(map(str, columns.types_stored_in(node, path[depth:])))
            if kinds or (ndarrays.is_named(node) and not is_in_items):
                kind = printable(kinds[0]) if kinds else "arrays of differing shapes"
                raise ValueError(
                    f"{where}: cannot {verb} {column_name(path)}, as the fields of "
                    f"{column_name(path[:depth])} store its type, {kind}. Keep new values beside "
                    "that column, or replace it whole with add_fields."
                )
        nodes = [field for node in nodes for field in node.named(name)]


def runs_through_lists(form: Node, part: Node, path: Path) -> bool:
    """Whether a path leads into ndarray records of `form` that `part` stores as plain lists.

    Such a part has no field `data`, so it must be rewritten before a field below that can change.
    """
    if ndarrays.DATA not in path:
        return False
    ours, theirs = [form], [part]
    for name in path:
        if name == ndarrays.DATA and any(map(ndarrays.is_named, columns.down_to_records(ours))):
            records = [node for node in columns.down_to_records(theirs) if isinstance(node, Record)]
            if not all(map(ndarrays.is_named, records)):
                return True
        ours, theirs = (
            [one for node in side for one in node.named(name)] for side in (ours, theirs)
        )
    return False


class NeedsRewrite(Exception):
    """A part cannot take a new field while it keeps its stored buffers.

    Either several rows reach one stored record, and may now need a different value each, or the
    records lie in a union that the dataset's form has merged.
    """


def _with_child(node: Node, i: int, child: Node) -> Node:
    return rebuilt_at(node, (i,), lambda _: child)


def _with_field(record: Record, name: str, field: Node) -> Node:
    """Return a record's form with a field added, or replaced if it has one of that name."""
    if name in record.names:
        return _with_child(record, record.names.index(name), field)
    return record.replace(names=(*record.names, name), children=(*record.children, field))


def items_of(
    piece: Piece, lengths: Array, path: Path, *, broadcast: bool, spreads_none: bool = False
) -> Piece:
    """Return the items of the new lists in `piece`, or raise unless they have these `lengths`.

    `lengths` are those of the stored lists on the way to the column `path`. With `broadcast`, a
    value that is no list is repeated for each item. With `spreads_none`, so is a list that is None.
    """
    name = column_name(path)
    if piece.tree.node.kind is not Kind.LIST and broadcast:
        return piece.into(piece.tree, Ranges.at(np.repeat(piece.rows.indices, lengths)))
    if piece.tree.node.is_wrapper:
        index, content = run(positions_of(piece))
        if spreads_none and not (present := index >= 0).all():
            lists = piece.into(content, Ranges.at(index[present]))
            items = items_of(lists, lengths[present], path, broadcast=broadcast)
            return with_nones(items, np.repeat(present, lengths))
        if (index < 0).any():
            raise ValueError(f"{name} has None where the dataset has a list")
        piece = piece.into(content, Ranges.at(index))
    if piece.tree.node.kind is Kind.UNKNOWN:
        return piece
    if piece.tree.node.kind is not Kind.LIST:
        raise ValueError(f"{name} lies inside lists, so its values must be lists too")
    offsets, items = run(lists_of(piece))
    if len(wrong := np.flatnonzero(np.diff(offsets) != lengths)):
        at = wrong[0]
        raise ValueError(
            f"the list lengths of {name} do not match the dataset's: it has a list of "
            f"{offsets[at + 1] - offsets[at]} where the dataset has one of {lengths[at]}"
        )
    return items


class Graft:
    """Adds one new field to the trees of a dataset's parts, and to its form.

    `values` has the field's values by row, nested in the same lists as the records that get it.
    With `broadcast`, a value that is no list is repeated for each item of the list that it meets.
    With `spreads_none`, so is None in the place of a list.
    """

    def __init__(
        self, node: Node, path: Path, values: Piece, *, broadcast: bool, spreads_none: bool = False
    ) -> None:
        self._spreads_none = spreads_none
        self.path, self._values, self._name = path, values, column_name(path)
        self._broadcast, self._needs_none = broadcast, False
        field = self._field_form(node, path, values.tree.node)
        self._field = optional(field) if spreads_none else field
        #: Whether to drop the field's unused categories, which may hold values that no row keeps:
        #: values that a mask or an expression replaces, or that are given for records that are
        #: None.
        self._loses_values = any(
            one.is_categorical and (one.is_option or broadcast) for one in walk(self._field)
        ) and any(map(has_unordered_categories, columns.at(node, path)))

    def _field_form(self, node: Node, path: Path, values: Node) -> Node:
        """Return the new field's form: `values` less the lists that lead to the records."""
        if isinstance(node, Record) and not node.is_tuple:
            if len(path) > 1:
                return self._field_form(node.children[node.names.index(path[0])], path[1:], values)
            return values
        if node.is_wrapper and not node.is_categorical:
            return self._field_form(node.content, path, values)
        if not isinstance(node, List) or node.kind is not Kind.LIST:
            raise TypeError(
                f"cannot add {self._name} to {type_text(node)}: fields go in records, "
                "and not through tuples, unions or categoricals"
            )
        lists = values.unwrapped.regular()
        if self._broadcast and lists.kind is not Kind.LIST:
            return self._field_form(node.content, path, values)
        if lists.kind not in (Kind.LIST, Kind.UNKNOWN):
            raise ValueError(f"{self._name} lies inside lists, so its values must be lists too")
        return self._field_form(node.content, path, lists.content if lists.children else lists)

    def form(self, node: Node, path: Path | None = None) -> Node:
        """Return the dataset's form with the new field, which replaces any field of its name.

        Call `onto` first, as that may find that the field must be optional.
        """
        path = path or self.path
        if not isinstance(node, Record):
            return _with_child(node, 0, self.form(node.content, path))
        if len(path) == 1:
            field = optional(self._field) if self._needs_none else self._field
            return _with_field(node, path[0], field)
        i = node.names.index(path[0])
        return _with_child(node, i, self.form(node.children[i], path[1:]))

    def onto(self, piece: Piece, *, spread: bool) -> Plan[Tree]:
        """Make the piece's tree with the field added. The values are those of the piece's rows."""
        return self._onto(piece, self._values._replace(spread=spread), self.path)

    def _onto(self, piece: Piece, values: Piece, path: Path) -> Plan[Tree]:
        tree, node, i = piece.tree, piece.tree.node, 0
        if isinstance(node, Record):
            if len(path) == 1:
                field = self._field_for(piece, values)
                children = [*tree.children, field]
                return Tree(_with_field(node, path[0], field.node), tree.length, (), children)
            if path[0] not in node.names:
                return tree
            i, path = node.names.index(path[0]), path[1:]
            below = piece.into(tree.child(i))
        elif isinstance(node, Wrapper):
            index = yield from node.positions(piece)
            present = index >= 0
            self._loses_values |= not (self._broadcast or present.all())
            below = piece.into(tree.child(0), Ranges.at(index[present]))
            values = values.into(values.tree, Ranges.at(values.rows.indices[present]))
        elif isinstance(node, List):
            offsets, below = yield from node.lists(piece)
            values = items_of(
                values,
                np.diff(offsets),
                self.path,
                broadcast=self._broadcast,
                spreads_none=self._spreads_none,
            )
        elif node.is_union:
            raise NeedsRewrite
        else:
            return tree
        children = tree.children
        children[i] = yield from self._onto(below, values, path)
        return Tree(_with_child(node, i, children[i].node), tree.length, tree.buffers, children)

    def _field_for(self, records: Piece, values: Piece) -> Tree:
        """Return the field's tree, with an item for every stored record, reached or not."""
        length, rows = records.tree.length, records.rows
        if rows.cover().count < rows.count:
            raise NeedsRewrite
        tree = run(assemble(self._field, [values]))
        tree = only_used_categories(tree) if self._loses_values else tree
        if rows.span == (0, length):
            return cleared(tree)
        if (filler := self._filler(values.tree)) is None:
            self._needs_none = True
            return run(assemble(optional(self._field), [absent(length).all()]))
        sources = np.full(length, rows.count)
        sources[rows.indices] = np.arange(rows.count)
        tree = take(run(assemble(self._field, [tree.all(), filler.all()])), Ranges.at(sources))
        return cleared(tree, sources == rows.count)

    def _filler(self, values: Tree) -> Tree | None:
        """Return one blank row for the records that no row reaches; None for an unknown type."""
        if values.length:
            one = run(assemble(self._field, [Piece(values, Ranges.between(0, 1))]))
            return cleared(only_used_categories(one), np.ones(1, bool))
        with suppress(TypeError):
            return split(to_form(self._field).length_one_array())
        return None


class _KeptTree(Tree):
    """A stored node with changed children. The node's own stored statistics still hold."""

    __slots__ = ("_blocks",)

    is_stored = True

    def __init__(self, stored: Tree, node: Node, children: Sequence[Tree]) -> None:
        super().__init__(node, stored.length, stored.buffers, children, stored.summary)
        self._blocks = stored.blocks

    @property
    def blocks(self) -> Blocks | None:
        return self._blocks


@dataclass
class Renaming:
    """The fields to rename or drop in the nearest records, and in the records below those."""

    path: Path = ()
    #: The new name for each field that changes, by its old name. None drops the field.
    names: dict[str, str | None] = field(default_factory=dict)
    below: dict[str, "Renaming"] = field(default_factory=dict)

    @classmethod
    def of(cls, names: Mapping[Path, str | None]) -> "Renaming":
        """Return the renaming that gives each path its new last name, or drops it for None."""
        top = cls()
        for (*parents, last), new in names.items():
            level = top
            for name in parents:
                level = level.below.setdefault(name, cls((*level.path, name)))
            level.names[last] = new
        return top

    def _children(self, node: Node) -> list[tuple[int, str | None, "Renaming | None"]]:
        """Return the number, new name and renaming of each child of `node` that stays."""
        if not isinstance(node, Record):
            return [(i, None, self) for i in range(len(node.children))]
        return [
            (i, new, self.below.get(name))
            for i, name in enumerate(node.names)
            if (new := self.names.get(name, name)) is not None
        ]

    def _with_children(self, node: Node, children: Sequence[Node]) -> Node:
        if isinstance(node, Record):
            node = node.replace(names=tuple(name for _, name, _ in self._children(node)))
        return node.replace(children=tuple(children))

    def form(self, node: Node) -> Node:
        """Return a dataset's new form, or raise ValueError if that form would be invalid."""
        kept = self._children(node)
        children = [how.form(node.children[i]) if how else node.children[i] for i, _, how in kept]
        if isinstance(node, Record):
            self._check_names(node, [name for _, name, _ in kept])
        for i, j in combinations(range(len(children) if node.is_union else 0), 2):
            if mergeable(children[i], children[j]) and not mergeable(
                *(node.children[k] for k in (i, j))
            ):
                raise ValueError(
                    f"two members of the union at {column_name(self.path)} would have the same "
                    "fields, which awkward does not allow"
                )
        return self._with_children(node, children)

    def _check_names(self, node: Record, names: Sequence[str | None]) -> None:
        changed = [name for name in node.names if name in self.names]
        if changed and node.is_tuple:
            name = column_name((*self.path, changed[0]))
            raise ValueError(f"{name} is a slot of a tuple, and cannot be dropped or renamed")
        counts = Counter(names)
        for new in map(self.names.get, changed):
            if new is not None and counts[new] > 1:
                raise ValueError(f"there would be two columns {column_name((*self.path, new))}")

    def tree(self, tree: Tree, mapping: FormMapping) -> tuple[Tree, FormMapping]:
        """Return a part's new tree, and that tree's mapping to the dataset's new form."""
        node = tree.node
        if not node.fields():
            return tree, mapping
        has_level = node.is_categorical or not node.is_wrapper
        children, mappings = [], []
        for i, _, how in self._children(node):
            child, inner = tree.child(i), mapping.child(i) if has_level else mapping
            child, inner = how.tree(child, inner) if how else (child, inner)
            children.append(child)
            mappings.append(inner)
        if has_level:
            mappings = [
                FormMapping(mapping.member, of_children(dict(enumerate(mappings))).children)
            ]
        node = self._with_children(node, [child.node for child in children])
        if tree.is_stored:
            return _KeptTree(tree, node, children), mappings[0]
        return Tree(node, tree.length, tree.buffers, children), mappings[0]

    def new_path(self, path: Path) -> Path | None:
        """Return a column's path after the renaming, or None if the column is dropped."""
        if not path:
            return ()
        name, below = self.names.get(path[0], path[0]), self.below.get(path[0])
        rest = below.new_path(path[1:]) if below else path[1:]
        return None if name is None or rest is None else (name, *rest)
