"""A folder on a file system, used directly."""

import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from awkzarr import _threads
from awkzarr._errors import printable
from awkzarr._stores.store import Bytes, Put, Span, Store

#: What a killed `put` or `create` leaves behind: ours, and that of zarr's LocalStore.
TEMPORARY = re.compile(r"\.awkzarr-[0-9a-f]{16}\.tmp|zarr\.[0-9a-f]{32}\.partial")

_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
_BINARY = getattr(os, "O_BINARY", 0)


def temporary_beside(path: str) -> str:
    return os.path.join(os.path.dirname(path), f".awkzarr-{secrets.token_hex(8)}.tmp")


def _seek_and_read(descriptor: int, count: int, start: int) -> bytes:
    os.lseek(descriptor, start, os.SEEK_SET)
    return os.read(descriptor, count)


def read_ranges(path: str, ranges: Iterable[tuple[int, int]]) -> list[bytes]:
    """Bytes of a file, through a descriptor that no other thread or process shares."""
    pread = getattr(os, "pread", _seek_and_read)
    descriptor, found = os.open(path, os.O_RDONLY | _BINARY), []
    try:
        for start, stop in ranges:
            data = pread(descriptor, stop - start, start)
            while (at := start + len(data)) < stop and (more := pread(descriptor, stop - at, at)):
                data += more
            found.append(data)
        return found
    finally:
        os.close(descriptor)


def read_range(path: str, start: int, stop: int) -> bytes:
    return read_ranges(path, [(start, stop)])[0]


def fsync(path: str) -> None:
    if os.name == "nt" and os.path.isdir(path):
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _write_new(path: str, data: Bytes) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | _BINARY, 0o666)
    try:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(descriptor, rest) :]
    finally:
        os.close(descriptor)


@contextmanager
def _staged(beside: str, data: Bytes, *, durable: bool) -> Iterator[str]:
    """A complete file under a temporary name."""
    os.makedirs(os.path.dirname(beside), exist_ok=True)
    path = temporary_beside(beside)
    try:
        _write_new(path, data)
        if durable:
            fsync(path)
        yield path
    finally:
        with suppress(OSError):
            os.unlink(path)


class Folder(Store):
    def __init__(self, root: str, name: str | None = None, read_only: bool = False) -> None:
        self.root, self.read_only = os.path.abspath(root), read_only
        self.name = printable(name or root)

    def __reduce__(self) -> tuple[Any, ...]:
        return Folder, (self.root, self.name, self.read_only)

    def _path(self, key: str) -> str:
        return f"{self.root}/{key}" if key else self.root

    def child(self, path: str) -> "Folder":
        name = f"{self.name.rstrip('/')}/{path}"
        return Folder(self._path(path), name, self.read_only) if path else self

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
        try:
            return [*read_ranges(self._path(spans[0].key), [span[1:3] for span in spans])]
        except _ABSENT:
            return [None] * len(spans)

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
        path = self._path(key)
        # Without the fsync, a power cut could leave an empty file where a good one was.
        with _staged(path, data, durable=os.path.exists(path)) as staged:
            os.replace(staged, path)

    def create(self, key: str, data: Bytes, *, durable: bool) -> None:
        path = self._path(key)
        folder = os.path.dirname(path)
        with _staged(folder, data, durable=durable) as staged:
            with suppress(FileExistsError):
                os.mkdir(folder)
            try:
                os.link(staged, path)
            except FileExistsError:
                return
            except OSError:
                self._create_without_links(staged, path)
        if durable:
            fsync(folder)
            fsync(os.path.dirname(folder))

    @staticmethod
    def _create_without_links(staged: str, path: str) -> None:
        """Rename a folder into place, which fails if one with a file in it is there."""
        folder = os.path.dirname(path)
        holder = temporary_beside(folder)
        os.mkdir(holder)
        try:
            os.rename(staged, os.path.join(holder, os.path.basename(path)))
            if os.name == "nt":
                # Elsewhere, a rename replaces an empty folder in one step.
                with suppress(OSError):
                    os.rmdir(folder)
            os.rename(holder, folder)
        except OSError:
            shutil.rmtree(holder, ignore_errors=True)
            if not os.path.exists(path):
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
        paths = [os.path.dirname(top), self.root, os.path.dirname(self.root)]
        if os.path.isfile(top):
            paths.append(top)
        for place, _, names in os.walk(top):
            paths += [place, *(os.path.join(place, name) for name in names)]

        def flush_one(path: str) -> None:
            # A folder above the dataset may be closed to us, and some file systems
            # cannot sync folders at all.
            try:
                fsync(path)
            except OSError:
                if not os.path.isdir(path):
                    raise

        _threads.each(flush_one, paths)
