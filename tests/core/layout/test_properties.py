import awkward as ak
import hypothesis_awkward.strategies as st_ak
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import awkzarr
from tests.support.exact import assert_exact, bits, form, plain, scratch

arrays = st_ak.constructors.arrays()
layouts = st.fixed_dictionaries(
    {"chunk_bytes": st.sampled_from([None, 1, 16, 64]), "bundle": st.booleans()}
)


@given(arrays, st.booleans(), layouts, st.sampled_from(["auto", "fast", "small", None]))
def test_any_array_comes_back_exactly(array, pack, layout, compression):
    with scratch() as store:
        ak.to_zarr(array, store, pack=pack, compression=compression, **layout)
        assert_exact(ak.from_zarr(store), array)


def rows_of(length):
    bounds = st.none() | st.integers(-length - 2, length + 2)
    choices = [
        st.builds(slice, bounds, bounds, st.none() | st.integers(-3, 3).filter(bool)),
        st.lists(st.booleans(), min_size=length, max_size=length).map(lambda x: np.array(x, bool)),
    ]
    if length:
        choices.append(st.lists(st.integers(-length, length - 1), max_size=12))
    return st.one_of(choices)


@given(arrays, st.data(), layouts, st.integers(1, 3), st.booleans(), st.booleans())
def test_any_rows_of_any_parts_keep_the_form(array, data, layout, copies, pack, virtual):
    with scratch() as store:
        for _ in range(copies):
            ds = ak.to_zarr(array, store, mode="a", pack=pack, **layout)
        rows = data.draw(rows_of(len(ds)))
        found = ds.read(rows=rows, virtual=virtual)
        everything = bits(array) * copies
        assert form(found) == form(array)
        assert bits(found) == [everything[i] for i in np.arange(len(ds))[rows]]


@given(arrays, st.integers(1, 7), st.booleans())
def test_batches_give_each_row_once(array, size, shuffle):
    with scratch() as store:
        batches = list(
            ak.to_zarr(array, store, chunk_bytes=16).batches(size, shuffle=shuffle, seed=1)
        )
    assert all(form(batch) == form(array) for batch in batches)
    assert all(len(batch) == size for batch in batches[:-1])
    found, expected = [row for batch in batches for row in bits(batch)], bits(array)
    assert sorted(map(repr, found)) == sorted(map(repr, expected)) if shuffle else found == expected


@given(arrays, layouts, layouts)
def test_compacted_parts_are_whole_and_exact(array, before, after):
    with scratch() as store:
        for _ in range(2):
            ak.to_zarr(array, store, mode="a", **before)
        ds = awkzarr.compact(store, **after)
        assert ds.verify().parts == 1
        assert form(ds.read()) == form(array)
        assert bits(ds.read()) == bits(array) * 2


def _keeps_values(array):
    # NumPy cannot show these as Python values that compare equal once they are widened.
    return not any(name in str(array.type) for name in ("float128", "complex256"))


@given(
    st.lists(st_ak.constructors.arrays(max_size=20).filter(_keeps_values), min_size=2, max_size=3)
)
def test_an_append_keeps_every_value_or_is_refused(batches):
    def loosely(value):
        """Without the None of a field that a row lacks."""
        if isinstance(value, dict):
            return {key: loosely(item) for key, item in value.items() if item is not None}
        if isinstance(value, complex) and value != value:
            return "NaN"
        if isinstance(value, list | tuple):
            return [loosely(item) for item in value]
        # Python holds True equal to 1.0.
        return repr(value) if isinstance(value, bool) else value

    with scratch() as store:
        expected = []
        for batch in batches:
            try:
                ak.to_zarr(batch, store, mode="a", evolve=True, chunk_bytes=16)
                expected += plain(batch)
            except awkzarr.TypeMismatchError:
                pass
            assert loosely(plain(ak.from_zarr(store))) == loosely(expected)
        ds = awkzarr.compact(store)
        assert loosely(plain(ds.read(rows=slice(None, None, -1)))) == loosely(expected)[::-1]
