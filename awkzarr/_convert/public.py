"""`awkzarr.convert` and its report. The rest of the converter is imported on the first call."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, Literal

from awkzarr._api.dataset import Dataset
from awkzarr._core.edit.by_key import Unmatched
from awkzarr._core.errors import Advice, Advisable
from awkzarr._core.filter import Expr
from awkzarr._core.read.item_cuts import Items

_Place = str | os.PathLike[str]
_Names = str | Iterable[str]

# What to say in place of the advice that names the keywords of other functions.
_ADVICE = {
    Advice.GIVE_TIMES: "Give the times in a format that has them, such as Parquet, and not JSON.",
    Advice.USE_EXPR: "Correct the input, or leave that column out with columns=.",
    Advice.CHOOSE_MODE: "Pass overwrite=True to replace it, or append=True to append.",
    Advice.CHOOSE_PLACE: "Choose another place, or a group inside it with output_path=.",
}


@dataclass(frozen=True, repr=False)
class ConvertReport:
    """What `convert` did. It prints as the lines that the command prints."""

    #: The output's name, without any secret of its URL.
    output: str
    #: How many rows the output was given. With `group_by`, the lines of the long table.
    rows: int
    #: The dataset as the conversion left it; None if the output is not Zarr.
    dataset: Dataset | None
    #: Lines that name what the inputs hold and the output did not get.
    left_behind: tuple[str, ...]
    #: With `update_on`, how many rows were changed, and how many were appended.
    updated: int = 0
    appended: int = 0
    #: What was done, such as "wrote 3 rows.".
    summary: str = ""

    def __repr__(self) -> str:
        return "\n".join([f"{self.output}: {self.summary}", *self.left_behind])


def convert(
    inputs: _Place | Iterable[_Place],
    output: _Place,
    *,
    columns: _Names | None = None,
    where: str | Expr | None = None,
    items: Items | None = None,
    explode: _Names | None = None,
    group_by: _Names | None = None,
    into: str | None = None,
    order_by: _Names | None = None,
    per_row: _Names | None = None,
    append: bool = False,
    overwrite: bool = False,
    update_on: _Names | None = None,
    unmatched: Unmatched | None = None,
    evolve: bool = False,
    nest: bool = False,
    missing: Mapping[str, Any] | _Names | None = None,
    skip_unreadable: bool = False,
    types: Mapping[str, str] | _Names | None = None,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    header_line: int | None = None,
    data_line: int | None = None,
    quotes: bool | None = None,
    encoding: str | None = None,
    formula_guard: bool = True,
    version: int | str | None = None,
    path: str | None = None,
    output_path: str | None = None,
    input_format: str | None = None,
    output_format: str | None = None,
    compression: Literal["auto", "fast", "small"] | EllipsisType | None = ...,
    bundle: bool | None = None,
    progress: bool | None = None,
    message: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> ConvertReport:
    """Copy the rows of files or stores to an output, all or none, as `awkzarr convert` does.

    Each keyword is the flag of the same name, but for `version` (`--at`), `input_format`
    (`--from`) and `output_format` (`--to`). The manual's page "Converting files" has the details.

    Parameters
    ----------
    inputs
        One or more paths of CSV, TSV, Parquet, Feather, ROOT, NetCDF, JSON or Zarr, or URLs of
        Zarr. A path such as `"day*.csv"` that names no file is a pattern, as in a shell.
    output
        Zarr, unless the suffix is that of CSV, TSV, Parquet, ROOT, JSON Lines or GeoJSON.
    columns, where, items
        The columns, rows and items of lists to keep, as in `Dataset.select`. A filter of items may
        also name its lists before a colon, as in `"Jet_*: Jet_pt > 30"`.
    explode
        Columns of lists. The output gets a row for each item, as from `Dataset.to_arrow`.
    group_by, into, order_by, per_row
        Make a row for each key, as `append_grouped` does, after all of the above.
    append, overwrite, update_on
        What to do with an output that exists: add to it, replace it, or update the rows that have
        the inputs' keys in these columns. Without any of the three, such an output is an error.
    unmatched, evolve
        As in `update_rows` and `to_zarr`.
    nest
        Make `Muon_pt` and `Muon_eta` the fields `pt` and `eta` of `Muon`.
    missing
        Values for the columns that an input lacks, such as `{"HLT_*": False}`.
    skip_unreadable
        Leave out the columns that cannot be read, with a warning for each.
    types
        The types of some columns of CSV inputs, such as `{"id": "text", "day": "%d/%m/%Y"}`:
        `text`, `int`, `float`, `bool`, `time`, `time-of-day`, `decimal(9,2)`, a number's dtype such
        as `float32`, or a format for `strptime`.
    delimiter, header_line, data_line, encoding
        For CSV inputs, where these are not evident. Lines count from 1, and `header_line=0` says
        that there is no header. `data_line` is where the rows start, as below a line of units.
        `encoding` is for files without a byte-order mark; by default the text must be Unicode.
    quotes
        Whether double quotes enclose the cells of CSV inputs. False makes them plain characters. By
        default they enclose cells, and a file that also has whole rows without that is refused.
    decimal
        The decimal mark of CSV inputs. The other mark may then separate thousands.
    formula_guard
        In a CSV output, put an apostrophe before text that a spreadsheet would run as a formula.
    version, path
        The version to read of each input dataset; the group or ROOT tree in each input.
    output_path
        The Zarr group or ROOT tree to write.
    input_format, output_format
        Names such as `"csv"`, where the files' names do not tell.
    compression, bundle, progress, message
        As in `to_zarr`.
    storage_options
        For the inputs and the output that are URLs, which must then have one host or bucket.

    Returns
    -------
    ConvertReport
        With the number of `rows`, the `dataset` if the output is Zarr, and what was `left_behind`.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("fixes.csv").write_text("bird,lon\\n007,4.5\\n012,5\\n007,4.75\\n")
    >>> report = awkzarr.convert("fixes.csv", "fixes.zarr", where="lon < 5")
    >>> report.dataset.read().to_list()
    [{'bird': '007', 'lon': 4.5}, {'bird': '007', 'lon': 4.75}]
    """
    given = dict(locals())
    from awkzarr._convert import conversion, options

    try:
        return conversion.run(options.from_keywords(**given))
    except Exception as error:
        if isinstance(error, Advisable) and error.advice in _ADVICE:
            error.args = (f"{error.reason} {_ADVICE[error.advice]}",)
        raise
