"""Arrow's arrays and pandas' frames, to and from layouts. Both libraries are optional."""
