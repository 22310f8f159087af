"""`x[mask]`, beside awkward's own masking."""

import re

import awkward as ak
import numpy as np
import pyarrow as pa
import pytest
from zarr.storage import MemoryStore

import awkzarr
from awkzarr import FilterError
from awkzarr._cli import main
from awkzarr._core.read import selecting
from tests.support.placing import field_of
from tests.support.stores import Counting

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def events():
    chance = np.random.default_rng(0)
    jets, muons = chance.poisson(3, 200), chance.poisson(1, 200)
    tracks = chance.poisson(2, jets.sum())
    track = ak.unflatten(ak.zip({"pt": chance.integers(0, 9, tracks.sum())}), tracks)
    pt, eta = chance.integers(0, 60, jets.sum()), chance.normal(0, 2, jets.sum())
    jet = ak.unflatten(ak.zip({"pt": pt, "eta": eta, "track": track}, depth_limit=1), jets)
    muon = ak.unflatten(ak.zip({"pt": chance.random(muons.sum())}), muons)
    columns = {"Jet": jet, "Jet_pt": jet.pt, "Jet_eta": jet.eta, "Muon": muon}
    return ak.Array(columns | {"met": chance.random(200) * 60})


def dataset(data):
    return awkzarr.to_zarr(data, MemoryStore())


@pytest.mark.parametrize(
    ("text", "in_awkward"),
    [
        ("Jet.pt[Jet.pt > 30]", None),
        ("Jet[Jet.pt > met].eta", None),
        ("Jet_eta[Jet_pt > 30]", None),
        ("Jet.track.pt[Jet.pt > 30]", None),
        ("Jet.track[Jet.track.pt > 4].pt", None),
        ("Jet.track.pt[Jet.track.pt > Jet.eta][Jet.pt > 30]", None),
        ("Jet[Jet.pt > 30].pt[Jet[Jet.pt > 30].eta > 0]", None),
        ("(Jet.pt * 2)[~(Jet.eta > 0)] + Jet.eta[Jet.eta <= 0]", None),
        ("len(Jet[Jet.pt > 30]) >= 2", "ak.num(Jet[Jet.pt > 30]) >= 2"),
        ("sum(Jet.pt[abs(Jet.eta) < 2.4])", "ak.sum(Jet.pt[abs(Jet.eta) < 2.4], axis=1)"),
        ("Jet.pt[Jet.pt > 30][0]", "ak.firsts(Jet.pt[Jet.pt > 30])"),
        ("Jet[Jet.pt > 30][-1].eta", "ak.firsts(Jet[Jet.pt > 30][:, ::-1]).eta"),
        (
            "Jet.eta[Jet.pt == max(Jet.pt)][0]",
            "ak.firsts(Jet.eta[ak.argmax(Jet.pt, 1, keepdims=True)])",
        ),
        ("Jet.pt[len(Jet.track) > 1]", "Jet.pt[ak.num(Jet.track, axis=2) > 1]"),
        ("Jet[any(Jet.track.pt > 6)].pt", "Jet[ak.any(Jet.track.pt > 6, axis=2)].pt"),
        ("len(Jet.track[Jet.track.pt > 4])", "ak.num(Jet.track[Jet.track.pt > 4], axis=2)"),
        ("len(Jet[Jet.pt > 30].track)", "ak.num(Jet[Jet.pt > 30].track, axis=2)"),
        ("31 in Jet.pt[Jet.eta > 0]", "ak.any(Jet.pt[Jet.eta > 0] == 31, axis=1)"),
        ("(60 // Jet.pt)[Jet.pt != 0]", "60 // Jet.pt[Jet.pt != 0]"),
    ],
)
def test_masks_equal_awkwards(events, text, in_awkward):
    expected = eval(in_awkward or text, {"ak": ak, **{one: events[one] for one in events.fields}})
    assert field_of(dataset(events), text).to_list() == expected.to_list()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x[x > 1]", [[2], None, [], [3]]),
        ("x[not x > 1]", [[1], None, [], []]),
        ("x[x is not None]", [[1, 2], None, [], [3]]),
        ("x[keep]", [[None], None, [], None]),
        ("len(x[keep])", [1, None, 0, None]),
        ("x[keep] is None", [False, True, False, True]),
        ("name[name > 'e']", [["mu", "tau"], [], [], []]),
        ("name[len(name) < 3][-1]", ["e", None, None, ""]),
    ],
)
def test_none_in_a_mask_counts_as_false(text, expected):
    columns = {"x": [[1, None, 2], None, [], [3]], "keep": [[None, True, False], [True], [], None]}
    ds = dataset(columns | {"name": [["mu", "e", "tau"], [], [], [""]]})
    assert field_of(ds, text).to_list() == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Jet.pt[Muon.pt > 0]", "Make the mask from the same list"),
        ("len(Jet[Muon.pt > 0])", "has a mask of length"),
        ("Jet.eta[Jet.pt[Jet.pt > 30] > 40]", "has a mask of length"),
        ("Jet.pt[met > 30]", "this has one for each row"),
        ("met[met > 30]", "a mask needs a list"),
        ("Jet[Jet.track.pt > 1].pt", "Put it in any() or all()"),
        ("Jet.pt[Jet.pt]", "a constant integer, a field's name or a mask"),
        ("Jet.pt[True]", "a constant integer, a field's name or a mask"),
        ("Jet[Jet.pt > 30].ptt", 'Did you mean "Jet.pt"'),
        ("Jet[0 < " * 30 + "Jet" + ".pt < 9]" * 30 + ".pt", "too many chains"),
    ],
    ids=range(10),
)
def test_a_mask_that_does_not_fit_is_refused(events, text, words):
    with pytest.raises(FilterError, match=re.escape(words)):
        field_of(dataset(events), text)


@pytest.mark.parametrize("parts", [1, 2])
def test_only_the_values_that_are_needed_are_read(store, parts):
    # Each column takes about 750 kB in each part. Two of one dtype would be fetched as a bundle.
    chance = np.random.default_rng(0)
    pt, phi, flat = (ak.unflatten(chance.random(100_000), 100) for _ in range(3))
    eta = ak.unflatten(chance.integers(-(2**60), 2**60, 100_000), 100)
    rows = {"Jet": ak.zip({"pt": pt, "eta": eta, "phi": phi}), "Jet_mass": flat}
    for _ in range(parts):
        awkzarr.to_zarr(ak.from_regular(ak.Array(rows)), store, mode="a")
    for where, columns in {
        "len(Jet_mass) + len(Jet) > 0": 0,
        "len(Jet[Jet.pt > 0.5]) >= 2": 1,
        "len(Jet_mass[Jet.pt > 0.5]) >= 2": 1,
        "Jet[Jet.pt > 0.5][0].eta > 0.5": 2,
    }.items():
        awkzarr.open(counting := Counting(store)).select(where=where)
        read = sum(size for _, size in counting.chunk_reads)
        assert round(read / parts / 750_000) == columns, where


@pytest.mark.parametrize(
    ("where", "read", "kept"),
    [
        ("len(x[x > 4]) >= 1", 1, [2]),
        ("len(x[x > 0]) >= 3", 1, [1]),
        ("len(x[x > 4]) == 0", 3, [0, 1]),
        ("any(x[x != 2] < 3)", 2, [0]),
    ],
)
def test_statistics_rule_out_parts(store, monkeypatch, where, read, kept):
    for number, x in enumerate([[1, 2], [2, 3, 4], [5, 6]]):
        ds = awkzarr.to_zarr({"id": [number], "x": [x]}, store, mode="a")
    left, possible = [], selecting.possible
    monkeypatch.setattr(selecting, "possible", lambda *a: left.append(possible(*a)) or left[-1])
    assert ds.read(where=where).id.to_list() == kept
    assert left[0].count == read


def test_a_value_of_a_union_that_lacks_the_list_counts_as_a_list_of_one():
    ds = dataset({"x": [7, [1, 9], 2, "a"], "j": [{"p": 7}, [{"p": 1}, {"p": 9}], {"p": 2}, None]})
    for text in "x[x > 5] + 0", "j[j.p > 5].p + 0":
        assert field_of(ds, text).to_list() == [[7], [9], [], None]
    for text in "x[x > 5]", "j[j.p > 5]":
        assert field_of(ds, f"len({text})").to_list() == [1, 1, 0, None]
    assert field_of(ds, "x[x > 5][0] + 0").to_list() == [7, 9, None, None]
    with pytest.raises(FilterError, match="a branch cannot give union"):
        field_of(ds, "x if len(x) > 1 else 0")


def test_a_mask_on_the_lengths_of_fixed_lists():
    ds = dataset({"g": np.arange(12).reshape(2, 2, 3)})
    assert len(ds.read(where="len(g) == 2")) == len(ds.read(where="all(len(g) == 3)")) == 2
    assert field_of(ds, "len(g[len(g) > 2])").to_list() == [2, 2]
    assert field_of(ds, "g[sum(g) > 4][0]").to_list() == [[3, 4, 5], [6, 7, 8]]


@pytest.mark.parametrize("is_ordered", [False, True])
def test_a_mask_keeps_categories(is_ordered):
    grades = pa.DictionaryArray.from_arrays([2, 0, 1], ["low", "mid", "high"], ordered=is_ordered)
    ds = dataset(pa.table({"g": pa.ListArray.from_arrays([0, 3], grades)}))
    found = awkzarr.add_fields(ds, {"h": "g[g != 'low']", "top": "max(g[g != 'low'])"}).to_arrow()
    assert found["h"].to_pylist() == [["high", "mid"]]
    assert pa.types.is_dictionary(kind := found["h"].type.value_type)
    assert kind.ordered == is_ordered
    assert found["top"].to_pylist() == ["high" if is_ordered else "mid"]


def test_items_takes_masks_and_choices(events):
    items = "len(Jet.track[Jet.track.pt > 4]) > (1 if met > 30 else 0)"
    counts = ak.sum(events.Jet.track.pt > 4, axis=2)
    expected = events.Jet[counts > ak.where(events.met > 30, 1, 0)]
    assert dataset(events[["Jet", "met"]]).read(items=items).Jet.to_list() == expected.to_list()


def test_the_command_takes_masks(events, store, tmp_path):
    awkzarr.to_zarr(events, store)
    where = "(mean(Jet[Jet.pt > 30].eta) if met > 20 else -1) > 0"
    assert not main(["convert", str(store), str(skim := tmp_path / "skim.zarr"), "--where", where])
    means = ak.mean(events.Jet[events.Jet.pt > 30].eta, axis=1, mask_identity=True)
    expected = events.met[ak.fill_none(means > 0, False) & (events.met > 20)]
    assert awkzarr.from_zarr(skim).met.to_list() == expected.to_list() != []
