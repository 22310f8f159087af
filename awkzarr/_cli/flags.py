"""The flags that several subcommands share."""

import argparse

from awkzarr._api.versions import NUMBER


def add_columns(sub: argparse.ArgumentParser) -> None:
    sub.add_argument(
        "-c",
        "--columns",
        action="append",
        metavar="PATTERN",
        help="only these columns, as in met,muons.pt or 'muons.{pt,eta}' or 'HLT_*'; "
        "'!HLT_*' leaves those out; may be repeated",
    )


def add_where(sub: argparse.ArgumentParser, *, required: bool = False) -> None:
    sub.add_argument(
        "--where",
        required=required,
        metavar="FILTER",
        help="only the rows for which this is true, as in 'met > 20 and any(muons.pt > 30)'",
    )


def add_progress(sub: argparse.ArgumentParser) -> None:
    sub.add_argument(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show a bar (default: in a terminal, after two seconds)",
    )


def add_bundle(sub: argparse.ArgumentParser) -> None:
    sub.add_argument(
        "--bundle",
        action=argparse.BooleanOptionalAction,
        help="put small buffers together in a few Zarr arrays, which makes far fewer files "
        "(default: as the dataset has them, or else not)",
    )


def version(text: str) -> int | str:
    return int(text) if NUMBER.fullmatch(text) else text


def add_at(sub: argparse.ArgumentParser) -> None:
    sub.add_argument(
        "--at",
        type=version,
        metavar="VERSION",
        help="a number, a negative one from the end, or a tag (default: the latest)",
    )


def add_evolve(sub: argparse.ArgumentParser) -> None:
    sub.add_argument(
        "--evolve", action="store_true", help="let the stores of a pattern differ in their fields"
    )
