"""A zip file on a server, read by ranges without downloading it."""

import io
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NoReturn

from awkzarr._errors import CorruptDataError, printable
from awkzarr._stores.store import Bytes, Span, Store
from awkzarr._stores.zipped import InZip

_LOCAL_HEADER = struct.Struct("<26xHH")
# Enough for the end record with any comment, and for most directories.
_TAIL_BYTES = 256 << 10
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, struct.error)


class _Ranged(io.RawIOBase):
    """What `zipfile` needs to read the directory."""

    def __init__(self, file: Store, size: int) -> None:
        self._file, self._size, self._at = file, size, 0
        self._tail_start = max(size - _TAIL_BYTES, 0)
        self._tail = self._fetch(self._tail_start, size)
        #: `zipfile` would report a failed request as a file that is no zip.
        self.failure: OSError | None = None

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
        except OSError as error:
            self.failure = error
            raise


class _Directory:
    """Where each member lies."""

    def __init__(self, file: Store) -> None:
        self.file = file
        self._starts: dict[str, int] = {}

    @cached_property
    def size(self) -> int | None:
        return self.file.size("")

    @cached_property
    def entries(self) -> dict[str, zipfile.ZipInfo]:
        if self.size is None:
            return {}
        ranged = _Ranged(self.file, self.size)
        with self.reporting():
            try:
                with zipfile.ZipFile(ranged) as archive:
                    members = sorted(archive.infolist(), key=lambda one: one.header_offset)
                    ends = [one.header_offset for one in members[1:]] + [archive.start_dir]
            except zipfile.BadZipFile:
                if ranged.failure:
                    raise ranged.failure from None
                raise
            for member, end in zip(members, ends, strict=False):
                if member.header_offset < 0 or member.header_offset + member.compress_size > end:
                    raise ValueError("its members overlap")
                start = member.header_offset + _LOCAL_HEADER.size + len(member.filename)
                # With no room for anything else, its own header need not be fetched.
                if start + member.compress_size == end:
                    self._starts[member.filename] = start
                else:
                    self._starts.pop(member.filename, None)
        return {one.filename: one for one in members if not one.filename.endswith("/")}

    def spans(self, wanted: Sequence[Span]) -> list[Span]:
        """The bytes of the file that hold some spans of members, which must exist."""
        size, entries = self.size or 0, self.entries
        unplaced = [entries[key] for key in {span.key for span in wanted} - self._starts.keys()]
        headers = [
            Span("", one.header_offset, one.header_offset + _LOCAL_HEADER.size, size)
            for one in unplaced
        ]

        def place(i: int, found: list[Bytes | None]) -> None:
            with self.reporting():
                lengths = _LOCAL_HEADER.unpack(found[0] or b"")
            self._starts[unplaced[i].filename] = headers[i].stop + sum(lengths)

        if unplaced:
            self.file.read_each([[header] for header in headers], place, parallel=False)
        spans = []
        for key, start, stop, _ in wanted:
            entry, at = entries[key], self._starts[key]
            if entry.compress_type != zipfile.ZIP_STORED:
                start, stop = 0, entry.compress_size
            stop = min(stop, entry.compress_size)
            spans.append(Span("", at + min(start, stop), at + stop, size))
        return spans

    def unpack(self, span: Span, data: Bytes | None) -> Bytes | None:
        method = self.entries[span.key].compress_type
        if data is None or method == zipfile.ZIP_STORED:
            return data
        if method != zipfile.ZIP_DEFLATED:
            raise OSError(f"{self.file.name}: download this zip file; it is not stored or deflated")
        with self.reporting():
            inflated = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, max(span.stop, 1))
        return inflated[span.start : span.stop]

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise CorruptDataError(
                f"{self.file.name}: the zip file is damaged ({printable(str(error))})"
            ) from error


class RemoteZip(InZip):
    remote = True
    read_only = True

    def __init__(self, file: Store, prefix: str = "", directory: _Directory | None = None) -> None:
        """`file` is a store whose root is the zip file itself."""
        self._prefix, self._directory = prefix, directory or _Directory(file)
        self.name = printable(f"{file.name}/{prefix}".rstrip("/"))

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteZip, (self._directory.file, self._prefix)

    def child(self, path: str) -> "RemoteZip":
        directory = self._directory
        return RemoteZip(directory.file, f"{self._prefix}{path}/", directory) if path else self

    def read_each(
        self,
        jobs: Sequence[Sequence[Span]],
        use: Callable[[int, list[Bytes | None]], None],
        *,
        parallel: bool,
    ) -> None:
        directory = self._directory
        asked = [[span._replace(key=self._prefix + span.key) for span in job] for job in jobs]
        present = [[span for span in job if span.key in directory.entries] for job in asked]
        placed = iter(directory.spans([span for job in present for span in job]))

        def unpack(i: int, found: list[Bytes | None]) -> None:
            data = dict(zip(present[i], map(directory.unpack, present[i], found), strict=True))
            use(i, [data.get(span) for span in asked[i]])

        ranges = [[next(placed) for _ in job] for job in present]
        directory.file.read_each(ranges, unpack, parallel=parallel)

    def _read_all(self, spans: list[Span]) -> list[Bytes | None]:
        results: list[Bytes | None] = []
        self.read_each([spans], lambda _, found: results.extend(found), parallel=False)
        return results

    def read(self, span: Span) -> Bytes | None:
        return self._read_all([span])[0]

    def get(self, key: str, limit: int | None = None) -> bytes | None:
        return self.get_many([key], limit)[0]

    def get_many(self, keys: Sequence[str], limit: int | None = None) -> list[bytes | None]:
        sizes = [self.size(key) or 0 for key in keys]
        spans = [
            Span(key, 0, size if limit is None else min(size, limit + 1), size)
            for key, size in zip(keys, sizes, strict=True)
        ]
        return [None if data is None else bytes(data) for data in self._read_all(spans)]

    def _entries(self) -> dict[str, zipfile.ZipInfo]:
        return self._directory.entries

    def _refuse(self) -> NoReturn:
        raise PermissionError(f"{self.name}: write a zip file on a local disk, and upload it")

    def put(self, key: str, data: Bytes) -> None:
        self._refuse()

    def create(self, key: str, data: Bytes, *, durable: bool) -> None:
        self._refuse()

    def delete(self, key: str) -> None:
        self._refuse()
