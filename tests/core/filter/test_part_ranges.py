"""The ranges in the manifest let a filter pass over parts without fetching their documents."""

import hashlib
import json
import math
import pickle
import random
import re
import shutil
from urllib.parse import unquote_to_bytes

import awkward as ak
import dask
import numcodecs
import numpy as np
import pytest

import awkzarr
import awkzarr.dask
from awkzarr._display.widget import Matches
from tests.support.searching import contents
from tests.support.stores import (
    Counting,
    as_version_1,
    deflated,
    document,
    forge,
    inflated,
    part_folders,
)

PARTS, ROWS = 12, 10
START = np.datetime64("2024-01-01", "s")


def _part(number):
    n = np.arange(number * ROWS, (number + 1) * ROWS)
    counts = np.where(n == 75, 9, n % 3)
    return ak.Array(
        {
            "n": n,
            "time": START + n,
            "name": [f"run {i:04}" for i in n],
            "gap": ak.mask(np.where(n == 75, np.nan, 0.5), n != 76),
            "Muon": ak.unflatten(ak.zip({"pt": np.repeat(n, counts).astype("f4")}), counts),
        }
    )


def _append(store, *arrays, **options):
    for array in arrays:
        ak.to_zarr(array, store, mode="a", **options)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranges") / "data.zarr"
    _append(folder, *map(_part, range(PARTS)))
    return folder


@pytest.fixture
def folder(original, store):
    return shutil.copytree(original, store)


def _opened(folder, use):
    """The result of `use(store)`, and the numbers of the parts whose documents it fetched."""
    manifest = document(folder)
    patches = [one["values"] for one in manifest.get("edits", {}).get("patches", ())]
    keys = [f"parts/{name}/zarr.json" for name, *_ in manifest["parts"] + patches]
    result = use(counting := Counting(folder))
    fetched = {key for key, _ in counting.reads}
    return result, [number for number, key in enumerate(keys) if key in fetched]


def _filtered(folder, where, column="n"):
    return _opened(folder, lambda store: ak.from_zarr(store, where=where)[column].to_list())


def _by_checksum(manifest):
    pages = (json.loads(inflated(page)) for page in manifest["ranges"].values())
    return {checksum: text for page in pages for checksum, text in page.items()}


def _ranges(folder):
    """The ranges of each of the manifest's parts, or None for a part without any."""
    stated = _by_checksum(manifest := document(folder))
    return [stated.get(checksum) for _, _, checksum, _ in manifest["parts"]]


@pytest.mark.parametrize(
    "where",
    [
        "n < 0",
        "n in [-1, 120]",
        "time >= '2025-01-01'",
        "name < 'run' or name > 'run 012'",
        "n is None",
        "gap > 0.5",
        "len(Muon) > 9",
        "any(Muon.pt < 0)",
        "max(Muon.pt) > 1e6 or Muon.pt[0] < 0",
        "n % 2 == 0 and not n >= 0",
    ],
)
def test_a_filter_that_rules_out_every_part_opens_none(original, where):
    assert _filtered(original, where) == ([], [])


@pytest.mark.parametrize(
    ("where", "row"),
    [
        ("n == 70", 70),
        ("n in [79, -3]", 79),
        ("time == '2024-01-01T00:01:15'", 75),
        ("name == 'run 0075'", 75),
        ("isnan(gap)", 75),
        ("gap is None", 76),
        ("len(Muon) > 5", 75),
        ("any(Muon.pt == 79)", 79),
    ],
)
def test_a_filter_that_leaves_one_part_opens_only_that(original, where, row):
    assert _filtered(original, where) == ([row], [7])


def _widget(store, where):
    matches = Matches(awkzarr.open(store)._view, where)
    matches.find()
    return matches.rows.count


def _in_dask(store, where, **options):
    partitions = awkzarr.dask.to_delayed(store, where=where, **options)
    return sum(map(len, dask.compute(*partitions, scheduler="synchronous")))


CALLERS = {
    "select": lambda store, where: len(awkzarr.open(store).select(where=where).read()),
    "chosen rows": lambda store, where: len(ak.from_zarr(store, rows=[99, 75, 3], where=where)),
    "batches": lambda store, where: sum(
        map(len, awkzarr.open(store).select(where=where).batches(4))
    ),
    "two stores": lambda store, where: len(ak.from_zarr([store, store], where=where)) // 2,
    "delete": lambda store, where: PARTS * ROWS - len(awkzarr.delete_rows(store, where=where)),
    "update": lambda store, where: len(
        awkzarr.update_rows(store, {"n": -5}, where=where).select(where="n == -5")
    ),
    "dask": _in_dask,
    "dask by part": lambda store, where: _in_dask(store, where, rows_per_partition=ROWS),
    "widget": _widget,
}


@pytest.mark.parametrize("caller", CALLERS.values(), ids=CALLERS)
def test_every_caller_opens_only_the_parts_that_are_left(folder, caller):
    assert _opened(folder, lambda store: caller(store, "n < 0")) == (0, [])
    assert _opened(folder, lambda store: caller(store, "n == 75")) == (1, [7])


def test_dask_sizes_its_partitions_by_the_rows_that_are_left(original, monkeypatch):
    monkeypatch.setattr(awkzarr.dask._reading, "PART_BYTES", 1000)
    everything = awkzarr.dask.to_delayed(original)
    backwards = awkzarr.open(original).select(rows=slice(None, None, -1))
    for source, expected in (original, range(70, 100)), (backwards, range(99, 69, -1)):
        some = awkzarr.dask.to_delayed(source, where="70 <= n < 100")
        assert 1 < len(some) < len(everything) / 2
        found = dask.compute(*some, scheduler="synchronous")
        assert [n for one in found for n in one.n.to_list()] == list(expected)


def test_a_pickled_dataset_keeps_its_ranges(folder):
    ds = pickle.loads(pickle.dumps(awkzarr.open(folder)))
    shutil.rmtree(folder / "parts")
    assert len(ds.select(where="n < 0")) == 0


# The ranges through changes.


def test_a_patch_of_fields_is_judged_by_its_own_statistics(folder):
    awkzarr.update_rows(folder, {"n": 1000}, rows=[3])
    assert _filtered(folder, "n == 1000") == ([1000], [0, PARTS])
    assert _filtered(folder, "n == 75") == ([75], [7, PARTS])


def test_a_patch_has_ranges_of_its_own(folder):
    awkzarr.update_rows(folder, ak.with_field(ak.from_zarr(folder, rows=[3]), 1000, "n"), rows=[3])
    awkzarr.delete_rows(folder, rows=[75])
    assert _filtered(folder, "n == 1000") == ([1000], [PARTS])
    assert _filtered(folder, "n == 3") == ([], [0])
    assert _filtered(folder, "74 <= n <= 76") == ([74, 76], [7])
    awkzarr.compact(folder, part_bytes=3000)
    found, opened = _filtered(folder, "n == 1000")
    assert (found, opened, len(_ranges(folder)) > 1) == ([1000], [0], True)
    awkzarr.restore(folder, PARTS - 1)
    assert _filtered(folder, "n == 1000 or n == 75") == ([75], [7])


def test_ranges_follow_changes_of_fields(folder):
    awkzarr.rename_fields(folder, {"n": "time", "time": "n"})
    assert _filtered(folder, "time == 75", "time") == ([75], [7])
    awkzarr.add_fields(awkzarr.drop_fields(folder, "n"), {"n": "time + 1000"})
    assert _filtered(folder, "n == 1075") == ([1075], [7])
    awkzarr.add_fields(folder, {"n": "0 - time"}, replace=True)
    assert _filtered(folder, "n == -75") == ([-75], [7])
    awkzarr.open(folder).verify()


def test_parts_that_lack_a_field_are_ruled_out(store):
    _append(store, [{"n": 1}], [{"n": 2, "new": {"x": [5]}}], [{"n": 3}], evolve=True)
    assert _filtered(store, "any(new.x == 5)") == ([2], [1])
    assert _filtered(store, "len(new.x) >= 0") == ([2], [1])
    assert _filtered(store, "new is None")[0] == [1, 3]
    assert _filtered(store, "new.x is None") == ([1, 3], [0, 2])


def test_a_field_without_ranges_is_not_taken_for_absent(store):
    _append(store, *({"n": [i], "z": [i * 1j], "long" * 50: [i]} for i in range(3)))
    assert _filtered(store, "z == 2j")[0] == [2]
    assert _filtered(store, f"{'long' * 50} == 2")[0] == [2]


def test_ranges_are_judged_as_promoted_values_are_read(store):
    parts = np.array([0.1], "f4"), np.array([-100], "i1"), np.array([7.5]), np.array([200], "u1")
    _append(store, *({"x": one} for one in parts), evolve=True)
    assert _filtered(store, "x == 0.1", "x") == ([], [])
    assert _filtered(store, f"x == {float(parts[0][0])}", "x") == (parts[0].tolist(), [0])
    assert _filtered(store, "x < 0 or x > 100", "x") == ([-100, 200], [1, 3])


def test_ranges_of_times_keep_their_unit(store):
    times = np.array([START]), np.array([START + np.timedelta64(1500, "ms")])
    _append(store, *({"n": [i], "t": one} for i, one in enumerate(times)), evolve=True)
    assert _filtered(store, "t == '2024-01-01'") == ([0], [0])
    assert _filtered(store, "t > '2024-01-01T00:00:00.001'") == ([1], [1])


def test_ranges_are_of_the_values_that_a_lossy_filter_leaves(store):
    lossy = {"x": {"filters": [numcodecs.Quantize(0, "f8")]}}
    _append(store, {"x": [1.4, 1.6]}, {"x": [0.1, 0.4]}, encoding=lossy)
    assert _filtered(store, "x > 1.9", "x") == ([2.0], [0])


def test_lists_that_are_read_as_ndarrays_are_not_confused_with_their_fields(store):
    _append(store, {"x": np.full((1, 2, 2), 7)})
    _append(store, {"x": awkzarr.from_ndarrays([np.full(3, 9), np.ones((1, 1), int)])}, evolve=True)
    assert len(ak.from_zarr(store, where="any(x.shape == 2)")) == 1
    assert len(ak.from_zarr(store, where="len(x.data) == 4")) == 1


def test_receipts_and_dask_bring_their_ranges(store):
    receipts = [pickle.loads(pickle.dumps(awkzarr.write_part(_part(i), store))) for i in range(2)]
    awkzarr.commit(store, receipts, mode="a")
    partitions = [dask.delayed(_part)(i) for i in (2, 3)]
    with dask.config.set(scheduler="synchronous"):
        awkzarr.dask.to_zarr(partitions, store, mode="a")
    assert _filtered(store, "n in [15, 35]") == ([15, 35], [1, 3])


def test_a_repair_keeps_the_ranges_and_gives_them_to_parts_without_a_commit(folder):
    before = _ranges(folder)
    shutil.rmtree(folder / "commits/7")
    (folder / "zarr.json").unlink()
    report = awkzarr.repair(folder, apply=True, accept_doubts=True)
    awkzarr.commit(folder, report.recoverable, mode="a")
    assert _ranges(folder) == [*before[:7], *before[8:], before[7]]


def _places_with(store, texts):
    return [place for place, data in contents(store) for text in texts if text in data]


def test_a_purge_leaves_no_removed_value_in_the_ranges(store):
    secrets = b"987654321", b"zzsecret", b"24680135"
    _append(store, {"n": [1, 987654321], "s": ["c", "a"], "k": [24680135] * 2})
    _append(store, {"n": [2], "s": ["zzsecret"], "k": [0]})
    assert all(one.decode() in " ".join(_ranges(store)) for one in secrets)
    awkzarr.update_rows(awkzarr.delete_rows(store, rows=[1]), {"s": "b"}, rows=[1])
    awkzarr.purge(awkzarr.drop_fields(store, "k"), older_than=0)
    assert not _places_with(store, secrets)
    assert all(_ranges(store))


def test_a_vacuum_leaves_no_range_of_a_part_that_it_removes(store):
    _append(store, {"n": [1, 987654321]}, {"n": [2]})
    awkzarr.vacuum(awkzarr.compact(awkzarr.delete_rows(store, rows=[1])))
    assert not _places_with(store, [b"987654321"])


def test_the_next_commit_fetches_the_ranges_that_a_stale_root_lacks(folder):
    root = (folder / "zarr.json").read_bytes()
    _append(folder, _part(PARTS), _part(PARTS + 1))
    whole = document(folder)["ranges"]
    (folder / "zarr.json").write_bytes(root)
    assert ak.from_zarr(folder, where="n in [75, 135]").n.to_list() == [75, 135]
    awkzarr.update_attrs(folder, {"a": 1})
    assert document(folder)["ranges"] == whole


def test_a_writer_keeps_the_ranges_of_parts_that_others_commit_meanwhile(folder):
    with awkzarr.Writer(folder, mode="a") as writer:
        writer.write(_part(PARTS + 1))
        _append(folder, _part(PARTS))
    assert _filtered(folder, "n == 125") == ([125], [PARTS])


def test_an_append_opens_no_part_for_its_ranges(folder):
    assert _opened(folder, lambda store: _append(store, _part(PARTS)))[1] == []


def test_a_damaged_part_without_ranges_does_not_fail_a_commit(folder):
    forge(folder, lambda manifest: manifest.pop("ranges"))
    (part_folders(folder)[3] / "zarr.json").write_text("{")
    awkzarr.update_attrs(folder, {"a": 1})
    assert [number for number, text in enumerate(_ranges(folder)) if not text] == [3]


def test_an_earlier_version_uses_the_ranges_of_the_parts_that_remain(folder):
    awkzarr.delete_rows(folder, rows=[75])
    earlier = _opened(folder, lambda store: len(ak.from_zarr(store, version=9, where="n == 75")))
    assert earlier == (1, [7])


def test_parts_of_version_1_are_judged_by_their_documents(store):
    _append(store, *map(_part, range(3)))
    for part in part_folders(store):
        forge(part, as_version_1)
    forge(store, lambda manifest: manifest.update(version=[1, 1]) or manifest.pop("ranges"))
    assert _filtered(store, "n == 15") == ([15], [0, 1, 2])
    assert _opened(store, lambda counting: _append(counting, _part(3), _part(4)))[1] == []
    assert _filtered(store, "n == 45") == ([45], [0, 1, 2, 4])


# What is stored.


def test_a_wide_part_states_the_columns_that_tell_parts_apart_in_little_room(store):
    generator = np.random.default_rng(0)
    for number in range(3):
        noise = {f"noise{i}": generator.normal(size=ROWS) for i in range(300)}
        counts = {f"count{i}": generator.integers(0, 4, ROWS) * [0, *[1] * 9] for i in range(12)}
        n = np.arange(ROWS) + (number + 1) * ROWS
        _append(store, noise | counts | {"n": n, "time": START + n})
    assert all(len(text) <= 160 for text in _ranges(store))
    assert _filtered(store, "n == 25") == ([25], [1])
    assert _filtered(store, "time < '2024-01-01'") == ([], [])
    assert _filtered(store, "noise299 > 100") == ([], [0, 1, 2])


def test_an_append_changes_only_the_last_page(store):
    awkzarr.commit(store, [awkzarr.write_part({"n": [i]}, store) for i in range(130)], mode="w")
    before = document(store)["ranges"]
    _append(store, {"n": [130]})
    manifest = document(store)
    checksums = [checksum for _, _, checksum, _ in manifest["parts"]]
    for at in (0, 64, 128):
        name = hashlib.sha256(" ".join(checksums[at : at + 64]).encode()).hexdigest()[:16]
        assert json.loads(inflated(manifest["ranges"][name])).keys() == {*checksums[at : at + 64]}
        assert (manifest["ranges"][name] == before.get(name)) == (at < 128)
    assert len(manifest["ranges"]) == 3
    assert _filtered(store, "n in [63, 64, 130]") == ([63, 64, 130], [63, 64, 130])


@pytest.mark.parametrize("page", ["AAAA", deflated(b"[1]"), deflated(b" " * 10**6 + b"{}")])
def test_a_damaged_page_fails_only_filters_until_a_repair(folder, page):
    before = _ranges(folder)
    forge(folder, lambda root: root.update(ranges=dict.fromkeys(root["ranges"], page)))
    assert len(ak.from_zarr(folder)) == PARTS * ROWS
    for use in (lambda ds: ds.select(where="n == 75"), awkzarr.Dataset.verify):
        with pytest.raises(awkzarr.CorruptDataError, match=r"zarr\.json"):
            use(awkzarr.open(folder))
    assert awkzarr.repair(folder, apply=True).applied
    assert _ranges(folder) == before


def test_the_text_is_as_specified(store):
    hits = [[{"x": 0.123456789}, {"x": None}], [{"x": 7.5}, {"x": math.nan}], []]
    ak.to_zarr({"a.b é": [3, 4, 5], "s": ["m n", "m", "mz"], "hits": hits}, store)
    assert _ranges(store) == [
        "* .a%2Eb%20%C3%A9:i8:1:3:5 .s:S32:1:m:mz .hits:i8:1:0:2 .hits[].x:f8:7:0.1234:7.5"
    ]


@pytest.mark.parametrize("seed", range(5))
def test_shortened_ends_enclose_the_values(store, seed):
    chance = random.Random(seed)

    def word():
        return bytes(chance.choices(b"\0 :%a\xfe\xff\xff\xff", k=chance.choice([0, 3, 7, 9, 40])))

    def number():
        return chance.choice([1, -1]) * chance.random() * 10.0 ** chance.choice([-320, -5, 0, 308])

    parts = [{"x": [number(), number()], "s": [word(), word()]} for _ in range(10)]
    _append(store, *parts)
    for text, part in zip(_ranges(store), parts, strict=True):
        for name, dtype, low, high in re.findall(r"\.(\w):(\w+):1:(\S*):(\S*)", text):
            parse = float if dtype == "f8" else unquote_to_bytes
            keys = [one if dtype == "f8" else one[:32].rstrip(b"\0") for one in part[name]]
            assert parse(low) <= min(keys) <= max(keys) <= parse(high)
        assert ".x:" in text or ".s:" in text


def _state(folder, text):
    def change(manifest):
        page = _by_checksum(manifest) | {manifest["parts"][7][2]: text}
        manifest["ranges"] = dict.fromkeys(manifest["ranges"], deflated(json.dumps(page).encode()))

    forge(folder, change)


UNPARSABLE = [
    ".n:i8",
    ".n:i8:1",
    ".n:i8:1:70:79:0",
    ".n:i8:300:70:79",
    ".n:i8:1:79:70",
    ".n:i8:1:70:1e3",
    ".n:i1:1:70:790",
    ".n:f8:1:nan:79",
    ".n:O:1:70:79",
    ".n:M8[xy]:1:70:79",
    ".n:S999999999:1:a:b",
]
UNTRUE = [
    ".n:i8:1:70:78",
    ".n:i8:1:71:79",
    ".n:i8:2",
    ".n:f8:1:70:79",
    ".gap:f8:3:0.5:0.5",
    ".gap:f8:5:0.5:0.5",
    ".name:S32:1:run:run%200078",
    ".Muon[].pt:f4:1:0:78",
    ".other:i8:1:0:1",
    "* .n:i8:1:70:79",
    "n",
]


@pytest.mark.parametrize("text", UNPARSABLE)
def test_ranges_that_cannot_be_parsed_fail_only_a_filter_that_needs_them(folder, text):
    _state(folder, text)
    assert len(ak.from_zarr(folder, where="time >= '2024-01-01'")) == PARTS * ROWS
    with pytest.raises(awkzarr.CorruptDataError, match=r"zarr\.json is damaged"):
        ak.from_zarr(folder, where="n == 75")


@pytest.mark.parametrize("text", [".n:S32:1:a:b", ".n:M8[s]:1:0:1", ".n:b1:1:0:1"])
def test_a_range_of_another_kind_than_its_column_rules_out_nothing(folder, text):
    _state(folder, text)
    assert _filtered(folder, "n == 75") == ([75], [7])


@pytest.mark.parametrize("text", UNTRUE + UNPARSABLE[:3])
def test_verify_finds_wrong_ranges_and_repair_mends_them(folder, text):
    before = _ranges(folder)
    _state(folder, text)
    with pytest.raises(awkzarr.CorruptDataError, match="its ranges for parts/") as caught:
        awkzarr.open(folder).verify()
    assert [(one.key, one.rows) for one in caught.value.damage] == [("zarr.json", range(70, 80))]
    assert awkzarr.repair(folder, apply=True).applied
    assert _ranges(folder) == before
    awkzarr.open(folder).verify()


def test_verify_accepts_any_true_ranges(folder):
    _state(folder, ".gap:f8:7:-inf:1 .n:i8:3:-5:500")
    awkzarr.open(folder).verify()
    assert not awkzarr.repair(folder).found
