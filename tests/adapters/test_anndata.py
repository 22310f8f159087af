import json
import shutil

import awkward as ak
import numpy as np
import pytest
import zarr

from awkzarr._adapters.other_stores import foreign_paths, open_foreign
from awkzarr._core.errors import AwkzarrError, CorruptDataError, FormatVersionError
from awkzarr._core.layout.forms import to_form
from awkzarr._core.storage.folder import Folder
from tests.support.anndata_writing import write_element
from tests.support.zarr2_stores import Watched, edit_json, read

anndata = pytest.importorskip("anndata")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:Support for Awkward Arrays")

OPTION = ak.to_layout([1.5, None, 0.0, None, 2.5, 3.5, None, 4.5, None, 5.5])
ARRAYS = {
    "lists": [[1, 2], [], [3], [0, 0, 0, 0, 0], [4]],
    "records": [[{"gene": "é", "umi": 2}], None, [], [{"gene": "", "umi": None}]],
    "union": [1, "a", [2, None], {"x": (True, 1j)}, 3],
    "empty": [[], [], []],
    "regular": np.arange(24, dtype="f4").reshape(4, 3, 2),
    "times": np.array(["2020-01-01", "NaT", "NaT", "NaT", "1970-01-01"], "M8[s]"),
    "categorical": ak.str.to_categorical(ak.Array(["b", "a", None, "b", "c"])),
    "bytemasked": OPTION.to_ByteMaskedArray(False),
    "lsb": OPTION.to_BitMaskedArray(True, True),
    "msb": OPTION.to_BitMaskedArray(False, False),
    "unmasked": ak.contents.UnmaskedArray(ak.to_layout([1, 2, 3])),
}
OPTIONS = {
    "2": (2, {}),
    "2-chunked": (2, {"chunks": (2,)}),
    "3": (3, {}),
    "3-sharded": (3, {"chunks": (2,), "shards": (4,), "compressors": zarr.codecs.BloscCodec()}),
}


def write(path, array, zarr_format=3, **options):
    write_element(path, "x", ak.Array(array), zarr_format, **options)
    return Folder(str(path / "x"))


@pytest.mark.parametrize("how", OPTIONS)
@pytest.mark.parametrize("name", ARRAYS)
def test_any_rows_of_what_anndata_wrote_are_read(tmp_path, name, how):
    array = ak.Array(ARRAYS[name])
    zarr_format, options = OPTIONS[how]
    foreign = open_foreign(write(tmp_path, array, zarr_format, **options))
    assert to_form(foreign.node).to_dict() == ak.to_packed(array).layout.form.to_dict()
    assert foreign.attrs() == {}
    for rows in range(len(array)), [], [1], [0, len(array) - 1], range(1, len(array)):
        assert repr(read(foreign, rows).tolist()) == repr([array.tolist()[row] for row in rows])


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_an_anndata_store_lists_its_awkward_arrays(tmp_path, zarr_format):
    data = anndata.AnnData(np.ones((5, 2)), obsm={"airr": ak.Array(ARRAYS["lists"])})
    write_element(tmp_path / "cells.zarr", "/", data, zarr_format)
    store = Folder(str(tmp_path / "cells.zarr"))
    assert "obsm/airr" in foreign_paths(store)
    for path in foreign_paths(store):
        assert len(read(open_foreign(store.child(path)))) in (5, 2)


def test_only_the_chunks_of_the_rows_are_read(tmp_path):
    write(tmp_path, [[n, n] for n in range(20)], chunks=(4,), shards=None)
    store = Watched(tmp_path / "x")
    foreign = open_foreign(store)
    store.seen.clear()
    assert read(foreign, [9]).tolist() == [[9, 9]]
    assert store.seen == ["node0-offsets/c/2", "node1-data/c/4"]


@pytest.mark.parametrize("offsets", [[0, 3, 1], [-1, 1, 3], [0, 1, 4], [0, 1, 2**62]])
def test_impossible_offsets_are_reported(tmp_path, offsets):
    store = write(tmp_path, [[1], [2, 3]])
    zarr.open_array(tmp_path / "x" / "node0-offsets")[:] = offsets
    with pytest.raises(CorruptDataError, match=r'"node[01]-\w+" is damaged'):
        read(open_foreign(store))


@pytest.mark.parametrize(("name", "value"), [("tags", 2), ("index", -1), ("index", 9)])
def test_an_impossible_union_is_reported(tmp_path, name, value):
    store = write(tmp_path, [1, "a"])
    zarr.open_array(tmp_path / "x" / f"node0-{name}")[0] = value
    with pytest.raises(CorruptDataError, match="is damaged"):
        read(open_foreign(store))


@pytest.mark.parametrize("how", OPTIONS)
def test_a_cut_chunk_is_reported(tmp_path, how):
    zarr_format, options = OPTIONS[how]
    store = write(tmp_path, [1, 2, 3], zarr_format, **options)
    chunk = tmp_path / "x" / "node0-data" / ("0" if zarr_format == 2 else "c/0")
    whole = chunk.read_bytes()
    for length in range(len(whole)):
        chunk.write_bytes(whole[:length])
        with pytest.raises(CorruptDataError, match=r'node0-data: "(c/)?0" is damaged'):
            read(open_foreign(store))


def test_a_missing_or_retyped_buffer_is_reported(tmp_path):
    store = write(tmp_path, [1, 2], 2)
    edit_json(tmp_path / "x" / "node0-data" / ".zarray", dtype="<f8")
    with pytest.raises(CorruptDataError, match="holds float64, not int64"):
        open_foreign(store)
    shutil.rmtree(tmp_path / "x" / "node0-data")
    with pytest.raises(CorruptDataError, match=r'"node0-data" .* missing'):
        open_foreign(store)


@pytest.mark.parametrize(
    "change",
    [
        {"length": -1},
        {"length": 3},
        {"form": "{"},
        {"form": "[]"},
        {"form": json.dumps({"class": "Other"})},
        {"form": json.dumps({"class": "EmptyArray"})},
        {
            "form": json.dumps(
                {"class": "NumpyArray", "primitive": "int64", "form_key": "../x/node0"}
            )
        },
    ],
    ids=str,
)
def test_impossible_attributes_are_reported(tmp_path, change):
    store = write(tmp_path, [1, 2], 2)
    edit_json(tmp_path / "x" / ".zattrs", **change)
    with pytest.raises(CorruptDataError, match="is damaged"):
        read(open_foreign(store))


def test_a_newer_encoding_is_refused(tmp_path):
    store = write(tmp_path, [1, 2], 2)
    edit_json(tmp_path / "x" / ".zattrs", **{"encoding-version": "0.2.0"})
    with pytest.raises(FormatVersionError, match=r'"0\.2\.0"'):
        open_foreign(store)


def test_a_pickled_buffer_is_refused(tmp_path):
    store = write(tmp_path, [1, 2])
    codecs = [{"name": "bytes"}, {"name": "numcodecs.pickle"}]
    edit_json(tmp_path / "x" / "node0-data" / "zarr.json", codecs=codecs)
    with pytest.raises(AwkzarrError, match='"pickle"'):
        open_foreign(store)


def test_a_category_has_one_number_whichever_rows_are_read(tmp_path):
    foreign = open_foreign(write(tmp_path, ak.str.to_categorical(["b", "a", "b", "c"])))
    for row, number in enumerate([0, 1, 0, 2]):
        layout = read(foreign, [row]).layout
        assert (layout.index[0], layout.content.to_list()) == (number, ["b", "a", "c"])


@pytest.mark.parametrize("rows", [[[{}, {}], [], [{}]], np.zeros((3, 0)), [[(), ()], None, []]])
def test_items_that_take_no_bytes_are_read(tmp_path, rows):
    array = ak.Array(rows)
    assert read(open_foreign(write(tmp_path, array)), [0, 2]).tolist() == array[[0, 2]].tolist()


def test_a_field_that_is_shorter_than_its_record_is_reported(tmp_path):
    store = write(tmp_path, [[{"a": 1, "b": 2}], [{"a": 3, "b": 4}]], 2)
    edit_json(tmp_path / "x" / "node3-data" / ".zarray", shape=[1])
    foreign = open_foreign(store)
    assert read(foreign, [0]).tolist() == [[{"a": 1, "b": 2}]]
    with pytest.raises(CorruptDataError, match="outside the content"):
        read(foreign, [1])


@pytest.mark.parametrize(
    "change",
    [
        {"shape": [2, 1]},
        {"data_type": "int65"},
        {"fill_value": "many"},
        {"codecs": []},
        {"chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [0]}}},
        {"chunk_key_encoding": "other"},
    ],
    ids=str,
)
def test_impossible_metadata_of_a_buffer_is_reported(tmp_path, change):
    store = write(tmp_path, [1, 2])
    edit_json(tmp_path / "x" / "node0-data" / "zarr.json", **change)
    with pytest.raises(CorruptDataError, match=r'node0-data: "zarr\.json" is damaged'):
        open_foreign(store)
