"""A flat column holds the same values as the layout that it was made from."""

import awkward as ak
import numpy as np
import pytest

from awkzarr._core.layout import flat_column
from awkzarr._core.layout.forms import split
from awkzarr._core.layout.node import Piece
from awkzarr._core.ranges import Ranges

LISTS = ak.Array([[1, 2], [], [3, 4, 5], [6]])
ARRAYS = {
    "offsets": LISTS,
    "offsets that start late": LISTS[1:],
    "starts and stops": LISTS[[2, 2, 0]],
    "masked lists": ak.mask(LISTS, [True, True, False, True]),
    "None at each depth": ak.Array([[[1, None], None], None, [[], [2]]]),
    "fixed sizes": ak.Array(np.arange(12).reshape(3, 2, 2)),
    "a union": ak.Array([[1, True], [], [None, 2]]),
}


def flat(array, rows=None, path=(), depth=None):
    tree = split(array.layout)
    piece = tree.all() if rows is None else Piece(tree, Ranges.at(np.array(rows)))
    found = flat_column.locate(piece, path, array.ndim - 1 if depth is None else depth)
    return found.column([one.numbers() for one in found.origins], np.dtype(int))


def as_list(column):
    items = flat_column.with_none(ak.contents.NumpyArray(column.values()), column.present)
    return column.nested(items).to_list()


@pytest.mark.parametrize("rows", [None, [1, 2], [2, 0, 2]])
@pytest.mark.parametrize("name", ARRAYS)
def test_rows_come_back_as_they_were(name, rows):
    array = ARRAYS[name]
    assert as_list(flat(array, rows)) == (array if rows is None else array[rows]).to_list()


def test_a_member_that_lacks_the_field_gives_none():
    array = ak.Array([{"x": [1, 2]}, 7, None, {"x": []}])
    assert as_list(flat(array, path=("x",), depth=1)) == [[1, 2], None, None, []]


def test_aligned_columns_are_broadcast_as_awkward_does():
    arrays = ak.Array([10, 20, 30, 40]), LISTS, ARRAYS["masked lists"]
    found = flat_column.aligned([flat(one) for one in arrays])
    assert list(map(as_list, found)) == [one.to_list() for one in ak.broadcast_arrays(*arrays)]
    with pytest.raises(flat_column.LengthsDiffer):
        flat_column.aligned([flat(LISTS), flat(LISTS[::-1])])
