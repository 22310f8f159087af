"""How a dataset's new parts are written, unless their writer says otherwise."""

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
    #: None leaves the choice to `compression`.
    compressors: tuple[str, ...] | None = None
    #: In items.
    chunks: _Size | None = None


class EncodedColumns(StoredEncoding, frozen=True, omit_defaults=True, kw_only=True):
    """The columns that share an encoding. The empty path stands for all values."""

    columns: tuple[Path, ...]


class StoredSettings(msgspec.Struct, frozen=True, omit_defaults=True):
    """The options of a write that a dataset remembers, as `to_zarr` takes them."""

    compression: str | None = "auto"
    chunk_bytes: _Size | None = None
    encoding: tuple[EncodedColumns, ...] = ()
    #: None if nobody has chosen.
    bundle: bool | None = None

    def encodings(self) -> dict[Path, StoredEncoding]:
        """By the path of a column. For values below several paths, the longest counts."""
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
        """With each encoding at its column's new path. None stands for a column that is gone."""
        moved = ((new_path(path), one) for path, one in self.encodings().items())
        return self.with_encodings({path: one for path, one in moved if path is not None})

    def within(self, node: Node) -> Self:
        """Without the encodings of columns that a form lacks."""
        top = Fields([node])
        return self.moved(lambda path: path if top.at(path) else None)

    def inside(self, column: Path) -> Self:
        """For rows that are the values of one column."""
        found, cut = self.encodings(), len(column)
        around = [((), found[column[:n]]) for n in range(cut) if column[:n] in found]
        below = {path[cut:]: one for path, one in found.items() if path[:cut] == column}
        return self.with_encodings(dict(around) | below)


NO_SETTINGS = StoredSettings()
