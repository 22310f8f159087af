"""Small real files as workloads of about 100 MB, by drawing their rows at random.

Rows repeat, so every format compresses these better than it would a large real file.
"""

from functools import partial

import awkward as ak
import numpy as np


def _tree(path, name):
    import uproot

    with uproot.open(path) as file:
        return ak.without_parameters(file[name].arrays())


def _tiled(load, scale):
    array = ak.to_packed(load())
    rows = int(len(array) * scale * 100e6 / array.nbytes)
    return ak.to_packed(array[np.random.default_rng(0).integers(0, len(array), rows)])


def real_workloads(corpus):
    loaders = {
        "nanoaod": (
            lambda: _tree(corpus / "root/nanoAOD_2015_CMS_Open_Data_ttbar.root", "Events"),
            "Muon_pt",
        ),
        "hzz": (lambda: _tree(corpus / "root/uproot-HZZ-objects.root", "events"), "muonq"),
        "earthquakes": (lambda: ak.from_json(corpus / "json/earthquakes.json")["features"], "id"),
    }
    return {name: (partial(_tiled, load), column) for name, (load, column) in loaders.items()}
