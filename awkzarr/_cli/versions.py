"""The subcommands that delete rows and handle versions. A docstring is a command's help."""

import json
from argparse import Namespace
from dataclasses import asdict

import awkzarr
from awkzarr._api.changing import snapshot_of
from awkzarr._api.editing import chosen_rows
from awkzarr._convert import UsageError
from awkzarr._core.edit import editing
from awkzarr._core.errors import printable, quoted
from awkzarr._core.read.view import View
from awkzarr._display.wording import counted


def delete(args: Namespace) -> None:
    """Delete the rows for which a filter is true. `restore` brings them back."""
    name = printable(args.store)
    before = snapshot_of(args.store, args.path, None)
    rows = chosen_rows(View(before), None, args.where, args.progress)
    if args.dry_run:
        print(f"{name}: would delete {rows.count:,} of {counted(before.length, 'row')}.")
        return
    after = editing.delete_rows(before, rows)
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
