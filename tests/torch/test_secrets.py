"""A DataLoader repeats a worker's whole traceback, which must show no secret of a URL."""

import pytest

import awkzarr
from tests.support.leaks import Server, attempt, planted, shown

torch = pytest.importorskip("torch")

import awkzarr.torch  # noqa: E402

pytestmark = pytest.mark.heavy


def test_these_are_all_the_names():
    assert awkzarr.torch.__all__ == ["Batches", "Rows", "collate"]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_failed_read_shows_no_secret(monkeypatch, store, workers):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    awkzarr.to_zarr([[1], [2, 3]], store)
    files = [path for path in store.rglob("*") if path.is_file()]
    with Server() as server:
        server.objects = {
            path.relative_to(store.parent).as_posix(): path.read_bytes() for path in files
        }
        dataset = awkzarr.open(planted(f"{server.url}/{store.name}"))
        sources = [awkzarr.torch.Rows(dataset), awkzarr.torch.Batches(dataset, 1)]
        server.fault = "loop"
        for source in sources:
            attempt(shown, source)
            loader = torch.utils.data.DataLoader(source, batch_size=None, num_workers=workers)
            assert isinstance(attempt(list, loader), OSError)
        server.shutdown()
