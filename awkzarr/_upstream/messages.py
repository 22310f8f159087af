"""Facts that a library gives only in the text of an error, which any release may reword."""

import re

_ICECHUNK_ABSENT = (
    "node not found",
    "v2 key not found",
    "invalid zarr key format",
    "bad key prefix",
)


def obstore_not_implemented(error: Exception) -> bool:
    """Whether the server answered 501, for which obstore has no class."""
    return "status code: 501 " in str(error)


def obstore_write_in_progress(error: Exception) -> bool:
    """Whether obstore's AlreadyExistsError only means that S3 met another write to the key."""
    return "ConditionalRequestConflict" in str(error)


def obstore_retried(error: BaseException) -> bool:
    """Whether obstore sent the request more than once."""
    return re.search(r", after [1-9]\d* retries", str(error)) is not None


def obstore_range_ignored(error: Exception) -> bool:
    """Whether the server answered a request for a range with the whole object."""
    return "RangeNotSupported" in str(error) or "NotPartial" in str(error)


def icechunk_absent(error: Exception) -> bool:
    """Whether Icechunk does not or cannot hold a key. Its versions share no class for that."""
    first_line = str(error).strip(" x\n").partition("\n")[0]
    return isinstance(error, KeyError) or first_line.startswith(_ICECHUNK_ABSENT)


def gcsfs_forbidden(error: Exception) -> bool:
    """Whether Google answered 403, for which gcsfs raises a plain OSError."""
    return type(error) is OSError and str(error).startswith("Forbidden: ")


def xrootd_code(error: Exception) -> int | None:
    """The server's number for a failure. fsspec-xrootd raises a plain OSError for all of them."""
    found = re.search(r"Server responded with an error: \[(\d+)\]", str(error))
    return int(found[1]) if found else None
