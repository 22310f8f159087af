"""Zip files: read by ranges from a disk or a server, and written whole under a temporary name.

`zipfile` writes the file, parses its directory and decompresses its members. But the members'
bytes are fetched here, because `ZipFile.open` would lose two promises of docs/cloud.md. It reads
under one lock, so requests to a server could not run together. And on Python 3.11 it reaches a
range by reading all that precedes the range: 2.8 MB for the index at the end of a 2.8 MB shard.
"""

import io
import os
import struct
import threading
import time
import zipfile
import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from awkzarr._core.errors import AwkzarrError, CorruptDataError, PlaceTakenError, printable, quoted
from awkzarr._core.storage.folder import Folder, new_file
from awkzarr._core.storage.store import Bytes, PrefixedStore, Span, Store, Use

# A member's local header. It ends with the lengths of two fields that lie between the header and
# the member's data. `zipfile` does not tell where that data starts.
_HEADER = struct.Struct("<26xHH")
_ENCRYPTED = 1
# How much of a file's end to fetch at first: enough for any comment, and for most directories.
_TAIL_BYTES = 256 << 10
# What `zipfile` raises for a damaged file. A failed request reaches it only as `_RequestFailed`.
_DAMAGE: tuple[type[Exception], ...] = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    NotImplementedError,
    OSError,
    ValueError,
)
# Python may be built without lzma.
with suppress(ImportError):
    import lzma

    _DAMAGE += (lzma.LZMAError,)


class _RequestFailed(Exception):
    """Carries a store's error through `zipfile`, which would take an OSError for a bad file."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class _Seekable(io.RawIOBase):
    """A stored object as a file from which `zipfile` reads the directory, mostly in one request."""

    def __init__(self, file: Store, size: int) -> None:
        self._file, self._size, self._at = file, size, 0
        self._tail_start = max(size - _TAIL_BYTES, 0)
        self._tail = self._fetch(self._tail_start, size)

    def _fetch(self, start: int, stop: int) -> bytes:
        return bytes(self._file.read(Span("", start, stop, self._size)) or b"")

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max((0, self._at, self._size)[whence] + offset, 0)
        return self._at

    def read(self, size: int | None = -1) -> bytes:
        start = min(self._at, self._size)
        self._at = stop = self._size if size is None or size < 0 else min(start + size, self._size)
        if start >= self._tail_start:
            return self._tail[start - self._tail_start : stop - self._tail_start]
        try:
            return self._fetch(start, stop)
        except Exception as error:
            raise _RequestFailed(error) from error


class _Directory:
    """The members of a zip file, and their positions. An absent file has no members."""

    def __init__(self, file: Store) -> None:
        self._file, self._size = file, file.size("")
        self.members: dict[str, zipfile.ZipInfo] = {}
        #: The position of each member's data in the file, for the members where it is known so far.
        self._starts: dict[str, int] = {}
        if self._size is not None:
            seekable = _Seekable(file, self._size)
            with self._as_damage("its directory"), zipfile.ZipFile(seekable) as archive:
                self._index(archive)

    @contextmanager
    def _as_damage(self, where: str) -> Iterator[None]:
        try:
            yield
        except _RequestFailed as failed:
            raise failed.error from failed.error.__cause__
        except _DAMAGE as error:
            raise CorruptDataError(
                f"{self._file.name}: the zip file is damaged at {where} ({printable(str(error))})"
            ) from error

    def _index(self, archive: zipfile.ZipFile) -> None:
        members = sorted(archive.infolist(), key=lambda one: one.header_offset)
        ends = [one.header_offset for one in members[1:]] + [archive.start_dir]
        for member, end in zip(members, ends, strict=False):
            name = member.filename
            if member.header_offset < 0 or member.header_offset + member.compress_size > end:
                raise zipfile.BadZipFile("its members overlap")
            if name.endswith("/"):
                continue
            # If several members have the same name, the last counts.
            self.members[name] = member
            start = member.header_offset + _HEADER.size + len(name)
            # If the name and the data fill all the space up to the next member, the local header
            # has no extra field. The data's start is then known without fetching that header.
            if start + member.compress_size == end:
                self._starts[name] = start
            else:
                self._starts.pop(name, None)

    def _span(self, start: int, stop: int) -> Span:
        return Span("", start, stop, self._size or 0)

    def _find_starts(self, names: set[str]) -> None:
        """Fill in `_starts` for some members, by reading the local headers that are needed."""
        members = [self.members[name] for name in names if name not in self._starts]
        jobs = [[self._span(m.header_offset, m.header_offset + _HEADER.size)] for m in members]

        def use(i: int, found: list[Bytes | None]) -> None:
            name = members[i].filename
            with self._as_damage(quoted(name)):
                self._starts[name] = jobs[i][0].stop + sum(_HEADER.unpack(found[0] or b""))

        if jobs:
            self._file.read_each(jobs, use, parallel=False)

    def _in_file(self, name: str, spans: Sequence[Span]) -> list[Span]:
        """Return the file's spans for some spans of a member. A compressed member is read whole."""
        member, at = self.members[name], self._starts[name]
        size = member.compress_size
        if member.flag_bits & _ENCRYPTED:
            raise CorruptDataError(f"{self._file.name}: {quoted(name)} is encrypted")
        if member.compress_type != zipfile.ZIP_STORED:
            return [self._span(at, at + size)]
        return [self._span(at + min(s.start, size), at + min(s.stop, size)) for s in spans]

    def _decompress(self, name: str, data: Bytes, spans: Sequence[Span]) -> list[Bytes | None]:
        with (
            self._as_damage(quoted(name)),
            zipfile.ZipExtFile(io.BytesIO(data), "r", self.members[name]) as member,
        ):
            plain = member.read(max(span.stop for span in spans))
        return [plain[span.start : span.stop] for span in spans]

    def read_each(
        self, prefix: str, jobs: Sequence[Sequence[Span]], use: Use, *, parallel: bool
    ) -> None:
        """Do `Store.read_each`, where a span's member has the name `prefix + span.key`."""
        present: list[tuple[int, str]] = []
        for i, job in enumerate(jobs):
            if job and (name := prefix + job[0].key) in self.members:
                present.append((i, name))
            else:
                use(i, [None] * len(job))
        if not present:
            return
        self._find_starts({name for _, name in present})

        def unpack(number: int, found: list[Bytes | None]) -> None:
            i, name = present[number]
            if self.members[name].compress_type == zipfile.ZIP_STORED:
                use(i, found)
            elif (data := found[0]) is None:
                use(i, [None] * len(jobs[i]))
            else:
                use(i, self._decompress(name, data, jobs[i]))

        in_file = [self._in_file(name, jobs[i]) for i, name in present]
        self._file.read_each(in_file, unpack, parallel=parallel)


class _InZip(PrefixedStore):
    """A folder inside a zip file that is being read or written."""

    mutable = False
    shared = False

    @abstractmethod
    def _members(self) -> Mapping[str, zipfile.ZipInfo]:
        """Return all of the file's members, by name."""

    def size(self, key: str) -> int | None:
        member = self._members().get(self._prefix + key)
        return member.file_size if member else None

    def names(self, folder: str = "") -> list[str]:
        skip = len(folder) + 1 if folder else 0
        return list({key[skip:].partition("/")[0] for key in self.sizes(folder)})

    def sizes(self, folder: str) -> dict[str, int]:
        start = self._prefix + (f"{folder}/" if folder else "")
        return {
            name[len(self._prefix) :]: member.file_size
            for name, member in list(self._members().items())
            if name.startswith(start)
        }


class ZipReader(_InZip):
    """A finished zip file. `file` is a store whose key "" is the file itself."""

    read_only = True

    def __init__(self, file: Store) -> None:
        self._file, self._arguments = file, (file,)
        self.name, self.remote = file.name, file.remote
        # The directory of the file's latest version, shared with the stores that `child` makes.
        self._directories: dict[object, _Directory] = {}

    def _version(self) -> object:
        """Return a value that changes when the file is replaced. A remote file is not watched."""
        return None

    def _directory(self) -> _Directory:
        version = self._version()
        if (directory := self._directories.get(version)) is None:
            directory = _Directory(self._file)
            self._directories.clear()
            self._directories[version] = directory
        return directory

    def _members(self) -> Mapping[str, zipfile.ZipInfo]:
        return self._directory().members

    def read_each(self, jobs: Sequence[Sequence[Span]], use: Use, *, parallel: bool) -> None:
        self._directory().read_each(self._prefix, jobs, use, parallel=parallel)

    def read(self, span: Span) -> Bytes | None:
        found: list[Bytes | None] = []
        self.read_each([[span]], lambda _, data: found.extend(data), parallel=False)
        return found[0]

    def get(self, key: str, limit: int | None = None) -> bytes | None:
        return self.get_many([key], limit)[0]

    def get_many(self, keys: Sequence[str], limit: int | None = None) -> list[bytes | None]:
        directory, jobs = self._directory(), []
        for key in keys:
            member = directory.members.get(self._prefix + key)
            size = member.file_size if member else 0
            jobs.append([Span(key, 0, size if limit is None else min(size, limit + 1), size)])
        objects: list[bytes | None] = [None] * len(keys)

        def use(i: int, found: list[Bytes | None]) -> None:
            objects[i] = None if found[0] is None else bytes(found[0])

        directory.read_each(self._prefix, jobs, use, parallel=False)
        return objects

    def _refuse(self) -> NoReturn:
        raise PermissionError(f"{self.name}: write a zip file on a local disk, and upload it")

    def put(self, key: str, data: Bytes) -> None:
        self._refuse()

    def create(self, key: str, data: Bytes, *, durable: bool) -> None:
        self._refuse()

    def delete(self, key: str) -> None:
        self._refuse()


def _written_once(name: str) -> AwkzarrError:
    return AwkzarrError(
        f"{name}: a zip file is written once, by to_zarr or a Writer, and never changed. "
        "Use a folder for data that grows."
    )


class Zip(ZipReader):
    """A zip file on a disk, which need not exist yet."""

    read_only = False

    def __init__(self, path: str, name: str | None = None) -> None:
        super().__init__(Folder(path, name))
        self.path = os.path.abspath(path)
        self._arguments = self.path, self.name

    def _version(self) -> object:
        try:
            status = os.stat(self.path)
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _refuse(self) -> NoReturn:
        raise _written_once(self.name)

    @contextmanager
    def draft(self, may_replace: Callable[[], bool], *, durable: bool) -> Iterator[Store]:
        if (replace := os.path.exists(self.path)) and not may_replace():
            raise PlaceTakenError(
                f"{self.name} holds other data, and a zip file can only be replaced whole"
            )
        with (
            new_file(self.path, replace=replace, durable=durable) as temporary,
            io.BufferedRandom(_OwnFile(temporary)) as file,
            zipfile.ZipFile(file, "w") as archive,
        ):
            yield _Draft(archive, self.name)


class _OwnFile(io.FileIO):
    """A new file that ignores writes and seeks from a forked child.

    The child shares the position in the file, and its copy of a `ZipFile` writes as it exits.
    """

    def __init__(self, path: str) -> None:
        super().__init__(path, "x+")
        self._pid = os.getpid()

    def write(self, data: Any) -> int:
        return super().write(data) if os.getpid() == self._pid else len(data)

    def seek(self, offset: int, whence: int = 0) -> int:
        return super().seek(offset, whence) if os.getpid() == self._pid else max(offset, 0)


class _Draft(_InZip):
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
