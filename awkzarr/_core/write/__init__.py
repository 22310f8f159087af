"""One write path, under `to_zarr`, `Writer`, `write_part` and `commit`."""
