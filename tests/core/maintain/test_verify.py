"""`verify` checks all that the tags reach, and notes the parts that no commit has."""

import shutil
from collections import Counter

import awkward as ak
import numpy as np
import pytest

import awkzarr
from awkzarr import CorruptDataError
from awkzarr._cli import main
from tests.support.stores import Counting, document, files, part_folders


def cut(path):
    path.write_bytes(path.read_bytes()[:-1])
    return path


def damage_in(store):
    with pytest.raises(CorruptDataError) as caught:
        awkzarr.open(store).verify()
    return {one.key: one for one in caught.value.damage}


@pytest.mark.parametrize("target", ["record", "own chunk", "shared chunk", "metadata"])
def test_damage_to_a_tagged_version_names_the_tags(target, store):
    awkzarr.tag(ak.to_zarr({"x": [1, 2, 3]}, store), "plain")
    (first,) = part_folders(store)
    awkzarr.tag(awkzarr.add_fields(store, {"y": [4, 5, 6]}), "wide")
    (second,) = part_folders(store)
    awkzarr.compact(awkzarr.delete_rows(store, rows=[0]))
    path = {
        "record": second / "zarr.json",
        "own chunk": next(second.glob("*/c.0")),
        "shared chunk": next(first.glob("*/c.0")),
        "metadata": next(second.glob("*/zarr.json")),
    }[target]
    ((key, damage),) = damage_in(cut(path) and store).items()
    assert key == path.relative_to(store).as_posix()
    assert damage.tags == (("plain", "wide") if target == "shared chunk" else ("wide",))
    assert not damage.rows
    assert '"wide"' in str(damage)
    for name in damage.tags:
        awkzarr.untag(store, name)
    assert awkzarr.open(store).verify().rows == 2


def test_damage_to_the_latest_version_has_its_rows_and_the_tags_that_share_it(store):
    awkzarr.tag(ak.to_zarr([1, 2], store), "first")
    ak.to_zarr([3, 4], store, mode="a")
    for folder in part_folders(store):
        cut(next(folder.glob("*/c.0")))
    found = [(one.rows, one.tags) for one in damage_in(store).values()]
    assert found == [(range(2), ("first",)), (range(2, 4), ())]


def test_the_row_numbers_of_a_tagged_deletion_are_checked(store):
    ak.to_zarr(np.arange(2000), store)
    awkzarr.tag(awkzarr.delete_rows(store, rows=slice(0, None, 3)), "thinned")
    name = document(store)["edits"]["deletions"][0]["part"][0]
    awkzarr.compact(store)
    shutil.rmtree(store / "parts" / name)
    assert damage_in(store)[f"parts/{name}/zarr.json"].tags == ("thinned",)


@pytest.mark.parametrize("checkpoint", ["repair", "purge"])
def test_a_record_that_only_a_tag_needs_is_checked(checkpoint, store):
    awkzarr.tag(ak.to_zarr([1], store), "first")
    ak.to_zarr([2], store, mode="a")
    needed = awkzarr.purge(store) and document(store)["commit"] if checkpoint == "purge" else 0
    shutil.rmtree(store / "commits" / str(awkzarr.update_attrs(store, {"a": 1}).version))
    awkzarr.repair(store, apply=True)
    assert awkzarr.open(store).verify().rows == 2
    cut(store / f"commits/{needed}/zarr.json")
    assert damage_in(store)[f"commits/{needed}/zarr.json"].tags == ("first",)


def test_an_object_that_several_versions_need_is_checked_once(store):
    awkzarr.tag(ak.to_zarr({"x": [1, 2, 3]}, store), "plain")
    awkzarr.tag(awkzarr.add_fields(store, {"y": [4, 5, 6]}), "wide")
    awkzarr.tag(store, "again")
    ak.to_zarr({"x": [7, 8]}, store, mode="w")
    counting = Counting(store)
    report, stored = awkzarr.open(counting).verify(), files(store)
    assert (report.objects, report.nbytes) == (len(stored), sum(map(len, stored.values())))
    assert Counter(key for key, _ in counting.chunk_reads) == {k: 1 for k in stored if "/c." in k}


def test_the_parts_of_a_lost_last_commit_are_noted(store, capsys):
    ak.to_zarr([1], store)
    root = (store / "zarr.json").read_bytes()
    ak.to_zarr([2], store, mode="a")
    name = part_folders(store)[1].name
    shutil.rmtree(store / "commits/1")
    (store / "zarr.json").write_bytes(root)
    report = awkzarr.open(store).verify()
    assert name in str(report)
    assert (report.rows, report.uncommitted) == (1, (name,))
    assert main(["verify", str(store)]) == 0
    assert name in capsys.readouterr().out


def test_parts_that_are_unfinished_or_were_committed_once_are_not_noted(store):
    first = ak.to_zarr([1], store)
    ak.to_zarr([2], store, mode="a")
    awkzarr.compact(awkzarr.update_rows(store, [3], rows=[0]))
    (store / "parts" / awkzarr.write_part([4], store).name / "zarr.json").unlink()
    assert first.verify().uncommitted == awkzarr.open(store).verify().uncommitted == ()
    shutil.rmtree(store / "commits/1")
    awkzarr.repair(store, apply=True)
    assert awkzarr.open(store).verify().uncommitted == ()


def test_the_parts_that_a_killed_purge_leaves_are_not_noted(store, tmp_path):
    awkzarr.delete_rows(ak.to_zarr([1, 2], store), rows=[0])
    shutil.copytree(store / "parts", tmp_path / "parts")
    awkzarr.purge(store)
    shutil.copytree(tmp_path / "parts", store / "parts", dirs_exist_ok=True)
    assert awkzarr.open(store).verify().uncommitted == ()


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_every_group_that_zarr_could_not_open_is_damage(zarr_format, store):
    ak.to_zarr({"x": [1, 2]}, store, zarr_format=zarr_format)
    name = "zarr.json" if zarr_format == 3 else ".zgroup"
    groups = [one for one in store.rglob(name) if b'"shape"' not in one.read_bytes()]
    assert len(groups) == (5 if zarr_format == 3 else 3)
    for path in groups:
        whole = path.read_bytes()
        path.write_bytes(whole.replace(b'"zarr_format"', b'"zarr_formau"', 1))
        with pytest.raises(CorruptDataError) as caught:
            awkzarr.open(store).verify()
        assert [one.key for one in caught.value.damage] == [path.relative_to(store).as_posix()]
        assert "repair" not in str(caught.value).removeprefix(str(store))
        path.write_bytes(whole)
