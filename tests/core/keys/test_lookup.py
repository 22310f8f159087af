"""What `lookup`, `sort`, `duplicates` and keys in expressions take, give and refuse."""

import datetime
import itertools
import pickle
import random
import sqlite3
import uuid
from decimal import Decimal

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import awkzarr
from awkzarr import FilterError, TypeMismatchError, expr
from awkzarr._core.read import batches, reordering
from tests.support import small_indexes
from tests.support.exact import plain


@pytest.fixture(params=["scanned", "indexed"])
def make(request, store, monkeypatch):
    small_indexes.shrink(monkeypatch)

    def make(data, on="id"):
        ds = ak.to_zarr(data, store)
        return awkzarr.create_index(ds, on) if request.param == "indexed" else ds

    return make


def rows(selection):
    return selection.row_numbers.tolist()


def times(unit, *values):
    return np.array(values, f"M8[{unit}]")


def decimals(scale, *values):
    return pa.array(list(map(Decimal, values)), pa.decimal128(30, scale))


EXACT = {
    "past 2**53": (np.array([2**53, 2**53 + 1]), np.array([2.0**53]), [0]),
    "integers among floats": (np.array([2.0**53, 7]), np.array([2**53 + 1, 7]), [1]),
    "signs": (np.array([2**64 - 1, 3], "u8"), np.array([-1, 3]), [1]),
    "signs, reversed": (np.array([-1, 3]), np.array([2**64 - 1, 3], "u8"), [1]),
    "floats past int64": (np.array([2**63, 3], "u8"), np.array([2.0**63, 2.0**64, -3.0]), [0]),
    "too wide": (np.array([1, 44], "i1"), np.array([257, 300, 44]), [1]),
    "fractions": (np.array([2, 3, 0]), np.array([2.5, 3.0, np.nan, np.inf]), [1]),
    "NaN among strings": (["a", None, "b"], ["b", float("nan")], [2]),
    "times as text": (times("ms", 0, 1500), ["1970-01-01T00:00:01.5", None, "2020"], [1]),
    "no keys": (["a"], np.array([]), []),
    "no unit": (np.array([1, 2], "m8"), np.array([2], "m8"), [1]),
    "NaN": (np.array([np.nan, -0.0]), np.array([np.nan, 0.0]), [1]),
    "None": ([None, 0, 5], [None, 5], [2]),
    "finer times": (times("s", 1, 2, "NaT"), times("ms", 1500, 2000, "NaT"), [1]),
    "coarser times": (times("ns", 0, 10**9), times("s", 1, 2**62), [1]),
    "months": (times("M", "2020-02", "2020-03"), times("D", "2020-02-02", "2020-03-01"), [1]),
    "days": (times("D", "2020-02-02", "2020-03-01"), times("M", "2020-02", "2020-03"), [1]),
    "durations": (np.array([1, 2], "m8[h]"), np.array([61, 120], "m8[m]"), [1]),
    "zones": (
        pd.Series(pd.to_datetime(["2020-01-01 00:00", "2020-01-01 01:00"], utc=True)),
        pd.Series(pd.to_datetime(["2020-01-01 01:00"]).tz_localize("Europe/Paris")),
        [0],
    ),
    "scales": (decimals(1, "1.5", "2"), decimals(4, "1.5001", "2"), [1]),
    "integers among decimals": (decimals(2, "1.5", "2"), np.array([1, 2]), [1]),
    "decimals among integers": (np.array([1, 2]), decimals(2, "1.5", "2", "1e25"), [1]),
    "categories": (pd.Categorical(["b", "a"]), ["a", "c"], [1]),
    "among categories": (["b", "a"], pd.Categorical(["a", "c"]), [1]),
    "zero bytes": ([b"a", b"a\0"], [b"a\0", b"a\0\0"], [1]),
    "only None": ([None, None], [1], []),
}


@pytest.mark.parametrize("name", EXACT)
def test_keys_compare_exactly(make, name):
    stored, keys, expected = EXACT[name]
    ds = make({"id": stored})
    assert rows(ds.lookup(keys, on="id", missing="ignore")) == expected
    assert rows(ds.select(where=expr("id in t", t={"id": keys}))) == expected


@pytest.mark.parametrize(
    ("stored", "keys"),
    [
        ([7], ["7"]),
        (["7"], [7]),
        (["7"], [b"7"]),
        ([1], [True]),
        ([7], [7, "7"]),
        (times("s", 7), [7]),
        (times("s", 7), ["soon"]),
        (np.array([7], "m8[s]"), np.timedelta64(7)),
        (np.array([7], "m8"), np.timedelta64(7, "s")),
        (decimals(1, "0.1"), [0.1]),
        (pd.Series(pd.to_datetime(["2020"], utc=True)), [datetime.datetime(2020, 1, 1)]),
    ],
)
def test_kinds_that_never_match_are_refused(make, stored, keys):
    with pytest.raises(TypeMismatchError):
        make({"id": stored}).lookup(keys, on="id", missing="ignore")


@pytest.mark.parametrize("column", ["hits", "met", "hits.x", "mixed"])
def test_a_key_has_one_plain_value_in_each_row(store, column):
    row = {"hits": [{"x": 1}], "met": {"pt": 1}}
    ds = ak.to_zarr([row | {"mixed": 1}, row | {"mixed": "a"}], store)
    for call in ds.sort, ds.duplicates, lambda on: awkzarr.create_index(ds, on):
        with pytest.raises(TypeMismatchError, match=f'"{column}" is .*a key needs one'):
            call(column)
    assert awkzarr.open(store).version == 0


@pytest.mark.parametrize(
    "keys",
    [
        [30, 10],
        (30, 10),
        range(30, 0, -20),
        np.array([30, 10], "u1"),
        ak.Array([30, 10]),
        pd.Series([30, 10], index=[5, 1]),
        pd.Index([30, 10]),
        pa.chunked_array([[30], [10]]),
        pd.DataFrame({"id": [30, 10], "other": [object(), 1]}),
        pd.DataFrame({"x": [0, 0]}, index=pd.Index([30, 10], name="id")),
        {"id": [30, 10]},
        [{"id": 30}, {"id": 10}],
        {30: 0, 10: 0}.keys(),
    ],
    ids=lambda keys: type(keys).__name__,
)
def test_the_ways_to_give_keys(make, keys):
    assert rows(make({"id": [10, 20, 30, 10]}).lookup(keys, on="id")) == [2, 0, 3]


def test_single_repeated_and_missing_keys(make):
    ds = make({"id": ["a", "[b]", "a"]})
    assert rows(ds.lookup("[b]", on="id")) == [1]
    assert rows(ds.lookup(["a", "[b]", "a"], on="id")) == [0, 2, 1, 0, 2]
    assert rows(ds.lookup([], on="id")) == []
    assert rows(ds.lookup(ds.select(rows=[1]), on="id")) == [1]
    with pytest.raises(
        KeyError, match=r"""no row has the "id" 'x', None, 'z\\x1b'\. .*"ignore\""""
    ):
        ds.lookup(["x", "a", None, "z\x1b"], on="id")
    with pytest.raises(KeyError, match="'3', '4' and 95 more"):
        ds.lookup(list(map(str, range(100))), on="id")
    with pytest.raises(ValueError, match="missing must be"):
        ds.lookup("a", on="id", missing="skip")


EVENTS = {"run": [1, 1, 2, 2, None], "event": [5, 6, 5, 6, 5], "met": [1.0, 2, 3, 4, 5]}
PICKED = pd.DataFrame({"event": [5, 6], "run": [2, 1]})


@pytest.mark.parametrize(
    "keys",
    [
        [(2, 5), (1, 6)],
        np.array([[2, 5], [1, 6]]),
        PICKED,
        PICKED.set_index(["run", "event"]),
        [[2, 5], [1, 6]],
        pd.MultiIndex.from_tuples([(2, 5), (1, 6)]),
        pd.MultiIndex.from_frame(PICKED),
        pa.table(PICKED),
        PICKED.to_dict("list"),
    ],
    ids=lambda keys: type(keys).__name__,
)
def test_keys_of_several_columns(make, keys):
    ds = make(EVENTS, ["run", "event"])
    assert rows(ds.lookup(keys, on=["run", "event"])) == [2, 1]
    wanted = pickle.loads(pickle.dumps(expr("(run, event) in picked and met > 0", picked=keys)))
    assert rows(ds.select(where=wanted)) == [1, 2]


def test_tuples_in_an_expression(make):
    ds = make(EVENTS, ["run", "event"])
    assert rows(ds.lookup((2, 6), on=["run", "event"])) == [3]
    for text, expected in {
        "(run, event) in [(2, 5), (1, 6.0), (1, 5.5), (None, 5)]": [1, 2],
        "(event, run) not in [(5, 2)]": [0, 1, 3],
        "(event, run) not in [[6, 2]]": [0, 1, 2, 4],
        "(run, event) in []": [],
        "run == 2 and event in [6, 7]": [3],
        "(run == 2 and event == 6) or (run, event) in [(1, 5)]": [0, 3],
        "(run == 2 and event == 6) or met == 1": [0, 3],
    }.items():
        assert rows(ds.select(where=text)) == expected
    flagged = awkzarr.add_fields(ds, {"is_in": "(run, event) in [(1, 6)]"})
    assert flagged.read().is_in.to_list() == [False, True, False, False, False]


def test_none_in_tuples_follows_sql(make):
    stored = list(itertools.product([1, 2, None], repeat=3))
    ds = make([dict(zip("abc", one, strict=True)) for one in stored], list("abc"))
    chance, database = random.Random(0), sqlite3.connect(":memory:")
    for count in [1, 1, 1, 2, 2, 2, 3, 5] * 3:
        keys = [tuple(chance.choices([1, 2, 2.5, None], k=3)) for _ in range(count)]
        query = f"select (?, ?, ?) in (values {', '.join(['(?, ?, ?)'] * count)})"
        values = list(itertools.chain(*keys))
        answers = [database.execute(query, [*one, *values]).fetchone()[0] for one in stored]
        for word, wanted in ("in", 1), ("not in", 0):
            expected = [i for i, one in enumerate(answers) if one == wanted]
            assert rows(ds.select(where=f"(a, b, c) {word} {keys}")) == expected
            assert rows(ds.select(where=expr(f"(a, b, c) {word} k", k=keys))) == expected
    assert len(ds.select(where="(a, b, c) not in []")) == len(stored)
    database.close()


@pytest.mark.parametrize(
    ("stored", "key"),
    [
        (np.array([0.5, 0.1], "f4"), 0.1),
        (np.array([0.5, 0.1], "f4"), Decimal("0.1")),
        (decimals(2, "0.5", "0.1"), 0.1),
        (times("D", "2020-01-01", "2020-01-02"), "2020-01-02"),
        (pd.Series(pd.date_range("2020", periods=2, freq="h", tz="Etc/GMT-1")), "2020-01-01 01:00"),
    ],
)
def test_values_in_passed_tuples_mean_what_they_do_beside_equals(make, stored, key):
    ds = make({"n": [1, 1], "id": stored}, ["n", "id"])
    assert rows(ds.select(where=expr("n == 1 and id == k", k=key))) == [1]
    assert rows(ds.select(where=expr("(n, id) in k", k=[(1, key)]))) == [1]


def test_a_lookup_rounds_no_float(make):
    ds = make({"id": np.array([0.1, 0.5], "f4")})
    assert rows(ds.lookup([0.1, 0.5], on="id", missing="ignore")) == [1]


def test_one_key_as_a_dict_and_columns_as_an_index(make):
    ds = make(EVENTS, PICKED.columns)
    assert rows(ds.lookup({"run": 2, "event": 6}, on=PICKED.columns)) == [3]
    with pytest.raises(TypeMismatchError, match='no column "run", only "event", "Run"'):
        ds.lookup(PICKED.rename(columns={"run": "Run"}), on=["run", "event"])
    with pytest.raises(ValueError, match="differ in their number"):
        ds.lookup([(2, 6), (1,)], on=["run", "event"])


def test_errors_show_keys_as_users_know_them(store):
    ids, hours = [uuid.UUID(int=1)], pd.Series(pd.to_datetime(["2020"]).tz_localize("Asia/Tokyo"))
    ds = ak.to_zarr({"id": ids, "t": hours}, store)
    with pytest.raises(KeyError, match=str(uuid.UUID(int=6))):
        ds.lookup(uuid.UUID(int=6), on="id")
    with pytest.raises(TypeMismatchError, match=r"as with uuid\.UUID"):
        ds.lookup(str(ids[0]), on="id")
    with pytest.raises(KeyError, match="2020-01-01 00:00:00 UTC"):
        ds.lookup(pd.Timestamp("2020-01-01 09:00", tz="Asia/Tokyo"), on="t")
    with pytest.raises(TypeMismatchError, match='is in "Asia/Tokyo", and the keys have no zone'):
        ds.lookup(datetime.datetime(2020, 1, 1), on="t")


def test_two_spellings_of_one_time_are_a_repeated_key(make):
    ds = make({"id": times("s", "2020-01-01"), "n": [0]})
    with pytest.raises(ValueError, match="several rows"):
        awkzarr.update_rows(ds, {"id": ["2020-01-01", "2020-01-01T00:00"], "n": [1, 2]}, on="id")
    assert awkzarr.update_rows(ds, {"id": ["2020-01-01"], "n": [1]}, on="id")[0, "n"] == 1


@pytest.mark.parametrize(
    ("text", "keys", "problem"),
    [
        ("(run, event) in k", [1, 2], "needs tuples or a table"),
        ("(run, event) in k", [(1, 2, 3)], r"2 column\(s\), and each tuple has 3"),
        ("(run, event) in k", {"run": [1]}, 'has no column "event", only "run"'),
        ("(run, event) in k", [("1", 2)], "never equal"),
        ("(run + 1, event) in k", [(1, 2)], "whole columns"),
        ("(run, event) in [(1,)]", None, "tuple of 2"),
        ("(run, event) in [(1, 'a')]", None, "cannot compare"),
        ("run == k", [(1, 2)], "many values"),
    ],
)
def test_bad_keys_in_an_expression(store, text, keys, problem):
    with pytest.raises(FilterError, match=problem):
        ak.to_zarr(EVENTS, store).select(where=expr(text, k=keys))


def test_a_key_inside_records(make):
    ds = make([{"meta": {"id": 2}}, {"meta": None}, {"meta": {"id": 1}}], "meta.id")
    assert (
        rows(ds.lookup([1, 2], on="meta.id")) == rows(ds["meta"].lookup([1, 2], on="id")) == [2, 0]
    )
    assert rows(ds.lookup({"meta.id": [1]}, on=("meta", "id"))) == [2]
    assert rows(ds.sort("meta.id")) == [2, 0, 1]


def test_datasets_read_as_one_use_only_the_indexes_that_suit(tmp_path, monkeypatch):
    small_indexes.shrink(monkeypatch)
    for name, ids in {"a": np.array([1, 2], "i1"), "b": [2.0, 2.5], "c": [7, 2]}.items():
        awkzarr.create_index(ak.to_zarr({"id": ids}, tmp_path / name), "id")
    ds = awkzarr.open([tmp_path / name for name in "abc"])
    assert rows(ds.lookup([2.5, 2], on="id")) == [3, 1, 2, 5]
    assert rows(ds.select(where="id == 2")) == [1, 2, 5]


def test_ordered_categories_sort_by_their_order_and_nan_goes_last(store):
    size = pd.Categorical(["low", "high", None, "mid"], ["low", "mid", "high"], ordered=True)
    ds = ak.to_zarr({"size": size, "x": np.array([np.nan, 1, -np.inf, 1])}, store)
    assert rows(ds.sort("size")) == [0, 3, 1, 2]
    assert rows(ds.sort("x", descending=True)) == [1, 3, 2, 0]
    with pytest.raises(TypeError, match="one for each column"):
        ds.sort(["x", "size"], descending=[True])


def test_a_selection_is_followed_through_deletes_and_compactions(store):
    ds = ak.to_zarr({"id": [5, 1, 5, 2, 1, 3]}, store)
    repeats = ds.duplicates("id")
    awkzarr.delete_rows(store, rows=[1])
    awkzarr.compact(store)
    latest = awkzarr.delete_rows(store, rows=[0])
    assert latest.read(rows=repeats).id.to_list() == [5, 1]
    assert awkzarr.delete_rows(store, rows=repeats).read().id.to_list() == [2, 3]
    with pytest.raises(IndexError, match="2 of the selection's rows are not in"):
        awkzarr.delete_rows(store, rows=repeats)
    with pytest.raises(ValueError, match="cannot be followed"):
        ds.read(rows=latest.sort("id"))
    with pytest.raises(ValueError, match="cannot be followed"):
        awkzarr.restore(store, 0).read(rows=repeats)


@pytest.mark.parametrize("files", [2, 128])
def test_rows_far_from_their_order_go_through_files(tmp_path, monkeypatch, files):
    chance, count = np.random.default_rng(0), 3000
    lengths = np.where(np.arange(count) % 97, chance.poisson(3, count), 500)
    data = {
        "t": chance.integers(500, size=count) * (lengths < 500),
        "hits": ak.unflatten(np.arange(lengths.sum()), lengths),
        "kind": pd.Categorical(chance.choice(["b", "a"], count), ["b", "unused", "a"]),
        "mixed": [n if n % 3 else [str(n), None] for n in range(count)],
    }
    ak.to_zarr(data, tmp_path / "a")
    ds = ak.to_zarr(data, tmp_path / "a", mode="a")
    monkeypatch.setattr("awkzarr._adapters.inputs.BATCH_BYTES", 30_000)
    monkeypatch.setattr(batches, "_WINDOW_BYTES", 30_000)
    monkeypatch.setattr(reordering, "_MOST_FILES", files)
    passes, in_order = [], reordering.Reordering.in_order
    monkeypatch.setattr(
        reordering.Reordering, "in_order", lambda *args: passes.append(1) or in_order(*args)
    )
    whole = ds.read()
    copy = ak.to_zarr(ds.sort("t"), tmp_path / "b").read()
    assert len(passes) > 1
    assert plain(copy) == plain(whole[np.argsort(whole.t.to_numpy(), kind="stable")])
    assert copy.type == whole.type
    assert copy.layout["kind"].content.to_list() == ["b", "unused", "a"]
    chosen, before = chance.integers(2 * count, size=2 * count), len(passes)
    found = list(ds.select(rows=chosen).batches(700, start=1))
    assert len(passes) > before
    assert [len(one) for one in found] == [700] * 7 + [400]
    assert [row for one in found for row in one.to_list()] == whole[chosen[700:]].to_list()
