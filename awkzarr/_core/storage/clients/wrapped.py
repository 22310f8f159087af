"""An FsspecStore or an ObjectStore inside Zarr wrappers.

A wrapper may change keys and bytes, so requests must pass through it. The store inside is replaced
by our own client, since FsspecStore cannot create exclusively and neither tells whether it wrote.
"""

from collections.abc import AsyncIterator

from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store
from zarr.buffer import cpu
from zarr.storage import WrapperStore

from awkzarr._core.storage.clients.base import Client
from awkzarr._core.storage.clients.zarr_store import ZarrStore
from awkzarr._core.storage.store import Bytes, Reduced
from awkzarr._core.storage.upstream import innermost, with_innermost


class _ClientStore(WrapperStore[Store]):
    """Stands in for a Zarr store, and gives its requests to a client."""

    def __init__(self, store: Store, client: Client) -> None:
        super().__init__(store)
        self._original, self._client = store, client

    def __getattr__(self, name: str) -> object:
        return getattr(vars(self).get("_original"), name)

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        if isinstance(byte_range, RangeByteRequest):
            data = await self._client.read(key, byte_range.start, byte_range.end)
        elif (data := await self._client.get(key, None)) is not None and byte_range:
            if isinstance(byte_range, OffsetByteRequest):
                data = data[byte_range.offset :]
            else:
                data = data[max(len(data) - byte_range.suffix, 0) :]
        return None if data is None else prototype.buffer.from_bytes(data)

    async def exists(self, key: str) -> bool:
        return await self._client.size(key) is not None

    async def getsize(self, key: str) -> int:
        if (size := await self._client.size(key)) is None:
            raise FileNotFoundError(key)
        return size

    async def set(self, key: str, value: Buffer) -> None:
        await self._client.put(key, value.to_bytes())

    async def set_if_not_exists(self, key: str, value: Buffer) -> None:
        await self._client.create(key, value.to_bytes())

    async def delete(self, key: str) -> None:
        await self._client.delete(key)

    async def delete_dir(self, prefix: str) -> None:
        await self._client.delete(prefix.rstrip("/"))

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await self._client.names(prefix.rstrip("/")):
            yield name

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in await self._client.sizes(prefix.rstrip("/")):
            yield key


class _RecordingStore(_ClientStore):
    """Keeps the outcome of an exclusive write, which the wrappers would not hand back."""

    wrote = False

    async def set_if_not_exists(self, key: str, value: Buffer) -> None:
        self.wrote = await self._client.put_if_absent(key, value.to_bytes())


class _KeyFinder(_ClientStore):
    """Learns what the wrappers make of an absent key, and asks no server."""

    key: str | None = None

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        self.key = key
        return None


class Wrapped(ZarrStore):
    def __init__(self, store: Store, inner: Client) -> None:
        super().__init__(store)
        self._inner = inner
        self._rewired = with_innermost(store, _ClientStore(innermost(store), inner))
        self.name, self.network, self.shared = inner.name, inner.network, inner.shared
        self.web, self.bucket, self.renames = inner.web, inner.bucket, inner.renames
        self.read_only = self.read_only or inner.read_only
        self.listable = self.listable and inner.listable

    def __reduce__(self) -> Reduced:
        return Wrapped, (self._store, self._inner)

    @property
    def ignores_ranges(self) -> bool:
        return self._inner.ignores_ranges

    def classify(self, error: Exception) -> type[OSError]:
        return self._inner.classify(error)

    def was_retried(self, error: BaseException) -> bool:
        return self._inner.was_retried(error)

    def forget_listings(self) -> None:
        self._inner.forget_listings()

    async def opened(self) -> Store:
        await super().opened()
        return self._rewired

    async def put_if_absent(self, key: str, data: Bytes) -> bool:
        recorder = _RecordingStore(innermost(await super().opened()), self._inner)
        store = with_innermost(self._store, recorder)
        await store.set_if_not_exists(key, cpu.Buffer.from_bytes(data))
        return recorder.wrote

    async def direct(self, key: str) -> tuple[Client, str]:
        finder = _KeyFinder(innermost(await super().opened()), self._inner)
        await with_innermost(self._store, finder).get(key, cpu.buffer_prototype)
        return await self._inner.direct(finder.key or key)

    async def create(self, key: str, data: Bytes) -> None:
        await (await self.opened()).set_if_not_exists(key, cpu.Buffer.from_bytes(data))
