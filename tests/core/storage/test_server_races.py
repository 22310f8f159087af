"""A server is raced before a first commit, to see that its conditional create is one step."""

import asyncio
import itertools
import multiprocessing
import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta

import awkward as ak
import dask
import fsspec
import obstore.store
import pytest
import zarr.storage
from fsspec.implementations.dirfs import DirFileSystem

import awkzarr
import awkzarr.dask
from awkzarr._core.format import documents
from awkzarr._core.storage import conditional_writes
from awkzarr._core.storage.location import locate
from tests.support import programs
from tests.support.forks import forks, in_a_fork
from tests.support.programs import KEY, REGION, SECRET, new_bucket
from tests.support.servers import (
    S3_CLIENTS,
    Forwarding,
    Server,
    events,
    forwarding_to,
    new_container,
    on_azure,
    on_s3,
    s3_options,
)

TRIES = int(os.environ.get("AWKZARR_SERVER_TRIES", "1"))
NOT_ATOMIC = r"two racing writes both create.*Upgrade the server.*AWKZARR_SOLE_WRITER=1"
heavy = pytest.mark.heavy
both = pytest.mark.parametrize("library", ["fsspec", "obstore"])


@pytest.fixture(autouse=True)
def verdicts(monkeypatch):
    """What this process knows of servers. Each test starts as a new process would."""
    monkeypatch.setattr(conditional_writes, "_verdicts", known := {})
    return known


@pytest.fixture
def short_race(monkeypatch):
    """For a sound server, where a test is not about the number of rounds."""
    monkeypatch.setattr(conditional_writes, "ROUNDS", 2)
    monkeypatch.setattr(conditional_writes, "_MAX_ROUNDS", 20)


@pytest.fixture
def in_front():
    """Puts a `Server` in front of a real one, which gets a new bucket."""

    def start(url):
        server = stack.enter_context(Server(forwarding_to(url)).running())
        bucket = server.bucket = new_bucket(url)
        server.place = lambda library, *prefix: on_s3(library, server.url, bucket, *prefix)
        server.stored = lambda: keys_in(url, bucket)
        return server

    with ExitStack() as stack:
        yield start


def keys_in(url, bucket):
    return list(locate(**on_s3("obstore", url, bucket, None)).store.sizes(""))


def is_racing(request):
    return request.condition and request.path.endswith(".tmp")


def races_in(server):
    return len({request.path for request in server.log if is_racing(request)})


@heavy
@pytest.mark.parametrize("library", S3_CLIENTS)
def test_seaweedfs_4_09_is_refused_and_nothing_is_left(old_seaweedfs, verdicts, library):
    bucket = new_bucket(old_seaweedfs)
    for _ in range(TRIES):
        verdicts.clear()
        with pytest.raises(awkzarr.AwkzarrError, match=NOT_ATOMIC):
            ak.to_zarr([1], **on_s3(library, old_seaweedfs, bucket), mode="a")
    assert keys_in(old_seaweedfs, bucket) == []


@heavy
@both
def test_seaweedfs_4_18_is_accepted(seaweedfs, verdicts, library):
    bucket = new_bucket(seaweedfs)
    for row in range(TRIES):
        verdicts.clear()
        place = on_s3(library, seaweedfs, bucket)
        if library == "fsspec":
            # A connection that has passed is not asked again.
            place["storage_options"]["default_block_size"] = (5 << 20) + row
        dataset = ak.to_zarr([row], **place, mode="a")
        assert list(verdicts.values()) == [conditional_writes.Verdict.ATOMIC]
    assert dataset.read().to_list() == list(range(TRIES))
    assert not [key for key in keys_in(seaweedfs, bucket) if key.endswith(".tmp")]


class OneAtATime(Forwarding):
    """It hides the server's fault from its own process, and not from others."""

    def __init__(self, store):
        super().__init__(store)
        self.turn = asyncio.Lock()

    async def set_if_not_exists(self, key, value):
        async with self.turn:
            await self._store.set_if_not_exists(key, value)


class Subclass(zarr.storage.ObjectStore):
    pass


@heavy
@pytest.mark.parametrize("way", ["one connection", "wrapper", "subclass", "dir", "cache"])
def test_no_way_to_the_server_hides_its_fault(old_seaweedfs, tmp_path, way):
    bucket, options = new_bucket(old_seaweedfs), s3_options(old_seaweedfs)
    url, objects = f"s3://{bucket}/x", on_s3("obstore", old_seaweedfs, bucket)["store"]
    if way == "one connection":
        options["config_kwargs"]["max_pool_connections"] = 1
        place = url, options
    elif way == "cache":
        cache = {"cache_storage": str(tmp_path)}
        place = f"simplecache::{url}", {"s3": options, "simplecache": cache}
    elif way == "dir":
        fs = fsspec.filesystem("s3", **options, asynchronous=True)
        inside = DirFileSystem(bucket, fs, asynchronous=True)
        place = zarr.storage.FsspecStore(inside, path="x"), None
    else:
        place = OneAtATime(objects) if way == "wrapper" else Subclass(objects.store), None
    with pytest.raises(awkzarr.AwkzarrError, match=NOT_ATOMIC):
        ak.to_zarr([1], place[0], storage_options=place[1])


def with_writer(place):
    with awkzarr.Writer(**place, mode="a", part_bytes=1) as writer:
        writer.write(events(10))


CHANGES = {
    "append": lambda place: ak.to_zarr(events(10), **place, mode="a"),
    "overwrite": lambda place: ak.to_zarr(events(10), **place, mode="w"),
    "Writer": with_writer,
    "Dask": lambda place: awkzarr.dask.to_zarr([dask.delayed(events)(10)], **place, mode="a"),
    "add_fields": lambda place: awkzarr.add_fields(fields={"y": range(20)}, **place),
    "update": lambda place: awkzarr.update_rows(data={"met": 1.0}, rows=[0], **place),
    "compact": lambda place: awkzarr.compact(**place),
    "tag": lambda place: awkzarr.tag(name="a", **place),
}


@heavy
def test_each_change_is_refused_before_it_uploads(old_seaweedfs, in_front, monkeypatch):
    server = in_front(old_seaweedfs)
    place = server.place("obstore")
    with monkeypatch.context() as alone:
        alone.setenv("AWKZARR_SOLE_WRITER", "1")
        for _ in range(2):
            ak.to_zarr(events(10), **place, mode="a")
    assert races_in(server) == 0
    before = sorted(server.stored())
    for name, change in CHANGES.items():
        server.reset()
        with pytest.raises(awkzarr.AwkzarrError, match=NOT_ATOMIC):
            change(place)
        uploads = [one for one in server.log if one.method == "PUT" and not is_racing(one)]
        assert uploads == [], name
        assert (races_in(server) > 0) == (name == "append")
    assert sorted(server.stored()) == before
    assert awkzarr.write_part(events(10), **place).rows == 10


@heavy
@forks
def test_a_process_races_a_server_once(minio, in_front):
    server, together = in_front(minio), threading.Barrier(3)

    def write(library):
        together.wait(60)
        ak.to_zarr([1], **server.place(library, library.replace(" ", "-")))

    def child():
        return len(ak.to_zarr([1], **server.place("fsspec", "child")))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, ["fsspec", "obstore", "wrapped FsspecStore"]))
    copy = pickle.loads(pickle.dumps(server.place("obstore", "copy")))
    ak.to_zarr([1], **copy)
    assert in_a_fork(child) == 1
    # More only if a request failed.
    assert 10 * conditional_writes.KEYS <= races_in(server) < 20 * conditional_writes.KEYS
    assert not [key for key in server.stored() if key.endswith(".tmp")]


@heavy
def test_a_user_can_vouch_for_a_server_for_other_processes_too(minio, in_front, monkeypatch):
    server = in_front(minio)
    with monkeypatch.context() as here:
        here.setenv("AWKZARR_ATOMIC_SERVER", "1")
        graph = awkzarr.dask.to_zarr(dask.delayed([1]), **server.place("obstore"), compute=False)
        sent = pickle.dumps(graph)
    assert len(pickle.loads(sent).compute(scheduler="sync")) == 1
    assert races_in(server) == 0


@heavy
@both
@pytest.mark.parametrize("fault", [503, 409, "lose the answer"])
def test_failures_and_retries_change_no_verdict(
    minio, old_seaweedfs, in_front, request, library, fault
):
    sound, faulty = in_front(minio), in_front(old_seaweedfs)

    def write(server):
        count, place = itertools.count(), server.place(library)
        server.fault = lambda one: fault if is_racing(one) and next(count) % 3 == 0 else None
        if library == "fsspec":
            place["storage_options"]["config_kwargs"]["retries"] = {"total_max_attempts": 2}
        return ak.to_zarr([1], **place)

    with pytest.raises(awkzarr.AwkzarrError, match=NOT_ATOMIC):
        write(faulty)
    request.getfixturevalue("short_race")
    assert write(sound).read().to_list() == [1]


@heavy
@both
def test_a_server_that_lets_no_two_requests_meet_is_not_passed(
    old_seaweedfs, in_front, verdicts, short_race, monkeypatch, library
):
    monkeypatch.setattr(conditional_writes, "_MAX_ROUNDS", 2)
    server, first = in_front(old_seaweedfs), {}

    def throttle(request):
        ticket = object()
        is_later = is_racing(request) and first.setdefault(request.path, ticket) is not ticket
        return 503 if is_later else None

    server.fault = throttle
    with pytest.raises(awkzarr.AwkzarrError, match=r"throttled.*AWKZARR_ATOMIC_SERVER=1"):
        ak.to_zarr([1], **server.place(library))
    assert (server.stored(), verdicts) == ([], {})


@heavy
@both
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("ignore the condition", "server ignores"),
        (501, "server does not implement"),
        (403, "rights to write"),
        (500, r"\.tmp: "),
    ],
)
def test_a_race_that_cannot_be_run_gives_the_reason(
    minio, in_front, verdicts, library, fault, message
):
    server = in_front(minio)
    server.fault = lambda request: fault if request.condition else None
    with pytest.raises((awkzarr.AwkzarrError, OSError), match=message):
        ak.to_zarr([1], **server.place(library))
    assert (server.stored(), verdicts) == ([], {})


@heavy
@both
def test_nothing_is_left_where_deleting_is_forbidden(minio, monkeypatch, library):
    bucket = new_bucket(minio)
    programs.allow_anybody(minio, bucket, "GetObject", "PutObject", "ListBucket")
    if library == "fsspec":
        options = s3_options(minio) | {"anon": True}
        place = {"store": f"s3://{bucket}/x", "storage_options": options}
    else:
        objects = obstore.store.S3Store(
            bucket,
            endpoint=minio,
            region=REGION,
            access_key_id=KEY,
            secret_access_key=SECRET,
            skip_signature=True,
            client_options={"allow_http": True},
        )
        place = {"store": zarr.storage.ObjectStore(objects)}
    with pytest.raises(PermissionError, match=r"to delete.*AWKZARR_ATOMIC_SERVER=1"):
        ak.to_zarr([1], **place)
    assert keys_in(minio, bucket) == []
    monkeypatch.setenv("AWKZARR_ATOMIC_SERVER", "1")
    assert ak.to_zarr([1], **place).read().to_list() == [1]


@heavy
@forks
def test_what_a_killed_race_leaves_is_harmless_and_is_swept(
    minio, in_front, short_race, monkeypatch
):
    server = in_front(minio)
    place = server.place("fsspec")
    writer = multiprocessing.get_context("fork").Process(target=lambda: ak.to_zarr([0], **place))
    doomed = threading.Event()

    def kill_before_the_cleanup(request):
        if request.method == "POST" and races_in(server):
            doomed.set()
            return 503
        return None

    server.fault = kill_before_the_cleanup
    writer.start()
    assert doomed.wait(60)
    os.kill(writer.pid, signal.SIGKILL)
    writer.join()
    assert len(left := set(server.stored())) == 2 * conditional_writes.KEYS

    place = on_s3("fsspec", minio, server.bucket)
    assert ak.to_zarr([1], **place).verify().rows == 1
    # They could still be those of a running race.
    assert awkzarr.vacuum(**place, older_than=0).objects == 0
    later = documents.now() + timedelta(minutes=3)
    monkeypatch.setattr(documents, "now", lambda: later)
    assert awkzarr.vacuum(**place).objects == 0
    assert awkzarr.vacuum(**place, older_than=0).objects == len(left)
    assert not left & set(server.stored())


def endpoint_of(store, **options):
    remote = locate(store, **options).store
    return remote._change(remote.endpoint, "absent")


@heavy
@pytest.mark.parametrize("source", ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "profile"])
def test_the_endpoint_is_the_one_that_botocore_chose(minio, monkeypatch, tmp_path, source):
    # Every choice is on loopback, and only the right one has this port.
    config = tmp_path / "config"
    other = "http://127.0.0.1:1"
    chosen = minio if source == "profile" else other
    config.write_text(f"[default]\nendpoint_url = {other}\n[profile lab]\nendpoint_url = {chosen}")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "absent"))
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.setenv(name, minio) if name == source else monkeypatch.delenv(name, False)
    options = s3_options(None) | {"profile": "lab", "skip_instance_cache": True}
    options["config_kwargs"]["user_agent_extra"] = source
    assert endpoint_of("s3://bucket/x", storage_options=options) == minio


@heavy
def test_the_endpoint_is_the_one_that_obstore_found_in_the_environment(minio, monkeypatch):
    with monkeypatch.context() as then:
        for name in [name for name in os.environ if name.startswith("AWS_ENDPOINT")]:
            then.delenv(name)
        then.setenv("AWS_ENDPOINT_URL", minio)
        objects = obstore.store.S3Store(
            new_bucket(minio),
            region=REGION,
            access_key_id=KEY,
            secret_access_key=SECRET,
            client_options={"allow_http": True},
        )
    assert endpoint_of(zarr.storage.ObjectStore(objects)) == minio


@heavy
@pytest.mark.parametrize("library", ["adlfs", "obstore"])
def test_the_endpoint_of_an_azure_client_is_known(azurite, library):
    found = endpoint_of(**on_azure(library, azurite, new_container(azurite)))
    assert found.removesuffix(f"/{programs.ACCOUNT}") == azurite


@pytest.mark.parametrize(
    ("host", "is_cloud"),
    [
        ("s3.amazonaws.com", True),
        ("S3.eu-west-1.amazonaws.com:443", True),
        ("my.bucket.s3.us-gov-west-1.amazonaws.com", True),
        ("s3-fips.dualstack.us-east-2.amazonaws.com", True),
        ("s3.cn-north-1.amazonaws.com.cn", True),
        ("b--use1-az4--x-s3.s3express-use1-az4.us-east-1.amazonaws.com", True),
        ("bucket.vpce-1a2b-3c4d.s3.us-east-1.vpce.amazonaws.com", True),
        ("storage.googleapis.com", True),
        ("account.blob.core.windows.net", True),
        ("ec2-192-0-2-1.compute-1.amazonaws.com", False),
        ("s3-gateway-1.us-east-1.elb.amazonaws.com", False),
        ("s3-gateway-1.elb.us-east-1.amazonaws.com", False),
        ("s3.amazonaws.com.example.org", False),
        ("s3.amazonaws.com@example.org", False),
        ("example.org/s3.amazonaws.com", False),
        ("127.0.0.1:9000", False),
    ],
)
def test_only_a_clouds_own_hosts_are_trusted(host, is_cloud):
    assert conditional_writes.is_cloud(f"https://{host}") is is_cloud


@heavy
@both
def test_a_clouds_endpoint_is_not_raced_and_its_library_is_still_checked(
    minio, in_front, monkeypatch, library
):
    server = in_front(minio)
    monkeypatch.setattr(conditional_writes, "is_cloud", lambda url: url == server.url)
    server.fault = lambda request: "ignore the condition"
    with pytest.raises(awkzarr.AwkzarrError, match="server ignores"):
        ak.to_zarr([1], **server.place(library))
    server.reset()
    ak.to_zarr([1], **server.place(library))
    assert not [one for one in server.log if one.method in ("DELETE", "POST") or is_racing(one)]
