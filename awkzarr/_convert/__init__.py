"""Read and write files in other formats, a batch of rows at a time."""
