"""Options whose content has an item for every row: byte masks, bit masks and UnmaskedArray.

The base class `Wrapper` is also that of the nodes in `indexed.py`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import awkward as ak
import numpy as np

from awkzarr._core.layout.node import (
    DType,
    Gather,
    Kind,
    Layout,
    Length,
    Node,
    Piece,
    Plan,
    Step,
    Tree,
    choice,
    in_memory,
    length_arguments,
)
from awkzarr._core.ranges import Array, Ranges


class Wrapper(Node, frozen=True, kw_only=True):
    """The base of options and indexes, whose rows are each an item of the content, or None."""

    @property
    def kind(self) -> Kind:
        return self.content.kind

    @property
    def is_wrapper(self) -> bool:
        return True

    def positions(self, piece: Piece) -> Plan[Array]:
        """Find each row's position in the content, for a piece of this form. None is negative."""
        raise NotImplementedError

    def checked(self) -> Node:
        """Return this node, or raise ValueError if awkward does not allow its content."""
        if self.content.is_wrapper or (self.content.is_union and not self.is_categorical):
            raise ValueError("an option or indexed node cannot hold another, or a union")
        return self


class Masked(Wrapper, frozen=True, kw_only=True):
    """The base of the options whose row `i` is item `i` of the content, or None."""

    @property
    def is_option(self) -> bool:
        return True

    def child_length(self, length: int) -> int:
        return length

    def admits(self, other: Node) -> bool:
        return other.describe() == self.describe()

    def present(self, piece: Piece) -> Plan[Array]:
        """Find which rows are not None, as booleans, for a piece of this form."""
        raise NotImplementedError

    def positions(self, piece: Piece) -> Plan[Array]:
        return np.where((yield from self.present(piece)), piece.rows.indices, -1)

    def _mask(self, pieces: list[Piece]) -> Plan[Sequence[Array]]:
        """Make this node's buffers for the pieces' rows, end to end."""
        raise NotImplementedError

    def step(self, pieces: list[Piece]) -> Plan[Step]:
        content = [piece.into(piece.tree.child(0)) for piece in pieces]
        return Step((yield from self._mask(pieces)), [content])

    def reach(self, piece: Piece) -> Plan[Sequence[Ranges]]:
        rows = piece.rows
        if (present := (yield from self.present(piece))).all():
            return [rows]
        kept = np.flatnonzero(present)
        return [Ranges.at(kept + rows.span[0] if rows.span else rows.indices[kept])]


class ByteMasked(Masked, frozen=True, kw_only=True):
    valid_when: bool

    roles = ("mask",)

    @classmethod
    def parse(cls, form: Mapping[str, Any], **common: Any) -> Node:
        choice(form, "mask", ["i8"])
        return cls(valid_when=choice(form, "valid_when", [False, True]), **common).checked()

    def describe(self) -> dict[str, Any]:
        return {"class": "ByteMaskedArray", "mask": "i8", "valid_when": self.valid_when}

    @classmethod
    def split(cls, layout: Layout, below: Callable[[Layout], Tree]) -> Tree:
        mask, node = in_memory(layout.mask), cls(valid_when=layout.valid_when)
        return node.around(layout, len(mask), [mask], [below(layout.content)])

    def build(self, buffers: Sequence[Any], children: list[Layout], length: Length) -> Layout:
        return ak.contents.ByteMaskedArray(
            ak.index.Index(buffers[0]),
            children[0],
            self.valid_when,
            parameters=self.own_parameters(),
        )

    def dtypes(self) -> Sequence[DType]:
        return (np.dtype(np.int8),)

    def present(self, piece: Piece) -> Plan[Array]:
        (mask,) = yield [piece.gather()]
        present: Array = mask != 0 if self.valid_when else mask == 0
        return present

    def _mask(self, pieces: list[Piece]) -> Plan[Sequence[Array]]:
        masks = [piece.tree.buffers[0] for piece in pieces]
        return (yield [Gather(np.dtype(np.int8), masks, [piece.rows for piece in pieces])])


class BitMasked(Masked, frozen=True, kw_only=True):
    valid_when: bool
    lsb_order: bool

    roles = ("mask",)

    @classmethod
    def parse(cls, form: Mapping[str, Any], **common: Any) -> Node:
        choice(form, "mask", ["u8"])
        flags = {key: choice(form, key, [False, True]) for key in ("valid_when", "lsb_order")}
        return cls(**flags, **common).checked()  # type: ignore[arg-type]

    def describe(self) -> dict[str, Any]:
        flags = {"valid_when": self.valid_when, "lsb_order": self.lsb_order}
        return {"class": "BitMaskedArray", "mask": "u8", **flags}

    @classmethod
    def split(cls, layout: Layout, below: Callable[[Layout], Tree]) -> Tree:
        node, length = cls(valid_when=layout.valid_when, lsb_order=layout.lsb_order), layout.length
        mask = in_memory(layout.mask)[: node.sizes(length)[0]]
        return node.around(layout, length, [mask], [below(layout.content)])

    def build(self, buffers: Sequence[Any], children: list[Layout], length: Length) -> Layout:
        return ak.contents.BitMaskedArray(
            ak.index.Index(buffers[0]),
            children[0],
            self.valid_when,
            lsb_order=self.lsb_order,
            **length_arguments(length, "length"),
            parameters=self.own_parameters(),
        )

    def dtypes(self) -> Sequence[DType]:
        return (np.dtype(np.uint8),)

    def sizes(self, length: int) -> Sequence[int]:
        return (-(-length // 8),)

    @property
    def bit_order(self) -> Literal["little", "big"]:
        return "little" if self.lsb_order else "big"

    def _bits(self, pieces: list[Piece]) -> Plan[Array]:
        """Read the bit of each of the pieces' rows, end to end, as a byte that is 0 or 1."""
        if len(pieces) <= 2 and pieces[0].is_scattered_in_memory:
            at, (own,) = pieces[0].rows.indices, pieces[0].tree.buffers
            shifts = (at if self.lsb_order else ~at).astype(np.uint8) & 7
            found: Array = (np.asarray(own)[at >> 3] >> shifts) & 1
            return np.append(found, (yield from self._bits(pieces[1:]))) if pieces[1:] else found
        rows = [piece.rows for piece in pieces]
        # The fields of a record ask for the same rows.
        groups, places = rows[0].memo(("bits", *rows[1:]), lambda: _bytes_and_bits(rows))
        masks = [piece.tree.buffers[0] for piece in pieces]
        (mask,) = yield [Gather(np.dtype(np.uint8), masks, groups)]
        bits: Array = places.take(np.unpackbits(mask, bitorder=self.bit_order))
        return bits

    def present(self, piece: Piece) -> Plan[Array]:
        present: Array = (yield from self._bits([piece])) == self.valid_when
        return present

    def _is_full(self, piece: Piece) -> bool:
        """Whether a piece's tree is in memory, and plainly has no None, as many from Arrow do."""
        tree, (mask,) = piece.tree, piece.tree.buffers
        if type(mask) is not np.ndarray or len(mask) > piece.rows.count:
            return False
        whole, rest = divmod(tree.length, 8)
        last = np.unpackbits(mask[whole:], count=rest, bitorder=self.bit_order)
        return bool(
            (mask[:whole] == 255 * self.valid_when).all() and (last == self.valid_when).all()
        )

    def _mask(self, pieces: list[Piece]) -> Plan[Sequence[Array]]:
        if len(pieces) == 1 and (span := pieces[0].rows.span) and span[0] % 8 == 0:
            return (yield [pieces[0].gather(0, pieces[0].rows.groups(8))])
        if (count := sum([one.rows.count for one in pieces])) and all(map(self._is_full, pieces)):
            bits: Array = np.full(count, self.valid_when)
        else:
            bits = (yield from self._bits(pieces)) if pieces else np.empty(0, np.uint8)
        return [np.packbits(bits, bitorder=self.bit_order)]


def _bytes_of(rows: Ranges) -> Ranges:
    """Return the bytes of a mask to read for some rows: one run, if scattered rows lie close."""
    if rows.is_scattered:
        first, last = int(rows.indices.min()) // 8, int(rows.indices.max()) // 8
        if last - first < 8 * rows.count:
            return Ranges.between(first, last + 1)
    return rows.groups(8)


def _bytes_and_bits(rows: list[Ranges]) -> tuple[list[Ranges], Ranges]:
    """Return which bytes of each mask hold its rows, and the rows' bits among those bytes."""
    groups, places, at = list(map(_bytes_of, rows)), [], 0
    for one, own in zip(rows, groups, strict=True):
        places.append(one.within(own.scaled(8)).shifted(at))
        at += 8 * own.count
    return groups, Ranges.joined(places)


class Unmasked(Masked, frozen=True, kw_only=True):
    @classmethod
    def parse(cls, form: Mapping[str, Any], **common: Any) -> Node:
        return cls(**common).checked()

    def describe(self) -> dict[str, Any]:
        return {"class": "UnmaskedArray"}

    @classmethod
    def split(cls, layout: Layout, below: Callable[[Layout], Tree]) -> Tree:
        content = below(layout.content)
        return cls().around(layout, content.length, (), [content])

    def build(self, buffers: Sequence[Any], children: list[Layout], length: Length) -> Layout:
        return ak.contents.UnmaskedArray(children[0], parameters=self.own_parameters())

    def has_length(self, tree: Tree) -> bool:
        return tree.child(0).length == tree.length

    def present(self, piece: Piece) -> Plan[Array]:
        yield from ()
        return np.ones(piece.rows.count, bool)

    def _mask(self, pieces: list[Piece]) -> Plan[Sequence[Array]]:
        yield from ()
        return ()

    def reach(self, piece: Piece) -> Plan[Sequence[Ranges]]:
        yield from ()
        return [piece.rows]
