"""All statistics: what they are (`summary`), how a part's are computed (`computing`, `blocks` and
`strings`), and how the parts' add up to a dataset's (`totals`). Nothing else makes a `Summary`.
"""
