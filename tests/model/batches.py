"""Random batches of rows whose layouts differ, and yet mostly join.

Each row is `{id, v, hits}`. `id` is unique, `hits` is a list of records, and `v` is anything.
"""

import awkward as ak
import numpy as np
from awkward import contents as c

from tests.support.samples import categorical, index, leaf


def _numbers(chance, n):
    dtype, values = chance.choice(
        [("i8", [-3, 0, 7]), ("u1", [0, 200]), ("f4", [0.5, -2.25]), ("f8", [1.5, np.nan, -0.0])]
    )
    if dtype == "i8" and chance.random() < 0.05:
        # Once this is in a column, floats are refused.
        values = [2**53 + 1]
    return leaf(chance.choices(values, k=n), dtype)


def _strings(chance, n):
    return ak.to_layout([*chance.choices(["", "a", "é", "abc"], k=n), "unused"])[:n]


def _booleans(chance, n):
    return leaf(chance.choices([True, False], k=n), "?")


def _times(chance, n):
    return leaf(chance.choices([0, 5, "NaT"], k=n), chance.choice(["M8[s]", "m8[s]"]))


def _categories(chance, n, values):
    categories = chance.sample(values, chance.randint(1, len(values)))
    codes = chance.choices(range(-chance.randint(0, 1), len(categories)), k=n)
    return categorical(codes, categories, chance.choice(["i4", "i8"])).layout


def _labels(chance, n):
    return _categories(chance, n, [b"x", b"yy", b"", b"a long label"])


def _particles(chance, n):
    parameters = {"__record__": chance.choice(["Mu", "El"])}
    return c.RecordArray([_numbers(chance, n)], ["q"], n, parameters=parameters)


def _records(chance, n, depth):
    names = chance.choice([["x"], ["x", "y"], ["y", "x"], ["x", "level"]])
    levels = chance.choice([[1, 2, 3], [0.5, 2.0]])
    fields = [
        _categories(chance, n, levels) if name == "level" else _any(chance, n, depth - 1)
        for name in names
    ]
    return c.RecordArray(fields, names, n)


def _lists(chance, n, make_content):
    """Without gaps; or with content that is skipped, out of order and shared."""
    if chance.random() < 0.6:
        offsets = np.cumsum([chance.randint(0, 1), *chance.choices([0, 1, 2], k=n)])
        return c.ListOffsetArray(
            index(offsets, chance.choice(["i4", "i8"])), make_content(int(offsets[-1]))
        )
    starts = np.array(chance.choices(range(3), k=n), int)
    stops = starts + np.array(chance.choices(range(3), k=n), int)
    return c.ListArray(index(starts), index(stops), make_content(4))


def _plain(chance, n, depth):
    makers = [_numbers, _numbers, _strings, _booleans, _times, _labels, _particles]
    if depth and chance.random() < 0.6:
        if chance.random() < 0.55:
            return _records(chance, n, depth)
        if chance.random() < 0.1:
            return c.NumpyArray(np.arange(2 * n).reshape(n, 2))
        return _lists(chance, n, lambda size: _any(chance, size, depth - 1))
    return chance.choice(makers)(chance, n)


def _optional(chance, layout):
    n, kind = layout.length, chance.randrange(4)
    if layout.is_indexed:
        return c.IndexedOptionArray(layout.index, layout.content, parameters=layout.parameters)
    present = np.array(chance.choices([True, True, False], k=n), bool)
    if kind == 0:
        return c.ByteMaskedArray(index(present, "i1"), layout, True)
    if kind == 1:
        return c.BitMaskedArray(index(np.packbits(present), "u1"), layout, True, n, False)
    if kind == 2:
        return c.UnmaskedArray(layout)
    picked = np.array(chance.choices(range(n), k=n), int)
    return c.IndexedOptionArray(index(np.where(present, picked, -1)), layout)


def _union(chance, n, depth):
    members = [_plain(chance, 2, depth) for _ in range(chance.randint(2, 3))]
    if chance.random() < 0.3 or any(member.is_option for member in members):
        members = [_optional(chance, member) for member in members]
    tags = chance.choices(range(len(members)), k=n)
    union = c.UnionArray(index(tags, "i1"), index(chance.choices(range(2), k=n)), members)
    return union if ak.is_valid(union) else _plain(chance, n, depth)


def _any(chance, n, depth):
    n, roll = int(n), chance.random()
    if roll < 0.3:
        return _union(chance, n, depth)
    if roll < 0.35:
        return c.IndexedOptionArray(index([-1] * n), c.EmptyArray())
    layout = _plain(chance, n, depth)
    if roll < 0.5:
        return _optional(chance, layout)
    if roll < 0.55 and not layout.is_indexed:
        return c.IndexedArray(index(chance.choices(range(n), k=n)), layout)
    return layout


def _either(chance, n, members):
    """A union of some of the members, which each have two rows, or just one of them."""
    members = chance.sample(members, chance.choice([1, 2, 2]))
    picks = index(chance.choices(range(2), k=n))
    if len(members) == 1:
        return c.IndexedArray(picks, members[0])
    return c.UnionArray(index(chance.choices(range(2), k=n), "i1"), picks, members)


def _similar_records(chance, n):
    """Several members of the dataset's union could hold each of these."""
    names = (["x"], ["x", "y"], ["x", "z"])
    records = [c.RecordArray([_numbers(chance, 2) for _ in some], some, 2) for some in names]
    return _either(chance, n, [*records[: chance.choice([2, 2, 3])], _strings(chance, 2)])


def _similar_lists(chance, n):
    """Lists of numbers and lists of strings, as two members or as one list of both."""

    def items():
        return [_numbers(chance, 2), _strings(chance, 2)]

    if chance.random() < 0.3:
        return _lists(chance, n, lambda size: _either(chance, size, items()))
    lists = [c.ListOffsetArray(index([0, 2, 2]), content) for content in items()]
    return _either(chance, n, lists if chance.random() < 0.7 else [*lists, _booleans(chance, 2)])


#: What `v` may hold. A sequence keeps to one theme, so that its batches get in each other's way.
THEMES = {
    "anything": lambda chance, n: _any(chance, n, 2),
    "shallow": lambda chance, n: _any(chance, n, 1),
    "similar records": _similar_records,
    "similar lists": _similar_lists,
}


def batch(chance, first_id, theme):
    """`chance` is a `random.Random`."""

    def hits(size):
        records = c.RecordArray([leaf(range(size), "i8")], ["x"], size)
        return _optional(chance, records) if chance.random() < 0.2 else records

    n = chance.randint(1, 4)
    fields = [
        leaf(range(first_id, first_id + n)),
        THEMES[theme](chance, n),
        _lists(chance, n, hits),
    ]
    return ak.Array(c.RecordArray(fields, ["id", "v", "hits"], n))
