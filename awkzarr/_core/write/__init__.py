"""Writing: transactions, and the way of new rows into a dataset. Start at `rows.write_rows`."""
