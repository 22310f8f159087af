"""Joining two forms: finding the form that holds the rows of both, or refusing them."""

import difflib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations, product
from typing import Any, NamedTuple

from awkzarr._core.errors import (
    Advice,
    TypeMismatchError,
    column_error,
    column_name,
    quoted,
)
from awkzarr._core.layout import categories, logical, ndarrays
from awkzarr._core.layout.forms import same_form, type_text
from awkzarr._core.layout.indexed import Indexed, optional, unindexed
from awkzarr._core.layout.leaves import Leaf, primitive_of
from awkzarr._core.layout.lists import OffsetList, Regular
from awkzarr._core.layout.node import PLAIN, FormMapping, Kind, Node, Path, comparable
from awkzarr._core.layout.parameters import WIDTH, joined_annotations, lowered, without_annotations
from awkzarr._core.layout.records import Record, is_ndarray
from awkzarr._core.layout.union_mapping import compose, of_children, of_members
from awkzarr._core.layout.unions import MAX_MEMBERS, Union, mergeable

_NDARRAY_HINT = 'For ragged NumPy arrays, make the new rows with from_ndarrays(..., shapes="any").'


class Joined(NamedTuple):
    """A form for the rows of two others, and the mapping to it from each of them."""

    node: Node
    old: FormMapping = PLAIN
    new: FormMapping = PLAIN


class TypesDiffer(TypeMismatchError):
    """The error for two forms that do not join."""

    #: Whether the message already says how to write NumPy arrays of differing shapes.
    has_ndarray_hint = False


class MeaningsDiffer(TypesDiffer):
    """The error for two forms whose logical types do not join, such as metres and seconds."""


def mismatch(path: Path, old: Node, new: Node, advice: str | Advice) -> TypesDiffer:
    """Return the error for a column whose old and new forms do not join."""
    reason = f"{column_name(path)} has type {type_text(old)}, "
    reason += f"but the new rows have {type_text(new)}."
    if isinstance(advice, Advice):
        return column_error(TypesDiffer, path, reason, advice)
    return column_error(TypesDiffer, path, f"{reason} {advice}")


def _with_ndarray_hint(error: TypesDiffer) -> TypesDiffer:
    if error.has_ndarray_hint:
        return error
    hinted = column_error(
        TypesDiffer, error.column, f"{error.reason} {_NDARRAY_HINT}", error.advice
    )
    hinted.has_ndarray_hint = True
    return hinted


def _record_name(node: Node) -> object:
    return node.unwrapped.parameters.get("__record__")


def meanings_differ(path: Path, why: logical.Incompatible) -> MeaningsDiffer:
    reason = f"the old and new values of {column_name(path)} do not go together. {why}"
    return column_error(MeaningsDiffer, path, reason)


def _joined_parameters(
    path: Path, old: Node, new: Node, ours: Mapping[str, Any], theirs: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the join of the parameters `ours` and `theirs`, or raise if they conflict."""
    if not (ours or theirs):
        return {}
    a, b = comparable(without_annotations(ours)), comparable(without_annotations(theirs))
    if a != b:
        names = ", ".join(quoted(key) for key in sorted(a | b) if a.get(key) != b.get(key))
        raise mismatch(path, old, new, f"Their parameters differ in {names}; make them the same.")
    try:
        return joined_annotations(ours, theirs)
    except logical.Incompatible as why:
        raise meanings_differ(path, why) from None


def join(old: Node, new: Node, *, evolve: bool, path: Path = ()) -> Joined:
    """Return the form for the rows of `old` and `new` together, or raise `TypesDiffer`.

    `evolve` allows new and missing fields, and new members of unions. Only the forms are compared,
    and `common_form.fitted` checks that the values fit the result.
    """
    if old is new or new.has_no_rows:
        return Joined(old)
    if old.has_no_rows:
        return Joined(new)
    if not (old.is_transparent and new.is_transparent and old.same_kind(new)):
        old, new = unindexed(old), unindexed(new)
    kinds = {old.kind, new.kind}
    if old.is_union or new.is_union:
        if Kind.UNKNOWN in kinds:
            return Joined(optional(old if old.is_union else new))
        return _Members(old, new, evolve, path).join()
    # A categorical whose categories are a union can take the categories of any categorical.
    shares_categories = old.is_categorical and new.is_categorical and Kind.UNION in kinds
    needs_records = _need_ndarray_records(old, new)
    if not (old.same_kind(new) or Kind.UNKNOWN in kinds or shares_categories or needs_records):
        return _Members(old, new, evolve, path).join()
    if old.is_wrapper or new.is_wrapper:
        return _join_wrappers(old, new, evolve, path)
    if needs_records:
        return _join_ndarrays(old, new, evolve, path)
    widths = [node.parameters.get(WIDTH) for node in (old, new)]
    if type(widths[0]) is type(widths[1]) is int:
        wider = {WIDTH: max(old.parameters[WIDTH], new.parameters[WIDTH])}
        old, new = (node.replace(parameters=node.parameters | wider) for node in (old, new))
    if old.parameters or new.parameters:
        parameters = _joined_parameters(path, old, new, old.parameters, new.parameters)
        old = old.replace(parameters=parameters)
    if isinstance(old, Record) and isinstance(new, Record):
        return _join_records(old, new, evolve, path)
    if isinstance(old, Leaf) and isinstance(new, Leaf) and old.inner_shape == new.inner_shape:
        if (dtype := old.common_dtype(new)) is not None:
            same = dtype == old.dtype
            return Joined(old if same else old.replace(primitive=primitive_of(dtype)))
        if not old.inner_shape:
            raise mismatch(path, old, new, "Convert the new rows with ak.values_astype.")
    return _join_lists(old.regular(), new.regular(), evolve, path)


def _around(node: Node, content: Joined) -> Joined:
    """Return the join for `node`, a list or a categorical, given the join of its content."""
    return Joined(node, of_children({0: content.old}), of_children({0: content.new}))


def _plain_axes(node: Node) -> ndarrays.Axes | None:
    """Return the lists' axes, or None if they cannot become ndarray records, as polygons cannot."""
    if (axes := ndarrays.axes_of(node)) is None:
        return None
    first, *inner = (one.parameters for one in axes.lists)
    is_plain = "__list__" not in first and not any(map(without_annotations, inner))
    meanings = [kind for one in (first, *inner) for kind in logical.all_of(one)]
    # A unit is allowed on the outer lists, as it can move to the ndarray records.
    kept = [kind for kind in logical.all_of(first) if isinstance(kind, logical.Quantity)]
    return axes if is_plain and meanings == kept else None


def _need_ndarray_records(old: Node, new: Node) -> bool:
    """Whether two forms hold ndarrays, some as lists, and only "awkzarr.ndarray" records hold both.

    `var * float64` beside `var * 3 * float64` does not count. Far more of such lists are ordinary
    data than ndarrays, so a mistake in the new rows would turn their column into records.
    """
    old, new = old.unwrapped, new.unwrapped
    if Kind.LIST not in (old.kind, new.kind):
        return False
    lists = [axes for node in (old, new) if (axes := _plain_axes(node))]
    items = [axes.items for axes in lists]
    if len(lists) == 2:
        a, b = lists
        are_dense = all(isinstance(axes.lists[0], Regular) for axes in lists)
        if are_dense or not (a.inner and b.inner) or a.inner == b.inner:
            return False
    else:
        items += [node.named(ndarrays.DATA)[0].content for node in (old, new) if is_ndarray(node)]
    return len(items) == 2 and (
        items[0].same_kind(items[1]) or any(one.kind in (Kind.UNKNOWN, Kind.UNION) for one in items)
    )


def _as_ndarray_records(node: Node) -> Node:
    if (axes := ndarrays.axes_of(node)) is None:
        return node
    fields = tuple(OffsetList(children=(items,)) for items in (ndarrays.LENGTHS, axes.items))
    parameters = node.parameters | {"__record__": ndarrays.NAME}
    return Record(names=ndarrays.FIELDS, children=fields, parameters=parameters)


def _join_ndarrays(old: Node, new: Node, evolve: bool, path: Path) -> Joined:
    ours, theirs = _as_ndarray_records(old), _as_ndarray_records(new)
    node, from_ours, from_theirs = join(ours, theirs, evolve=evolve, path=path)
    return Joined(
        node, compose(old, PLAIN, ours, from_ours), compose(new, PLAIN, theirs, from_theirs)
    )


def _join_lists(old: Node, new: Node, evolve: bool, path: Path) -> Joined:
    if isinstance(old, Regular) and isinstance(new, Regular) and old.size != new.size:
        advice = "Use ak.from_regular for lists whose length varies."
        raise _with_ndarray_hint(mismatch(path, old, new, advice))
    if isinstance(old, Regular) != isinstance(new, Regular) and logical.Extension.of(
        old.parameters
    ):
        raise mismatch(path, old, new, "Give the new rows the column's type in Arrow.")
    try:
        content = join(old.content, new.content, evolve=evolve, path=path)
    except TypesDiffer as error:
        # Add a hint for ndarrays of different ranks, such as `var * 3 * int64` and `var * int64`.
        regular = [isinstance(node.content.regular(), Regular) for node in (old, new)]
        if regular[0] != regular[1]:
            raise _with_ndarray_hint(error) from None
        raise
    if old.describe() == new.describe():
        return _around(old.replace(children=(content.node,)), content)
    return _around(OffsetList(children=(content.node,), parameters=old.parameters), content)


def _join_wrappers(old: Node, new: Node, evolve: bool, path: Path) -> Joined:
    a, b = (categories.stripped(node.parameters) if node.is_wrapper else {} for node in (old, new))
    inner, moved = (old.unwrapped, new.unwrapped), set[str]()
    if Kind.UNKNOWN in (old.kind, new.kind):
        a = b if old.kind is Kind.UNKNOWN and new.kind is not Kind.UNKNOWN else a
    elif comparable(a) != comparable(b):
        (own, ours), (other, theirs) = lowered(old), lowered(new)
        inner, moved = (ours, theirs), a.keys() - own.keys()
        a = categories.stripped(_joined_parameters(path, old, new, own, other))
    content = join(*inner, evolve=evolve, path=path)
    if moved:
        # `lowered` moved these parameters to the content. Put them back where `old` had them.
        found = content.node.parameters
        a = a | {key: value for key, value in found.items() if key in moved}
        below = {key: value for key, value in found.items() if key not in moved}
        content = content._replace(node=content.node.replace(parameters=below))
    same = old.describe() == new.describe()
    node = old if same else Indexed(option=old.is_option or new.is_option)
    node = node.replace(children=(content.node,), parameters=a)
    if not node.is_categorical:
        return content._replace(node=node)
    try:
        node = categories.joined(node, old, new)
    except logical.Incompatible as why:
        raise meanings_differ(path, why) from None
    return _around(node, content)


def _join_records(old: Record, new: Record, evolve: bool, path: Path) -> Joined:
    def one_sided(name: str, node: Node, problem: str) -> Node:
        if not evolve:
            reason = (
                f"{column_name((*path, name))}, of type {type_text(node)}, is {problem}: "
                f"{column_name(path)} has type {type_text(old)}, but the new rows have "
                f"{type_text(new)}."
            )
            if problem == "new" and (near := difflib.get_close_matches(name[:200], old.names, 1)):
                reason += f" Did you mean {column_name((*path, near[0]))}?"
            raise column_error(TypesDiffer, (*path, name), reason, Advice.EVOLVE_FIELDS)
        return optional(node)

    fields, ours, theirs = [], {}, {}
    for i, ((name, node), place) in enumerate(zip(old.fields(), old.places(new), strict=True)):
        if place is None:
            fields.append((name, node if new.sparse else one_sided(name, node, "missing")))
        else:
            joined = join(node, new.children[place], evolve=evolve, path=(*path, name))
            fields.append((name, joined.node))
            ours[i], theirs[place] = joined.old, joined.new
    fields += [
        (name, one_sided(name, node, "new"))
        for place, (name, node) in enumerate(new.fields())
        if place not in theirs
    ]
    record = old.replace(
        names=tuple(name for name, _ in fields), children=tuple(node for _, node in fields)
    )
    return Joined(record, of_children(ours), of_children(theirs))


@dataclass
class _Member:
    """A member of the joined union, and the members of the two forms that go into it."""

    node: Node
    #: One dict for the old form and one for the new. Each has the numbers of that form's members
    #: that go into this member, with their mappings to `node`.
    sources: tuple[dict[int, FormMapping], dict[int, FormMapping]] = field(
        default_factory=lambda: ({}, {})
    )


class _Members:
    """Joins two forms member by member. A form that is no union counts as a single member."""

    def __init__(self, old: Node, new: Node, evolve: bool, path: Path) -> None:
        self._old, self._new, self._evolve, self._path = old, new, evolve, path
        self._members = [_Member(node, ({i: PLAIN}, {})) for i, node in enumerate(old.members)]

    def join(self) -> Joined:
        old, new = self._old, self._new
        if old.is_union and new.is_union:
            _joined_parameters(self._path, old, new, old.parameters, new.parameters)
        incoming = [_Member(node, ({}, {i: PLAIN})) for i, node in enumerate(new.members)]
        # First give each new member an old member of its own, if one fits. The old member with the
        # same number is tried first, so that joining a union to itself changes nothing.
        left = []
        for place, member in enumerate(incoming):
            own = self._members[place : place + 1] if new.is_union else []
            unused = [one for one in (*own, *self._members) if not one.sources[1]]
            if not self._add_to_best(unused, member):
                left.append(member)
        for member in left:
            self._add_leftover(member)
        self._merge_mergeable()
        return Joined(self._form(), self._mapping(0), self._mapping(1))

    def _absorb(self, member: _Member, other: _Member, joined: Joined) -> None:
        """Merge `other` into `member`, given the join of their forms."""
        for side, form in enumerate((self._old, self._new)):
            member.sources[side].update(
                {
                    i: compose(form.members[i], mapping, one.node, onward)
                    for one, onward in ((member, joined.old), (other, joined.new))
                    for i, mapping in one.sources[side].items()
                }
            )
        member.node = joined.node

    def _add_to_best(self, candidates: Iterable[_Member], new: _Member) -> bool:
        """Merge `new` into a candidate that takes it without `evolve`. Return whether any did.

        A candidate of the same kind is preferred, and then one whose form does not change.
        """
        found = []
        for one in candidates:
            is_alike = one.node.same_kind(new.node) or _need_ndarray_records(one.node, new.node)
            if is_alike or Kind.UNKNOWN in (one.node.kind, new.node.kind):
                with suppress(TypesDiffer):
                    joined = join(one.node, new.node, evolve=False, path=self._path)
                    change = (
                        one.node.kind is not new.node.kind,
                        not same_form(joined.node, one.node),
                    )
                    found.append((change, one, joined))
        if found:
            _, best, joined = min(found, key=lambda candidate: candidate[0])
            self._absorb(best, new, joined)
        return bool(found)

    def _add_leftover(self, new: _Member) -> None:
        """Place a new member that fits no unused member of the old form, or raise."""
        if self._add_to_best([one for one in self._members if one.sources[1]], new):
            return
        similar = [
            one
            for one in self._members
            if one.node.same_kind(new.node) and _record_name(one.node) == _record_name(new.node)
        ]
        if len(similar) == 1 and not similar[0].sources[1]:
            # Treat the new member as the old one, changed: a record with one more field, say.
            joined = join(similar[0].node, new.node, evolve=self._evolve, path=self._path)
            self._absorb(similar[0], new, joined)
        elif self._evolve and len(self._members) < MAX_MEMBERS:
            self._members.append(new)
        else:
            advice = "The union is full." if self._evolve else Advice.EVOLVE_UNION
            raise mismatch(self._path, self._old, self._new, advice)

    def _came_mergeable(self, a: _Member, b: _Member) -> bool:
        """Whether `a` and `b` were mergeable already as two members of the old or new form."""
        return any(
            mergeable(form.members[i], form.members[j])
            for side, form in enumerate((self._old, self._new))
            for i, j in product(a.sources[side], b.sources[side])
        )

    def _merge_mergeable(self) -> None:
        """Make one member of any two that awkward would not accept side by side.

        For example, `var * int64` and `var * string` can be two members, but once one of them
        has grown into `var * union[int64, string]` they must be one.
        """
        while pair := next(
            (
                (a, b)
                for a, b in combinations(self._members, 2)
                if mergeable(a.node, b.node) and not self._came_mergeable(a, b)
            ),
            None,
        ):
            a, b = pair
            kinds = {a.node.kind, b.node.kind} - {Kind.UNKNOWN}
            if len(kinds) > 1 and not (a.node.is_categorical and b.node.is_categorical):
                # Kinds differ here only for a categorical of a union, which awkward calls mergeable
                # with any member.
                raise mismatch(self._path, a.node, b.node, "Make both categorical, or neither.")
            joined = join(a.node, b.node, evolve=self._evolve, path=self._path)
            self._absorb(a, b, joined)
            self._members = [one for one in self._members if one is not b]

    def _form(self) -> Node:
        members = [member.node for member in self._members]
        unions = [node for node in (self._old, self._new) if isinstance(node, Union)]
        parameters = unions[0].parameters if unions else {}
        if len(members) == 1:
            return members[0].replace(parameters=parameters | members[0].parameters)
        if any(member.is_option for member in members):
            members = [member if member.is_option else optional(member) for member in members]
        same = len(unions) == 2 and unions[0].index == unions[1].index
        index = unions[0].index if same else "i64"
        return Union(index=index, children=tuple(members), parameters=parameters)

    def _mapping(self, side: int) -> FormMapping:
        """Return the mapping to the joined form from the old form (side 0) or the new (1)."""
        chosen = {
            i: (tag, mapping)
            for tag, member in enumerate(self._members)
            for i, mapping in member.sources[side].items()
        }
        return of_members((self._old, self._new)[side], [chosen[i] for i in sorted(chosen)])
