import os
import shutil

import pytest

from awkzarr._core.storage import remote
from tests.core.storage import scenarios
from tests.support import programs
from tests.support.servers import Server, Static, forwarding_to, on_s3


@pytest.fixture(autouse=True)
def _offline_and_impatient(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.delenv("AWKZARR_SOLE_WRITER", raising=False)
    monkeypatch.delenv("AWKZARR_ATOMIC_SERVER", raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(remote, "PAUSES", (0,) * len(remote.PAUSES))


def _serve(request, start, name, variable=None):
    """Run a program that is on PATH, or whose path is in an environment variable."""
    program = shutil.which(os.environ.get(variable, "") if variable else name)
    if program is None:
        reason = f"{variable} does not name {name}" if variable else f"{name} is not on PATH"
        required = request.config.getoption("--require-imports")
        (pytest.fail if required else pytest.skip)(f"{reason}; see docs/contributing.md")
    folder = request.getfixturevalue("tmp_path_factory").mktemp("server")
    with start(os.path.abspath(program), folder) as url:
        yield url
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def minio(request):
    """The URL of MinIO. The next three fixtures give URLs too."""
    yield from _serve(request, programs.minio, "minio")


@pytest.fixture(scope="session")
def seaweedfs(request):
    yield from _serve(request, programs.seaweedfs, "weed")


@pytest.fixture(scope="session")
def old_seaweedfs(request):
    """Version 4.09, whose conditional create is not atomic."""
    yield from _serve(request, programs.seaweedfs, "SeaweedFS 4.09's weed", "AWKZARR_OLD_WEED")


@pytest.fixture(scope="session")
def azurite(request):
    pytest.importorskip("adlfs")
    yield from _serve(request, programs.azurite, "azurite-blob")


@pytest.fixture(scope="session")
def _s3_server(minio):
    with Server(forwarding_to(minio)).running() as server:
        yield server


@pytest.fixture
def s3(minio, _s3_server, monkeypatch):
    """MinIO behind a `Server`, with a new bucket. `s3.place(client)` gives the arguments for it."""
    # Otherwise the race would be in the log of whichever test comes first.
    monkeypatch.setenv("AWKZARR_ATOMIC_SERVER", "1")
    server = _s3_server
    server.reset()
    server.bucket = programs.new_bucket(minio)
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


@pytest.fixture(scope="module")
def processes():
    """A pool of processes for racing writes."""
    with scenarios.writers() as pool:
        yield pool
