"""`update_rows` and `add_fields` with `on=`."""

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

import awkzarr
from awkzarr import ConflictError, TypeMismatchError, add_fields, expr, update_rows
from tests.support.stores import document, files

ROWS = [
    {"id": "a", "label": 1, "met": {"pt": 1.5, "phi": 0.5}, "hits": [{"x": 1, "y": 2}]},
    {"id": "b", "label": 2, "met": {"pt": 2.5, "phi": 0.5}, "hits": []},
    {"id": "c", "label": 3, "met": {"pt": 3.5, "phi": 0.5}, "hits": [{"x": 3, "y": 4}] * 2},
]
FIXES = pd.DataFrame({"id": ["c", "a"], "label": [30, 10]})
LABELS = FIXES.set_index("id").label
TABLES = {
    "frame": FIXES,
    "filtered frame": FIXES.set_axis([7, 3]),
    "frame with text for an index": FIXES.set_axis(["x", "y"]),
    "indexed frame": FIXES.set_index("id"),
    "Series": LABELS,
    "dict": FIXES.to_dict("list"),
    "dict of Series": {"id": FIXES.id, "label": FIXES.label[::-1]},
    "dict with an index": {"label": LABELS},
    "dict with both": {"id": ["c", "a"], "label": LABELS},
    "rows": FIXES.to_dict("records"),
    "Arrow": pa.Table.from_pandas(FIXES.set_axis([7, 3])),
    "Awkward": ak.Array(FIXES.to_dict("list")),
    "NumPy": np.array([("c", 30), ("a", 10)], [("id", "U1"), ("label", "i8")]),
    "DataArray": xr.DataArray([30, 10], {"id": ["c", "a"]}, name="label"),
    "xarray Dataset": xr.Dataset({"label": ("id", [30, 10])}, {"id": ["c", "a"]}),
}


@pytest.fixture
def ds(store):
    return ak.to_zarr(ROWS, store)


@pytest.mark.parametrize("name", TABLES)
def test_any_table_updates_its_rows_and_stores_only_its_columns(ds, store, name):
    found = update_rows(ds, TABLES[name], on="id")
    assert found.type == ds.type
    assert found.read().to_list() == [
        a | {"label": b} for a, b in zip(ROWS, [10, 2, 30], strict=True)
    ]
    assert [one["fields"] for one in document(store)["edits"]["patches"]] == [[["label"]]]


@pytest.mark.parametrize("name", TABLES)
def test_any_table_is_joined(store, name):
    ds = ak.to_zarr({"id": ["a", "b", "c", "a", None]}, store)
    found = add_fields(ds, TABLES[name], on="id")
    assert found.fields == ["id", "label"]
    assert found.read().label.to_list() == [10, None, 30, 10, None]


def test_fields_at_any_depth_scalars_and_expressions(ds):
    data = {"id": ["c", "b"], "hits.y": [[7, 8], []], "met": {"pt": 0}, "label": expr("label * 2")}
    found = update_rows(ds, data, on="id").read()
    assert found.hits.to_list() == [[{"x": 1, "y": 2}], [], [{"x": 3, "y": 7}, {"x": 3, "y": 8}]]
    assert found.met.to_list() == [{"pt": pt, "phi": 0.5} for pt in (1.5, 0, 0)]
    assert found.label.to_list() == [1, 4, 6]


def test_a_row_keeps_the_fields_that_its_dict_leaves_out(ds):
    data = [{"id": "b", "met": {"phi": 9}}, {"id": "a", "label": None}]
    found = update_rows(ds, data, on="id").read()
    assert found.label.to_list() == [None, 2, 3]
    assert found.met.to_list() == [ROWS[0]["met"], {"pt": 2.5, "phi": 9}, ROWS[2]["met"]]


def test_a_key_inside_records(store):
    ds = ak.to_zarr([{"m": {"id": n, "v": 0}, "w": 0} for n in (1, 2)], store)
    ds = update_rows(ds, pa.table({"m": [{"id": 2, "v": 5}]}), on="m.id")
    ds = update_rows(ds, pd.DataFrame({"m.id": [1], "w": [7]}), on="m.id")
    assert [one.fields for one in awkzarr.history(store)[1:]] == [("m.v",), ("w",)]
    ds = add_fields(ds, [{"m": {"id": 1, "u": 3}}], on="m.id")
    assert ds.read().to_list() == [
        {"m": {"id": 1, "v": 0, "u": 3}, "w": 7},
        {"m": {"id": 2, "v": 5, "u": None}, "w": 0},
    ]


def test_an_upsert_is_one_commit_and_new_rows_come_in_order(store):
    ds = ak.to_zarr({"id": np.array([1, 2], "i4"), "w": np.zeros(2, "f4")}, store)
    data = {"id": [9, 2, None, 5], "w": [0.1, 0.5, 1.5, 2.5]}
    found = update_rows(ds, data, on="id", unmatched="append", message="today's")
    assert found.read().id.to_list() == [1, 2, 9, None, 5]
    assert found.read().w.to_list() == [0, 0.5, np.float32(0.1), 1.5, 2.5]
    assert str(found.type) == "5 * {id: ?int32, w: float32}"
    _, last = awkzarr.history(store)
    assert (last.added, last.changed, last.deleted) == (3, 1, 0)
    assert (last.fields, last.message) == (("w",), "today's")
    assert awkzarr.restore(store, -2).read().to_list() == ds.read().to_list()


def test_new_rows_need_evolve_for_the_fields_that_they_lack(ds, store):
    data, before = {"id": ["d", "a"], "hits.x": [[5, 6], [7]], "label": 0}, files(store)
    with pytest.raises(TypeMismatchError, match="evolve=True"):
        update_rows(ds, data, on="id", unmatched="append")
    assert files(store) == before
    found = update_rows(ds, data, on="id", unmatched="append", evolve=True).read().to_list()
    assert found[0] == ROWS[0] | {"label": 0, "hits": [{"x": 7, "y": 2}]}
    hits = [{"x": 5, "y": None}, {"x": 6, "y": None}]
    assert found[3] == {"id": "d", "label": 0, "met": None, "hits": hits}


def test_keys_alone_add_the_rows_that_are_lacking(store):
    ak.to_zarr({"id": [1, 2]}, store)
    found = update_rows(store, {"id": [3, 2]}, on="id", unmatched="append")
    assert found.read().id.to_list() == [1, 2, 3]


def test_a_key_is_never_rounded_into_another(store):
    ak.to_zarr({"id": np.array([0.1], "f4"), "n": [1]}, store)
    found = update_rows(store, {"id": [0.1], "n": [2]}, on="id", unmatched="append", evolve=True)
    assert not len(found.duplicates("id"))


def test_an_index_without_a_name(store):
    ds = ak.to_zarr(pd.DataFrame({"id": ["a", "b"], "n": [1, 2]}, index=[10, 20]), store)
    ds = update_rows(ds, pd.Series([5], index=[20], name="n"), on="index")
    new = pd.DataFrame({"id": ["a", "c"], "n": [6, 7]}, index=[98, 99])
    found = update_rows(ds, new, on="id", unmatched="append").to_pandas()
    assert found.to_dict("index") == {
        10: {"id": "a", "n": 6},
        20: {"id": "b", "n": 5},
        99: {"id": "c", "n": 7},
    }


@pytest.mark.parametrize(
    "data", [[], {"id": [], "label": []}, FIXES[:0], {"id": ["z"], "label": 1}]
)
def test_an_update_that_matches_nothing_changes_nothing(ds, data):
    found = update_rows(ds, data, on="id", unmatched="ignore")
    assert (found.version, found.type, found.read().to_list()) == (1, ds.type, ROWS)


@pytest.mark.parametrize(
    ("data", "options", "kind", "problem"),
    [
        ({"id": ["a", "z"], "label": 0}, {}, KeyError, """no row has the "id" 'z'.*"append\""""),
        ({"id": [None], "label": 0}, {}, KeyError, 'no row has the "id" None'),
        ({"id": ["a", "b", "a"], "label": 0}, {}, ValueError, "several rows with the \"id\" 'a'"),
        ({"met.phi": [0.5], "label": 0}, {"on": "met.phi"}, ValueError, "several rows have.* 0.5"),
        ({"id": [7], "label": 0}, {}, TypeMismatchError, "is string, and the keys are int64"),
        ({"label": [1]}, {}, KeyError, 'no column "id" with a key for each row'),
        (FIXES.set_index("id").rename_axis(None), {}, KeyError, "rename_axis"),
        (LABELS.rename(None), {}, TypeError, "has no name"),
        ({"id": ["a", "c"], "label": LABELS}, {}, ValueError, "other keys in its column"),
        ({"id": ["a"]}, {}, ValueError, "only the key"),
        ({"id": ["a"], "label": [1, 2]}, {}, ValueError, r'"id" has 1 row\(s\), and "label" has 2'),
        ({"id": ["a"], "label": [0.5]}, {}, TypeMismatchError, "cannot hold"),
        ({"id": ["a"], "lable": [1]}, {}, TypeMismatchError, "evolve=True"),
        (
            {"id": ["z"], "label": expr("1 + label")},
            {"unmatched": "append"},
            ValueError,
            "new rows",
        ),
        (FIXES, {"on": "ID"}, KeyError, "ID"),
        (FIXES, {"on": []}, TypeError, "a key is a column"),
        (FIXES, {"unmatched": "insert"}, ValueError, "unmatched must be"),
        (FIXES, {"rows": [0, 1]}, TypeError, "takes no rows="),
        (FIXES, {"on": None}, TypeError, 'on="id"'),
        (FIXES, {"on": None, "where": "label > 1"}, TypeError, "pass on= in its place"),
    ],
)
def test_a_refused_update_changes_nothing(ds, store, data, options, kind, problem):
    before = files(store)
    with pytest.raises(kind, match=problem):
        update_rows(ds, data, **{"on": "id"} | options)
    assert files(store) == before


def test_an_old_dataset_cannot_add_a_key_again(ds, store):
    new = [ROWS[0] | {"id": "d"}]
    update_rows(ds, new, on="id", unmatched="append")
    with pytest.raises(ConflictError, match="has added a row with the \"id\" 'd'"):
        update_rows(ds, new, on="id", unmatched="append")
    update_rows(store, {"id": "e"}, rows=[1])
    with pytest.raises(ConflictError, match="'e'"):
        update_rows(ds, [ROWS[0] | {"id": "e"}], on="id", unmatched="append")
    found = update_rows(ds, [ROWS[0] | {"id": "f"}], on="id", unmatched="append")
    assert found.read().id.to_list() == list("aecdf")


def test_labels_for_large_rows_write_little(store):
    ids = np.random.default_rng(0).permutation(2000)
    pixels = np.random.default_rng(0).integers(256, size=(2000, 80_000), dtype="u1")
    ak.to_zarr({"id": ids, "image": ak.from_regular(pixels), "label": ids * 0}, store)
    before = sum(path.stat().st_size for path in store.rglob("*") if path.is_file())
    found = update_rows(store, {"id": np.arange(1000), "label": np.arange(1000)}, on="id")
    assert (
        sum(path.stat().st_size for path in store.rglob("*") if path.is_file()) < before + 100_000
    )
    assert found["label"].to_numpy().tolist() == np.where(ids < 1000, ids, 0).tolist()


def test_a_join_is_optional_only_if_a_row_lacks_a_match(ds):
    table = {"id": ["z", "c", "b", "a"], "score": np.arange(4, dtype="f4"), "seen": True}
    found = add_fields(ds, table, on="id")
    assert str(found[["score", "seen"]].type) == "3 * {score: float32, seen: bool}"
    assert found.read().score.to_list() == [3, 2, 1]
    found = add_fields(found, {"id": ["b"], "seen": False}, on="id", replace=True)
    assert found.read().seen.to_list() == [None, False, None]


def test_a_join_into_lists(ds):
    found = add_fields(ds, {"id": ["c"], "hits.z": [[5, 6]], "hits.w": [0.5], "v": [[1]]}, on="id")
    assert found.read().hits.z.to_list() == [[None], [], [5, 6]]
    assert found.read().hits.w.to_list() == [[None], [], [0.5, 0.5]]
    assert found.read().v.to_list() == [None, None, [1]]


def test_the_values_of_keys_without_a_row_are_not_stored(ds, store):
    table = pd.DataFrame({"id": ["a", "z"], "kind": pd.Categorical(["kept", "a secret"])})
    assert add_fields(ds, table, on="id", compression=None).read().kind.to_list() == [
        "kept",
        None,
        None,
    ]
    assert awkzarr.open(store).read().layout["kind"].content.to_list() == ["kept"]


@pytest.mark.parametrize(
    ("table", "kind", "problem"),
    [
        ({"id": ["a", "a"], "n": [1, 2]}, ValueError, "several rows with"),
        ({"id": [1], "n": [1]}, TypeMismatchError, "never equal"),
        ({"id": ["a"]}, ValueError, "only the key"),
        ({"n": [1]}, KeyError, 'no column "id"'),
        ([1, 2], KeyError, 'no column "id"'),
        ({"id": ["a"], "n": [1, 2]}, ValueError, '"n" has 2'),
        ({"id": ["a"], "n": "label + 1"}, TypeError, "no expression"),
        (FIXES, ValueError, "replace=True"),
    ],
)
def test_a_refused_join_changes_nothing(ds, store, table, kind, problem):
    before = files(store)
    with pytest.raises(kind, match=problem):
        add_fields(ds, table, on="id")
    assert files(store) == before


@pytest.mark.parametrize("convert", [lambda frame: frame, pa.Table.from_pandas])
@pytest.mark.parametrize("index", [[7, 3], ["x", "y"], [[1, 2], ["x", "y"]]])
def test_an_index_without_a_name_is_no_column_of_the_data(store, convert, index):
    awkzarr.to_zarr({"id": [1, 2], "n": [0, 0]}, store)
    frame = pd.DataFrame({"id": [2, 1], "n": [20, 10]}, index=index)
    update_rows(store, convert(frame), on="id")
    ds = add_fields(store, convert(frame.rename(columns={"n": "m"})), on="id")
    assert ds.read().to_list() == [{"id": 1, "n": 10, "m": 10}, {"id": 2, "n": 20, "m": 20}]


@pytest.mark.heavy
def test_polars_gives_keys_and_values(store):
    pl = pytest.importorskip("polars")
    ds = awkzarr.to_zarr({"run": [1, 1, 2], "id": [10, 20, 30], "n": [0, 0, 0]}, store)
    fixes = pl.DataFrame({"id": [30, 10], "run": [2, 1], "n": [3, 1]})
    assert ds.lookup(fixes["id"], on="id").row_numbers.tolist() == [2, 0]
    assert ds.lookup(fixes, on=["run", "id"]).row_numbers.tolist() == [2, 0]
    assert len(ds.select(where=expr("(run, id) in fixes", fixes=fixes))) == 2
    assert update_rows(ds, fixes, on=["run", "id"]).read().n.to_list() == [1, 0, 3]


@pytest.mark.parametrize("index", [None, [10, 30]])
def test_the_unnamed_index_of_a_dataset_is_no_column_of_the_data(tmp_path, index):
    ds = awkzarr.to_zarr(pd.DataFrame({"id": [1, 2], "n": [0, 0]}, index), tmp_path / "a")
    fixes = awkzarr.to_zarr(pd.DataFrame({"id": [2, 1], "n": [20, 10]}, [7, 3]), tmp_path / "b")
    ds = update_rows(ds, fixes, on="id")
    ds = add_fields(ds, awkzarr.rename_fields(fixes, {"n": "m"}), on="id")
    expected = pd.DataFrame({"id": [1, 2], "n": [10, 20], "m": [10, 20]}, index)
    pd.testing.assert_frame_equal(ds.to_pandas(), expected, check_dtype=False)


@pytest.mark.parametrize("rows", [[0], [0, 1, 2], list(range(0, 300, 2)), list(range(300))])
def test_an_update_keeps_the_order_of_categories(store, rows):
    labels = pd.Categorical(["dog", "cat", "eel"] * 100, ["eel", "dog", "cat"])
    frame = pd.DataFrame({"id": range(300), "label": labels})
    ds = awkzarr.to_zarr(frame, store)
    new = [["cat", "dog", "eel"][n % 3] for n in rows]
    frame.loc[rows, "label"] = new
    for found in (ds := update_rows(ds, {"id": rows, "label": new}, on="id")), awkzarr.compact(ds):
        pd.testing.assert_frame_equal(found.to_pandas(), frame)


@pytest.mark.parametrize(
    ("stored", "key"), [(np.array([1]), [np.nan]), ([1], [2.5]), (np.array([0.1], "f4"), [0.1])]
)
def test_floats_among_new_keys_do_not_change_the_type_of_the_key(store, stored, key):
    ds = awkzarr.to_zarr({"id": stored, "n": [0]}, store)
    with pytest.raises(TypeMismatchError, match=r'"id" has type .* cannot hold'):
        update_rows(ds, pd.DataFrame({"id": key, "n": [1]}), on="id", unmatched="append")
    found = update_rows(ds, pd.DataFrame({"id": [2.0], "n": [1]}), on="id", unmatched="append")
    assert (found.form, len(found)) == (ds.form, 2)


@pytest.mark.parametrize(
    "stored", [["a", "b"], pd.Categorical(["a", "b"]), [[1], []], [True, False]]
)
@pytest.mark.parametrize("convert", [lambda frame: frame, pa.table])
def test_a_column_of_nan_clears_values_that_are_no_numbers(store, stored, convert):
    ds = awkzarr.to_zarr({"id": [1, 2], "x": stored}, store)
    found = update_rows(ds, convert(pd.DataFrame({"id": [2], "x": [np.nan]})), on="id")
    assert found.read().x.to_list() == [stored[0], None]


def test_a_stream_of_record_batches_is_a_table(store):
    ds, fixes = awkzarr.to_zarr({"id": [1, 2], "n": [0, 0]}, store), {"id": [2, 1], "n": [5, 6]}
    ds = update_rows(ds, pa.table(fixes).to_reader(1), on="id")
    assert ds.read().n.to_list() == [6, 5]
    assert update_rows(ds, pa.table(fixes).to_reader(), rows=[0, 1]).read().id.to_list() == [2, 1]


def test_errors_say_what_is_wrong_with_the_data(store):
    row = {"t": np.datetime64("2020-01-01", "ns"), "meta": {"w": 1}, "tags": ["a"]}
    ds, later = awkzarr.to_zarr([row], store), pd.to_datetime(["2021-05-05"])
    with pytest.raises(KeyError, match=r'no row has the "t" 2021-05-05[T ]00:00:00'):
        update_rows(ds, pd.DataFrame({"t": later, "meta.w": [2]}), on="t")
    with pytest.raises(KeyError, match='It has "time", "tags"'):
        update_rows(ds, [{"time": 1, "tags": []}], on="t")
    with pytest.raises(KeyError, match="a list with a dict for each row"):
        update_rows(ds, "labels.parquet", on="t")
    with pytest.raises(TypeMismatchError, match="Give each row a list"):
        update_rows(ds, {"t": [row["t"]], "tags": ["b"]}, on="t")
    with pytest.raises(ValueError, match=r'all its fields, or .* "meta\.new"'):
        add_fields(ds, [{"t": row["t"], "meta": {"h": 5}}], on="t")
