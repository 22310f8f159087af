"""Stores on FTP and SFTP servers, where only a rename is exclusive and atomic."""

import ftplib
import io
import re
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from awkzarr._core.format.documents import PART_NAME
from awkzarr._core.storage.fsspec_stores import FileSystemStore
from awkzarr._core.storage.store import (
    Bytes,
    ConditionUnsupported,
    TransientError,
    temporary_name,
)

T = TypeVar("T")

# A part's arrays can be written in place: nobody reads them before the commit, or replaces them.
_IN_AN_ARRAY = re.compile(rf"(^|/)parts/{PART_NAME.pattern}/[^/]+/")
_COMMIT_DOCUMENT = re.compile(r"(^|/)commits/\d+/[^/]+$")
_FAILURES = (OSError, ftplib.Error)
_SWEPT = "a vacuum or a purge has removed the temporary file"
# How often to delete a file and rename onto its name. A rival may take the name in between.
_TRIES = 5


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


def _temporary_beside(path: str) -> str:
    folder, slash, _ = path.rpartition("/")
    return folder + slash + temporary_name()


def _is_transient(error: BaseException) -> bool:
    # FTP's reply 450, "file unavailable", may mean that the file is absent.
    busy = isinstance(error, ftplib.error_temp) and not str(error).startswith("450")
    return busy or isinstance(error, ConnectionError | TimeoutError)


def _refusal(call: Callable[..., object], *args: str) -> Exception | None:
    """Make a request. Return the error if the server refuses it, and None if it succeeds."""
    try:
        call(*args)
    except _FAILURES as error:
        if _is_transient(error):
            raise
        return error
    return None


class _RenamingStore(FileSystemStore):
    """Writes an object under a temporary name, and renames it into place.

    The methods that take a `path` make blocking calls, and must run through `_in_turn`.
    """

    _renames = True

    def _upload(self, path: str, data: Bytes) -> None:
        self.fs.pipe_file(path, bytes(data))

    def _rename(self, source: str, target: str) -> None:
        self.fs.mv(source, target)

    @abstractmethod
    def _mkdir(self, path: str) -> None:
        """Make one folder, in a single request."""

    def _make_folder(self, path: str) -> None:
        """Make a folder and its parents. Unlike `makedirs`, allow for a rival that does the same.

        If the folder cannot be made, the write that follows raises the reason.
        """
        if _refusal(self._mkdir, path) and _parent(path) and not self._exists(path):
            self._make_folder(_parent(path))
            _refusal(self._mkdir, path)

    def _exists(self, path: str) -> bool:
        self.forget_listings()
        try:
            self.fs.info(path)
        except OSError as error:
            if not self._is_absent(error):
                raise
            return False
        return True

    def _write_file(self, path: str, data: Bytes) -> None:
        if _refusal(partial(self._upload, path, data)):
            self._make_folder(_parent(path))
            self._upload(path, data)

    def _replace(self, path: str, data: Bytes) -> None:
        temporary = _temporary_beside(path)
        try:
            self._write_file(temporary, data)
            if not _refusal(self._rename, temporary, path):
                return
            if not self._exists(temporary):
                raise TransientError(_SWEPT)
            # Some servers do not rename onto a file, so the old file must be deleted first. Write
            # in place instead if the server renames nothing at all, or if this is a commit
            # document: between the deletion and the rename, a slow writer could win its number.
            moved = _temporary_beside(path)
            if _COMMIT_DOCUMENT.search(path) or _refusal(self._rename, temporary, moved):
                _refusal(self.fs.rm_file, temporary)
                self._upload(path, data)
                return
            temporary = moved
            for tries_left in reversed(range(_TRIES)):
                _refusal(self.fs.rm_file, path)
                if not (error := _refusal(self._rename, temporary, path)):
                    return
                if not tries_left:
                    raise error
        except _FAILURES:
            with suppress(*_FAILURES):
                self.fs.rm_file(temporary)
            raise

    def _create(self, path: str, data: Bytes) -> bool:
        """Rename a new folder into place, which fails if a folder with a file in it is there."""
        folder, _, name = path.rpartition("/")
        temporary = _temporary_beside(folder)
        try:
            self._make_folder(temporary)
            self._write_file(f"{temporary}/{name}", data)
            error = _refusal(self._rename, temporary, folder)
            if error and not self._exists(path):
                # Not every server renames onto an empty folder. `rmdir` removes only an empty one.
                _refusal(self.fs.rmdir, folder)
                error = _refusal(self._rename, temporary, folder)
            if error is None:
                return True
            if not self._exists(path):
                if not self._exists(temporary):
                    raise TransientError(_SWEPT)
                raise ConditionUnsupported(f"a folder cannot be renamed to {folder}") from error
        except _FAILURES:
            with suppress(*_FAILURES):
                self._discard(temporary, name)
            raise
        self._discard(temporary, name)
        return False

    def _discard(self, folder: str, name: str) -> None:
        _refusal(self.fs.rm_file, f"{folder}/{name}")
        _refusal(self.fs.rmdir, folder)

    async def put_async(self, key: str, data: Bytes) -> None:
        write = self._write_file if _IN_AN_ARRAY.search(key) else self._replace
        await self._in_turn(partial(write, self.path(key), data))

    async def try_create(self, key: str, data: Bytes) -> bool:
        """Create an object together with its folder, in which the object must be alone."""
        return await self._in_turn(partial(self._create, self.path(key), data))


class SftpStore(_RenamingStore):
    """SFTP, through fsspec's file system over paramiko."""

    def _mkdir(self, path: str) -> None:
        self.fs.ftp.mkdir(path)

    def _rename(self, source: str, target: str) -> None:
        # `mv` sends OpenSSH's extension `posix-rename`. Some servers have only SFTP's own rename.
        if _refusal(self.fs.mv, source, target):
            self.fs.ftp.rename(source, target)


def _list_all(ftp: ftplib.FTP, path: str, use_line: Callable[[str], object]) -> None:
    """Do what `FTP.dir` does, but also list names with a leading dot, which vsftpd hides."""
    lines: list[str] = []
    _refusal(partial(ftp.retrlines, f"LIST -a {path}", lines.append))
    inside = [line for line in lines if line.split(maxsplit=8)[8:] not in (["."], [".."])]
    if len(inside) == len(lines):
        # The server does not know the option `-a`, or the path is no folder.
        ftp.retrlines(f"LIST {path}", use_line)
    else:
        for line in inside:
            use_line(line)


class FtpStore(_RenamingStore):
    """FTP, through fsspec's file system over ftplib, whose errors are no `OSError`."""

    async def _in_turn(self, call: Callable[[], T]) -> T:
        def listing_all() -> T:
            # fsspec lists with `dir` if the server lacks MLSD. Replace that method for this call
            # only, since the connection may be the user's.
            ftp = self.fs.ftp
            ftp.dir = partial(_list_all, ftp)
            try:
                return call()
            finally:
                del ftp.dir

        return await super()._in_turn(listing_all)

    def _upload(self, path: str, data: Bytes) -> None:
        # `pipe_file` ends with a second transfer that resumes the first. If a purge has removed
        # a temporary file between the two, a server may make it anew, without the data.
        self.fs.ftp.storbinary(f"STOR {path}", io.BytesIO(data), self.fs.blocksize)

    def _mkdir(self, path: str) -> None:
        self.fs.ftp.mkd(path)

    def classify(self, error: Exception) -> type[OSError]:
        return TransientError if _is_transient(error) else super().classify(error)

    def _is_absent(self, error: OSError) -> bool:
        # fsspec takes any error for an absent file, even a reply that means "try again".
        if error.__cause__ and _is_transient(error.__cause__):
            raise error.__cause__ from None
        return super()._is_absent(error)

    async def _if_present(self, method: str, key: str, **options: object) -> Any:
        # fsspec lists a file as if it were a folder with that file in it.
        if method in ("ls", "find") and await self.size_async(key) is not None:
            return None
        try:
            return await super()._if_present(method, key, **options)
        except ftplib.error_perm:
            # The reply 550 stands for a forbidden file as well as for an absent one.
            if await self._in_turn(partial(self._exists, self.path(key))):
                raise
            return None

    async def get_async(self, key: str, limit: int | None) -> Bytes | None:
        data = await super().get_async(key, limit)
        if data is not None or await self.size_async(key) is None:
            return data
        # Either a rival has just made the file, or fsspec has taken "forbidden" for "absent".
        if (data := await super().get_async(key, limit)) is None and await self.size_async(
            key
        ) is not None:
            raise PermissionError("the server lists this file, and refuses to send it")
        return data
