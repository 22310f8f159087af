"""Tests whether a bucket's server checks a write's condition and makes the write in one step.

SeaweedFS 4.09 refuses to create an object that exists, and yet lets two requests that arrive
together both create it. Two writers then both believe that they have won a commit. Only a race
shows that fault, so two requests race for each of many new keys, which are then deleted.
"""

import asyncio
import math
import os
import re
import threading
from enum import Enum, auto
from functools import partial
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

from awkzarr._core.errors import AwkzarrError
from awkzarr._core.storage.event_loop import gather, wait
from awkzarr._core.storage.store import NotAuthenticated, TransientError, prefix_of, temporary_name

if TYPE_CHECKING:
    from awkzarr._core.storage.remote import RemoteStore

#: The environment variable by which a user promises that no two writers commit at once.
SOLE_WRITER = "AWKZARR_SOLE_WRITER"
#: The environment variable by which a user vouches for a server, so that it is not raced.
ATOMIC_SERVER = "AWKZARR_ATOMIC_SERVER"

#: How many keys a round races for at once. With a single key, a server that shares a busy
#: processor with the client has often finished the first request before the second is sent.
KEYS = 12
#: SeaweedFS 4.09 shows its fault in well over three rounds of four, and 0.25 ** 10 is under 1e-6.
#: docs/cloud.md has the measured rates.
ROUNDS = 10
# A race with a throttled or failed request proves nothing, so extra rounds make up for such races.
_MAX_ROUNDS = 5 * ROUNDS
_DATA = b"awkzarr tests this server's conditional writes. This object can be deleted.\n"

# Only storage hosts match: others under amazonaws.com are users' own machines and load balancers.
_CLOUD_HOST = re.compile(
    r"""(.+\.)?(
        s3(-fips|-accelerate|-accesspoint|express-[a-z0-9-]+)?(\.dualstack)?
            ([.-][a-z]{2}(-[a-z]+)+-\d+(\.vpce)?)?\.amazonaws\.com(\.cn)?
        | storage(\.mtls|\.[a-z0-9-]+\.rep)?\.googleapis\.com
        | (blob|dfs)\.core\.(windows\.net|chinacloudapi\.cn|usgovcloudapi\.net)
    )""",
    re.VERBOSE,
)

#: The race for one key. Its result says, for each request with a clear answer, whether it wrote.
_Race = asyncio.Task[list[bool]]


class Verdict(Enum):
    ATOMIC = auto()
    NOT_ATOMIC = auto()
    #: Even a write to a key that has long existed succeeds. The library may be at fault.
    IGNORED = auto()
    #: Too few requests got through together to show anything.
    THROTTLED = auto()


# The verdict on each host and port. A forked child inherits the verdicts.
_verdicts: dict[str, Verdict] = {}
# Keyed by process too, so that a forked child uses no lock that a thread of its parent holds.
_locks: dict[tuple[int, str], threading.Lock] = {}
# The buckets that have passed `check_create`, for as long as the connection to each lives. Every
# call of a public function makes a new store, so a store cannot remember the result itself.
_passed: WeakValueDictionary[tuple[int, str], object] = WeakValueDictionary()


class Bucket(NamedTuple):
    """A place where `create` is safe only if the server and the library honour a condition."""

    #: The user's file system or Zarr store, which outlives the stores that are made from it.
    connection: object
    name: str
    #: The likely reason if a condition has no effect. It completes the message of `refusal`.
    why_ignored: str

    @property
    def has_passed(self) -> bool:
        return (id(self.connection), self.name) in _passed

    def note_passed(self) -> None:
        _passed[id(self.connection), self.name] = self.connection


def refusal(store_name: str, why: str) -> AwkzarrError:
    """Return the error for a store that cannot commit safely."""
    return AwkzarrError(
        f"{store_name}: a commit needs a write on the condition that its key is free, or racing "
        f"writers would lose rows, but {why}. Nothing was changed. If no two writers ever "
        f"commit at once, set the environment variable {SOLE_WRITER}=1."
    )


def check_server(store: "RemoteStore", bucket: Bucket) -> None:
    """Raise an error unless only one of two racing writes can create an object on the server."""
    untested = f"{store.name}: before a first commit, the server is tested with racing writes"
    way_out = (
        "If you know that the server makes a conditional write in one step, as MinIO does, "
        f"set the environment variable {ATOMIC_SERVER}=1."
    )
    try:
        verdict = _verdict(store)
    except NotAuthenticated:
        raise
    except PermissionError as error:
        raise PermissionError(
            f"{untested}, which need the rights to write and to delete `.awkzarr-*.tmp` here "
            f"({error}). Nothing was changed. {way_out}"
        ) from error
    if verdict is Verdict.THROTTLED:
        raise AwkzarrError(
            f"{untested}, but it failed or throttled too many of them. Nothing was changed; "
            f"try again. {way_out}"
        )
    if verdict is Verdict.IGNORED:
        raise refusal(store.name, bucket.why_ignored)
    if verdict is Verdict.NOT_ATOMIC:
        raise refusal(
            store.name,
            "the server let two racing writes both create one object. Upgrade the server "
            "(SeaweedFS has this fault in 4.09, and not in 4.18) and restart this program",
        )


def is_cloud(endpoint: str) -> bool:
    """Whether a URL is of Amazon's, Google's or Microsoft's own service, which need no race."""
    return _CLOUD_HOST.fullmatch(urlsplit(endpoint).hostname or "") is not None


def _verdict(store: "RemoteStore") -> Verdict:
    """Race a store's server, unless it is a cloud's own or this process has raced it before."""
    race = partial(wait, partial(_race, store), finish=True)
    endpoint = wait(lambda: store.request(partial(_endpoint, store), temporary_name()))
    if endpoint is None:
        return race()
    if is_cloud(endpoint):
        return Verdict.ATOMIC
    server = urlsplit(endpoint).netloc.rpartition("@")[2].lower()
    with _locks.setdefault((os.getpid(), server), threading.Lock()):
        found = _verdicts.get(server) or race()
        if found in (Verdict.ATOMIC, Verdict.NOT_ATOMIC):
            _verdicts[server] = found
    return found


async def _race(store: "RemoteStore") -> Verdict:
    # Where deleting is forbidden, fail now, before there is an object to leave behind.
    await store.request(partial(_delete, store, [temporary_name()]), "")
    missing, rounds = ROUNDS * KEYS, 0
    while missing > 0:
        count = math.ceil(missing / KEYS)
        if (rounds := rounds + count) > _MAX_ROUNDS:
            return Verdict.THROTTLED
        if isinstance(outcome := await run_rounds(store, count), Verdict):
            return outcome
        missing -= outcome
    return Verdict.ATOMIC


async def run_rounds(store: "RemoteStore", count: int) -> Verdict | int:
    """Return the fault that `count` rounds show, or else how many keys had a winner and a loser."""
    races: dict[str, _Race] = {}
    try:
        while len(races) < count * KEYS and not any(map(_is_decisive, races.values())):
            keys = [temporary_name() for _ in range(KEYS)]
            started = await gather(partial(_start_race, store, key) for key in keys)
            races.update(zip(keys, started, strict=True))
            if all(map(_was_unanswered, started)):
                # No request had a clear answer. Send one alone, to raise any lasting error.
                await store.request(partial(_create, store), keys[0])
        results = await asyncio.gather(*races.values())
        for key, wrote in zip(races, results, strict=True):
            if sum(wrote) > 1:
                again = await store.request(partial(_create, store), key)
                return Verdict.IGNORED if again else Verdict.NOT_ATOMIC
        return sum(sorted(wrote) == [False, True] for wrote in results)
    finally:
        # A request that is still open could create its key after the deletion.
        await asyncio.gather(*races.values(), return_exceptions=True)
        if races:
            await store.request(partial(_delete, store, list(races)), "")


async def _start_race(store: "RemoteStore", key: str) -> _Race:
    """Start the race for a key, and return when either request has a clear answer.

    SeaweedFS 4.18 keeps a loser waiting for two seconds, which must not hold up the next round.
    """
    answered = asyncio.Event()
    race = asyncio.create_task(store.request(partial(_compete, store, answered), key))
    race.add_done_callback(lambda _: answered.set())
    await answered.wait()
    return race


def _is_decisive(race: _Race) -> bool:
    """Whether a race has ended with two winners or with a lasting error."""
    return race.done() and (race.exception() is not None or sum(race.result()) > 1)


def _was_unanswered(race: _Race) -> bool:
    return race.done() and race.exception() is None and not race.result()


async def _compete(store: "RemoteStore", answered: asyncio.Event, key: str) -> list[bool]:
    """Send two creates at once. For each that was answered without a retry, say if it wrote."""
    store, key = await store.direct(key)

    async def create() -> bool | None:
        if (wrote := await store.compete(key, _DATA)) is not None:
            answered.set()
        return wrote

    answers = await asyncio.gather(create(), create(), return_exceptions=True)
    for error in (one for one in answers if isinstance(one, BaseException)):
        kind = store.classify(error) if isinstance(error, Exception) else None
        if kind not in (OSError, TransientError):
            raise error
    return [one for one in answers if isinstance(one, bool)]


async def _endpoint(store: "RemoteStore", key: str) -> str | None:
    store, key = await store.direct(key)
    return await store.endpoint(key)


async def _create(store: "RemoteStore", key: str) -> bool:
    store, key = await store.direct(key)
    return await store.try_create(key, _DATA)


async def _delete(store: "RemoteStore", names: list[str], folder: str) -> None:
    places = [await store.direct(prefix_of(folder) + name) for name in names]
    await places[0][0].delete_objects([key for _, key in places])
