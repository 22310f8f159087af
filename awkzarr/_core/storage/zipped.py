"""A local zip file, which is written whole under a temporary name and never changed."""

import io
import os
import threading
import time
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

from awkzarr._core.errors import AwkzarrError
from awkzarr._core.storage.local import Folder, new_file
from awkzarr._core.storage.store import Bytes, Reduced, Span, Store
from awkzarr._core.storage.zip_reader import InZip, ZipReader


def _written_once(name: str) -> AwkzarrError:
    return AwkzarrError(
        f"{name}: a zip file is written once, by to_zarr or a Writer, and never changed. "
        "Use a folder for data that grows."
    )


class Zip(ZipReader):
    """A zip file on a disk, which need not exist yet."""

    read_only = False

    def __init__(self, path: str, name: str | None = None, prefix: str = "") -> None:
        self.path = os.path.abspath(path)
        super().__init__(Folder(path, name), prefix=prefix)

    def __reduce__(self) -> Reduced:
        return Zip, (self.path, self.name, self._prefix)

    def _version(self) -> object:
        try:
            status = os.stat(self.path)
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _refuse(self) -> NoReturn:
        raise _written_once(self.name)

    @contextmanager
    def draft(self, *, replace: bool, durable: bool) -> Iterator[Store]:
        """An empty zip that takes this one's place if the block ends well."""
        with (
            new_file(self.path, replace=replace, durable=durable) as temporary,
            io.BufferedRandom(_OwnFile(temporary)) as file,
            zipfile.ZipFile(file, "w") as archive,
        ):
            yield _Draft(archive, self.name)


class _OwnFile(io.FileIO):
    """A new file. A forked child shares its position, and so must neither write nor seek.

    The child's copy of a `ZipFile` would do both as the child exits.
    """

    def __init__(self, path: str) -> None:
        super().__init__(path, "x+")
        self._pid = os.getpid()

    def write(self, data: Any) -> int:
        return super().write(data) if os.getpid() == self._pid else len(data)

    def seek(self, offset: int, whence: int = 0) -> int:
        return super().seek(offset, whence) if os.getpid() == self._pid else max(offset, 0)


class _Draft(InZip):
    """A zip file that is being written."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._archive, self.name = archive, name
        self._written: dict[str, zipfile.ZipInfo] = {}
        self._lock = threading.Lock()

    def _members(self) -> Mapping[str, zipfile.ZipInfo]:
        return self._written

    def get(self, key: str, limit: int | None = None) -> bytes | None:
        with self._lock:
            member = self._written.get(self._prefix + key)
            return self._archive.read(member) if member else None

    def read(self, span: Span) -> Bytes | None:
        data = self.get(span.key)
        return None if data is None else data[span.start : span.stop]

    def put(self, key: str, data: Bytes) -> None:
        # A zip file can only hold the years from 1980 to 2107.
        now = min(max(time.localtime()[:6], (1980, 1, 1, 0, 0, 0)), (2107, 1, 1, 0, 0, 0))
        member = zipfile.ZipInfo(self._prefix + key, now)
        member.external_attr = 0o644 << 16
        with self._lock:
            self._archive.writestr(member, data)
            self._written[self._prefix + key] = member

    def create(self, key: str, data: Bytes, *, durable: bool) -> None:
        if self.size(key) is None:
            self.put(key, data)

    def delete(self, key: str) -> None:
        raise _written_once(self.name)
