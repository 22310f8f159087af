"""FTP and SFTP, where a write is neither exclusive nor one step, but a rename is."""

import ftplib
import io
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from awkzarr._core.format.documents import PART_NAME
from awkzarr._core.storage import store
from awkzarr._core.storage.clients.base import ConditionUnsupported, TransientError
from awkzarr._core.storage.clients.files import Files
from awkzarr._core.storage.store import Bytes

T = TypeVar("T")

# No reader looks at a part's arrays before the commit, and nothing replaces them.
_IN_AN_ARRAY = re.compile(rf"(^|/)parts/{PART_NAME.pattern}/[^/]+/")
_RECORD = re.compile(r"(^|/)commits/\d+/[^/]+$")
_FAILURES = (OSError, ftplib.Error)
_SWEPT = "a vacuum or a purge has removed the temporary file"
# A rival may put a file back between its deletion and the rename.
_TRIES = 5


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


def _temporary_beside(path: str) -> str:
    folder, slash, _ = path.rpartition("/")
    return folder + slash + store.new_name()


def _is_transient(error: BaseException) -> bool:
    # FTP's reply 450, "file unavailable", may mean that the file is absent.
    busy = isinstance(error, ftplib.error_temp) and not str(error).startswith("450")
    return busy or isinstance(error, ConnectionError | TimeoutError)


def _refusal(call: Callable[..., object], *args: str) -> Exception | None:
    """Make a request, and return the error with which the server turns it down."""
    try:
        call(*args)
    except _FAILURES as error:
        if _is_transient(error):
            raise
        return error
    return None


class Renaming(Files):
    """The methods that take a path block, and must be called through `_in_turn`."""

    renames = True

    def _upload(self, path: str, data: Bytes) -> None:
        self.fs.pipe_file(path, bytes(data))

    def _rename(self, source: str, target: str) -> None:
        self.fs.mv(source, target)

    def _mkdir(self, path: str) -> None:
        self.fs.ftp.mkdir(path)

    def _make_folder(self, path: str) -> None:
        """Unlike `makedirs`, this is no error if a rival makes the folder at the same moment.

        If the folder cannot be made, the write that follows says why.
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
            # Some servers do not rename onto a file, and some not at all. Readers can do without
            # a root for a moment, but a slow writer could win the number of an absent record.
            moved = _temporary_beside(path)
            if _RECORD.search(path) or _refusal(self._rename, temporary, moved):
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
                # Not every server renames onto an empty folder. `rmdir` fails for any other.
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

    async def put(self, key: str, data: Bytes) -> None:
        write = self._write_file if _IN_AN_ARRAY.search(key) else self._replace
        await self._in_turn(partial(write, self.path(key), data))

    async def put_if_absent(self, key: str, data: Bytes) -> bool:
        """The object must be alone in its folder."""
        return await self._in_turn(partial(self._create, self.path(key), data))


class Sftp(Renaming):
    """fsspec's file system over paramiko."""

    def _rename(self, source: str, target: str) -> None:
        # `mv` sends OpenSSH's extension `posix-rename`. Some servers have only SFTP's own rename.
        if _refusal(self.fs.mv, source, target):
            self.fs.ftp.rename(source, target)


def _list_all(ftp: ftplib.FTP, path: str, use_line: Callable[[str], object]) -> None:
    """`FTP.dir`, with the names that start with a dot. vsftpd leaves those out unless asked."""
    lines: list[str] = []
    _refusal(partial(ftp.retrlines, f"LIST -a {path}", lines.append))
    inside = [line for line in lines if line.split(maxsplit=8)[8:] not in (["."], [".."])]
    if len(inside) == len(lines):
        # The server does not know the option, or the path is no folder.
        ftp.retrlines(f"LIST {path}", use_line)
    else:
        for line in inside:
            use_line(line)


class Ftp(Renaming):
    """fsspec's file system over ftplib, whose errors are no `OSError`."""

    async def _in_turn(self, call: Callable[[], T]) -> T:
        def listing_all() -> T:
            # fsspec calls `dir` if the server lacks MLSD. The connection may be the user's.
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
        if method in ("ls", "find") and await self.size(key) is not None:
            return None
        try:
            return await super()._if_present(method, key, **options)
        except ftplib.error_perm:
            # The reply 550 stands for a forbidden file as well as for an absent one.
            if await self._in_turn(partial(self._exists, self.path(key))):
                raise
            return None

    async def get(self, key: str, limit: int | None) -> Bytes | None:
        data = await super().get(key, limit)
        if data is not None or await self.size(key) is None:
            return data
        # Either a rival has just made the file, or fsspec has taken "forbidden" for "absent".
        if (data := await super().get(key, limit)) is None and await self.size(key) is not None:
            raise PermissionError("the server lists this file, and refuses to send it")
        return data
