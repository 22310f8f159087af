"""What a conversion is asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Literal

from awkzarr._convert.formats import InputFormat, OutputFormat
from awkzarr._core.filter import Expr

Compression = Literal["auto", "fast", "small"] | None


@dataclass(frozen=True, kw_only=True)
class ConvertOptions:
    """One field for each argument of `awkzarr convert`, which docs/converting.md describes."""

    inputs: Sequence[str]
    output: str
    #: None leaves it to the file's first bytes or its name.
    input_format: InputFormat | None = None
    output_format: OutputFormat | None = None
    #: The Zarr group or ROOT tree in each input, and the same in the output.
    input_path: str | None = None
    output_path: str | None = None
    #: Of each input, which must then be a dataset.
    version: int | str | None = None
    #: Patterns such as "muons.{pt,eta}". With none, every column is copied.
    columns: Sequence[str] = ()
    #: A filter expression. Without one, every row is copied.
    where: str | Expr | None = None
    #: Rules such as "HLT_*=false".
    missing: Sequence[str] = ()
    nest: bool = False
    skip_unreadable: bool = False
    #: As in `to_zarr`: refuse an output that exists, replace it, or append to it.
    mode: Literal["w-", "w", "a"] = "w-"
    evolve: bool = False
    #: `...` leaves it to the dataset that is appended to or copied.
    compression: Compression | EllipsisType = ...
    #: None leaves it to the dataset that is appended to.
    bundle: bool | None = None
    progress: bool | None = None
