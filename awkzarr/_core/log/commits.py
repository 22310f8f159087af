"""The commit records in a store, by their numbers."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from awkzarr._core.errors import CorruptDataError, Malformed, StaleDatasetError
from awkzarr._core.format import documents
from awkzarr._core.format.commit import Commit
from awkzarr._core.format.documents import ATTRIBUTE, MAX_BYTES, token_number
from awkzarr._core.format.manifest import Manifest
from awkzarr._core.storage import groups
from awkzarr._core.storage.store import Store

FOLDER = "commits"
_COMMITS_AT_ONCE = 256


def key_of(number: int) -> str:
    return f"{FOLDER}/{number}/{groups.V3}"


def parse(store: Store, number: int, raw: bytes | None) -> Commit:
    key = key_of(number)
    with documents.parsing(store.name, key):
        if raw is None:
            raise Malformed("it is missing")
        attribute = groups.attributes_in(raw, 3).get(ATTRIBUTE)
        commit = documents.decode(attribute, Commit, store.name, key)
        if not (commit.token or "").startswith(f"{number}-"):
            raise Malformed("it is the record of another commit")
        if commit.purged_by is not None and commit.purged_by <= number:
            raise Malformed("it names a purge that came before it")
    return commit


def purged_since(store: Store) -> StaleDatasetError:
    """The error for a stub among the commits of a state that is older than the stub's purge."""
    return StaleDatasetError(f"{store.name} was purged after this version of it. Open it again.")


def fetch(store: Store, numbers: Iterable[int]) -> Iterator[tuple[int, bytes | None]]:
    """Each number with the bytes of its record, fetched a bounded number at a time."""
    numbers = iter(numbers)
    while some := list(islice(numbers, _COMMITS_AT_ONCE)):
        yield from zip(some, store.get_many(list(map(key_of, some)), MAX_BYTES), strict=True)


def listed(store: Store) -> list[int]:
    """The numbers that have a folder, in order; none if the store cannot tell.

    A folder may be empty, if a writer was killed just as it made it.
    """
    try:
        names = store.names(FOLDER) if store.listable else []
    except PermissionError:
        # A bucket may give out objects and refuse to list them.
        return []
    return sorted(int(name) for name in names if name.isascii() and name.isdecimal())


def is_logged(store: Store, token: str) -> bool:
    """Whether the commit with this token is in the log."""
    raw = store.get(key_of(token_number(token)), MAX_BYTES)
    return raw is not None and token.encode() in raw


def history(store: Store, state: Manifest, after: int = -1) -> Iterator[Commit]:
    """The commits that led to a state, newest first.

    It ends with the last checkpoint, or with the first commit after the number `after`.
    """
    if state.zarr_format == 2:
        return
    token: str | None = state.token
    for number, raw in fetch(store, range(state.head, after, -1)):
        commit = parse(store, number, raw)
        if commit.purged_by is not None and commit.purged_by > state.head:
            raise purged_since(store)
        if commit.token == token:
            yield commit
            if commit.is_checkpoint:
                return
            token = commit.parent
        elif token is not None and token_number(token) == number:
            problem = "it is not the commit that the later ones follow"
            raise documents.damaged(store.name, key_of(number), problem)


def all_readable(store: Store, state: Manifest, after: int = -1) -> Iterator[Commit]:
    """`history`, and then the records before the last checkpoint that can be read, stubs too."""
    for commit in history(store, state, after):
        yield commit
        if commit.is_checkpoint and commit.token:
            for number, raw in fetch(store, range(token_number(commit.token) - 1, after, -1)):
                with suppress(CorruptDataError):
                    yield parse(store, number, raw)


def added(commits: Iterable[Commit]) -> set[str]:
    """The names of the parts that some commits brought in."""
    return {part.name for commit in commits for part in commit.added()}


def unplaced(newest_first: Iterable[Commit]) -> set[str]:
    """The parts that a repair set aside, and that no commit, overwrite or purge has dealt with."""
    placed: set[str] = set()
    for commit in newest_first:
        if commit.starts_anew or commit.purge:
            return set(commit.repair.unplaced if commit.repair else ()) - placed
        placed.update(part.name for part in commit.added())
    return set()
