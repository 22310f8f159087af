"""Real stores against docs/format.md and its schema."""

import json
import re
import shutil
import struct
import zlib

import awkward as ak
import dask
import jsonschema
import numcodecs
import numpy as np
import pytest
from google_crc32c import value as crc32c

import awkzarr
import awkzarr.dask
from awkzarr._core.layout import logical
from tests.support.paths import ROOT
from tests.support.samples import events, every_node, long_doubles
from tests.support.stores import checksum, files, pieces

SCHEMA = json.loads((ROOT / "docs" / "format.schema.json").read_text())


def _closed(schema):
    """With no keys allowed but those described, so that the schema cannot fall behind."""
    schema = json.loads(json.dumps(schema)) | {"unevaluatedProperties": False}
    for name in (
        "statistics",
        "summary",
        "array",
        "form",
        "edits",
        "row_set",
        "settings",
        "encoding",
    ):
        schema["$defs"][name]["unevaluatedProperties"] = False
    return schema


def _no_floats(text):
    raise AssertionError(f"{text} is not strict JSON without floats")


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    folder = tmp_path_factory.mktemp("specification")
    attrs = {
        "a": (float("nan"), 2**60, b"x", 1j, {1: np.arange(2)}),
        "é\n\x01\x7f😀": "\udcff\uffff",
    }
    ak.to_zarr(ak.Array(every_node() | long_doubles(), attrs=attrs), folder / "nodes", bundle=False)
    ak.to_zarr(events(5), folder / "v2", zarr_format=2)
    ak.to_zarr(ak.Array(every_node()), folder / "bundled", bundle=True, chunk_bytes=16)
    ak.to_zarr(np.arange(100_000), folder / "histogram")
    ak.to_zarr(awkzarr.from_ndarrays([np.ones((2, 3)), np.ones(4)]), folder / "shapes")
    tenths = {
        "filters": [numcodecs.FixedScaleOffset(0.5, 10, "f8")],
        "compressors": [],
        "chunks": 4,
    }
    ak.to_zarr({"x": [1.5]}, folder / "settings", compression=None, encoding={"x": tenths})
    awkzarr.compact(folder / "settings", compression="small", bundle=False)
    grown = folder / "grown"
    ak.to_zarr(ak.Record({"x": 1}), grown)
    ak.to_zarr(events(50), grown, mode="w", fill_value={"met": np.nan}, chunk_bytes=64)
    ak.to_zarr(events(5), grown, mode="a", encoding={"met": {}})
    awkzarr.add_fields(grown, {"new": np.zeros(55)})
    awkzarr.vacuum(awkzarr.update_attrs(grown, {"b": 0.1}))
    awkzarr.compact(grown)
    edited = ak.to_zarr(events(700), folder / "edited")
    awkzarr.update_rows(awkzarr.delete_rows(edited, rows=slice(0, 700, 2)), {"id": 0}, rows=[1])
    awkzarr.vacuum(awkzarr.restore(awkzarr.tag(awkzarr.compact(edited), "a"), 2), keep=2)
    mapped = folder / "mapped"
    for rows in (ak.concatenate([[[1]], [["a"]]]), [[2]], [[1, "a"]]):
        ak.to_zarr(rows, mapped, mode="a", evolve=True)
    awkzarr.dask.to_zarr(dask.delayed([[3]]), mapped, mode="a", compute=False).compute()
    shutil.rmtree(mapped / "commits/0")
    awkzarr.repair(mapped, apply=True)
    purged = awkzarr.tag(ak.to_zarr([1], folder / "purged"), "first")
    ak.to_zarr([2, 3], folder / "purged", mode="a")
    awkzarr.purge(awkzarr.tag(awkzarr.delete_rows(folder / "purged", rows=[2]), "last"))
    assert len(awkzarr.history(purged)) == 3
    return files(folder)


def _documents(objects):
    for key, data in objects.items():
        if key.endswith(("zarr.json", ".zattrs")):
            json.loads(data, parse_constant=_no_floats)
            if b'"awkzarr"' in data:
                group = json.loads(data, parse_float=_no_floats)
                yield key, group.get("attributes", group)


def test_documents_follow_the_schema_and_have_the_specified_checksums(objects):
    validator, kinds = jsonschema.Draft202012Validator(_closed(SCHEMA)), set()
    for _, attributes in _documents(objects):
        document = attributes["awkzarr"]
        validator.validate(document)
        if document["kind"] == "part":
            found = pieces(document)
            validator.evolve(schema=SCHEMA["$defs"]["form"]).validate(found["form"])
            for page in found["statistics"]:
                validator.evolve(schema=SCHEMA["$defs"]["statistics"]).validate(page)
            assert document["form_digest"] == checksum(found["form"])
        assert document["version"] == [2, 0]
        assert "requires" not in document
        assert not validator.is_valid(document | {"version": [3, 0]})
        assert document["checksum"] == checksum(document)
        (convention,) = attributes["zarr_conventions"]
        assert convention.keys() == {"uuid", "name", "description"}
        kinds.add(document["kind"])
    assert kinds == {"manifest", "part", "commit"}


def test_objects_have_the_specified_sizes_checksums_and_seals(objects):
    kinds = set()
    for key, attributes in _documents(objects):
        dataset = key.partition("/")[0]
        for array in attributes["awkzarr"].get("arrays", []):
            slots = array.get("shard")
            for n, expected in enumerate(array.get("checksums", [])):
                prefix = "" if dataset == "v2" else "c" + array.get("separator", "/")
                data = objects[f"{dataset}/{array['path']}/{prefix}{n}"]
                assert len(data) == array["sizes"][n]
                kinds.add((array["codec"] == "zarr", bool(slots)))
                if array["codec"] == "zarr":
                    assert zlib.crc32(data) == expected
                elif not slots:
                    assert crc32c(data[:-4]) == expected
                else:
                    tail = data[-(20 * slots + 4) : -4]
                    assert crc32c(tail) == expected
                    entries = struct.iter_unpack("<QQ", tail[4 * slots :])
                    assert tail[: 4 * slots] == b"".join(
                        data[a + b - 4 : a + b] or bytes(4) for a, b in entries
                    )
    assert len(kinds) == 3


def test_every_key_belongs_to_a_zarr_node(objects):
    for key in (key for key in objects if not key.startswith("v2")):
        folder, _, name = key.replace("/c.", "/").rpartition("/")
        node = json.loads(objects[f"{folder}/zarr.json"])
        assert name == "zarr.json" or node["node_type"] == "array"
        assert "/" not in folder or f"{folder.rpartition('/')[0]}/zarr.json" in objects


def test_every_parameter_of_a_logical_type_is_specified():
    page = (ROOT / "docs" / "format.md").read_text()
    section = page.partition("### Logical types")[2].partition("\n## ")[0]
    assert set(re.findall(r"`(awkzarr\.\w+)`", section)) == logical.KEYS
    assert SCHEMA["$defs"]["parameters"]["properties"].keys() == logical.KEYS
