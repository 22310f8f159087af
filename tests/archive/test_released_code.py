"""Release 1.0 reads what the defaults write today, and refuses what it would misread.

AWKZARR_RELEASED names a folder with the package `awkzarr` of that release.
"""

import os
import pickle
import random
import shutil
import subprocess
import sys

import awkward as ak
import numcodecs
import numpy as np
import pytest
from matplotlib.figure import Figure

import awkzarr
from tests.exact import assert_exact
from tests.model import oracles
from tests.model.batches import THEMES, batch
from tests.samples import categorical, events, every_node, long_doubles
from tests.stores import document

SERVER = """
import pickle, sys
import awkward as ak, awkzarr
assert awkzarr.__file__.startswith(sys.argv[1]) and not hasattr(awkzarr, "repair")
while True:
    code, names = pickle.load(sys.stdin.buffer)
    try:
        answer = eval(code, {"ak": ak, "awkzarr": awkzarr, **names})
    except awkzarr.AwkzarrError as error:
        answer = type(error).__name__
    if isinstance(answer, ak.Array):
        # An Array is packed when it is pickled, and its layout is not.
        answer = answer.layout
    pickle.dump(None if isinstance(answer, awkzarr.Dataset) else answer, sys.stdout.buffer)
    sys.stdout.flush()
"""


@pytest.fixture(scope="module")
def released():
    """Evaluates an expression with the released code. An error of its own comes as its name."""
    if not (folder := os.environ.get("AWKZARR_RELEASED")):
        pytest.skip("AWKZARR_RELEASED is not set")
    folder = os.path.abspath(folder)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SERVER, folder], cwd=folder, **pipes) as process:

        def evaluate(code, **names):
            pickle.dump((code, names), process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)

        yield evaluate
        process.kill()


def append(store, *batches):
    for one in batches:
        ak.to_zarr(one, store, mode="a", evolve=True)


def assert_reads_the_same(released, store):
    assert_exact(released("ak.from_zarr(s)", s=store), ak.from_zarr(store))
    assert released("awkzarr.open(s).verify().rows", s=store) == len(awkzarr.open(store))
    assert released("awkzarr.open(s).describe().rows", s=store) == len(awkzarr.open(store))


@pytest.mark.parametrize("options", [{}, {"zarr_format": 2}])
def test_it_reads_every_kind_of_node(options, released, store):
    ak.to_zarr(ak.Array(every_node() | long_doubles()), store, **options)
    assert_reads_the_same(released, store)


def test_it_passes_over_histograms_and_shapes(released, store):
    cells = awkzarr.from_ndarrays([np.ones((2, 3)), np.arange(100_000.0)])
    found = ak.to_zarr(cells, store).describe()
    assert found[()].shapes
    assert found["data"].bin_shares
    assert_reads_the_same(released, store)


def test_it_reads_each_change_with_the_root_and_without(released, store):
    for change in (
        lambda: ak.to_zarr(events(50), store),
        lambda: append(store, events(5), ak.with_field(events(3), "a", "met")),
        lambda: append(store, ak.with_field(events(2), [None, 1], "met")),
        lambda: awkzarr.add_fields(store, {"kind": categorical([0, 1] * 30, ["a", "b"])}),
        lambda: awkzarr.add_fields(store, {"m": np.ma.masked_less(np.arange(60), 9)}),
        lambda: awkzarr.update_attrs(store, {"a": 1.5}),
        lambda: awkzarr.compact(store),
        lambda: awkzarr.vacuum(store, older_than=0),
    ):
        change()
        assert_reads_the_same(released, store)
        root = (store / "zarr.json").read_bytes()
        (store / "zarr.json").unlink()
        assert_exact(released("ak.from_zarr(s)", s=store), ak.from_zarr(store))
        (store / "zarr.json").write_bytes(root)


@pytest.mark.parametrize(
    "batches",
    [
        [[{"x": 1}], [{"x": 2, "y": 2}, "s"], ak.concatenate([[{"x": 3, "y": 4}], [{"x": 5}]])],
        [ak.concatenate([[[1]], [["a"]]]), [[1, "a"]]],
        [categorical([0, 1], ak.concatenate([np.array([5], "m8[ns]"), [5]]))] * 2,
    ],
)
def test_it_refuses_what_it_would_misread_until_that_is_compacted(batches, released, store):
    append(store, *batches[:-1])
    older_root = (store / "zarr.json").read_bytes()
    append(store, batches[-1])
    for _ in ("the manifest", "the commit record"):
        for code in ("ak.from_zarr(s)", "ak.to_zarr([], s, mode='a')", "awkzarr.vacuum(s)"):
            assert released(code, s=store) == "FormatVersionError"
        (store / "zarr.json").write_bytes(older_root)
    awkzarr.compact(store)
    assert_exact(released("ak.from_zarr(s)", s=store), ak.from_zarr(store))


def test_it_reads_a_repaired_dataset_and_cannot_vacuum_what_was_set_aside(released, store):
    append(store, [0], [1], [2])
    shutil.rmtree(store / "commits/1")
    (store / "zarr.json").unlink()
    (name,) = awkzarr.repair(store, apply=True).unplaced
    assert released("ak.from_zarr(s).to_list()", s=store) == [0, 2]
    assert isinstance(released("awkzarr.vacuum(s, older_than=0)", s=store), str)
    assert (store / "parts" / name / "zarr.json").exists()


def test_its_writer_cannot_commit_a_part_that_our_vacuum_is_removing(released, store, monkeypatch):
    ak.to_zarr([1], store)
    monkeypatch.setattr("awkzarr._stores.local.Folder.delete", lambda *_: None)
    stored = released("__import__('pickle').dumps(awkzarr.write_part([2], s))", s=store)
    awkzarr.vacuum(store, older_than=0)
    code = "awkzarr.commit(s, [__import__('pickle').loads(p)], mode='a')"
    assert released(code, s=store, p=stored) == "ConflictError"


@pytest.mark.parametrize("theme", THEMES)
def test_both_versions_take_turns_and_never_disagree(theme, released, tmp_path):
    outcomes = set()
    for seed in range(int(os.environ.get("AWKZARR_EXAMPLES", "60")) // 6):
        chance, store = random.Random(seed), tmp_path / str(seed)
        for _ in range(6):
            rows = batch(chance, 0, theme).layout
            if chance.random() < 0.4:
                released("ak.to_zarr(rows, s, mode='a', evolve=True)", rows=rows, s=store)
            else:
                try:
                    append(store, rows)
                except awkzarr.TypeMismatchError:
                    continue
            theirs = released("ak.from_zarr(s)", s=store)
            outcomes.add(isinstance(theirs, str))
            if "requires" in document(store):
                assert theirs == "FormatVersionError"
            else:
                assert oracles.rows(theirs) == oracles.rows(ak.from_zarr(store))
    assert False in outcomes


@pytest.mark.parametrize(("filters", "known"), [("[]", True), ("[lossy]", False)])
def test_its_range_is_not_trusted_after_a_lossy_filter(filters, known, released, store):
    lossy = numcodecs.FixedScaleOffset(0, 1, "f8", "i1")
    code = f"ak.to_zarr([0.4, 1, 1.6], s, encoding={{'*': {{'filters': {filters}}}}})"
    released(code, s=store, lossy=lossy)
    ds = awkzarr.open(store)
    assert ds.describe()[()].max == (1.6 if known else None)
    assert ds.plot(ax=Figure().subplots()).patches[0].get_data().values.sum() == 3


@pytest.mark.parametrize(
    "change",
    [
        lambda s: awkzarr.delete_rows(s, rows=[0]),
        lambda s: awkzarr.update_rows(s, {"met": 1.0}, rows=[0]),
        lambda s: awkzarr.tag(s, "kept"),
    ],
)
def test_it_refuses_edits_and_tags_until_they_are_gone(released, store, change):
    stale_root = (ak.to_zarr(events(20), store) and store / "zarr.json").read_bytes()
    change(store)
    root = (store / "zarr.json").read_bytes()
    for data in (stale_root, root):
        (store / "zarr.json").write_bytes(data)
        for code in ("ak.from_zarr(s)", "awkzarr.vacuum(s)", "ak.to_zarr([1], s, mode='w')"):
            assert released(code, s=store) == "FormatVersionError"
    awkzarr.untag(store, "kept") if "tags" in document(store) else awkzarr.compact(store)
    assert_exact(released("ak.from_zarr(s)", s=store), ak.from_zarr(store))


def test_it_reads_changed_fields_and_restored_versions(released, store):
    append(store, events(20), events(5))
    awkzarr.add_fields(store, {"met": "met * 2", "muons.w": 1}, replace=True)
    awkzarr.rename_fields(awkzarr.drop_fields(store, "jets.eta"), {"muons": "leptons"})
    assert_reads_the_same(released, store)
    awkzarr.restore(store, 1)
    assert_reads_the_same(released, store)


def test_the_history_of_its_commits(released, store):
    for code in ("ak.to_zarr([1], s)", "ak.to_zarr([2], s, mode='a')", "awkzarr.compact(s)"):
        released(code, s=store)
    assert ak.from_zarr(store, version=0).to_list() == [1]
    assert all(one.time for one in awkzarr.history(store))
    released("awkzarr.vacuum(s).objects", s=store)
    assert [one.readable for one in awkzarr.history(store)] == [False, False, True, True]


def test_it_refuses_bundles_until_they_are_converted(released, store):
    stale_root = (ak.to_zarr(events(20), store) and store / "zarr.json").read_bytes()
    ak.to_zarr(events(5), store, mode="a", bundle=True)
    for data in (stale_root, (store / "zarr.json").read_bytes()):
        (store / "zarr.json").write_bytes(data)
        for code in ("ak.from_zarr(s)", "awkzarr.vacuum(s)", "ak.to_zarr([1], s, mode='w')"):
            assert released(code, s=store) == "FormatVersionError"
    awkzarr.compact(store, bundle=False)
    assert_exact(released("ak.from_zarr(s)", s=store), ak.from_zarr(store))
