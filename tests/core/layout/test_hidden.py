import awkward as ak
import hypothesis_awkward.strategies as st_ak
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from awkzarr._core.layout import assembly, forms
from awkzarr._core.layout.hidden_values import cleared
from awkzarr._core.layout.traversal import walk
from tests.support.exact import assert_exact


def unseen_bytes(layout, seen):
    """The bytes of all the leaves' items that none of the rows `seen` leads to."""
    seen = np.asarray(seen, np.int64)
    if layout.is_unknown or layout.parameter("__array__") == "categorical":
        return b""
    if layout.is_numpy:
        data = np.delete(np.asarray(layout.data), seen, axis=0)
        return (data[~np.isnat(data)] if data.dtype.kind in "mM" else data).tobytes()
    if layout.is_record:
        return b"".join(unseen_bytes(one, seen) for one in layout.contents)
    if layout.is_union:
        tags, index = layout.tags.data[seen], layout.index.data[seen]
        return b"".join(unseen_bytes(c, index[tags == i]) for i, c in enumerate(layout.contents))
    if layout.is_regular:
        below = (seen[:, None] * layout.size + np.arange(layout.size)).reshape(-1)
    elif layout.is_list:
        below = [j for i in seen for j in range(layout.starts[i], layout.stops[i])]
    elif layout.is_indexed:
        below = [j for j in layout.index.data[seen] if j >= 0]
    else:
        below = seen[layout.mask_as_bool(True)[seen]]
    return unseen_bytes(layout.content, below)


def buffers(tree):
    return [one.tobytes() for below in walk(tree) for one in below.buffers]


@given(st_ak.constructors.arrays(), st.data(), st.booleans(), st.integers(1, 2))
def test_a_cleared_tree_has_the_same_rows_and_only_zeros_besides(array, data, pack, size):
    lists = ak.contents.RegularArray(array.layout, size)
    mask = data.draw(st.lists(st.booleans(), min_size=len(lists), max_size=len(lists)))
    layout = ak.contents.ByteMaskedArray(ak.index.Index8(np.array(mask, np.int8)), lists, True)
    tree = forms.split(layout)
    tree = assembly.run(
        assembly.assemble(tree.node, [tree.all()]) if pack else assembly.load(tree.node, tree)
    )
    before = buffers(tree)
    found = cleared(tree)
    assert buffers(tree) == before
    assert_exact(assembly.build(assembly.run(assembly.load(found.node, found))), layout)
    assert not any(unseen_bytes(assembly.build(found), range(len(layout))))
    assert cleared(found) is found


def test_the_blank_of_a_wholly_hidden_categorical_repeats_no_category():
    categorical = {"__array__": "categorical"}
    names = ak.contents.IndexedArray(
        ak.index.Index64([1]), ak.to_layout(["", "x"]), parameters=categorical
    )
    records = ak.contents.RecordArray([names], ["x"])
    layout = ak.contents.ByteMaskedArray(ak.index.Index8([0]), records, valid_when=True)
    found = assembly.build(cleared(forms.split(layout)))
    assert found.content["x"].content.to_list() == [""]
    assert not ak.validity_error(found)
