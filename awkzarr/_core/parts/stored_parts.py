"""The parts in a store: loading one as a tree of unread buffers, listing them and removing them."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from itertools import islice

from awkzarr._core.errors import CorruptDataError, FormatVersionError, Malformed
from awkzarr._core.format import documents, legacy
from awkzarr._core.format.documents import PART_NAME
from awkzarr._core.format.legacy import AnySealedPart
from awkzarr._core.format.manifest import Contents, Manifest, PartEntry
from awkzarr._core.format.part import (
    CONSTANT,
    MAX_CONSTANT_BYTES,
    ArrayEntry,
)
from awkzarr._core.format.part_document import NodeKey, PartDocument, Place
from awkzarr._core.layout import field_patches, grids
from awkzarr._core.layout.forms import same_form
from awkzarr._core.layout.leaves import Leaf, dtype_of
from awkzarr._core.layout.node import PLAIN, Buffer, DType, FormMapping, Node, Tree
from awkzarr._core.layout.node_statistics import Blocks, Summary
from awkzarr._core.layout.traversal import walk
from awkzarr._core.layout.union_mapping import fits, mapped
from awkzarr._core.parts.buffers import Cache, PartOrigin, StoredArray, StoredBuffer, missing
from awkzarr._core.parts.reading import ChunkReader
from awkzarr._core.statistics import blocks, part_ranges
from awkzarr._core.storage import groups
from awkzarr._core.storage.store import Store

_DOCUMENTS_AT_ONCE = 64


def folder_of(name: str) -> str:
    return f"parts/{name}"


def listed(store: Store) -> set[str]:
    """Return the names of the parts that have a folder in a store, committed or not."""
    return set(filter(PART_NAME.fullmatch, store.names("parts")))


def document_key(name: str, zarr_format: int) -> str:
    return groups.attributes_key(folder_of(name), zarr_format)


class _Buffers:
    """Makes one object for each buffer and array of a part, so that shared ones are read once."""

    def __init__(self, origin: PartOrigin, document: PartDocument) -> None:
        self._origin, self.document = origin, document
        self._arrays: dict[tuple[int, DType], StoredArray] = {}
        self._buffers: dict[tuple[Place, DType], StoredBuffer] = {}
        #: The size of each constant array that is in use, by its number.
        self._constants: dict[int, int] = {}
        self._constant_bytes = 0

    def parsing(self) -> AbstractContextManager[None]:
        store, name, zarr_format, _ = self._origin
        return documents.parsing(store.name, document_key(name, zarr_format))

    def damaged(self, error: Malformed) -> CorruptDataError:
        """Return the error that `parsing` would raise, for callers that it would slow down."""
        store, name, zarr_format, _ = self._origin
        return documents.damaged(store.name, document_key(name, zarr_format), str(error)[:300])

    def _array(self, number: int, dtype: DType, role: str) -> StoredArray:
        if (array := self._arrays.get((number, dtype))) is None:
            array = StoredArray(self._origin, self.document.array(number), dtype, role)
            if array.entry.codec == CONSTANT:
                self._constant_bytes += array.entry.nbytes - self._constants.get(number, 0)
                self._constants[number] = array.entry.nbytes
                if self._constant_bytes > MAX_CONSTANT_BYTES:
                    raise Malformed(f"it has more than {MAX_CONSTANT_BYTES >> 20} MiB of constants")
            array = self._arrays.setdefault((number, dtype), array)
        return array

    def get(self, place: Place, dtype: DType, role: str) -> StoredBuffer:
        number, start, length = place
        if role != "data" and (buffer := self._buffers.get((place, dtype))) is not None:
            return buffer
        array = self._arrays.get((number, dtype)) or self._array(number, dtype, role)
        is_whole = not start and length == array.entry.length
        buffer = array.whole() if is_whole else array.stretch(start, length)
        # Only index buffers are ever shared, so a wide part's data buffers need not be kept.
        return buffer if role == "data" else self._buffers.setdefault((place, dtype), buffer)


class StoredTree(Tree):
    """A node of a stored part. Its children and its statistics are parsed on first use."""

    __slots__ = ("_buffers", "_child_keys", "_key", "_leaves", "_made")

    is_stored = True
    #: The results of `child` and of `leaf_buffers` so far, by the child's number.
    _made: dict[int, Tree]
    _leaves: dict[int, Buffer]

    def __init__(self, buffers: _Buffers, node: Node, key: NodeKey) -> None:
        """Raise `Malformed` unless the document's node with this key matches `node`."""
        self.node, self._buffers, self._key = node, buffers, key
        self.length, places, child_keys = buffers.document.node(key, node)
        self.buffers = tuple(map(buffers.get, places, node.dtypes(), node.roles))
        if child_keys:
            self._child_keys, self._made, self._children = child_keys, {}, ()
            self._leaves = {}
        if not node.has_length(self):
            raise Malformed("the lengths of its nodes and arrays do not agree")

    @property
    def summary(self) -> Summary | None:  # type: ignore[override]
        try:
            return self._buffers.document.summary(self._key, self.node)
        except Malformed as error:
            raise self._buffers.damaged(error) from error

    @property
    def blocks(self) -> Blocks | None:
        document = self._buffers.document
        try:
            found = document.blocks(self._key)
            if found and not blocks.is_valid(found, self.node, document.rows):
                raise Malformed("the statistics of its blocks do not match their node")
        except Malformed as error:
            raise self._buffers.damaged(error) from error
        return found

    @property
    def digest(self) -> str | None:
        return self._buffers.document.digest(self._key)

    def child(self, i: int) -> Tree:
        if (tree := self._made.get(i)) is None:
            try:
                tree = StoredTree(self._buffers, self.node.children[i], self._child_keys[i])
                if tree.length < (self.node.child_length(self.length) or 0):
                    raise Malformed("the lengths of its nodes do not agree")
            except Malformed as error:
                raise self._buffers.damaged(error) from error
            self._made[i] = tree
        return tree

    def leaf_buffers(self, numbers: Sequence[int]) -> list[Buffer] | None:
        known, children, get = self._leaves, self.node.children, self._buffers.get
        lacking = [i for i in numbers if i not in known]
        found = self._buffers.document.leaves(map(self._child_keys.__getitem__, lacking))
        least = self.node.child_length(self.length) or 0
        try:
            for i in lacking:
                if type(leaf := children[i]) is not Leaf or leaf.inner_shape:
                    return None
                length, place = next(found)
                buffer = get(place, dtype_of(leaf.primitive), "data")
                if not least <= length == buffer.length:
                    raise Malformed("the lengths of its nodes and arrays do not agree")
                known[i] = buffer
        except Malformed as error:
            raise self._buffers.damaged(error) from error
        return [known[i] for i in numbers]


class StoredPart:
    """A part whose document is parsed, and whose buffers are still in the store."""

    def __init__(
        self,
        origin: PartOrigin,
        entry: PartEntry,
        document: PartDocument,
        node: Node,
        mapping: FormMapping = PLAIN,
        grid: Sequence[int] = (),
    ) -> None:
        """If the part holds the values of a patch of cells, `grid` is that patch's `grid`."""
        self.entry, self.document, self._buffers = entry, document, _Buffers(origin, document)
        #: The part's own form, and the mapping from that form to the dataset's.
        self.node, self.mapping = node, mapping
        with self._buffers.parsing():
            #: The part's values in its own form.
            self.own_tree = StoredTree(self._buffers, node, document.top)
        #: `own_tree`, but for a patch of cells, regrouped into rows of the dataset's grid.
        self.rows_tree = grids.in_grid(self.own_tree, grid)
        #: `rows_tree` with its mapping, for `assemble` to read in the dataset's form.
        self.tree = mapped(self.rows_tree, mapping)

    @property
    def name(self) -> str:
        return self.entry.name

    def in_form(self, node: Node) -> Tree:
        """Return `own_tree` with other nodes, which must be the `same_form` as its own."""
        return StoredTree(self._buffers, node, self.document.top)

    def parsing(self) -> AbstractContextManager[None]:
        """Report a `Malformed` from the block as damage to the part's document."""
        return self._buffers.parsing()

    def arrays(self) -> list[ArrayEntry]:
        with self.parsing():
            return self.document.arrays()

    def ranges(self) -> str:
        """Return the ranges of some of the part's columns, for the manifest."""
        return part_ranges.of_part(self.own_tree)

    def check_node(self, key: NodeKey, node: Node) -> None:
        """Parse one node with its arrays, and raise `Malformed` if they are damaged."""
        StoredTree(self._buffers, node, key)

    def check_nodes(self) -> None:
        """Parse every node with its statistics, and raise if one is damaged."""
        for tree in walk(self.own_tree):
            tree.summary, tree.blocks  # noqa: B018


def parse_document(store: Store, zarr_format: int, name: str, raw: bytes | None) -> PartDocument:
    """Parse the bytes of a part's group. Raise if they are None, damaged or too new."""
    key = document_key(name, zarr_format)
    if raw is None:
        raise missing(store, key, name)
    with documents.parsing(store.name, key):
        text = groups.our_text(raw, zarr_format)
        if (sealed := documents.decode_canonical(text, AnySealedPart)) is None:
            attribute = groups.attributes_in(raw, zarr_format).get(documents.ATTRIBUTE)
            text = documents.as_canonical(attribute, AnySealedPart, store.name, key)
            sealed = documents.parse_text(text, AnySealedPart)
        if sealed.name != name:
            raise Malformed("it is the document of another part")
        return legacy.part_document(sealed, len(text))


def parse(
    store: Store,
    zarr_format: int,
    entry: PartEntry,
    raw: bytes | None,
    dataset: Contents | None,
    cache: Cache | None = None,
) -> StoredPart:
    """Parse a part, and check it against the manifest's entry and any `dataset`'s form."""
    document, cache = parse_document(store, zarr_format, entry.name, raw), cache or Cache()
    with documents.parsing(store.name, document_key(entry.name, zarr_format)):
        if (document.rows, document.checksum) != (entry.rows, entry.checksum):
            raise Malformed("it is not the document that the manifest lists")
        node, mapping = (
            _form_in(dataset, document, cache) if dataset else (document.form.node, PLAIN)
        )
    origin = PartOrigin(store, entry.name, zarr_format, cache)
    patch = dataset.cell_patches.get(entry.name) if dataset else None
    return StoredPart(origin, entry, document, node, mapping, patch.grid if patch else ())


def _form_in(dataset: Contents, document: PartDocument, cache: Cache) -> tuple[Node, FormMapping]:
    """Return a part's own form, and the mapping from that form to the dataset's."""
    mapping, patch = dataset.stored_mapping(document.name), dataset.cell_patches.get(document.name)
    if not (mapping or patch) and document.has_form(dataset.form):
        return dataset.node, PLAIN
    # Once a dataset's form has changed, many parts have the same older form.
    if (own := cache.get(document.form_key)) is None:
        cache.put(document.form_key, own := document.form.node, 6 * len(document.form.text))
    if of_fields := dataset.field_patches.get(document.name):
        # With the dataset's very nodes, a read sees at a glance that it need convert nothing.
        if not mapping and same_form(own, shared := dataset.node.pruned(of_fields.wanted)):
            return field_patches.sparse(shared, of_fields.wanted), PLAIN
        own = field_patches.sparse(own, of_fields.wanted)
    node = own
    if patch:
        if not grids.has_grid(own, [1] * len(patch.grid)):
            raise Malformed("its form does not have one cell in each row")
        node = grids.form_in_grid(own, patch.grid)
    if mapping is None:
        mapping = document.unlisted_mapping(dataset.form, node)
    if mapping is None or not fits(dataset.node, node, mapping):
        raise Malformed("its form does not fit the dataset's")
    return own, mapping


def load(
    store: Store,
    zarr_format: int,
    entries: Sequence[PartEntry],
    dataset: Contents | None,
    cache: Cache | None = None,
) -> list[StoredPart]:
    """Fetch and parse the documents of some parts, in one round trip."""
    keys = [document_key(entry.name, zarr_format) for entry in entries]
    raws, cache = store.get_many(keys, documents.MAX_BYTES), cache or Cache()
    return [
        parse(store, zarr_format, entry, raw, dataset, cache)
        for entry, raw in zip(entries, raws, strict=True)
    ]


def fetch_ranges(store: Store, entries: Sequence[PartEntry]) -> dict[str, str]:
    """Return `Manifest.ranges` for those of some parts whose documents can be read now."""
    found, cache = {}, Cache()
    with suppress(OSError):
        for at in range(0, len(entries), _DOCUMENTS_AT_ONCE):
            some = entries[at : at + _DOCUMENTS_AT_ONCE]
            raws = store.get_many([document_key(one.name, 3) for one in some], documents.MAX_BYTES)
            for entry, raw in zip(some, raws, strict=True):
                with suppress(CorruptDataError, FormatVersionError):
                    found[entry.checksum] = parse(store, 3, entry, raw, None, cache).ranges()
    return found


def dataset_form(store: Store, state: Manifest) -> Node:
    """Return the form to read rows in: `state.node`, plus category orders from release 1.1."""

    def load_parts() -> list[Tree]:
        return [part.tree for part in load(store, state.zarr_format, state.value_parts, state)]

    return legacy.with_orders_from_parts(state.form, load_parts, ChunkReader())


def discard(store: Store, names: Iterable[str]) -> None:
    """Remove parts that nothing refers to. What cannot be removed now waits for `vacuum`."""
    for name in names if store.mutable else ():
        with suppress(OSError):
            store.delete(folder_of(name))


def array_paths(
    store: Store, names: Collection[str], zarr_format: int = 3
) -> tuple[set[str], set[str]]:
    """Return the paths of some parts' arrays, and the names of any parts that are unreadable."""
    paths, unreadable, waiting = set[str](), set[str](), iter(names)
    while some := list(islice(waiting, _DOCUMENTS_AT_ONCE)):
        keys = [document_key(name, zarr_format) for name in some]
        for name, raw in zip(some, store.get_many(keys, documents.MAX_BYTES), strict=True):
            try:
                document = parse_document(store, zarr_format, name, raw)
                paths.update(array.path for array in document.arrays())
            except (CorruptDataError, Malformed):
                unreadable.add(name)
    return paths, unreadable


def folders_of(arrays: Iterable[str]) -> set[str]:
    """Return the part folders that hold the arrays with these paths."""
    return {path.rpartition("/")[0] for path in arrays}


def owners(some: Iterable[StoredPart]) -> set[str]:
    """Return the names of the parts whose folders hold the arrays that some parts use."""
    return {array.path.split("/")[1] for part in some for array in part.arrays()}


def unreached(store: Store, folders: Iterable[str], reached: Collection[str]) -> list[str]:
    """Return the paths to delete from some part folders, so that only the `reached` arrays stay.

    A change of fields leaves the old arrays where they were, so the folder of a part that is gone
    can hold arrays that another part uses.
    """
    in_use, doomed = folders_of(reached), []
    for folder in folders:
        if folder in in_use:
            inside = (f"{folder}/{one}" for one in store.names(folder) if one != groups.V3)
            doomed += [path for path in inside if path not in reached]
        else:
            doomed.append(folder)
    return doomed
