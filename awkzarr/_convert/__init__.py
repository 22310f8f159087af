"""Copying rows between Zarr and other formats, a batch at a time.

This is what `awkzarr convert` runs; start at `conversion.py`. Python has no public way to call it,
so the messages name the command's flags. This file has only the errors that all modules raise.
"""


class FileError(ValueError):
    """A file cannot be read as its format, or a format cannot hold the data."""


class ReadError(FileError):
    """Reading some values of an input failed. The input's other columns may still be readable."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        #: The cause alone, without the names of the file and the column.
        self.reason = reason


class UsageError(Exception):
    """The request is wrong whatever the files hold, such as `--append` with a Parquet output."""
