"""The upkeep of a stored dataset: compact, vacuum, purge, verify and repair."""
