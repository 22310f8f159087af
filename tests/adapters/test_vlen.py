import pickle
import shutil

import numcodecs
import numpy as np
import pytest
import zarr

from awkzarr._adapters.other_stores import foreign_paths, open_foreign
from awkzarr._core.errors import AwkzarrError, CorruptDataError
from awkzarr._core.storage.folder import Folder
from tests.support.numpy_arrays import cells
from tests.support.zarr2_stores import EXPECTED, ZARR2, Watched, edit_json, read, write_vlen


@pytest.fixture
def plain(tmp_path):
    return shutil.copytree(ZARR2 / "plain.zarr", tmp_path / "plain.zarr")


@pytest.mark.parametrize("name", EXPECTED)
def test_stores_written_by_zarr_2_are_read(name):
    foreign = pickle.loads(pickle.dumps(open_foreign(Folder(str(ZARR2 / name)))))
    kind, values = EXPECTED[name]
    assert (str(read(foreign).type), read(foreign).tolist()) == (kind, values)
    for rows in [], [0], [len(values) - 1]:
        assert read(foreign, rows).tolist() == [values[row] for row in rows]


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("compressor", [None, "blosc", "zstd", "zlib", "bz2", "lzma"])
def test_rows_of_a_grid_with_edge_chunks_are_read(tmp_path, order, compressor):
    grid = cells([np.arange(n % 4, dtype="u2") + n for n in range(5 * 3 * 4)]).reshape(5, 3, 4)
    store = write_vlen(
        tmp_path / "a", grid, numcodecs.VLenArray("<u2"), (2, 2, 3), order, compressor
    )
    expected = [[[cell.tolist() for cell in line] for line in grid[row]] for row in (1, 2, 4)]
    assert read(open_foreign(store), [1, 2, 4]).tolist() == expected


@pytest.mark.parametrize(
    ("codec", "items"),
    [(numcodecs.VLenUTF8(), ["é", "", "abc"]), (numcodecs.VLenBytes(), [b"\xff\0", b"", b"a"])],
)
def test_strings_and_bytes_are_read(tmp_path, codec, items):
    assert (
        read(open_foreign(write_vlen(tmp_path / "a", cells(items), codec, (2,)))).tolist() == items
    )


def test_chunks_of_strings_that_zarr_left_out_hold_the_fill_value(tmp_path):
    array = zarr.create_array(tmp_path, shape=4, chunks=2, dtype=str, zarr_format=2)
    array[:] = np.array(["a", "b", "", ""], object)
    array.attrs["unit"] = "m"
    assert not (tmp_path / "1").exists()
    foreign = open_foreign(Folder(str(tmp_path)))
    assert (read(foreign).tolist(), foreign.attrs()) == (["a", "b", "", ""], {"unit": "m"})


def test_only_the_chunks_of_the_rows_are_read_and_the_last_is_kept(plain):
    store = Watched(plain)
    foreign = open_foreign(store)
    store.seen.clear()
    assert read(foreign, [0, 1, 4]).tolist() == [[4, 8, 15], [], [7]]
    assert read(foreign, [4]).tolist() == [[7]]
    assert store.seen == ["plain.zarr/0", "plain.zarr/2"]


def test_a_huge_array_that_is_mostly_unwritten_opens(plain):
    edit_json(plain / ".zarray", shape=[10**15])
    foreign = open_foreign(Folder(str(plain)))
    assert read(foreign, [0, 10**14]).tolist() == [[4, 8, 15], None]


def test_a_chunk_that_goes_after_opening_is_reported(plain):
    foreign = open_foreign(Folder(str(plain)))
    (plain / "1").unlink()
    with pytest.raises(CorruptDataError, match='"1" is damaged'):
        read(foreign)


def test_a_wrong_count_is_reported():
    with pytest.raises(CorruptDataError, match=r'wrong-count\.zarr: "0" .* declares 2 cells'):
        read(open_foreign(Folder(str(ZARR2 / "wrong-count.zarr"))))


@pytest.mark.parametrize("compressor", [None, "blosc", "zstd", "gzip"])
def test_a_chunk_cut_anywhere_is_reported(tmp_path, compressor):
    data = cells([np.arange(3, dtype="i4"), np.arange(0, dtype="i4")])
    store = write_vlen(tmp_path / "a", data, numcodecs.VLenArray("<i4"), compressor=compressor)
    whole = (tmp_path / "a" / "0").read_bytes()
    for length in range(len(whole)):
        (tmp_path / "a" / "0").write_bytes(whole[:length])
        with pytest.raises(CorruptDataError, match='"0" is damaged'):
            read(open_foreign(store))


@pytest.mark.parametrize("declared", [1, 3, 2**31, 2**32 - 1])
def test_a_cell_that_declares_another_length_is_reported(tmp_path, declared):
    store = write_vlen(tmp_path / "a", cells([b"ab"]), numcodecs.VLenBytes(), compressor=None)
    (tmp_path / "a" / "0").write_bytes(np.array([1, declared], "<u4").tobytes() + b"ab")
    with pytest.raises(CorruptDataError, match='"0" is damaged'):
        read(open_foreign(store))


@pytest.mark.parametrize("config", [{"id": "vlen-utf8"}, {"id": "vlen-array", "dtype": "<i2"}])
def test_cells_that_do_not_suit_the_filter_are_reported(tmp_path, config):
    store = write_vlen(tmp_path / "a", cells([b"\xff"]), numcodecs.VLenBytes(), filters=[config])
    with pytest.raises(CorruptDataError, match='"0" is damaged'):
        read(open_foreign(store))


@pytest.mark.parametrize(
    "change",
    [
        {"shape": [-1]},
        {"shape": "5"},
        {"shape": [5, 2**61], "chunks": [2, 1]},
        {"chunks": [0]},
        {"chunks": [2, 2]},
        {"order": "K"},
        {"dimension_separator": "/../"},
        {"filters": None},
        {"filters": [3]},
        {"filters": [{"id": "vlen-array"}]},
        {"filters": [{"id": "vlen-array", "dtype": "|O"}]},
        {"filters": [{"id": "vlen-array", "dtype": "|S0"}]},
        {"filters": [{"id": "vlen-array", "dtype": "<M8[0s]"}]},
        {"compressor": {"id": "blosc", "speed": 1}},
    ],
    ids=str,
)
def test_impossible_metadata_is_reported(plain, change):
    edit_json(plain / ".zarray", **change)
    with pytest.raises(CorruptDataError, match=r'"\.zarray" is damaged'):
        open_foreign(Folder(str(plain)))


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"filters": [{"id": "pickle"}]}, "pickle"),
        ({"filters": [{"id": "vlen-bytes"}, {"id": "pickle"}]}, "pickle"),
        ({"compressor": {"id": "pickle"}}, "pickle"),
        ({"filters": [{"id": "msgpack2"}]}, "msgpack2"),
    ],
)
def test_pickles_and_unknown_codecs_are_refused_by_name(plain, change, name):
    edit_json(plain / ".zarray", **change)
    with pytest.raises(AwkzarrError, match=f'plain.zarr: .*"{name}"'):
        open_foreign(Folder(str(plain)))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_other_nodes_are_not_foreign(tmp_path, zarr_format):
    zarr.open_group(tmp_path, zarr_format=zarr_format).create_array("x", data=np.arange(3))
    store = Folder(str(tmp_path))
    assert [open_foreign(store.child(path)) for path in ("", "x", "absent")] == [None] * 3
    assert foreign_paths(store) == []
