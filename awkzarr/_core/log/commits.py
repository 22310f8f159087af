"""Reads the commit log: forwards with `replay`, which gives states, or backwards with `history`.

Commit number n is stored as the attributes of the group `commits/n`. A *checkpoint* is a repair or
a purge, which states the whole dataset, so that no earlier commit is needed. A *stub* is what a
purge leaves in the place of each earlier commit.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from awkzarr._core.errors import CorruptDataError, FormatVersionError, Malformed, StaleDatasetError
from awkzarr._core.format import documents, legacy
from awkzarr._core.format.commit import Commit
from awkzarr._core.format.documents import ATTRIBUTE, MAX_BYTES, token_number
from awkzarr._core.format.manifest import Manifest
from awkzarr._core.storage import groups
from awkzarr._core.storage.store import Store

FOLDER = "commits"
_COMMITS_AT_ONCE = 256


class Fetched(NamedTuple):
    """What the log holds under one number: a commit, or else the reason why it cannot be read."""

    number: int
    commit: Commit | None
    damage: CorruptDataError | None = None
    #: The bytes of the commit document; None if the document is missing.
    raw: bytes | None = None

    def readable(self) -> Commit:
        """Return the commit, or raise its damage."""
        if self.damage:
            raise self.damage
        assert self.commit is not None
        return self.commit


class Replayed(NamedTuple):
    """One step of `replay`: a commit with the state after it, or the damage in its place."""

    number: int
    #: None if the commit cannot be read.
    commit: Commit | None
    #: None from a damaged commit on, until a commit states the dataset's whole contents.
    state: Manifest | None
    #: Why this commit cannot be read or applied.
    damage: CorruptDataError | None

    @property
    def is_passed_over(self) -> bool:
        """Whether the commit was made for an earlier dataset in the same place, and so ignored."""
        return self.state is not None and self.state.head != self.number

    def known_state(self) -> Manifest:
        """Return the state, or raise this commit's damage. Earlier steps must be undamaged."""
        if self.damage:
            raise self.damage
        assert self.state is not None
        return self.state


def key_of(number: int) -> str:
    return f"{FOLDER}/{number}/{groups.V3}"


def parse(store: Store, number: int, raw: bytes | None) -> Fetched:
    """Parse and check a commit document. `raw` is None if the store has no such object."""
    key = key_of(number)
    try:
        with documents.parsing(store.name, key):
            if raw is None:
                raise Malformed("it is missing")
            attribute = groups.attributes_in(raw, 3).get(ATTRIBUTE)
            commit = legacy.decode_commit(attribute, store.name, key)
            if not (commit.token or "").startswith(f"{number}-"):
                raise Malformed("it is the document of another commit")
            if commit.purged_by is not None and commit.purged_by <= number:
                raise Malformed("it names a purge that came before it")
    except CorruptDataError as error:
        return Fetched(number, None, error, raw)
    return Fetched(number, commit, None, raw)


def purged_since(store: Store) -> StaleDatasetError:
    """Return the error for a state whose commits a later purge has replaced by stubs."""
    return StaleDatasetError(f"{store.name} was purged after this version of it. Open it again.")


def fetch_one(store: Store, number: int) -> Fetched:
    return parse(store, number, store.get(key_of(number), MAX_BYTES))


def fetch(store: Store, numbers: Iterable[int]) -> Iterator[Fetched]:
    """Yield the commits with the given numbers, in that order, with few of them in memory."""
    numbers = iter(numbers)
    while some := list(islice(numbers, _COMMITS_AT_ONCE)):
        for number, raw in zip(
            some, store.get_many(list(map(key_of, some)), MAX_BYTES), strict=True
        ):
            yield parse(store, number, raw)


def listed(store: Store) -> list[int]:
    """Return the commit numbers that have a folder, sorted; none if the store cannot be listed.

    A folder may be empty, if a writer was killed just after making the folder.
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


def state_after(
    store: Store, state: Manifest | None, commit: Commit, *, check: bool = True
) -> Manifest:
    """Apply one commit, whatever its parent is. `CorruptDataError` if the result makes no sense."""
    with documents.parsing(store.name, key_of(commit.number)):
        state = commit.apply(state)
        if check:
            state.check()
    return state


def replay(
    store: Store, state: Manifest | None, commits: Iterable[Fetched], *, check: bool = True
) -> Iterator[Replayed]:
    """Apply commits to a state, oldest first, and yield each with its state or its damage.

    `state` is None at the start of the log. The replay goes on past damage, since a checkpoint may
    follow, but raises `FormatVersionError` for a commit that may be of a newer format.

    Checking a state takes time for each of its parts. A caller that replays a whole log, whose last
    state was checked when it was opened, passes `check=False` to avoid quadratic time.
    """
    is_lost = False
    for number, commit, damage, _ in commits:
        if isinstance(damage, FormatVersionError):
            raise damage
        if commit and state and not _applies_to(state, commit):
            state = replace(state, commit=number)
        elif commit and (commit.contents or not is_lost):
            try:
                state = state_after(store, state, commit, check=check)
            except CorruptDataError as error:
                damage = error
        state = None if damage else state
        is_lost = state is None
        yield Replayed(number, commit, state, damage)


def _applies_to(state: Manifest, commit: Commit) -> bool:
    # Two cases cannot be checked by the parent's token: a stub names no parent, and a reader that
    # jumps from a stub to its purge has skipped the purge's parent.
    is_jump = commit.purge is not None and commit.number > state.commit + 1
    return commit.follows(state.token) or commit.purged_by is not None or is_jump


def history(store: Store, state: Manifest, after: int = -1) -> Iterator[Commit]:
    """Yield the commits that led to a state, newest first, by following each commit's parent.

    The walk ends with the last checkpoint, or with the commit that comes next after the number
    `after`. It raises if one of these commits is damaged.
    """
    if state.zarr_format == 2:
        return
    token: str | None = state.token
    for fetched in fetch(store, range(state.head, after, -1)):
        number, commit = fetched.number, fetched.readable()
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


def replay_between(store: Store, early: Manifest, late: Manifest) -> Iterator[Replayed]:
    """Replay the commits that led from one state to a later one, as `history` finds them."""
    newest_first = [Fetched(one.number, one) for one in history(store, late, after=early.head)]
    return replay(store, early, reversed(newest_first), check=False)


def all_readable(store: Store, state: Manifest, after: int = -1) -> Iterator[Commit]:
    """Yield `history`, and then each readable commit or stub before the last checkpoint."""
    for commit in history(store, state, after):
        yield commit
        if commit.is_checkpoint:
            earlier = fetch(store, range(commit.number - 1, after, -1))
            yield from (one.commit for one in earlier if one.commit)


def added(commits: Iterable[Commit]) -> set[str]:
    """Return the names of the parts that some commits list: see `Commit.added`."""
    return {part.name for commit in commits for part in commit.added()}


def unplaced(newest_first: Iterable[Commit]) -> set[str]:
    """Return the parts that the last repair set aside, and that no later commit has added.

    After an overwrite or a purge there are none.
    """
    placed: set[str] = set()
    for commit in newest_first:
        if commit.starts_anew or commit.purge:
            return set(commit.repair.unplaced if commit.repair else ()) - placed
        placed.update(part.name for part in commit.added())
    return set()
