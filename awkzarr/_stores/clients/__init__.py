"""Chooses the client that knows a store's habits."""

import zarr.abc.store
import zarr.storage

from awkzarr._stores.clients.base import Client, innermost
from awkzarr._stores.clients.files import Files, FileSystem, LocalFiles, protocols, unwrapped
from awkzarr._stores.clients.layered import Cached, Wrapped
from awkzarr._stores.clients.native import Icechunk, Obstore, WrappedObstore
from awkzarr._stores.clients.s3 import S3
from awkzarr._stores.clients.web import Web
from awkzarr._stores.clients.zipped import Zipped

_CACHES = {"simplecache", "filecache", "blockcache", "cached"}


def _files(fs: FileSystem, root: str, read_only: bool) -> Files:
    kinds = protocols(fs)
    if "s3" in kinds and hasattr(fs, "_call_s3"):
        return S3(fs, root, read_only)
    if "http" in kinds and fs.async_impl:
        return Web(fs, root, read_only)
    return (LocalFiles if "file" in kinds else Files)(fs, root, read_only)


def for_file_system(fs: FileSystem, root: str, read_only: bool = False) -> Client:
    fs = below = unwrapped(fs)
    while protocols(below) & _CACHES:
        below = unwrapped(below.fs)
    files = _files(below, root, read_only)
    # An asynchronous cache cannot be called from a thread, and its coroutines race.
    return files if below is fs or getattr(below, "asynchronous", False) else Cached(fs, files)


def for_store(store: zarr.abc.store.Store) -> Client:
    inner = innermost(store)
    if type(inner) is zarr.storage.FsspecStore:
        files = for_file_system(inner.fs, inner.path, inner.read_only)
        return files if inner is store else Wrapped(store, files)
    if isinstance(inner, zarr.storage.ObjectStore):
        return (Obstore if type(store) is zarr.storage.ObjectStore else WrappedObstore)(store)
    if isinstance(inner, zarr.storage.ZipStore):
        return Zipped(store)
    if any(kind.__name__ == "IcechunkStore" for kind in type(inner).__mro__):
        return Icechunk(store)
    return Client(store)
