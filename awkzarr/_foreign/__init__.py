"""Ragged data that other tools have put in Zarr stores. It is only ever read."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Protocol

import awkward as ak

from awkzarr._errors import AwkzarrError
from awkzarr._foreign import anndata, hyperspy, vlen
from awkzarr._foreign.metadata import Json, Node, load_nodes, parse
from awkzarr._ranges import Ranges
from awkzarr._stores.store import Store

# A search only serves an error message, so it stops early in a large hierarchy.
_MOST_NODES = 1000
_MOST_GROUPS = 200


class Foreign(Protocol):
    """A picklable source of rows."""

    form: ak.forms.Form
    length: int
    attrs: dict[str, Any]
    #: Roughly how much memory all rows take.
    nbytes: int

    def read(self, rows: Ranges) -> ak.contents.Content:
        """Rows, given in order and without repeats, with exactly the form `form`."""


def open_foreign(store: Store, *, parent: tuple[Store, str] | None = None) -> Foreign | None:
    """Open the node at a store's root, or return None if it is of no known kind.

    `parent` is the folder above and the node's name in it, where HyperSpy keeps the shapes.
    """
    [node] = load_nodes(store, [""])
    if node is None:
        return None
    if anndata.is_awkward(node):
        return anndata.AwkwardGroup(store, node)
    if not vlen.is_object_array(node):
        return None
    cells = vlen.Cells(store, node)
    shapes = hyperspy.find_shapes(*parent) if parent else None
    return vlen.VlenArray(cells) if shapes is None else hyperspy.RaggedSignal(cells, shapes)


def foreign_paths(store: Store) -> list[str]:
    """Paths under a group that `open_foreign` can read; in a large one, the nearest."""
    found = [path for path, node in _walk(store) if _is_readable(path, node)]
    return sorted(
        found or (path for path, node in _consolidated(store) if _is_readable(path, node))
    )


def _is_readable(path: str, node: Node) -> bool:
    if hyperspy.is_shapes(path.rpartition("/")[2]):
        return False
    return anndata.is_awkward(node) or vlen.is_readable(node)


def _walk(store: Store) -> Iterator[tuple[str, Node]]:
    groups, room = deque([""]), _MOST_NODES
    for _ in range(_MOST_GROUPS):
        if not groups or not room:
            return
        group, names = groups.popleft(), []
        with suppress(OSError, NotImplementedError, AwkzarrError):
            names = sorted(n for n in store.names(group) if n[:1] != "." and n != "zarr.json")
        paths = [f"{group}/{name}" if group else name for name in names[:room]]
        room -= len(paths)
        for path, node in zip(paths, load_nodes(store, paths, strict=False), strict=True):
            if node is not None:
                yield path, node
                if not (node.is_array or anndata.is_awkward(node) or "awkzarr" in node.attrs):
                    groups.append(path)


def _consolidated(store: Store) -> Iterator[tuple[str, Node]]:
    """The nodes that consolidated metadata names, for a store that cannot be listed."""
    listing: object = None
    with suppress(OSError, AwkzarrError):
        [root] = load_nodes(store, [""])
        holder: object = root.metadata.get("consolidated_metadata") if root else None
        if root and root.version == 2:
            holder = parse(store, ".zmetadata", store.probe(".zmetadata", 2**26))
        listing = holder.get("metadata") if isinstance(holder, dict) else None
    documents: Json = listing if isinstance(listing, dict) else {}
    for key, document in documents.items():
        path, _, name = key.rpartition("/")
        if not isinstance(document, dict):
            continue
        if name == ".zarray":
            yield path, Node(2, True, document, {})
        elif name == ".zattrs":
            yield path, Node(2, False, {}, document)
        elif isinstance(attrs := document.get("attributes"), dict):
            yield key, Node(3, document.get("node_type") == "array", document, attrs)
