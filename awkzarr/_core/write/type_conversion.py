"""Converts new values to the type of the column that they go into, where that loses nothing.

An append converts units of time, integers to decimals, and values to and from categories. It leaves
the rest to the join, which may widen the column. An update keeps the column's type, so it also
converts numbers, decimals and lists of a fixed length, and refuses what the column cannot hold.
"""

import decimal
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import awkward as ak
import numpy as np

from awkzarr._core.errors import (
    Advice,
    TypeMismatchError,
    column_error,
    column_name,
    printable,
)
from awkzarr._core.layout import builders, categories, cell_shapes, logical, ndarrays, time_units
from awkzarr._core.layout.assembly import assemble, build, run, take
from awkzarr._core.layout.dtypes import cast
from awkzarr._core.layout.flat_column import unfolded
from awkzarr._core.layout.forms import same_form, split, type_text
from awkzarr._core.layout.indexed import Indexed, compacted, optional, positions_of
from awkzarr._core.layout.join import join
from awkzarr._core.layout.leaves import Empty, Leaf
from awkzarr._core.layout.lists import OffsetList, Regular, lists_of
from awkzarr._core.layout.node import Kind, Node, Path, Tree
from awkzarr._core.layout.parameters import (
    allowing_null,
    annotations_of,
    is_never_null,
    lowered,
    never_null,
    without_annotations,
)
from awkzarr._core.layout.records import Record, is_ndarray
from awkzarr._core.layout.traversal import walk, with_children
from awkzarr._core.ranges import Array

# A computed float may go into an exact column only if at least this many floats lie within one unit
# of the column's last digit. Coarser floats may have lost that digit.
_FLOAT_STEPS = 16
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,4})?")


class _DoesNotFit(Exception):
    """A column cannot hold a value. The message names the value, such as "a length of 3"."""


@dataclass(frozen=True)
class Conformer:
    """Converts new values for a column. The default settings are those of an append."""

    is_update: bool = False
    #: If True, a value for which the column's type would have to change is refused.
    keeps_type: bool = False
    #: The columns whose new numbers state no width, as Python's do not. A column of floats may
    #: round such numbers.
    unsized: Collection[Path] = ()
    #: The columns whose values an expression computed. These values may be rounded too.
    computed: Collection[Path] = ()
    #: The columns of the key of new rows. Floats never change the type of these, as the same key
    #: could then stand for another number.
    key: Collection[Path] = ()

    def _may_round(self, path: Path) -> bool:
        return path in self.unsized or path in self.computed

    def _check_digits(self, values: Array, scale: int, path: Path) -> None:
        """Refuse computed floats that are too coarse for a column with `scale` decimal places."""
        if path in self.computed and values.dtype.kind == "f":
            with np.errstate(all="ignore"):
                coarse = values[np.spacing(abs(values)) * _FLOAT_STEPS > np.float64(10) ** -scale]
            if len(coarse):
                raise column_error(
                    TypeMismatchError,
                    path,
                    f"the expression for {column_name(path)} gives floats such as {coarse[0]}, "
                    "which have fewer digits than the column. Compute without floats: write // "
                    "or * 0.5 for a division, and 10**9 for 1e9.",
                )

    def __call__(self, tree: Tree, form: Node, path: Path = ()) -> Tree:
        """Return a tree in memory, converted for the column that has this form and path."""
        node = tree.node
        if Kind.UNKNOWN in (node.kind, form.kind) or same_form(node, form):
            return tree
        if (cell_shape := cell_shapes.declared(form)) is not None:
            if is_ndarray(node):
                return self(split(cell_shapes.from_records(build(tree), cell_shape)), form, path)
            if not self.is_update:
                # As in an update, lists of the right lengths become the declared regular lists.
                return replace(self, is_update=True)(tree, form, path)
        if node.is_union:
            return _with_members(tree, [self(one, form, path) for one in tree.children])
        if self.is_update and _is_nan_for_none(tree, form):
            index, nothing = np.full(tree.length, -1), Tree(Empty(), 0)
            node = Indexed(option=True, children=(nothing.node,))
            return Tree(node, tree.length, [index], [nothing])
        if self.is_update and not any(member.is_option for member in form.members):
            tree = _required(tree)
            node = tree.node
        if form.is_union:
            return self._member(tree, form, path)
        if node.is_categorical and (kept := self._as_categories(tree, form, path)):
            return kept
        if node.is_categorical or (self.is_update and node.is_wrapper):
            tree = _plain(tree)
        if form.is_categorical and Kind.UNION not in (tree.node.kind, form.kind):
            return self._categorical(tree, form, path)
        if tree.node.is_union:
            return self(tree, form, path)
        if tree.node.is_wrapper:
            return with_children(tree, [self(tree.child(0), form, path)])
        column = form.unwrapped.replace(parameters=dict(logical.parameters_of(form)))
        try:
            return self._values(tree, column, path)
        except _DoesNotFit as what:
            if not (self.keeps_type or (path in self.key and _has_floats(tree.node))):
                return self._with_column_parameters(tree, column)
            reason = f"{column_name(path)} has type {type_text(column)}, which cannot hold {what}."
            raise column_error(TypeMismatchError, path, reason, Advice.EVOLVE_TYPE) from None

    def _member(self, tree: Tree, union: Node, path: Path) -> Tree:
        """Convert values for the first member of a union that can hold them with its type as is.

        A member that needs no conversion comes before the others.
        """
        alike = [member for member in union.members if member.same_kind(tree.node)]
        alike = alike or [m for m in union.members if _is_number(m) and _is_number(tree.node)]
        alike.sort(key=lambda member: not _takes(member, tree.node))
        exact = replace(self, keeps_type=self.is_update)
        for member in alike:
            with suppress(TypeMismatchError):
                if _takes(member, (found := exact(tree, member, path)).node):
                    return found
        return self(tree, alike[0], path) if alike and (self.keeps_type or not alike[1:]) else tree

    def _as_categories(self, tree: Tree, form: Node, path: Path) -> Tree | None:
        """Convert a categorical's categories for the column; None if they cannot join it."""
        if not form.is_categorical or categories.is_ordered(tree.node) != categories.is_ordered(
            form
        ):
            return None
        if self.keeps_type:
            is_alike = not categories.is_ordered(form) and same_form(
                tree.node.content, form.content
            )
            return tree if is_alike else None
        content = Conformer()(tree.child(0), form.content, path)
        found = with_children(tree, [content])
        if found is not tree and categories.is_ordered(form):
            found.node = categories.with_members(found.node, content)
        return found

    def _categorical(self, tree: Tree, form: Node, path: Path) -> Tree:
        """Encode plain values as categories, for a categorical column."""
        index, content = run(positions_of(tree.all()))
        index, used = compacted(index, spread=False)
        members = categories.members_of(form)
        conform = self if members is None else replace(self, is_update=True, keeps_type=False)
        values = conform(take(content, used), form.content, path)
        if members is None:
            if not values.node.same_kind(form):
                return tree
            codes, values = categories.encoded(values)
            parameters = without_annotations(form.parameters)
        else:
            codes, values, parameters = _ranks(values, members, path), members, form.parameters
        node = Indexed(option=tree.node.is_option, children=(values.node,), parameters=parameters)
        return Tree(node, tree.length, [np.append(codes, -1)[np.maximum(index, -1)]], [values])

    def _values(self, tree: Tree, column: Node, path: Path) -> Tree:
        """Convert values where neither they nor the column are options, categoricals or unions."""
        node = tree.node
        if decimals := logical.Decimal.of(column.parameters):
            return self._decimals(tree, decimals, path)
        if self.is_update and column.kind is Kind.NUMBER and logical.Decimal.of(node.parameters):
            tree = self._from_decimals(tree, column, path)
        elif node.kind is Kind.LIST and is_ndarray(column):
            is_last = node.regular().content.kind is not Kind.LIST
            items = column.named("data")[0].unwrapped.content if is_last else column
            lists = node.regular_tree(tree)
            return with_children(lists, [self(lists.child(0), items, path)])
        elif is_ndarray(node) and column.kind is Kind.LIST and not ndarrays.axes_of(column):
            # The column's nested lists can hold ndarrays of any shape, once those are unfolded.
            return self(split(unfolded(ak.Array(build(tree))).layout), column, path)
        elif not (node.same_kind(column) or {node.kind, column.kind} == set(time_units.KINDS)):
            if self.keeps_type and node.kind is Kind.STRING and tree.length:
                raise _text_for_other_values(column, path)
            if is_ndarray(node) and column.kind is Kind.LIST:
                raise _DoesNotFit("arrays of these shapes")
            return tree
        elif isinstance(node, Record) and isinstance(column, Record):
            forms = (Empty() if i is None else column.children[i] for i in node.places(column))
            # The numbers of an ndarray belong to the column that the array is in.
            paths = [path if is_ndarray(node) else (*path, name) for name in node.names]
            tree = with_children(tree, list(map(self, tree.children, forms, paths)))
        elif isinstance(node, Leaf) and _has_shape(column, node.inner_shape):
            tree = self._leaf(tree, node, column, path)
        elif node.kind is Kind.LIST:
            tree = self._lists(tree, column.regular(), path)
        elif isinstance(column, Regular):
            tree = self._with_fixed_length(tree, column)
        return self._with_column_parameters(tree, column)

    def _with_fixed_length(self, tree: Tree, column: Regular) -> Tree:
        """Give lists or strings the fixed length of their column, if they all have that length."""
        own = tree.node.regular()
        is_wanted = self.is_update or logical.of(column)
        if not is_wanted or (isinstance(own, Regular) and own.size == column.size):
            return tree
        offsets, (content, items, _) = run(lists_of(tree.all()))
        # A regular size must match even if there are no lists, as in the shape (0, 5).
        lengths = np.array([own.size]) if isinstance(own, Regular) else np.diff(offsets)
        if len(odd := np.setdiff1d(lengths, column.size)):
            if self.keeps_type:
                raise _DoesNotFit(f"a length of {odd[0]}")
            return tree
        content = take(content, items)
        node = Regular(size=column.size, children=(content.node,), parameters=own.parameters)
        return Tree(node, tree.length, (), [content])

    def _lists(self, tree: Tree, column: Node, path: Path) -> Tree:
        tree = self._with_fixed_length(tree, column) if isinstance(column, Regular) else tree
        lists = tree.node.regular_tree(tree)
        content = self(lists.child(0), column.content, path)
        return tree if content is lists.child(0) else with_children(lists, [content])

    def _leaf(self, tree: Tree, node: Leaf, column: Node, path: Path) -> Tree:
        assert isinstance(column, Leaf)
        values, parameters = np.asarray(tree.buffers[0]), node.parameters
        if node.dtype.kind in "mM" and column.dtype.kind in "mM":
            result = (
                values if node.dtype == column.dtype else time_units.converted(values, column.dtype)
            )
            if result is None:
                if node.dtype.kind != column.dtype.kind:
                    return tree
                raise _DoesNotFit(f"all of these values of {node.dtype}")
            parameters = self._time_parameters(result, parameters, column)
        elif self.is_update and node.dtype.kind in "iufc" and column.dtype.kind in "iufc":
            if column.dtype.kind in "iu" and self.keeps_type:
                self._check_digits(values, 0, path)
            elif column.dtype.kind in "iu" and node.dtype.kind == "f" and path in self.computed:
                return tree
            result = self._cast(values, column, path)
        else:
            return tree
        node = node.replace(primitive=column.primitive, parameters=parameters)
        return Tree(node, tree.length, [result])

    def _cast(self, values: Array, column: Leaf, path: Path) -> Array:
        with suppress(ValueError):
            return cast(values, column.dtype, rounding=False)
        may_round = column.dtype.kind in "fc" and self._may_round(path)
        try:
            return cast(values, column.dtype, rounding=may_round)
        except ValueError as error:
            what = str(error).removesuffix(f" does not fit {column.dtype}")
            if what == "nan":
                what += ". For a missing value, pass None, or in pandas use the dtype Int64"
            elif column.dtype.kind in "fc" and not may_round:
                what += f" exactly. To have it rounded, convert the new values to {column.dtype}"
            raise _DoesNotFit(what) from None

    def _time_parameters(self, values: Array, own: dict[str, Any], column: Node) -> dict[str, Any]:
        """Return the parameters for new times, whose own parameters are `own`.

        NaT is in no zone and on no day, so values that are all NaT take the column's logical type.
        """
        missing = np.isnat(values)
        if missing.all():
            own = without_annotations(own) | allowing_null(annotations_of(column.parameters))
        elif logical.Date64.of(column.parameters) and not logical.all_of(own):
            if time_units.converted(values, np.dtype("M8[D]")) is None:
                raise _DoesNotFit("a time of day, as it has dates")
            own = own | logical.Date64().parameters()
        if self.is_update and is_never_null(column.parameters) and not missing.any():
            own = never_null(own)
        return own

    def _numbers(self, tree: Tree, path: Path) -> list[decimal.Decimal] | None:
        """Return a tree's values as Python's decimals, or None if they may not become decimals."""
        node = tree.node
        kinds = "iuf" if self.is_update else "iu"
        if isinstance(node, Leaf) and node.kind is Kind.NUMBER and node.dtype.kind in kinds:
            numbers = np.asarray(tree.buffers[0])
            # Python's float 0.1 means the digits that were typed, not its binary value.
            spelled = numbers.astype(str) if self._may_round(path) else numbers
            return list(map(decimal.Decimal, spelled.tolist()))
        if not (self.is_update and node.kind is Kind.STRING):
            return None
        texts = build(tree).to_list()
        return list(map(decimal.Decimal, texts)) if all(map(_NUMBER.fullmatch, texts)) else None

    def _decimals(self, tree: Tree, kind: logical.Decimal, path: Path) -> Tree:
        if logical.Decimal.of(tree.node.parameters) == kind:
            return tree
        if (numbers := self._numbers(tree, path)) is None:
            if self.is_update and tree.node.kind is Kind.STRING:
                parameters = tree.node.parameters | kind.parameters()
                raise _text_for_other_values(tree.node.replace(parameters=parameters), path)
            return tree
        if isinstance(tree.node, Leaf):
            self._check_digits(np.asarray(tree.buffers[0]), kind.scale, path)
        texts = list(map(kind.text_of, numbers))
        if None in texts:
            odd = numbers[texts.index(None)]
            if self.keeps_type or not all(number.is_finite() for number in numbers):
                raise _DoesNotFit(f"{odd!s:.80}")
            try:
                kind = logical.Decimal.holding(numbers)
            except logical.Incompatible:
                raise _DoesNotFit(f"{odd!s:.80}") from None
            texts = list(map(kind.text_of, numbers))
        spelled = [text for text in texts if text is not None]
        return split(builders.strings(spelled, text=True, parameters=kind.parameters()))

    def _from_decimals(self, tree: Tree, column: Node, path: Path) -> Tree:
        assert isinstance(column, Leaf)
        if (numbers := self._numbers(tree, path)) is None:
            return tree
        values = self._cast(np.array(numbers, object), column, path)
        return Tree(Leaf(primitive=column.primitive), tree.length, [values])

    def _with_column_parameters(self, tree: Tree, column: Node) -> Tree:
        """In an update, give values their column's parameters, such as its record name."""
        node = tree.node
        if not (self.is_update and node.same_kind(column)):
            return tree
        parameters = without_annotations(column.parameters) | node.parameters
        for kind in logical.all_of(column.parameters):
            if not kind.of(node.parameters) and (given := kind.for_plain_values()):
                parameters |= given.parameters()
        if self.keeps_type and not logical.Quantity.of(column.parameters):
            parameters = {k: v for k, v in parameters.items() if k not in logical.Quantity.keys}
        node, buffers = node.replace(parameters=parameters), tree.buffers
        if isinstance(node, OffsetList) and isinstance(column, OffsetList):
            # Arrow tells a list from a large list by the width of its offsets.
            node = node.replace(index=column.index).widened(tree.child(0).length)
            buffers = [np.asarray(buffers[0]).astype(node.dtypes()[0], copy=False)]
        return Tree(node, tree.length, buffers, tree.children)


def _has_floats(node: Node) -> bool:
    return isinstance(node, Leaf) and node.dtype.kind == "f" and not node.inner_shape


def _is_nan_for_none(tree: Tree, form: Node) -> bool:
    """Whether values are all NaN, as pandas has missing ones, and the column has no numbers."""
    values = tree.node.content if tree.node.is_option else tree.node
    if not (_has_floats(values) and tree.length) or form.kind is Kind.UNION:
        return False
    if _is_number(form.unwrapped):
        return False
    shown = _plain(tree).child(0) if tree.node.is_option else tree
    return bool(np.isnan(np.asarray(shown.buffers[0])).all())


def _is_number(node: Node) -> bool:
    return node.kind is Kind.NUMBER or isinstance(logical.of(node), logical.Decimal)


def _has_shape(column: Node, inner_shape: tuple[int, ...]) -> bool:
    return isinstance(column, Leaf) and column.inner_shape == inner_shape


def _takes(member: Node, node: Node) -> bool:
    """Whether a member of a union can hold values of the form `node` with no change of its type."""
    with suppress(TypeMismatchError):
        return _value_types(join(member, node, evolve=False).node) == _value_types(member)
    return False


def _value_types(node: Node) -> list[object]:
    """Return the dtype and the decimal type of each leaf, which an update must not change."""
    typed = (one for one in walk(node) if not one.is_wrapper)
    return [
        (one.primitive if isinstance(one, Leaf) else None, logical.Decimal.of(one.parameters))
        for one in typed
        if not one.children or one.kind is Kind.STRING
    ]


def _with_members(union: Tree, members: list[Tree]) -> Tree:
    """Return a union with new members. If one is optional all become so, as Awkward requires."""
    if len({member.node.is_option for member in members}) > 1:
        members = [run(assemble(optional(member.node), [member.all()])) for member in members]
    return with_children(union, members)


def _required(tree: Tree) -> Tree:
    """Drop a tree's option if no value is None, so that the column need not become optional."""
    node = tree.node
    if not node.is_option or (index := run(positions_of(tree.all()))[0]).min(initial=0) < 0:
        return tree
    node = Indexed(option=False, children=node.children, parameters=node.parameters)
    tree = Tree(node, tree.length, [index.astype(np.int64)], tree.children)
    return tree if node.is_categorical else _plain(tree)


def _plain(tree: Tree) -> Tree:
    """Return the values of an option or a categorical, with no categories and no masked values."""
    node = tree.node
    index, content = run(positions_of(tree.all()))
    index, used = compacted(index, spread=True)
    values, parameters = take(content, used), lowered(node)[1].parameters
    values = Tree(
        values.node.replace(parameters=parameters), used.count, values.buffers, values.children
    )
    if not node.is_option:
        return values
    if values.node.is_union:
        raise TypeMismatchError("optional categories of several types go only into such categories")
    return Tree(Indexed(option=True, children=(values.node,)), tree.length, [index], [values])


def _ranks(values: Tree, members: Tree, path: Path) -> Array:
    """Return each value's place among ordered categories. A value that is not one is refused."""
    odd = 0
    if _takes(members.node, values.node) and values.node.same_kind(members.node):
        common = join(members.node, values.node, evolve=False).node
        ranks = categories.numbered(common, [members, values])[1][1]
        if not len(strangers := np.flatnonzero(ranks >= members.length)):
            return ranks
        odd = strangers[0]
    elif not values.length:
        return np.empty(0, np.int64)
    value = printable(f"{build(values)[odd : odd + 1].to_list()[0]!r:.80}")
    raise column_error(
        TypeMismatchError,
        path,
        f"{column_name(path)} has the order {categories.listed(members)}, in which {value} has no "
        "place. To add it, pass an ordered categorical with all the categories; an update also "
        "needs evolve=True.",
    )


def _text_for_other_values(column: Node, path: Path) -> TypeMismatchError:
    reason = f"{column_name(path)} has type {type_text(column)}, but the new rows have text."
    if column.kind is Kind.LIST:
        return column_error(TypeMismatchError, path, f"{reason} Give each row a list.")
    advice = Advice.GIVE_TIMES if column.kind is Kind.DATETIME else Advice.USE_EXPR
    return column_error(TypeMismatchError, path, reason, advice)
