"""Makes coffea's collections explain a cross-reference whose global index they lack."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from awkzarr._core.errors import AwkzarrError, quoted
from awkzarr._core.layout.node import Layout
from awkzarr._core.layout.parameters import COLLECTION
from awkzarr._core.layout.traversal import walk
from awkzarr.coffea._collections import GLOBAL_INDEX


class AbsentIndex(AwkzarrError, AttributeError):
    """The error for such a cross-reference. As an AttributeError, it keeps `hasattr` working."""


def explaining(behavior: Mapping[Any, Any], events: Layout, stored: Layout) -> dict[Any, Any]:
    """Return a behavior for events whose particles may lack indexes of the `stored` collections.

    Only the classes of such particles are replaced, by subclasses that raise `AbsentIndex`.
    """
    indexes = {
        name: set(filter(GLOBAL_INDEX.fullmatch, one.fields))
        for name, one in zip(stored.fields, stored.contents, strict=True)
    }
    names = {
        one.parameter("__record__")
        for one in walk(events)
        if one.is_record and indexes.get(one.parameter(COLLECTION), set()) - set(one.fields)
    }
    keys = [key for name in names for key in (name, ("*", name)) if key in behavior]
    return {**behavior, **{key: _subclass(behavior[key]) for key in keys}}


@cache
def _subclass(base: Any) -> type:
    def get(self: Any, name: str) -> Any:
        if GLOBAL_INDEX.fullmatch(name) and name not in self.fields:
            raise AbsentIndex(
                f"cannot follow this cross-reference, as the particles lack {quoted(name)}. Keep "
                "the columns of its indexes, and its target. A reference that needs all of a "
                "collection, as `children` does, needs that stored whole, under its own name: "
                "follow it first and cut afterwards, as in events.GenPart.children[mask], and do "
                "not cut that collection with items=."
            )
        return base.__getattr__(self, name)

    return type(base.__name__, (base,), {"__getattr__": get, "__module__": __name__})
