"""Private names of awkward."""

import re
from collections.abc import Callable
from typing import Any

import awkward as ak
import numpy as np
from awkward._nplikes.numpy import Numpy
from awkward._nplikes.virtual import VirtualNDArray
from numpy.typing import NDArray


def virtual_buffer(
    shape: tuple[Any, ...],
    dtype: np.dtype[Any],
    make: Callable[[], NDArray[Any]],
    make_shape: Callable[[], tuple[int, ...]],
) -> object:
    """A buffer that is made when it is first used. Its `shape` may have an unknown length.

    The only public way to get one is `ak.from_buffers`, which changes forms.
    """
    return VirtualNDArray(Numpy.instance(), shape, dtype, make, make_shape)


def placeholder_buffer(dtype: np.dtype[Any], name: str) -> object:
    """A buffer of unknown length that raises if it is used. Its "nplike" has no public name."""
    shape = (ak.typetracer.unknown_length,)
    return ak.typetracer.PlaceholderArray(Numpy.instance(), shape, dtype, name)


# JOINED: Facts that a library gives only in the text of an error, which any release may reword.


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


def obstore_deletion_denied(error: Exception) -> bool:
    """Whether S3 forbade a deletion, which it says in the body of an answer that succeeds."""
    return "(code: AccessDenied)" in str(error)


def obstore_retried(error: BaseException) -> bool:
    """Whether obstore sent the request more than once."""
    return re.search(r", after [1-9]\d* retries", str(error)) is not None


def obstore_interrupted(error: Exception) -> bool:
    """Whether the connection was reset, and obstore gave up at once as the request was a change."""
    return "kind: Interrupted" in str(error) and not obstore_retried(error)


def obstore_url(error: Exception) -> str | None:
    """The scheme and the host of the request that failed."""
    found = re.search(r"Error performing [A-Z]+ (https?://[^/?\s]+)", str(error))
    return found[1] if found else None


def obstore_range_ignored(error: Exception) -> bool:
    """Whether the server answered a request for a range with the whole object, or with less."""
    return re.search("RangeNotSupported|NotPartial|UnexpectedRange", str(error)) is not None


def icechunk_absent(error: Exception) -> bool:
    """Whether Icechunk does not or cannot hold a key. Its versions share no class for that."""
    first_line = str(error).strip(" x\n").partition("\n")[0]
    return isinstance(error, KeyError) or first_line.startswith(_ICECHUNK_ABSENT)


def gcsfs_forbidden(error: Exception) -> bool:
    """Whether Google answered 403, for which gcsfs raises a plain OSError."""
    return type(error) is OSError and str(error).startswith("Forbidden: ")


def xrootd_absent(error: Exception) -> bool:
    """Whether no file has a path. fsspec-xrootd raises a plain OSError for every failure."""
    # The protocol's kXR_NotFound, kXR_NotFile and kXR_isDirectory, and a path through a file.
    return re.search(r"\[(3011|3015|3016)\]|\[3005\].*; not a directory", str(error)) is not None


def xrootd_forbidden(error: Exception) -> bool:
    """Whether the server answered kXR_NotAuthorized."""
    return "[3010]" in str(error)


def awkward_needs_loaded_array(error: TypeError) -> bool:
    """Whether a virtual array was passed to a Numba function."""
    return "Only fully materialized arrays" in str(error)
