"""Datasets for PyTorch's DataLoader. Importing this needs the extra `torch`."""

from awkzarr._core.errors import require as _require

_require("torch", "torch", "awkzarr.torch")

from awkzarr.torch._collating import collate  # noqa: E402
from awkzarr.torch._datasets import Batches, Rows  # noqa: E402

__all__ = ["Batches", "Rows", "collate"]
