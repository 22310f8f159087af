"""The JSON documents of Zarr 2 and Zarr 3 nodes.

They are read here because zarr-python 3 raises on any group that holds a `vlen-array`.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from awkzarr._errors import CorruptDataError, printable, quoted
from awkzarr._stores.store import Store

Json = dict[str, Any]

_DOCUMENTS = ("zarr.json", ".zarray", ".zgroup", ".zattrs")
_LARGEST = 2**26
_DTYPE = re.compile(r"[<>|=]?[biufcmMSUV][0-9]{1,9}(\[[0-9]*[A-Za-z]+\])?")


class Node(NamedTuple):
    version: int
    is_array: bool
    metadata: Json
    attrs: Json


def damaged(store: Store, key: str, problem: str) -> CorruptDataError:
    return CorruptDataError(
        f"{store.name}: {quoted(key)} is damaged: {printable(problem)}. Restore it from a copy."
    )


@contextmanager
def interpreting(store: Store, key: str) -> Iterator[None]:
    """Blame an object for whatever goes wrong in making sense of it."""
    try:
        yield
    except KeyError as error:
        raise damaged(store, key, f"it lacks {error!s:.200}") from error
    except (
        ArithmeticError,
        AssertionError,
        AttributeError,
        IndexError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise damaged(store, key, f"{error!s:.200}") from error


def parse(store: Store, key: str, data: bytes | None) -> Json | None:
    if data is None:
        return None
    with interpreting(store, key):
        document = json.loads(data)
        if not isinstance(document, dict):
            raise ValueError("it is not a JSON object")
    return document


def load_nodes(store: Store, paths: Sequence[str], *, strict: bool = True) -> list[Node | None]:
    """The node at each path, if any. Unless `strict`, a damaged one counts as none."""
    keys = [f"{path}/{name}" if path else name for path in paths for name in _DOCUMENTS]
    try:
        found = store.get_many(keys, _LARGEST)
    except PermissionError:
        found = [store.probe(key, _LARGEST) for key in keys]
    nodes = []
    for at in range(0, len(keys), len(_DOCUMENTS)):
        try:
            documents = [parse(store, keys[i], found[i]) for i in range(at, at + len(_DOCUMENTS))]
        except CorruptDataError:
            if strict:
                raise
            documents = [None] * len(_DOCUMENTS)
        nodes.append(_node(*documents))
    return nodes


def _node(
    v3: Json | None, array: Json | None, group: Json | None, attrs: Json | None
) -> Node | None:
    if v3 is not None:
        attrs = v3.get("attributes")
        is_array = v3.get("node_type") == "array"
        return Node(3, is_array, v3, attrs if isinstance(attrs, dict) else {})
    if array is not None:
        return Node(2, True, array, attrs or {})
    return None if group is None else Node(2, False, group, attrs or {})


def sizes(value: object, what: str, least: int = 0) -> tuple[int, ...]:
    if not (isinstance(value, list) and all(type(n) is int and least <= n < 2**62 for n in value)):
        raise ValueError(f"its {what} cannot be {value!r}")
    return tuple(value)


def plain_dtype(name: object) -> np.dtype[Any]:
    """A Zarr 2 dtype without fields or objects."""
    if not (isinstance(name, str) and _DTYPE.fullmatch(name) and np.dtype(name).itemsize):
        raise ValueError(f"its dtype cannot be {name!r}")
    return np.dtype(name)
