"""The real libraries' errors. `standins.py` quotes those of gcsfs and XRootD."""

import asyncio

import icechunk
import pytest
from obstore.exceptions import BaseError

from awkzarr._core.storage import library_internals
from tests.support.servers import Server, Static, on_s3


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with Server(Static()).running() as server:
        server.objects = on_s3("obstore", server.url, "bucket")["store"].store
        yield server


@pytest.mark.parametrize(
    ("answers", "facts"),
    [
        ([403], (False, False, False)),
        ([412], (False, False, False)),
        ([500, 403], (True, False, False)),
        ([501, 501], (True, True, False)),
        ([409], (False, False, True)),
    ],
)
def test_obstore_tells_why_a_create_failed(server, answers, facts):
    answers = iter(answers)
    server.fault = lambda request: next(answers)
    with pytest.raises(BaseError) as caught:
        server.objects.put("x", b"", mode="create")
    tests = (
        library_internals.obstore_retried,
        library_internals.obstore_not_implemented,
        library_internals.obstore_write_in_progress,
    )
    assert tuple(test(caught.value) for test in tests) == facts


@pytest.mark.parametrize("status", [200, 400])
def test_obstore_tells_of_an_ignored_range(server, status):
    headers = {"Content-Length": "59", "ETag": '"0"'}
    server.fault = lambda request: (status, headers)
    with pytest.raises(BaseError) as caught:
        server.objects.get_range("x", start=1, end=2)
    assert library_internals.obstore_range_ignored(caught.value) == (status == 200)


@pytest.mark.parametrize("key", ["a/zarr.json", "a/c/0", "other"])
def test_icechunk_tells_of_a_key_that_it_does_not_hold(key):
    store = icechunk.Repository.create(icechunk.in_memory_storage()).writable_session("main").store
    try:
        absent = asyncio.run(store.getsize(key)) == 0
    except Exception as error:
        absent = library_internals.icechunk_absent(error)
    assert absent
    assert not library_internals.icechunk_absent(OSError("connection lost"))
