"""Private names of zarr-python."""

import asyncio
import threading

from zarr.abc.store import Store
from zarr.core.sync import _get_lock, _get_loop, iothread, sync
from zarr.storage import WrapperStore, ZipStore


async def _running_loop() -> asyncio.AbstractEventLoop:
    return asyncio.get_running_loop()


def event_loop() -> asyncio.AbstractEventLoop:
    """The running loop on which zarr calls its stores; RuntimeError if its thread cannot start.

    No public call reaches that loop, and a store that zarr has used breaks on any other.
    """
    if not (loop := _get_loop()).is_running():
        # If the thread once failed to start, zarr keeps the loop and would wait on it for ever.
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
    """The store inside any wrappers, which have no public attribute for it."""
    while isinstance(store, WrapperStore):
        store = store._store
    return store


def with_innermost(store: Store, replacement: Store) -> Store:
    """The same wrappers around another store. They share their state with the originals.

    A wrapper's constructor may take any arguments, so it cannot be called again.
    """
    if not isinstance(store, WrapperStore):
        return replacement
    below, kind = with_innermost(store._store, replacement), type(store)
    copy: Store = object.__new__(
        type(kind.__name__, (kind,), {"_store": property(lambda _: below)})
    )
    copy.__dict__ = store.__dict__
    return copy


def zip_is_for_writing(store: ZipStore) -> bool:
    """Whether opening it may change the file. `read_only` can be set apart from the mode."""
    return store._zmode != "r"


def zip_was_closed(store: ZipStore) -> bool:
    """Whether it was open once and is no longer, which no public attribute tells."""
    return hasattr(store, "_zf") and not store._is_open
