"""Store ragged, nested data in Zarr. Importing this adds `ak.to_zarr` and `ak.from_zarr`."""

import awkward as _ak

from awkzarr._api.maintaining import add_fields, compact, update_attrs, vacuum
from awkzarr._api.reading import from_zarr, open
from awkzarr._api.writing import Part, Writer, commit, to_zarr, write_part
from awkzarr._dataset import Dataset
from awkzarr._errors import (
    AwkzarrError,
    ConflictError,
    CorruptDataError,
    Damage,
    FormatVersionError,
    StaleDatasetError,
    TypeMismatchError,
)
from awkzarr._maintain.vacuuming import VacuumReport
from awkzarr._maintain.verification import VerifyReport
from awkzarr._numpy.ndarrays import from_ndarrays, to_ndarrays, unfold

__version__ = "1.0.0"

__all__ = [
    "AwkzarrError",
    "ConflictError",
    "CorruptDataError",
    "Damage",
    "Dataset",
    "FormatVersionError",
    "Part",
    "StaleDatasetError",
    "TypeMismatchError",
    "VacuumReport",
    "VerifyReport",
    "Writer",
    "add_fields",
    "commit",
    "compact",
    "from_ndarrays",
    "from_zarr",
    "open",
    "to_ndarrays",
    "to_zarr",
    "unfold",
    "update_attrs",
    "vacuum",
    "write_part",
]

for _function in (to_zarr, from_zarr):
    if not hasattr(_ak, _function.__name__):
        setattr(_ak, _function.__name__, _function)
        _ak.__all__.append(_function.__name__)
