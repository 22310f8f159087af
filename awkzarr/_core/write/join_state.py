"""The form of a dataset once new rows have joined it, and every part's mapping to that form."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple, Self

from awkzarr._core.errors import TypeMismatchError, prefixed
from awkzarr._core.format.json_values import EncodedForm
from awkzarr._core.format.manifest import Manifest, PartMapping, merged_mappings
from awkzarr._core.layout import assembly, cell_shapes, columns, logical
from awkzarr._core.layout.common_form import fitted, may_overflow
from awkzarr._core.layout.forms import check_depth, in_same_form, same_form
from awkzarr._core.layout.grids import has_grid
from awkzarr._core.layout.join import Joined, TypesDiffer, join
from awkzarr._core.layout.leaves import Empty
from awkzarr._core.layout.node import PLAIN, FormMapping, Node, Path, Tree
from awkzarr._core.layout.traversal import walk
from awkzarr._core.layout.union_mapping import compose, mapped, to_pairs
from awkzarr._core.parts import stored_parts
from awkzarr._core.parts.reading import ChunkReader
from awkzarr._core.parts.stored_parts import StoredPart, dataset_form
from awkzarr._core.storage.store import Store
from awkzarr._core.threads import cached_property
from awkzarr._core.write.type_conversion import Conformer

#: Given the number of a stored tree and the form so far, returns the tree in that form's types.
Convert = Callable[[int, Node], Tree]


class MappedRows(NamedTuple):
    """Some rows in their own form, and the mapping from that to the joined form."""

    tree: Tree
    mapping: FormMapping = PLAIN

    def mapped(self) -> Tree:
        return mapped(self.tree, self.mapping)

    def moved(self, node: Node, onward: FormMapping) -> "MappedRows":
        """Return the same rows after the joined form `node` has changed by the mapping `onward`."""
        return MappedRows(self.tree, compose(self.tree.node, self.mapping, node, onward))


def stored_mappings(node: Node, rows: Iterable[tuple[str, MappedRows]]) -> tuple[PartMapping, ...]:
    """Return the mappings that a manifest with the form `node` must list for some named parts."""
    has_union, found = any(one.is_union for one in walk(node)), []
    for name, (tree, mapping) in rows:
        if mapping or (has_union and not same_form(tree.node, node)):
            found.append(PartMapping((name,), to_pairs(mapping)))
    return merged_mappings(found)


@dataclass(frozen=True)
class Joining:
    """A dataset and the new rows that have joined it so far. Each step returns a new Joining.

    The documents of the dataset's parts are read only if the form changes, or an index may
    overflow.
    """

    store: Store
    #: The dataset that is joined. None if the new rows create or replace a dataset.
    base: Manifest | None
    evolve: bool
    #: The form for all the rows. It is the same object as `base.node` until the form changes.
    node: Node
    #: The mapping from the form of `base` to `node`.
    from_base: FormMapping = PLAIN
    new: tuple[MappedRows, ...] = ()
    #: An upper bound on the items at any one level of nesting, in all the new rows together.
    new_extent: int = 0
    #: The parts of `base`. None until their documents have been read.
    base_parts: Sequence[StoredPart] | None = None
    #: The columns that other writers have added since a Writer began, which its rows may lack.
    #: None for any other write.
    added: frozenset[Path] | None = None

    @classmethod
    def start(cls, store: Store, base: Manifest | None, *, evolve: bool) -> Self:
        joining = cls(store, base, evolve, dataset_form(store, base) if base else Empty())
        return joining._fitted_to_all() if base and joining.changes_form else joining

    def restarted(self, base: Manifest | None) -> Self:
        """Return the same writer's Joining for a later state, without any new rows."""
        fresh, added = self.start(self.store, base, evolve=self.evolve), self.added
        if added is not None and self.base is not None and not same_form(fresh.node, self.node):
            added |= _paths(fresh.node) - _paths(self.node)
        return replace(fresh, added=added)

    @property
    def changes_form(self) -> bool:
        return self.base is None or self.node is not self.base.node

    @cached_property
    def form(self) -> EncodedForm:
        """`node` as documents hold it. A part and its commit share it, as a wide form is costly."""
        return self.base.form if self.base and not self.changes_form else EncodedForm.of(self.node)

    def conformed(self, tree: Tree) -> Tree:
        """Convert rows for an append to the units and categories so far, where the values fit."""
        if same_form(tree.node, self.node):
            return in_same_form(tree, self.node)
        try:
            return Conformer()(tree, self.node)
        except TypeMismatchError as error:
            raise prefixed(error, f"{self.store.name}: ") from None

    def with_rows(self, trees: Sequence[Tree], convert: Convert | None = None) -> Self:
        """Join more rows, or raise `TypeMismatchError`.

        Rows that were stored without being `conformed` need `convert`. It is called for each tree
        that has to take its columns' logical types in order to join.
        """
        if self.base is None and not self.new and len(trees) == 1:
            only, extent = trees[0], _extent(trees[0])
            return replace(self, node=only.node, new=(MappedRows(only),), new_extent=extent)
        node, from_base, new, differing = self.node, self.from_base, list(self.new), []
        changed, extent = False, self.new_extent
        for number, tree in enumerate(trees):
            try:
                tree, joined = self._join(node, tree, convert and partial(convert, number))
            except TypeMismatchError as error:
                raise prefixed(error, f"{self.store.name}: ") from None
            extent += _extent(tree)
            if joined is None:
                new.append(MappedRows(tree))
                continue
            if joined.old:
                new = [one.moved(node, joined.old) for one in new]
                if self.base is not None:
                    from_base = compose(self.base.node, from_base, node, joined.old)
            if joined.old or not same_form(joined.node, node):
                node, changed = joined.node, True
            new.append(MappedRows(tree, joined.new))
            differing.append(new[-1])
        result = replace(self, node=node, from_base=from_base, new=tuple(new), new_extent=extent)
        if self.base is not None:
            cell_shapes.check_rows(self.store.name, self.node, node, trees)
        if changed:
            check_depth(node)
            if self.base is not None and not has_grid(node, self.base.edits.grid):
                raise TypeMismatchError(
                    f"{self.store.name}: its rows are grids with cells that were assigned, and the "
                    "new rows are not grids of that shape. Compact it first."
                )
            if self.base is not None and not self.base.edits.fits_lists_of(node):
                raise TypeMismatchError(
                    f"{self.store.name}: its lists have gained items, and the new rows have no "
                    "plain lists there. Compact it first."
                )
        if changed or result._may_overflow():
            return result._fitted_to_all()
        if differing:
            result._fitted(differing)
        return result

    def _join(
        self, node: Node, tree: Tree, convert: Callable[[Node], Tree] | None
    ) -> tuple[Tree, Joined | None]:
        """Return the tree, converted if it must be, and its join. An equal form needs no join."""
        if same_form(node, tree.node):
            return tree, None
        if convert and (_is_typed(node) or _is_typed(tree.node)):
            # A join that succeeds without `evolve` has the same result with it.
            with suppress(TypesDiffer):
                return tree, join(node, tree.node, evolve=False)
            return self._join(node, convert(node), None)
        evolve = self.evolve or self._lacks_only_added(node, tree.node)
        return tree, join(node, tree.node, evolve=evolve)

    def _lacks_only_added(self, node: Node, rows: Node) -> bool:
        """Whether some rows lack columns of `added`, and fit the rest of the form `node`."""
        if not self.added or not (lacking := self.added - _paths(rows)):
            return False
        rest: dict[str, Any] = {}
        for path in _paths(node) - lacking:
            reduce(lambda fields, name: fields.setdefault(name, {}), path, rest)
        with suppress(TypesDiffer):
            join(node.pruned(rest), rows, evolve=False)
            return True
        return False

    def with_last(self, tree: Tree) -> Self:
        """Replace the tree of `new[-1]` by `tree`, a copy of its rows in memory or in the store."""
        return replace(self, new=(*self.new[:-1], self.new[-1]._replace(tree=tree)))

    def with_part(self, count: int, part: StoredPart) -> Self:
        """Replace `new[-count:]` by the stored part that holds those rows in the joined form."""
        return replace(self, new=(*self.new[: len(self.new) - count], MappedRows(part.own_tree)))

    def rebased(self, base: Manifest | None) -> Self:
        """Return the same new rows, joined to a later state of the dataset."""
        if base is self.base:
            return self
        if base is None or self.base is None or base.form != self.base.form:
            return self.restarted(base).with_rows([one.tree for one in self.new])
        result = replace(self, base=base, node=self.node if self.changes_form else base.node)
        if base.value_parts == self.base.value_parts:
            return result
        result = replace(result, base_parts=None)
        return result._fitted_to_all() if self.changes_form or result._may_overflow() else result

    def mappings(self, new_names: Sequence[str | None]) -> tuple[PartMapping, ...]:
        """Return the mappings for the commit.

        `new_names` has the name of the part for each of `new`, or None for rows that are left out.
        """
        rows = [(name, one) for name, one in zip(new_names, self.new, strict=True) if name]
        if self.base is not None and self.changes_form:
            names = [part.name for part in self.base.value_parts]
            rows = [*zip(names, self._base_rows(), strict=True), *rows]
        return stored_mappings(self.node, rows)

    def _base_rows(self) -> list[MappedRows]:
        if self.base is None:
            return []
        assert self.base_parts is not None
        rows = (MappedRows(part.rows_tree, part.mapping) for part in self.base_parts)
        return [one.moved(self.base.node, self.from_base) for one in rows]

    def _may_overflow(self) -> bool:
        """Whether all the rows together may have more items than an index in the form can count."""
        old = sum(entry.extent for entry in self.base.value_parts) if self.base else 0
        return may_overflow(self.node, old + self.new_extent)

    def _fitted(self, rows: Sequence[MappedRows]) -> Node:
        """Return the form with its indexes widened as far as some rows need."""
        fitting = fitted(self.node, [one.mapped() for one in rows])
        try:
            return assembly.run(fitting, ChunkReader())
        except TypeMismatchError as error:
            raise prefixed(error, f"{self.store.name}: ") from None

    def _fitted_to_all(self) -> Self:
        """Widen the form's indexes for the old and the new rows together."""
        result, base = self, self.base
        if base is not None and self.base_parts is None:
            result = replace(
                self, base_parts=stored_parts.load(self.store, 3, base.value_parts, base)
            )
        node = result._fitted([*result._base_rows(), *result.new])
        return result if same_form(node, self.node) else replace(result, node=node)


def _paths(node: Node) -> set[Path]:
    return set(columns.all_paths([node]))


def _extent(tree: Tree) -> int:
    """Return the most items that any one level of a tree has."""
    return max([tree.length, *map(_extent, tree.children)]) if tree.node.children else tree.length


def _is_typed(node: Node) -> bool:
    """Whether a form has a categorical or a logical type anywhere."""
    return any(one.is_categorical or logical.of(one) for one in walk(node))
