"""From what users pass as `store` and `path` to a Store."""

import os
import re
import zipfile
from collections.abc import Mapping
from typing import Any, NamedTuple

import zarr
import zarr.abc.store
import zarr.storage

from awkzarr._errors import quoted
from awkzarr._storage.local import Folder
from awkzarr._storage.remote import Remote
from awkzarr._storage.store import Store
from awkzarr._storage.zipped import Zip

StoreLike = str | os.PathLike[str] | zarr.abc.store.Store | zarr.Group | zarr.storage.StorePath

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+(::[A-Za-z][A-Za-z0-9+.-]+)*://")


class Location(NamedTuple):
    """A group in a store."""

    root: Store
    path: str

    @property
    def store(self) -> Store:
        return self.root.child(self.path)

    def ancestors(self) -> list[str]:
        """The groups above it, the store's root first."""
        names = self.path.split("/") if self.path else []
        return ["/".join(names[:i]) for i in range(len(names))]

    def parent(self) -> tuple[Store, str] | None:
        """The folder that it lies in, and its name there."""
        if self.path:
            folder, _, name = self.path.rpartition("/")
            return self.root.child(folder), name
        if isinstance(self.root, Folder):
            folder, name = os.path.split(self.root.root)
            return Folder(folder), name
        return None


def _group_path(*paths: str | None) -> str:
    names = []
    for path in paths:
        if not isinstance(path, str | None):
            raise TypeError(f"path must be a string, not {type(path).__name__}")
        names += [name for name in re.split(r"[/\\]", path or "") if name]
        if {".", "..", "zarr.json"} & set(names) or "\0" in (path or ""):
            raise ValueError(f"{quoted(path or '')} is no valid path of a group")
    return "/".join(names)


def _local(name: str) -> Store:
    if not name:
        raise ValueError("the store's path is empty")
    path = os.path.expanduser(name)
    if os.path.isdir(path):
        return Folder(path, name)
    if os.path.isfile(path):
        with open(path, "rb") as file:
            zipped = file.read(2) == b"PK" or (
                name.lower().endswith(".zip") and zipfile.is_zipfile(file)
            )
    else:
        zipped = name.lower().endswith(".zip")
    return Zip(path, name) if zipped else Folder(path, name)


def _from_url(url: str, storage_options: Mapping[str, Any] | None) -> Store:
    if url.startswith("file://"):
        return _local(url.removeprefix("file://"))
    return Remote(zarr.storage.FsspecStore.from_url(url, dict(storage_options or {})), url)


def locate(
    store: StoreLike, path: str | None = None, storage_options: Mapping[str, Any] | None = None
) -> Location:
    inside = None
    if isinstance(store, zarr.Group):
        store = store.store_path
    if isinstance(store, zarr.storage.StorePath):
        store, inside = store.store, store.path
    path = _group_path(inside, path)
    if isinstance(store, os.PathLike):
        store = os.fsdecode(store)
    if isinstance(store, str) and _URL.match(store):
        return Location(_from_url(store, storage_options), path)
    if storage_options:
        raise TypeError("storage_options can only be used with a URL")
    if isinstance(store, str):
        return Location(_local(store), path)
    if type(store) is zarr.storage.LocalStore:
        return Location(Folder(str(store.root), read_only=store.read_only), path)
    if isinstance(store, zarr.abc.store.Store):
        return Location(Remote(store, str(store)), path)
    raise TypeError(
        f"store must be a path, a URL, a Zarr Store or a Zarr Group, not {type(store).__name__}"
    )
