"""The parser of the command line: each subcommand with its flags."""

import argparse
import re
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import NoReturn, get_args

import awkzarr
from awkzarr._api.maintenance import NUMBER
from awkzarr._cli import commands
from awkzarr._convert import UsageError
from awkzarr._convert.formats import READABLE, WRITABLE
from awkzarr._core.edit.by_key import Unmatched

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class _Parser(ArgumentParser):
    """Raises `UsageError` where argparse would print the usage and exit."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def parsed(argv: Sequence[str]) -> argparse.Namespace:
    """Parse a command line, or raise `UsageError`."""
    args, rest = (main := parser()).parse_known_args(argv)
    # Before Python 3.12, argparse ends a list of arguments at the first flag, even an empty list.
    if "key" in args and not any(one.startswith("-") for one in rest):
        args.key, rest = args.key + rest, []
    return main.parse_args(argv) if rest else args


def parser() -> ArgumentParser:
    """Return the parser. The namespace that it gives has `run`, the subcommand's function."""
    # Flags cannot be abbreviated, since a new flag could make a script's abbreviation ambiguous.
    main = _Parser(
        prog="awkzarr",
        description="Look at, convert and maintain ragged and nested data in Zarr.",
        allow_abbrev=False,
    )
    main.add_argument("--version", action="version", version=f"awkzarr {awkzarr.__version__}")
    subparsers = main.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(run: Callable[[argparse.Namespace], None]) -> ArgumentParser:
        about = run.__doc__ or ""
        sub = subparsers.add_parser(run.__name__, help=about, description=about, allow_abbrev=False)
        sub.set_defaults(run=run)
        return sub

    def on_dataset(run: Callable[[argparse.Namespace], None]) -> ArgumentParser:
        sub = command(run)
        sub.add_argument("store", metavar="STORE", help="a folder, a .zip file or a URL")
        sub.add_argument("--path", metavar="GROUP", help="the dataset's group inside the store")
        return sub

    def changing(run: Callable[[argparse.Namespace], None]) -> ArgumentParser:
        _add_message(sub := on_dataset(run))
        return sub

    command(commands.demo)

    sub = on_dataset(commands.info)
    _add_at(sub)
    _add_evolve(sub)
    _add_columns(sub)
    sub.add_argument("--json", action="store_true", help="print strict JSON, for programs")

    sub = on_dataset(commands.head)
    _add_at(sub)
    _add_evolve(sub)
    _add_columns(sub)
    _add_where(sub)
    sub.add_argument(
        "-n", "--rows", type=_count, default=5, metavar="N", help="how many rows (default: 5)"
    )

    _add_convert_flags(command(commands.convert))

    sub = changing(commands.delete)
    _add_where(sub, required=True)
    sub.add_argument("--dry-run", action="store_true", help="only count the rows")
    _add_progress(sub)

    sub = changing(commands.index)
    sub.add_argument(
        "key", nargs="*", metavar="COLUMN", help="the key's columns (default: list the indexes)"
    )
    sub.add_argument("--drop", action="store_true", help="remove the index")

    on_dataset(commands.history).add_argument(
        "--json", action="store_true", help="print strict JSON, for programs"
    )
    changing(commands.restore).add_argument(
        "version",
        type=_version,
        metavar="VERSION",
        help="a number, a tag, or a negative number from the end: -2 undoes the last commit",
    )
    sub = changing(commands.tag)
    sub.add_argument("name", metavar="NAME")
    _add_at(sub)
    sub.add_argument("--remove", action="store_true", help="remove the tag")

    sub = on_dataset(commands.verify)
    _add_at(sub)
    _add_progress(sub)

    sub = changing(commands.compact)
    _add_bundle(sub)
    _add_progress(sub)

    sub = changing(commands.vacuum)
    sub.add_argument(
        "--keep",
        type=_count_or_age,
        metavar="COUNT_OR_AGE",
        help="spare so many versions, or those of the last 30d, say (default: the latest)",
    )
    _add_older_than(sub)

    sub = changing(commands.purge)
    _add_older_than(sub)
    _add_progress(sub)

    _add_repair_flags(changing(commands.repair))
    return main


def _add_convert_flags(sub: ArgumentParser) -> None:
    sub.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="Zarr, Parquet (a file or a folder), Feather, ROOT (also as FILE.root:TREE), "
        "CSV, TSV, NetCDF, JSON, JSON Lines or GeoJSON",
    )
    sub.add_argument(
        "output", metavar="OUTPUT", help="Zarr, Parquet, ROOT, CSV, TSV, JSON Lines or GeoJSON"
    )
    _add_columns(sub)
    _add_where(sub)
    _add_at(sub)
    sub.add_argument("--path", metavar="NAME", help="the group or ROOT tree in each input")
    sub.add_argument("--output-path", metavar="GROUP", help="the Zarr group or ROOT tree to write")
    sub.add_argument(
        "--from",
        dest="input_format",
        choices=READABLE,
        help="the format of the inputs (default: by their first bytes or their names)",
    )
    sub.add_argument(
        "--to",
        dest="output_format",
        choices=WRITABLE,
        help="the format of the output (default: by its name, or else zarr)",
    )
    existing = sub.add_mutually_exclusive_group()
    existing.add_argument("--append", action="store_true", help="add rows to a Zarr output")
    existing.add_argument("--overwrite", action="store_true", help="replace the output")
    existing.add_argument(
        "--update-on",
        action="append",
        metavar="KEY",
        help="update the rows of a Zarr output that have the inputs' keys, as in id or run,event",
    )
    sub.add_argument(
        "--unmatched",
        choices=get_args(Unmatched),
        help="with --update-on, what becomes of a key that the output lacks (default: error)",
    )
    sub.add_argument(
        "--evolve",
        action="store_true",
        help="let the inputs and a Zarr output differ in their fields and union members",
    )
    sub.add_argument(
        "--nest",
        action="store_true",
        help="make Muon_pt and Muon_eta the fields pt and eta of Muon, where their lists agree",
    )
    sub.add_argument(
        "--missing",
        action="append",
        metavar="PATTERN=VALUE",
        help="a value for the columns that an input lacks, as in 'HLT_*=false'; can be repeated",
    )
    sub.add_argument(
        "--skip-unreadable",
        action="store_true",
        help="leave out the columns that cannot be read, with a warning for each",
    )
    sub.add_argument(
        "--compression",
        choices=("auto", "fast", "small", "none"),
        default=...,
        help="for a Zarr, Parquet or ROOT output (default: as the Zarr output or input "
        "remembers, or else auto)",
    )
    _add_bundle(sub)
    _add_progress(sub)
    _add_message(sub)
    _add_list_flags(sub)
    _add_csv_flags(sub)


def _add_list_flags(sub: ArgumentParser) -> None:
    add = sub.add_argument_group("long tables and lists").add_argument
    add(
        "--group-by",
        action="append",
        metavar="KEY",
        help="make a row for each key, as in id or run,event; with --append, add to those rows",
    )
    add("--into", metavar="NAME", help="with --group-by, the list that gets the other columns")
    add("--order-by", action="append", metavar="COLUMN", help="keep each list in this order")
    add(
        "--per-row",
        action="append",
        metavar="COLUMN",
        help="columns that are the same within a key, and stay outside the list",
    )
    add(
        "--items",
        action="append",
        metavar="FILTER",
        help="only these items of a list, as in 'obs.lon > 0'; or of the lists named before a "
        "colon, as in 'Muon_*: Muon_pt > 30'; can be repeated",
    )
    add(
        "--explode",
        action="append",
        metavar="COLUMN",
        help="write a row for each item of this list",
    )


def _add_csv_flags(sub: ArgumentParser) -> None:
    add = sub.add_argument_group("CSV and TSV").add_argument
    add(
        "--types",
        action="append",
        metavar="PATTERN=TYPE",
        help="read columns as text, int, float, bool, time, time-of-day, decimal(9,2), a dtype "
        "such as float32, or times in a format such as %%d/%%m/%%Y; can be repeated",
    )
    add("--delimiter", metavar="CHAR", help="what separates the inputs' fields, such as ';' or tab")
    add(
        "--decimal",
        metavar="MARK",
        help="the inputs' decimal mark, . or , (the other may then separate thousands)",
    )
    add("--header-line", type=_count, metavar="N", help="the header's line, or 0 if there is none")
    add(
        "--data-line",
        type=_count,
        metavar="N",
        help="the first row's line, as below a line of units",
    )
    add(
        "--quotes",
        action=argparse.BooleanOptionalAction,
        help="whether double quotes enclose the inputs' cells, or are plain characters",
    )
    add("--encoding", metavar="NAME", help="for inputs that are not Unicode, such as cp1252")
    add(
        "--no-formula-guard",
        dest="formula_guard",
        action="store_false",
        help="put no apostrophe before text that a spreadsheet would run as a formula",
    )


def _add_repair_flags(sub: ArgumentParser) -> None:
    sub.add_argument(
        "--apply", action="store_true", help="commit what can be kept, so that writing works again"
    )
    sub.add_argument(
        "--accept-doubts",
        action="store_true",
        help="commit it even if deleted rows or older values may come back",
    )


def _add_columns(sub: ArgumentParser) -> None:
    sub.add_argument(
        "-c",
        "--columns",
        action="append",
        metavar="PATTERN",
        help="only these columns, as in met,muons.pt or 'muons.{pt,eta}' or 'HLT_*'; "
        "'!HLT_*' leaves those out; may be repeated",
    )


def _add_where(sub: ArgumentParser, *, required: bool = False) -> None:
    sub.add_argument(
        "--where",
        required=required,
        metavar="FILTER",
        help="only the rows for which this is true, as in 'met > 20 and any(muons.pt > 30)'",
    )


def _add_message(sub: ArgumentParser) -> None:
    sub.add_argument(
        "-m", "--message", metavar="TEXT", help="a note on the change, for `awkzarr history`"
    )


def _add_progress(sub: ArgumentParser) -> None:
    sub.add_argument(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show a bar (default: in a terminal, after two seconds)",
    )


def _add_bundle(sub: ArgumentParser) -> None:
    sub.add_argument(
        "--bundle",
        action=argparse.BooleanOptionalAction,
        help="put small buffers together in a few Zarr arrays, which makes far fewer files "
        "(default: as the dataset remembers, or else in parts that are small or wide)",
    )


def _add_at(sub: ArgumentParser) -> None:
    sub.add_argument(
        "--at",
        type=_version,
        metavar="VERSION",
        help="a number, a negative one from the end, or a tag (default: the latest)",
    )


def _add_evolve(sub: ArgumentParser) -> None:
    sub.add_argument(
        "--evolve", action="store_true", help="let the stores of a pattern differ in their fields"
    )


def _add_older_than(sub: ArgumentParser) -> None:
    sub.add_argument(
        "--older-than",
        type=_age,
        default="7d",
        metavar="AGE",
        help="delete an uncommitted part only at this age, as its writer may be running: "
        "0, or a number with s, m, h, d or w (default: 7d)",
    )


def _version(text: str) -> int | str:
    """Parse a version's number, or else take the text for a tag."""
    return int(text) if NUMBER.fullmatch(text) else text


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 0 or more")
    return int(text)


def _age(text: str) -> timedelta:
    """Parse an age such as "30m" or "7d"."""
    if text == "0":
        return timedelta(0)
    if found := re.fullmatch(r"(\d{1,5}(?:\.\d+)?)([smhdw])", text):
        return timedelta(**{_UNITS[found[2]]: float(found[1])})
    raise argparse.ArgumentTypeError(f"{text!r} is not an age such as 30m, 12h, 7d or 0")


def _count_or_age(text: str) -> int | timedelta:
    if text.isdecimal() and not int(text):
        raise argparse.ArgumentTypeError("the latest version always stays, so give 1 or more")
    return int(text) if text.isdecimal() else _age(text)
