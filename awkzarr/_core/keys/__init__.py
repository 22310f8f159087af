"""Keys in memory: hashing, matching and sorting them on their buffers. Nothing here does I/O.

`values` has the keys of some rows, `matching` finds equal ones, and `sorting` puts them in order.
`filter/keys.py` takes them from a tree, and converts them to the types of other columns.
"""
