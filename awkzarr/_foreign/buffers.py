"""One-dimensional Zarr arrays of numbers, in format 2 or 3.

zarr-python is not used: it would unpickle a chunk if the metadata said so, and hands a cut chunk
to Blosc unchecked.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from awkzarr._foreign.codecs import Chain, unsupported
from awkzarr._foreign.metadata import Json, Node, damaged, interpreting, plain_dtype, sizes
from awkzarr._numpy import arrays
from awkzarr._numpy.arrays import Array, Rows
from awkzarr._stores.store import Bytes, Span, Store

_CHUNKS_AT_ONCE = 64
_ABSENT = 2**64 - 1


class _Shard(NamedTuple):
    """How many chunks a shard has, and how its index is stored."""

    chunks: int
    chain: Chain
    order: str
    index_size: int
    index_first: bool


def _named(entry: Json | str) -> tuple[str, Json]:
    if isinstance(entry, str):
        return entry, {}
    return entry["name"], entry.get("configuration") or {}


def _chain(store: Store, codecs: list[Json]) -> tuple[Chain, Any]:
    """Zarr 3 codecs as a chain, and the byte order of what it decodes to."""
    configs, order = [], "<"
    for name, options in map(_named, codecs):
        if name == "bytes":
            order = ">" if options.get("endian") == "big" else "<"
        elif name in ("blosc", "crc32c", "gzip", "zstd"):
            # Their options matter only for encoding.
            configs.append({"id": name})
        elif name.startswith("numcodecs."):
            configs.append(options | {"id": name.removeprefix("numcodecs.")})
        elif name != "transpose":
            raise unsupported(store, name)
    return Chain(store, configs), order


def _dtype_of(data_type: Json | str) -> np.dtype[Any]:
    name, options = _named(data_type)
    if name.startswith("numpy."):
        name = f"{name.removeprefix('numpy.')}[{options['scale_factor']}{options['unit']}]"
    return plain_dtype(np.dtype(name).str)


def _scalar(value: Any, dtype: np.dtype[Any]) -> Array:
    if isinstance(value, list):
        parts = [_scalar(part, np.empty(0, dtype).real.dtype) for part in value]
        return np.array(parts).view(dtype).reshape(())
    if isinstance(value, str) and value.startswith("0x"):
        return np.array(int(value, 16), f"u{dtype.itemsize}").view(dtype)
    if dtype.kind in "mM" and value != "NaT":
        return np.array(value or 0, np.int64).view(dtype)
    return np.array(0 if value is None else value, dtype)


class Buffer:
    def __init__(self, store: Store, node: Node) -> None:
        self.store, metadata = store, node.metadata
        document = ".zarray" if node.version == 2 else "zarr.json"
        self._shard: _Shard | None = None
        with interpreting(store, document):
            shape = sizes(metadata["shape"], "shape")
            if len(shape) != 1:
                raise ValueError(f"a buffer cannot have the shape {shape}")
            self.length = shape[0]
            self._stored = self._parse_2(metadata) if node.version == 2 else self._parse_3(metadata)
            self.dtype = self._stored.newbyteorder("=")
            self._fill = _scalar(metadata.get("fill_value"), self.dtype)

    def _parse_2(self, metadata: Json) -> np.dtype[Any]:
        codecs = [*(metadata["filters"] or []), metadata["compressor"]]
        self._chain = Chain(self.store, [codec for codec in codecs if codec])
        [self._chunk], self._prefix = (
            sizes(metadata["chunks"], "chunks", least=min(self.length, 1)),
            "",
        )
        return plain_dtype(metadata["dtype"])

    def _parse_3(self, metadata: Json) -> np.dtype[Any]:
        for transformer in metadata.get("storage_transformers") or ():
            raise unsupported(self.store, _named(transformer)[0])
        name, options = _named(metadata["chunk_key_encoding"])
        self._prefix = {"v2": "", "default": "c." if options.get("separator") == "." else "c/"}[
            name
        ]
        least = min(self.length, 1)
        [self._chunk] = sizes(_named(metadata["chunk_grid"])[1]["chunk_shape"], "chunks", least)
        codecs = metadata["codecs"]
        name, options = _named(codecs[0])
        if name == "sharding_indexed" and len(codecs) == 1:
            shard, [self._chunk] = self._chunk, sizes(options["chunk_shape"], "chunks", least)
            count, rest = divmod(shard, max(self._chunk, 1))
            index = [_named(codec)[0] for codec in options["index_codecs"]]
            if rest or index not in (["bytes"], ["bytes", "crc32c"]):
                raise ValueError("its shards are impossible")
            size, first = (
                16 * count + 4 * (len(index) - 1),
                options.get("index_location") == "start",
            )
            self._shard = _Shard(count, *_chain(self.store, options["index_codecs"]), size, first)
            codecs = options["codecs"]
        self._chain, order = _chain(self.store, codecs)
        return _dtype_of(metadata["data_type"]).newbyteorder(order)

    def take(self, rows: Rows) -> Array:
        """Items in any order. Raises IndexError for one that the buffer does not have."""
        count = arrays.count(rows)
        if count:
            low, high = (
                (rows.start, rows.stop - 1) if isinstance(rows, slice) else (rows.min(), rows.max())
            )
            if low < 0 or high >= self.length:
                raise IndexError(
                    f"item {low if low < 0 else high} is outside a buffer of {self.length}"
                )
        result, side = arrays.zeros((count,), self.dtype), self._chunk
        if not count:
            return result

        # For each chunk: where its items go, and which they are.
        moves: dict[int, tuple[Rows, Rows]] = {}
        if isinstance(rows, slice):
            for number in range(low // side, high // side + 1):
                start, stop = max(low, number * side), min(high + 1, (number + 1) * side)
                source = slice(start - number * side, stop - number * side)
                moves[number] = slice(start - low, stop - low), source
        else:
            moves = {
                int(rows[at[0]]) // side: (at, rows[at] % side)
                for at in arrays.groups(rows // side)
            }

        for number, key, data in self._load(list(moves)):
            target, items = moves[number]
            # Zarr leaves out a chunk that holds only the fill value.
            result[target] = self._fill if data is None else self._decode(key, data)[items]
        return result

    def _decode(self, key: str, data: bytes) -> Array:
        with interpreting(self.store, key):
            data = self._chain.decode(data)
            if len(data) != self._chunk * self._stored.itemsize:
                raise ValueError(f"it holds {len(data)} bytes, not {self._chunk} items")
        return np.frombuffer(data, self._stored)

    def _load(self, numbers: list[int]) -> Iterator[tuple[int, str, bytes | None]]:
        if self._shard is None:
            for at in range(0, len(numbers), _CHUNKS_AT_ONCE):
                batch = numbers[at : at + _CHUNKS_AT_ONCE]
                keys = [f"{self._prefix}{number}" for number in batch]
                yield from zip(batch, keys, self.store.get_many(keys), strict=True)
            return
        count = self._shard.chunks
        for shard, inside in groupby(numbers, lambda number: number // count):
            yield from self._load_shard(f"{self._prefix}{shard}", list(inside), self._shard)

    def _load_shard(
        self, key: str, numbers: list[int], shard: _Shard
    ) -> Iterator[tuple[int, str, bytes | None]]:
        size, found = self.store.size(key), dict[int, bytes]()
        if size is not None:
            if size < shard.index_size:
                raise damaged(self.store, key, "it is too short for its index")
            start = 0 if shard.index_first else size - shard.index_size
            raw = self.store.read(Span(key, start, start + shard.index_size, size))
            with interpreting(self.store, key):
                table = np.frombuffer(shard.chain.decode(bytes(raw or b"")), f"{shard.order}u8")
                entries = {n: table.reshape(-1, 2)[n % shard.chunks].tolist() for n in numbers}
                stored = [
                    (n, at, at + length) for n, (at, length) in entries.items() if at != _ABSENT
                ]
                if any(stop > size for _, _, stop in stored):
                    raise ValueError("its index points outside it")

            def keep(job: int, pieces: list[Bytes | None]) -> None:
                found[stored[job][0]] = bytes(pieces[0] or b"")

            jobs = [[Span(key, start, stop, size)] for _, start, stop in stored]
            self.store.read_each(jobs, keep, parallel=False)
        return ((number, key, found.get(number)) for number in numbers)
