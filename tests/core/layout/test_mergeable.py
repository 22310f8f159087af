import random

import awkward as ak
import hypothesis_awkward.strategies as st_ak
from awkward import contents as c
from hypothesis import given

from awkzarr._core.layout.forms import split
from awkzarr._core.layout.unions import mergeable
from tests.model.batches import THEMES
from tests.support.samples import index


def _agrees_with_awkward(a, b):
    """Whether they are mergeable. In tuples, so that any two may stand in a union."""
    members = [c.RecordArray([one[:0]], None, 0) for one in (a, b)]
    problem = ak.validity_error(c.UnionArray(index([], "i1"), index([]), members))
    found = mergeable(split(a).node, split(b).node)
    assert found == problem.startswith("at highlevel: content(1) is mergeable"), problem
    return found


@given(st_ak.constructors.arrays(max_size=8), st_ak.constructors.arrays(max_size=8))
def test_any_two_forms(a, b):
    _agrees_with_awkward(a.layout, b.layout)


def test_forms_that_are_alike():
    chance = random.Random(0)
    found = [
        _agrees_with_awkward(*(THEMES["shallow"](chance, 1) for _ in "ab")) for _ in range(400)
    ]
    assert 40 < sum(found) < 360
