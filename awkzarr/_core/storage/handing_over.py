"""A place in the terms of zarr-python, for a library that reads it by itself."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext

import zarr.storage

from awkzarr._core.secrets import hiding
from awkzarr._core.storage.location import locate
from awkzarr._core.storage.zipped import Zip


@contextmanager
def for_zarr(place: str) -> Iterator[str | zarr.storage.ZipStore]:
    """zarr-python takes a path or a URL, but would take a zip file for a folder."""
    root = locate(place).root
    if isinstance(root, Zip):
        with closing(zarr.storage.ZipStore(root.path, mode="r")) as store:
            yield store
    else:
        # These requests pass no store of awkzarr's, which would clean their errors.
        with hiding(place) if root.remote else nullcontext():
            yield place
