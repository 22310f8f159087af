"""From rows to an xarray Dataset, in which lists are CF's contiguous ragged arrays."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import awkward as ak
import numpy as np
from awkward.contents import Content

from awkzarr._adapters import pandas_frames
from awkzarr._adapters.cf_ragged import ROWSIZE, SAMPLE_DIMENSION
from awkzarr._adapters.numpy_out import NumpyConverter
from awkzarr._core.errors import column_name, require
from awkzarr._core.format import column_attrs
from awkzarr._core.layout.dtypes import cast
from awkzarr._core.layout.flat_column import Selection, select_lists, unwrap
from awkzarr._core.layout.logical import Quantity
from awkzarr._core.layout.logical.base import Parameters
from awkzarr._core.layout.logical.quantities import ATTRIBUTES, FLAG_ATTRIBUTES
from awkzarr._core.layout.node import Path
from awkzarr._core.ranges import Array

if TYPE_CHECKING:
    import xarray


class _Column(NamedTuple):
    path: Path
    #: The path of the lists that it is in; None if it has a value for each row.
    lists: Path | None
    values: Any
    quantity: Quantity | None


def to_dataset(array: ak.Array, lone_name: str, prefix: Path) -> "xarray.Dataset":
    """The inverse of `XarrayRows`. `prefix` is the path of the array in the stored rows."""
    xr, attrs = require("xarray", "xarray", "Dataset.to_xarray"), dict(array.attrs)
    layout = attrs.pop(column_attrs.VARIABLES, {})
    rows, described = layout.get("rows", "row"), layout.get("variables", {})
    # A description goes by its column's path, as a name can come to mean another column.
    by_path = {tuple(one["path"]): one for one in described.values() if "path" in one}
    coords = []
    counts: dict[Path, Array] = {}
    top = prefix or (() if array.fields else (lone_name,))
    found = _Columns(counts).below(array.layout, Selection.all_of(array.layout), top, None)
    columns = list(found)
    dimensions = {path: _sample_dimension(path, columns) for path in counts}
    variables: dict[str, tuple[list[str], Array, dict[str, Any]]] = {}
    for name, column in zip(_variable_names(columns), columns, strict=True):
        first = rows if column.lists is None else dimensions[column.lists]
        known, values = by_path.get(column.path, {}), column.values
        coords += [name] if known.get("coord") else []
        dims = known.get("dims", [])
        if first in dims and len(dims) == values.ndim:
            values = np.moveaxis(values, 0, dims.index(first)) if dims[1:] else values
        else:
            dims = [first, *(f"{name}_{axis}" for axis in range(1, values.ndim))]
        variables[name] = dims, values, _attributes(known.get("attrs", {}), column.quantity)
    for path, dimension in dimensions.items():
        name = layout.get("counts", {}).get(dimension)
        if name is None:
            is_free = len(counts) == 1 and ROWSIZE not in variables
            name = ROWSIZE if is_free else f"{dimension}_{ROWSIZE}"
        own = by_path.get((name,), {}).get("attrs", {}) | {SAMPLE_DIMENSION: dimension}
        # The lists tell the counts. A stored column of them is kept, for its dtype, if it agrees.
        agrees = name in variables and np.array_equal(variables[name][1], counts[path])
        variables[name] = [rows], variables[name][1] if agrees else counts[path], own
    for name, known in described.items():
        if "data" in known and name not in variables:
            variables[name] = known["dims"], known["data"], known["attrs"]
            coords += [name] if known["coord"] else []
    dataset: xarray.Dataset = xr.Dataset(variables, attrs=attrs).set_coords(coords)
    return dataset


def _attributes(stored: dict[str, Any], quantity: Quantity | None) -> dict[str, Any]:
    """The stored attributes are those of the first rows, and the type is that of all rows."""
    described = Quantity.of_attributes(stored)
    if described == quantity:
        return stored
    has_same_flags = (described or Quantity()).flags == (quantity or Quantity()).flags
    stale = ATTRIBUTES if has_same_flags else ATTRIBUTES + FLAG_ATTRIBUTES
    others = {key: value for key, value in stored.items() if key not in stale}
    return (quantity.attributes() if quantity else {}) | others


def _sample_dimension(path: Path, columns: list[_Column]) -> str:
    """A variable with its dimension's name would be an index, so plain lists get another name."""
    name = ".".join(path) or "obs"
    return f"{name}_obs" if any(column.path == path for column in columns) else name


def _variable_names(columns: list[_Column]) -> list[str]:
    """A field in lists goes by its name inside them, unless another has that name too."""
    short = [".".join(one.path[len(one.lists or ()) :] or one.path) for one in columns]
    uses = Counter(short)
    names = [s if uses[s] == 1 else ".".join(c.path) for s, c in zip(short, columns, strict=True)]
    for name, count in Counter(names).items():
        if count > 1:
            raise _refusal("two variables of one name", (name,))
    return names


def _refusal(what: str, path: Path) -> ValueError:
    return ValueError(
        f"xarray cannot hold {what}, as at {column_name(path)}. Select columns that leave it out."
    )


def _is_ragged(layout: Content) -> bool:
    is_text = layout.parameter("__array__") in ("string", "bytestring")
    return bool(layout.is_list and not (layout.is_regular or is_text))


class _Columns(NamedTuple):
    #: It gets the lengths of any lists on the way.
    counts: dict[Path, Array]

    def below(
        self, layout: Content, chosen: Selection, path: Path, lists: Path | None
    ) -> Iterator[_Column]:
        parameters, values = self._typed_values(layout, chosen, path)
        layout, chosen, _ = unwrap(layout, chosen)
        if values is None and layout.is_record:
            for name, content in zip(layout.fields, layout.contents, strict=True):
                yield from self.below(content, chosen, (*path, name), lists)
        elif _is_ragged(layout) and lists is None:
            found = select_lists(layout, chosen)
            self.counts[path], content = found.counts, found.content
            if (quantity := Quantity.of(parameters)) and not content.is_unknown:
                content = content.copy(parameters=quantity.parameters() | content.parameters)
            yield from self.below(content, Selection(found.items()), path, path)
        else:
            values = _values(layout, chosen, path) if values is None else values
            yield _Column(path, lists, values, Quantity.of(parameters))

    def _typed_values(
        self, layout: Content, chosen: Selection, path: Path
    ) -> tuple[Parameters, Any]:
        """The parameters of a column's values, and those values if they need pandas' types."""
        parameters: dict[str, Any] = {}
        wrappers = []
        while layout.parameter("__array__") is None:
            if layout.is_numpy and layout.data.ndim > 1:
                layout = layout.to_RegularArray()
            if not (layout.is_regular or layout.is_option or layout.is_indexed):
                break
            parameters = layout.parameters | parameters
            wrappers.append(layout)
            layout = layout.content
        if layout.is_unknown or layout.is_union or _is_ragged(layout):
            return layout.parameters | parameters, None
        layout = layout.copy(parameters=layout.parameters | parameters)
        inner = layout.content.parameters if layout.is_indexed else {}
        if not pandas_frames.needs_pandas(layout):
            return inner | layout.parameters, None
        shape = [chosen.length]
        for wrapper in wrappers:
            shape += [wrapper.size] if wrapper.is_regular else []
            chosen = (
                chosen.scaled(wrapper.size) if wrapper.is_regular else unwrap(wrapper, chosen)[1]
            )
        values = pandas_frames.values_at(
            layout, chosen.integers(np.arange(layout.length), -1), path
        )
        # pandas' arrays have one dimension.
        values = np.asarray(values, object).reshape(shape) if shape[1:] else values
        return inner | layout.parameters, values


def _values(layout: Content, chosen: Selection, path: Path) -> Array:
    inner = layout
    while inner.is_regular or inner.is_option or inner.is_indexed:
        inner = inner.content
    if inner.is_union or inner.is_record or _is_ragged(inner):
        what = "a union of types" if inner.is_union else "lists or records inside lists"
        raise _refusal(what, path)
    if chosen.present is not None or chosen.items.span != (0, layout.length):
        index = ak.index.Index64(chosen.integers(np.arange(layout.length), -1))
        layout = ak.contents.IndexedOptionArray(index, layout)
    values = NumpyConverter(pad=False, fills={}).convert(layout)
    if not np.ma.is_masked(values):
        return np.asarray(values)
    # xarray has no masks. It marks a missing value with NaN or NaT, and so needs floats.
    missing, data = np.ma.getmaskarray(values), np.asarray(values)
    if data.dtype.kind in "biu":
        try:
            data = cast(np.where(missing, 0, data), np.dtype(np.float64), rounding=False)
        except ValueError:
            raise _refusal("missing values among integers too large for floats", path) from None
    if data.dtype.kind in "fcmM":
        return np.where(
            missing, np.array("NaT" if data.dtype.kind in "mM" else "nan", data.dtype), data
        )
    return np.where(missing, np.array(None), data.astype(object))
