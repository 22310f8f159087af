"""Places that hold bytes under keys: folders, zip files, buckets and Zarr stores."""
