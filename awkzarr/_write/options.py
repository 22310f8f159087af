"""The options of a write, checked before anything is stored."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from awkzarr._arguments import positive
from awkzarr._chunks.codecs import COMPRESSIONS
from awkzarr._chunks.encoding import Encoding, Settings
from awkzarr._format.array import MAX_CHUNK_BYTES
from awkzarr._nodes import columns
from awkzarr._nodes.base import Node, Path

#: Large enough to make a part's metadata negligible, small enough to hold in memory twice.
PART_BYTES = 128 << 20

#: By column: a pattern, or a tuple of field names.
Encodings = Mapping[Any, Mapping[str, Any]]


def _encoding(column: Any, given: Mapping[str, Any]) -> Encoding:
    if not isinstance(given, Mapping) or not given.keys() <= {"filters", "compressors", "chunks"}:
        raise ValueError(
            f'the encoding of {column!r} must be a dict with "filters", "compressors" or "chunks"'
        )
    chunks = given.get("chunks")
    if isinstance(chunks, tuple | list) and len(chunks) == 1:
        (chunks,) = chunks
    chunks = None if chunks is None else positive(chunks, "chunks")
    return Encoding(given.get("filters"), given.get("compressors", "auto"), chunks)


@dataclass(frozen=True)
class WriteOptions:
    """How to encode values, as `to_zarr` takes it."""

    compression: str | None = "auto"
    chunk_bytes: int | None = None
    encoding: Encodings | None = None
    bundle: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.bundle, bool | None):
            raise TypeError(f"bundle must be True, False or None, not {self.bundle!r}")
        if self.compression not in COMPRESSIONS:
            raise ValueError(
                f'compression must be "auto", "fast", "small" or None, not {self.compression!r}; '
                "pass Zarr's own codecs in encoding="
            )
        if self.chunk_bytes is not None:
            chunk_bytes = positive(self.chunk_bytes, "chunk_bytes", MAX_CHUNK_BYTES)
            object.__setattr__(self, "chunk_bytes", chunk_bytes)
        if not isinstance(self.encoding, Mapping | None):
            raise TypeError("encoding must map columns to dicts")
        for column, given in (self.encoding or {}).items():
            _encoding(column, given)

    def for_mode(self, mode: str) -> "WriteOptions":
        """What replaces a dataset inherits nothing from it."""
        return replace(self, bundle=False) if self.bundle is None and mode == "w" else self

    def settings(
        self, node: Node, zarr_format: int, where: str, *, evolve: bool = False
    ) -> Settings:
        """For a part of some form. Of two entries for one column, the later counts."""
        encodings: dict[Path, Encoding] = {}
        if self.encoding:
            top, allowing = (
                columns.Fields([node]),
                columns.allowing_later_columns(node, evolve=evolve),
            )
            for column, given in self.encoding.items():
                # "*" also covers rows that have no fields, and the lists around the records.
                is_all = column == "*" and column not in top.below
                with allowing:
                    paths = [()] if is_all else columns.resolve(top, [column], where)
                    encodings |= dict.fromkeys(paths, _encoding(column, given))
        return Settings(self.compression, self.chunk_bytes, zarr_format, encodings, self.bundle)
