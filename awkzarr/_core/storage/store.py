"""`Store`, the contract of every place that holds bytes under keys."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from operator import sub
from typing import NamedTuple, Self

from awkzarr._core import threads
from awkzarr._core.errors import printable
from awkzarr._core.format import documents
from awkzarr._core.format.part import Separator

Bytes = bytes | bytearray | memoryview
Put = Callable[[str, Bytes], None]
#: The callback of `Store.read_each`. It takes a job's number and the bytes of that job's spans.
Use = Callable[[int, list[Bytes | None]], None]
#: What `__reduce__` returns: a callable, its arguments, and optionally attributes to set.
Reduced = tuple[object, ...]

#: The errors by which a file system says that a path holds no object.
ABSENT = (FileNotFoundError, IsADirectoryError, NotADirectoryError)
#: Matches the names of temporary objects: awkzarr's, and those of zarr's LocalStore.
TEMPORARY = re.compile(r"\.awkzarr-[0-9a-f]{16}\.tmp|zarr\.[0-9a-f]{32}\.partial")
_DATED_TEMPORARY = re.compile(r"\.awkzarr-(?P<minute>[0-9a-f]{7})[0-9a-f]{9}\.tmp")


class SyncError(OSError):
    """The disk did not confirm a write, which readers may see all the same."""


class NotAuthenticated(PermissionError):
    """The credentials are lacking or wrong, which says nothing about the requested object."""


class TransientError(OSError):
    """A request failed, and may succeed if it is sent again."""

    #: The seconds that the server asks the client to wait; 0 if the server does not say.
    retry_after = 0


class ConditionUnsupported(OSError):
    """The server cannot make a write depend on the key being free."""


class Span(NamedTuple):
    """Bytes `start` to `stop` of an object that should be `size` bytes long."""

    key: str
    start: int
    stop: int
    size: int


class Store(ABC):
    """A folder of objects. Keys are relative to the folder, and use `/`.

    A store is safe to use from several threads and after a fork. A failed request raises
    `OSError`; only an object that is known to be absent gives None.

    A write or a deletion that has returned survives a power cut, unless it was made through the
    store that `deferred` returns.

    A new kind of store implements the abstract methods, and gets a line in `location.py`. The
    other methods are built on the abstract ones, and a store overrides those that it can do
    faster. A store that sends requests derives from `RemoteStore`.
    """

    #: What to call the store in messages; safe to print.
    name: str
    #: Requests are slow to answer, so near ranges are worth merging.
    remote = False
    #: A read costs about one system call, so `read_ranges` beats planning for `read_each`.
    reads_directly = False
    #: Objects can be replaced and deleted.
    mutable = True
    #: Another process that unpickles the store writes to the same objects.
    shared = True
    #: The store refuses all changes, as a web server does, or because the user asked for that.
    read_only = False
    #: `names` and `sizes` work. A web server, for example, cannot list its files.
    listable = True
    #: The system may hold written data in memory, so `deferred` and `sync` have an effect.
    needs_syncs = False
    #: What to put in the keys of new chunks: "/" gives Zarr's usual "c/0", and "." gives "c.0".
    #: Some Zarr stores, such as Icechunk, take only the first.
    chunk_separator: Separator = "/"

    def __reduce__(self) -> Reduced:
        raise TypeError(f"{self.name}: this store cannot be sent to another process")

    # Folders

    @abstractmethod
    def child(self, path: str) -> "Store":
        """Return the store for the subfolder `path`."""

    def parent(self) -> "tuple[Store, str] | None":
        """Return the enclosing folder and this folder's name in it, or None if out of reach."""
        return None

    def link_target(self) -> "Store | None":
        """Return this folder under its real path, or None unless a symbolic link leads here."""
        return None

    @abstractmethod
    def names(self, folder: str = "") -> list[str]:
        """Return the names of the objects and folders directly inside a folder."""

    @abstractmethod
    def sizes(self, folder: str) -> dict[str, int]:
        """Return every key under a folder, with its object's length."""

    def is_file(self, key: str = "") -> bool:
        """Whether a file at `key` prevents a folder of that name. In a bucket it never does."""
        return False

    def temporaries(
        self, folders: Sequence[str], cutoff: str, *, thorough: bool = False
    ) -> list[str]:
        """Return the keys of the temporary objects that killed writers left in some folders.

        Only objects from before the time `cutoff` count. A remote store dates an object by its
        name, and so by its writer's clock. With `thorough`, it ignores that date for objects that
        may hold a user's data. A live writer whose object is deleted makes another.
        """
        return []

    # Reading

    @abstractmethod
    def get(self, key: str, limit: int | None = None) -> bytes | None:
        """Return a whole object. An object longer than `limit` may be cut to `limit + 1` bytes."""

    @abstractmethod
    def read(self, span: Span) -> Bytes | None:
        """Return part of an object, or fewer bytes if the object is too short."""

    @abstractmethod
    def size(self, key: str) -> int | None:
        """Return the length of an object."""

    def get_many(self, keys: Sequence[str], limit: int | None = None) -> list[bytes | None]:
        """Return several whole objects, in one round trip."""
        return [self.get(key, limit) for key in keys]

    def size_many(self, keys: Sequence[str]) -> list[int | None]:
        """Return the lengths of several objects, in one round trip."""
        return [self.size(key) for key in keys]

    def probe(self, key: str, limit: int | None = None) -> bytes | None:
        """Return a whole object, or None if it is absent or forbidden.

        A bucket that the user may not list answers "forbidden" for an absent key.
        """
        return self.probe_many([key], limit)[0]

    def probe_many(self, keys: Sequence[str], limit: int | None = None) -> list[bytes | None]:
        """Return the result of `probe` for several keys, in one round trip."""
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

        All spans of a job lie in one object. `parallel` says that `use` is worth other threads.
        """

        def do(i: int) -> None:
            keys, starts, stops, _ = zip(*jobs[i], strict=True)
            found = self.read_ranges(keys[0], starts, list(map(sub, stops, starts)))
            use(i, [None] * len(keys) if found is None else [*found])

        threads.each(do, range(len(jobs)), parallel=parallel)

    # Writing

    @abstractmethod
    def put(self, key: str, data: Bytes) -> None:
        """Write an object. A reader sees all of the new object or none of it.

        A `deferred` store first does what `sync` does.
        """

    @abstractmethod
    def create(self, key: str, data: Bytes, *, durable: bool) -> None:
        """Write an object unless the key is taken. Read the key back to learn which writer won.

        With `durable`, do what `sync` does first, and sync the new object too. In a `deferred`
        store, the object's name waits for the next `sync`.

        After an `AwkzarrError` or a `PermissionError`, the object was not written and never will
        be. After any other error, a remote store may still write the object later.
        """

    @abstractmethod
    def delete(self, key: str) -> None:
        """Remove an object, or a folder with all its contents. An absent key is no error."""

    @property
    def needs_create_check(self) -> bool:
        """Whether `check_create` has yet to test this store."""
        return False

    def check_create(self, key: str, data: Bytes) -> None:  # noqa: B027
        """Raise `AwkzarrError` if two writers could both win a `create`.

        The test may write to `key`: its present bytes, or `data` if the key is absent.
        """

    def put_absent(self, key: str, data: Bytes) -> None:
        """Write to a key that was absent just now.

        If another writer has taken the key since, a store keeps that object where this is cheap.
        """
        self.put(key, data)

    def put_unsynced(self, key: str, data: Bytes) -> None:
        """Write a new object as `put` does, but wait for no sync if the store is `deferred`.

        A power cut before the next `sync` may then leave half of the object.
        """
        self.put(key, data)

    @contextmanager
    def putting(self) -> Iterator[Put]:
        """Yield a `put` for objects that no reader knows of. All are stored when the block ends."""
        yield self.put

    def draft(
        self, may_replace: Callable[[], bool], *, durable: bool
    ) -> "AbstractContextManager[Store] | None":
        """Return an empty store that takes this one's place if its `with` block ends well.

        That is how to write a store that is made in one piece, such as a zip file. If the store
        exists and `may_replace()` is false, raise `PlaceTakenError`. Other stores return None.
        """
        return None

    # Surviving a power cut

    def deferred(self, *, durable: bool = True) -> "Store":
        """Return a view of this folder whose changes are safe on the disk only after `sync`.

        Many changes then share their syncs. Until `sync`, a power cut may lose any change, but
        leaves no half of an object from `put`. Without `durable`, nothing is synced, and half of
        such an object may be left.
        """
        return self

    def sync(self) -> None:  # noqa: B027
        """Wait until the changes that were made through this `deferred` store are on the disk."""

    def include(self, key: str, *, inside: bool = True) -> None:  # noqa: B027
        """Make the next `sync` cover an object or a folder that another writer has written.

        Without `inside`, cover only a folder's list of names, and not the files in the folder.
        """

    def include_above(self, names: Sequence[str]) -> None:  # noqa: B027
        """Make the next `sync` cover each enclosing folder, and its files with the given names."""


class PrefixedStore(Store):
    """A store whose subfolders are shallow copies that put a prefix before each key.

    The copies share all mutable attributes, such as a connection or a zip file's directory.
    """

    #: The path from the store's root to this folder: empty, or with a slash at the end.
    _prefix = ""
    #: The constructor's arguments for a copy in another process; None if there can be no copy.
    _arguments: tuple[object, ...] | None = None

    def __reduce__(self) -> Reduced:
        if self._arguments is None:
            return super().__reduce__()
        return type(self), self._arguments, self._pickled_attributes()

    def _pickled_attributes(self) -> dict[str, object]:
        return {"name": self.name, "_prefix": self._prefix}

    def _with_prefix(self, prefix: str, name: str) -> Self:
        # `copy.copy` would go through `__reduce__`, and so share nothing.
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), _prefix=prefix, name=name)
        return copy

    def child(self, path: str) -> Self:
        if not path:
            return self
        name = f"{self.name.rstrip('/')}/{printable(path)}"
        return self._with_prefix(f"{self._prefix}{path}/", name)

    def parent(self) -> tuple[Self, str] | None:
        if not self._prefix:
            return None
        above, _, name = self._prefix[:-1].rpartition("/")
        return self._with_prefix(prefix_of(above), self.name.rpartition("/")[0]), name


def prefix_of(folder: str) -> str:
    """Return what the keys inside a folder start with: "a/" for "a", and "" for the root."""
    return f"{folder}/" if folder else ""


def temporary_name() -> str:
    """Return a new name for a temporary object, with the time in it, as few stores give ages."""
    minute = int(documents.now().timestamp()) // 60
    return f".awkzarr-{minute:07x}{secrets.randbits(36):09x}.tmp"


def is_old_temporary(name: str, cutoff: str) -> bool:
    """Whether `temporary_name` made `name` in a minute that ended before the time `cutoff`."""
    if not (found := _DATED_TEMPORARY.fullmatch(name)):
        return False
    end = datetime.fromtimestamp(int(found["minute"], 16) * 60 + 60, UTC)
    return documents.time_text(end) < cutoff
