"""xarray's Datasets and DataArrays, to and from rows.

A dimension of samples, as the CF conventions define it, becomes a list in each row, and a list goes
out as a contiguous ragged array. Input is read some rows at a time, so a lazy Dataset is never
loaded whole. The only logical type of xarray's own is the quantity in a variable's attributes. For
the others, xarray uses pandas' types, which are in the table in `pandas_frames.py`.
"""

import hashlib
from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from functools import reduce
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import awkward as ak
import numpy as np
from awkward.contents import Content

from awkzarr._adapters import numpy_in, pandas_frames
from awkzarr._adapters.cf_ragged import (
    INSTANCE_DIMENSION,
    ROWSIZE,
    SAMPLE_DIMENSION,
    Decode,
    Ragged,
    as_stored,
    names_in_words,
    values_at,
    windows,
)
from awkzarr._adapters.contract import Arrays, Context, FromRows, NestedArrays
from awkzarr._adapters.numpy_out import NumpyConverter
from awkzarr._core.errors import column_name, quoted, require
from awkzarr._core.format import column_attrs
from awkzarr._core.layout import builders, logical
from awkzarr._core.layout.dtypes import cast
from awkzarr._core.layout.flat_column import Selection, select_lists, unwrap
from awkzarr._core.layout.logical import Quantity
from awkzarr._core.layout.logical.base import Parameters
from awkzarr._core.layout.logical.quantities import ATTRIBUTES, FLAG_ATTRIBUTES
from awkzarr._core.layout.node import Path
from awkzarr._core.ranges import Array, Ranges

if TYPE_CHECKING:
    import xarray

# The size limit for a variable that belongs to no row. It goes in the attrs, which each open reads.
_MOST_CONSTANT_BYTES = 1 << 20
# The most batches for a Dataset whose samples are not sorted by row, since each batch then takes a
# pass through the whole of every variable.
_MOST_PASSES = 8

_Paths = Collection[tuple[str, ...]]


def from_array(array: "xarray.DataArray | xarray.Variable", context: Context) -> Arrays:
    """Convert a DataArray or a Variable as an array-like, and keep its units."""
    batches = numpy_in.from_array_like(array, context, _with_missing)
    return (ak.Array(_as_variable(one.layout, array)) for one in batches)


def from_dataset(dataset: "xarray.Dataset", context: Context) -> Arrays:
    """Convert all rows of a Dataset, in batches. Raise `ValueError` if a value is in no row."""
    ragged = Ragged(dataset)
    rows = XarrayRows(dataset, ragged, context.from_rows)
    for misfit, reason in rows.misfits.items():
        raise ValueError(f"the variable {quoted(misfit)} {reason}. Leave it out with drop_vars.")
    for name in rows.with_spare_values():
        [dimension] = ragged.dimensions_of(dataset.variables[name])
        raise ragged.miscounted(dimension, ragged.used[dimension].count)
    return rows.batches(context.batch_bytes)


class XarrayRows:
    """The rows of an xarray Dataset: one for each step along the row dimension.

    Each dimension of samples becomes a field that holds a list of records.
    """

    def __init__(
        self,
        dataset: "xarray.Dataset",
        ragged: Ragged,
        from_rows: FromRows,
        decode: Decode = as_stored,
        as_in_xarray: Decode = as_stored,
    ) -> None:
        """`decode` gives the values to store, and `as_in_xarray` those that xarray would give.

        Variables that all rows share are compared as `as_in_xarray` gives them, so that rows from a
        NetCDF file can join rows that came from the same file through `xarray.open_dataset`.
        """
        self._variables, self._ragged, self._decode = dataset.variables, ragged, decode
        self._from_rows, self.length = from_rows, ragged.length
        #: The variables along the row dimension, and along each dimension of samples.
        self._along: dict[Hashable, list[Hashable]] = {dimension: [] for dimension in ragged.paths}
        #: The variables that have no place in the rows or their attrs, each with a reason that
        #: starts with a verb.
        self.misfits: dict[str, str] = {}
        described, shared = {}, {}
        for name, variable in dataset.variables.items():
            own = ragged.dimensions_of(variable)
            if problem := self._problem(name, own):
                self.misfits[str(name)] = problem
                continue
            # Drop `instance_dimension`: any selection of rows would make the index wrong.
            attrs = {k: v for k, v in variable.attrs.items() if k != INSTANCE_DIMENSION or not own}
            described[str(name)] = {
                "dims": list(map(str, variable.dims)),
                "attrs": {key: _storable(value) for key, value in attrs.items()},
                "coord": name in dataset.coords,
            }
            if own:
                self._along[own[0]].append(name)
                described[str(name)]["path"] = [*ragged.paths[own[0]], str(name)]
            else:
                stored = variable.values
                described[str(name)]["data"] = _storable(_without_mask(decode(name, stored)))
                shared[str(name)] = _digest(variable, _without_mask(as_in_xarray(name, stored)))
        self._parameters = (
            logical.SharedVariables(tuple(shared.items())).parameters() if shared else None
        )
        counts = {dimension: ragged.links[dimension] for dimension in ragged.below(ragged.rows)}
        self.attrs = {str(key): _storable(value) for key, value in dataset.attrs.items()}
        self.attrs[column_attrs.VARIABLES] = {
            "rows": str(ragged.rows),
            "counts": {
                str(d): str(link.variable) for d, link in counts.items() if not link.is_index
            },
            "variables": described,
        }

    def _problem(self, name: Hashable, own: list[Hashable]) -> str | None:
        """Return why a variable along the dimensions `own` cannot be stored, or None if it can."""
        if len(own) > 1:
            return f"runs along {names_in_words(own)} at once, so it belongs to no row or sample"
        if own and name in self._ragged.below(own[0]):
            return "has the name of a dimension of samples, and their list needs that name"
        if not own and self._variables[name].nbytes > _MOST_CONSTANT_BYTES:
            return (
                "runs along neither the rows nor their samples, and is too large to keep in "
                "the attrs"
            )
        return None

    def _chosen(self, dimension: Hashable, wanted: _Paths) -> list[Hashable]:
        """Return the variables along a dimension that have the paths `wanted`, by default all."""
        parent = self._ragged.paths[dimension]
        return [
            one for one in self._along[dimension] if not wanted or (*parent, str(one)) in wanted
        ]

    def variables_at(self, wanted: _Paths) -> list[Hashable]:
        """Return the variables whose columns have the paths `wanted`, by default all columns."""
        return [name for dimension in self._along for name in self._chosen(dimension, wanted)]

    def with_spare_values(self, wanted: _Paths = ()) -> Iterator[Hashable]:
        """Yield the variables that have values for samples which belong to no row.

        CF allows spare room along a dimension of samples, but the values there must be missing.
        """
        for dimension in self._along:
            spare = self._ragged.spare(dimension)
            for name in self._chosen(dimension, wanted):
                stored = windows(self._variables[name], dimension, spare)
                # A variable with its dimension's name is a coordinate, which has no missing values.
                if name != dimension and not all(self._is_blank(name, one) for one in stored):
                    yield name

    def _is_blank(self, name: Hashable, stored: Array) -> bool:
        """Whether some stored values of a variable are all missing or empty."""
        try:
            values = np.ma.compressed(self._decode(name, stored))
        except (ValueError, OverflowError):
            return False
        if values.dtype.kind in "OSUT":
            return not any(one and one == one for one in values.tolist())
        return bool((values != values).all())

    def sample(self) -> ak.Array:
        """Return the first row, if any, to find the type: an empty object array shows none."""
        return self._read(0, min(self.length, 1), ())

    def batches(self, size: int, wanted: _Paths = ()) -> Iterator[ak.Array]:
        """Yield all rows, in one or more batches of about `size` bytes.

        The batches have the variables at the paths `wanted`; with no paths, every variable.
        """
        before, ragged = np.zeros(self.length + 1), self._ragged
        for dimension, steps in ragged.before.items():
            variables = [self._variables[name] for name in self._chosen(dimension, wanted)]
            before += steps * sum(one.nbytes / max(one.sizes[dimension], 1) for one in variables)
        if any(
            not used.span and (np.diff(used.indices) < 0).any() for used in ragged.used.values()
        ):
            size = max(size, int(before[-1]) // _MOST_PASSES + 1)
        cuts = np.unique(np.searchsorted(before, np.arange(size, before[-1], size)))
        for start, stop in pairwise([0, *cuts[cuts < self.length].tolist(), self.length]):
            yield self._read(start, stop, wanted)

    def _read(self, start: int, stop: int, wanted: _Paths) -> ak.Array:
        record = self._records(self._ragged.rows, Ranges.between(start, stop), wanted)
        return ak.Array(record.copy(parameters=self._parameters), attrs=self.attrs)

    def _records(self, dimension: Hashable, positions: Ranges, wanted: _Paths) -> Content:
        fields = {}
        for name in self._chosen(dimension, wanted):
            variable = self._variables[name]
            values = self._decode(name, values_at(variable, dimension, positions))
            fields[str(name)] = _layout(name, variable, values, self._from_rows)
        for inner in self._ragged.below(dimension):
            counts, samples = self._ragged.samples(inner, positions)
            fields[str(inner)] = builders.lists(counts, self._records(inner, samples, wanted))
        return ak.contents.RecordArray(list(fields.values()), list(fields), positions.count)


def _layout(
    name: Hashable, variable: "xarray.Variable", values: Array, from_rows: FromRows
) -> Content:
    try:
        is_objects = values.dtype.kind == "O"
        convert = numpy_in.layout_of if is_objects else numpy_in.plain_layout
        layout = convert(_with_missing(values), from_rows)
    except TypeError as error:
        raise TypeError(
            f"the variable {quoted(str(name))}: {error} For times in another calendar, open "
            "the file with decode_times=False."
        ) from None
    return _as_variable(layout, variable)


def _as_variable(layout: Content, variable: "xarray.Variable | xarray.DataArray") -> Content:
    """Return the layout of a variable's values with the quantity that its attributes state.

    With inner dimensions, both the column and its numbers get the quantity. Expressions look for it
    on the numbers, and an append must agree with stored datasets that have it on the column.
    """
    quantity = logical.Quantity.of_attributes(variable.attrs)
    layout = _with_quantity(layout, quantity)
    if quantity is None or not layout.is_list:
        return layout
    return layout.copy(parameters=layout.parameters | quantity.parameters())


def _with_missing(array: Any) -> Array:
    """Return the values of an array from xarray, with None for the NaN of a missing string."""
    values: Array = np.asanyarray(array)
    items = values.reshape(-1).tolist() if values.dtype.kind == "O" else []
    if any(isinstance(item, str | bytes) for item in items):
        items = [None if isinstance(one, float) and one != one else one for one in items]
        values = builders.objects(items, len(items)).reshape(values.shape)
    return values


def _with_quantity(layout: Content, quantity: logical.Quantity | None) -> Content:
    """Return a layout with a quantity on its numbers, inside any lists and ndarray records."""
    if quantity is None or layout.is_unknown:
        return layout
    if layout.is_option or (layout.is_list and not layout.parameter("__array__")):
        return layout.copy(content=_with_quantity(layout.content, quantity))
    if layout.is_record and "data" in layout.fields and layout.parameter("__record__"):
        shape, data = layout.contents
        return layout.copy(contents=[shape, _with_quantity(data, quantity)])
    return layout.copy(parameters=layout.parameters | quantity.parameters())


def _with_common_quantity(layout: Content, arrays: list[Any], path: Path) -> Content:
    """Return the layout of a column of DataArrays, with the units that they have in common."""
    stated = dict.fromkeys(logical.Quantity.of_attributes(one.attrs) for one in arrays)
    try:
        return _with_quantity(layout, reduce(logical.Quantity.join, stated))
    except logical.Incompatible as why:
        raise ValueError(f"the arrays of {column_name(path)} do not go together. {why}") from None


NESTED = (
    NestedArrays({"xarray": ("DataArray", "Variable")}, _with_missing, _with_common_quantity),
)


def _storable(value: Any) -> Any:
    """Return a value as attrs can store it: an ndarray of objects or strings becomes a list."""
    return value.tolist() if isinstance(value, np.ndarray) and value.dtype.kind in "OT" else value


def _without_mask(values: Array) -> Array:
    """Return a masked array as a plain one, since attrs cannot store a mask.

    As in xarray, NaN or NaT marks a missing value, unless that would round other values.
    """
    data, missing = np.asarray(values), np.ma.getmaskarray(values)
    if not missing.any():
        return data
    kind, present = data.dtype.kind, data[~missing]
    if kind in "fM" or (kind in "iu" and ((present <= 2**53) & (present >= -(2**53))).all()):
        return np.where(missing, np.array("NaT", data.dtype) if kind == "M" else np.nan, data)
    return np.where(missing, np.array(None), data.astype(object))


def _digest(variable: "xarray.Variable", values: Array) -> str:
    """Return a hash that is equal for variables with the same values and units, in any dtype."""
    values = values.reshape(-1)
    if values.dtype.kind == "M":
        values = np.datetime_as_string(values, "auto")
    elif values.dtype.kind == "m":
        values = values / np.timedelta64(1, "s")
    items = [int(x) if isinstance(x, float) and x.is_integer() else x for x in values.tolist()]
    facts = variable.dims, variable.shape, variable.attrs.get("units"), items
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


class _Column(NamedTuple):
    """The values of one column, which become one variable of the exported Dataset."""

    path: Path
    #: The path of the lists that hold the column, or None if it has one value for each row.
    lists: Path | None
    values: Any
    quantity: Quantity | None


def to_dataset(array: ak.Array, lone_name: str, prefix: Path) -> "xarray.Dataset":
    """Return rows as an xarray Dataset. `prefix` is the path of the array in the stored rows.

    Rows that are not records give one variable, `lone_name`.
    """
    xr, attrs = require("xarray", "xarray", "Dataset.to_xarray"), dict(array.attrs)
    layout = attrs.pop(column_attrs.VARIABLES, {})
    rows, described = layout.get("rows", "row"), layout.get("variables", {})
    # Look up descriptions by path: after a rename, a name may belong to another variable.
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
        # The counts are the lists' lengths. Reuse a column of equal values, to keep its dtype.
        agrees = name in variables and np.array_equal(variables[name][1], counts[path])
        variables[name] = [rows], variables[name][1] if agrees else counts[path], own
    for name, known in described.items():
        if "data" in known and name not in variables:
            variables[name] = known["dims"], known["data"], known["attrs"]
            coords += [name] if known["coord"] else []
    dataset: xarray.Dataset = xr.Dataset(variables, attrs=attrs).set_coords(coords)
    return dataset


def _attributes(stored: dict[str, Any], quantity: Quantity | None) -> dict[str, Any]:
    """Return a variable's stored attributes, with those of its quantity brought up to date.

    The attributes were stored with the first rows, but an append may have changed the quantity.
    """
    described = Quantity.of_attributes(stored)
    if described == quantity:
        return stored
    has_same_flags = (described or Quantity()).flags == (quantity or Quantity()).flags
    stale = ATTRIBUTES if has_same_flags else ATTRIBUTES + FLAG_ATTRIBUTES
    others = {key: value for key, value in stored.items() if key not in stale}
    return (quantity.attributes() if quantity else {}) | others


def _sample_dimension(path: Path, columns: list[_Column]) -> str:
    """Return the name of the dimension for the items of the lists at a path.

    xarray makes an index of a variable that has its dimension's name, so the two must differ.
    """
    name = ".".join(path) or "obs"
    return f"{name}_obs" if any(column.path == path for column in columns) else name


def _variable_names(columns: list[_Column]) -> list[str]:
    """Return a name for each column: "lon" for "obs.lon", unless another has that name too."""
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
    """Finds the columns of a layout, each of which becomes a variable."""

    #: Filled in with the lengths of the lists at each path, as the columns are found.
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
        """Return a column's parameters, and its values if they need pandas' types, else None."""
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
    """Return the chosen values of a column as a NumPy array, with NaN or NaT where missing."""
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
