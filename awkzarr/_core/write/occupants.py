"""What a place holds if it holds no dataset, in words for an error."""

import os
import re
from typing import NamedTuple

from awkzarr._core.errors import listed
from awkzarr._core.format import documents
from awkzarr._core.format.names import PART_NAME
from awkzarr._core.malformed import Malformed
from awkzarr._core.storage import groups
from awkzarr._core.storage.local import TEMPORARY, Folder, read_range
from awkzarr._core.storage.store import Store

_CONVERTIBLE = {b"PAR1": "a Parquet file", b"ARRO": "a Feather file", b"root": "a ROOT file"}
_GROUP_KEYS = (groups.V3, groups.V2_GROUP, groups.V2_ATTRIBUTES, groups.V2_CONSOLIDATED)
# File browsers and Jupyter leave these in any folder that somebody has looked at.
_LITTER = re.compile(
    r"\.DS_Store|\._.*|__MACOSX|(eh)?thumbs\.db|desktop\.ini|\.directory|\.ipynb_checkpoints",
    re.IGNORECASE,
)


class OtherData(NamedTuple):
    #: Such as "a Zarr v3 array".
    description: str
    #: It is a file that `awkzarr convert` reads.
    convertible: bool = False


def _is_file(store: Store, key: str = "") -> bool:
    return isinstance(store, Folder) and os.path.isfile(store.child(key).root)


def _is_harmless(name: str) -> bool:
    """Whether a name is one that an empty group, a killed write or a file browser leaves."""
    return name in _GROUP_KEYS or bool(TEMPORARY.fullmatch(name) or _LITTER.fullmatch(name))


def _is_marked_as_parts(store: Store) -> bool:
    raw = store.get(f"parts/{groups.V3}", documents.MAX_BYTES)
    try:
        return groups.PARTS_ATTRIBUTES.items() <= groups.attributes_in(raw or b"{}", 3).items()
    except Malformed:
        return False


def _is_ours(store: Store, name: str) -> bool:
    if name not in ("parts", "commits"):
        return _is_harmless(name)
    # Each of thousands of `write_part` calls asks this, so they must not all list the parts.
    if name == "parts" and _is_marked_as_parts(store):
        return True
    # What only the second listing finds can be ours too: another writer may have just put it there.
    inside = store.names(name) or [
        key.removeprefix(f"{name}/").partition("/")[0] for key in store.sizes(name)
    ]
    if not inside:
        return not _is_file(store, name)
    is_valid = PART_NAME.fullmatch if name == "parts" else str.isdecimal
    return all(is_valid(one) or _is_harmless(one) for one in inside)


def unknown_keys(store: Store) -> list[str]:
    """The names in a place that belong to somebody else."""
    return sorted(name for name in store.names() if not _is_ours(store, name))


def other_data(store: Store) -> OtherData | None:
    """What a place without a dataset holds; None if it is free for one."""
    if isinstance(store, Folder) and _is_file(store):
        kind = _CONVERTIBLE.get(read_range(store.root, 0, 4))
        return OtherData(kind or "a file", convertible=kind is not None)
    node = groups.occupant(store)
    if node and not node.is_group:
        return OtherData(f"a Zarr v{node.zarr_format} array")
    if not (names := unknown_keys(store)):
        return None
    if node:
        return OtherData(f"a Zarr v{node.zarr_format} group with {listed(names, 5)}")
    return OtherData(f"other files: {listed(names, 5)}")
