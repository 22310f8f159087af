"""Small real files: as workloads for `compare.py`, and their stored sizes as they are.

    python -m tests.benchmarks.real_files CORPUS

A workload draws a file's rows at random until it has about 100 MB. Rows then repeat, so every
format compresses it better than it would a large real file.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import awkward as ak
import numpy as np

import awkzarr


def _tree(path, name):
    import uproot

    with uproot.open(path) as file:
        return ak.without_parameters(file[name].arrays())


def _tiled(load, scale):
    array = ak.to_packed(load())
    rows = int(len(array) * scale * 100e6 / array.nbytes)
    return ak.to_packed(array[np.random.default_rng(0).integers(0, len(array), rows)])


def _features(path):
    return ak.from_json(path)["features"]


def _loaders(corpus):
    return {
        "nanoaod": partial(_tree, corpus / "root/nanoAOD_2015_CMS_Open_Data_ttbar.root", "Events"),
        "hzz": partial(_tree, corpus / "root/uproot-HZZ-objects.root", "events"),
        "earthquakes": partial(_features, corpus / "json/earthquakes.json"),
        "countries": partial(_features, corpus / "json/ne_110m_admin_0_countries.json"),
    }


def real_workloads(corpus):
    loaders, columns = _loaders(corpus), {"nanoaod": "Muon_pt", "hzz": "muonq", "earthquakes": "id"}
    return {name: (partial(_tiled, loaders[name]), column) for name, column in columns.items()}


def _sizes(array, folder):
    parquet = folder / "rows.parquet"
    try:
        ak.to_parquet(array, parquet)
        yield f"Parquet {parquet.stat().st_size / 1e3:,.0f} kB"
    except NotImplementedError:
        yield "Parquet cannot store it"
    awkzarr.to_zarr(array, store := folder / "rows.zarr")
    paths = list(store.rglob("*"))
    total = sum(path.stat().st_size for path in paths if path.is_file())
    yield f"awkzarr {total / 1e3:,.0f} kB in {len(paths):,} files and folders"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    for name, load in _loaders(parser.parse_args().corpus).items():
        array = load()
        with tempfile.TemporaryDirectory() as folder:
            print(f"{name}, {len(array):,} rows:", "; ".join(_sizes(array, Path(folder))))


if __name__ == "__main__":
    main()
