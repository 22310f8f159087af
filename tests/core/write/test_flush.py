"""`Writer.flush` commits what has gathered, and the Writer goes on."""

import errno
import gc
import itertools
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import awkward as ak
import pandas as pd
import pytest
from zarr.storage import LocalStore, WrapperStore

import awkzarr
from awkzarr import AwkzarrError, ConflictError, CorruptDataError, Writer
from awkzarr._core.log import commits
from awkzarr._core.maintain import compact, flushed_parts
from tests.support import stores
from tests.support.executors import Pickling, part_names, twin
from tests.support.forks import forks, in_a_fork


def rows(store):
    return ak.from_zarr(store).to_list()


def actions(store):
    return [one.action for one in awkzarr.history(store)]


def put(writer, *batches):
    for batch in batches:
        writer.write(batch)
        writer.flush()


@pytest.fixture
def _merging_early(monkeypatch):
    monkeypatch.setattr(flushed_parts, "MOST_PARTS", 8)


@pytest.mark.parametrize(
    ("mode", "first", "kept"), [("w-", "create", []), ("w", "overwrite", []), ("a", "append", [0])]
)
def test_the_mode_applies_to_the_first_commit(store, mode, first, kept):
    if mode != "w-":
        awkzarr.to_zarr([0], store)
    with Writer(store, mode=mode, message="run 7") as writer:
        writer.flush()
        put(writer, [1])
        assert writer.dataset.read().to_list() == rows(store) == [*kept, 1]
        put(writer, [2.5])
        writer.write([None])
        assert writer.dataset.read().to_list() == rows(store) == [*kept, 1, 2.5]
    assert writer.dataset.read().to_list() == rows(store) == [*kept, 1, 2.5, None]
    found = [(one.action, one.message) for one in awkzarr.history(store)][-3:]
    assert found == [(first, "run 7"), ("append", "run 7"), ("append", "run 7")]


def test_a_flush_without_rows_commits_only_a_new_type(store):
    none = ak.Array([1])[:0]
    with Writer(store) as writer:
        writer.flush()
        assert not store.exists()
        put(writer, none)
        assert str(awkzarr.open(store).type) == "0 * int64"
        put(writer, none, [1], none, none)
        writer.flush()
    assert actions(store) == ["create", "append"]
    assert repr(writer).endswith("committed>")
    with pytest.raises(ValueError, match=r"is closed$"):
        writer.flush()


@pytest.mark.parametrize("mode", ["w-", "w"])
def test_an_error_or_an_abort_undoes_no_flush(store, mode):
    with pytest.raises(KeyError), Writer(store, mode=mode, part_bytes=1) as writer:  # noqa: PT012
        put(writer, [1], [2])
        before = stores.files(store)
        writer.write([3])
        raise KeyError
    assert stores.files(store) == before
    assert writer.dataset.read().to_list() == [1, 2]
    with pytest.raises(ValueError, match="aborted"):
        writer.close()


@pytest.mark.parametrize("waiting", [0, 2])
def test_a_writer_that_is_dropped_warns_only_of_the_rows_since_the_flush(store, waiting):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        put(writer := Writer(store), [1, 2, 3])
        writer.write([4] * waiting)
        del writer
        gc.collect()
    texts = [str(one.message) for one in caught if one.category is RuntimeWarning]
    assert ["2 row(s) were never committed" in text for text in texts] == [True] * bool(waiting)
    assert rows(store) == [1, 2, 3]


def test_others_change_compact_and_vacuum_between_flushes(store):
    with Writer(store) as writer:
        put(writer, {"n": [1]}, {"n": [2]})
        awkzarr.to_zarr({"n": [3]}, store, mode="a")
        awkzarr.create_index(awkzarr.delete_rows(store, rows=[0]), "n")
        writer.write({"n": [4]})
        awkzarr.compact(store)
        # This leftover makes the vacuum set a horizon.
        awkzarr.write_part({"n": [0]}, store)
        awkzarr.vacuum(store, older_than=0)
        writer.flush()
        awkzarr.add_fields(store, {"m": "n * 10"})
        with pytest.raises(awkzarr.TypeMismatchError):
            writer.write({"m": [5]})
        awkzarr.purge(awkzarr.rename_fields(store, {"m": "k"}), older_than=0)
        put(writer, {"n": [5], "k": [50]})
    assert rows(store) == [{"n": n, "k": 10 * n} for n in (2, 3, 4, 5)]
    assert writer.dataset.lookup([4], on="n").read().k.to_list() == [40]


@pytest.mark.parametrize("part_bytes", [1, 10**6])
def test_rows_get_none_for_the_fields_that_others_have_added(store, part_bytes):
    def row(v, n=None, y=None):
        return {"v": v, "hits": [{"x": v, "y": y}], "n": n}

    def own(v):
        return [{"v": v, "hits": [{"x": v}]}]

    with Writer(store, part_bytes=part_bytes) as writer:
        put(writer, own(1))
        writer.write(own(2))
        awkzarr.add_fields(store, {"n": "v * 2"})
        put(writer, own(3), own(4))
        awkzarr.add_fields(store, {"hits.y": "hits.x * 3"})
        put(writer, own(5), [row(6, 7, 8)])
        for wrong in {"hits": [{"x": 0}]}, {"v": 0, "hits": [{"y": 0}]}, own(0)[0] | {"typo": 0}:
            with pytest.raises(awkzarr.TypeMismatchError):
                writer.write([wrong])
        writer.write(own(9))
    earlier = [row(v, None, 3 * v) for v in (2, 3, 4)]
    assert rows(store) == [row(1, 2, 3), *earlier, row(5), row(6, 7, 8), row(9)]


def test_rows_may_not_lack_a_field_that_the_writer_itself_has_added(store):
    with Writer(store) as writer:
        put(writer, [{"hits": []}], [{"hits": [{"x": 1, "y": 2}]}])
        with pytest.raises(awkzarr.TypeMismatchError, match="missing"):
            writer.write([{"hits": [{"x": 1}]}])


@pytest.mark.parametrize(
    "change",
    [lambda s: awkzarr.drop_fields(s, "v"), lambda s: awkzarr.rename_fields(s, {"v": "w"})],
    ids=["drop", "rename"],
)
@pytest.mark.parametrize("end", ["mended", "close", "with"])
def test_rows_that_no_longer_fit_wait_or_are_counted_as_lost(store, change, end):
    put(writer := Writer(store), {"n": [0], "v": [0]})
    writer.write({"n": range(1, 1001), "v": range(1, 1001)})
    change(store)
    with pytest.raises(awkzarr.TypeMismatchError, match=r"1,000 row\(s\) wait"):
        writer.flush()
    if end == "mended":
        writer.write({"n": [1001], "v": [1001]})
        awkzarr.restore(store, 0)
        writer.flush()
        assert writer.close().read().v.to_list() == list(range(1002))
        return
    with pytest.raises(awkzarr.TypeMismatchError) as caught, writer:
        writer.close() if end == "close" else writer.flush()
    assert caught.value.__notes__ == [f"{store}: 1,000 row(s) were never committed, and are lost."]
    assert len(awkzarr.open(store)) == 1


def test_a_part_that_a_vacuum_took_ends_the_writer_with_an_error(store):
    writer = Writer(store, part_bytes=1)
    put(writer, [1])
    writer.write([2])
    awkzarr.vacuum(store, older_than=0)
    with pytest.raises(ConflictError, match=r"(?s)older than the last vacuum.*1 row\(s\) .* lost"):
        writer.flush()
    with pytest.raises(ValueError, match="its commit failed"):
        writer.write([3])
    assert rows(store) == [1]


def test_a_gap_in_the_log_after_a_flush_is_not_filled(store):
    put(writer := Writer(store), [0])
    writer.write([9])
    for n in 1, 2, 3:
        awkzarr.to_zarr([n], store, mode="a")
    for n in 1, 2:
        (store / f"commits/{n}/zarr.json").unlink()
    with pytest.raises(CorruptDataError, match="missing"):
        writer.flush()
    assert not (store / "commits/1/zarr.json").exists()
    assert "1 row(s) wait" in repr(writer)
    writer.abort()


class Full(WrapperStore):
    """Refuses to store the keys that start with `refused`."""

    refused = ()

    async def set(self, key, value):
        if key.startswith(Full.refused):
            raise OSError(errno.ENOSPC, "No space left on device")
        await super().set(key, value)

    async def set_if_not_exists(self, key, value):
        if key.startswith(Full.refused):
            raise PermissionError("the token has expired")
        await super().set_if_not_exists(key, value)


@pytest.mark.parametrize("refused", ["parts/", "commits/"])
def test_rows_wait_for_the_next_flush_if_the_store_fails(store, monkeypatch, refused):
    with Writer(Full(LocalStore(store))) as writer:
        put(writer, [1])
        monkeypatch.setattr(Full, "refused", refused)
        with pytest.raises(OSError, match=r"1 row\(s\) wait"):
            put(writer, [2])
        assert rows(store) == [1]
        monkeypatch.undo()
        put(writer, [3])
    assert rows(store) == [1, 2, 3]


@pytest.mark.filterwarnings("ignore:.*the change is committed")
@pytest.mark.parametrize("kind", ["before", "after"])
def test_a_flush_that_is_tried_again_after_any_failed_request_commits_once(store, kind):
    faults = stores.Faults(10**9, kind)
    put(writer := Writer(stores.Failing(LocalStore(store), faults)), [0])
    for n in itertools.count(1):
        writer.write([n])
        faults.at = faults.count + n - 1
        with suppress(OSError):
            writer.flush()
        is_past_the_end, faults.at = faults.count <= faults.at, 10**9
        if "failed" in repr(writer):
            # The outcome was in doubt, so the Writer has ended.
            writer = Writer(stores.Failing(LocalStore(store), faults), mode="a")
            writer.write([n][len(awkzarr.open(store)) - n :])
        writer.flush()
        if is_past_the_end:
            break
    assert n > 10
    assert rows(store) == list(range(n + 1))


@pytest.mark.parametrize("durable", [True, False])
def test_later_flushes_are_as_durable_as_was_asked(store, durable):
    awkzarr.to_zarr([0], store)
    with Writer(store, mode="w", durable=durable) as writer:
        put(writer, [1], [2])
    assert (b"awkzarr.unsynced" in (store / "commits/2/zarr.json").read_bytes()) != durable


@pytest.mark.parametrize(("name", "options"), [("a.zip", {}), ("a.zarr", {"zarr_format": 2})])
def test_what_is_written_in_one_go_refuses_a_flush_and_keeps_its_rows(tmp_path, name, options):
    with Writer(tmp_path / name, **options) as writer:
        with pytest.raises(AwkzarrError, match="cannot be flushed"):
            put(writer, [1])
        writer.write([2])
    assert rows(tmp_path / name) == [1, 2]


def test_attrs_the_index_rule_and_fill_values_hold_across_flushes(store, tmp_path):
    with Writer(store, evolve=True, fill_value={"late": -1}) as writer:
        put(writer, ak.Array({"n": [1]}, attrs={"run": 1}))
        put(writer, ak.Array({"n": [2], "late": [5]}, attrs={"run": 2}))
    assert dict(writer.dataset.attrs) == {"run": 1}
    assert writer.dataset.to_numpy(pad=True)["late"].tolist() == [-1, 5]
    frame = pd.DataFrame({"n": [1, 2]}, index=[7, 3])
    with Writer(tmp_path / "frames") as writer:
        put(writer, frame[:1], frame[1:])
    assert writer.dataset.to_pandas().index.tolist() == [7, 3]


@pytest.mark.usefixtures("_merging_early")
def test_a_threads_rows_are_in_the_store_once_its_flush_returns(store):
    def work(first):
        for n in range(first, first + 8):
            put(writer, [n])
            assert n in rows(store)

    with Writer(store) as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(0, 32, 8)))
    assert sorted(rows(store)) == list(range(32))


@forks
def test_a_forked_child_cannot_flush(store):
    with Writer(store) as writer:
        put(writer, [1])
        writer.write([2])
        assert "forked" in str(in_a_fork(writer.flush))
    assert rows(store) == [1, 2]


@pytest.mark.usefixtures("_merging_early")
def test_parts_stay_few_and_a_flush_does_not_list_the_log(store, monkeypatch):
    put(writer := Writer(store), [0])
    listings, listed = [], commits.listed
    monkeypatch.setattr(commits, "listed", lambda store: listings.append(1) or listed(store))
    put(writer, *([n] for n in range(1, 7)))
    assert not listings
    put(writer, *([n] for n in range(7, 24)))
    awkzarr.vacuum(store)
    assert len(part_names(store)) == 3
    assert writer.close().read().to_list() == list(range(24))


@pytest.mark.usefixtures("_merging_early")
def test_a_merge_keeps_edits_indexes_and_other_writers_rows(store):
    expected = []
    with Writer(store) as writer, Writer(store, mode="a") as other:
        for n in range(20):
            put(writer if n % 2 == 0 else other, [{"n": n, "x": 0}])
            expected.append({"n": n, "x": 0})
            if n == 5:
                awkzarr.create_index(awkzarr.delete_rows(store, rows=[1]), "n")
                awkzarr.update_rows(store, {"x": 9}, rows=[3])
                del expected[1]
                expected[3]["x"] = 9
    assert actions(store).count("compact") == 1
    ds = awkzarr.open(store)
    ds.verify()
    assert ds.read().to_list() == expected == awkzarr.compact(store).read().to_list()
    assert ds.lookup([4, 12], on="n").read().x.to_list() == [9, 0]


@pytest.mark.usefixtures("_merging_early")
def test_a_merge_keeps_the_items_that_lists_have_gained(store):
    with Writer(store) as writer:
        put(writer, *([{"id": n, "obs": [{"t": 5}]}] for n in range(4)))
        awkzarr.append_grouped(store, {"id": [2], "t": [1]}, by="id", into="obs", order_by="t")
        put(writer, *([{"id": n, "obs": [{"t": 5}]}] for n in range(4, 8)))
    assert writer.dataset.read().obs.t.to_list() == [[5], [5], [1, 5], *[[5]] * 5]
    assert len(stores.part_folders(store)) == 1


@pytest.mark.usefixtures("_merging_early")
def test_large_parts_and_compacted_ones_are_not_merged(store):
    with Writer(store, part_bytes=1) as writer:
        put(writer, *([n] for n in range(9)))
    with Writer(store, mode="a") as writer:
        put(writer, *([n] for n in range(6)))
        awkzarr.compact(store)
        put(writer, *([n] for n in range(6)))
    assert actions(store).count("compact") == 1


@pytest.mark.usefixtures("_merging_early")
def test_a_merge_that_fails_does_not_fail_the_flush(store, monkeypatch):
    def fail(*args, **options):
        raise OSError("no room")

    monkeypatch.setattr(compact, "rewrite", fail)
    with Writer(store) as writer, pytest.warns(RuntimeWarning, match="could not be merged"):
        put(writer, *([n] for n in range(9)))
    assert rows(store) == list(range(9))


@pytest.mark.usefixtures("_merging_early")
@pytest.mark.parametrize("deleted", [[], [0]])
def test_a_compaction_that_a_writers_merge_overtakes_redoes_only_the_end(store, deleted):
    first = list(range(-2000, 0))
    awkzarr.to_zarr(first, store)
    awkzarr.delete_rows(store, rows=deleted)
    awkzarr.compact(twin(store), part_bytes=15_000, executor=(undisturbed := Pickling()))
    with Writer(store, mode="a") as writer:
        put(writer, *([n] for n in range(4)))
        later = iter(range(4, 9))
        executor = Pickling(after=lambda: put(writer, *([n] for n in later)))
        ds = awkzarr.compact(store, part_bytes=15_000, executor=executor)
    assert actions(store).count("compact") == 2
    assert ds.read().to_list() == [*first[len(deleted) :], *range(9)]
    assert [part[1] for part in stores.document(store)["parts"]][-1] == 9
    # The edited part is written once, and the Writer's parts are merged twice.
    assert len(executor.sent) == len(undisturbed.sent) + 2
