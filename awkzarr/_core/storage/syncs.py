"""Makes files and folders survive a power cut.

Nothing is taken for granted beyond POSIX: a file's bytes are on the disk once the file is synced,
and its name, or the removal of its name, once its folder is.
"""

import errno
import os
import sys
from collections.abc import Iterator

from awkzarr._core import threads
from awkzarr._core.storage.store import SyncError

# Syncs hold up the making of other files. Small files have few bytes to send early, and hundreds
# of them take half the time if they are all synced together at the end.
_OWN_SYNC_BYTES = 1 << 20
_UNSUPPORTED = (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL)
# A folder above the dataset may be closed to us, and Windows and some file systems cannot sync
# folders at all.
_NOT_FOR_FOLDERS = (*_UNSUPPORTED, errno.EACCES, errno.EPERM, errno.EBADF, errno.EROFS)


def _sync(path: str, *, drive: bool = False) -> None:
    """Hand a file, or a folder's list of names, to the drive; or empty the drive's cache."""
    try:
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    except FileNotFoundError:
        # The file was removed meanwhile, as those of a discarded part are.
        return
    except OSError as error:
        _fail(path, error)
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
            _fail(path, error)
    finally:
        os.close(descriptor)


def _fail(path: str, error: OSError) -> None:
    if not (error.errno in _NOT_FOR_FOLDERS and os.path.isdir(path)):
        raise SyncError(*error.args) from error


def _empty_drive_cache(path: str) -> None:
    """On macOS, `fsync` leaves data in the drive's own cache, where a power cut loses it."""
    if sys.platform == "darwin":
        _sync(path, drive=True)


def folders_above(path: str) -> Iterator[str]:
    """The folders that lead to a path and that may be new, the nearest first.

    Nothing tells whether whoever made them has synced them. The walk ends at a mount point, or
    below a folder in which this user can make nothing.
    """
    path = os.path.realpath(path)
    while not os.path.ismount(path):
        path = os.path.dirname(path)
        if not os.access(path, os.W_OK):
            return
        yield path


class Syncs:
    """The syncs that some changes on one drive still need. Threads can share it."""

    def __init__(self, *, enabled: bool = True) -> None:
        self.enabled = enabled
        self._running = threads.Background(_sync)
        self._small_files: list[str] = []
        self._folders: set[str] = set()
        #: The files that were put in place after their sync.
        self.placed: set[str] = set()

    def file(self, path: str, size: int = 0) -> None:
        """Note that a file is complete. The sync of a large one starts now."""
        if self.enabled and size >= _OWN_SYNC_BYTES:
            self._running.add(path)
        elif self.enabled:
            self._small_files.append(path)

    def file_now(self, path: str) -> None:
        """Sync one file, without waiting for the others."""
        if self.enabled:
            _sync(path)
            _empty_drive_cache(path)

    def folder(self, path: str) -> None:
        """Note that a folder's names have changed. More may change, so its sync is put off."""
        if self.enabled:
            self._folders.add(path)

    def finish(self, *files: str) -> None:
        """Return when all is on the disk. After one `SyncError`, every later call raises too."""
        if not self.enabled:
            return
        paths = list(files)
        for waiting in (self._small_files, self._folders):
            paths += [waiting.pop() for _ in range(len(waiting))]
        self._running.finish(paths)
        # This is slow, and one call covers all that was synced before it. A new file always comes
        # with its folder, so `paths` is empty only if nothing was synced.
        if sys.platform == "darwin" and (path := next(filter(os.path.exists, paths), None)):
            _empty_drive_cache(path)
