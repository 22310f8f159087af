"""A folder on a file system, and files that appear in one step and survive a power cut."""

import errno
import os
import re
import secrets
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import repeat
from operator import sub

from awkzarr import _threads
from awkzarr._errors import printable
from awkzarr._stores.store import Bytes, Put, Reduced, Span, Store

#: What a killed `put` or `create` leaves behind: ours, and that of zarr's LocalStore.
TEMPORARY = re.compile(r"\.awkzarr-[0-9a-f]{16}\.tmp|zarr\.[0-9a-f]{32}\.partial")

_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
_BINARY = getattr(os, "O_BINARY", 0)
_UNSUPPORTED = (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL)
# In seconds, while a reader on Windows holds a file that is to be replaced.
_REPLACE_PAUSES = (0.001, 0.004, 0.016, 0.064, 0.256, 0.512)


def _temporary_beside(path: str) -> str:
    return os.path.join(os.path.dirname(path), f".awkzarr-{secrets.token_hex(8)}.tmp")


def _seek_and_read(descriptor: int, count: int, start: int) -> bytes:
    os.lseek(descriptor, start, os.SEEK_SET)
    return os.read(descriptor, count)


def read_ranges(path: str, starts: Sequence[int], counts: Sequence[int]) -> list[bytes]:
    """Bytes of a file, through a descriptor that no other thread or process shares."""
    pread = getattr(os, "pread", _seek_and_read)
    descriptor = os.open(path, os.O_RDONLY | _BINARY)
    try:
        found = list(map(pread, repeat(descriptor), counts, starts))
        for i in range(len(found)) if sum(map(len, found)) < sum(counts) else ():
            while (left := counts[i] - len(found[i])) and (
                more := pread(descriptor, left, starts[i] + len(found[i]))
            ):
                found[i] += more
        return found
    finally:
        os.close(descriptor)


def read_range(path: str, start: int, stop: int) -> bytes:
    return read_ranges(path, [start], [stop - start])[0]


def fsync(path: str) -> None:
    """Hand a file, or a folder's list of names, to the drive."""
    try:
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError:
        # A folder above the dataset may be closed to us, and Windows and some file systems
        # cannot sync folders at all.
        if not os.path.isdir(path):
            raise


def _empty_drive_cache(path: str) -> None:
    """On macOS, `fsync` leaves data in the drive's own cache, where a power cut loses it."""
    if sys.platform == "darwin":
        import fcntl

        try:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            finally:
                os.close(descriptor)
        except OSError as error:
            # Network file systems have nothing stronger than `fsync`.
            if error.errno not in _UNSUPPORTED and not os.path.isdir(path):
                raise


def _make_durable(paths: Sequence[str]) -> None:
    """Make files and folders of one drive survive a power cut."""
    _threads.each(fsync, paths, parallel=len(paths) > 2)
    # This is slow, and one call covers all that was synced before it.
    _empty_drive_cache(paths[0])


def _write_new(path: str, data: Bytes) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | _BINARY, 0o666)
    try:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(descriptor, rest) :]
    finally:
        os.close(descriptor)


def _replace(source: str, target: str) -> None:
    # Windows refuses while a reader has the target open, and ours close it after each read.
    for pause in _REPLACE_PAUSES if sys.platform == "win32" else ():
        with suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(pause)
    return os.replace(source, target)


def _rename_with_folder(source: str, target: str) -> None:
    """Rename a new folder into place, which fails if one with a file in it is there."""
    folder = os.path.dirname(target)
    new_folder = _temporary_beside(folder)
    os.mkdir(new_folder)
    try:
        os.rename(source, os.path.join(new_folder, os.path.basename(target)))
        if os.name == "nt":
            # Elsewhere, a rename replaces an empty folder in one step.
            with suppress(OSError):
                os.rmdir(folder)
        os.rename(new_folder, folder)
    except OSError:
        shutil.rmtree(new_folder, ignore_errors=True)
        raise


def _link(source: str, target: str, *, own_folder: bool) -> None:
    """Give a file a name, unless the name is taken."""
    if own_folder:
        with suppress(FileExistsError):
            os.mkdir(os.path.dirname(target))
    try:
        return os.link(source, target)
    except OSError:
        pass
    # Either the name is taken, or the file system has no hard links.
    if not os.path.lexists(target):
        try:
            return (_rename_with_folder if own_folder else os.rename)(source, target)
        except OSError:
            if not os.path.lexists(target):
                raise
    raise FileExistsError(f"{printable(target)}: another writer has made this file")


@contextmanager
def new_file(path: str, *, replace: bool, durable: bool, own_folder: bool = False) -> Iterator[str]:
    """Yield a temporary path. The file written there becomes `path` if the block ends well.

    Without `replace`, a file that exists by then stays, and `FileExistsError` is raised. On a
    file system without hard links, that check is free of races only with `own_folder`, which
    says that the file's folder holds nothing else.
    """
    folder = os.path.dirname(path)
    temporary = _temporary_beside(folder if own_folder else path)
    os.makedirs(os.path.dirname(temporary), exist_ok=True)
    try:
        yield temporary
        # Otherwise a power cut could leave an empty file where a good one was.
        if durable or (replace and os.path.exists(path)):
            _make_durable([temporary])
        if replace:
            _replace(temporary, path)
        else:
            _link(temporary, path, own_folder=own_folder)
    finally:
        with suppress(OSError):
            os.unlink(temporary)
    if durable:
        _make_durable([folder, os.path.dirname(folder)])


class Folder(Store):
    """A local folder, used without zarr's event loop. The key "" is `root` itself."""

    def __init__(self, root: str, name: str | None = None, read_only: bool = False) -> None:
        self.root, self.read_only = os.path.abspath(root), read_only
        self.name = printable(name or root)

    def __reduce__(self) -> Reduced:
        return Folder, (self.root, self.name, self.read_only)

    def _path(self, key: str) -> str:
        return f"{self.root}/{key}" if key else self.root

    def child(self, path: str) -> "Folder":
        name = f"{self.name.rstrip('/')}/{path}"
        return Folder(self._path(path), name, self.read_only) if path else self

    def parent(self) -> "tuple[Folder, str] | None":
        folder, name = os.path.split(self.root)
        return (Folder(folder), name) if name else None

    def get(self, key: str, limit: int | None = None) -> bytes | None:
        try:
            with open(self._path(key), "rb", buffering=0) as file:
                if limit is not None and os.fstat(file.fileno()).st_size > limit:
                    return file.read(limit + 1)
                return file.readall()
        except _ABSENT:
            return None

    def read(self, span: Span) -> Bytes | None:
        return self.read_spans([span])[0]

    def read_spans(self, spans: Sequence[Span]) -> list[Bytes | None]:
        keys, starts, stops, _ = zip(*spans, strict=True)
        found = self.read_ranges(keys[0], starts, list(map(sub, stops, starts)))
        return [None] * len(spans) if found is None else [*found]

    def read_ranges(
        self, key: str, starts: Sequence[int], counts: Sequence[int]
    ) -> list[bytes] | None:
        """Several parts of one file, or None if it is absent. Every ranged read comes here."""
        try:
            return read_ranges(self._path(key), starts, counts)
        except _ABSENT:
            return None

    def size(self, key: str) -> int | None:
        try:
            return os.stat(self._path(key)).st_size
        except _ABSENT:
            return None

    def names(self, folder: str = "") -> list[str]:
        try:
            return os.listdir(self._path(folder))
        except _ABSENT:
            return []

    def sizes(self, folder: str) -> dict[str, int]:
        keys = (
            os.path.relpath(os.path.join(place, name), self.root).replace(os.sep, "/")
            for place, _, names in os.walk(self._path(folder))
            for name in names
        )
        return {key: size for key in keys if (size := self.size(key)) is not None}

    def put(self, key: str, data: Bytes) -> None:
        with new_file(self._path(key), replace=True, durable=False) as temporary:
            _write_new(temporary, data)

    def create(self, key: str, data: Bytes, *, durable: bool) -> None:
        path = self._path(key)
        try:
            with new_file(path, replace=False, durable=durable, own_folder=True) as temporary:
                _write_new(temporary, data)
        except FileExistsError:
            # `makedirs` raises it too, for a file that stands where a folder should be.
            if not os.path.lexists(path):
                raise

    def delete(self, key: str) -> None:
        path = self._path(key)
        with suppress(FileNotFoundError):
            if os.path.isdir(path) and not os.path.islink(path):
                shutil.rmtree(path)
            else:
                os.unlink(path)

    @contextmanager
    def putting(self) -> Iterator[Put]:
        made: set[str] = set()

        def put(key: str, data: Bytes) -> None:
            path = self._path(key)
            if (folder := path.rpartition("/")[0]) not in made:
                # Asking first whether it exists would double the calls for thousands of arrays.
                try:
                    os.mkdir(folder)
                except (FileNotFoundError, FileExistsError):
                    os.makedirs(folder, exist_ok=True)
                made.add(folder)
            _write_new(path, data)

        yield put

    def flush(self, folder: str) -> None:
        top = self._path(folder)
        paths = [self.root, os.path.dirname(top), os.path.dirname(self.root)]
        if os.path.isfile(top):
            paths.append(top)
        for place, _, names in os.walk(top):
            paths += [place, *(os.path.join(place, name) for name in names)]
        _make_durable(paths)
