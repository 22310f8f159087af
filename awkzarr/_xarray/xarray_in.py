"""From an xarray Dataset to rows, some at a time, so that a lazy one is never loaded whole."""

import hashlib
from collections.abc import Collection, Hashable, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import awkward as ak
import numpy as np
from awkward.contents import Content

from awkzarr._errors import listed, quoted
from awkzarr._nodes import logical
from awkzarr._numpy import foreign, layouts, numpy_in
from awkzarr._ranges import Ints, offsets_from
from awkzarr._xarray import LAYOUT, ROWSIZE, SAMPLE_DIMENSION

if TYPE_CHECKING:
    import xarray

# A variable that belongs to no row goes in the attrs, which every open reads.
_MOST_CONSTANT_BYTES = 1 << 20


class XarrayRows:
    """A row for each step along one dimension, with a list of records for each of samples."""

    def __init__(self, dataset: "xarray.Dataset") -> None:
        self._variables = variables = dataset.variables
        counters = _counters(dataset)
        self._dimension = _row_dimension(dataset, counters)
        self.length: int = dataset.sizes[self._dimension]
        #: For each sample dimension, where each row's samples start.
        self._offsets = {
            dimension: _offsets(dataset, name, dimension) for dimension, name in counters.items()
        }
        #: The variables along the rows' dimension, and along each of samples.
        self._along: dict[Hashable, list[Hashable]] = {
            dimension: [] for dimension in (self._dimension, *counters)
        }
        described, shared = {}, {}
        for name, variable in variables.items():
            own = [dimension for dimension in variable.dims if dimension in self._along]
            if len(own) > 1:
                raise ValueError(
                    f"the variable {quoted(str(name))} runs along {_names(own)} at once, so it "
                    "belongs to no row or sample. Leave it out with drop_vars."
                )
            described[str(name)] = {
                "dims": list(map(str, variable.dims)),
                "attrs": {key: _storable(value) for key, value in variable.attrs.items()},
                "coord": name in dataset.coords,
            }
            if own:
                self._along[own[0]].append(name)
                parent = [] if own[0] == self._dimension else [str(own[0])]
                described[str(name)]["path"] = [*parent, str(name)]
            else:
                described[str(name)]["data"] = _constant(name, variable)
                shared[str(name)] = _digest(variable)
        self._parameters = (
            logical.SharedVariables(tuple(shared.items())).parameters() if shared else None
        )
        self.attrs = {str(key): _storable(value) for key, value in dataset.attrs.items()}
        self.attrs[LAYOUT] = {
            "rows": str(self._dimension),
            "counts": {str(dimension): str(name) for dimension, name in counters.items()},
            "variables": described,
        }

    def read(self, start: int, stop: int, wanted: Collection[tuple[str, ...]] = ()) -> ak.Array:
        """Some rows: with the variables at the paths `wanted`, or with all."""
        fields = self._fields(self._dimension, start, stop, (), wanted)
        for dimension, offsets in self._offsets.items():
            first, last = int(offsets[start]), int(offsets[stop])
            inner = self._fields(dimension, first, last, (str(dimension),), wanted)
            samples = ak.contents.RecordArray(list(inner.values()), list(inner), last - first)
            fields[str(dimension)] = layouts.lists(np.diff(offsets[start : stop + 1]), samples)
        record = ak.contents.RecordArray(
            list(fields.values()), list(fields), stop - start, parameters=self._parameters
        )
        return ak.Array(record, attrs=self.attrs)

    def batches(self, size: int, wanted: Collection[tuple[str, ...]] = ()) -> Iterator[ak.Array]:
        """All rows, in one or more batches of about `size` bytes."""
        before = np.zeros(self.length + 1)
        for dimension, names in self._along.items():
            steps = self._offsets.get(dimension, np.arange(self.length + 1))
            before += steps * sum(self._variables[n].nbytes for n in names) / max(steps[-1], 1)
        cuts = np.unique(np.searchsorted(before, np.arange(size, before[-1], size)))
        for start, stop in pairwise([0, *cuts[cuts < self.length].tolist(), self.length]):
            yield self.read(start, stop, wanted)

    def _fields(
        self,
        dimension: Hashable,
        start: int,
        stop: int,
        parent: tuple[str, ...],
        wanted: Collection[tuple[str, ...]],
    ) -> dict[str, Content]:
        return {
            str(name): _layout(name, self._variables[name], dimension, slice(start, stop))
            for name in self._along[dimension]
            if not wanted or (*parent, str(name)) in wanted
        }


def _names(names: Collection[Hashable]) -> str:
    return listed(list(map(str, names)), 8)


def _counters(dataset: "xarray.Dataset") -> dict[Hashable, Hashable]:
    """For each sample dimension, the variable that counts the samples of each row."""
    found: dict[Hashable, Hashable] = {}
    for name, variable in dataset.variables.items():
        if (dimension := variable.attrs.get(SAMPLE_DIMENSION)) is not None:
            if variable.ndim != 1 or dimension in (*variable.dims, *found):
                raise ValueError(
                    f"{quoted(str(name))} has the attribute {SAMPLE_DIMENSION}, but is not the "
                    f"one flat variable that counts the samples along {quoted(str(dimension))}"
                )
            # With all of its variables dropped, a dimension is gone and its counts are a column.
            if dimension in dataset.sizes:
                found[dimension] = name
    rowsize = dataset.variables.get(ROWSIZE)
    if found or rowsize is None or rowsize.ndim != 1 or SAMPLE_DIMENSION in rowsize.attrs:
        return found
    others = [dimension for dimension in dataset.sizes if dimension not in rowsize.dims]
    if "obs" not in others:
        total = rowsize.values.sum()
        others = [dimension for dimension in others if dataset.sizes[dimension] == total]
    return {"obs" if "obs" in others else others[0]: ROWSIZE} if others else {}


def _row_dimension(dataset: "xarray.Dataset", counters: dict[Hashable, Hashable]) -> Hashable:
    """That of the counts, or else the first that all data variables have."""
    names = counters.values() or dataset.data_vars or dataset.coords
    shapes: list[tuple[Hashable, ...]] = [
        dims for name in names if (dims := dataset.variables[name].dims)
    ]
    for dimension in shapes[0] if shapes else ():
        if all(dimension in dims for dims in shapes):
            return dimension
    raise ValueError(
        f"no dimension is common to the variables {_names(names)}, so none can be the rows. "
        "Choose variables that share one, or for ragged data, give the variable that counts "
        f"each row's samples the attribute {SAMPLE_DIMENSION}."
    )


def _offsets(dataset: "xarray.Dataset", name: Hashable, dimension: Hashable) -> Ints:
    counts = dataset.variables[name].values
    if counts.dtype.kind == "f":
        # xarray makes floats of integers that have a fill value. CF gives such a row no samples.
        counts = np.where(np.isnan(counts), 0, counts)
    size = dataset.sizes[dimension]
    if counts.dtype.kind not in "iuf" or ((counts < 0) | (counts > size) | (counts % 1 != 0)).any():
        raise ValueError(f"{quoted(str(name))} must hold counts, from 0 to {size:,}")
    offsets = offsets_from(counts.astype(np.int64))
    if offsets[-1] != size:
        raise ValueError(
            f"{quoted(str(name))} counts {offsets[-1]:,} samples, and the dimension "
            f"{quoted(str(dimension))} has {size:,}. Select rows and their samples together."
        )
    return offsets


def _layout(name: Hashable, variable: "xarray.Variable", along: Hashable, some: slice) -> Content:
    values = variable.isel({along: some}).transpose(along, ...).values
    try:
        is_objects = values.dtype.kind == "O"
        convert = numpy_in.layout_of if is_objects else numpy_in.plain_layout
        layout = convert(foreign.with_missing(values))
    except TypeError as error:
        raise TypeError(
            f"the variable {quoted(str(name))}: {error} For times in another calendar, open "
            "the file with decode_times=False."
        ) from None
    return as_variable(layout, variable)


def as_variable(layout: Content, variable: "xarray.Variable | xarray.DataArray") -> Content:
    """A layout of a variable's values, with the quantity that its attributes state.

    With inner dimensions, both the column and its numbers have it: expressions ask the numbers,
    and stores of format 1.1 have it on the column.
    """
    quantity = logical.Quantity.of_attributes(variable.attrs)
    layout = foreign.with_quantity(layout, quantity)
    if quantity is None or not layout.is_list:
        return layout
    return layout.copy(parameters=layout.parameters | quantity.parameters())


def _storable(value: Any) -> Any:
    """Attrs take NumPy's arrays, but not those of objects."""
    return value.tolist() if isinstance(value, np.ndarray) and value.dtype.kind in "OT" else value


def _constant(name: Hashable, variable: "xarray.Variable") -> Any:
    if variable.nbytes > _MOST_CONSTANT_BYTES:
        raise ValueError(
            f"the variable {quoted(str(name))} runs along neither the rows nor their samples, and "
            "is too large to keep in the attrs. Leave it out with drop_vars."
        )
    return _storable(variable.values)


def _digest(variable: "xarray.Variable") -> str:
    """Equal for variables with the same values and units, whatever their dtypes."""
    values = variable.values.reshape(-1)
    if values.dtype.kind == "M":
        values = np.datetime_as_string(values, "auto")
    elif values.dtype.kind == "m":
        values = values / np.timedelta64(1, "s")
    items = [int(x) if isinstance(x, float) and x.is_integer() else x for x in values.tolist()]
    facts = variable.dims, variable.shape, variable.attrs.get("units"), items
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
