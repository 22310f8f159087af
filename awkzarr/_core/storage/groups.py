"""Zarr groups in both of Zarr's formats: their documents, and their consolidated metadata."""

import json
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from awkzarr._core.errors import Malformed
from awkzarr._core.format import documents
from awkzarr._core.format.documents import ATTRIBUTE
from awkzarr._core.storage.store import Store, SyncError, prefix_of

V3, V2_GROUP, V2_ATTRIBUTES, V2_ARRAY = "zarr.json", ".zgroup", ".zattrs", ".zarray"
V2_CONSOLIDATED = ".zmetadata"
#: The attributes of the group `parts`. They show without a listing that awkzarr made the group.
PARTS_ATTRIBUTES = {"awkzarr.group": "parts"}

# The names of a node's documents, by Zarr format.
_NAMES = {3: (V3,), 2: (V2_GROUP, V2_ARRAY, V2_ATTRIBUTES)}
# The `consolidated_metadata` of a group whose members are listed by a group above it.
_EMPTY = {"kind": "inline", "must_understand": False, "metadata": {}}
# How often to rewrite consolidated metadata that other writers keep replacing.
_ROUNDS = 5

#: The documents that consolidated metadata lists, by their keys below the group that holds it.
_Listing = dict[str, Any]


def join(folder: str, name: str) -> str:
    return prefix_of(folder) + name


def attributes_key(folder: str, zarr_format: int) -> str:
    """Return the key of the object that holds a node's attributes."""
    return join(folder, V3 if zarr_format == 3 else V2_ATTRIBUTES)


def attributes_in(raw: bytes, zarr_format: int) -> dict[str, Any]:
    """Return a node's attributes, given the object at its `attributes_key`."""
    data = documents.load_json(raw)
    attributes = data.get("attributes") or {} if zarr_format == 3 else data
    if not isinstance(attributes, dict):
        raise Malformed("its attributes are not a JSON object")
    return attributes


class _Attributes(msgspec.Struct):
    ours: msgspec.Raw = msgspec.field(name=ATTRIBUTE)


class _Group(msgspec.Struct):
    attributes: _Attributes


def our_text(raw: bytes, zarr_format: int) -> bytes:
    """Return the unparsed JSON of the attribute "awkzarr", given the object at `attributes_key`.

    Return b"" if this quick way fails, as it does for Zarr v2 or for a document with NaN in it.
    """
    with suppress(Malformed):
        if len(raw) <= documents.MAX_BYTES and zarr_format == 3:
            return bytes(documents.parse_text(raw, _Group).attributes.ours)
    return b""


def group_objects(folder: str, attributes: dict[str, Any], zarr_format: int) -> dict[str, bytes]:
    """Return the objects that make up a group, by key. The one with the attributes comes last."""
    document = attributes
    if zarr_format == 3:
        document = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    ours = attributes.keys() <= {ATTRIBUTE, "zarr_conventions"}
    # Other programs' attributes may hold NaN, which `json` keeps and msgspec does not.
    data = msgspec.json.encode(document) if ours else json.dumps(document).encode()
    if len(data) > documents.MAX_BYTES:
        raise ValueError(f"the metadata would be larger than {documents.MAX_BYTES >> 20} MiB")
    if zarr_format == 3:
        return {join(folder, V3): data}
    group = {join(folder, V2_GROUP): b'{"zarr_format":2}'}
    return group | {join(folder, V2_ATTRIBUTES): data} if attributes else group


def is_group(raw: bytes | None, zarr_format: int) -> bool:
    """Whether an object is a group's `zarr.json` or `.zgroup`."""
    try:
        data = documents.load_json(raw or b"")
    except Malformed:
        return False
    return data.get("zarr_format") == zarr_format and (
        zarr_format == 2 or data.get("node_type") == "group"
    )


def ensure(
    store: Store, folders: list[str], zarr_format: int, attributes: dict[str, Any] | None = None
) -> None:
    """Make groups where there are none, or where a power cut has left an empty file."""
    objects = [
        one
        for folder in folders
        for one in group_objects(folder, attributes or {}, zarr_format).items()
    ]
    for (key, data), size in zip(objects, store.size_many([k for k, _ in objects]), strict=True):
        if size is None:
            store.put_absent(key, data)
        elif size == 0 and store.needs_syncs:
            store.put(key, data)


class Occupant(msgspec.Struct, frozen=True):
    """The Zarr group or array that is found at a place."""

    zarr_format: int
    is_group: bool
    attributes: dict[str, Any]


def occupant(store: Store) -> Occupant | None:
    """Return the Zarr group or array at a store's root, or None if there is neither."""
    keys = [V3, V2_GROUP, V2_ARRAY, V2_ATTRIBUTES]
    v3, group, array, attributes = store.get_many(keys, documents.MAX_BYTES)
    if v3 is not None:
        with documents.parsing(store.name, V3):
            is_group = documents.load_json(v3).get("node_type") == "group"
            return Occupant(3, is_group, attributes_in(v3, 3))
    if group is None and array is None:
        return None
    with documents.parsing(store.name, V2_ATTRIBUTES):
        return Occupant(2, array is None, attributes_in(attributes or b"{}", 2))


def refresh(dataset: Store, zarr_format: int) -> None:
    """Update the consolidated metadata of the groups above a dataset that has changed.

    zarr-python trusts that metadata by default, and does not see a group that it leaves out.
    `zarr.consolidate_metadata` will not do: it reads the whole hierarchy, fails on arrays that
    zarr-python 3 does not know, and takes no `Store`.

    The dataset's change stands, so any failure but a `SyncError` gives only a warning.
    """
    if target := dataset.link_target():
        # The dataset was reached through a link, and may lie in another hierarchy too.
        refresh(target, zarr_format)
    for parent, path in _ancestors(dataset) if dataset.mutable else ():
        try:
            # Above the outermost group, nothing belongs to the hierarchy.
            if not _refresh(parent, path, zarr_format):
                return
        except SyncError:
            raise
        except Exception as error:
            warnings.warn(
                f"{dataset.name}: the change is committed, but the consolidated metadata of "
                f"{parent.name} could not be refreshed ({error}). Run zarr.consolidate_metadata.",
                RuntimeWarning,
                stacklevel=2,
            )


def _ancestors(store: Store) -> Iterator[tuple[Store, str]]:
    """Yield each folder above a store, the nearest first, with the store's path in that folder."""
    names: list[str] = []
    while (found := store.parent()) is not None:
        store, name = found
        names.insert(0, name)
        yield store, "/".join(names)


def _refresh(parent: Store, path: str, zarr_format: int) -> bool:
    """List the dataset at `path` in `parent`'s consolidated metadata, if it has any.

    Return whether `parent` is a Zarr group.
    """
    key = V3 if zarr_format == 3 else V2_CONSOLIDATED
    # Another writer may replace the document between this read and this write. So repeat until the
    # stored listing is right, for neighbouring datasets too: the last writer restores them all.
    for _ in range(_ROUNDS):
        if (raw := parent.probe(key)) is None:
            return zarr_format == 2 and parent.probe(V2_GROUP) is not None
        # Parse with `json`, as other programs' attributes may hold NaN, which msgspec refuses.
        if not isinstance(document := json.loads(raw), dict):
            return False
        holder = document.get("consolidated_metadata") if zarr_format == 3 else document
        if not isinstance(holder, dict) or not isinstance(listed := holder.get("metadata"), dict):
            return True
        suffix = f"/{V3}" if zarr_format == 3 else ""
        before = {name + suffix: one for name, one in listed.items()}
        after = before
        for one in [path, *_unlisted_beside(parent, path, before, zarr_format)]:
            after = _with_dataset(parent, one, after, zarr_format)
        if json.dumps(after, sort_keys=True) == json.dumps(before, sort_keys=True):
            break
        # zarr-python needs the members of each group side by side, after those of the level above.
        order = sorted(after, key=lambda name: (name.count("/"), name.split("/")))
        holder["metadata"] = {name.removesuffix(suffix): after[name] for name in order}
        parent.put(key, json.dumps(document).encode())
    return True


def _unlisted_beside(parent: Store, path: str, listed: _Listing, zarr_format: int) -> list[str]:
    """Return the paths of the datasets next to `path` that `listed` lacks."""
    folder = path.rpartition("/")[0]
    beside = [join(folder, name) for name in parent.names(folder) if name[:1] != "."]
    keys = {one: attributes_key(one, zarr_format) for one in beside if one != path}
    unlisted = [one for one, key in keys.items() if key not in listed and not one.endswith(V3)]
    found = parent.get_many([keys[one] for one in unlisted])
    return [one for one, raw in zip(unlisted, found, strict=True) if _is_dataset(raw, zarr_format)]


def _is_dataset(raw: bytes | None, zarr_format: int) -> bool:
    with suppress(Malformed):
        return raw is not None and ATTRIBUTE in attributes_in(raw, zarr_format)
    return False


def _with_dataset(parent: Store, path: str, listed: _Listing, zarr_format: int) -> _Listing:
    """Return `listed` with the present documents of the dataset at `path` and of groups above it.

    In Zarr v3 that is the dataset's group and its members, but not the parts, which are many. The
    members get a null `consolidated_metadata`, so that zarr-python 3.1 looks in the store for what
    they hold. The dataset's group cannot do the same: 3.1 takes such a group for empty if it lies
    directly below `parent`, and 3.5 does so at any depth.
    """
    names, steps = _NAMES[zarr_format], path.split("/")
    above = [f"{'/'.join(steps[:n])}/{name}" for n in range(1, len(steps)) for name in names]
    if zarr_format == 3:
        members = [f"{path}/{name}/{V3}" for name in parent.names(path) if name != V3]
        wanted = [f"{path}/{V3}", *members]
    else:
        # List every node: Zarr 2 never looks past a listing, and a v2 dataset is written only once.
        members, wanted = [], [k for k in parent.sizes(path) if k.rpartition("/")[2] in names]
    wanted += [key for key in above if key not in listed]
    found = {key: one for key, one in listed.items() if not key.startswith(f"{path}/")}
    for key, raw in zip(wanted, parent.get_many(wanted), strict=True):
        if raw is not None and isinstance(one := json.loads(raw), dict):
            found[key] = one
            if key.endswith(V3) and one.get("node_type") == "group":
                one["consolidated_metadata"] = None if key in members else _EMPTY
    return found
