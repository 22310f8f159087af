"""A dataset in a group of a larger store."""

import json

import awkward as ak
import numpy as np
import pytest
import xarray as xr
import zarr

import awkzarr
from awkzarr._core.storage.folder import Folder

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def members(store, path="", *, consolidated):
    def below(group):
        for name, node in group.members(use_consolidated_for_children=consolidated):
            yield node.path.removeprefix(path).lstrip("/"), group[name] if consolidated else node
            # In Zarr v3 a listing stops at these groups.
            is_last = name in ("parts", "commits") and node.metadata.zarr_format == 3
            yield from below(node) if isinstance(node, zarr.Group) and not is_last else ()

    top = zarr.open_group(store, path=path, mode="r", use_consolidated=consolidated)
    return {name: (dict(node.attrs), getattr(node, "shape", None)) for name, node in below(top)}


def assert_true(store, path=""):
    listed = members(store, path, consolidated=True)
    assert listed == members(store, path, consolidated=False)
    return listed


def make_parent(store, zarr_format=3):
    root = zarr.open_group(store, mode="w", zarr_format=zarr_format, attributes={"fill": np.nan})
    root.create_array("a/x", data=np.arange(3))
    zarr.consolidate_metadata(store, "a")
    zarr.consolidate_metadata(store)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("in_memory", [False, True])
def test_every_parent_lists_a_new_dataset(store, zarr_format, in_memory):
    store = zarr.storage.MemoryStore() if in_memory else store
    make_parent(store, zarr_format)
    awkzarr.to_zarr([[1, 2], [3]], store, path="a/new/events")
    assert {"a/x", "a/new/events", "a/new/events/parts"} <= assert_true(store).keys()
    assert "new/events" in assert_true(store, "a")
    assert np.isnan(zarr.open_group(store, mode="r").attrs["fill"])


def test_the_listing_follows_every_change(store):
    make_parent(store)
    place = store / "events"
    for change in (
        lambda: awkzarr.to_zarr([{"x": 1}, {"x": 5}], place),
        lambda: awkzarr.commit(place, [awkzarr.write_part([{"x": 2}], place)], mode="a"),
        lambda: awkzarr.add_fields(place, {"y": [1, 2, 3]}),
        lambda: awkzarr.update_attrs(place, {"run": 7}),
        lambda: awkzarr.tag(place, "good"),
        lambda: awkzarr.restore(place, 1),
        lambda: awkzarr.untag(place, "good"),
        lambda: awkzarr.compact(place),
        lambda: awkzarr.vacuum(place, older_than=0),
        lambda: awkzarr.to_zarr([1, 2], place, mode="w"),
    ):
        change()
        assert "events" in assert_true(store)


def test_the_listing_follows_cells_and_their_attrs(store):
    make_parent(store)
    cells = awkzarr.open_cells(store, "w-", shape=(2,), dtype="f4", path="cells")
    cells[0] = np.ones(2)
    before = assert_true(store)["cells"]
    cells.attrs["run"] = 7
    assert assert_true(store)["cells"] != before


@pytest.mark.parametrize("path", ["events", "a/events"])
def test_a_refresh_neither_lists_nor_reads_the_parts(store, path, monkeypatch):
    def listed():
        return list(
            json.loads((store / "zarr.json").read_text())["consolidated_metadata"]["metadata"]
        )

    make_parent(store)
    awkzarr.to_zarr({"x": [0]}, store, path=path)
    first = listed()
    zarr.consolidate_metadata(store)
    monkeypatch.setattr(Folder, "sizes", None)
    for n in (1, 2):
        awkzarr.to_zarr({"x": [n]}, store, path=path, mode="a")
    assert sorted(listed()) == sorted(first)
    assert not any("/parts/" in name for name in first)
    assert_true(store)
    parts = zarr.open_group(store, path=f"{path}/parts", mode="r")
    assert [len(list(part.arrays())) for _, part in parts.groups()] == [1, 1, 1]


def test_a_parent_without_consolidated_metadata_is_not_touched(store):
    zarr.open_group(store, mode="w")
    before = (store / "zarr.json").read_bytes()
    awkzarr.to_zarr([1], store, path="events")
    assert (store / "zarr.json").read_bytes() == before


def test_a_writer_puts_back_the_entry_that_it_has_overwritten(store, monkeypatch):
    make_parent(store)
    put, waiting = Folder.put, ["theirs"]

    def racing(self, key, data):
        if self.root == str(store) and key == "zarr.json" and waiting:
            awkzarr.to_zarr([2], store, path=waiting.pop())
        put(self, key, data)

    monkeypatch.setattr(Folder, "put", racing)
    awkzarr.to_zarr([1], store, path="ours")
    assert {"ours", "theirs"} <= assert_true(store).keys()


def test_a_parent_that_cannot_be_updated_is_a_warning_and_the_rows_stay(store):
    make_parent(store)
    (store / "zarr.json").write_text("{")
    with pytest.warns(RuntimeWarning, match="committed, but the consolidated metadata"):
        awkzarr.to_zarr([1], store / "events")
    assert awkzarr.from_zarr(store / "events").to_list() == [1]


def test_xarray_still_opens_a_store_with_a_dataset_in_it(store):
    grid = xr.Dataset({"t": ("x", [1.5, 2.5])})
    grid.to_zarr(store)
    awkzarr.to_zarr([[1], [2, 3]], store, path="tracks")
    xr.testing.assert_identical(xr.open_zarr(store, chunks=None), grid)


@pytest.mark.filterwarnings("ignore")
def test_anndata_still_opens_a_store_with_a_dataset_under_uns(store):
    anndata = pytest.importorskip("anndata")
    anndata.AnnData(np.ones((2, 1))).write_zarr(store)
    awkzarr.to_zarr([[1], [2, 3]], store, path="uns/tracks")
    cells = anndata.read_zarr(store)
    assert (cells.shape, list(cells.uns)) == ((2, 1), ["tracks"])


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("spell", [json.dumps, dict])
def test_a_plain_group_of_awkwards_buffers_is_read(store, zarr_format, spell):
    array = ak.Array([{"x": [1.5, None], "s": "a"}, {"x": [], "s": ""}, {"x": [2], "s": "é"}])
    form, length, buffers = ak.to_buffers(array)
    attributes = {"form": spell(form.to_dict()), "length": length, "run": 7}
    group = zarr.open_group(store, path="events", zarr_format=zarr_format, attributes=attributes)
    for name, buffer in buffers.items():
        group.create_array(name, data=buffer)
    ds = awkzarr.open(store, path="events")
    assert (ds.type, dict(ds.attrs)) == (array.type, {"run": 7})
    assert ds[[2, 0]].to_list() == array[[2, 0]].to_list()
    with pytest.raises(FileNotFoundError, match='Inside it are "events"'):
        awkzarr.open(store)


def test_other_attributes_of_those_names_make_no_dataset(store):
    zarr.open_group(store, attributes={"form": "round", "length": 3})
    with pytest.raises(FileNotFoundError, match="no dataset there"):
        awkzarr.open(store)
