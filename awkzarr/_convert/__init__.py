"""Copying rows between Zarr and other formats, a batch at a time.

This is what `awkzarr.convert` and the command `awkzarr convert` run; start at `conversion.py`.
Messages name options through `flags.flag`. This file has only the errors that all modules raise.
"""


class FileError(ValueError):
    """A file cannot be read as its format, or a format cannot hold the data."""


class ReadError(FileError):
    """Reading some values of an input failed. The input's other columns may still be readable."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        #: The cause alone, without the names of the file and the column.
        self.reason = reason


class UsageError(ValueError):
    """The request is wrong whatever the files hold, such as `--append` with a Parquet output."""
