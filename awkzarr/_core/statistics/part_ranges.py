"""The ranges of a few of a part's columns, as one short text for the manifest.

With them a filter rules out a part without fetching the part's document. Every commit rewrites the
manifest and every reader parses it, so the text has a limit, and only a filter looks inside it:

    * .id:i8:1:20:29 .hits:i8:1:0:4 .hits[].x:f4:5:-0.25:7.5

Each item has a *place*, a dtype, the flags of a block, and the least and the greatest value. The
`*` says that the part's rows have no other fields. The text is about the part's own form, so it
stays true whatever becomes of the dataset's form.
"""

import os
import re
from collections.abc import Iterator, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import cache, lru_cache, partial
from itertools import chain, islice
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, unquote_to_bytes

import numpy as np

from awkzarr._core.errors import Malformed, checking_json
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.node import DType, Kind, Node, Tree
from awkzarr._core.layout.node_statistics import KEY, Summary
from awkzarr._core.layout.records import Record
from awkzarr._core.ranges import Array
from awkzarr._core.statistics import blocks
from awkzarr._core.statistics.blocks import HAS_NONE, HAS_VALUE

#: The way from the rows to some values or lists: a name for each field, and None for each list.
Place = tuple[str | None, ...]

# The limit on a text, and the room below which no further item is tried.
_MOST_CHARACTERS, _USUAL_ITEM = 160, 20
# Of the columns whose types suit best, so many have their statistics looked at, and the best few of
# those get a try at the room that is left. This bounds the time for a wide part.
_MOST_EXAMINED, _MOST_TRIED = 32, 10
# The bytes of a range of strings that are kept beyond those which both of its ends begin with.
_TELLING_BYTES = 6
_ROUNDINGS = Context(4, ROUND_FLOOR), Context(4, ROUND_CEILING)
_NO_OTHER_FIELDS = "*"
_INT64 = np.dtype(np.int64)
_DTYPE = re.compile(r"S32|b1|[iu][1248]|f[248]|[Mm]8(\[([1-9][0-9]{0,8})?[A-Za-z]{1,2}\])?")
_STEP = re.compile(r"\[\]|\.([^.\[]*)")
# NumPy's letters for times, integers, strings, floats, durations and booleans. Rows are most often
# sorted or grouped by the first of them. Lengths of lists go with the floats.
_KINDS_IN_ORDER = "MiSfmb"


class Item(NamedTuple):
    """What the text says of one place, still as text. Without values, there are no ends."""

    dtype: str
    flags: str
    low: str = ""
    high: str = ""


def summary_of(tree: Tree) -> Summary | None:
    """Return a stored tree's statistics, which its type or its length may tell by themselves."""
    if tree.node.kind is Kind.UNKNOWN:
        return Summary(tree.length, missing=tree.length)
    return tree.summary if tree.length else Summary()


def _key(place: Place) -> str:
    return "".join("[]" if name is None else f".{_escaped(name)}" for name in place)


def _escaped(name: str) -> str:
    return quote(name, safe="", errors="surrogatepass").replace(".", "%2E")


def _has_field(text: str, name: str) -> bool:
    """Whether a text has an item at or below one of the rows' own fields."""
    start = f" .{_escaped(name)}"
    return any(start + after in text for after in ":.[")


# Finding places in a part.


def _places(top: Node) -> Iterator[Place]:
    """Yield the places of a form that can have ranges: those in fewer lists first, then by type."""
    inside: list[tuple[Place, Node]] = [((), top)]

    def visit(place: Place, node: Node) -> None:
        if isinstance(node, Leaf) and not node.inner_shape:
            by_kind.get(node.dtype.kind, []).append(place)
        elif node.is_wrapper:
            visit(place, node.content)
        elif isinstance(node, Record):
            for name, child in node.fields():
                visit((*place, name), child)
        elif node.kind is Kind.LIST:
            by_kind["f"].append(place)
            inside.append(((*place, None), node.regular().content))
        elif not node.is_union:
            by_kind["S"].append(place)

    while inside:
        level, inside, by_kind = inside, [], {kind: list[Place]() for kind in _KINDS_IN_ORDER}
        by_kind["u"] = by_kind["i"]
        for one in level:
            visit(*one)
        yield from chain.from_iterable(by_kind[kind] for kind in _KINDS_IN_ORDER)


def _trees_at(tree: Tree, place: Place) -> list[Tree] | None:
    """Return the tree at a place, after the options whose None a read would give there.

    The result is None if the part has no such place, or lacks statistics for it.
    """
    options, axes = list[Tree](), 0
    for step in (*place, ...):
        while tree.node.is_wrapper:
            options += [tree] if tree.node.is_option else []
            tree = tree.child(0)
        node = tree.node
        if step is ...:
            break
        if step is not None:
            if not (isinstance(node, Record) and step in node.names):
                return None
            tree = tree.child(node.names.index(step))
        elif node.kind is not Kind.LIST:
            return None
        elif isinstance(node, Leaf):
            options, axes = [], axes + 1
        else:
            options, tree = [], tree.child(0)
    if axes != (len(node.inner_shape) if isinstance(node, Leaf) else 0):
        return None
    if node.kind is Kind.UNKNOWN or blocks.range_dtype(node) is not None:
        found = [*options, tree]
        return None if any(summary_of(one) is None for one in found) else found
    return None


def _ranged(trees: Sequence[Tree]) -> tuple[int, Array, Array]:
    """Return the flags and the two ends for the result of `_trees_at`."""
    *options, last = (summary_of(one) or Summary() for one in trees)
    flags, low, high = blocks.of_part(last, trees[-1].node)
    assert low is not None
    assert high is not None
    return int(flags[0]) | HAS_NONE * any(one.missing for one in options), low, high


# Writing.


def of_part(tree: Tree) -> str:
    """Return the text for a stored part's tree, which must be in the part's own form."""
    places, text = list(dict.fromkeys(islice(_places(tree.node), _MOST_EXAMINED))), ""
    trees_at = cache(partial(_trees_at, tree))

    def is_telling(place: Place) -> bool:
        return bool((trees := trees_at(place)) and _tells_parts_apart(trees[-1]))

    # The first place keeps its turn, as an id that counts from 0 does not yet look telling. So do
    # the places inside lists, which seldom get room.
    places[1:] = sorted(places[1:], key=lambda place: None in place or not is_telling(place))
    for place in islice(filter(trees_at, places), _MOST_TRIED):
        item = _item(*_ranged(trees_at(place) or ()), exact=is_telling(place))
        if len(longer := f"{text} {_key(place)}:{item}") < _MOST_CHARACTERS:
            text = longer
        if _MOST_CHARACTERS - len(text) < _USUAL_ITEM:
            break
    if isinstance(top := tree.node, Record) and all(_has_field(text, one) for one in top.names):
        return _NO_OTHER_FIELDS + text
    return text.lstrip()


def _tells_parts_apart(tree: Tree) -> bool:
    """Guess whether a column's range differs from part to part, as that of a sorted column does.

    A part is written without knowing the others. The signs are a range that is narrow for the size
    of its ends, and values that differ from block to block.
    """
    summary, kind = tree.summary, tree.node.kind
    if summary is None or (kind is Kind.LIST and not isinstance(tree.node, Leaf)):
        return False
    if tree.blocks or kind is Kind.DATETIME:
        return True
    if summary.first and summary.last:
        return summary.first[:2] == summary.last[:2]
    if kind in (Kind.STRING, Kind.BYTESTRING) or (ends := summary.range) is None:
        return False
    return 0 < ends[1] <= 3 * ends[0] or 3 * ends[1] <= ends[0] < 0


def _item(flags: int, low: Array, high: Array, *, exact: bool) -> str:
    """Return an item without its place. Floats are rounded outwards, unless they are `exact`."""
    dtype, ends = low.dtype, list[Any]()
    if not flags & HAS_VALUE:
        pass
    elif dtype == KEY:
        ends = [quote(end, safe="") for end in _shortened(low.item(), high.item())]
    elif dtype.kind == "f":
        ends = [end.item() for end in (low, high)]
        if not exact:
            ends = [float(r.create_decimal(repr(x))) for r, x in zip(_ROUNDINGS, ends, strict=True)]
    else:
        ends = [int((end.view(_INT64) if dtype.kind in "mM" else end)[0]) for end in (low, high)]
    return ":".join(map(str, [dtype.str[1:], flags, *ends]))


def _shortened(low: bytes, high: bytes) -> tuple[bytes, bytes]:
    """Return short keys that enclose a range of keys."""
    size = len(os.path.commonprefix([low, high])) + _TELLING_BYTES  # noqa: RUF071 - No paths.
    if len(high) > size and (start := high[:size].rstrip(b"\xff")):
        high = start[:-1] + bytes([start[-1] + 1])
    return low[:size], high


# Reading.


def items_at(texts: Sequence[str], place: Place) -> list[Item | None]:
    """Return what each text says of a place, if anything. Raise `Malformed` for a bad item."""
    start, found = f" {_key(place)}:", list[Item | None]()
    field = place[0] if place else None
    # A field that a part lacks is None, and nothing lies inside its lists.
    lacking = Item("i8", str(HAS_NONE * (None not in place)))
    with checking_json():
        for text in texts:
            if rest := f" {text}".partition(start)[2]:
                found.append(Item(*rest.partition(" ")[0].split(":")))
            elif field is not None and text[:1] == _NO_OTHER_FIELDS and not _has_field(text, field):
                found.append(lacking)
            else:
                found.append(None)
    return found


@lru_cache(maxsize=64)
def _parsed_dtype(text: str) -> DType:
    if not _DTYPE.fullmatch(text):
        raise ValueError(f"{text!r} is no dtype of a range")
    return np.dtype(text)


def decoded(items: Sequence[Item]) -> tuple[Array, Array, Array]:
    """Return the flags and the two ends of items that have one dtype, or raise `Malformed`."""
    _, flag_texts, *texts = zip(*items, strict=True)
    with checking_json(), np.errstate(over="ignore"):
        dtype, flags = _parsed_dtype(items[0].dtype), np.array([*map(int, flag_texts)], np.uint8)
        has_value = flags & HAS_VALUE > 0
        parse = unquote_to_bytes if dtype == KEY else float if dtype.kind == "f" else int
        low, high = np.zeros((2, len(items)), _INT64 if dtype.kind in "mM" else dtype)
        for ends, some in zip((low, high), texts, strict=True):
            ends[has_value] = np.array([*map(parse, np.array(some, object)[has_value])], ends.dtype)
    low, high = low.view(dtype), high.view(dtype)
    if not (low <= high).all():
        raise Malformed("a range ends before it starts")
    return flags, low, high


def describes(dtype: DType, node: Node) -> bool:
    """Whether a range of some dtype can bound the values or lengths of a dataset's node."""
    if (wanted := _INT64 if node.kind is Kind.LIST else blocks.range_dtype(node)) is None:
        return False
    are_numbers = dtype.kind in "iuf" and wanted.kind in "iuf"
    return (are_numbers or dtype.kind == wanted.kind) and np.can_cast(dtype, wanted, "same_kind")


def check(text: str, tree: Tree) -> None:
    """Raise `Malformed` unless a text allows all that the statistics of its part's tree do."""
    keys = [item.partition(":")[0] for item in text.split(" ")] if text else []
    if text[:1] == _NO_OTHER_FIELDS:
        top, keys = tree.node, keys[1:]
        if not (isinstance(top, Record) and all(_has_field(text, one) for one in top.names)):
            raise Malformed("they deny a field that the part has")
    for key in keys:
        with checking_json():
            steps = (step[1] for step in _STEP.finditer(key))
            place = tuple(name and unquote(name, errors="surrogatepass") for name in steps)
        (item,), trees = items_at([text], place), _trees_at(tree, place)
        if item is None or trees is None:
            raise Malformed(f"the part has no statistics for {key!r}")
        (allowed, least, most), (flags, low, high) = decoded([item]), _ranged(trees)
        is_true = least.dtype == low.dtype and not flags & ~int(allowed[0])
        if not is_true or (flags & HAS_VALUE and (low < least or high > most)):
            raise Malformed(f"the part has values of {key!r} outside them")
