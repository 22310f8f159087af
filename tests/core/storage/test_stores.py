"""What every kind of store must do, and how a URL finds one."""

import pickle
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import awkward as ak
import icechunk
import obstore.store
import pytest
import zarr.storage

import awkzarr
from awkzarr._core.storage import location
from awkzarr._core.storage.location import locate
from awkzarr._core.storage.store import Span, Store, prefix_of
from tests.support.exact import assert_exact, assert_same_buffers
from tests.support.servers import S3_CLIENTS, Forwarding, events, s3_options

ELSEWHERE = {
    "memory URL": lambda _: f"memory://{uuid.uuid4().hex}[1]",
    "file URL": lambda folder: f"file://{folder}/x",
    "cached file URL": lambda folder: f"simplecache::file://{folder}/x",
    "MemoryStore": lambda _: zarr.storage.MemoryStore(),
    "obstore in memory": lambda _: zarr.storage.ObjectStore(obstore.store.MemoryStore()),
    "obstore on disk": lambda folder: zarr.storage.ObjectStore(obstore.store.LocalStore(folder)),
    "wrapped LocalStore": lambda folder: Forwarding(zarr.storage.LocalStore(folder)),
    "wrapped file URL": lambda folder: Forwarding(
        zarr.storage.FsspecStore.from_url(f"file://{folder}/x[1]")
    ),
}
IN_MEMORY = ["memory URL", "MemoryStore", "obstore in memory"]


@pytest.fixture(params=S3_CLIENTS + list(ELSEWHERE))
def kind(request):
    return request.param


@pytest.fixture
def place(kind, request, tmp_path):
    if kind in S3_CLIENTS:
        return request.getfixturevalue("s3").place(kind)
    return {"store": ELSEWHERE[kind](tmp_path)}


def test_objects_are_read_whole_in_part_or_up_to_a_limit(place):
    store = locate(**place).store.child("group")
    store.put("a/b", b"0123456789")
    store.put("empty", b"")
    assert store.get_many(["a/b", "empty", "a/c", "a"]) == [b"0123456789", b"", None, None]
    assert store.size_many(["a/b", "empty", "a/c"]) == [10, 0, None]
    assert [store.get("a/b", limit) for limit in (3, 10)] == [b"0123", b"0123456789"]
    assert bytes(store.read(Span("a/b", 2, 5, 10))) == b"234"
    assert store.read(Span("a/c", 2, 5, 10)) is None
    for start, stop in [(0, 20), (8, 20), (15, 20)]:
        assert len(store.read(Span("a/b", start, stop, 20))) < stop - start


def test_deleting_spares_siblings_and_listings_are_fresh(place):
    store, other = locate(**place).store, locate(**place).store
    assert (store.names(), store.names("p"), store.sizes("p")) == ([], [], {})
    for key in ["p/a/x", "p/a/c/0", "p/ab/x", "p/a.json", "p/a.json2", "p/[a]/x"]:
        other.put(key, key.encode())
    assert sorted(store.names("p")) == ["[a]", "a", "a.json", "a.json2", "ab"]
    other.delete("p/[a]")
    assert store.sizes("p/a") == {"p/a/x": 5, "p/a/c/0": 7}
    for key in ["p/a", "p/a.json", "p/absent"]:
        other.delete(key)
    assert store.sizes("") == {"p/ab/x": 6, "p/a.json2": 9}
    assert sorted(store.names("p")) == ["a.json2", "ab"]


def test_racing_creates_agree_on_one_winner(place):
    store, together = locate(**place).store, threading.Barrier(4)

    def race(writer):
        seen = []
        for number in range(5):
            together.wait(30)
            store.create(f"commits/{number}/x", bytes([writer]), durable=False)
            seen.append(store.get(f"commits/{number}/x"))
        return seen

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(race, range(4))
    store.create("commits/0/x", b"late", durable=False)
    assert others == [first] * 3
    assert store.get("commits/0/x") == first[0] is not None


def test_round_trip_and_partial_reads(place):
    array = events()
    ak.to_zarr(array, **place, chunk_bytes=4096)
    dataset = awkzarr.open(**place)
    assert_same_buffers(dataset.read(), array)
    assert dataset[[19_000, 3, 3]].to_list() == array[[19_000, 3, 3]].to_list()
    assert dataset["muons", "pt"][500:520].to_list() == array.muons.pt[500:520].to_list()


def test_a_dataset_is_changed_in_every_way(place):
    ak.to_zarr([{"x": [0]}], **place)
    ak.to_zarr([{"x": [1, 2]}], **place, mode="w")
    ak.to_zarr([{"x": [3]}], **place, mode="a")
    awkzarr.add_fields(fields={"y": [4, 5]}, **place)
    awkzarr.compact(**place)
    assert awkzarr.vacuum(**place, older_than=0).objects > 0
    assert ak.from_zarr(**place).to_list() == [{"x": [1, 2], "y": 4}, {"x": [3], "y": 5}]
    assert len(set(locate(**place).store.names("parts")) - {"zarr.json"}) == 1


def test_a_store_is_shared_only_if_its_copy_writes_to_the_same_objects(kind, place):
    store = locate(**place).store.child("group")
    assert store.shared == (kind not in IN_MEMORY)
    if store.shared:
        pickle.loads(pickle.dumps(store)).put("x", b"1")
        assert store.get("x") == b"1"


def test_icechunk_and_unknown_stores_are_not_shared():
    class Unknown(zarr.storage.MemoryStore):
        pass

    session = icechunk.Repository.create(icechunk.in_memory_storage()).writable_session("main")
    memory = zarr.storage.FsspecStore.from_url("memory://x")
    for store in [session.store, Forwarding(session.store), Unknown(), Forwarding(memory)]:
        assert not locate(store).store.shared
    assert not locate("simplecache::memory://x").store.shared


@pytest.mark.parametrize("client", ["wrapped FsspecStore", "wrapped obstore"])
def test_a_wrapper_sees_the_requests(s3, client):
    place = s3.place(client)
    ak.to_zarr([[1], [2, 3]], **place)
    before, s3.log = place["store"].gets, []
    ak.from_zarr(**place)
    assert place["store"].gets - before == len(s3.log) > 0


def test_a_read_only_store_is_not_written(s3):
    store = s3.place("FsspecStore")["store"].with_read_only(True)
    with pytest.raises(PermissionError, match="reading only"):
        ak.to_zarr([1], store)
    with pytest.raises(PermissionError, match="reading only"):
        locate(store).store.put("x", b"")


@pytest.mark.parametrize("cache", ["simplecache", "filecache"])
def test_a_cache_keeps_chunks_and_still_shows_new_commits(s3, tmp_path, cache):
    array, place = events(2000), s3.place("fsspec")
    options = {"s3": s3_options(s3.url), cache: {"cache_storage": str(tmp_path)}}
    cached = {"store": f"{cache}::{place['store']}", "storage_options": options}
    ak.to_zarr(array, **cached)
    assert_same_buffers(ak.from_zarr(**cached), array)
    s3.reset()
    assert_same_buffers(ak.from_zarr(**cached), array)
    assert all(request.path.endswith("zarr.json") for request in s3.log)
    ak.to_zarr([1, 2], **place, mode="w")
    assert ak.from_zarr(**cached).to_list() == [1, 2]


def test_a_cut_file_in_a_cache_is_fetched_again(web, tmp_path):
    array, folder = events(2000), tmp_path / "cache"
    ak.to_zarr(array, tmp_path / "x")
    options = {"simplecache": {"cache_storage": str(folder)}}
    dataset = awkzarr.open(f"simplecache::{web.url}/x", storage_options=options)
    dataset.read()
    assert list(folder.iterdir())
    for file in folder.iterdir():
        file.write_bytes(file.read_bytes()[:10])
    assert_same_buffers(dataset.read(), array)


def test_a_zip_store_is_written_and_never_emptied_by_reopening(tmp_path):
    array, path = ak.Array([[1.5], [], [2.5, 3.5]]), tmp_path / "x.zip"
    with zarr.storage.ZipStore(path, mode="w") as store:
        dataset = ak.to_zarr(array, store)
        with pytest.raises(TypeError, match="open for writing"):
            pickle.dumps(dataset)
        with pytest.raises(awkzarr.AwkzarrError, match="written once"):
            ak.to_zarr(array, store, mode="a")
    with pytest.raises(OSError, match="closed"):
        dataset.read()
    assert_exact(ak.from_zarr(path), array)
    store = zarr.storage.ZipStore(path, mode="r")
    assert not locate(store).store.shared
    assert_exact(pickle.loads(pickle.dumps(awkzarr.open(store))).read(), array)


@pytest.mark.parametrize("url", ["zip::{}", "zip::file://{}", "zip://::{}", "zip://{}"])
def test_zip_urls_reach_a_local_file(tmp_path, url):
    ak.to_zarr([[1], [2]], url.format(tmp_path / "x.bin"), path="a/b")
    assert (tmp_path / "x.bin").read_bytes()[:2] == b"PK"
    assert ak.from_zarr(f"zip://a::{tmp_path}/x.bin", path="b").to_list() == [[1], [2]]


def test_names_hold_no_credentials(s3):
    url = "http://user:hunter2@127.0.0.1:1/a/b.zarr?token=x@hunter2"
    stores = [
        url,
        f"zip::{url}",
        f"simplecache::{url}",
        zarr.storage.FsspecStore.from_url(url),
        zarr.storage.ObjectStore(obstore.store.HTTPStore(url)),
    ]
    for store in stores:
        assert locate(store, "c").store.name.endswith("http://127.0.0.1:1/a/b.zarr/c")
    for client in S3_CLIENTS:
        assert locate(**s3.place(client)).store.name == f"s3://{s3.bucket}/data.zarr"


@pytest.mark.parametrize(
    ("url", "module"), [("s3://b/x", "s3fs"), ("zip::http://127.0.0.1:1/x", "aiohttp")]
)
def test_a_missing_extra_says_what_to_install(monkeypatch, url, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=f"pip install {module}"):
        awkzarr.open(url)


def test_a_store_says_whether_it_can_list(tmp_path):
    class Blind(zarr.storage.MemoryStore):
        supports_listing = False

    web = "http://127.0.0.1:1/x"
    for store in [Blind(), Forwarding(Blind()), f"simplecache::{web}"]:
        assert not locate(store, "a").store.listable
    for store in [zarr.storage.MemoryStore(), "memory://x", tmp_path, f"{web}.zip"]:
        assert locate(store, "a").store.listable


class InDict(Store):
    """A store with nothing but the abstract methods."""

    def __init__(self, objects, prefix=""):
        self.name, self.objects, self.prefix = "dict", objects, prefix

    def child(self, path):
        return InDict(self.objects, self.prefix + prefix_of(path))

    def get(self, key, limit=None):
        return self.objects.get(self.prefix + key)

    def read(self, span):
        return (data := self.get(span.key)) and data[span.start : span.stop]

    def size(self, key):
        return (data := self.get(key)) and len(data)

    def sizes(self, folder):
        start, objects = self.prefix + prefix_of(folder), self.objects.copy().items()
        return {k.removeprefix(self.prefix): len(v) for k, v in objects if k.startswith(start)}

    def names(self, folder=""):
        return list({key.partition("/")[0] for key in self.child(folder).sizes("")})

    def put(self, key, data):
        self.objects[self.prefix + key] = bytes(data)

    def create(self, key, data, *, durable):
        self.objects.setdefault(self.prefix + key, bytes(data))

    def delete(self, key):
        for one in [key, *self.sizes(key)]:
            self.objects.pop(self.prefix + one, None)


@pytest.mark.parametrize("reads_directly", [False, True])
def test_a_new_kind_of_store_needs_only_the_abstract_methods(monkeypatch, reads_directly):
    array, objects = events(2000), {}
    monkeypatch.setattr(InDict, "reads_directly", reads_directly)
    monkeypatch.setattr(location, "_from_path", lambda name: InDict(objects))
    ak.to_zarr(array[:500], "dict", path="a", chunk_bytes=512)
    ak.to_zarr(array[500:], "dict", path="a", mode="a")
    awkzarr.compact("dict", path="a")
    assert awkzarr.vacuum("dict", path="a", older_than=0).objects > 0
    dataset = awkzarr.open("dict", path="a")
    assert "a/zarr.json" in objects
    assert dataset.read().to_list() == array.to_list()
    assert dataset[[1900, 3]].to_list() == array[[1900, 3]].to_list()
