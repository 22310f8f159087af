"""Loads the JSON documents of other tools' Zarr arrays and groups, and reports damage in them.

zarr-python 3 is not used, because it raises on any group that holds a `vlen-array`.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from awkzarr._core.errors import CorruptDataError, Malformed, printable, quoted
from awkzarr._core.format.documents import load_json
from awkzarr._core.layout.node import DType
from awkzarr._core.storage.store import Store

Json = dict[str, Any]
#: A length in a document, with bounds that msgspec checks.
Size = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]

MAX_DOCUMENT_BYTES = 2**26
_DOCUMENTS = ("zarr.json", ".zarray", ".zgroup", ".zattrs")
_DTYPE = re.compile(r"[<>|=]?[biufcmMSUV][0-9]{1,9}(\[[0-9]*[A-Za-z]+\])?")


def damaged(store: Store, key: str, problem: str) -> CorruptDataError:
    """Return the error for a damaged object. Only a copy can mend another tool's store."""
    error = CorruptDataError(
        f"{store.name}: {quoted(key)} is damaged: {printable(problem)}. Restore it from a copy."
    )
    error.key, error.problem = key, printable(problem)
    return error


@contextmanager
def parsing(store: Store, key: str) -> Iterator[None]:
    """Report a `Malformed` or a failed validation as damage to the object `key`.

    Any other exception, such as a TypeError from a library, says nothing about the object, and
    passes through.
    """
    try:
        yield
    except (Malformed, msgspec.ValidationError) as error:
        raise damaged(store, key, f"{error!s:.200}") from error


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
    """Return the JSON object in the bytes of `key`, or None if there are no bytes."""
    if data is None:
        return None
    with parsing(store, key):
        return load_json(data)


def load_metadata(
    store: Store, paths: Sequence[str], *, strict: bool = True
) -> list[Metadata | None]:
    """Return the metadata of the array or group at each path, and None where there is neither.

    Damaged metadata raises if `strict`, and otherwise gives None.
    """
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
    """Return the dtype that a value in a document names, or raise `Malformed`."""
    # NumPy raises any of these three for a dtype that it does not know.
    with suppress(TypeError, ValueError, SyntaxError):
        dtype: DType = np.dtype(name)
        return dtype
    raise Malformed(f"its dtype cannot be {name!r}")


def plain_dtype(name: object) -> DType:
    """Return a dtype without fields or objects, from its Zarr 2 spelling such as "<f4"."""
    if not (isinstance(name, str) and _DTYPE.fullmatch(name) and any_dtype(name).itemsize):
        raise Malformed(f"its dtype cannot be {name!r}")
    return np.dtype(name)
