"""Layout nodes, one file per family. Nothing here does I/O.

A `Node` is one node of a form. A `Tree` adds the buffers, in memory or in a store. The one
operation, `plan.assemble`, makes a tree of a given form from rows of other trees. Packing,
selecting rows or columns, joining batches and promoting types are all that.
"""
