"""What a remote store needs from the library that makes its requests."""

import re
from abc import ABC, abstractmethod
from functools import partial
from typing import NamedTuple

from awkzarr._core.storage.event_loop import gather
from awkzarr._core.storage.store import Bytes

ABSENT = (FileNotFoundError, IsADirectoryError, NotADirectoryError)

_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+|\*)")


class NotAuthenticated(PermissionError):
    """The credentials are lacking or wrong, which says nothing about the object."""


class TransientError(OSError):
    """A failure that another try may not meet."""

    #: The seconds that the server asks to be left alone for; 0 if it does not say.
    retry_after = 0


class ConditionUnsupported(OSError):
    """The server rejects a write on the condition that the key is free."""


class Bucket(NamedTuple):
    """A place where `create` is safe only if the server and the library honour a condition."""

    #: The user's file system or Zarr store, which outlives the clients made from it.
    connection: object
    name: str
    #: Ends the sentence "A commit needs such a write, but ...".
    why_ignored: str

    @property
    def key(self) -> tuple[int, str]:
        return id(self.connection), self.name


def prefix_of(folder: str) -> str:
    """What the keys in a folder start with, and those of its siblings do not."""
    return f"{folder}/" if folder else ""


class Client(ABC):
    """Single requests, made on zarr's event loop. Keys start at the store's root.

    Names that `Store` has too mean the same as there.
    """

    name: str
    read_only = False
    mutable = True
    shared = False
    listable = True
    #: Its failures come in a library's own classes, and must be turned into OSError.
    network = False
    #: It reads from a web server, which may answer an absent key with a page.
    web = False
    #: It writes under a temporary name and renames, so a killed writer leaves such names behind.
    renames = False
    bucket: Bucket | None = None
    _ignores_ranges = False

    @property
    def ignores_ranges(self) -> bool:
        """Whether it has answered a request for a range with a whole object."""
        return self._ignores_ranges

    def classify(self, error: Exception) -> type[OSError]:
        """The class that stands for a failure, if `network` is set."""
        own = (NotAuthenticated, TransientError, ConditionUnsupported)
        for kind in (*own, PermissionError, FileNotFoundError):
            if isinstance(error, kind):
                return kind
        return OSError

    def was_retried(self, error: BaseException) -> bool:
        """Whether the library may have sent a write more than once before it raised `error`."""
        return False

    def forget_listings(self) -> None:  # noqa: B027
        """Drop what the library remembers about which keys exist."""

    @abstractmethod
    async def get(self, key: str, limit: int | None) -> Bytes | None:
        """A whole object, or more than `limit` bytes of it."""

    @abstractmethod
    async def read(self, key: str, start: int, stop: int) -> Bytes | None:
        """Part of an object that never changes."""

    async def _with_rest(
        self, key: str, data: bytes, content_range: str, stop: int | None
    ) -> Bytes | None:
        """An answer, and what follows it up to `stop` if the server limits the size of answers."""
        if not (sent := _CONTENT_RANGE.fullmatch(content_range)):
            return data
        start, end = int(sent[1]), int(sent[2]) + 1
        if sent[3] != "*":
            stop = int(sent[3]) if stop is None else min(stop, int(sent[3]))
        # A response that was cut short is not what it says it is, and is asked for again.
        if stop is None or end >= stop or not 0 < len(data) == end - start:
            return data
        bounds = [(at, min(at + len(data), stop)) for at in range(end, stop, len(data))]
        found = await gather(partial(self.read, key, *one) for one in bounds)
        pieces: list[Bytes] = [data]
        for (at, until), piece in zip(bounds, found, strict=True):
            if piece is None:
                return None
            pieces.append(piece)
            if len(piece) < until - at:
                break
        return b"".join(pieces)

    async def read_whole(self, key: str, size: int) -> Bytes | None:
        """Like `get`, for an object that never changes."""
        return await self.get(key, size)

    @abstractmethod
    async def size(self, key: str) -> int | None: ...

    @abstractmethod
    async def names(self, folder: str) -> list[str]: ...

    @abstractmethod
    async def sizes(self, folder: str) -> dict[str, int]: ...

    @abstractmethod
    async def put(self, key: str, data: Bytes) -> None: ...

    @abstractmethod
    async def put_if_absent(self, key: str, data: Bytes) -> bool:
        """Make the library's own exclusive write. True if it says that it wrote the object."""

    async def create(self, key: str, data: Bytes) -> None:
        await self.put_if_absent(key, data)

    @abstractmethod
    async def delete(self, key: str) -> None: ...

    # The rest serves the test of a bucket's server in `conditions.py`.

    async def direct(self, key: str) -> tuple["Client", str]:
        """A client whose requests reach the server together and unchanged, and its name for a key.

        A wrapper or a small pool that made them take turns would hide what other processes meet.
        """
        return self, key

    async def endpoint(self, absent_key: str) -> str | None:
        """A URL of the server that the library really uses; None if it does not tell."""
        return None

    async def compete(self, key: str, data: Bytes) -> bool | None:
        """Like `put_if_absent`, but None if the library is known to have sent it again."""
        return await self.put_if_absent(key, data)

    async def delete_objects(self, keys: list[str]) -> None:
        """Like `delete`, for keys that are no folders. A bucket is asked even for absent keys."""
        await gather(partial(self.delete, key) for key in keys)
