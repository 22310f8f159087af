"""Stores, shards, codecs and commits: the only package that imports zarr."""
