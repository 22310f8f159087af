"""Finding and loading the JSON documents of Zarr 2 and Zarr 3 arrays and groups.

They are read here because zarr-python 3 raises on any group that holds a `vlen-array`.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from awkzarr._core.errors import CorruptDataError, printable, quoted
from awkzarr._core.layout.node import DType
from awkzarr._core.storage.store import Store

# JOINED: Reporting damage in another tool's store, and telling it from a fault of ours or a
# library's.


class MalformedError(Exception):
    """Stored bytes are not what their format demands. `parsing` says which object held them."""


def damaged(store: Store, key: str, problem: str) -> CorruptDataError:
    """The error for one damaged object."""
    error = CorruptDataError(
        f"{store.name}: {quoted(key)} is damaged: {printable(problem)}. Restore it from a copy."
    )
    error.key, error.problem = key, printable(problem)
    return error


@contextmanager
def parsing(store: Store, key: str) -> Iterator[None]:
    """Report a failed check of an object's contents as damage to it.

    Any other exception, such as a TypeError from a library, says nothing about the object, and
    passes through.
    """
    try:
        yield
    except (MalformedError, msgspec.ValidationError) as error:
        raise damaged(store, key, f"{error!s:.200}") from error


Json = dict[str, Any]
#: A length in a document, for msgspec to check.
Size = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]

MAX_DOCUMENT_BYTES = 2**26
_DOCUMENTS = ("zarr.json", ".zarray", ".zgroup", ".zattrs")
_DTYPE = re.compile(r"[<>|=]?[biufcmMSUV][0-9]{1,9}(\[[0-9]*[A-Za-z]+\])?")


class Metadata(NamedTuple):
    """What the documents of one Zarr array or group say."""

    zarr_format: int
    is_array: bool
    #: The contents of `zarr.json`, `.zarray` or `.zgroup`.
    document: Json
    attrs: Json

    @property
    def document_name(self) -> str:
        return "zarr.json" if self.zarr_format == 3 else ".zarray" if self.is_array else ".zgroup"


def parse_document(store: Store, key: str, data: bytes | None) -> Json | None:
    """The JSON object in some bytes; None if there are none."""
    if data is None:
        return None
    try:
        # Not msgspec, because zarr-python writes attributes with bare NaNs.
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise damaged(store, key, f"{error!s:.200}") from error
    if not isinstance(document, dict):
        raise damaged(store, key, "it is not a JSON object")
    return document


def load_metadata(
    store: Store, paths: Sequence[str], *, strict: bool = True
) -> list[Metadata | None]:
    """The array or group at each path, if any. Unless `strict`, a damaged one counts as none."""
    keys = [f"{path}/{name}" if path else name for path in paths for name in _DOCUMENTS]
    try:
        found = store.get_many(keys, MAX_DOCUMENT_BYTES)
    except PermissionError:
        # A bucket that cannot be listed answers "forbidden" for a document that is absent.
        found = store.probe_many(keys, MAX_DOCUMENT_BYTES)
    loaded: list[Metadata | None] = []
    for first in range(0, len(keys), len(_DOCUMENTS)):
        numbers = range(first, first + len(_DOCUMENTS))
        try:
            loaded.append(_metadata(*(parse_document(store, keys[i], found[i]) for i in numbers)))
        except CorruptDataError:
            if strict:
                raise
            loaded.append(None)
    return loaded


def _metadata(
    v3: Json | None, array: Json | None, group: Json | None, attrs: Json | None
) -> Metadata | None:
    if v3 is not None:
        attrs = v3.get("attributes")
        is_array = v3.get("node_type") == "array"
        return Metadata(3, is_array, v3, attrs if isinstance(attrs, dict) else {})
    if array is not None:
        return Metadata(2, True, array, attrs or {})
    return None if group is None else Metadata(2, False, group, attrs or {})


def any_dtype(name: Any) -> DType:
    """The dtype that a value in a document names."""
    # These are NumPy's ways of saying that it knows no such dtype.
    with suppress(TypeError, ValueError, SyntaxError):
        dtype: DType = np.dtype(name)
        return dtype
    raise MalformedError(f"its dtype cannot be {name!r}")


def plain_dtype(name: object) -> DType:
    """A dtype as Zarr 2 spells it, such as "<f4", that has no fields or objects."""
    if not (isinstance(name, str) and _DTYPE.fullmatch(name) and any_dtype(name).itemsize):
        raise MalformedError(f"its dtype cannot be {name!r}")
    return np.dtype(name)
