"""Opens the ragged data that other tools have put in Zarr stores, and lists their hierarchies."""

import posixpath
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from awkzarr._adapters import anndata, hyperspy, zarr_vlen
from awkzarr._adapters.zarr_arrays import (
    MAX_DOCUMENT_BYTES,
    Json,
    Metadata,
    load_metadata,
    parse_document,
)
from awkzarr._core.errors import AwkzarrError
from awkzarr._core.layout.row_source import RandomAccess
from awkzarr._core.storage.store import Store

# The search for readable data only serves an error message, so it stops early in a large hierarchy.
_MAX_PATHS = 1000
_MAX_GROUPS = 200


def open_foreign(store: Store, *, parent: tuple[Store, str] | None = None) -> RandomAccess | None:
    """Open the array or group at a store's root, or return None if it is of no known kind.

    `parent` is the folder above and the array's name in it, where HyperSpy keeps the shapes.
    """
    [found] = load_metadata(store, [""])
    if found is None:
        return None
    if anndata.is_awkward(found):
        return anndata.AwkwardGroup(store, found)
    if not zarr_vlen.is_object_array(found):
        return None
    cells = zarr_vlen.CellGrid(store, found)
    shapes = hyperspy.find_shapes(*parent) if parent else None
    return zarr_vlen.VlenArray(cells) if shapes is None else hyperspy.RaggedSignal(cells, shapes)


def foreign_paths(store: Store) -> list[str]:
    """Return the paths under a group that `open_foreign` reads; in a large group, the nearest."""
    for search in (_walk, _consolidated):
        if paths := sorted(path for path, found in search(store) if _is_readable(path, found)):
            return paths
    return []


def member_attributes(store: Store) -> dict[str, Json]:
    """Return the attributes of each array or group that lies directly in a group, by its name."""
    for search in (_consolidated, partial(_walk, most_groups=1)):
        found: dict[str, Json] = {}
        for path, node in search(store):
            # Zarr 2 lists an array's attributes apart from the array.
            if path and "/" not in path:
                found[path] = found.get(path, {}) | node.attrs
        if found:
            return found
    return {}


def beside(root: Store, path: str) -> tuple[list[str], list[str], list[str]]:
    """Return what a hierarchy holds besides the array or group at `path`, as three lists of paths.

    The first has the other members of the groups above `path`. The second has the groups above
    `path` that have attributes, and the third those whose members cannot be listed.
    """
    names, others, described, unlisted = path.split("/"), list[str](), [], []
    groups = ["/".join(names[:depth]) for depth in range(len(names))]
    found = load_metadata(root, groups, strict=False)
    # Consolidated metadata may be stale, so it is used only where the store cannot be listed.
    consolidated: set[str] = set()
    for group, name, node in zip(groups, names, found, strict=True):
        if node is None:
            continue
        members = {posixpath.join(group, one) for one in _member_names(root, group)}
        if not members:
            inside = _consolidated(root.child(group))
            consolidated |= {posixpath.join(group, one) for one, _ in inside if one}
            members = {one for one in consolidated if posixpath.dirname(one) == group}
        others += members - {posixpath.join(group, name)}
        described += [f"/{group}"] if node.attrs else []
        unlisted += [] if members else [f"/{group}"]
    return others, described, unlisted


def _is_readable(path: str, found: Metadata) -> bool:
    if hyperspy.is_shapes(path.rpartition("/")[2]):
        return False
    return anndata.is_awkward(found) or zarr_vlen.is_readable(found)


def _member_names(store: Store, group: str) -> list[str]:
    """Return the names of a group's members, or an empty list if it cannot be listed."""
    with suppress(OSError, NotImplementedError, AwkzarrError):
        return sorted(n for n in store.names(group) if n[:1] != "." and n != "zarr.json")
    return []


def _walk(store: Store, most_groups: int = _MAX_GROUPS) -> Iterator[tuple[str, Metadata]]:
    """Yield the path and the metadata of the arrays and groups in a store, level by level."""
    groups, room = deque([""]), _MAX_PATHS
    for _ in range(most_groups):
        if not groups or not room:
            return
        group = groups.popleft()
        names = _member_names(store, group)
        paths = [f"{group}/{name}" if group else name for name in names[:room]]
        room -= len(paths)
        for path, found in zip(paths, load_metadata(store, paths, strict=False), strict=True):
            if found is not None:
                yield path, found
                if not (found.is_array or anndata.is_awkward(found) or "awkzarr" in found.attrs):
                    groups.append(path)


def _consolidated(store: Store) -> Iterator[tuple[str, Metadata]]:
    """Yield the path and the metadata of the arrays and groups in consolidated metadata."""
    listing: object = None
    with suppress(OSError, AwkzarrError):
        [root] = load_metadata(store, [""])
        holder: object = root.document.get("consolidated_metadata") if root else None
        if root and root.zarr_format == 2:
            holder = parse_document(
                store, ".zmetadata", store.probe(".zmetadata", MAX_DOCUMENT_BYTES)
            )
        listing = holder.get("metadata") if isinstance(holder, dict) else None
    documents: Json = listing if isinstance(listing, dict) else {}
    for key, document in documents.items():
        path, _, name = key.rpartition("/")
        if not isinstance(document, dict):
            continue
        if name == ".zarray":
            yield path, Metadata(2, True, document, {})
        elif name == ".zattrs":
            yield path, Metadata(2, False, {}, document)
        elif isinstance(attrs := document.get("attributes"), dict):
            yield key, Metadata(3, document.get("node_type") == "array", document, attrs)
