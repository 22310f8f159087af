"""Private names of fsspec.

The coroutines of an asynchronous file system, such as `_cat_file`, are not among them: fsspec
documents those as its asynchronous interface.
"""

import os
import threading

import fsspec.asyn
from fsspec import AbstractFileSystem


def start_event_loop() -> None:
    """Make sure that the loop behind fsspec's blocking calls runs; RuntimeError if it cannot.

    If its thread once failed to start, fsspec keeps the loop and would wait on it for ever.
    """
    loop = fsspec.asyn.get_loop()
    if not loop.is_running():
        with fsspec.asyn.get_lock():
            if fsspec.asyn.iothread[0] is None:
                thread = threading.Thread(target=loop.run_forever, name="fsspecIO", daemon=True)
                thread.start()
                fsspec.asyn.iothread[0] = thread


def cached_file(cache: AbstractFileSystem, path: str) -> str:
    """Where a cache keeps its copy of a file.

    The public `pop_from_cache` only removes files that are in a cache's index. `simplecache` has
    no index, and a failed download is in none.
    """
    return os.path.join(cache.storage[-1], str(cache._mapper(path)))


async def close_session(fs: AbstractFileSystem) -> None:
    """Close the aiohttp session of a file system, if it has one.

    The public `set_session` would open a session in order to return it.
    """
    if session := vars(fs).get("_session"):
        await session.close()
