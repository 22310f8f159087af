"""A record that has lost fields keeps its name, unless the behavior of that name refuses it.

vector, for one, raises for a "Momentum4D" that has only `pt`.
"""

from collections.abc import Mapping
from typing import Any

import awkward as ak

from awkzarr._core.layout import plan
from awkzarr._core.layout.base import Layout, Node
from awkzarr._core.layout.records import Record

#: The number of the child to go to at each level of a form.
Route = tuple[int, ...]


def narrowed(node: Node, route: Route = ()) -> list[tuple[Route, Layout]]:
    """The named records that lack some of their stored fields, each as a layout of no rows."""
    found = [one for i, child in enumerate(node.children) for one in narrowed(child, (*route, i))]
    if isinstance(node, Record) and node.partial and "__record__" in node.parameters:
        found.append((route, plan.build(plan.empty(node))))
    return found


def accepted(
    layout: Layout, records: list[tuple[Route, Layout]], behavior: Mapping[Any, Any] | None
) -> Layout:
    """A layout without the names that are refused. `records` is `narrowed` of its form."""
    for route, sample in records:
        try:
            ak.Array(sample, behavior=behavior)
        except Exception:
            # A behavior's `__awkward_validation__` refuses by raising, with any class.
            layout = _unnamed(layout, route)
    return layout


def _unnamed(layout: Layout, route: Route) -> Layout:
    if not route:
        return layout.with_parameter("__record__", None)
    if not (layout.is_record or layout.is_union):
        return layout.copy(content=_unnamed(layout.content, route[1:]))
    contents = list(layout.contents)
    contents[route[0]] = _unnamed(contents[route[0]], route[1:])
    return layout.copy(contents=contents)
