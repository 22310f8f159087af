import json
import tracemalloc

import awkward as ak
import numpy as np
import pytest
import zarr
from awkward import contents as c
from google_crc32c import value as crc32c

import awkzarr
from awkzarr import CorruptDataError, FormatVersionError
from tests.support.exact import assert_exact
from tests.support.samples import events, index, leaf
from tests.support.stores import as_version_1, document, files, forge, forge_pieces, part_folders

ARRAY = events(60)


def _damages(objects, key):
    """Ways to damage one object, as what to write where; None deletes."""
    data, random = objects[key], np.random.default_rng(len(key))
    yield {key: None}
    for length in {0, len(data) // 2, len(data) - 1}:
        yield {key: data[:length]}
    for at in {0, len(data) - 1, *random.integers(0, len(data), 4).tolist()}:
        yield {key: data[:at] + bytes([data[at] ^ 1 << random.integers(8)]) + data[at + 1 :]}
    others = sorted(
        (k for k in objects if objects[k] != data), key=lambda k: abs(len(objects[k]) - len(data))
    )
    for other in [*others[:2], others[random.integers(len(others))]]:
        yield {key: objects[other], other: data}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"chunk_bytes": 64},
        {"chunk_bytes": 64, "compression": None},
        {"encoding": {"met": {"chunks": 8}}},
        {"zarr_format": 2},
        {"bundle": False},
        {"bundle": False, "chunk_bytes": 64},
        {"bundle": False, "chunk_bytes": 64, "compression": None},
        {"bundle": False, "zarr_format": 2},
    ],
    ids=str,
)
def test_damage_to_any_object_gives_the_error_or_the_right_data(options, store):
    array = ARRAY[["met", "muons"]]
    ak.to_zarr(array if "zarr_format" in options else array[:40], store, **options)
    if "zarr_format" not in options:
        ak.to_zarr(array[40:], store, mode="a", **options)
    objects, rows = files(store), [3, 44]
    for key in objects:
        for damage in _damages(objects, key):
            for name, data in damage.items():
                (store / name).unlink() if data is None else (store / name).write_bytes(data)
            errors = []
            for some in (slice(None), rows):
                try:
                    assert ak.from_zarr(store, rows=some).to_list() == array[some].to_list()
                except CorruptDataError as error:
                    errors.append(str(error))
                except FileNotFoundError:
                    # A v2 export has no commit log to tell that a manifest was ever there.
                    assert ".zattrs" in damage
            if not all(
                name.endswith(("zarr.json", ".zattrs", ".zarray", ".zgroup")) for name in damage
            ):
                assert errors, damage.keys()
            assert all(any(name in error for name in damage) for error in errors)
            for name in damage:
                (store / name).write_bytes(objects[name])


def test_chunks_swapped_inside_a_shard_are_found(store):
    ak.to_zarr(np.arange(64), store, compression=None, chunk_bytes=64)
    (shard,) = store.glob("parts/*/*/c.0")
    data, size = shard.read_bytes(), 64 + 4
    shard.write_bytes(data[size : 2 * size] + data[:size] + data[2 * size :])
    with pytest.raises(CorruptDataError, match="chunk 0 is not the one"):
        ak.from_zarr(store)


def test_a_damaged_zip_is_reported(tmp_path):
    path = tmp_path / "x.zip"
    ak.to_zarr(np.random.default_rng(0).random(10_000), path)
    data = path.read_bytes()
    middle = len(data) // 2
    for damaged in (data[:middle], data[:middle] + b"?!" + data[middle + 2 :]):
        path.write_bytes(damaged)
        with pytest.raises(CorruptDataError):
            ak.from_zarr(path)


@pytest.mark.parametrize(
    ("layout", "number", "values"),
    [
        (ak.to_layout([[1], [2, 3]]), 0, [0, 1, 10**9]),
        (ak.to_layout([[1], [2, 3]]), 0, [0, 3, 1]),
        (ak.to_layout([[1], [2, 3]]), 0, [-2, -1, 3]),
        (c.ListArray(index([0, 1]), index([1, 2]), leaf([1, 2])), 1, [1, 3]),
        (c.IndexedArray(index([1, 0]), leaf([1, 2])), 0, [0, -1]),
        (ak.to_layout([None, 1]), 0, [0, 1]),
        (ak.to_layout([1, "a"]), 0, [0, 2]),
        (ak.to_layout([1, 2, "a"]), 1, [0, 1, 1]),
    ],
)
def test_impossible_indexes_are_refused_though_their_checksums_match(layout, number, values, store):
    ak.to_zarr(layout, store, compression=None, bundle=False)
    (part,) = part_folders(store)
    record = document(part)["arrays"][number]
    body = np.array(values, record["dtype"]).tobytes()
    (store / record["path"] / "c.0").write_bytes(body + crc32c(body).to_bytes(4, "little"))
    forge(part, lambda part: part["arrays"][number].update(checksums=[crc32c(body)]))
    ds = awkzarr.open(store)
    for read in (ds.read, lambda: ds[-1], lambda: ds.read(virtual=True).to_list(), ds.verify):
        with pytest.raises(CorruptDataError, match=part.name):
            read()


@pytest.mark.parametrize("offsets", [[0, 1, 3, 0, 2, 4], [0, 1, 3, -1, 2, 3], [0, 1, 3, 0, 3, 2]])
def test_offsets_in_a_bundle_cannot_reach_a_neighbours_items(offsets, store):
    rows = {"a": [[1], [2, 3]], "b": [[4, 5], [6]], "c": [7, 8]}
    ak.to_zarr(rows, store, compression=None)
    (part,) = part_folders(store)
    entry = document(part)["arrays"][0]
    assert entry["path"].endswith("bundle.int64-offsets")
    body = np.array(offsets, entry["dtype"]).tobytes()
    (store / entry["path"] / "c.0").write_bytes(body + crc32c(body).to_bytes(4, "little"))
    forge(part, lambda part: part["arrays"][0].update(checksums=[crc32c(body)]))
    ds = awkzarr.open(store)
    assert ds.read(columns="a").a.to_list() == rows["a"]
    for read in (ds.read, lambda: ds.read(virtual=True).to_list(), ds.verify):
        with pytest.raises(CorruptDataError, match=part.name):
            read()


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": [3, 0]}, r"format 3\.0"), ({"requires": ["teleport"]}, '"teleport"')],
)
def test_a_newer_format_is_refused(change, message, store):
    ak.to_zarr([1], store)
    forge(store, lambda manifest: manifest.update(change))
    for use in (awkzarr.open, lambda store: ak.to_zarr([2], store, mode="w")):
        with pytest.raises(FormatVersionError, match=message) as caught:
            use(store)
        assert not isinstance(caught.value, CorruptDataError)


def test_a_newer_minor_version_and_unknown_keys_are_passed_over(store):
    ak.to_zarr(ARRAY, store)
    for folder in (*part_folders(store), store):
        forge(folder, lambda body: body.update(version=[2, 7], novelty={"a": 1}))
    assert_exact(ak.from_zarr(store), ARRAY)


def test_metadata_may_be_printed_again_by_other_tools(store):
    array = ak.Array(ARRAY, attrs={"é": 1e22, "n": 2**60})
    ak.to_zarr(array, store)
    for path in store.rglob("zarr.json"):
        path.write_text(json.dumps(json.loads(path.read_bytes()), indent=3, sort_keys=True))
    for _, node in zarr.open_group(store).members(max_depth=None):
        node.attrs["seen"] = float("nan")
    assert dict(ak.from_zarr(store).attrs) == dict(array.attrs)
    assert awkzarr.open(store).verify().rows == len(ARRAY)


def _claim(store, version, length, **changes):
    (part,) = part_folders(store)
    forge_pieces(part, lambda found: found.update(nodes=[[length, 1, 0]], buffers=[[0, 0, length]]))
    forge(part, lambda body: body["arrays"][0].update(length=length, **changes))
    if version == 1:
        forge(part, as_version_1)
    forge(store, lambda root: root.update(length=length) or root["parts"][0].__setitem__(1, length))


@pytest.mark.parametrize(
    ("values", "length", "changes", "message"),
    [
        ([1, 2], 2**40, {}, "does not match its objects"),
        ([1, 2], 2**25, {"chunk": 2**25}, "cannot hold its length"),
        ([1, 2], 2**34, {"chunk": 2**20, "shard": 2**14, "sizes": [2**30]}, "cut short"),
        ([7, 7], 2**34, {}, "MiB of constants"),
        ([7, 7], 2**60, {}, "Expected `int` <="),
    ],
)
@pytest.mark.parametrize("version", [1, 2])
def test_a_length_that_the_bytes_cannot_hold_is_refused_before_allocating(
    values, length, changes, message, version, store
):
    ak.to_zarr(values, store)
    _claim(store, version, length, **changes)
    tracemalloc.start()
    try:
        with pytest.raises(CorruptDataError, match=message):
            ak.from_zarr(store)
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def test_constants_past_the_limit_are_stored_like_other_buffers(store, monkeypatch):
    monkeypatch.setattr("awkzarr._core.parts.writing.MAX_CONSTANT_BYTES", 1000)
    array = ak.Array({"a": np.ones(100), "b": np.ones(100)})
    assert_exact(ak.to_zarr(array, store, bundle=False).read(), array)
    assert len(list(store.glob("parts/*/*/c.0"))) == 1


def test_deep_or_huge_manifests_are_refused(store, monkeypatch):
    ak.to_zarr([1], store)

    def deepen(manifest):
        for _ in range(150):
            manifest["form"] = {"class": "RegularArray", "size": 1, "content": manifest["form"]}

    forge(store, deepen)
    with pytest.raises(CorruptDataError, match="100 nodes deep"):
        awkzarr.open(store)
    (store / "zarr.json").write_text('{"attributes":' + "[" * 200_000)
    with pytest.raises(CorruptDataError, match=r"zarr\.json"):
        awkzarr.open(store)
    monkeypatch.setattr("awkzarr._core.format.documents.MAX_BYTES", 1000)
    with pytest.raises(CorruptDataError, match="larger than"):
        awkzarr.open(store)


def test_a_record_cannot_point_outside_the_dataset_or_ask_for_pickle(store):
    ak.to_zarr([1, 2], store, zarr_format=3, encoding={"*": {}})
    (part,) = part_folders(store)
    pickled = {"zarr_format": 2, "dtype": "<i8", "chunks": [2], "filters": [{"id": "pickle"}]}
    forge(part, lambda body: body["arrays"][0].update(metadata=json.dumps(pickled)))
    with pytest.raises(CorruptDataError, match="pickle is for Python objects"):
        ak.from_zarr(store)
    forge(part, lambda body: body["arrays"][0].update(path=f"parts/{part.name}/../../../secret"))
    with pytest.raises(CorruptDataError, match="no valid path"):
        ak.from_zarr(store)


@pytest.mark.parametrize("kind", [TypeError, ValueError, AttributeError])
@pytest.mark.parametrize(
    "name",
    ["awkzarr._core.parts.fetching.crc32c", "numcodecs.blosc.decompress", "hashlib.sha256"],
)
def test_a_librarys_own_error_is_not_damage(name, kind, store, monkeypatch):
    # Chunks that Blosc could not shorten are copied without it.
    ds = ak.to_zarr(np.arange(5000), store, chunk_bytes=4096)

    def broken(*_):
        raise kind("the wrong version of a library")

    monkeypatch.setattr(name, broken)
    for use in (ds.read, ds.verify):
        with pytest.raises(kind, match="the wrong version"):
            use()


def test_a_codec_that_is_not_installed_is_not_damage(store):
    ak.to_zarr([1, 2], store, encoding={"*": {"compressors": [zarr.codecs.GzipCodec()]}})

    def rename(part):
        part["arrays"][0]["metadata"] = part["arrays"][0]["metadata"].replace("gzip", "novel")

    forge(part_folders(store)[0], rename)
    with pytest.raises(FormatVersionError, match="codec that is not installed"):
        ak.from_zarr(store)
