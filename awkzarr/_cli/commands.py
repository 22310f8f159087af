"""What each subcommand does and prints. A public function's docstring is the command's help."""

import json
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TypeVar

import awkward as ak
import numpy as np

import awkzarr
from awkzarr._api.editing import chosen_rows
from awkzarr._api.opening import open_snapshot, snapshot_of
from awkzarr._convert import UsageError
from awkzarr._convert.columns import chosen_paths, key_paths
from awkzarr._core.edit.rows import delete_rows
from awkzarr._core.errors import CorruptDataError, column_name, printable, quoted
from awkzarr._core.format.json_values import encode_attrs
from awkzarr._core.maintain.verify import REPAIR_HINT, is_log_damage
from awkzarr._core.read.snapshot import Snapshot
from awkzarr._core.read.view import View
from awkzarr._core.storage.location import locate
from awkzarr._display import tree_view
from awkzarr._display.summaries import full_overview, with_objects
from awkzarr._display.wording import counted, size

T = TypeVar("T")

_DEMO_EVENTS = 500_000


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
        found |= {"version": dataset.version, "objects": objects}
        print(json.dumps(found, indent=2, allow_nan=False))
    else:
        # Unlike a Dataset's repr, `full_overview` raises if a part document is damaged.
        overview = with_objects(full_overview(dataset._view))
        print(tree_view.as_text(overview, whole=bool(args.columns)))


def head(args: Namespace) -> None:
    """Show a dataset's first rows."""
    print(_open(args, args.where).head(args.rows))


def convert(args: Namespace) -> None:
    """Copy the rows of one or more inputs to an output, all of them or none."""
    keywords = dict(vars(args))
    del keywords["run"]
    keywords["version"] = keywords.pop("at")
    keywords["compression"] = None if args.compression == "none" else args.compression
    report = awkzarr.convert(**keywords)
    print(f"{report.output}: {report.summary}")
    written = None if args.update_on else report.dataset
    if written is not None and (objects := written._view.source.object_count()):
        print(f"This version is stored in {counted(objects, 'object')}.")
    for line in report.left_behind:
        print(line)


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
        args.store, path=args.path, bundle=args.bundle, progress=args.progress, message=args.message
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
    report = awkzarr.vacuum(
        args.store, path=args.path, older_than=args.older_than, keep=args.keep, message=args.message
    )
    freed = f"removed {counted(report.objects, 'object')} ({size(report.nbytes)})"
    print(f"{printable(args.store)}: {freed}.", *report.notes, sep="\n")


def purge(args: Namespace) -> None:
    """Erase every value that the latest version lacks, and end all earlier versions."""
    report = awkzarr.purge(
        args.store,
        path=args.path,
        older_than=args.older_than,
        progress=args.progress,
        message=args.message,
    )
    print(f"{printable(args.store)}: {report}")


def delete(args: Namespace) -> None:
    """Delete the rows for which a filter is true. `restore` brings them back."""
    name = printable(args.store)
    before = snapshot_of(args.store, args.path, None)
    rows = chosen_rows(View(before), None, args.where, args.progress)
    if args.dry_run:
        print(f"{name}: would delete {rows.count:,} of {counted(before.length, 'row')}.")
        return
    after = delete_rows(before, rows, args.message)
    deleted = f"deleted {rows.count:,} of {counted(before.length, 'row')}"
    print(f"{name}: {deleted}, in version {after.version}.")


def index(args: Namespace) -> None:
    """Index a key, so that finding rows by it is quick, or list or remove the indexes."""
    name, dataset = printable(args.store), awkzarr.open(args.store, path=args.path)
    if not args.key:
        if args.drop or args.message:
            raise UsageError("name the columns of the key.")
        keys = (one if isinstance(one, str) else ",".join(one) for one in dataset.indexes)
        print("\n".join(map(printable, keys)) or f"{name} has no index.")
        return
    paths = key_paths(dataset._view, args.key)
    change = awkzarr.drop_index if args.drop else awkzarr.create_index
    version = change(dataset, paths, message=args.message).version
    done, key = "removed the index on" if args.drop else "indexed", map(column_name, paths)
    print(f"{name}: {done} {' and '.join(key)}, in version {version}.")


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
    dataset = awkzarr.restore(args.store, args.version, path=args.path, message=args.message)
    rows = counted(len(dataset), "row")
    print(f"{printable(args.store)}: restored {rows}, as version {dataset.version}.")


def tag(args: Namespace) -> None:
    """Name a version and keep it readable, or remove such a name."""
    store, name = printable(args.store), quoted(args.name)
    if args.remove and args.at is not None:
        raise UsageError("--remove takes no --at.")
    if args.remove:
        awkzarr.untag(args.store, args.name, path=args.path, message=args.message)
        print(f"{store}: removed the tag {name}.")
    else:
        tagged = awkzarr.tag(args.store, args.name, args.at, path=args.path, message=args.message)
        number = snapshot_of(tagged, None, None).state.tags[args.name]
        print(f"{store}: {name} names version {number}.")


def repair(args: Namespace) -> None:
    """Say what can be kept of a dataset with a damaged log or lost parts. It deletes nothing."""
    try:
        report = awkzarr.repair(
            args.store,
            path=args.path,
            apply=args.apply,
            accept_doubts=args.accept_doubts,
            message=args.message,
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


def demo(args: Namespace) -> None:
    """Write a made-up jagged dataset to a temporary folder, read it back and check it."""
    events = _demo_events()
    print(f"Made {len(events):,} events, each with any number of muons:\n")
    events.type.show(stream=sys.stdout)
    with tempfile.TemporaryDirectory(prefix="awkzarr-demo-") as folder:
        store = Path(folder, "events.zarr")
        print()
        dataset = _timed("ak.to_zarr(events, store)", lambda: awkzarr.to_zarr(events, store))
        whole = _timed("ak.from_zarr(store)", lambda: awkzarr.from_zarr(store))
        column = _timed(
            'ak.from_zarr(store, columns="muons.pt")',
            lambda: awkzarr.from_zarr(store, columns="muons.pt"),
        )
        row = _timed("awkzarr.open(store)[123_456]", lambda: awkzarr.open(store)[123_456])
        stored = dataset.verify().nbytes
    if not (
        whole.layout.form.to_dict() == events.layout.form.to_dict()
        and ak.array_equal(whole, events)
        and ak.array_equal(column.muons.pt, events.muons.pt)
        and row.to_list() == events[123_456].to_list()
    ):
        raise awkzarr.AwkzarrError("the demo did not read back what it wrote")
    print(f"\nSize: {size(events.nbytes)} in memory, {size(stored)} in Zarr.")
    print("Checked: every read equals what was written, and every stored object is whole.")


def _timed(label: str, work: Callable[[], T]) -> T:
    """Call `work`, and print how long it took beside the label."""
    start = time.perf_counter()
    result = work()
    print(f"{label:<42}{1000 * (time.perf_counter() - start):7.1f} ms")
    return result


def _demo_events() -> ak.Array:
    random = np.random.default_rng(0)
    counts = random.poisson(2.5, _DEMO_EVENTS)
    total = int(counts.sum())
    muons = ak.zip(
        {
            "pt": (5 + random.exponential(20, total)).astype(np.float32),
            "eta": random.normal(0, 1.2, total).astype(np.float32),
            "charge": random.choice(np.array([-1, 1], np.int8), total),
        }
    )
    return ak.Array(
        {
            "event": np.arange(_DEMO_EVENTS),
            "met": ak.mask(random.exponential(30, _DEMO_EVENTS).astype(np.float32), counts > 0),
            "muons": ak.unflatten(muons, counts),
        }
    )
