"""The subcommands and their flags."""

import argparse
import re
from collections.abc import Callable
from datetime import timedelta
from typing import NoReturn

import awkzarr
from awkzarr._cli import datasets
from awkzarr._cli.convert import convert
from awkzarr._cli.demo import demo
from awkzarr._convert import UsageError
from awkzarr._convert.formats import READABLE, WRITABLE

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def parser() -> argparse.ArgumentParser:
    """A parser whose result has `run`, the function to call with it."""
    # With abbreviations, any new flag could break a script that works today.
    main = _Parser(
        prog="awkzarr",
        description="Look at, convert and maintain ragged and nested data in Zarr.",
        allow_abbrev=False,
    )
    main.add_argument("--version", action="version", version=f"awkzarr {awkzarr.__version__}")
    commands = main.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(run: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        about = run.__doc__ or ""
        sub = commands.add_parser(run.__name__, help=about, description=about, allow_abbrev=False)
        sub.set_defaults(run=run)
        return sub

    def on_dataset(run: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        sub = command(run)
        sub.add_argument("store", metavar="STORE", help="a folder, a .zip file or a URL")
        sub.add_argument("--path", metavar="GROUP", help="the dataset's group inside the store")
        return sub

    command(demo)

    sub = on_dataset(datasets.info)
    _add_columns(sub)
    sub.add_argument("--json", action="store_true", help="print strict JSON, for programs")

    sub = on_dataset(datasets.head)
    _add_columns(sub)
    _add_where(sub)
    sub.add_argument(
        "-n", "--rows", type=_count, default=5, metavar="N", help="how many rows (default: 5)"
    )

    _add_convert(command(convert))
    _add_progress(on_dataset(datasets.verify))
    _add_progress(on_dataset(datasets.compact))

    on_dataset(datasets.vacuum).add_argument(
        "--older-than",
        type=_age,
        default="7d",
        metavar="AGE",
        help="spare what is younger, which a running writer may still commit: "
        "0, or a number with s, m, h, d or w (default: 7d)",
    )
    on_dataset(datasets.repair).add_argument(
        "--apply", action="store_true", help="commit what can be kept, so that writing works again"
    )
    return main


def _add_convert(sub: argparse.ArgumentParser) -> None:
    sub.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="Zarr, Parquet, Feather, ROOT, JSON, JSON Lines or GeoJSON",
    )
    sub.add_argument("output", metavar="OUTPUT", help="Zarr, Parquet or JSON Lines")
    _add_columns(sub)
    _add_where(sub)
    sub.add_argument("--path", metavar="NAME", help="the Zarr group or ROOT tree in each input")
    sub.add_argument("--output-path", metavar="GROUP", help="the group to write in a Zarr output")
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
    sub.add_argument(
        "--evolve",
        action="store_true",
        help="let the inputs and a Zarr output differ in their fields and union members",
    )
    sub.add_argument(
        "--compression",
        choices=("auto", "fast", "small", "none"),
        default="auto",
        help="for a Zarr or Parquet output (default: auto)",
    )
    _add_progress(sub)


def _add_columns(sub: argparse.ArgumentParser) -> None:
    sub.add_argument(
        "-c",
        "--columns",
        action="append",
        metavar="PATTERN",
        help="only these columns, as in met,muons.pt or 'muons.{pt,eta}' or 'HLT_*'; "
        "'!HLT_*' leaves those out; may be repeated",
    )


def _add_where(sub: argparse.ArgumentParser) -> None:
    sub.add_argument(
        "--where",
        metavar="FILTER",
        help="only the rows for which this is true, as in 'met > 20 and any(muons.pt > 30)'",
    )


def _add_progress(sub: argparse.ArgumentParser) -> None:
    sub.add_argument(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show a bar (default: in a terminal, after two seconds)",
    )


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 0 or more")
    return int(text)


def _age(text: str) -> timedelta:
    if text == "0":
        return timedelta(0)
    if found := re.fullmatch(r"(\d{1,5}(?:\.\d+)?)([smhdw])", text):
        return timedelta(**{_UNITS[found[2]]: float(found[1])})
    raise argparse.ArgumentTypeError(f"{text!r} is not an age such as 30m, 12h, 7d or 0")
