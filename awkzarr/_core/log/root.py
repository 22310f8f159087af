"""The manifest in a dataset's root group, which caches the result of the commit log."""

from typing import Any

from awkzarr._core.errors import AwkzarrError
from awkzarr._core.format import documents
from awkzarr._core.format.documents import ATTRIBUTE, MAX_BYTES
from awkzarr._core.format.manifest import Manifest
from awkzarr._core.malformed import Malformed
from awkzarr._core.storage import groups
from awkzarr._core.storage.store import Store


def parse(store: Store, raw: bytes | None, zarr_format: int) -> Manifest | None:
    """None if there is no group, or one that is not a dataset."""
    key = groups.attributes_key("", zarr_format)
    with documents.parsing(store.name, key):
        attribute = None if raw is None else groups.attributes_in(raw, zarr_format).get(ATTRIBUTE)
        if attribute is None:
            return None
        state = documents.decode(attribute, Manifest, store.name, key)
        state.check()
        if state.zarr_format != zarr_format or state.head > state.commit:
            raise Malformed("it contradicts itself")
    return state


def read(store: Store) -> Manifest | None:
    return parse(store, store.get(groups.V3, MAX_BYTES), 3)


def write(
    store: Store,
    attribute: dict[str, Any],
    zarr_format: int,
    *,
    durable: bool = True,
    after_commit: int | None = None,
) -> None:
    """Keep other people's attributes, and drop consolidated metadata, which is now stale.

    With `after_commit`, a root stays that has seen a repair or a purge later than that commit.
    """
    key = groups.attributes_key("", zarr_format)
    raw = store.get(key, MAX_BYTES)
    if raw is not None and not store.mutable:
        if zarr_format == 2:
            raise AwkzarrError(f"{store.name}: this store cannot replace the group's {key}")
        return
    try:
        others = groups.attributes_in(raw, zarr_format) if raw else {}
    except Malformed:
        others = {}
    if after_commit is not None and _last_checkpoint(others) > after_commit:
        return
    attributes = documents.attributes(attribute, others)
    # If a power cut tears the root, the log has our attribute. Other people's are nowhere else.
    if not durable and not _has_foreign(attributes):
        store = store.deferred(durable=False)
    for name, data in groups.group_objects("", attributes, zarr_format).items():
        if name == key or store.size(name) is None:
            store.put(name, data)
    if zarr_format == 2 and store.mutable:
        store.delete(groups.V2_CONSOLIDATED)


def _last_checkpoint(attributes: dict[str, Any]) -> int:
    manifest = attributes.get(ATTRIBUTE)
    number = manifest.get("repaired") if isinstance(manifest, dict) else None
    return number if isinstance(number, int) else 0


def _has_foreign(attributes: dict[str, Any]) -> bool:
    return attributes != documents.attributes(attributes[ATTRIBUTE])
