"""Conversions to and from NumPy, other ragged Zarr stores and other file formats."""
