"""The form that holds the rows of two forms, and the rules for when there is one."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from awkzarr._errors import Advice, TypeMismatchError, column_name, quoted, with_advice
from awkzarr._nodes.base import Node, Path, Tree
from awkzarr._nodes.forms import type_text
from awkzarr._nodes.indexed import Indexed
from awkzarr._nodes.leaves import Empty, Leaf, primitive_of
from awkzarr._nodes.lists import OffsetList, Regular
from awkzarr._nodes.parameters import WIDTH, of_values, spelling
from awkzarr._nodes.plan import Match, match
from awkzarr._nodes.records import Record
from awkzarr._nodes.unions import MAX_MEMBERS, Union

_NDARRAY_HINT = 'For ragged NumPy arrays, make every batch with from_ndarrays(..., shapes="any").'


def _mismatch(path: Path, old: Node, new: Node, advice: str | Advice) -> TypeMismatchError:
    if "awkzarr.ndarray" in (_record_name(old), _record_name(new)):
        advice = _NDARRAY_HINT
    reason = (
        f"{column_name(path)} has type {type_text(old)}, but the new rows have {type_text(new)}."
    )
    if isinstance(advice, Advice):
        return with_advice(TypeMismatchError, reason, advice)
    return TypeMismatchError(f"{reason} {advice}")


def _record_name(node: Node) -> Any:
    return (node.content if node.is_wrapper else node).parameters.get("__record__")


def _check_parameters(path: Path, old: Node, new: Node, a: Any, b: Any) -> None:
    a, b = spelling(a), spelling(b)
    if a != b:
        names = ", ".join(quoted(key) for key in sorted(a | b) if a.get(key) != b.get(key))
        raise _mismatch(path, old, new, f"Their parameters differ in {names}; make them the same.")


def same_form(a: Node, b: Node) -> bool:
    return a is b or (
        a.describe() == b.describe()
        and (not (a.parameters or b.parameters) or spelling(a.parameters) == spelling(b.parameters))
        and len(a.children) == len(b.children)
        and all(map(same_form, a.children, b.children))
    )


def optional(node: Node) -> Node:
    """The form for a node's values and None."""
    if isinstance(node, Union):
        return node.replace(children=tuple(map(optional, node.children)))
    if node.is_transparent:
        return optional(_unindexed(node))
    if node.is_wrapper:
        return Indexed(option=True, children=node.children, parameters=node.parameters)
    return Indexed(option=True, children=(node,))


def _unindexed(node: Node) -> Node:
    if not node.is_transparent:
        return node
    if isinstance(node.content, Empty):
        return node.content
    return node.content.replace(parameters=node.content.parameters | node.parameters)


def join(old: Node, new: Node, *, evolve: bool, path: Path = ()) -> Node:
    """The form for the rows of both. Whether their numbers fit it is for `fitted` to say."""
    if old is new or (new.kind == "unknown" and not new.is_option):
        return old
    if old.kind == "unknown" and not old.is_option:
        return new
    if not (old.is_transparent and new.is_transparent and old.kind == new.kind):
        old, new = _unindexed(old), _unindexed(new)
    if old.kind == "unknown" and isinstance(new, Union):
        return optional(new)
    if new.kind == "unknown" and isinstance(old, Union):
        return optional(old)
    if (
        isinstance(old, Union)
        or isinstance(new, Union)
        or (old.kind != new.kind and "unknown" not in (old.kind, new.kind))
    ):
        return _join_members(old, new, evolve, path)
    if old.is_wrapper or new.is_wrapper:
        return _join_wrappers(old, new, evolve, path)
    widths = [node.parameters.get(WIDTH) for node in (old, new)]
    if type(widths[0]) is type(widths[1]) is int:
        wider = {WIDTH: max(old.parameters[WIDTH], new.parameters[WIDTH])}
        old, new = (node.replace(parameters=node.parameters | wider) for node in (old, new))
    _check_parameters(path, old, new, old.parameters, new.parameters)
    if isinstance(old, Record) and isinstance(new, Record):
        return _join_records(old, new, evolve, path)
    if isinstance(old, Leaf) and isinstance(new, Leaf) and old.inner_shape == new.inner_shape:
        if (dtype := old.common_dtype(new)) is not None:
            return old.replace(primitive=primitive_of(dtype))
        if not old.inner_shape:
            raise _mismatch(path, old, new, "Convert the new rows with ak.values_astype.")
    return _join_lists(old.regular(), new.regular(), evolve, path)


def _join_lists(old: Node, new: Node, evolve: bool, path: Path) -> Node:
    if isinstance(old, Regular) and isinstance(new, Regular) and old.size != new.size:
        advice = f"Use ak.from_regular for lists whose length varies. {_NDARRAY_HINT}"
        raise _mismatch(path, old, new, advice)
    try:
        children = (join(old.content, new.content, evolve=evolve, path=path),)
    except TypeMismatchError as error:
        regular = [isinstance(node.content.regular(), Regular) for node in (old, new)]
        if regular[0] != regular[1] and _NDARRAY_HINT not in str(error):
            raise TypeMismatchError(f"{error} {_NDARRAY_HINT}") from None
        raise
    if old.describe() == new.describe():
        return old.replace(children=children)
    return OffsetList(children=children, parameters=old.parameters)


def _join_wrappers(old: Node, new: Node, evolve: bool, path: Path) -> Node:
    a, b = (node.parameters if node.is_wrapper else {} for node in (old, new))
    inner = [node.content if node.is_wrapper else node for node in (old, new)]
    if "unknown" in (old.kind, new.kind):
        a = b if old.kind == "unknown" and new.kind != "unknown" else a
    elif spelling(a) != spelling(b):
        # ak.with_parameter marks the option where there is one, and else the values.
        marks = [{"__array__": one.get("__array__")} for one in (a, b)]
        _check_parameters(path, old, new, *marks)
        _check_parameters(path, old, new, of_values(old), of_values(new))
        inner[1] = inner[1].replace(parameters=inner[0].parameters)
    children = (join(*inner, evolve=evolve, path=path),)
    if old.describe() == new.describe():
        return old.replace(children=children, parameters=a)
    return Indexed(option=old.is_option or new.is_option, children=children, parameters=a)


def _join_records(old: Record, new: Record, evolve: bool, path: Path) -> Node:
    def one_sided(name: str, node: Node, problem: str) -> Node:
        if not evolve:
            raise with_advice(
                TypeMismatchError,
                f"{column_name((*path, name))}, of type {type_text(node)}, is {problem}: "
                f"{column_name(path)} has type {type_text(old)}, but the new rows have "
                f"{type_text(new)}.",
                Advice.EVOLVE_FIELDS,
            )
        return optional(node)

    places = old.places(new)
    fields = [
        (name, one_sided(name, node, "missing"))
        if place is None
        else (name, join(node, new.children[place], evolve=evolve, path=(*path, name)))
        for (name, node), place in zip(old.fields(), places, strict=True)
    ]
    taken = set(places)
    fields += [
        (name, one_sided(name, node, "new"))
        for place, (name, node) in enumerate(new.fields())
        if place not in taken
    ]
    return old.replace(
        names=tuple(name for name, _ in fields), children=tuple(node for _, node in fields)
    )


def _join_members(old: Node, new: Node, evolve: bool, path: Path) -> Node:
    unions = [node for node in (old, new) if isinstance(node, Union)]
    _check_parameters(path, old, new, *[unions[i].parameters if unions else {} for i in (0, -1)])
    members = list(old.children if isinstance(old, Union) else [old])
    theirs = new.children if isinstance(new, Union) else (new,)
    free, left = list(range(len(members))), []
    for place, member in enumerate(theirs):
        # The member in the same place goes first, so that a union joins itself unchanged.
        tags = sorted(free, key=lambda tag: len(theirs) == 1 or tag != place)
        if found := _best_member(members, tags, member, path):
            members[found[0]] = found[1]
            free.remove(found[0])
        else:
            left.append(member)
    for member in left:
        # Only a union can take two members in one, as anything else is read one to one.
        taken = [tag for tag in range(len(members)) if tag not in free and isinstance(old, Union)]
        rivals = [
            tag
            for tag, one in enumerate(members)
            if one.kind == member.kind and _record_name(one) == _record_name(member)
        ]
        if found := _best_member(members, taken, member, path):
            members[found[0]] = found[1]
        elif len(rivals) == 1 and rivals[0] in free:
            # This is that member, changed: it evolves, or says why it cannot.
            members[rivals[0]] = join(members[rivals[0]], member, evolve=evolve, path=path)
            free.remove(rivals[0])
        elif evolve and len(members) < MAX_MEMBERS:
            members.append(member)
        else:
            advice = Advice.EVOLVE_UNION
            raise _mismatch(path, old, new, "The union is full." if evolve else advice)
    if any(member.is_option for member in members):
        members = [member if member.is_option else optional(member) for member in members]
    same = len(unions) == 2 and unions[0].index == unions[1].index
    return Union(
        index=unions[0].index if same else "i64",
        children=tuple(members),
        parameters=unions[0].parameters if unions else {},
    )


def _best_member(
    members: list[Node], tags: list[int], new: Node, path: Path
) -> tuple[int, Node] | None:
    """The member that takes some values without evolving, and best unchanged; with its new form."""
    found = []
    for tag in tags:
        if members[tag].kind == new.kind or "unknown" in (members[tag].kind, new.kind):
            with suppress(TypeMismatchError):
                found.append((tag, join(members[tag], new, evolve=False, path=path)))

    def change(one: tuple[int, Node]) -> tuple[bool, bool]:
        return members[one[0]].kind != new.kind, not same_form(one[1], members[one[0]])

    return min(found, key=change, default=None)


def fitted(node: Node, trees: Sequence[Tree]) -> Node:
    """A joined form, with indexes wide enough for the trees; an error if a value would change."""
    return _fitted(match(node, trees))


def _fitted(found: Match, *, categories: bool = False) -> Node:
    node = found.node
    for tree in found.trees:
        if not node.admits(tree.node):
            raise _mismatch(found.path, node, tree.node, "Convert the new rows to that type.")
        if isinstance(node, Leaf) and not node.holds(tree, unused_too=categories):
            raise TypeMismatchError(
                f"{column_name(found.path)} has both {type_text(tree.node)} and "
                f"{type_text(node)}, which may not hold all those integers exactly. "
                "Convert the new rows with ak.values_astype, if that loses nothing you need."
            )
    if not node.children:
        return node
    below = found.children()
    categories |= isinstance(node, Indexed) and node.is_categorical
    node = node.replace(children=tuple(_fitted(one, categories=categories) for one in below))
    return node.widened(max(sum(tree.length for tree in child.trees) for child in below))
