"""The entries of one run of a key index: a hash table, laid out as lists of records.

Each of the 2**k lists is a *bucket*, for the hashes whose first k bits are the list's number. An
entry has the next 16 bits of a hash, its `tag`, and a `row`. Bucket and tag together are the hash's
*prefix*.
"""

from collections.abc import Iterable

import numpy as np

from awkzarr._core.keys.matching import tagged
from awkzarr._core.keys.values import Keys, blocks, by_blocks
from awkzarr._core.layout.assembly import assemble
from awkzarr._core.layout.leaves import Leaf
from awkzarr._core.layout.lists import OffsetList
from awkzarr._core.layout.node import Piece, Plan, Tree
from awkzarr._core.layout.records import Record
from awkzarr._core.ranges import Array, Ints, Ranges

_TAG, _ROW = Leaf(primitive="uint16"), Leaf(primitive="uint32")
ENTRIES = OffsetList(children=(Record(names=("tag", "row"), children=(_TAG, _ROW)),))

_TAG_BITS, _ROW_BITS = 16, 26
#: The most rows in one run. A prefix and a row then fit in one word, for a quick sort.
MOST_ROWS = 2**_ROW_BITS - 1
# A bucket has up to 2**4 entries on average.
_LOAD_BITS = 4


def prefixes_of(hashes: Array, buckets: int) -> Ints:
    """Return the prefixes of some hashes, in a table with so many buckets."""
    found: Ints = (hashes >> (64 - _TAG_BITS - (buckets.bit_length() - 1))).view(np.int64)
    return found


def entries_of(batches: Iterable[Keys], count: int) -> Tree:
    """Return the entries for the keys of `count` rows. A key that lacks a value gets none."""
    words, first, end = np.empty(count, np.uint64), 0, 0
    for keys in batches:
        some = tagged(keys.hashes(), np.arange(first, first + keys.length), _ROW_BITS)
        some = some if (present := keys.present) is None else some[present]
        words[end : end + len(some)] = some
        first, end = first + keys.length, end + len(some)
    words = words[:end]
    words.sort()
    buckets = 2 ** max(end.bit_length() - _LOAD_BITS, 0)
    offsets = np.zeros(buckets + 1, np.int64)
    for block in blocks(end):
        numbers = prefixes_of(words[block], buckets) >> _TAG_BITS
        offsets[numbers[0] + 1 : numbers[-1] + 2] += np.bincount(numbers - numbers[0])
    np.cumsum(offsets, out=offsets)
    tags = by_blocks(end, np.uint16, lambda block: prefixes_of(words[block], buckets))
    rows = by_blocks(end, np.uint32, lambda block: words[block] & np.uint64(MOST_ROWS))
    fields = [Tree(_TAG, end, [tags]), Tree(_ROW, end, [rows])]
    return Tree(ENTRIES, buckets, [offsets], [Tree(ENTRIES.content, end, (), fields)])


def read(entries: Tree, buckets: Ranges) -> Plan[tuple[Ints, Ints]]:
    """Read the prefix and the row of each entry in some ordered buckets."""
    tree = yield from assemble(ENTRIES, [Piece(entries, buckets)])
    tags, rows = (np.asarray(field.buffers[0]) for field in tree.child(0).children)
    return np.repeat(
        buckets.indices << _TAG_BITS, np.diff(np.asarray(tree.buffers[0]))
    ) | tags, rows.astype(np.int64)


def rows_with(entries: Tree, hashes: Array) -> Plan[Ints]:
    """Read the row of each entry that may stand for one of some hashes, which are sorted."""
    wanted = prefixes_of(hashes, entries.length)
    prefixes, rows = yield from read(entries, Ranges.at(wanted >> _TAG_BITS).cover())
    found: Ints = rows[wanted.take(wanted.searchsorted(prefixes), mode="clip") == prefixes]
    return found
