"""Writes a tree as a part: a Zarr array for each buffer or bundle, and then the part document."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import repeat

import msgspec
import numpy as np
from msgspec import Raw

from awkzarr._core import threads
from awkzarr._core.errors import CorruptDataError, Malformed, past_limit
from awkzarr._core.format import documents
from awkzarr._core.format.json_values import EncodedForm
from awkzarr._core.format.part import MAX_CONSTANT_BYTES, ArrayEntry, stored_type
from awkzarr._core.format.part_document import NodeEntry, Place, SealedPart, TableDocument, encode
from awkzarr._core.layout import assembly, categories
from awkzarr._core.layout.equal_indexes import EqualIndexes
from awkzarr._core.layout.hidden_values import Unseen, with_stand_ins
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.node import Buffer, Gather, Node, Path, Tree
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
from awkzarr._core.ranges import Array
from awkzarr._core.statistics import blocks
from awkzarr._core.statistics.computing import PartStatistics, Summaries
from awkzarr._core.statistics.measuring import Measured
from awkzarr._core.storage import groups
from awkzarr._core.storage.store import Put, Store

Task = Callable[[], object]

# Use threads only for a part of more than this size.
_PARALLEL_BYTES = 256 << 10
_USUAL_CHUNK_BYTES = 64 << 10
# This ratio keeps the statistics for blocks of rows under 1% of a part's stored size.
_STORED_BYTES_PER_BLOCK_BYTE = 128
# Characters of field names that stay out of the names of arrays.
_UNSAFE = re.compile(r"[^A-Za-z0-9_.]+")


class _Placed(msgspec.Struct, gc=False):
    """A node of a new part, and where each of its buffers goes."""

    tree: Tree
    places: "tuple[Place | NewBuffer, ...]"
    children: "Sequence[_Placed]" = ()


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
        self._indexes = EqualIndexes()
        #: The distinct index buffers so far, by the `id` of their data.
        self._new_indexes: dict[int, NewBuffer] = {}
        self._constant_bytes = 0
        self._top = self._add(tree, ())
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

    def _add(self, tree: Tree, path: Path) -> _Placed:
        node, buffers = tree.node, tree.buffers
        if isinstance(node, Leaf):
            if isinstance(data := buffers[0], StoredBuffer):
                return _Placed(tree, (self._reused(data),))
            encoding = None if isinstance(tree, Unseen) else self._settings.encoding_for(path)
            buffer = NewBuffer(np.asarray(data), "data", path, not node.is_text)
            return _Placed(tree, (self._new(buffer, encoding),))
        places = tuple(map(self._index, buffers, node.roles, repeat(path)))
        return _Placed(tree, places, list(map(self._add, tree.children, child_paths(node, path))))

    def _reused(self, buffer: StoredBuffer) -> Place:
        entry = buffer.array.entry
        if entry.path not in self._stored:
            self._stored[entry.path] = len(self._arrays)
            self._arrays.append(entry)
            self._constant_bytes += entry.nbytes * buffer.is_constant
        length = buffer.length if buffer.in_bundle else entry.length
        return self._stored[entry.path], buffer.start, length

    def _index(self, buffer: Buffer, role: str, path: Path) -> Place | NewBuffer:
        """Place a buffer that is not a leaf's."""
        if isinstance(buffer, StoredBuffer):
            return self._reused(buffer)
        data = np.asarray(buffer)
        if id(data) not in self._new_indexes:
            if (earlier := self._indexes.earlier(data)) is not None:
                return self._new_indexes[id(earlier)]
            self._new_indexes[id(data)] = self._new(NewBuffer(data, role, path, False), None)
        return self._new_indexes[id(data)]

    def _new(self, buffer: NewBuffer, encoding: Encoding | None) -> NewBuffer:
        data, may_bundle = buffer.data, self._settings.bundle is not False
        if may_bundle and not encoding and bundles.is_small(data.dtype, data.nbytes):
            self._members.append(buffer)
        else:
            self._new_array([buffer], encoding)
        return buffer

    def _new_array(self, buffers: list[NewBuffer], encoding: Encoding | None = None) -> None:
        """Add the array for one buffer, under its column's name, or the bundle for several."""
        number, first, at = len(self._arrays), buffers[0], 0
        path = ("bundle", first.data.dtype.name) if buffers[1:] else first.column
        # A place counts stored items, of which a long double has several.
        width = first.data.itemsize // stored_type(first.data.dtype)[1].itemsize
        for one in buffers:
            one.place = number, at, (length := width * len(one.data))
            at += length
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

    def as_read(self, placed: _Placed | None = None) -> Tree:
        """Give the part's tree its values as lossy filters have left them, and return it."""
        placed = placed or self._top
        tree, buffers = placed.tree, placed.tree.buffers
        if tree.is_stored:
            return tree
        if isinstance(tree.node, Leaf) and isinstance(own := placed.places[0], NewBuffer):
            array = self._arrays[own.place[0]]
            if isinstance(array, NewArray) and (data := array.as_read()) is not None:
                buffers = [data.view(own.data.dtype)]
        children = list(map(self.as_read, placed.children))
        placed.tree = Tree(tree.node, tree.length, buffers, children)
        return placed.tree

    def nodes(
        self, summaries: Summaries, by_block: Mapping[Tree, Blocks]
    ) -> tuple[list[Node], list[NodeEntry]]:
        """Return each node and its entry, level by level, for the part document."""
        entries, order, digests = [], [self._top], {}
        for placed in order:
            tree, children = placed.tree, placed.children
            if children and tree.node.is_categorical:
                digests[len(order)] = _digest(children[0].tree)
            order += children
            entry = NodeEntry(
                tree.length,
                len(children),
                tuple([one.place if isinstance(one, NewBuffer) else one for one in placed.places]),
                tree.summary if tree.is_stored else summaries.get(tree),
                tree.blocks if tree.is_stored else by_block.get(tree),
            )
            entries.append(entry)
        for number, digest in digests.items():
            entries[number].digest = digest
        return [placed.tree.node for placed in order], entries

    def array_entries(self) -> tuple[ArrayEntry, ...]:
        return tuple(one.finished() if isinstance(one, NewArray) else one for one in self._arrays)


def _digest(content: Tree) -> str | None:
    return content.digest if content.is_stored else categories.digest(content)


def _is_filtered(settings: Settings, column: Path) -> bool:
    return bool((encoding := settings.encoding_for(column)) and encoding.stored.filters)


def _with_own_categories(tree: Tree, *, is_below: bool = False) -> Tree:
    """Return an equal tree in which no two categoricals have the same object as their content.

    Columns may share their categories, as in a `Writer`. But statistics are kept for each tree
    object, and each column uses other categories. No buffer is copied.
    """
    if tree.is_stored:
        return tree
    is_below_too = is_below or tree.node.is_categorical
    children = [_with_own_categories(one, is_below=is_below_too) for one in tree.children]
    if is_below or children != tree.children:
        return tree.remade(tree.node, tree.buffers, children)
    return tree


def write_part(
    store: Store,
    disk: Store,
    name: str,
    tree: Tree,
    form: EncodedForm,
    settings: Settings,
    progress: Progress,
) -> StoredPart:
    """Write a checked tree as a part. Buffers that are already in this store are not copied.

    The objects go through `disk`, a deferred form of the store, which the caller syncs. `form` is
    that of the tree.

    Raise `ValueError` if the part is past a limit of the format. The caller removes a failed part.
    """
    zarr_format = settings.zarr_format
    if b'"categorical"' in form.text:
        tree = _with_own_categories(tree)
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
    statistics = None if settings.encodings else PartStatistics(tree, _fetch)
    with disk.putting() as put:
        # Start the slowest tasks first, so that the threads finish together.
        tasks: list[Task] = [*statistics.tasks()] if statistics else []
        for array in sorted(draft.new, key=lambda one: "zstd" not in one.entry.codec):
            numbers = range(len(array.objects))
            tasks += [partial(array.write, one, put, zarr_format, progress) for one in numbers]
        draft.run(tasks)
    if statistics is None:
        tree = draft.as_read()
        statistics = PartStatistics(tree, _fetch)
        draft.run(statistics.tasks())
    found = statistics.finished(draft.measured())
    arrays = draft.array_entries()
    nodes, entries = draft.nodes(found, _block_statistics(tree, found, settings, arrays))
    try:
        text = encode(name, form, entries, arrays)
        part = _checked(PartOrigin(store, name, zarr_format, Cache()), text, nodes, entries)
    except Malformed as error:
        raise past_limit(store.name, str(error)) from None
    except CorruptDataError as error:
        raise past_limit(store.name, error.problem) from None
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


def _checked(
    origin: PartOrigin, text: bytes, nodes: Sequence[Node], entries: Sequence[NodeEntry]
) -> StoredPart:
    """Parse a new part's document as a reader will, as far as it could be past a limit.

    The limits are on the part as a whole, on its arrays, and on the shapes of nD leaves. So one
    node for each array is enough, and the thousands of other nodes of a wide part are left out.
    """
    document = TableDocument(documents.parse_text(text, SealedPart), len(text))
    part = StoredPart(origin, document.entry(), document, nodes[0])
    users = {place[0]: number for number, one in enumerate(entries) for place in one.places}
    shaped = [n for n, node in enumerate(nodes) if isinstance(node, Leaf) and node.inner_shape]
    for number in (*users.values(), *shaped):
        part.check_node(number, nodes[number])
    return part
