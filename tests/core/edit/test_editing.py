"""`delete_rows` and `update_rows`, and the compaction that folds them in."""

import pickle
import shutil

import awkward as ak
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import awkzarr
from awkzarr import ConflictError, delete_rows, update_rows
from awkzarr._core.write.transaction import Transaction
from tests.support.exact import assert_exact, assert_same_buffers, bits, form, scratch
from tests.support.samples import categorical, events, every_node
from tests.support.stores import Counting, document, files, part_folders

ROWS = [{"n": n, "hits": [{"x": n, "y": -n}] * (n % 3)} for n in range(10)]


@pytest.fixture
def ds(store):
    ak.to_zarr(ROWS[:6], store)
    return ak.to_zarr(ROWS[6:], store, mode="a")


def numbers(ds):
    return ds["n"].read().to_list()


@pytest.mark.parametrize("name", every_node())
def test_every_kind_of_node_keeps_its_form_and_bits(name, store):
    array = ak.Array({"x": every_node()[name], "n": np.arange(4)})
    ds = update_rows(ak.to_zarr(array, store), awkzarr.open(store).read(rows=[0, 3]), rows=[2, 1])
    ds = update_rows(delete_rows(ds, rows=[0]), {"n": [9]}, rows=[-1])
    expected = ak.with_field(array[[3, 0, 3]], [3, 0, 9], "n")
    for one in (ds, awkzarr.compact(ds)):
        assert (form(one.read()), bits(one.read())) == (form(array), bits(expected))


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 2**32)), max_size=24))
def test_any_edits_agree_with_a_list(steps):
    with scratch() as store, pytest.MonkeyPatch.context() as patch:
        patch.setattr("awkzarr._core.write.row_sets._INLINE_STEPS", 6)
        ds, expected = ak.to_zarr(np.arange(200), store), np.arange(200)
        for deletes, seed in steps:
            random = np.random.default_rng(seed)
            rows = random.permutation(random.integers(8, len(expected)))[: random.integers(1, 8)]
            if deletes:
                ds, expected = delete_rows(ds, rows=rows), np.delete(expected, rows)
            else:
                expected[rows] = random.integers(1000, 2000, len(rows))
                ds = update_rows(ds, expected[rows], rows=rows)
        awkzarr.vacuum(ds, older_than=0)
        assert awkzarr.open(store).to_numpy().tolist() == expected.tolist()
        assert ds.read(where="col() >= 1000").to_list() == expected[expected >= 1000].tolist()
        assert ds.verify().rows == len(expected)
        assert awkzarr.compact(ds, part_bytes=2000).to_numpy().tolist() == expected.tolist()


def test_an_edited_dataset_is_read_in_every_way(ds, store):
    ds = delete_rows(ds, where="n % 4 == 1")
    ds = update_rows(ds, [{"n": 70, "hits": []}], rows=ds.select(where="n == 2"))
    expected = [0, 70, 3, 4, 6, 7, 8]
    assert numbers(ds) == numbers(pickle.loads(pickle.dumps(ds))) == expected
    assert ds[[-1, 1], "n"].to_list() == [8, 70]
    assert ds.read(virtual=True, where=lambda e: e.n > 6).n.to_list() == [70, 7, 8]
    assert [batch.n.to_list() for batch in ds.batches(4)] == [expected[:4], expected[4:]]
    assert numbers(awkzarr.open([store, store]).select(where="n in [2, 5, 70]")) == [70, 70]


def test_the_fields_that_an_update_leaves_out_keep_their_values(ds):
    ds = update_rows(ds, {"n": 0}, rows=[5, 1])
    ds = update_rows(ds, [{"hits": [{"x": 7}, {"x": 8}]}], rows=[2])
    ds = update_rows(ds, [{"hits": [{"x": 1, "y": 1}] * 4}], rows=[0])
    assert ds[[0, 1, 2]].to_list() == [
        {"n": 0, "hits": [{"x": 1, "y": 1}] * 4},
        {"n": 0, "hits": ROWS[1]["hits"]},
        {"n": 2, "hits": [{"x": 7, "y": -2}, {"x": 8, "y": -2}]},
    ]
    assert str(ds.type) == "10 * {n: int64, hits: var * {x: int64, y: int64}}"


def test_with_evolve_new_values_join_the_type_as_appends_do(ds):
    ds = update_rows(ds, {"n": [0.5, None]}, rows=[1, 2], evolve=True)
    assert ds[:4, "n"].to_list() == [0, 0.5, None, 3]
    ds = update_rows(ds, {"note": "odd"}, rows=[1], evolve=True)
    assert ds[:2, ["n", "note"]].to_list() == [{"n": 0, "note": None}, {"n": 0.5, "note": "odd"}]


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda ds: delete_rows(ds), TypeError, "rows= or where="),
        (lambda ds: update_rows(ds, ROWS), TypeError, "rows= or where="),
        (lambda ds: delete_rows(ds, rows=[10]), IndexError, "out of range"),
        (lambda ds: delete_rows(ds, where="m > 1"), awkzarr.FilterError, "no column"),
        (lambda ds: delete_rows(ds.select(rows=[1]), rows=[0]), awkzarr.AwkzarrError, "whole"),
        (lambda ds: update_rows(ds, ROWS[:2], rows=[1, -9]), ValueError, "chosen twice"),
        (lambda ds: update_rows(ds, ROWS[:2], rows=[7, 8, 9]), ValueError, "3 row.* has 2"),
        (lambda ds: update_rows(ds, {"n": True}, rows=[1]), awkzarr.TypeMismatchError, "evolve"),
        (lambda ds: update_rows(ds, {"m": 1}, rows=[1]), awkzarr.TypeMismatchError, '"m"'),
        (lambda ds: update_rows(ds, [{"hits": [{"x": 1}]}], rows=[2]), ValueError, "other lengths"),
    ],
)
def test_a_bad_edit_changes_nothing(ds, store, change, error, words):
    before = files(store)
    with pytest.raises(error, match=words):
        change(ds)
    assert files(store) == before


def test_all_rows_can_go_and_the_type_stays(ds, store):
    for empty in (delete_rows(ds, rows=slice(None)), awkzarr.compact(store)):
        assert_exact(empty.read(), ds.read(rows=[]))
    assert awkzarr.add_fields(store, {"m": "n * 2"}).fields == ["n", "hits", "m"]
    assert numbers(ak.to_zarr([ROWS[1] | {"m": 2}], store, mode="a")) == [1]


def test_the_cost_follows_the_rows(store):
    ds = ak.to_zarr(events(200_000), store)
    before = files(store)
    ds = delete_rows(awkzarr.open(counting := Counting(store)), rows=[5, 150_000])
    assert not counting.chunk_reads
    update_rows(ds, {"met": [1.5]}, rows=[77])
    assert sum(size for _, size in counting.chunk_reads) < sum(map(len, before.values())) / 20
    assert sum(len(data) for key, data in files(store).items() if key not in before) < 30_000


def test_many_edits_leave_few_patches(store):
    ds, most = ak.to_zarr(np.zeros(1000, int), store), 0
    for n in range(100):
        ds = delete_rows(update_rows(ds, [n], rows=[3 * n]), rows=[-1])
        most = max(most, *map(len, document(store)["edits"].values()))
    assert most <= 9
    assert ds[:300:3].to_list() == list(range(100))


LATER = {
    "append": lambda s: ak.to_zarr([{"n": 10.5, "hits": [], "m": 1}], s, mode="a", evolve=True),
    "compaction": awkzarr.compact,
    "other rows": lambda s: update_rows(delete_rows(s, rows=[0, 4]), {"n": 99}, rows=[0]),
    "folding": lambda s: awkzarr.vacuum(awkzarr.compact(delete_rows(s, rows=[0, 4])), older_than=0),
    "tag": lambda s: awkzarr.update_attrs(awkzarr.tag(s, "a"), {"a": 1}),
}
CONFLICTING = {
    "delete": lambda s: awkzarr.compact(delete_rows(delete_rows(s, rows=[0]), rows=[6])),
    "update": lambda s: update_rows(s, {"hits": [[]]}, rows=[3]),
    "overwrite": lambda s: ak.to_zarr(ROWS, s, mode="w"),
    "restore": lambda s: awkzarr.restore(s, 1),
    "fields": lambda s: awkzarr.rename_fields(s, {"hits": "spots"}),
    "made anew": lambda s: [shutil.rmtree(s), *(ak.to_zarr(ROWS, s, mode="a") for _ in range(3))],
}
EDITS = {
    "delete": lambda ds: delete_rows(ds, rows=[7, 3]),
    "update": lambda ds: update_rows(ds, {"n": [-7, -3]}, rows=[7, 3]),
}


def _race(ds, store, edit, other, when, monkeypatch):
    """The other change comes before the edit begins, or just before it commits."""
    if when == "before":
        other(store)
    else:
        commit = Transaction.commit

        def late(*args):
            monkeypatch.undo()
            other(store)
            return commit(*args)

        monkeypatch.setattr(Transaction, "commit", late)
    return EDITS[edit](ds)


@pytest.mark.parametrize("when", ["before", "during"])
@pytest.mark.parametrize("other", LATER)
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_finds_its_rows_after_other_changes(ds, store, edit, other, when, monkeypatch):
    twin = shutil.copytree(store, store.with_name("twin"))
    LATER[other](twin)
    expected = numbers(awkzarr.open(twin))
    if (edit, other, when) == ("update", "folding", "during"):
        # That vacuum spares no part that is still being written.
        with pytest.raises(ConflictError, match="older than the last vacuum"):
            _race(ds, store, edit, LATER[other], when, monkeypatch)
    else:
        _race(ds, store, edit, LATER[other], when, monkeypatch)
        expected = [
            -n if n in (3, 7) else n for n in expected if edit == "update" or n not in (3, 7)
        ]
    assert numbers(awkzarr.open(store)) == expected


@pytest.mark.parametrize("when", ["before", "during"])
@pytest.mark.parametrize("other", CONFLICTING)
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_is_refused_if_its_rows_may_have_changed(ds, store, edit, other, when, monkeypatch):
    twin = shutil.copytree(store, store.with_name("twin"))
    CONFLICTING[other](twin)
    with pytest.raises(ConflictError):
        _race(ds, store, edit, CONFLICTING[other], when, monkeypatch)
    assert numbers(awkzarr.open(store)) == numbers(awkzarr.open(twin))


@pytest.mark.parametrize("edited_first", [False, True])
def test_a_compaction_never_brings_a_row_back(ds, store, edited_first, monkeypatch):
    monkeypatch.setitem(EDITS, "compact", awkzarr.compact)
    ds = delete_rows(ds, rows=[9]) if edited_first else ds
    try:
        _race(ds, store, "compact", lambda s: delete_rows(s, rows=[1]), "during", monkeypatch)
    except ConflictError:
        assert edited_first
    assert numbers(awkzarr.compact(store)) == [0, *range(2, 10 - edited_first)]


def test_nothing_of_a_deleted_value_is_left_after_compact_and_vacuum(store):
    options = {"compression": None}
    for codes, text in (([0, 1], ["kept", "SECRET-1"]), ([0, 0], ["old SECRET-2", "also kept"])):
        rows = {
            "text": text,
            "kind": categorical(codes, ["plain", "SECRET-3"]),
            "x": ["SECRET-4"] * 2,
        }
        ak.to_zarr(rows, store, mode="a", **options)
    ak.to_zarr(rows | {"text": ["a", "b"]}, store, mode="a", **options)
    update_rows(store, {"text": "SECRET-5"}, rows=[2], **options)
    update_rows(store, {"text": "new"}, rows=[2], **options)
    awkzarr.drop_fields(delete_rows(store, rows=[1]), "x")
    assert all(any(b"SECRET-%d" % n in data for data in files(store).values()) for n in range(1, 6))
    awkzarr.vacuum(awkzarr.compact(store, part_bytes=1, **options))
    assert not any(b"SECRET" in data for data in files(store).values())
    assert ak.from_zarr(store).text.to_list() == ["kept", "new", "also kept", "a", "b"]
    assert "edits" not in document(store)


def test_compact_rewrites_only_the_parts_with_edits_and_keeps_to_its_size(store):
    for first in (0, 1000):
        ds = ak.to_zarr(np.arange(first, first + 1000), store, mode="a")
    untouched = part_folders(store)[0]
    ds = awkzarr.compact(delete_rows(ds, rows=[1500]), part_bytes=10_000)
    assert part_folders(store)[0] == untouched
    assert max(rows for _, rows, *_ in document(store)["parts"][1:]) <= 1250
    assert len(part_folders(store)) > 2
    assert ds.to_numpy().tolist() == [n for n in range(2000) if n != 1500]


def test_no_stale_statistic_passes_for_an_exact_one(ds):
    ds = update_rows(delete_rows(ds, rows=[9]), {"n": 5}, rows=[0])
    for text in (repr(ds), ds._repr_html_()):
        assert "still count 2 deleted or replaced" in text
        assert "version 3" in text
    assert (ds.describe()["n"].min, ds.describe()["n"].max, ds.describe()["n"].count) == (1, 8, 9)
    edges = ds.plot("n", ax=Figure().subplots()).patches[0].get_data().edges
    assert (edges[0], edges[-1]) == (0.5, 8.5)
    assert "still count" not in repr(awkzarr.compact(ds))


@pytest.fixture
def scattered(store):
    """Its deletion and its patch each have their row numbers in a part."""
    for first in (0, 1000):
        ak.to_zarr({"n": np.arange(first, first + 1000)}, store, mode="a")
    update_rows(store, {"n": -np.arange(1, 2000, 4)}, rows=slice(1, None, 4))
    delete_rows(store, rows=slice(0, None, 4))
    edits = document(store)["edits"]
    (patch,), (deletion,) = edits["patches"], edits["deletions"]
    names = patch["values"][0], patch["rows"]["part"][0], deletion["part"][0]
    folders = [part_folders(store)[0], *(store / "parts" / name for name in names)]
    return dict(zip(["base", "values", "updated", "deleted"], folders, strict=True))


@pytest.mark.parametrize("lost", ["base", "values", "updated", "deleted"])
def test_damage_to_any_object_of_an_edit_is_found(store, scattered, lost):
    chunk = next(scattered[lost].glob("*/c.0"))
    chunk.write_bytes(chunk.read_bytes()[::-1])
    with pytest.raises(awkzarr.CorruptDataError):
        ak.from_zarr(store)
    with pytest.raises(awkzarr.CorruptDataError) as caught:
        awkzarr.open(store).verify()
    (damage,) = caught.value.damage
    assert damage.key == chunk.relative_to(store).as_posix()
    assert damage.rows == {"base": range(1, 750), "values": range(1498)}.get(lost, range(1500))


@pytest.mark.parametrize(
    ("lost", "expected"),
    [
        ("base", [-n if n % 4 == 1 else n for n in range(1000, 2000) if n % 4]),
        ("values", [n for n in range(2000) if n % 4 > 1]),
        ("updated", [n for n in range(2000) if n % 4]),
        ("deleted", [-n if n % 4 == 1 else n for n in range(2000)]),
    ],
)
def test_a_repair_keeps_the_edits_that_it_can_and_says_what_is_lost(
    store, scattered, lost, expected
):
    shutil.rmtree(scattered[lost])
    report = awkzarr.repair(store, apply=True, accept_doubts=True)
    assert bool(report.doubts) == (lost in ("updated", "deleted"))
    assert scattered[lost].name in str(report)
    awkzarr.vacuum(store, older_than=0)
    assert (numbers(awkzarr.open(store)), report.rows) == (expected, len(expected))
    assert awkzarr.open(store).verify().rows == len(expected)


def test_a_repair_does_not_apply_edits_to_rows_that_have_moved(ds, store):
    ak.to_zarr([{"n": 10, "hits": []}], store, mode="a")
    delete_rows(store, rows=[6])
    shutil.rmtree(part_folders(store)[1])
    shutil.rmtree(store / "commits/1")
    (store / "zarr.json").unlink()
    report = awkzarr.repair(store, apply=True, accept_doubts=True)
    assert "its deletions and updates are lost" in str(report)
    assert [one.key for one in report.doubts] == ["commits/3/zarr.json"]
    assert numbers(awkzarr.open(store)) == [0, 1, 2, 3, 4, 5, 10]


@pytest.mark.parametrize(
    "rows", [[0], [2999], [1500, 7, 8], slice(1000, 2500), slice(5, None, 400)]
)
def test_updated_rows_take_their_places_among_long_runs(store, rows):
    array = ak.Array({name: one[np.arange(3000) % 4] for name, one in every_node().items()})
    array = ak.with_field(array, events(3000), "event")
    expected = np.arange(3000)
    expected[rows] = (expected[rows] * 7 + 1) % 3000
    ds = ak.to_zarr(array, store)
    found = update_rows(ds, ds.read(rows=expected[rows]), rows=rows).read()
    near = np.unique(np.append(np.arange(3000)[rows][:9, None] + [-1, 0], np.arange(0, 3000, 41)))
    assert_exact(found[near], ds.read(rows=expected)[near])
    assert_same_buffers(found.event, ak.to_packed(array.event[expected]))


def test_a_compaction_is_refused_if_a_restore_gives_its_edits_other_rows(store, monkeypatch):
    ak.to_zarr(np.arange(4), store), ak.to_zarr(np.arange(4, 8), store, mode="a")
    version = delete_rows(store, rows=[5]).version
    awkzarr.compact(delete_rows(awkzarr.restore(store, 1), rows=[0]), part_bytes=1000)
    monkeypatch.setitem(EDITS, "compact", lambda ds: awkzarr.compact(ds, part_bytes=1000))
    ds = delete_rows(store, rows=[5])
    with pytest.raises(ConflictError):
        _race(ds, store, "compact", lambda s: awkzarr.restore(s, version), "during", monkeypatch)
    assert ak.from_zarr(store).to_list() == [0, 1, 2, 3, 4, 6, 7]


def test_plain_values_take_what_their_column_has(store):
    muons = ak.with_name(ak.Array([[{"pt": 1.5, "q": 1}], []]), "Mu")
    columns = {"s": np.array(["ab", "cd"]), "kind": categorical([0, 1], ["x", "y"]), "mu": muons}
    ds = ak.to_zarr(columns | {"r": [{"u": 1, "v": 2}] * 2}, store)
    new = {"s": "longer", "kind": "z", "mu": [[], [{"pt": 2.5, "q": -1}]], "r": {"u": 9}}
    found = update_rows(ds, new, rows=[0, 1])
    assert found.type == ds.type
    assert ak.validity_error(found.read()) == ""
    assert found[1].to_list() == new | {"mu": new["mu"][1], "r": {"u": 9, "v": 2}}


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        ("uint8", 255, "uint8"),
        ("uint8", 256, "int64"),
        ("uint8", -1, "int64"),
        ("uint64", 2**64 - 1, "uint64"),
        ("int16", 2.0, "int16"),
        ("int16", 2.5, "float64"),
        ("float32", 0.5, "float32"),
        ("float32", 3, "float32"),
        ("float32", float("nan"), "float32"),
        ("float32", float("-inf"), "float32"),
        ("float32", 0.1, "float32"),
        ("float32", 1e300, "float64"),
        ("float32", 2**24 + 1, "float32"),
    ],
)
def test_with_evolve_a_python_scalar_widens_a_column_only_if_it_must(store, dtype, value, expected):
    x = np.ones(2, dtype)
    ds = ak.to_zarr({"x": x, "r": {"x": x}, "hits": ak.unflatten(ak.zip({"x": x}), [1, 1])}, store)
    new = {"x": value, "r": {"x": value}, "hits.x": value}
    found = update_rows(ds, new, rows=[1], evolve=True).read()
    for column in (found.x, found.r.x, ak.flatten(found.hits.x)):
        np.testing.assert_array_equal(
            column.to_numpy(), np.array([1, value], expected), strict=True
        )


def test_a_dotted_name_updates_that_column(ds):
    ds = update_rows(ds, {"hits.x": 0, ("hits", "y"): [[5], [6, 7]], "n": 1}, rows=[4, 2])
    assert ds[2].to_list() == {"n": 1, "hits": [{"x": 0, "y": 6}, {"x": 0, "y": 7}]}
    with pytest.raises(ValueError, match="list lengths"):
        update_rows(ds, {"hits.x": [[1]]}, rows=[2])
