"""The subcommand `demo`."""

import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import awkward as ak
import numpy as np

import awkzarr
from awkzarr._display.wording import size

T = TypeVar("T")

_EVENTS = 500_000


def demo(args: Namespace) -> None:
    """Write a made-up jagged dataset to a temporary folder, read it back and check it."""
    events = _events()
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
    start = time.perf_counter()
    result = work()
    print(f"{label:<42}{1000 * (time.perf_counter() - start):7.1f} ms")
    return result


def _events() -> ak.Array:
    random = np.random.default_rng(0)
    counts = random.poisson(2.5, _EVENTS)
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
            "event": np.arange(_EVENTS),
            "met": ak.mask(random.exponential(30, _EVENTS).astype(np.float32), counts > 0),
            "muons": ak.unflatten(muons, counts),
        }
    )
