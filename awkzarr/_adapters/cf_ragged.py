"""Which dimension of an xarray Dataset is the rows, and which samples belong to each row.

The CF conventions tie a dimension of samples to its parent in two ways. In a contiguous ragged
array, a variable along the parent counts the samples. In an indexed one, a variable along the
samples gives the parent of each. Samples can be parents too: a station has profiles, and a profile
has levels.
"""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from awkzarr._core.errors import listed, quoted
from awkzarr._core.ranges import Array, Ints, Ranges, offsets_from

if TYPE_CHECKING:
    import xarray

#: The attribute by which CF marks a variable that counts each row's samples.
SAMPLE_DIMENSION = "sample_dimension"
#: The attribute by which CF marks a variable that gives the row of each sample.
INSTANCE_DIMENSION = "instance_dimension"
#: clouddrift's name for the variable that counts samples, which may lack `SAMPLE_DIMENSION`.
ROWSIZE = "rowsize"


_WINDOW_BYTES = 16 << 20

#: Decodes some stored values of the variable with a given name. The result may be masked.
Decode = Callable[[Hashable, Array], Array]


def as_stored(name: Hashable, values: Array) -> Array:
    return values


class NoRowsError(ValueError):
    """The variables have no dimension in common."""


class Link(NamedTuple):
    """How a dimension of samples is tied to its parent."""

    parent: Hashable
    #: The variable with each parent's count of samples, or if `is_index`, each sample's parent.
    variable: Hashable
    is_index: bool = False


class _Lists(NamedTuple):
    #: Where the samples of each parent start in `order`.
    offsets: Ints
    #: The positions of the samples, parent by parent.
    order: Ranges


def names_in_words(names: Collection[Hashable]) -> str:
    return listed(list(map(str, names)), 8)


def find_links(dataset: "xarray.Dataset", sizes: Collection[Hashable]) -> dict[Hashable, Link]:
    """Return the link of each dimension of samples. `sizes` names the dimensions that exist."""
    found: dict[Hashable, Link] = {}
    for name, variable in dataset.variables.items():
        if (dimension := variable.attrs.get(SAMPLE_DIMENSION)) is not None:
            if variable.ndim != 1 or dimension in (*variable.dims, *found):
                raise ValueError(
                    f"{quoted(str(name))} has the attribute {SAMPLE_DIMENSION}, but is not the "
                    f"one flat variable that counts the samples along {quoted(str(dimension))}"
                )
            # If no variable runs along the counted dimension, the counts are a plain column.
            if dimension in dataset.sizes:
                found[dimension] = Link(variable.dims[0], name)
    for name, variable in dataset.variables.items():
        if (parent := variable.attrs.get(INSTANCE_DIMENSION)) is not None and parent in sizes:
            known = found.get(variable.dims[0]) if variable.ndim == 1 else None
            if variable.ndim != 1 or parent in variable.dims or (known and known.is_index):
                raise ValueError(
                    f"{quoted(str(name))} has the attribute {INSTANCE_DIMENSION}, but is not the "
                    f"one flat variable that gives each sample's {quoted(str(parent))}"
                )
            # If the samples are also counted, they lie in order, and the index is a plain column.
            found.setdefault(variable.dims[0], Link(parent, name, is_index=True))
    rowsize = dataset.variables.get(ROWSIZE)
    if found or rowsize is None or rowsize.ndim != 1 or SAMPLE_DIMENSION in rowsize.attrs:
        return found
    others = [dimension for dimension in dataset.sizes if dimension not in rowsize.dims]
    if "obs" not in others:
        total = rowsize.values.sum()
        others = [dimension for dimension in others if dataset.sizes[dimension] == total]
    link = Link(rowsize.dims[0], ROWSIZE)
    return {"obs" if "obs" in others else others[0]: link} if others else {}


def row_dimension(dataset: "xarray.Dataset", links: Mapping[Hashable, Link]) -> Hashable:
    """Return the dimension above all samples, or else the first that all data variables have."""
    tops = [link for link in links.values() if link.parent not in links]
    names = [link.variable for link in links.values()] or list(dataset.data_vars or dataset.coords)
    shapes: list[tuple[Hashable, ...]] = [(link.parent,) for link in tops]
    if not links:
        shapes = [dims for name in names if (dims := dataset.variables[name].dims)]
    for dimension in shapes[0] if shapes else ():
        if all(dimension in dims for dims in shapes):
            return dimension
    raise NoRowsError(
        f"no dimension is common to the variables {names_in_words(names)}, so none can be the "
        "rows. Choose variables that share one, or for ragged data, give the variable that counts "
        f"each row's samples the attribute {SAMPLE_DIMENSION}."
    )


class Ragged:
    """The rows' dimension of a Dataset, and the tree of sample dimensions below it."""

    def __init__(
        self,
        dataset: "xarray.Dataset",
        decode: Decode = as_stored,
        sizes: Mapping[Hashable, int] | None = None,
    ) -> None:
        """`sizes` gives the lengths of any dimensions that no variable runs along."""
        self._sizes = {**(sizes or {}), **dataset.sizes}
        self.links = find_links(dataset, self._sizes)
        self.rows = row_dimension(dataset, self.links)
        self.length: int = self._sizes[self.rows]
        #: For each dimension, parents first: the names of the lists that lead to it from a row.
        self.paths: dict[Hashable, tuple[str, ...]] = {self.rows: ()}
        #: For each dimension: the positions that belong to some row, row by row.
        self.used = {self.rows: Ranges.between(0, self.length)}
        #: For each dimension: the offset in `used` at which each row starts, and the last ends.
        self.before: dict[Hashable, Ints] = {self.rows: np.arange(self.length + 1)}
        self._lists: dict[Hashable, _Lists] = {}
        waiting = self.below(self.rows)
        while waiting:
            dimension = waiting.pop(0)
            parent, name, _ = self.links[dimension]
            values = decode(name, dataset.variables[name].values)
            self._lists[dimension] = self._lists_from(dimension, values)
            counts, self.used[dimension] = self.samples(dimension, self.used[parent])
            self.before[dimension] = offsets_from(counts)[self.before[parent]]
            self.paths[dimension] = (*self.paths[parent], str(dimension))
            waiting += self.below(dimension)

    def below(self, parent: Hashable) -> list[Hashable]:
        """Return the dimensions of samples that lie directly below a dimension."""
        return [dimension for dimension, link in self.links.items() if link.parent == parent]

    def samples(self, dimension: Hashable, parents: Ranges) -> tuple[Ints, Ranges]:
        """Return how many samples each of some parents has, and the positions of the samples."""
        offsets, order = self._lists[dimension]
        starts, stops = parents.take(offsets[:-1]), parents.take(offsets[1:])
        return stops - starts, order.pick(Ranges.of(starts, stops))

    def spare(self, dimension: Hashable) -> Ranges:
        """Return the positions along a dimension that belong to no row."""
        return Ranges.where(~self._is_used(dimension))

    def _is_used(self, dimension: Hashable) -> Array:
        used, found = self.used[dimension], np.zeros(self._sizes[dimension], bool)
        found[slice(*used.span) if used.span else used.indices] = True
        return found

    def dimensions_of(self, variable: "xarray.Variable") -> list[Hashable]:
        """Return the dimensions of a variable that are the rows or a dimension of samples."""
        return [dimension for dimension in variable.dims if dimension in self.paths]

    def stored(self, variable: "xarray.Variable") -> Iterator[Array]:
        """Yield a variable's values in bounded memory, without any that belong to no row."""
        if along := self.dimensions_of(variable):
            yield from windows(variable, along[0], Ranges.where(self._is_used(along[0])))
        elif variable.dims:
            yield from windows(variable, variable.dims[0], Ranges.between(0, len(variable)))
        else:
            yield variable.values

    def _lists_from(self, dimension: Hashable, values: Array) -> _Lists:
        """Return the samples of each parent, from the values of the dimension's link variable."""
        parent, name, is_index = self.links[dimension]
        # In CF, a missing count or index (NaN in xarray) marks space reserved for later data.
        is_missing = np.ma.getmaskarray(values)
        if values.dtype.kind == "f":
            is_missing = is_missing | np.isnan(np.asarray(values))
        known, size = np.asarray(values)[~is_missing], self._sizes[dimension]
        most = self._sizes[parent] - 1 if is_index else size
        if known.dtype.kind not in "iuf" or ((known < 0) | (known > most) | (known % 1 != 0)).any():
            what = f"positions along {quoted(str(parent))}" if is_index else "counts"
            raise ValueError(f"{quoted(str(name))} must hold {what}, from 0 to {most:,}")
        known = known.astype(np.int64)
        if is_index:
            # NumPy sorts narrow integers in linear time.
            narrow = known.astype(np.min_scalar_type(max(most, 0)))
            order = np.flatnonzero(~is_missing)[np.argsort(narrow, kind="stable")]
            counts = np.bincount(known, minlength=most + 1)
            return _Lists(offsets_from(counts), Ranges.at(order))
        counts = np.zeros(len(values), np.int64)
        counts[~is_missing] = known
        offsets = offsets_from(counts)
        if offsets[-1] > size:
            raise self.miscounted(dimension, int(offsets[-1]))
        return _Lists(offsets, Ranges.between(0, int(offsets[-1])))

    def miscounted(self, dimension: Hashable, count: int) -> ValueError:
        """Return the error for a dimension whose length is not `count`, the samples in rows."""
        link = self.links[dimension]
        return ValueError(
            f"{quoted(str(link.variable))} {'places' if link.is_index else 'counts'} {count:,} "
            f"samples, and the dimension {quoted(str(dimension))} has "
            f"{self._sizes[dimension]:,}. Select rows and their samples together."
        )


def windows(variable: "xarray.Variable", along: Hashable, positions: Ranges) -> Iterator[Array]:
    """Yield a variable's values at ascending positions, a few MB at a time, with `along` first.

    Each read is one slice, as a NetCDF file takes a call for each scattered position.
    """
    step = max(1, _WINDOW_BYTES * variable.sizes[along] // max(variable.nbytes, 1))
    for number in positions.groups(step).indices.tolist() if positions.count else ():
        some = positions.cut(*positions.rank(np.array([number, number + 1]) * step).tolist())
        first, last = int(some.runs[0][0]), int(some.runs[1][-1])
        yield some.shifted(-first).take(_slice(variable, along, first, last))


def values_at(variable: "xarray.Variable", along: Hashable, positions: Ranges) -> Array:
    """Return a variable's values at some positions in any order, with the axis `along` first."""
    if positions.span:
        return _slice(variable, along, *positions.span)
    cover, places = positions.memo("sorted", lambda: _sorted(positions))
    values: Array = np.concatenate(list(windows(variable, along, cover)))[places]
    return values


def _sorted(positions: Ranges) -> tuple[Ranges, Ints]:
    """Return distinct positions sorted, and where each of the given positions is among them."""
    order = np.argsort(positions.indices, kind="stable")
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return Ranges.at(positions.indices[order]), places


def _slice(variable: "xarray.Variable", along: Hashable, start: int, stop: int) -> Array:
    values: Array = variable.isel({along: slice(start, stop)}).values
    return np.moveaxis(values, variable.dims.index(along), 0)
