"""Grids of arrays: crops, a look at a huge row, and filling beside Zarr 2's `VLenArray`.

    python -m venv zarr2 && zarr2/bin/pip install "zarr==2.18.*" "numcodecs<0.16"
    python -m tests.benchmarks.cells zarr2/bin/python

`cells_grid.py` does the timed work, in either environment. Times are the best of five rounds.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import awkward as ak
import numpy as np

import awkzarr
from tests.benchmarks.limits import _apart, _status
from tests.support.stores import Counting


def crops(folder):
    image = np.random.default_rng(0).integers(0, 4096, (6000, 6000), "u2")
    ak.to_zarr(image[None], folder / "same")
    ak.to_zarr([image[:100, :200], image], folder / "differing")
    window = np.s_[3000:3064, 3000:3064]
    crop = awkzarr.open(counting := Counting(folder / "same"))[(0, *window)]
    assert (crop.to_numpy() == image[window]).all()
    print(f"a 64 x 64 crop: {sum(size for _, size in counting.reads):,} bytes")
    crop = awkzarr.open_cells(counting := Counting(folder / "differing")).crop(1, window)
    assert (crop == image[window]).all()
    print(f"  among images of differing sizes: {sum(size for _, size in counting.reads):,}")


def _head(store):
    head = awkzarr.open(store).head()
    assert "0, 1, 2" in repr(head)
    head._repr_html_()
    return _status("VmHWM")


def huge_row(folder):
    ak.to_zarr(ak.unflatten(np.arange(125_000_000), [125_000_000]), folder / "row")
    print(f"head() of a 1 GB row: peak {_apart(_head, folder / 'row'):.0f} MB")


def grid(folder, zarr2_python):
    script, rounds = Path(__file__).with_name("cells_grid.py"), {"awkzarr": [], "zarr": []}
    for number in range(5):
        for name, python in (("awkzarr", sys.executable), ("zarr", zarr2_python)):
            command = [python, script, name, folder / f"{name}-{number}"]
            rounds[name].append(json.loads(subprocess.check_output(command)))
    for job in rounds["zarr"][0]:
        ours, theirs = (min(one[job] for one in rounds[name]) * 1e3 for name in rounds)
        print(f"{job}: {ours:.2f} ms, Zarr 2 {theirs:.2f} ms, ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        grid(Path(scratch), sys.argv[1])
        crops(Path(scratch))
        huge_row(Path(scratch))
