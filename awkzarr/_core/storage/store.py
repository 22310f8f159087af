"""What awkzarr needs from a place that holds bytes under keys."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from typing import NamedTuple

from awkzarr._core import threads
from awkzarr._core.format import documents

Bytes = bytes | bytearray | memoryview
Put = Callable[[str, Bytes], None]
#: Takes the number of a job of `Store.read_each`, and the bytes of its spans.
Use = Callable[[int, list[Bytes | None]], None]
#: What `__reduce__` returns: a callable, and the arguments with which it makes a copy.
Reduced = tuple[Callable[..., object], tuple[object, ...]]


class SyncError(OSError):
    """The disk did not confirm a write, which readers may see all the same."""


class Span(NamedTuple):
    """Bytes `start` to `stop` of an object that should be `size` bytes long."""

    key: str
    start: int
    stop: int
    size: int


class Store(ABC):
    """A folder of objects. Keys are relative to it, and use `/`.

    A store is safe to use from several threads and after a fork. A failed request raises
    `OSError`; only an object that is known to be absent gives None.

    A write or a deletion that has returned survives a power cut, unless it was made through the
    store that `deferred` gives.

    A new kind of store needs only the abstract methods. The others are built on them, and a
    store overrides those that it can do faster.
    """

    #: What to call the store in messages; safe to print.
    name: str
    #: Requests are slow to answer, so near ranges are worth merging.
    remote = False
    #: Objects can be replaced and deleted.
    mutable = True
    #: Another process that unpickles the store writes to the same objects.
    shared = True
    #: The user opened it for reading only.
    read_only = False
    #: `names` and `sizes` tell what is there. A web server, for one, cannot.
    listable = True
    #: The system may hold what was written in memory, so `deferred` and the syncs matter.
    needs_syncs = False
    #: A read costs about one system call, so `read_ranges` beats planning for `read_each`.
    reads_directly = False

    @property
    def needs_create_check(self) -> bool:
        """Whether `check_create` still has something to find out."""
        return False

    @abstractmethod
    def child(self, path: str) -> "Store":
        """The folder `path` inside this one."""

    @abstractmethod
    def get(self, key: str, limit: int | None = None) -> bytes | None:
        """A whole object. One that is longer than `limit` may be cut to `limit + 1` bytes."""

    @abstractmethod
    def read(self, span: Span) -> Bytes | None:
        """Part of an object; fewer bytes if the object itself is too short."""

    @abstractmethod
    def size(self, key: str) -> int | None:
        """The length of an object."""

    @abstractmethod
    def names(self, folder: str = "") -> list[str]:
        """The objects and folders directly inside a folder."""

    @abstractmethod
    def sizes(self, folder: str) -> dict[str, int]:
        """Every key under a folder, with its object's length."""

    @abstractmethod
    def put(self, key: str, data: Bytes) -> None:
        """Write an object; a reader sees all of it or none."""

    @abstractmethod
    def create(self, key: str, data: Bytes, *, durable: bool) -> None:
        """Write an object unless it exists. Only reading it back tells who won.

        With `durable`, it syncs the object, and before that all that `sync` would.

        After an `AwkzarrError` or a `PermissionError`, the object was not written and never will
        be. After any other error, a remote store may still write it later.
        """

    def check_create(self, key: str, data: Bytes) -> None:  # noqa: B027
        """Raise `AwkzarrError` if two writers could both win a `create`.

        A store may find out by writing to `key`, which is given `data` if it is absent.
        """

    @abstractmethod
    def delete(self, key: str) -> None:
        """Remove an object, or a folder with all that is in it. An absent one is no error."""

    def parent(self) -> "tuple[Store, str] | None":
        """The folder that this one lies in, and its name there; None if that cannot be reached."""
        return None

    def put_absent(self, key: str, data: Bytes) -> None:
        """`put` for a key that was absent just now. Where that is cheap, a rival's object stays."""
        self.put(key, data)

    def get_many(self, keys: Sequence[str], limit: int | None = None) -> list[bytes | None]:
        """Several whole objects, in one round trip."""
        return [self.get(key, limit) for key in keys]

    def size_many(self, keys: Sequence[str]) -> list[int | None]:
        """The lengths of several objects, in one round trip."""
        return [self.size(key) for key in keys]

    def probe(self, key: str, limit: int | None = None) -> bytes | None:
        """Like `get`, but "forbidden" counts as absent, as on a bucket that cannot be listed."""
        return self.probe_many([key], limit)[0]

    def probe_many(self, keys: Sequence[str], limit: int | None = None) -> list[bytes | None]:
        """`probe` for several keys, in one round trip."""
        return self.get_many(keys, limit)

    def read_ranges(
        self, key: str, starts: Sequence[int], counts: Sequence[int]
    ) -> Sequence[Bytes] | None:
        """Return `counts[i]` bytes from each `starts[i]` of one object, or None if it is absent."""
        if (size := self.size(key)) is None:
            return None
        ranges = zip(starts, counts, strict=True)
        return [self.read(Span(key, at, at + count, size)) or b"" for at, count in ranges]

    def read_each(self, jobs: Sequence[Sequence[Span]], use: Use, *, parallel: bool) -> None:
        """Call `use(i, the bytes of jobs[i])` for each job, in any order, in one round trip.

        A job's spans are of one object. `parallel` says that `use` is worth other threads.
        """
        threads.each(
            lambda i: use(i, [self.read(span) for span in jobs[i]]),
            range(len(jobs)),
            parallel=parallel,
        )

    @contextmanager
    def putting(self) -> Iterator[Put]:
        """Write many objects that no reader knows of yet; all are written when the block ends."""
        yield self.put

    def draft(
        self, may_replace: Callable[[], bool], *, durable: bool
    ) -> "AbstractContextManager[Store] | None":
        """Return an empty store that takes this one's place if its `with` block ends well.

        That is how to write a store that is made in one piece, such as a zip file. If the store
        exists and `may_replace()` is false, raise `PlaceTakenError`. Other stores return None.
        """
        return None

    def is_file(self, key: str = "") -> bool:
        """Whether a file is at `key`, so that no folder can be made there, unlike in a bucket."""
        return False

    def temporaries(
        self, folders: Sequence[str], cutoff: str, *, thorough: bool = False
    ) -> list[str]:
        """Return the keys of the temporary objects that killed writers left in some folders.

        They date from before the time `cutoff`. With `thorough`, a date that rests on a writer's
        clock spares no object that may hold a user's data; a live writer then makes another.
        """
        return []

    def deferred(self, *, durable: bool = True) -> "Store":
        """The same folder, where changes are sure to survive a power cut only after its `sync`.

        Many changes then share their syncs. Until `sync`, any of them may be lost, but `put`
        leaves a whole object. Without `durable`, nothing is synced, and `put` may leave a torn one.
        """
        return self

    def sync(self) -> None:  # noqa: B027
        """Wait until the changes that were made through this `deferred` store are on the disk."""

    def include(self, key: str, *, inside: bool = True) -> None:  # noqa: B027
        """Have the next `sync` cover an object or a folder that somebody else has written.

        Without `inside`, it covers which names a folder has, and not what they hold.
        """

    def include_above(self, names: Sequence[str]) -> None:  # noqa: B027
        """Have the next `sync` cover the folders that lead here, and these objects in them."""

    def __reduce__(self) -> Reduced:
        raise TypeError(f"{self.name}: this store cannot be sent to another process")


# JOINED: Names for temporary objects. Each starts with its minute, as few stores tell an object's
# age.


#: The names of temporary objects: ours, and those of zarr's LocalStore.
TEMPORARY = re.compile(r"\.awkzarr-[0-9a-f]{16}\.tmp|zarr\.[0-9a-f]{32}\.partial")
_NAME = re.compile(r"\.awkzarr-([0-9a-f]{7})[0-9a-f]{9}\.tmp")


def new_name() -> str:
    minute = int(documents.now().timestamp()) // 60
    return f".awkzarr-{minute:07x}{secrets.randbits(36):09x}.tmp"


def is_older(name: str, cutoff: str) -> bool:
    """Whether `name` is a temporary object's, from a minute that ended before `cutoff`."""
    if not (found := _NAME.fullmatch(name)):
        return False
    return documents.time_text(datetime.fromtimestamp(int(found[1], 16) * 60 + 60, UTC)) < cutoff
