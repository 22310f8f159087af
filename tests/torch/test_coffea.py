"""`awkzarr.coffea.events`, beside coffea's own reader on the same ROOT files."""

import gc
import os
import weakref
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot

import awkzarr
from awkzarr._cli import main
from awkzarr._core.layout import virtual
from awkzarr._core.layout.leaves import Leaf

pytest.importorskip("coffea")

from coffea.nanoevents import NanoAODSchema, NanoEventsFactory, PFNanoAODSchema

from awkzarr.coffea import events

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.filterwarnings(
        "ignore:Missing cross-reference", "ignore:distinctChildrenDeep", "ignore:Branch Photon_"
    ),
]

REFERENCES = [
    "Muon.matched_jet",
    "Muon.matched_gen",
    "Jet.matched_muons",
    "Muon.matched_jet.matched_muons",
    "Muon.matched_gen.distinctParent",
    "GenPart.parent",
    "GenPart.children",
    "GenPart.parent.children",
    "GenPart.distinctChildren",
]
KINDS = ["flat", "nested", "saved"]


def write_nanoaod(path, first, length=40):
    """Write a file whose particles all differ in pt. Some indexes are -1, or past their list."""
    random = np.random.default_rng(first)
    counts = {name: random.integers(0, most, length) for name, most in [("Muon", 3), ("Jet", 5)]}
    counts["GenPart"] = random.integers(0, 9, length)

    def particles(name, **more):
        floats = {
            key: ak.unflatten(
                random.uniform(low, high, counts[name].sum()).astype("f4"), counts[name]
            )
            for key, low, high in [("pt", 9, 60), ("eta", -2, 2), ("phi", -3, 3), ("mass", 0, 5)]
        }
        return ak.zip(floats | more)

    def integers(name, low, high):
        values = random.integers(low, np.repeat(np.broadcast_to(high, length), counts[name]))
        return ak.unflatten(values.astype("i4"), counts[name])

    def index(name, target):
        return integers(name, -1, counts[target] + 1)

    places = ak.local_index(index("GenPart", "GenPart"))
    mothers = ak.values_astype(integers("GenPart", 0, 99) % (places + 1) - 1, "i4")
    constituents = integers("Jet", 0, 3)
    counts["JetPFCands"] = ak.to_numpy(ak.sum(constituents, axis=1))
    columns = {
        **{name: np.ones(length, "u4") for name in ("run", "luminosityBlock")},
        "event": np.arange(first, first + length, dtype="u8"),
        "MET_pt": random.uniform(0, 99, length),
        "MET_phi": random.uniform(-3, 3, length),
        "Muon": particles(
            "Muon", charge=1, jetIdx=index("Muon", "Jet"), genPartIdx=index("Muon", "GenPart")
        ),
        "Jet": particles(
            "Jet",
            muonIdx1=index("Jet", "Muon"),
            muonIdx2=index("Jet", "Muon"),
            nConstituents=constituents,
        ),
        "JetPFCands": particles("JetPFCands", jetIdx=index("JetPFCands", "Jet")),
        "GenPart": particles("GenPart", genPartIdxMother=mothers, pdgId=integers("GenPart", 1, 4)),
    }
    with uproot.recreate(path) as file:
        file.mktree("Events", {key: ak.Array(one).type.content for key, one in columns.items()})
        file["Events"].extend(columns)
    return path


def from_root(path, **options):
    return NanoEventsFactory.from_root({str(path): "Events"}, **options).events()


def followed(some, reference):
    for name in filter(None, reference.split(".")):
        some = getattr(some, name)
    return some.pt.tolist()


def stored(kind, files, store):
    if kind == "saved":
        for file in files:
            awkzarr.to_zarr(from_root(file), store, mode="a")
    else:
        nest = ["--nest"] if kind == "nested" else []
        assert not main(["convert", *map(str, files), str(store), "--path", "Events", *nest])
    return awkzarr.open(store)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nano")
    return [write_nanoaod(folder / f"{first}.root", first) for first in (0, 40)]


@pytest.fixture(scope="module")
def expected(files):
    """What each reference gives in coffea, as a list whose index is the event's number."""
    both = [from_root(file) for file in files]
    return {one: [row for some in both for row in followed(some, one)] for one in REFERENCES}


@pytest.fixture(scope="module", params=KINDS)
def ds(request, files, tmp_path_factory):
    return stored(request.param, files, tmp_path_factory.mktemp("nano") / "events.zarr")


def assert_right(found, expected, references=REFERENCES):
    numbers = found.event.tolist()
    for one in references:
        assert followed(found, one) == [expected[one][number] for number in numbers], one


def assert_refused(found, reference, match):
    with pytest.raises(awkzarr.AwkzarrError, match=match):
        followed(found, reference)


def test_references_are_right_for_any_choice_of_events(ds, expected):
    assert events(ds).event.tolist() == list(range(80))
    assert_right(events(ds), expected)
    met = "MET.pt" if "MET" in ds.fields else "MET_pt"
    for some in (ds.select(where=f"{met} > 50"), ds.sort(met), ds.select(rows=[70, 3, 3, 41, 70])):
        assert_right(events(some), expected, REFERENCES[::3])
    assert_right(events(ds)[::-3], expected, REFERENCES[::3])
    assert_right(events(ds.select(rows=[])), expected)


def test_references_are_right_after_copies_appends_and_deletes(ds, expected, store):
    awkzarr.to_zarr(ds.select(where="event % 3 == 0"), store)
    awkzarr.to_zarr(ds.select(where="event % 3 == 1"), store, mode="a")
    changed = awkzarr.delete_rows(store, where="event % 5 == 0")
    assert len(changed) == 43
    assert_right(events(changed), expected)
    assert_right(events(awkzarr.open([store, store])), expected, REFERENCES[::3])


@pytest.mark.parametrize("pack", [True, False])
def test_a_saved_skim_of_two_files_equals_the_files(files, expected, store, pack):
    for file in files:
        some = from_root(file)
        skim = some[ak.num(some.Muon) > 0]
        skim["Jet", "pt"] = skim.Jet.pt * 1
        awkzarr.to_zarr(skim[::-1], store, mode="a", pack=pack)
    found = events(awkzarr.open(store))
    assert 40 < len(found) < 80
    assert_right(found, expected)


def test_events_can_be_skimmed_and_saved_again(ds, expected, store):
    found = events(ds)
    again = events(awkzarr.to_zarr(found[found.MET.pt > 50], store))
    assert_right(again, expected, REFERENCES[::3])


CUTS = {
    "cut": lambda jets: jets[jets.pt > 30],
    "sorted": lambda jets: jets[ak.argsort(jets.pt)],
    "first": lambda jets: jets[:, :2],
}


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("mode", ["virtual", "eager"])
def test_a_reference_into_a_collection_that_was_saved_cut_raises(files, expected, store, cut, mode):
    awkzarr.to_zarr(from_root(files[0]), store)
    some = from_root(files[1], mode=mode)
    some["Jet"] = ak.to_packed(CUTS[cut](some.Jet))
    ds = awkzarr.to_zarr(some[::2], store, mode="a")
    copy = awkzarr.to_zarr(ds, store.with_name("copy.zarr"))
    for found in map(events, (ds, copy)):
        assert_refused(found, "Muon.matched_jet", 'into "Jet": its lists were cut')
        assert_right(found, expected, ["Muon.matched_gen"])
    assert followed(events(ds)[40:], "Jet.matched_muons") == followed(
        CUTS[cut](from_root(files[1]).Jet)[::2], "matched_muons"
    )


@pytest.mark.parametrize(
    ("cut", "finish"), [("sorted", lambda jets: jets), ("cut", ak.to_packed)], ids=["sorted", "cut"]
)
def test_a_cut_is_found_in_events_that_have_lost_their_file(files, store, cut, finish):
    some = from_root(files[0])
    some["Jet"] = finish(CUTS[cut](some.Jet))
    ds = awkzarr.to_zarr(ak.Array(some.layout), store)
    assert "awkzarr.cut" not in ds.form.to_json()
    assert_refused(events(ds), "Muon.matched_jet", 'into "Jet"')


def test_a_collection_that_was_replaced_with_a_sorted_one_raises(files, store):
    some = from_root(files[0])
    jets = ak.to_packed(CUTS["sorted"](some.Jet))
    for change in (
        lambda: awkzarr.update_rows(store, {"Jet": jets}, rows=slice(None)),
        lambda: awkzarr.add_fields(store, {"Jet": jets}, replace=True),
        lambda: awkzarr.add_fields(store, {"Jet": lambda rows: rows.Jet[:, ::-1]}, replace=True),
    ):
        awkzarr.to_zarr(some, store, mode="w")
        assert_refused(events(change()), "Muon.matched_jet", 'into "Jet": its lists were cut')


def test_whole_events_are_saved_as_they_are(files, store):
    first, second = map(from_root, files)
    first["Jet", "pt"] = first.Jet.pt * 1.1
    for some in (first, first[::2], first.Jet[::2], first.MET, ak.concatenate([second, first])):
        assert "awkzarr.cut" not in awkzarr.to_zarr(some, store, mode="w").form.to_json()


def test_events_that_are_written_in_slices_are_compared_with_one_read(files, store):
    some = from_root(files[0], access_log=(log := []))
    with awkzarr.Writer(store) as writer:
        writer.write(some[:10])
        reads = len(log)
        writer.write(some[10:20])
        writer.write(ak.with_field(some, ak.to_packed(some.Jet[:, ::-1]), "Jet")[20:])
    assert len(log) == reads
    assert_refused(events(writer.dataset), "Muon.matched_jet", "its lists were cut")


def test_events_are_saved_after_their_file_is_closed(files, store):
    with uproot.open(files[0]) as file:
        some = NanoEventsFactory.from_root(file, treepath="Events", mode="eager").events()
    assert awkzarr.to_zarr(some, store).read().Jet.pt.tolist() == some.Jet.pt.tolist()


def test_a_cut_collection_stays_refused_when_its_events_are_saved_again(ds, store):
    found = events(ds)
    found["GenPart"] = ak.to_packed(found.GenPart[:, ::-1])
    once = events(awkzarr.to_zarr(found, store))
    twice = events(awkzarr.to_zarr(once, store.with_name("again.zarr")))
    for some in (once, twice):
        for reference in ("Muon.matched_gen", "GenPart.parent", "GenPart.children"):
            assert_refused(some, reference, 'into "GenPart"')


def test_a_counter_shows_that_converted_lists_were_cut(files, store):
    rows = stored("nested", files, store).read()
    rows["GenPart"] = ak.to_packed(rows.GenPart[rows.GenPart.pt > 30])
    found = events(awkzarr.to_zarr(rows, store, mode="w"))
    assert_refused(found, "GenPart.distinctParent", "lost or gained items")
    assert_refused(events(awkzarr.drop_fields(store, "nJet")), "Muon.matched_jet", 'lacks "nJet"')
    again = events(awkzarr.to_zarr(found, store.with_name("again.zarr")))
    assert_refused(again, "Muon.matched_gen", 'into "GenPart"')


def test_branches_of_other_lengths_are_no_collection(files, store):
    rows = stored("flat", files, store).read()
    rows["Jet_eta"] = rows.Jet_eta[::-1]
    found = events(awkzarr.to_zarr(rows, store, mode="w"))
    assert found.Jet.pt.tolist() == rows.Jet_pt.tolist()
    with pytest.raises(awkzarr.AwkzarrError, match='"Jet_eta" and "Jet_pt" differ in length'):
        found.Jet.eta.tolist()


def test_copies_of_collections_are_right_or_have_no_index(files, store):
    some = from_root(files[0])
    some["good_jets"] = some.Jet[some.Jet.pt > 30]
    some["Hard"] = some.GenPart[some.GenPart.pt > 30]
    some["leading"] = ak.firsts(some.Muon)
    found = events(awkzarr.to_zarr(skim := some[5::2], store))
    for reference in ("good_jets.matched_muons", "Hard.parent.children", "leading.matched_jet"):
        assert followed(found, reference) == followed(skim, reference)
    with pytest.raises(AttributeError, match="IdxG"):
        followed(found, "Hard.children")


def test_references_lead_past_the_chosen_columns(ds, expected, store):
    some = ds.select(columns=["event", "Muon*"], rows=slice(30, 50))
    assert sorted(events(some).fields) == ["Muon", "event"]
    assert_right(events(some), expected, REFERENCES[:2])
    assert_refused(events(awkzarr.to_zarr(some, store)), "Muon.matched_jet", "no such collection")


def cut_with_items(ds, name):
    items = f"{name}.pt > 30" if name in ds.fields else {f"{name}_*": f"{name}_pt > 30"}
    return ds.select(items=items, rows=slice(40, None))


def test_references_into_and_out_of_lists_that_items_cut(ds, files, expected):
    found, theirs = events(cut_with_items(ds, "Jet")), from_root(files[1])
    assert_right(found, expected, [one for one in REFERENCES if not one.startswith("Jet")])
    assert followed(found, "Jet") == followed(hard := theirs.Jet[theirs.Jet.pt > 30], "")
    assert followed(found, "Jet.matched_muons") == followed(hard, "matched_muons")

    found, hard = events(cut_with_items(ds, "GenPart")), theirs.GenPart[theirs.GenPart.pt > 30]
    assert followed(found, "GenPart.parent.children") == followed(hard, "parent.children")
    with pytest.raises(AttributeError, match="childrenIdxG"):
        followed(found, "GenPart.children")


def test_a_reference_into_a_stored_cut_of_items_raises(ds, expected, store):
    some = cut_with_items(ds, "Jet")
    for data in (some, some.read(), events(some)):
        found = events(awkzarr.to_zarr(data, store, mode="w"))
        assert_refused(found, "Muon.matched_jet", 'into "Jet": its lists (were cut|have lost)')
        assert_right(found, expected, ["Muon.matched_gen"])


def test_references_show_new_fields_and_ignore_later_cuts(ds, expected):
    found = events(ds)
    found["Jet", "twice"] = found.Jet.pt * 2
    matched = found.Muon.matched_jet
    assert matched.twice.tolist() == (matched.pt * 2).tolist()
    for cut in CUTS.values():
        found["Jet"] = ak.to_packed(cut(found.Jet))
        assert_right(found, expected, REFERENCES[:1])


def test_columns_that_no_nanoaod_has_are_kept(files, store):
    stored("flat", files, store)
    counts = np.arange(80) % 3
    added = {
        "Jet_tag": "Jet_pt > 30",
        "Jet_best": "max(Jet_pt)",
        "MET_note": ["a"] * 80,
        "my_a": ak.unflatten(np.arange(counts.sum()), counts),
        "my_b": [[1]] * 80,
        "event_weight": np.ones(80),
        "odd,!name": np.ones(80),
    }
    ds = awkzarr.add_fields(store, added)
    found, rows = events(ds), ds.read()
    assert found.Jet.tag.tolist() == rows.Jet_tag.tolist()
    assert found.MET.note.tolist() == rows.MET_note.tolist()
    for name in ("Jet_best", "my_a", "my_b", "event_weight", "odd,!name"):
        assert found[name].tolist() == rows[name].tolist()


def test_only_touched_columns_are_read(ds, monkeypatch):
    leaves, step = [], virtual.step

    def counted(node, pieces):
        leaves.extend([node] if isinstance(node, Leaf) else [])
        return step(node, pieces)

    monkeypatch.setattr(virtual, "step", counted)
    found = events(ds)
    assert not leaves
    assert ak.sum(found.Muon.pt) > 0
    assert len(leaves) == 1
    assert ak.sum(found.Muon.matched_jet.pt) > 0
    # Also jetIdx, the jets' pt and, in a converted file, nJet.
    assert len(leaves) == 3 + ("nJet" in ds.fields)


def test_events_are_freed_without_the_garbage_collector(ds):
    gc.disable()
    try:
        found = events(ds)
        assert ak.sum(found.Muon.matched_jet.pt) > 0
        values = weakref.ref(found.Jet.pt.layout.content.data.materialize())
        del found
        assert values() is None
    finally:
        gc.enable()


def test_a_schema_and_metadata_can_be_given(files, store):
    found = events(stored("flat", files, store), schemaclass=PFNanoAODSchema, metadata={"era": "B"})
    theirs = from_root(files[1], schemaclass=PFNanoAODSchema, metadata={"era": "B"})
    assert found.metadata == theirs.metadata == {"era": "B", "version": "latest"}
    for reference in ("Jet.constituents", "JetPFCands.jet"):
        assert followed(found[40:], reference) == followed(theirs, reference)
    saved = events(awkzarr.to_zarr(theirs, store, mode="w"), metadata={"year": 2018})
    assert saved.metadata == theirs.metadata | {"year": 2018}


def test_events_inside_a_field(ds, expected, store):
    outer = awkzarr.to_zarr({"inner": ds.read(), "other": np.arange(80)}, store)
    assert_right(events(outer["inner"]), expected, REFERENCES[:1])


def test_wrong_arguments_are_refused(store):
    ds = awkzarr.to_zarr({"Jet": [[{"pt": 1.0}]], "n": [1]}, store)
    for wrong, match in [
        (ds.read(), "pass a Dataset"),
        (ds["Jet"], "a record"),
        (ds["n"], "int64"),
    ]:
        with pytest.raises(TypeError, match=match):
            events(wrong)
    with pytest.raises(TypeError, match="NanoAODSchema or a subclass"):
        events(ds, schemaclass=NanoAODSchema.v7)


@pytest.mark.skipif("AWKZARR_CORPUS" not in os.environ, reason="needs the corpus")
@pytest.mark.parametrize("kind", ["flat", "saved"])
def test_a_real_nanoaod_is_as_coffea_reads_it(kind, store):
    [file] = Path(os.environ["AWKZARR_CORPUS"]).glob("root/nanoAOD*.root")
    skim = stored(kind, [file, file], store).select(where="event % 2 == 0", rows=slice(200, None))
    found, theirs = events(skim), from_root(file)
    assert sorted(found.fields) == sorted(theirs.fields)
    for name in theirs.fields:
        assert sorted(found[name].fields) == sorted(theirs[name].fields)
        assert type(found[name]) is type(theirs[name])
    assert found.Muon.pt.__doc__ == theirs.Muon.pt.__doc__
    assert found.Muon.__doc__ == theirs.Muon.__doc__
    kept = theirs.event % 2 == 0
    for one in [*REFERENCES, "Jet.matched_gen", "GenPart.distinctChildrenDeep", "Photon"]:
        assert followed(found, one) == followed(theirs[kept], one), one
    assert found.Photon.energy.tolist() == theirs.Photon.energy[kept].tolist()


@pytest.mark.parametrize("pack", [True, False])
def test_references_of_particles_in_options_pairs_and_records(files, store, pack):
    some = from_root(files[0])
    some["lead"] = ak.firsts(some.Muon)
    some["masked"] = ak.mask(some.Jet, some.MET.pt > 50)
    some["two"] = ak.pad_none(some.Jet, 2, clip=True)
    some["pairs"] = ak.combinations(some.Muon, 2, fields=["a", "b"])
    some = some[ak.num(some.Jet) > 0][::-1]
    some["first"] = some.Jet[:, 0]
    ds = awkzarr.to_zarr(some, store, pack=pack)
    of_muons = ["lead.matched_jet", "pairs.a.matched_gen", "pairs.b.matched_jet"]
    for reference in [*of_muons, *(f"{one}.matched_muons" for one in ("masked", "two", "first"))]:
        expected = followed(some, reference)
        assert followed(events(ds), reference) == expected, reference
        found = followed(events(ds.select(rows=[9, 2, 2, 20])), reference)
        assert found == [expected[row] for row in (9, 2, 2, 20)], reference
    for rows in (ds.read(rows=[4, 1])[["lead"]], ds.read(rows=[4, 1])):
        ds = awkzarr.update_rows(store, rows, rows=[4, 1])
        cut = events(ds.select(items="Jet.pt > 30"))
        assert followed(cut, of_muons[0]) == followed(some, of_muons[0])


def test_children_of_a_cut_collection_explain_themselves(files, store):
    some = from_root(files[0])
    some["Heavy"] = some.GenPart[some.GenPart.pt > 30]
    ds = awkzarr.to_zarr(some, store)
    for cut in events(ds).Heavy, events(ds.select(items="GenPart.pt > 30")).GenPart:
        assert_refused(cut, "children", "follow it first")
        assert not hasattr(cut, "children")
    found = events(ds).GenPart
    assert found.children[found.pt > 30].pt.tolist() == followed(some.Heavy, "children")


def test_concatenated_events_are_followed_if_their_file_shows_them_whole(files, expected, store):
    first, second = map(from_root, files)
    assert_right(events(awkzarr.to_zarr(ak.concatenate([first[:9], first[20:]]), store)), expected)
    second["Jet"] = second.Jet[ak.argsort(second.Jet.pt)]
    mixed = awkzarr.to_zarr(ak.concatenate([first[:9], second[20:]]), store, mode="w")
    assert_refused(events(mixed), "Muon.matched_jet", 'into "Jet"')
