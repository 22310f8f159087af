"""Writes a tree as a part: a Zarr array for each buffer or bundle, and then the part document."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import msgspec
import numpy as np
from msgspec import Raw

from awkzarr._core import threads
from awkzarr._core.errors import CorruptDataError, Malformed, past_limit
from awkzarr._core.format import documents
from awkzarr._core.format.json_values import EncodedForm
from awkzarr._core.format.part import MAX_CONSTANT_BYTES, ArrayEntry
from awkzarr._core.format.part_document import NodeEntry, SealedPart, TableDocument, encode
from awkzarr._core.layout import assembly, categories
from awkzarr._core.layout.hidden_values import Unseen, with_stand_ins
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.node import Buffer, Gather, Path, Route, Tree
from awkzarr._core.layout.node_statistics import Blocks
from awkzarr._core.layout.traversal import child_paths
from awkzarr._core.parts import array_metadata, bundles, stored_parts
from awkzarr._core.parts.array_writing import Encoding, NewArray, Settings
from awkzarr._core.parts.buffers import Cache, PartOrigin, StoredBuffer
from awkzarr._core.parts.codec_choice import NARROWED_BYTES
from awkzarr._core.parts.new_buffers import NewBuffer, find_bounds
from awkzarr._core.parts.reading import ChunkReader
from awkzarr._core.parts.stored_parts import StoredPart
from awkzarr._core.progress import Progress
from awkzarr._core.ranges import Array, slices
from awkzarr._core.statistics import blocks
from awkzarr._core.statistics.computing import PartStatistics, Summaries
from awkzarr._core.statistics.measuring import Measured
from awkzarr._core.storage import groups
from awkzarr._core.storage.store import Put, Store

Task = Callable[[], object]
#: The number of a buffer's array. In a bundle, also the buffer's first item and its length.
Place = int | tuple[int, int, int]

# Use threads only for a part of more than this size.
_PARALLEL_BYTES = 256 << 10
_USUAL_CHUNK_BYTES = 64 << 10
# This ratio keeps the statistics for blocks of rows under 1% of a part's stored size.
_STORED_BYTES_PER_BLOCK_BYTE = 128
# Characters of field names that stay out of the names of arrays.
_UNSAFE = re.compile(r"[^A-Za-z0-9_.]+")


def _equal(a: Array, b: Array) -> bool:
    return all((a[some] == b[some]).all() for some in slices(len(a)))


class _Draft:
    """Assigns each buffer of a new part to a numbered array, and then describes the result.

    Equal index buffers share an array, and a buffer that is stored already keeps its own.
    """

    def __init__(self, tree: Tree, folder: str, settings: Settings) -> None:
        self._folder, self._settings = folder, settings
        self._arrays: list[NewArray | ArrayEntry] = []
        #: The small buffers, which get their arrays once it is known whether to bundle them.
        self._members: list[NewBuffer] = []
        #: The numbers of the arrays that are stored already, by their paths.
        self._stored: dict[str, int] = {}
        #: The index buffers so far, by a sample of their items, for finding equal buffers quickly.
        self._alike: dict[object, list[tuple[Array, int | NewBuffer]]] = {}
        #: For each node, where each of its buffers goes.
        self._buffers: dict[Route, dict[str, Place | NewBuffer]] = {}
        self._constant_bytes = 0
        self._add(tree, (), ())
        alone = [one.buffers[0] for one in self._arrays if isinstance(one, NewArray)]
        self._new_buffers = [*alone, *self._members]
        nbytes = sum([one.data.nbytes for one in self._new_buffers])
        #: Runs a list of tasks, on several threads if the part is large enough.
        self.run = partial(threads.each, operator.call, parallel=nbytes > _PARALLEL_BYTES)
        if nbytes >= NARROWED_BYTES and settings.compression and settings.zarr_format == 3:
            find_bounds(self._new_buffers, self.run)
        is_bundled = bundles.is_wanted(settings.bundle, len(self._members), nbytes)
        singly = ([one] for one in self._members)
        for members in bundles.bundles(self._members) if is_bundled else singly:
            self._new_array(members)
        #: The arrays that are to be written.
        self.new = [array for array in self._arrays if isinstance(array, NewArray)]
        self._mark_constants()

    def _add(self, tree: Tree, route: Route, path: Path) -> None:
        node = tree.node
        if isinstance(tree, Unseen):
            place = self._new_place(np.asarray(tree.buffers[0]), "data", path, None)
            self._buffers[route] = {"data": place}
            return
        is_measured = isinstance(node, Leaf) and not node.is_text
        self._buffers[route] = {
            role: self._place(buffer, role, path, is_measured=is_measured)
            for role, buffer in zip(node.roles, tree.buffers, strict=True)
        }
        for i, below in enumerate(child_paths(node, path) if node.children else ()):
            self._add(tree.child(i), (*route, i), below)

    def _place(
        self, buffer: Buffer, role: str, path: Path, *, is_measured: bool
    ) -> Place | NewBuffer:
        if isinstance(buffer, StoredBuffer):
            entry = buffer.array.entry
            if entry.path not in self._stored:
                self._stored[entry.path] = len(self._arrays)
                self._arrays.append(entry)
                self._constant_bytes += entry.nbytes * buffer.is_constant
            number = self._stored[entry.path]
            return (number, buffer.start, buffer.length) if buffer.in_bundle else number
        data = np.asarray(buffer)
        if role == "data":
            return self._new_place(data, role, path, self._settings.encoding_for(path), is_measured)
        sample = data[:: len(data) // 64 + 1].tobytes()
        alike = self._alike.setdefault((data.dtype, len(data), sample), [])
        for other, place in alike:
            if _equal(data, other):
                return place
        alike.append((data, place := self._new_place(data, role, path, None)))
        return place

    def _new_place(
        self,
        data: Array,
        role: str,
        path: Path,
        encoding: Encoding | None,
        is_measured: bool = False,
    ) -> int | NewBuffer:
        buffer = NewBuffer(data, role, path, is_measured)
        may_bundle = self._settings.bundle is not False
        if may_bundle and not encoding and bundles.is_small(data.dtype, data.nbytes):
            self._members.append(buffer)
            return buffer
        self._new_array([buffer], encoding)
        return len(self._arrays) - 1

    def _new_array(self, buffers: list[NewBuffer], encoding: Encoding | None = None) -> None:
        """Add the array for one buffer, under its column's name, or the bundle for several."""
        number, first, at = len(self._arrays), buffers[0], 0
        if len(buffers) == 1:
            path, first.place = first.column, number
        else:
            path = "bundle", first.data.dtype.name
            for one in buffers:
                one.place, at = (number, at, len(one.data)), at + len(one.data)
        label = _UNSAFE.sub("_", ".".join(path)).strip(".")[-60:]
        name = "-".join(filter(None, [str(number), label, first.role]))
        self._arrays.append(NewArray(f"{self._folder}/{name}", path, buffers, encoding))

    def _mark_constants(self) -> None:
        """Mark the arrays that have one value, up to the format's limit on a part's constants."""
        for array in self.new if self._settings.zarr_format == 3 else ():
            size = array.nbytes
            if array.encoding is None and 0 < size <= MAX_CONSTANT_BYTES - self._constant_bytes:
                array.find_constant()
                self._constant_bytes += size * (array.constant is not None)

    # The methods below are called after the arrays are written.

    def measured(self) -> dict[int, Measured]:
        """Return the statistics of the buffers that were measured, by each one's `id`."""
        return {id(one.data): one.measured() for one in self._new_buffers if one.stretches}

    def as_read(self, tree: Tree, route: Route = ()) -> Tree:
        """Return the tree with its values as lossy filters have left them."""
        if tree.is_stored:
            return tree
        buffers = list(tree.buffers)
        if isinstance(number := self._buffers[route].get("data"), int):
            array = self._arrays[number]
            if isinstance(array, NewArray) and (data := array.as_read()) is not None:
                buffers = [data.view(buffers[0].dtype)]
        children = [self.as_read(child, (*route, i)) for i, child in enumerate(tree.children)]
        return Tree(tree.node, tree.length, buffers, children)

    def nodes(
        self, top: Tree, summaries: Summaries, by_block: Mapping[Tree, Blocks]
    ) -> list[NodeEntry]:
        """Return the entry of each node, level by level, for the part document."""
        lengths = [array.length for array in self.array_entries()]
        entries, order = [], list[tuple[Tree, Route, bool]]([(top, (), False)])
        for tree, route, is_categories in order:
            children, is_categorical = tree.children, tree.node.is_categorical
            order += [(child, (*route, i), is_categorical) for i, child in enumerate(children)]
            own = self._buffers[route].values()
            places = (one.place if isinstance(one, NewBuffer) else one for one in own)
            entry = NodeEntry(
                tree.length,
                len(children),
                [(one, 0, lengths[one]) if isinstance(one, int) else one for one in places],
                tree.summary if tree.is_stored else summaries.get(tree),
                tree.blocks if tree.is_stored else by_block.get(tree),
                _digest(tree) if is_categories else None,
            )
            entries.append(entry)
        return entries

    def array_entries(self) -> tuple[ArrayEntry, ...]:
        return tuple(one.finished() if isinstance(one, NewArray) else one for one in self._arrays)


def _digest(content: Tree) -> str | None:
    return content.digest if content.is_stored else categories.digest(content)


def _is_filtered(settings: Settings, column: Path) -> bool:
    return bool((encoding := settings.encoding_for(column)) and encoding.stored.filters)


def write_part(
    store: Store, disk: Store, name: str, tree: Tree, settings: Settings, progress: Progress
) -> StoredPart:
    """Write a checked tree as a part. Buffers that are already in this store are not copied.

    The objects go through `disk`, a deferred form of the store, which the caller syncs.

    Raise `ValueError` if the part is past a limit of the format. The caller removes a failed part.
    """
    form, zarr_format = EncodedForm.of(tree.node), settings.zarr_format
    if any(one.filters for one in settings.encodings.values()):
        tree = with_stand_ins(tree, partial(_is_filtered, settings), _fetch)
    draft = _Draft(tree, stored_parts.folder_of(name), settings)
    size = sum(array.nbytes for array in draft.new if array.constant is None)
    progress.expect(size)

    def describe(put: Put, array: NewArray) -> None:
        array.choose_layout(settings, size)
        for key, metadata in array_metadata.metadata_of(
            array.entry, tree.length, zarr_format
        ).items():
            put(key, msgspec.json.encode(metadata))

    groups.ensure(disk, ["parts"], zarr_format, groups.PARTS_ATTRIBUTES if zarr_format == 3 else {})
    # Icechunk takes no chunk of an array before its metadata.
    with disk.putting() as put:
        draft.run([partial(describe, put, array) for array in draft.new])
    # A user's filter may be lossy, so the statistics may have to wait for what it makes.
    statistics = None if settings.encodings else PartStatistics(tree, tree.length, _fetch)
    with disk.putting() as put:
        # Start the slowest tasks first, so that the threads finish together.
        tasks: list[Task] = [*statistics.tasks()] if statistics else []
        for array in sorted(draft.new, key=lambda one: "zstd" not in one.entry.codec):
            numbers = range(len(array.objects))
            tasks += [partial(array.write, one, put, zarr_format, progress) for one in numbers]
        draft.run(tasks)
    if statistics is None:
        tree = draft.as_read(tree)
        statistics = PartStatistics(tree, tree.length, _fetch)
        draft.run(statistics.tasks())
    found = statistics.finished(draft.measured())
    arrays = draft.array_entries()
    nodes = draft.nodes(tree, found, _block_statistics(tree, found, settings, arrays))
    text = encode(name, form, nodes, arrays)
    part = _checked(PartOrigin(store, name, zarr_format, Cache()), text, tree)
    group = groups.group_objects(
        stored_parts.folder_of(name), documents.attributes(Raw(text)), zarr_format
    )
    for key, data in group.items():
        disk.put_unsynced(key, data)
    return part


def _block_statistics(
    tree: Tree, found: Summaries, settings: Settings, arrays: Sequence[ArrayEntry]
) -> dict[Tree, Blocks]:
    most_bytes = sum(sum(array.sizes) for array in arrays) // _STORED_BYTES_PER_BLOCK_BYTE
    if settings.chunk_bytes is not None:
        # A user who sets `chunk_bytes` wants small reads, so allow more room for statistics.
        most_bytes = max(most_bytes, 64 << 10)
    chunk_bytes = settings.chunk_bytes or _USUAL_CHUNK_BYTES
    return blocks.compute(tree, found, _fetch, chunk_bytes=chunk_bytes, most_bytes=most_bytes)


def _fetch(requests: list[Gather]) -> list[Array]:
    """Answer a plan's requests for the buffers of a new part.

    The buffers are usually in memory, which is quicker to ask directly. `add_fields` is the
    exception: a new field inside lists reuses their stored offsets.
    """
    in_memory = all(isinstance(one, np.ndarray) for r in requests for one, _ in r.sources)
    return assembly.from_memory(requests) if in_memory else ChunkReader()(requests)


def _checked(origin: PartOrigin, text: bytes, tree: Tree) -> StoredPart:
    """Parse a new part's document as a reader will, and raise `ValueError` if that fails."""
    try:
        document = TableDocument(documents.parse_text(text, SealedPart), len(text))
        part = StoredPart(origin, document.entry(), document, tree.node)
        part.check_nodes()
    except Malformed as error:
        raise past_limit(origin.store.name, str(error)) from None
    except CorruptDataError as error:
        raise past_limit(origin.store.name, error.problem) from None
    return part
