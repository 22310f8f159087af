import asyncio
from pathlib import Path

import fsspec
import fsspec.asyn

from awkzarr._core.storage import library_internals


def test_the_loop_runs_and_gets_no_second_thread():
    library_internals.start_event_loop()
    thread = fsspec.asyn.iothread[0]
    library_internals.start_event_loop()
    assert fsspec.asyn.sync(fsspec.asyn.get_loop(), asyncio.sleep, 0, "ran", timeout=30) == "ran"
    assert fsspec.asyn.iothread[0] is thread is not None


def test_the_copy_in_a_cache_is_found(tmp_path):
    (source := tmp_path / "x").write_bytes(b"data")
    cache = fsspec.filesystem(
        "simplecache", target_protocol="file", cache_storage=str(tmp_path / "cache")
    )
    cache.open(str(source)).close()
    copy = Path(library_internals.cached_file(cache, str(source)))
    assert (copy.parent.name, copy.read_bytes()) == ("cache", b"data")


def test_a_session_is_closed():
    async def run():
        fs = fsspec.filesystem("http", asynchronous=True, skip_instance_cache=True)
        await library_internals.close_session(fs)
        session = await fs.set_session()
        await library_internals.close_session(fs)
        return session.closed

    assert asyncio.run(run())
