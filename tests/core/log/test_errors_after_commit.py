"""Whatever goes wrong after a commit, the call succeeds or says that the change was committed."""

import itertools
import json
import os
import shutil
import sys
import warnings

import awkward as ak
import pytest
import zarr

import awkzarr
from awkzarr._cli import main
from tests.core.log.changes import CHANGES, NEW, OLD, rows_at

pytestmark = [
    pytest.mark.filterwarnings("ignore:Consolidated metadata"),
    pytest.mark.filterwarnings("ignore:Object at .* is not recognized"),
    pytest.mark.filterwarnings("ignore:.*is committed, but:RuntimeWarning"),
]

PACKAGE = os.path.dirname(awkzarr.__file__)
#: For each change, how many of the calls after its commit are interrupted.
INTERRUPTS = int(os.environ.get("AWKZARR_INTERRUPTS", "6"))


def _notes(error):
    return " ".join(getattr(error, "__notes__", ()))


@pytest.mark.parametrize("text", ["[]", "3", '"group"', "null"])
def test_a_file_above_that_is_no_group_is_left_alone(tmp_path, text):
    (tmp_path / "zarr.json").write_text(text)
    with warnings.catch_warnings(action="error"):
        assert ak.to_zarr(OLD, tmp_path / "b").read().to_list() == OLD
        assert len(ak.to_zarr(NEW, tmp_path / "b", mode="a")) == len(OLD + NEW)
    assert (tmp_path / "zarr.json").read_text() == text


@pytest.mark.parametrize("key", ["other/zarr.json", "d/litter/zarr.json"])
def test_an_odd_file_beside_a_dataset_is_no_error(tmp_path, key):
    zarr.open_group(tmp_path, mode="w")
    ak.to_zarr(OLD, tmp_path / "d")
    zarr.consolidate_metadata(tmp_path)
    (tmp_path / key).parent.mkdir()
    (tmp_path / key).write_text("[]")
    assert len(ak.to_zarr(NEW, tmp_path / "d", mode="a")) == len(OLD + NEW)
    listed = json.loads((tmp_path / "zarr.json").read_text())["consolidated_metadata"]["metadata"]
    assert listed["d"]["attributes"]["awkzarr"]["length"] == len(OLD + NEW)


def test_an_interrupt_while_an_overwrite_deletes(store, monkeypatch):
    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    ak.to_zarr(OLD, store)
    monkeypatch.setattr(shutil, "rmtree", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        ak.to_zarr(NEW, store, mode="w")
    assert "was committed" in _notes(caught.value)
    assert rows_at(store) == NEW


def test_an_interrupt_while_a_commit_waits_for_the_disk_changes_nothing(store, monkeypatch):
    def interrupt(descriptor):
        if os.path.isdir(descriptor):
            raise KeyboardInterrupt

    ak.to_zarr(OLD, store)
    before = sorted(store.rglob("*"))
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        ak.to_zarr(NEW, store, mode="a")
    assert "committed" not in _notes(caught.value)
    assert sorted(store.rglob("*")) == before


def test_a_warning_that_is_made_an_error_has_the_note(tmp_path):
    (tmp_path / "zarr.json").write_text("{")
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning) as caught:
        ak.to_zarr(OLD, tmp_path / "b")
    assert "was committed" in _notes(caught.value)


def test_a_change_that_a_users_function_makes_is_not_taken_for_the_callers(store, tmp_path):
    def write_and_fail(rows):
        ak.to_zarr(NEW, tmp_path / "other", mode="w")
        raise KeyboardInterrupt

    ak.to_zarr(OLD, store)
    with pytest.raises(KeyboardInterrupt) as caught:
        awkzarr.add_fields(store, {"z": write_and_fail})
    assert "committed" not in _notes(caught.value)


def _commit_marks(place):
    """What differs as soon as a change has been committed."""
    if place.suffix or (place / ".zgroup").exists():
        mark = place if place.suffix else place / ".zattrs"
        return mark.exists() and mark.read_bytes()
    return len(list(place.glob("commits/*/zarr.json")))


def _run(change, place, error, at):
    """Raise in the nth of awkzarr's functions after the commit. It returns how many were called."""
    before, count, is_committed = _commit_marks(place), 0, False

    def profile(frame, event, function):
        nonlocal count, is_committed
        if event == "c_return" and function in (os.link, os.replace):
            is_committed = _commit_marks(place) != before
        code = frame.f_code
        # Resuming a generator is no call, and the note cannot survive an error in adding it.
        is_plain = not code.co_flags & 0x20 and not code.co_qualname.startswith("Outcome.")
        if event == "call" and is_committed and is_plain and code.co_filename.startswith(PACKAGE):
            count += 1
            if count == at:
                raise error

    sys.setprofile(profile)
    try:
        change.make(place)
    finally:
        sys.setprofile(None)
    return count


# Python only reports an error in a finalizer, such as that of a Writer.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", [name for name in CHANGES if name != "repair the root"])
def test_an_error_or_an_interrupt_at_any_call_after_a_commit(name, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("AWKZARR_THREADS", "1")
    change = CHANGES[name]
    (start := tmp_path / "start").mkdir()
    change.prepare(start / change.path)
    total = _run(change, shutil.copytree(start, tmp_path / "all") / change.path, None, 0)
    errors = itertools.cycle([KeyboardInterrupt, MemoryError])
    assert total > 0
    for at, kind in zip(range(total, 0, -max(total // INTERRUPTS, 1)), errors, strict=False):
        place = shutil.copytree(start, tmp_path / str(at)) / change.path
        try:
            _run(change, place, kind, at)
        except kind as error:
            assert "committed" in _notes(error)  # noqa: PT017
        except AssertionError:
            # The command has ended with a status that is not 0.
            assert "committed" in capsys.readouterr().err
        assert rows_at(place) == change.rows


def test_the_command_says_nothing_of_a_commit_before_it(tmp_path, monkeypatch, capsys):
    def interrupt(*args):
        raise KeyboardInterrupt

    (tmp_path / "in.jsonl").write_text('{"x": 1}\n')
    monkeypatch.setattr(os, "fsync", interrupt)
    assert main(["convert", str(tmp_path / "in.jsonl"), str(tmp_path / "out.zarr")]) == 130
    assert "committed" not in capsys.readouterr().err
