import shutil
import warnings
import zipfile

import numcodecs
import numpy as np
import pytest

from awkzarr._adapters.ndarrays import to_ndarrays
from awkzarr._adapters.other_stores import foreign_paths, open_foreign
from awkzarr._core.errors import CorruptDataError
from awkzarr._core.storage.folder import Folder
from awkzarr._core.storage.zip_file import Zip
from tests.support.numpy_arrays import assert_same, cells
from tests.support.zarr2_stores import PEAKS, SIGNAL, ZARR2, read, write_vlen


def open_signal(parent):
    return open_foreign(parent.child("data"), parent=(parent, "data"))


def write_signal(path, items, shapes=None, name="_ragged_shapes_data"):
    shapes = [np.array(shape, "i8") for shape in shapes or [item.shape for item in items]]
    flat = cells([item.ravel() for item in items])
    write_vlen(path / "data", flat, numcodecs.VLenArray(items[0].dtype), (2,))
    write_vlen(path / name, cells(shapes), numcodecs.VLenArray("<i8"), (3,))
    return Folder(str(path))


def test_a_signal_written_by_rosettasciio_is_read():
    foreign = open_signal(Folder(str(ZARR2 / "peaks.zspy" / SIGNAL)))
    assert str(read(foreign).type) == "2 * 3 * var * 2 * float32"
    assert_same(to_ndarrays(read(foreign)), cells(PEAKS).reshape(2, 3))
    assert_same(to_ndarrays(read(foreign, [1])), cells(PEAKS[3:]).reshape(1, 3))


def test_in_a_zip_the_last_entry_of_a_name_counts(tmp_path):
    root = ZARR2 / "peaks.zspy"
    with zipfile.ZipFile(tmp_path / "peaks.zspy", "w") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Duplicate name")
        file.writestr(f"{SIGNAL}/data/.zarray", "{}")
        for path in root.rglob("*"):
            file.write(path, path.relative_to(root))
    store = Zip(str(tmp_path / "peaks.zspy"))
    assert foreign_paths(store) == [f"{SIGNAL}/data"]
    assert_same(to_ndarrays(read(open_signal(store.child(SIGNAL)))), cells(PEAKS).reshape(2, 3))


@pytest.mark.parametrize("name", ["_ragged_shapes_data", "ragged_shapes"])
def test_cells_of_any_rank_are_read(tmp_path, name):
    shapes = [(3,), (2, 2), (), (0, 2), (1, 2, 1)]
    items = [np.arange(np.prod(shape), dtype="i2").reshape(shape) for shape in shapes]
    foreign = open_signal(write_signal(tmp_path, items, name=name))
    for rows in [0, 1, 2, 3, 4], [1, 4], []:
        assert_same(to_ndarrays(read(foreign, rows)), cells(items)[rows])


def test_unwritten_chunks_are_none(tmp_path):
    store = write_signal(tmp_path, PEAKS)
    (tmp_path / "data" / "1").unlink()
    assert_same(to_ndarrays(read(open_signal(store))), cells([*PEAKS[:2], None, None, *PEAKS[4:]]))


@pytest.mark.parametrize("shape", [(3, 2), (-2, -2), (2**62, 4)])
def test_a_shape_that_does_not_fit_its_cell_is_reported(tmp_path, shape):
    foreign = open_signal(write_signal(tmp_path, PEAKS[1:3], [(1, 2), shape]))
    with pytest.raises(CorruptDataError, match=r'_ragged_shapes_data: "0" .* cell \(1,\)'):
        read(foreign)


def test_lost_shapes_are_reported(tmp_path):
    store = write_signal(tmp_path, PEAKS)
    (tmp_path / "_ragged_shapes_data" / "1").unlink()
    with pytest.raises(CorruptDataError, match='_ragged_shapes_data: "1"'):
        read(open_signal(store))


def test_a_parent_lists_its_signals_even_if_it_cannot_be_listed(tmp_path):
    class Unlisted(Folder):
        def names(self, folder=""):
            raise PermissionError(folder)

    root = shutil.copytree(ZARR2 / "peaks.zspy", tmp_path / "peaks.zspy")
    (root / SIGNAL / "axis-0" / ".zattrs").write_text("{")
    assert foreign_paths(Folder(str(root))) == [f"{SIGNAL}/data"]
    assert foreign_paths(Unlisted(str(root))) == [f"{SIGNAL}/data"]
