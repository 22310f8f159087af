"""Strategies for NumPy's arrays, and a comparison that misses nothing."""

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

QUICK = settings(
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

SHAPES = hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)


def cells(items):
    return np.fromiter(items, object, len(items))


def scalar_dtypes():
    return hnp.scalar_dtypes() | hnp.byte_string_dtypes() | hnp.unicode_string_dtypes()


def dtypes():
    def structs(fields):
        plain = hnp.array_dtypes(fields, max_size=3, allow_subarrays=True)
        return plain | plain.map(aligned)

    return st.recursive(scalar_dtypes(), structs, max_leaves=4)


def aligned(dtype):
    return np.dtype([(name, dtype[name]) for name in dtype.names], align=True)


def ndarrays(dtype=None, shape=SHAPES):
    plain = hnp.arrays(dtypes() if dtype is None else dtype, shape)
    return plain | plain.map(lambda array: array.copy(order="F"))


@st.composite
def masked_arrays(draw):
    data = draw(hnp.arrays(dtypes(), hnp.array_shapes(max_dims=2, min_side=0, max_side=3)))
    return np.ma.MaskedArray(data, draw(hnp.arrays(np.ma.make_mask_descr(data.dtype), data.shape)))


@st.composite
def ragged_arrays(draw):
    """An object array of any shape, with at least one ndarray in it."""
    dtype = draw(dtypes())
    inner = draw(hnp.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=2))
    shape = draw(st.sampled_from([SHAPES, st.integers(0, 3).map(lambda n: (n, *inner))]))
    grid = draw(hnp.array_shapes(max_dims=2, max_side=3))
    size = int(np.prod(grid)) - 1
    others = st.lists(st.none() | ndarrays(dtype, shape), min_size=size, max_size=size)
    items = draw(st.permutations([draw(ndarrays(dtype, shape)), *draw(others)]))
    return cells(items).reshape(grid)


def assert_same(actual, expected):
    """Equal in class, dtype, shape, mask, fill value and every bit that is not padding."""
    assert type(actual) is type(expected)
    if not isinstance(expected, np.ndarray):
        assert actual == expected
        return
    assert actual.dtype == expected.dtype
    assert actual.dtype.isalignedstruct == expected.dtype.isalignedstruct
    assert actual.shape == expected.shape
    if np.ma.isMaskedArray(expected):
        assert np.ma.getmaskarray(actual).tobytes() == np.ma.getmaskarray(expected).tobytes()
        assert_same(np.asarray(actual.fill_value), np.asarray(expected.fill_value))
        assert_same(actual.filled(), expected.filled())
    elif expected.dtype.names is not None:
        for name in expected.dtype.names:
            assert_same(actual[name], expected[name])
    elif expected.dtype == object:
        for one, other in zip(actual.flat, expected.flat, strict=True):
            assert_same(one, other)
    else:
        assert actual.tobytes() == expected.tobytes()
