"""Rows from NetCDF, and from CF's ragged arrays in Zarr, through xarray."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import awkward as ak

from awkzarr._convert.errors import FileError
from awkzarr._convert.formats import is_url
from awkzarr._convert.input_file import BATCH_BYTES, InputFile
from awkzarr._errors import printable, require
from awkzarr._foreign.search import member_attributes
from awkzarr._nodes import columns, forms
from awkzarr._stores.handing_over import for_zarr
from awkzarr._stores.store import Store
from awkzarr._xarray import ROWSIZE, SAMPLE_DIMENSION
from awkzarr._xarray.xarray_in import XarrayRows


def has_ragged_arrays(group: Store) -> bool:
    members = member_attributes(group)
    return ROWSIZE in members or any(SAMPLE_DIMENSION in attrs for attrs in members.values())


class XarrayInput(InputFile):
    """The group `group` of a NetCDF file or of a Zarr store, or else its root."""

    def __init__(self, location: str, group: str | None, *, is_zarr: bool) -> None:
        super().__init__(Path(location).expanduser())
        self._group, self._is_zarr = group, is_zarr
        self._location = location if is_url(location) else str(self.path)
        self.name = printable(location)
        with self._open() as rows:
            self.length, self.attrs = rows.length, rows.attrs
            # With no row at all, strings that NumPy holds as objects would have no type.
            self._form = rows.read(0, min(rows.length, 1)).layout.form

    def form(self) -> ak.forms.Form:
        return self._form

    def batches(self, wanted: ak.forms.Form | None = None) -> Iterator[ak.Array]:
        paths = [] if wanted is None else columns.all_paths([forms.from_form(wanted)])
        with self._open() as rows:
            yield from rows.batches(BATCH_BYTES, set(paths))

    @contextmanager
    def _open(self) -> Iterator[XarrayRows]:
        kind = "CF arrays in Zarr" if self._is_zarr else "NetCDF"
        xarray = require("xarray", "xarray", f"Reading {kind}")
        if not self._is_zarr:
            require("netCDF4", "netcdf", "Reading NetCDF")
        opening = for_zarr if self._is_zarr else nullcontext
        with self.reading(f"it as {kind}"), opening(self._location) as source:
            with warnings.catch_warnings():
                # It is advice on the speed of opening, for whoever wrote the store.
                warnings.filterwarnings("ignore", "Failed to open Zarr store with consolidated")
                dataset = xarray.open_dataset(
                    source,
                    engine="zarr" if self._is_zarr else "netcdf4",
                    group=self._group,
                    cache=False,
                    # A duration stays the number that it is stored as, with its units.
                    decode_timedelta=False,
                )
            with dataset:
                if not dataset.variables:
                    raise FileError(f"{self.name}: it has no variables. Name a group with --path.")
                yield XarrayRows(dataset)
