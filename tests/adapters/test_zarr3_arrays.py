"""Zarr 3 arrays of strings and bytes, and buffers on a rectilinear grid."""

import json
import pickle
from itertools import pairwise

import awkward as ak
import numpy as np
import pytest
import zarr
from zarr.codecs import TransposeCodec

import awkzarr
from tests.support.zarr2_stores import edit_json

pytestmark = pytest.mark.filterwarnings("ignore:The data type")

LAYOUTS = {
    "flat": {"shape": (7,), "chunks": (3,)},
    "grid": {"shape": (5, 3), "chunks": (2, 2), "chunk_key_encoding": {"name": "v2"}},
    "shards": {"shape": (5, 6), "chunks": (1, 2), "shards": (2, 4)},
    "transposed": {
        "shape": (3, 4, 5),
        "chunks": (2, 3, 4),
        "filters": [TransposeCodec(order=(1, 2, 0)), TransposeCodec(order=(0, 2, 1))],
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["string", "variable_length_bytes"])
def test_strings_and_bytes_are_read_as_zarr_reads_them(tmp_path, layout, dtype):
    spell = str if dtype == "string" else lambda text: text.encode("latin-1")
    array = zarr.open_group(tmp_path).create_array(
        "names", dtype=dtype, fill_value=spell("þ"), **LAYOUTS[layout]
    )
    values = np.array([spell("é" * (n % 3) + str(n)) for n in range(array.size)], object)
    array[:2] = values.reshape(array.shape)[:2]
    array[-1:] = values.reshape(array.shape)[-1:]
    expected = array[:].tolist()
    ds = pickle.loads(pickle.dumps(awkzarr.open(tmp_path, path="names")))
    assert ds.read().to_list() == expected
    assert ds.read(rows=[-1, 0]).to_list() == [expected[-1], expected[0]]
    with pytest.raises(FileNotFoundError, match='Inside it are "names"'):
        awkzarr.open(tmp_path)


def test_one_string_is_one_row(tmp_path):
    zarr.create_array(tmp_path, shape=(), dtype="string")[()] = "é"
    assert awkzarr.from_zarr(tmp_path).to_list() == ["é"]


def test_a_cut_chunk_of_strings_is_damage(tmp_path):
    zarr.create_array(tmp_path, shape=(2,), dtype="string", compressors=None)[:] = ["ab", "cd"]
    (tmp_path / "c/0").write_bytes((tmp_path / "c/0").read_bytes()[:-1])
    with pytest.raises(awkzarr.CorruptDataError, match='"c/0"'):
        awkzarr.from_zarr(tmp_path)


def write_rectilinear(folder, values, sizes, spelling, inner):
    """Older zarr-python lacks this grid, so each piece is written as an array of its own."""
    (folder / "c").mkdir(parents=True)
    padded = np.resize(values, sum(sizes))
    for number, (start, stop) in enumerate(pairwise(np.cumsum([0, *sizes]).tolist())):
        stored, size = {}, (stop - start,)
        cuts = {"chunks": (inner,), "shards": size} if inner else {"chunks": size}
        zarr.create_array(
            stored, data=padded[start:stop], config={"write_empty_chunks": True}, **cuts
        )
        (folder / f"c/{number}").write_bytes(stored["c/0"].to_bytes())
    grid = {"name": "rectilinear", "configuration": {"kind": "inline", "chunk_shapes": [spelling]}}
    document = json.loads(stored["zarr.json"].to_bytes())
    document |= {"shape": [len(values)], "chunk_grid": grid}
    (folder / "zarr.json").write_text(json.dumps(document))


def write_buffers(folder, *grid):
    rows = ak.unflatten(np.arange(9) + 0.5, [2, 0, 1, 1, 3, 0, 0, 1, 1])
    form, length, buffers = ak.to_buffers(rows)
    zarr.open_group(folder, attributes={"form": form.to_json(), "length": length})
    for name, values in buffers.items():
        write_rectilinear(folder / name, values, *grid)
    return rows


@pytest.mark.parametrize("inner", [None, 2])
@pytest.mark.parametrize(
    ("sizes", "spelling"),
    [([2, 2, 6], [[2, 2], 6]), ([4, 2, 2, 8], [4, [2, 2], 8, 2]), ([4, 4, 4], 4)],
)
def test_buffers_on_a_rectilinear_grid_are_read(tmp_path, sizes, spelling, inner):
    rows = write_buffers(tmp_path, sizes, spelling, inner)
    assert awkzarr.from_zarr(tmp_path).to_list() == rows.to_list()
    assert awkzarr.from_zarr(tmp_path, rows=[8, 0, 4]).to_list() == rows[[8, 0, 4]].to_list()


@pytest.mark.parametrize("spelling", [[2, 2], [0, 10], [-2, 12], [[2**61, 2**61]]], ids=str)
def test_an_impossible_rectilinear_grid_is_damage(tmp_path, spelling):
    write_buffers(tmp_path, [10], spelling, None)
    with pytest.raises(awkzarr.CorruptDataError, match="chunks do not fit"):
        awkzarr.open(tmp_path)


def test_an_unknown_grid_is_not_damage(tmp_path):
    write_buffers(tmp_path, [10], 10, None)
    edit_json(tmp_path / "node1-data/zarr.json", chunk_grid={"name": "hexagonal"})
    with pytest.raises(awkzarr.AwkzarrError, match='cannot read the chunk grid "hexagonal"'):
        awkzarr.open(tmp_path)
