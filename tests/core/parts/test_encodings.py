"""Zarr's own codecs and formats, and other readers of what awkzarr wrote."""

import awkward as ak
import numcodecs
import numpy as np
import pytest
import zarr

import awkzarr

pytestmark = pytest.mark.filterwarnings(
    "ignore:Numcodecs codecs are not in", "ignore:Consolidated metadata is currently not part"
)
both_formats = pytest.mark.parametrize("zarr_format", [2, 3])

EVENTS = ak.Array([{"run": n, "pt": [0.0, n + 0.5][: n % 3]} for n in range(200)])
NARROW = {"x": {"filters": [numcodecs.Delta("i8", astype="u1")]}}


@pytest.fixture
def path(store):
    return store


def buffer_folder(path, ending):
    [folder] = path.glob(f"parts/*/*{ending}")
    return folder


def chunk_files(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return sorted(file for file in files if file.name != "zarr.json" and file.name[0] != ".")


@both_formats
def test_delta_into_a_narrow_type_works_where_the_steps_fit(path, zarr_format):
    awkzarr.to_zarr({"x": np.arange(100)}, path, encoding=NARROW, zarr_format=zarr_format)
    array = awkzarr.from_zarr(path)
    assert (str(array.type), array.x.tolist()) == ("100 * {x: int64}", list(range(100)))
    plain = zarr.open_array(buffer_folder(path, "x-data"), mode="r")
    stored = plain.metadata.to_dict()
    first = stored["filters"][0]["id"] if zarr_format == 2 else stored["codecs"][0]["name"]
    assert first == ("delta" if zarr_format == 2 else "numcodecs.delta")
    assert plain[:].tolist() == list(range(100))


@both_formats
@pytest.mark.parametrize("values", [[0, 3, 303], [5, 4]])
def test_a_filter_that_changes_integers_commits_nothing(path, values, zarr_format):
    with pytest.raises(ValueError, match='"x"'):
        awkzarr.to_zarr({"x": values}, path, encoding=NARROW, zarr_format=zarr_format)
    with pytest.raises(FileNotFoundError):
        awkzarr.open(path)


def test_a_refused_append_leaves_the_dataset_as_it_was(path):
    awkzarr.to_zarr({"x": [1, 2]}, path, encoding=NARROW)
    with pytest.raises(ValueError, match='"x"'):
        awkzarr.to_zarr({"x": [0, 3, 303]}, path, mode="a", encoding=NARROW)
    assert awkzarr.from_zarr(path).x.tolist() == [1, 2]


def test_a_lossy_filter_on_floats_is_the_users_choice(path):
    values, codec = np.random.default_rng(0).random(50), numcodecs.Quantize(1, "f8")
    awkzarr.to_zarr({"x": values}, path, encoding={"x": {"filters": [codec]}})
    assert awkzarr.from_zarr(path).x.tolist() == codec.encode(values).tolist() != values.tolist()


@both_formats
@pytest.mark.parametrize("damage", ["lost", "altered"])
def test_damage_is_found_with_zarrs_own_codecs_too(path, zarr_format, damage):
    awkzarr.to_zarr({"x": np.arange(100)}, path, encoding=NARROW, zarr_format=zarr_format)
    chunk = chunk_files(buffer_folder(path, "x-data"))[0]
    if damage == "lost":
        chunk.unlink()
    else:
        chunk.write_bytes(chunk.read_bytes()[:-1] + bytes([chunk.read_bytes()[-1] ^ 1]))
    with pytest.raises(awkzarr.CorruptDataError):
        awkzarr.from_zarr(path)


def test_format_2_goes_inside_an_existing_group_and_is_written_once(path):
    zarr.open_group(path, zarr_format=2).create_array("other", data=np.arange(3))
    awkzarr.to_zarr(EVENTS, path, path="events", zarr_format=2)
    assert not list(path.rglob("zarr.json"))
    group = zarr.consolidate_metadata(path)
    assert sorted(group) == ["events", "other"]
    assert group["other"][:].tolist() == [0, 1, 2]
    with pytest.raises(awkzarr.AwkzarrError, match="once"):
        awkzarr.to_zarr(EVENTS, path, path="events", mode="a")
    assert awkzarr.from_zarr(path, path="events").tolist() == EVENTS.tolist()
    assert awkzarr.from_zarr(path, path="events", rows=[7, 2]).tolist() == EVENTS[[7, 2]].tolist()


@both_formats
@pytest.mark.parametrize("encoding", [None, {"pt": {"compressors": [zarr.codecs.ZstdCodec()]}}])
def test_the_zarrs_pipeline_changes_nothing(path, zarr_format, encoding):
    pytest.importorskip("zarrs")
    data = ak.with_field(EVENTS, ak.zeros_like(EVENTS.pt), "zero")
    with zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"}):
        awkzarr.to_zarr(data, path, zarr_format=zarr_format, encoding=encoding, bundle=False)
        assert awkzarr.from_zarr(path).tolist() == data.tolist()
        plain = zarr.open_array(buffer_folder(path, "pt-data"), mode="r")
        assert plain[:].tolist() == ak.flatten(data.pt).tolist()
    assert awkzarr.from_zarr(path).tolist() == data.tolist()


@both_formats
def test_xarray_opens_a_part(path, zarr_format):
    xarray = pytest.importorskip("xarray")
    awkzarr.to_zarr(EVENTS, path, zarr_format=zarr_format)
    [part] = (folder for folder in (path / "parts").iterdir() if folder.is_dir())
    opened = xarray.open_zarr(part, consolidated=False, chunks=None)
    values = {name.partition("-")[2]: opened[name].values.tolist() for name in opened.variables}
    assert values == {
        "run-data": EVENTS.run.tolist(),
        "pt-offsets": [0, *np.cumsum(ak.num(EVENTS.pt).tolist())],
        "pt-data": ak.flatten(EVENTS.pt).tolist(),
    }


@both_formats
def test_xarray_opens_a_bundled_part(path, zarr_format):
    xarray = pytest.importorskip("xarray")
    awkzarr.to_zarr({"a": [1, 2], "b": [3, 4], "x": [0.5, 1.5]}, path, zarr_format=zarr_format)
    [part] = (folder for folder in (path / "parts").iterdir() if folder.is_dir())
    opened = xarray.open_zarr(part, consolidated=False, chunks=None)
    values = {name.partition("-")[2]: opened[name].values.tolist() for name in opened.variables}
    assert values == {"bundle.int64-data": [1, 2, 3, 4], "x-data": [0.5, 1.5]}
