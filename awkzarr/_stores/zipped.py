"""A zip file: read in place, or built under a temporary name."""

import os
import struct
import threading
import time
import zipfile
import zlib
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from awkzarr._errors import AwkzarrError, CorruptDataError, printable, quoted
from awkzarr._stores.local import fsync, read_range, temporary_beside
from awkzarr._stores.store import Bytes, Span, Store

_LOCAL_HEADER = struct.Struct("<26xHH")
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, struct.error)


def _identity(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class _Archive:
    """A zip file's directory. It is read again if the file is replaced."""

    def __init__(self, path: str, name: str) -> None:
        self.path, self.name = path, name
        self._listed: tuple[object, dict[str, zipfile.ZipInfo]] = (None, {})

    def entries(self) -> dict[str, zipfile.ZipInfo]:
        identity = _identity(self.path)
        if identity != self._listed[0]:
            entries = {}
            if identity:
                with self._reporting("its directory"), zipfile.ZipFile(self.path) as file:
                    # Of entries with one name, the last counts.
                    entries = {
                        e.filename: e for e in file.infolist() if not e.filename.endswith("/")
                    }
            self._listed = identity, entries
        return self._listed[1]

    def read(self, key: str, start: int, stop: int | None) -> bytes | None:
        entry = self.entries().get(key)
        if entry is None:
            return None
        stop = entry.file_size if stop is None else min(stop, entry.file_size)
        with self._reporting(quoted(key)):
            if entry.compress_type != zipfile.ZIP_STORED:
                with zipfile.ZipFile(self.path) as file, file.open(entry) as member:
                    return member.read(stop)[start:]
            at = entry.header_offset + _LOCAL_HEADER.size
            if entry.header_offset < 0 or at + entry.file_size > os.path.getsize(self.path):
                raise EOFError("it lies outside the file")
            at += sum(_LOCAL_HEADER.unpack(read_range(self.path, entry.header_offset, at)))
            return read_range(self.path, at + start, at + max(start, stop))

    @contextmanager
    def _reporting(self, what: str) -> Iterator[None]:
        try:
            yield
        except (*_DAMAGE, RuntimeError) as error:
            raise CorruptDataError(
                f"{self.name}: the zip file is damaged at {what} ({printable(str(error))})"
            ) from error


class _Draft(_Archive):
    """A zip file that is being written."""

    def __init__(self, file: zipfile.ZipFile, name: str) -> None:
        super().__init__(str(file.filename), name)
        self._file, self._lock = file, threading.Lock()

    def entries(self) -> dict[str, zipfile.ZipInfo]:
        return self._file.NameToInfo

    def read(self, key: str, start: int, stop: int | None) -> bytes | None:
        with self._lock:
            return self._file.read(key)[start:stop] if key in self.entries() else None

    def write(self, key: str, data: Bytes) -> None:
        entry = zipfile.ZipInfo(key, time.localtime()[:6])
        entry.external_attr = 0o644 << 16
        with self._lock:
            self._file.writestr(entry, data)


class InZip(Store):
    """A folder inside a zip file, wherever that lies."""

    mutable = False
    shared = False
    _prefix: str

    @abstractmethod
    def _entries(self) -> dict[str, zipfile.ZipInfo]:
        """The file's directory."""

    def size(self, key: str) -> int | None:
        entry = self._entries().get(self._prefix + key)
        return entry.file_size if entry else None

    def names(self, folder: str = "") -> list[str]:
        skip = len(folder) + 1 if folder else 0
        return list({key[skip:].partition("/")[0] for key in self.sizes(folder)})

    def sizes(self, folder: str) -> dict[str, int]:
        start = self._prefix + (f"{folder}/" if folder else "")
        return {
            key[len(self._prefix) :]: entry.file_size
            for key, entry in list(self._entries().items())
            if key.startswith(start)
        }


class Zip(InZip):
    def __init__(
        self, path: str, name: str | None = None, prefix: str = "", archive: _Archive | None = None
    ) -> None:
        self.path = os.path.abspath(path)
        self.name = printable(name or path)
        self._prefix = prefix
        self._archive = archive or _Archive(self.path, self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Zip, (self.path, self.name, self._prefix)

    def child(self, path: str) -> "Zip":
        if not path:
            return self
        return Zip(self.path, f"{self.name}/{path}", f"{self._prefix}{path}/", self._archive)

    def get(self, key: str, limit: int | None = None) -> bytes | None:
        return self._archive.read(self._prefix + key, 0, None if limit is None else limit + 1)

    def read(self, span: Span) -> bytes | None:
        return self._archive.read(self._prefix + span.key, span.start, span.stop)

    def _entries(self) -> dict[str, zipfile.ZipInfo]:
        return self._archive.entries()

    def put(self, key: str, data: Bytes) -> None:
        if not isinstance(self._archive, _Draft):
            raise self._written_once()
        self._archive.write(self._prefix + key, data)

    def create(self, key: str, data: Bytes, *, durable: bool) -> None:
        if self.size(key) is None:
            self.put(key, data)

    def delete(self, key: str) -> None:
        raise self._written_once()

    def _written_once(self) -> AwkzarrError:
        return AwkzarrError(
            f"{self.name}: a zip file is written once, by to_zarr or a Writer, and never "
            "changed. Use a folder for data that grows."
        )

    @contextmanager
    def draft(self, *, replace: bool, durable: bool) -> Iterator["Zip"]:
        """An empty zip that takes this one's place if the block ends well."""
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        temporary = temporary_beside(self.path)
        try:
            with zipfile.ZipFile(temporary, "x") as file:
                yield Zip(temporary, self.name, archive=_Draft(file, self.name))
            if durable or replace:
                fsync(temporary)
            if replace:
                os.replace(temporary, self.path)
            else:
                self._claim(temporary)
            if durable:
                fsync(os.path.dirname(self.path))
        finally:
            with suppress(OSError):
                os.unlink(temporary)

    def _claim(self, temporary: str) -> None:
        try:
            os.link(temporary, self.path)
        except OSError:
            if os.path.lexists(self.path):
                raise FileExistsError(f"{self.name}: another writer has made this file") from None
            os.rename(temporary, self.path)
