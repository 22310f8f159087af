"""The real anndata, writing either Zarr format."""

from contextlib import nullcontext

import anndata
import zarr


def write_element(path, key, element, zarr_format, **options):
    # Older versions need the format as a setting too, and newer ones have no such setting.
    has_setting = hasattr(anndata.settings, "zarr_write_format")
    with anndata.settings.override(zarr_write_format=zarr_format) if has_setting else nullcontext():
        group = zarr.open_group(path, zarr_format=zarr_format)
        anndata.io.write_elem(group, key, element, dataset_kwargs=options)
