"""Computed and replaced fields, `drop_fields` and `rename_fields`."""

import awkward as ak
import numpy as np
import pytest

import awkzarr
from awkzarr import add_fields, drop_fields, rename_fields
from awkzarr._core.write.changes import SetForm
from awkzarr._core.write.transaction import Transaction
from tests.support.exact import assert_exact
from tests.support.samples import categorical, events, every_node
from tests.support.stores import Counting, files

ROWS = [
    {"n": n, "name": f"r{n}", "hits": [{"x": n + 0.5, "y": n}] * (n % 3) if n != 4 else None}
    for n in range(8)
]


@pytest.fixture(params=["plain", "edited"])
def ds(store, request):
    options = {"mode": "a", "fill_value": {"n": -1, "hits.x": -2.0}}
    if request.param == "plain":
        ak.to_zarr(ROWS[:3], store, **options)
        return ak.to_zarr(ROWS[3:], store, **options)
    for rows in (ROWS[:2], [ROWS[5], *ROWS[:3]], [ROWS[7], *ROWS[4:]]):
        ak.to_zarr(rows, store, **options)
    return awkzarr.update_rows(awkzarr.delete_rows(store, rows=[0, 1, 2]), [ROWS[3]], rows=[3])


def _values(store):
    return {key: data for key, data in files(store).items() if "/c." in key}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (True, [True] * 8),
        (None, [None] * 8),
        ("'text'", ["text"] * 8),
        ("name", [row["name"] for row in ROWS]),
        ("n * 2 > 7", [False] * 4 + [True] * 4),
        ("max(hits.y)", [None, 1, 2, None, None, 5, None, 7]),
        ("hits.y + n", [[], [2], [4, 4], [], None, [10, 10], [], [14]]),
        (lambda rows: rows.n[:, None], [[n] for n in range(8)]),
        (lambda rows: [n if n < 3 else str(n) for n in rows.n], [0, 1, 2, *"34567"]),
        (np.arange(8) * 3, list(range(0, 24, 3))),
        ("[1, 2, 3, 4, 5, 6, 7, 8]", list(range(1, 9))),
    ],
)
def test_a_field_from_a_scalar_an_expression_a_function_or_an_array(ds, given, expected):
    for one in (found := add_fields(ds, {"new": given}), awkzarr.compact(found)):
        assert one.read().to_list() == [r | {"new": v} for r, v in zip(ROWS, expected, strict=True)]


def test_a_value_from_outside_a_list_stands_for_its_items(ds):
    ds = add_fields(ds, {"hits.w": np.float32(2), "hits.m": "n", "hits.z": "hits.x * 2"})
    assert ds[2, "hits"].to_list() == [{"x": 2.5, "y": 2, "w": 2, "m": 2, "z": 5}] * 2
    assert str(ds["hits", "w"].type) == "8 * option[var * float32]"


def test_a_replaced_field_keeps_its_place_and_loses_its_fill_value(ds):
    with pytest.raises(ValueError, match="replace=True"):
        add_fields(ds, {"n": 0})
    ds = add_fields(ds, {"n": "name", "hits.x": lambda e: e.hits.x + e.n}, replace=True)
    assert ds[1].to_list() == {"n": "r1", "name": "r1", "hits": [{"x": 2.5, "y": 1}]}
    assert (ds.fields, ds["hits"].fields, dict(ds.fill_values)) == (list(ROWS[0]), ["x", "y"], {})


@pytest.mark.parametrize(
    ("given", "error", "words"),
    [
        ("nn + 1", awkzarr.FilterError, 'Did you mean "n"'),
        ("hits", awkzarr.FilterError, "Pass a function"),
        (lambda rows: rows.n[:1], ValueError, "has 1 rows, and the array that its function got"),
        (lambda rows: 1 / (int(rows.n[-1]) - 7) * rows.n, ZeroDivisionError, "division"),
    ],
)
def test_a_field_that_cannot_be_computed_changes_nothing(ds, store, given, error, words):
    before = files(store)
    with pytest.raises(error, match=words):
        add_fields(ds, {"new": given})
    assert files(store) == before


@pytest.mark.parametrize("given", ["sum(muons.pt)", lambda e: ak.sum(e.muons.pt, axis=1)])
def test_only_the_columns_that_are_touched_are_read_in_batches(store, given, monkeypatch):
    monkeypatch.setattr("awkzarr._core.read.selecting.EXPRESSION_BYTES", 20_000)
    ak.to_zarr(array := events(1000), store, bundle=False)
    ds = add_fields(counting := Counting(store), {"total": given}, batch_size=300)
    assert counting.arrays == {"muons-offsets", "muons.pt-data"}
    assert np.allclose(ds["total"].to_numpy(), ak.sum(array.muons.pt, axis=1).to_numpy())


def test_a_computed_field_takes_in_rows_that_came_later(ds, store):
    ak.to_zarr(ROWS[:1], store, mode="a")
    assert add_fields(ds, {"m": "n + 1"})["m"].read().to_list() == [*range(1, 9), 1]


def test_dropping_and_renaming_write_no_values_and_carry_the_fill_values(ds, store):
    before = _values(store)
    ds = rename_fields(drop_fields(ds, ["hits.y", "n"]), {"hits": "spots", "hits.x": "hits.u"})
    assert _values(store) == before
    assert ds[1].to_list() == {"name": "r1", "spots": [{"u": 1.5}]}
    assert dict(ds.fill_values) == {("spots", "u"): -2.0}
    assert ds.describe()["spots.u"].max == 7.5
    assert len(ds.select(where="any(spots.u > 5)")) == 2
    awkzarr.vacuum(ds)
    assert len(_values(store)) < len(before)
    assert ds.verify().rows == 8


def test_a_name_that_comes_back_never_shows_the_old_values(ds, store):
    drop_fields(ds, "n")
    assert ak.to_zarr(ROWS[:1], store, mode="a", evolve=True)["n"].read().to_list() == [
        None
    ] * 8 + [0]
    assert add_fields(drop_fields(store, "n"), {"n": 5})["n"].read().to_list() == [5] * 9


def test_names_can_change_places(ds):
    ds = rename_fields(ds, {"hits.x": "y", ("hits", "y"): "x", "n": ("a.b",)})
    assert ds[1].to_list() == {"a.b": 1, "name": "r1", "hits": [{"y": 1.5, "x": 1}]}


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda ds: drop_fields(ds, "hits.z"), KeyError, "no column"),
        (lambda ds: rename_fields(ds, {"n": "name"}), ValueError, 'two columns "name"'),
        (lambda ds: rename_fields(ds, {"n": "m", "name": "m"}), ValueError, 'two columns "m"'),
        (lambda ds: rename_fields(ds, {"n": "", "name": ""}), ValueError, "two columns"),
        (lambda ds: rename_fields(ds, {"hits.*": "z"}), ValueError, "one column"),
        (lambda ds: rename_fields(ds, {"n": "hits.n"}), ValueError, "cannot move"),
        (lambda ds: rename_fields(ds, {"n": 5}), TypeError, "must be a string"),
    ],
)
def test_a_bad_name_changes_nothing(ds, store, change, error, words):
    before = files(store)
    with pytest.raises(error, match=words):
        change(ds)
    assert files(store) == before


@pytest.mark.parametrize("name", every_node())
def test_the_other_fields_stay_exactly_as_they_were(name, store):
    ds = ak.to_zarr({"gone": np.arange(4), "x": every_node()[name]}, store)
    found = rename_fields(drop_fields(ds, "gone"), {"x": "y"}).read()
    assert_exact(found, ak.Array({"y": ds["x"].read()}))


def test_fields_inside_unions_and_categories(store):
    ak.to_zarr([{"v": "a", "c": 0}], store)
    ak.to_zarr(
        [{"v": {"gone": 1, "w": 2}}, {"v": {"gone": 1, "w": "b"}}], store, mode="a", evolve=True
    )
    ak.to_zarr([{"v": {"gone": 0, "w": "c"}}], store, mode="a", evolve=True)
    add_fields(
        store, {"c": categorical([0, 1, 0, 1], [{"p": 1, "q": 2}, {"p": 3, "q": 4}])}, replace=True
    )
    found = rename_fields(drop_fields(store, ["v.gone", "c.p"]), {"v.w": "u", "c.q": "r"}).read()
    assert found.v.to_list() == ["a", {"u": 2}, {"u": "b"}, {"u": "c"}]
    assert found.c.to_list() == [{"r": 2}, {"r": 4}] * 2


def test_what_would_spoil_a_tuple_or_a_union_is_refused(store):
    either = ak.concatenate([[{"x": 1}], [{"x": 2, "y": 3}]])
    ds = ak.to_zarr({"pair": [(1, 2)] * 2, "either": either}, store)
    with pytest.raises(ValueError, match="slot of a tuple"):
        drop_fields(ds, "pair.0")
    with pytest.raises(ValueError, match="two members"):
        drop_fields(ds, "either.y")


@pytest.mark.parametrize(
    "change", [lambda s: add_fields(s, {"m": "n"}), lambda s: rename_fields(s, {"n": "m"})]
)
def test_a_change_of_fields_does_only_the_new_work_after_each_append(
    ds, store, change, monkeypatch
):
    commit, write, appends, written = Transaction.commit, Transaction.write, [1, 2, 3], []

    def late(transaction, one, *rest):
        if isinstance(one, SetForm) and appends:
            ak.to_zarr([ROWS[appends.pop()]], store, mode="a")
        return commit(transaction, one, *rest)

    monkeypatch.setattr(Transaction, "commit", late)
    monkeypatch.setattr(Transaction, "write", lambda *args: written.append(1) or write(*args))
    assert change(store)["m"].read().to_list() == [*range(8), 3, 2, 1]
    assert len(written) == 3 + awkzarr.open(store).verify().parts


@pytest.mark.parametrize(
    "change",
    [
        lambda s: drop_fields(s, "secret"),
        lambda s: add_fields(s, {"secret": 0}, replace=True),
        lambda s: drop_fields(rename_fields(s, {"secret": "b"}), "b"),
    ],
)
def test_compact_leaves_no_range_of_a_field_that_has_gone_from_a_lone_part(store, change):
    ak.to_zarr({"secret": [123456789, 987654321], "n": [1, 2]}, store)
    awkzarr.vacuum(ds := awkzarr.compact(change(store)))
    assert not any(b"987654321" in data for data in files(store).values())
    add_fields(ds, {"m": 1})
    before = files(store / "parts")
    awkzarr.compact(store)
    assert files(store / "parts") == before
