"""Reading NetCDF, and CF's ragged arrays in Zarr, through xarray."""

import os
import posixpath
import re
import warnings
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import awkward as ak
import numpy as np

from awkzarr._adapters.cf_ragged import (
    INSTANCE_DIMENSION,
    ROWSIZE,
    SAMPLE_DIMENSION,
    NoRowsError,
    Ragged,
)
from awkzarr._adapters.inputs import from_rows
from awkzarr._adapters.other_stores import member_attributes
from awkzarr._adapters.xarray_datasets import XarrayRows
from awkzarr._convert import FileError
from awkzarr._convert.cf_values import Coding
from awkzarr._convert.columns import chosen_paths, flat_form
from awkzarr._convert.flags import flag
from awkzarr._convert.input_file import BATCH_BYTES, InputFile, InputSpec, Leftover, is_url, named
from awkzarr._core.errors import listed, printable, require
from awkzarr._core.layout import forms
from awkzarr._core.layout.columns import all_paths, keep
from awkzarr._core.layout.node import Path as ColumnPath
from awkzarr._core.ranges import Array
from awkzarr._core.storage.location import for_zarr, locate
from awkzarr._core.storage.store import Store

if TYPE_CHECKING:
    import netCDF4
    import xarray

# netCDF4 tells of a variable that it cannot read in no other way than by this warning.
_SKIPPED = re.compile(r"WARNING: variable '(.*)' has unsupported")
# The bytes of a count and of an offset in a NetCDF-3 header, by the file's first bytes: the classic
# format, the format with 64-bit offsets, and CDF-5.
_WIDTHS = {b"CDF\x01": (4, 4), b"CDF\x02": (4, 8), b"CDF\x05": (8, 8)}
# The bytes of one value, by the number that a NetCDF-3 header has for its type.
_ITEM_SIZES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 4, 6: 8, 7: 1, 8: 2, 9: 4, 10: 8, 11: 8}


def has_ragged_arrays(group: Store) -> bool:
    """Whether a Zarr group has the variables or attributes that mark CF's ragged arrays."""
    members = member_attributes(group)
    marks = {SAMPLE_DIMENSION, INSTANCE_DIMENSION}
    return ROWSIZE in members or any(marks & attrs.keys() for attrs in members.values())


class XarrayInput(InputFile):
    """One group of a NetCDF file or of a Zarr store; by default the root.

    If the group's variables share no dimension, the variables that `--columns` names decide which
    dimension is the rows.
    """

    # Values that were never written become None, and only reading a variable shows if it has any.
    may_gain_options = True

    def __init__(self, spec: InputSpec, *, is_zarr: bool = False) -> None:
        super().__init__(spec.path)
        self._group, self._patterns = (spec.group or "").strip("/"), spec.columns
        self._location = spec.location if is_url(spec.location) else str(self.path)
        self.name, self._is_zarr = printable(spec.location), is_zarr
        self._kind = "CF arrays in Zarr" if is_zarr else "NetCDF"
        self._codings: dict[Hashable, Coding] = {}
        #: The size of each dimension. xarray omits the dimensions that no variable runs along.
        self._sizes: dict[Hashable, int] = {}
        #: For each variable of a NetCDF file: attributes to add, and its default fill value.
        self._attrs_of: dict[Hashable, dict[str, Any]] = {}
        self._default_fills: dict[Hashable, Any] = {}
        with self.reading(f"it as {self._kind}"):
            if not is_zarr:
                _check_length(self.path, self.name)
                self._survey_netcdf()
            with self._open() as dataset:
                self._survey(dataset)

    def batches(self, columns: Sequence[ColumnPath] | None = None) -> Iterator[ak.Array]:
        paths = set() if columns is None else set(all_paths([keep(self.node, columns)]))
        with self.reading(f"it as {self._kind}"), self._open() as dataset:
            ragged = self._ragged(dataset)
            rows = self._rows(dataset, ragged)
            for name in rows.variables_at(paths):
                if coding := self._codings.get(name):
                    coding.survey(ragged.stored(dataset.variables[name]))
            for name in rows.with_spare_values(paths):
                self.leftovers.add(Leftover("Samples that belong to no row", str(name)))
            yield from rows.batches(BATCH_BYTES, paths)

    def _survey_netcdf(self) -> None:
        """Take from netCDF4 what xarray does not pass on: groups, enums and default fill values."""
        netcdf = require("netCDF4", "netcdf", "Reading NetCDF")
        with warnings.catch_warnings(record=True, action="always") as caught:
            file = netcdf.Dataset(self._location)
        skipped = (_SKIPPED.match(str(one.message)) for one in caught or ())
        self.leftovers |= named("Variables of unknown types", (one[1] for one in skipped if one))
        with file:
            group = file
            for name in self._group.split("/") if self._group else ():
                if name not in group.groups:
                    raise self._no_rows("it has no such group", _groups_below(file))
                self._sizes |= {key: len(one) for key, one in group.dimensions.items()}
                self.leftovers |= _beside_subgroup(group, name)
                group = group.groups[name]
            if not group.variables:
                raise self._no_rows("it has no variables", _groups_below(group))
            self.leftovers |= named("Groups", (one.path for one in group.groups.values()))
            self._sizes |= {key: len(one) for key, one in group.dimensions.items()}
            self._attrs_of = {name: _enum_attrs(one) for name, one in group.variables.items()}
            self._default_fills = {
                name: _default_fill(one, netcdf.default_fillvals)
                for name, one in group.variables.items()
                # Variable-length lists of numbers are not decoded. Their logical type says how
                # they are packed.
                if one.dtype is str or not isinstance(one.datatype, netcdf.VLType)
            }

    def _no_rows(self, problem: str, groups: list[str]) -> FileError:
        choices = f" Choose a group with {flag('--path')}: {listed(groups, 20)}." if groups else ""
        return FileError(f"{self.name}: {problem}.{choices}")

    def _survey(self, dataset: "xarray.Dataset") -> None:
        """Find how each variable is coded, and the form of the rows."""
        variables = dataset.variables
        if self._is_zarr:
            place = locate(self._location, self._group)
            groups = member_attributes(place.store).keys() - variables.keys()
            self.leftovers |= named("Groups", (posixpath.join(place.path, one) for one in groups))
        inherited = _attrs_of_bounds(dataset)
        for name, variable in variables.items():
            attrs = inherited.get(name, {}) | variable.attrs
            if self._is_zarr:
                self._codings[name] = Coding(variable.dtype, attrs)
            elif name in self._default_fills:
                fill = self._default_fills[name] if variable.dtype.kind in "iuf" else None
                self._codings[name] = Coding(variable.dtype, self._attrs_of[name] | attrs, fill)
        ragged = self._ragged(dataset)
        for name, coding in self._codings.items():
            if coding.is_time:
                coding.survey_times(ragged.stored(variables[name]))
        rows = self._rows(dataset, ragged)
        self.length, self._attrs = rows.length, rows.attrs
        self.unreadable |= {name: f"it {reason}" for name, reason in rows.misfits.items()}
        form = rows.sample().layout.form
        form = form.copy(
            fields=[*form.fields, *rows.misfits],
            contents=[*form.contents, *(ak.forms.EmptyForm() for _ in rows.misfits)],
        )
        self.node = forms.from_form(form)

    def _decode(self, name: Hashable, stored: Array) -> Array:
        return self._codings[name].decode(stored) if name in self._codings else stored

    def _as_in_xarray(self, name: Hashable, stored: Array) -> Array:
        return self._codings[name].as_in_xarray(stored) if name in self._codings else stored

    def _ragged(self, dataset: "xarray.Dataset") -> Ragged:
        """Return how the variables make rows. If together they make none, use only `--columns`."""
        try:
            return Ragged(dataset, self._decode, self._sizes)
        except NoRowsError as error:
            if not self._patterns:
                advice = str(error).replace("share one,", f"share one with {flag('--columns')},")
                raise FileError(f"{self.name}: {advice}") from None
        flat = flat_form(list(map(str, dataset.variables)))
        try:
            chosen = [path[0] for path in chosen_paths([flat], self._patterns, self.name)]
        except KeyError as error:
            raise FileError(error.args[0]) from None
        return Ragged(dataset[chosen], self._decode, self._sizes)

    def _rows(self, dataset: "xarray.Dataset", ragged: Ragged) -> XarrayRows:
        for name, coding in self._codings.items():
            dataset.variables[name].attrs = coding.attrs
        return XarrayRows(dataset, ragged, from_rows, self._decode, self._as_in_xarray)

    @contextmanager
    def _open(self) -> Iterator["xarray.Dataset"]:
        """Open the variables, with their values as they are stored and not decoded."""
        xarray = require("xarray", "xarray", f"Reading {self._kind}")
        with (for_zarr if self._is_zarr else nullcontext)(self._location) as source:
            with warnings.catch_warnings():
                # The first warning is advice on speed, for whoever wrote the store. The second is
                # about variables that are already among the leftovers.
                warnings.filterwarnings("ignore", "Failed to open Zarr store with consolidated")
                warnings.filterwarnings("ignore", "WARNING: .*unsupported")
                dataset = xarray.open_dataset(
                    source,
                    engine="zarr" if self._is_zarr else "netcdf4",
                    group=self._group or None,
                    cache=False,
                    mask_and_scale=False,
                    decode_times=False,
                    decode_timedelta=False,
                )
            with dataset:
                yield dataset


def _groups_below(group: "netCDF4.Dataset") -> list[str]:
    """Return the paths of the groups below `group` that have variables."""
    found = []
    for inner in group.groups.values():
        found += ([inner.path] if inner.variables else []) + _groups_below(inner)
    return found


def _beside_subgroup(group: "netCDF4.Dataset", name: str) -> set[Leftover]:
    """Return what a group holds but for its subgroup `name`."""
    return (
        named("Groups", (one.path for key, one in group.groups.items() if key != name))
        | named("Variables", (posixpath.join(group.path, key) for key in group.variables))
        | named("Attributes of groups", [group.path] if group.ncattrs() else [])
    )


def _default_fill(variable: "netCDF4.Variable[Any]", defaults: dict[str, Any]) -> Any:
    """Return the value that a variable holds where nothing was written, or None.

    NetCDF's conventions give bytes no default, as all 256 of them are likely to be values.
    """
    dtype = np.dtype(variable.dtype)
    return defaults.get(dtype.str[1:]) if dtype.itemsize > 1 else None


def _enum_attrs(variable: "netCDF4.Variable[Any]") -> dict[str, Any]:
    """Return the members of an enum variable as CF's `flag_values` and `flag_meanings`."""
    members = getattr(variable.datatype, "enum_dict", None)
    if not members:
        return {}
    return {
        "flag_values": np.array(list(members.values()), variable.dtype),
        "flag_meanings": " ".join(name.replace(" ", "_") for name in members),
    }


def _attrs_of_bounds(dataset: "xarray.Dataset") -> dict[Hashable, dict[str, Any]]:
    """Return the units and calendar that each variable of time bounds inherits, as CF allows."""
    return {
        bounds: {key: one.attrs[key] for key in ("units", "calendar") if key in one.attrs}
        for one in dataset.variables.values()
        if isinstance(bounds := one.attrs.get("bounds", one.attrs.get("climatology")), str)
        and "since" in str(one.attrs.get("units"))
    }


def _check_length(path: Path, name: str) -> None:
    """Raise if a NetCDF-3 file is shorter than its header says. Errors call the file `name`.

    No library does this. netCDF4 reads zeros beyond the end of such a file, and does not tell where
    a variable lies. It does notice the end of a file that is in memory, but then it also refuses
    sound files that are mostly header. HDF5 checks the length of a NetCDF-4 file by itself.
    """
    with path.open("rb") as file:
        if not (widths := _WIDTHS.get(file.read(4))):
            return
        size = os.fstat(file.fileno()).st_size
        try:
            needed = _Header(file, size, *widths).end_of_values()
        except EOFError:
            problem = "the file ends inside its header"
        except LookupError:
            raise FileError(f"{name}: the file's NetCDF header is damaged.") from None
        else:
            if size >= needed:
                return
            problem = f"the file is shorter than its header says: {size:,} of {needed:,} bytes"
    raise FileError(f"{name}: {problem}. Copy or download it again.")


def _padded(size: int) -> int:
    return size + -size % 4


class _Header:
    """Reads a NetCDF-3 header once, from after its first four bytes."""

    def __init__(self, file: BinaryIO, size: int, count_width: int, offset_width: int) -> None:
        self._file, self._size = file, size
        self._count_width, self._offset_width = count_width, offset_width

    def end_of_values(self) -> int:
        """Return the offset of the last value's end. Some writers omit the padding after it."""
        steps, dimensions = self._count(), []
        for _ in self._list():
            self._skip(self._count())
            dimensions.append(self._count())
        self._skip_attributes()
        # Each variable's start and size. Variables along the unlimited dimension are interleaved
        # step by step, and their size is that of one step.
        fixed, unlimited = list[tuple[int, int]](), list[tuple[int, int]]()
        for _ in self._list():
            self._skip(self._count())
            shape = [dimensions[self._count()] for _ in range(self._count())]
            self._skip_attributes()
            # The header gives the unlimited dimension the length 0.
            size = _ITEM_SIZES[self._number(4)] * prod(filter(None, shape))
            # Skip the stated size, which is wrong for a variable of over 4 GiB.
            self._count()
            (unlimited if 0 in shape else fixed).append((self._number(self._offset_width), size))
        ends = [start + size for start, size in fixed]
        if steps:
            # A lone variable along the unlimited dimension has no padding between its steps.
            stride = sum(_padded(size) if unlimited[1:] else size for _, size in unlimited)
            ends += [start + (steps - 1) * stride + size for start, size in unlimited]
        return max(ends, default=0)

    def _number(self, width: int) -> int:
        if len(data := self._file.read(width)) < width:
            raise EOFError
        return int.from_bytes(data, "big")

    def _count(self) -> int:
        return self._number(self._count_width)

    def _list(self) -> range:
        """Read the tag and length that start a list, and return a range over its items."""
        self._skip(4)
        return range(self._count())

    def _skip(self, size: int) -> None:
        if size > self._size:
            raise EOFError
        self._file.seek(_padded(size), os.SEEK_CUR)

    def _skip_attributes(self) -> None:
        for _ in self._list():
            self._skip(self._count())
            self._skip(_ITEM_SIZES[self._number(4)] * self._count())
