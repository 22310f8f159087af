"""The subcommands and their flags."""

import argparse
import re
from collections.abc import Callable
from datetime import timedelta
from typing import NoReturn

import awkzarr
from awkzarr._cli import convert
from awkzarr._cli.commands import (
    add_arguments,
    add_at,
    add_bundle,
    add_columns,
    add_evolve,
    add_progress,
    add_where,
    compact,
    delete,
    head,
    history,
    info,
    purge,
    repair,
    restore,
    tag,
    vacuum,
    verify,
    version,
)
from awkzarr._cli.demo import demo
from awkzarr._convert import UsageError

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

    sub = on_dataset(info)
    add_at(sub)
    add_evolve(sub)
    add_columns(sub)
    sub.add_argument("--json", action="store_true", help="print strict JSON, for programs")

    sub = on_dataset(head)
    add_at(sub)
    add_evolve(sub)
    add_columns(sub)
    add_where(sub)
    sub.add_argument(
        "-n", "--rows", type=_count, default=5, metavar="N", help="how many rows (default: 5)"
    )

    convert.add_arguments(command(convert.convert))

    sub = on_dataset(delete)
    add_where(sub, required=True)
    sub.add_argument("--dry-run", action="store_true", help="only count the rows")
    add_progress(sub)

    on_dataset(history).add_argument(
        "--json", action="store_true", help="print strict JSON, for programs"
    )
    on_dataset(restore).add_argument(
        "version",
        type=version,
        metavar="VERSION",
        help="a number, a tag, or a negative number from the end: -2 undoes the last commit",
    )
    sub = on_dataset(tag)
    sub.add_argument("name", metavar="NAME")
    add_at(sub)
    sub.add_argument("--remove", action="store_true", help="remove the tag")

    sub = on_dataset(verify)
    add_at(sub)
    add_progress(sub)

    sub = on_dataset(compact)
    add_bundle(sub)
    add_progress(sub)

    sub = on_dataset(vacuum)
    sub.add_argument(
        "--keep",
        type=_count_or_age,
        metavar="COUNT_OR_AGE",
        help="spare so many versions, or those of the last 30d, say (default: the latest)",
    )
    _add_older_than(sub)

    sub = on_dataset(purge)
    _add_older_than(sub)
    add_progress(sub)

    add_arguments(on_dataset(repair))
    return main


def _add_older_than(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--older-than",
        type=_age,
        default="7d",
        metavar="AGE",
        help="delete an uncommitted part only at this age, as its writer may be running: "
        "0, or a number with s, m, h, d or w (default: 7d)",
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


def _count_or_age(text: str) -> int | timedelta:
    if text.isdecimal() and not int(text):
        raise argparse.ArgumentTypeError("the latest version always stays, so give 1 or more")
    return int(text) if text.isdecimal() else _age(text)
