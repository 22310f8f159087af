"""A write that has returned is never dropped in silence, in a Writer or a grid's transaction."""

import asyncio
import copy
import errno
import gc
import multiprocessing
import pickle
import subprocess
import sys
import textwrap
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import awkward as ak
import numpy as np
import pytest
from zarr.storage import LocalStore, WrapperStore

import awkzarr
from awkzarr import AwkzarrError, Writer, open_cells

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

COPIES = {
    "pickle": lambda one: pickle.loads(pickle.dumps(one)),
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
}
each_copy = pytest.mark.parametrize("copied", COPIES.values(), ids=COPIES)


class Boom(Exception):
    pass


@pytest.fixture
def z(store):
    return open_cells(store, "w-", shape=4, dtype="i8")


def stored(store):
    return [None if cell is None else cell.item() for cell in open_cells(store)[:]]


@contextmanager
def no_warning():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
        gc.collect()
    assert [str(one.message) for one in caught if one.category is RuntimeWarning] == []


def in_child(function):
    """What a function returns or raises in a forked process."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def run():
        try:
            theirs.send(function())
        except Exception as error:
            theirs.send(error)

    child = context.Process(target=run, daemon=True)
    child.start()
    assert ours.poll(60), "the child hangs"
    found = ours.recv()
    child.join()
    return found


def in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def run_program(folder, text):
    """The error output of a program, under Python's default filters."""
    (folder / "program.py").write_text("import os, sys, awkzarr\n" + textwrap.dedent(text))
    path = f"import sys, runpy; sys.path[:0] = {sys.path!r}; runpy.run_path('program.py')"
    done = subprocess.run(
        [sys.executable, "-c", path], cwd=folder, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


# Other processes.


@pytest.mark.parametrize("use", [lambda w: w.write([2]), Writer.close], ids=["write", "close"])
def test_a_forked_writer_refuses(store, use):
    with Writer(store) as writer:
        writer.write([1])
        error = in_child(lambda: use(writer) and None)
    assert isinstance(error, AwkzarrError)
    assert "write_part" in str(error)
    assert ak.from_zarr(store).to_list() == [1]


def test_a_forked_writer_cannot_remove_the_parts_of_its_parent(store):
    with Writer(store, part_bytes=1) as writer:
        writer.write([1])
        assert in_child(writer.abort) is None
    assert ak.from_zarr(store).to_list() == [1]


@each_copy
def test_a_writer_cannot_be_copied(store, copied):
    with Writer(store) as writer, pytest.raises(TypeError, match="write_part"):
        copied(writer)


CHANGES = {
    "cell": lambda z: z.__setitem__(1, [2]),
    "attr": lambda z: z.attrs.update(unit="nm"),
    "transaction": lambda z: z.transaction().__enter__(),
}
each_change = pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)


@each_change
def test_a_grid_that_is_forked_in_a_transaction_refuses(z, store, change):
    with z.transaction():
        z[0] = [1]
        error = in_child(lambda: change(z))
        assert in_child(lambda: z[0].item()) == 1
    assert isinstance(error, AwkzarrError)
    assert "forked" in str(error)
    assert (stored(store), dict(z.attrs)) == ([1, None, None, None], {})


@each_copy
@each_change
def test_a_grid_that_is_copied_in_a_transaction_refuses(z, store, copied, change):
    z[3] = [4]
    with z.transaction():
        # A pool of processes pickles its tasks in a thread of its own.
        other = copied(in_thread(lambda: copied(z)))
        with pytest.raises(AwkzarrError, match="during a transaction"):
            change(other)
        assert other[3] == 4
    copied(z)[0] = [1]
    assert (stored(store), dict(z.attrs)) == ([1, None, None, 4], {})


def test_a_child_does_not_wait_for_a_thread_of_its_parent(z, store):
    inside, go_on = threading.Event(), threading.Event()

    class Slow:
        def __index__(self):
            inside.set()
            go_on.wait()
            return 0

    with ThreadPoolExecutor(1) as pool:
        assigning = pool.submit(z.__setitem__, Slow(), [1])
        try:
            assert inside.wait(60)
            assert in_child(lambda: z.__setitem__(1, [2])) is None
        finally:
            go_on.set()
        assigning.result()
    assert stored(store) == [1, 2, None, None]


def test_a_forked_child_that_exits_leaves_the_write_alone(tmp_path):
    names = ["rows.zarr", "rows.zip"]
    errors = run_program(
        tmp_path,
        f"""
        import contextlib, numpy as np
        import awkzarr._core.edit.cells
        awkzarr._core.edit.cells._WAITING_BYTES = 1
        parent, z = os.getpid(), awkzarr.open_cells("grid.zarr", "w-", shape=2, dtype="i8")
        unused = awkzarr.Writer("unused.zarr")
        unused.write([0])
        with contextlib.ExitStack() as stack:
            writers = [stack.enter_context(awkzarr.Writer(n, part_bytes=1)) for n in {names}]
            stack.enter_context(z.transaction())
            for n, leaves_by in enumerate(["exception", "the end"]):
                z[n] = [n]
                for writer in writers:
                    writer.write([n])
                if not os.fork():
                    if leaves_by == "exception":
                        sys.exit()
                    break
                assert os.wait()[1] == 0
                assert not os.path.exists("rows.zarr/commits")
                assert z.dataset.version == 0
        if os.getpid() == parent:
            unused.abort()
        """,
    )
    assert "RuntimeWarning" not in errors
    assert "Traceback" not in errors
    assert stored(tmp_path / "grid.zarr") == [0, 1]
    for name in names:
        ds = awkzarr.open(tmp_path / name)
        assert (ds.read().to_list(), ds.verify().rows) == ([0, 1], 2)


# Writes that are never ended.


def test_a_writer_that_is_collected_warns_each_time_where_it_was_made(store):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(2):
            Writer(store).write([1, 2, 3])
    assert [(one.category, one.filename) for one in caught] == [(RuntimeWarning, __file__)] * 2
    assert f"{store}: 3 row(s) were never committed" in str(caught[0].message)


def test_what_is_open_at_exit_warns_under_default_filters(tmp_path):
    errors = run_program(
        tmp_path,
        """
        import atexit, multiprocessing, threading, time

        def leave_open(name):
            sys.modules[name] = writer = awkzarr.Writer(name)
            writer.write([1, 2])
            return writer

        worker = multiprocessing.get_context("fork").Process(target=leave_open, args=["worker"])
        worker.start()
        worker.join()
        atexit.register(leave_open("closed at exit").close)
        # What a daemon thread holds is never collected.
        held = [leave_open("held"), awkzarr.open_cells("grid", "w-", shape=1, dtype="i8")]
        held.append(held[1].transaction())
        held[2].__enter__()
        held[1][0] = [1]
        threading.Thread(target=lambda _: time.sleep(1000), args=[held], daemon=True).start()
        """,
    )
    lost = [line.split("RuntimeWarning: ")[1] for line in errors.splitlines() if "lost" in line]
    assert sorted(line.split(" were")[0] for line in lost) == [
        "grid: 1 assignment(s)",
        "held: 2 row(s)",
        "worker: 2 row(s)",
    ]
    assert len(awkzarr.open(tmp_path / "closed at exit")) == 2


@pytest.mark.parametrize("quiet", [GeneratorExit, SystemExit])
def test_an_exception_that_prints_nothing_does_not_hide_the_loss(z, store, tmp_path, quiet):
    def write():
        with suppress(quiet), Writer(tmp_path / "rows") as writer, z.transaction():
            writer.write([1, 2])
            z[0] = [1]
            raise quiet

    with pytest.warns(RuntimeWarning, match=f"are lost: {quiet.__name__}") as caught:
        write()
    assert [str(one.message).split(": ")[1].split(" were")[0] for one in caught] == [
        "1 assignment(s)",
        "2 row(s)",
    ]
    assert stored(store) == [None] * 4


def test_a_write_that_has_ended_or_has_no_rows_does_not_warn(z, tmp_path):
    with no_warning():
        Writer(tmp_path / "untouched")
        Writer(tmp_path / "empty").write([])
        for end in (Writer.close, Writer.abort):
            writer = Writer(tmp_path / "rows", mode="a")
            writer.write([1])
            end(writer)
        with suppress(Boom), Writer(tmp_path / "failed") as writer, z.transaction():
            writer.write([1])
            z[0] = [1]
            raise Boom
        del writer


def test_a_writer_shows_that_rows_are_waiting(store):
    with Writer(store) as writer:
        writer.write([1, 2])
        assert "2 row(s) wait for close()" in repr(writer)
    assert repr(writer).endswith(": committed>")


# Threads and tasks.


def test_each_write_that_races_with_close_is_committed_or_raises(store):
    writer, started = Writer(store), threading.Barrier(4)

    def write_until_closed(first):
        for n in range(first, 3000, 3):
            try:
                writer.write([n])
            except ValueError:
                return
            yield n
            if n == first:
                started.wait()

    with ThreadPoolExecutor(3) as pool:
        returned = [pool.submit(list, write_until_closed(first)) for first in range(3)]
        started.wait()
        rows = writer.close().read().to_list()
    assert sorted(rows) == sorted(n for one in returned for n in one.result())


@pytest.mark.parametrize("end", ["abort", "exception", "failed close"])
def test_a_block_does_not_end_well_if_another_thread_gave_its_rows_up(store, end):
    writer = Writer(store)

    def give_up():
        if end == "abort":
            writer.abort()
        elif end == "exception":
            with suppress(Boom), writer:
                raise Boom
        else:
            ak.to_zarr([0], store)
            with pytest.raises(FileExistsError):
                writer.close()

    writer.write([1])
    with pytest.raises(ValueError, match="aborted, or its commit failed"), writer:
        in_thread(give_up)


@contextmanager
def older_thread(function):
    """Gives a call that has a thread, which is running already, call the function."""
    go = threading.Event()
    thread = threading.Thread(target=lambda: go.wait() and function(), daemon=True)
    thread.start()
    yield lambda: (go.set(), thread.join())


def test_a_thread_outside_a_transaction_commits_by_itself(z, store):
    seen = []

    def outside():
        z[1], z.attrs["by"] = [2], "outside"
        seen.extend([z[0], z[1].item(), stored(store)])

    with older_thread(outside) as run, suppress(Boom), z.transaction():
        z[0] = [1]
        run()
        assert z[1] == 2
        raise Boom
    assert seen == [None, 2, [None, 2, None, None]]
    assert (stored(store), dict(z.attrs)) == ([None, 2, None, None], {"by": "outside"})


def test_a_failed_transaction_says_that_such_commits_stay(z):
    def fail():
        with older_thread(lambda: z.__setitem__(1, [2])) as run, z.transaction():
            run()
            raise Boom

    with pytest.raises(Boom) as caught:
        fail()
    assert "commits of their own" in caught.value.__notes__[0]


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("worker", ["new thread", "older pool"])
def test_the_threads_of_a_transaction_share_its_outcome(z, store, worker, fails):
    outcome = pytest.warns(RuntimeWarning, match="rolled back") if fails else no_warning()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with outcome, suppress(Boom), z.transaction():
            if worker == "older pool":
                pool.submit(z.__setitem__, 1, [2]).result()
            else:
                with older_thread(lambda: z.__setitem__(1, [2])) as run:
                    run()
            assert (z[1].item(), stored(store)[1]) == (2, None)
            if fails:
                raise Boom
    assert (stored(store)[1], z.dataset.version) == ((None, 0) if fails else (2, 1))


def test_dask_stores_with_threads_in_a_transaction(z, store):
    da = pytest.importorskip("dask.array")
    cells = np.empty(4, object)
    for version in (1, 2):
        cells[:] = [np.array([n * version]) for n in range(4)]
        with z.transaction():
            da.store(da.from_array(cells, chunks=1), z, lock=False, scheduler="threads")
        assert (stored(store), z.dataset.version) == ([n * version for n in range(4)], version)


def test_only_the_tasks_that_a_transaction_creates_take_part(z, store):
    async def assign(at, when):
        await when.wait()
        z[at] = [at]

    async def main():
        now = asyncio.Event()
        outside = asyncio.create_task(assign(0, now))
        with suppress(Boom), z.transaction():
            now.set()
            await asyncio.gather(outside, assign(1, now), asyncio.to_thread(z.__setitem__, 2, [2]))
            assert [cell.item() for cell in z[:3]] == [0, 1, 2]
            raise Boom

    with no_warning():
        asyncio.run(main())
    assert stored(store) == [0, None, None, None]


# Attrs.


@pytest.mark.parametrize("with_cells", [False, True])
def test_attrs_are_part_of_a_transaction(z, store, with_cells):
    z.attrs.update(kept=1, gone=2, back=3)
    before, version = dict(z.attrs), z.dataset.version
    after = {"kept": 1, "back": 4, "sizes": [1]}

    def change():
        del z.attrs["gone"], z.attrs["back"]
        z.attrs.update(back=4, sizes=(sizes := [1]), brief=0)
        del z.attrs["brief"]
        sizes.append(2)
        z.attrs["sizes"].append(3)
        with pytest.raises(TypeError, match="cannot store"):
            z.attrs["bad"] = object()
        if with_cells:
            z[0] = [1]
        assert (dict(z.attrs), dict(open_cells(store).attrs)) == (after, before)

    with suppress(Boom), z.transaction():
        change()
        raise Boom
    assert (dict(z.attrs), z.dataset.version) == (before, version)
    with z.transaction():
        change()
        awkzarr.update_attrs(store, {"theirs": 5})
    assert (dict(z.attrs), z.dataset.version) == (after | {"theirs": 5}, version + 2)
    assert stored(store)[0] == (1 if with_cells else None)


def test_the_attrs_of_a_transaction_do_not_land_on_another_grid(z, store):
    def change():
        with z.transaction():
            z.attrs["unit"] = "nm"
            open_cells(store, "w", shape=2, dtype="i8")

    with pytest.raises(awkzarr.ConflictError):
        change()
    assert dict(z.attrs) == {}


# A failure that the caller swallows.


class Flaky(WrapperStore):
    """Fails one write, once `countdown` others have gone by."""

    countdown = -1

    async def set(self, key, value):
        self.countdown -= 1
        if self.countdown == -1:
            raise OSError(errno.EIO, "injected")
        await self._store.set(key, value)


@pytest.mark.parametrize("at", range(0, 12, 2))
def test_a_writer_commits_just_the_writes_that_returned(store, at):
    flaky, returned = Flaky(LocalStore(store)), []
    batches = [np.arange(size) + 1000 * n for n, size in enumerate([2, 900, 3, 900, 900, 4])]
    with Writer(flaky, part_bytes=8000) as writer:
        flaky.countdown = at
        for batch in batches:
            with suppress(OSError):
                writer.write(batch)
                returned += batch.tolist()
    assert len(returned) < sum(map(len, batches))
    assert writer.dataset.read().to_list() == returned
    assert len(list((store / "parts").glob("*/zarr.json"))) == writer.dataset.verify().parts


def test_a_transaction_commits_just_the_assignments_that_returned(z, store, monkeypatch):
    monkeypatch.setattr("awkzarr._core.edit.cells._WAITING_BYTES", 400)
    z = open_cells(flaky := Flaky(LocalStore(store)), "r+")
    with z.transaction():
        z[0], flaky.countdown = [1], 0
        with pytest.raises(OSError, match="injected"):
            z[:2] = [[8], [9]]
        z[2] = [3]
    assert stored(store) == [1, None, 3, None]
