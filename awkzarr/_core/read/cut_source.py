"""The source of a selection with `items=`: another source, whose lists are cut as they are read.

Every read takes its rows from `Source.pieces`, so no way of reading can miss the cut.
"""

import hashlib
import pickle
from contextlib import AbstractContextManager
from typing import Any

from awkzarr._core.filter.probes import Search
from awkzarr._core.layout.item_masks import cut_form, rows_of
from awkzarr._core.layout.node import FormMapping, Node, Path, Piece, Plan, Tree
from awkzarr._core.layout.union_mapping import nbytes
from awkzarr._core.ranges import Ranges
from awkzarr._core.read.item_cuts import ItemCuts
from awkzarr._core.read.source import PartSize, Source, Weight
from awkzarr._core.threads import cached_property


class CutSource(Source):
    """The rows of another source, at the same stored positions, with only some of their items."""

    def __init__(self, whole: Source, cuts: ItemCuts) -> None:
        self.whole, self.cuts, self.node = whole, cuts, cut_form(whole.node, cuts.places)
        self.name, self.length, self.extent = whole.name, whole.length, whole.extent
        self.is_record, self.version = whole.is_record, whole.version
        self.remote, self.part_count = whole.remote, whole.part_count

    def __reduce__(self) -> tuple[Any, ...]:
        return CutSource, (self.whole, self.cuts)

    @cached_property
    def token(self) -> str:
        return hashlib.sha256(pickle.dumps((self.whole.token, self.cuts))).hexdigest()

    @property
    def uncut(self) -> Source:
        return self.whole.uncut

    @property
    def cut_paths(self) -> set[Path]:
        return self.whole.cut_paths | {place.path for place in self.cuts.places}

    @cached_property
    def rows(self) -> Ranges:
        return self.whole.rows

    @property
    def stored_length(self) -> int:
        return self.whole.stored_length

    def attrs(self) -> dict[str, Any]:
        return self.whole.attrs()

    def fill_values(self) -> dict[Path, Any]:
        return self.whole.fill_values()

    def detecting_staleness(self) -> AbstractContextManager[None]:
        return self.whole.detecting_staleness()

    def pieces(self, rows: Ranges) -> list[Piece]:
        return [_CutRows(self.node, self.whole.pieces(rows), self.cuts).all()]

    def weights(self, rows: Ranges, node: Node, size: PartSize) -> list[Weight]:
        """Estimate the memory as if no item were cut, with the columns that the cut must read."""
        if (judged := self.cuts.form_to_judge(node)) is None:
            return self.whole.weights(rows, node, size)
        return self.whole.weights(
            rows, node, lambda tree: size(tree) + nbytes(judged, tree, categories=False)
        )

    def possible(self, rows: Ranges, search: Search) -> Ranges:
        # Stored statistics do not describe cut lists: `len(x) == 0` may be true only after the cut.
        if self.cuts.form_to_judge(search.node) is not None:
            return rows
        return self.whole.possible(rows, search)


class _CutRows(Tree):
    """The rows of some pieces, end to end. They are cut once the form to read is known."""

    __slots__ = ("_cuts", "_pieces")

    is_spliced = True

    def __init__(self, node: Node, pieces: list[Piece], cuts: ItemCuts) -> None:
        super().__init__(node, sum([piece.rows.count for piece in pieces]))
        self._pieces, self._cuts = pieces, cuts

    def resolved(self, node: Node, rows: Ranges, mapping: FormMapping) -> Plan[list[Piece]]:
        return (yield from self._cuts.cut(node, (yield from rows_of(node, self._pieces, rows))))

    def sources(self, node: Node) -> list[Tree]:
        return [tree for piece in self._pieces for tree in piece.tree.sources(node)]
