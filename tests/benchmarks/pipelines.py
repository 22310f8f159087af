"""Bucketed batches beside plain ones, and NanoEvents from a dataset beside coffea on a ROOT file.

    python -m tests.benchmarks.pipelines [--events 50000]

It needs the extra `test-torch`, and for the events the NanoAOD in $AWKZARR_CORPUS. The larger ROOT
file has that file's events, drawn at random.
"""

import argparse
import os
import tempfile
import warnings
from functools import partial
from pathlib import Path

import awkward as ak
import numpy as np
import uproot
from coffea.nanoevents import NanoEventsFactory

import awkzarr
import awkzarr.coffea
from awkzarr._cli import main as command
from awkzarr.torch import Batches, collate
from tests.benchmarks.limits import _best
from tests.benchmarks.workloads import tokens

MOST_PADDING = 0.1


def epoch(batches):
    """Collate all batches, and return the share of their cells that are padding."""
    masks = (collate(batch)["ids.mask"].numpy() for batch in batches)
    real, cells = np.sum([(np.count_nonzero(mask), mask.size) for mask in masks], axis=0)
    return 1 - real / cells


def buckets(folder):
    ds = awkzarr.to_zarr(tokens(), folder / "tokens.zarr", progress=False)
    for by in (None, "len(ids)"):
        batches = Batches(ds, 32, bucket_by=by)
        read, whole = (_best(partial(job, batches), 3) for job in (list, epoch))
        print(
            f"tokens, batches of 32, bucket_by={by}: {epoch(batches):.1%} padding"
            f"{f' (target: under {MOST_PADDING:.0%})' if by else ''}; an epoch is read in "
            f"{read:.2f} s, and with collate in {whole:.2f} s"
        )


def enlarged(file, path, count):
    with uproot.open(file) as old:
        tree = old["Events"]
        rows = np.random.default_rng(0).integers(tree.num_entries, size=count)
        counters = {one.count_branch.name for one in tree.values() if one.count_branch is not None}
        columns = {}
        for name, branch in tree.items():
            if name not in counters:
                prefix, _, field = name.partition("_")
                values = ak.to_packed(branch.array()[rows])
                if field and f"n{prefix}" in counters:
                    columns.setdefault(prefix, {})[field] = values
                else:
                    columns[name] = values
    columns = {name: ak.zip(one) if isinstance(one, dict) else one for name, one in columns.items()}
    with uproot.recreate(path, compression=uproot.ZSTD(5)) as new:
        new.mktree("Events", {name: one.type.content for name, one in columns.items()})
        new["Events"].extend(columns)
    return path


def analysis(events):
    muons = events.Muon[events.Muon.pt > 10]
    jets = events.Jet[abs(events.Jet.eta) < 2.4]
    found = (
        muons.matched_jet.pt,
        muons.matched_gen.parent.pdgId,
        jets.matched_gen.pt,
        events.MET.pt,
    )
    return [float(ak.sum(one)) for one in found]


def nanoevents(folder, file):
    def theirs():
        return NanoEventsFactory.from_root({str(file): "Events"}).events()

    def ours(store):
        return awkzarr.coffea.events(awkzarr.open(store))

    stores = {name: folder / f"{file.stem}-{name}.zarr" for name in ("flat", "nested", "saved")}
    for name, more in (("flat", []), ("nested", ["--nest"])):
        command(["convert", str(file), str(stores[name]), "--path", "Events", *more])
    awkzarr.to_zarr(theirs(), stores["saved"], progress=False)
    for name, store in stores.items():
        assert analysis(ours(store)) == (sums := analysis(theirs()))
        assert all(sums)
        for what, job in (("open", len), ("open and analyse", analysis)):
            root, zarr = (
                _best(lambda opened=opened, job=job: job(opened()), 3)
                for opened in (theirs, partial(ours, store))
            )
            print(
                f"{len(ours(store)):,} events, {name}, {what}: {zarr * 1e3:.0f} ms, and "
                f"{root * 1e3:.0f} ms from ROOT; {root / zarr:.1f} times as fast"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=50_000)
    count = parser.parse_args().events
    warnings.simplefilter("ignore", RuntimeWarning)
    with tempfile.TemporaryDirectory() as name:
        buckets(folder := Path(name))
        [file] = Path(os.environ["AWKZARR_CORPUS"]).glob("root/nanoAOD*.root")
        for one in (file, enlarged(file, folder / "large.root", count)):
            nanoevents(folder, one)


if __name__ == "__main__":
    main()
