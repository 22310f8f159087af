"""`replay` gives each commit with the state after it, or the damage."""

import shutil

import awkzarr
from awkzarr._core.log import commits
from awkzarr._core.storage.location import locate


def _append(store, count):
    for number in range(count):
        awkzarr.to_zarr([number], store, mode="a")


def _replayed(path, count):
    store = locate(path, None, None).store
    return list(commits.replay(store, None, commits.fetch(store, range(count))))


def test_after_damage_there_is_no_state_until_a_commit_has_all_the_contents(store):
    _append(store, 3)
    awkzarr.to_zarr([7, 8], store, mode="w")
    (store / "commits/1/zarr.json").unlink()
    steps = _replayed(store, 4)
    assert [one.state and one.state.length for one in steps] == [1, None, None, 2]
    assert [one.commit and one.commit.action for one in steps] == [
        "create",
        None,
        "append",
        "overwrite",
    ]
    assert [one.damage.key for one in steps if one.damage] == ["commits/1/zarr.json"]


def test_a_commit_of_another_dataset_is_passed_over(store, tmp_path):
    _append(store, 1)
    _append(other := tmp_path / "other", 2)
    shutil.copytree(other / "commits/1", store / "commits/1")
    _append(store, 1)
    steps = _replayed(store, 3)
    assert [one.is_passed_over for one in steps] == [False, True, False]
    assert [(one.state.commit, one.state.length) for one in steps] == [(0, 1), (1, 1), (2, 2)]
