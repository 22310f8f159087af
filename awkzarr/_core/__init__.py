"""Layouts, their storage and their changes. Nothing here imports the rest of awkzarr."""
