"""Parts as Zarr arrays: how buffers become checked chunks, and chunks become buffers."""
