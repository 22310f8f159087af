"""The subcommands that look at one dataset or maintain it. A docstring is a command's help."""

import argparse
import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

import awkzarr
from awkzarr._api.editing import chosen_rows
from awkzarr._api.opening import open_snapshot, snapshot_of
from awkzarr._api.versions import NUMBER
from awkzarr._convert import UsageError
from awkzarr._convert.columns import chosen_paths
from awkzarr._core.edit.rows import delete_rows
from awkzarr._core.errors import CorruptDataError, printable, quoted
from awkzarr._core.format.json_values import encode_attrs
from awkzarr._core.maintain.verify import REPAIR_HINT, is_log_damage
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.view import View
from awkzarr._core.storage.location import locate
from awkzarr._display import tree_view
from awkzarr._display.overview import full_overview, with_objects
from awkzarr._display.wording import counted, size


def _open(args: Namespace, where: str | None = None) -> awkzarr.Dataset:
    dataset = awkzarr.open(args.store, path=args.path, version=args.at, evolve=args.evolve)
    view = dataset._view
    paths = chosen_paths([view.node], args.columns, view.name) if args.columns else None
    return dataset.select(columns=paths, where=where)


def info(args: Namespace) -> None:
    """Show a dataset's size, fields, statistics and attrs, without reading its rows."""
    dataset = _open(args)
    if args.json:
        found = dataset.describe().to_dict() | {"attrs": encode_attrs(dict(dataset.attrs))}
        objects = dataset._view.source.object_count()
        found |= {"version": dataset.version, "objects": objects and objects.total}
        print(json.dumps(found, indent=2, allow_nan=False))
    else:
        # Unlike the repr, this raises if a part's record is damaged.
        overview = with_objects(full_overview(dataset._view))
        print(tree_view.as_text(overview, whole=bool(args.columns)))


def head(args: Namespace) -> None:
    """Show a dataset's first rows."""
    print(_open(args, args.where).head(args.rows))


def verify(args: Namespace) -> None:
    """Check every stored object of a dataset, and list any damage."""
    dataset = awkzarr.open(args.store, path=args.path, version=args.at, evolve=True)
    name = printable(args.store)
    try:
        report = dataset.verify(progress=args.progress)
    except CorruptDataError as error:
        if not error.damage:
            raise
        for damage in error.damage:
            print(printable(str(damage)))
        text = f"{name}: {counted(len(error.damage), 'damaged object')}."
        if any(map(is_log_damage, error.damage)):
            text += f" {REPAIR_HINT}"
        raise CorruptDataError(text) from None
    print(
        f"{name}: no damage in {counted(report.rows, 'row')} "
        f"({counted(report.parts, 'part')}, {counted(report.objects, 'object')}, "
        f"{size(report.nbytes)}).",
        *report.notes,
        sep="\n",
    )


def compact(args: Namespace) -> None:
    """Merge the small parts that many appends leave, and fold in deletions and updates."""
    before = open_snapshot(locate(args.store, args.path))
    dataset = awkzarr.compact(
        args.store, path=args.path, bundle=args.bundle, progress=args.progress
    )
    after = dataset._view.source
    name, parts = printable(args.store), before.part_count or 0
    if isinstance(after, Snapshot) and after.state.parts == before.state.parts:
        print(f"{name}: nothing to merge in {counted(parts, 'part')}.")
    else:
        print(
            f"{name}: merged {counted(parts, 'part')} into {after.part_count:,}. "
            "`awkzarr vacuum` frees the old ones."
        )


def vacuum(args: Namespace) -> None:
    """Delete the parts that only earlier versions need, and those that failed writes left."""
    report = awkzarr.vacuum(args.store, path=args.path, older_than=args.older_than, keep=args.keep)
    freed = f"removed {counted(report.objects, 'object')} ({size(report.nbytes)})"
    print(f"{printable(args.store)}: {freed}.", *report.notes, sep="\n")


def purge(args: Namespace) -> None:
    """Erase every value that the latest version lacks, and end all earlier versions."""
    report = awkzarr.purge(
        args.store, path=args.path, older_than=args.older_than, progress=args.progress
    )
    print(f"{printable(args.store)}: {report}")


# JOINED: The subcommands that delete rows and handle versions. A docstring is a command's help.


def delete(args: Namespace) -> None:
    """Delete the rows for which a filter is true. `restore` brings them back."""
    name = printable(args.store)
    before = snapshot_of(args.store, args.path, None)
    rows = chosen_rows(View(before), None, args.where, args.progress)
    if args.dry_run:
        print(f"{name}: would delete {rows.count:,} of {counted(before.length, 'row')}.")
        return
    after = delete_rows(before, rows)
    deleted = f"deleted {rows.count:,} of {counted(before.length, 'row')}"
    print(f"{name}: {deleted}, in version {after.version}.")


def history(args: Namespace) -> None:
    """List a dataset's versions, with their tags and whether their data is gone."""
    found = awkzarr.history(args.store, path=args.path)
    if args.json:
        rows = [asdict(one) | {"time": one.time and one.time.isoformat()} for one in found]
        print(json.dumps(rows, indent=2))
    else:
        print(found)


def restore(args: Namespace) -> None:
    """Make an earlier version the latest again. It copies nothing."""
    dataset = awkzarr.restore(args.store, args.version, path=args.path)
    rows = counted(len(dataset), "row")
    print(f"{printable(args.store)}: restored {rows}, as version {dataset.version}.")


def tag(args: Namespace) -> None:
    """Name a version and keep it readable, or remove such a name."""
    store, name = printable(args.store), quoted(args.name)
    if args.remove and args.at is not None:
        raise UsageError("--remove takes no --at.")
    if args.remove:
        awkzarr.untag(args.store, args.name, path=args.path)
        print(f"{store}: removed the tag {name}.")
    else:
        tagged = awkzarr.tag(args.store, args.name, args.at, path=args.path)
        number = snapshot_of(tagged, None, None).state.tags[args.name]
        print(f"{store}: {name} names version {number}.")


# JOINED: The subcommand `repair`. Its docstring is its help.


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


# JOINED: The flags that several subcommands share.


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
