"""Reading: sources of rows, views of their columns and rows, indexing, filtering and batches."""
