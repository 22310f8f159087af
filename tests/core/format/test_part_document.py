"""A read uses only the pieces of a part document that it needs, and `verify` checks them all."""

import awkward as ak
import numpy as np
import pytest

import awkzarr
from awkzarr import CorruptDataError
from tests.support.stores import (
    as_version_1,
    deflated,
    document,
    forge,
    forge_pieces,
    inflated,
    part_folders,
    pieces,
)

WIDE = ak.Array({f"x{i}": np.arange(3) + i for i in range(300)})
LISTS = ak.Array({"x": [[1, 2], [3]], "y": [4.5, 5.5]})
NOT_ZLIB = "AAAA"


def _problems(store):
    with pytest.raises(CorruptDataError) as caught:
        awkzarr.open(store).verify()
    return str(caught.value)


def test_nodes_are_numbered_level_by_level(store):
    ak.to_zarr(LISTS, store, bundle=False)
    found = pieces(document(part_folders(store)[0]))
    assert found["nodes"] == [[2, 1, 0], [2, 3, 0], [2, 4, 1], [3, 4, 2]]
    assert [place for _, *place in found["buffers"]] == [[0, 3], [0, 2], [0, 3]]
    (page,) = found["statistics"]
    assert [one.get("max") for one in page["summaries"]] == [None, "2", "5.5", "3"]


def test_only_a_filter_on_a_column_needs_its_page_of_statistics(store):
    ak.to_zarr(WIDE, store, bundle=True)
    forge(part_folders(store)[0], lambda part: part["statistics"].__setitem__(2, NOT_ZLIB))
    assert ak.from_zarr(store).to_list() == WIDE.to_list()
    assert ak.from_zarr(store, where="x200 > 201").x299.to_list() == [301]
    with pytest.raises(CorruptDataError, match="statistics cannot be decompressed"):
        ak.from_zarr(store, where="x299 > 300")
    assert "statistics" in _problems(store)


@pytest.mark.parametrize("form", [NOT_ZLIB, deflated(b'{"class":"EmptyArray"}')])
def test_a_parts_form_is_needed_only_once_it_differs_from_the_datasets(form, store):
    ak.to_zarr(LISTS, store)
    forge(part_folders(store)[0], lambda part: part.update(form=form))
    assert ak.from_zarr(store).to_list() == LISTS.to_list()
    assert "its form" in _problems(store)
    forge(store, lambda root: root["form"]["contents"][1].update(primitive="complex128"))
    with pytest.raises(CorruptDataError, match="its form"):
        ak.from_zarr(store)


@pytest.mark.parametrize(
    ("table", "row", "column", "value", "message"),
    [
        ("nodes", 1, 1, 2, "do not match its form"),
        ("nodes", 3, 2, 1, "do not match its form"),
        ("nodes", 2, 0, 1, "do not agree"),
        ("nodes", 3, 0, 2**63, "more than"),
        ("buffers", 1, 0, 99, "has no array"),
        ("buffers", 1, 1, 2**64 - 1, "does not lie in"),
        ("buffers", 1, 2, 1, "do not agree"),
    ],
)
def test_a_table_that_contradicts_the_form_or_the_arrays_is_damage(
    table, row, column, value, message, store
):
    ak.to_zarr(LISTS, store, bundle=True)
    forge_pieces(part_folders(store)[0], lambda found: found[table][row].__setitem__(column, value))
    with pytest.raises(CorruptDataError, match=message):
        ak.from_zarr(store)


def test_the_pages_of_statistics_share_one_limit(store, monkeypatch):
    ak.to_zarr(WIDE, store, bundle=True)
    sizes = [len(inflated(page)) for page in document(part_folders(store)[0])["statistics"]]
    monkeypatch.setattr("awkzarr._core.format.part_document.MAX_BYTES", sum(sizes) - 10)
    assert "the end of its statistics" in _problems(store)


@pytest.mark.parametrize("bundle", [False, True])
def test_a_document_of_format_1_says_the_same(bundle, store):
    expected = repr(ak.to_zarr(LISTS, store, bundle=bundle).describe())
    forge(part_folders(store)[0], as_version_1)
    assert ak.from_zarr(store).to_list() == LISTS.to_list()
    assert repr(awkzarr.open(store).describe()) == expected
