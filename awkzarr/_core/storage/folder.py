"""The store for a local folder, whose files appear in one step and survive a power cut.

Nothing is taken for granted beyond POSIX: a file's bytes are on the disk once the file is synced,
and its name, or the removal of its name, once its folder is synced.
"""

import errno
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from itertools import repeat

from awkzarr._core import errors, threads
from awkzarr._core.errors import printable
from awkzarr._core.format import documents
from awkzarr._core.storage.store import (
    ABSENT,
    TEMPORARY,
    Bytes,
    Put,
    Reduced,
    Span,
    Store,
    SyncError,
    temporary_name,
)

# A file of this size is synced as soon as it is written. Smaller files wait for the end: a sync
# holds up the making of other files, and hundreds take half the time if they are synced together.
_OWN_SYNC_BYTES = 1 << 20
_UNSUPPORTED = (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL)
# Errors to ignore when a folder is synced. The user may lack the rights to a folder above the
# dataset, and Windows and some file systems cannot sync folders at all.
_FOLDER_NOT_SYNCABLE = (*_UNSUPPORTED, errno.EACCES, errno.EPERM, errno.EBADF, errno.EROFS)
# How often to write a temporary file, if a vacuum or a purge keeps deleting it.
_PLACE_TRIES = 3
_BINARY = getattr(os, "O_BINARY", 0)
# The seconds to wait before each retry, while a reader on Windows holds a file to be replaced.
_REPLACE_PAUSES = (0.001, 0.004, 0.016, 0.064, 0.256, 0.512)


def _sync(path: str, *, drive: bool = False) -> None:
    """Sync a file or a folder. With `drive`, on macOS, empty the drive's own cache instead."""
    try:
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    except FileNotFoundError:
        # The file was removed meanwhile, as those of a discarded part are.
        return
    except OSError as error:
        _sync_failed(path, error)
        return
    try:
        if sys.platform == "darwin" and drive:
            import fcntl

            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        else:
            os.fsync(descriptor)
    except OSError as error:
        # Network file systems have nothing stronger than `fsync`.
        if not (drive and error.errno in _UNSUPPORTED):
            _sync_failed(path, error)
    finally:
        os.close(descriptor)


def _sync_failed(path: str, error: OSError) -> None:
    """Raise `SyncError` for a failed sync, unless the path is a folder that cannot be synced."""
    if not (error.errno in _FOLDER_NOT_SYNCABLE and os.path.isdir(path)):
        raise SyncError(*error.args) from error


def _empty_drive_cache(path: str) -> None:
    """Empty the drive's own cache on macOS, where `fsync` leaves data that a power cut loses."""
    if sys.platform == "darwin":
        _sync(path, drive=True)


def _folders_above(path: str) -> Iterator[str]:
    """Yield the folders that lead to a path and that may be new, the nearest first.

    The program that made them may not have synced them. The walk ends at a mount point, or below a
    folder that this user cannot write to.
    """
    path = os.path.realpath(path)
    while not os.path.ismount(path):
        path = os.path.dirname(path)
        if not os.access(path, os.W_OK):
            return
        yield path


class Syncs:
    """The files and folders on one drive that have yet to be synced. Safe to use from threads."""

    def __init__(self, *, enabled: bool = True) -> None:
        self.enabled = enabled
        self._running = threads.Background(_sync)
        self._small_files: list[str] = []
        self._folders: set[str] = set()
        #: The files that were synced and then renamed into place, and so need no further sync.
        self.placed: set[str] = set()

    def file(self, path: str, size: int = 0) -> None:
        """Note that a file is complete. A large file's sync starts now, in the background."""
        if self.enabled and size >= _OWN_SYNC_BYTES:
            self._running.add(path)
        elif self.enabled:
            self._small_files.append(path)

    def file_now(self, path: str) -> None:
        """Sync one file at once, without waiting for the other syncs."""
        if self.enabled:
            _sync(path)
            _empty_drive_cache(path)

    def folder(self, path: str) -> None:
        """Note that a folder has gained or lost a name. It is synced once, in `finish`."""
        if self.enabled:
            self._folders.add(path)

    def finish(self, *files: str) -> None:
        """Sync all that was noted, and `files`. After a `SyncError`, later calls raise it too."""
        if not self.enabled:
            return
        paths = list(files)
        for waiting in (self._small_files, self._folders):
            paths += [waiting.pop() for _ in range(len(waiting))]
        self._running.finish(paths)
        # Emptying the drive's cache is slow, and one call covers all earlier syncs. A new file
        # always comes with its folder, so `paths` is empty only if nothing was synced.
        if sys.platform == "darwin" and (path := next(filter(os.path.exists, paths), None)):
            _empty_drive_cache(path)


def _temporary_beside(path: str) -> str:
    return os.path.join(os.path.dirname(path), temporary_name())


def _seek_and_read(descriptor: int, count: int, start: int) -> bytes:
    os.lseek(descriptor, start, os.SEEK_SET)
    return os.read(descriptor, count)


def _read_file(path: str, starts: Sequence[int], counts: Sequence[int]) -> list[bytes]:
    """Return ranges of a file, read through a descriptor that no thread or process shares."""
    pread = getattr(os, "pread", _seek_and_read)
    descriptor = os.open(path, os.O_RDONLY | _BINARY)
    try:
        found = list(map(pread, repeat(descriptor), counts, starts))
        # One call may return fewer bytes than were asked for, as it does beyond 2 GiB.
        for i in range(len(found)) if sum(map(len, found)) < sum(counts) else ():
            while (left := counts[i] - len(found[i])) and (
                more := pread(descriptor, left, starts[i] + len(found[i]))
            ):
                found[i] += more
        return found
    finally:
        os.close(descriptor)


def _make_folder(path: str, syncs: Syncs) -> None:
    """Make a folder and its parents, and note for a sync each folder that gains a name."""
    above = os.path.dirname(path)
    try:
        # Asking first whether the folder exists would double the calls for thousands of arrays.
        os.mkdir(path)
    except FileNotFoundError:
        if above == path:
            raise
        _make_folder(above, syncs)
        with suppress(FileExistsError):
            os.mkdir(path)
    except OSError:
        if not os.path.isdir(path):
            raise
        return
    syncs.folder(above)


def _write_new(path: str, data: Bytes) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | _BINARY, 0o666)
    try:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(descriptor, rest) :]
    finally:
        os.close(descriptor)


def _replace(source: str, target: str) -> None:
    # Windows refuses while a reader has the target open. awkzarr's readers soon close it.
    for pause in _REPLACE_PAUSES if sys.platform == "win32" else ():
        with suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(pause)
    return os.replace(source, target)


def _rename_with_folder(source: str, target: str) -> None:
    """Move `source` into a new folder, and rename that to `target`'s folder.

    The rename fails if `target`'s folder already has a file, so only one writer can win.
    """
    folder = os.path.dirname(target)
    new_folder = _temporary_beside(folder)
    os.mkdir(new_folder)
    try:
        os.rename(source, os.path.join(new_folder, os.path.basename(target)))
        if os.name == "nt":
            # Unlike POSIX, Windows does not rename onto an empty folder.
            with suppress(OSError):
                os.rmdir(folder)
        os.rename(new_folder, folder)
    except OSError:
        shutil.rmtree(new_folder, ignore_errors=True)
        raise


def _link(source: str, target: str, *, own_folder: bool) -> None:
    """Give the file `source` the name `target`, or raise `FileExistsError` if that is taken.

    `own_folder` says that `target` is alone in its folder, which is made here. That allows a
    rename without a race on a file system that has no hard links.
    """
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


def _link_unless_taken(source: str, target: str, *, own_folder: bool = False) -> None:
    with suppress(FileExistsError):
        _link(source, target, own_folder=own_folder)


@contextmanager
def _temporary(beside: str, syncs: Syncs) -> Iterator[str]:
    """Yield a temporary path next to `beside`. A file that is left there is removed afterwards."""
    temporary, pid = _temporary_beside(beside), os.getpid()
    _make_folder(os.path.dirname(temporary), syncs)
    try:
        yield temporary
    finally:
        # A forked child also leaves this block as it exits, while its parent still writes the file.
        if os.getpid() == pid:
            with suppress(OSError):
                os.unlink(temporary)


def _place(
    data: Bytes,
    beside: str,
    syncs: Syncs,
    sync: Callable[[str], None],
    give_name: Callable[[str], None],
) -> None:
    """Write `data` to a temporary file, and pass that file to `sync` and then to `give_name`."""
    for tries_left in reversed(range(_PLACE_TRIES)):
        with _temporary(beside, syncs) as temporary:
            _write_new(temporary, data)
            sync(temporary)
            try:
                give_name(temporary)
                return
            except FileNotFoundError:
                # A purge or a vacuum has deleted the file, taking it for a killed writer's.
                if not tries_left:
                    raise


@contextmanager
def new_file(path: str, *, replace: bool, durable: bool) -> Iterator[str]:
    """Yield a temporary path. The file written there becomes `path` if the block ends well.

    Without `replace`, a file that is at `path` by then stays, and `FileExistsError` is raised. On a
    file system without hard links, that check is not free of races.
    """
    # Sync a replacement even without `durable`, or a power cut could lose the old file and the new.
    syncs = Syncs(enabled=durable or (replace and os.path.exists(path)))
    outcome, name = errors.current_outcome(), printable(path)
    with _temporary(path, syncs) as temporary:
        yield temporary
        syncs.file_now(temporary)
        before, outcome.note = outcome.note, f"{name}: {errors.IN_DOUBT}"
        try:
            if replace:
                _replace(temporary, path)
            else:
                _link(temporary, path, own_folder=False)
        except (FileExistsError, PermissionError):
            outcome.note = before
            raise
        outcome.note = f"{name}: {errors.COMMITTED}"
    for folder in _folders_above(path) if syncs.enabled else ():
        syncs.folder(folder)
    syncs.finish()


class Folder(Store):
    """A local folder, used without zarr's event loop. The key "" is `root` itself."""

    needs_syncs = reads_directly = True
    # With "/", each array would need a second folder, and a sync of that.
    chunk_separator = "."
    #: The syncs that `sync` will finish. None if each change waits for its own syncs.
    _deferred: Syncs | None = None

    def __init__(self, root: str, name: str | None = None, read_only: bool = False) -> None:
        self.root, self.read_only = os.path.abspath(root), read_only
        self.name = printable(name or root)

    def __reduce__(self) -> Reduced:
        return Folder, (self.root, self.name, self.read_only)

    def _path(self, key: str) -> str:
        return f"{self.root}/{key}" if key else self.root

    def child(self, path: str) -> "Folder":
        if not path:
            return self
        child = Folder(self._path(path), f"{self.name.rstrip('/')}/{path}", self.read_only)
        child._deferred = self._deferred
        return child

    def parent(self) -> "tuple[Folder, str] | None":
        folder, name = os.path.split(self.root)
        return (Folder(folder), name) if name else None

    def link_target(self) -> "Folder | None":
        real = os.path.realpath(self.root)
        return None if real == self.root else Folder(real, self.name)

    def get(self, key: str, limit: int | None = None) -> bytes | None:
        try:
            with open(self._path(key), "rb", buffering=0) as file:
                if limit is not None and os.fstat(file.fileno()).st_size > limit:
                    return file.read(limit + 1)
                return file.readall()
        except ABSENT:
            return None

    def read(self, span: Span) -> Bytes | None:
        found = self.read_ranges(span.key, [span.start], [span.stop - span.start])
        return None if found is None else found[0]

    def read_ranges(
        self, key: str, starts: Sequence[int], counts: Sequence[int]
    ) -> list[bytes] | None:
        try:
            return _read_file(self._path(key), starts, counts)
        except ABSENT:
            return None

    def size(self, key: str) -> int | None:
        try:
            return os.stat(self._path(key)).st_size
        except ABSENT:
            return None

    def names(self, folder: str = "") -> list[str]:
        try:
            return os.listdir(self._path(folder))
        except ABSENT:
            return []

    def sizes(self, folder: str) -> dict[str, int]:
        keys = (
            os.path.relpath(os.path.join(place, name), self.root).replace(os.sep, "/")
            for place, _, names in os.walk(self._path(folder))
            for name in names
        )
        return {key: size for key in keys if (size := self.size(key)) is not None}

    def is_file(self, key: str = "") -> bool:
        return os.path.isfile(self._path(key))

    def temporaries(
        self, folders: Sequence[str], cutoff: str, *, thorough: bool = False
    ) -> list[str]:
        # A file that is younger than this call belongs to a live writer.
        keys, cutoff = [], min(cutoff, documents.time_text(documents.now()))
        for folder in folders:
            for name in filter(TEMPORARY.fullmatch, self.names(folder)):
                with suppress(FileNotFoundError):
                    key = f"{folder}/{name}" if folder else name
                    changed = datetime.fromtimestamp(os.path.getmtime(self._path(key)), UTC)
                    if documents.time_text(changed) < cutoff:
                        keys.append(key)
        return keys

    @contextmanager
    def _syncing(self) -> Iterator[Syncs]:
        """Yield the `Syncs` for a change, and finish them afterwards unless they are deferred."""
        yield (syncs := self._deferred or Syncs())
        if syncs is not self._deferred:
            syncs.finish()

    def put(self, key: str, data: Bytes) -> None:
        self._put(key, data, Syncs.finish, _replace)

    def put_absent(self, key: str, data: Bytes) -> None:
        self._put(key, data, Syncs.file_now, _link_unless_taken)

    def _put(
        self,
        key: str,
        data: Bytes,
        sync: Callable[[Syncs, str], None],
        give_name: Callable[[str, str], None],
    ) -> None:
        path = self._path(key)
        with self._syncing() as syncs:
            # Sync before the rename, or a power cut could leave the name with an empty file.
            _place(data, path, syncs, partial(sync, syncs), lambda new: give_name(new, path))
            syncs.placed.add(path)
            syncs.folder(os.path.dirname(path))

    def put_unsynced(self, key: str, data: Bytes) -> None:
        path = self._path(key)
        with self._syncing() as syncs:
            _place(data, path, syncs, lambda _: None, lambda new: _replace(new, path))
            syncs.file(path)
            syncs.folder(os.path.dirname(path))

    def create(self, key: str, data: Bytes, *, durable: bool) -> None:
        """Create a file. On a file system without hard links, it must be alone in its folder."""
        folder = os.path.dirname(path := self._path(key))
        link = partial(_link_unless_taken, target=path, own_folder=True)
        with (self if durable else self.deferred(durable=False))._syncing() as syncs:
            _place(data, folder, syncs, syncs.finish, link)
            # Sync even if the name seemed taken: NFS can report that for a link that it just made.
            syncs.folder(folder)
            syncs.folder(os.path.dirname(folder))

    def delete(self, key: str) -> None:
        path = self._path(key)
        if sys.platform == "win32":
            # Windows does not delete a file that a sync has open.
            with suppress(OSError):
                self.sync()
        with self._syncing() as syncs, suppress(FileNotFoundError):
            if os.path.isdir(path) and not os.path.islink(path):
                shutil.rmtree(path)
            else:
                os.unlink(path)
            syncs.folder(os.path.dirname(path))

    @contextmanager
    def putting(self) -> Iterator[Put]:
        made: set[str] = set()

        def put(key: str, data: Bytes) -> None:
            path = self._path(key)
            if (folder := os.path.dirname(path)) not in made:
                _make_folder(folder, syncs)
                syncs.folder(folder)
                made.add(folder)
            _write_new(path, data)
            syncs.file(path, memoryview(data).nbytes)

        with self._syncing() as syncs:
            yield put

    def deferred(self, *, durable: bool = True) -> "Folder":
        same = Folder(self.root, self.name, self.read_only)
        same._deferred = Syncs(enabled=durable)
        return same

    def sync(self) -> None:
        if self._deferred is not None:
            self._deferred.finish()

    def include(self, key: str, *, inside: bool = True) -> None:
        top = self._path(key)
        with self._syncing() as syncs:
            if not syncs.enabled or top in syncs.placed or not os.path.exists(top):
                return
            if key:
                syncs.folder(os.path.dirname(top))
            if os.path.isfile(top):
                syncs.file(top)
            elif not inside:
                syncs.folder(top)
            for place, _, names in os.walk(top) if inside else ():
                syncs.folder(place)
                for name in names:
                    syncs.file(os.path.join(place, name))

    def sync_path(self, key: str) -> None:
        """Sync a key that another library has just written or deleted, and each folder above it."""
        disk = self.deferred()
        disk.include(key)
        while key:
            key = key.rpartition("/")[0]
            disk.include(key, inside=False)
        disk.include_above([])
        disk.sync()

    def include_above(self, names: Sequence[str]) -> None:
        with self._syncing() as syncs:
            for folder in _folders_above(self.root) if syncs.enabled else ():
                syncs.folder(folder)
                for path in (os.path.join(folder, name) for name in names):
                    if path not in syncs.placed and os.access(path, os.R_OK | os.W_OK):
                        syncs.file(path)
