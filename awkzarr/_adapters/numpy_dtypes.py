"""Keeps what Awkward's types lose of a NumPy dtype, such as byte order, in `awkzarr.*` parameters.

Parameters outlive the data that they describe, as awkward carries them through arithmetic and field
selection. So a parameter that is malformed, or no longer fits, is ignored and changes no value.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Any, TypeGuard

import numpy as np

from awkzarr._core.layout.logical.base import Parameters
from awkzarr._core.layout.node import DType
from awkzarr._core.layout.parameters import BYTEORDER, MAX_ITEMSIZE, STRINGDTYPE, STRUCT, WIDTH


def _is_size(value: object) -> TypeGuard[int]:
    return type(value) is int and 0 <= value <= MAX_ITEMSIZE


def _mapping(value: object) -> Parameters:
    return value if isinstance(value, dict) else {}


def describe(dtype: DType) -> dict[str, Any]:
    """Return the parameters for the node that holds values of this dtype."""
    if dtype.names is not None:
        struct = _describe_struct(dtype)
        return {STRUCT: struct} if struct else {}
    parameters: dict[str, Any] = {}
    if dtype.kind in "SU":
        parameters[WIDTH] = dtype.itemsize // (4 if dtype.kind == "U" else 1)
    if dtype.kind == "T":
        parameters[STRINGDTYPE] = _describe_stringdtype(dtype)
    if not dtype.isnative:
        parameters[BYTEORDER] = "big" if dtype.byteorder == ">" else "little"
    return parameters


def with_byteorder(dtype: DType, parameters: Parameters) -> DType:
    """Return `dtype` in the byte order that the values had before they were stored."""
    order = parameters.get(BYTEORDER)
    return (
        dtype.newbyteorder(">" if order == "big" else "<") if order in ("big", "little") else dtype
    )


def _describe_stringdtype(dtype: Any) -> dict[str, Any]:
    options: dict[str, Any] = {} if dtype.coerce else {"coerce": False}
    if hasattr(dtype, "na_object"):
        if isinstance(dtype.na_object, str):
            options["na_string"] = dtype.na_object
        else:
            is_nan = isinstance(dtype.na_object, float) and math.isnan(dtype.na_object)
            options["na"] = "nan" if is_nan else "none"
    return options


def stringdtype(parameters: Parameters) -> DType | None:
    """Return the StringDType that some strings came from, or None if they came from none."""
    options = parameters.get(STRINGDTYPE)
    if not isinstance(options, dict):
        return None
    arguments: dict[str, Any] = {"coerce": options.get("coerce") is not False}
    if options.get("na") in ("nan", "none"):
        arguments["na_object"] = np.nan if options["na"] == "nan" else None
    elif isinstance(options.get("na_string"), str):
        arguments["na_object"] = options["na_string"]
    return np.dtypes.StringDType(**arguments)


def _ranks(dtype: DType) -> list[int]:
    """Return the number of axes at each level of a subarray dtype that holds subarrays."""
    return [len(dtype.shape), *_ranks(dtype.base)] if dtype.subdtype else []


def _fields(dtype: Any) -> dict[str, tuple[Any, ...]]:
    """Return each field's dtype, offset and any title. `dtype.fields` has titles as keys too."""
    return {name: dtype.fields[name] for name in dtype.names}


def _describe_struct(dtype: DType) -> dict[str, Any]:
    fields = _fields(dtype)
    plain = np.dtype(
        {"names": list(fields), "formats": [field[0] for field in fields.values()]},
        align=dtype.isalignedstruct,
    )
    offsets = {name: field[1] for name, field in fields.items()}
    struct: dict[str, Any] = {"aligned": True} if dtype.isalignedstruct else {}
    if plain.itemsize != dtype.itemsize or any(
        field[1] != offsets[name] for name, field in _fields(plain).items()
    ):
        struct |= {"offsets": offsets, "itemsize": dtype.itemsize}
    if titles := {n: f[-1] for n, f in fields.items() if isinstance(f[-1], str)}:
        struct["titles"] = titles
    if nested := {n: _ranks(f[0]) for n, f in fields.items() if f[0].base.subdtype}:
        struct["subarrays"] = nested
    return struct


def _subarray(base: DType, shape: tuple[int, ...], ranks: object) -> DType:
    """Return a subarray dtype from its `_ranks`: (2, 3) with [1, 1] gives `((base, 3), 2)`."""
    if not (
        isinstance(ranks, list)
        and all(_is_size(rank) and rank for rank in ranks)
        and sum(ranks) == len(shape)
    ):
        ranks = [len(shape)] if shape else []
    for rank in reversed(ranks):
        base, shape = np.dtype((base, shape[-rank:])), shape[:-rank]
    return base


def struct(fields: Mapping[str, tuple[DType, tuple[int, ...]]], parameters: Parameters) -> DType:
    """Return the structured dtype for fields of these dtypes and shapes."""
    if sum(base.itemsize * math.prod(shape) for base, shape in fields.values()) > MAX_ITEMSIZE:
        raise ValueError("a record is over 2 GiB, too large for NumPy. Ask for single columns.")
    options = _mapping(parameters.get(STRUCT))
    nested, titles = _mapping(options.get("subarrays")), _mapping(options.get("titles"))
    formats = [_subarray(*field, nested.get(name)) for name, field in fields.items()]
    plain: Any = {"names": list(fields), "formats": formats}

    extras: dict[str, Any] = {}
    if titles:
        extras["titles"] = [t if isinstance(t := titles.get(n), str) else None for n in fields]
    offsets, itemsize = _mapping(options.get("offsets")), options.get("itemsize")
    if offsets.keys() == fields.keys() and all(map(_is_size, [itemsize, *offsets.values()])):
        starts = [offsets[name] for name in fields]
        spans = sorted((at, at + f.itemsize) for at, f in zip(starts, formats, strict=True))
        if all(a[1] <= b[0] for a, b in pairwise(s for s in spans if s[0] < s[1])):
            extras |= {"offsets": starts, "itemsize": itemsize}
    dtype: DType = np.dtype(plain)
    with suppress(TypeError, ValueError):
        dtype = np.dtype(plain | extras, align=options.get("aligned") is True)
    return dtype
