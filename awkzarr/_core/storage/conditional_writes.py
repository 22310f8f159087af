"""Finds out whether a server checks the condition of a write and makes the write in one step.

SeaweedFS 4.09 refuses to create an object that exists, and yet lets two requests that arrive
together both create it. Two writers then both believe that they have won a commit. Only a race
shows that, so two requests race for each of many new keys, which are then deleted.
"""

import asyncio
import math
import os
import re
import threading
from collections.abc import Awaitable, Callable
from datetime import timedelta
from enum import Enum, auto
from functools import partial
from typing import Protocol, TypeVar
from urllib.parse import urlsplit

from awkzarr._core.format import documents
from awkzarr._core.storage.clients.base import Client, TransientError, prefix_of
from awkzarr._core.storage.event_loop import gather, wait
from awkzarr._core.storage.store import Store, is_older, new_name

T = TypeVar("T")

#: A round races for many keys at once. With a single key, a server on a busy client's own
#: processor has often finished the first request before the client has sent the second.
KEYS = 12
#: SeaweedFS 4.09 shows its fault in well over three rounds of four, and 0.25 ** 10 is under 1e-6.
#: docs/cloud.md has the measured rates.
ROUNDS = 10
# A request that was throttled or that failed has met no rival, so further rounds make up for it.
_MAX_ROUNDS = 5 * ROUNDS
_DATA = b"awkzarr tests this server's conditional writes. This object can be deleted.\n"

# Other hosts under amazonaws.com are users' own machines and load balancers.
_CLOUD_HOST = re.compile(
    r"""(.+\.)?(
        s3(-fips|-accelerate|-accesspoint|express-[a-z0-9-]+)?(\.dualstack)?
            ([.-][a-z]{2}(-[a-z]+)+-\d+(\.vpce)?)?\.amazonaws\.com(\.cn)?
        | storage(\.mtls|\.[a-z0-9-]+\.rep)?\.googleapis\.com
        | (blob|dfs)\.core\.(windows\.net|chinacloudapi\.cn|usgovcloudapi\.net)
    )""",
    re.VERBOSE,
)


class Verdict(Enum):
    ATOMIC = auto()
    NOT_ATOMIC = auto()
    #: Even a later write succeeds. The fault may be the library's, and not the server's.
    IGNORED = auto()
    #: Too few requests got through together to show anything.
    THROTTLED = auto()


class Request(Protocol):
    async def __call__(self, call: Callable[[str], Awaitable[T]], key: str, /) -> T:
        """Make a request for a key of the store under test."""


# By server. A forked child inherits the verdicts, but no lock that a thread of its parent holds.
_verdicts: dict[str, Verdict] = {}
_locks: dict[tuple[int, str], threading.Lock] = {}


def is_cloud(endpoint: str) -> bool:
    """Whether a URL is of Amazon's, Google's or Microsoft's own service, which need no race."""
    return _CLOUD_HOST.fullmatch(urlsplit(endpoint).hostname or "") is not None


def leftovers(store: Store, cutoff: str) -> list[str]:
    """The keys that races left before a time, when they were killed. They hold no user's data."""
    # To delete the key of a running race would give the race a second winner.
    cutoff = min(cutoff, documents.time_text(documents.now() - timedelta(minutes=1)))
    return [name for name in store.names() if is_older(name, cutoff)]


async def _endpoint(client: Client, key: str) -> str | None:
    client, key = await client.direct(key)
    return await client.endpoint(key)


async def _delete(client: Client, keys: list[str], folder: str) -> None:
    places = [await client.direct(prefix_of(folder) + key) for key in keys]
    await places[0][0].delete_objects([key for _, key in places])


async def _create(client: Client, key: str) -> bool:
    client, key = await client.direct(key)
    return await client.put_if_absent(key, _DATA)


async def _compete(client: Client, answered: asyncio.Event, key: str) -> list[bool]:
    """For each of two requests that got a clear answer at its first try, whether it wrote."""
    client, key = await client.direct(key)

    async def create() -> bool | None:
        if (wrote := await client.compete(key, _DATA)) is not None:
            answered.set()
        return wrote

    answers = await asyncio.gather(create(), create(), return_exceptions=True)
    for error in (one for one in answers if isinstance(one, BaseException)):
        kind = client.classify(error) if isinstance(error, Exception) else None
        if kind not in (OSError, TransientError):
            raise error
    return [one for one in answers if isinstance(one, bool)]


async def _race_for(client: Client, request: Request, key: str) -> "asyncio.Task[list[bool]]":
    """Start a race, and return at its first clear answer.

    SeaweedFS 4.18 keeps a loser waiting for two seconds, which must not hold up the next round.
    """
    answered = asyncio.Event()
    race = asyncio.create_task(request(partial(_compete, client, answered), key))
    race.add_done_callback(lambda _: answered.set())
    await answered.wait()
    return race


def _is_decisive(race: "asyncio.Task[list[bool]]") -> bool:
    """Whether a race has ended with two winners or with a lasting error."""
    return race.done() and (race.exception() is not None or sum(race.result()) > 1)


def _was_unanswered(race: "asyncio.Task[list[bool]]") -> bool:
    return race.done() and race.exception() is None and not race.result()


async def run_rounds(client: Client, request: Request, count: int) -> Verdict | int:
    """The fault that some rounds show, or else the number of keys with a winner and a loser."""
    races: dict[str, asyncio.Task[list[bool]]] = {}
    try:
        while len(races) < count * KEYS and not any(map(_is_decisive, races.values())):
            keys = [new_name() for _ in range(KEYS)]
            started = await gather(partial(_race_for, client, request, key) for key in keys)
            races.update(zip(keys, started, strict=True))
            if all(map(_was_unanswered, started)):
                # If the server is not just busy, this raises the reason.
                await request(partial(_create, client), keys[0])
        results = await asyncio.gather(*races.values())
        for key, wrote in zip(races, results, strict=True):
            if sum(wrote) > 1:
                again = await request(partial(_create, client), key)
                return Verdict.IGNORED if again else Verdict.NOT_ATOMIC
        return sum(sorted(wrote) == [False, True] for wrote in results)
    finally:
        # A request that is still open could create its key after the deletion.
        await asyncio.gather(*races.values(), return_exceptions=True)
        if races:
            await request(partial(_delete, client, list(races)), "")


async def _race(client: Client, request: Request) -> Verdict:
    # This fails where deleting is forbidden, before there is anything to leave behind.
    await request(partial(_delete, client, [new_name()]), "")
    missing, rounds = ROUNDS * KEYS, 0
    while missing > 0:
        count = math.ceil(missing / KEYS)
        if (rounds := rounds + count) > _MAX_ROUNDS:
            return Verdict.THROTTLED
        if isinstance(outcome := await run_rounds(client, request, count), Verdict):
            return outcome
        missing -= outcome
    return Verdict.ATOMIC


def verdict(client: Client, request: Request) -> Verdict:
    """Race a client's server, unless it is a cloud's own or this process has raced it before."""
    race = partial(wait, partial(_race, client, request), finish=True)
    if (endpoint := wait(lambda: request(partial(_endpoint, client), new_name()))) is None:
        return race()
    if is_cloud(endpoint):
        return Verdict.ATOMIC
    server = urlsplit(endpoint).netloc.rpartition("@")[2].lower()
    with _locks.setdefault((os.getpid(), server), threading.Lock()):
        found = _verdicts.get(server) or race()
        if found in (Verdict.ATOMIC, Verdict.NOT_ATOMIC):
            _verdicts[server] = found
    return found
