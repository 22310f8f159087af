from functools import partial

import awkward as ak
import numpy as np
import pytest

import awkzarr

torch = pytest.importorskip("torch")

from awkzarr.torch import Rows, collate  # noqa: E402

pytestmark = pytest.mark.heavy

EVENTS = ak.Array(
    [
        {"n": 1, "met": None, "jets": [{"pt": 1.5, "hits": [1, 2]}, {"pt": None, "hits": []}]},
        {"n": 2, "met": 2.5, "jets": []},
        {"n": 3, "met": 3.5, "jets": [{"pt": 4.5, "hits": [3]}]},
    ]
)


def lists(batch):
    return {name: tensor.tolist() for name, tensor in batch.items()}


def padded(column, lengths, fill):
    """By awkward's own functions."""
    for axis, length in enumerate(lengths, 1):
        column = ak.pad_none(ak.fill_none(column, [], axis=axis - 1), length, axis, clip=True)
    return ak.fill_none(column, fill).to_list(), (~ak.is_none(column, axis=-1)).to_list()


@pytest.mark.parametrize(
    ("length", "pt", "hits"),
    [
        (None, [2], [2, 2]),
        (1, [1], [1, 2]),
        ((4, 1), [4], [4, 1]),
        ({"jets": 3, "jets.hits": (None, 5)}, [3], [2, 5]),
    ],
)
def test_lists_are_padded_or_cut(length, pt, hits):
    expected = {"n": [1, 2, 3]}
    for path, lengths in ((("met",), []), (("jets", "pt"), pt), (("jets", "hits"), hits)):
        name = ".".join(path)
        expected[name], expected[f"{name}.mask"] = padded(EVENTS[path], lengths, -1)
    assert lists(collate(EVENTS, length=length, fill_value=-1)) == expected


def test_dtypes_and_shapes_are_kept():
    images = awkzarr.from_ndarrays([np.ones((1, 2), "u1"), np.ones((2, 1), "u1")])
    times = np.array([1, 2], "M8[s]")
    kinds = ak.str.to_categorical(["a", None])
    batch = collate(ak.Array({"m": np.ones((2, 3), "f2"), "im": images, "t": times, "k": kinds}))
    assert (batch["m"].dtype, batch["m"].shape, "m.mask" in batch) == (torch.float16, (2, 3), False)
    assert batch["im"].dtype == torch.uint8
    assert batch["im"].tolist() == batch["im.mask"].tolist() == [[[1, 1], [0, 0]], [[1, 0], [1, 0]]]
    assert (batch["t"].tolist(), batch["k"]) == ([1, 2], ["a", None])


def test_a_tensor_has_memory_of_its_own():
    values = np.arange(3)
    collate(ak.Array(values))["values"].zero_()
    assert values.tolist() == [0, 1, 2]


@pytest.mark.parametrize("workers", [0, 1])
def test_jagged_tensors_have_no_padding(store, workers):
    rows = Rows(awkzarr.to_zarr(EVENTS, store), columns=["n", "jets.pt"])
    jagged = partial(collate, jagged=True, fill_value={"jets.pt": 9})
    [batch] = torch.utils.data.DataLoader(rows, 3, collate_fn=jagged, num_workers=workers)
    assert batch["jets.pt"].layout == torch.jagged
    assert [row.tolist() for row in batch["jets.pt"].unbind()] == [[1.5, 9], [], [4.5]]
    assert batch["jets.pt.mask"].values().tolist() == [True, False, True]
    assert batch["n"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("array", "options", "words"),
    [
        (EVENTS, {"jagged": True}, 'lists inside lists without padding, as at "jets.hits"'),
        (EVENTS, {"jagged": True, "length": 2}, "take no length"),
        (EVENTS, {"length": -1}, "negative"),
        (EVENTS, {"fill_value": np.nan}, 'fill value for "n"'),
        (ak.Array([{"u": 1}, {"u": "a"}]), {}, 'several types, as at "u"'),
        (ak.Array([{"x": [1], "x.mask": 2}]), {}, 'named "x.mask"'),
    ],
)
def test_what_makes_no_tensor_says_why(array, options, words):
    with pytest.raises(ValueError, match=words):
        collate(array, **options)
