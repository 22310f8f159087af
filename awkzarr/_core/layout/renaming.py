"""Drops and renames fields, in a form and in a tree, and keeps the buffers that are there."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from awkzarr._core.errors import column_name
from awkzarr._core.layout.base import FormMapping, Node, Path, Tree
from awkzarr._core.layout.mapping import of_children
from awkzarr._core.layout.mergeable import mergeable
from awkzarr._core.layout.records import Record
from awkzarr._core.layout.summary import Blocks


class _KeptTree(Tree):
    """A stored node with other nodes below it. Its own statistics still hold."""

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
    """What happens to the fields of the nearest records, and to those below them."""

    path: Path = ()
    #: None drops a field.
    names: dict[str, str | None] = field(default_factory=dict)
    below: dict[str, "Renaming"] = field(default_factory=dict)

    @classmethod
    def of(cls, names: Mapping[Path, str | None]) -> "Renaming":
        top = cls()
        for (*parents, last), new in names.items():
            level = top
            for name in parents:
                level = level.below.setdefault(name, cls((*level.path, name)))
            level.names[last] = new
        return top

    def _children(self, node: Node) -> list[tuple[int, str | None, "Renaming | None"]]:
        """Each child that stays, with its new label and what happens below it."""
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
        """A dataset's new form. `ValueError` if that would not be a sound one."""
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
        """A part's new tree, and its mapping to the new form."""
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
        """None for a column that is dropped."""
        if not path:
            return ()
        name, below = self.names.get(path[0], path[0]), self.below.get(path[0])
        rest = below.new_path(path[1:]) if below else path[1:]
        return None if name is None or rest is None else (name, *rest)
