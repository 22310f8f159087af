import awkward as ak
import numpy as np
import pytest

from awkzarr._core.awkward_internals import placeholder_buffer, virtual_buffer


def test_a_virtual_buffer_is_made_once_and_only_when_used():
    calls = []

    def make():
        calls.append("made")
        return np.arange(3)

    buffer = virtual_buffer((ak.typetracer.unknown_length,), np.dtype("i8"), make, lambda: (3,))
    array = ak.Array(ak.contents.NumpyArray(buffer))
    assert (len(array), calls) == (3, [])
    assert (array.to_list(), ak.sum(array), calls) == ([0, 1, 2], 3, ["made"])


def test_a_placeholder_has_a_type_and_no_values():
    form = ak.forms.NumpyForm("float32", form_key="x")
    array = ak.from_buffers(form, 3, {"x-data": placeholder_buffer(np.dtype("f4"), "x-data")})
    assert str(array.type) == "3 * float32"
    with pytest.raises((TypeError, RuntimeError)):
        array.to_list()
