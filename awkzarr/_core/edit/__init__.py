"""Changes to the rows, cells and fields of a stored dataset."""
