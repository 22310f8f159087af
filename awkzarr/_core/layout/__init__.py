"""Forms, and the trees of buffers that have those forms. Nothing here does I/O.

A `Node` is one node of a form, and each family of nodes has a file, such as `lists.py`. A `Tree`
adds the buffers, which lie in memory or in a store. The central operation is `assembly.assemble`,
which makes a tree of a given form from rows of other trees. Packing, selecting rows or columns,
joining batches and promoting types are all calls of it.
"""
