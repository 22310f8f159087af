"""The options of a conversion, and the checks that need no input to be read."""

import codecs
import glob
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import EllipsisType
from typing import Any, Literal, get_args
from urllib.parse import urlsplit

import numpy as np

import awkzarr
from awkzarr._api.opening import snapshot_of
from awkzarr._convert import UsageError, formats
from awkzarr._convert.columns import (
    key_paths,
)
from awkzarr._convert.flags import flag
from awkzarr._convert.formats import ZARR, Format
from awkzarr._convert.input_file import (
    CsvOptions,
    is_url,
)
from awkzarr._convert.output_file import (
    Compression,
    OutputFile,
    check_free,
)
from awkzarr._core.edit.by_key import Unmatched
from awkzarr._core.errors import (
    listed,
    printable,
    quoted,
)
from awkzarr._core.filter import Expr
from awkzarr._core.read.item_cuts import Items
from awkzarr._core.read.view import View
from awkzarr._core.secrets import url_name


@dataclass(frozen=True, kw_only=True)
class ConvertOptions:
    """One field for each argument of `awkzarr.convert`, checked and in one spelling."""

    inputs: Sequence[str]
    output: str
    #: Names from `formats.FORMATS`. With None, a file's first bytes or its suffix decide.
    input_format: str | None = None
    output_format: str | None = None
    #: The group or ROOT tree to read in each input, and the group or tree to write.
    path: str | None = None
    output_path: str | None = None
    #: The version to read of each input. The inputs must then be datasets.
    version: int | str | None = None
    #: Patterns such as "muons.{pt,eta}". With none, every column is copied.
    columns: Sequence[str] = ()
    #: A filter expression. Without one, every row is copied.
    where: str | Expr | None = None
    items: Items | None = None
    explode: Sequence[str] = ()
    group_by: Sequence[str] = ()
    into: str | None = None
    order_by: Sequence[str] = ()
    per_row: Sequence[str] = ()
    csv: CsvOptions = CsvOptions()  # noqa: RUF009
    formula_guard: bool = True
    #: Rules such as "HLT_*=false".
    missing: Sequence[str] = ()
    nest: bool = False
    skip_unreadable: bool = False
    #: As in `to_zarr`: refuse an output that exists, replace it, or append to it.
    mode: Literal["w-", "w", "a"] = "w-"
    #: The columns of a key. If there are any, the inputs update the output, as in `update_rows`.
    update_on: Sequence[str] = ()
    unmatched: Unmatched | None = None
    evolve: bool = False
    #: With `...`, the compression is that of the dataset that is appended to or copied.
    compression: Compression | EllipsisType = ...
    #: With None, the dataset that is appended to or copied decides whether to write bundles.
    bundle: bool | None = None
    progress: bool | None = None
    message: str | None = None
    storage_options: Mapping[str, Any] | None = None

    @property
    def name(self) -> str:
        """The output's name for messages."""
        return printable(url_name(self.output) if is_url(self.output) else self.output)

    def storage_for(self, location: str) -> Mapping[str, Any] | None:
        return self.storage_options if is_url(location) else None

    @property
    def place(self) -> dict[str, Any]:
        """The keywords that name a Zarr output, for the functions that take a `store`."""
        storage = self.storage_for(self.output)
        return {"store": self.output, "path": self.output_path, "storage_options": storage}

    def output_file(self) -> OutputFile:
        compression = "auto" if self.compression is ... else self.compression
        path, guard = Path(self.output).expanduser(), self.formula_guard
        return OutputFile(path, self.mode == "w", compression, self.output_path, (), guard)


def from_keywords(
    *, inputs: Any, output: Any, append: bool, overwrite: bool, **given: Any
) -> ConvertOptions:
    """Return the options for the arguments of `awkzarr.convert`, or raise if they cannot work."""
    names = [name for one in _listed(inputs) for name in _matches(_location(one))]
    if not names:
        raise UsageError("there is no input.")
    output, tree = formats.split_tree(_location(output))
    given["output_path"] = tree or given["output_path"]
    if isinstance(rules := given["missing"], Mapping):
        given["missing"] = [f"{key}={json.dumps(x, default=_plain)}" for key, x in rules.items()]
    for name in ("columns", "missing", "explode", "update_on", "group_by", "order_by", "per_row"):
        given[name] = _listed(given[name])
    given["items"] = _items(given["items"])
    if append + overwrite + bool(given["update_on"]) > 1:
        raise UsageError(
            f"choose one of {flag('--append')}, {flag('--overwrite')} and {flag('--update-on')}."
        )
    csv = _csv_options(**{name: given.pop(name) for name in CsvOptions._fields})
    mode: Any = "a" if append else "w" if overwrite else "w-"
    options = ConvertOptions(inputs=names, output=output, mode=mode, csv=csv, **given)
    _check(options)
    return options


def _listed(values: Any) -> list[Any]:
    """Return an argument that may be None, one value or several as a list."""
    is_one = isinstance(values, str | bytes) or not isinstance(values, Iterable)
    return [] if values is None else [values] if is_one else list(values)


def _items(items: Any) -> Any:
    """Return `items=` as `Dataset.select` takes it: "Mu_*: Mu_pt > 30" becomes a mapping."""
    filters = [items] if isinstance(items, str) else items if isinstance(items, Sequence) else []
    texts = (one for one in filters if isinstance(one, str))
    named = [found for one in texts if (found := re.fullmatch(r"([^\[('\"`]+):(.*)", one, re.S))]
    pairs = {found[1].strip(): found[2].strip() for found in named}
    if named and len(pairs) < len(filters):
        raise UsageError(f"if one {flag('--items')} names its lists, each must name other lists.")
    return pairs or items


def _plain(value: Any) -> Any:
    """Return a value of `missing=` that JSON lacks as a number, or as text such as a time's."""
    return value.item() if isinstance(value, np.number | np.bool_) else str(value)


def _location(place: Any) -> str:
    if not isinstance(place, str | os.PathLike):
        raise TypeError(
            f"convert takes paths and URLs, not a {type(place).__name__}. To store data that is "
            "open or in memory, use to_zarr or append_grouped."
        )
    return os.fsdecode(place)


def _matches(location: str) -> list[str]:
    """Return the files that a pattern matches, or else the location itself."""
    file, tree = formats.split_tree(location)
    if is_url(file) or os.path.lexists(path := os.path.expanduser(file)) or "*" not in file:
        return [location]
    return [f"{one}:{tree}" if tree else one for one in sorted(glob.glob(path))] or [location]


def _csv_options(
    delimiter: str | None,
    decimal: str | None,
    header_line: Any,
    data_line: Any,
    quotes: bool | None,
    encoding: str | None,
    types: Any,
) -> CsvOptions:
    delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n\0'):
        raise UsageError(f"{flag('--delimiter')} takes one character, and no quote or newline.")
    if not (header_line is None or (type(header_line) is int and header_line >= 0)):
        raise UsageError(f"{flag('--header-line')} takes a line's number, or 0 for no header.")
    if not (data_line is None or (type(data_line) is int and data_line > (header_line or 0))):
        raise UsageError(f"{flag('--data-line')} takes the number of a line below the header.")
    if encoding is not None:
        try:
            "".encode(encoding)
        except LookupError:
            raise UsageError(f"{flag('--encoding')}: {quoted(encoding)} is unknown.") from None
        encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    pairs = (
        types.items()
        if isinstance(types, Mapping)
        else (one.rpartition("=")[::2] for one in _listed(types))
    )
    rules = [(pattern, kind) for pattern, kind in pairs]
    if not all(pattern and isinstance(kind, str) for pattern, kind in rules):
        example = flag("--types", {"id": "text"})
        raise UsageError(f"give columns and the names of their types, as in {example}.")
    return CsvOptions(delimiter, decimal, header_line, data_line, quotes, encoding, rules)


def _check(options: ConvertOptions) -> None:
    """Refuse a value that is none of an option's choices, and an option that needs another."""
    for name, value, choices in (
        ("--from", options.input_format, formats.READABLE),
        ("--to", options.output_format, formats.WRITABLE),
        ("--unmatched", options.unmatched, get_args(Unmatched)),
        ("--decimal", options.csv.decimal, (".", ",")),
        ("--compression", options.compression, ("auto", "fast", "small")),
    ):
        if value not in (None, ..., *choices):
            raise UsageError(f"{flag(name)} takes one of {listed(choices, 20)}, not {value!r}.")
    for name, given, other, needed in (
        ("--unmatched", options.unmatched, "--update-on", options.update_on),
        ("--group-by", options.group_by, "--into", options.into),
        ("--into", options.into, "--group-by", options.group_by),
        ("--order-by", options.order_by, "--group-by", options.group_by),
        ("--per-row", options.per_row, "--group-by", options.group_by),
    ):
        if given and not needed:
            raise UsageError(f"{flag(name)} needs {flag(other)}.")
    if options.group_by and options.update_on:
        raise UsageError(
            f"{flag('--group-by')} does not go with {flag('--update-on')}. To add items to the "
            f"rows that have their keys, use {flag('--append')}."
        )
    # Keys for one server must not be sent to another.
    urls = filter(is_url, (*options.inputs, options.output))
    if options.storage_options and len({urlsplit(url.split("::")[-1])[:2] for url in urls}) != 1:
        raise UsageError("storage_options needs URLs that all have one host or bucket.")


def check_output(options: ConvertOptions, kind: Format) -> None:
    """Refuse an output or a flag that cannot work, before time is spent on scanning the inputs."""
    output = Path(options.output).expanduser()
    for name in options.inputs:
        # Refuse an input that is the output: a second run of `convert *.zarr all.zarr --overwrite`
        # would double the rows.
        same_group = kind is not ZARR or options.path == options.output_path
        if same_group and _same_file(Path(formats.split_tree(name)[0]).expanduser(), output):
            raise UsageError(f"{printable(name)} is both an input and the output.")
    if kind is not ZARR:
        _check_file_output(options, kind)
    elif options.update_on:
        key_paths(View(snapshot_of(**options.place)), options.update_on)
    else:
        # Opening a Writer checks the place and the mode, and writes nothing.
        awkzarr.Writer(**options.place, mode=options.mode, message=options.message).abort()


def _check_file_output(options: ConvertOptions, kind: Format) -> None:
    for name, given in (
        ("--append", options.mode == "a"),
        ("--update-on", options.update_on),
        ("--evolve", options.evolve),
        ("--bundle", options.bundle),
        ("--message", options.message),
        ("--output-path", options.output_path and not kind.has_groups),
    ):
        if given:
            raise UsageError(f"{flag(name)} needs a Zarr output.")
    if kind.is_text and options.compression not in (..., "auto"):
        raise UsageError(
            f"{flag('--compression')} is not for JSON or CSV. For gzip, end the name in .gz."
        )
    check_free(options.output_file())


def _same_file(a: Path, b: Path) -> bool:
    return os.path.exists(a) and os.path.exists(b) and a.samefile(b)
