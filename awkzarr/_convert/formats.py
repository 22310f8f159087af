"""The table of formats: how to recognise, read and write each.

A new format needs a module with a subclass of `InputFile`, a function that writes, or both, and a
line in `FORMATS`.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import awkward as ak

from awkzarr._convert import FileError, parquet, zarr_store
from awkzarr._convert.csv_input import CsvInput
from awkzarr._convert.csv_output import write_csv
from awkzarr._convert.feather import FeatherInput
from awkzarr._convert.flags import flag
from awkzarr._convert.input_file import InputFile, InputSpec, is_url
from awkzarr._convert.json_input import JsonInput
from awkzarr._convert.json_output import write_geojson, write_geojson_sequence, write_json_lines
from awkzarr._convert.netcdf import XarrayInput
from awkzarr._convert.output_file import OutputFile
from awkzarr._convert.root import RootInput, write_root
from awkzarr._core.errors import printable
from awkzarr._core.layout.logical.geometries import GEOJSON_CRS
from awkzarr._core.layout.parameters import DOC
from awkzarr._core.secrets import url_name
from awkzarr._core.storage.location import check_scheme


class Format(NamedTuple):
    """One format of inputs, of outputs, or of both."""

    #: The value for `--from` and `--to`.
    name: str
    suffixes: tuple[str, ...]
    #: The bytes that a file may start with. A match overrules the file's suffix.
    magic: tuple[bytes, ...] = ()
    #: Opens one input, which may stand for several files.
    open: Callable[[InputSpec], Sequence[InputFile]] | None = None
    #: For a format without `open`, the name of the format that reads its files.
    read_as: str | None = None
    #: Writes a file. A Zarr output is no file, and `conversion.py` writes it with a `Writer`.
    write: Callable[[Iterable[ak.Array], OutputFile], None] | None = None
    #: Whether `--path` and `--output-path` can name a place inside a file.
    has_groups: bool = False
    #: Whether an output is gzipped if its name ends in `.gz`, and takes no `--compression`.
    is_text: bool = False
    #: Whether an output states one type for all its rows, before the rows.
    has_schema: bool = False
    #: Whether an output has a place for attrs.
    has_attrs: bool = False
    #: The parameters of columns that an output keeps; None stands for all.
    kept_parameters: tuple[str, ...] | None = None


# A JSON output states its CRS, or refuses any but longitude and latitude, so no CRS is lost.
_json = partial(Format, is_text=True, kept_parameters=(GEOJSON_CRS,))
_csv = partial(Format, is_text=True, kept_parameters=())

ZARR = Format(
    "zarr",
    (".zarr", ".zip", ".zspy"),
    (b"PK\x03\x04",),
    open=zarr_store.open_input,
    has_groups=True,
    has_attrs=True,
)
FORMATS = [
    ZARR,
    Format(
        "parquet",
        parquet.SUFFIXES,
        (parquet.MAGIC,),
        open=parquet.open_input,
        write=parquet.write_parquet,
        has_schema=True,
        has_attrs=True,
    ),
    Format(
        "feather",
        (".feather", ".arrow", ".arrows", ".ipc"),
        (b"ARROW1", b"FEA1"),
        open=lambda spec: [FeatherInput(spec.path)],
    ),
    Format(
        "root",
        (".root",),
        (b"root\0",),
        open=lambda spec: [RootInput(spec.path, spec.group)],
        write=write_root,
        has_groups=True,
        has_schema=True,
        kept_parameters=(DOC,),
    ),
    _json("json", (".json",), open=lambda spec: [JsonInput(spec, lines=False)]),
    _json(
        "jsonl",
        (".jsonl", ".ndjson"),
        open=lambda spec: [JsonInput(spec, lines=True)],
        write=write_json_lines,
    ),
    _json("geojson", (".geojson",), read_as="json", write=write_geojson, has_attrs=True),
    _json("geojsonl", (".geojsonl",), read_as="jsonl", write=write_geojson_sequence),
    _json(
        "geojsons",
        (".geojsons",),
        read_as="jsonl",
        write=partial(write_geojson_sequence, separators=True),
    ),
    _csv(
        "csv",
        (".csv",),
        open=lambda spec: [CsvInput(spec, tabs=False)],
        write=partial(write_csv, delimiter=","),
    ),
    _csv(
        "tsv",
        (".tsv", ".tab"),
        open=lambda spec: [CsvInput(spec, tabs=True)],
        write=partial(write_csv, delimiter="\t"),
    ),
    Format(
        "netcdf",
        (".nc", ".nc4", ".cdf"),
        (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF"),
        open=lambda spec: [XarrayInput(spec)],
        has_groups=True,
    ),
]

#: The choices of `--from` and of `--to`, in the order in which the help lists them.
READABLE = tuple(one.name for one in FORMATS if one.open)
WRITABLE = (
    ZARR.name,
    *(one.name for one in sorted(FORMATS, key=lambda one: one.has_groups) if one.write),
)

_BY_NAME = {one.name: one for one in FORMATS}
_BY_SUFFIX = {suffix: one for one in FORMATS for suffix in one.suffixes}
# Other formats' suffixes. An output so named is refused, since a Zarr folder there would mislead.
_OTHER_SUFFIXES = {".txt", ".h5", ".hdf5", ".npy", ".npz", ".xlsx", ".gz"}


def open_input(spec: InputSpec, given: str | None) -> Sequence[InputFile]:
    """Open an input in the format named `given`, or else in the format that it seems to have."""
    found = input_format(spec.location, given)
    if found is not ZARR:
        spec.check_no_version()
    if spec.group is not None and not found.has_groups:
        name = printable(spec.location)
        raise FileError(f"{name}: only Zarr, NetCDF and ROOT inputs take {flag('--path')}.")
    read = _BY_NAME[found.read_as or found.name].open
    assert read is not None
    return read(spec)


def input_format(location: str, given: str | None) -> Format:
    """Return the format of an input. Unless that is Zarr, `location` is a local file or folder."""
    path, name = _as_path(location).expanduser(), printable(location)
    stated = _BY_NAME[given] if given else _BY_SUFFIX.get(_suffix(path))
    if is_url(location):
        if stated not in (ZARR, None):
            raise FileError(f"{name}: only Zarr is read from a URL. Download the file first.")
        return ZARR
    if not path.exists():
        raise FileNotFoundError(f"{name}: no such file or folder.")
    if given == "zarr" or (not given and _is_zarr_folder(path)):
        return ZARR
    if path.is_dir():
        if given == "parquet" or (not given and parquet.holds_parquet(path)):
            return _BY_NAME["parquet"]
        if stated not in (ZARR, None):
            raise FileError(f"{name}: it is a folder. Name the files in it, as in {name}/*.")
        return ZARR
    if not path.is_file():
        raise FileError(f"{name}: a pipe or device cannot be read twice. Save it to a file first.")
    if not given:
        with path.open("rb") as file:
            start = file.read(8)
        stated = next((one for one in FORMATS if start.startswith(one.magic)), stated)
    if stated is None:
        hint = f" For a table in text, such as Excel's with tabs, give {flag('--from', 'tsv')}."
        raise FileError(
            f"{name}: unknown format. Name it with {flag('--from')}: {', '.join(READABLE)}."
            + hint * (_suffix(path) in (".txt", ".dat"))
        )
    return stated


def output_format(location: str, given: str | None) -> Format:
    """Return the format of an output: Zarr, unless `given` or the suffix says otherwise."""
    path, name = _as_path(location), printable(location)
    unknown = None if path.suffix.lower() in _OTHER_SUFFIXES else ZARR
    found = _BY_NAME[given] if given else _BY_SUFFIX.get(_suffix(path), unknown)
    is_gzipped = not given and path.suffix.lower() == ".gz"
    if found is None or found.name not in WRITABLE or (is_gzipped and not found.is_text):
        raise FileError(
            f"{name}: awkzarr does not write this format. "
            "End the output's name in .zarr, .zip, .parquet, .root, .csv, .jsonl or .geojson, "
            f"or use {flag('--to')}."
        )
    if found is not ZARR and is_url(location):
        raise FileError(f"{name}: only Zarr is written to a URL. Write a local file and upload it.")
    return found


def split_tree(location: str) -> tuple[str, str | None]:
    """Split `file.root:Events` into the file and the tree. An existing file's name stays whole."""
    found = re.fullmatch(r"(.*\.root):(.+)", location, re.IGNORECASE | re.DOTALL)
    if found is None or os.path.lexists(os.path.expanduser(location)):
        return location, None
    return found[1], found[2]


def _as_path(location: str) -> Path:
    """Return a local path, or a URL without the query that would hide its suffix."""
    check_scheme(location)
    return Path(url_name(location) if is_url(location) else location)


def _suffix(path: Path) -> str:
    """Return the suffix that tells the format: ".jsonl" for "A.JSONL.GZ"."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _is_zarr_folder(path: Path) -> bool:
    return any((path / key).exists() for key in ("zarr.json", ".zgroup", ".zarray"))
