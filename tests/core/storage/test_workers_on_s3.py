"""Other processes store the parts of `add_fields` and `compact` in a bucket."""

import pytest

import awkzarr
from tests.support import executors


@pytest.mark.parametrize("client", ["fsspec", "obstore"])
def test_processes_add_fields_and_compact(s3, processes, client):
    ds = awkzarr.to_zarr(executors.events(0, 9), **s3.place(client))
    awkzarr.to_zarr(executors.events(9, 20), **s3.place(client), mode="a")
    fields = {"m": executors.from_the_batchs_first}
    ds = awkzarr.add_fields(ds, fields, batch_size=6, executor=processes)
    ds = awkzarr.compact(ds, executor=processes)
    assert ds.read().m.to_list() == [n % 6 for n in range(20)]
    assert ds.verify().parts == 1
