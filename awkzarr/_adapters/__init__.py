"""Adapters: the data of other libraries and tools, to and from layouts with logical types.

`inputs.py` chooses the adapter for data that is to be stored. No adapter knows of parts or the log.
"""
