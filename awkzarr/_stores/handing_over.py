"""A place in the terms of zarr-python, for a library that reads it by itself."""

from contextlib import AbstractContextManager, closing, nullcontext

import zarr.storage

from awkzarr._stores.location import locate
from awkzarr._stores.zipped import Zip


def for_zarr(place: str) -> AbstractContextManager[str | zarr.storage.ZipStore]:
    """zarr-python takes a path or a URL, but would take a zip file for a folder."""
    root = locate(place).root
    if isinstance(root, Zip):
        return closing(zarr.storage.ZipStore(root.path, mode="r"))
    return nullcontext(place)
