"""The options of a write that a manifest remembers, for later writes that give none."""

from collections.abc import Callable, Mapping
from typing import Annotated, Self

import msgspec
from msgspec.structs import replace

from awkzarr._core.layout.columns import Fields
from awkzarr._core.layout.node import MAX_LENGTH, Node, Path

_Size = Annotated[int, msgspec.Meta(ge=1, le=MAX_LENGTH)]


class StoredEncoding(msgspec.Struct, frozen=True, omit_defaults=True):
    """How to store a column's values through zarr-python.

    Each codec is the JSON text of its Zarr v3 metadata, since a document can hold no floats.
    """

    filters: tuple[str, ...] = ()
    #: None leaves the choice of a compressor to the option `compression`.
    compressors: tuple[str, ...] | None = None
    #: The number of items in a chunk.
    chunks: _Size | None = None


class EncodedColumns(StoredEncoding, frozen=True, omit_defaults=True, kw_only=True):
    """The columns that share an encoding. The empty path stands for all values."""

    columns: tuple[Path, ...]


class StoredSettings(msgspec.Struct, frozen=True, omit_defaults=True):
    """The options of a write that a dataset remembers, as `to_zarr` takes them."""

    compression: str | None = "auto"
    chunk_bytes: _Size | None = None
    encoding: tuple[EncodedColumns, ...] = ()
    #: Whether small buffers go in bundles, or None if no write has said.
    bundle: bool | None = None

    def encodings(self) -> dict[Path, StoredEncoding]:
        """Return the encodings by column path. Below several paths, the longest path counts."""
        return {
            path: StoredEncoding(group.filters, group.compressors, group.chunks)
            for group in self.encoding
            for path in group.columns
        }

    def with_encodings(self, encodings: Mapping[Path, StoredEncoding]) -> Self:
        groups: dict[StoredEncoding, list[Path]] = {}
        for path in sorted(encodings):
            groups.setdefault(encodings[path], []).append(path)
        grouped = (
            EncodedColumns(one.filters, one.compressors, one.chunks, columns=tuple(paths))
            for one, paths in groups.items()
        )
        return replace(self, encoding=tuple(grouped))

    def moved(self, new_path: Callable[[Path], Path | None]) -> Self:
        """Return the settings with each encoding at `new_path(path)`, or gone if that is None."""
        moved = ((new_path(path), one) for path, one in self.encodings().items())
        return self.with_encodings({path: one for path, one in moved if path is not None})

    def within(self, node: Node) -> Self:
        """Return the settings without the encodings of columns that the form `node` lacks."""
        top = Fields([node])
        return self.moved(lambda path: path if top.at(path) else None)

    def inside(self, column: Path) -> Self:
        """Return the settings for a copy of one column, whose values become the copy's rows."""
        found, cut = self.encodings(), len(column)
        around = [((), found[column[:n]]) for n in range(cut) if column[:n] in found]
        below = {path[cut:]: one for path, one in found.items() if path[:cut] == column}
        return self.with_encodings(dict(around) | below)


NO_SETTINGS = StoredSettings()
