"""Parameters that describe values, and are no part of their Awkward type.

Most belong to the classes in `logical/`. The rest never block a join: a description, what NumPy's
dtype said, the metadata of an Arrow field, and Arrow's promise that a column of times has no null.
"""

from typing import Any

from awkzarr._core.layout import logical
from awkzarr._core.layout.base import Node
from awkzarr._core.layout.logical.base import ARROW, METADATA, Parameters, arrow_words
from awkzarr._core.layout.logical.extensions import EXTENSION_METADATA, EXTENSION_NAME
from awkzarr._core.layout.logical.order import MEMBERS
from awkzarr._core.layout.parameters import WIDTH, comparable

DOC = "__doc__"
#: Among the words of `ARROW`, on times.
NOT_NULL = "not null"

#: What NumPy's dtype said beyond the Awkward type. `_numpy/dtypes.py` makes and reads these.
OF_DTYPE = frozenset({"awkzarr.byteorder", WIDTH, "awkzarr.stringdtype", "awkzarr.struct"})
_ALL = logical.KEYS | OF_DTYPE | {DOC}

# anndata marks a slice of an array with these, to find the object in memory that it belongs to.
_VIEW_ARGUMENTS, _VIEW_CLASS = "_view_args", "AwkwardArrayView"


def without_view_state(parameters: Parameters) -> dict[str, Any]:
    found = {key: value for key, value in parameters.items() if key != _VIEW_ARGUMENTS}
    if found.get("__list__") == _VIEW_CLASS:
        del found["__list__"]
    return found


def has_view_state(parameters: Parameters) -> bool:
    return _VIEW_ARGUMENTS in parameters


def without(parameters: Parameters) -> dict[str, Any]:
    """The parameters that are part of a type. Release 1.0 stored anndata's view state too."""
    return {key: value for key, value in without_view_state(parameters).items() if key not in _ALL}


def only(parameters: Parameters) -> dict[str, Any]:
    return {key: value for key, value in parameters.items() if key in _ALL}


def stripped(node: Node) -> Node:
    """A form with no hint at any level."""
    return node.replace(
        parameters=without(node.parameters), children=tuple(map(stripped, node.children))
    )


def lowered(node: Node) -> tuple[dict[str, Any], Node]:
    """The parameters that belong on a node's wrapper, and its content with all the others.

    `ak.with_parameter` marks the option where there is one, and else the values.
    """
    if not node.is_wrapper:
        return {}, node
    own = ("__array__", ARROW, MEMBERS) if node.is_categorical else ()
    moved = {key: value for key, value in node.parameters.items() if key not in own}
    kept = {key: value for key, value in node.parameters.items() if key in own}
    return kept, node.content.replace(parameters=node.content.parameters | moved)


def is_never_null(parameters: Parameters) -> bool:
    return NOT_NULL in arrow_words(parameters)


def never_null(parameters: Parameters) -> dict[str, Any]:
    words = f"{arrow_words(allowing_null(parameters))} {NOT_NULL}"
    return {**parameters, ARROW: words.strip()}


def allowing_null(parameters: Parameters) -> dict[str, Any]:
    """For times with a NaT, which is null in Arrow."""
    words = arrow_words(parameters).replace(NOT_NULL, "").strip()
    return {k: v for k, v in parameters.items() if k != ARROW} | ({ARROW: words} if words else {})


def _field_notes(parameters: Parameters) -> dict[Any, Any]:
    """The metadata of an Arrow field, less that of its extension type."""
    found = parameters.get(METADATA)
    pairs = found.items() if isinstance(found, dict) else ()
    return {k: v for k, v in pairs if k not in (EXTENSION_NAME, EXTENSION_METADATA)}


def joined(old: Parameters, new: Parameters) -> dict[str, Any]:
    """The old parameters, changed to be true of the new values too; or `logical.Incompatible`."""
    if comparable(only(old)) == comparable(only(new)):
        return dict(old)
    found = logical.joined(old, new)
    if is_never_null(old) and is_never_null(new):
        found = never_null(found)
    notes = _field_notes(old)
    if notes and (METADATA not in new or comparable(notes) == comparable(_field_notes(new))):
        found[METADATA] = found.get(METADATA, {}) | notes
    return {k: v for k, v in old.items() if k not in logical.KEYS} | found
