"""The errors of a conversion."""


class FileError(ValueError):
    """A file cannot be read as its format, or a format cannot hold the data."""


class UsageError(Exception):
    """The request is wrong whatever the files hold, such as `--append` with a Parquet output."""
