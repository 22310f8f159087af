"""Statistics that are measured a stretch at a time, or for many buffers at once."""

import awkward as ak
import numpy as np
import pytest

from awkzarr._core.layout import forms
from awkzarr._core.layout.assembly import from_memory
from awkzarr._core.ranges import BLOCK
from awkzarr._core.statistics import histograms
from awkzarr._core.statistics.computing import PartStatistics
from awkzarr._core.statistics.measuring import Measured, measure, measure_each

DTYPES = ["?", "i1", "u2", "i8", "u8", "f2", "f4", "f8", "g", "c8", "M8[s]", "m8[ns]"]


def values_of(dtype, count, *, gaps):
    rng, dtype = np.random.default_rng(count), np.dtype(dtype)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, count, dtype, endpoint=True)
    values = rng.integers(-3 if dtype.kind == "b" else -900, 3, count).astype(dtype)
    if gaps and dtype.kind != "b":
        values[rng.random(count) < 0.3] = "NaT" if dtype.kind in "mM" else np.nan
    return values


def check(summary, values):
    kind, present = values.dtype.kind, values[values == values]
    assert summary.count == len(values)
    assert (summary.nan or 0) == len(values) - len(present)
    assert summary.total == (sum(values.tolist()) if kind == "b" else 0)
    numbers = [] if kind in "bc" else (present.view("i8") if kind in "mM" else present).tolist()
    assert summary.range == ((min(numbers), max(numbers)) if numbers else None)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_stretches_add_up_to_the_whole_buffer(dtype, gaps):
    values = values_of(dtype, 500, gaps=gaps)
    stretches = np.split(values, [0, 1, 2, 3, 100, 100, 499])
    check(sum((measure(one, len(values)) for one in stretches), Measured()).finished(), values)


@pytest.mark.parametrize("lengths", [[], [0, 0], [0, 1, 1, 0, 0, 2, 300, 1, 0], [5, 100_000, 7]])
@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_buffers_end_to_end_are_measured_as_if_each_were_alone(dtype, gaps, lengths):
    joined = values_of(dtype, sum(lengths), gaps=gaps)
    buffers = np.split(joined, np.cumsum(lengths, dtype=int))[:-1]
    for found, values in zip(measure_each(joined, lengths), buffers, strict=True):
        check(found.finished(), values)
        assert found.finished() == measure(values, len(values)).finished()


@pytest.mark.parametrize(
    "values",
    [
        np.array([2**64 - 1, 2**63 + 1], "u8"),
        np.array([-(2**63), 2**53 + 1], "i8"),
        np.array([5, "NaT", -3], "m8[s]"),
        np.array([0, "NaT"], "m8[s]"),
        np.array(["NaT"], "M8[s]"),
    ],
)
def test_the_ends_of_integers_and_times_are_exact(values):
    integers = (values.view("i8") if values.dtype.kind in "mM" else values).tolist()
    assert measure(values, len(values)).ends == (min(integers), max(integers))


def test_uneven_stretches_give_the_histogram_of_all_the_values():
    values = np.sort(np.random.default_rng(0).normal(size=300_000))
    stretches = np.split(values, [1_000, 200_000])
    summary = sum((measure(one, len(values)) for one in stretches), Measured()).finished()
    found = histograms.decoded(summary)
    expected, _ = np.histogram(values, found.bins.edges())
    assert np.abs(found.counts - expected).max() < 0.01 * len(values)


def test_only_leaves_that_are_not_used_whole_and_once_are_read_again():
    rows = BLOCK + 10
    numbers = np.arange(rows, dtype="f4")
    leaves = {name: numbers + i for i, name in enumerate(["flat", "masked", "shared", "longer"])}
    leaves["listed"] = np.arange(2 * rows, dtype="f4")
    content = {name: ak.contents.NumpyArray(one) for name, one in leaves.items()}
    fields = {
        "flat": content["flat"],
        "masked": ak.contents.ByteMaskedArray(
            ak.index.Index8(numbers % 2 == 0), content["masked"], valid_when=True
        ),
        "shared": ak.contents.IndexedArray(ak.index.Index(np.arange(rows) // 2), content["shared"]),
        "longer": ak.contents.ListOffsetArray(
            ak.index.Index(np.arange(rows + 1) // 2), content["longer"]
        ),
        "listed": ak.contents.ListOffsetArray(
            ak.index.Index(np.arange(rows + 1) * 2), content["listed"]
        ),
    }
    layout = ak.contents.RecordArray(list(fields.values()), list(fields))
    tree, read = forms.split(layout), set()

    def fetch(requests):
        read.update(id(buffer) for request in requests for buffer, _ in request.sources)
        return from_memory(requests)

    trees = {
        name: one.child(0) if one.children else one
        for name, one in zip(fields, tree.children, strict=True)
    }
    buffers = [one.buffers[0] for one in trees.values()]
    statistics = PartStatistics(tree, fetch)
    for task in statistics.tasks():
        task()
    found = statistics.finished({id(one): measure(one, len(one)) for one in buffers})

    for name, leaf in trees.items():
        check(found[leaf], ak.to_numpy(ak.flatten(ak.Array(layout)[name], axis=None)))
    assert not {id(trees[name].buffers[0]) for name in ("flat", "listed")} & read


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("dtype", "bits"), [("f2", 0x7C01), ("f4", 0x7F800001)])
def test_signalling_nans_are_stored_without_a_warning(dtype, bits, store):
    values = np.random.default_rng(0).random(200_000).astype(dtype)
    values.view(f"u{values.itemsize}")[::2] = bits
    assert ak.to_zarr(values, store).read().to_numpy().tobytes() == values.tobytes()
