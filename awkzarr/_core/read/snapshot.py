"""One version of a stored dataset as a source of rows, with its deletions and patches applied.

Edits name *base rows*: the rows of the dataset's parts, counted as if none had been deleted.
*Stored positions* count the base rows, and then the rows of each patch. A row lies at the position
of its last whole values. Patches of fields are laid over those as they are read.
"""

import math
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from awkzarr._core.errors import Malformed, StaleDatasetError
from awkzarr._core.filter.probes import Search
from awkzarr._core.format import documents
from awkzarr._core.format.json_values import from_json, to_json
from awkzarr._core.format.manifest import Manifest, PartEntry, Patch, RowSet, parts_of
from awkzarr._core.layout import assembly, grids, splicing
from awkzarr._core.layout.field_patches import Layer, Patched, covers, touches
from awkzarr._core.layout.forms import same_form
from awkzarr._core.layout.item_patches import BEHIND
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.node import MAX_LENGTH, Node, Path, Piece, Plan, Tree, together
from awkzarr._core.layout.splicing import RowMap, row_map
from awkzarr._core.log import state
from awkzarr._core.log.timeline import Timeline
from awkzarr._core.parts import stored_parts
from awkzarr._core.parts.buffers import Cache, MissingObject
from awkzarr._core.parts.reading import ChunkReader
from awkzarr._core.parts.stored_parts import StoredPart, dataset_form, load
from awkzarr._core.ranges import Array, Ints, Ranges, offsets_from, shares
from awkzarr._core.read import key_indexes
from awkzarr._core.read.source import PartSize, Source, Weight
from awkzarr._core.storage import groups
from awkzarr._core.storage.store import Store
from awkzarr._core.threads import cached_property

#: The form of a part that holds `RowSet.steps`: the numbers of rows to skip and to take, in turn.
STEPS = Leaf(primitive="int64")
# A snapshot keeps parsed part documents until they take about this much memory.
_DOCUMENT_BYTES = 100 << 20
_PARTS_AT_ONCE = 64


def _from_steps(steps: Array, count: int) -> Ranges:
    # Summed as floats, the steps cannot overflow, and are exact far beyond the limit on rows.
    if len(steps) % 2 or steps.min(initial=0) < 0 or steps.sum(dtype=float) > MAX_LENGTH:
        raise Malformed("an edit names rows that no dataset can have")
    if (rows := Ranges.from_steps(steps)).count != count:
        raise Malformed("an edit does not have as many rows as it claims")
    return rows


def load_row_sets(store: Store, row_sets: Sequence[RowSet]) -> list[Ranges]:
    """Return the rows of each row set: in two round trips, or none if the manifest has them all."""
    entries = [one.part for one in row_sets if one.part]
    loaded = load(store, 3, entries, None) if entries else []
    with documents.parsing(store.name, groups.V3):
        if not all(same_form(part.node, STEPS) for part in loaded):
            raise Malformed("an edit names a part that holds no row numbers")
        trees = assembly.run(
            together(assembly.load(STEPS, one.tree) for one in loaded), ChunkReader()
        )
        stored = (tree.buffers[0] for tree in trees)
        steps = (np.asarray(next(stored) if one.part else one.steps, np.int64) for one in row_sets)
        return [_from_steps(s, one.count) for s, one in zip(steps, row_sets, strict=True)]


class Snapshot(Source):
    """One version of a dataset. Later commits do not change what it reads."""

    def __init__(self, store: Store, state: Manifest, cache: Cache | None = None) -> None:
        self.store, self.state, self._cache = store, state, cache or Cache()
        self.name, self.node = store.name, dataset_form(store, state)
        self.length, self.is_record = state.length, state.record
        self.token, self.version, self.remote = state.token, state.head, store.remote
        self.part_count = len(state.value_parts)
        self.extent = sum(one.extent for one in state.value_parts)
        self._parts: dict[int, StoredPart] = {}
        self._grid = state.edits.grid
        self._row_sets: dict[RowSet, Ranges] = {}
        self._side_parts: dict[PartEntry, StoredPart] = {}
        #: The results of `patched_positions` so far.
        self._patched: dict[int, tuple[Ranges, Ranges]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        data = msgspec.json.encode(self.state, enc_hook=to_json)
        return _unpickle, (self.store, zlib.compress(data, 1))

    def at(self, state: Manifest | None) -> "Snapshot":
        """Return a snapshot of the same dataset in another state, which shares the cache."""
        assert state is not None
        return self if state is self.state else Snapshot(self.store, state, self._cache)

    def latest(self) -> "Snapshot":
        if (now := state.load(self.store, reading=True)) is None:
            raise StaleDatasetError(f"{self.name}: the dataset has been removed")
        return self.at(now)

    def share_cache(self, cache: Cache) -> None:
        self._cache, self._parts, self._side_parts = cache, {}, {}

    def attrs(self) -> dict[str, Any]:
        return self.state.attrs.decoded()

    def fill_values(self) -> dict[Path, Any]:
        return self.state.decoded_fill_values()

    @cached_property
    def bounds(self) -> Ints:
        """The stored position of the first row of each of `state.value_parts`, and the end."""
        patched = (patch.filled_rows for patch in self.state.edits.patches)
        return offsets_from(np.array([*(one.rows for one in self.state.parts), *patched], np.int64))

    @property
    def stored_length(self) -> int:
        edits = self.state.edits
        return int(self.bounds[-1]) if edits else self.length

    def row_sets(self, row_sets: Sequence[RowSet]) -> list[Ranges]:
        """Return the numbers in some of the state's row sets."""
        if lacking := [one for one in row_sets if one not in self._row_sets]:
            with self.detecting_staleness():
                self._row_sets.update(zip(lacking, load_row_sets(self.store, lacking), strict=True))
        return [self._row_sets[one] for one in row_sets]

    def base_rows(self, row_sets: Sequence[RowSet], units: Sequence[int] = ()) -> list[Ranges]:
        """Do what `row_sets` does, for sets of base rows. `units` has each one's cells per row."""
        found, end = self.row_sets(row_sets), self.state.base_length
        for rows, unit in zip(found, units or [1] * len(found), strict=True):
            if rows.count and rows.runs[1][-1] > unit * end:
                raise documents.damaged(self.name, groups.V3, "it edits rows that it does not have")
        return found

    def _edited(self, patches: Sequence[Patch]) -> tuple[list[Ranges], list[Ranges]]:
        deletions = self.state.edits.deletions
        units = [1] * len(deletions) + [patch.cells_per_row for patch in patches]
        found = self.base_rows([*deletions, *(patch.rows for patch in patches)], units)
        return found[: len(deletions)], found[len(deletions) :]

    @property
    def edited_rows(self) -> tuple[list[Ranges], list[Ranges]]:
        """The base rows of each deletion, and the base rows or cells of each patch."""
        return self._edited(self.state.edits.patches)

    def _map(self, unit: int, *, of_cells: bool) -> RowMap:
        firsts = self.bounds[len(self.state.parts) :].tolist()
        placed = [
            (patch, first)
            for patch, first in zip(self.state.edits.patches, firsts, strict=False)
            if not patch.fields and (of_cells or not patch.grid)
        ]
        deletions, patched = self._edited([patch for patch, _ in placed])
        patches = [
            (rows if patch.grid else rows.scaled(unit), first * unit)
            for (patch, first), rows in zip(placed, patched, strict=True)
        ]
        found = row_map(firsts[0] * unit, [rows.scaled(unit) for rows in deletions], patches)
        if found.base.count != self.length * unit:
            raise documents.damaged(self.name, groups.V3, "it deletes a row twice")
        return found

    @cached_property
    def row_map(self) -> RowMap:
        """Where each row's values are stored, before any patches of cells or of fields."""
        edits = self.state.edits
        if not edits.deletions and len(edits.patches) == len(self.state.field_patches):
            return RowMap(rows := Ranges.between(0, self.length), rows)
        return self._map(1, of_cells=False)

    @cached_property
    def cell_map(self) -> RowMap:
        """Where the value of each cell is stored, for a dataset that has patches of cells."""
        return self._map(math.prod(self._grid), of_cells=True)

    @cached_property
    def rows(self) -> Ranges:
        return self.row_map.stored

    def rows_in(self, first: int, last: int) -> Ranges:
        """Return the numbers of the rows whose stored positions are from `first` up to `last`."""
        return self.rows.ranks_among(Ranges.between(first, last))

    def field_patches(self, node: Node) -> list[int]:
        """Return the numbers in `value_parts` of the patches of fields that a pruned form needs."""
        patches = enumerate(self.state.edits.patches, len(self.state.parts))
        numbers = [n for n, patch in patches if patch.fields and touches(node, patch.wanted)]
        # Fetch their row sets in one go.
        self.base_rows([self._patch(number).rows for number in numbers])
        return numbers

    def _patch(self, number: int) -> Patch:
        return self.state.edits.patches[number - len(self.state.parts)]

    def patched_positions(self, number: int) -> tuple[Ranges, Ranges]:
        """Return the stored positions that a patch of fields applies to, and its row for each.

        The positions are in order. `number` is the patch's place in `state.value_parts`.
        """
        if number not in self._patched:
            (rows,), (base, stored) = self.base_rows([self._patch(number).rows]), self.row_map
            ranks = rows.ranks_among(base)
            positions = stored.pick(rows.pick(ranks).within(base))
            # A later patch of whole rows has replaced what this one gave them.
            older = positions.ranks_among(Ranges.between(0, int(self.bounds[number])))
            positions, ranks = positions.pick(older), ranks.pick(older)
            self._patched[number] = positions.cover(), ranks.pick(positions.sorting())
        positions, ranks = self._patched[number]
        return positions.fresh(), ranks.fresh()

    def _layers(self, rows: Ranges, node: Node) -> list[Layer]:
        """Return what the patches of fields replace in some rows, for a read in the form `node`."""
        found = {}
        for number in self.field_patches(node):
            positions, ranks = self.patched_positions(number)
            if (some := positions.ranks_among(rows)).count:
                found[number] = positions.pick(some).within(rows), ranks.pick(some)
        return self.layers(found)

    def layers(self, patches: Mapping[int, tuple[Ranges, Ranges]]) -> list[Layer]:
        """Return a layer for each of some patches of fields, by their numbers in `value_parts`.

        Each comes with the layer's places, and the patch's row for each of those.
        """
        entries = [one for number in patches if (one := self._patch(number).behind)]
        behind = dict(zip(entries, self.side_parts(entries), strict=True))
        if not all(same_form(part.node, BEHIND) for part in behind.values()):
            raise documents.damaged(self.name, groups.V3, "a patch's places are no numbers")
        found = []
        for (number, (places, ranks)), part in zip(
            patches.items(), self.parts(list(patches)), strict=True
        ):
            patch, key = self._patch(number), stored_parts.document_key(part.name, 3)
            found.append(
                Layer(
                    places,
                    [Piece(part.tree, ranks)],
                    patch.wanted,
                    partial(documents.damaged, self.name, key),
                    patch.adds_items,
                    Piece(behind[patch.behind].tree, ranks) if patch.behind else None,
                )
            )
        return found

    @contextmanager
    def detecting_staleness(self) -> Iterator[None]:
        try:
            yield
        except MissingObject as error:
            now = state.load(self.store, reading=True)
            if now is not None and _should_have(self.store, now, error.part):
                raise documents.damaged(self.name, error.key, error.problem) from None
            raise StaleDatasetError(
                f"{self.name}: the data was replaced, removed or vacuumed after this Dataset "
                "was opened. Open it again."
            ) from None

    def parts(self, numbers: Sequence[int]) -> list[StoredPart]:
        """Return the parts with these numbers in `state.value_parts`, in one round trip."""
        # Other threads may be reading `_parts`, so the dict is replaced and never changed.
        known, state = self._parts, self.state
        if lacking := [number for number in numbers if number not in known]:
            with self.detecting_staleness():
                entries = [state.value_parts[number] for number in lacking]
                loaded = stored_parts.load(
                    self.store, state.zarr_format, entries, state, self._cache
                )
            if sum(part.document.nbytes for part in known.values()) > _DOCUMENT_BYTES:
                known = {number: known[number] for number in numbers if number in known}
            self._parts = known = known | dict(zip(lacking, loaded, strict=True))
        return [known[number] for number in numbers]

    def side_parts(self, entries: Sequence[PartEntry]) -> list[StoredPart]:
        """Return some parts that hold no rows, such as an index's, in one round trip."""
        if lacking := [one for one in entries if one not in self._side_parts]:
            with self.detecting_staleness():
                loaded = stored_parts.load(self.store, 3, lacking, None, self._cache)
            self._side_parts.update(zip(lacking, loaded, strict=True))
        return [self._side_parts[one] for one in entries]

    def each_part(self, numbers: Sequence[int] | None = None) -> Iterator[StoredPart]:
        """Yield the parts with these numbers, or all parts, in bounded memory."""
        numbers = range(len(self.state.value_parts)) if numbers is None else numbers
        for at in range(0, len(numbers), _PARTS_AT_ONCE):
            yield from self.parts(numbers[at : at + _PARTS_AT_ONCE])

    def stored_trees(self) -> Iterator[Tree]:
        return (part.tree for part in self.each_part())

    def grown_lists(self) -> Counter[Path]:
        found = Counter[Path]()
        for patch in self.state.edits.patches:
            if patch.adds_items:
                found[patch.fields[0]] += patch.rows.count
        return found

    def object_count(self) -> int:
        """Count the stored objects, without the parts that only other versions need."""
        state = self.state
        entries = state.edits.position_parts + parts_of(state.indexes)
        with self.detecting_staleness():
            row_sets = stored_parts.load(self.store, state.zarr_format, entries, None)
        # Zarr 2 has a node's attributes in an object of their own.
        per_node, total = 1 if state.zarr_format == 3 else 2, 0
        for part in chain(self.each_part(), row_sets):
            total += per_node + sum(per_node + len(array.sizes) for array in part.arrays())
        # Add the metadata of the root and of the group `parts`. Zarr 3 also has the group
        # `commits`, and a commit for each version.
        return total + (state.head + 4 if state.zarr_format == 3 else 3)

    def pieces(self, rows: Ranges) -> list[Piece]:
        if self._grid:
            return [
                Piece(grids.spliced(self.node, self.stored_length, self._grid, self._cells), rows)
            ]
        return self._stored_pieces(rows)

    def _cells(self, cells: Ranges) -> Plan[tuple[list[Piece], Ranges]]:
        """Return the pieces that hold some cells, and each cell's place among their values.

        The cells are counted by the stored positions of their rows.
        """
        unit, (live, logical) = math.prod(self._grid), self._by_position
        stored = self.cell_map.stored.pick(logical.pick(cells.within(live)))
        cover = stored.cover()
        rows = cover.groups(unit)
        pieces = yield from grids.cells_of(self.node, self._stored_pieces(rows), len(self._grid))
        return splicing.picked(pieces, cover.within(rows.scaled(unit))), stored.within(cover)

    @cached_property
    def _by_position(self) -> tuple[Ranges, Ranges]:
        """The cells of all rows by stored position, and each cell's number in the dataset."""
        cells = self.rows.scaled(math.prod(self._grid))
        return cells.cover(), cells.sorting()

    def _stored_pieces(self, rows: Ranges) -> list[Piece]:
        if self.part_count == 1:
            return [Piece(self.parts([0])[0].tree, rows)]
        found = shares(rows, self.bounds)
        loaded = self.parts(list(found))
        pieces = [Piece(part.tree, some) for part, some in zip(loaded, found.values(), strict=True)]
        if not self.state.field_patches:
            return pieces
        return [Patched(self.node, pieces, partial(self._layers, rows)).all()]

    def weights(self, rows: Ranges, node: Node, size: PartSize) -> list[Weight]:
        counts = np.diff(rows.rank(self.bounds))
        numbers = np.flatnonzero(counts).tolist()
        # Patches of cells and of fields are taken to be spread evenly over the rows.
        patches = enumerate(self.state.edits.patches, len(self.state.parts))
        of_cells = [number for number, patch in patches if patch.grid]
        spread = self.each_part(of_cells + self.field_patches(node) if rows.count else [])
        extra = sum(size(part.tree) for part in spread) / max(self.length, 1)
        return [
            Weight(count, count * (size(part.tree) / part.entry.rows + extra))
            for count, part in zip(counts[numbers].tolist(), self.each_part(numbers), strict=True)
        ]

    def possible(self, rows: Ranges, search: Search) -> Ranges:
        if self._grid:
            # With patches of cells, no row can be ruled out: a part's statistics omit the new
            # cells.
            return rows
        if (found := key_indexes.candidates(self, search, rows.count)) is None:
            return self._by_statistics(rows, search)
        hits, unindexed = (rows.among(self.positions_of(one)) for one in found)
        if not unindexed.count:
            return hits
        return Ranges.joined([hits, self._by_statistics(unindexed, search)]).cover()

    def positions_of(self, rows: Ranges) -> Ranges:
        """Return the stored positions of some ordered base rows, in order, without deleted ones."""
        base, stored = self.row_map
        return stored.pick(rows.among(base).within(base)).cover() if self.state.edits else rows

    def _by_statistics(self, rows: Ranges, search: Search) -> Ranges:
        node, test, first, _ = search
        found = shares(self._in_possible_parts(rows, first) if first else rows, self.bounds)
        left = [
            some.among(test(part.tree)).shifted(int(self.bounds[number]))
            for (number, some), part in zip(found.items(), self.each_part(list(found)), strict=True)
        ]
        # The statistics of a row's part do not tell of its patched fields. Those of a patch can
        # judge a row only if the patch has all the columns of the search, with all their items.
        patches = self.field_patches(node)
        judges = [
            number
            for number in patches
            if not (patch := self._patch(number)).adds_items and covers(node, patch.wanted)
        ]
        trees = dict(zip(judges, (part.tree for part in self.each_part(judges)), strict=True))
        for number in patches:
            positions, ranks = self.patched_positions(number)
            if number in trees:
                positions = positions.pick(ranks.ranks_among(test(trees[number])))
            left.append(rows.among(positions))
        return Ranges.joined(left).cover() if patches else Ranges.joined(left)

    def _in_possible_parts(self, rows: Ranges, test: Callable[[Sequence[str]], Array]) -> Ranges:
        """Return `rows` without the rows of the parts that the manifest's ranges rule out."""
        entries, numbers = self.state.value_parts, np.flatnonzero(np.diff(rows.rank(self.bounds)))
        if len(numbers) == 1 and (numbers[0] in self._parts or self.store.reads_directly):
            # The part's document is at hand or in a local file, and tells at least as much.
            return rows
        with documents.parsing(self.name, groups.attributes_key("", self.state.zarr_format)):
            keys = (entries[number].checksum for number in numbers.tolist())
            left = numbers[test([self.state.part_ranges.get(key, "") for key in keys])]
        return rows.among(Ranges.of(self.bounds[left], self.bounds[left + 1]))


def _should_have(store: Store, latest: Manifest, part: str) -> bool:
    """Whether a part should be in the store: no vacuum, overwrite or purge has removed it."""
    if part in latest.part_names():
        return True
    return latest.zarr_format == 3 and part in Timeline(store, latest.head).stored_parts()


def _unpickle(store: Store, data: bytes) -> Snapshot:
    state = msgspec.json.decode(zlib.decompress(data), type=Manifest, dec_hook=from_json)
    return Snapshot(store, state)
