"""All statistics: what they are (`summary`), how a part's are computed (`computing`, `blocks`,
`strings`, `histograms` and `shapes`), and how the parts' add up to a dataset's (`totals`). Nothing
else makes a `Summary`.
"""
