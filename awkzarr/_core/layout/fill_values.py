"""Fill values: from what a user passes to one scalar for each column."""

import datetime
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import awkward as ak
import numpy as np
from awkward.forms import Form

from awkzarr._core.errors import column_name, printable
from awkzarr._core.layout import columns, forms, ndarrays
from awkzarr._core.layout.dtypes import cast
from awkzarr._core.layout.node import DType, Node, Path
from awkzarr._core.layout.parameters import string_width
from awkzarr._core.ranges import Array

Fill = np.generic | str | bytes
#: The columns that can be padded. Under a union, one path can have several forms.
Leaves = dict[Path, list[Form]]


def resolve_fill_values(data: object, array: ak.Array, fill_value: object) -> dict[Path, Fill]:
    """Return the fill value of each column that has one. `array` is `data` after conversion."""
    own = dict(_masked_array_fills(data, ()))
    if fill_value is None and not own:
        return {}
    leaves: Leaves = {}
    for path, form in _leaves(array.layout.form, ()):
        leaves.setdefault(path, []).append(form)
    chosen = {path: value for path, value in own.items() if path in leaves}
    chosen.update(_assigned(fill_value, (), leaves, forms.from_form(array.layout.form)))
    # Each member of a union must be able to hold the value.
    fitted = {p: [fit(chosen[p], form, p) for form in leaves[p]] for p in leaves if p in chosen}
    return {path: values[0] for path, values in fitted.items()}


def numpy_default(dtype: DType) -> Array:
    """Return what `filled()` puts in a masked array that was given no fill value."""
    default = np.zeros((), dtype)
    for name in dtype.names or ():
        default[name] = numpy_default(default[name].dtype)
    if dtype.names is None and dtype.itemsize:
        with np.errstate(all="ignore"):
            default[...] = np.array(np.ma.default_fill_value(dtype)).astype(dtype)
    return default


def _masked_array_fills(data: object, path: Path) -> Iterator[tuple[Path, object]]:
    """Yield the fill values that a masked array brings, also from inside a dict of columns."""
    if isinstance(data, dict):
        for name, column in data.items():
            yield from _masked_array_fills(column, (*path, name))
    elif (
        isinstance(data, np.ma.MaskedArray) and data.dtype.kind != "O" and data is not np.ma.masked
    ):
        with np.errstate(all="ignore"):
            fill = np.asarray(data.fill_value).astype(data.dtype)
        yield from _fields(fill, path)


def _fields(fill: Array, path: Path) -> Iterator[tuple[Path, object]]:
    for name in fill.dtype.names or ():
        yield from _fields(fill[name], (*path, name))
    if fill.dtype.names is None and fill.dtype.kind != "O" and fill.size:
        yield path, fill


def _is_string(form: Form) -> bool:
    return bool(form.is_list) and form.parameter("__array__") in ("string", "bytestring")


def _leaves(form: Form, path: Path) -> Iterator[tuple[Path, Form]]:
    if form.is_numpy or form.is_unknown or _is_string(form):
        yield path, form
    elif form.is_record:
        shaped = form.parameter("__record__") == ndarrays.NAME
        for name, content in zip(form.fields, form.contents, strict=True):
            if not (shaped and name == "shape"):
                yield from _leaves(content, (*path, name))
    else:
        for content in form.contents if form.is_union else [form.content]:
            yield from _leaves(content, path)


def _assigned(value: Any, path: Path, leaves: Leaves, top: Node) -> Iterator[tuple[Path, object]]:
    """Yield each column under `path` with its fill value. If a column repeats, the last wins."""
    below = [leaf for leaf in leaves if leaf[: len(path)] == path]
    names = list(dict.fromkeys(leaf[len(path)] for leaf in below if leaf != path))
    if isinstance(value, np.void | np.ndarray) and value.dtype.names is not None:
        value = {
            (name,): value[name] for name in value.dtype.names if _has_leaves(value.dtype[name])
        }
    elif isinstance(value, tuple):
        if len(value) != len(names):
            raise ValueError(
                f"the fill value for {column_name(path)} has {len(value)} items, "
                f"but there are {len(names)} fields"
            )
        value = {(name,): item for name, item in zip(names, value, strict=True)}

    if isinstance(value, Mapping):
        pairs = [(one, item) for key, item in value.items() for one in _columns(key, path, top)]
        for column, item in sorted(pairs, key=lambda pair: len(pair[0])):
            yield from _assigned(item, column, {leaf: leaves[leaf] for leaf in below}, top)
    elif value is not None:
        yield from ((leaf, value) for leaf in below)


def _has_leaves(dtype: DType) -> bool:
    names = dtype.base.names
    return names is None or any(_has_leaves(dtype.base[name]) for name in names)


def _columns(key: object, path: Path, top: Node) -> list[Path]:
    """Return the columns below `path` that a key of a mapping names."""
    if not isinstance(key, str | tuple):
        raise TypeError(f"a key of fill_value must name a column, not be {type(key).__name__}")
    where = f"fill_value for {column_name(path)}" if path else "fill_value"
    return [(*path, *found) for found in columns.resolve(columns.at(top, path), [key], where)]


def fit(value: Any, leaf: Form, path: Path) -> Fill:
    """Return a value as a scalar of a leaf's dtype, or raise `ValueError`."""
    try:
        value = _single(value)
        if _is_string(leaf):
            return _fit_string(value, leaf)
        if leaf.is_unknown:
            return _fit_unknown(value)
        return _fit_number(value, ak.types.primitive_to_dtype(leaf.primitive))
    except ValueError as error:
        raise ValueError(
            f"the fill value for {column_name(path)} cannot be used: {error}. "
            "fill_value can be a mapping that gives each column its own."
        ) from None


def _single(value: Any) -> Any:
    """Return the one value that fills a subarray. Anything but a list or an array is unchanged."""
    if not isinstance(value, list | np.ndarray):
        return value
    if np.ma.is_masked(value):
        raise ValueError("it is masked")
    flat = np.asarray(value).reshape(-1)
    if not flat.size or not ((flat == flat[0]) | (flat != flat) & (flat[0] != flat[0])).all():
        raise ValueError("a column has one fill value, not several")
    return flat[0]


def _for_message(value: object) -> str:
    return printable(f"{value.item() if isinstance(value, np.flexible) else value!r}"[:80])


def _fit_string(value: Any, leaf: Form) -> str | bytes:
    text = leaf.parameter("__array__") == "string"
    if isinstance(value, np.void) and value.dtype.names is None:
        value = value.tobytes()
    if not text and isinstance(value, str) and value.isascii():
        value = value.encode()
    if not isinstance(value, str if text else bytes):
        raise ValueError(f"{_for_message(value)} is not {'a string' if text else 'bytes'}")
    fill: str | bytes = "".join(value) if isinstance(value, str) else bytes(memoryview(value))
    width = string_width(leaf.parameters)
    if width is not None and len(fill) > width:
        raise ValueError(f"{_for_message(fill)} is longer than the column's width, {width}")
    if leaf.is_regular and not text and len(fill) != leaf.size:
        raise ValueError(f"{_for_message(fill)} is not {leaf.size} bytes long")
    return fill


def _fit_unknown(value: Any) -> Fill:
    """Check a fill value for a column with no values yet, whose dtype a later append will set."""
    if isinstance(value, str | bytes):
        return value.item() if isinstance(value, np.generic) else value
    scalar: Any = np.array(value)
    if scalar.ndim or scalar.dtype.kind not in "biufcmM":
        raise ValueError(f"{_for_message(value)} is not a number, a time or a string")
    return scalar[()]  # type: ignore[no-any-return]


def _fit_number(value: Any, dtype: DType) -> np.generic:
    if dtype.kind in "mM" and not isinstance(value, np.datetime64 | np.timedelta64):
        with suppress(TypeError, ValueError, OverflowError):
            if isinstance(value, int | np.integer) and not isinstance(value, bool):
                value = np.array(int(value), np.int64).view(dtype)
            elif isinstance(value, str) and value.lower() == "nat":
                # Give NaT the column's unit, as NumPy is retiring NaT without a unit.
                value = np.array(value, dtype)
            elif isinstance(value, str | datetime.date | datetime.timedelta):
                value = dtype.type(value)
    source = np.array(value)
    huge = isinstance(value, int) and source.dtype.kind == "O"
    if source.ndim or not (huge or source.dtype.kind in "biufcmM"):
        raise ValueError(f"{_for_message(value)} does not fit {dtype}")
    fitted = cast(source.reshape(1), dtype, rounding=source.dtype.kind in "fc")
    return fitted[0]  # type: ignore[no-any-return]
