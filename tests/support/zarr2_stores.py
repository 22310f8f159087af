"""Stores as Zarr 2 wrote them, with numcodecs' own encoders."""

import json
from itertools import product
from pathlib import Path

import awkward as ak
import numcodecs
import numpy as np

from awkzarr._core.layout.forms import to_form
from awkzarr._core.ranges import Ranges
from awkzarr._core.storage.folder import Folder
from tests.support.paths import TESTS

#: Written by zarr 2.18.7, and peaks.zspy by rosettasciio 0.16.
ZARR2 = TESTS / "data" / "zarr2"
SIGNAL = "Experiments/__unnamed__"
PEAKS = [np.arange(2 * n, dtype="f4").reshape(n, 2) for n in range(6)]
EXPECTED = {
    "plain.zarr": ("5 * var * int32", [[4, 8, 15], [], [16], [23, 42], [7]]),
    "big-endian.zarr": ("2 * var * int16", [[1, 258], [-3]]),
    "fortran-grid.zarr": (
        "2 * 3 * var * float64",
        [[[0.5], [1.5, 1.5], []], [[3.5], [4.5, 4.5], [5.5]]],
    ),
    "half-written.zarr": ("4 * option[var * int64]", [[1, 2], [3], None, None]),
}


class Watched(Folder):
    """A folder that notes which objects are read."""

    def __init__(self, root, seen=None):
        super().__init__(str(root))
        self.seen = [] if seen is None else seen

    def child(self, path):
        return Watched(f"{self.root}/{path}", self.seen)

    def get(self, key, limit=None):
        self.seen.append(f"{Path(self.root).name}/{key}")
        return super().get(key, limit)


def write_vlen(path, cells, codec, chunks=None, order="C", compressor="blosc", **metadata):
    compressor = compressor and numcodecs.get_codec({"id": compressor})
    chunks = chunks or cells.shape
    path.mkdir(parents=True)
    document = {
        "zarr_format": 2,
        "shape": cells.shape,
        "chunks": chunks,
        "dtype": "|O",
        "order": order,
        "fill_value": 0,
        "filters": [codec.get_config()],
        "compressor": compressor and compressor.get_config(),
    }
    (path / ".zarray").write_text(json.dumps(document | metadata))
    for place in product(*(range(-(-n // c)) for n, c in zip(cells.shape, chunks, strict=True))):
        part = cells[tuple(slice(i * c, (i + 1) * c) for i, c in zip(place, chunks, strict=True))]
        chunk = np.full(chunks, None, object)
        chunk[tuple(map(slice, part.shape))] = part
        data = codec.encode(chunk.ravel(order))
        (path / ".".join(map(str, place))).write_bytes(
            compressor.encode(data) if compressor else data
        )
    return Folder(str(path))


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def read(foreign, rows=None):
    rows = np.array(range(foreign.length) if rows is None else rows, np.int64)
    layout = foreign.read(Ranges.at(rows))
    assert layout.form.to_dict() == to_form(foreign.node).to_dict()
    assert ak.validity_error(layout) == ""
    return ak.Array(layout)
