"""From an xarray Dataset to rows, some at a time, so that a lazy one is never loaded whole."""

import hashlib
from collections.abc import Collection, Hashable, Iterator
from functools import reduce
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import awkward as ak
import numpy as np
from awkward.contents import Content

from awkzarr._adapters import numpy_in
from awkzarr._adapters.cf_ragged import (
    INSTANCE_DIMENSION,
    Decode,
    Ragged,
    as_stored,
    names_in_words,
    values_at,
    windows,
)
from awkzarr._adapters.input_kinds import Arrays, Context, FromRows, NestedArrays
from awkzarr._core.errors import column_name, quoted
from awkzarr._core.format import column_attrs
from awkzarr._core.layout import builders, logical
from awkzarr._core.layout.node import Path
from awkzarr._core.ranges import Array, Ranges

if TYPE_CHECKING:
    import xarray

# A variable that belongs to no row goes in the attrs, which every open reads.
_MOST_CONSTANT_BYTES = 1 << 20
# If the samples of all rows are mixed, each batch takes a pass through the variables.
_MOST_PASSES = 8

_Paths = Collection[tuple[str, ...]]


def from_array(array: "xarray.DataArray | xarray.Variable", context: Context) -> Arrays:
    """Convert a DataArray or a Variable as an array-like, and keep its units."""
    batches = numpy_in.from_array_like(array, context, _with_missing)
    return (ak.Array(_as_variable(one.layout, array)) for one in batches)


def from_dataset(dataset: "xarray.Dataset", context: Context) -> Arrays:
    """All rows of a Dataset, about `size` bytes at a time. It raises if a value has no row."""
    ragged = Ragged(dataset)
    rows = XarrayRows(dataset, ragged, context.from_rows)
    for misfit, reason in rows.misfits.items():
        raise ValueError(f"the variable {quoted(misfit)} {reason}. Leave it out with drop_vars.")
    for name in rows.with_spare_values():
        [dimension] = ragged.dimensions_of(dataset.variables[name])
        raise ragged.miscounted(dimension, ragged.used[dimension].count)
    return rows.batches(context.batch_bytes)


class XarrayRows:
    """A row for each step along one dimension, with a list of records for each of samples."""

    def __init__(
        self,
        dataset: "xarray.Dataset",
        ragged: Ragged,
        from_rows: FromRows,
        decode: Decode = as_stored,
        as_in_xarray: Decode = as_stored,
    ) -> None:
        """Shared variables are compared by the values that `as_in_xarray` gives.

        So a file's rows join those of the same file that came through `xarray.open_dataset`.
        """
        self._variables, self._ragged, self._decode = dataset.variables, ragged, decode
        self._from_rows, self.length = from_rows, ragged.length
        #: The variables along the rows' dimension, and along each of samples.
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
            # Once the samples lie in their rows, a selection of rows would make an index false.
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
        parent = self._ragged.paths[dimension]
        return [
            one for one in self._along[dimension] if not wanted or (*parent, str(one)) in wanted
        ]

    def variables_at(self, wanted: _Paths) -> list[Hashable]:
        """The variables whose columns have the paths `wanted`; with no paths, all that have one."""
        return [name for dimension in self._along for name in self._chosen(dimension, wanted)]

    def with_spare_values(self, wanted: _Paths = ()) -> Iterator[Hashable]:
        """The variables that have values for samples which belong to no row.

        CF allows spare room along a dimension of samples, where the values are missing.
        """
        for dimension in self._along:
            spare = self._ragged.spare(dimension)
            for name in self._chosen(dimension, wanted):
                stored = windows(self._variables[name], dimension, spare)
                # A variable with its dimension's name only numbers the places.
                if name != dimension and not all(self._is_blank(name, one) for one in stored):
                    yield name

    def _is_blank(self, name: Hashable, stored: Array) -> bool:
        try:
            values = np.ma.compressed(self._decode(name, stored))
        except (ValueError, OverflowError):
            return False
        if values.dtype.kind in "OSUT":
            return not any(one and one == one for one in values.tolist())
        return bool((values != values).all())

    def sample(self) -> ak.Array:
        """The first row, if there is one. With none, strings held as objects would have no type."""
        return self._read(0, min(self.length, 1), ())

    def batches(self, size: int, wanted: _Paths = ()) -> Iterator[ak.Array]:
        """All rows, in one or more batches of about `size` bytes.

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
    """A layout of a variable's values, with the quantity that its attributes state.

    With inner dimensions, both the column and its numbers have it: expressions ask the numbers,
    and an append must agree with stored datasets that have the quantity on the column.
    """
    quantity = logical.Quantity.of_attributes(variable.attrs)
    layout = _with_quantity(layout, quantity)
    if quantity is None or not layout.is_list:
        return layout
    return layout.copy(parameters=layout.parameters | quantity.parameters())


def _with_missing(array: Any) -> Array:
    """The values of an array from xarray, which puts NaN for a missing string."""
    values: Array = np.asanyarray(array)
    items = values.reshape(-1).tolist() if values.dtype.kind == "O" else []
    if any(isinstance(item, str | bytes) for item in items):
        items = [None if isinstance(one, float) and one != one else one for one in items]
        values = builders.objects(items, len(items)).reshape(values.shape)
    return values


def _with_quantity(layout: Content, quantity: logical.Quantity | None) -> Content:
    """The layout of a variable from xarray, with its units on its numbers."""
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
    """Attrs take NumPy's arrays, but not those of objects."""
    return value.tolist() if isinstance(value, np.ndarray) and value.dtype.kind in "OT" else value


def _without_mask(values: Array) -> Array:
    """Attrs have no masks. As in xarray, NaN or NaT marks a missing value where that is exact."""
    data, missing = np.asarray(values), np.ma.getmaskarray(values)
    if not missing.any():
        return data
    kind, present = data.dtype.kind, data[~missing]
    if kind in "fM" or (kind in "iu" and ((present <= 2**53) & (present >= -(2**53))).all()):
        return np.where(missing, np.array("NaT", data.dtype) if kind == "M" else np.nan, data)
    return np.where(missing, np.array(None), data.astype(object))


def _digest(variable: "xarray.Variable", values: Array) -> str:
    """Equal for variables with the same values and units, whatever their dtypes."""
    values = values.reshape(-1)
    if values.dtype.kind == "M":
        values = np.datetime_as_string(values, "auto")
    elif values.dtype.kind == "m":
        values = values / np.timedelta64(1, "s")
    items = [int(x) if isinstance(x, float) and x.is_integer() else x for x in values.tolist()]
    facts = variable.dims, variable.shape, variable.attrs.get("units"), items
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
