"""Walking and rebuilding a form (`Node`), a `Tree` or an awkward layout."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter, is_
from typing import Any, TypeVar

import awkward as ak

from awkzarr._core.layout.node import Node, Path, Route, Tree

#: A `Node`, a `Tree` or an awkward layout. The functions that only read also take awkward's forms.
Item = TypeVar("Item")

_AWKWARD = ak.contents.Content, ak.forms.Form


def children_of(item: Item) -> Sequence[Item]:
    """Return the nodes, trees or layouts directly below `item`."""
    one: Any = item
    found: Sequence[Item]
    if not isinstance(one, _AWKWARD):
        found = one.children
    elif one.is_record or one.is_union:
        found = one.contents
    else:
        found = () if one.is_numpy or one.is_unknown else (one.content,)
    return found


def child_paths(item: Any, path: Path) -> list[Path]:
    """Return the column path of each child, given the `path` of `item`. Only fields add a name."""
    if isinstance(item, _AWKWARD):
        labels = item.fields if item.is_record else [None] * len(children_of(item))
    else:
        labels = (item.node if isinstance(item, Tree) else item).labels
    return [path if label is None else (*path, label) for label in labels]


def walk(top: Item, children: Callable[[Item], Sequence[Item]] | None = None) -> Iterator[Item]:
    """Yield `top` and everything below it, parents first.

    Any object with an attribute `children` can be walked. For other objects, or to skip some
    branches, pass a function that returns an item's children.
    """
    below = children or (children_of if isinstance(top, _AWKWARD) else attrgetter("children"))
    stack = [top]
    while stack:
        yield (item := stack.pop())
        if found := below(item):
            stack += reversed(found)


def walk_paths(top: Item, path: Path = ()) -> Iterator[tuple[Item, Path, Route]]:
    """Yield what `walk` yields, each with its column path and its route from `top`.

    In `{x: var * int64}` the numbers have the path `("x",)` and the route `(0, 0)`.
    """
    below = children_of if isinstance(top, _AWKWARD) else attrgetter("children")
    stack: list[tuple[Item, Path, Route]] = [(top, path, ())]
    while stack:
        yield (place := stack.pop())
        item, path, route = place
        if children := below(item):
            routes = [(*route, i) for i in range(len(children))]
            stack += reversed([*zip(children, child_paths(item, path), routes, strict=True)])


def with_children(item: Item, children: Iterable[Item]) -> Item:
    """Return `item` with as many other children, or `item` itself if they are the same objects.

    A tree keeps its buffers, and its form follows the new children.
    """
    one: Any = item
    new: list[Any] = list(children)
    if all(map(is_, new, children_of(one))):
        return item
    if isinstance(one, Node):
        one = one.replace(children=tuple(new))
    elif isinstance(one, Tree):
        node = with_children(one.node, [child.node for child in new])
        one = Tree(node, one.length, one.buffers, new)
    else:
        one = one.copy(contents=new) if one.is_record or one.is_union else one.copy(content=new[0])
    changed: Item = one
    return changed


def map_children(item: Item, change: Callable[[Item], Item]) -> Item:
    """Return `item` with `change` applied to each child. A function recurses by passing itself."""
    return with_children(item, map(change, children_of(item)))


def rebuilt(top: Item, change: Callable[[Item], Item]) -> Item:
    """Return `top` with `change` applied at every level, children before their parent."""
    if children := children_of(top):
        top = with_children(top, [rebuilt(child, change) for child in children])
    return change(top)


def rebuilt_at(top: Item, route: Route, change: Callable[[Item], Item]) -> Item:
    """Return `top` with `change` applied only to the item at the end of `route`."""
    if not route:
        return change(top)
    children = list(children_of(top))
    children[route[0]] = rebuilt_at(children[route[0]], route[1:], change)
    return with_children(top, children)
