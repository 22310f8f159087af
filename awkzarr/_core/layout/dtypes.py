"""The `awkzarr.*` parameters: what a NumPy dtype says and an awkward type does not.

Parameters outlive the data they describe: awkward carries them through arithmetic and field
selection. So one that is malformed, or no longer fits, is passed over and never changes a value.
"""

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Any, TypeGuard

import numpy as np

from awkzarr._core.errors import printable
from awkzarr._core.layout.node import DType
from awkzarr._core.ranges import Array

NDARRAY = "awkzarr.ndarray"
BYTEORDER = "awkzarr.byteorder"
WIDTH = "awkzarr.width"
STRINGDTYPE = "awkzarr.stringdtype"
STRUCT = "awkzarr.struct"
SCALAR = "awkzarr.scalar"

Parameters = Mapping[str, Any]

# NumPy's own limit on the size of an item.
_MAX_ITEMSIZE = 2**31 - 1


def _is_size(value: object, unit: int = 1) -> TypeGuard[int]:
    return type(value) is int and 0 <= value * unit <= _MAX_ITEMSIZE


def _mapping(value: object) -> Parameters:
    return value if isinstance(value, dict) else {}


def describe(dtype: DType) -> dict[str, Any]:
    """The parameters for the node that holds values of this dtype."""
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
    """A dtype in the byte order that the values had before they were stored."""
    order = parameters.get(BYTEORDER)
    return (
        dtype.newbyteorder(">" if order == "big" else "<") if order in ("big", "little") else dtype
    )


def width(parameters: Parameters) -> int | None:
    """How many characters or bytes a fixed-width string holds."""
    value = parameters.get(WIDTH)
    return value if _is_size(value, 4 if parameters.get("__array__") == "string" else 1) else None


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
    """The StringDType that some strings came from, if they came from one."""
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
    """The number of axes at each level of a subarray of subarrays."""
    return [len(dtype.shape), *_ranks(dtype.base)] if dtype.subdtype else []


def _fields(dtype: Any) -> dict[str, tuple[Any, ...]]:
    """Each field's dtype, offset and perhaps title. `dtype.fields` has titles as keys too."""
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
    """The inverse of `_ranks`: the shape (2, 3) with ranks [1, 1] gives `((base, 3), 2)`."""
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
    """The structured dtype for fields of these dtypes and shapes."""
    if sum(base.itemsize * math.prod(shape) for base, shape in fields.values()) > _MAX_ITEMSIZE:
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


# JOINED: Casts that fail where NumPy's would change a value.


# The `dtype.kind` codes between which a cast makes sense: numbers, text, bytes and so on.
_FAMILIES = ("biufc", "UT", "S", "M", "m", "V", "O")


def _related(a: DType, b: DType) -> bool:
    return a.names == b.names and any(a.kind in f and b.kind in f for f in _FAMILIES)


def common_dtype(dtypes: Collection[DType]) -> DType:
    """NumPy's promotion, but numbers never become text. A lone dtype keeps its byte order."""
    first, *others = dtypes
    if not others:
        return first
    if any(dtype.kind == "O" for dtype in dtypes):
        return np.dtype(object)
    names = printable(", ".join(sorted(map(str, dtypes))))
    problem = TypeError(f"the arrays have no dtype in common: {names}. Convert them to one.")
    if not all(_related(first, other) for other in others):
        raise problem
    try:
        return np.result_type(*dtypes)
    except TypeError:
        raise problem from None


def cast(values: Array, dtype: DType, *, rounding: bool) -> Array:
    """Convert, or raise ValueError. `rounding` lets a number become the nearest float."""
    if values.dtype == dtype or dtype.kind == "O" or not values.size:
        return values if values.dtype == dtype else _converted(values, dtype)
    if values.dtype.kind != "O" and not _related(values.dtype, dtype):
        raise ValueError(printable(f"{values.dtype} values do not fit {dtype}"))
    result = _converted(values, dtype)
    for name in values.dtype.names or ():
        cast(values[name], result[name].dtype, rounding=rounding)
    if values.dtype.names is None:
        with np.errstate(all="ignore"):
            kept = _unchanged(values, result, rounding)
        if not kept.all():
            raise ValueError(printable(f"{values[~kept][0]!s:.80} does not fit {dtype}"))
    return result


def _converted(values: Array, dtype: DType) -> Array:
    if not values.size:
        return np.empty(values.shape, dtype)
    source = values.real if values.dtype.kind == "c" and dtype.kind not in "cO" else values
    try:
        with np.errstate(all="ignore"):
            return source.astype(dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(printable(f"a value does not fit {dtype} ({error})")) from None


def _unchanged(values: Array, result: Array, rounding: bool) -> Array:
    """Which values a cast has left as they were."""
    old, new = values.dtype.kind, result.dtype.kind
    kept: Array
    if old == "O":
        if rounding and new in "fc":
            kept = np.isfinite(result) | (result.astype(object) == values) | (values != values)
        else:
            kept = (result.astype(object) == values) | (values != values) & (result != result)
    elif old not in "biufc":
        back = result.astype(values.dtype)
        kept = (back == values) | (back != back) & (values != values)
    elif rounding and new in "fc":
        kept = np.isfinite(result) == np.isfinite(values)
    else:
        before, after = values.real, result.real
        kept = (after.astype(before.dtype) == before) | (after != after) & (before != before)
        kept &= (after < 0) == (before < 0)
        # A float just past an integer type's range can come back unchanged, by saturation.
        for integers, floats in ((before, after), (after, before)):
            if integers.dtype.kind in "iu" and floats.dtype.kind == "f":
                kept &= np.isfinite(floats) & (
                    floats < np.float64(np.iinfo(integers.dtype).max + 1)
                )
    if old == "c" and new != "c":
        kept &= values.imag == 0
    return np.asarray(kept)
