"""File systems that keep their files in a local folder, and have the habits of real ones."""

import os
from pathlib import Path

from fsspec import AbstractFileSystem
from fsspec.asyn import AsyncFileSystem


def _describe(path):
    status = os.stat(path)
    kind = "directory" if os.path.isdir(path) else "file"
    return {"name": path, "size": status.st_size, "type": kind}


def _list(path):
    if os.path.isfile(path):
        return [_describe(path)]
    return [_describe(f"{path}/{name}") for name in os.listdir(path)]


class Hub(AbstractFileSystem):
    """Like hf://: it blocks, it caches listings, and `invalidate_cache` forgets the repository."""

    protocol, root_marker, cachable = "hub", "/", False

    def __init__(self, on_read=lambda path: None, on_lookup=lambda: None):
        super().__init__()
        self._on_read, self._on_lookup, self._found = on_read, on_lookup, False

    def invalidate_cache(self, path=None):
        self.dircache.clear()
        self._found = False

    def ls(self, path, detail=True):
        if not self._found:
            self._on_lookup()
            self._found = True
        if (listing := self.dircache.get(path)) is None:
            listing = self.dircache[path] = _list(path)
        return listing if detail else [one["name"] for one in listing]

    def cat_file(self, path, start=None, end=None):
        if path not in self.ls(self._parent(path), detail=False):
            raise FileNotFoundError(path)
        self._on_read(path)
        return Path(path).read_bytes()[start:end]


class XRootD(AsyncFileSystem):
    """Like fsspec-xrootd 0.5, whose messages these are."""

    protocol, root_marker = "root", "/"

    def __init__(self, asynchronous=False, forbidden="\0"):
        super().__init__(asynchronous=asynchronous)
        if self.loop is None:
            raise RuntimeError("Loop is not running")
        self._open_files, self._forbidden = {}, forbidden

    def invalidate_cache(self, path=None):
        self._open_files.clear() if path is None else self._open_files.pop(path, None)

    def _check(self, path, doing):
        start = f"{doing}: [ERROR] Server responded with an error:"
        if self._forbidden in path:
            raise OSError(f"{start} [3010] Unable to open {path}; permission denied\n")
        if os.path.isfile(os.path.dirname(path)):
            raise OSError(f"{start} [3005] Unable to open {path}; not a directory\n")
        if not os.path.exists(path):
            raise OSError(f"{start} [3011] Unable to open {path}; no such file or directory\n")

    async def _info(self, path, **options):
        self._check(path, "File stat request failed")
        return _describe(path)

    async def _ls(self, path, detail=True, **options):
        self._check(path, "File stat request failed")
        return _list(path) if detail else os.listdir(path)

    async def _cat_file(self, path, start, end, **options):
        if path not in self._open_files:
            self._check(path, "Failed to open file")
            self._open_files[path] = Path(path).read_bytes()
        return self._open_files[path][start:end]


class Google(AsyncFileSystem):
    """Like gcsfs. Without the right to list, an absent object is forbidden."""

    protocol, root_marker = "gs", "/"

    def __init__(self, exclusive=True, may_list=True, base=None, **options):
        super().__init__(**options)
        self._exclusive, self._may_list, self.base = exclusive, may_list, base

    async def _info(self, path, **options):
        return _describe(path)

    async def _ls(self, path, detail=True, **options):
        return _list(path) if detail else [one["name"] for one in _list(path)]

    async def _cat_file(self, path, start=None, end=None, **options):
        if not self._may_list and not os.path.exists(path):
            raise OSError(f"Forbidden: {path}\nThe caller does not have storage.objects.get access")
        return Path(path).read_bytes()[start:end]

    async def _pipe_file(self, path, value, mode="overwrite", **options):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "xb" if mode == "create" and self._exclusive else "wb") as file:
            file.write(value)

    async def _rm_file(self, path, **options):
        os.unlink(path)
