"""The error for a wrong command line."""


class UsageError(Exception):
    """The command line itself is wrong, so the exit status is 2."""
