"""A dataset as a grid of ndarrays, which can be indexed and assigned to."""
