"""`append_grouped`. tests/model/test_grouped.py has its random histories."""

import shutil
import tempfile
from datetime import UTC, datetime
from decimal import Decimal
from io import StringIO
from multiprocessing import get_context
from unittest import mock

import awkward as ak
import jsonschema
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import awkzarr
from awkzarr._core.edit import long_tables, successors
from awkzarr._core.write.transaction import Transaction
from tests.core.format.test_features import SCHEMA
from tests.support.stores import document, files, forge


def add(store, ids, times, **options):
    options = {"by": "id", "into": "obs", "order_by": "t"} | options
    more = options.pop("more", {})
    return awkzarr.append_grouped(store, {"id": ids, "t": times} | more, **options)


def times(store, **options):
    rows = ak.from_zarr(store, **options)
    return dict(zip(rows.id.to_list(), rows.obs.t.to_list(), strict=True))


def patches(store):
    return document(store)["edits"]["patches"]


def frame(count=600, seed=0):
    """A table with a column of each kind that has a type of its own."""
    random = np.random.default_rng(seed)
    ids, numbers = random.integers(40, size=count), random.integers(100, size=count)
    return pd.DataFrame(
        {
            "id": [f"bird {n}" for n in ids],
            "species": pd.Categorical.from_codes(ids % 2, ["stork", "kite"]),
            "t": pd.to_datetime(numbers * 10**9 + 1, utc=True).tz_convert("Asia/Tokyo"),
            "grade": pd.Categorical.from_codes(numbers % 3, ["low", "mid", "high"], ordered=True),
            "count": pd.array([None if n < 9 else 2**60 + int(n) for n in numbers], "Int64"),
            "half": numbers.astype(np.float16),
            "price": [Decimal(int(n)) / 100 + Decimal("0.00") for n in numbers],
        }
    )


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(long_tables, "MEMORY_BYTES", 4000)


def test_a_frame_comes_back_from_explode_with_its_types(store):
    table = frame()
    for day in (table[:400], table[400:]):
        ds = awkzarr.append_grouped(
            store, day, by="id", into="obs", order_by="t", per_row="species"
        )
    expected = table.sort_values(["id", "t"], kind="stable", ignore_index=True)
    pd.testing.assert_frame_equal(ds.to_pandas(explode="obs"), expected)
    assert ds.fields == ["id", "species", "obs"]


def test_an_index_can_be_the_key_and_an_unnamed_one_is_left_out(store):
    table = pd.DataFrame({"id": [7, 7, 3], "t": [2, 1, 5]}, index=[10, 30, 20])
    ds = awkzarr.append_grouped(store, table, by="id", into="obs")
    assert ds.read().to_list() == [
        {"id": 3, "obs": [{"t": 5}]},
        {"id": 7, "obs": [{"t": 2}, {"t": 1}]},
    ]
    ds = awkzarr.append_grouped(ds, table.set_index("id"), by="id", into="obs")
    assert times(store) == {3: [5, 5], 7: [2, 1, 2, 1]}


def test_ordered_categories_sort_by_their_order(store):
    table = frame(60)
    for day in (table[:30], table[30:]):
        ds = awkzarr.append_grouped(store, day, by="species", into="obs", order_by="grade")
    expected = table.sort_values("grade", kind="stable").groupby("species", observed=True)
    for row in ds.read().to_list():
        assert [one["id"] for one in row["obs"]] == expected.get_group(row["species"]).id.tolist()


def test_stored_items_that_are_out_of_order_stay_so(store):
    add(store, [1] * 4, [9, 2, 8, 5], order_by=None)
    add(store, [1] * 3, [6, 3, 1])
    assert times(store) == {1: [1, 9, 2, 3, 8, 5, 6]}


def test_a_day_writes_about_as_much_as_it_was_given(store):
    random = np.random.default_rng(0)

    def day(count, first):
        columns = {"t": first + random.random(count), "x": random.random(count)}
        table = {"id": random.integers(1000, size=count)} | columns
        awkzarr.append_grouped(store, table, by="id", into="obs", order_by="t")
        return sum(map(len, files(store).values()))

    sizes = [day(100_000, 0), *(day(1000, n) for n in range(1, 19))]
    written = np.diff(sizes)
    assert np.median(written) < 2 * 16_000
    assert written.mean() < 3 * 16_000
    assert len(patches(store)) <= 9
    assert jsonschema.Draft202012Validator(SCHEMA).is_valid(document(store))


def test_patches_merge_across_other_edits(store):
    add(store, [*range(30)], [0] * 30, more={"flag": [0] * 30}, per_row="flag")
    for day in range(1, 20):
        add(store, [0, 1, day + 2], [day] * 3)
        awkzarr.update_rows(store, {"flag": day}, rows=[0])
        awkzarr.update_rows(store, {"obs": [[{"t": -1}]]}, rows=[1])
    assert sum("adds_items" in one for one in patches(store)) <= 9
    assert [times(store)[key] for key in (0, 1, 5)] == [[*range(20)], [-1], [0, 3]]


def test_a_new_field_of_the_items_is_added_in_bounded_stretches(store, monkeypatch):
    monkeypatch.setattr(successors, "PART_BYTES", 2000)
    add(store, [*range(100)], [*range(100)])
    add(store, [*range(10, 100)], [50] * 90)
    before = ak.from_zarr(store).obs.t
    after = awkzarr.add_fields(store, {"obs.twice": "obs.t * 2"}).read().obs
    assert (after.t.to_list(), after.twice.to_list()) == (before.to_list(), (before * 2).to_list())
    assert len(patches(store)) > 2


@pytest.mark.parametrize("most", [10**6, 100])
@pytest.mark.parametrize("value", ["lost tag", True, 2.5])
def test_a_chunk_in_which_a_column_is_empty_fits_the_other_chunks(store, monkeypatch, most, value):
    monkeypatch.setattr(long_tables, "MEMORY_BYTES", most)
    cells = ["", "", value, value, "", ""]
    text = "id,t,note\n" + "".join(f"1,{t},{cell}\n" for t, cell in enumerate(cells))
    ds = awkzarr.append_grouped(
        store, pd.read_csv(StringIO(text), chunksize=2), by="id", into="obs"
    )
    notes = ds.read().obs.note[0].to_list()
    assert repr(notes) == repr([cell or (np.nan if value == 2.5 else None) for cell in cells])


def test_chunks_with_other_columns_or_kinds_need_evolve(store):
    for other in ({"id": [1], "T": [2]}, {"id": [1], "t": ["x"]}):
        chunks = [pa.table({"id": [1], "t": [1]}), pa.table(other)]
        with pytest.raises(awkzarr.TypeMismatchError, match=r"batches differ.*evolve"):
            awkzarr.append_grouped(store, chunks, by="id", into="obs")
    ds = awkzarr.append_grouped(store, chunks, by="id", into="obs", evolve=True)
    assert ds.read().obs.t.to_list() == [[1, "x"]]


@pytest.mark.parametrize("most", [10**6, 10])
def test_an_integer_that_another_chunk_would_round_is_refused(store, monkeypatch, most):
    monkeypatch.setattr(long_tables, "MEMORY_BYTES", most)
    chunks = [pa.table({"id": [1], "t": [t]}) for t in (0.5, 1.5, 2**53 + 1)]
    with pytest.raises(awkzarr.TypeMismatchError, match="cannot hold all those integers"):
        awkzarr.append_grouped(store, chunks, by="id", into="obs")


def test_a_day_on_which_a_column_is_empty_gives_none(store):
    add(store, [1], [1], more={"note": ["x"], "sex": pa.array([None], pa.string())}, per_row="sex")
    nan = np.full(2, np.nan)
    ds = add(store, [1, 2], pa.array([None, None], pa.string()), more={"note": nan, "sex": nan})
    blank = {"t": None, "note": None}
    assert ds.read().obs.to_list() == [[{"t": 1, "note": "x"}, blank], [blank]]
    assert ds.read().sex.to_list() == [None, None]


def test_a_column_of_the_rows_can_be_learned_later(store):
    add(store, [1, 2], [1, 1])
    awkzarr.add_fields(store, {"n": "len(obs)"})
    with pytest.raises(awkzarr.TypeMismatchError, match="evolve"):
        add(store, [1], [2], more={"sex": ["f"]}, per_row="sex")
    add(store, [1], [2], more={"sex": ["f"]}, per_row="sex", evolve=True)
    rows = add(store, [1, 2, 3], [3, 3, 3], more={"sex": ["f", "m", "f"]}).read()
    assert (rows.sex.to_list(), rows.n.to_list()) == (["f", "m", "f"], [1, 1, None])
    assert times(store) == {1: [1, 2, 3], 2: [1, 3], 3: [3]}
    with pytest.raises(ValueError, match="'f', and not 'm'"):
        add(store, [2], [4], more={"sex": ["f"]})


def test_a_key_that_the_column_cannot_hold_needs_evolve(store):
    add(store, [1], [1])
    with pytest.raises(awkzarr.TypeMismatchError, match="evolve"):
        add(store, [1.5], [2])
    add(store, [1.5], [2], evolve=True)
    assert times(store) == {1: [1], 1.5: [2]}


def test_rows_without_a_list_get_one(store):
    ak.to_zarr({"id": [1, 2], "name": ["a", "b"]}, store)
    with pytest.raises(awkzarr.TypeMismatchError, match="evolve"):
        add(store, [2], [5])
    add(store, [2, 3], [5, 6], evolve=True)
    add(store, [1, 2], [8, 4])
    assert times(store) == {1: [8], 2: [4, 5], 3: [6]}
    ds = add(store, [3], [7], into="calls", evolve=True)
    assert ds.read().calls.t.to_list() == [None, None, [7]]


def test_new_columns_and_wider_numbers_join_as_in_an_append(store):
    add(store, [1, 1], [1, 3])
    with pytest.raises(awkzarr.TypeMismatchError, match="evolve"):
        add(store, [1], [2.5], more={"x": ["a"]})
    ds = add(store, [1.0, 2.0], [2.5, 4], more={"x": ["a", "b"]}, evolve=True)
    assert ds.read().obs.x.to_list() == [[None, "a", None], ["b"]]
    assert ds.read().id.layout.dtype == np.int64


@pytest.mark.parametrize(
    ("ids", "options", "error", "message"),
    [
        ([1, None], {}, ValueError, r'key "id" is None or NaN in the table\'s row 1'),
        ([float("nan"), 1], {}, ValueError, "row 0"),
        (["1", "2"], {}, awkzarr.TypeMismatchError, "never equal"),
        ([[1], [2]], {}, awkzarr.TypeMismatchError, "a key needs one"),
        ([1, 2], {"by": "idd"}, KeyError, 'Did you mean "id"'),
        ([1, 2], {"by": "k", "more": {"k": [1, 2]}}, KeyError, "rows lack the key"),
        ([1, 2], {"into": "id"}, ValueError, "cannot be the name both"),
        ([1, 1], {"into": "kind"}, awkzarr.TypeMismatchError, "lists of records"),
        ([1, 2], {"into": None}, TypeError, "names the new list"),
        ([1, 2], {"order_by": "id"}, ValueError, "cannot order them"),
        ([1, 2], {"order_by": None, "per_row": "t"}, ValueError, "no column for the items"),
        ([9, 9], {"more": {"kind": ["a", "b"]}}, ValueError, '"kind" differs within the "id" 9'),
        ([9, 9], {"more": {"kind": ["a", None]}}, ValueError, "differs within"),
        ([9, 9], {"more": {"v": [[1], [2]]}, "per_row": "v"}, ValueError, "differs within"),
        ([1, 9], {"more": {"kind": ["b", "b"]}}, ValueError, 'dataset has for the "id" 1'),
        ([1, 2], {}, ValueError, 'several rows have the "id" 2'),
        ([1, 1], {"mode": "w-"}, FileExistsError, "already holds"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(store, ids, options, error, message):
    add(store, [1, 2], [1, 1], more={"kind": ["a", "a"]}, per_row="kind")
    ak.to_zarr(ak.from_zarr(store, rows=[1]), store, mode="a")
    before = files(store)
    with pytest.raises(error, match=message):
        add(store, ids, [5, 6], **options)
    assert files(store) == before


@pytest.mark.parametrize("table", [[1, 2], [(1, 2)], [{"id": 1, "t": 2}, None], "a.csv"])
def test_rows_that_are_no_records_are_refused(store, table):
    with pytest.raises(
        (TypeError, ValueError), match=r"named columns|rows that are None|awkzarr.convert"
    ):
        awkzarr.append_grouped(store, table, by="id", into="obs")
    assert not store.exists()


def test_an_empty_table_makes_a_version_and_mode_w_starts_anew(store):
    none = np.zeros(0, int)
    assert str(add(store, none, none).type) == "0 * {id: int64, obs: var * {t: int64}}"
    add(store, [1], [1])
    assert add(store, none, none).version == 2
    add(store, [1], [2], mode="w")
    assert times(store) == {1: [2]}


@pytest.mark.parametrize("by", ["id", "t", "price", "grade", "half", ["species", "id"]])
def test_a_table_too_large_for_memory_gives_the_same_dataset(tmp_path, little_memory, by):
    table = frame(300)
    options = {"by": by, "into": "obs", "order_by": "count"}
    for day in (table[:200], table[200:]):
        whole = awkzarr.append_grouped(tmp_path / "whole", day, **options)
        chunks = (day[at : at + 40] for at in range(0, len(day), 40))
        spilled = awkzarr.append_grouped(tmp_path / "spilled", chunks, **options)
    assert spilled.version == 1
    assert len(document(tmp_path / "spilled")["parts"]) > 1
    pd.testing.assert_frame_equal(spilled.to_pandas(explode="obs"), whole.to_pandas(explode="obs"))


def test_a_large_table_that_is_refused_leaves_no_files(tmp_path, little_memory, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    store, ids = tmp_path / "a", [*range(900)]
    add(store, [1], [1], more={"kind": [0]}, per_row="kind")
    before = files(store)
    for last, message in ((None, "row 900,"), (899, "differs within")):
        table = pa.table({"id": [*ids, last], "t": [*ids, 1], "kind": [0] * 900 + [1]})
        with pytest.raises(ValueError, match=message):
            awkzarr.append_grouped(store, table.to_reader(100), by="id", into="obs")
        assert files(store) == before
        assert not list(scratch.iterdir())


def test_a_generator_may_fill_one_buffer_again_and_again(store):
    def tables():
        buffer = np.zeros(2, int)
        for n in range(3):
            buffer[:] = n
            yield ak.zip({"id": buffer, "t": buffer})

    awkzarr.append_grouped(store, tables(), by="id", into="obs")
    assert times(store) == {0: [0, 0], 1: [1, 1], 2: [2, 2]}


def test_a_zoned_key_and_a_zoned_order_compare_as_instants(store):
    noon = datetime(2024, 5, 1, 12, tzinfo=UTC)
    for hour in (12, 3):
        column = pa.array([noon.replace(hour=hour)], pa.timestamp("s" if hour > 9 else "ms", "UTC"))
        ds = add(store, pa.array([noon]), column)
    assert [one.hour for one in ds.to_pandas(explode="obs").t] == [3, 12]


RIVALS = {
    "the same row": (lambda s: add(s, [1], [7]), {1: [1, 5, 7], 2: [2], 3: [5]}),
    "the same new key": (lambda s: add(s, [3], [7]), {1: [1, 5], 2: [2], 3: [5, 7]}),
    "another row": (lambda s: add(s, [2], [7]), {1: [1, 5], 2: [2, 7], 3: [5]}),
    "a delete": (lambda s: awkzarr.delete_rows(s, rows=[0]), {2: [2], 1: [5], 3: [5]}),
    "a compaction": (
        lambda s: awkzarr.compact(awkzarr.delete_rows(s, rows=[1])),
        {1: [1, 5], 3: [5]},
    ),
    "an overwrite": (lambda s: add(s, [3], [9], mode="w"), {3: [5, 9], 1: [5]}),
}


@pytest.mark.parametrize("rival", [*RIVALS, "a creation"])
def test_a_writer_that_loses_a_race_comes_second(store, rival):
    other, expected = RIVALS.get(rival, (lambda s: add(s, [3], [7]), {3: [5, 7], 1: [5]}))
    if rival in RIVALS:
        add(store, [1, 2], [1, 2])
    try_commit = Transaction.try_commit

    def late(*args):
        patch.stop()
        other(store)
        return try_commit(*args)

    (patch := mock.patch.object(Transaction, "try_commit", late)).start()
    add(store, [1, 3], [5, 5])
    assert times(store) == expected
    assert len(awkzarr.open(store)) == len(expected)


def _add_days(store, worker):
    for day in range(10):
        add(store, [0, day + 1], [4 * day + worker] * 2)


@pytest.mark.heavy
def test_processes_that_add_to_the_same_rows_lose_no_item(store):
    with get_context("spawn").Pool(4) as pool:
        pool.starmap(_add_days, [(store, worker) for worker in range(4)])
    assert len(awkzarr.open(store)) == 11
    assert times(store) == {0: [*range(40)]} | {
        n + 1: [*range(4 * n, 4 * n + 4)] for n in range(10)
    }


def test_lists_with_new_items_keep_their_kind_until_they_are_compacted(store):
    add(store, [1], [1])
    add(store, [1], [2])
    other = [{"id": 2, "obs": "none"}]
    with pytest.raises(awkzarr.TypeMismatchError, match="Compact it first"):
        ak.to_zarr(other, store, mode="a", evolve=True)
    ak.to_zarr(other, elsewhere := store.with_name("other"))
    expected = [[{"t": 1}, {"t": 2}], "none"]
    assert awkzarr.open([store, elsewhere], evolve=True).read().obs.to_list() == expected
    awkzarr.compact(store)
    assert ak.to_zarr(other, store, mode="a", evolve=True).read().obs.to_list() == expected


def test_places_that_a_list_does_not_have_are_damage(store):
    add(store, [1, 1, 2], [5, 6, 7])
    add(store, [1], [1])
    forge(store, lambda body: body["edits"]["patches"][0]["rows"].update(steps=[1, 1]))
    with pytest.raises(awkzarr.CorruptDataError, match="places that their lists do not have"):
        ak.from_zarr(store)


@pytest.mark.parametrize("lost", ["values", "behind"])
def test_a_repair_keeps_the_lists_that_lose_a_day_unless_later_items_count_on_it(store, lost):
    add(store, [1, 2, 3, 4], [10] * 4)
    add(store, [1, 2, 3, 4], [5, 20, 20, 20])
    add(store, [1, 2, 3], [30, 30, 15])
    add(store, [2], [25])
    awkzarr.update_rows(store, {"obs.t": awkzarr.expr("obs.t + 0")}, rows=[0])
    shutil.rmtree(store / "parts" / patches(store)[0][lost][0])
    with pytest.raises(awkzarr.CorruptDataError):
        awkzarr.open(store).verify()
    report = awkzarr.repair(store, apply=True)
    assert "4 row(s) lose the items" in str(report)
    # An update of a list's only field replaces the list, and so needs no earlier items.
    assert times(store) == {1: [5, 10, 30], 2: [10, 25, 30], 4: [10]}
    assert awkzarr.open(store).verify().rows == 3


def test_a_repair_cuts_the_places_of_items_with_their_rows(store):
    add(store, [1], [10])
    add(store, [2, 2], [10, 20])
    add(store, [1, 2], [5, 15])
    shutil.rmtree(store / "parts" / document(store)["parts"][0][0])
    awkzarr.repair(store, apply=True)
    awkzarr.vacuum(store, older_than=0)
    assert times(store) == {2: [10, 15, 20]}
    assert awkzarr.open(store).verify().rows == 1


def test_views_do_not_take_the_added_items_for_lists_of_their_own(store):
    add(store, [1, 1, 2], [1, 2, 3])
    ds = add(store, [1, 1], [4, 5])
    for one in (ds, ds["obs"], ds["obs", "t"], awkzarr.open([store, store])):
        for text in (repr(one), one._repr_html_()):
            assert "mean" not in text
            assert "replaced" not in text
            assert "gained items" in text
    assert "1 to 4, mean 2.5" in repr(ds.describe())
    assert "still count 1 deleted" in repr(awkzarr.delete_rows(ds, rows=[1]))


@pytest.mark.parametrize("lines", [0, 1])
def test_text_that_is_empty_at_first_takes_a_later_type(store, lines):
    # Polars reads a column of empty cells as text, and so every column below a bare header.
    blank = pa.array([None] * lines, pa.string())
    add(store, [1] if lines else blank, [1] if lines else blank, more={"v": blank})
    ds = add(store, [1, 2], [2, 3], more={"v": [1.5, 2.5]})
    assert ds.read().obs.v.to_list() == [[None] * lines + [1.5], [2.5]]
    assert times(store) == {1: [1] * lines + [2], 2: [3]}


def test_the_advice_for_floats_that_were_only_empty_cells_works(store):
    days = [pd.read_csv(StringIO(f"id,t,note\n{line}\n")) for line in ("1,1,", "1,2,hi")]
    awkzarr.append_grouped(store, days[0], by="id", into="obs")
    with pytest.raises(awkzarr.TypeMismatchError, match=r"obs\.note.*drop_fields"):
        awkzarr.append_grouped(store, days[1], by="id", into="obs")
    awkzarr.drop_fields(store, "obs.note")
    ds = awkzarr.append_grouped(store, days[1], by="id", into="obs", evolve=True)
    assert ds.read().obs.note.to_list() == [[None, "hi"]]


def test_a_nan_for_each_row_can_be_filled_in(store):
    add(store, [1, 2], [1, 1], more={"mass": [np.nan, 3.0]}, per_row="mass")
    assert add(store, [1], [2], more={"mass": [2.0]}).read().mass.to_list() == [2.0, 3.0]
    with pytest.raises(ValueError, match=r"4\.0, and not 3\.0"):
        add(store, [2], [2], more={"mass": [4.0]})
