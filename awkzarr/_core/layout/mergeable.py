"""Which two forms awkward does not allow as members of one union."""

from awkzarr._core.layout.base import Kind, Node
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.records import Record

# Awkward ignores all other parameters here, so `GeV` and `MeV` are mergeable.
_TYPE_PARAMETERS = ("__array__", "__list__", "__record__", "__categorical__")


def mergeable(a: Node, b: Node) -> bool:
    """Whether `ak.validity_error` would ask for the two to be one member."""
    a, b = a.unwrapped, b.unwrapped
    if {a.kind, b.kind} & {Kind.UNKNOWN, Kind.UNION}:
        return True
    if not a.same_kind(b) or any(
        a.parameters.get(key) != b.parameters.get(key) for key in _TYPE_PARAMETERS
    ):
        return False
    a, b = a.regular(), b.regular()
    if isinstance(a, Leaf) and isinstance(b, Leaf):
        return a.kind is Kind.NUMBER or a.primitive == b.primitive
    if isinstance(a, Record) and isinstance(b, Record):
        # Of fields with one name, awkward finds the first.
        theirs = dict(reversed(b.fields()))
        return set(a.names) == theirs.keys() and all(
            mergeable(field, theirs[name]) for name, field in a.fields()
        )
    return mergeable(a.content, b.content)
