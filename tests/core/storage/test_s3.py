import multiprocessing

import awkward as ak
import pytest

import awkzarr
from awkzarr._core.storage.location import locate
from awkzarr._core.storage.store import Span
from tests.benchmarks.workloads import wide
from tests.core.log import editors, upserters
from tests.support.exact import assert_same_buffers
from tests.support.servers import events, s3_options

both = pytest.mark.parametrize("client", ["fsspec", "obstore"])


@both
def test_each_question_is_one_request(s3, client):
    store = locate(**s3.place(client)).store
    with store.putting() as put:
        for i in range(5):
            put(f"p/{i}", b"12345")
    s3.reset()
    store.get("p/0", 100), store.get("absent"), store.size("p/0"), store.size("absent")
    store.read(Span("p/0", 1, 2, 5)), store.read(Span("p/0", 0, 5, 5))
    store.names("p"), store.sizes("p"), store.create("p/0", b"", durable=True), store.put("q", b"")
    assert len(s3.log) == 10
    store.delete("p")
    assert len(s3.log) == 12


@both
def test_a_bucket_that_cannot_be_listed_is_read(s3, client):
    array, place = events(100), s3.place(client)
    ak.to_zarr(array, **place)
    s3.fault = lambda request: 403 if "commits/1" in request.path or request.query else None
    assert_same_buffers(ak.from_zarr(**place), array)
    with pytest.raises(PermissionError, match="commits/1"):
        ak.to_zarr(array, **place, mode="a")


@both
@pytest.mark.parametrize(
    ("fault", "kind"), [(403, PermissionError), (500, OSError), ("cut", OSError)]
)
def test_a_failed_response_is_an_io_error(s3, client, fault, kind):
    dataset = ak.to_zarr(events(100), **s3.place(client), bundle=False)
    s3.fault = lambda request: fault if "muons.pt" in request.path else None
    with pytest.raises(OSError, match=r"muons\.pt") as caught:
        dataset.read()
    assert type(caught.value) is kind


@both
def test_a_response_that_is_cut_once_is_fetched_again(s3, client):
    array, faults = events(100), ["cut"]
    dataset = ak.to_zarr(array, **s3.place(client), bundle=False)
    s3.fault = lambda request: faults.pop() if faults and "muons.pt" in request.path else None
    assert_same_buffers(dataset.read(), array)
    assert not faults


@both
@pytest.mark.parametrize("left", [None, 0, 1000])
@pytest.mark.parametrize(("bundle", "array"), [(False, "muons.pt"), (None, "bundle.float64")])
def test_a_lost_or_short_object_is_damage(s3, client, left, bundle, array):
    place = s3.place(client)
    ak.to_zarr(events(), **place, chunk_bytes=4096, bundle=bundle)
    store = locate(**place).store
    (key,) = (key for key in store.sizes("parts") if f"{array}-data/c" in key)
    store.delete(key) if left is None else store.put(key, store.get(key)[:left])
    for rows in (None, [7]):
        with pytest.raises(awkzarr.CorruptDataError, match=array):
            ak.from_zarr(**place, rows=rows)


@both
def test_a_refused_upload_leaves_nothing(s3, client):
    place = s3.place(client)
    s3.fault = lambda request: 403 if "muons.pt-data/c" in request.path else None
    with pytest.raises(PermissionError):
        ak.to_zarr(events(100), **place, bundle=False)
    assert sorted(locate(**place).store.sizes("")) == ["commits/zarr.json", "parts/zarr.json"]


@both
def test_a_create_that_meets_another_in_progress_is_made_again(s3, client):
    store, faults = locate(**s3.place(client)).store, [409]
    s3.fault = lambda request: faults.pop() if faults else None
    store.create("x", b"1", durable=False)
    assert (store.get("x"), faults) == (b"1", [])


def test_a_dataset_at_the_top_of_a_bucket(s3):
    place = {"store": f"s3://{s3.bucket}", "storage_options": s3_options(s3.url)}
    ak.to_zarr([[1]], **place)
    assert ak.to_zarr([[2, 3]], **place, mode="w").read().to_list() == [[2, 3]]
    assert sorted(locate(**place).store.names()) == ["commits", "parts", "zarr.json"]


def test_a_zip_file_in_a_bucket_is_read(s3, tmp_path):
    array, options = events(100), s3_options(s3.url)
    ak.to_zarr(array, tmp_path / "x.zip")
    locate(**s3.place("fsspec", "a")).store.put("x.zip", (tmp_path / "x.zip").read_bytes())
    url = f"s3://{s3.bucket}/a/x.zip"
    assert_same_buffers(ak.from_zarr(url, storage_options=options), array)
    assert_same_buffers(ak.from_zarr(f"zip::{url}", storage_options={"s3": options}), array)
    with pytest.raises(PermissionError, match="reading only"):
        ak.to_zarr(array, url, mode="w", storage_options=options)


@pytest.mark.parametrize("stalls", [1, 99])
def test_a_download_that_stalls_is_tried_again(s3, stalls):
    array, place, faults = events(100), s3.place("fsspec"), ["stall"] * stalls
    ak.to_zarr(array, **place, bundle=False)
    place["storage_options"]["config_kwargs"]["read_timeout"] = 0.3
    dataset = awkzarr.open(**place)
    s3.fault = lambda request: faults.pop() if faults and "met-data" in request.path else None
    if stalls == 1:
        assert_same_buffers(dataset.read(), array)
    else:
        with pytest.raises(OSError, match=r"met-data.*stalled"):
            dataset.read()
    assert len(faults) <= max(stalls - 2, 0)


def test_a_pattern_matches_stores_in_a_bucket(s3):
    options = s3.place("fsspec")["storage_options"]
    for job in (2, 1):
        ak.to_zarr([job], f"s3://{s3.bucket}/out/job-{job}.zarr", storage_options=options)
        found = ak.from_zarr(f"s3://{s3.bucket}/out/job-*.zarr", storage_options=options)
    assert found.to_list() == [1, 2]


def test_racing_edits_end_as_the_log_explains(s3):
    editors.create(place := s3.place("fsspec"))
    with multiprocessing.get_context("spawn").Pool(len(editors.ROLES)) as pool:
        reports = pool.starmap(editors.work, [(place, n, 6) for n in range(len(editors.ROLES))])
    editors.assert_explained(place, reports)


def test_racing_upserts_lose_no_update_and_repeat_no_key(s3):
    upserters.race(s3.place("fsspec"), multiprocessing.get_context("spawn"), 4, indexed=True)


def test_a_bundled_part_of_a_thousand_columns_is_read_in_few_requests(s3):
    array = wide()
    ak.to_zarr(array, **s3.place("fsspec"))
    s3.reset()
    assert_same_buffers(ak.from_zarr(**s3.place("fsspec")), array)
    assert len(s3.log) <= 50
