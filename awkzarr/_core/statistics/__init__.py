"""Computing the statistics of a part, and adding up the parts' statistics for a dataset.

`layout/node_statistics.py` defines what is stored.
"""
