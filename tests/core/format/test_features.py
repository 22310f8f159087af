"""The format's optional features, which awkzarr must refuse and never misread or destroy."""

import json
import re

import awkward as ak
import jsonschema
import pytest

import awkzarr
from tests.support.paths import ROOT
from tests.support.stores import document, files, forge

SCHEMA = json.loads((ROOT / "docs" / "format.schema.json").read_text())


def _patch_items(body):
    patch = body["edits"]["patches"][0]
    del patch["fields"]
    patch.update(into=["hits"], behind=patch["values"])


FEATURES = {"item-patches": _patch_items}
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
@pytest.mark.parametrize("feature", FEATURES)
def test_a_dataset_with_a_feature_is_refused_and_left_as_it_is(store, feature, root):
    ak.to_zarr([{"id": 1, "hits": [1]}, {"id": 2, "hits": []}], store)
    stale = (store / "zarr.json").read_bytes()
    awkzarr.update_rows(store, {"hits": [[2, 3]]}, rows=[1])
    for folder in (store, store / "commits/1"):
        forge(folder, lambda body: FEATURES[feature](body) or body.update(requires=[feature]))
        assert jsonschema.Draft202012Validator(SCHEMA).is_valid(document(folder))
    if root == "stale":
        (store / "zarr.json").write_bytes(stale)
    elif root == "missing":
        (store / "zarr.json").unlink()
    before = files(store)
    for call in CALLS:
        with pytest.raises(awkzarr.FormatVersionError, match=f'needs "{feature}"'):
            call(store)
    assert files(store) == before


def test_those_are_the_features_that_the_specification_lists():
    page = (ROOT / "docs" / "format.md").read_text()
    section = page.partition("### Features")[2].partition("\n### ")[0]
    assert re.findall(r"^\| \[`([\w-]+)`\]", section, re.MULTILINE) == list(FEATURES)
