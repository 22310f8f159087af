"""Time the views of a NanoAOD file's 947 fields. The HTML should take under 0.2 s and 1 MB.

Run `AWKZARR_CORPUS=<folder> python tests/benchmarks/view.py` on a quiet machine.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import uproot

import awkzarr

NANOAOD = "root/nanoAOD_2015_CMS_Open_Data_ttbar.root"
REPEATS = 7
MOST_SECONDS, MOST_BYTES = 0.2, 1_000_000
VIEWS = {
    "HTML view": lambda ds: ds._repr_html_(),
    "text view": repr,
    "describe, as HTML": lambda ds: ds.describe()._repr_html_(),
    "head, as HTML": lambda ds: ds.head()._repr_html_(),
}


def measure(show, store):
    times = []
    for _ in range(REPEATS):
        # A Dataset keeps the records that it has read, so a used one would flatter.
        ds = awkzarr.open(store)
        start = time.perf_counter()
        text = show(ds)
        times.append(time.perf_counter() - start)
    return statistics.median(times), len(text.encode())


def main():
    if not os.environ.get("AWKZARR_CORPUS"):
        sys.exit(f"Set AWKZARR_CORPUS to a folder that holds {NANOAOD}.")
    with uproot.open(Path(os.environ["AWKZARR_CORPUS"]) / NANOAOD) as file:
        events = file["Events"].arrays(ak_add_doc=True)
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder) / "events.zarr"
        awkzarr.to_zarr(events, store)
        results = {name: measure(show, store) for name, show in VIEWS.items()}
    print("| view | median ms | kB |\n|---|---|---|")
    for name, (seconds, size) in results.items():
        print(f"| {name} | {seconds * 1000:.0f} | {size / 1000:.0f} |")
    seconds, size = results["HTML view"]
    if seconds >= MOST_SECONDS or size >= MOST_BYTES:
        sys.exit("The HTML view misses its target.")


if __name__ == "__main__":
    main()
