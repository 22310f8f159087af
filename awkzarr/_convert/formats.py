"""Tell a file's format from its first bytes or its name."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Literal, get_args

from awkzarr._core.errors import printable
from awkzarr._core.secrets import url_name
from awkzarr._core.storage.location import check_scheme

# JOINED: The errors of a conversion.


class FileError(ValueError):
    """A file cannot be read as its format, or a format cannot hold the data."""


class ReadError(FileError):
    """Reading an input's values failed. Its other columns may still be readable."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        #: The cause alone, without the names of the file and the column.
        self.reason = reason


class UsageError(Exception):
    """The request is wrong whatever the files hold, such as `--append` with a Parquet output."""


# JOINED: Refuses the Parquet files of Delta, Iceberg and Hudi tables.
#
# Only a table's log says which of its files and rows are current. A delete or an update leaves the
# old files in place, so reading the files would bring deleted rows back, and give others twice.


# Such as "v2.metadata.json", "00002-<uuid>.gz.metadata.json" or "snap-<id>-1-<uuid>.avro".
_ICEBERG_METADATA = re.compile(
    r"(v\d+|(\d+-)?[0-9a-f-]{36})(\.gz)?\.metadata\.json(\.gz)?|snap-\d+-.*\.avro"
)


def check_folder(folder: Path) -> None:
    """Raise if a folder is the root of a table, or a partition of a Hudi table."""
    if kind := _table_in(folder):
        raise FileError(
            f"{printable(str(folder))} holds {kind} table, whose Parquet files may have deleted "
            "and outdated rows. Read the table with its own library, and pass the result to "
            "awkzarr.to_zarr, or export it as plain Parquet."
        )


def check_outside_tables(paths: Iterable[Path]) -> None:
    """Raise if a file lies inside a table, by its path as given or with its links followed."""
    spellings = (spell(path) for path in paths for spell in (os.path.abspath, os.path.realpath))
    for folder in sorted({folder for path in spellings for folder in Path(path).parents}):
        check_folder(folder)


def _table_in(folder: Path) -> str | None:
    # Unlike pathlib's, the tests of `os.path` are false in a folder that may not be searched.
    if os.path.isdir(folder / "_delta_log"):
        return "a Delta"
    hudi = (".hoodie", ".hoodie_partition_metadata", ".hoodie_partition_metadata.parquet")
    if any(os.path.exists(folder / name) for name in hudi):
        return "a Hudi"
    with suppress(OSError), os.scandir(folder / "metadata") as entries:
        if any(_ICEBERG_METADATA.fullmatch(entry.name) for entry in entries):
            return "an Iceberg"
    return None


OutputFormat = Literal["zarr", "parquet", "jsonl", "geojson", "geojsonl", "geojsons", "root"]
InputFormat = Literal["zarr", "parquet", "feather", "root", "json", "jsonl", "netcdf"]
READABLE: tuple[InputFormat, ...] = get_args(InputFormat)
WRITABLE: tuple[OutputFormat, ...] = get_args(OutputFormat)

JSON_OUTPUTS = ("jsonl", "geojson", "geojsonl", "geojsons")

_BY_MAGIC: dict[bytes, InputFormat] = {
    b"PAR1": "parquet",
    b"ARROW1": "feather",
    b"FEA1": "feather",
    b"root\0": "root",
    b"CDF": "netcdf",
    b"\x89HDF": "netcdf",
    b"PK\x03\x04": "zarr",
}
_SUFFIXES: dict[InputFormat, tuple[str, ...]] = {
    "zarr": (".zarr", ".zip", ".zspy"),
    "parquet": (".parquet", ".parq", ".pq"),
    "feather": (".feather", ".arrow", ".arrows", ".ipc"),
    "root": (".root",),
    "netcdf": (".nc", ".nc4", ".cdf"),
    "json": (".json", ".geojson"),
    "jsonl": (".jsonl", ".ndjson", ".geojsonl", ".geojsons"),
}
_BY_SUFFIX = {suffix: name for name, suffixes in _SUFFIXES.items() for suffix in suffixes}
# A folder of Zarr data under one of these names would only mislead.
_OTHER_SUFFIXES = {".csv", ".tsv", ".txt", ".h5", ".hdf5", ".npy", ".npz", ".xlsx", ".gz"}


def is_url(location: str) -> bool:
    """Whether a location is for a Zarr store to resolve, and not a local path."""
    return "://" in location


def _as_path(location: str) -> Path:
    """A local path, or a URL without the query that would hide its suffix."""
    check_scheme(location)
    return Path(url_name(location) if is_url(location) else location)


def input_format(location: str, given: InputFormat | None = None) -> InputFormat:
    """The format to read `location` as. Unless it is Zarr, `location` is a local file."""
    path = _as_path(location).expanduser()
    name = printable(location)
    if is_url(location):
        found = given or _BY_SUFFIX.get(_suffix(path), "zarr")
        if found != "zarr":
            raise FileError(f"{name}: only Zarr is read from a URL. Download the file first.")
        return found
    if not path.exists():
        raise FileNotFoundError(f"{name}: no such file or folder.")
    if given == "zarr":
        return given
    if path.is_dir():
        if given == "parquet" or (given is None and _holds_parquet(path)):
            return "parquet"
        if given or (_BY_SUFFIX.get(_suffix(path), "zarr") != "zarr" and not _is_group(path)):
            raise FileError(f"{name}: it is a folder. Name the files in it, as in {name}/*.")
        return "zarr"
    if not path.is_file():
        raise FileError(f"{name}: a pipe or device cannot be read twice. Save it to a file first.")
    if given:
        return given
    with path.open("rb") as file:
        start = file.read(8)
    for magic, found in _BY_MAGIC.items():
        if start.startswith(magic):
            return found
    if _suffix(path) in _BY_SUFFIX:
        return _BY_SUFFIX[_suffix(path)]
    raise FileError(f"{name}: unknown format. Name it with --from: {', '.join(READABLE)}.")


def output_format(location: str, given: OutputFormat | None = None) -> OutputFormat:
    """The format to write `location` in: Zarr, unless its name says otherwise."""
    path = _as_path(location)
    name = printable(location)
    found: str | None = given or _BY_SUFFIX.get(_suffix(path))
    if not given and _suffix(path)[1:] in JSON_OUTPUTS:
        found = _suffix(path)[1:]
    if found is None and path.suffix.lower() not in _OTHER_SUFFIXES:
        found = "zarr"
    gzipped = not given and path.suffix.lower() == ".gz"
    if found not in WRITABLE or (gzipped and found not in JSON_OUTPUTS):
        raise FileError(
            f"{name}: awkzarr does not write this format. "
            "End the output's name in .zarr, .zip, .parquet, .root, .jsonl or .geojson, "
            "or use --to."
        )
    if found != "zarr" and is_url(location):
        raise FileError(f"{name}: only Zarr is written to a URL. Write a local file and upload it.")
    return found


def split_tree(location: str) -> tuple[str, str | None]:
    """`file.root:Events` as the file and the tree. A name that exists as it is stays whole."""
    found = re.fullmatch(r"(.*\.root):(.+)", location, re.IGNORECASE | re.DOTALL)
    if found is None or os.path.lexists(os.path.expanduser(location)):
        return location, None
    return found[1], found[2]


def data_files(
    folder: Path, passed_over: Callable[[Path], object] = lambda path: None
) -> Iterator[Path]:
    """The files below a folder, less the notes of writers, whose names start with "." or "_".

    `passed_over` is called for each folder with such a name, and each such file that is named as
    Parquet is. A Delta, Iceberg or Hudi table on the way is an error.
    """

    def fail(error: OSError) -> None:
        raise error

    for place, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        check_folder(Path(place))
        hidden = {name for name in folders if name[0] in "._" and "=" not in name}
        folders[:] = [name for name in folders if name not in hidden]
        # macOS puts a file's attributes in "._NAME".
        marked = (name for name in names if name[0] in "._" and not name.startswith("._"))
        for name in hidden.union(name for name in marked if name.endswith(_SUFFIXES["parquet"])):
            passed_over(Path(place, name))
        yield from (Path(place, name) for name in names if name[0] not in "._")


def is_parquet(path: Path) -> bool:
    """By its name too, so that a damaged file is reported and not passed over."""
    with path.open("rb") as file:
        return _BY_SUFFIX.get(_suffix(path)) == "parquet" or file.read(4) == b"PAR1"


def _holds_parquet(folder: Path) -> bool:
    # A dataset that has lost its root is no group, and may hold very many files.
    return not _is_group(folder) and any(map(is_parquet, islice(data_files(folder), 100)))


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _is_group(path: Path) -> bool:
    return any((path / key).exists() for key in ("zarr.json", ".zgroup", ".zarray"))
