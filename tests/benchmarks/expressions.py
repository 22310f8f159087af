"""Time masks, choices and functions beside awkward and Polars, and at several sizes.

    python -m tests.benchmarks.expressions [--rows 1000 2000000] [--rounds 5]

"memory" computes each expression from rows in memory. "stored" keeps the rows that pass a filter,
from a dataset and from a Parquet file. A ratio above 1 means that awkzarr is faster.
"""

import argparse
import tempfile
import timeit
from functools import partial
from pathlib import Path

import awkward as ak
import numpy as np
import polars as pl

import awkzarr
from awkzarr._core.filter import Expression
from awkzarr._core.layout.forms import split

PT, ETA, MET, ITEM = pl.col("pt"), pl.col("eta"), pl.col("met"), pl.element()
CENTRAL = ETA.list.eval(ITEM.abs().lt(2.4).arg_true())
#: Each expression, with the same in awkward and in Polars.
JOBS = {
    "len(pt[pt > 30])": (
        lambda e: ak.sum(e.pt > 30, axis=1),
        PT.list.eval(ITEM > 30).list.sum(),
    ),
    "sum(pt[abs(eta) < 2.4])": (
        lambda e: ak.sum(e.pt[abs(e.eta) < 2.4], axis=1),
        PT.list.gather(CENTRAL).list.sum(),
    ),
    "pt[pt > 30][0]": (
        lambda e: ak.firsts(e.pt[e.pt > 30]),
        PT.list.filter(ITEM > 30).list.first(),
    ),
    "mean(pt)": (lambda e: ak.mean(e.pt, axis=1), PT.list.mean()),
    "sum(pt if pt > 30 else 0)": (
        lambda e: ak.sum(ak.where(e.pt > 30, e.pt, 0), axis=1),
        PT.list.eval(pl.when(ITEM > 30).then(ITEM).otherwise(0)).list.sum(),
    ),
    "max(pt * cosh(eta))": (
        lambda e: ak.max(e.pt * np.cosh(e.eta), axis=1),
        (PT * ETA.list.eval(ITEM.cosh())).list.max(),
    ),
    "log(met) if met > 30 else 0": (
        lambda e: ak.where(e.met > 30, np.log(e.met), 0),
        pl.when(MET > 30).then(MET.log()).otherwise(0),
    ),
    "round(met, 1)": (lambda e: ak.round(e.met, 1), MET.round(1)),
}


def events(count):
    chance = np.random.default_rng(0)
    lengths = chance.poisson(5, count)
    pt, eta = chance.exponential(30, lengths.sum()), chance.normal(0, 2, lengths.sum())
    lists = {"pt": pt, "eta": eta}
    columns = {name: ak.unflatten(one.astype("f4"), lengths) for name, one in lists.items()}
    return ak.Array(columns | {"met": chance.exponential(30, count)})


def report(name, calls, rounds):
    ours, *theirs = (min(timeit.repeat(call, number=1, repeat=rounds)) for call in calls)
    peers = zip(("awkward", "Polars"), theirs, strict=True)
    ratios = "  ".join(f"{peer} {seconds / ours:5.2f}" for peer, seconds in peers)
    print(f"{name:<40}{ours * 1000:9.2f} ms  {ratios}")


def _awkward_filter(file, columns, compute):
    rows = ak.from_parquet(file, columns=columns)
    return rows.met[ak.fill_none(compute(rows) > 3, False)]


def run(folder, count, rounds):
    rows, file = events(count), folder / f"{count}.parquet"
    tree, frame = split(rows.layout), pl.DataFrame(ak.to_arrow_table(rows, extensionarray=False))
    ds = awkzarr.to_zarr(rows, folder / f"{count}.zarr")
    frame.write_parquet(file)
    for text, (compute, in_polars) in JOBS.items():
        ours = Expression(text, tree.node, "rows")
        calls = partial(ours.values, tree), partial(compute, rows), partial(frame.select, in_polars)
        report(f"memory {text}", calls, rounds)
    for text, (compute, in_polars) in JOBS.items():
        columns = [name for name in rows.fields if name in f"met {text}"]
        calls = (
            partial(ds.read, columns="met", where=f"({text}) > 3"),
            partial(_awkward_filter, file, columns, compute),
            pl.scan_parquet(file).filter(in_polars > 3).select("met").collect,
        )
        report(f"stored {text}", calls, rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 2_000_000])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for size in arguments.rows:
            print(f"{size:,} rows")
            run(Path(scratch), size, arguments.rounds)
