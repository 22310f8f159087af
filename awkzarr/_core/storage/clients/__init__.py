"""Chooses the client that knows a library's habits."""

import os

import zarr.abc.store
import zarr.storage
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from awkzarr._core.storage.clients.base import Client
from awkzarr._core.storage.clients.cached import Cached
from awkzarr._core.storage.clients.files import Files, protocols, unwrapped
from awkzarr._core.storage.clients.native import Icechunk, Obstore, ObstoreSubclass
from awkzarr._core.storage.clients.renaming import Ftp, Sftp
from awkzarr._core.storage.clients.s3 import S3
from awkzarr._core.storage.clients.services import AzureFiles, CloudFiles, LocalFiles, XRootD
from awkzarr._core.storage.clients.subclassed import FsspecSubclass
from awkzarr._core.storage.clients.web import Web
from awkzarr._core.storage.clients.wrapped import Wrapped
from awkzarr._core.storage.clients.zarr_store import LocalStoreSubclass, ZarrStore, ZarrZipStore
from awkzarr._core.storage.upstream import innermost

_CACHES = {"simplecache", "filecache", "blockcache", "cached"}
_BY_PROTOCOL: dict[str, type[Files]] = {
    "file": LocalFiles,
    "root": XRootD,
    **dict.fromkeys(("gs", "gcs"), CloudFiles),
    **dict.fromkeys(("abfs", "az"), AzureFiles),
}


def _is_a(value: object, class_name: str) -> bool:
    """`isinstance`, without importing a library that may not be installed."""
    return any(kind.__name__ == class_name for kind in type(value).__mro__)


def _client_class(fs: AbstractFileSystem) -> type[Files]:
    if _is_a(fs, "S3FileSystem") and fs.async_impl:
        return S3
    if "http" in protocols(fs) and fs.async_impl:
        return Web
    if _is_a(fs, "FTPFileSystem"):
        return Ftp
    if _is_a(fs, "SFTPFileSystem"):
        return Sftp
    return next((kind for name, kind in _BY_PROTOCOL.items() if name in protocols(fs)), Files)


def for_file_system(fs: AbstractFileSystem, root: str, read_only: bool = False) -> Client:
    fs = below = unwrapped(fs)
    if "dir" in protocols(fs):
        # A bucket needs its own client, which checks the server, and a folder one that renames.
        path = "/".join(filter(None, (fs.path, root)))
        inside = for_file_system(fs.fs, path, read_only)
        if inside.bucket or inside.renames:
            return inside
    while protocols(below) & _CACHES:
        below = unwrapped(below.fs)
    files = _client_class(below)(below, root, read_only)
    # An asynchronous cache cannot be called from a thread, and its coroutines race.
    return files if below is fs or getattr(below, "asynchronous", False) else Cached(fs, files)


def folder_of(store: zarr.abc.store.Store) -> str | None:
    """The folder of zarr's or obstore's own local store."""
    if type(store) is zarr.storage.LocalStore:
        return str(store.root)
    if type(store) is zarr.storage.ObjectStore and type(store.store).__name__ == "LocalStore":
        return str(store.store.prefix or os.sep)
    return None


def for_store(store: zarr.abc.store.Store) -> Client:
    inner = innermost(store)
    # A subclass may change what its methods do, so only zarr's own classes are passed over.
    if type(inner) is zarr.storage.FsspecStore:
        client = for_file_system(inner.fs, inner.path, inner.read_only)
    elif isinstance(inner, zarr.storage.FsspecStore):
        return FsspecSubclass(store, for_file_system)
    elif (folder := folder_of(inner)) is not None:
        # Inside wrappers too, files must appear in one step and be synced.
        client = LocalFiles(LocalFileSystem(), os.path.abspath(folder), inner.read_only)
    elif isinstance(inner, zarr.storage.LocalStore):
        return LocalStoreSubclass(store)
    elif type(inner) is zarr.storage.ObjectStore:
        client = Obstore(inner)
    elif isinstance(inner, zarr.storage.ObjectStore):
        return ObstoreSubclass(store)
    elif isinstance(inner, zarr.storage.ZipStore):
        return ZarrZipStore(store)
    else:
        return Icechunk(store) if _is_a(inner, "IcechunkStore") else ZarrStore(store)
    return client if inner is store else Wrapped(store, client)
