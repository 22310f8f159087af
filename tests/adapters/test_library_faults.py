"""A whole store is never called damaged because a library failed on it."""

import shutil

import awkward as ak
import numcodecs
import numpy as np
import pytest

import awkzarr
from tests.support.anndata_writing import write_element
from tests.support.numpy_arrays import cells
from tests.support.zarr2_stores import SIGNAL, ZARR2, edit_json, write_vlen

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:Support for Awkward Arrays")


def failing(kind):
    def fail(*args, **kwargs):
        raise kind("the library failed")

    return fail


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    write_element(folder, "x", ak.Array([[1, 2], [3]]), 2)
    return {
        "vlen": ZARR2 / "plain.zarr",
        "hyperspy": ZARR2 / "peaks.zspy" / SIGNAL / "data",
        "anndata": folder / "x",
    }


@pytest.mark.parametrize("kind", [TypeError, ImportError, AttributeError, NotImplementedError])
@pytest.mark.parametrize("method", ["__init__", "decode"])
@pytest.mark.parametrize("name", ["vlen", "hyperspy", "anndata"])
def test_the_exception_of_a_codec_passes_through(stores, monkeypatch, name, method, kind):
    monkeypatch.setattr(numcodecs.Blosc, method, failing(kind))
    with pytest.raises(kind, match="the library failed"):
        awkzarr.from_zarr(stores[name])


def test_a_type_error_from_awkward_is_not_damage(stores, monkeypatch):
    monkeypatch.setattr(ak.forms, "from_dict", failing(TypeError))
    with pytest.raises(awkzarr.AwkzarrError, match="TypeError: the library failed") as caught:
        awkzarr.open(stores["anndata"])
    assert not isinstance(caught.value, awkzarr.CorruptDataError)


def test_a_codec_that_is_not_installed_is_named(tmp_path, monkeypatch):
    data = cells([np.arange(3, dtype="i4")])
    write_vlen(tmp_path / "a", data, numcodecs.VLenArray("<i4"), compressor="bz2")
    monkeypatch.delitem(numcodecs.registry.codec_registry, "bz2")
    with pytest.raises(awkzarr.AwkzarrError, match='needs the codec "bz2"') as caught:
        awkzarr.from_zarr(tmp_path / "a")
    assert not isinstance(caught.value, awkzarr.CorruptDataError)


def test_a_compressor_that_blosc_was_built_without_is_named(tmp_path, monkeypatch):
    path = shutil.copytree(ZARR2 / "plain.zarr", tmp_path / "old.zarr")
    edit_json(path / ".zarray", compressor={"id": "blosc", "cname": "snappy"})
    monkeypatch.setattr(numcodecs.blosc, "list_compressors", lambda: ["lz4"])
    monkeypatch.setattr(numcodecs.Blosc, "decode", failing(RuntimeError))
    with pytest.raises(awkzarr.AwkzarrError, match='"blosc with snappy"') as caught:
        awkzarr.from_zarr(path)
    assert not isinstance(caught.value, awkzarr.CorruptDataError)
