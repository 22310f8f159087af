"""Turns a user's `store` and `path` into a `Store` of the right class, and expands patterns."""

import glob
import os
import re
import urllib.request
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from typing import Any, NamedTuple

import fsspec.core
import zarr
import zarr.abc.store
import zarr.storage
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from awkzarr._core.errors import NoDatasetError, printable, quoted, require
from awkzarr._core.secrets import has_unescaped_password, hiding, lacks_scheme, url_name
from awkzarr._core.storage.buckets import AzureStore, CloudStore, S3Store
from awkzarr._core.storage.folder import Folder
from awkzarr._core.storage.fsspec_stores import (
    FileSystemStore,
    LocalFilesStore,
    XRootDStore,
    protocols,
    unwrapped,
)
from awkzarr._core.storage.ftp import FtpStore, SftpStore
from awkzarr._core.storage.library_internals import innermost, start_event_loop
from awkzarr._core.storage.obstore_icechunk import IcechunkStore, ObstoreStore, ObstoreSubclass
from awkzarr._core.storage.remote import RemoteStore
from awkzarr._core.storage.store import Store
from awkzarr._core.storage.web import WebStore
from awkzarr._core.storage.zarr_stores import (
    FsspecSubclass,
    LocalStoreSubclass,
    WrappedStore,
    ZarrStore,
    ZarrZipStore,
)
from awkzarr._core.storage.zip_file import Zip, ZipReader

StoreLike = str | os.PathLike[str] | zarr.abc.store.Store | zarr.Group | zarr.storage.StorePath

URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+(::[A-Za-z][A-Za-z0-9+.-]+)*://|zip::")
#: For a protocol: the module that it needs, and the extra of awkzarr that installs the module.
_EXTRAS = {
    **dict.fromkeys(("s3", "s3a"), ("s3fs", "s3")),
    **dict.fromkeys(("http", "https"), ("aiohttp", "http")),
}
#: The class for each of fsspec's protocols that `FileSystemStore` alone does not serve.
_BY_PROTOCOL: dict[str, type[FileSystemStore]] = {
    "file": LocalFilesStore,
    "root": XRootDStore,
    **dict.fromkeys(("gs", "gcs"), CloudStore),
    **dict.fromkeys(("abfs", "az"), AzureStore),
}
_CACHES = {"simplecache", "filecache", "blockcache", "cached"}
# A web server cannot list its files, and a `?` in its URLs starts a query.
_NEVER_PATTERNS = ("http", "https", "zip")


class Location(NamedTuple):
    """The place of a Zarr group: a store, and the group's path in that store."""

    root: Store
    path: str

    @property
    def store(self) -> Store:
        return self.root.child(self.path)

    def ancestors(self) -> list[str]:
        """Return the paths of the groups above this group: ["", "a"] for the path "a/b"."""
        names = self.path.split("/") if self.path else []
        return ["/".join(names[:i]) for i in range(len(names))]

    def parent(self) -> tuple[Store, str] | None:
        """Return the enclosing folder and this group's name in it, or None if out of reach."""
        if self.path:
            folder, _, name = self.path.rpartition("/")
            return self.root.child(folder), name
        return self.root.parent()


def locate(
    store: StoreLike,
    path: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Location:
    """Return the place that a public function's arguments name."""
    inside = None
    if isinstance(store, zarr.Group | zarr.storage.StorePath):
        inside = store.path
        store = store.store
    path = _group_path(inside, path)
    if isinstance(store, os.PathLike):
        store = os.fsdecode(store)
    if isinstance(store, str) and URL.match(store):
        root, inside = _from_url(store, dict(storage_options or {}))
        return Location(root, _group_path(inside, path))
    if isinstance(store, str):
        check_scheme(store)
    if storage_options:
        raise TypeError("storage_options can only be used with a URL")
    if isinstance(store, str):
        return Location(_from_path(store), path)
    if isinstance(store, zarr.abc.store.Store):
        with hiding(store):
            return Location(_from_zarr_store(store), path)
    raise TypeError(
        f"store must be a path, a URL, a Zarr Store or a Zarr Group, not {type(store).__name__}"
    )


@contextmanager
def for_zarr(place: str) -> Iterator[str | zarr.storage.ZipStore]:
    """Yield a path or URL as a store for zarr-python, which would take a zip file for a folder."""
    root = locate(place).root
    if isinstance(root, Zip):
        with closing(zarr.storage.ZipStore(root.path, mode="r")) as store:
            yield store
    else:
        # zarr-python's requests bypass `RemoteStore`, so their errors must lose their secrets here.
        with hiding(place) if root.remote else nullcontext():
            yield place


def name_of(url: str) -> str:
    """Return a URL, a path or a pattern as messages show it, without secrets."""
    return printable(url_name(url))


def check_scheme(name: str) -> None:
    """Refuse a URL without its scheme, whose secrets would become the names of local folders."""
    if lacks_scheme(name):
        raise ValueError(
            f"{name_of(name)}: this looks like a URL without its scheme. Put https:// "
            "or another scheme in front, or ./ if it is a local path."
        )


def _group_path(*paths: str | None) -> str:
    """Check and join paths of groups: "/a", None and "b/" give "a/b"."""
    names = []
    for path in paths:
        if not isinstance(path, str | None):
            raise TypeError(f"path must be a string, not {type(path).__name__}")
        names += [name for name in re.split(r"[/\\]", path or "") if name]
        if {".", "..", "zarr.json"} & set(names) or "\0" in (path or ""):
            raise ValueError(f"{quoted(path or '')} is no valid path of a group")
    return "/".join(names)


def _from_path(name: str) -> Store:
    """Return the store for a local path. A zip file is known by its first bytes, or its name."""
    if not name:
        raise ValueError("the store's path is empty")
    path = os.path.expanduser(name)
    if os.path.isdir(path):
        return Folder(path, url_name(name))
    if os.path.isfile(path):
        with open(path, "rb") as file:
            zipped = file.read(2) == b"PK" or (
                name.lower().endswith(".zip") and zipfile.is_zipfile(file)
            )
    else:
        zipped = name.lower().endswith(".zip")
    # The name may be a mistyped URL, so take any secret out of it.
    return (Zip if zipped else Folder)(path, url_name(name))


def _path_in_url(url: str) -> str:
    """Return the path in a `file://` URL, decoded, or in fsspec's `local://` URL, as it is."""
    protocol, _, path = url.partition("://")
    if protocol == "local":
        return path
    # A file has no query and no fragment, so "?" and "#" are parts of its name.
    return urllib.request.url2pathname(path.replace("?", "%3F").replace("#", "%23"))


def _check_password(url: str) -> None:
    if has_unescaped_password(url):
        raise ValueError(
            f"{name_of(url)}: the URL cannot be parsed. In a password, write "
            '"/" as %2F, "?" as %3F, "#" as %23 and ":" as %3A.'
        )


def _file_system(url: str, options: Mapping[str, object]) -> tuple[AbstractFileSystem, str]:
    """Return fsspec's file system for a URL, and the URL's path. Call this inside `hiding`."""
    _check_password(url)
    for link in url.split("::"):
        protocol = link.partition("://")[0]
        if protocol in _EXTRAS:
            require(*_EXTRAS[protocol], f"A URL with {protocol}://")
    # Copy the options of a chain's links, since fsspec changes those dicts.
    options = {key: dict(one) if isinstance(one, dict) else one for key, one in options.items()}
    outer, _, last = url.rpartition("::")
    if last.startswith("file://"):
        url = f"{outer}::file://{_path_in_url(last)}"
    start_event_loop()
    fs, root = fsspec.core.url_to_fs(url, **options)
    return fs, root


def _from_url(url: str, options: dict[str, Any], *, zipped: bool = False) -> Location:
    first, _, rest = url.partition("::")
    protocol, _, inside = first.partition("://")
    if protocol == "zip":
        # fsspec takes the zip file from the chain's next link, or from the option `fo`.
        options = {**options.pop("zip", {}), **options}
        if target := rest or options.pop("fo", None):
            options |= options.pop("target_options", None) or {}
            if scheme := options.pop("target_protocol", None):
                target = target if URL.match(str(target)) else f"{scheme}://{target}"
        else:
            target, inside = inside, ""
        return Location(_from_url(str(target), options, zipped=True).root, _group_path(inside))
    if protocol in ("file", "local") or not URL.match(url):
        check_scheme(url)
        name = _path_in_url(url) if URL.match(url) else url
        return Location(Zip(os.path.expanduser(name), name) if zipped else _from_path(name), "")
    with hiding(url, options):
        store = _from_file_system(*_file_system(url, options))
    store.name = name = name_of(url)
    return Location(ZipReader(store) if zipped or name.lower().endswith(".zip") else store, "")


def _is_a(value: object, class_name: str) -> bool:
    """Do `isinstance` by a class's name, since its library may not be installed."""
    return any(kind.__name__ == class_name for kind in type(value).__mro__)


def _store_class(fs: AbstractFileSystem) -> type[FileSystemStore]:
    # Other packages claim some of these protocols, with file systems that work differently.
    if _is_a(fs, "S3FileSystem") and fs.async_impl:
        return S3Store
    if "http" in protocols(fs) and fs.async_impl:
        return WebStore
    if _is_a(fs, "FTPFileSystem"):
        return FtpStore
    if _is_a(fs, "SFTPFileSystem"):
        return SftpStore
    found = (kind for name, kind in _BY_PROTOCOL.items() if name in protocols(fs))
    return next(found, FileSystemStore)


def _from_file_system(fs: AbstractFileSystem, root: str, read_only: bool = False) -> RemoteStore:
    fs = below = unwrapped(fs)
    if "dir" in protocols(fs):
        # Skip the `dir::` layer if the file system below needs its own class to commit safely.
        inside = _from_file_system(fs.fs, "/".join(filter(None, (fs.path, root))), read_only)
        if inside.backend.bucket or inside.backend.renames:
            return inside
    while protocols(below) & _CACHES:
        below = unwrapped(below.fs)
    # An asynchronous cache is left out: no thread can call it, and its coroutines race.
    cache = None if below is fs or getattr(below, "asynchronous", False) else fs
    return _store_class(below)(below, root, read_only, cache)


def _plain_folder(store: zarr.abc.store.Store) -> str | None:
    """Return the path of a Zarr store that is nothing but a local folder, or else None."""
    if type(store) is zarr.storage.LocalStore:
        return str(store.root)
    if type(store) is zarr.storage.FsspecStore:
        return store.path if type(unwrapped(store.fs)) is LocalFileSystem else None
    if type(store) is zarr.storage.ObjectStore and type(store.store).__name__ == "LocalStore":
        return str(store.store.prefix or os.sep)
    return None


def _from_zarr_store(store: zarr.abc.store.Store) -> Store:
    inner = innermost(store)
    # A subclass may change what its methods do, so only zarr's own classes are bypassed.
    if folder := _plain_folder(inner):
        if inner is store:
            return Folder(folder, read_only=store.read_only)
        # Inside wrappers too, files must appear in one step and be synced.
        found = _from_file_system(LocalFileSystem(), os.path.abspath(folder), inner.read_only)
    elif type(inner) is zarr.storage.FsspecStore:
        found = _from_file_system(inner.fs, inner.path, inner.read_only)
    elif type(inner) is zarr.storage.ObjectStore:
        found = ObstoreStore(inner)
    elif isinstance(inner, zarr.storage.FsspecStore):
        return FsspecSubclass(store, _from_file_system)
    elif isinstance(inner, zarr.storage.LocalStore):
        return LocalStoreSubclass(store)
    elif isinstance(inner, zarr.storage.ObjectStore):
        return ObstoreSubclass(store)
    elif isinstance(inner, zarr.storage.ZipStore):
        return ZarrZipStore(store)
    else:
        return IcechunkStore(store) if _is_a(inner, "IcechunkStore") else ZarrStore(store)
    return found if inner is store else WrappedStore(store, found)


def matches(store: StoreLike, storage_options: Mapping[str, Any] | None) -> list[str] | None:
    """Return the sorted paths or URLs that match a pattern such as `job-*.zarr`.

    Return None if `store` is no pattern, or if it exists as it is written.
    """
    if not isinstance(store, str | os.PathLike) or not set(text := os.fsdecode(store)) & set("*?["):
        return None
    check_scheme(text)
    protocol = text.partition("://")[0] if URL.match(text) else ""
    if protocol in _NEVER_PATTERNS or (protocol and "::" in text):
        return None
    if protocol in ("", "file", "local"):
        found = _matches_on_disk(_path_in_url(text) if protocol else text)
    else:
        with hiding(text, storage_options):
            found = _matches_in_bucket(text, storage_options or {})
    if found == []:
        raise NoDatasetError(f"{name_of(text)}: no dataset there, and nothing matches it.")
    return None if found is None else sorted(set(found))


def _matches_on_disk(pattern: str) -> list[str] | None:
    path = os.path.expanduser(pattern)
    return None if os.path.lexists(path) else glob.glob(path, recursive=True)


def _matches_in_bucket(url: str, options: Mapping[str, Any]) -> list[str] | None:
    fs, path = _file_system(url, options)
    fs.invalidate_cache()
    if fs.exists(path):
        return None
    # The URL's start may hold a host or a user, which each match needs too.
    start, bare = url.rstrip("/"), path.lstrip("/")
    if not start.endswith(bare):
        return [fs.unstrip_protocol(one) for one in fs.glob(path)]
    return [start.removesuffix(bare) + one.lstrip("/") for one in fs.glob(path)]
