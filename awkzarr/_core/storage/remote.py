"""A store that answers slowly: requests run together, and are tried again if that may help."""

import asyncio
import os
import random
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

from awkzarr._core import threads
from awkzarr._core.errors import AwkzarrError, printable
from awkzarr._core.format import documents
from awkzarr._core.secrets import hiding, without_secrets
from awkzarr._core.storage import conditional_writes
from awkzarr._core.storage.clients.base import (
    Bucket,
    Client,
    ConditionUnsupported,
    NotAuthenticated,
    TransientError,
    prefix_of,
)
from awkzarr._core.storage.clients.web import is_metadata, is_web_page
from awkzarr._core.storage.conditional_writes import Verdict
from awkzarr._core.storage.event_loop import Downloads, RequestGroup, Uploads, gather, wait
from awkzarr._core.storage.store import Bytes, Put, Reduced, Span, Store, Use, is_older

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

#: The longest pause before each further try, in seconds.
PAUSES = (0.1, 0.4, 1.6)
#: How long one request waits in all for a server that names a time to come back, in seconds.
MAX_RETRY_AFTER = 120
#: The environment variable by which a user promises that no two writers commit at once.
SOLE_WRITER = "AWKZARR_SOLE_WRITER"
#: The one by which a user vouches for a server's conditional writes, so that it is not raced.
ATOMIC_SERVER = "AWKZARR_ATOMIC_SERVER"

# The buckets that have passed `check_create`, for as long as the connection to each lives. Every
# call of a public function makes a new store, so a store cannot remember this itself.
_checked: WeakValueDictionary[tuple[int, str], object] = WeakValueDictionary()


def _is_set(variable: str) -> bool:
    setting = os.environ.get(variable, "")
    if setting not in ("", "0", "1"):
        raise AwkzarrError(f"{variable} must be 0 or 1, not {setting!r}")
    return setting == "1"


class Remote(Store):
    """A folder that a `Client` reaches. A pickled copy remembers the user's promises."""

    remote = True

    def __init__(
        self,
        client: Client,
        name: str | None = None,
        prefix: str = "",
        promises: tuple[str, ...] = (),
    ) -> None:
        self._client, self._prefix, self._promises = client, prefix, promises
        self.name = name or printable(without_secrets(client.name))
        self.read_only, self.mutable, self.shared = client.read_only, client.mutable, client.shared
        self.listable, self.renames = client.listable, client.renames

    def __reduce__(self) -> Reduced:
        promises = tuple(filter(self._is_promised, (SOLE_WRITER, ATOMIC_SERVER)))
        return Remote, (self._client, self.name, self._prefix, promises)

    def _is_promised(self, variable: str) -> bool:
        return variable in self._promises or _is_set(variable)

    def child(self, path: str) -> "Remote":
        if not path:
            return self
        name = f"{self.name.rstrip('/')}/{printable(path)}"
        return Remote(self._client, name, f"{self._prefix}{path}/", self._promises)

    def parent(self) -> "tuple[Remote, str] | None":
        if not self._prefix:
            return None
        above, slash, name = self._prefix[:-1].rpartition("/")
        return Remote(self._client, self.name.rpartition("/")[0], above + slash), name

    async def _request(
        self, call: Callable[[str, *Arguments], Awaitable[T]], key: str, *args: *Arguments
    ) -> T:
        """Make a request. Whatever goes wrong on a network ends as an OSError that names it."""
        pauses, waited = iter(PAUSES), 0
        while True:
            try:
                with hiding(self._client):
                    return await call((self._prefix + key).rstrip("/"), *args)
            except Exception as error:
                if not self._client.network:
                    raise
                kind, pause = self._client.classify(error), None
                if isinstance(error, TransientError) and error.retry_after:
                    # These tries are not counted, since a rate limit lets only a few of many
                    # requests through each time.
                    waited += error.retry_after
                    if waited <= MAX_RETRY_AFTER:
                        pause = error.retry_after * random.uniform(1, 1.25)
                elif kind is TransientError and (longest := next(pauses, None)) is not None:
                    pause = longest * random.uniform(0.5, 1)
                if pause is None:
                    reason = str(error).strip().partition("\n")[0] or type(error).__name__
                    place = f"{self.name.rstrip('/')}/{key}" if key else self.name
                    message = printable(f"{place}: {reason}")
                    raise (OSError if kind is TransientError else kind)(message) from error
            await asyncio.sleep(pause)

    def _look_up(self, call: Callable[[str], Awaitable[T]], keys: Sequence[str]) -> list[T]:
        """Ask about keys that may have changed since they were last asked about."""

        async def run() -> list[T]:
            self._client.forget_listings()
            return await gather(partial(self._request, call, key) for key in keys)

        return wait(run)

    def _change(self, call: Callable[[str], Awaitable[T]], key: str) -> T:
        async def run() -> T:
            self._client.forget_listings()
            return await self._request(call, key)

        self._check_writable()
        return wait(run, finish=True)

    def _check_writable(self) -> None:
        if self.read_only:
            raise PermissionError(f"{self.name}: the store is open for reading only")

    async def _get(self, key: str, limit: int | None = None) -> bytes | None:
        data = await self._client.get(key, limit)
        if data is None or (self._client.web and is_metadata(key) and is_web_page(data)):
            return None
        return bytes(data[: None if limit is None else limit + 1])

    async def _size(self, key: str) -> int | None:
        if self._client.web and is_metadata(key):
            # Only its content tells it from a page that stands for an absent key.
            data = await self._get(key)
            return None if data is None else len(data)
        return await self._client.size(key)

    async def _range(self, key: str, start: int, stop: int, size: int) -> Bytes | None:
        """Fewer bytes only if the object is short, and not if just the response was."""
        client = self._client
        if start >= stop:
            return None if await client.size(key) is None else b""
        try:
            whole = start == 0 and stop == size
            data = await (client.read_whole(key, size) if whole else client.read(key, start, stop))
        except Exception as error:
            # Each library has its own way to refuse a range beyond the end, so ask for the size.
            if client.network and client.classify(error) is OSError:
                with suppress(Exception):
                    if (found := await client.size(key)) is not None and found < stop:
                        return b""
            raise
        if data is None or len(data) == stop - start:
            return data
        if len(data) > stop - start:
            # An object that has grown, or a store that ignored the range.
            return memoryview(data)[start:stop]
        if client.network and (await client.size(key) or 0) >= stop:
            raise TransientError("the response was cut short")
        return data

    async def _read(self, span: Span) -> Bytes | None:
        return await self._request(self._range, span.key, span.start, span.stop, span.size)

    def get(self, key: str, limit: int | None = None) -> bytes | None:
        return self.get_many([key], limit)[0]

    def get_many(self, keys: Sequence[str], limit: int | None = None) -> list[bytes | None]:
        return self._look_up(partial(self._get, limit=limit), keys)

    def probe(self, key: str, limit: int | None = None) -> bytes | None:
        return self.probe_many([key], limit)[0]

    def probe_many(self, keys: Sequence[str], limit: int | None = None) -> list[bytes | None]:
        async def get_unless_forbidden(key: str) -> bytes | None:
            try:
                return await self._get(key, limit)
            except Exception as error:
                if self._client.classify(error) is PermissionError:
                    return None
                raise

        return self._look_up(get_unless_forbidden, keys)

    def read(self, span: Span) -> Bytes | None:
        return wait(partial(self._read, span))

    def size(self, key: str) -> int | None:
        return self.size_many([key])[0]

    def size_many(self, keys: Sequence[str]) -> list[int | None]:
        return self._look_up(self._size, keys)

    def read_each(self, jobs: Sequence[Sequence[Span]], use: Use, *, parallel: bool) -> None:
        with RequestGroup() as group:
            downloads = Downloads(group, jobs, self._read, whole=self._client.ignores_ranges)
            threads.each(lambda _: downloads.use_one(use), range(len(jobs)), parallel=parallel)

    def names(self, folder: str = "") -> list[str]:
        (found,) = self._look_up(self._client.names, [folder])
        return list({name.strip("/") for name in found} - {""})

    def sizes(self, folder: str) -> dict[str, int]:
        (found,) = self._look_up(self._client.sizes, [folder])
        return {key[len(self._prefix) :]: size for key, size in found.items()}

    def temporaries(
        self, folders: Sequence[str], cutoff: str, *, thorough: bool = False
    ) -> list[str]:
        if not self.renames:
            return conditional_writes.leftovers(self, cutoff)
        cutoff = documents.LAST_TIME if thorough else cutoff
        found = ((folder, name) for folder in folders for name in self.names(folder))
        return [prefix_of(folder) + name for folder, name in found if is_older(name, cutoff)]

    def put(self, key: str, data: Bytes) -> None:
        self._change(partial(self._client.put, data=data), key)

    @contextmanager
    def putting(self) -> Iterator[Put]:
        self._check_writable()
        with RequestGroup(finish=True) as group:
            uploads = Uploads(group, lambda key, data: self._request(self._client.put, key, data))
            try:
                yield uploads.put
            except BaseException as error:
                uploads.errors.append(error)
                raise
        uploads.check()

    def delete(self, key: str) -> None:
        self._change(self._client.delete, key)

    @property
    def _skips_conditions(self) -> bool:
        may_refuse = self._client.bucket is not None or (self.renames and self._client.network)
        return may_refuse and self._is_promised(SOLE_WRITER)

    def _no_conditions(self, why: str) -> AwkzarrError:
        return AwkzarrError(
            f"{self.name}: a commit needs a write on the condition that its key is free, or racing "
            f"writers would lose rows, but {why}. Nothing was changed. If no two writers ever "
            f"commit at once, set the environment variable {SOLE_WRITER}=1."
        )

    @contextmanager
    def _needing_conditions(self) -> Iterator[None]:
        try:
            yield
        except ConditionUnsupported as error:
            why = "the server does not implement it"
            if self.renames:
                why = "the server refuses to rename a new folder to the commit's name"
            raise self._no_conditions(why) from error

    def create(self, key: str, data: Bytes, *, durable: bool) -> None:
        client, skips_conditions, tries = self._client, self._skips_conditions, 0

        async def try_once(key: str) -> None:
            nonlocal tries
            tries += 1
            if not skips_conditions:
                await client.create(key, data)
            elif await client.size(key) is None:
                await client.put(key, data)

        try:
            with self._needing_conditions():
                self._change(try_once, key)
        except PermissionError as error:
            # The refusal is only of the last try. An earlier one may still arrive.
            if tries > 1 or (tries and client.was_retried(error.__cause__ or error)):
                raise OSError(str(error)) from error
            raise

    @property
    def needs_create_check(self) -> bool:
        bucket = self._client.bucket
        return bucket is not None and bucket.key not in _checked and not self._skips_conditions

    def check_create(self, key: str, data: Bytes) -> None:
        if (bucket := self._client.bucket) is None or not self.needs_create_check:
            return
        with self._needing_conditions():
            if not self._is_promised(ATOMIC_SERVER):
                self._check_server(bucket)
            # Whatever the server does, this library may not send the condition.
            if (found := self.get(key)) is None:
                self.put(key, data)
            create = partial(self._client.put_if_absent, data=data if found is None else found)
            if self._change(create, key):
                raise self._no_conditions(bucket.why_ignored)
        _checked[bucket.key] = bucket.connection

    def _check_server(self, bucket: Bucket) -> None:
        untested = f"{self.name}: before a first commit, the server is tested with racing writes"
        way_out = (
            "If you know that the server makes a conditional write in one step, as MinIO does, "
            f"set the environment variable {ATOMIC_SERVER}=1."
        )
        self._check_writable()
        try:
            verdict = conditional_writes.verdict(self._client, self._request)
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
            raise self._no_conditions(bucket.why_ignored)
        if verdict is Verdict.NOT_ATOMIC:
            raise self._no_conditions(
                "the server let two racing writes both create one object. Upgrade the server "
                "(SeaweedFS has this fault in 4.09, and not in 4.18) and restart this program"
            )
