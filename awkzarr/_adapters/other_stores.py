"""Ragged data that other tools have put in Zarr stores. It is only ever read."""

from typing import Any, Protocol

import awkward as ak

from awkzarr._adapters import anndata, hyperspy, vlen
from awkzarr._adapters.search import foreign_paths
from awkzarr._adapters.zarr_metadata import load_metadata
from awkzarr._core.ranges import Ranges
from awkzarr._core.storage.store import Store

__all__ = ["Foreign", "foreign_paths", "open_foreign"]


class Foreign(Protocol):
    """The rows of one array that another tool stored. It can be pickled."""

    form: ak.forms.Form
    length: int
    attrs: dict[str, Any]
    #: Roughly how much memory all rows take.
    nbytes: int

    def read(self, rows: Ranges) -> ak.contents.Content:
        """Rows, given in order and without repeats, with exactly the form `form`."""


def open_foreign(store: Store, *, parent: tuple[Store, str] | None = None) -> Foreign | None:
    """Open the array or group at a store's root, or return None if it is of no known kind.

    `parent` is the folder above and the array's name in it, where HyperSpy keeps the shapes.
    """
    [found] = load_metadata(store, [""])
    if found is None:
        return None
    if anndata.is_awkward(found):
        return anndata.AwkwardGroup(store, found)
    if not vlen.is_object_array(found):
        return None
    cells = vlen.CellGrid(store, found)
    shapes = hyperspy.find_shapes(*parent) if parent else None
    return vlen.VlenArray(cells) if shapes is None else hyperspy.RaggedSignal(cells, shapes)
