"""Features of a later release, which awkzarr must refuse and never misread or destroy."""

import json

import awkward as ak
import jsonschema
import pytest

import awkzarr
from tests.support.paths import ROOT
from tests.support.stores import document, files, forge

SCHEMA = json.loads((ROOT / "docs" / "format.schema.json").read_text())


CALLS = [
    ak.from_zarr,
    lambda store: ak.to_zarr([{"id": 3, "hits": [4]}], store, mode="a"),
    lambda store: awkzarr.delete_rows(store, rows=[0]),
    awkzarr.compact,
    lambda store: awkzarr.vacuum(store, older_than=0),
    lambda store: awkzarr.purge(store, older_than=0),
    lambda store: awkzarr.repair(store, apply=True, accept_doubts=True),
]


@pytest.mark.parametrize("root", ["current", "stale", "missing"])
def test_a_dataset_with_an_unknown_feature_is_refused_and_left_as_it_is(store, root):
    ak.to_zarr([{"id": 1, "hits": [1]}, {"id": 2, "hits": []}], store)
    stale = (store / "zarr.json").read_bytes()
    awkzarr.update_rows(store, {"hits": [[2, 3]]}, rows=[1])
    for folder in (store, store / "commits/1"):
        forge(folder, lambda body: body.update(requires=["tomorrow"]))
        assert jsonschema.Draft202012Validator(SCHEMA).is_valid(document(folder))
    if root == "stale":
        (store / "zarr.json").write_bytes(stale)
    elif root == "missing":
        (store / "zarr.json").unlink()
    before = files(store)
    for call in CALLS:
        with pytest.raises(awkzarr.FormatVersionError, match='needs "tomorrow"'):
            call(store)
    assert files(store) == before
