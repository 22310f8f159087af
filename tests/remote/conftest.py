import urllib.request
import uuid

import pytest

from awkzarr._stores import remote
from tests.remote.servers import Server, Static, moto_app, on_s3


@pytest.fixture(autouse=True)
def _offline_and_impatient(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.delenv("AWKZARR_SOLE_WRITER", raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(remote, "PAUSES", (0,) * len(remote.PAUSES))


@pytest.fixture(scope="session")
def _s3_server():
    with Server(moto_app()).running() as server:
        yield server


@pytest.fixture
def s3(_s3_server):
    """The S3 server, with a new bucket. `s3.place(client)` gives the arguments that reach it."""
    server = _s3_server
    server.reset()
    server.bucket = f"bucket-{uuid.uuid4().hex}"
    request = urllib.request.Request(f"{server.url}/{server.bucket}", method="PUT")
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()
    server.place = lambda client, *prefix: on_s3(client, server.url, server.bucket, *prefix)
    return server


@pytest.fixture
def web(tmp_path):
    """A web server for `tmp_path`."""
    files = Static()
    files.folder = tmp_path
    with Server(files).running() as server:
        server.files = files
        yield server
