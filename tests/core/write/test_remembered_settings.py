"""A dataset remembers its compression, chunk_bytes, encoding and bundle.

What was used is read from the arrays' own Zarr metadata.
"""

import json
import pickle
import shutil
from pathlib import Path

import awkward as ak
import numcodecs
import numpy as np
import pytest
from zarr.codecs import BloscCodec, GzipCodec

import awkzarr
from awkzarr._cli import main
from tests.support.paths import TESTS
from tests.support.stores import document, forge, is_bundled, part_folders

pytestmark = pytest.mark.filterwarnings("ignore:Numcodecs codecs are not")

GZIP = {"compressors": [GzipCodec(level=2)]}
OPTIONS = {"compression": "small", "chunk_bytes": 512, "encoding": {"m.pt": GZIP}, "bundle": True}
#: As `used` gives them.
REMEMBERED = {"bundle": "zstd-5 in 512", "m.pt": "gzip"}
PLAIN = {"bundle": False, "compression": None, "chunk_bytes": None, "encoding": None}
TENTHS = {"filters": [numcodecs.FixedScaleOffset(0, 10, "f8", "u1")]}


def rows(count=300, seed=0):
    random = np.random.default_rng(seed)
    # Few distinct values, so that compression="auto" finds a codec worth using.
    met, pt, eta = (random.integers(0, 8, n) / 8 for n in (count, 2 * count, 2 * count))
    return ak.Array({"met": met, "m": ak.unflatten(ak.zip({"pt": pt, "eta": eta}), 2)})


def arrays_in(folder):
    """The Zarr metadata of a part's arrays of floats, by their names without number and role."""
    for path in folder.glob("*-data/zarr.json"):
        metadata = json.loads(path.read_bytes())
        if metadata["data_type"].startswith("float"):
            yield "".join(path.parent.name.split("-")[1:-1]).split(".float")[0], metadata


def described(metadata):
    codecs, (chunk,) = metadata["codecs"], metadata["chunk_grid"]["configuration"]["chunk_shape"]
    if codecs[0]["name"] == "sharding_indexed":
        codecs, (chunk,) = (codecs[0]["configuration"][key] for key in ("codecs", "chunk_shape"))
    if codecs[-1]["name"] != "crc32c":
        names = (one["name"].removeprefix("numcodecs.") for one in codecs)
        return "+".join(name for name in names if name not in ("bytes", "blosc")) or "zarr"
    blosc = codecs[1].get("configuration")
    name = "raw" if not blosc else "zstd-5" if blosc["clevel"] == 5 else "auto"
    return f"{name} in 512" if chunk * 8 <= 512 else name


def used(store, change=None):
    """How the floats are stored: in the parts that a change writes, or else in all parts."""
    before = set(Path(store).glob("parts/*")) if change else set()
    if change:
        change()
    folders = set(Path(store).glob("parts/*")) - before
    found = {(name, described(one)) for folder in folders for name, one in arrays_in(folder)}
    assert len(dict(found)) == len(found), found
    return dict(found)


def used_by_append(store, data=None, **options):
    data = rows() if data is None else data
    return used(store, lambda: ak.to_zarr(data, store, mode="a", **options))


def with_writer(data, store, **options):
    with awkzarr.Writer(store, part_bytes=1, **options) as writer:
        writer.write(data)
        writer.write(data)


def with_parts(data, store, mode="w-", **options):
    parts = [pickle.loads(pickle.dumps(awkzarr.write_part(data, store, **options))) for _ in "ab"]
    awkzarr.commit(store, parts, mode=mode)


def with_dask(data, store, **options):
    dask = pytest.importorskip("dask")
    from awkzarr.dask import to_zarr

    with dask.config.set(scheduler="sync"):
        to_zarr([dask.delayed(lambda: data)()], store, **options)


WRITERS = [awkzarr.to_zarr, with_writer, with_parts, with_dask]
each_writer = pytest.mark.parametrize("write", WRITERS)


@pytest.fixture
def ds(store):
    return ak.to_zarr(rows(), store, **OPTIONS)


@each_writer
def test_every_way_to_create_and_to_append_remembers(store, write):
    write(rows(), store, **OPTIONS)
    assert used(store, lambda: write(rows(), store, mode="a")) == REMEMBERED


CHANGES = {
    "update": lambda s: awkzarr.update_rows(s, rows(), rows=slice(None)),
    "merged updates": lambda s: [
        awkzarr.update_rows(s, rows(60), rows=slice(n, n + 60)) for n in range(0, 300, 60)
    ],
    "compact": lambda s: (awkzarr.delete_rows(s, rows=[0]), awkzarr.compact(s)),
    "purge": lambda s: (awkzarr.delete_rows(s, rows=[0]), awkzarr.purge(s, older_than=0)),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_edits_and_maintenance_write_as_remembered(ds, store, change):
    assert used(store, lambda: change(store)) == REMEMBERED
    assert used_by_append(store) == REMEMBERED


def test_a_repair_keeps_the_settings(ds, store):
    ak.to_zarr(rows(), store, mode="a")
    shutil.rmtree(part_folders(store)[0])
    awkzarr.repair(store, apply=True)
    assert used_by_append(store) == REMEMBERED


def test_assigned_cells_are_written_as_remembered(store):
    awkzarr.open_cells(store, "w-", shape=3, dtype="f8", compression="small", chunk_bytes=512)
    z = awkzarr.open_cells(store, "r+")
    assert used(store, lambda: z.__setitem__(1, np.arange(300.0))) == {"data": "zstd-5 in 512"}


def test_compacting_the_earthquakes_keeps_them_small(corpus, tmp_path):
    path = next((corpus / "json").glob("*quake*"))
    quakes = ak.from_json(path)["features"]
    sizes = []
    for name, again in [("remembered", {}), ("repeated", {"compression": "small"})]:
        for n in range(4):
            ak.to_zarr(quakes[n::4], tmp_path / name, mode="a", compression="small")
        sizes.append(awkzarr.compact(tmp_path / name, **again).verify().nbytes)
    assert sizes[0] == pytest.approx(sizes[1], rel=0.01)


# What a later call is given.


def test_the_options_of_an_append_or_an_update_are_for_that_call(ds, store):
    unbundled = {"compression": None, "chunk_bytes": None, "encoding": None}
    assert used_by_append(store, **unbundled) == {"bundle": "raw"}
    assert used_by_append(store, compression="auto") == REMEMBERED | {"bundle": "auto in 512"}
    assert used_by_append(store, encoding={"met": GZIP}).keys() == {"bundle", "met"}
    update = used(store, lambda: awkzarr.update_rows(store, rows(), rows=slice(300), **PLAIN))
    assert update == dict.fromkeys(["met", "m.pt", "m.eta"], "raw")
    assert used_by_append(store) == REMEMBERED


@each_writer
def test_the_bundle_of_an_append_is_remembered(store, write):
    ak.to_zarr(rows(), store)
    for bundle in (False, True):
        write(rows(), store, mode="a", bundle=bundle)
        assert ("bundle" in used_by_append(store)) == bundle


@pytest.mark.parametrize("parts", [1, 2])
def test_compact_changes_what_is_remembered_and_restore_undoes_that(store, parts):
    for _ in range(parts):
        before = ak.to_zarr(rows(), store, mode="a", bundle=True).version
    awkzarr.compact(store, **OPTIONS)
    assert used_by_append(store) == REMEMBERED
    awkzarr.compact(store, chunk_bytes=None, encoding=None)
    assert used_by_append(store) == {"bundle": "zstd-5"}
    awkzarr.restore(store, before)
    assert used_by_append(store) == {"bundle": "auto"}


@pytest.mark.parametrize("write", [awkzarr.to_zarr, with_writer, with_dask])
def test_an_overwrite_inherits_nothing(store, write):
    ak.to_zarr(rows(), store, **OPTIONS | {"bundle": False})
    assert used(store, lambda: write(rows(), store, mode="w")) == {"bundle": "auto"}
    assert used_by_append(store) == {"bundle": "auto"}


def test_parts_for_an_overwrite_are_not_rounded_by_the_old_dataset(store):
    ak.to_zarr([1.26], store, encoding={"*": TENTHS})
    with_parts([1.26], store, mode="w")
    assert ak.to_zarr([1.26], store, mode="a").read().to_list() == [1.26] * 3


# Columns that come and go.


def test_an_encoding_follows_its_column(store):
    ak.to_zarr(rows(), store, encoding={"m.p*": GZIP, "met": GZIP})
    awkzarr.rename_fields(store, {"m": "mu", "m.pt": "eta", "m.eta": "pt"})
    data = ak.from_zarr(store)
    assert used_by_append(store, data) == {"met": "gzip", "mu.eta": "gzip", "mu.pt": "auto"}
    awkzarr.drop_fields(store, ["met", "mu.eta"])
    assert not document(store).get("settings")
    assert used(store, lambda: awkzarr.add_fields(store, {"met": "sum(mu.pt)"})) == {"met": "auto"}


def test_the_call_that_adds_a_column_sets_its_encoding(ds, store):
    added = used(store, lambda: awkzarr.add_fields(store, {"a": "met"}, encoding={"a": GZIP}))
    assert added == {"a": "gzip"}
    assert used(store, lambda: awkzarr.add_fields(store, {"b": "met"})) == {"b": "zstd-5 in 512"}
    data = ak.with_field(ak.from_zarr(store), rows().met, "c")
    ak.to_zarr(data, store, mode="a", evolve=True, encoding={"c": GZIP, "met": GZIP})
    assert used_by_append(store, data) == REMEMBERED | {"a": "gzip", "c": "gzip"}
    assert used_by_append(store, data[["met"]], evolve=True) == {"met": "zstd-5 in 512"}


# Copies.


@each_writer
def test_a_copy_inherits_the_settings(ds, tmp_path, write):
    write(ds.select(where="met > 0.2"), copy := tmp_path / "copy")
    assert used(copy) == used_by_append(copy) == REMEMBERED


SELECTIONS = {
    "without the column": (lambda ds: ds.select(columns="met"), {"met": "zstd-5 in 512"}),
    "its records": (lambda ds: ds["m"], {"eta": "zstd-5 in 512", "pt": "gzip"}),
    "its values": (lambda ds: ds["m", "pt"], {"": "gzip"}),
    "rearranged": (lambda ds: ds[["m"], "eta"], {"m": "zstd-5 in 512"}),
}


@pytest.mark.parametrize(("select", "expected"), SELECTIONS.values(), ids=SELECTIONS)
def test_a_copy_of_some_columns_has_their_encodings(ds, tmp_path, select, expected):
    copied = ak.to_zarr(select(ds), copy := tmp_path / "copy").read()
    assert copied.to_list() == select(ds).read().to_list()
    assert used(copy) == used_by_append(copy, copied) == expected


def test_a_copy_of_several_stores_inherits_from_the_first(ds, store, tmp_path):
    ak.to_zarr(rows(), plain := tmp_path / "plain")
    ak.to_zarr(awkzarr.open([store, plain]), tmp_path / "copy")
    assert used(tmp_path / "copy") == REMEMBERED


def test_a_copy_yields_to_its_options_and_to_the_dataset_that_it_joins(ds, tmp_path):
    ak.to_zarr(ds, copy := tmp_path / "copy", compression=None, encoding=None)
    assert used(copy) == used_by_append(copy, ds) == {"bundle": "raw in 512"}


@pytest.mark.parametrize(("name", "zarr_format"), [("copy.zip", 3), ("copy.zarr", 2)])
def test_exports_pass_the_settings_on(ds, tmp_path, name, zarr_format):
    exported = ak.to_zarr(ds, tmp_path / name, zarr_format=zarr_format)
    assert ak.to_zarr(exported, tmp_path / "back").read().to_list() == rows().to_list()
    assert used(tmp_path / "back") == REMEMBERED


def test_convert_inherits_from_a_store_and_follows_its_output(ds, store, tmp_path):
    copy = tmp_path / "copy.zarr"
    main(["convert", str(store), str(copy), "--where", "met > 0.2"])
    assert used(copy) == REMEMBERED
    ak.to_zarr(rows(), plain := tmp_path / "plain.zarr")
    assert used(copy, lambda: main(["convert", str(plain), str(copy), "--append"])) == REMEMBERED
    main(["convert", str(store), str(copy), "--overwrite", "-c", "met", "--compression", "none"])
    assert used(copy) == {"met": "raw in 512"}


# Filters.


@pytest.fixture
def mixed(store):
    """Its filter rounds to tenths, and the second row was stored without it."""
    ak.to_zarr({"x": [1.26], "y": [1.26], "n": [0]}, store, encoding={"*": TENTHS, "n": {}})
    return ak.to_zarr({"x": [2.26], "y": [2.26], "n": [1]}, store, mode="a", encoding=None)


def test_a_remembered_filter_rounds_new_values(mixed, store):
    ak.to_zarr({"x": [3.26], "y": [3.26], "n": [2]}, store, mode="a")
    awkzarr.update_rows(store, {"x": 4.26}, rows=[1])
    found = awkzarr.add_fields(store, {"z": 5.26}).read()
    assert (found.x.to_list(), found.y.to_list()) == ([1.3, 4.3, 3.3], [1.3, 2.26, 3.3])
    assert found.z.to_list() == [5.3] * 3


def test_a_remembered_filter_does_not_merge_categories(mixed, store):
    index, values = ak.index.Index64([1, 0]), ak.contents.NumpyArray([1.26, 1.27])
    kinds = ak.contents.IndexedArray(index, values, parameters={"__array__": "categorical"})
    assert awkzarr.add_fields(store, {"kind": kinds}).read().kind.to_list() == [1.27, 1.26]


def updates_of_n(store):
    for n in range(6):
        awkzarr.update_rows(store, {"n": n}, rows=[n % 2])


KEEPING = {
    "compact": lambda ds, s: awkzarr.compact(s),
    "compact with the filter": lambda ds, s: awkzarr.compact(s, encoding={"x": TENTHS}),
    "update with the filter": lambda ds, s: awkzarr.update_rows(
        s, {"n": 5}, rows=[1], encoding={"x": TENTHS}
    ),
    "update of another row's field": lambda ds, s: awkzarr.update_rows(
        s, [{"x": 1.3}, {"n": 5}], rows=[0, 1]
    ),
    "merged updates": lambda ds, s: updates_of_n(s),
    "purge": lambda ds, s: (updates_of_n(s), awkzarr.purge(s, older_than=0)),
    "copy": lambda ds, s: ak.to_zarr(ds, s, mode="w"),
    "appended copy": lambda ds, s: (
        with_writer(ds, s, mode="a"),
        awkzarr.delete_rows(s, rows=slice(4)),
    ),
}


@pytest.mark.parametrize("change", KEEPING.values(), ids=KEEPING)
def test_no_filter_changes_a_stored_value(mixed, store, change):
    change(mixed, store)
    ds = awkzarr.open(store)
    assert ds.read(columns=["x", "y"]).to_list() == [{"x": 1.3, "y": 1.3}, {"x": 2.26, "y": 2.26}]
    assert len(ds.select(where="2.25 < x < 2.27")) == 1


def test_compaction_keeps_a_filter_that_changes_nothing(store):
    for x in (1.26, 2.26):
        ak.to_zarr({"x": [x]}, store, mode="a", encoding={"x": TENTHS})
    assert used(store, lambda: awkzarr.compact(store)) == {"x": "fixedscaleoffset"}


UNFIT = {
    "too large": (numcodecs.FixedScaleOffset(1e6, 10, "f8", "u1"), [1e6], [1e6 + 30]),
    "NaN": (TENTHS["filters"][0], [1.0], [np.nan]),
    "overflow": (numcodecs.AsType("f2", "f8"), [1.0], [1e30]),
    "a wide step": (numcodecs.Delta("i8", astype="u1"), [1, 2], [0, 3, 303]),
    "a wider type": (numcodecs.Quantize(1, "f4"), np.ones(2, "f4"), [1.26, 1e-3]),
    "integers": (numcodecs.BitRound(3), [1.0], [1001, 1002]),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("codec", "first", "later"), UNFIT.values(), ids=UNFIT)
def test_values_that_a_remembered_filter_cannot_hold_are_stored_whole(store, codec, first, later):
    ak.to_zarr(first, store, encoding={"*": {"filters": [codec], **GZIP}})
    for ds in (ak.to_zarr(later, store, mode="a"), awkzarr.compact(store)):
        np.testing.assert_array_equal(ds.read().to_numpy(), [*first, *later])


@pytest.mark.parametrize(
    "encoding",
    [
        {"filters": [numcodecs.BitRound(5)], "compressors": None, "chunks": 7},
        {"filters": [numcodecs.Quantize(2, "f8")], "compressors": numcodecs.Zlib(3)},
        {"filters": [numcodecs.FixedScaleOffset(0.25, 1e3, "f8", "i2")]},
        {"filters": [{"name": "numcodecs.delta", "configuration": {"dtype": "f8"}}]},
        {"filters": [numcodecs.AsType("f2", "f8")]},
        {"compressors": [BloscCodec(cname="lz4")]},
        {"compressors": [BloscCodec(typesize=4, shuffle="noshuffle")]},
    ],
)
def test_a_remembered_encoding_stores_what_the_given_one_did(store, encoding):
    ak.to_zarr(rows().met, store, encoding={"*": encoding})
    found = ak.to_zarr(rows().met, store, mode="a").read()
    first, second = (list(arrays_in(folder)) for folder in part_folders(store))
    assert (first, found[:300].to_list()) == (second, found[300:].to_list())
    json.loads((store / "zarr.json").read_bytes(), parse_float=pytest.fail)


def test_blosc_still_takes_its_type_size_from_the_values(store):
    ak.to_zarr(rows().met, store, encoding={"*": {"compressors": [BloscCodec()]}})
    ((_, metadata),) = arrays_in(part_folders(store)[0])
    assert metadata["codecs"][-1]["configuration"].items() >= {"typesize": 8}.items()


@pytest.mark.parametrize(
    "text",
    ['{"name": "numcodecs.pickle", "configuration": {}}', '{"name": "unheard of"}', "[", "1"],
)
def test_a_stored_codec_that_cannot_be_used_is_passed_over(store, text, monkeypatch):
    monkeypatch.setattr(numcodecs.Pickle, "__init__", lambda *_, **__: pytest.fail("loaded"))
    ak.to_zarr([1.5], store)
    encoding = [{"columns": [[]], "filters": [text], "compressors": [text]}]
    forge(store, lambda manifest: manifest.update(settings={"encoding": encoding}))
    assert used_by_append(store, rows().met) == {"": "auto"}


def test_a_bundled_store_of_release_1_1_stays_bundled(tmp_path):
    store = tmp_path / "old"
    shutil.unpack_archive(TESTS / "archive" / "1.1.0" / "bundled.zip", store)
    data = ak.from_zarr(store)
    ak.to_zarr(awkzarr.open(store), tmp_path / "copy")
    awkzarr.delete_rows(store, rows=slice(None))
    awkzarr.compact(store)
    ak.to_zarr(data, store, mode="a")
    for one in (store, tmp_path / "copy"):
        assert document(one)["settings"] == {"bundle": True}
        assert is_bundled(part_folders(one)[-1])
