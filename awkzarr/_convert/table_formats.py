"""Refuses the Parquet files of Delta, Iceberg and Hudi tables.

Only a table's log says which of its files and rows are current. A delete or an update leaves the
old files in place, so reading the files would bring deleted rows back, and give others twice.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from awkzarr._convert.errors import FileError
from awkzarr._core.errors import printable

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
