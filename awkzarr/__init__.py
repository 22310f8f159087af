"""Store ragged, nested data in Zarr. Importing this adds `ak.to_zarr` and `ak.from_zarr`."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

import awkward as _ak

from awkzarr._adapters.ndarrays import from_ndarrays, to_ndarrays, unfold
from awkzarr._api.cells import CellArray, open_cells
from awkzarr._api.dataset import Dataset
from awkzarr._api.editing import add_fields, delete_rows, drop_fields, rename_fields, update_rows
from awkzarr._api.expressions import expr
from awkzarr._api.grouping import append_grouped
from awkzarr._api.indexes import create_index, drop_index
from awkzarr._api.maintenance import (
    compact,
    history,
    purge,
    repair,
    restore,
    tag,
    untag,
    update_attrs,
    vacuum,
)
from awkzarr._api.opening import from_zarr, open
from awkzarr._api.writing import Writer, commit, to_zarr, write_part
from awkzarr._convert.public import ConvertReport, convert
from awkzarr._core.errors import (
    AwkzarrError,
    ConflictError,
    CorruptDataError,
    Damage,
    FilterError,
    FormatVersionError,
    StaleDatasetError,
    TypeMismatchError,
)
from awkzarr._core.errors import require as _require
from awkzarr._core.filter import Expr
from awkzarr._core.maintain.purge import PurgeReport
from awkzarr._core.maintain.repair import RepairReport
from awkzarr._core.maintain.vacuum import VacuumReport
from awkzarr._core.maintain.verify import VerifyReport
from awkzarr._core.secrets import guard as _guard
from awkzarr._core.write.receipts import Part
from awkzarr._display.description import Description
from awkzarr._display.head import Head
from awkzarr._display.history import History, Version
from awkzarr._display.summaries import ColumnSummary, LengthSummary

__version__ = "1.1.0"

__all__ = [
    "AwkzarrError",
    "CellArray",
    "ColumnSummary",
    "ConflictError",
    "ConvertReport",
    "CorruptDataError",
    "Damage",
    "Dataset",
    "Description",
    "Expr",
    "FilterError",
    "FormatVersionError",
    "Head",
    "History",
    "LengthSummary",
    "Part",
    "PurgeReport",
    "RepairReport",
    "StaleDatasetError",
    "TypeMismatchError",
    "VacuumReport",
    "VerifyReport",
    "Version",
    "Writer",
    "add_fields",
    "append_grouped",
    "commit",
    "compact",
    "convert",
    "create_index",
    "delete_rows",
    "drop_fields",
    "drop_index",
    "expr",
    "from_ndarrays",
    "from_zarr",
    "history",
    "open",
    "open_cells",
    "purge",
    "rename_fields",
    "repair",
    "restore",
    "tag",
    "to_ndarrays",
    "to_zarr",
    "unfold",
    "untag",
    "update_attrs",
    "update_rows",
    "vacuum",
    "write_part",
]
_guard(globals())

if _TYPE_CHECKING:
    from awkzarr._display.widget import Explorer as Explorer


def __getattr__(name: str) -> type:
    """`Explorer` needs the extra `widget`, so it is imported on use and is not in `__all__`."""
    if name != "Explorer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    _require("anywidget", "widget", "awkzarr.Explorer")
    from awkzarr._display.widget import Explorer

    return Explorer


# Even if awkward gains functions of these names: they would store another format, and a program
# that imports awkzarr means ours.
for _function in (to_zarr, from_zarr):
    setattr(_ak, _function.__name__, _function)
    if _function.__name__ not in _ak.__all__:
        _ak.__all__.append(_function.__name__)
