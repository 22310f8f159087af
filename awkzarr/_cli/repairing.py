"""The subcommand `repair`. Its docstring is its help."""

from argparse import ArgumentParser, Namespace

import awkzarr
from awkzarr._core.errors import CorruptDataError, printable


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--apply", action="store_true", help="commit what can be kept, so that writing works again"
    )
    parser.add_argument(
        "--accept-doubts",
        action="store_true",
        help="commit it even if deleted rows or older values may come back",
    )


def repair(args: Namespace) -> None:
    """Say what can be kept of a dataset with a damaged log or lost parts. It deletes nothing."""
    try:
        report = awkzarr.repair(
            args.store, path=args.path, apply=args.apply, accept_doubts=args.accept_doubts
        )
    except CorruptDataError as error:
        if not error.damage:
            raise
        report = awkzarr.repair(args.store, path=args.path)
    print(report)
    if report.needs_apply:
        advice = "Use --apply."
        if report.doubts:
            advice = (
                "A repair could bring back deleted rows or outdated values. Put back what is lost, "
                "or use --apply --accept-doubts."
            )
        raise CorruptDataError(f"{printable(args.store)}: nothing was changed. {advice}")
