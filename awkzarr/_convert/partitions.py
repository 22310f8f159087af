"""A folder of Parquet files, where subfolders such as `year=2020` stand for columns."""

import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

import awkward as ak
import numpy as np
from awkward.contents import Content

from awkzarr._convert import leftovers
from awkzarr._convert.arrow_input import ParquetInput
from awkzarr._convert.errors import FileError
from awkzarr._convert.formats import data_files, is_parquet
from awkzarr._core.errors import listed, printable
from awkzarr._core.layout import layouts

_NULL = "__HIVE_DEFAULT_PARTITION__"
# Only text that a number gives back becomes one, so a code such as "007" stays as it is.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def _keys(folders: Sequence[str]) -> dict[str, str | None]:
    pairs = (name.split("=", 1) for name in folders if "=" in name[1:])
    return {unquote(key): None if value == _NULL else unquote(value) for key, value in pairs}


class _Partition(ParquetInput):
    """One file of a folder. `constants` has one value for each column that its path gives."""

    def __init__(self, path: Path, constants: dict[str, Content]) -> None:
        self._constants = constants
        super().__init__(path)

    def _rows(self, batch: object, start: int) -> ak.Array:
        rows = super()._rows(batch, start)
        added = {k: v for k, v in self._constants.items() if k not in self._schema.names}
        if not added:
            return rows
        if not (record := rows.layout).is_record:
            raise FileError(
                f"{self.name}: its rows are not records, so its folders add no columns."
            )
        columns = [one[np.zeros(len(rows), np.int64)] for one in added.values()]
        fields, contents = [*record.fields, *added], [*record.contents, *columns]
        return ak.Array(record.copy(fields=fields, contents=contents, length=len(rows)))


def open_folder(folder: Path) -> list[ParquetInput]:
    """The files, in the order of their names, with numbers counted as numbers."""
    name = printable(str(folder))
    hidden: list[Path] = []
    found = sorted(data_files(folder, hidden.append), key=_natural_order)
    paths = list(filter(is_parquet, found))
    if not paths:
        raise FileError(f"{name}: the folder holds no Parquet files.")
    if others := sorted(str(path.relative_to(folder)) for path in {*found} - {*paths}):
        warnings.warn(
            f"{name}: left out, as they are not Parquet: {listed(others, 8)}", stacklevel=2
        )
    keys = [_keys(path.relative_to(folder).parts[:-1]) for path in paths]
    columns = {
        key: _column([one.get(key) for one in keys])
        for key in dict.fromkeys(key for one in keys for key in one)
    }
    files: list[ParquetInput] = [
        _Partition(path, {key: one[number : number + 1] for key, one in columns.items()})
        for number, path in enumerate(paths)
    ]
    files[0].leftovers |= leftovers.named("Hidden files and folders", map(str, hidden))
    for file in files:
        file.given_as = name
    return files


def _natural_order(path: Path) -> list[str | int]:
    pieces = re.split(r"([0-9]+)", os.fspath(path))
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)]


def _column(values: list[str | None]) -> Content:
    """One key's value for each file, all of one type."""
    texts = [value for value in values if value is not None]
    if texts and all(map(_INTEGER.fullmatch, texts)):
        content = ak.contents.NumpyArray(np.array(list(map(int, texts)), np.int64))
    else:
        content = layouts.strings(list(map(os.fsencode, texts)), text=True)
    present = np.array([value is not None for value in values])
    return content if present.all() else layouts.optional(present, content)


def warn_of_partitions(files: Sequence[ParquetInput]) -> None:
    """For files that were named one by one, or whose folder lies inside a larger dataset."""
    lost: dict[str, str] = {}
    for file in files:
        folders = Path(os.path.abspath(file.path)).parts[:-1]
        for key in _keys(folders).keys() - set(file.form().fields):
            lost.setdefault(key, file.name)
    if lost:
        warnings.warn(
            f"{next(iter(lost.values()))}: the partition columns {listed(sorted(lost), 8)} are "
            "left out, as only the names of folders hold them. Give the folder above those as "
            "the input",
            stacklevel=2,
        )
