"""The options of a write. Those that a call was given override those that a dataset remembers."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from types import EllipsisType
from typing import Any, Self

from msgspec import structs

from awkzarr._core.errors import positive
from awkzarr._core.format.manifest import NO_SETTINGS, Contents, StoredEncoding, StoredSettings
from awkzarr._core.format.part import MAX_CHUNK_BYTES
from awkzarr._core.layout import columns
from awkzarr._core.layout.node import Node, Path
from awkzarr._core.layout.traversal import walk_paths
from awkzarr._core.parts import zarr_codecs
from awkzarr._core.parts.array_writing import Settings
from awkzarr._core.parts.codec_choice import COMPRESSIONS

#: Large enough to make a part's metadata negligible, small enough to hold in memory twice.
PART_BYTES = 128 << 20

# In `Compression`, `ChunkBytes` and `Encodings`, `...` stands for an option that was not given.
Compression = str | EllipsisType | None
ChunkBytes = int | EllipsisType | None
#: An encoding for each column, which is named by a pattern or by a tuple of field names.
Encodings = Mapping[Any, Mapping[str, Any]] | EllipsisType | None

#: The argument `new_columns` for a part that holds only new values.
ALL_COLUMNS: Collection[Path] = ((),)


def _encoding(column: Any, given: Mapping[str, Any]) -> StoredEncoding:
    """Check the user's encoding for one column, and return it as a dataset stores it."""
    if not isinstance(given, Mapping) or not given.keys() <= {"filters", "compressors", "chunks"}:
        raise ValueError(
            f'the encoding of {column!r} must be a dict with "filters", "compressors" or "chunks"'
        )
    chunks, compressors = given.get("chunks"), given.get("compressors", "auto")
    if isinstance(chunks, tuple | list) and len(chunks) == 1:
        (chunks,) = chunks
    chunks = None if chunks is None else min(positive(chunks, "chunks"), MAX_CHUNK_BYTES)
    try:
        compressors = None if compressors == "auto" else zarr_codecs.as_texts(compressors)
        return StoredEncoding(zarr_codecs.as_texts(given.get("filters")), compressors, chunks)
    except zarr_codecs.BAD_CODEC as error:
        raise ValueError(f"{column!r}: no valid encoding: {error}") from error


def _categorical_columns(form: Node) -> Iterator[Path]:
    return (path for node, path, _ in walk_paths(form) if node.is_categorical)


@dataclass(frozen=True)
class WriteOptions:
    """How to encode values, as `to_zarr` takes it. An option that is not given is inherited."""

    compression: Compression = ...
    chunk_bytes: ChunkBytes = ...
    #: After `__post_init__`, each value of this mapping is a `StoredEncoding`.
    encoding: Any = ...
    #: None means that the option was not given.
    bundle: bool | None = None
    #: The settings of the dataset that is written to. None for a new dataset.
    _of_destination: StoredSettings | None = field(default=None, repr=False)
    #: The settings of the dataset that the rows are copied from.
    _of_source: StoredSettings = field(default=NO_SETTINGS, repr=False)
    _keeps_values: bool = field(default=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.bundle, bool | None):
            raise TypeError(f"bundle must be True, False or None, not {self.bundle!r}")
        if self.compression not in (..., *COMPRESSIONS):
            raise ValueError(
                f'compression must be "auto", "fast", "small" or None, not {self.compression!r}; '
                "pass Zarr's own codecs in encoding="
            )
        if not isinstance(self.chunk_bytes, EllipsisType | None):
            chunk_bytes = positive(self.chunk_bytes, "chunk_bytes", MAX_CHUNK_BYTES)
            object.__setattr__(self, "chunk_bytes", chunk_bytes)
        if self.encoding is not ...:
            if not isinstance(self.encoding, Mapping | None):
                raise TypeError("encoding must map columns to dicts")
            checked = {
                column: one if isinstance(one, StoredEncoding) else _encoding(column, one)
                for column, one in (self.encoding or {}).items()
            }
            object.__setattr__(self, "encoding", checked)

    def over(self, state: Contents | None) -> Self:
        """Return options that inherit from the dataset written to. None means a new dataset."""
        return replace(self, _of_destination=None if state is None else state.settings)

    def copying(self, source: StoredSettings) -> Self:
        """Return options for rows from another dataset, whose settings a new dataset inherits."""
        return replace(self, _of_source=source).keeping_values()

    def keeping_values(self) -> Self:
        """Return options under which an inherited lossy filter rounds no value."""
        return replace(self, _keeps_values=True)

    def _merged_settings(self) -> StoredSettings:
        """Return the inherited settings with the given options, except `encoding`, applied."""
        given = {"compression": self.compression, "chunk_bytes": self.chunk_bytes}
        given["bundle"] = ... if self.bundle is None else self.bundle
        inherited = self._of_destination or self._of_source
        return structs.replace(inherited, **{k: v for k, v in given.items() if v is not ...})

    def _given_encodings(
        self, node: Node, where: str, *, evolve: bool
    ) -> dict[Path, StoredEncoding]:
        """Return the given encodings by column path. Of two for one column, the later counts."""
        found: dict[Path, StoredEncoding] = {}
        if self.encoding is ... or not self.encoding:
            return found
        top, allowing = columns.Fields([node]), columns.allowing_later_columns(node, evolve=evolve)
        for column, encoding in self.encoding.items():
            # "*" also covers rows that have no fields, and the lists around the records.
            is_all = column == "*" and column not in top.below
            with allowing:
                paths = [()] if is_all else columns.resolve(top, [column], where)
                found |= dict.fromkeys(paths, encoding)
        return found

    def settings(
        self,
        node: Node,
        zarr_format: int,
        where: str,
        *,
        evolve: bool = False,
        new_columns: Collection[Path] = (),
    ) -> Settings:
        """Return how to encode a part with the form `node`.

        A lossy filter may round only the values of `new_columns`.
        """
        chosen, is_inherited = self._merged_settings(), self.encoding is ...
        given = self._given_encodings(node, where, evolve=evolve)
        return Settings(
            chosen.compression,
            chosen.chunk_bytes and min(chosen.chunk_bytes, MAX_CHUNK_BYTES),
            zarr_format,
            chosen.encodings() if is_inherited else given,
            chosen.bundle,
            is_inherited,
            frozenset(() if is_inherited and self._keeps_values else new_columns),
            # An inherited lossy filter must not round categories: 1.1 and 1.2 could both become 1.
            frozenset(_categorical_columns(node) if is_inherited and chosen.encoding else ()),
        )

    def remembered(self, node: Node) -> StoredSettings:
        """Return what a dataset with this form remembers after being created or compacted."""
        chosen = self._merged_settings()
        if self.encoding is ...:
            return chosen.within(node)
        return chosen.with_encodings(self._given_encodings(node, "", evolve=True))

    def remembered_after_adding(
        self, state: Contents, node: Node, replaced: Collection[Path] = ()
    ) -> StoredSettings:
        """Return what a dataset remembers after rows or fields were added, giving the form `node`.

        The dataset gains the given `bundle`, and the given encodings of new or replaced columns.
        """
        old, top = state.settings, columns.Fields([state.node])
        new = {
            path: encoding
            for path, encoding in self._given_encodings(node, "", evolve=True).items()
            if not top.at(path) or any(path[:n] in replaced for n in range(len(path) + 1))
        }
        found = old.with_encodings(old.encodings() | new).within(node)
        return found if self.bundle is None else structs.replace(found, bundle=self.bundle)
