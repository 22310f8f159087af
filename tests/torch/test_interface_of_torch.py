from pathlib import Path

import pytest

from tests.support import pinning

pytest.importorskip("torch")
pytest.importorskip("coffea")

import awkzarr.coffea
import awkzarr.torch

pytestmark = pytest.mark.heavy


def test_the_interface_is_the_pinned_one():
    lines = [
        *pinning.of_module(awkzarr.torch),
        *pinning.of_function("awkzarr.torch.Rows", awkzarr.torch.Rows),
        *pinning.of_function("awkzarr.torch.Batches", awkzarr.torch.Batches),
        *pinning.of_module(awkzarr.coffea),
    ]
    pinning.assert_pinned(lines, Path(__file__).with_name("interface.txt"))
