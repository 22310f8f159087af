"""The entry of one Zarr array in a part document, and the limits on such arrays."""

import re
from functools import lru_cache
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from awkzarr._core.errors import Malformed
from awkzarr._core.format import json_values
from awkzarr._core.format.documents import PART_NAME
from awkzarr._core.format.manifest import Count
from awkzarr._core.layout.node import DType

MAX_CHUNK_BYTES = 256 << 20
MAX_SHARD_CHUNKS = 1 << 16
#: The highest compression ratio that Blosc can reach: zstd needs four bytes for each 128 KiB.
MAX_RATIO = 1 << 15
#: The most that a part's constant arrays may take when read. No stored bytes bound their size.
MAX_CONSTANT_BYTES = 256 << 20

#: The `codec` of an array with no chunks, whose fill value is its data.
CONSTANT = "constant"
#: The `codec` of an array that zarr-python encodes, as its `metadata` says.
ZARR = "zarr"
UNCOMPRESSED = "none"
Separator = Literal["/", "."]
_BLOSC = re.compile(r"(lz4|lz4hc|blosclz|zlib|zstd)-[0-9]-(noshuffle|shuffle|bitshuffle)")
_PATH = re.compile(rf"parts/{PART_NAME.pattern}/[0-9]+-[A-Za-z0-9_.-]{{1,100}}")
_CODEC_NAME = re.compile(r'"(?:name|id)": "([^"]*)"')
# The names in Zarr metadata that imply no loss of values. Besides codecs, they include the chunk
# grid "regular" and the key encoding "default".
_LOSSLESS = frozenset(
    "regular default bytes crc32c blosc bz2 gzip lz4 lzma shuffle zlib zstd".split()  # noqa: SIM905
)

#: The bits in the mantissa of this computer's long doubles.
LONG_DOUBLE_BITS = int(np.finfo(np.longdouble).nmant)


def is_long_double(dtype: DType) -> bool:
    """Whether a dtype is a long double, or the raw bytes that stand in where NumPy has none."""
    return dtype.char in "gGV" and dtype.itemsize > (16 if dtype.char == "G" else 8)


@lru_cache(maxsize=256)
def stored_type(dtype: DType) -> tuple[str, DType]:
    """Return the name and the NumPy dtype of the core Zarr data type that holds a dtype's bits."""
    name = "int64" if dtype.kind in "mM" else "uint8" if is_long_double(dtype) else dtype.name
    return name, np.dtype(name)


@lru_cache(maxsize=256)
def narrower_types(dtype: DType) -> dict[str, tuple[int, int]]:
    """Return the range of each integer type that can stand for `dtype`, the narrowest first."""
    found = (np.iinfo(f"{kind}{size}") for size in (1, 2, 4) for kind in "iu")
    return {
        one.dtype.name: (int(one.min), int(one.max))
        for one in found
        if dtype.kind in "iu" and one.bits < 8 * dtype.itemsize and np.can_cast(one.dtype, dtype)
    }


def zarr_fill_value(fill_value: Any, dtype: str) -> Any:
    """Return the fill value of an `ArrayEntry` as Zarr's metadata spells it."""
    value = json_values.decode(fill_value)
    return [0.0, 0.0] if dtype.startswith("complex") else bool(value) if dtype == "bool" else value


class ArrayEntry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """How one Zarr array of a part is stored."""

    #: The path in the dataset. After a change of fields, it may be in another part's folder.
    path: str
    #: The Zarr data type. For integers it may be narrower than the dtype in the form.
    dtype: str
    length: Count
    fill_value: Any
    codec: str
    #: The items in a chunk, and the chunks in a shard. An array without shards has `shard` 0.
    chunk: Annotated[int, msgspec.Meta(ge=1, le=MAX_CHUNK_BYTES)]
    shard: Annotated[int, msgspec.Meta(ge=0, le=MAX_SHARD_CHUNKS)] = 0
    #: The length and checksum of each object: each shard, or else each chunk.
    sizes: tuple[Annotated[int, msgspec.Meta(ge=1, le=1 << 30)], ...] = ()
    checksums: tuple[int, ...] = ()
    #: For shards, the CRC-32C of all the bytes of each, with which it is checked in one call.
    totals: tuple[int, ...] = ()
    #: The item size that Blosc shuffles by, or 0 if that is the dtype's.
    typesize: Annotated[int, msgspec.Meta(ge=0, le=255)] = 0
    #: What stands between "c" and the number in the key of an object, in Zarr v3.
    separator: Separator = "/"
    #: For the codec `ZARR`, the array's Zarr metadata as JSON text.
    metadata: str | None = None
    #: For long doubles, the size of the mantissa, which depends on the writer's processor.
    mantissa_bits: int | None = None

    @property
    def chunks(self) -> int:
        return -(-self.length // self.chunk)

    @property
    def folder(self) -> str | None:
        """The folder of the part that the array was written for, or None if its path is invalid."""
        return self.path.rpartition("/")[0] if _PATH.fullmatch(self.path) else None

    def key(self, number: int, zarr_format: int) -> str:
        """Return the key of the array's shard or chunk with this number."""
        prefix = f"c{self.separator}" if zarr_format == 3 else ""
        return f"{self.path}/{prefix}{number}"

    def check(self, dtype: DType) -> None:
        """Raise `Malformed` unless the entry is consistent, and describes a buffer of `dtype`."""
        name, stored = stored_type(dtype)
        items = dtype.itemsize // stored.itemsize
        if not _PATH.fullmatch(self.path):
            raise Malformed(f"{self.path!r} is no valid path of an array")
        is_narrowed = self.dtype != name and self.codec not in (CONSTANT, ZARR)
        if is_narrowed and self.dtype in narrower_types(dtype):
            name, stored = self.dtype, np.dtype(self.dtype)
        if self.dtype != name or self.length % items or self.chunk % items:
            raise Malformed(f"{self.path} does not have the dtype that the form needs")
        if self.codec == CONSTANT:
            if self.sizes or not _is_exact(json_values.decode(self.fill_value), stored):
                raise Malformed(f"{self.path} has no valid constant")
            return
        zarr = self.codec == ZARR
        if not (zarr or self.codec == UNCOMPRESSED or _BLOSC.fullmatch(self.codec)):
            raise Malformed(f"{self.codec!r} is no known codec")
        if zarr != (self.metadata is not None) or (zarr and self.shard):
            raise Malformed(f"{self.path} has no valid encoding")
        chunk_bytes = self.chunk * stored.itemsize
        if not len(self.sizes) == len(self.checksums) == -(-self.chunks // (self.shard or 1)):
            raise Malformed(f"the length of {self.path} does not match its objects")
        if self.totals and not (self.shard and len(self.totals) == len(self.sizes)):
            raise Malformed(f"the totals of {self.path} do not match its objects")
        if chunk_bytes > MAX_CHUNK_BYTES or (
            not zarr and self.chunks * chunk_bytes > sum(self.sizes) * MAX_RATIO
        ):
            raise Malformed(f"the stored bytes of {self.path} cannot hold its length")

    @property
    def may_be_lossy(self) -> bool:
        """Whether the array's codecs could give back other values than they were given."""
        return self.metadata is not None and not _LOSSLESS.issuperset(
            name.removeprefix("numcodecs.") for name in _CODEC_NAME.findall(self.metadata)
        )

    @property
    def item_size(self) -> int:
        return _item_size(self.dtype)

    @property
    def nbytes(self) -> int:
        return self.length * self.item_size


def _is_exact(value: object, dtype: DType) -> bool:
    """Whether `value` is a number that `dtype` holds without rounding."""
    try:
        return type(value) in (bool, int, float) and bool(dtype.type(value) == value)
    except (OverflowError, ValueError):
        return False


@lru_cache(maxsize=32)
def _item_size(name: str) -> int:
    if not re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)", name):
        raise Malformed(f"{name!r} is no core data type")
    return np.dtype(name).itemsize
