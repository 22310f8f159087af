"""The data of other libraries and tools, to and from layouts with logical types."""
