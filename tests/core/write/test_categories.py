"""Categories are equal only in type and bits, and equal ones are shared."""

import awkward as ak
import hypothesis_awkward.strategies as st_ak
import numpy as np
import pytest
from hypothesis import given

import awkzarr
from tests.support.exact import bits, scratch
from tests.support.samples import categorical
from tests.support.stores import Counting, part_folders
from tests.support.ways import by_appends

WORDS = ak.Array([f"word {n}" for n in range(3000)])


def append(store, *batches):
    return by_appends(store, batches)


def _particle(name, q):
    return ak.zip({"q": [q]}, with_name=name)


@pytest.mark.parametrize("second", [[0, 1], [1, 0]])
def test_records_with_equal_fields_and_other_names_stay_apart(second, store):
    both = ak.concatenate([_particle("Mu", 1), _particle("El", 1)])
    ds = append(store, categorical([0, 1], both), categorical([0, 1], both[second]))
    names = ["Mu", "El", *(["Mu", "El"][i] for i in second)]
    assert [row.layout.parameter("__record__") for row in ds.read()] == names
    assert len(ds.read().layout.content) == 2


@pytest.mark.parametrize("second", [[0, 1], [1, 0]])
def test_a_duration_does_not_become_the_equal_integer(second, store):
    both = ak.concatenate([np.array([5], "m8[ns]"), [5]])
    batches = categorical([0, 1], both), categorical([0, 1], both[second])
    assert bits(append(store, *batches).read()) == bits(batches[0]) + bits(batches[1])


def test_integer_categories_join_floats(store):
    ds = append(store, categorical([0, 1], [1, 2]), categorical([0, 1], [0.5, 2.0]))
    assert repr(ds.read().to_list()) == "[1.0, 2.0, 0.5, 2.0]"
    assert ds.read().layout.content.to_list() == [1, 2, 0.5]


def test_a_categorical_union_takes_the_categories_of_one_of_its_members(store):
    ds = append(store, categorical([1, 0], [1, "a"]), categorical([0, 1], ["b", "a"]))
    assert ds.read().to_list() == ["a", 1, "b", "a"]
    assert ds.read().layout.content.to_list() == [1, "a", "b"]


def _can_be_categories(array):
    return len(array) and not (array.layout.is_option or array.layout.is_indexed)


@given(st_ak.constructors.arrays(max_size=20).filter(_can_be_categories))
def test_any_categories_merge_exactly_where_their_bits_are_equal(values):
    codes = list(range(len(values)))
    # Unlike a slice, this keeps the form.
    with scratch() as store:
        backwards = ak.to_zarr(values, store).read(rows=codes[::-1])
    with scratch() as store:
        found = append(store, categorical(codes, values), categorical(codes, backwards)).read()
    assert bits(found) == bits(values) + bits(values)[::-1]
    merged = list(map(repr, bits(found.layout.content)))
    # Categories that are the same in every part are left as they were written.
    if bits(values) != bits(backwards) and not any(n in str(values.type) for n in ("128", "256")):
        assert merged == list(dict.fromkeys(map(repr, bits(values))))


@pytest.mark.parametrize("values", [[1, 2, 3], ["1", "2", "3"]])
@pytest.mark.parametrize("batches", [1, 2])
def test_columns_that_share_their_categories_have_their_own_statistics(store, values, batches):
    rows = ak.Array({"a": categorical([0, 0], values), "b": categorical([2, 2], values)})
    with awkzarr.Writer(store) as writer:
        for _ in range(batches):
            writer.write(rows)
    ds = awkzarr.open(store)
    for name, value in {"a": values[0], "b": values[2]}.items():
        assert len(ds.select(where=f"{name} == {value!r}")) == 2 * batches


def test_equal_categories_are_read_once(store):
    append(store, *(categorical([n, n + 1], WORDS) for n in range(4)))
    counting = Counting(store)
    assert awkzarr.open(counting)[[0, 7]].to_list() == ["word 0", "word 4"]
    assert len({key.split("/")[1] for key, _ in counting.chunk_reads if "-data/" in key}) == 1


def test_batches_share_their_categories(store):
    first, second, *_ = ak.to_zarr(categorical(range(500), WORDS), store).batches(100)
    assert second[0] == "word 100"
    assert np.shares_memory(first.layout.content.content.data, second.layout.content.content.data)


def test_a_writer_keeps_one_copy_of_the_categories_of_slices(store):
    array = categorical(range(3000), WORDS)
    with awkzarr.Writer(store, part_bytes=300_000) as writer:
        for at in range(0, 3000, 100):
            writer.write(array[at : at + 100])
    assert len(part_folders(store)) == 1
    assert writer.dataset.read().to_list() == WORDS.to_list()


def test_a_writer_sees_categories_that_were_changed_in_place(store):
    categories = np.arange(1000.0)
    array = categorical([501], categories)
    with awkzarr.Writer(store) as writer:
        writer.write(array)
        categories[501] = -1
        writer.write(array)
    assert writer.dataset.read().to_list() == [501, -1]
