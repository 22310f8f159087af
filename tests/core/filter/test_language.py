"""Filter expressions by example. `test_property.py` compares them with an oracle."""

import awkward as ak
import numpy as np
import pytest

import awkzarr
from awkzarr import FilterError
from awkzarr._core.filter import parsing
from tests.support.stores import Counting

ROWS = [
    {"id": 0, "met": 12.5, "name": "mu", "Muon": [{"pt": 31.0, "tag": "tight"}], "p t": 1},
    {"id": 1, "met": None, "name": "muon", "Muon": [], "p t": 2},
    {"id": 2, "met": np.nan, "name": "é", "Muon": None, "p t": 3},
    {"id": 3, "met": 47.9, "name": None, "Muon": [{"pt": 5.0, "tag": "x"}] * 2, "p t": 4},
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    ak.to_zarr(ROWS, folder := tmp_path_factory.mktemp("language") / "data.zarr")
    return folder


def ids(store, where):
    return ak.from_zarr(store, columns="id", where=where).id.to_list()


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("met > 20", [3]),
        ("not met > 20", [0, 2]),
        ("met > 20 or True", [0, 1, 2, 3]),
        ("met != met", [2]),
        ("isnan(met)", [2]),
        ("met is None", [1]),
        ("Muon is not None", [0, 1, 3]),
        ("0 < id <= 2", [1, 2]),
        ("(id > 0) & ~(id == 2)", [1, 3]),
        ("id & 1 != 0", [1, 3]),
        ("1 <= (id & 2) < 3", [2, 3]),
        ("id in [3, 0]", [0, 3]),
        ("id not in (1, None)", []),
        ("name >= 'muon'", [1, 2]),
        ("'uo' in name", [1]),
        ("len(name) == 1", [2]),
        ("'x' in Muon.tag", [3]),
        ("any('igh' in Muon.tag)", [0]),
        ("all(Muon.pt > 30)", [0, 1]),
        ("any(Muon.pt > met and Muon.pt < 40)", [0]),
        ("Muon.pt[1] is None", [0, 1, 2]),
        ("Muon[-1].pt == 5", [3]),
        ("sum(Muon.pt) <= 10", [1, 3]),
        ("max(Muon.pt) is None", [1, 2]),
        ("sqrt(abs(-col('p t'))) == 2", [3]),
        ("  id > 0 and\n  id < 2  # one row", [1]),
    ],
)
def test_examples(folder, where, expected):
    assert ids(folder, where) == expected


@pytest.mark.parametrize(
    ("where", "fault", "words"),
    [
        ("any(Muon.ptt > 30)", "Muon.ptt", 'Did you mean "Muon.pt"'),
        ("id > 0 and sqr(met) > 2", "sqr", "Did you mean sqrt?"),
        ("id > 0 and name > 3", "name > 3", "does not work on string and int64"),
        ("Muon.pt > 30", "Muon.pt > 30", "Put it in any() or all()"),
        ("id + 1", "id + 1", "one boolean per row"),
        ("id > 0 and met", "met", "needs booleans"),
        ("met == None", "met == None", "write `is None`"),
        ("id > 1 & met < 2", "1 & met", "bind more tightly"),
        ("'é' == name and id ? 2", "?", "no valid filter"),
        ("__import__('os').system('true')", "__import__('os').system('true')", "can only call"),
    ],
)
def test_a_mistake_is_marked_before_any_part_is_read(folder, where, fault, words):
    ds = awkzarr.open(counting := Counting(folder))
    counting.reset()
    with pytest.raises(FilterError) as caught:
        ds.read(where=where)
    message, line, marks = str(caught.value).split("\n")
    assert where[caught.value.place] == fault == line[marks.index("^") : len(marks)]
    assert words in message
    assert not counting.reads


def test_an_error_cannot_drive_a_terminal(folder):
    with pytest.raises(FilterError) as caught:
        ids(folder, "col('\x1b[2J') > 0")
    assert all(line.isprintable() for line in str(caught.value).split("\n"))


def test_a_field_that_earlier_rows_lack_is_none_for_them(store):
    ak.to_zarr({"A": [True]}, store)
    ak.to_zarr({"A": [False], "B": [True]}, store, mode="a", evolve=True)
    assert len(ak.from_zarr(store, where="A or B")) == 2


@pytest.mark.parametrize(
    ("value", "where"), [("a", "x == 'a'"), (np.datetime64("2024", "s"), "x >= '2024'")]
)
def test_a_part_of_only_none_meets_any_constant(store, value, where):
    ak.to_zarr({"id": [0], "x": [None]}, store)
    assert ids(store, where) == []
    ak.to_zarr({"id": [1], "x": [value]}, store, mode="a")
    assert ids(store, where) == [1]


def test_numbers_compare_exactly_but_for_a_float_constant_beside_floats(store):
    big = 2**53 + np.arange(3)
    ak.to_zarr({"id": np.arange(3), "f": np.array([0.1, 0.2, 0.3], "f4"), "big": big}, store)
    assert ids(store, "f == 0.1") == ids(store, "f <= 0.1") == ids(store, "f in [0.1]") == [0]
    assert ids(store, "f >= 0.3") == [2]
    assert ids(store, f"big == {2**53 + 1}") == ids(store, f"big in [{2**53 + 1}]") == [1]
    assert ids(store, f"big == {2**53}.0") == [0]
    assert ids(store, "big < 10**30") == [0, 1, 2]


def test_times_are_iso_text(store):
    times = np.array(["2024-03-01T11:00", "2024-03-01T12:00", "NaT"], "M8[ns]")
    ak.to_zarr({"id": np.arange(3), "time": times}, store)
    assert ids(store, "time >= '2024-03-01T11:30'") == [1]
    assert ids(store, "'1000-01-01' < time < '9999-01-01'") == [0, 1]
    with pytest.raises(FilterError, match="is no ISO time"):
        ids(store, "time > 'yesterday'")


def test_an_earlier_condition_guards_a_later_one(store):
    ak.to_zarr({"id": [0, 1], "a": [[1, 2], [1]], "b": [[0, 5], []]}, store)
    assert ids(store, "len(a) == len(b) and any(a > b)") == [0]
    with pytest.raises(FilterError, match="lists that differ in length"):
        ids(store, "any(a > b)")


def test_a_list_of_100_000_ids(store):
    ak.to_zarr({"id": np.arange(300_000) + 10**15}, store)
    wanted = (10**15 + 3 * np.arange(100_000)).tolist()
    assert ids(store, f"id in {wanted}") == wanted


@pytest.mark.parametrize(
    ("where", "limit"),
    [
        ("id > 0" + " " * parsing.MAX_CHARACTERS, "5,000,000 characters"),
        ("-" * parsing.MAX_DEPTH + "id > 0", "nested at most 100 deep"),
        (" or ".join(["id == 1"] * parsing.MAX_TERMS), "2,000 terms"),
    ],
    ids=["length", "nesting", "terms"],
)
def test_limits(folder, where, limit):
    with pytest.raises(FilterError, match=limit):
        ids(folder, where)


def test_a_narrowed_dataset_has_its_own_names(folder):
    muons = awkzarr.open(folder)["Muon"]
    assert ak.num(muons.read(where="any(pt < 10)")).to_list() == [2]
    assert awkzarr.open(folder)["met"].read(where="col() < 20").to_list() == [12.5]


@pytest.mark.heavy
def test_a_numba_function_works_also_from_inside_another(store):
    import numba

    @numba.njit
    def long(rows):
        found = np.zeros(len(rows), np.bool_)
        for i, row in enumerate(rows):
            found[i] = len(row.x) > 1
        return found

    ak.to_zarr({"id": [0, 1], "x": [[1], [2, 3]]}, store)
    assert ids(store, long) == ids(store, lambda rows: long(rows[["x"]])) == [1]
