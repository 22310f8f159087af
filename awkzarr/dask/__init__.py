"""Read and write datasets in partitions, with Dask or dask-awkward."""

from awkzarr._core.secrets import guard as _guard
from awkzarr.dask._reading import from_zarr, to_delayed
from awkzarr.dask._writing import to_zarr

__all__ = ["from_zarr", "to_delayed", "to_zarr"]
_guard(globals())
