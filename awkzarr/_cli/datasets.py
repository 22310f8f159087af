"""The subcommands that look at one dataset or maintain it. A docstring is a command's help."""

import json
from argparse import Namespace

import awkzarr
from awkzarr._api.opening import open_snapshot
from awkzarr._convert.columns import chosen_paths
from awkzarr._core.errors import CorruptDataError, printable
from awkzarr._core.format.values import encode_attrs
from awkzarr._core.maintain.verification import REPAIR_HINT, is_log_damage
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.storage.location import locate
from awkzarr._display import text_view
from awkzarr._display.overview import full_overview, with_objects
from awkzarr._display.wording import counted, size


def _open(args: Namespace, where: str | None = None) -> awkzarr.Dataset:
    dataset = awkzarr.open(args.store, path=args.path, version=args.at, evolve=args.evolve)
    view = dataset._view
    paths = chosen_paths(view.form, args.columns, view.name) if args.columns else None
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
        print(text_view.render(overview, whole=bool(args.columns)))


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
