"""An oracle for "exactly the same", which uses nothing of awkzarr."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import awkward as ak
import numpy as np


@contextmanager
def scratch():
    """A fresh store path, for property tests, which cannot use fixtures."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / "data.zarr"


def _bits(data):
    if data.dtype.char in "gG":
        # Long doubles have padding bytes, which NumPy does not always copy.
        return repr(data.tolist())
    return data.dtype.str, data.shape, data.tobytes()


def _item(layout, i):
    if layout.is_numpy:
        return _bits(np.asarray(layout.data)[i : i + 1])
    if layout.is_regular:
        return [_item(layout.content, i * layout.size + j) for j in range(layout.size)]
    if layout.is_list:
        return [_item(layout.content, j) for j in range(layout.starts[i], layout.stops[i])]
    if layout.is_record:
        return [
            (name, _item(one, i)) for name, one in zip(layout.fields, layout.contents, strict=True)
        ]
    if layout.is_union:
        return int(layout.tags[i]), _item(layout.contents[layout.tags[i]], int(layout.index[i]))
    if layout.is_indexed:
        return None if layout.index[i] < 0 else _item(layout.content, int(layout.index[i]))
    return _item(layout.content, i) if layout.mask_as_bool(True)[i] else None


def bits(array):
    """Each row's values as bytes, in nested lists."""
    layout = ak.to_layout(ak.materialize(array))
    return [_item(layout, i) for i in range(layout.length)]


def form(array):
    """Unlike Form's own ==, this tells parameters and field order apart."""
    return repr(_sorted_parameters(ak.to_layout(array).form.to_dict()))


def _sorted_parameters(data):
    if isinstance(data, list):
        return [_sorted_parameters(item) for item in data]
    if isinstance(data, dict):
        return {key: _sorted_parameters(data[key]) for key in sorted(data) if key != "form_key"}
    return data


def assert_exact(found, expected):
    assert form(found) == form(expected)
    assert bits(found) == bits(expected)


def assert_same_buffers(found, expected):
    """As `assert_exact`, and fast enough for real files."""
    assert form(found) == form(expected)
    a, b = (ak.to_buffers(ak.to_packed(one))[2] for one in (found, expected))
    assert {k: _bits(v) for k, v in a.items()} == {k: _bits(v) for k, v in b.items()}


def plain(value):
    """Python values in which NaN equals NaN."""
    if not isinstance(value, dict | list | tuple):
        value = ak.to_list(value)
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(plain, value))
    return "NaN" if value != value else value
