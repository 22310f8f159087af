"""One read plan, under columns, rows, filters, virtual arrays and batches."""
