"""What adlfs does at exit, for which it has no setting."""

import os
import weakref
from typing import Any

from fsspec import AbstractFileSystem

_finalizers: set["weakref.finalize[Any, Any]"] = set()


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


async def close_clients(fs: AbstractFileSystem) -> None:
    """Do what those finalizers would have done, on the running loop."""
    await fs.service_client.close()
    # A credential may be a text, or have a `close` that is no coroutine.
    if hasattr(fs.credential, "__aexit__"):
        await fs.credential.close()
