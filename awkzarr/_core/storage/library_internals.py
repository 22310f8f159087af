"""Every use of a storage library's private names, and of the texts of its errors.

The coroutines of fsspec's file systems, such as `_cat_file`, are not private: fsspec documents
them as its asynchronous interface.
"""

import asyncio
import os
import re
import threading
import weakref
from typing import Any

import fsspec.asyn
from fsspec import AbstractFileSystem
from zarr.abc.store import Store
from zarr.core.sync import _get_lock, _get_loop, iothread, sync
from zarr.storage import WrapperStore, ZipStore

_ICECHUNK_ABSENT = (
    "node not found",
    "v2 key not found",
    "invalid zarr key format",
    "bad key prefix",
)
# adlfs's finalizers for the user's file systems, which a forked child must not run.
_finalizers: set["weakref.finalize[Any, Any]"] = set()


# zarr-python


async def _running_loop() -> asyncio.AbstractEventLoop:
    return asyncio.get_running_loop()


def event_loop() -> asyncio.AbstractEventLoop:
    """Return the loop on which zarr calls its stores. Raise RuntimeError if it cannot be started.

    No public call reaches that loop, and a store that zarr has used breaks on any other loop.

    If the loop's thread once failed to start, zarr keeps the loop and waits on it for ever, but
    docs/cloud.md promises that a later call tries again. zarr's `reset_resources_after_fork` is
    no way out: a thread that has already been handed the old loop would still hang.
    """
    if not (loop := _get_loop()).is_running():
        with _get_lock():
            if (thread := iothread[0]) is not None and thread.ident is None:
                # Since Python 3.13, a Thread that has failed to start cannot be tried again.
                thread = threading.Thread(target=loop.run_forever, name="zarr_io", daemon=True)
                thread.start()
                iothread[0] = thread
    # `sync` applies zarr's settings, and refuses a call from the loop itself, which would hang.
    return sync(_running_loop())


async def ensure_open(store: Store) -> None:
    """Open a store that was made by its constructor. The public `open` makes a new store."""
    await store._ensure_open()


def innermost(store: Store) -> Store:
    """Return the store inside any wrappers, which have no public attribute for it."""
    while isinstance(store, WrapperStore):
        store = store._store
    return store


def with_innermost(store: Store, replacement: Store) -> Store:
    """Return copies of a store's wrappers around `replacement`. They share the originals' state.

    A wrapper's constructor may take any arguments, so it cannot be called again.
    """
    if not isinstance(store, WrapperStore):
        return replacement
    below = with_innermost(store._store, replacement)
    return with_property(store, "_store", property(lambda _: below))


def with_property(store: Store, name: str, replacement: property) -> Store:
    """Return a twin of a store that shares all of the store's state, but for one attribute."""
    kind = type(store)
    twin: Store = object.__new__(type(kind.__name__, (kind,), {name: replacement}))
    twin.__dict__ = store.__dict__
    return twin


def zip_is_for_writing(store: ZipStore) -> bool:
    """Whether opening a ZipStore may change its file. `read_only` need not agree with the mode."""
    return store._zmode != "r"


def zip_was_closed(store: ZipStore) -> bool:
    """Whether a ZipStore was open once and is no longer, which no public attribute tells."""
    return hasattr(store, "_zf") and not store._is_open


# fsspec


def start_event_loop() -> None:
    """Start the loop behind fsspec's blocking calls if need be, or raise RuntimeError.

    Like zarr, fsspec waits for ever on a loop whose thread once failed to start, and its
    `reset_after_fork` would leave a thread hanging that has already been handed that loop.
    """
    loop = fsspec.asyn.get_loop()
    if not loop.is_running():
        with fsspec.asyn.get_lock():
            if fsspec.asyn.iothread[0] is None:
                thread = threading.Thread(target=loop.run_forever, name="fsspecIO", daemon=True)
                thread.start()
                fsspec.asyn.iothread[0] = thread


def cached_file(cache: AbstractFileSystem, path: str) -> str:
    """Return the local path at which a cache keeps its copy of a file.

    The public `pop_from_cache` only removes files that are in a cache's index. `simplecache` has
    no index, and no index lists a failed download.
    """
    return os.path.join(cache.storage[-1], str(cache._mapper(path)))


async def close_session(fs: AbstractFileSystem) -> None:
    """Close the aiohttp session of a file system, if it has one.

    The public `set_session` would open a session in order to return it.
    """
    if session := vars(fs).get("_session"):
        await session.close()


# s3fs


async def call(fs: AbstractFileSystem, operation: str, **parameters: object) -> dict[str, Any]:
    """Make one call of S3's API, with the file system's settings and retries.

    The public `call_s3` blocks, so it cannot run on an event loop.
    """
    response: dict[str, Any] = await fs._call_s3(operation, **fs.req_kw, **parameters)
    return response


async def close_s3fs_clients(fs: AbstractFileSystem) -> None:
    """Close a file system's clients. s3fs has one for each region, and makes only one public."""
    if creator := vars(fs).get("_s3creator"):
        await creator.__aexit__(None, None, None)


# adlfs, which has no setting for what it does at exit


def _detach_inherited() -> None:
    while _finalizers:
        _finalizers.pop().detach()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_detach_inherited)


def drop_failing_finalizers(fs: AbstractFileSystem) -> None:
    """Keep adlfs from closing a file system at exit on an event loop that does not run.

    An asynchronous instance has no loop, so adlfs prints a traceback. In a forked child the loop
    has no thread, so adlfs waits for ever.
    """
    for reference in weakref.getweakrefs(fs):
        if isinstance(finalizer := getattr(reference, "__callback__", None), weakref.finalize):
            if fs.asynchronous:
                finalizer.detach()
            else:
                _finalizers.add(finalizer)


async def close_adlfs_clients(fs: AbstractFileSystem) -> None:
    """Close a file system's connections on the running loop, in place of adlfs's finalizers."""
    await fs.service_client.close()
    # A credential may be a text, or have a `close` that is no coroutine.
    if hasattr(fs.credential, "__aexit__"):
        await fs.credential.close()


# Facts that a library gives only in the text of an error, which any release may reword


def obstore_not_implemented(error: Exception) -> bool:
    """Whether the server answered 501, for which obstore has no class of error."""
    return "status code: 501 " in str(error)


def obstore_write_in_progress(error: Exception) -> bool:
    """Whether obstore's AlreadyExistsError only means that S3 met another write to the key."""
    return "ConditionalRequestConflict" in str(error)


def obstore_deletion_denied(error: Exception) -> bool:
    """Whether S3 forbade a deletion, which it says in the body of an answer that succeeds."""
    return "(code: AccessDenied)" in str(error)


def obstore_retried(error: BaseException) -> bool:
    """Whether obstore sent the request more than once."""
    return re.search(r", after [1-9]\d* retries", str(error)) is not None


def obstore_interrupted(error: Exception) -> bool:
    """Whether the connection was reset during a write or a deletion, and obstore gave up."""
    return "kind: Interrupted" in str(error) and not obstore_retried(error)


def obstore_url(error: Exception) -> str | None:
    """Return the scheme and the host of the request that failed."""
    found = re.search(r"Error performing [A-Z]+ (https?://[^/?\s]+)", str(error))
    return found[1] if found else None


def obstore_range_ignored(error: Exception) -> bool:
    """Whether the server answered a request for a range with the whole object, or with less."""
    return re.search("RangeNotSupported|NotPartial|UnexpectedRange", str(error)) is not None


def icechunk_absent(error: Exception) -> bool:
    """Whether Icechunk says that it does not or cannot hold a key. The error's class varies."""
    first_line = str(error).strip(" x\n").partition("\n")[0]
    return isinstance(error, KeyError) or first_line.startswith(_ICECHUNK_ABSENT)


def gcsfs_forbidden(error: Exception) -> bool:
    """Whether Google answered 403, for which gcsfs raises a plain OSError."""
    return type(error) is OSError and str(error).startswith("Forbidden: ")


def xrootd_absent(error: Exception) -> bool:
    """Whether the server has no file at the path. fsspec-xrootd raises only plain OSErrors."""
    # The protocol's kXR_NotFound, kXR_NotFile and kXR_isDirectory, and a path through a file.
    return re.search(r"\[(3011|3015|3016)\]|\[3005\].*; not a directory", str(error)) is not None


def xrootd_forbidden(error: Exception) -> bool:
    """Whether the server answered kXR_NotAuthorized."""
    return "[3010]" in str(error)
